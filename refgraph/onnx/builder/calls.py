"""Calls and bodies of functions, as far as no builder is needed."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from refgraph.ir.analysis import definitions
from refgraph.ir.edit import map_nodes, rename_region
from refgraph.ir.graphs import Function, FunctionId, Node, Region
from refgraph.onnx.writer import write_function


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


def redirect_calls(region: Region, callees: Mapping[FunctionId, FunctionId]) -> Region:
    def redirect(node: Node) -> Node:
        domain, name, overload = callees.get(node.callee, node.callee)
        return replace(node, domain=domain, op=name, overload=overload)

    return map_nodes(region, redirect) if callees else region


def digest_of(function: Function) -> bytes:
    """The same for two functions that differ only in names and notes."""
    numbers = map(str, itertools.count())
    names = {name: next(numbers) for name in definitions(function.body)}
    body = rename_region(function.body, names, lambda _: next(numbers))

    def bare(node: Node) -> Node:
        regions = {key: replace(one, name="", hints=()) for key, one in node.regions.items()}
        attributes = dict(sorted({**node.attributes, **regions}.items()))
        return replace(node, name="", doc="", attributes=attributes)

    body = replace(map_nodes(body, bare), hints=(), doc="", metadata={})
    proto = write_function(replace(function, id=FunctionId("", ""), body=body), {})
    return hashlib.sha256(proto.SerializeToString()).digest()
