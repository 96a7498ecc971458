"""What the runs so far say about one tensor, beside the value that a backend gave for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor

THRESHOLD = 8
"""How many spreads a result may be from the exact one. Correct runtimes score below 1."""

POOLING = 4
"""How far an element's spread may be raised toward its row's. More would hide a fault in small
values that stand beside large ones."""


@dataclass(frozen=True)
class Element:
    """One element of a result, against what is allowed for it."""

    index: tuple[int, ...]
    got: Any
    expected: Any
    low: Any
    high: Any
    score: float
    """Its error in spreads; infinite if nothing but the listed values would do."""
    item: int = 0
    """Which tensor it is in, if the result is a sequence."""


class Envelope:
    def __init__(self, got: Array, centre: Tensor, *, pool: bool, signed_zeros: bool) -> None:
        self._got, self._signed_zeros = got, signed_zeros
        self._pool = pool and dtypes.is_float(got.dtype) and got.ndim > 0
        self._expected = rounded(centre).array
        self._matched = self._matches(centre)
        self._numeric = dtypes.is_float(got.dtype) or dtypes.is_integer(got.dtype)
        if self._numeric:
            self._centre = centre.array
            self._low = self._high = _finite(self._offset(centre.array))
            self._varied = np.zeros(got.shape, bool)  # more than two values were seen
            self._squares: dict[float, tuple[Array, int]] = {}  # by the runs' width

    def add(self, sample: Tensor, width: float) -> None:
        self._matched = self._matched | self._matches(sample)
        if not self._numeric:
            return
        offset = _finite(self._offset(sample.array))
        new = (offset != self._low) & (offset != self._high) & ~np.isnan(offset)
        self._varied = self._varied | (new & (self._low < self._high))
        self._low, self._high = np.fmin(self._low, offset), np.fmax(self._high, offset)
        # Relative to the size of the values, so that the squares of float64s cannot overflow.
        square = np.nan_to_num(offset / width / self._scale()) ** 2
        total, count = self._squares.get(width, (np.zeros(()), 0))
        self._squares[width] = total + square, count + 1

    def worst(self) -> Element | None:
        """The element that is furthest outside what is allowed, if any is outside."""
        if self._matched.all():
            return None
        if not self._numeric:
            index = _position(~self._matched)
            expected = self._expected.item(index)
            return Element(index, self._got.item(index), expected, expected, expected, np.inf)
        error, spread = self._offset(self._got), self._spread()
        low = np.fmin(self._low, np.where(spread > 0, -THRESHOLD * spread, np.nan))
        high = np.fmax(self._high, np.where(spread > 0, THRESHOLD * spread, np.nan))
        outside = ~self._matched & ~(self._varied & (low <= error) & (error <= high))
        if not outside.any():
            return None
        scores = np.where(spread > 0, np.nan_to_num(np.abs(error) / spread, nan=np.inf), np.inf)
        index = _position(np.where(outside, scores, -1))
        expected = self._expected.item(index)
        origin = self._origin().item(index)
        kind = float if dtypes.is_float(self._got.dtype) else int
        least, most = (
            expected if np.isnan(end[index]) else origin + kind(end[index]) for end in (low, high)
        )
        return Element(index, self._got.item(index), expected, least, most, float(scores[index]))

    def is_vague(self) -> bool:
        """Whether so much is allowed that most elements could be anything of their size."""
        if not self._numeric or not self._varied.any():
            return False
        sizes = np.abs(self._origin().astype(np.float64))
        typical = np.maximum(sizes, np.median(sizes))
        return bool(np.mean(self._varied & (THRESHOLD * self._spread() >= typical)) > 0.5)

    def _spread(self) -> Array:
        """The RMS error of the runs. An element that only jumps between two values has none."""
        spread: Array = np.zeros(self._got.shape)
        for total, count in self._squares.values():
            spread = np.maximum(spread, np.sqrt(total / count) * self._scale())
        spread = np.where(self._varied & np.isfinite(self._centre.astype(np.float64)), spread, 0)
        if self._pool:
            top = np.maximum(spread.max(-1, keepdims=True), np.finfo(float).tiny)
            row = top * np.sqrt(np.mean((spread / top) ** 2, -1, keepdims=True))
            spread = np.clip(row, spread, POOLING * spread)
        return spread

    def _origin(self) -> Array:
        if dtypes.is_integer(self._got.dtype):
            return self._centre
        return np.nan_to_num(self._centre.astype(np.float64), posinf=0, neginf=0)

    def _scale(self) -> Array | float:
        if self._got.dtype != dtypes.FLOAT64:
            return 1
        return np.where(self._origin() == 0, 1, np.abs(self._origin()))

    def _offset(self, x: Array) -> Array:
        """The distance from the exact run. Integers are subtracted before they meet a float."""
        if x.dtype not in (dtypes.INT64, dtypes.UINT64):
            return np.asarray(x.astype(np.float64) - self._origin().astype(np.float64))
        gap = np.maximum(x, self._centre) - np.minimum(x, self._centre)
        return np.where(x < self._centre, -1.0, 1.0) * np.asarray(gap).view(np.uint64)

    def _matches(self, sample: Tensor) -> Array:
        a, b = self._got, rounded(sample).array
        if not dtypes.is_float(a.dtype):
            return np.asarray((a == b) | ((a != a) & (b != b)), bool)
        a, b = a.astype(np.float64), b.astype(np.float64)
        equal = (a == b) & (np.signbit(a) == np.signbit(b)) if self._signed_zeros else a == b
        return np.asarray(equal | (np.isnan(a) & np.isnan(b)))


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, np.nan)


def _position(scores: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(scores), scores.shape)))
