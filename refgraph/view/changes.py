"""What differs between two versions of a model. Their nodes are matched by name."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from refgraph.ir.graphs import Region
from refgraph.ir.values import Tensor
from refgraph.passes.worklist import Bits
from refgraph.view import labels
from refgraph.view.captions import Mark
from refgraph.view.overlays import Overlay
from refgraph.view.unfold import DataEdge, Place, Unfolded

Fact = tuple[str, str]


class Version:
    def __init__(self, graph: Unfolded, overlay: Overlay) -> None:
        self.graph, self.overlay = graph, overlay
        self.keys: dict[Place, Hashable] = {}
        seen: Counter[tuple[str, ...]] = Counter()
        for place in graph.places:
            self.keys[place] = (path := tuple(place.path)), seen[path]
            seen[path] += 1
        self.places = {key: place for place, key in self.keys.items()}
        self.origins = {edge: self._origin(edge) for edge in graph.edges if _held(edge) is None}
        self.known = set(self.origins.values())

    def _origin(self, edge: DataEdge) -> Hashable:
        """What a value is in both versions, even if an optimiser has renamed it."""
        if not edge.place:
            return edge.name
        which = edge.place.results.index(edge) if edge.kind == "result" else edge.name
        return self.keys[edge.place], which


def marks(before: Version, after: Version, *, exact: bool) -> list[dict[int, Mark]]:
    """For each version. Without `exact`, a node that keeps its operator counts as the same: the
    view's own fusion upgrades the opset, which rewrites attributes and means no change."""
    entries = after.overlay["nodes"]
    heirs = {x.split(" ", 1)[-1]: place for place in after.keys for x in entries[place.id]["fused"]}
    was, now = {}, {place.id: Mark("new") for place in after.keys}
    for key, old in before.places.items():
        if new := after.places.get(key):
            del now[new.id]
        if not new or new.node.qualified_op != old.node.qualified_op:
            heir = heirs.get(old.node.name) or new
            facts = [("became", f"{heir.node.op} {heir.node.name}")] if heir else []
            was[old.id] = Mark("removed", facts=facts)
            if new and not entries[new.id]["fused"]:
                now[new.id] = Mark("changed", facts=[("was", old.node.qualified_op)])
        elif exact and (facts := list(_differences(before, old, after, new))):
            was[old.id] = now[new.id] = Mark("changed", facts=facts)
        elif not exact and old.node.opset != new.node.opset:
            note = f"at opset {old.node.opset}, and upgraded for fusion"
            now[new.id] = Mark("", facts=[("exported", note)])
    return [was, now]


def of_ports(before: Version, after: Version) -> Iterator[Fact]:
    """How the graphs' own inputs and outputs differ."""
    sides = {
        "input": (before.graph.inputs, after.graph.inputs),
        "output": (before.graph.outputs, after.graph.outputs),
    }
    for side, both in sides.items():
        olds, news = ({edge.name: edge for edge in edges} for edges in both)
        for name in olds | news:
            old, new = olds.get(name), news.get(name)
            if not (old and new):
                yield f"{side} {name}", "new" if new else "removed"
            elif str(old.type) != str(new.type):
                yield f"{side} {name}", f"{old.type} → {new.type}"
            elif _is_rewired(before, old, after, new):
                yield f"{side} {name}", "is another value"
        if olds.keys() == news.keys() and list(olds) != list(news):
            yield f"{side}s", "are in another order"


def _differences(before: Version, old: Place, after: Version, new: Place) -> Iterator[Fact]:
    if old.step and new.step and old.step.operator.versions != new.step.operator.versions:
        yield "definition", f"opset {old.node.opset} → {new.node.opset}"
    # With its default filled in, an attribute that is spelled out equals one that is left out.
    first, second = (
        x.step.attributes if old.step and new.step and x.step else x.node.attributes
        for x in (old, new)
    )
    shown = (
        before.overlay["nodes"][old.id]["attributes"],
        after.overlay["nodes"][new.id]["attributes"],
    )
    for key in dict.fromkeys((*shown[0], *shown[1])):
        if _comparable(first.get(key)) != _comparable(second.get(key)):
            yield key, _change(*(labels.attribute(x.get(key, "not set")) for x in shown))
    edges: dict[str, tuple[Sequence[DataEdge | None], ...]] = {
        "input": (old.operands, new.operands),
        "body's result": (old.returned, new.returned),
    }
    for role, (olds, news) in edges.items():
        for at, (a, b) in enumerate(zip_longest(olds, news), 1):
            if _is_rewired(before, a, after, b):
                yield f"{role} {at}", _change(_text(before, a), _text(after, b))


def _is_rewired(
    before: Version, old: DataEdge | None, after: Version, new: DataEdge | None
) -> bool:
    """Reading past a removed node, or from a new one, is no change of the reader: that node is
    marked already."""
    was, now = old and before.origins.get(old), new and after.origins.get(new)
    if old and new and was is None and now is None:
        return _comparable(_held(old)) != _comparable(_held(new))
    is_gone = old and old.place and was is not None and was not in after.known
    is_new = new and new.place and now is not None and now not in before.known
    return not (is_gone or is_new) and (was != now or (old is None) != (new is None))


def _held(edge: DataEdge) -> Any:
    """The contents of a weight or a constant, however the file stores it; otherwise None."""
    is_constant = edge.place and edge.place.node.qualified_op == "Constant"
    if isinstance(edge.type, Tensor) and (is_constant or edge.kind in ("constant", "weight")):
        stored = edge.place and edge.place.node.attributes.get("value")
        return stored if edge.type.data is None else edge.type.data
    return None


def _comparable(value: Any) -> object:
    value = value.data if isinstance(value, Tensor) and value.data is not None else value
    if isinstance(value, np.ndarray):
        return Bits(value)
    return None if isinstance(value, Region) else repr(value)  # a region's nodes have own marks


def _text(version: Version, edge: DataEdge | None) -> str:
    if edge is None:
        return "none"
    contents = version.overlay["values"][edge.id]["contents"]
    return f"{edge.name} = {contents}" if contents else edge.name


def _change(old: str, new: str) -> str:
    return f"{new}, with other values" if old == new else f"{old} → {new}"
