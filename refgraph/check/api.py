"""`check` and `assert_conforms`: the four forms of a check, from the caller's arguments."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from refgraph.backends.backend import Backend
from refgraph.check import findings, node_errors, redaction
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Fault, Outcome
from refgraph.check.equivalence import run_in_place_of
from refgraph.check.intermediates import as_result
from refgraph.check.pipeline import examine, examine_results
from refgraph.check.report import Report
from refgraph.check.system import SystemUnderTest
from refgraph.data.generated_inputs import make_inputs
from refgraph.errors import InputError, RunError
from refgraph.formats import format_of
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.ir.graphs import Program
from refgraph.ir.values import Opt
from refgraph.ir.weights import bind_weights
from refgraph.oracle.profile import Profile
from refgraph.oracle.subjects import result_names
from refgraph.semantics.verify import verify


def check(
    model: Any,
    feeds: Mapping[str, Any] | None = None,
    *,
    backend: Any = None,
    optimizer: Any = None,
    outputs: Sequence[Any] | Mapping[str, Any] | None = None,
    against: Any = None,
    weights: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    profile: str = "default",
    precision: str | None = None,
    quick: bool = False,
    measure: bool = False,
    out: str | os.PathLike[str] | None = None,
    options: Mapping[str, str] | None = None,
    timeout: float = 120,
    memory: int = 2**34,
    limits: Limits | None = None,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Holds one of `backend`, `optimizer`, `outputs` and `against` to what `model` means.

    Without `feeds`, inputs are made from `dims` and `seed`. A backend or an optimiser that is given
    by name runs in a worker process, within `timeout` seconds and `memory` bytes; a function is
    called directly. `docs/checking.md` describes the rest.
    """
    if sum(what is not None for what in (backend, optimizer, outputs, against)) != 1:
        raise InputError("give exactly one of backend, optimizer, outputs and against")
    if options and backend is None and optimizer is None:
        raise InputError("options are for a backend or an optimizer")
    if dims and feeds is not None:
        raise InputError("dims are for generated inputs; they cannot go with feeds")
    folder = None if out is None else findings.usable(Path(out))
    settings = Settings(Profile(profile, precision), limits or Limits.current())
    settings = replace(settings, progress=progress or settings.progress)

    def load() -> Case:
        program, original = format_of(model).load(model)
        if weights is not None:
            program, original = bind_weights(program, weights), None
        if outputs is not None and feeds is None:
            _refuse_made_up_inputs(program)
        given = make_inputs(program, dims or {}, seed, settings.limits) if feeds is None else feeds
        case = Case(program, given, original)
        admit(case.main, given)  # bad feeds are the caller's mistake, not the backend's
        return case

    with settings.limits.in_force():
        if outputs is not None:
            report, fault = _check_outputs(case := load(), outputs, settings)
            if measure:
                listed = zip(result_names(case.main), outputs, strict=False)
                shown = outputs if isinstance(outputs, Mapping) else dict(listed)
                report = replace(report, errors=node_errors.errors_of_values(case, shown, settings))
            return _recorded(replace(report, subject="the outputs"), fault, folder, settings)
        if against is not None:
            case, other = load(), format_of(against).load(against)[0]
            other = other if weights is None else bind_weights(other, weights)
            report, fault = _check_against(case, other, settings, measure)
            return _recorded(replace(report, subject="the other model"), fault, folder, settings)

        role: Any = "backend" if optimizer is None else "optimizer"
        what = backend if optimizer is None else optimizer
        with closing(Backend(what, role, options or {}, timeout, memory, precision)) as tested:
            system = SystemUnderTest(tested, settings)
            case = load()
            report, fault = examine(case, system, settings, quick=quick, shrink=folder is not None)
            if measure and report.verdict not in ("crash", "unsupported"):
                report = replace(
                    report, errors=node_errors.errors_of_system(case, system, settings)
                )
            report = replace(report, subject=tested.name, version=tested.version)
            return _recorded(report, fault, folder, settings, system)


def assert_conforms(model: Any, feeds: Mapping[str, Any] | None = None, **how: Any) -> Report:
    """`check` for tests: fails with the report unless the verdict is `conforms`."""
    __tracebackhide__ = True
    report = check(model, feeds, **how)
    if report.verdict != "conforms":
        raise AssertionError(f"\n{report}")
    return report


def _refuse_made_up_inputs(program: Program) -> None:
    main = program.main
    if needed := [port.name for port in main.inputs if port.name not in main.constants]:
        raise InputError(
            f"outputs can only be judged on the inputs that gave them; give {needed}"
            " with --inputs, or as feeds"
        )


def _check_outputs(
    case: Case, outputs: Sequence[Any] | Mapping[str, Any], settings: Settings
) -> tuple[Report, Fault | None]:
    names = result_names(case.main)
    if isinstance(outputs, list | tuple) and len(outputs) == len(names):
        shown = dict(zip(names, outputs, strict=True))
        return examine_results(case, Outcome(outputs), shown, settings)
    if not isinstance(outputs, Mapping):
        raise InputError(f"the outputs are given by name, or as a list in the order {names}")
    for name in names:
        if name not in outputs and not isinstance(case.main.types[name], Opt):
            raise InputError(f"the output {name!r} is missing; found {list(outputs)}")
    return examine_results(case, Outcome([outputs.get(name) for name in names]), outputs, settings)


def _check_against(
    case: Case, other: Program, settings: Settings, measure: bool
) -> tuple[Report, Fault | None]:
    verify(other)  # an invalid file is bad input, not a finding
    flat, stand_in = case.lowered(), Case(other, case.feeds).lowered()
    outcome = run_in_place_of(flat, stand_in.program, settings)
    report, fault = examine_results(flat, outcome, {}, settings)
    if (fault or measure) and outcome.results is not None:
        with suppress(RunError):
            shared = flat.program.main.names & stand_in.program.main.names
            shown = {name: as_result(x) for name, x in stand_in.values(shared, settings).items()}
            report, fault = examine_results(flat, outcome, shown, settings)
            if measure:
                report = replace(report, errors=node_errors.errors_of_values(flat, shown, settings))
    return report, fault


def _recorded(
    report: Report,
    fault: Fault | None,
    out: Path | None,
    settings: Settings,
    system: SystemUnderTest | None = None,
) -> Report:
    if fault is None or out is None:
        return report
    settings.progress("writing the reproducer")
    example, holds = redaction.redacted(fault, system, settings)
    report = replace(report, reproducer_holds=holds)
    return findings.write(out, example, report, system.backend if system else None, settings)
