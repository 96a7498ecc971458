"""The course of a check: the outputs first, then the nodes, and then where any fault lies."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import (
    Counterexample,
    Fault,
    Outcome,
    System,
    judge_outcome,
    reproduces,
)
from refgraph.check.intermediates import as_operands
from refgraph.check.localise import localise, named
from refgraph.check.per_node import NodeJudge, judge_node
from refgraph.check.report import Culprit, Report
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.oracle import Judgement
from refgraph.oracle.profile import Profile
from refgraph.oracle.trial import Trial
from refgraph.semantics import table

CONFORMANCE = "A1, spec/accuracy.md"
REPLACEMENT = "A10, spec/accuracy.md"


def examine(
    case: Case, system: System, settings: Settings, *, quick: bool = False, shrink: bool = False
) -> tuple[Report, Fault | None]:
    settings.progress("running it")
    trial = case.trial(settings)
    outcome = system.run(case, trial.prepare())
    report, fault = _end_to_end(case, outcome, trial, settings)
    if not fault and (quick or outcome.results is None):
        return report, None
    # What the model deserves has been said once; its subgraphs would say it again for each shape.
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        return _look_inside(case, system, settings, outcome, report, fault, shrink)


def _look_inside(
    case: Case,
    system: System,
    settings: Settings,
    outcome: Outcome,
    report: Report,
    fault: Fault | None,
    shrink: bool,
) -> tuple[Report, Fault | None]:
    try:
        flat = case.lowered()
    except GraphError:
        return report, fault  # only the whole of it can be run

    judge, against = NodeJudge(settings), system
    found = None if outcome.results is None else judge.by_nodes(flat, system)
    if found:
        fault, against = found
    elif not fault:
        fault = judge.by_stages(flat, system)
    elif flat is not case:
        if not (example := reproduces(flat, system, settings)):
            return report, fault  # it needs the buffers, which a subgraph cannot have
        fault = Fault(example)
    if not fault:
        judged = judge.judged.values()
        return replace(report, nodes_judged=sum(judged), nodes_total=len(judged)), None

    first = fault.counterexample.judgement
    fault = localise(fault, against, settings, shrink=shrink)
    # The values reported are those met on the user's inputs, not those of the reproducer.
    return _blaming(report, first, fault), fault


def examine_results(
    case: Case, outcome: Outcome, shown: Mapping[str, Any], settings: Settings
) -> tuple[Report, Fault | None]:
    """For results that cannot be asked for again. `shown` may have inner values of the same run,
    and then a violation is put down to the first node that is wrong between them."""
    report, fault = _end_to_end(case, outcome, case.trial(settings), settings)
    if not fault or outcome.results is None:
        return report, fault
    values = as_operands(case, shown)
    for step in case.main.block.steps:
        judgement = judge_node(step, values, case.given, settings)
        if judgement and judgement.verdict == "violation":
            fault = replace(fault, node=step.node)
            return _blaming(report, judgement, fault), fault
    return report, fault


def _end_to_end(
    case: Case, outcome: Outcome, trial: Trial, settings: Settings
) -> tuple[Report, Fault | None]:
    profile, failure = settings.profile, outcome.failure
    report = Report("unsupported", profile=profile.name, precision=profile.precision)
    report = replace(report, on_cpu=outcome.on_cpu, failure=failure.kind if failure else None)
    if failure and outcome.declined:
        return replace(report, reason=failure.message), None
    settings.progress("judging the outputs")
    judgement, example = judge_outcome(case, outcome, trial, settings)
    verdict = example.verdict if example else judgement.verdict
    rule = REPLACEMENT if outcome.failure else CONFORMANCE
    report = replace(report, verdict=verdict, end_to_end=verdict)
    report = replace(report, rule=rule if verdict == "violation" else None)
    return report.citing(judgement), Fault(example) if example else None


def report_of(example: Counterexample, profile: Profile) -> Report:
    """For a counterexample that is already reduced."""
    verdict, rule = example.verdict, REPLACEMENT if example.verdict == "violation" else None
    report = Report(verdict, profile=profile.name, precision=profile.precision, end_to_end=verdict)
    return _blaming(replace(report, rule=rule), example.judgement, named(Fault(example)))


def _blaming(report: Report, judgement: Judgement, fault: Fault) -> Report:
    failure = fault.counterexample.symptom.kind
    report, rule = replace(report, failure=failure), report.rule if failure else CONFORMANCE
    report = replace(report.citing(judgement), verdict=fault.counterexample.verdict, rule=rule)
    if (node := fault.node) is None:
        return report
    company = tuple(other.name or other.op for other in fault.together_with)
    culprit = Culprit(node.name, node.op, node.outputs, tuple(map(str, fault.around)), company)
    alone = not company and not node.regions
    if not failure and alone and table.readings(node.domain, node.op):
        allowance = table.resolve(node.domain, node.op, node.opset).allowance.text
        rule = f"{rule}; {node.op} at opset {node.opset}. Allowance: {allowance}"
    return replace(report, node=culprit, rule=rule)
