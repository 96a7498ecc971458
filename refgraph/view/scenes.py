"""A scene: all that is drawn of one graph, as plain data. The page and the SVG both draw it."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from refgraph.errors import InputError
from refgraph.view import labels, operators
from refgraph.view.boxes import Box, nested
from refgraph.view.captions import Caption, Captioner, Mark
from refgraph.view.edges import Bundle, GroupEdges, Style, edges_of
from refgraph.view.overlays import Entry, Overlay
from refgraph.view.trees import Member

Scene: TypeAlias = dict[str, Any]

SHADES = 6
"""How many colours the style sheet has for segments. They repeat."""

_LINES = {"title": (40, 13.8), "note": (48, 10.5), "alert": (56, 11.4)}
"""For each line of a box, the most characters and the font's size, with an allowance for bold."""

LEGEND = {
    "group": "group of nodes",
    "static": "static: known before the run",
    "fused": "fused: stands for several nodes",
    "break": "break: ends a segment",
    "idle": "not run",
    "fault": "the faulty node",
    "accomplice": "needed for the fault to show",
    "cause": "a main cause of the error, or an overflow",
    "removed": "removed by the optimisation",
    "new": "new",
    "changed": "changed: its operator, an attribute or an input",
    "wire data": "tensor",
    "wire static": "static value",
    "wire chain": "chain: the order of effects",
}


def scene(title: str, overlay: Overlay, tree: Member, marks: Mapping[int, Mark]) -> Scene:
    root, nodes, values = nested(overlay, tree), overlay["nodes"], overlay["values"]

    def style_of(id: int) -> Style:
        made = values[id]["kind"] == "result" and nodes[values[id]["node"]]["static"]
        return "chain" if values[id]["chain"] else "static" if made else "data"

    by_group, captioner = edges_of(root, style_of), Captioner(overlay, marks)
    numbers = {box: index for index, box in enumerate(root.walk())}
    places = {box.node["id"]: at for box, at in numbers.items() if box.node and not box.children}
    boxes = []
    for box in numbers:
        caption = captioner.caption(box)
        drawn = _face(box, caption, len(overlay["segments"]) > 1) | _details(box, places, values)
        drawn["timedWith"] = [places[f"n{x}"] for x in caption.timed_with if f"n{x}" in places]
        if box in by_group:
            drawn["children"] = [numbers[child] for child in box.children]
            drawn["plan"] = _plan(by_group[box], values, style_of)
        boxes.append(drawn)
    used = {name for box in boxes[1:] for name in box["classes"]}
    used |= {f"wire {x.style}" for edges in by_group.values() for x in edges.bundles}
    sizes = Counter(box.node["segment"] for box in numbers if box.node and not box.children)
    return {
        "title": title,
        "boxes": boxes,
        "values": [[x["name"], x["type"] or "", x["contents"] or "", _kind(x)] for x in values],
        "warning": overlay["warning"] and labels.clipped(overlay["warning"], 2000),
        "segments": [_segment(x, sizes[at]) for at, x in enumerate(overlay["segments"])],
        "legend": [[name, text] for name, text in LEGEND.items() if name in used],
    }


