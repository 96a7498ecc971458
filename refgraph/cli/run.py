"""`refgraph run`."""

from pathlib import Path

import click

from refgraph.cli.options import FILE, Setup, check_writable, with_setup
from refgraph.errors import printable


@click.command()
@click.argument("model")
@click.option(
    "--engine", default="reference", metavar="E", help="reference (the default), cpu or cuda."
)
@click.option("--out", type=FILE, metavar="F.npz", help="Write the outputs here, by name.")
@click.option("--trace", is_flag=True, help="Show every value, call, chain and buffer.")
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
    outputs = compiled._run(feeds, setup.seed, _show if trace else None)
    results = {port.name: value for port, value in zip(compiled.outputs, outputs, strict=True)}
    buffers = [port.name for port in compiled.inputs if isinstance(port.type, Buffer)]
    results |= {name: feeds[name] for name in buffers}
    if out:
        write_bytes(out, npz.to_bytes(results))
    for name, value in results.items():
        _show(f"{name} = {as_value(value)!r}")
    return 0


def _show(line: str) -> None:
    click.echo(printable(line))
