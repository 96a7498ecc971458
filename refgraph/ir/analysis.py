"""Questions about a graph that its names alone answer. Nodes are given in a legal order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from refgraph.ir.extent import EXTENT
from refgraph.ir.graphs import AttributeRef, Function, FunctionId, Node, Program, Region


def producers(nodes: Iterable[Node]) -> dict[str, Node]:
    """The node that makes each name."""
    return {name: node for node in nodes for name in node.outputs if name}


def consumers(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    """The nodes that read each name, once for each reading. A name that none reads is missing."""
    found: dict[str, list[Node]] = {}
    for node in nodes:
        for name in node.reads:
            found.setdefault(name, []).append(node)
    return found


def use_counts(region: Region) -> Counter[str]:
    """How often each name is read, by a node or as an output."""
    counts = Counter(name for node in region.nodes for name in node.reads)
    counts.update(port.name for port in region.outputs)
    return counts


def live_in(nodes: Collection[Node]) -> list[str]:
    """The names that these nodes read and do not make."""
    made = producers(nodes)
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name not in made))


def live_out(
    nodes: Collection[Node], region: Region, readers: Mapping[str, Sequence[Node]]
) -> list[str]:
    """The names that these nodes make for the rest of the region, or for nothing.

    `readers` are the region's `consumers`, so that many questions share one pass over it.
    """
    chosen, outputs = set(nodes), {port.name for port in region.outputs}
    return [
        name
        for name in producers(nodes)
        if name in outputs or name not in readers or not chosen.issuperset(readers[name])
    ]


def backward_slice(
    nodes: Sequence[Node], names: Iterable[str], must_stay: Callable[[Node], bool] | None = None
) -> list[Node]:
    """The nodes on which these names, and the nodes that must stay, depend."""
    needed, kept = set(names), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs) or (must_stay and must_stay(node)):
            needed.update(node.reads)
            kept.append(node)
    return kept[::-1]


def reachable_functions(
    nodes: Iterable[Node], functions: Mapping[FunctionId, Function]
) -> dict[FunctionId, Function]:
    """The functions that the nodes call at any depth, each after those that it calls."""
    reached: dict[FunctionId, Function] = {}
    seen: set[FunctionId] = set()

    def visit(callers: Iterable[Node]) -> None:
        for key in (inner.callee for node in callers for inner in node.walk()):
            if key in functions and key not in seen:
                seen.add(key)
                visit(functions[key].body.nodes)
                reached[key] = functions[key]

    visit(nodes)
    return reached


def definitions(region: Region) -> list[str]:
    """`region.names`, in the order in which it defines them."""
    inputs = (port.name for port in region.inputs)
    return list(dict.fromkeys((*inputs, *region.constants, *producers(region.nodes))))


def is_generic(node: Node) -> bool:
    """Whether it depends on an attribute of the function around it, which each call gives anew."""
    return any(isinstance(x, AttributeRef) for one in node.walk() for x in one.attributes.values())


def unfolded_size(program: Program) -> int:
    """Each node once for each call that reaches it. A call that is recursive, or nests too deep,
    counts as one node: those are refused elsewhere."""
    sizes: dict[FunctionId, int] = {}

    def size(region: Region, depth: int) -> int:
        total = 0
        for node in region.walk():
            callee = node.callee
            if callee in program.functions and callee not in sizes and depth:
                sizes[callee] = 0
                sizes[callee] = size(program.functions[callee].body, depth - 1)
            total += 1 + sizes.get(callee, 0)
        return total

    return size(program.main, EXTENT.get().call_depth)
