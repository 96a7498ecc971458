"""`refgraph conform`. `conformance/conftest.py` gives pytest the same options and reports."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

import click

from refgraph.cli.destinations import backend_files, check_destinations
from refgraph.cli.options import FILE, FOLDER, Command, with_backend
from refgraph.cli.reports import COLOURS, write_json
from refgraph.cli.timeouts import timeout_for
from refgraph.errors import printable

if TYPE_CHECKING:
    from refgraph.fuzz.conformance.results import Summary
    from refgraph.fuzz.conformance.suite import Setup

_REPORTS = ("json", "junit", "draft")


@click.command(cls=Command)
@with_backend(timeout=20)
@click.option(
    "--known-failures",
    type=FILE,
    metavar="F.toml",
    help="Use these known failures in place of the ones that refgraph ships.",
)
@click.option(
    "--strict-entries", is_flag=True, help="Fail if a known failure is stale or unmatched."
)
@click.option(
    "--only", multiple=True, metavar="PATTERN", help="Run only this property, operator or group."
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="The seed of the generated cases.",
)
@click.option("--scale", default=1.0, metavar="X", help="Run X times the usual number of cases.")
@click.option("--json", type=FILE, metavar="F", help="Write the report as JSON.")
@click.option("--junit", type=FILE, metavar="F", help="Write the report as JUnit XML.")
@click.option(
    "--draft", type=FILE, metavar="F.toml", help="Write the new failures as a known-failures file."
)
@click.option(
    "--out", type=FOLDER, metavar="DIR", help="Write a reproducer for each new failure here."
)
def conform(**given: Any) -> int:
    """Run the conformance suite on a backend.

    Exits with 0 if nothing fails but what is known, 1 for a new violation or crash, 2 for bad
    input, and 3 if nothing could be judged.
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from refgraph.fuzz.conformance import render, suite

    setup = setup_from(click.get_current_context())
    groups = suite.groups(setup.sample, given["only"], setup.subject)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with closing(suite.SuiteRun(setup, groups)) as suite_run, progress, _leaving_no_cache():
        task, failed = progress.add_task("", total=len(groups)), 0
        for group in groups:
            progress.update(task, description=f"{group.name:<40.40}{failed:>4} failed")
            failed += sum(result.status == "failed" for result in suite_run.run(group))
            progress.advance(task)
        summary = suite_run.summary()
    *details, verdict = render.lines(summary)
    code = summary.exit_code(given["strict_entries"])
    try:
        click.echo("\n".join(details))
        click.secho(printable(verdict), fg=COLOURS[code], bold=True)
    finally:  # the files do not depend on stdout
        write_reports(summary, given)
    return code


@contextmanager
def _leaving_no_cache() -> Iterator[None]:
    """Hypothesis would make a folder of its own wherever the command is run."""
    from hypothesis.configuration import set_hypothesis_home_dir

    with tempfile.TemporaryDirectory() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def setup_from(context: click.Context) -> Setup:
    from refgraph.fuzz.conformance.runner import Sample
    from refgraph.fuzz.conformance.suite import Setup, shipped_file
    from refgraph.oracle.profile import Profile

    given = context.params
    if (given["backend"] is None) == (given["optimizer"] is None):
        raise click.UsageError("give exactly one of --backend and --optimizer")
    role: Any = "optimizer" if given["backend"] is None else "backend"
    known = given["known_failures"] or shipped_file(given[role])
    check_destinations(
        {f"--{report}": given[report] for report in _REPORTS},
        [("the known-failures file", known)] if known else [],
        backend_files(given[role], role, given["options"]),
        folders={"--out": given["out"]},
    )
    if given["draft"] and given["draft"].exists():
        raise click.UsageError(f"{given['draft']} exists, and a draft would replace its entries")
    return Setup(
        given[role],
        role,
        profile=Profile(given["profile"], given["precision"], given["accumulate"]),
        sample=Sample(given["seed"], given["scale"]),
        **{key: given[key] for key in ("options", "known_failures", "out", "memory")},
        timeout=timeout_for(context),
    )


def write_reports(summary: Summary, given: Mapping[str, Any]) -> None:
    from refgraph.fuzz.conformance import render
    from refgraph.onnx.files import write_bytes

    if given["json"]:
        write_json(given["json"], summary.to_json())
    if given["junit"]:
        write_bytes(given["junit"], render.junit(summary, given["strict_entries"]))
    if given["draft"]:
        write_bytes(given["draft"], render.draft(summary).encode())
