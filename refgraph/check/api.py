"""`check` and `assert_conforms`: the four forms of a check, from the caller's arguments."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

from refgraph import deadline
from refgraph.backends.backend import Backend
from refgraph.check import findings, node_errors, redaction
from refgraph.check.around_opaque import examine_around, examine_shown
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Fault, Outcome
from refgraph.check.equivalence import run_in_place_of
from refgraph.check.intermediates import as_result
from refgraph.check.known_faults import Recogniser, examine_past_known
from refgraph.check.opaque import Opaque
from refgraph.check.pipeline import Effort, Found, examine_given, examine_results, examine_series
from refgraph.check.pytorch import given_export
from refgraph.check.report import Report
from refgraph.check.system import SystemUnderTest
from refgraph.check.time_limit import as_far_as_it_gets
from refgraph.compare.hints import is_conversion, see_also, values_by_meaning
from refgraph.data.input_series import Series
from refgraph.errors import InputError, LimitError, RunError
from refgraph.formats import Original, format_of
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.ir import torch_tensors
from refgraph.ir.graphs import Program
from refgraph.ir.values import Opt
from refgraph.ir.weights import bind_weights
from refgraph.oracle.memory import reusing_memory
from refgraph.oracle.profile import Profile
from refgraph.oracle.subjects import result_names
from refgraph.pytorch import format as pytorch_format
from refgraph.semantics.link import refuse_unknown
from refgraph.semantics.verify import verify

Cases: TypeAlias = Iterator[tuple[str | None, Case]]
"""One program on several inputs, each with its name."""

_EXPORTED = (
    "if these are PyTorch's own outputs, its exporter may be at fault;"
    " `refgraph.torch.check(module, args, against=MODEL)` tells whether it is"
)

_GRACE = 5
"""The seconds that a finding gets at least, for replacing its real values."""


def check(
    model: Any,
    feeds: Mapping[str, Any] | None = None,
    *,
    backend: Any = None,
    optimizer: Any = None,
    outputs: Sequence[Any] | Mapping[str, Any] | None = None,
    against: Any = None,
    samples: Mapping[str, Mapping[str, Any]] | None = None,
    weights: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    profile: str = "default",
    precision: str | None = None,
    accumulate: str | None = None,
    quick: bool = False,
    measure: bool = False,
    out: str | os.PathLike[str] | None = None,
    options: Mapping[str, str] | None = None,
    seconds: float | None = None,
    timeout: float = 120,
    memory: int = 2**34,
    limits: Limits | None = None,
    progress: Callable[[str], None] | None = None,
    known: Recogniser | None = None,
) -> Report:
    """Holds one of `backend`, `optimizer`, `outputs` and `against` to what `model` means.

    Without `feeds`, or several sets of them by name in `samples`, a series of inputs is made from
    `dims` and `seed`. A backend or an optimiser that is given by name runs in a worker process,
    within `timeout` seconds and `memory` bytes; a function is called directly.
    The whole check stops after `seconds`. `docs/checking.md` describes the rest.
    """
    if sum(what is not None for what in (backend, optimizer, outputs, against)) != 1:
        raise InputError("give exactly one of backend, optimizer, outputs and against")
    if options and backend is None and optimizer is None:
        raise InputError("options are for a backend or an optimizer")
    if samples is not None and (not samples or feeds is not None or outputs is not None):
        raise InputError("samples are one or more sets of inputs, in place of feeds and outputs")
    if dims and (feeds is not None or samples):
        raise InputError("dims are for generated inputs; they cannot go with feeds")
    feeds, samples, outputs = map(torch_tensors.as_arrays, (feeds, samples, outputs))
    folder = None if out is None else findings.usable(Path(out))
    settings = Settings(Profile(profile, precision, accumulate), limits or Limits.current())
    settings = replace(settings, progress=progress or settings.progress)

    if seconds is not None and not seconds > 0:
        raise InputError(f"seconds must be above 0, not {seconds}")

    def load(source: Any) -> tuple[Program, Original]:
        program, original = format_of(source).load(source)
        return (program, original) if weights is None else (bind_weights(program, weights), None)

    def inputs() -> tuple[Cases, Effort]:
        if outputs is not None and feeds is None:
            _refuse_made_up_inputs(program)
        typed = opaque.start if opaque else program
        effort = Effort(quick, shrink=folder is not None)
        if feeds is None and not samples and outputs is None:
            series = Series(verify(typed), typed, dims or {}, seed, is_partial=bool(opaque))
            cases = ((name, Case(program, fed, original)) for name, fed in series)
            effort = replace(effort, is_generated=True, is_costly=series.is_costly)
            return islice(cases, 1 if quick else None), effort
        given = samples.items() if samples else [(None, feeds or {})]
        listed = [(name, Case(program, fed, original)) for name, fed in given]
        main = verify(typed) if opaque else listed[0][1].main
        for _, case in listed:  # bad feeds are the caller's mistake, not the backend's
            admit(main, case.feeds)
        return iter(listed), effort

    def examined(settings: Settings) -> Found:
        if opaque and backend is None and outputs is None:
            refuse_unknown(program, other)
        if tested:

            def by_program(system: SystemUnderTest) -> Found:
                cases, effort = inputs()
                return _check_system(cases, opaque, system, settings, effort, measure, known)

            system = SystemUnderTest(tested, settings)
            if not is_pytorch:
                return by_program(system)
            from refgraph.check.pytorch import course

            return course.examine(by_program, Case(program, {}, original), system, settings, quick)
        cases, _ = inputs()
        if outputs is not None:
            return _check_outputs(next(cases)[1], opaque, outputs, settings, measure)
        assert other is not None
        if is_export:
            return _check_export(cases, other, settings, measure)
        return _check_against(cases, other, settings, measure)

    with settings.limits.in_force(), deadline.within(seconds), ExitStack() as stack:
        stack.enter_context(reusing_memory())
        tested, subject = None, "the outputs" if against is None else "the other model"
        what, is_pytorch = (
            backend if optimizer is None else optimizer,
            pytorch_format.accepts(model),
        )
        if what is not None and not is_pytorch:  # its worker starts while the model loads
            role: Any = "backend" if optimizer is None else "optimizer"
            tested = Backend(what, role, options or {}, timeout, memory, precision)
            stack.enter_context(closing(tested))
        program, original = load(model)
        if what is not None and is_pytorch:
            if optimizer is not None:
                raise InputError("an optimizer takes an ONNX model, and this one is PyTorch's")
            pytorch_format.require_torch()
            from refgraph.check.pytorch.course import backend_for

            tested = backend_for(what, options or {}, timeout, memory, precision, original)
            stack.enter_context(closing(tested))
        elif tested:
            _refuse_other_format(tested, program)
        subject = tested.name if tested else subject
        other = None if against is None else load(against)[0]
        if is_export := other and is_pytorch and not pytorch_format.accepts(other):
            program, original = given_export.as_exported(program), None
            other = given_export.renamed_like(other, program)
        opaque = Opaque.of(program)
        report, fault = as_far_as_it_gets(examined, program, settings)
        report = replace(report, subject=subject, version=tested.version if tested else None)
        if report.verdict not in ("crash", "unsupported"):
            with suppress(deadline.OutOfTime):
                fed = report.feeds or feeds or {}
                hints = see_also(program, other, fed, precision, settings.limits)
                is_doubted = outputs is not None and report.verdict == "violation"
                hints += (_EXPORTED,) * (is_doubted and _is_from_pytorch(program))
                report = replace(report, see_also=hints)
        return _recorded(report, fault, folder, settings, tested)


def assert_conforms(model: Any, feeds: Mapping[str, Any] | None = None, **how: Any) -> Report:
    """`check` for tests: fails with the report unless the verdict is `conforms`."""
    __tracebackhide__ = True
    report = check(model, feeds, **how)
    if report.verdict != "conforms":
        raise AssertionError(f"\n{report}")
    return report


def _refuse_other_format(backend: Backend, program: Program) -> None:
    adapter, is_pytorch = backend.target.adapter, pytorch_format.accepts(program)
    if adapter and adapter.runs_pytorch and not is_pytorch:
        raise InputError(
            f"{backend.name} runs PyTorch code, such as a .pt2 file, and no ONNX model"
        )
    if is_pytorch and not (adapter and adapter.runs_pytorch):
        raise InputError(f"the model has PyTorch's operators, which {backend.name} does not run")


def _is_from_pytorch(program: Program) -> bool:
    return program.header.get("producer_name") == "pytorch"


def _refuse_made_up_inputs(program: Program) -> None:
    main = program.main
    if needed := [port.name for port in main.inputs if port.name not in main.constants]:
        raise InputError(
            f"outputs can only be judged on the inputs that gave them; give {needed}"
            " with --inputs, or as feeds"
        )


def _check_system(
    cases: Cases,
    opaque: Opaque | None,
    system: SystemUnderTest,
    settings: Settings,
    effort: Effort,
    measure: bool,
    known: Recogniser | None,
) -> Found:
    first = next(cases)
    series = partial(examine_past_known, recognise=known) if known else examine_series
    examine = partial(examine_around, opaque, series=series) if opaque else series
    report, fault = examine(chain([first], cases), system, settings, effort)
    if measure and report.verdict not in ("crash", "unsupported") and not report.outputs_only:
        case = replace(first[1], feeds=report.feeds or first[1].feeds)
        with suppress(deadline.OutOfTime):
            case = opaque.cut_on(case.feeds, system) if opaque else case
            report = replace(report, errors=node_errors.errors_of_system(case, system, settings))
    return report, fault


def _check_outputs(
    case: Case,
    opaque: Opaque | None,
    outputs: Sequence[Any] | Mapping[str, Any],
    settings: Settings,
    measure: bool,
) -> Found:
    names = [x.name for x in case.program.main.outputs] if opaque else result_names(case.main)
    if isinstance(outputs, list | tuple) and len(outputs) == len(names):
        results, shown = outputs, dict(zip(names, outputs, strict=True))
    elif isinstance(outputs, Mapping):
        for name in names:
            if name not in outputs and (opaque or not isinstance(case.main.types[name], Opt)):
                raise InputError(f"the output {name!r} is missing; found {list(outputs)}")
        results, shown = [outputs.get(name) for name in names], dict(outputs)
    else:
        raise InputError(f"the outputs are given by name, or as a list in the order {names}")
    if opaque:
        report, fault = examine_shown(opaque, case.feeds, shown, settings)
        case = opaque.cut(case.feeds, shown)
    else:
        report, fault = examine_results(case, Outcome(results), shown, settings)
    errors = node_errors.errors_of_values(case, shown, settings) if measure else ()
    return replace(report, errors=errors), fault


def _check_against(cases: Cases, other: Program, settings: Settings, measure: bool) -> Found:
    verify(other)  # an invalid file is bad input, not a finding
    other = Case(other, {}).lowered().program

    def results_for(case: Case) -> tuple[Outcome, dict[str, Any]]:
        outcome, shown = run_in_place_of(case, other, settings), {}
        # Every converted node differs on purpose, so to blame one of them would mislead.
        if outcome.results is not None and not is_conversion(case.program, other):
            with suppress(RunError, LimitError):
                shared = (case.program.main.names & other.main.names) - case.given.keys()
                values = values_by_meaning(case.program, other, case.feeds, shared, settings.limits)
                shown = {name: as_result(x) for name, x in values.items()}
        return outcome, shown

    flat = ((name, case.lowered()) for name, case in cases)
    first = next(flat)
    report, fault = examine_given(chain([first], flat), results_for, settings, may_rename=True)
    if measure:
        case = replace(first[1], feeds=report.feeds or {})
        errors = node_errors.errors_of_values(case, results_for(case)[1], settings)
        report = replace(report, errors=errors)
    return report, fault


def _check_export(cases: Cases, other: Program, settings: Settings, measure: bool) -> Found:
    """The exporter has names of its own, so inner values only locate a fault of the outputs."""
    listed = list(cases)
    verify(other)

    def results_for(case: Case) -> tuple[Outcome, dict[str, Any]]:
        return run_in_place_of(case, other, settings), {}

    report, _ = examine_given(listed, results_for, settings)
    if report.verdict == "conforms":
        return report, None
    report, _ = _check_against(iter(listed), other, settings, measure)
    if report.verdict == "violation" and not is_conversion(listed[0][1].program, other):
        report = replace(report, at_fault="exporter", at_fault_since=given_export.MISTRANSLATED)
    return report, None


def _recorded(
    report: Report,
    fault: Fault | None,
    out: Path | None,
    settings: Settings,
    backend: Backend | None = None,
) -> Report:
    if fault is None or out is None:
        return report
    settings.progress("writing the reproducer")
    example, holds = fault.counterexample, "real weights or inputs, since time ran out"
    with deadline.within(max(deadline.seconds_left(), _GRACE)), suppress(deadline.OutOfTime):
        example, holds = redaction.redacted(fault, settings)
    report = replace(report, reproducer_holds=holds)
    with deadline.within(None):
        return findings.write(out, example, report, backend, settings)
