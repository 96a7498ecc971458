"""The `refgraph` command. Commands import what they need when they run, so `--help` is quick."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from refgraph.cli.check import check
from refgraph.cli.conform import conform
from refgraph.cli.explain import explain
from refgraph.cli.fuzz import fuzz
from refgraph.cli.optimize import optimize
from refgraph.cli.run import run
from refgraph.cli.view import view
from refgraph.errors import RefgraphError, printable

__all__ = ["main"]

BAD_INPUT = 2
INTERRUPTED = 130


@click.group(
    commands=[run, check, fuzz, conform, optimize, view, explain],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="refgraph")
def _group() -> None:
    """An executable specification of tensor graphs."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit code."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return _group.main(arguments, "refgraph", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            message = error.format_message()
        except click.ClickException as error:
            message = f"refgraph: {error.format_message()}"
        except RefgraphError as error:
            message = f"refgraph: {error}"
        except MemoryError:
            message = "refgraph: out of memory; try smaller inputs"
        except click.Abort:
            return INTERRUPTED
    print(message, file=sys.stderr)
    return BAD_INPUT


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"refgraph: warning: {printable(str(message))}", file=sys.stderr)
