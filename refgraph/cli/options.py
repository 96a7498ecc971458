"""The options that several commands share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from refgraph.cli.reports import note

if TYPE_CHECKING:
    from refgraph.interpreter.limits import Limits
    from refgraph.ir import Program

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
FILE_OR_FOLDER = click.Path(path_type=Path)
POSITIVE = click.FloatRange(0, min_open=True)


class Command(click.Command):
    """Refuses a second value for an option that takes one. Click would keep only the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if single and times > 1 and not ctx.resilient_parsing:
                ctx.fail(f"{option.opts[0]} is given {times} times, and takes one value")
        return super().parse_args(ctx, args)


def _typed(flags: str) -> list[str]:
    context = click.get_current_context()
    return [
        option.opts[0]
        for option in context.command.params
        if option.opts[0] in flags.split()
        if context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
    ]


def refuse_unused(flags: str, reason: str) -> None:
    """For options that this form of the command cannot honour."""
    for flag in _typed(flags):
        raise click.UsageError(f"{flag} {reason}")


def note_unused(flags: str, reason: str) -> None:
    """For options that make no difference to this form of the command."""
    for flag in _typed(flags):
        note(f"{flag} has no effect here: it {reason}")


def _pairs(texts: tuple[str, ...], split: Callable[[str, str], tuple[str, ...]]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, _, value = split(text, "=")
        if not name or not value:
            raise click.BadParameter(f"{text!r} is not of the form NAME=VALUE")
        if name in found:
            raise click.BadParameter(f"{name!r} is given twice, as {found[name]} and as {value}")
        found[name] = value
    return found


def _settings(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return _pairs(texts, str.partition)


def sizes(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    given = _pairs(texts, str.rpartition)  # a dim's name is any text
    return {name: click.IntRange(0)(size, option, context) for name, size in given.items()}


@dataclass(frozen=True)
class Setup:
    inputs: tuple[Path, ...]
    dim: dict[str, int]
    seed: int
    limits: Limits

    def feeds(self, program: Program) -> dict[str, Any]:
        from refgraph.data import feeder, files
        from refgraph.data import generated_inputs as inputs
        from refgraph.ir import dim_ranges

        if not self.inputs:
            feeds = inputs.make_inputs(program, self.dim, self.seed, self.limits)
            settled = {*self.dim, *inputs.formulas(program)}
            if unset := [name for name in inputs.open_dims(program) if name not in settled]:
                sizes = dim_ranges.nearest(program.main, dict.fromkeys(unset, feeder.DEFAULT_SIZE))
                for size in dict.fromkeys(sizes.values()):
                    names = [name for name in unset if sizes[name] == size]
                    note(f"using {size} for the dims {names}; see --dim")
            return feeds
        return files.read_inputs(self.inputs, program, note)


MADE_INPUTS = "is for generated inputs, and --inputs is given"

_LIMITS = {
    "tensor_bytes": "The most bytes in one result. Default 2^33.",
    "steps": "The most loop iterations, branches and calls in a run. Default 10^7.",
    "nesting": "The deepest nesting of branches and loops. Default 64.",
    "call_depth": "The deepest nesting of calls. Default 64.",
    "dim_length": "The most characters in a dim expression. Default 2000.",
}

_OPTIONS = [
    click.option(
        "--inputs",
        type=FILE_OR_FOLDER,
        multiple=True,
        metavar="F",
        help="A .npz, .npy, .safetensors or .json file, or a test_data_set folder."
        " Without it, inputs are generated.",
    ),
    click.option(
        "--dim",
        multiple=True,
        callback=sizes,
        metavar="NAME=SIZE",
        help="The size of a dim in generated inputs.",
    ),
    click.option(
        "--seed",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="The seed of generated inputs.",
    ),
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

        if inputs:
            refuse_unused("--dim", MADE_INPUTS)
        given = {name: others.pop(f"max_{name}") for name in _LIMITS}
        limits = Limits(**{name: limit for name, limit in given.items() if limit is not None})
        with limits.in_force():
            return command(setup=Setup(inputs, dim, seed, limits), **others)

    return reduce(lambda inner, option: option(inner), _OPTIONS[::-1], gathered)


def with_backend(
    timeout: float, several: bool = False
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Adds the options that name a backend or an optimiser, and say how it is run and judged."""
    options = [
        click.option(
            "--backend",
            multiple=several,
            metavar="B",
            help="The backend to test: a built-in name, file.py:function or module:function."
            + (" It may be repeated." if several else ""),
        ),
        click.option(
            "--optimizer",
            metavar="O",
            help="The optimiser to test, named like a backend. Its model runs on the reference.",
        ),
        click.option(
            "--option",
            "options",
            multiple=True,
            callback=_settings,
            metavar="NAME=VALUE",
            help="An option to pass to B or O. It may be repeated.",
        ),
        click.option(
            "--profile",
            type=click.Choice(["default", "strict"]),
            default="default",
            help="strict also checks signs of zeros, NaN propagation and the rounding of casts.",
        ),
        click.option(
            "--precision",
            type=click.Choice(["tf32", "float16", "bfloat16"]),
            help="Declare that the backend stores values in this lower precision.",
        ),
        click.option(
            "--accumulate",
            type=click.Choice(["float16", "bfloat16", "float32"]),
            help="Declare that the backend adds up sums in this type.",
        ),
        click.option(
            "--timeout",
            type=POSITIVE,
            default=timeout,
            metavar="SECONDS",
            help=f"The time limit for one run of B or O. Default {timeout:g}.",
        ),
        click.option(
            "--memory",
            type=click.IntRange(1),
            default=2**34,
            metavar="BYTES",
            help="The memory limit of B or O. Default 16 GiB.",
        ),
    ]
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)
