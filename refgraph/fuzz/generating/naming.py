"""Using each name again wherever that is legal."""

from collections.abc import Mapping
from dataclasses import replace

from refgraph.ir.graphs import Port, Program, Region


def reuse_names(program: Program) -> Program:
    """Numbers each value by how many are visible where it is defined. So functions and sibling
    regions share their names, and a region shares them with what comes after it."""
    functions = {
        identity: replace(function, body=_renamed(function.body, {}))
        for identity, function in program.functions.items()
    }
    return replace(program, main=_renamed(program.main, {}), functions=functions)


def _renamed(region: Region, outer: Mapping[str, str]) -> Region:
    names = dict(outer)

    def define(name: str) -> str:
        # These look like the names that inliners make up.
        return name and names.setdefault(name, f"v_{len(names)}" if names else "v")

    def port(old: Port) -> Port:
        return replace(old, name=define(old.name))

    # ONNX's checker takes a region's outputs to be visible from its start.
    inputs, results = tuple(map(port, region.inputs)), tuple(map(port, region.outputs))
    constants = {define(name): data for name, data in region.constants.items()}
    nodes = []
    for node in region.nodes:
        outputs = tuple(map(define, node.outputs))
        regions = {key: _renamed(inner, names) for key, inner in node.regions.items()}
        changes = {**node.attributes, **regions}
        reads = tuple(map(define, node.inputs))
        nodes.append(replace(node, inputs=reads, outputs=outputs, attributes=changes))
    return Region(region.name, inputs, tuple(nodes), results, constants)
