"""Orders of a region's nodes in which each comes after those that it reads."""

import heapq
from collections.abc import Sequence

from refgraph.ir.graphs import Node


def is_legal(nodes: Sequence[Node]) -> bool:
    """Whether the nodes are in such an order already."""
    read: set[str] = set()
    for node in nodes:
        read.update(node.reads)
        if not read.isdisjoint(node.outputs):
            return False
    return True


def legal_order(nodes: Sequence[Node], priorities: Sequence[float] | None = None) -> list[int]:
    """Positions of the nodes, always taking the ready node of the lowest priority next.

    By default that keeps an order that is already legal. Nodes on or after a cycle are left out.
    """
    priority = range(len(nodes)) if priorities is None else priorities
    maker = {name: i for i, node in enumerate(nodes) for name in node.outputs}
    readers: list[list[int]] = [[] for _ in nodes]
    waits = [0] * len(nodes)
    for i, node in enumerate(nodes):
        for name in node.reads:
            if name in maker:
                readers[maker[name]].append(i)
                waits[i] += 1
    ready = sorted((priority[i], i) for i in range(len(nodes)) if not waits[i])
    order = []
    while ready:
        _, done = heapq.heappop(ready)
        order.append(done)
        for i in readers[done]:
            waits[i] -= 1
            if not waits[i]:
                heapq.heappush(ready, (priority[i], i))
    return order
