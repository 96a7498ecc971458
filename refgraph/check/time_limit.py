"""A check that is bounded in time, and what it reports if the time runs out."""

from collections.abc import Callable
from dataclasses import replace

from refgraph import deadline
from refgraph.check import verdict
from refgraph.check.calls import Call
from refgraph.check.case import Settings
from refgraph.check.counterexample import Fault
from refgraph.check.coverage import TOP, Coverage, Standing
from refgraph.check.pipeline import Found
from refgraph.ir.graphs import Program

_NOT_REACHED = "the time ran out before it was reached"


def as_far_as_it_gets(
    examine: Callable[[Settings], Found], program: Program, settings: Settings
) -> Found:
    """If the deadline stops it, a fault that is certain by then stands. Nothing else conforms."""
    kept: list[object] = []
    doing = "starting"

    def progress(text: str) -> None:
        nonlocal doing
        settings.progress(doing := text)

    try:
        return examine(replace(settings, progress=progress, keep=kept.append))
    except deadline.OutOfTime:
        stopped = f"the time ran out while {doing}"
    calls = [x for x in kept if isinstance(x, Call)]
    report = verdict.blank(settings.profile)
    report = verdict.on_outputs(calls, settings.profile) if calls else report
    faults = [Fault(x.example) for x in calls[-1:] if x.example]
    if faults := faults + [x for x in kept if isinstance(x, Fault)]:
        fault = replace(faults[-1], remark=stopped)
        return verdict.blaming(report, fault.counterexample.judgement, fault), fault
    coverage = next((x for x in kept if isinstance(x, Coverage)), Coverage())
    for node in program.main.nodes:
        if node.reads or node.op != "Constant":
            coverage.note(TOP, node, Standing.OPEN, _NOT_REACHED)
    report = verdict.with_nodes(replace(report, verdict="inconclusive"), [], coverage)
    return replace(report, verdict="inconclusive", reason=stopped, output=None, element=None), None
