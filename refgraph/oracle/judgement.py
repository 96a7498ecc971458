"""What the oracle says about a set of results."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, TypeAlias

Verdict: TypeAlias = Literal["conforms", "violation", "inconclusive"]


class Doubt(StrEnum):
    """Why a judgement is inconclusive."""

    UNDEFINED = "undefined"
    """The run has no result, or met something for which any value is legal."""
    RANDOM = "random"
    """It depends on a draw, and has passed all that can be checked."""
    UNORDERED = "unordered"
    """It depends on elements that may come in any order, and has passed all that can be checked."""
    ILL_CONDITIONED = "ill-conditioned"
    NO_POWER = "no power"
    """A gross error would have passed too."""
    SHAPES = "shapes"
    """It is outside, but legal runs differ in its shape."""
    NO_RESULTS = "no results"


@dataclass(frozen=True)
class Element:
    """One element of a result, against what is allowed for it."""

    index: tuple[int, ...]
    got: Any
    expected: Any
    low: Any
    high: Any
    score: float
    """Its error in spreads; infinite if nothing but the values that runs gave would do."""
    item: int = 0
    """Which tensor it is in, if the result is a sequence."""

    @property
    def is_in_a_gap(self) -> bool:
        """Whether it lies between two allowed values, where rounding makes the result jump."""
        return isinstance(self.low, int | float) and bool(self.low < self.got < self.high)

    @property
    def ratio(self) -> float:
        """How far outside it is: its distance from the middle of the allowed range, as a multiple
        of the range's half width. It is infinite if only certain values are allowed."""
        if not math.isfinite(self.score) or not -math.inf < self.low < self.high < math.inf:
            return math.inf
        return float(abs((self.got - self.low) + (self.got - self.high)) / (self.high - self.low))


@dataclass(frozen=True)
class Error:
    """The largest errors against the reference; infinite where only one of the two is finite."""

    absolute: float = 0
    relative: float = 0
    outside: float = 0
    """The share of the elements that are outside their allowed range."""


@dataclass(frozen=True)
class OpenQuestion:
    """A question that ONNX leaves open, and on whose answer a result depends."""

    op_type: str
    node: str
    question: str
    answer: str
    """The one that the result takes."""
    other: str


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""
    output: str | None = None
    """The name of the result that decided it."""
    element: Element | None = None
    undefined: bool = False
    """The run has no result, or met something undefined, so a backend may also fail on it."""
    doubt: Doubt | None = None
    ratio: float | None = None
    """For a violation, the error as a multiple of the allowed error."""
    error: Error | None = None
    sensitivity: float | None = None
    """An estimate of the smallest uniform relative error that would have been a violation."""
    open_questions: tuple[OpenQuestion, ...] = ()


def violation(
    reason: str, output: str | None = None, element: Element | None = None, ratio: float = math.inf
) -> Judgement:
    ratio = element.ratio if element else ratio
    return Judgement("violation", reason, output, element, ratio=ratio)


def inconclusive(doubt: Doubt, reason: str, output: str | None = None) -> Judgement:
    return Judgement("inconclusive", reason, output, doubt=doubt)
