"""From what the outputs and the nodes showed to a report. Rule A9 of `spec/accuracy.md`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refgraph.check import origins
from refgraph.check.calls import Call
from refgraph.check.case import Settings
from refgraph.check.counterexample import Counterexample, Fault
from refgraph.check.coverage import Coverage, Standing
from refgraph.check.report import Culprit, Report, Verdict
from refgraph.ir import dtypes
from refgraph.oracle import Doubt, Judgement
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import as_value, floats_in, tensors_in
from refgraph.semantics import table

CONFORMANCE = "A1, spec/accuracy.md"
REPLACEMENT = "A10, spec/accuracy.md"

_LOWER = (
    ("precision", "tf32"),
    ("precision", "float16"),
    ("accumulate", "float16"),
    ("accumulate", "bfloat16"),
)
"""What a backend may be doing without its user's knowing, the mildest first."""


def blank(profile: Profile) -> Report:
    return Report(
        "unsupported",
        profile=profile.name,
        precision=profile.precision,
        accumulate=profile.accumulate,
    )


def on_outputs(calls: Sequence[Call], profile: Profile) -> Report:
    """The verdict of a call that is wrong, or else of the first that conforms, or of the first."""
    right = [x for x in calls if x.judgement and x.judgement.verdict == "conforms"]
    right = [x for x in right if x is calls[0] or has_numbers(x)]
    call = calls[-1] if calls[-1].example else (right or calls)[0]
    failure, judgement = call.outcome.failure, call.judgement
    tried = [x.name for i, x in enumerate(calls) if not i or x.case is not calls[0].case]
    report = replace(
        about(blank(profile), call),
        inputs_tried=tuple(filter(None, tried)),
        on_cpu=call.outcome.on_cpu,
        failure=failure.kind if failure else None,
    )
    if judgement is None:
        return replace(report, reason=failure.message if failure else "")
    verdict = call.example.verdict if call.example else judgement.verdict
    report = replace(report.citing(judgement), verdict=verdict, end_to_end=verdict)
    if call.example:
        is_model = failure and not call.outcome.changed_feeds
        rule = (REPLACEMENT if is_model else CONFORMANCE) if verdict == "violation" else None
        return replace(report, rule=rule, error=judgement.error)
    judgements = [x.judgement for x in right if x.judgement] or [judgement]
    questions = dict.fromkeys(one for x in judgements for one in x.open_questions)
    return replace(
        report,
        error=judgement.error,
        sensitivity=min(filter(None, (x.sensitivity for x in judgements)), default=None),
        open_questions=tuple(questions),
    )


def has_numbers(call: Call) -> bool:
    """Outputs that are rightly all zero, say, do not make up for others that cannot be judged."""
    arrays = (x.array for one in call.outcome.results or () for x in tensors_in(as_value(one)))
    return any(np.any(x[np.isfinite(x)] if dtypes.is_float(x.dtype) else x) for x in arrays)


def about(report: Report, call: Call) -> Report:
    return replace(report, input=call.name, feeds=call.case.feeds)


def with_nodes(report: Report, calls: Sequence[Call], coverage: Coverage) -> Report:
    """For a check that found no fault. `calls` are those whose nodes were looked at."""
    on_cpu = {node.outputs for node in report.on_cpu}
    unjudged = tuple(
        replace(node, reason="it ran on the CPU") if node.outputs in on_cpu else node
        for node in coverage.unjudged
    )
    asked = {(x.op_type, x.question) for x in report.open_questions}
    more = {(x.op_type, x.question): x for x in reversed(coverage.questions)}
    questions = (*report.open_questions, *(x for key, x in more.items() if key not in asked))
    report = replace(report, nodes_judged=coverage.judged, nodes_total=coverage.total)
    report = replace(report, unjudged=unjudged, open_questions=questions)
    if suspects := coverage.having(Standing.SUSPECT):
        return _saying(report, "inconclusive", f"{suspects[0]} is a suspect: {suspects[0].reason}")
    if coverage.total and not coverage.judged:
        reason = report.reason or "no node could be judged"
        return replace(report, verdict="inconclusive", reason=reason)
    is_whole = all(node.outputs in on_cpu for node in coverage.having(Standing.OPEN))
    call = next(filter(_left_to_nodes, calls), None)
    if not call or not call.judgement or not is_whole or not coverage.judged:
        return report
    # The first input is the typical one, so the report speaks of it if it can.
    if report.verdict != "inconclusive" and call is not calls[0]:
        return report
    if coverage.blurred:
        reason = report.reason and f"{report.reason}; {coverage.blurred}"
        return replace(report, reason=reason)
    report = replace(about(report, call), end_to_end="inconclusive", error=call.judgement.error)
    report = replace(report, sensitivity=call.judgement.sensitivity)
    return _saying(report, "conforms", f"by its nodes, as the outputs are {_left_to_nodes(call)}")


