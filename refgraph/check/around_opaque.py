"""The course of a check on a model with opaque nodes, whose results are taken on trust."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from refgraph.check import extract, verdict
from refgraph.check.bodies import Enclosed
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Outcome
from refgraph.check.opaque import Opaque, by_name
from refgraph.check.pipeline import Effort, Found, examine, examine_results, examine_series
from refgraph.check.report import Report, Unjudged
from refgraph.check.system import SystemUnderTest
from refgraph.errors import InputError
from refgraph.interpreter.feeds import admit
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.results import are_identical, as_value
from refgraph.semantics.link import Step
from refgraph.semantics.unknown import UnknownOperators, listed

_OPAQUE = "its operator is unknown, so its results are taken from the backend"
_HOLDS = "it holds an unknown operator, so its results are taken from the backend"
_LOST = "it needs a result of an unknown operator, which was not shown"
_BESIDE = "it shows only beside the unknown operators, so there is no reproducer"
_UNSTEADY = "its outputs change beyond rounding when the values at unknown operators are shown"

_COSTLY_BYTES = 2**23


class _Run(NamedTuple):
    """The system on one input."""

    name: str | None
    case: Case
    plain: Outcome
    """For the model as it is."""
    shown: Mapping[str, Any]
    """With the values around the opaque nodes. It is empty if the system would not give them."""


def examine_around(
    opaque: Opaque,
    cases: Iterable[tuple[str | None, Case]],
    system: SystemUnderTest,
    settings: Settings,
    effort: Effort,
    holder: Step | None = None,
    series: Callable[..., Found] = examine_series,
) -> Found:
    """The rest of the graph is checked on its own, which locates and reduces a fault. Then the
    whole model's results are held to that rest, and then come the bodies. `holder` is the node
    that this graph is the body of."""
    settings.progress("running it to see the results of unknown operators")
    if system.backend.target.native:
        raise UnknownOperators(opaque.block.opaque)
    first, *others = _runs(opaque, list(cases), system)
    if failure := first.plain.failure:
        stopped = replace(cannot_go_on(opaque, failure.message, settings), failure=failure.kind)
        if first.plain.declined:
            return replace(stopped, verdict="unsupported"), None
    elif not first.shown:
        shown = by_name(opaque.program, first.plain)
        return examine_shown(opaque, first.case.feeds, shown, settings)

    cut = opaque.cut(first.case.feeds, first.shown)
    fitting = [(run, _fed(cut, run)) for run in (first, *others)]
    parts = [(run, part) for run, part in fitting if part]
    report = _nothing_judged(opaque, settings)
    if cut.computing and cut.program.main.outputs:
        if _ignores_the_model(opaque, first, cut, system):
            return examine_shown(opaque, first.case.feeds, first.shown, settings)
        is_costly = effort.is_costly or _size(first.shown) > _COSTLY_BYTES
        named = [(run.name, part) for run, part in parts]
        report, fault = series(named, system, settings, replace(effort, is_costly=is_costly))
        if not fault and holder:
            inner = examine(
                cut, Enclosed(system, holder), settings, quick=True, shrink=effort.shrink
            )
            report, fault = inner if inner[1] else (report, None)
        if fault:
            return _listing(report, opaque, cut), fault
    if failure:
        return stopped, None

    for run, part in () if report.known else parts:  # a known fault spoils those results
        if whole := _beside(opaque, run, part, system, settings):
            report = whole if whole.verdict == "violation" else _doubting(report, whole.reason)
        if report.verdict == "violation":
            return _listing(replace(report, input=run.name), opaque, cut), None
    for run, fed in () if effort.is_generated else fitting:
        if run.plain.failure or not fed:
            why = run.plain.failure.message if run.plain.failure else "its values were not shown"
            report = _doubting(report, f"{run.name} could not be judged: {why}")

    report = _listing(report, opaque, cut)
    for step in (step for step in opaque.steps if step.bodies):
        inside, fault = _inside(opaque, step, first, system, settings, effort)
        if inside.verdict in ("violation", "crash"):
            return inside, fault
        if not cut.computing and inside.verdict == "conforms" and report.reason == _only(opaque):
            report = replace(report, verdict="conforms", reason="")
        if inside.verdict == "inconclusive" and inside.nodes_judged and not report.known:
            report = _doubting(report, f"inside {step.node}: {inside.reason}")
        report = _adding(report, inside.unjudged, inside.nodes_judged, inside.nodes_total)
    return report, None


def examine_shown(
    opaque: Opaque, feeds: Mapping[str, Any], shown: Mapping[str, Any], settings: Settings
) -> Found:
    """For values that cannot be asked for again."""
    cut = opaque.cut(feeds, shown)
    admit(cut.main, cut.feeds)
    names = [port.name for port in cut.program.main.outputs if port.name in shown]
    made = {name for node in cut.computing for name in node.outputs}
    report, fault = _nothing_judged(opaque, settings), None
    if made.intersection(names):
        outputs = tuple(port for port in cut.program.main.outputs if port.name in names)
        outcome = Outcome([shown[name] for name in names])
        report, fault = examine_results(cut.with_main(outputs=outputs), outcome, shown, settings)
    missing = [name for name in opaque.results if name not in shown]
    if missing and not fault:
        why = f"there is no value of {', '.join(map(repr, missing[:8]))}"
        report = _doubting(report, cannot_go_on(opaque, why, settings).reason)
    return _listing(report, opaque, cut), fault


def cannot_go_on(opaque: Opaque, why: str, settings: Settings) -> Report:
    reason = f"{why}; the model has the {listed(opaque.block.opaque)}"
    return _listing(replace(_nothing_judged(opaque, settings), reason=reason), opaque, None)


def _runs(
    opaque: Opaque, cases: Sequence[tuple[str | None, Case]], system: SystemUnderTest
) -> list[_Run]:
    def outcomes(case: Case) -> list[Outcome]:
        session = system.prepare(case)
        found = [_copied(session(cases[0][1].feeds))]
        return found + [_copied(session(x.feeds)) for _, x in cases[1:] if not found[0].declined]

    def shown(program: Program, case: Case, outcome: Outcome | None = None) -> dict[str, Any]:
        return by_name(program, outcome or system.run(Case(program, case.feeds)))

    plain = exposed = outcomes(cases[0][1])
    if not plain[0].failure and opaque.exposed.main.outputs != opaque.program.main.outputs:
        exposed = outcomes(Case(opaque.exposed, cases[0][1].feeds))
    runs = []
    for (name, case), one, other in zip_longest(cases[: len(plain)], plain, exposed):
        values = shown(opaque.exposed, case, other) if other else {}
        if one.failure and not one.declined and opaque.results:
            values = shown(opaque.sliced, case)  # the crash may lie after the opaque nodes
        runs.append(_Run(name, case, one, values))
    return runs


def _ignores_the_model(opaque: Opaque, run: _Run, cut: Case, system: SystemUnderTest) -> bool:
    """As a prebuilt engine does. One that has shown an inner value does not."""
    usual = _names(opaque.program)
    if run.plain.failure or usual != _names(opaque.exposed) or usual == _names(cut.program):
        return False
    return len(system.run(cut).results or ()) == len(usual)


def _copied(outcome: Outcome) -> Outcome:
    """A backend may hand out the same arrays again."""
    return replace(outcome, results=copy.deepcopy(outcome.results))


def _fed(cut: Case, run: _Run) -> Case | None:
    """The cut graph on this run's values, if they fit it."""
    taken = {x.name: run.shown[x.name] for x in cut.program.main.inputs if x.name in run.shown}
    case = Case(cut.program, {**taken, **run.case.feeds})
    try:
        admit(cut.main, case.feeds)
    except InputError:
        return None
    return case


