"""What the runs so far say about one tensor, beside the value that a backend gave for it."""

from typing import Any

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor
from refgraph.oracle.blocks import blockwise, loops
from refgraph.oracle.constants import ENOUGH_WIDE_RUNS, POOLING, SCREENING_RUNS, THRESHOLD
from refgraph.oracle.judgement import Element
from refgraph.oracle.ranges import Bounds


class Envelope:
    """An element is settled for good once a run gives it, or it is within the runs' spread.

    Everything is held flat. Settled elements are dropped, which makes the later runs cheap to take
    in; if it `pools` spreads over rows, they go by whole rows. No spread reaches beyond `bounds`.
    """

    def __init__(
        self,
        got: Array,
        centre: Tensor,
        bounds: Bounds | None,
        pools: bool,
        signed_zeros: bool,
        places: Array | slice = slice(None),
    ) -> None:
        """The elements that are not among `places` are settled already."""
        self._shape, self._signed_zeros = got.shape, signed_zeros
        self._row = got.shape[-1] if pools and got.ndim and dtypes.is_float(got.dtype) else 1
        self._got, self._places = got.reshape(-1)[places], places
        self._centre = centre.array.reshape(-1)[places]
        self._settled = self._matches(self._centre)
        self._spread: Spread | None = None
        self._bounds, self.gave_up = bounds, False
        self._drop_settled()
        if dtypes.is_float(got.dtype) or dtypes.is_integer(got.dtype):
            self._spread = Spread(self._centre, got.dtype, self._row)

    def add(self, sample: Tensor, width: float, centre: Tensor | None = None) -> None:
        """`centre` is the sample without its errors, if its answers were not the canonical."""
        if self._settled.all():
            return
        values = sample.array.reshape(-1)[self._places]
        self._settled |= self._matches(values)
        if self._spread and centre:
            own = centre.array.reshape(-1)[self._places]
            self._settled |= self._matches(own)
            self._spread.add(values, width, self._spread.offer(own, self._got))
        elif self._spread:
            self._spread.add(values, width)

    def exempt(self, places: Array) -> None:
        """Settles the elements for which any value is allowed."""
        self._settled |= places.reshape(-1)[self._places]

    def exempt_new_nans(self, sample: Tensor) -> None:
        """Gives up on the elements that are NaN in this run but not in the exact one."""
        values = sample.array.reshape(-1)[self._places]
        lost = (values != values) & (self._centre == self._centre) & ~self._settled
        self.gave_up |= bool(lost.any())
        self._settled |= lost

    def holds(self) -> bool:
        """Whether every element is allowed, going by the runs so far."""
        if self._spread and not self._settled.all():
            covered = self._spread.covers(self._got)
            if self._bounds:
                wide = self._got.astype(np.float64)
                covered &= (self._bounds[0] <= wide) & (wide <= self._bounds[1])
            self._settled |= covered
            self._drop_settled()
        return bool(self._settled.all())

    def unsettled(self) -> int:
        """How many elements the runs so far do not allow."""
        return 0 if self.holds() else int(np.count_nonzero(~self._settled))

    def outside(self) -> Array:
        """The places of those elements."""
        left = np.flatnonzero(~self._settled)
        return left if isinstance(self._places, slice) else self._places[left]

    def suspects(self) -> tuple[int, Array]:
        """The number of all elements, and the places of those that are outside, worst first."""
        order = np.argsort(-self._scores()[~self._settled], kind="stable")
        return int(np.prod(self._shape)), self.outside()[order]

    def worst(self) -> Element:
        """The element that is furthest outside what is allowed. There has to be one."""
        scores = self._scores()
        at = int(np.argmax(scores))
        place = at if isinstance(self._places, slice) else self._places[at]
        index = tuple(map(int, np.unravel_index(place, self._shape)))
        expected = self._rounded(self._centre).item(at)
        low, high = (self._spread and self._spread.limits(at)) or (expected, expected)
        if self._bounds:
            low, high = max(low, self._bounds[0]), min(high, self._bounds[1])
        return Element(index, self._got.item(at), expected, low, high, float(scores[at]))

    def _scores(self) -> Array:
        scores = self._spread.scores(self._got) if self._spread else np.inf
        return np.where(self._settled, -1, scores)

    def _drop_settled(self) -> None:
        if not self._settled.size:
            return
        rows = self._settled.reshape(-1, self._row).all(1)
        if 4 * np.count_nonzero(rows) < rows.size and self._row > 1:
            return
        left = np.flatnonzero(np.repeat(~rows, self._row))
        self._places = left if isinstance(self._places, slice) else self._places[left]
        self._got, self._centre = self._got[left], self._centre[left]
        self._settled = self._settled[left]
        if self._spread:
            self._spread.keep(left)

    def _rounded(self, values: Array) -> Array:
        return rounded(Tensor(self._got.dtype, values.shape, values)).array

    def _matches(self, values: Array) -> Array:
        a, b = self._got, self._rounded(values)
        if dtypes.is_float(a.dtype) and a.dtype.itemsize < 4:
            a, b = a.astype(np.float32), b.astype(np.float32)
        equal = a == b
        if self._signed_zeros and dtypes.is_float(a.dtype):
            equal &= np.signbit(a) == np.signbit(b)
        return np.asarray(equal | ((a != a) & (b != b)), bool)


