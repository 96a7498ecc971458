"""What each box says: on its face, and in the details panel."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from refgraph.compare.report import percent
from refgraph.ir.graphs import ATEN_DOMAIN
from refgraph.view import labels
from refgraph.view.boxes import Box
from refgraph.view.overlays import Entry, Overlay
from refgraph.view.trees import Member
from refgraph.view.unfold import LOOPS

_CHANGES = ("removed", "new", "changed")


@dataclass(frozen=True)
class Mark:
    """What a check or a comparison has to say of a node."""

    kind: str
    """A class of the style sheet, and a row of the legend. It may be empty."""
    alert: str = ""
    facts: Sequence[tuple[str, str]] = ()
    error: float | None = None
    """As a multiple of the node's allowance."""
    effect: float | None = None
    """The error of the outputs when only this node is converted."""


@dataclass
class Caption:
    title: str
    note: str = ""
    alert: str = ""
    classes: list[str] = field(default_factory=list)
    segments: list[int] = field(default_factory=list)
    facts: list[tuple[str, str]] = field(default_factory=list)
    measures: dict[str, tuple[float, str]] = field(default_factory=dict)
    """Each as a number and as text."""
    timed_with: list[int] = field(default_factory=list)
    """The nodes outside the box that have the time of a kernel that it shares."""


