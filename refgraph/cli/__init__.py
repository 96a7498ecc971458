"""The `refgraph` command. Commands import what they need when they run, so `--help` is quick."""

import errno
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from refgraph.cli.check import check
from refgraph.cli.compare import compare
from refgraph.cli.conform import conform
from refgraph.cli.explain import explain
from refgraph.cli.fuzz import fuzz
from refgraph.cli.optimize import optimize
from refgraph.cli.reports import note
from refgraph.cli.run import run
from refgraph.cli.view import view
from refgraph.errors import RefgraphError, printable

__all__ = ["main"]

BAD_INPUT = 2
INTERRUPTED = 130
CLOSED_PIPE = 141
"""What a shell reports for a program that SIGPIPE ended."""

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF, errno.EPIPE)


class _Group(click.Group):
    def make_context(self, *arguments: Any, **more: Any) -> click.Context:
        with _ending_at_a_closed_pipe():
            return super().make_context(*arguments, **more)

    def invoke(self, ctx: click.Context) -> Any:
        with _ending_at_a_closed_pipe():
            return super().invoke(ctx)


@contextmanager
def _ending_at_a_closed_pipe() -> Iterator[None]:
    """Click and rich would exit with 1, which says "violation"."""
    try:
        yield
    except (BrokenPipeError, SystemExit) as error:
        if not any(isinstance(one, BrokenPipeError) for one in (error, error.__context__)):
            raise
        _drop_unwritten()
        raise click.exceptions.Exit(CLOSED_PIPE) from None


@click.group(
    cls=_Group,
    commands=[run, check, compare, fuzz, conform, optimize, view, explain],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="refgraph")
def _group() -> None:
    """An executable specification of tensor graphs."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            code = _group.main(arguments, "refgraph", standalone_mode=False) or 0
        print(end="", flush=True)  # so that a failure shows here
        return code
    except click.exceptions.NoArgsIsHelpError as error:
        message = error.format_message()
    except click.ClickException as error:
        message = f"refgraph: {printable(error.format_message())}"
    except RefgraphError as error:
        message = f"refgraph: {error}"
    except MemoryError:
        message = "refgraph: out of memory; try smaller inputs"
    except click.Abort:
        return INTERRUPTED
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        message = f"refgraph: cannot write the output: {error.strerror}"
    with suppress(OSError):
        print(message, file=sys.stderr)
    _drop_unwritten()
    return BAD_INPUT


def _drop_unwritten() -> None:
    """Or Python would try again as it exits, complain, and change the exit code."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    note(f"warning: {message}")