class Screened:
    """An envelope of many floats that does not pool. Its first sampled run settles nearly all of
    them, so it waits for that run, and then holds only the others. The results are the same."""

    def __init__(self, got: Array, centre: Tensor, signed_zeros: bool) -> None:
        self._got, self._centre, self._signed_zeros = got, centre, signed_zeros
        self._early: list[Tensor] = []
        self._envelope: Envelope | None = None

    def add(self, sample: Tensor, width: float, centre: Tensor | None = None) -> None:
        if not self._envelope and not width and not centre:
            self._early.append(sample)
            return
        places: Array | slice = slice(None)
        if not self._envelope and len(self._early) == width == 1 and not centre:
            arrays = (x.array for x in (self._centre, *self._early, sample))
            places = np.flatnonzero(blockwise(_is_left, self._got, *arrays, dtype=bool))
        self._started(places).add(sample, width, centre)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._started(slice(None)), name)

    def _started(self, places: Array | slice) -> Envelope:
        if not self._envelope:
            given = self._got, self._centre, None, False, self._signed_zeros
            self._envelope = Envelope(*given, places)
            while self._early:
                self._envelope.add(self._early.pop(0), 0)
        return self._envelope


def _is_left(got: Array, exact: Array, canonical: Array, sample: Array) -> Array:
    """False only where the spread of these three runs certainly covers `got`."""
    error, first, second = (
        np.subtract(x, exact, dtype=np.float64) for x in (got, canonical, sample)
    )
    reach = THRESHOLD * np.abs(second)
    varies = (first != second) & (first * second != 0) & (reach + np.abs(first) < np.inf)
    return np.asarray(~(varies & (np.abs(error) <= reach)))


