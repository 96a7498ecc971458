"""What a check found, as data. The JSON form is described in `docs/checking.md`."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from refgraph.backends.failure import Kind
from refgraph.errors import printable
from refgraph.oracle import Element, Error, Judgement, OpenQuestion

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
    module: str | None = None
    source: str | None = None
    """The module and the `file:line` that made it, where the model records them."""

    def __str__(self) -> str:
        return _label(self)


@dataclass(frozen=True)
class Unjudged:
    name: str
    op_type: str
    outputs: tuple[str, ...]
    inside: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return _label(self)


def _label(node: Culprit | Unjudged) -> str:
    label = repr(node.name) if node.name else f"making {', '.join(map(repr, node.outputs))}"
    return f"{node.op_type} {label}"


@dataclass(frozen=True)
class KnownFault:
    entry: str
    node: Culprit | None
    input: str | None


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
    accumulate: str | None = None
    input: str | None = None
    """Of several inputs, the one that found the fault, or else that gave the verdict."""
    inputs_tried: tuple[str, ...] = ()
    feeds: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    """That input itself. It is not in the JSON."""
    ratio: float | None = None
    """How far outside `output` is: its error as a multiple of the allowed error."""
    error: Error | None = None
    """That of the model's outputs, or of the node's results if only those are wrong."""
    outputs_affected: bool | None = None
    conforms_with: str | None = None
    """The option, such as `--precision tf32`, under which a violation would be none."""
    also_wrong: tuple[Culprit, ...] = ()
    sensitivity: float | None = None
    """The smallest uniform relative error of the outputs that would have been a violation."""
    open_questions: tuple[OpenQuestion, ...] = ()
    unjudged: tuple[Unjudged, ...] = ()
    outputs_only: str | None = None
    """Why no node was looked at, if the backend is the cause."""
    known: tuple[KnownFault, ...] = ()
    """The faults that entries of a known-failures file excuse."""
    is_known: bool = False
    """The fault that this report describes is one of those, and there is no other."""
    see_also: tuple[str, ...] = ()
    """Sentences that point to `compare`: for a conversion, and for an overflow."""
    at_fault: Literal["exporter", "runtime", "both"] | None = None
    """For PyTorch code that was exported to ONNX."""
    at_fault_since: str | None = None

    @property
    def operators_on_cpu(self) -> set[str]:
        return {node.op_type for node in self.on_cpu}

    def citing(self, judgement: Judgement) -> "Report":
        report = replace(self, reason=judgement.reason, output=judgement.output)
        return replace(report, element=judgement.element, ratio=judgement.ratio)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, feeds=None))
        del fields["feeds"]
        return {"format": FORMAT, **_plain(fields)}

    def lines(self) -> list[tuple[str, str]]:
        """Labelled lines for a person, the verdict first."""
        subject = " ".join(filter(None, (self.subject, self.version)))
        first = self.verdict, f"{subject}: {self.reason}" if self.reason else subject
        others = (*self._fault_lines(), *self._power_lines(), *self._finding_lines())
        return [(label, printable(text)) for label, text in (first, *others) if text is not None]

    def _fault_lines(self) -> Iterator[tuple[str, str | None]]:
        if self.at_fault:
            who = (
                "the exporter and the runtime"
                if self.at_fault == "both"
                else f"the {self.at_fault}"
            )
            yield "at fault", f"{who}: {self.at_fault_since}"
        if node := self.node:
            yield "node", str(node)
            yield from (("inside", place) for place in node.inside)
            yield "module", node.module or None
            yield "source", node.source or None
            yield "only with", ", ".join(node.together_with) or None
        if self.output is not None:
            index = list(self.element.index) if self.element else ""
            yield "value", f"{self.output!r} {index}".rstrip()
        if element := self.element:
            yield from (("got", _show(element.got)), ("expected", _show(element.expected)))
            if element.low != element.high and element.low == element.low:
                word = "or" if element.is_in_a_gap else "to"
                yield "allowed", f"{_show(element.low)} {word} {_show(element.high)}"
        if self.ratio and math.isfinite(self.ratio):
            yield "error", f"{self.ratio:,.{int(self.ratio < 10)}f} times what is allowed"
        yield "rule", self.rule
        if self.verdict in ("violation", "crash"):
            yield "input", self.input
        if self.outputs_affected and (error := self.error) and error.outside:
            sizes = f"by up to {error.absolute:.2g} (relative {error.relative:.2g})"
            yield "outputs", f"{100 * error.outside:.3g}% of the elements are outside, {sizes}"
        if self.end_to_end not in (None, self.verdict):
            yield "end to end", str(self.end_to_end)
        yield "also wrong", _listed(self.also_wrong) or None
        if self.conforms_with:
            yield "precision", f"it would conform with {self.conforms_with}"

    def _power_lines(self) -> Iterator[tuple[str, str | None]]:
        yield "nodes", self.outputs_only
        if self.nodes_total and self.verdict not in ("violation", "crash"):
            yield "nodes", f"{self.nodes_judged} of {self.nodes_total} judged, none wrong"
        by_reason, on_cpu = defaultdict(list), {node.outputs for node in self.on_cpu}
        for node in (node for node in self.unjudged if node.outputs not in on_cpu):
            by_reason[node.reason].append(node)
        for reason, nodes in list(by_reason.items())[:_SHOWN]:
            yield "not judged", f"{_listed(nodes, 2)}: {reason}"
        yield "on the CPU", _listed(self.on_cpu) or None
        if self.verdict == "conforms" and self.sensitivity and self.sensitivity < 1:
            yield "sensitivity", f"a relative error of {self.sensitivity:.1g} would have shown"
        for one in self.open_questions:
            yield (
                "left open",
                f"{one.op_type} {one.node!r}: ".replace(" '':", ":") + one.question,
            )
            yield from (("answer here", one.answer), ("other answer", one.other))

    def _finding_lines(self) -> Iterator[tuple[str, str | None]]:
        yield from (("see also", text) for text in self.see_also)
        if self.reproducer:
            yield "reproducer", f"{self.reproducer} ({self.reproducer_nodes} node(s))"
        yield "it holds", self.reproducer_holds

    def __str__(self) -> str:
        return "\n".join(f"{label:<13}{text}" for label, text in self.lines())


def _listed(nodes: Sequence[object], most: int = _SHOWN) -> str:
    more = f" and {len(nodes) - most} more" if len(nodes) > most else ""
    return ", ".join(map(str, nodes[:most])) + more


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
