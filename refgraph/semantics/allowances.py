"""How far a float result may be from the real-number one. See `spec/accuracy.md`.

An allowance gives a magnitude for each element. A sampled run adds noise of up to the
unit roundoff times that magnitude, and the oracle accepts a fixed multiple of the resulting spread.
So these are the sizes of typical errors, not bounds on the worst.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array


@dataclass(frozen=True)
class Sum:
    """The long sum behind each element of a result. The functions are called like `magnitude`."""

    size: Callable[..., Array]
    """S: what the magnitudes of the terms add up to, scaled as the result is."""
    count: Callable[..., Any]
    """K: the number of terms."""
    terms: Callable[..., Array] | None = None
    """Called with places in the flattened `size` instead of the result. It gives a row of terms for
    each, at any scale. Without it, the terms are taken to come in a bad order."""
    gain: Callable[..., Any] | None = None
    """For a function of a sum of positive terms: the error of the result over the relative error
    of the sum. `size` is then 1 for each sum."""


@dataclass(frozen=True, eq=False)
class Allowance:
    text: str
    magnitude: Callable[..., Array] | None = None
    """Called with one result, then the meaning's own arguments."""
    accumulates: bool = False
    """A type narrower than float32 gets float32's roundoff, and rounds once at the end."""
    exact_on_integers: Callable[..., Array] | None = None
    """Called like `magnitude`, for sums and products: the largest value met on the way. Where the
    operands are whole and the type holds every integer that large, no rounding can happen."""
    within: Callable[..., tuple[Any, Any]] | None = None
    """Called like `magnitude`: the least and the greatest value that a sampled run gives. It keeps
    a sampled Log of 1 from going below 0, and so a later Sqrt from a NaN that no kernel gives."""
    widens: bool = False
    """Like `accumulates`, for a function that kernels compute in float32 but that is no sum."""
    sum: Sum | None = None
    """The error of this sum comes on top of `magnitude`."""
    stepwise: Callable[..., Array] | None = None
    """Called like `magnitude`: the error, in roundings of a 16-bit type, of a kernel that stores a
    few partial results in that type. By default it is |result|."""
    transformed: Callable[..., Any] | None = None
    """Called like `magnitude`: the error of another algorithm, which works on transformed
    operands. The strict profile does not allow it."""
    bounds: Callable[..., tuple[float, float]] | None = None
    """The range that no result leaves. It is called with the meaning's arguments, and may depend on
    attributes and shapes only."""


MOVED = Allowance("None: elements are copied, bit for bit.")
EXACT = Allowance("None: the result is exact.")
STEPWISE = Allowance("That of each step of its expansion.")


def between(least: float, greatest: float) -> Callable[..., tuple[float, float]]:
    return lambda *_, **__: (least, greatest)


NOT_NEGATIVE = Allowance(EXACT.text, bounds=between(0, math.inf))


def relative(units: float, absolute: float = 0) -> Allowance:
    """For a function that is accurate relative to its result, or near zero to a fixed size."""
    text = f"{units:g} |result|" + (f" + {absolute:g}" if absolute else "")
    return Allowance(text, lambda result, *_, **__: units * np.abs(result) + absolute)


def _result(result: Array, *_: Array) -> Array:
    return np.asarray(np.abs(result))


def _operands(_: Array, *operands: Array) -> Array:
    return np.asarray(sum(map(np.abs, operands)))


PRODUCT = Allowance("|result|; none for small whole numbers.", _result, exact_on_integers=_result)
OPERANDS = Allowance(
    "The sum of the operands' magnitudes, since a sum may be regrouped with its neighbours; none"
    " for small whole numbers.",
    _operands,
    exact_on_integers=_operands,
)


SUM_ERROR = "S + √K |result| / 3"
MEAN_TEXT = f"{SUM_ERROR} for K terms whose magnitudes have the mean S, or more by rule A14."


def summed(
    total: Callable[..., Array],
    count: Callable[..., Any],
    terms: Callable[..., Array] | None = None,
    *,
    mean: bool = False,
) -> Allowance:
    """For a sum of terms in any order, or their `mean`.

    `total` is the meaning itself, which on magnitudes gives the sum of the terms' magnitudes.
    `count` and `terms` are as in `Sum`.
    """

    def of(change: np.ufunc, operands: Sequence[Array | None], attributes: Any) -> Array:
        changed = (change(x) if x is not None and x.dtype.kind == "f" else x for x in operands)
        return total(*changed, **attributes)

    def size(_: Array, *operands: Array | None, **attributes: Any) -> Array:
        return of(np.abs, operands, attributes)

    def stepwise(result: Array, *operands: Array | None, **attributes: Any) -> Array:
        squares = of(np.square, operands, attributes)
        squares = squares / count(result, *operands, **attributes) if mean else squares
        return np.asarray(np.abs(result) + 1.5 * np.sqrt(squares))

    text = (
        f"{SUM_ERROR} for K terms whose magnitudes add up to S, or more by rule A14; none for small"
        " whole numbers."
    )
    return Allowance(
        MEAN_TEXT if mean else text,
        lambda *_, **__: np.zeros(()),
        accumulates=True,
        exact_on_integers=None if mean else size,
        sum=Sum(size, count, terms),
        stepwise=stepwise,
    )


def rows_of(x: Array, axes: Sequence[int] | None) -> Array:
    """A matrix with a row for each element of a reduction over `axes`; None stands for all."""
    axes = range(x.ndim) if axes is None else axes
    moved = np.moveaxis(x, axes, range(x.ndim - len(axes), x.ndim))
    return moved.reshape(-1, math.prod(x.shape[axis] for axis in axes))
