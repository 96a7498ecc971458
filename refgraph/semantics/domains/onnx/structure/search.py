"""Operators that select elements by their values, or by a mask.

Takes:
    x: The tensor to search.
"""

import math
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT, MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Searching")

K_FITS = Rule("`k` is from 0 up to the size of the axis.")
MASK = Rule("`condition` has rank 1, and the input has rank 1 or more.")
MASK_FITS = Rule("`condition` is false at any position that the input does not have.")
SORTED_FLAG = Rule("`sorted` is 0 or 1.")

UNORDERED_NAN = Unspecified(
    "NaN has no place in the order, so a result that ranks one is undefined. Canonically all NaNs"
    " are equal, and greater than infinity.",
    undefined=True,
    strict=True,
)
ANY_ORDER = Unspecified(
    "With `sorted` off, the order of the k elements is undefined. Canonically they are sorted.",
    undefined=True,
)


def _top(x: Tensor, k: Tensor, *, axis: int, **_: int) -> list[Shape]:
    count = shapes.single(k)
    K_FITS.require(not dims.less(count, 0), f"it is {count}")
    if x.shape is None:
        return [None, None]
    axis = shapes.check_axis(axis, len(x.shape))
    K_FITS.require(not dims.less(x.shape[axis], count), f"it is {count} on axis {axis} of {x}")
    return [shapes.replaced(x.shape, axis, count)] * 2


@family.primitive(
    "TopK",
    (10, 11, 24),
    "T, setting(int64) -> T, int64",
    types={"T": typesets.growing(typesets.IEEE, {11: typesets.INTS, 24: typesets.BFLOAT16})},
    added={"largest": 11, "sorted": 11},
    rules=(shapes.SINGLE, shapes.AXIS, K_FITS),
    open=(UNORDERED_NAN, ANY_ORDER),
    infer=_top,
    allowance=EXACT,
    upgrade=upgrades.same_meaning,
)
def top_k(
    x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1, choose: Choices
) -> list[Array]:
    """The `k` greatest elements along an axis, greatest first. Of equal elements, the one with the
    lower index comes first.

    Takes:
        k: How many elements to take, a single value.
        axis: The axis to search along.
        largest: If 0, it takes the least elements, least first.
        sorted: If 0, the same elements may come in any order.
    Gives:
        replaced(x.shape, axis, k): The elements.
        replaced(x.shape, axis, k): Their indices along `axis`.

    >>> op.TopK([3, 9, 1, 9], [3])
    [int64[3] [9, 9, 3], int64[3] [1, 3, 0]]
    """
    if largest:  # sorting the mirror image keeps ties in order, and negates nothing
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    indices = np.take(order, np.arange(k.item()), axis)
    has_nan = np.broadcast_to(np.isnan(x).any(axis, keepdims=True), indices.shape)
    if shuffled := not sorted and k.item() > 1:
        orders = indices, np.flip(indices, axis), np.sort(indices, axis)
        indices = orders[choose.either(ANY_ORDER, 0, 1, 2)]
    return [
        choose.undefined(ANY_ORDER, choose.undefined(UNORDERED_NAN, result, has_nan), shuffled)
        for result in (np.take_along_axis(x, indices, axis), indices)
    ]


@family.composite("TopK", (1,), "T -> T, int64")
def top_k_1(op: Ops, x: Term, *, k: int, axis: int = -1) -> Any:
    """`k` is an attribute.

    >>> op.TopK([0.5, 2.0], k=1)
    [float32[1] [2.0], int64[1] [1]]
    """
    return op.TopK(x, [k], axis=axis)


def _count(x: Tensor) -> Dim:
    """How many elements are not zero."""
    if x.data is None:
        return 0 if x.size == 0 else UNKNOWN
    return int(np.count_nonzero(x.data != dtypes.zero(x.data.dtype)))


@family.primitive(
    "NonZero",
    (9, 13),
    "T -> int64",
    types={"T": typesets.CLASSIC_13},
    infer=lambda x: (UNKNOWN if x.rank is None else x.rank, _count(x)),
    allowance=MOVED,
    sized_by_values=True,
)
def non_zero(x: Array) -> Array:
    """The coordinates of the elements that are not zero, false or the empty string. NaN is not
    zero.

    Gives:
        [x.ndim, count]: A column for each such element, in row-major order. For a scalar there are
            no rows.
    Where:
        count: The number of such elements.

    >>> op.NonZero([[0, 7, 0], [8, 0, 9]])
    int64[2, 3] [[0, 1, 1], [1, 0, 2]]
    """
    return np.argwhere(x != dtypes.zero(x.dtype)).T


