"""`refgraph run`."""

from pathlib import Path

import click

from refgraph.cli.destinations import check_destinations, data_files, model_files
from refgraph.cli.options import FILE, Command, Setup, with_setup
from refgraph.cli.progress import noting_a_long_run
from refgraph.cli.reports import note, show


@click.command(cls=Command)
@click.argument("model")
@click.option(
    "--engine", default="reference", metavar="E", help="reference (the default), cpu or cuda."
)
@click.option(
    "--out",
    type=FILE,
    metavar="F",
    help="Write the outputs: .npz, .npy, .json, .safetensors or .pb.",
)
@click.option("--trace", is_flag=True, help="Show every value, call, chain and buffer.")
@with_setup
def run(model: str, engine: str, out: Path | None, trace: bool, setup: Setup) -> int:
    """Run MODEL: a .onnx, .onnxtxt or .pt2 file, or hf:owner/repo/path/file.onnx."""
    import refgraph
    from refgraph.data import output_files
    from refgraph.engine.planning import tally
    from refgraph.ir import Buffer
    from refgraph.oracle.results import as_value

    check_destinations({"--out": out}, model_files(model), data_files("--inputs", *setup.inputs))
    compiled = refgraph.compile(model, engine, limits=setup.limits)
    buffers = [port for port in compiled.inputs if isinstance(port.type, Buffer)]
    types = {port.name: port.type for port in (*compiled.outputs, *buffers)}
    if out:
        output_files.check_format(out, types)
    with noting_a_long_run(setup.limits.steps, animated=not trace):
        feeds = setup.feeds(compiled.program)  # making them up may take runs too
        defaults = compiled.program.main.constants
        feeds |= {x.name: defaults[x.name].copy() for x in buffers if x.name not in feeds}
        outputs = compiled._run(feeds, setup.seed, show if trace else None)
    if remark := tally.remark(compiled.fallbacks()):
        note(remark)
    results = {port.name: value for port, value in zip(compiled.outputs, outputs, strict=True)}
    results |= {port.name: feeds[port.name] for port in buffers}
    if out:
        output_files.write_results(out, results, types)
    for name, value in results.items():
        show(f"{name} = {as_value(value)!r}")
    return 0
