"""How the commands hand over a report."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from refgraph.errors import printable

COLOURS = {0: "green", 1: "red", 2: "red", 3: "yellow"}
"""Of a verdict, by its exit code."""


def show(line: str) -> None:
    click.echo(printable(line))


def note(text: str) -> None:
    click.echo(f"refgraph: {printable(text)}", err=True)


def show_lines(lines: Iterable[tuple[str, str]], code: int) -> None:
    """Prints labels and their texts. The first label is the verdict."""
    for position, (label, text) in enumerate(lines):
        if position == 0:
            click.echo(click.style(f"{label:<13}", fg=COLOURS[code], bold=True) + printable(text))
        else:
            click.echo(click.style(f"{label:<13}", dim=True) + printable(text))


@contextmanager
def reporting_unknown_operators(path: Path | None) -> Iterator[None]:
    """A command that they stop still writes its `--json`."""
    from refgraph.semantics.unknown import UnknownOperators

    try:
        yield
    except UnknownOperators as error:
        if path:
            found = {"verdict": None, "reason": str(error), "unknown_operators": error.operators}
            write_json(path, {"format": 1, **found})
        raise


def write_json(path: Path, report: object) -> None:
    from refgraph.onnx.files import write_bytes

    write_bytes(path, json.dumps(report, indent=2).encode() + b"\n")
