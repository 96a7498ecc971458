"""Judging every node on the system's own inputs to it, where no earlier error can blur it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from refgraph.check import extract
from refgraph.check.bodies import Enclosed, extract_bodies
from refgraph.check.case import Case, Settings
from refgraph.check.confirm import Confirmer
from refgraph.check.counterexample import Fault, System
from refgraph.check.intermediates import as_result, show
from refgraph.errors import LimitError, RefgraphError
from refgraph.ir import dtypes
from refgraph.ir.analysis import live_in
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.oracle import Judgement
from refgraph.oracle.subjects import one_node, whole_program
from refgraph.oracle.trial import Trial
from refgraph.semantics.link import Step

Path = tuple[Node, ...]


@dataclass
class NodeJudge:
    settings: Settings
    judged: dict[Path, bool] = field(default_factory=dict)
    """Each node met, and whether it got a verdict every time."""

    def by_nodes(
        self, case: Case, system: System, around: Path = ()
    ) -> tuple[Fault, System] | None:
        """The first node that is wrong, and the system on which it is wrong."""
        steps = {step.node: step for step in case.main.block.steps}
        confirmer = Confirmer(case, system, self.settings)
        for node in case.computing:
            self.judged.setdefault((*around, node), True)
        unseen = dict.fromkeys(case.computing)
        groups = [[node] for node in case.computing]
        for (node,), values in show(case, groups, system, self.settings):
            del unseen[node]
            done = len(case.computing) - len(unseen)
            self.settings.progress(f"judging node {done} of {len(case.computing)}")
            judgement = judge_node(steps[node], values, case.given, self.settings)
            verdict = judgement.verdict if judgement else None
            if judgement and steps[node].bodies and not judgement.undefined:
                inside = self._inside(case, steps[node], values, system, around, verdict)
                if inside:
                    return inside
            if verdict == "violation" and (example := confirmer.confirm([node], values)):
                return Fault(example, around, node), system
            self.judged[(*around, node)] &= verdict == "conforms"
        self.judged.update(((*around, node), False) for node in unseen)
        return None

    def by_stages(self, case: Case, system: System) -> Fault | None:
        """Showing every value turns a backend's fusions off. This looks again with most values
        hidden, for a faulty fusion whose error is too small to see at the outputs."""
        faults = (self._by_groups(case, system, cut(case)) for cut in (_stages, _epilogues))
        return next(filter(None, faults), None)

    def _by_groups(self, case: Case, system: System, cut: list[list[Node]]) -> Fault | None:
        groups = [group for group in cut if 1 < len(group) < len(case.computing)]
        confirmer = Confirmer(case, system, self.settings)
        shown = show(case, groups, system, self.settings) if groups else ()
        for done, (group, values) in enumerate(shown):
            self.settings.progress(f"judging stage {done + 1} of {len(groups)}")
            suspect = _looks_wrong(case, group, values, self.settings)
            if suspect and (example := confirmer.confirm(group, values)):
                return Fault(example)
        return None

    def _inside(
        self,
        case: Case,
        step: Step,
        values: Mapping[str, Value],
        system: System,
        around: Path,
        verdict: str | None,
    ) -> tuple[Fault, System] | None:
        bodies = list(extract_bodies(case, step, values, self.settings))
        for tried in (system, Enclosed(system, step)) if verdict == "violation" else (system,):
            for body in bodies:
                if found := self.by_nodes(body, tried, (*around, step.node)):
                    return found
        return None


def judge_node(
    step: Step, values: Mapping[str, Value], given: Mapping[str, Value], settings: Settings
) -> Judgement | None:
    """None if the system did not show all that the node reads and makes."""
    made = [name for name in step.node.outputs if name]
    if not all(name in values for name in (*step.reads, *made)):
        return None
    subject = one_node(step, values, frozenset(name for name in step.reads if name not in given))
    results = [as_result(values[name]) for name in made]
    try:
        return Trial(subject, settings.profile, settings.limits).judge(results)
    except LimitError:
        return None  # a size that the system made up, after an undefined event


def _looks_wrong(
    case: Case, stage: Sequence[Node], values: Mapping[str, Value], settings: Settings
) -> bool:
    made = case.live_out(stage)
    if not all(name in values for name in (*live_in(stage), *made)):
        return False
    try:
        part = extract.subgraph(case, stage, values)
        subject = replace(whole_program(part.main, part.feeds), end_to_end=False)
        trial = Trial(subject, settings.profile, settings.limits)
        return trial.judge([as_result(values[n]) for n in made], quick=True).verdict == "violation"
    except RefgraphError:
        return False  # the values that were shown do not fit the graph


def _stages(case: Case) -> list[list[Node]]:
    """The nodes between one layer of weights and the next. Long sums bring most of the rounding
    error, and those are in the nodes that read weights."""
    depth: dict[str, int] = defaultdict(int)
    stages: dict[int, list[Node]] = defaultdict(list)
    for node in case.computing:
        level = max((depth[name] for name in node.reads), default=0)
        weighted = _reads_weights(case, node)
        depth.update(dict.fromkeys(node.outputs, level + weighted))
        if not weighted and _is_plain(case, node):
            stages[level].append(node)
    return [stages[level] for level in sorted(stages)]


def _epilogues(case: Case) -> list[list[Node]]:
    """Each node that reads weights, with all that follows from it alone: a bias, an activation."""
    groups: list[list[Node]] = []
    home: dict[str, int] = {}
    for node in (node for node in case.computing if _is_plain(case, node)):
        homes = {home.get(name) for name in node.reads if _is_computed_float(case.main.types[name])}
        if _reads_weights(case, node):
            homes = {len(groups)}
            groups.append([])
        if len(homes) == 1 and (number := homes.pop()) is not None:
            groups[number].append(node)
            home.update(dict.fromkeys(node.outputs, number))
    return groups


def _is_plain(case: Case, node: Node) -> bool:
    return not node.regions and node.callee not in case.program.functions


def _is_computed_float(x: Value | None) -> bool:
    return isinstance(x, Tensor) and x.data is None and dtypes.is_float(x.dtype)


def _reads_weights(case: Case, node: Node) -> bool:
    return any(_is_matrix(case.main.types[name]) for name in node.reads)


def _is_matrix(x: Value | None) -> bool:
    if not isinstance(x, Tensor) or x.data is None:
        return False
    return x.dtype != dtypes.INT64 and sum(size > 1 for size in x.data.shape) > 1