class Spread:
    """How far the runs stray from the exact one, for each of a list of numbers."""

    def __init__(self, centre: Array, dtype: dtypes.DType, row: int) -> None:
        self._dtype, self._row = dtype, row
        self._finite = np.isfinite(centre.astype(np.float64, copy=False))
        self._origin = centre
        if dtypes.is_float(dtype):
            wide = centre.astype(np.float64, copy=False)
            self._origin = wide if self._finite.all() else np.where(self._finite, wide, 0)
        self._low = np.where(self._finite, 0, np.nan)
        self._high = self._low.copy()
        self._varied = np.zeros(centre.shape, bool)  # more than two values were seen
        self._squares: dict[float, tuple[Array, int]] = {}  # by the runs' width
        self._shift = np.zeros(())  # to the legal answer that is nearest to the backend's

    def offer(self, answer: Array, got: Array) -> Array:
        """Moves the range to another answer where that is nearer to `got`. Gives its offset."""
        shift, aim = self._offset(answer), self._offset(got)
        shift = np.where(np.isfinite(shift) & self._finite, shift, 0)
        self._shift = np.where(np.abs(aim - shift) < np.abs(aim - self._shift), shift, self._shift)
        return shift

    def add(self, values: Array, width: float, shift: Array | float = 0) -> None:
        offset = self._offset(values)
        if np.ndim(shift):
            offset -= shift
        # The canonical run's error counts, but is too small to be averaged in as one more run.
        key = width or 1
        total, count = self._squares.get(key) or (np.zeros(offset.shape), 0)
        is_unit = key == 1 and self._dtype != dtypes.FLOAT64
        scaled = offset if is_unit else offset / (key * self._scale())
        loops.take_in(offset, scaled, self._finite, self._low, self._high, self._varied, total)
        self._squares[key] = total, count + bool(width)

    def keep(self, places: Array) -> None:
        self._finite, self._origin = self._finite[places], self._origin[places]
        self._low, self._high = self._low[places], self._high[places]
        self._varied = self._varied[places]
        self._shift = self._shift[places] if self._shift.ndim else self._shift
        self._squares = {width: (x[places], count) for width, (x, count) in self._squares.items()}

    def covers(self, values: Array) -> Array:
        offset, rms, found = self._offset(values), self._rms(), np.empty(values.shape, bool)
        if self._shift.ndim:
            offset -= self._shift
        rms[~self._finite] = np.nan
        loops.covered(offset, rms, THRESHOLD, self._low, self._high, found)
        return np.asarray(found & self._varied)

    def scores(self, values: Array) -> Array:
        scores = np.abs(self._offset(values) - self._shift) / self._rms()
        return np.where(np.isnan(scores), np.inf, scores)

    def limits(self, at: int) -> tuple[Any, Any] | None:
        """The least and the greatest number allowed, if any is."""
        low, high = (float(end[at]) for end in self._range())
        if np.isnan(low):
            return None
        kind = float if dtypes.is_float(self._dtype) else int
        return self._origin.item(at) + kind(low), self._origin.item(at) + kind(high)

    def reach(self) -> Array:
        """How far from the exact run a value is allowed. One run cannot yet show whether an element
        varies. If it only jumps, that counts in full, unless it is an integer such as an index."""
        runs = sum(count for _, count in self._squares.values())
        if runs < SCREENING_RUNS:
            return THRESHOLD * self._rms(np.True_)
        jumps = 0 if dtypes.is_integer(self._dtype) else np.fmax(-self._low, self._high)
        return np.where(self._varied, THRESHOLD * self._rms(), jumps)

    def _range(self) -> tuple[Array, Array]:
        reach = np.where(self._finite, THRESHOLD * self._rms(), np.nan)
        return self._shift + np.fmin(self._low, -reach), self._shift + np.fmax(self._high, reach)

    def _rms(self, varied: Any = None) -> Array:
        """The RMS error of the runs. An element that only jumps between two values has none."""
        rms: Array = np.zeros(self._varied.shape)
        for width, (total, count) in self._squares.items():
            if width == 1 or count >= ENOUGH_WIDE_RUNS:
                np.maximum(rms, total / count if count > 1 else total, out=rms)
        varied = self._varied if varied is None else varied
        np.sqrt(rms, out=rms)
        if self._dtype == dtypes.FLOAT64:
            rms *= self._scale()
        rms[~(varied & self._finite)] = 0
        return _pooled(rms.reshape(-1, self._row)).reshape(-1) if self._row > 1 else rms

    def _scale(self) -> Array | float:
        """Squares are kept relative to this, so that those of float64s stay in range."""
        if self._dtype != dtypes.FLOAT64:
            return 1
        return np.where(self._origin == 0, 1, np.abs(self._origin))

    def _offset(self, x: Array) -> Array:
        """The distance from the exact run. Integers are subtracted before they meet a float."""
        if x.dtype not in (dtypes.INT64, dtypes.UINT64):
            return np.asarray(np.subtract(x, self._origin, dtype=np.float64))
        gap = np.maximum(x, self._origin) - np.minimum(x, self._origin)
        return np.asarray(np.where(x < self._origin, -1.0, 1.0) * gap.view(np.uint64))


def _pooled(rows: Array) -> Array:
    top = np.maximum(rows.max(-1, keepdims=True), np.finfo(float).tiny)
    shares = rows / top
    typical = top * np.sqrt(np.einsum("ij,ij->i", shares, shares)[:, None] / rows.shape[1])
    return np.asarray(np.minimum(np.maximum(typical, rows, out=shares), POOLING * rows, out=shares))
