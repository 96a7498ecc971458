"""Rules A6 and A13: whether agreement with the runs proves anything."""

import math
from functools import cached_property

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor
from refgraph.oracle.blocks import BLOCK
from refgraph.oracle.constants import FEW, LARGEST, PROBE
from refgraph.oracle.envelope import Spread

_SPOTS = np.random.default_rng(0).random(PROBE)


def probed(x: Array) -> Array:
    """Places in a flat array: all of them, or a seeded sample and some of the largest elements."""
    if x.size <= PROBE:
        return np.arange(x.size)
    chunk = x.size // LARGEST
    rows = x[: chunk * LARGEST].reshape(LARGEST, chunk)
    parts = rows[:, None] if chunk > BLOCK else [rows]
    found = [_finite(np.abs(part.astype(np.float64, copy=False))).argmax(1) for part in parts]
    largest = np.concatenate(found) + np.arange(LARGEST) * chunk
    return np.concatenate([largest, spots(x.size)])


def spots(size: int) -> Array:
    return (_SPOTS * size).astype(np.intp)


def _finite(sizes: Array) -> Array:
    return sizes if sizes.max() < np.inf else np.where(sizes < np.inf, sizes, 0)


class Probe:
    """The spreads of a sample of one tensor's elements, beside their sizes.

    Elements that are rightly zero or are not finite stay out, so a mask neither helps nor harms.
    """

    def __init__(self, got: Array, centre: Tensor, storage: DType | None, *, exact: bool) -> None:
        """`storage` is the type that a float may be held in. Unless the centre is the `exact` run,
        a zero in it may be all that rounding has left of a number."""
        flat, self._storage = centre.array.reshape(-1), storage
        places = probed(flat)
        found = got.reshape(-1)[places].astype(np.float64)
        due = rounded(Tensor(got.dtype, places.shape, flat[places])).array.astype(np.float64)
        sizes = np.ones(places.shape) if got.dtype == dtypes.BOOL else np.abs(due)
        counted = np.isfinite(found) & np.isfinite(due)
        if flat.size < FEW and np.any(np.isinf(found) & (found == due)):
            counted[:] = False  # a test of special values, which any gross error would fail
        if exact:
            counted &= (found != 0) | (sizes != 0)
        self._places, self._sizes = places[counted], sizes[counted]
        self._spread = Spread(flat[self._places], got.dtype, 1)

    def add(self, sample: Tensor, width: float) -> None:
        self._spread.add(sample.array.reshape(-1)[self._places], width)
        for stale in ("_measured", "sensitivity"):
            vars(self).pop(stale, None)

    def is_small(self) -> bool:
        """Whether it has so few floats that one run cannot tell its sensitivity."""
        return self._storage is not None and 0 < self._measured[0].size < FEW

    def is_ill_conditioned(self, margin: float = 1, share: float = 0.5) -> bool:
        """Whether more than `share` of the elements could be anything of their size."""
        sizes, reach = self._measured
        if np.count_nonzero(margin * reach >= sizes) <= share * sizes.size:
            return False
        typical = np.median(sizes[sizes > 0]) if sizes.any() else 0
        return bool(np.mean(margin * reach >= np.maximum(sizes, typical)) > share)

    @cached_property
    def sensitivity(self) -> float | None:
        """The smallest uniform relative error that would be outside; 1 or more if zeros are not."""
        sizes, reach = self._measured
        if self._storage is None or not sizes.size:
            return None
        # A subnormal may be flushed, unless it is an ordinary number of a wider working type.
        flushes = dtypes.TABLE[self._storage].bits >= 16
        least = dtypes.smallest_normal(self._storage) if flushes else math.ulp(0)
        order = np.argsort(-sizes)
        sizes, ratios = sizes[order], np.where(sizes < least, math.inf, reach / sizes)[order]
        # A few runs underrate some spreads, so the least ratio would flatter. The largest elements
        # are the most sensitive as a rule, and the median serves where they are not.
        count = min(max(sizes.size // 8, 4), LARGEST, np.count_nonzero(sizes >= sizes[0] / 4))
        of_largest = math.sqrt(np.mean(ratios[:count] ** 2))
        estimate = min(of_largest, 1.5 * float(np.sort(ratios)[sizes.size // 2]))
        return max(1.25 * estimate, 2 * dtypes.unit_roundoff(self._storage))

    @cached_property
    def _measured(self) -> tuple[Array, Array]:
        """The sizes of the elements that count, and how far each is allowed to be off."""
        reach = self._spread.reach()
        counted = (self._sizes > 0) | (reach > 0)
        return self._sizes[counted], reach[counted]