@dataclass(frozen=True)
class Captioner:
    overlay: Overlay
    marks: Mapping[int, Mark]
    """By the nodes' ids in the overlay."""

    def caption(self, box: Box) -> Caption:
        if box.kind in ("input", "output"):
            return Caption(box.title, classes=[box.kind])
        nodes = [x.node for x in box.walk() if x.node and x.kind == "node"]
        caption = self._group(box, nodes) if box.kind == "group" else self._node(box, nodes[0])
        caption.segments = sorted({node["segment"] for node in nodes} - {None})
        inside = {int(node["id"][1:]) for node in nodes}
        leaders = dict.fromkeys(id for node in nodes for id in node["timed_with"])
        everyone = self.overlay["nodes"]
        caption.timed_with = [x for x in leaders if x not in inside and everyone[x]["seconds"]]
        caption.measures = self._measures(nodes, caption.timed_with)
        return caption

    def _node(self, box: Box, node: Member) -> Caption:
        mark, reason, has_run = self._mark(node), node["reason"], bool(self.overlay["segments"])
        first = next((self.overlay["nodes"][id] for id in node["timed_with"]), None)
        follows = not node["fused"]
        opset = "" if node["domain"] == ATEN_DOMAIN else f", opset {node['opset']}"
        flags = {
            "static": node["static"],
            "fused": node["fused"],
            "idle": has_run and not node["placement"],
            "break": reason,
            mark.kind: mark.kind,
        }
        notes = [
            "results" if node["call"] else box.label,
            f"{len(node['fused'])} nodes fused" if node["fused"] else "",
            f"fused into {first['op_type']}" if first and follows else "",
            mark.kind if mark.kind in _CHANGES else "",
            "not run" if flags["idle"] else "",
        ]
        facts = {
            "operator": f"{node['domain'] or 'ai.onnx'}.{node['op_type']}{opset}",
            "source": node["source"],
            # Without a run, a node that seems to need the device may yet follow from shapes.
            "placement": node["placement"] if has_run or node["placement"] != "device" else None,
            "static": "yes" if node["static"] else "no" if has_run and not flags["idle"] else None,
            "segment": None if node["segment"] is None else f"S{node['segment']}",
            "break": reason,
            "kernel": node["kernel"] and node["kernel"].replace("kernel", "dedicated"),
            "ran": f"{node['runs']:,} times" if (node["runs"] or 0) > 1 else None,
            "literals": ", ".join(node["literals"]),
            "FLOPs": node["flops"] if isinstance(node["flops"], str) else None,
        }
        return Caption(
            box.title,
            " · ".join(filter(None, notes)),
            mark.alert or (f"break: {reason}" if reason else ""),
            ["node", *(name for name, flag in flags.items() if flag)],
            facts=[*mark.facts, *((k, str(x)) for k, x in facts.items() if x not in (None, ""))],
        )

    def _group(self, box: Box, nodes: Sequence[Member]) -> Caption:
        breaks = sum(bool(node["reason"]) for node in nodes)
        marked = Counter(mark.kind for mark in self._marks(nodes))
        counts = {
            "static": sum(bool(node["static"]) for node in nodes),
            "fused": sum(bool(node["fused"]) for node in nodes),
            **{kind: marked[kind] for kind in _CHANGES},
        }
        size = labels.counted(len(nodes), "node")
        told = [f"{count:,} {kind}" for kind, count in counts.items() if count]
        flags = {
            "call": box.node and box.node["call"],
            "static": nodes and counts["static"] == len(nodes),
            "idle": self.overlay["segments"] and not any(node["placement"] for node in nodes),
            "has-break": breaks,
            "has-fault": marked["fault"],
            "has-cause": marked["cause"],
        }
        alerts = ["holds the fault"] * bool(marked["fault"])
        alerts += [f"holds {labels.counted(marked['cause'], 'main cause')}"] * bool(marked["cause"])
        alerts += [labels.counted(breaks, "break")] * bool(breaks)
        operators = Counter(node["op_type"] for node in nodes).most_common(8)
        return Caption(
            box.title,
            " · ".join(filter(None, ["call" if flags["call"] else box.label, size, *told])),
            " · ".join(alerts),
            ["group", *(name for name, flag in flags.items() if flag)],
            facts=[
                ("holds", ", ".join([size, *told, *alerts[-1:] * bool(breaks)])),
                ("mostly", ", ".join(f"{count:,}\xa0{op}" for op, count in operators)),
            ],
        )

    def _measures(
        self, nodes: Sequence[Member], timed_with: list[int]
    ) -> dict[str, tuple[float, str]]:
        measures: dict[str, tuple[float, str]] = {}
        if errors := [mark.error for mark in self._marks(nodes) if mark.error is not None]:
            measures["error"] = min(max(errors), 1e300), labels.share_of_allowance(max(errors))
        if effects := [x for node in nodes if (x := self._mark(node).effect) is not None]:
            total = math.hypot(*effects)  # as independent errors add up
            measures["effect"] = min(total, 10), percent(total)
        if seconds := sum(node["seconds"] or 0 for node in nodes):
            measures["time"] = seconds, labels.duration(seconds)
        elif timed_with:
            measures["time"] = 0, f"in {self.overlay['nodes'][timed_with[0]]['op_type']}"
        known = [node["flops"] for node in nodes if node["flops"] is not None]
        if all(isinstance(one, int) for one in known) and (flops := sum(known)):
            text = "≥ " * (len(known) < len(nodes)) + labels.amount(flops)
            measures["FLOPs"] = flops, text + self._iterations(nodes)
        read = {id for node in nodes for id in node["operands"] if id is not None}
        if parameters := sum(self.overlay["values"][id]["parameters"] for id in read):
            measures["parameters"] = parameters, labels.amount(parameters)
        return measures

    def _iterations(self, nodes: Sequence[Member]) -> str:
        """Only a run counts a loop's iterations. Without one, a figure says what it leaves out."""
        loops = {self._loop_of(node) for node in nodes if node["flops"] and node["runs"] is None}
        if not loops - {None}:
            return ""
        return " per iteration" if len(loops) == 1 else ", each loop counted once"

    def _loop_of(self, node: Entry) -> int | None:
        while (id := node["parent"]) is not None:
            node = self.overlay["nodes"][id]
            if node["op_type"] in LOOPS and not node["call"]:
                return int(id)
        return None

    def _marks(self, nodes: Sequence[Member]) -> Iterator[Mark]:
        return map(self._mark, nodes if self.marks else ())

    def _mark(self, node: Entry) -> Mark:
        return self.marks.get(int(node["id"][1:]), _UNMARKED)


_UNMARKED = Mark("")