def _saying(report: Report, verdict: Verdict, reason: str) -> Report:
    return replace(report, verdict=verdict, reason=reason, output=None, element=None)


def _left_to_nodes(call: Call) -> Doubt | None:
    """Why the outputs cannot be compared, if they are defined numbers all the same."""
    doubt = call.judgement.doubt if call.judgement else None
    if doubt in (None, Doubt.UNDEFINED) or not call.outcome.results:
        return None
    floats = (x for result in call.outcome.results for x in floats_in(as_value(result)))
    if any(2 * np.count_nonzero(x != x) > x.size for x in floats):
        return None
    return doubt if doubt in (Doubt.RANDOM, Doubt.UNORDERED) else Doubt.ILL_CONDITIONED


def culprit(fault: Fault) -> Culprit | None:
    if (node := fault.node) is None:
        return None
    company = tuple(other.name or other.op for other in fault.together_with)
    inside, origin = tuple(map(str, fault.around)), (origins.module_of, origins.source_of)
    return Culprit(node.name, node.op, node.outputs, inside, company, *(of(node) for of in origin))


def blaming(report: Report, judgement: Judgement, fault: Fault) -> Report:
    """`judgement` has the values that were met on the user's inputs, not the reproducer's."""
    failure, node = fault.counterexample.symptom.kind, fault.node
    rule = report.rule if failure else CONFORMANCE
    is_alone = not failure and not fault.together_with
    if node and is_alone and not node.regions and table.readings(node.domain, node.op):
        allowance = table.resolve(node.domain, node.op, node.opset).allowance.text
        rule = f"{rule}; {node.op} at opset {node.opset}. Allowance: {allowance}"
    affected = {"violation": True, "conforms": False}.get(report.end_to_end or "")
    return replace(
        report.citing(judgement),
        verdict=fault.counterexample.verdict,
        reason="; ".join(filter(None, (judgement.reason, fault.remark))),
        failure=failure,
        rule=rule,
        node=culprit(fault),
        outputs_affected=None if failure else affected,
        error=report.error if affected else judgement.error,
        sensitivity=None,
        open_questions=(),
    )


def lower_precision(examples: Sequence[Counterexample], settings: Settings) -> str | None:
    """The option under which the first of these would conform, and none would be a violation."""
    profile, first = settings.profile, examples[0]
    if not (first.judgement.ratio or np.inf) < np.inf or any(x.results is None for x in examples):
        return None
    stored = {
        profile.storage(x.dtype) for one in first.results or () for x in floats_in(as_value(one))
    }
    for option, name in _LOWER:
        # A sum is added up in 16 bits only where values are stored in them.
        fits = dtypes.FLOAT32 if option == "precision" else dtypes.BY_NAME[name]
        if getattr(profile, option) == name or fits not in stored:
            continue
        settings.progress(f"judging it under --{option} {name}")
        lower = replace(settings, profile=replace(profile, **{option: name}))
        verdicts = (x.case.trial(lower).judge(x.results, quick=True).verdict for x in examples)
        if next(verdicts) == "conforms" and "violation" not in verdicts:
            return f"--{option} {name}"
    return None
