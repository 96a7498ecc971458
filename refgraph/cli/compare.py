"""`refgraph compare`."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli.destinations import check_destinations, data_files, model_files, sample_files
from refgraph.cli.options import (
    FILE,
    FILE_OR_FOLDER,
    MADE_INPUTS,
    Command,
    Setup,
    note_unused,
    refuse_unused,
    with_setup,
)
from refgraph.cli.progress import showing_progress
from refgraph.cli.reports import note, reporting_unknown_operators, show, show_lines, write_json
from refgraph.errors import RefgraphWarning

if TYPE_CHECKING:
    from refgraph.compare.report import Comparison


def _share(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf:
        raise click.BadParameter(f"{text!r} is not a relative error, such as 0.01 or 1%")
    return share


@click.command(cls=Command)
@click.argument("a")
@click.argument("b", required=False)
@click.option(
    "--precision",
    type=click.Choice(["float16", "bfloat16"]),
    help="In place of B: predict a conversion of A to this type.",
)
@click.option(
    "--within",
    callback=_share,
    metavar="E",
    help="The error that you accept, as 0.01 or 1%. Lists the nodes to leave unconverted.",
)
@click.option(
    "--samples",
    type=FILE_OR_FOLDER,
    metavar="DIR",
    help="Several sets of inputs, one in each file.",
)
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report as JSON.")
@click.option("--html", "page", type=FILE, metavar="F", help="Draw the report on the graph.")
@with_setup
def compare(
    a: str,
    b: str | None,
    samples: Path | None,
    json_file: Path | None,
    page: Path | None,
    setup: Setup,
    **how: Any,
) -> int:
    """Find what B, a float16 or quantised A, loses, and where.

    Exits with 0; with 1 if the error exceeds --within, or an overflow or a NaN reaches an output;
    and with 2 for bad input.
    """
    from refgraph.compare import api
    from refgraph.data.samples import read_samples
    from refgraph.formats import format_of
    from refgraph.semantics.link import refuse_unknown
    from refgraph.view import to_html

    if (b is None) == (how["precision"] is None):
        raise click.UsageError("give exactly one of B and --precision")
    if samples:
        refuse_unused("--inputs", "cannot go with --samples")
        refuse_unused("--dim", "is for generated inputs, and --samples is given")
        note_unused("--seed", "is for generated inputs, and --samples is given")
    elif setup.inputs:
        note_unused("--seed", MADE_INPUTS)
    check_destinations(
        {"--json": json_file, "--html": page},
        model_files(a, "A"),
        model_files(b, "B"),
        data_files("--inputs", *setup.inputs),
        sample_files("--samples", samples),
    )
    first, second = format_of(a).load(a)[0], None if b is None else format_of(b).load(b)[0]
    with reporting_unknown_operators(json_file), showing_progress() as progress:
        refuse_unknown(first, second)
        named = read_samples(samples, first, note) if samples else {}
        feeds = list(named.values()) or [setup.feeds(first)]
        report = api.compare(first, second, feeds, limits=setup.limits, progress=progress, **how)
    report = report.with_samples(list(named))
    try:
        _show(report)
    finally:  # the files do not depend on stdout
        if json_file:
            write_json(json_file, report.to_json())
        if page:
            with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # given by now
                to_html(first, page, report=report, title=a)
    return 0 if report.ok else 1


def _show(report: Comparison) -> None:
    show_lines(report.summary(), 0 if report.ok else 1)
    for part in (report.table(), report.advice()):
        for line in ["", *part] if part else ():
            show(line)
