"""The course of a check: the outputs first, then the nodes, and then where any fault lies."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from refgraph.check import blame, fixed_model, verdict
from refgraph.check.calls import Call, Primed, is_stale, judged, make_calls, showing
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Fault, Outcome, System, reproduces
from refgraph.check.coverage import Coverage, Standing
from refgraph.check.given_values import judge_given
from refgraph.check.intermediates import as_operands
from refgraph.check.localise import localise, named
from refgraph.check.per_node import NodeJudge
from refgraph.check.report import Report
from refgraph.check.system import SystemUnderTest
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import as_value
from refgraph.oracle.subjects import result_names

Found = tuple[Report, Fault | None]

FEW_NODES = 12
"""A graph of no more has its nodes judged on every input, since a later node may hide a fault."""

_IGNORES = "it gives the same outputs whatever model it gets, so only those were judged"
_REFUSES = "it runs no part of the model alone, so only the outputs were judged"


@dataclass(frozen=True)
class Effort:
    quick: bool = False
    """Nodes are looked at only if the outputs are wrong, and no call is repeated."""
    shrink: bool = False
    """A counterexample gets smaller shapes and plainer values too."""
    is_generated: bool = False
    """The inputs are ours, so a branch that they do not take is judged all the same."""
    is_costly: bool = False
    """Once the nodes of one input have given a verdict, those of the others are not looked at."""


def examine(
    case: Case, system: System, settings: Settings, *, quick: bool = False, shrink: bool = False
) -> Found:
    """One call, on one input."""
    settings.progress("running it")
    trial = case.trial(settings)
    call = judged(None, case, system.run(case, trial.prepare()), trial, settings)
    # What the model deserves has been said once; its subgraphs would say it again for each shape.
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        return _Inquiry([call], system, settings, Effort(quick, shrink)).conclude()


def examine_series(
    cases: Iterable[tuple[str | None, Case]],
    system: SystemUnderTest,
    settings: Settings,
    effort: Effort,
) -> Found:
    """Several inputs of one program, each with its name, through one session."""
    is_backend = system.backend.target.role == "backend"
    calls = make_calls(cases, system, settings, repeats=is_backend and not effort.quick)
    report, example = verdict.on_outputs(calls, settings.profile), calls[-1].example
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        tried = showing(calls, system, settings) if example else system
        if example and not tried:
            return _unrepeated(calls, report, example)
        assert tried
        answered = any(call.outcome.results is not None for call in calls)
        probed = "reads"
        has_inside = not effort.quick and len(calls[0].case.computing) > 1
        if is_backend and answered and (example or has_inside):
            probed = fixed_model.probe(_lowered(calls[0].case) or calls[0].case, system)
        if probed != "ignores":
            inquiry = _Inquiry(calls, tried, settings, effort, probed == "fails")
            return inquiry.conclude()
        return _outputs_only(calls, report, _IGNORES, settings)


def _unrepeated(calls: Sequence[Call], report: Report, example: Counterexample) -> Found:
    """A fault that showed only in the series stands as it was seen, with all the calls before."""
    first, *others = (call.case for call in calls[:-1])
    is_listed = first in (*others, calls[-1].case)  # a repeated call with the same result is not
    before = (first, *others) if is_listed else (first, first, *others)
    example = replace(example, earlier=tuple(case.feeds for case in before))
    remark = f"it showed only after the {len(example.earlier)} call(s) before it"
    return _as_it_is(report, Fault(example, remark=remark))


def _as_it_is(report: Report, fault: Fault) -> Found:
    """For a fault that cannot be reduced. Only a graph's lone node is certain to be the cause."""
    fault = named(fault) if len(fault.counterexample.case.computing) == 1 else fault
    return verdict.blaming(report, fault.counterexample.judgement, fault), fault


def _outputs_only(calls: Sequence[Call], report: Report, why: str, settings: Settings) -> Found:
    report = replace(report, outputs_only=why)
    if not (example := calls[-1].example):
        return report, None
    report = replace(report, conforms_with=verdict.lower_precision([example], settings))
    return _as_it_is(report, Fault(example))


def _lowered(case: Case) -> Case | None:
    if case.format.DECOMPOSES and case.original is not None:
        case = replace(case, original=None)
    try:
        return case.lowered()
    except GraphError:
        return None  # only the whole of it can be run


