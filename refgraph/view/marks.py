"""Marking nodes with a check's findings."""

from collections import defaultdict
from collections.abc import Hashable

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
