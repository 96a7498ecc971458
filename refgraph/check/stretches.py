"""Judging a node, or several together, on the system's own values of what they read."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.intermediates import as_result
from refgraph.errors import LimitError, RefgraphError
from refgraph.ir import dtypes
from refgraph.ir.analysis import live_in, producers
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.oracle import Judgement
from refgraph.oracle.direct import surely_conforms
from refgraph.oracle.subjects import one_node, several_nodes, whole_program
from refgraph.oracle.trial import Trial
from refgraph.passes.effects import Effects
from refgraph.semantics.link import Step

DEEPEST = 12
"""How many nodes back a system may have started to compute a value anew."""


def judge_node(
    step: Step,
    values: Mapping[str, Value],
    given: Mapping[str, Value],
    settings: Settings,
    *,
    quick: bool = False,
) -> Judgement | None:
    """None if the system did not show all that the node reads and makes."""
    made = [name for name in step.node.outputs if name]
    if not all(name in values for name in (*step.reads, *made)):
        return None
    subject = one_node(step, values, frozenset(name for name in step.reads if name not in given))
    results = [as_result(values[name]) for name in made]
    try:
        if surely_conforms(step, values, settings.profile, settings.limits):
            return Judgement("conforms")
        return Trial(subject, settings.profile, settings.limits).judge(results, quick=quick)
    except LimitError:
        return None  # a size that the system made up, after an undefined event


def judge_stretch(
    case: Case,
    nodes: Sequence[Node],
    made: Sequence[str],
    values: Mapping[str, Value],
    settings: Settings,
    *,
    quick: bool = False,
) -> Judgement | None:
    """Judges those of the nodes' results that are named in `made`."""
    if not all(name in values for name in (*live_in(nodes), *made)):
        return None
    operands = {name: values[name] for name in live_in(nodes)}
    computed = frozenset(name for name in operands if name not in case.given)
    try:
        part = as_graph(case, nodes, made, values)
        whole = whole_program(part.main, part.feeds)
        subject = several_nodes(whole, part.main, operands, computed)
        results = [as_result(values[port.name]) for port in part.program.main.outputs]
        return Trial(subject, settings.profile, settings.limits).judge(results, quick=quick)
    except RefgraphError:
        return None  # the values that were shown do not fit the graph


def as_graph(
    case: Case, nodes: Sequence[Node], made: Sequence[str], values: Mapping[str, Value]
) -> Case:
    part = extract.with_outputs(extract.subgraph(case, nodes, values), made)
    return extract.backward_slice(part, made)


def reaching(case: Case, nodes: Collection[Node], known: Collection[str]) -> list[Node]:
    """The nodes, and all before them as far back as the `known` values."""
    needed, chosen, kept = set[str](), set(nodes), []
    for node in reversed(case.computing):
        if node in chosen or not needed.isdisjoint(node.outputs):
            needed.update(name for name in node.reads if name not in known)
            kept.append(node)
    return kept[::-1]


def explanation(
    case: Case,
    nodes: Sequence[Node],
    values: Mapping[str, Value],
    settings: Settings,
    wrong: Collection[Node] = (),
) -> list[Node] | None:
    """A longer stretch that conforms, although its last `nodes` are wrong on the operands shown.

    The system then used other operands than it showed: it computes a value twice, or has given its
    name to another. The stretch takes in a long sum only if that is among the `wrong` nodes, since
    its rounding would excuse a real fault.
    """
    maker, stretch = producers(case.computing), list(nodes)
    made = [name for name in case.live_out(nodes) if name in values]
    for _ in range(DEEPEST):
        before = {maker[name] for name in live_in(stretch) if name in maker}
        before = {
            x for x in before if x in wrong or (_is_plain(case, x) and not _reads_weights(case, x))
        }
        if not before:
            break
        stretch = reaching(case, {*stretch, *before}, values)
        judgement = judge_stretch(case, stretch, made, values, settings, quick=True)
        if judgement and judgement.verdict == "conforms":
            return stretch
    return None


def fusable(case: Case) -> Iterator[list[list[Node]]]:
    """Ways to cut the graph into stretches that a backend may fuse."""
    pure = Effects(case.program).is_pure
    fixed = [node for node in case.computing if pure(node)]
    plain = {node for node in fixed if _is_plain(case, node)}
    yield _stages(case, plain)
    yield _epilogues(case, plain)


def _stages(case: Case, plain: Collection[Node]) -> list[list[Node]]:
    """The nodes between one layer of weights and the next. Long sums bring most of the rounding
    error, and those are in the nodes that read weights."""
    depth: dict[str, int] = defaultdict(int)
    stages: dict[int, list[Node]] = defaultdict(list)
    for node in case.computing:
        level = max((depth[name] for name in node.reads), default=0)
        weighted = _reads_weights(case, node)
        depth.update(dict.fromkeys(node.outputs, level + weighted))
        if not weighted and node in plain:
            stages[level].append(node)
    return [stages[level] for level in sorted(stages)]


def _epilogues(case: Case, plain: Collection[Node]) -> list[list[Node]]:
    """Each node that reads weights, with all that follows from it alone: a bias, an activation."""
    groups: list[list[Node]] = []
    home: dict[str, int] = {}
    for node in (node for node in case.computing if node in plain):
        homes = {home.get(name) for name in node.reads if is_computed_float(case.main.types[name])}
        if _reads_weights(case, node):
            homes = {len(groups)}
            groups.append([])
        if len(homes) == 1 and (number := homes.pop()) is not None:
            groups[number].append(node)
            home.update(dict.fromkeys(node.outputs, number))
    return groups


def _is_plain(case: Case, node: Node) -> bool:
    return not node.regions and node.callee not in case.program.functions


def is_computed_float(x: Value | None) -> bool:
    return isinstance(x, Tensor) and x.data is None and dtypes.is_float(x.dtype)


def _reads_weights(case: Case, node: Node) -> bool:
    return any(_is_matrix(case.main.types[name]) for name in node.reads)


def _is_matrix(x: Value | None) -> bool:
    if not isinstance(x, Tensor) or x.data is None:
        return False
    return x.dtype != dtypes.INT64 and sum(size > 1 for size in x.data.shape) > 1
