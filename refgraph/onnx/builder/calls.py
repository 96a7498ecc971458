"""Following calls and splicing bodies by names alone, since a builder may have no types."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from refgraph.errors import GraphError, LimitError
from refgraph.ir.analysis import definitions
from refgraph.ir.edit import map_nodes, rename_region
from refgraph.ir.extent import EXTENT
from refgraph.ir.graphs import (
    ONNX_DOMAIN,
    AttributeRef,
    Function,
    Node,
    Program,
    Region,
)
from refgraph.ir.names import Names
from refgraph.ir.unfolded_size import unfolded_size
from refgraph.passes.inliner import MAX_ADDED_NODES


def inlined(program: Program) -> Program:
    """The program with each call replaced by its function's body. Unlike `inline_calls`, it
    takes foreign operators and inputs of no type, and does not order effects.
    """
    if (added := unfolded_size(program) - sum(1 for _ in program.walk())) > MAX_ADDED_NODES:
        raise LimitError(f"inlining would add {added:,} nodes; the limit is {MAX_ADDED_NODES:,}")
    names = Names.beside(program.main)
    opset = program.opsets.get(ONNX_DOMAIN, 0)

    def expand(region: Region, depth: int) -> Region:
        if depth > (most := EXTENT.get().call_depth):
            raise GraphError(f"calls nest more than {most} deep, or are recursive", "F2")
        nodes: list[Node] = []
        for node in region.nodes:
            if node.callee in program.functions:
                nodes += call(node, program.functions[node.callee], depth)
            else:
                inner = {key: expand(body, depth + 1) for key, body in node.regions.items()}
                nodes.append(replace(node, attributes={**node.attributes, **inner}))
        return replace(region, nodes=tuple(nodes))

    def call(node: Node, function: Function, depth: int) -> Iterator[Node]:
        given, prefix = {**function.attributes, **node.attributes}, f"{node.name or node.op}/"

        def bind(one: Node) -> Node:
            found = {
                key: given.get(value.name) if isinstance(value, AttributeRef) else value
                for key, value in one.attributes.items()
            }
            attributes = {key: value for key, value in found.items() if value is not None}
            name = one.name and names.fresh(prefix + one.name)
            return replace(one, attributes=attributes, name=name)

        def fresh(name: str) -> str:
            return names.fresh(prefix + name)

        body, copies = connect(function.body, node.inputs, node.outputs, fresh, opset)
        yield from expand(map_nodes(body, bind), depth + 1).nodes
        yield from copies

    return replace(program, main=expand(program.main, 0), functions={})


def connect(
    body: Region,
    inputs: Iterable[str],
    outputs: Iterable[str],
    fresh: Callable[[str], str],
    opset: int,
) -> tuple[Region, list[Node]]:
    """The body with its ports under the given names, and the copies that some outputs then need."""
    parameters = [port.name for port in body.inputs]
    names = dict.fromkeys(parameters, "") | dict(zip(parameters, inputs, strict=False))
    results = [(port.name, name) for port, name in zip(body.outputs, outputs, strict=False) if name]
    for own, name in results:
        if own in body.names:
            names.setdefault(own, name)
    names |= {name: fresh(name) for name in definitions(body) if name not in names}
    copies = [
        Node("Identity", (names.get(own, own),), (name,), opset=opset)
        for own, name in results
        if names.get(own) != name
    ]
    return rename_region(body, names, fresh), copies
