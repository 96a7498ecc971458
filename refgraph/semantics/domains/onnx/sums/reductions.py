"""Operators that add or multiply the elements along some axes into one.

Takes:
    data: The tensor to reduce.
    axes: The axes to reduce over. An empty or omitted list means all. An axis that is listed twice
        counts once.
    keepdims: If 1, each reduced axis stays, with size 1. If 0, it is dropped.
    noop_with_empty_axes: If 1, an empty or omitted `axes` means none, so each element is reduced by
        itself.
Gives:
    reduced(data.shape, over, keepdims)
Where:
    over: The axes that are reduced.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import FLOAT64, Array, DType, bounds, is_float
from refgraph.semantics import allowances, typesets
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.sums import partials, reduce_axes
from refgraph.semantics.operator import Family

family = Family("Reductions")

EMPTY_MEAN = Unspecified(
    "The mean of no elements is undefined. Canonically it is NaN, or 0 for integers.",
    undefined=True,
)
LARGE_SQUARES = Unspecified(
    "The norm of integers whose squares add up to more than their type holds is undefined.",
    undefined=True,
)
LARGE_TOTAL = Unspecified(
    "The mean of integers whose sum does not fit their type is undefined. Canonically the sum is"
    " exact all the same.",
    undefined=True,
)
FRACTIONAL_MEAN = Unspecified(
    "A mean of integers that is not whole is canonically truncated toward zero. The integer on its"
    " other side is allowed too.",
    answers=("truncated toward zero", "rounded away from zero"),
)
FRACTIONAL = Unspecified(
    "For integers, a root or a logarithm is canonically truncated. It may be rounded to nearest.",
    answers=("truncated", "rounded to nearest"),
)
NO_INTEGER = Unspecified(
    "On integers, a result outside the type's range is undefined, as over no elements. Canonically"
    " it is 0.",
    undefined=True,
)
_LOGARITHMIC = {**reduce_axes.NUMBERS, 28: typesets.FLOATS}
_primitive = partial(
    family.primitive,
    signature="T, setting(int64) -> T",
    infer=reduce_axes.result_shape,
    rules=reduce_axes.RULES,
)
_composite = partial(
    family.composite,
    signature="T, setting(int64) -> T",
    infer=reduce_axes.result_shape,
    rules=reduce_axes.RULES,
)


def _sum(data: Array, axes: Array | None = None, **attributes: int) -> Any:
    # Of the two zeros, only -0 leaves every float as it is when added.
    zero = -0.0 if data.dtype.kind == "f" and data.size else 0
    return np.sum(data, initial=zero, **reduce_axes.over(data, axes, **attributes))


@_primitive(
    "ReduceSum",
    (13,),
    types={"T": reduce_axes.NUMBERS},
    open=(OVERFLOW,),
    allowance=allowances.summed(_sum, reduce_axes.count, reduce_axes.terms),
    propagate=True,
)
def reduce_sum(
    data: Array, axes: Array | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Any:
    """The sum, which is 0 for no elements.

    >>> op.ReduceSum([[1, 2], [3, 4]], [1])
    int64[2, 1] [[3], [7]]
    >>> op.ReduceSum([[1, 2], [3, 4]], keepdims=0)
    int64[] 10
    """
    return _sum(data, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)


def _plain_mean(data: Array, axes: Array | None = None, *, dtypes: Any, **attributes: int) -> Any:
    total = _sum(data, axes, **attributes)
    return total / reduce_axes.count(total, data)


def _float_mean(data: Array, add: partials.Combine, dtype: DType | None, choose: Choices) -> Array:
    total = np.asarray(add(data))
    count = reduce_axes.count(total, data)
    mean, lost = total / count, ~np.isfinite(total)
    if lost.any():
        # Where even float64 overflows, the terms are divided first.
        mean = np.where(lost, add(data / count), mean)
    return partials.of_sum(np.asarray(mean), add, data, dtype, choose)


def _integer_mean(data: Array, over: dict[str, Any], choose: Choices) -> Array:
    totals = np.asarray(np.sum(data.astype(object), **over), object)  # Python's never overflow
    total, count = totals.ravel(), max(reduce_axes.count(totals, data), 1)
    down, up = (total // count).astype(data.dtype), (-(-total // count)).astype(data.dtype)
    inward, outward = np.where(total < 0, up, down), np.where(total < 0, down, up)
    mean = choose.either(FRACTIONAL_MEAN, inward, outward)
    low, high = bounds(data.dtype)
    return choose.undefined(LARGE_TOTAL, mean, (total < low) | (total > high)).reshape(totals.shape)


@_primitive(
    "ReduceMean",
    (18,),
    types={"T": reduce_axes.NUMBERS},
    open=(EMPTY_MEAN, partials.PARTIAL_SUM, FRACTIONAL_MEAN, LARGE_TOTAL),
    allowance=allowances.summed(_plain_mean, reduce_axes.count, reduce_axes.terms, mean=True),
)
def reduce_mean(
    data: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    choose: Choices,
    dtypes: list[DType | None],
) -> Array:
    """The arithmetic mean.

    >>> op.ReduceMean([[1.0, 2.0], [3.0, 6.0]], [0], keepdims=0)
    float32[2] [2.0, 4.0]
    """
    attributes: dict[str, Any] = {
        "keepdims": keepdims,
        "noop_with_empty_axes": noop_with_empty_axes,
    }
    if data.dtype.kind == "f":
        mean = _float_mean(data, partial(_sum, axes=axes, **attributes), dtypes[0], choose)
    else:
        mean = _integer_mean(data, reduce_axes.over(data, axes, **attributes), choose)
    return choose.undefined(EMPTY_MEAN, mean) if mean.size and not data.size else mean


def multiplied(count: Callable[..., Any]) -> Allowance:
    """For a product of `count` factors in any order."""

    def magnitude(result: Array, *operands: Array | None, **attributes: Any) -> Array:
        factors = count(result, *operands, **attributes)
        return np.asarray((np.sqrt(factors) + factors / 8) * np.abs(result))

    text = "(√K + K / 8) |result| for a product of K factors; none for small whole numbers."
    return Allowance(
        text, magnitude, accumulates=True, exact_on_integers=lambda result, *_, **__: abs(result)
    )


def _product(data: Array, axes: Array | None = None, **attributes: int) -> Any:
    if axes is not None and axes.dtype == object:
        return None  # the verifier does not know the axes
    return np.prod(data, **reduce_axes.over(data, axes, **attributes))


@_primitive(
    "ReduceProd",
    (18,),
    types={"T": reduce_axes.NUMBERS},
    open=(OVERFLOW, partials.PARTIAL_PRODUCT),
    allowance=multiplied(reduce_axes.count),
    propagate=_product,
)
def reduce_prod(
    data: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    choose: Choices,
    dtypes: list[DType | None],
) -> Any:
    """The product, which is 1 for no elements.

    >>> op.ReduceProd([2, 3, 4])
    int64[1] [24]
    """
    multiply = partial(
        _product, axes=axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
    )
    return partials.of_product(np.asarray(multiply(data)), multiply, data, dtypes[0], choose)


@_composite("ReduceL1", (18,), types={"T": reduce_axes.NUMBERS})
def reduce_l1(
    op: Ops,
    data: Term,
    axes: Term | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """The sum of the magnitudes.

    >>> op.ReduceL1([3, -4])
    int64[1] [7]
    """
    sizes = op.Abs(data)
    return op.ReduceSum(sizes, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)


@_composite("ReduceSumSquare", (18,), types={"T": reduce_axes.NUMBERS})
def reduce_sum_square(
    op: Ops,
    data: Term,
    axes: Term | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """The sum of the squares. Over no axes, it still squares each element.

    >>> op.ReduceSumSquare([3, -4], noop_with_empty_axes=1)
    int64[2] [9, 16]
    """
    squares = data * data
    return op.ReduceSum(squares, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)


def _on_reals(op: Ops, function: Callable[[Term], Term], data: Term) -> Any:
    """Applies a function whose values need not be whole. For integers, they are truncated."""
    if is_float(data.dtype):
        return function(data)
    real = function(data.computed_as(FLOAT64))
    nearest = op.choose.either(FRACTIONAL, False, True)
    return op.Cast(op.Round(real) if nearest else real, to=data.dtype)


@_composite("ReduceL2", (18,), types={"T": reduce_axes.NUMBERS}, open=(LARGE_SQUARES, FRACTIONAL))
def reduce_l2(
    op: Ops,
    data: Term,
    axes: Term | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """The square root of the sum of the squares. For integers it is found in float64, then cast.

    >>> op.ReduceL2([3.0, -4.0])
    float32[1] [5.0]
    """
    attributes = {"keepdims": keepdims, "noop_with_empty_axes": noop_with_empty_axes}

    def norm(x: Term) -> Any:
        total = op.ReduceSumSquare(x, axes, **attributes)
        if not is_float(data.dtype) and (sums := total.value.data) is not None:
            op.choose.undefined(LARGE_SQUARES, sums, sums > bounds(data.dtype)[1])
        return op.Sqrt(total)

    return _on_reals(op, norm, data)


@_composite("ReduceLogSum", (18, 28), types={"T": _LOGARITHMIC}, open=(FRACTIONAL,))
def reduce_log_sum(
    op: Ops,
    data: Term,
    axes: Term | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Any:
    """The natural logarithm of the sum, so -inf for no elements. For integers it is found in
    float64, then cast.

    >>> op.ReduceLogSum([0.25, 0.75])
    float32[1] [0.0]
    """
    attributes = {"keepdims": keepdims, "noop_with_empty_axes": noop_with_empty_axes}
    return _on_reals(op, lambda x: op.Log(op.ReduceSum(x, axes, **attributes)), data)


def _exponentials(places: Array, *operands: Any, **attributes: Any) -> Array:
    rows = reduce_axes.terms(places, *operands, **attributes)
    return np.asarray(np.exp(rows - rows.max(1, keepdims=True)))


@_primitive(
    "ReduceLogSumExp",
    (18, 28),
    types={"T": _LOGARITHMIC},
    open=(FRACTIONAL, NO_INTEGER),
    allowance=Allowance(
        "|result| + 4, plus the relative error of a sum of the exponentials.",
        lambda result, *_, **__: np.abs(result) + 4,
        accumulates=True,
        sum=allowances.Sum(
            lambda result, *_, **__: np.ones(result.shape),
            reduce_axes.count,
            _exponentials,
            gain=lambda *_, **__: 1,
        ),
        stepwise=lambda result, *_, **__: np.abs(result) + 1 / 2,
    ),
)
def reduce_log_sum_exp(
    data: Array,
    axes: Array | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
    choose: Choices,
) -> Any:
    """The natural logarithm of the sum of the exponentials, so -inf for no elements. It is finite
    even where those exponentials are too large for the dtype. For integers it is found in float64,
    then truncated toward zero.

    >>> op.ReduceLogSumExp([1000.0, 1000.0])
    float32[1] [1000.69]
    """
    over = reduce_axes.over(
        data, axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes
    )
    real = np.logaddexp.reduce(data.astype(np.float64, copy=False), **over)
    if data.dtype.kind == "f":
        return real
    real = choose.rounded(real, FLOAT64, units=4)
    whole = choose.either(FRACTIONAL, np.trunc(real), np.rint(real))
    low, high = bounds(data.dtype)
    outside = (whole < low) | (whole >= float(high + 1))
    return choose.undefined(NO_INTEGER, np.where(outside, 0, whole).astype(data.dtype), outside)


reduce_axes.define_attribute_form(family, "ReduceSum", (1, 11), 7.0)
reduce_axes.define_attribute_form(family, "ReduceMean", (1, 11, 13), 3.5)
reduce_axes.define_attribute_form(family, "ReduceProd", (1, 11, 13), 12.0)
reduce_axes.define_attribute_form(family, "ReduceL1", (1, 11, 13), 7.0)
reduce_axes.define_attribute_form(family, "ReduceSumSquare", (1, 11, 13), 25.0)
reduce_axes.define_attribute_form(family, "ReduceL2", (1, 11, 13), 5.0)
reduce_axes.define_attribute_form(family, "ReduceLogSum", (1, 11, 13), 1.94591)
reduce_axes.define_attribute_form(family, "ReduceLogSumExp", (1, 11, 13), 4.31326)
