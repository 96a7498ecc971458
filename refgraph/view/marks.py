"""Marking nodes with a check's findings, and with what an optimisation did to them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from refgraph.check.report import Culprit, NodeError, Report
from refgraph.ir.graphs import Node
from refgraph.view.captions import Mark
from refgraph.view.overlays import Entry, Overlay


def by_identity(overlay: Overlay) -> dict[Hashable, list[int]]:
    known: defaultdict[Hashable, list[int]] = defaultdict(list)
    for node in overlay["nodes"]:
        for key in _identities(overlay["nodes"], node):
            known[key].append(node["id"])
    return known


def of_report(overlay: Overlay, report: Report) -> dict[int, Mark]:
    known = by_identity(overlay)

    def find(one: Culprit | NodeError) -> list[int]:
        keys = (one.inside, one.outputs), (one.inside, one.name), one.name or one.outputs[0]
        return next((known[key] for key in keys if key in known), [])

    errors: dict[int, float] = {}
    for one in report.errors:
        errors |= {id: max(one.ratio, errors.get(id, 0)) for id in find(one)}
    marks = {id: Mark("", error=error) for id, error in errors.items()}
    if not (culprit := report.node):
        return marks
    alert = "crashes here" if report.verdict == "crash" else "wrong result"
    for id in (id for other in report.also_wrong for id in find(other)):
        marks[id] = Mark("accomplice", "also wrong", error=errors.get(id))
    for id in find(culprit):
        for name in culprit.together_with:
            for other in known.get((culprit.inside, name)) or known.get(name, []):
                marks[other] = Mark("accomplice", "part of the fault", error=errors.get(other))
        marks[id] = Mark("fault", alert, error=report.ratio or errors.get(id))
    return marks


def _identities(nodes: list[Entry], node: Entry) -> list[Hashable]:
    """The ways in which a report may name a node. A graph with chains is checked in its portable
    form, which renames values and may inline calls, putting their names before the node's."""
    inside, prefix, outer = tuple[str, ...](), "", node
    while outer["parent"] is not None:
        outer = nodes[outer["parent"]]
        as_node = Node(outer["op_type"], (), tuple(outer["outputs"]), name=outer["name"])
        inside = (str(as_node), *inside)
        prefix = f"{outer['name'] or outer['op_type']}/" * outer["call"] + prefix
    name, outputs = node["name"], tuple(node["outputs"])
    named = [(inside, name), prefix + name] if name else [prefix + one for one in outputs]
    return [(inside, outputs), *named]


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
