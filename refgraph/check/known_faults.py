"""Looking past the faults that the caller knows of.

A check ends at its first fault, and a wrong value spoils all that follows from it. So a node with a
known fault is tried alone on every input and then cut out, and the rest of the model is checked
with the reference's values in its place.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from refgraph.check import extract, verdict
from refgraph.check.bodies import extract_bodies
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Fault, System
from refgraph.check.pipeline import Effort, Found, examine_series
from refgraph.check.report import KnownFault, Report
from refgraph.check.system import SystemUnderTest
from refgraph.deadline import OutOfTime
from refgraph.interpreter.feeds import release
from refgraph.ir.analysis import live_in
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value

Recogniser: TypeAlias = Callable[[Report, Case, System], str | None]
"""Gives the name under which a fault is known, from its report and its reduced case."""

Inputs: TypeAlias = Sequence[tuple[str | None, Case]]


def examine_past_known(
    cases: Iterable[tuple[str | None, Case]],
    system: SystemUnderTest,
    settings: Settings,
    effort: Effort,
    recognise: Recogniser,
) -> Found:
    """The first fault that is not known. If there is none and the rest of the model conforms, the
    report is that of the first known one."""
    search, inputs = _Search(system, settings, effort, recognise), list(cases)
    try:
        report, fault = search.rest(inputs) or (None, None)
    except OutOfTime:
        if not search.met:
            raise
        reason = "the time ran out while looking past the known faults"
        report = replace(verdict.blank(settings.profile), verdict="inconclusive", reason=reason)
        fault = None
    if not search.met:
        assert report
        return report, fault
    first, known = search.met[0][1], tuple(_listed(search.met))
    if report is None or report.verdict == "conforms":
        return replace(first, known=known, is_known=True), None
    # The rest was judged on a part of the model, which says nothing about the model's own outputs.
    feeds = next((case.feeds for name, case in inputs if name == report.input), first.feeds)
    report = replace(report, end_to_end=first.end_to_end, outputs_affected=None)
    return replace(report, known=known, feeds=feeds), fault


def _listed(met: Iterable[tuple[str, Report]]) -> Iterable[KnownFault]:
    """Each node once for each entry, with the first input that showed it."""
    found: dict[object, KnownFault] = {}
    for entry, report in met:
        found.setdefault((entry, report.node), KnownFault(entry, report.node, report.input))
    return found.values()


@dataclass
class _Search:
    system: SystemUnderTest
    settings: Settings
    effort: Effort
    recognise: Recogniser
    met: list[tuple[str, Report]] = field(default_factory=list)

    def rest(self, inputs: Inputs, around: tuple[str, ...] = ()) -> Found | None:
        """What is found once the known faults are out of the way; None if nothing is left."""
        while inputs:
            report, fault, is_known = self._examine(inputs, around, self.effort.quick)
            if not fault or not is_known:
                return report, fault
            if fault.node is None:
                inputs = [x for x in inputs if x[0] != report.input][: len(inputs) - 1]
                continue
            program = inputs[0][1].lowered().program  # one for all, so that they share their nodes
            flat = [(name, Case(program, case.feeds)) for name, case in inputs]
            inputs, new = self._set_aside(flat, fault, around)
            if new:
                return new
        return None

    def _examine(
        self, inputs: Inputs, around: tuple[str, ...], quick: bool
    ) -> tuple[Report, Fault | None, bool]:
        # Shrinking is slow, and whether a fault is known must not depend on it.
        effort = replace(self.effort, quick=quick, shrink=False)
        report, fault = examine_series(inputs, self.system, self.settings, effort)
        entry = fault and self.recognise(report, fault.counterexample.case, self.system)
        if fault and not entry and self.effort.shrink:
            again = examine_series(inputs, self.system, self.settings, replace(effort, shrink=True))
            report, fault = again if again[1] else (report, fault)
        if report.node:
            report = replace(report, node=replace(report.node, inside=around + report.node.inside))
        if entry:
            self.met.append((entry, report))
        return report, fault, bool(entry)

    def _set_aside(
        self, inputs: Inputs, fault: Fault, around: tuple[str, ...]
    ) -> tuple[Inputs, Found | None]:
        """Cuts out the nodes that have a known fault when they run alone. All of the same operator
        are tried, which spares a whole check for each layer. A fault that needs several nodes
        together goes with the one that is named."""
        assert fault.node
        nodes, outermost = inputs[0][1].computing, (*fault.around, fault.node)[0]
        company = {x.outputs for x in (outermost, *(() if fault.around else fault.together_with))}
        group = [node for node in nodes if node.outputs in company]
        named = next(node for node in group if node.outputs == outermost.outputs)
        singles = [node for node in nodes if node.op == named.op or node in group]
        names = {name for node in singles for name in (*node.reads, *node.outputs) if name}
        values = [case.values(names, self.settings) for _, case in inputs]
        wrong: set[Node] = set()
        for part in [*([node] for node in singles), group]:
            if part is group and not wrong.isdisjoint(group):
                break
            for (name, case), known in zip(inputs, values, strict=True):
                alone = [(name, extract.subgraph(case, part, known))]
                report, found, is_known = self._examine(alone, around, quick=True)
                if found and not is_known:
                    return (), (report, found)
                if found or part is group:
                    wrong.add(named if part is group else part[0])
        for (name, case), known in zip(inputs, values, strict=True):
            for step in (x for x in case.main.block.steps if x.bodies and x.node in wrong):
                # A call, a branch or a loop is cut out whole, so its inside is searched on its own.
                for body in extract_bodies(case, step, known, self.settings):
                    if (inner := self.rest([(name, body)], (*around, str(step.node)))) and inner[1]:
                        return (), inner
        pairs = zip(inputs, values, strict=True)
        rest = [(name, _without(case, wrong, known)) for (name, case), known in pairs]
        return rest if rest[0][1].computing else (), None


def _without(case: Case, nodes: Collection[Node], values: Mapping[str, Value]) -> Case:
    """The nodes' results become inputs, and their operands outputs. The program is the same for
    any `values`, so that one session serves all inputs."""
    main = case.program.main
    kept = tuple(node for node in main.nodes if node not in nodes)
    made = {name for node in nodes for name in node.outputs}
    fed = [name for name in live_in(kept) if name in made]
    shown = case.live_out([node for node in case.computing if node not in nodes])
    bare = case.with_main(outputs=())
    inputs, outputs = (extract.with_outputs(bare, x).program.main.outputs for x in (fed, shown))
    rest = case.with_main(inputs=(*main.inputs, *inputs), nodes=kept, outputs=outputs)
    return Case(rest.program, {**case.feeds, **{name: release(values[name]) for name in fed}})
