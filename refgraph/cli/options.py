"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from refgraph.interpreter.limits import Limits
    from refgraph.ir import Program

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)


def pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if not all(text.rpartition("=")):
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
    return dict(text.rpartition("=")[::2] for text in texts)


def _sizes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    given = pairs(context, option, texts)
    return {name: click.IntRange(0)(size, option, context) for name, size in given.items()}


@dataclass(frozen=True)
class Setup:
    inputs: tuple[Path, ...]
    dim: dict[str, int]
    seed: int
    limits: Limits

    def feeds(self, program: Program) -> dict[str, Any]:
        from refgraph.check import datafiles, inputs

        if not self.inputs:
            feeds = inputs.make_inputs(program, self.dim, self.seed, self.limits)
            settled = {*self.dim, *inputs.formulas(program)}
            if unset := [name for name in inputs.open_dims(program) if name not in settled]:
                _note(f"using {inputs.DEFAULT_SIZE} for the dims {unset}; see --dim")
            return feeds
        if self.dim:
            raise click.UsageError("--dim is for generated inputs; it cannot go with --inputs")
        return datafiles.read_inputs(self.inputs, program, _note)


def _note(text: str) -> None:
    click.echo(f"refgraph: {text}", err=True)


_LIMITS = {
    "tensor_bytes": "In one result. Default 2^33.",
    "steps": "Iterations and calls. Default 10^7.",
    "nesting": "Of branches and loops. Default 64.",
    "call_depth": "Default 64.",
    "dim_length": "Of an expression. Default 2000.",
}

_OPTIONS = [
    click.option(
        "--inputs",
        type=FILE_OR_FOLDER,
        multiple=True,
        metavar="F",
        help=".npz, .npy, .safetensors, .json or a test_data_set folder; else inputs are made.",
    ),
    click.option(
        "--dim", multiple=True, callback=_sizes, metavar="NAME=SIZE", help="A dim's size."
    ),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For made inputs."),
    *(
        click.option(
            f"--max-{name.replace('_', '-')}", type=click.IntRange(0), metavar="N", help=text
        )
        for name, text in _LIMITS.items()
    ),
]


def with_setup(command: Callable[..., int]) -> Callable[..., int]:
    """Adds the options, and hands them to the command as one argument, `setup`."""

    @wraps(command)
    def gathered(inputs: tuple[Path, ...], dim: dict[str, int], seed: int, **others: Any) -> int:
        from refgraph.interpreter.limits import Limits

        given = {name: others.pop(f"max_{name}") for name in _LIMITS}
        limits = Limits(**{name: limit for name, limit in given.items() if limit is not None})
        with limits.in_force():
            return command(setup=Setup(inputs, dim, seed, limits), **others)

    decorated: Callable[..., int] = gathered
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def with_tool(timeout: float) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Adds the options that name a backend or an optimiser, and say how it is run and judged."""
    options = [
        click.option(
            "--backend", metavar="B", help="A built-in name, file.py:function or module:function."
        ),
        click.option(
            "--optimizer", metavar="O", help="Likewise; its model is run on the reference."
        ),
        click.option(
            "--option",
            "options",
            multiple=True,
            callback=pairs,
            metavar="NAME=VALUE",
            help="For B or O.",
        ),
        click.option(
            "--profile",
            type=click.Choice(["default", "strict"]),
            default="default",
            help="strict pins signed zeros, NaN propagation and casts.",
        ),
        click.option(
            "--precision",
            type=click.Choice(["tf32", "float16", "bfloat16"]),
            help="The backend computes in this on purpose.",
        ),
        click.option(
            "--timeout",
            type=POSITIVE,
            default=timeout,
            metavar="SECONDS",
            help=f"For one run of B or O. Default {timeout:g}.",
        ),
        click.option(
            "--memory", type=click.IntRange(1), default=2**34, metavar="BYTES", help="For B or O."
        ),
    ]
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def check_writable(*paths: Path | None) -> None:
    """Refuses a bad destination before the work is done, not after."""
    for path in filter(None, paths):
        if not path.parent.is_dir():
            raise click.UsageError(f"cannot write {path}: there is no folder {path.parent}")
