"""An ONNX file that was exported earlier, held to the PyTorch code that it came from."""

from dataclasses import replace

from refgraph.errors import InputError
from refgraph.ir.edit import rename_region
from refgraph.ir.graphs import Port, Program
from refgraph.ir.names import Names
from refgraph.pytorch import ports

MISTRANSLATED = "the exported model does not mean what the PyTorch code does"


def as_exported(program: Program) -> Program:
    """An export has only the arguments and the results. A module's state is constant in it."""
    main = program.main
    inputs = tuple(port for port in main.inputs if ports.STATE not in port.metadata)
    outputs = tuple(port for port in main.outputs if ports.FINAL not in port.metadata)
    return replace(program, main=replace(main, inputs=inputs, outputs=outputs))


def renamed_like(export: Program, program: Program) -> Program:
    """With the program's names for its inputs and outputs, which the exporter lists in order."""
    ours, theirs = program.main, export.main
    inputs = [port for port in theirs.inputs if port.name not in theirs.constants]
    new: dict[str, str] = {}
    for what, a, b in (("inputs", ours.inputs, inputs), ("outputs", ours.outputs, theirs.outputs)):
        due, found = ([port.name for port in side] for side in (a, b))
        if len(due) != len(found):
            raise InputError(f"the PyTorch code has the {what} {due}, and the ONNX model {found}")
        new = dict(zip(found, due, strict=True)) | new
    fresh, taken = (
        Names([*ours.names, *(x for one in theirs.walk_regions() for x in one.names)]),
        set(new.values()),
    )
    clashes = {
        x: fresh.fresh(x) for one in theirs.walk_regions() for x in one.names & taken - new.keys()
    }
    main = rename_region(replace(theirs, inputs=tuple(inputs)), clashes | new)
    # An export fixes or frees a size as it was told to, which is no fault.
    typed = tuple(Port(x.name, like.type) for x, like in zip(main.inputs, ours.inputs, strict=True))
    return replace(export, main=replace(main, inputs=typed))
