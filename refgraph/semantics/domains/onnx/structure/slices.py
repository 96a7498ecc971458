"""Operators that keep a regular part of a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import example, same, vary
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Slicing")

SAME_LENGTHS = Rule("`starts`, `ends`, `axes` and `steps` have the same length.")
NONZERO_STEP = Rule("No step is zero.")
MATRICES = Rule("The input has rank 2 or more.")

FAR = 2**31 - 1
"""Exporters write this or more for "to the end". A symbolic size is taken to be no larger."""


def _position(index: Dim, size: Dim) -> Dim:
    """An index counted from the front. One that is past either end may be moved closer to it."""
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= FAR:
        return size if index > 0 else -1
    # On a plan's open sizes this test would add a guard, and what follows is right without it.
    is_far = isinstance(index, int) and example(index) >= FAR
    if (is_far or not vary((index, size))) and dims.at_least(index, size):
        return size
    is_negative = dims.minimum(dims.maximum(-index, 0), 1)
    return index + size * is_negative


def span(size: Dim, start: Dim, end: Dim, step: Dim) -> tuple[Dim, Dim]:
    """The first position that a slice takes from an axis, and how many it takes."""
    first, end = dims.maximum(_position(start, size), 0), _position(end, size)
    if dims.at_least(step, 0):
        distance = dims.minimum(end, size) - first
    elif dims.at_least(0, step):
        first = dims.minimum(first, size - 1)
        distance, step = first - dims.maximum(end, -1), -step
    else:
        return UNKNOWN, UNKNOWN
    if step == 1 and same(distance, size) and size != UNKNOWN:
        return first, size  # a size is never negative, even where its form does not show that
    return first, dims.maximum(dims.ceil_divide(distance, step), 0)


def _sliced(
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Shape:
    given = [x for x in (starts, ends, axes, steps) if x is not None]
    lengths = (shapes.with_rank(shapes.VECTOR, x, 1)[0] for x in given)
    count = shapes.merge_dims(SAME_LENGTHS, "their lengths", *lengths)
    if data.shape is None:
        return None
    positions = shapes.chosen_axes(axes, count, len(data.shape))
    if positions is None:
        return shapes.unknown(len(data.shape))

    def entries(x: Tensor | None) -> Sequence[Dim]:
        return [1] * len(positions) if x is None else shapes.listed(x) or [UNKNOWN] * len(positions)

    sizes, nonzero = list(data.shape), dims.nonzero_symbols(data.shape)
    for axis, start, end, step in zip(positions, *map(entries, (starts, ends, steps)), strict=True):
        NONZERO_STEP.require(step != 0, f"the step on axis {axis} is 0")
        _, length = span(*(dims.shifted(x, nonzero, 1) for x in (sizes[axis], start, end, step)))
        sizes[axis] = dims.shifted(length, nonzero, -1)
    return tuple(sizes)


@family.primitive(
    "Slice",
    (10, 11, 13),
    "T, setting(I), setting(I), setting(I), setting(I) -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(shapes.VECTOR, SAME_LENGTHS, shapes.AXIS, shapes.DISTINCT_AXES, NONZERO_STEP),
    infer=_sliced,
    allowance=MOVED,
    propagate=True,
    upgrade=upgrades.same_meaning,
    moves=True,
)
def slice_(
    data: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    """On some axes, keeps the positions from a start, by a step, up to but not including an end.

    A negative start or end has the axis's size added. Then, going forward, both are clamped to
    [0, size]. Going backward, the start is clamped to [0, size - 1] and the end to [-1, size - 1].
    So, unlike in NumPy, a backward slice that starts before the front still takes element 0.

    Takes:
        data: The tensor to slice.
        starts: The start on each sliced axis.
        ends: The end on each sliced axis.
        axes: The axes to slice. By default they are the leading ones.
        steps: The step on each sliced axis, which is negative to go backward. By default it is 1.
    Gives:
        replaced(data.shape, sliced, maximum(ceil((end - start) / step), 0))
    Where:
        sliced: `axes`, or its default.
        start, end, step: Those of each sliced axis, after clamping.

    >>> op.Slice([[1, 2, 3, 4, 5]], [-1], [0], [1], [-2])
    int64[1, 2] [[5, 3]]
    >>> op.Slice([1, 2, 3], [-7], [-9], [0], [-1])
    int64[1] [1]
    """
    window = [slice(None)] * data.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes.tolist()):
        step = 1 if steps is None else int(steps[i])
        first, count = span(data.shape[axis], int(starts[i]), int(ends[i]), step)
        stop = first + count * step
        window[axis] = slice(first, None if dims.less(stop, 0) else stop, step)
    return np.asarray(data[tuple(window)], data.dtype)


@family.composite("Slice", (1,), "T -> T")
def slice_1(op: Ops, data: Term, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Any:
    """`starts`, `ends` and `axes` are attributes, and every step is 1.

    >>> op.Slice([1, 2, 3, 4], starts=[1], ends=[-1])
    int64[2] [2, 3]
    """
    return op.Slice(data, starts, ends, axes)


def _triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Shape:
    MATRICES.require(x.rank not in (0, 1), f"found {x}")
    if k is not None:
        shapes.single(k)
    return x.shape


@family.primitive(
    "Trilu",
    (14,),
    "T, setting(int64) -> T",
    types={"T": typesets.CLASSIC_13},
    rules=(MATRICES, shapes.SINGLE),
    infer=_triangle,
    allowance=MOVED,
)
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Array:
    """Keeps a triangle of each matrix, and sets the rest to zero.

    Takes:
        x: The matrices, on the last two axes.
        k: The diagonal that bounds the triangle, a single value. By default it is 0, the main one.
        upper: If 1, an element is kept where its column minus its row is at least `k`. If 0, it is
            kept where that is at most `k`.
    Gives:
        x.shape

    >>> op.Trilu([[1, 2, 3], [4, 5, 6]], 1)
    int64[2, 3] [[0, 2, 3], [0, 0, 6]]
    """
    rows, columns = shapes.coordinates(x.shape[-2:])
    compare = np.greater_equal if upper else np.less_equal
    return np.where(compare(columns - rows, 0 if k is None else k.item()), x, dtypes.zero(x.dtype))
