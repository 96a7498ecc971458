"""Copies of nodes and regions under other names. Unlike in the passes, a name may hide another."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from refgraph.ir.graphs import FunctionId, Node, Region
from refgraph.passes.scopes import map_nodes, with_names


def rename_node(
    node: Node, names: Mapping[str, str], local: Callable[[str], str] = lambda name: name
) -> Node:
    """`local` renames what the node's regions define themselves."""
    regions = {}
    for key, region in node.regions.items():
        captured = {name: names[name] for name in region.captures if name in names}
        own = {name: local(name) for name in defined_in(region)}
        regions[key] = rename_region(region, captured | own, local)
    return replace(
        node,
        inputs=tuple(names.get(name, name) for name in node.inputs),
        outputs=tuple(names.get(name, name) for name in node.outputs),
        attributes={**node.attributes, **regions},
    )


def rename_region(
    region: Region, names: Mapping[str, str], local: Callable[[str], str] = lambda name: name
) -> Region:
    nodes = tuple(rename_node(node, names, local) for node in region.nodes)
    return with_names(region, nodes, names)


def defined_in(region: Region) -> list[str]:
    """`region.names`, in the order of their definitions."""
    made = (name for node in region.nodes for name in node.outputs if name)
    return list(dict.fromkeys((*(port.name for port in region.inputs), *region.constants, *made)))


def inner_names(node: Node) -> Iterator[str]:
    for region in node.regions.values():
        yield from region.names
        for inner in region.nodes:
            yield from inner_names(inner)


def redirect_calls(region: Region, callees: Mapping[FunctionId, FunctionId]) -> Region:
    def redirect(node: Node) -> Node:
        domain, name, overload = callees.get(node.callee, node.callee)
        return replace(node, domain=domain, op=name, overload=overload)

    return map_nodes(region, redirect) if callees else region