def _beside(
    opaque: Opaque, run: _Run, cut: Case, system: SystemUnderTest, settings: Settings
) -> Report | None:
    """What speaks against the whole model's results, if anything does."""
    names = [port.name for port in cut.program.main.outputs]
    if run.plain.failure or not cut.computing or not names or not run.shown.keys() >= set(names):
        return None
    settings.progress("judging the outputs of the whole model")
    trial, results = cut.trial(settings), [run.shown[name] for name in names]
    if trial.judge(results).verdict == "violation":
        made = (name for node in cut.computing for name in node.outputs if name)
        every = opaque.showing([*run.shown, *made])
        inner = by_name(every, system.run(Case(every, run.case.feeds)))
        reports = (
            examine_shown(opaque, run.case.feeds, x, settings)[0] for x in (inner, run.shown)
        )
        report = next(report for report in reports if report.verdict == "violation")
        return replace(report, reason=f"{report.reason}; {_BESIDE}")
    plain = by_name(opaque.program, run.plain)
    own = [plain.get(name, x) for name, x in zip(names, results, strict=True)]
    if all(are_identical(as_value(x), as_value(y)) for x, y in zip(own, results, strict=True)):
        return None
    if trial.judge(own).verdict != "violation":
        return None
    report = examine_shown(opaque, run.case.feeds, plain, settings)[0]
    if report.verdict == "violation":  # in an output that owes nothing to an opaque node
        return replace(report, reason=f"{report.reason}; {_BESIDE}")
    return _doubting(report, _UNSTEADY)