def _compressed(x: Tensor, condition: Tensor, *, axis: int | None) -> Shape:
    MASK.require(x.rank != 0 and condition.rank in (1, None), f"found {x} and {condition}")
    sizes, axis = ((x.size,), 0) if axis is None else (x.shape, axis)
    if sizes is None:
        return None
    axis = shapes.check_axis(axis, len(sizes))
    if condition.data is not None and isinstance(size := sizes[axis], int):
        MASK_FITS.require(not condition.data[size:].any(), f"it is true past the size {size}")
    return shapes.replaced(sizes, axis, _count(condition))


@family.composite(
    "Compress",
    (9, 11, 28),
    "T, bool -> T",
    types={"T": typesets.CLASSIC_28},
    rules=(MASK, shapes.AXIS, MASK_FITS),
    infer=_compressed,
    sized_by_values=True,
)
def compress(op: Ops, x: Term, condition: Term, *, axis: int | None = None) -> Any:
    """The slices of `x` at which `condition` is true.

    Takes:
        condition [length]: A truth value for each slice. If it is too short, the rest are false.
        axis: The axis to slice along. Without it, `x` is flattened first.
    Gives:
        [sum(condition)] if axis is None else replaced(x.shape, axis, sum(condition))

    >>> op.Compress([[1, 2, 3], [4, 5, 6]], [False, True], axis=1)
    int64[2, 1] [[2], [5]]
    """
    positions = op.Squeeze(op.NonZero(condition), [0])
    return op.Gather(op.Reshape(x, [-1]) if axis is None else x, positions, axis=axis or 0)


def _distinct(x: Tensor, *, axis: int | None, sorted: int) -> list[Shape]:
    SORTED_FLAG.require(sorted in (0, 1), f"it is {sorted}")
    sizes, axis = ((x.size,), 0) if axis is None else (x.shape, axis)
    if sizes is None:
        return [None, (UNKNOWN,), (UNKNOWN,), (UNKNOWN,)]
    axis = shapes.check_axis(axis, len(sizes))
    count = sizes[axis] if sizes[axis] in (0, 1) else UNKNOWN
    return [shapes.replaced(sizes, axis, count), (count,), (sizes[axis],), (count,)]


@family.primitive(
    "Unique",
    (11, 28),
    "T -> T, int64?, int64?, int64?",
    types={"T": typesets.CLASSIC_28},
    rules=(SORTED_FLAG, shapes.AXIS),
    open=(UNORDERED_NAN,),
    infer=_distinct,
    allowance=EXACT,
    sized_by_values=True,
)
def unique(x: Array, *, axis: int | None = None, sorted: int = 1, choose: Choices) -> list[Array]:
    """The distinct slices of `x` along an axis, or its distinct elements.

    Slices compare element by element in row-major order, strings by code point, and complex numbers
    by the real part first. The two zeros are equal, and the one that occurs first stands for both.

    Takes:
        axis: The axis to slice along. Without it, `x` is flattened first.
        sorted: If 1, the distinct slices ascend. If 0, they come in the order in which they occur.
    Gives:
        [count] if axis is None else replaced(x.shape, axis, count): The distinct slices.
        [count]: Where each of them first occurs in `x`.
        [x.size if axis is None else x.shape[axis]]: Which of them each slice of `x` is.
        [count]: How often each of them occurs.
    Where:
        count: The number of distinct slices.

    >>> op.Unique([5, 3, 5, 4])
    [int64[3] [3, 4, 5], int64[3] [1, 3, 0], int64[4] [2, 0, 2, 1], int64[3] [1, 1, 2]]
    """
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    slices = np.moveaxis(x, axis, 0)
    # Each element's place in the order stands in for it, so that slices of any type can be sorted.
    _, places = np.unique(slices.ravel(), return_inverse=True)
    rows = places.reshape(len(slices), math.prod(slices.shape[1:]))
    _, first, which, counts = np.unique(rows, True, True, True, axis=0)
    which = which.ravel()
    if not sorted:
        order = np.argsort(first)
        first, which, counts = first[order], np.argsort(order)[which], counts[order]
    has_nan = x.dtype.kind in "fc" and bool(np.isnan(x).any())
    results = np.take(x, first, axis), first, which, counts
    return [choose.undefined(UNORDERED_NAN, result, has_nan) for result in results]
