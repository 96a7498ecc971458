"""`refgraph check`."""

import warnings
from pathlib import Path
from typing import Any

import click

from refgraph.cli.options import (
    FILE,
    FILE_OR_FOLDER,
    FOLDER,
    Setup,
    check_writable,
    with_setup,
    with_tool,
)
from refgraph.cli.reporting import show_lines, write_json
from refgraph.errors import RefgraphWarning

_FORMS = ("backend", "optimizer", "outputs", "against")


@click.command()
@click.argument("model")
@with_tool(timeout=120)
@click.option("--outputs", type=FILE_OR_FOLDER, metavar="F", help="Results from anywhere.")
@click.option("--against", metavar="OTHER", help="A model that should mean the same.")
@click.option("--quick", is_flag=True, help="Look at nodes only if the outputs are wrong.")
@click.option("--out", type=FOLDER, metavar="DIR", help="Write a reduced reproducer here.")
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report here.")
@click.option("--html", "page", type=FILE, metavar="F", help="Draw the report on the graph.")
@with_setup
def check(model: str, json_file: Path | None, page: Path | None, setup: Setup, **how: Any) -> int:
    """Hold a backend, an optimiser or a result to what MODEL means.

    Exits with 0 for conforms, 1 for violation or crash, 2 for bad input, and 3 for inconclusive or
    unsupported.
    """
    from rich.console import Console
    from rich.text import Text

    from refgraph.check import checking, datafiles
    from refgraph.check.report import EXIT_CODES
    from refgraph.onnx.files import with_original

    if sum(how[form] is not None for form in _FORMS) != 1:
        raise click.UsageError(
            "give exactly one of --backend, --optimizer, --outputs and --against"
        )
    check_writable(json_file, page)
    with Console(stderr=True).status("loading") as status:
        loaded = with_original(model)
        feeds = setup.feeds(loaded.program)
        if how["outputs"]:
            how["outputs"] = datafiles.read_results(how["outputs"], loaded.program)
        report = checking.check(
            loaded,
            feeds,
            limits=setup.limits,
            measure=page is not None and not how["quick"],
            progress=lambda text: status.update(Text(text)),
            **how,
        )
    if json_file:
        write_json(json_file, report.to_json())
    code = EXIT_CODES[report.verdict]
    show_lines(report.lines(), code)
    if page:
        from refgraph.check import case, excerpts
        from refgraph.view import to_html

        with warnings.catch_warnings(action="ignore", category=RefgraphWarning):  # given above
            sized = excerpts.sized(case.Case(loaded.program, feeds))
            to_html(sized.program, page, report=report, title=model)
    return code