class _Inquiry:
    """What follows once the outputs of all calls are judged."""

    def __init__(
        self,
        calls: Sequence[Call],
        system: System,
        settings: Settings,
        effort: Effort,
        refused_a_part: bool = False,
    ) -> None:
        self._calls, self._system, self._settings, self._effort = calls, system, settings, effort
        self._refused_a_part = refused_a_part
        self._judge = NodeJudge(settings, effort.is_generated)
        settings.keep(self._judge.coverage)
        self._report = verdict.on_outputs(calls, settings.profile)

    def conclude(self) -> Found:
        last, report = self._calls[-1], self._report
        if last.example:
            return self._look_inside(last) or (report, Fault(last.example, system=self._system))
        seen: list[Call] = []
        for call in () if self._effort.quick else self._calls:
            if call.outcome.results is None or (seen and not self._is_worth_a_look(call, report)):
                continue
            if found := self._look_inside(call):
                return found
            if not self._judge.coverage.total:
                break
            seen.append(call)
            report = verdict.with_nodes(self._report, seen, self._judge.coverage)
            if self._effort.is_costly and len(seen) == 2:
                break
        return report, None

    def _is_worth_a_look(self, call: Call, report: Report) -> bool:
        if self._effort.is_costly:
            return report.verdict != "conforms"
        if call.judgement and call.judgement.verdict == "conforms":
            coverage = self._judge.coverage
            is_due = 1 < coverage.total <= FEW_NODES or bool(coverage.having(Standing.OPEN))
            return is_due and verdict.has_numbers(call)
        return True

    def _look_inside(self, call: Call) -> Found | None:
        system, settings, whole = self._system, self._settings, call.example
        if not (flat := _lowered(call.case)):
            return None
        wrong: list[blame.Wrong] = []
        if (results := call.outcome.results) is not None:
            outputs = dict(zip(result_names(flat.main), map(as_value, results), strict=False))
            wrong = self._judge.by_nodes(flat, system, outputs)
            if not self._judge.saw_inside and (self._refused_a_part or not whole):
                return _outputs_only(self._calls, self._report, _REFUSES, settings)
        if whole and flat is not call.case:
            whole = reproduces(flat, system, settings)
            if not whole and not wrong:
                return None  # it needs the buffers, which a subgraph cannot have
        faults, explains = blame.ranked(flat, wrong, whole, settings)
        if whole and not explains:
            faults.insert(0, Fault(whole, system=system))
        if not faults and (fused := self._judge.by_stretches(flat, system)):
            faults.append(fused)
        return self._located(call, faults) if faults else None

    def _located(self, call: Call, faults: Sequence[Fault]) -> Found:
        settings, fault = self._settings, faults[0]
        first, system = fault.counterexample, fault.system
        settings.keep(fault)
        is_later = call is not self._calls[0]
        if is_later and isinstance(system, SystemUnderTest) and is_stale(first, system, settings):
            again = reproduces(first.case, Primed(system), settings)
            fault = replace(fault, counterexample=again, system=Primed(system)) if again else fault
        fault = localise(fault, settings, shrink=self._effort.shrink)
        settings.keep(fault)
        if fault.counterexample.earlier:
            fault = replace(fault, remark="it shows only after an earlier call")
        report = _blaming(self._report, call, first, fault, faults[1:], settings)
        return report, fault


def _blaming(
    report: Report,
    call: Call,
    first: Counterexample,
    fault: Fault,
    others: Sequence[Fault],
    settings: Settings,
) -> Report:
    """`first` shows the fault on the call's own values."""
    if not call.example and call.judgement:
        report = replace(verdict.about(report, call), end_to_end=call.judgement.verdict)
    examples = [first, *(x.counterexample for x in others[:4])]
    examples += [call.example] if call.example and call.example is not first else []
    also = (verdict.culprit(x) for x in others if x.node != fault.node)
    return replace(
        verdict.blaming(report, first.judgement, fault),
        also_wrong=tuple(filter(None, also)),
        conforms_with=verdict.lower_precision(examples, settings),
    )


def examine_results(
    case: Case, outcome: Outcome, shown: Mapping[str, Any], settings: Settings
) -> Found:
    """For results that cannot be asked for again. `shown` may have inner values of the same run."""
    return examine_given([(None, case)], lambda _: (outcome, shown), settings)


def examine_given(
    cases: Iterable[tuple[str | None, Case]],
    results_for: Callable[[Case], tuple[Outcome, Mapping[str, Any]]],
    settings: Settings,
    *,
    may_rename: bool = False,
) -> Found:
    """The same for several inputs. Another model `may_rename` its inner values."""
    calls: list[Call] = []
    coverage, has_inner = Coverage(), False
    settings.keep(coverage)
    for name, case in cases:
        outcome, shown = results_for(case)
        calls.append(call := judged(name, case, outcome, case.trial(settings), settings))
        values = as_operands(case, shown)
        has_inner |= bool(values.keys() - case.given.keys() - set(result_names(case.main)))
        wrong: list[blame.Wrong] = []
        with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
            if shown and outcome.results is not None and (has_inner or call.example):
                wrong = judge_given(case, values, coverage, settings, may_rename=may_rename)
            faults, explains = blame.ranked(case, wrong, call.example, settings)
            if call.example and not explains:
                faults.insert(0, Fault(call.example))
            if faults:
                report, first = verdict.on_outputs(calls, settings.profile), faults[0]
                report = _blaming(report, call, first.counterexample, first, faults[1:], settings)
                return report, replace(first, counterexample=call.example or first.counterexample)
        if outcome.declined:
            break
    report = verdict.on_outputs(calls, settings.profile)
    return verdict.with_nodes(report, calls, coverage) if has_inner else report, None


def report_of(example: Counterexample, profile: Profile) -> Report:
    """For a counterexample that is already reduced."""
    rule = verdict.REPLACEMENT if example.verdict == "violation" else None
    report = replace(verdict.blank(profile), end_to_end=example.verdict, rule=rule)
    report = replace(report, error=example.judgement.error)
    return verdict.blaming(report, example.judgement, named(Fault(example)))
