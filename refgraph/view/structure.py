"""Which contents a view shows: shapes, axes and the like, and never weights or inputs."""

from collections import defaultdict

from refgraph.ir import dtypes
from refgraph.ir.values import Tensor
from refgraph.semantics import table
from refgraph.view.unfold import DataEdge, Unfolded


def structural(graph: Unfolded) -> set[DataEdge]:
    """The values that a node reads as a setting or as indices, the integers that those are
    computed from, and the results of Shape and Size."""
    sources: defaultdict[DataEdge, list[DataEdge | None]] = defaultdict(list)
    waiting, shapes = list[DataEdge | None](), set[DataEdge]()
    read = {edge for place in graph.places for edge in place.operands}
    for place in graph.places:
        node, results = place.node, [edge for edge in place.results if edge]
        for position, edge in enumerate(place.operands):
            slot = table.input_slot(node, position)
            if slot and (slot.setting or slot.name == "indices"):
                waiting.append(edge)
        if node.op in ("Shape", "Size"):
            shapes.update(results)
        elif node.op == "Constant":
            shapes.update(x for x in results if x not in read and _has(x, dtypes.INT64))
        elif not place.bodies:
            for result in filter(_is_index, results):
                sources[result] = list(filter(_is_index, place.operands))
    found: set[DataEdge] = set()
    while waiting:
        if (edge := waiting.pop()) and edge not in found:
            found.add(edge)
            waiting += sources[edge]
    return {edge for edge in found | shapes if edge.kind not in ("weight", "input")}


def _is_index(edge: DataEdge | None) -> bool:
    return _has(edge, dtypes.INT64) or _has(edge, dtypes.INT32)


def _has(edge: DataEdge | None, dtype: dtypes.DType) -> bool:
    return edge is not None and isinstance(edge.type, Tensor) and edge.type.dtype == dtype
