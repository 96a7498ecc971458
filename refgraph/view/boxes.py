"""The boxes of a picture: a tree's groups and nodes, nested for reading, and the graph's ports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from refgraph.check.folders import without_folders
from refgraph.view.overlays import Overlay
from refgraph.view.trees import Member, equal_runs

_MOST_CHILDREN = 100
"""More than this are bundled, however they came about, so that no group is slow to open."""
_FEWEST_IN_RUN = 4


@dataclass(eq=False)
class Box:
    key: str
    """It is the same before and after an optimisation, if the name is."""
    kind: Literal["group", "node", "input", "output"]
    title: str
    scope: str = ""
    node: Member | None = None
    """A group has one if it holds that node's bodies."""
    label: str = ""
    children: list[Box] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)
    """Like `makes`, by the values' numbers in the overlay."""
    makes: list[int] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    """The scopes of the groups that held nothing else."""

    @property
    def is_run(self) -> bool:
        return self.kind == "group" and self.key == f"g:{self.scope}#{self.title}"

    def walk(self) -> Iterator[Box]:
        waiting = [self]
        while waiting:
            yield (box := waiting.pop())
            waiting += reversed(box.children)


def nested(overlay: Overlay, root: Member) -> Box:
    values = overlay["values"]
    ports: defaultdict[int | None, list[Box]] = defaultdict(list)
    for id, value in enumerate(values):
        if value["kind"] in ("input", "parameter"):
            key = f"i:{value['node']}:{value['name']}"
            reads = [] if value["initial"] is None else [value["initial"]]
            ports[value["node"]].append(Box(key, "input", value["name"], reads=reads, makes=[id]))
    names = {id: values[id]["name"] for id in overlay["outputs"]}
    outputs = [Box(f"o:{name}", "output", name, reads=[id]) for id, name in names.items()]
    children = [*ports[None], *_Nester(overlay, ports).children(root), *outputs]
    return Box(
        "g:", "group", without_folders(overlay["name"]), children=_bundled(children, "g:", "")
    )


class _Nester:
    def __init__(self, overlay: Overlay, ports: defaultdict[int | None, list[Box]]) -> None:
        self._ports = ports
        self._owners = {_scope(node) for node in overlay["nodes"] if node["bodies"]}
        self._bodies: dict[str, Member] = {}

    def children(self, group: Member) -> list[Box]:
        """The group of a node's bodies goes where the node is, which may be in a run."""
        self._bodies |= {x["scope"]: x for x in group["children"] if self._is_bodies(x)}
        members = (x for x in group["children"] if not self._is_bodies(x))
        boxes = (self._node(x) if x["kind"] == "node" else self._group(x) for x in members)
        return _untied([box for box in boxes if box])

    def _is_bodies(self, x: Member) -> bool:
        return x["id"] == f"g:{x.get('scope')}" and x["scope"] in self._owners

    def _group(self, group: Member) -> Box | None:
        """A group of one member would only cost a click."""
        children, name = self.children(group), group["name"]
        if len(children) != 1:
            key, scope = group["id"], group["scope"]
            box = Box(key, "group", name, scope, children=_bundled(children, key, scope))
            return box if children else None
        (only,) = children
        only.aliases.append(group["scope"])
        if only.node:
            only.label = f"{name}/{only.label}".rstrip("/")
        else:
            only.title = f"{name}/{only.title}"
        return only

    def _node(self, node: Member) -> Box:
        scope, label = _scope(node), node["label"] or ""
        ports = self._ports[int(node["id"][1:])]
        # A call's arguments are drawn to the nodes of its body that read them, and a loop's to
        # its body's parameters.
        reads = [] if node["call"] and node["bodies"] else list(node["operands"])
        for id in (id for port in ports for id in port.reads):
            reads.remove(id)
        reads += node["returned"]
        box = Box(f"n:{scope}", "node", node["op_type"], scope, node, label)
        box.reads = [id for id in reads if id is not None]
        box.makes = [id for id in node["results"] if id is not None]
        if not node["bodies"] or not (bodies := self._bodies.pop(scope, None)):
            return box
        inner = bodies["children"]
        lone = len(node["bodies"]) == 1 and [x["kind"] for x in inner] == ["group"]
        children = [*ports, *self.children(inner[0] if lone else bodies), box]
        key = f"g:{scope}"
        return Box(key, "group", box.title, scope, node, label, _bundled(children, key, scope))


def _scope(node: Member) -> str:
    return "/" + "/".join(node["path"])


def _untied(boxes: list[Box]) -> list[Box]:
    """A run that both feeds a group and reads from it would be drawn as a cycle. It is cut before
    its first node that reads from the group."""
    if not any(box.is_run for box in boxes):
        return boxes
    groups = [box for box in boxes if not box.is_run]
    makers = {id: group for group in groups for box in group.walk() for id in box.makes}
    readers = defaultdict(set)
    for group in groups:
        for id in (id for box in group.walk() for id in box.reads):
            readers[id].add(group)
    untied: list[Box] = []
    for box in boxes:
        cuts, fed = [0], set[Box]()
        for at, member in enumerate(box.children if box.is_run else ()):
            if any(makers.get(id) in fed for one in member.walk() for id in one.reads):
                cuts, fed = [*cuts, at], set()
            fed.update(*(readers[id] for one in member.walk() for id in one.makes))
        untied += _pieces(box, cuts) if len(cuts) > 1 else [box]
    return untied


def _pieces(run: Box, cuts: list[int]) -> Iterator[Box]:
    first = int(run.title.removeprefix("ops ").partition("-")[0])
    for start, stop in pairwise([*cuts, len(run.children)]):
        title, members = f"ops {first + start}-{first + stop - 1}", run.children[start:stop]
        piece = Box(f"g:{run.scope}#{title}", "group", title, run.scope, children=members)
        yield from members if len(members) < _FEWEST_IN_RUN else [piece]


def _bundled(children: list[Box], key: str, scope: str) -> list[Box]:
    while len(children) > _MOST_CHILDREN:
        runs = [list(run) for _, run in equal_runs(children, _MOST_CHILDREN // 2)]
        titles = [f"{run[0].title} … {run[-1].title}" for run in runs]
        key += "#"
        children = [
            Box(f"{key}{index}", "group", title, scope, children=run)
            for index, (title, run) in enumerate(zip(titles, runs, strict=True))
        ]
    return children
