"""What a check found, as data. The JSON form is described in `docs/checking.md`."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from refgraph.backends.failure import Kind
from refgraph.errors import printable
from refgraph.oracle import Element, Judgement

FORMAT = 1

_SHOWN = 8

Verdict: TypeAlias = Literal["conforms", "violation", "crash", "inconclusive", "unsupported"]

EXIT_CODES: dict[Verdict, int] = {
    "conforms": 0,
    "violation": 1,
    "crash": 1,
    "inconclusive": 3,
    "unsupported": 3,
}


@dataclass(frozen=True)
class Culprit:
    name: str
    op_type: str
    outputs: tuple[str, ...]
    """They identify a node that has no name."""
    inside: tuple[str, ...] = ()
    """The calls, branches and loops around it, outermost first."""
    together_with: tuple[str, ...] = ()
    """The other nodes without which the fault does not show."""

    def __str__(self) -> str:
        label = repr(self.name) if self.name else f"making {', '.join(map(repr, self.outputs))}"
        return f"{self.op_type} {label}"


@dataclass(frozen=True)
class NodeError:
    name: str
    outputs: tuple[str, ...]
    inside: tuple[str, ...]
    ratio: float
    """The node's largest error over what is allowed: 0 if correctly rounded, above 1 if wrong."""


@dataclass(frozen=True)
class Report:
    verdict: Verdict
    reason: str = ""
    subject: str = ""
    """The backend, the optimiser or the file that was checked."""
    version: str | None = None
    profile: str = "default"
    precision: str | None = None
    end_to_end: Verdict | None = None
    """The verdict on the model's outputs alone."""
    nodes_judged: int | None = None
    nodes_total: int | None = None
    node: Culprit | None = None
    output: str | None = None
    element: Element | None = None
    """The worst element of `output`."""
    rule: str | None = None
    reproducer: Path | None = None
    reproducer_nodes: int | None = None
    reproducer_holds: str | None = None
    """Which of the real weights and inputs the reproducer holds, in words."""
    errors: tuple[NodeError, ...] = ()
    """With `measure`, for each node that could be judged."""
    on_cpu: tuple[Culprit, ...] = ()
    """The nodes that the provider under test left to the CPU."""
    failure: Kind | None = None
    """Why there were no results."""

    @property
    def operators_on_cpu(self) -> set[str]:
        return {node.op_type for node in self.on_cpu}

    def citing(self, judgement: Judgement) -> "Report":
        return replace(
            self, reason=judgement.reason, output=judgement.output, element=judgement.element
        )

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **_plain(asdict(self))}

    def lines(self) -> list[tuple[str, str]]:
        """Labelled lines for a person, the verdict first."""
        subject = " ".join(filter(None, (self.subject, self.version)))
        lines: list[tuple[str, str]] = [
            (self.verdict, f"{subject}: {self.reason}" if self.reason else subject)
        ]
        if node := self.node:
            lines.append(("node", str(node)))
            lines += [("inside", place) for place in node.inside]
            lines += [("only with", ", ".join(node.together_with))] if node.together_with else []
        if self.output is not None:
            index = list(self.element.index) if self.element else ""
            lines.append(("value", f"{self.output!r} {index}".rstrip()))
        if element := self.element:
            lines += [("got", _show(element.got)), ("expected", _show(element.expected))]
            if element.low != element.high and element.low == element.low:
                lines.append(("allowed", f"{_show(element.low)} to {_show(element.high)}"))
            if math.isfinite(element.score):
                lines.append(("error", f"{element.score:,.0f} times the spread of legal runs"))
        if self.rule:
            lines.append(("rule", self.rule))
        if self.end_to_end not in (None, self.verdict):
            lines.append(("end to end", str(self.end_to_end)))
        if self.nodes_total and self.verdict not in ("violation", "crash"):
            lines.append(("nodes", f"{self.nodes_judged} of {self.nodes_total} judged, none wrong"))
        if self.on_cpu:
            more = f" and {len(self.on_cpu) - _SHOWN} more" if len(self.on_cpu) > _SHOWN else ""
            lines.append(("on the CPU", ", ".join(map(str, self.on_cpu[:_SHOWN])) + more))
        if self.reproducer:
            lines.append(("reproducer", f"{self.reproducer} ({self.reproducer_nodes} node(s))"))
        if self.reproducer_holds:
            lines.append(("it holds", self.reproducer_holds))
        return [(label, printable(text)) for label, text in lines]

    def __str__(self) -> str:
        return "\n".join(f"{label:<13}{text}" for label, text in self.lines())


def _show(value: Any) -> str:
    return f"{value:.9g}" if isinstance(value, float) else repr(value)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings that `float` reads."""
    match value:
        case dict():
            return {key: _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case float() if not math.isfinite(value):
            return str(value)
        case Path() | complex():
            return str(value)
    return value
