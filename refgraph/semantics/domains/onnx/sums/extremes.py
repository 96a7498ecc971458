"""The greatest and the least element along some axes."""

from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array, bounds
from refgraph.semantics import typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.sums import reduce_axes
from refgraph.semantics.operator import Family

family = Family("Extremes")

UNORDERED = Unspecified(
    "A NaN is neither more nor less than a number, so among elements that include one the result"
    " is undefined. Canonically a NaN beats every number.",
    undefined=True,
    strict=True,
)
TIED_ZEROS = Unspecified(
    "Where zeros of both signs tie, either may win. Canonically -0 is less than +0.", strict=True
)

_ORDERED = typesets.growing(
    reduce_axes.NUMBERS[1], {12: typesets.BYTES, 13: typesets.BFLOAT16, 20: typesets.BOOL}
)


_primitive = partial(
    family.primitive,
    signature="T, setting(int64) -> T",
    infer=reduce_axes.result_shape,
    rules=reduce_axes.RULES,
)


def _extreme(pick: np.ufunc, data: Array, over: dict[str, Any], choose: Choices) -> Array:
    """`pick` is NumPy's maximum or minimum."""
    low, high = (-np.inf, np.inf) if data.dtype.kind == "f" else bounds(data.dtype)
    best = np.asarray(pick.reduce(data, initial=low if pick is np.maximum else high, **over))
    if data.dtype.kind != "f":
        return best
    if (best == 0).any():
        signs = np.where(data == 0, np.copysign(1, data), np.nan)
        least, most = (end.reduce(signs, initial=np.nan, **over) for end in (np.fmin, np.fmax))
        order = (most, least) if pick is np.maximum else (least, most)
        best = choose.either(TIED_ZEROS, *(np.where(best == 0, 0 * sign, best) for sign in order))
    return choose.undefined(UNORDERED, best, np.isnan(best))


@_primitive(
    "ReduceMax", (18, 20), types={"T": _ORDERED}, open=(UNORDERED, TIED_ZEROS), allowance=EXACT
)
def reduce_max(
    data: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    choose: Choices,
) -> Array:
    """The greatest element. Over no elements it is the least value of the dtype, which is -inf for
    floats. False is less than true.

    Takes:
        ...: As for ReduceSum.

    >>> op.ReduceMax([[1, 5], [3, 2]], [1], keepdims=0)
    int64[2] [5, 3]
    """
    over = reduce_axes.over(
        data, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
    )
    return _extreme(np.maximum, data, over, choose)


@_primitive(
    "ReduceMin", (18, 20), types={"T": _ORDERED}, open=(UNORDERED, TIED_ZEROS), allowance=EXACT
)
def reduce_min(
    data: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    choose: Choices,
) -> Array:
    """The least element. Over no elements it is the greatest value of the dtype, which is inf for
    floats. False is less than true.

    Takes:
        ...: As for ReduceSum.

    >>> op.ReduceMin(zeros((2, 0)), [1], keepdims=0)
    float32[2] [inf, inf]
    """
    over = reduce_axes.over(
        data, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
    )
    return _extreme(np.minimum, data, over, choose)


reduce_axes.define_attribute_form(family, "ReduceMax", (1, 11, 12, 13), 4.0)
reduce_axes.define_attribute_form(family, "ReduceMin", (1, 11, 12, 13), 3.0)
