"""`refgraph check`."""

import json
from pathlib import Path
from typing import Any

import click

from refgraph.cli.options import FILE, Setup, check_writable, pairs, with_setup

_COLOURS = {0: "green", 1: "red", 3: "yellow"}
_FORMS = ("backend", "optimizer", "outputs", "against")


@click.command()
@click.argument("model")
@click.option(
    "--backend", metavar="B", help="A built-in name, file.py:function or module:function."
)
@click.option("--optimizer", metavar="O", help="Likewise; its model is run on the reference.")
@click.option("--outputs", type=FILE, metavar="F.npz", help="Results from anywhere, by name.")
@click.option("--against", metavar="OTHER", help="A model that should mean the same.")
@click.option(
    "--option", "options", multiple=True, callback=pairs, metavar="NAME=VALUE", help="For B or O."
)
@click.option(
    "--profile",
    type=click.Choice(["default", "strict"]),
    default="default",
    help="strict pins signed zeros, NaN propagation and casts.",
)
@click.option(
    "--precision",
    type=click.Choice(["tf32", "float16", "bfloat16"]),
    help="The backend computes in this on purpose.",
)
@click.option("--quick", is_flag=True, help="Look at nodes only if the outputs are wrong.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write a reduced reproducer here.",
)
@click.option("--json", "json_file", type=FILE, metavar="F", help="Write the report here.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=120,
    metavar="SECONDS",
    help="For one run of B or O.",
)
@click.option(
    "--memory", type=click.IntRange(1), default=2**34, metavar="BYTES", help="For B or O."
)
@with_setup
def check(model: str, json_file: Path | None, setup: Setup, **how: Any) -> int:
    """Hold a backend, an optimiser or a result to what MODEL means.

    Exits with 0 for conforms, 1 for violation or crash, 2 for bad input, and 3 for inconclusive or
    unsupported.
    """
    from rich.console import Console
    from rich.text import Text

    from refgraph.check import checking, npz
    from refgraph.check.report import EXIT_CODES
    from refgraph.ir import Buffer, Tensor
    from refgraph.onnx.files import with_original, write_bytes
    from refgraph.semantics.verify import verify

    if sum(how[form] is not None for form in _FORMS) != 1:
        raise click.UsageError(
            "give exactly one of --backend, --optimizer, --outputs and --against"
        )
    check_writable(json_file)
    with Console(stderr=True).status("loading") as status:
        loaded = with_original(model)
        feeds = setup.feeds(loaded.program)
        if how["outputs"]:
            types = verify(loaded.program).types
            # A sequence is read by its type, so only those that must be there are looked for.
            names = [port.name for port in loaded.program.main.outputs]
            tensors = {name: x for name, x in types.items() if isinstance(x, Tensor | Buffer)}
            how["outputs"] = npz.read(how["outputs"], tensors | {n: types[n] for n in names})
        report = checking.check(
            loaded,
            feeds,
            limits=setup.limits,
            progress=lambda text: status.update(Text(text)),
            **how,
        )
    if json_file:
        write_bytes(json_file, json.dumps(report.to_json(), indent=2).encode() + b"\n")
    code = EXIT_CODES[report.verdict]
    for position, (label, text) in enumerate(report.lines()):
        style = {"fg": _COLOURS[code], "bold": True} if position == 0 else {"dim": True}
        click.echo(click.style(f"{label:<13}", **style) + text)
    return code
