"""Programs as text, for people. Files are ONNX."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from refgraph.ir.graphs import AttributeRef, Node, Port, Program, Region
from refgraph.ir.values import Tensor


def to_text(program: Program) -> str:
    lines = [*_region(f"graph {program.main.name}", program.main)]
    for function in program.functions.values():
        lines += ["", *_region(f"function {function.id.domain}.{function.id.name}", function.body)]
    return "\n".join(lines)


def _region(title: str, region: Region) -> Iterator[str]:
    yield f"{title}({_ports(region.inputs)}) -> ({_ports(region.outputs)}):"
    for name, array in region.constants.items():
        yield f"  {name} = {Tensor.of(array)!r}"
    for node in region.nodes:
        yield from (f"  {line}" for line in _node(node))


def show_use(node: Node) -> str:
    """The operator with its inputs and attributes, regions aside."""
    arguments = [name or "_" for name in node.inputs] + [
        f"{key}={_attribute(value)}"
        for key, value in node.attributes.items()
        if not isinstance(value, Region)
    ]
    op = f"{node.domain}.{node.op}" if node.domain else node.op
    return f"{op}({', '.join(arguments)})"


def _node(node: Node) -> Iterator[str]:
    results = ", ".join(name or "_" for name in node.outputs)
    yield f"{results or '()'} = {show_use(node)}"
    for key, region in node.regions.items():
        yield from (f"  {line}" for line in _region(key, region))


def _ports(ports: Iterable[Port]) -> str:
    return ", ".join(port.name + (f": {port.type}" if port.type else "") for port in ports)


def _attribute(value: Any) -> str:
    if isinstance(value, AttributeRef):
        return f"@{value.name}"
    if isinstance(value, np.ndarray):
        return repr(Tensor.of(value))
    return repr(list(value) if isinstance(value, tuple) else value)
