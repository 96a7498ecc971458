"""What a mean, a product or a norm may become because a partial result is out of range."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.semantics.choices import Choices, Unspecified

PARTIAL_SUM = Unspecified(
    "The sum behind a mean of floats is kept in float32 or wider, and may overflow on the way. That"
    " gives an infinity, or NaN if it happens in both directions. Canonically it never does."
)
PARTIAL_PRODUCT = Unspecified(
    "A product of floats is kept in float32 or wider, and may overflow or vanish on the way. That"
    " gives an infinity or a zero, or NaN if both happen. Canonically it is kept in float64."
)
PARTIAL_POWERS = Unspecified(
    "The sum of powers behind a norm is kept in float32 or wider. Where it is out of range, the"
    " norm may be infinite or zero. Canonically the sum has no such limits."
)

Combine: TypeAlias = Callable[[Array], Any]


def _kept_in(dtype: DType | None) -> DType:
    return dtypes.FLOAT64 if dtype == dtypes.FLOAT64 else dtypes.FLOAT32


def of_sum(mean: Array, add: Combine, terms: Array, dtype: DType | None, choose: Choices) -> Array:
    """`add` gives the sums of an array shaped like `terms`."""
    most = dtypes.bounds(_kept_in(dtype))[1]
    if max(terms.max(initial=0), -terms.min(initial=0)) * terms.size <= most:
        return mean
    up, down = (np.isfinite(mean) & (add(np.maximum(x, 0)) > most) for x in (terms, -terms))
    outcomes = [(up, np.inf), (down, -np.inf), (up & down, np.nan)]
    return choose.either(PARTIAL_SUM, mean, *(np.where(*one, mean) for one in outcomes))


def of_product(
    product: Array, multiply: Combine, factors: Array, dtype: DType | None, choose: Choices
) -> Array:
    """`multiply` gives the products of an array shaped like `factors`."""
    if factors.dtype.kind != "f":
        return product
    kept_in, sizes = _kept_in(dtype), np.where(np.isfinite(factors), np.abs(factors), np.nan)
    large = multiply(np.maximum(sizes, 1)) > dtypes.bounds(kept_in)[1]
    small = multiply(np.minimum(sizes, 1)) < dtypes.smallest_normal(kept_in)
    outcomes: list[tuple[Array, Any]] = [
        (large, np.copysign(np.inf, product)),
        (small, np.copysign(0, product)),
        (large & small, np.nan),
    ]
    return choose.either(PARTIAL_PRODUCT, product, *(np.where(*one, product) for one in outcomes))


def of_norm(norm: Array, p: int, dtype: DType | None, choose: Choices) -> Array:
    kept_in, total = _kept_in(dtype), norm**p
    vanished = np.where(total < dtypes.smallest_normal(kept_in), 0, norm)
    other = np.where(total > dtypes.bounds(kept_in)[1], np.inf, vanished)
    return choose.either(PARTIAL_POWERS, norm, other)
