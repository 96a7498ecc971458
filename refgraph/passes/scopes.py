"""Changing nodes and renaming values, across nested regions."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from refgraph.ir.graphs import Node, Port, Region
from refgraph.ir.names import Names


def map_regions(node: Node, change: Callable[[Region], Region]) -> Node:
    """The node with each of its regions changed; the very same node if none is."""
    regions = node.regions
    changed = {key: change(region) for key, region in regions.items()}
    if changed == regions:
        return node
    return replace(node, attributes={**node.attributes, **changed})


def map_nodes(region: Region, change: Callable[[Node], Node]) -> Region:
    """Applies `change` to every node, those of inner regions too."""
    nodes = (map_regions(node, lambda inner: map_nodes(inner, change)) for node in region.nodes)
    return replace(region, nodes=tuple(map(change, nodes)))


def rename_node(node: Node, names: Mapping[str, str]) -> Node:
    """`names` must not be in use inside the node's regions, apart from what those capture."""
    if not any(name in names for name in (*node.reads, *node.outputs)):
        return node
    node = map_regions(node, lambda region: rename_region(region, names))
    return replace(node, inputs=_renamed(node.inputs, names), outputs=_renamed(node.outputs, names))


def rename_region(region: Region, names: Mapping[str, str]) -> Region:
    nodes = tuple(rename_node(node, names) for node in region.nodes)
    return with_names(region, nodes, names)


def with_distinct_names(root: Region) -> Region:
    """No two regions define the same name. Then a value can be renamed, moved or made an
    initializer with no thought for what it might hide. The root keeps its own names."""
    fresh, seen = Names.beside(root), set[str]()

    def visit(region: Region, outer: Mapping[str, str]) -> Region:
        own = {name: fresh.fresh(name) if name in seen else name for name in sorted(region.names)}
        seen.update(region.names)
        # An outer name stays visible until the region defines its own.
        visible = {**outer, **{name: own[name] for name in region.constants}}
        visible |= {port.name: own[port.name] for port in region.inputs}
        nodes = []
        for node in region.nodes:
            around = {name: visible.get(name, name) for name in node.reads}
            node = map_regions(node, lambda inner, around=around: visit(inner, around))  # type: ignore[misc]
            ports = _renamed(node.inputs, visible), _renamed(node.outputs, own)
            same = ports == (node.inputs, node.outputs)
            nodes.append(node if same else replace(node, inputs=ports[0], outputs=ports[1]))
            visible.update(zip(node.outputs, ports[1], strict=True))
        return with_names(region, tuple(nodes), visible)

    return visit(root, {}) if any(node.regions for node in root.nodes) else root


def with_names(region: Region, nodes: tuple[Node, ...], names: Mapping[str, str]) -> Region:
    """The region with these nodes, and with its ports, constants and hints renamed."""

    def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(replace(port, name=names.get(port.name, port.name)) for port in old)

    return replace(
        region,
        inputs=ports(region.inputs),
        nodes=nodes,
        outputs=ports(region.outputs),
        constants={names.get(name, name): data for name, data in region.constants.items()},
        hints=ports(region.hints),
        extras=region.extras.renamed(names),
    )


def _renamed(old: tuple[str, ...], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names.get(name, name) for name in old)
