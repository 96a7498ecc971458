"""Judging every node on the system's own inputs to it, where no earlier error can blur it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from refgraph.check import extract
from refgraph.check.blame import Wrong
from refgraph.check.bodies import Enclosed, entered_bodies, untaken_branches
from refgraph.check.case import Case, Settings
from refgraph.check.confirm import Confirmer
from refgraph.check.counterexample import Fault, System
from refgraph.check.coverage import NOT_TAKEN, TOP, Coverage, Place, Standing
from refgraph.check.draws import Draws
from refgraph.check.intermediates import show
from refgraph.check.stretches import explanation, judge_node, judge_stretch
from refgraph.check.unfused import Unfused
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle import Doubt, Judgement
from refgraph.oracle.results import are_identical
from refgraph.semantics.link import Step

ALIKE = 3
"""After so many wrong nodes of one operator, only a far worse one is pursued."""

FAR_WORSE = 10

_OTHER_OPERANDS = "it does not follow from the operands shown, but does from earlier values"
_UNUSED = "the nodes after it did not use the value shown, and conform together with it"


@dataclass
class NodeJudge:
    settings: Settings
    forces_branches: bool = False
    """Whether a branch that the input does not take is judged too."""
    coverage: Coverage = field(default_factory=Coverage)
    _ratios: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """By operator, those of the faults so far."""
    saw_inside: bool = False
    """Whether the system has given the values of any node."""
    _kept_outputs: bool = True
    _unfused: Unfused | None = None
    """Of the main graph, on the latest input."""

    def by_nodes(
        self, case: Case, system: System, outputs: Mapping[str, Value | None], place: Place = TOP
    ) -> list[Wrong]:
        """The nodes that are wrong. `outputs` are the system's when it shows nothing else."""
        steps = {step.node: step for step in case.main.block.steps}
        confirmer = Confirmer(case, system, self.settings)
        found: list[Wrong] = []
        suspects: dict[Node, Judgement] = {}
        explained: dict[Node, list[Node]] = {}
        unseen = dict.fromkeys(case.computing)
        draws, same = Draws(self.settings), True
        unfused = Unfused(case) if place is TOP else None
        for (node,), values in show(case, [[x] for x in case.computing], system, self.settings):
            del unseen[node]
            done, step = len(case.computing) - len(unseen), steps[node]
            self.settings.progress(f"judging node {done} of {len(case.computing)}")
            if node is case.computing[-1]:
                same = all(are_identical(values.get(name), x) for name, x in outputs.items())
            self.saw_inside |= any(name in values for name in node.outputs)
            ratios = self._ratios[node.op]
            is_usual = len(ratios) >= ALIKE
            judgement = judge_node(step, values, case.given, self.settings, quick=is_usual)
            is_wrong = judgement is not None and judgement.verdict == "violation"
            if unfused and judgement and not is_wrong:
                unfused.note(node, values)
            enters = judgement and step.bodies and not judgement.undefined
            is_random = judgement and judgement.doubt is Doubt.RANDOM and not step.bodies
            if enters and (fault := self._inside(case, step, values, system, place, is_wrong)):
                found.append(Wrong.at(fault, [step], values))
            elif is_random and (what := draws.copied(step, values)):
                self.coverage.note(place, node, Standing.SUSPECT, f"it only repeats {what}")
            elif not judgement or not is_wrong:
                self.coverage.take(place, [node], judgement)
            elif is_usual and (judgement.ratio or 0) <= FAR_WORSE * max(ratios):
                continue
            elif example := confirmer.confirm([node], values):
                ratios.append(judgement.ratio or 0)
                found.append(
                    Wrong.at(Fault(example, place.around, node, (), system), [step], values)
                )
                self.settings.keep(found[0].fault)
            elif stretch := explanation(case, [node], values, self.settings, suspects):
                explained[node] = stretch
            else:
                suspects[node] = judgement
        self.coverage.take(place, list(unseen), None)
        for node in explained:
            self.coverage.note(place, node, Standing.EXCUSED, _OTHER_OPERANDS)
        for node, judgement in suspects.items():
            if any(node in stretch for stretch in explained.values()):
                self.coverage.note(place, node, Standing.EXCUSED, _UNUSED)
            else:
                self._suspect(place, node, judgement)
        self._kept_outputs, self._unfused = same, unfused
        return found

    def by_stretches(self, case: Case, system: System) -> Fault | None:
        """Showing every value turns a backend's fusions off. This looks again with most values
        hidden, for a faulty fusion whose error is too small to see at the outputs."""
        unfused, self._unfused = self._unfused or Unfused(case), None
        for cut in unfused.cuts:
            groups = [group for group in cut if 1 < len(group) < len(case.computing)]
            if any(1 < len(group) == len(case.computing) for group in cut):
                self._blurred(case.computing)
            confirmer = Confirmer(case, system, self.settings)
            shown = show(case, groups, system, self.settings, unfused.operands) if groups else ()
            for done, (group, values) in enumerate(shown):
                self.settings.progress(f"judging stage {done + 1} of {len(groups)}")
                if unfused.vouches_for(group, values):
                    continue
                made = case.live_out(group)
                judgement = judge_stretch(case, group, made, values, self.settings, quick=True)
                if judgement and judgement.verdict == "conforms":
                    unfused.add_fused(group, values)
                elif judgement and (fault := self._doubtful(case, group, values, confirmer)):
                    return fault
        return None

    def _doubtful(
        self, case: Case, group: Sequence[Node], values: Mapping[str, Value], confirmer: Confirmer
    ) -> Fault | None:
        if not (made := self._changed_by_fusion(case, group, values, confirmer.system)):
            return None
        judgement = judge_stretch(case, group, made, values, self.settings, quick=True)
        if judgement and judgement.verdict == "violation":
            if example := confirmer.confirm(group, values):
                return Fault(example, system=confirmer.system)
            judgement = judge_stretch(case, group, made, values, self.settings)
        if judgement and judgement.verdict == "violation":
            if not explanation(case, group, values, self.settings):
                last = [node for node in group if judgement.output in node.outputs] or group
                self._suspect(TOP, last[-1], judgement)
        elif judgement and judgement.doubt in (Doubt.NO_POWER, Doubt.ILL_CONDITIONED):
            self._blurred(group)
        return None

    def _changed_by_fusion(
        self, case: Case, group: Sequence[Node], values: Mapping[str, Value], system: System
    ) -> list[str]:
        """The stretch's results, but for those that stay the same when every value is shown and
        every node is right. However ill-conditioned it is, those come of a legal execution."""
        made, part = case.live_out(group), extract.subgraph(case, group, values)
        steps = {step.node: step for step in part.main.block.steps}
        same = set()
        for (node,), shown in show(part, [[x] for x in part.computing], system, self.settings):
            judgement = judge_node(steps[node], shown, part.given, self.settings)
            if not judgement or judgement.verdict == "violation":
                return made
            same |= {x for x in node.outputs if x in made and are_identical(shown[x], values[x])}
        return [name for name in made if name not in same]

    def _blurred(self, group: Sequence[Node]) -> None:
        # Outputs that stay the same when every value is shown are those of the nodes judged.
        if not self._kept_outputs:
            self.coverage.blurred = f"the nodes up to {group[-1]} cannot be judged as one"

    def _suspect(self, place: Place, node: Node, judgement: Judgement) -> None:
        reason = f"it was wrong in one run ({judgement.reason}), and right when that was repeated"
        self.coverage.note(place, node, Standing.SUSPECT, reason)

    def _inside(
        self,
        case: Case,
        step: Step,
        values: Mapping[str, Value],
        system: System,
        place: Place,
        is_wrong: bool,
    ) -> Fault | None:
        entered = list(entered_bodies(case, step, values, self.settings))
        bodies = [(place.inside(step.node, key), body) for key, body in entered]
        untaken = [key for key in step.bodies if key not in dict(entered)]
        for key in untaken:
            for node in (x.node for x in step.bodies[key].steps if x.reads or x.bodies):
                self.coverage.note(
                    place.inside(step.node, key), node, Standing.UNREACHED, NOT_TAKEN
                )
        forced = untaken_branches(case, step, values, untaken if self.forces_branches else ())
        others = [(place.inside(step.node, key, forced=True), body) for key, body in forced]
        # A fault may show only inside such a node. For a body that ran, the node's result tells.
        enclosed = bodies if is_wrong else others
        alone = bodies if is_wrong else bodies + others
        for tried, chosen in ((system, alone), (Enclosed(system, step), enclosed)):
            for inner, body in chosen:
                if found := self.by_nodes(body, tried, {}, inner):
                    return found[0].fault
        return None
