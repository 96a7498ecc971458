"""Whether a failure of the suite is one that a known-failures entry describes."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from refgraph.fuzz.conformance.results import Result
from refgraph.ir.graphs import Node
from refgraph.semantics.signature import as_stored


def describes(cover: Mapping[str, Any], result: Result) -> bool:
    """Every key has to fit. A list fits if one of its items does."""
    assert result.failing
    uses, report = result.uses, result.report
    nodes = list(result.failing.program.walk())
    named = [node for node in nodes if node.op in cover.get("operators", [node.op])]
    low, high = cover.get("opsets", (0, uses.opset))
    listed = {"beside": uses.operators, "dtypes": uses.dtypes, "features": uses.features}
    return (
        any(fnmatchcase(result.id, pattern) for pattern in cover.get("cases", ["*"]))
        and any(_has(node, cover.get("attributes", {})) for node in named)
        and all(not found.isdisjoint(cover[key]) for key, found in listed.items() if key in cover)
        and low <= uses.opset <= high
        and cover.get("verdict", report.verdict) == report.verdict
        and bool(re.search(cover.get("message", ""), report.reason))
    )


def _has(node: Node, attributes: Mapping[str, Any]) -> bool:
    """`true` stands for any value, and `false` for none."""
    return all(
        (name in node.attributes) == wanted
        if isinstance(wanted, bool)
        else isinstance(found := node.attributes.get(name), int | float | str | tuple)
        and as_stored(found) == as_stored(wanted)
        for name, wanted in attributes.items()
    )
