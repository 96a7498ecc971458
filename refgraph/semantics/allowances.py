"""How far a float result may be from the real-number one. See `spec/accuracy.md`.

An allowance gives a magnitude for each element. A sampled run adds noise of up to the
unit roundoff times that magnitude, and the oracle accepts a fixed multiple of the resulting spread.
So these are the sizes of typical errors, not bounds on the worst.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array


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
    """Called like `magnitude`: the least and the greatest value that an error can lead to. It keeps
    a sampled Sigmoid from going below 0, and so a later Sqrt from a NaN that no kernel gives."""
    widens: bool = False
    """Like `accumulates`, for a function that kernels compute in float32 but that is no sum."""


MOVED = Allowance("None: elements are copied, bit for bit.")
EXACT = Allowance("None: the result is exact.")
STEPWISE = Allowance("That of each step of its expansion.")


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


SUM_ERROR = "S + max(K |result| / 8, √K S / 4)"
MEAN_TEXT = f"{SUM_ERROR} for K terms whose magnitudes have the mean S."


def sum_error(result: Array, size: Array, count: Any) -> Array:
    # Adding in sequence rounds the same way again and again, so the error can grow with K.
    drift = count / 8 * np.abs(result)
    # Partial sums may stay large even where the total cancels, and each one of them is rounded.
    wander = np.sqrt(count) / 4 * size
    return np.asarray(size + np.maximum(drift, wander))


def summed(total: Callable[..., Array], count: Callable[..., Any]) -> Allowance:
    """For a sum of terms in any order.

    `total` is the meaning itself, which on magnitudes gives the sum of the terms' magnitudes.
    `count` takes the result and the meaning's arguments and gives the number of terms.
    """

    def terms(_: Array, *operands: Array | None, **attributes: Any) -> Array:
        sizes = (np.abs(x) if x is not None and x.dtype.kind == "f" else x for x in operands)
        return total(*sizes, **attributes)

    def magnitude(result: Array, *operands: Array | None, **attributes: Any) -> Array:
        size = terms(result, *operands, **attributes)
        return sum_error(result, size, count(result, *operands, **attributes))

    text = f"{SUM_ERROR} for K terms whose magnitudes add up to S; none for small whole numbers."
    return Allowance(text, magnitude, accumulates=True, exact_on_integers=terms)
