"""What a comparison found, as data and as text. `docs/comparing.md` describes the JSON form."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, TypeAlias

from refgraph.errors import printable

FORMAT = 1

_SHOWN_CAUSES, _SHOWN_OUTPUTS = 8, 3

Verdict: TypeAlias = Literal["measured", "within", "exceeds", "overflow", "broken"]


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    measure: Literal["norm", "share", "shape", "failed"]
    """The relative 2-norm, or the share of elements that differ. The error is infinite if the
    shapes differ or B's run fails."""
    cosine: float | None = None
    largest: float | None = None
    """The largest absolute difference."""
    rows: int = 0
    same_top: int = 0
    """The rows, along the last axis, whose largest element is in the same place."""
    not_finite: int = 0
    """The elements that are finite in A and not in B."""
    ignored: int = 0
    """The elements that are not finite in A."""

    def __str__(self) -> str:
        if self.measure in ("shape", "failed"):
            return f"{self.name!r} has {'another shape' if self.measure == 'shape' else 'no value'}"
        if self.measure == "share":
            return f"{self.name!r}: {percent(self.error)} of the elements differ"
        facts = [percent(self.error), f"largest difference {self.largest:.3g}"]
        if self.not_finite:
            facts = [f"{self.not_finite:,} elements are infinite or NaN"]
        elif self.cosine is not None:
            facts.insert(1, f"cosine {self.cosine:.6f}")
        if self.rows:
            facts.append(f"same top class in {self.same_top:,} of {self.rows:,}")
        return f"{self.name!r}: {', '.join(facts)}"


@dataclass(frozen=True)
class Reason:
    kind: str
    text: str


@dataclass(frozen=True)
class Place:
    """A node of A."""

    name: str
    op_type: str
    outputs: tuple[str, ...]
    """They identify a node that has no name."""

    @property
    def label(self) -> str:
        return f"{self.op_type} {self.name or f'making {self.outputs[0]}'}"


@dataclass(frozen=True)
class Cause(Place):
    effect: float
    """The error of the outputs when only this stretch is converted."""
    local: float
    """The error of its result when it reads A's values."""
    inherited: float
    """The error of its inputs in B."""
    why: tuple[Reason, ...]
    together_with: tuple[str, ...] = ()
    """The other nodes of A in its stretch."""


@dataclass(frozen=True)
class Overflow(Place):
    value: float
    """The largest magnitude."""
    dtype: str
    limit: float
    reaches_output: bool
    in_b: str = ""
    """Where it happens, if that is in a constant, or in a cast that A does not have."""

    def __str__(self) -> str:
        if self.in_b:
            return f"at {self.label}, B's {self.in_b} gets {amount(self.value)}"
        return f"{self.label} gives {amount(self.value)}"


@dataclass(frozen=True)
class Point(Place):
    error: float
    """Of the node's result in B, with all that it inherits."""


