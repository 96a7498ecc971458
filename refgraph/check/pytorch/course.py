"""The steps of a check that are particular to PyTorch."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from refgraph import deadline
from refgraph.backends import resolve
from refgraph.backends.backend import Backend, Loaded
from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.pipeline import Found
from refgraph.check.pytorch import exports, own_graph
from refgraph.check.system import SystemUnderTest
from refgraph.pytorch.calls import Call

_BREAKS = "torch.compile ran parts of it eagerly"


def backend_for(
    what: Any,
    options: Mapping[str, Any],
    seconds: float,
    memory: int,
    precision: str | None,
    original: Any,
) -> Backend:
    """The user's live code cannot go to a worker, and nor can a function."""
    if isinstance(what, str) and resolve.is_onnx_backend(what):
        return exports.BehindExporter(Backend(what, "backend", options, seconds, memory, precision))
    target = resolve.for_pytorch(what, options)
    if isinstance(what, str) and not isinstance(original, Call):
        return Backend(target, "backend", options, seconds, memory)
    code, version = target.load(), target.stated_version()
    if not isinstance(what, str):
        target = replace(resolve.home_of(what, target.name, "backend", options), via="compile")
    return Backend(Loaded(target, code, version), "backend", options, seconds, memory)


def examine(
    by_program: Callable[[SystemUnderTest], Found],
    case: Case,
    system: SystemUnderTest,
    settings: Settings,
    quick: bool,
) -> Found:
    """`by_program` is the check that any format gets. `case` has no feeds yet."""
    report, fault = by_program(system)
    if report.failure is Kind.DECLINED and (lenient := _allowing_breaks(system)):
        settings.progress("running it with graph breaks")
        again, found = by_program(lenient)
        if again.verdict == "violation":
            report, fault = replace(again, reason=f"{again.reason}; {_BREAKS}"), found
    if case.original is not None and report.feeds is not None and not report.known:
        fed = (port.name for port in case.program.main.inputs if port.name in report.feeds)
        case = replace(case, feeds={name: report.feeds[name] for name in fed})
        report, fault = own_graph.follow_up(report, fault, case, system, settings, quick)
    if isinstance(system.backend, exports.BehindExporter) and report.verdict in (
        "violation",
        "crash",
    ):
        with suppress(deadline.OutOfTime):
            shown = fault.counterexample.case if fault else case
            report = exports.attributed(report, shown, system.backend, settings)
    return report, fault


def _allowing_breaks(system: SystemUnderTest) -> SystemUnderTest | None:
    """What is compiled between graph breaks can be shown wrong, though never right."""
    old, code = system.backend, system.backend.local_code
    if not isinstance(code, resolve.Compiler) or old.name == "eager" or old.target.via == "export":
        return None
    lenient = resolve.Compiler(partial(code.prepare, fullgraph=False))
    return replace(
        system, backend=Backend(Loaded(old.target, lenient), "backend", {}, old.seconds, 1)
    )
