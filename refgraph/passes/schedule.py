"""Listing a region's nodes in another legal order. Nodes with effects keep theirs."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum

from refgraph.errors import InputError
from refgraph.ir import dims
from refgraph.ir.analysis import use_counts
from refgraph.ir.edit import map_regions
from refgraph.ir.graphs import Node, Region
from refgraph.ir.topological import legal_order
from refgraph.ir.values import Tensor, Value
from refgraph.passes.worklist import PassContext

_TYPICAL_SIZE = 64
"""What a symbolic dim counts for when memory is estimated."""


class OrderAlgorithm(IntEnum):
    NONE = 0
    RANDOM = 1
    """A shuffle, which `random.seed` repeats."""
    SHAPE = 2
    """Shape and Size come as early as they can, so that they keep no tensor alive."""
    MEMORY = 3
    """The lowest peak among a few heuristics, and never a higher one than before."""


def algorithm_named(order: OrderAlgorithm | str | None) -> OrderAlgorithm:
    try:
        return (
            OrderAlgorithm[order.upper()] if isinstance(order, str) else OrderAlgorithm(order or 0)
        )
    except (KeyError, ValueError):
        names = ", ".join(OrderAlgorithm.__members__)
        raise InputError(f"there is no order {order!r}; choose from {names}") from None


def reordered(
    region: Region, context: PassContext, algorithm: OrderAlgorithm, recursive: bool
) -> Region:
    nodes = list(region.nodes)
    if recursive:
        nodes = [map_regions(x, lambda r: reordered(r, context, algorithm, True)) for x in nodes]
    tied = _with_effects_tied(nodes, context)

    def ordered(priorities: Sequence[float]) -> Region:
        return replace(region, nodes=tuple(nodes[i] for i in legal_order(tied, priorities)))

    if algorithm is OrderAlgorithm.RANDOM:
        return ordered([random.random() for _ in nodes])
    if algorithm is OrderAlgorithm.SHAPE:
        return ordered([-1 if x.op in ("Shape", "Size") else i for i, x in enumerate(nodes)])
    types = context.analysis.types
    sizes = {name: _bytes(types.get(name)) for node in nodes for name in node.outputs}
    candidates = (range(len(nodes)), _depth_first(nodes, sizes), _growth(nodes, sizes))
    return min(map(ordered, candidates), key=lambda one: peak_bytes(one, types))


def peak_bytes(region: Region, types: Mapping[str, Value | None]) -> int:
    """The most that the nodes' results take at once, if each is freed after its last reader."""
    readers = use_counts(region)
    live: dict[str, int] = {}
    total = peak = 0
    for node in region.nodes:
        for name in filter(None, node.outputs):
            live[name] = _bytes(types.get(name))
            total += live[name]
        peak = max(peak, total)
        readers.subtract(node.reads)
        total -= sum(
            live.pop(name, 0) for name in (*node.reads, *node.outputs) if not readers[name]
        )
    return peak


def _with_effects_tied(nodes: Sequence[Node], context: PassContext) -> list[Node]:
    """Stand-ins in which each node that must stay also reads from the one before."""
    tied, last = [], tuple[str, ...]()
    for node in nodes:
        if context.effects.must_stay(node):
            token = context.names.fresh("order")
            node, last = Node("", (*node.reads, *last), (*node.outputs, token)), (token,)
        tied.append(node)
    return tied


def _bytes(value: Value | None) -> int:
    if not isinstance(value, Tensor) or value.shape is None:
        return _TYPICAL_SIZE**2
    typical = {name: _TYPICAL_SIZE for dim in value.shape for name in dims.symbols_in(dim)}
    sizes = (dims.substitute(dim, typical) for dim in value.shape)
    return value.dtype.itemsize * math.prod(
        x if isinstance(x, int) else _TYPICAL_SIZE for x in sizes
    )


def _growth(nodes: Sequence[Node], sizes: Mapping[str, int]) -> list[float]:
    """What each node allocates, less its share of what it lets go."""
    readers = Counter(name for node in nodes for name in node.reads)
    return [
        sum(sizes[name] for name in node.outputs if name)
        - sum(sizes.get(name, 0) / readers[name] for name in node.reads)
        for node in nodes
    ]


def _depth_first(nodes: Sequence[Node], sizes: Mapping[str, int]) -> list[float]:
    """Positions that finish one operand before starting the next. As in Sethi and Ullman's rule,
    the operand that needs the most beyond what it leaves behind goes first."""
    maker = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    left = [sum(sizes[name] for name in node.outputs if name) for node in nodes]
    needs: list[int] = []
    operands: list[list[int]] = []
    for i, node in enumerate(nodes):
        makers = sorted({maker[name] for name in node.reads if name in maker})
        operands.append(sorted(makers, key=lambda j: left[j] - needs[j]))
        held = need = 0
        for j in operands[i]:
            need, held = max(need, held + needs[j]), held + left[j]
        needs.append(max(need, held + left[i]))
    read = {j for makers in operands for j in makers}
    stack = [(i, False) for i in reversed(range(len(nodes))) if i not in read]
    positions: dict[int, int] = {}
    while stack:
        i, ready = stack.pop()
        if ready:
            positions.setdefault(i, len(positions))
        elif i not in positions:
            stack += [(i, True), *((j, False) for j in reversed(operands[i]))]
    return [positions[i] for i in range(len(nodes))]