def _inside(
    opaque: Opaque,
    step: Step,
    run: _Run,
    system: SystemUnderTest,
    settings: Settings,
    effort: Effort,
) -> Found:
    known = {**opaque.program.main.constants, **run.case.feeds, **run.shown}
    values = {name: as_value(known.get(name)) for name in step.reads}
    operands: dict[str, Value] = {name: x for name, x in values.items() if x is not None}
    body = opaque.body(step, operands, settings) if len(operands) == len(values) else None
    if body is None:
        return verdict.blank(settings.profile), None
    if inner := Opaque.of(body.program):
        report, fault = examine_around(inner, [(run.name, body)], system, settings, effort, step)
    else:
        typed = extract.with_outputs(body.with_main(outputs=()), _names(body.program))
        report, fault = examine(typed, system, settings, quick=effort.quick, shrink=effort.shrink)
    place = str(step.node)
    node = report.node and replace(report.node, inside=(place, *report.node.inside))
    unjudged = tuple(replace(x, inside=(place, *x.inside)) for x in report.unjudged)
    report = replace(report, node=node, unjudged=unjudged, feeds=run.case.feeds, input=run.name)
    report = replace(report, end_to_end="inconclusive", outputs_affected=None)
    return report, fault and replace(fault, around=(step.node, *fault.around))


def _only(opaque: Opaque) -> str:
    return f"nothing could be judged beside the {listed(opaque.block.opaque)}"


def _nothing_judged(opaque: Opaque, settings: Settings) -> Report:
    report = replace(verdict.blank(settings.profile), nodes_judged=0, nodes_total=0)
    return _doubting(report, _only(opaque))


def _doubting(report: Report, reason: str) -> Report:
    return replace(report, verdict="inconclusive", reason=reason, output=None, element=None)


def _listing(report: Report, opaque: Opaque, cut: Case | None) -> Report:
    """Adds the nodes that are not in `cut`."""
    reasons: dict[Node, str] = {x.node: _HOLDS if x.bodies else _OPAQUE for x in opaque.steps}
    kept = set(cut.program.main.nodes if cut else ())
    others = (x.node for x in opaque.block.steps if x.reads and x.node not in reasons)
    reasons |= {node: _LOST for node in others if node not in kept}
    nodes = [Unjudged(x.name, x.op, x.outputs, (), reason) for x, reason in reasons.items()]
    made = {name for node in kept for name in node.outputs}
    if not made.issuperset(port.name for port in opaque.program.main.outputs):
        is_wrong = report.end_to_end == "crash" or report.output in _names(opaque.program)
        report = report if is_wrong else replace(report, end_to_end="inconclusive")
    return _adding(report, nodes, 0, len(nodes))


def _adding(
    report: Report, unjudged: Sequence[Unjudged], judged: int | None, total: int | None
) -> Report:
    report = replace(report, unjudged=(*unjudged, *report.unjudged))
    if report.nodes_judged is None or report.nodes_total is None:
        return report
    judged, total = report.nodes_judged + (judged or 0), report.nodes_total + (total or 0)
    return replace(report, nodes_judged=judged, nodes_total=total)


def _names(program: Program) -> list[str]:
    return [port.name for port in program.main.outputs]


def _size(shown: Mapping[str, Any]) -> int:
    return sum(x.array.nbytes for x in map(as_value, shown.values()) if isinstance(x, Tensor))
