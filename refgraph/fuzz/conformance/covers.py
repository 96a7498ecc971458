"""Whether a failure of the suite is one that a known-failures entry describes."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from refgraph.backends.failure import Kind
from refgraph.fuzz.conformance.results import Result
from refgraph.ir.graphs import Node
from refgraph.semantics.signature import as_stored

_SYMPTOMS = {"element", "whole", *Kind} - {Kind.DECLINED, Kind.NOT_TRIED}


class Cover(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """`docs/conformance.md` describes the keys."""

    cases: list[str] | None = None
    operators: list[str] | None = None
    beside: list[str] | None = None
    dtypes: list[str] | None = None
    features: list[str] | None = None
    attributes: dict[str, Any] = {}
    opsets: tuple[int, int] | None = None
    verdict: str | None = None
    symptoms: list[str] | None = None
    message: str = ""

    def __post_init__(self) -> None:
        if self.cases is None and self.operators is None:
            raise ValueError("a cover has to name `cases` or `operators`")
        if not _SYMPTOMS.issuperset(self.symptoms or ()):
            raise ValueError(f"`symptoms` may list only {', '.join(sorted(_SYMPTOMS))}")
        try:
            re.compile(self.message)
        except re.error as error:
            raise ValueError(f"`message` is not a regular expression: {error}") from None

    def __str__(self) -> str:
        return str(msgspec.to_builtins(self))


def describes(cover: Cover, result: Result) -> bool:
    """Every key has to fit. A list fits if one of its items does."""
    assert result.failing
    used, report = result.usage, result.report
    nodes = (node for node in result.failing.program.walk() if _meets(cover.operators, [node.op]))
    low, high = cover.opsets or (0, used.opset)
    return (
        (cover.cases is None or any(fnmatchcase(result.id, pattern) for pattern in cover.cases))
        and any(_has(node, cover.attributes) for node in nodes)
        and _meets(cover.beside, used.operators)
        and _meets(cover.dtypes, used.dtypes)
        and _meets(cover.features, used.features)
        and low <= used.opset <= high
        and cover.verdict in (None, report.verdict)
        and _meets(cover.symptoms, [report.failure or ("element" if report.element else "whole")])
        and bool(re.search(cover.message, report.reason))
    )


def _meets(wanted: list[str] | None, found: Collection[str]) -> bool:
    return wanted is None or any(name in found for name in wanted)


def _has(node: Node, attributes: Mapping[str, Any]) -> bool:
    """`true` stands for any value, and `false` for none."""
    return all(
        (name in node.attributes) == wanted
        if isinstance(wanted, bool)
        else isinstance(found := node.attributes.get(name), int | float | str | tuple)
        and as_stored(found) == as_stored(wanted)
        for name, wanted in attributes.items()
    )
