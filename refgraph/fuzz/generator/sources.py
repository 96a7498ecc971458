"""Where decisions come from: a seed, or for the values of inputs also Hypothesis.

The least answer to each draw is the simplest, which is what lets Hypothesis shrink those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

import numpy as np
from hypothesis import strategies as st

from refgraph.ir.dtypes import Array

T = TypeVar("T")

_STRIDE = 1_000_003
"""A prime, so that consecutive seeds visit every entry of a shorter list, and far apart."""

_MOST_SHRUNK = 16
"""Hypothesis draws this many elements one by one. For more, it draws a seed."""


_FEW = 16
_BELOW = {count: st.integers(0, count - 1) for count in range(1, _FEW + 1)}
_TWO_BYTES = st.binary(min_size=2, max_size=2)


class Source(ABC):
    @abstractmethod
    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""

    @abstractmethod
    def units(self, count: int) -> Array:
        """Floats in [0, 1)."""

    def turn(self, options: Sequence[T]) -> T | None:
        """The option whose turn it is, if this source is one of a series."""
        return None

    def chance(self, probability: float) -> bool:
        return self.integer(0, 99) >= 100 - 100 * probability

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def early(self, options: Sequence[T]) -> T:
        """A choice that favours the first options."""
        last = len(options) - 1
        return options[min(self.integer(0, last), self.integer(0, last))]

    def maybe(self, value: T, probability: float = 0.5) -> T | None:
        return value if self.chance(probability) else None

    def sample(self, options: Sequence[T], count: int) -> list[T]:
        """Distinct options, in any order."""
        left = list(options)
        return [left.pop(self.integer(0, len(left) - 1)) for _ in range(count)]

    def shuffled(self, options: Sequence[T]) -> list[T]:
        return self.sample(options, len(options))


class Seeded(Source):
    def __init__(self, seed: int) -> None:
        self._seed, self._random = seed, Random(seed).random
        self._bulk = np.random.default_rng(seed)

    def integer(self, low: int, high: int) -> int:
        return low + int(self._random() * (high - low + 1))

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def units(self, count: int) -> Array:
        return self._bulk.random(count)

    def turn(self, options: Sequence[T]) -> T | None:
        return options[self._seed * _STRIDE % len(options)] if options else None


class Drawn(Source):
    def __init__(self, draw: Callable[[st.SearchStrategy[Any]], Any]) -> None:
        self._draw = draw

    def integer(self, low: int, high: int) -> int:
        if high - low < _FEW:
            return low if low == high else low + int(self._draw(_BELOW[high - low + 1]))
        # Hypothesis favours the low end of a wide range of integers, but no value of a byte.
        return low + int.from_bytes(self._draw(_TWO_BYTES)) * (high - low + 1) // 2**16

    def units(self, count: int) -> Array:
        if count > _MOST_SHRUNK:
            return np.random.default_rng(self.integer(0, 2**16 - 1)).random(count)
        drawn = self._draw(st.binary(min_size=2 * count, max_size=2 * count))
        return np.asarray(np.frombuffer(drawn, ">u2") / 2**16)
