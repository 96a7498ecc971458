"""`refgraph run`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from refgraph.cli.options import FILE, Setup, check_writable, with_setup


@click.command()
@click.argument("model")
@click.option("--engine", default="reference", metavar="E", help="reference (the default) or cpu.")
@click.option("--out", type=FILE, metavar="F.npz", help="Write the outputs here, by name.")
@click.option("--trace", is_flag=True, help="Show each node's results as it finishes.")
@with_setup
def run(model: str, engine: str, out: Path | None, trace: bool, setup: Setup) -> int:
    """Run MODEL: a .onnx or .onnxtxt file, or hf:owner/repo/path/file.onnx."""
    import refgraph
    from refgraph.check import npz
    from refgraph.ir import Buffer
    from refgraph.onnx.files import write_bytes
    from refgraph.oracle.results import as_value

    check_writable(out)
    compiled = refgraph.compile(model, engine, limits=setup.limits)
    feeds = setup.feeds(compiled.program)
    outputs = compiled._run(feeds, setup.seed, _show_step if trace else None)
    results = {port.name: value for port, value in zip(compiled.outputs, outputs, strict=True)}
    buffers = [port.name for port in compiled.inputs if isinstance(port.type, Buffer)]
    results |= {name: feeds[name] for name in buffers}
    if out:
        write_bytes(out, npz.to_bytes(results))
    for name, value in results.items():
        click.echo(f"{name if name.isprintable() else repr(name)} = {as_value(value)!r}")
    return 0


def _show_step(path: Sequence[Any], _: Any, results: Sequence[Any]) -> None:
    node = path[-1]
    made = (f"{name!r} = {value!r}" for name, value in zip(node.outputs, results, strict=False))
    click.echo(f"{'  ' * (len(path) - 1)}{node.op}: {', '.join(made)}")
