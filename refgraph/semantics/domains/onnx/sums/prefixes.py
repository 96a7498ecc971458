"""Running totals: operators that combine each element with those before it along an axis.

Takes:
    x: The numbers.
    axis: The axis to run along, a single value.
    exclusive: If 1, each total leaves out the element itself.
    reverse: If 1, the totals start from the far end.
Gives:
    x.shape
"""

from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices
from refgraph.semantics.domains.onnx.sums import partials
from refgraph.semantics.domains.onnx.sums.reductions import multiplied
from refgraph.semantics.domains.onnx.sums.softmax import along_axis
from refgraph.semantics.operator import Family

family = Family("Running totals")

_NUMBERS = typesets.growing(
    typesets.LONG_INTS | typesets.of("float32 float64"), {14: typesets.of("float16 bfloat16")}
)


def _same_shape(x: Tensor, axis: Tensor, **_: int) -> Shape:
    known = shapes.single(axis)
    return along_axis(x, axis=known) if isinstance(known, int) else x.shape


def _running(combine: np.ufunc, x: Array, axis: Array, exclusive: int, reverse: int) -> Array:
    order = slice(None, None, -1 if reverse else 1)
    rows = np.moveaxis(x, axis.item(), -1)[..., order]
    totals = combine.accumulate(rows, -1)
    if exclusive:
        totals = np.roll(totals, 1, -1)
        totals[..., :1] = combine.identity
    return np.moveaxis(totals[..., order], -1, axis.item())


def _sums(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    return _running(np.add, x, axis, exclusive, reverse)


def _count(_: Array, x: Array, axis: Array | int, **attributes: int) -> Array:
    """How many elements go into each one of the result."""
    return _sums(np.ones(x.shape), np.asarray(axis), **attributes)


def _terms(places: Array, x: Array, axis: Array, *, exclusive: int, reverse: int) -> Array:
    index = list(np.unravel_index(places, x.shape))
    own, order = index.pop(axis.item())[:, None], slice(None, None, -1 if reverse else 1)
    rows = np.moveaxis(x, axis.item(), -1)[tuple(index)]
    distance = (own - np.arange(rows.shape[-1])) * order.step
    return np.where(distance >= bool(exclusive), rows, 0)[:, order]


@family.primitive(
    "CumSum",
    (11, 14),
    "T, setting(I) -> T",
    types={"T": _NUMBERS, "I": typesets.INDEX},
    rules=(shapes.SINGLE, shapes.AXIS),
    open=(OVERFLOW,),
    infer=_same_shape,
    allowance=allowances.summed(_sums, _count, _terms),
    propagate=True,
)
def cumulative_sum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    """The sum of each element and those before it along `axis`.

    >>> op.CumSum([1, 10, 100], 0)
    int64[3] [1, 11, 111]
    >>> op.CumSum([1, 10, 100], 0, exclusive=1, reverse=1)
    int64[3] [110, 100, 0]
    """
    return _running(np.add, x, axis, exclusive, reverse)


def _products(x: Array, axis: Array, *, exclusive: int, reverse: int) -> Any:
    if axis.dtype == object:
        return None  # the verifier does not know the axis
    return _running(np.multiply, x, axis, exclusive, reverse)


@family.primitive(
    "CumProd",
    (26,),
    "T, setting(I) -> T",
    types={"T": _NUMBERS, "I": typesets.INDEX},
    rules=(shapes.SINGLE, shapes.AXIS),
    open=(OVERFLOW, partials.PARTIAL_PRODUCT),
    infer=_same_shape,
    allowance=multiplied(lambda *operands, dtypes, **attributes: _count(*operands, **attributes)),
    propagate=_products,
)
def cumulative_product(
    x: Array,
    axis: Array,
    *,
    exclusive: int = 0,
    reverse: int = 0,
    choose: Choices,
    dtypes: list[DType | None],
) -> Array:
    """The product of each element and those before it along `axis`.

    >>> op.CumProd([2, 3, 5], 0, exclusive=1, reverse=1)
    int64[3] [15, 5, 1]
    """
    multiply = partial(_products, axis=axis, exclusive=exclusive, reverse=reverse)
    return partials.of_product(multiply(x), multiply, x, dtypes[0], choose)


def _logarithm_error(result: Array, x: Array, *, axis: int) -> Any:
    terms = _count(result, x, axis)
    return np.sqrt(terms) * (np.abs(result) + 4) + terms / 8


@family.primitive(
    "LogCumSumExp",
    (29,),
    "T -> T",
    types={"T": typesets.FLOATS},
    rules=(shapes.AXIS,),
    infer=along_axis,
    allowance=Allowance(
        "√K (|result| + 4) + K / 8 for K terms, since each step may round the logarithm itself.",
        _logarithm_error,
        accumulates=True,
    ),
)
def log_cumulative_sum_exp(x: Array, *, axis: int = 0) -> Any:
    """The natural logarithm of the running sum of exp(x) along `axis`, each element included. It
    does not overflow. A NaN makes its own result and all later ones NaN. Short of that, +inf makes
    them +inf.

    >>> op.LogCumSumExp([-inf, 0.0, 0.0, 1000.0])
    float32[4] [-inf, 0.0, 0.693147, 1000.0]
    """
    return np.logaddexp.accumulate(x, axis)
