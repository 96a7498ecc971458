"""`refgraph check`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli.destinations import backend_files, check_destinations, data_files, model_files
from refgraph.cli.options import (
    FILE,
    FILE_OR_FOLDER,
    FOLDER,
    MADE_INPUTS,
    Command,
    Setup,
    note_unused,
    refuse_unused,
    with_backend,
    with_setup,
)
from refgraph.cli.progress import showing_progress
from refgraph.cli.reports import reporting_unknown_operators, show, show_lines, write_json
from refgraph.errors import RefgraphWarning

if TYPE_CHECKING:
    from refgraph.check.report import Report
    from refgraph.ir import Program

_WORST_FIRST = (1, 3, 0)
"""Of exit codes: a fault outranks no verdict."""


@click.command(cls=Command)
@click.argument("model")
@with_backend(timeout=120, several=True)
@click.option("--outputs", type=FILE_OR_FOLDER, metavar="F", help="Results from anywhere.")
@click.option("--against", metavar="OTHER", help="A model that should mean the same.")
@click.option("--quick", is_flag=True, help="One call, and nodes only if it is wrong.")
@click.option("--seconds", type=float, metavar="N", help="Stop then, and report what was reached.")
@click.option("--out", type=FOLDER, metavar="DIR", help="Write a reduced reproducer here.")
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report here.")
@click.option("--html", "page", type=FILE, metavar="F", help="Draw the report on the graph.")
@with_setup
def check(
    model: str,
    backend: tuple[str, ...],
    json_file: Path | None,
    page: Path | None,
    setup: Setup,
    **how: Any,
) -> int:
    """Hold a backend, an optimiser or a result to what MODEL means.

    Exits with 0 for conforms, 1 for violation or crash, 2 for bad input, and 3 for inconclusive or
    unsupported. With several backends, it is the worst of theirs.
    """
    from refgraph.backends import resolve
    from refgraph.check import api
    from refgraph.check.report import EXIT_CODES
    from refgraph.data import files, generated_inputs
    from refgraph.onnx.files import with_original

    _check_form(backend, how, setup, page)
    for name in backend:  # a misspelt last one should not wait for the others' checks
        resolve.find(name, "backend", how["options"])
    check_destinations(
        {"--json": json_file, "--html": page},
        model_files(model),
        model_files(how["against"], "the other model"),
        data_files("--inputs", *setup.inputs),
        data_files("--outputs", how["outputs"]),
        backend_files(how["optimizer"], "optimizer", how["options"]),
        *(backend_files(name, "backend", how["options"]) for name in backend),
        folders={"--out": how["out"]},
    )
    with showing_progress() as progress:
        progress("loading")
        loaded = with_original(model)
        if how["outputs"] and not setup.inputs and generated_inputs.required_inputs(loaded.program):
            raise click.UsageError("--outputs needs --inputs: the inputs that gave those results")
        feeds = setup.feeds(loaded.program) if setup.inputs else None
        if how["outputs"]:
            how["outputs"] = files.read_results(how["outputs"], loaded.program)
    codes: list[int] = []
    for one in backend or [None]:
        with reporting_unknown_operators(json_file), showing_progress() as progress:
            report = api.check(
                loaded,
                feeds,
                backend=one,
                dims=setup.dim,
                seed=setup.seed,
                limits=setup.limits,
                measure=page is not None and not how["quick"],
                progress=progress,
                **how,
            )
        if codes:
            show("")
        codes.append(EXIT_CODES[report.verdict])
        try:
            show_lines(report.lines(), codes[-1])
        finally:  # the files do not depend on stdout
            if json_file:
                write_json(json_file, report.to_json())
            if page:
                _draw(page, report, loaded.program, model)
    return min(codes, key=_WORST_FIRST.index)


def _check_form(
    backends: tuple[str, ...], how: dict[str, Any], setup: Setup, page: Path | None
) -> None:
    others = [form for form in ("optimizer", "outputs", "against") if how[form] is not None]
    if bool(backends) + len(others) != 1:
        raise click.UsageError(
            "give exactly one of --backend, --optimizer, --outputs and --against"
        )
    if len(backends) > 1:
        refuse_unused("--json --html", "holds one report; give one --backend with it")
    if others in (["outputs"], ["against"]):
        refuse_unused("--option", "is for a backend or an optimiser")
        flags = "--timeout --memory" + (" --quick" if others == ["outputs"] and not page else "")
        note_unused(flags, "is for a backend or an optimiser")
    if setup.inputs:
        note_unused("--seed", MADE_INPUTS)


def _draw(page: Path, report: Report, program: Program, title: str) -> None:
    from refgraph.check import case, extract
    from refgraph.view import to_html

    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # the check gave them
        sized = extract.sized(case.Case(program, report.feeds or {}))
        to_html(sized.program, page, report=report, title=title)
