"""Marking nodes with a check's findings, and with what an optimisation did to them."""

from collections.abc import Iterable

from refgraph.check.report import Report
from refgraph.ir.graphs import Node
from refgraph.oracle.envelope import THRESHOLD
from refgraph.view.captions import Mark
from refgraph.view.overlays import Entry, Overlay


def of_report(overlay: Overlay, report: Report) -> dict[int, Mark]:
    nodes = overlay["nodes"]
    ids: dict[tuple[tuple[str, ...], tuple[str, ...]], list[int]] = {}
    for node in nodes:
        ids.setdefault((_around(nodes, node), tuple(node["outputs"])), []).append(node["id"])
    named = {node["name"]: [node["id"]] for node in reversed(nodes) if node["name"]}
    marks: dict[int, Mark] = {}
    for one in report.errors:
        for id in ids.get((one.inside, one.outputs)) or named.get(one.name, []):
            marks[id] = Mark("", error=max(one.ratio, _error(marks, id) or 0))
    if culprit := report.node:
        for name in culprit.together_with:
            for id in named.get(name, ()):
                marks[id] = Mark("accomplice", "part of the fault", (), _error(marks, id))
        alert = "crashes here" if report.verdict == "crash" else "wrong result"
        scored = report.element.score / THRESHOLD if report.element else None
        for id in ids.get((culprit.inside, culprit.outputs)) or named.get(culprit.name, []):
            marks[id] = Mark("fault", alert, (), _error(marks, id) or scored)
    return marks


def _error(marks: dict[int, Mark], id: int) -> float | None:
    return marks[id].error if id in marks else None


def _around(nodes: list[Entry], node: Entry) -> tuple[str, ...]:
    """The calls, branches and loops around a node, as a report names them."""
    if node["parent"] is None:
        return ()
    outer = nodes[node["parent"]]
    as_node = Node(outer["op_type"], (), tuple(outer["outputs"]), name=outer["name"])
    return (*_around(nodes, outer), str(as_node))


def of_change(before: Overlay, after: Overlay) -> tuple[dict[int, Mark], dict[int, Mark]]:
    """Nodes are matched by name. One that only reads other values counts as the same."""
    old, new = _by_path(before["nodes"]), _by_path(after["nodes"])
    heirs = {x.split(" ", 1)[-1]: node for node in after["nodes"] for x in node["fused"]}
    was, now = {}, {}
    for path, node in old.items():
        if path not in new or new[path]["op_type"] != node["op_type"]:
            heir = heirs.get(node["name"]) or new.get(path)
            facts = [("became", f"{heir['op_type']} {heir['name']}")] if heir else []
            was[node["id"]] = Mark("removed", facts=facts)
    for path, node in new.items():
        if path not in old:
            now[node["id"]] = Mark("new")
        elif old[path]["op_type"] != node["op_type"] and not node["fused"]:
            now[node["id"]] = Mark("changed", facts=[("was", old[path]["op_type"])])
    return was, now


def _by_path(nodes: Iterable[Entry]) -> dict[tuple[str, ...], Entry]:
    return {tuple(node["path"]): node for node in nodes}
