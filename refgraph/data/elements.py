"""The elements of generated arrays: mostly moderate, and on request at a boundary."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

T = TypeVar("T")


class Draws(Protocol):
    """Where the decisions come from: a seed, or Hypothesis."""

    def units(self, count: int) -> Array:
        """Floats in [0, 1)."""

    def chance(self, probability: float) -> bool: ...

    def choice(self, options: Sequence[T]) -> T: ...


class Interval(NamedTuple):
    """The numbers that suit an operand. Both ends are included."""

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    ties: bool = False
    """Few distinct values, so that equal ones meet."""

    def holds(self, array: Array) -> bool:
        if self == ANY or dtypes.TABLE[array.dtype].kind in ("string", "complex", "bool"):
            return not self.ties
        x = array.astype(np.float64)
        inside = (x >= self.low) & (x <= self.high)
        return not self.ties and bool((inside & (abs(x) >= _GAP) if self.nonzero else inside).all())


ANY = Interval()
POSITIVE = Interval(0.1)
NONZERO = Interval(nonzero=True)
MODERATE = Interval(-4, 4)
UNIT = Interval(-0.95, 0.95)
TIES = Interval(ties=True)

FLAVOURS = ("plain",) * 11 + ("halves",) * 4 + ("small", "small", "large", "negative", "large")
BOUNDARY_FLAVOURS = ("zeros", "not finite", "not finite", "huge", "huge", "extreme")

_GAP = 0.1
_WORDS = np.array(["a", "", "b", "a", "Hello", "b c a", " é ü", "42", "-1.5", "A,b"], object)
_SCALES = {"small": 0.01, "large": 30.0, "huge": 300.0}


def draw_array(
    source: Draws,
    dtype: DType,
    shape: Sequence[int],
    domain: Interval = ANY,
    flavour: str = "plain",
) -> Array:
    """A flavour has its say only as far as the domain lets it."""
    count = math.prod(shape)
    units = source.units(count)
    values: Array
    match dtypes.TABLE[dtype].kind:
        case "bool":
            values = units >= 0.5
        case "string":
            values = _picked(_WORDS, units)
        case "complex":
            values = _around_zero(units) + 1j * _around_zero(source.units(count))
        case "float":
            values = _floats(units, domain, flavour)
            values = np.abs(values) + _GAP if dtypes.bounds(dtype)[0] > 0 else values
        case _:
            values = _integers(units, dtype, domain, flavour)
    if flavour in BOUNDARY_FLAVOURS and domain[:2] == ANY[:2]:
        special = _boundaries(dtype, flavour, domain.nonzero)
        if len(special):
            values = values.astype(special.dtype)
            chosen = source.units(count) >= (0.5 if count > 2 else 0.2)
            values[chosen] = _picked(special, source.units(count))[chosen]
    with np.errstate(all="ignore"):
        return values.astype(dtype).reshape(shape)


def nearly(source: Draws, x: float) -> float:
    """A number that a careless comparison takes for `x`."""
    if x == 0:
        return source.choice([1e-10, 1e-7, 1e-5, 1e-3, -1e-9, -0.0])
    return x * (1 + source.choice([9e-6, 9e-5, 9e-4, 5e-4, 0.01, 0.04]) * source.choice([1, -1]))


def _picked(table: Array, units: Array) -> Array:
    return table[(units * len(table)).astype(np.intp)]


def _around_zero(units: Array) -> Array:
    return ((units + 0.5) % 1 - 0.5) * 6.1


def _floats(units: Array, domain: Interval, flavour: str) -> Array:
    if domain.low > -math.inf:
        high = domain.low + 3 if domain.high == math.inf else domain.high
        return domain.low + units * (high - domain.low)
    values = _around_zero(units) * _SCALES.get(flavour, 1)
    if domain.ties or flavour == "halves":
        values = np.round(_around_zero(units) * (1 if domain.ties else 2)) / 2 + 0.0
    elif flavour == "negative":
        values = -np.abs(values) - _GAP
    return values + np.copysign(0.5, values) if domain.nonzero else values


def _integers(units: Array, dtype: DType, domain: Interval, flavour: str) -> Array:
    least, most = dtypes.bounds(dtype)
    reach = 2 if domain.ties else 100 if flavour == "large" and most > 2**15 else 9
    low = max(least, -reach if domain.low == -math.inf else math.ceil(domain.low))
    high = min(most, max(low, 0) + reach if domain.high == math.inf else math.floor(domain.high))
    count = max(high - low + 1, 1)
    # Turned so that the least unit gives the number nearest to zero.
    values: Array = low + ((units * count).astype(np.int64) + max(-low, 0)) % count
    return np.where(values == 0, 1, values) if domain.nonzero else values


@cache
def _boundaries(dtype: DType, flavour: str, nonzero: bool) -> Array:
    found: list[Any] = []
    if dtypes.is_float(dtype):
        most, tiny = dtypes.bounds(dtype)[1], dtypes.smallest_normal(dtype)
        found = {
            "zeros": [0.0, -0.0, -0.0, 1.0, -1.0, 1e-12, 1e-7],
            "not finite": [math.nan, math.inf, -math.inf, math.nan, 0.0, -0.0],
            "huge": [],
            "extreme": [most, -most, tiny, -tiny, most**0.6, 2.0**24, 2.0**31, 65520.0, 1e-20],
        }[flavour]
        return np.array(found, np.float64)
    if dtypes.is_integer(dtype):
        least, most = dtypes.bounds(dtype)
        # Just past what a narrower integer, a float32 or a float64 holds, with room left to add.
        powers = [power for power in (4, 7, 8, 12, 24, 25, 31, 32, 53, 54) if 2**power < most // 4]
        recent = [*powers[-2:], *powers[-4:]] if flavour == "huge" else powers[-7:]
        found = [sign * (2**power + odd) for power in recent for odd in (1, 3) for sign in (1, -1)]
        found = {"zeros": [0, 1, -1], "extreme": [most, least, most - 1, least + 1]}.get(
            flavour, found
        )
        found = [x for x in found if least <= x <= most and (x or not nonzero)]
    return np.array(found, np.uint64 if dtype == dtypes.UINT64 else np.int64)
