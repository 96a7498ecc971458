"""What the specification says of a node's operator, at the node's own version."""

import inspect
import re
from functools import cache

from refgraph._shipped import SPEC
from refgraph.semantics import table
from refgraph.semantics.rules import RuleViolation
from refgraph.view.overlays import Entry, Overlay


def key_of(node: Entry) -> str:
    return f"{node['domain']}.{node['op_type']} {node['opset']}"


def entries(overlay: Overlay) -> dict[str, tuple[str, str]]:
    """For each operator that is used, where the specification has it and what it says there."""
    used = {key_of(node): node for node in overlay["nodes"] if not node["call"]}
    return {key: entry for key, node in used.items() if (entry := _entry(node))}


def _entry(node: Entry) -> tuple[str, str] | None:
    try:
        operator = table.resolve(node["domain"], name := node["op_type"], node["opset"])
    except RuleViolation:
        return None
    # An older version may be defined in another module than the one that names its family's page.
    family = next(
        (one.operators for one in table.FAMILIES if operator in one.operators), [operator]
    )
    section = _page(page := family[0].page).partition(f"\n## {name}\n")[2].partition("\n## ")[0]
    # The code of the meaning rests on helpers that a page does not have.
    section = re.sub(r"\*Meaning\.\*.*?(?=\n### |\Z)", "", section, flags=re.DOTALL)
    heading = name
    text, *older = re.split(rf"\n### ({re.escape(name)}, versions? [\d, ]+)\n", section)
    for title, body in zip(older[::2], older[1::2], strict=True):
        if tuple(map(int, re.findall(r"\d+", title.removeprefix(name)))) == operator.versions:
            # An older version's entry says only what differs, so the newest one has to follow.
            heading, text = title, f"{body}\n\n### The newest version, for comparison\n{text}"
    anchor = re.sub(r"[.,]", "", heading.lower()).replace(" ", "-")
    docstring = inspect.cleandoc(operator.meaning.__doc__ or "")
    return f"spec/operators/{page}#{anchor}", text or docstring


@cache
def _page(name: str) -> str:
    file = SPEC / "operators" / name
    return file.read_text(encoding="utf-8") if file.exists() else ""