@dataclass(frozen=True)
class Comparison:
    error: float
    """The largest over the outputs and the samples."""
    outputs: tuple[OutputError, ...]
    causes: tuple[Cause, ...] = ()
    overflows: tuple[Overflow, ...] = ()
    near_overflows: tuple[Overflow, ...] = ()
    within: float | None = None
    keep: tuple[str, ...] | None = None
    keep_error: float | None = None
    """The error of the mixed model that has the nodes in `keep` from A."""
    precision: str | None = None
    sample_errors: tuple[float, ...] = ()
    sample_names: tuple[str, ...] = ()
    """Their files, if they came from a folder."""
    depth: tuple[Point, ...] = ()
    """The paired float values, in A's order, on the worst sample."""
    unranked: int = 0
    """The stretches that were only measured in groups."""
    unranked_effect: float = 0.0
    """The largest effect of such a group."""
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> Verdict:
        if any(one.reaches_output for one in self.overflows):
            return "overflow"
        if any(one.not_finite or one.measure == "failed" for one in self.outputs):
            return "broken"
        if self.within is None:
            return "measured"
        return "within" if self.error <= self.within else "exceeds"

    @property
    def ok(self) -> bool:
        """Whether the command exits with 0."""
        return self.verdict in ("measured", "within")

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self)
        if self.within is None:
            del fields["keep"], fields["keep_error"]
        # JSON has no NaN or infinity, so they become the strings that `float` reads.
        plain = json.loads(json.dumps(fields), parse_constant=lambda text: str(float(text)))
        return {"format": FORMAT, "verdict": self.verdict, **plain}

    def summary(self) -> list[tuple[str, str]]:
        """Labelled lines for a person, the verdict first."""
        error = f"error {percent(self.error)}"
        if self.precision:
            error += f", predicted for {self.precision}"
        if len(self.sample_errors) > 1:
            at = self.sample_errors.index(self.error)
            worst = self.sample_names[at] if self.sample_names else f"sample {at + 1}"
            error += f", on {worst}, the worst of {len(self.sample_errors)}"
        if self.within is not None:
            error += f"; the bound is {percent(self.within)}"
        outputs = sorted(self.outputs, key=lambda one: -one.error)
        reaching = [one for one in self.overflows if one.reaches_output]
        harmless = [one for one in self.overflows if not one.reaches_output]
        lines = [
            (self.verdict, error),
            *_listed("output", list(map(str, outputs))),
            *_ranges("overflow", reaching, "past {}; it reaches an output"),
            *_ranges("harmless", harmless, "past {}; it reaches no output"),
            *_ranges("near limit", self.near_overflows, "close to {}"),
            *(("note", note) for note in self.notes),
        ]
        return [(label, printable(text)) for label, text in lines]

    def table(self) -> list[str]:
        """The worst causes, each with its reasons on the lines below."""
        if not (shown := [one for one in self.causes[:_SHOWN_CAUSES] if one.effect]):
            return []
        lines = [f"{'effect':>8}{'own':>9}{'inherited':>11}  node"]
        for at, one in enumerate(shown):
            figures = f"{percent(one.effect):>8}{percent(one.local):>9}{percent(one.inherited):>11}"
            lines.append(f"{figures}  {one.label}")
            lines += [f"{'':32}{reason.text}" for reason in one.why[: 2 if at < 3 else 1]]
        if rest := len(self.causes) - len(shown) + self.unranked:
            effects = (one.effect for one in self.causes[len(shown) :])
            most = percent(max(self.unranked_effect, *effects, 0))
            lines.append(f"{'≤ ' + most:>8}{'':22}each of {rest:,} more")
        return list(map(printable, lines))

    def advice(self) -> list[str]:
        """The list is a Python literal, to paste as `nodes_to_exclude` or `node_block_list`."""
        if not self.keep or self.keep_error is None:
            return []
        count = f"{len(self.keep)} node{'s' * (len(self.keep) > 1)}"
        return [
            f"With {count} left unconverted, the error is {percent(self.keep_error)}:",
            f"keep = {list(self.keep)!r}",
        ]

    def with_samples(self, names: Sequence[str]) -> "Comparison":
        return replace(self, sample_names=tuple(names))

    def __str__(self) -> str:
        summary = [f"{label:<13}{text}" for label, text in self.summary()]
        parts = summary, self.table(), self.advice()
        return "\n\n".join("\n".join(part) for part in parts if part)


def percent(share: float) -> str:
    if not math.isfinite(share):
        return "infinite"
    if share >= 9.995:
        return f"{share:,.0f}×" if share < 1e4 else f"{share:.0e}×"
    return f"{share * 100:.{3 if share >= 0.01 else 2}g}%" if share else "0"


def amount(x: float) -> str:
    return f"{x:,.0f}" if x < 1e9 else f"{x:.3g}"


def _ranges(label: str, found: Sequence[Overflow], outcome: str) -> list[tuple[str, str]]:
    """The first in full, and of the others the largest."""
    if not found:
        return []
    first, *others = found
    limit = f"{first.dtype}'s {amount(first.limit)}"
    lines = [(label, f"{first}, {outcome.format(limit)}")]
    if others:
        largest = max(others, key=lambda one: one.value)
        among = f"{len(others)} more; at most, " if len(others) > 1 else ""
        lines.append(("", f"{among}{largest}"))
    return lines


def _listed(label: str, texts: list[str]) -> list[tuple[str, str]]:
    more = [f"and {len(texts) - _SHOWN_OUTPUTS} more"] if len(texts) > _SHOWN_OUTPUTS + 1 else []
    texts = texts[:_SHOWN_OUTPUTS] + more if more else texts
    return [("" if at else label, text) for at, text in enumerate(texts)]
