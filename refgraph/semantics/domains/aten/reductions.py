"""Sums, products and extremes over axes.

Takes:
    dim: The axes to reduce over. An empty or omitted list means all.
    dtype: The dtype that `x` is first cast to. By default it is that of `x`, but int64 for a sum or
        a product of integers or truth values.
    correction: What is taken off the count before it divides. By default it is 1.
Gives:
    reduced(x.shape, dim or range(x.ndim), keepdim)
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, INT64, UINT8, DType
from refgraph.semantics import shapes
from refgraph.semantics.choices import OVERFLOW, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.axes import AXES, axes_of, like, with_an_axis
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import arithmetic, converted, count, opmath
from refgraph.semantics.domains.onnx.sums.extremes import UNORDERED
from refgraph.semantics.domains.onnx.sums.partials import PARTIAL_PRODUCT, PARTIAL_SUM
from refgraph.semantics.domains.onnx.sums.reductions import EMPTY_MEAN
from refgraph.semantics.rules import OPERAND_TYPES
from refgraph.semantics.signature import Ints

family = Overloads("ATen: reductions")

LOST_INFINITY = Unspecified(
    "An infinite result may be NaN. Kernels update a running mean, and multiply a difference out,"
    " and so subtract one infinity from another."
)

_mean_of_any = steps.settled("ReduceMean", EMPTY_MEAN)
greatest = steps.settled("ReduceMax", UNORDERED)
least = steps.settled("ReduceMin", UNORDERED)

_over_axes = partial(family.overload, rules=AXES)
_over_one = partial(family.overload, rules=(shapes.AXIS,))


def average(op: Ops, x: Term, axes: list[int], keepdims: bool = True) -> Any:
    """The mean of no elements is NaN."""
    if 0 in x.shape:
        return _mean_of_any(op, x, axes, keepdims=keepdims)
    return op.ReduceMean(x, axes, keepdims=keepdims)


def perhaps_nan(op: Ops, y: Term) -> Term:
    """Asks `LOST_INFINITY` of a result."""
    known = y.value.data
    if known is None or not np.isinf(known).any():
        return y
    chosen = op.choose.either(LOST_INFINITY, known, np.where(np.isinf(known), np.nan, known))
    return Term(replace(y.value, data=chosen), op)


def _axes(x: Term, dim: Ints | None) -> list[int]:
    """No axes stand for all of them."""
    listed = axes_of(x, dim or ())
    return (listed or list(range(x.rank))) if x.rank else []


def _total(op: Ops, x: Term, dtype: DType | None, step: Callable[[Term], Any]) -> Term:
    natural = x.dtype if dtypes.is_float(x.dtype) else INT64
    return arithmetic(op, natural if dtype is None else dtype, step, x)


@_over_axes("sum.dim_IntList", "T -> R", open=(OVERFLOW,))
def total(
    op: Ops, x: Term, *, dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Any:
    """The sum over some axes.

    >>> op.sum.dim_IntList([[True, True], [False, True]], dim=[1])
    int64[2] [2, 1]
    """
    return _total(op, x, dtype, lambda x: op.ReduceSum(x, _axes(x, dim), keepdims=keepdim))


@family.overload("prod", "T -> R", open=(OVERFLOW, PARTIAL_PRODUCT))
def product(op: Ops, x: Term, *, dtype: DType | None = None) -> Any:
    """The product of all elements.

    Gives:
        []

    >>> op.prod([[2, 3], [4, 1]])
    int64[] 24
    """
    return _total(op, x, dtype, lambda x: op.ReduceProd(x, keepdims=0))


@_over_one("prod.dim_int", "T -> R", open=(OVERFLOW, PARTIAL_PRODUCT))
def product_along(
    op: Ops, x: Term, *, dim: int, keepdim: bool = False, dtype: DType | None = None
) -> Any:
    """As `prod`, over one axis.

    Takes:
        dim: The axis to reduce over.
    Gives:
        reduced(x.shape, dim, keepdim)

    >>> op.prod.dim_int([[2, 3], [4, 1]], dim=0)
    int64[2] [8, 3]
    """
    return _total(op, x, dtype, lambda x: op.ReduceProd(x, _axes(x, (dim,)), keepdims=keepdim))


@_over_one("cumsum", "T -> R", open=(OVERFLOW,))
def cumsum(op: Ops, x: Term, *, dim: int, dtype: DType | None = None) -> Any:
    """The running sum along `dim`.

    Takes:
        dim: The axis to run along.
    Gives:
        x.shape

    >>> op.cumsum([True, False, True], dim=0)
    int64[3] [1, 1, 2]
    """
    return like(op, _total(op, with_an_axis(op, x), dtype, lambda x: op.CumSum(x, dim)), x)


@_over_one("cumprod", "T -> R", open=(OVERFLOW, PARTIAL_PRODUCT))
def cumprod(op: Ops, x: Term, *, dim: int, dtype: DType | None = None) -> Any:
    """The running product along `dim`.

    Takes:
        ...: As for cumsum.

    >>> op.cumprod([2, 3, 4], dim=0)
    int64[3] [2, 6, 24]
    """
    return like(op, _total(op, with_an_axis(op, x), dtype, lambda x: op.CumProd(x, dim)), x)


@_over_axes("mean.dim", "T -> F", open=(PARTIAL_SUM,))
def mean_along(
    op: Ops, x: Term, *, dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Any:
    """The mean over some axes. It is a float, so integers need `dtype`. The mean of no elements is
    NaN.

    >>> op.mean.dim([[1.0, 2.0]], dim=[1], keepdim=True)
    float32[1, 1] [[1.5]]
    """
    x = converted(op, x, x.dtype if dtype is None else dtype)
    OPERAND_TYPES.require(dtypes.is_float(x.dtype), f"there is no mean of {x.value}")
    return average(op, x, _axes(x, dim), keepdims=keepdim)


@family.overload("mean", "T -> F", open=(PARTIAL_SUM,))
def mean(op: Ops, x: Term, *, dtype: DType | None = None) -> Any:
    """As `mean.dim`, over all axes.

    Gives:
        []

    >>> op.mean([1, 2], dtype=float64)
    float64[] 1.5
    """
    return mean_along(op, x, dtype=dtype)


@_over_axes("var_mean.correction", "F -> F, F", open=(PARTIAL_SUM, LOST_INFINITY))
def variance_and_mean(
    op: Ops,
    x: Term,
    *,
    dim: Ints | None = None,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> Any:
    """`var.correction`, and the mean.

    Gives:
        reduced(x.shape, dim or range(x.ndim), keepdim): The variance.
        reduced(x.shape, dim or range(x.ndim), keepdim): The mean.

    >>> op.var_mean.correction([1.0, 3.0], correction=0)
    [float32[] 1.0, float32[] 2.0]
    """
    axes, wide = _axes(x, dim), opmath(x)
    centre = average(op, wide, axes)
    distances = wide - centre
    squares = op.ReduceSum(distances * distances, axes, keepdims=keepdim)
    size = count(op, math.prod(x.shape[axis] for axis in axes), wide.dtype)
    spare = converted(op, 1 if correction is None else correction, wide.dtype)
    variance = squares / op.Where(size > spare, size - spare, 0)
    centre = centre if keepdim else op.Squeeze(centre, axes)
    return variance.computed_as(x.dtype), perhaps_nan(op, centre).computed_as(x.dtype)


@_over_axes("var.correction", "F -> F", open=(PARTIAL_SUM,))
def variance(
    op: Ops,
    x: Term,
    *,
    dim: Ints | None = None,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> Any:
    """The variance: the sum of the squared distances from the mean, divided by n - `correction` for
    n elements. If that divisor is negative, it is taken as 0.

    >>> op.var.correction([1.0, 3.0])
    float32[] 2.0
    """
    return variance_and_mean(op, x, dim=dim, correction=correction, keepdim=keepdim)[0]


@_over_axes("var.dim", "F -> F", open=(PARTIAL_SUM,))
def variance_along(
    op: Ops, x: Term, *, dim: Ints | None = None, unbiased: bool = True, keepdim: bool = False
) -> Any:
    """`var.correction`, with a correction of 1 or 0.

    Takes:
        unbiased: If set, the correction is 1.

    >>> op.var.dim([1.0, 3.0], dim=[0], unbiased=False)
    float32[] 1.0
    """
    return variance(op, x, dim=dim, correction=int(unbiased), keepdim=keepdim)


@_over_axes("amax", "T -> T")
def amax(op: Ops, x: Term, *, dim: Ints = (), keepdim: bool = False) -> Any:
    """The greatest element, or NaN if any element is NaN.

    >>> op.amax([[1.0, 2.0], [nan, 3.0]], dim=[1])
    float32[2] [2.0, nan]
    """
    return greatest(op, x, _axes(x, dim), keepdims=keepdim)


@_over_axes("amin", "T -> T")
def amin(op: Ops, x: Term, *, dim: Ints = (), keepdim: bool = False) -> Any:
    """As `amax`, for the least element.

    >>> op.amin([[1, 2], [0, 3]])
    int64[] 0
    """
    return least(op, x, _axes(x, dim), keepdims=keepdim)


@family.overload("max", "T -> T")
def greatest_of_all(op: Ops, x: Term) -> Any:
    """`amax` over all axes.

    Gives:
        []

    >>> op.max([[1, 2], [0, 3]])
    int64[] 3
    """
    return amax(op, x)


@family.overload("min", "T -> T")
def least_of_all(op: Ops, x: Term) -> Any:
    """`amin` over all axes.

    Gives:
        []

    >>> op.min([[1, 2], [0, 3]])
    int64[] 0
    """
    return amin(op, x)


def norm(op: Ops, x: Term, p: float, axes: list[int], keepdims: bool = False) -> Any:
    sizes, total = op.Abs(x), partial(op.ReduceSum, keepdims=keepdims)
    if p == math.inf:  # that of no elements is 0
        largest = greatest(op, sizes, axes, keepdims=keepdims)
        return op.Where(largest < 0, 0, largest)
    if p == -math.inf:
        return least(op, sizes, axes, keepdims=keepdims)
    if p == 0:
        return total(converted(op, converted(op, sizes, BOOL), x.dtype), axes)
    return total(sizes, axes) if p == 1 else op.Pow(total(op.Pow(sizes, p), axes), 1 / p)


@_over_axes("linalg_vector_norm", "F -> G")
def vector_norm(
    op: Ops,
    x: Term,
    *,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Any:
    """The norm (Σ |x|^ord)^(1/ord) over some axes.

    Takes:
        ord: The norm's order. 0 counts the elements that are not zero. inf gives the greatest
            magnitude, and -inf the least.

    >>> op.linalg_vector_norm([3.0, -4.0])
    float32[] 5.0
    """
    x = converted(op, x, x.dtype if dtype is None else dtype)
    return norm(op, opmath(x), ord, _axes(x, dim), keepdim).computed_as(x.dtype)


@_over_axes("any.dims", "T -> B")
def any_over(op: Ops, x: Term, *, dim: Ints | None = None, keepdim: bool = False) -> Any:
    """Whether some element is not zero. For uint8 the result is uint8 too.

    Takes:
        dim: The axes to reduce over. By default all are. An empty list reduces none.
    Gives:
        reduced(x.shape, range(x.ndim) if dim is None else dim, keepdim)

    >>> op.any.dims([[0.0, nan], [0.0, 0.0]], dim=[1])
    bool[2] [True, False]
    """
    truths = converted(op, x, BOOL)
    found = truths if dim == () else op.ReduceMax(truths, _axes(x, dim), keepdims=keepdim)
    return converted(op, found, UINT8 if x.dtype == UINT8 else BOOL)


@_over_one("any.dim", "T -> B")
def any_along(op: Ops, x: Term, *, dim: int, keepdim: bool = False) -> Any:
    """As `any.dims`, over one axis.

    Takes:
        dim: The axis to reduce over.
    Gives:
        reduced(x.shape, dim, keepdim)

    >>> op.any.dim([[0, 1], [0, 0]], dim=0)
    bool[2] [False, True]
    """
    return any_over(op, x, dim=(dim,), keepdim=keepdim)


@family.overload("any", "T -> B")
def any_at_all(op: Ops, x: Term) -> Any:
    """As `any.dims`, over all axes.

    Gives:
        []

    >>> op.any([0, 2])
    bool[] True
    """
    return any_over(op, x)
