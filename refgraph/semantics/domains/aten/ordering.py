"""Where the extremes are, and sorting. NaN is greater than every number.

Takes:
    descending: If set, the greatest element comes first.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.axes import axis_of, like, reshaped, with_an_axis
from refgraph.semantics.domains.aten.overloads import Overloads, Size
from refgraph.semantics.domains.onnx.structure.search import ANY_ORDER, UNORDERED_NAN
from refgraph.semantics.domains.onnx.sums.extremes import UNORDERED

family = Overloads("ATen: ordering")

TIES = Unspecified(
    "Among equal elements, which index stands where is undefined. Canonically the earlier one comes"
    " first.",
    undefined=True,
)
UNSORTED = Unspecified(
    "With `sorted` off, an axis other than the last has an undefined order.", undefined=True
)

_argmax, _argmin = (steps.settled(name, UNORDERED) for name in ("ArgMax", "ArgMin"))
_top = steps.settled("TopK", UNORDERED_NAN)
_over_one = partial(family.overload, rules=(shapes.AXIS,))


def _position(op: Ops, find: steps.Step, x: Term, dim: int | None, keepdim: bool) -> Any:
    if dim is not None:
        return like(op, find(op, with_an_axis(op, x), axis=dim, keepdims=keepdim), x)
    found = find(op, reshaped(op, x, [math.prod(x.shape)]))
    return reshaped(op, found, [1] * x.rank if keepdim else [])


@_over_one("argmax", "N -> int64")
def argmax(op: Ops, x: Term, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """The position of the first greatest element, or of the first NaN.

    Takes:
        dim: The axis to search along. Without it, all elements count, in row-major order.
    Gives:
        reduced(x.shape, range(x.ndim) if dim is None else dim, keepdim)

    >>> op.argmax([[1, 5], [5, 0]])
    int64[] 1
    """
    return _position(op, _argmax, x, dim, keepdim)


@_over_one("argmin", "N -> int64")
def argmin(op: Ops, x: Term, *, dim: int | None = None, keepdim: bool = False) -> Any:
    """As `argmax`, for the first least element. A NaN wins here too.

    Takes:
        ...: As for argmax.

    >>> op.argmin([[1.0, 0.0], [nan, 0.0]], dim=1)
    int64[2] [1, 0]
    """
    return _position(op, _argmin, x, dim, keepdim)


def _with_position(op: Ops, find: steps.Step, x: Term, dim: int, keepdim: bool) -> list[Term]:
    rows = with_an_axis(op, x)
    position = find(op, rows, axis=dim)
    both = [op.GatherElements(rows, position, axis=dim), position]
    return both if keepdim and x.rank else [op.Squeeze(one, [dim]) for one in both]


@_over_one("max.dim", "T -> T, int64")
def greatest(op: Ops, x: Term, *, dim: int, keepdim: bool = False) -> Any:
    """`amax` and `argmax` along `dim`.

    Gives:
        reduced(x.shape, dim, keepdim): The elements.
        reduced(x.shape, dim, keepdim): Their positions along `dim`.

    >>> op.max.dim([3, 7, 7], dim=0)
    [int64[] 7, int64[] 1]
    """
    return _with_position(op, _argmax, x, dim, keepdim)


@_over_one("min.dim", "T -> T, int64")
def least(op: Ops, x: Term, *, dim: int, keepdim: bool = False) -> Any:
    """`amin` and `argmin` along `dim`.

    Gives:
        reduced(x.shape, dim, keepdim): The elements.
        reduced(x.shape, dim, keepdim): Their positions along `dim`.

    >>> op.min.dim([3, 7, 3], dim=0)
    [int64[] 3, int64[] 0]
    """
    return _with_position(op, _argmin, x, dim, keepdim)


@steps.primitive("I, T -> I", infer=shapes.same_shape, allowance=MOVED)
def _untied(indices: Array, x: Array, *, axis: int, largest: int, choose: Choices) -> Array:
    """The first `indices` of a sort. Those of an element that has an equal are undefined."""
    rows = np.sort(np.moveaxis(x, axis, -1).astype(np.float64 if x.dtype.kind == "V" else x.dtype))
    rows = rows[..., ::-1] if largest else rows
    a, b = rows[..., :-1], rows[..., 1:]
    equal = (a == b) | ((a != a) & (b != b))
    tied = np.zeros(rows.shape, bool)
    tied[..., :-1] = equal
    tied[..., 1:] |= equal
    return choose.undefined(TIES, indices, np.moveaxis(tied[..., : indices.shape[axis]], -1, axis))


def _ranked(op: Ops, x: Term, k: int | None, dim: int, largest: bool, *, stable: bool) -> Any:
    rows, axis = with_an_axis(op, x), axis_of(x, dim)
    values, indices = _top(
        op, rows, [rows.shape[axis] if k is None or not x.rank else k], axis=axis, largest=largest
    )
    indices = indices if stable else _untied(op, indices, rows, axis=axis, largest=largest)
    return like(op, values, x), like(op, indices, x)


@_over_one("sort", "T -> T, int64?", open=(TIES,))
def sort(op: Ops, x: Term, *, dim: int = -1, descending: bool = False, results: int) -> Any:
    """The elements in order along `dim`.

    Gives:
        x.shape: The elements.
        x.shape: The position along `dim` that each had.

    >>> op.sort([2.0, nan, 1.0])
    [float32[3] [1.0, 2.0, nan], int64[3] [2, 0, 1]]
    """
    return _ranked(op, x, None, dim, descending, stable=results < 2)


@_over_one("sort.stable", "T -> T, int64?", open=(TIES,))
def sort_stably(
    op: Ops,
    x: Term,
    *,
    stable: bool | None = None,
    dim: int = -1,
    descending: bool = False,
    results: int,
) -> Any:
    """As `sort`, with a choice about equal elements.

    Takes:
        stable: If set, equal elements keep their order.
        ...: As for sort.

    >>> op.sort.stable([1, 2, 1], stable=True, descending=True)
    [int64[3] [2, 1, 1], int64[3] [1, 0, 2]]
    """
    return _ranked(op, x, None, dim, descending, stable=stable or results < 2)


@steps.primitive("T -> T", infer=shapes.same_shape, allowance=MOVED)
def _shuffled(x: Array, *, axis: int, choose: Choices) -> Array:
    # The oracle sorts what may come in any order, and takes that to lie along the last axis.
    return choose.undefined(ANY_ORDER if axis == x.ndim - 1 else UNSORTED, x, x.shape[axis] > 1)


@_over_one("topk", "N -> N, int64?", open=(TIES, ANY_ORDER, UNSORTED))
def topk(
    op: Ops,
    x: Term,
    *,
    k: Size,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    results: int,
) -> Any:
    """The `k` greatest elements along `dim`, greatest first.

    Takes:
        k: How many elements to take.
        largest: If it is not set, it takes the least elements, least first.
        sorted: If it is not set, the same elements may come in any order.
    Gives:
        replaced(x.shape, dim, k) if x.ndim else []: The elements.
        replaced(x.shape, dim, k) if x.ndim else []: Their positions along `dim`.

    >>> op.topk([1, 5, 3], k=2)
    [int64[2] [5, 3], int64[2] [1, 2]]
    """
    both = _ranked(op, x, k, dim, largest, stable=results < 2)
    return both if sorted or not x.rank else [_shuffled(op, y, axis=axis_of(x, dim)) for y in both]
