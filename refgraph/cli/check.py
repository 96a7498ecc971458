"""`refgraph check`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli.destinations import (
    as_far_as_found,
    backend_files,
    check_destinations,
    data_files,
    model_files,
    sample_files,
)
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
from refgraph.cli.reports import note, reporting_unknown_operators, show_lines, write_json
from refgraph.errors import RefgraphError, RefgraphWarning

if TYPE_CHECKING:
    from refgraph.check.report import Report
    from refgraph.ir import Program


@click.command(cls=Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@with_backend(timeout=120, several=True)
@click.option(
    "--outputs", type=FILE_OR_FOLDER, metavar="F", help="Check the results saved in this file."
)
@click.option("--against", metavar="OTHER", help="Check that this model means the same as MODEL.")
@click.option(
    "--samples",
    type=FILE_OR_FOLDER,
    metavar="DIR",
    help="Check on each set of inputs in this folder.",
)
@click.option(
    "--known-failures",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="F.toml",
    help="Faults that do not fail the run. A built-in backend's name gives the shipped file.",
)
@click.option(
    "--quick",
    is_flag=True,
    help="Make one call, and judge the nodes only if its outputs are wrong.",
)
@click.option(
    "--seconds", type=float, metavar="N", help="Stop after N seconds, and report what was found."
)
@click.option("--out", type=FOLDER, metavar="DIR", help="Write a reduced reproducer here.")
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report as JSON.")
@click.option("--junit", type=FILE, metavar="F", help="Write the report as JUnit XML.")
@click.option("--html", "page", type=FILE, metavar="F", help="Draw the report on the graph.")
@with_setup
def check(
    models: tuple[str, ...],
    backend: tuple[str, ...],
    samples: Path | None,
    known_failures: tuple[Path, ...],
    json_file: Path | None,
    junit: Path | None,
    page: Path | None,
    setup: Setup,
    **how: Any,
) -> int:
    """Hold a backend, an optimiser or a result to what MODEL means.

    Exits with 0 for conforms, 1 for violation or crash, 2 for bad input, and 3 for inconclusive or
    unsupported. Several models, backends or samples give a table, and the worst of their codes.
    """
    from refgraph.backends import resolve
    from refgraph.check.findings import usable
    from refgraph.cli import check_table
    from refgraph.cli.check_many import Checks
    from refgraph.onnx.files import write_bytes
    from refgraph.pytorch import format as pytorch_format

    models, backends = tuple(dict.fromkeys(models)), tuple(dict.fromkeys(backend))
    is_many = len(models) > 1 or len(backends) > 1 or samples is not None
    _check_form(backends, how, setup, page)
    _check_many(len(models), is_many, samples, how)
    options = resolve.share_options(backends, how["options"])
    # A misspelt last one should not wait for the others' checks. Only PyTorch knows its own.
    for name in () if any(map(pytorch_format.accepts, models)) else backends:
        resolve.check_name(name, options[name])
    known = tuple(map(_known_failures_file, known_failures))
    check_destinations(
        {"--json": json_file, "--junit": junit, "--html": page},
        *(as_far_as_found(model_files(model)) for model in models),
        model_files(how["against"], "the other model"),
        data_files("--inputs", *setup.inputs),
        data_files("--outputs", how["outputs"]),
        sample_files("--samples", samples),
        sample_files("--outputs", samples and how["outputs"]),
        (("the known-failures file", path) for path in known),
        backend_files(how["optimizer"], "optimizer", how["options"]),
        *(as_far_as_found(backend_files(name, "backend", options[name])) for name in backends),
        folders={"--out": how["out"]},
    )
    if how["out"]:
        usable(how["out"])
    how["measure"] = page is not None and not how["quick"]
    with showing_progress() as progress:
        rows = Checks(models, backends, samples, known, setup, how, bool(page)).run(progress)
    is_many, first = is_many or len(rows) > 1, rows[0]
    try:
        if is_many:
            for error in dict.fromkeys(row.gist for row in rows if not row.report):
                note(error)
            check_table.show_table(rows)
        elif isinstance(first.outcome, RefgraphError):
            with reporting_unknown_operators(json_file):
                raise first.outcome
        else:
            show_lines(first.lines(), first.code)
    finally:  # the files do not depend on stdout
        if json_file and is_many:
            write_json(json_file, check_table.to_json(rows))
        elif json_file and first.report:
            write_json(json_file, first.report.to_json())
        if junit:
            write_bytes(junit, check_table.to_junit(rows))
        if page and first.report and first.program:
            _draw(page, first.report, first.program, first.model)
    return check_table.worst(rows).code


def _known_failures_file(given: Path) -> Path:
    """A built-in tool's name stands for the file that refgraph ships for it."""
    from refgraph._shipped import KNOWN_FAILURES

    shipped = {path.stem: path for path in KNOWN_FAILURES.glob("*.toml")}
    return given if given.is_file() else shipped.get(str(given), given)


def _check_many(models: int, is_many: bool, samples: Path | None, how: dict[str, Any]) -> None:
    if is_many:
        refuse_unused("--html", "holds one report; give one MODEL, one --backend and no --samples")
    if models > 1:
        refuse_unused("--outputs --against", "is for one MODEL")
    if how["outputs"] is not None or how["against"] is not None:
        refuse_unused("--known-failures", "is for a backend or an optimiser")
    if samples:
        refuse_unused("--inputs", "cannot go with --samples")
        refuse_unused("--dim", "is for generated inputs, and --samples is given")
        note_unused("--seed", "is for generated inputs, and --samples is given")


def _check_form(
    backends: tuple[str, ...], how: dict[str, Any], setup: Setup, page: Path | None
) -> None:
    others = [form for form in ("optimizer", "outputs", "against") if how[form] is not None]
    if bool(backends) + len(others) != 1:
        raise click.UsageError(
            "give exactly one of --backend, --optimizer, --outputs and --against"
        )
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
