"""Changed copies of nodes, regions and programs. No edit looks at operators or types."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from refgraph.ir.analysis import backward_slice, definitions, live_in, reachable_functions
from refgraph.ir.graphs import Node, Port, Program, Region
from refgraph.ir.names import Names


def map_regions(node: Node, change: Callable[[Region], Region]) -> Node:
    """The node with each of its regions changed; the very same node if none is."""
    regions = node.regions
    changed = {key: change(region) for key, region in regions.items()}
    if changed == regions:
        return node
    return replace(node, attributes={**node.attributes, **changed})


def map_nested(region: Region, change: Callable[[Region], Region]) -> Region:
    """Applies `change` to the region and to every region inside it, the innermost first."""
    nodes = (map_regions(node, lambda inner: map_nested(inner, change)) for node in region.nodes)
    return change(replace(region, nodes=tuple(nodes)))


def map_nodes(region: Region, change: Callable[[Node], Node]) -> Region:
    """Applies `change` to every node, those of inner regions too."""
    nodes = (map_regions(node, lambda inner: map_nodes(inner, change)) for node in region.nodes)
    return replace(region, nodes=tuple(map(change, nodes)))


def map_bodies(program: Program, change: Callable[[Region], Region]) -> Program:
    """Applies `change` to the body of each function, and then to the main graph."""
    functions = {key: replace(one, body=change(one.body)) for key, one in program.functions.items()}
    return replace(program, main=change(program.main), functions=functions)


def splice(region: Region, position: int, *nodes: Node) -> Region:
    """The region with these nodes in place of the one at `position`."""
    return replace(region, nodes=(*region.nodes[:position], *nodes, *region.nodes[position + 1 :]))


def extract(nodes: Sequence[Node], outputs: Iterable[str]) -> Region:
    """A region of just these nodes, whose inputs are what they read. Its ports have no types."""
    return Region("", tuple(map(Port, live_in(nodes))), tuple(nodes), tuple(map(Port, outputs)))


def prune(region: Region, must_stay: Callable[[Node], bool] | None = None) -> Region:
    """Without the nodes and constants that no output needs; the very same region if all stay.
    Inputs keep their defaults, and inner regions are left as they are."""
    ports = [port.name for port in (*region.inputs, *region.outputs)]
    nodes = backward_slice(region.nodes, ports, must_stay)
    needed = {*ports, *(name for node in nodes for name in node.reads)}
    constants = {name: data for name, data in region.constants.items() if name in needed}
    if len(nodes) == len(region.nodes) and len(constants) == len(region.constants):
        return region
    return replace(region, nodes=tuple(nodes), constants=constants)


def prune_functions(program: Program) -> Program:
    """Without the functions that the main graph does not reach. The rest keep their order."""
    reached = reachable_functions(program.main.nodes, program.functions)
    return replace(program, functions={k: f for k, f in program.functions.items() if k in reached})


def rename_node(
    node: Node, names: Mapping[str, str], local: Callable[[str], str] | None = None
) -> Node:
    """Renames what the node reads and makes. A name that one of its regions defines is another
    value, which only `local` renames. Those regions must not define any of the new names."""
    if local is None and not any(name in names for name in (*node.reads, *node.outputs)):
        return node

    def inside(region: Region) -> Region:
        captured = {name: names[name] for name in region.captures if name in names}
        own = {name: local(name) for name in definitions(region)} if local else {}
        return rename_region(region, captured | own, local)

    node = map_regions(node, inside)
    return replace(node, inputs=_renamed(node.inputs, names), outputs=_renamed(node.outputs, names))


def rename_region(
    region: Region, names: Mapping[str, str], local: Callable[[str], str] | None = None
) -> Region:
    """Renames what the region captures or defines, as `rename_node` does."""
    nodes = tuple(rename_node(node, names, local) for node in region.nodes)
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
