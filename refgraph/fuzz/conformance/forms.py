"""Other ways to write a case, which the laws say mean the same."""

from collections.abc import Collection
from dataclasses import replace
from random import Random

from refgraph.check.case import Case
from refgraph.ir.edit import map_bodies, map_regions
from refgraph.ir.graphs import Port, Region
from refgraph.ir.topological import legal_order
from refgraph.ir.values import Tensor
from refgraph.onnx.files import parse_text, text_of
from refgraph.onnx.reader import from_proto
from refgraph.onnx.writer import to_proto


def with_constants(case: Case, names: Collection[str]) -> Case:
    """Those of these inputs that are tensors become constants, holding what they were fed."""
    main = case.program.main
    fixed = [p.name for p in main.inputs if p.name in names and isinstance(p.type, Tensor)]
    inputs = tuple(port for port in main.inputs if port.name not in fixed)
    constants = {**main.constants, **{n: case.feeds[n] for n in fixed if n in case.feeds}}
    feeds = {name: x for name, x in case.feeds.items() if name not in fixed}
    region = replace(main, inputs=inputs, constants=constants)
    return Case(replace(case.program, main=region), feeds)


def with_inputs(case: Case, names: Collection[str]) -> Case:
    """Those of these names that are constants of the main graph become inputs, fed their values."""
    main = case.program.main
    declared = {port.name for port in main.inputs}
    fed = {n: x for n, x in main.constants.items() if n in names and n not in declared}
    ports = (Port(name, Tensor(x.dtype, x.shape)) for name, x in fed.items())
    constants = {name: x for name, x in main.constants.items() if name not in fed}
    region = replace(main, inputs=(*main.inputs, *ports), constants=constants)
    return Case(replace(case.program, main=region), {**case.feeds, **fed})


def reordered(case: Case, seed: int) -> Case:
    """Every region lists its nodes in a random legal order."""
    random = Random(seed)

    def shuffled(region: Region) -> Region:
        nodes = region.nodes
        # A name that a node's region defines would be hidden if the outer one came first.
        inner = (body for node in region.walk() for body in node.regions.values())
        if all(region.names.isdisjoint(body.names) for body in inner):
            nodes = tuple(nodes[i] for i in legal_order(nodes, [random.random() for _ in nodes]))
        return replace(region, nodes=tuple(map_regions(node, shuffled) for node in nodes))

    return Case(map_bodies(case.program, shuffled), case.feeds)


def through_text(case: Case) -> Case | None:
    """Saved as text and loaded again, if text can hold it. Its tensors are then stored as lists of
    numbers, where a binary file has raw bytes."""
    if not (text := text_of(to_proto(case.lowered().program))):
        return None
    model = parse_text(text)
    return Case(from_proto(model), case.feeds, model.SerializeToString())
