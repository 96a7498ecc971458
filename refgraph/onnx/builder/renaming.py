"""Copies of nodes and regions under other names."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from refgraph.ir.graphs import FunctionId, Node, Port, Region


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
    def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(replace(port, name=names.get(port.name, port.name)) for port in old)

    return replace(
        region,
        inputs=ports(region.inputs),
        nodes=tuple(rename_node(node, names, local) for node in region.nodes),
        outputs=ports(region.outputs),
        constants={names.get(name, name): array for name, array in region.constants.items()},
        hints=ports(region.hints),
    )


def defined_in(region: Region) -> list[str]:
    """`region.names`, in the order of their definitions."""
    made = (name for node in region.nodes for name in node.outputs if name)
    return list(dict.fromkeys((*(port.name for port in region.inputs), *region.constants, *made)))


def inner_names(node: Node) -> Iterator[str]:
    for region in node.regions.values():
        yield from region.names
        for inner in region.nodes:
            yield from inner_names(inner)


def map_nodes(region: Region, change: Callable[[Node], Node]) -> Region:
    """Applies `change` to every node, those of inner regions too."""

    def visit(node: Node) -> Node:
        regions = {key: map_nodes(inner, change) for key, inner in node.regions.items()}
        return change(replace(node, attributes={**node.attributes, **regions}))

    return replace(region, nodes=tuple(map(visit, region.nodes)))


def redirect_calls(region: Region, callees: Mapping[FunctionId, FunctionId]) -> Region:
    def redirect(node: Node) -> Node:
        domain, name, overload = callees.get(node.callee, node.callee)
        return replace(node, domain=domain, op=name, overload=overload)

    return map_nodes(region, redirect) if callees else region
