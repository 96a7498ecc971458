"""`refgraph view`."""

from pathlib import Path
from typing import Any

import click

from refgraph.cli.destinations import check_destinations, data_files, model_files
from refgraph.cli.options import FILE, MADE_INPUTS, Command, Setup, note_unused, with_setup
from refgraph.cli.reports import show

_SUFFIXES = (".html", ".htm", ".svg")


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "--out", type=FILE, metavar="F", help="The file to write: a .html page or a .svg picture."
)
@click.option(
    "--run",
    is_flag=True,
    help="Run the model once, and show what the engine did. Giving inputs implies it.",
)
@click.option("--plain", is_flag=True, help="Fuse nothing: show the nodes as they were exported.")
@click.option("--against", metavar="OTHER", help="Show how this model differs from MODEL.")
@click.option(
    "--static",
    multiple=True,
    metavar="NAME",
    help="An input whose contents the engine may use while it plans.",
)
@click.option("--expand", multiple=True, metavar="SCOPE", help="A group to open; * is any text.")
@click.option(
    "--max-members",
    type=click.IntRange(1),
    default=40,
    metavar="N",
    help="Split any group that has more than N nodes.",
)
@click.option("--constants", is_flag=True, help="Show Constant nodes too.")
@with_setup
def view(
    model: str,
    out: Path | None,
    run: bool,
    plain: bool,
    static: tuple[str, ...],
    setup: Setup,
    **options: Any,
) -> int:
    """Draw MODEL, in one file that needs no network. By default that is MODEL's name with .html."""
    from rich.console import Console

    from refgraph.formats import load
    from refgraph.view import to_html, to_svg

    out = out or Path(f"{Path(model).stem}.html")
    if out.suffix.lower() not in _SUFFIXES:
        raise click.UsageError(f"cannot write {out}: the name has to end in .html or .svg")
    run = run or bool(static or setup.inputs or setup.dim)
    if not run:
        note_unused("--seed", "is for the inputs of a call; add --run")
    if setup.inputs:
        note_unused("--seed", MADE_INPUTS)
    check_destinations(
        {"--out": out},
        model_files(model),
        model_files(options["against"], "the other model"),
        data_files("--inputs", *setup.inputs),
    )
    with Console(stderr=True).status("drawing"):
        program = load(model)
        if run:
            feeds = setup.feeds(program)
            if missing := [name for name in static if name not in feeds]:
                raise click.UsageError(f"no input {missing[0]!r} is fed; there are {list(feeds)}")
            options["static_inputs"] = {name: feeds.pop(name) for name in dict.fromkeys(static)}
            options |= {"inputs": feeds, "compile": {"limits": setup.limits}}
        write = to_svg if out.suffix.lower() == ".svg" else to_html
        write(program, out, fuse=not plain, title=model, **options)
    show(f"wrote {out}")
    return 0
