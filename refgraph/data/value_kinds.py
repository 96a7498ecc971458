"""The kinds of values, other than ordinary ones, that a check tries. Each brings out some faults.

An array is filled by quarters, so that whole rows are of one kind: a kernel may go wrong only when
all that it reduces is negative, tiny or zero.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.random import Generator

from refgraph.data.index_ranges import Role
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

Floats: TypeAlias = Callable[[Generator, int, DType], Array]
Integers: TypeAlias = Callable[[Generator, int, int, int], Array]
"""Takes the count, and the least and the greatest value that may be drawn."""

_NARROWER = (2**64, 2**55, 2**29, 2**14, 2**6, 9, 3)
"""Bounds on an integer's size, tried in turn until the graph's result is defined."""


class Kind(NamedTuple):
    name: str
    floats: Floats
    integers: Integers | None = None
    """None if integers and truths stay ordinary."""

    def arrays(self, ordinary: Array, role: Role, random: Generator) -> Iterator[Array]:
        """Arrays to take the place of an ordinary one, the boldest first."""
        dtype, count = ordinary.dtype, ordinary.size
        options: list[Array] = []
        if dtypes.is_float(dtype) and dtypes.bounds(dtype)[0] < 0:
            options = [self.floats(random, count, dtype)]
        elif self.integers and dtype == dtypes.BOOL:
            # A lone truth is the other one, so that each branch is taken.
            options = [~ordinary if count == 1 else self.integers(random, count, 0, 1)]
        elif self.integers and dtypes.is_integer(dtype):
            options = list(self._whole_numbers(self.integers, random, count, dtype, role))
        for values in options:
            with np.errstate(all="ignore"):
                yield values.astype(dtype).reshape(ordinary.shape)

    @staticmethod
    def _whole_numbers(
        draw: Integers, random: Generator, count: int, dtype: DType, role: Role
    ) -> Iterator[Array]:
        least, most = map(int, dtypes.bounds(dtype))
        if role.bounds:
            least, most = max(least, -min(role.bounds)), min(most, min(role.bounds) - 1)
        ranges = [(max(least, -reach), min(most, reach)) for reach in _NARROWER]
        ranges += [(0, high) for _, high in ranges[:: len(ranges) - 1]]
        for low, high in dict.fromkeys(x for x in ranges if x[0] < x[1]):
            yield (values := draw(random, count, low, high))
            if role.other and not values.all():
                yield np.where(values == 0, 1, values)  # it may be a divisor


def _quarters(*parts: Array) -> Array:
    count = len(parts[0])
    return np.choose(np.arange(count) * 4 // max(count, 1), parts)


def _wide_floats(random: Generator, count: int, dtype: DType) -> Array:
    """Large enough that `exp` overflows, and far enough from the type's end that products fit."""
    x, most = random.standard_normal(count), dtypes.bounds(dtype)[1]
    large = 1000 if dtype == dtypes.FLOAT64 else 100 if most > 1e9 else min(40, most / 4)
    larger = large * (30 if most > 1e9 else 1)
    return np.clip(_quarters(x * large, x * larger, x / 1000, -(abs(x) + 1) * large), -most, most)


def _tied_floats(random: Generator, count: int, dtype: DType) -> Array:
    """Halves, at which rounding has to choose, and so few of them that the largest are equal."""
    halves = random.integers(-5, 6, count) / 2
    halves[:1] = 2.5
    return _quarters(halves, halves, halves, -abs(halves) - 0.5)


def _special_floats(random: Generator, count: int, dtype: DType) -> Array:
    picked = random.choice([0.0, -0.0, 1.0, -1.0, 2.0, -2.0], count)
    return _quarters(np.zeros(count), picked, picked, random.standard_normal(count))


def _with_nan(random: Generator, count: int, dtype: DType) -> Array:
    """Most rows stay finite, since a sum that holds a NaN hides its other terms."""
    x = random.standard_normal(count)
    return _quarters(np.where(np.arange(count) % 3, x, np.nan), x, x, x)


def _with_infinities(random: Generator, count: int, dtype: DType) -> Array:
    x, place = random.standard_normal(count), np.arange(count) % 3
    masked = np.where(place == 1, -np.inf, x)  # as attention's scores are
    return _quarters(np.choose(place, [np.inf, -np.inf, x]), masked, x, x)


def _positive_floats(random: Generator, count: int, dtype: DType) -> Array:
    return random.uniform(0.1, 1, count)


def _wide_integers(random: Generator, count: int, low: int, high: int) -> Array:
    """Over the whole range, and for a wide type also of every length."""
    x: Array = random.integers(low, high, count, np.int64 if low else np.uint64, endpoint=True)
    bits = high.bit_length()
    shorter = x >> random.integers(0, bits, count).astype(x.dtype) if bits > 16 else x
    return _quarters(x, x, shorter, shorter)


def _tied_integers(random: Generator, count: int, low: int, high: int) -> Array:
    return random.integers(max(low, -7), min(high, 7), count, endpoint=True)


def _special_integers(random: Generator, count: int, low: int, high: int) -> Array:
    ends = np.array([high, low, 0, 1, max(low, -1)], np.int64 if low else np.uint64).clip(low, high)
    picked = random.choice(ends, count)
    return _quarters(np.full(count, ends[0]), picked, picked, picked)


WIDE = Kind("wide values", _wide_floats, _wide_integers)
TIES = Kind("ties", _tied_floats, _tied_integers)
SPECIAL = Kind("special values", _special_floats, _special_integers)
NOT_FINITE = Kind("NaN", _with_nan), Kind("infinities", _with_infinities)
POSITIVE = Kind("positive values", _positive_floats)
