"""An overlay's nodes in groups, by the scopes in their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from refgraph.errors import InputError
from refgraph.view.overlays import Entry, Overlay

T = TypeVar("T")

Member: TypeAlias = dict[str, Any]
"""A group or a node, by its `kind`. `docs/viewing.md` lists the fields."""

_MAX_DEPTH = 100
"""Scopes below this many are left in the node's label."""


@dataclass
class _Prefix:
    members: list["Entry | str"] = field(default_factory=list)
    """Its nodes and the names of its inner scopes, in the order of the graph."""
    inner: dict[str, "_Prefix"] = field(default_factory=dict)
    constants: int = 0


def tree(overlay: Overlay, max_members: int = 40, constants: bool = False) -> Member:
    """The root group. A scope with more than `max_members` nodes splits them into equal runs.

    Constant nodes are only counted, unless `constants` is true.
    """
    if not isinstance(max_members, int) or max_members < 1:
        raise InputError(f"max_members must be a whole number of at least 1, not {max_members!r}")
    root, causes, top = _Prefix(), {}, 0
    hidden = {n["id"] for n in overlay["nodes"] if n["op_type"] == "Constant" and not constants}
    for node in overlay["nodes"]:
        top = top if node["position"] is None else node["id"]
        causes[f"n{node['id']}"] = top
        scope = root
        for name in node["path"][:-1][:_MAX_DEPTH]:
            if name not in scope.inner:
                scope.inner[name] = _Prefix()
                scope.members.append(name)
            scope = scope.inner[name]
        if node["id"] in hidden:
            scope.constants += 1
        else:
            scope.members.append(node)
    return _Grouper(max_members, hidden, causes).scope(root, "", "")


@dataclass(frozen=True)
class _Grouper:
    max_members: int
    hidden: set[int]
    causes: dict[str, int]
    """The top-level node that each node is in. The nodes of a body share one break with it."""
    breaks: dict[str, set[int]] = field(default_factory=dict)
    """Those causes, for each group so far."""

    def scope(self, scope: _Prefix, name: str, path: str) -> Member:
        children = [
            self.scope(scope.inner[x], x, f"{path}/{x}") if isinstance(x, str) else self._node(x)
            for x in scope.members
        ]
        nodes = [child for child in children if child["kind"] == "node"]
        if len(nodes) > self.max_members:
            runs = {}
            for first, run in equal_runs(nodes, self.max_members):
                title = f"ops {first}-{first + len(run) - 1}"
                runs[run[0]["id"]] = self._group(f"g:{path}#{title}", title, path, run, 0)
            kept = (x for x in children if x["kind"] == "group" or x["id"] in runs)
            children = [runs.get(child["id"], child) for child in kept]
        return self._group(f"g:{path}", name, path, children, scope.constants)

    def _group(
        self, id: str, name: str, scope: str, children: Sequence[Member], constants: int
    ) -> Member:
        nodes = [child for child in children if child["kind"] == "node"]
        groups = [child for child in children if child["kind"] == "group"]
        breaks = {self.causes[node["id"]] for node in nodes if node["break"]}
        self.breaks[id] = breaks = breaks.union(*(self.breaks[x["id"]] for x in groups))
        own = {
            "nodes": len(nodes),
            "static": sum(bool(node["static"]) for node in nodes),
            "fused": sum(bool(node["fused"]) for node in nodes),
            "breaks": 0,
            "constants": constants,
        }
        counts = {key: n + sum(x["counts"][key] for x in groups) for key, n in own.items()}
        segments = {node["segment"] for node in nodes}.union(*(x["segments"] for x in groups))
        group = {"id": id, "kind": "group", "name": name, "scope": scope, "children": children}
        counts["breaks"] = len(breaks)
        return group | {"segments": sorted(segments - {None}), "counts": counts}

    def _node(self, node: Entry) -> Member:
        label = "/".join(node["path"][min(len(node["path"]) - 1, _MAX_DEPTH) :])
        generated = re.sub(r"_\d+$", "", label) in (node["op_type"], node["op_type"].split(".")[0])
        return {
            **node,
            "id": f"n{node['id']}",
            "kind": "node",
            "label": None if generated else label,
            "reads": [f"n{id}" for id in node["reads"] if id not in self.hidden],
        }


def equal_runs(items: Sequence[T], most: int) -> Iterator[tuple[int, Sequence[T]]]:
    """The fewest runs of at most `most` items, each with its first item's number, from 1."""
    count = -(-len(items) // most)
    size, longer = divmod(len(items), count)
    for index in range(count):
        start = index * size + min(index, longer)
        yield start + 1, items[start : start + size + (index < longer)]
