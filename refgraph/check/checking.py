"""`check`: judge a system end to end, then node by node, then corner and record any fault."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from refgraph.check import findings
from refgraph.check.case import Case, Evidence, Outcome, Settings, System, evidence_of
from refgraph.check.inputs import make_inputs
from refgraph.check.reducing import Reducer
from refgraph.check.report import Culprit, Report
from refgraph.check.survey import as_declared, judge_node, survey
from refgraph.check.systems import Backend, Optimizer, Tool, in_standard_operators, run_in_place_of
from refgraph.errors import InputError, RunError
from refgraph.interpreter import feeds as border
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.profile import Profile
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Opt
from refgraph.ir.weights import bind_weights
from refgraph.onnx.files import Source, as_program, with_original
from refgraph.oracle import Judgement
from refgraph.oracle.subjects import result_names
from refgraph.semantics import table


def check(
    model: Source,
    feeds: Mapping[str, Any] | None = None,
    *,
    backend: Any = None,
    optimizer: Any = None,
    outputs: Sequence[Any] | Mapping[str, Any] | None = None,
    against: Source | None = None,
    weights: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    profile: str = "default",
    precision: str | None = None,
    quick: bool = False,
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
    settings = Settings(
        Profile(profile, precision), limits or Limits(), progress or (lambda _: None)
    )
    program, original = with_original(model)
    if weights is not None:
        program, original = bind_weights(program, weights), None
    if feeds is None:
        feeds = make_inputs(program, dims or {}, seed, settings.limits)
    case = Case(program, feeds, original)
    case.given()  # bad feeds are the caller's mistake, and no backend should be asked about them
    folder = None if out is None else Path(out)
    base = Report("inconclusive", profile=profile, precision=precision)
    if outputs is not None:
        return _check_outputs(case, outputs, replace(base, subject="outputs"), settings, folder)
    if against is not None:
        return _check_against(
            case, as_program(against), replace(base, subject="the other model"), settings, folder
        )
    role: Any = "backend" if optimizer is None else "optimizer"
    with closing(Tool(backend or optimizer, role, options or {}, timeout, memory)) as tool:
        system = Backend(tool) if optimizer is None else Optimizer(tool, settings)
        base = replace(base, subject=tool.name, version=tool.version)
        report, evidence = examine(case, system, base, settings, quick, shrink=folder is not None)
        return _recorded(report, evidence, folder, tool, settings)


def assert_conforms(model: Source, feeds: Mapping[str, Any] | None = None, **how: Any) -> Report:
    """`check` for tests: fails with the report unless the verdict is `conforms`."""
    __tracebackhide__ = True
    report = check(model, feeds, **how)
    if report.verdict != "conforms":
        raise AssertionError(f"\n{report}")
    return report


def examine(
    case: Case, system: System, base: Report, settings: Settings, quick: bool, shrink: bool
) -> tuple[Report, Evidence | None]:
    settings.progress("running the backend")
    outcome = system.run(case)
    report, evidence = _end_to_end(case, outcome, base, settings)
    if quick or (outcome.results is None and not evidence):
        return report, evidence

    flat = in_standard_operators(case)
    suspect = None
    if outcome.results is not None:
        found = survey(flat, system, settings)
        report = replace(report, nodes_judged=found.judged, nodes_total=found.total)
        suspect = found.suspect
    if suspect and suspect.evidence:
        evidence = suspect.evidence
    elif evidence and flat is not case:
        evidence = replace(evidence, case=flat)
    if evidence is None:
        return report, None

    reducer = Reducer(evidence, system, settings)
    reducer.cut_nodes()
    remaining = reducer.best.case.computing
    if suspect and (suspect.evidence or len(remaining) > 1):
        report = _blaming(report, suspect.path, suspect.judgement)
    elif len(remaining) < len(flat.computing) or len(remaining) == 1:
        # No node is wrong on its own: the fault needs these together, as when they are fused.
        report = _blaming(report, remaining[-1:], reducer.best.judgement, remaining[:-1])
    if shrink:
        reducer.shrink()
    return replace(report, verdict=evidence.verdict), reducer.best


def _end_to_end(
    case: Case, outcome: Outcome, base: Report, settings: Settings
) -> tuple[Report, Evidence | None]:
    if outcome.failure == "unsupported":
        return replace(base, verdict="unsupported", reason=outcome.detail), None
    settings.progress("judging the outputs")
    judgement = case.judge(outcome, settings)
    evidence = evidence_of(case, outcome, judgement)
    verdict = evidence.verdict if evidence else judgement.verdict
    report = replace(base, verdict=verdict, end_to_end=verdict)
    if verdict == "violation":
        report = replace(report, rule="A1, spec/accuracy.md")
    return _citing(report, evidence.judgement if evidence else judgement), evidence


def _citing(report: Report, judgement: Judgement) -> Report:
    return replace(
        report, reason=judgement.reason, output=judgement.output, element=judgement.element
    )


def _blaming(
    report: Report, path: Sequence[Node], judgement: Judgement, others: Sequence[Node] = ()
) -> Report:
    *around, node = path
    company = tuple(other.name or other.op for other in others)
    culprit = Culprit(node.name, node.op, node.outputs, tuple(map(str, around)), company)
    rule = report.rule or "A1, spec/accuracy.md"
    if (node.domain, node.op) in table.TABLE and not others:
        operator = table.lookup(node.domain, node.op, node.opset)
        rule = f"{node.op} at opset {node.opset}. Allowance: {operator.allowance.text}"
    return replace(
        _citing(report, judgement), node=culprit, rule=rule if report.verdict != "crash" else None
    )


def _check_outputs(
    case: Case,
    outputs: Sequence[Any] | Mapping[str, Any],
    base: Report,
    settings: Settings,
    folder: Path | None,
) -> Report:
    """Values given by name may include inner ones, and then the nodes between them are judged."""
    shown: Mapping[str, Any] = {}
    if isinstance(outputs, Mapping):
        names, types, shown = result_names(case.main), case.main.types, outputs
        if missing := [n for n in names if n not in shown and not isinstance(types[n], Opt)]:
            raise InputError(f"the output {missing[0]!r} is missing; found {list(shown)}")
        outputs = [shown.get(name) for name in names]
    report, evidence = _end_to_end(case, Outcome(outputs), base, settings)
    return _recorded(_located(case, shown, report, settings), evidence, folder, None, settings)


def _check_against(
    case: Case, other: Program, base: Report, settings: Settings, folder: Path | None
) -> Report:
    flat, stand_in = in_standard_operators(case), in_standard_operators(Case(other, case.feeds))
    stand_in.main  # noqa: B018  # an invalid file is bad input, not a finding
    report, evidence = _end_to_end(
        flat, run_in_place_of(flat, stand_in.program, settings), base, settings
    )
    if evidence and evidence.judgement.output:
        try:
            shared = stand_in.values(
                flat.program.main.names & stand_in.program.main.names, settings
            )
        except RunError:
            shared = {}
        report = _located(flat, {k: border.release(v) for k, v in shared.items()}, report, settings)
    return _recorded(report, evidence, folder, None, settings)


def _located(case: Case, shown: Mapping[str, Any], report: Report, settings: Settings) -> Report:
    """Names the first node of a violation that is wrong between the values shown, if any is."""
    if report.verdict != "violation":
        return report
    given, types = case.given(), case.main.types
    typed = {name: as_declared(x, types[name]) for name, x in shown.items() if name in types}
    values = {name: value for name, value in typed.items() if value is not None} | given
    for step in case.main.block.steps:
        judgement = judge_node(step, values, given, settings)
        if judgement and judgement.verdict == "violation":
            return _blaming(report, [step.node], judgement)
    return report


def _recorded(
    report: Report,
    evidence: Evidence | None,
    out: Path | None,
    tool: Tool | None,
    settings: Settings,
) -> Report:
    if evidence is None or out is None:
        return report
    evidence = replace(evidence, case=in_standard_operators(evidence.case))
    report = replace(report, reproducer_nodes=len(evidence.case.program.main.nodes))
    folder = findings.write(out, evidence, report, tool.target if tool else None, settings)
    return replace(report, reproducer=folder)
