"""Using names again wherever that is legal."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count

from refgraph.ir.edit import map_bodies, rename_region
from refgraph.ir.graphs import Node, Port, Program, Region


def reuse_names(program: Program) -> Program:
    """Functions take the main graph's names. Regions share theirs with their siblings, and with
    values that are defined after them."""
    return map_bodies(program, lambda body: _renamed(body, {}, (), ()))


def separate_names(program: Program) -> Program:
    """A function is made of nodes that stood in its caller, and so starts with their names."""
    functions = {
        identity: replace(function, body=_prefixed(function.body, f"f{number}_"))
        for number, (identity, function) in enumerate(program.functions.items())
    }
    return replace(program, functions=functions)


def _prefixed(region: Region, prefix: str) -> Region:
    return rename_region(region, {name: prefix + name for name in region.names})


def _renamed(
    region: Region,
    outer: Mapping[str, str],
    for_values: Sequence[str],
    for_constants: Sequence[str],
) -> Region:
    """The region gets the names that it is offered first, and then new ones."""
    taken = set(outer.values())
    # These look like the names that inliners make up.
    new = (name for i in count() if (name := f"v_{i}" if i else "v") not in taken)
    values = chain(for_values, new)
    names = {"": "", **outer}

    def define(old: str, offered: Iterator[str]) -> str:
        if old not in names:
            names[old] = next(offered)
        return names[old]

    def ports(old: Sequence[Port]) -> tuple[Port, ...]:
        return tuple(replace(port, name=define(port.name, values)) for port in old)

    inputs, outputs = ports(region.inputs), ports(region.outputs)
    spare = chain(for_constants, values)
    constants = {define(name, spare): data for name, data in region.constants.items()}
    for node in region.nodes:
        for name in node.outputs:
            define(name, values)
    # ONNX's checker takes a region's outputs to be visible from its start.
    hidden = {port.name for port in region.outputs}
    nodes = []
    for at, node in enumerate(region.nodes):
        later = region.nodes[at + 1 :] if node.regions else ()
        literals = [one.outputs[0] for one in later if one.callee == ("", "Constant", "")]
        free = [[names[x] for x in xs if x not in hidden] for xs in (_after(node, later), literals)]
        regions = {key: _renamed(inner, names, *free) for key, inner in node.regions.items()}
        reads, makes = (tuple(names[x] for x in xs) for xs in (node.inputs, node.outputs))
        attributes = {**node.attributes, **regions}
        nodes.append(replace(node, inputs=reads, outputs=makes, attributes=attributes))
    return Region(region.name, inputs, tuple(nodes), outputs, constants)


def _after(node: Node, later: Sequence[Node]) -> list[str]:
    """The values that depend on a node, and so are not yet defined in any order of the nodes."""
    reached = dict.fromkeys(node.outputs)
    for one in later:
        if not reached.keys().isdisjoint(one.reads):
            reached.update(dict.fromkeys(one.outputs))
    return list(reached)[len(node.outputs) :]
