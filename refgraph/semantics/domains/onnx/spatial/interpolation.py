"""Reading a tensor between its elements. Element `i` of an axis stands at the coordinate `i`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.rules import Rule

BLENDABLE = Rule("Booleans and strings are not interpolated: their `mode` is nearest.")
READABLE = Rule("The input is not empty, unless the result is.")

NEAR_TIE = Unspecified(
    "Where a coordinate is within rounding error of the border between two elements, either may be"
    " the nearest. Canonically the coordinate is rounded to float32, or to a wider grid's type."
)
NEAR_NON_FINITE = Unspecified(
    "Canonically an element of weight zero takes no part. But a result that has an infinity or a"
    " NaN among its neighbours may also be NaN."
)
ZERO_WEIGHTS = Unspecified(
    "Canonically what lies outside, or has the weight zero, takes no part. It may be some element"
    " times zero, so a result whose channels hold an infinity or a NaN may also be NaN."
)
NOWHERE = Unspecified("What is read at an infinite or NaN coordinate is undefined.", undefined=True)
INTEGER_RESULT = Unspecified(
    "Integers are interpolated as real numbers, to float64's precision, and the result saturates."
    " It may be either of the two integers around it, within float32's rounding error. Canonically"
    " Resize takes the nearest, ties to even, and GridSample truncates toward zero."
)

TIE_SLACK = 4
"""How many roundings a coordinate may be off."""


def check_blendable(x: Tensor, mode: str) -> None:
    blendable = mode == "nearest" or x.dtype not in (dtypes.BOOL, dtypes.STRING)
    BLENDABLE.require(blendable, f"`mode` is {mode!r} for {x}")


def check_readable(x: Tensor, result: Dims) -> None:
    READABLE.require(x.size != 0 or not dims.less(0, dims.product(result)), f"found {x}")


class Filter(NamedTuple):
    """The weight of an element, by its distance from the coordinate. It is 0 from `radius` on."""

    radius: float
    weight: Callable[[Array], Array]

    def stretched(self, factor: float) -> "Filter":
        return Filter(self.radius * factor, lambda distance: self.weight(distance / factor))

    def taps(self, coordinates: Array) -> tuple[Array, Array]:
        """The indices around each coordinate and their weights, along a new first axis. The indices
        are whole floats, and may lie outside the tensor."""
        reach = int(np.ceil(self.radius))
        indices = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(coordinates))
        return indices, self.weight(np.abs(indices - coordinates))


LINEAR = Filter(1, lambda distance: np.maximum(1 - distance, 0))


def cubic(a: float) -> Filter:
    """The piecewise cubic that is 1 at distance 0, is 0 at 1 and 2, and has the slope `a` at 1."""

    def weight(d: Array) -> Array:
        near = (d - 1) * ((a + 2) * d * d - d - 1)
        far = a * (d - 1) * (d - 2) ** 2
        return np.where(d >= 2, 0, np.where(d <= 1, near, far))

    return Filter(2, weight)


def times(weights: Array, values: Array) -> Array:
    """The product, in which a zero weight silences even an infinity."""
    return np.where(weights == 0, 0, weights * values)


def gather(x: Array, indices: Sequence[Array]) -> Array:
    """Elements of `x`, [N, C, *sizes], as [N, C, *points]. `indices` has an array [N, *points] for
    each spatial axis, and is clamped to it."""
    if not x.size:
        return np.zeros((*x.shape[:2], *np.broadcast(*indices).shape[1:]), x.dtype)
    batch = np.arange(len(x)).reshape(-1, *[1] * (indices[0].ndim - 1))
    inside = (
        np.clip(np.nan_to_num(index), 0, size - 1).astype(np.intp)
        for index, size in zip(indices, x.shape[2:], strict=True)
    )
    points: Array = np.moveaxis(x, 1, -1)[batch, *inside]
    return np.moveaxis(points, -1, 1)


def terms(x: Array, taps: Sequence[tuple[Array, Array]]) -> Iterator[Array]:
    """What `gather` gives for each combination of the taps of the axes, times its weight."""
    for combination in itertools.product(*(zip(*axis, strict=True) for axis in taps)):
        indices, weights = zip(*combination, strict=True)
        weight = np.prod(np.broadcast_arrays(*weights), axis=0)
        yield times(weight[:, None], gather(x, indices))


def blend(x: Array, taps: Sequence[tuple[Array, Array]]) -> Array:
    return np.asarray(sum(terms(x, taps)))


def zero_outside(taps: tuple[Array, Array], size: int) -> tuple[Array, Array]:
    indices, weights = taps
    return indices, np.where((indices < 0) | (indices >= size), 0, weights)


def peaks(x: Array, axes: Iterable[int], radius: int) -> Array:
    """The largest magnitude within `radius` of each element. It bounds both an interpolated value
    and its slope, by which an error in a coordinate becomes one in the result."""
    largest = np.abs(x)
    for axis in axes if x.size else ():
        places = np.arange(x.shape[axis])
        shifts = range(-radius, radius + 1)
        largest = np.max([largest.take(places + by, axis, mode="clip") for by in shifts], axis=0)
    return np.asarray(largest)


def error(x: Array, coordinates: Sequence[Array], radius: int, rough: Array | None = None) -> Array:
    """The allowance of `blend`. `rough` is the error of the coordinates in units of roundoff, and
    by default their size."""
    rough = np.abs(coordinates).sum(axis=0) if rough is None else rough
    nearby = gather(peaks(x, range(2, x.ndim), radius), [np.rint(at) for at in coordinates])
    return np.asarray(nearby * (4**radius + rough[:, None]))


def finished(
    y: Array,
    x: Array,
    allowance: Callable[[Array], Array],
    to_whole: Callable[[Array], Array],
    choose: Choices,
) -> Array:
    """Makes the choices that remain once `y` has been blended from `x`."""
    if not dtypes.is_integer(x.dtype):
        if np.isfinite(x).all():
            return y
        return choose.either(NEAR_NON_FINITE, y, np.where(np.isfinite(allowance(x)), y, np.nan))
    low, high = dtypes.bounds(x.dtype)

    def saturated(whole: Array) -> Array:
        inside = np.maximum(np.nan_to_num(whole), low).astype(x.dtype)
        return np.where(whole >= high, np.array(high, x.dtype), inside)

    slack = allowance(x.astype(np.float64)) * TIE_SLACK * dtypes.unit_roundoff(dtypes.FLOAT32)
    # Weights that sum to 1 only nearly must not take a whole number down to the next.
    y = np.where(np.abs(y - np.rint(y)) < slack * 2**-26, np.rint(y), y)
    others = (np.floor(y), np.ceil(y), np.trunc(y - slack), np.trunc(y + slack))
    return choose.either(INTEGER_RESULT, saturated(to_whole(y)), *map(saturated, others))
