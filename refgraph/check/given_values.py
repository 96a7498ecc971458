"""Judging the inner values that came with some results, and cannot be asked for again."""

from collections.abc import Mapping, Sequence

from refgraph.check import stretches
from refgraph.check.blame import Wrong
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Fault
from refgraph.check.coverage import TOP, Coverage, Standing
from refgraph.check.intermediates import as_result
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle import Judgement

_OTHER_VALUE = "a name here stands for a different value, and the nodes around it conform together"


def judge_given(
    case: Case,
    values: Mapping[str, Value],
    coverage: Coverage,
    settings: Settings,
    *,
    may_rename: bool = False,
) -> list[Wrong]:
    """Judges each value against the nearest ones before it, with any nodes between them.

    In a rewritten model, which `may_rename`, a value counts as wrong only if the next ones are too.
    """
    steps = {step.node: step for step in case.main.block.steps}
    outputs = {port.name for port in case.program.main.outputs}
    has_inner = not values.keys() <= case.given.keys() | outputs

    def judged(node: Node, known: Mapping[str, Value]) -> tuple[list[Node], Judgement | None]:
        alone = stretches.judge_node(steps[node], known, case.given, settings)
        if alone or not has_inner or not case.is_lowered:
            return [node], alone
        nodes = stretches.reaching(case, [node], known)
        return nodes, stretches.judge_stretch(case, nodes, _shown(node, known), known, settings)

    wrong: dict[Node, tuple[list[Node], Judgement]] = {}
    shown = [node for node in case.computing if _shown(node, values)]
    for done, node in enumerate(shown):
        settings.progress(f"judging value {done + 1} of {len(shown)}")
        nodes, judgement = judged(node, values)
        if judgement and judgement.verdict == "violation":
            wrong[node] = nodes, judgement
        else:
            coverage.take(TOP, nodes, judgement)

    excused: set[Node] = set()
    for node, (nodes, _) in wrong.items() if case.is_lowered else ():
        excused.update(stretches.explanation(case, nodes, values, settings, wrong) or ())
        if may_rename and outputs.isdisjoint(node.outputs) and node not in excused:
            others = {name: x for name, x in values.items() if name not in node.outputs}
            after = (x for x in shown if x is not node and _follows(case, x, node, others))
            verdicts = (judged(x, others)[1] for x in after)
            excused.update(nodes if all(x and x.verdict == "conforms" for x in verdicts) else ())
    for node in (node for node in case.computing if node in excused):
        coverage.note(TOP, node, Standing.EXCUSED, _OTHER_VALUE)
    coverage.take(TOP, case.computing, None)
    return [
        Wrong.at(_fault(case, nodes, values, judgement), [steps[x] for x in nodes], values)
        for node, (nodes, judgement) in wrong.items()
        if node not in excused
    ]


def _shown(node: Node, values: Mapping[str, Value]) -> list[str]:
    return [name for name in node.outputs if name in values]


def _follows(case: Case, node: Node, earlier: Node, known: Mapping[str, Value]) -> bool:
    is_next = not set(earlier.outputs).isdisjoint(node.reads)
    has_gap = any(name not in known for name in node.reads)
    return is_next or (has_gap and earlier in stretches.reaching(case, [node], known))


def _fault(
    case: Case, nodes: Sequence[Node], values: Mapping[str, Value], judgement: Judgement
) -> Fault:
    made = _shown(nodes[-1], values)
    part = stretches.as_graph(case, nodes, made, values) if case.is_lowered else case
    results = [as_result(values[port.name]) for port in part.program.main.outputs]
    example = Counterexample(part, "violation", judgement, results=results)
    return Fault(example, node=nodes[-1], together_with=tuple(nodes[:-1]))