def opened(scenes: Sequence[Scene], patterns: str | Sequence[str]) -> list[str]:
    """The keys of the groups that start open: first those that match, then those that hide a match
    or a fault. A pattern is a scope, in which `*` stands for anything."""
    groups = [box for one in scenes for box in one["boxes"] if box["kind"] == "group"]
    keys: dict[str, None] = {}
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        wanted = re.compile(".*".join(map(re.escape, f"/{pattern.strip('/')}".split("*"))), re.S)
        found = [x["key"] for x in groups if any(map(wanted.fullmatch, (x["name"], *x["aliases"])))]
        if not found and "*" not in pattern:
            close = difflib.get_close_matches(pattern, {box["name"] for box in groups}, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise InputError(f"there is no group {pattern!r} to expand{hint}")
        keys |= dict.fromkeys(found)
    for boxes in (one["boxes"] for one in scenes):
        for box in reversed(boxes):
            inner = (boxes[at]["key"] for at in box.get("children", ()))
            if "has-fault" in box["classes"] or any(key in keys for key in inner):
                keys[box["key"]] = None
    return list(keys)


def _face(box: Box, caption: Caption, tagged: bool) -> Entry:
    texts = {"title": caption.title, "note": caption.note, "alert": caption.alert}
    lines = [(name, labels.clipped(text, _LINES[name][0])) for name, text in texts.items() if text]
    widest = max((labels.width(text, _LINES[name][1]) for name, text in lines), default=0)
    is_group, segments = box.kind == "group", caption.segments
    tag = ",".join(map(str, segments)) if len(segments) < 4 else f"{segments[0]}…{segments[-1]}"
    return {
        "key": box.key,
        "kind": box.kind,
        "lines": lines,
        "classes": [*caption.classes, *(f"s{x % SHADES}" for x in segments if len(segments) == 1)],
        "size": (max(widest, 40) + 24 + 18 * is_group, 14 + 14 * len(lines) + 4 * is_group),
        "header": labels.width(dict(lines).get("title", ""), _LINES["title"][1]) + 36,
        "segments": segments,
        "tag": f"S{tag}" if tagged and segments else "",
        "measures": caption.measures,
        "facts": caption.facts,
    }


def _kind(value: Entry) -> str:
    """A file stores what was trained as it stores any constant. A reader calls it a weight."""
    return "weight" if value["parameters"] and not value["contents"] else str(value["kind"])


def _details(box: Box, places: Mapping[str, int], values: Sequence[Entry]) -> Entry:
    """`reads` has all that a box depends on, and `sources` has it under the panel's headings."""
    if box.kind == "group":
        return {"name": box.scope, "aliases": box.aliases}
    if not (node := box.node):
        sources = {"Inputs": box.reads}
        if box.kind == "input":
            following = values[box.makes[0]]["next"]
            carried = {"In the first iteration": box.reads, "In later iterations": [following]}
            sources = {"Taken from": box.reads} if following is None else carried
        return {"name": box.title, "makes": box.makes, **_sources(sources)}
    sources = {"Inputs": node["operands"]}
    sources |= {f"Results of {key}": ids for key, ids in node["returned_by"].items()}
    return {
        "name": node["name"] or "/".join(node["path"]),
        "node": int(node["id"][1:]),
        "operator": operators.key_of(node),
        **_sources(sources),
        "makes": box.makes,
        "attributes": [[key, labels.attribute(x)] for key, x in node["attributes"].items()],
        "fused": node["fused"],
        "replaces": [one.split(" ", 1)[-1] for one in node["fused"]],
        "ends": node["break"]["after"] if node["break"] and node["parent"] is None else None,
        "kernel": [places[f"n{id}"] for id in node["kernel_nodes"] if f"n{id}" in places],
    }


def _sources(sources: Mapping[str, Sequence[int | None]]) -> Entry:
    lists = [(title, [id for id in ids if id is not None]) for title, ids in sources.items()]
    return {"sources": lists, "reads": [id for _, ids in lists for id in ids]}


def _plan(edges: GroupEdges, values: Sequence[Entry], style_of: Callable[[int], Style]) -> Entry:
    def wire(bundle: Bundle) -> Entry:
        main = [id for id in bundle.values if style_of(id) == bundle.style]
        shapes = {labels.shape(values[id]) for id in main}
        label = labels.clipped(shapes.pop(), 52) if len(shapes) == 1 else ""
        if (count := len(bundle.values)) > 1 and bundle.style != "chain":
            label = f"{label} +{count - 1}" if label else labels.counted(count, "value")
        return bundle._asdict() | {"label": label, "width": labels.width(label, 10)}

    return {
        "entries": edges.entries,
        "exits": edges.exits,
        "wires": [wire(bundle) for bundle in edges.bundles],
        **edges.arrangement._asdict(),
    }


def _segment(segment: Entry, count: int) -> tuple[str, str]:
    size = labels.counted(count, "node") + " on the reference" * (not segment["compiled"])
    return size, segment["reason"] or ""
