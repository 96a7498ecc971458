"""Operators that read or change a shape and leave the elements in their order.

Takes:
    data: Any tensor.
"""

from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor, show_shape
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.compose import Ops, Term, literal
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Shaping")

TARGET_SIZES = Rule("Each entry of `shape` is a size or -1, and at most one is -1.")
COPIED_SIZE = Rule("Unless `allowzero` is set, a 0 in `shape` stands at an axis that `data` has.")
SAME_COUNT = Rule("The result has as many elements as `data`, and that fixes the size of a -1.")
CUT = Rule("`axis` is in [-rank, rank].")
AXES = Rule("`axes` is a vector, or a scalar for one axis as in ONNX's own expansions.")
SIZE_ONE = Rule("Each axis that is removed has size 1.")


@family.structural(
    "Shape",
    (1, 13, 15, 19, 21, 23, 24, 25),
    "T -> int64",
    types={"T": typesets.STORABLE},
    added={"start": 15, "end": 15},
)
def shape_of(data: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The sizes of the axes of `data`. `start` and `end` work as in a Python slice: a negative one
    counts from the end, and one out of range is clamped.

    Takes:
        start: The first axis to give.
        end: The axis to stop before. By default it goes on to the last.
    Gives:
        [len(data.shape[start:end])]

    >>> op.Shape(zeros((2, 3, 4)), start=-2)
    int64[2] [3, 4]
    """
    if data.shape is None:
        return Tensor(dtypes.INT64, (UNKNOWN,))
    return literal(data.shape[start:end], dtypes.INT64)


@family.structural(
    "Size", (1, 13, 19, 21, 23, 24, 25), "T -> int64", types={"T": typesets.STORABLE}
)
def size_of(data: Tensor) -> Tensor:
    """The number of elements, as a scalar.

    Gives:
        []

    >>> op.Size(zeros((2, 3, 4)))
    int64[] 24
    """
    return literal(data.size, dtypes.INT64)


def _without_doubt(sizes: list[Dim], count: Dim) -> list[Dim]:
    """An entry such as `n - 1` may turn out to be -1. If it is the only one, `count` settles it."""
    sure = [size for size in sizes if dims.at_least(size, 0)]
    others = dims.product(sure)
    settled = len(sure) == len(sizes) - 1 and (UNKNOWN not in sizes or dims.at_least(others, 1))
    return [size if size in sure else count // others if settled else UNKNOWN for size in sizes]


def _reshaped(data: Tensor, shape: Tensor, *, allowzero: int) -> Shape:
    entries = shapes.listed(shape)
    if entries is None:
        return None
    found = f"the target is {show_shape(tuple(entries))} for {data}"
    valid = entries.count(-1) <= 1 and not any(dims.less(entry, -1) for entry in entries)
    TARGET_SIZES.require(valid, found)

    def size(axis: int, entry: Dim) -> Dim:
        if entry != 0 or allowzero:
            # A symbol is taken at its word, though at run time it may turn out to be a copied 0.
            return entry
        if data.shape is None:
            return UNKNOWN
        COPIED_SIZE.require(axis < len(data.shape), found)
        return data.shape[axis]

    sizes = [size(axis, entry) for axis, entry in enumerate(entries)]
    if -1 in sizes:
        others = dims.product(size for size in sizes if size != -1)
        SAME_COUNT.require(others != 0, found)
        sizes[sizes.index(-1)] = data.size // others
    elif not dims.equal(dims.product(sizes), data.size):
        sizes = _without_doubt(sizes, data.size)
    SAME_COUNT.require(not dims.differ(dims.product(sizes), data.size), found)
    return tuple(sizes)


@family.primitive(
    "Reshape",
    (5, 13, 14, 19, 21, 23, 24, 25),
    "T, setting(int64) -> T",
    types={"T": typesets.STORABLE},
    added={"allowzero": 14},
    rules=(shapes.VECTOR, TARGET_SIZES, COPIED_SIZE, SAME_COUNT),
    infer=_reshaped,
    allowance=MOVED,
    propagate=True,
)
def reshape(data: Array, shape: Array, *, allowzero: int = 0) -> Array:
    """The same elements, in row-major order, in a new shape.

    Takes:
        shape: The new sizes. -1 stands for whatever size is left. 0 stands for the size that `data`
            has on that axis.
        allowzero: If 1, a 0 in `shape` is a plain zero.
    Gives:
        [data.size // -prod(sizes) if n == -1 else n for n in sizes]
    Where:
        sizes = [n if n or allowzero else data.shape[i] for i, n in enumerate(shape)]

    >>> op.Reshape([[1, 2, 3, 4], [5, 6, 7, 8]], [0, -1, 2])
    int64[2, 2, 2] [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]
    """
    sizes = [size if size or allowzero else data.shape[axis] for axis, size in enumerate(shape)]
    return data.reshape(sizes)


def _flattened(x: Tensor, *, axis: int) -> Shape:
    if x.shape is None:
        return (1 if axis == 0 else UNKNOWN, UNKNOWN)
    CUT.require(abs(axis) <= len(x.shape), f"axis is {axis} for {x}")
    return dims.product(x.shape[:axis]), dims.product(x.shape[axis:])


@family.composite(
    "Flatten",
    (1, 9, 11, 13, 21, 23, 24, 25),
    "T -> T",
    types={"T": {**typesets.REARRANGED, 1: typesets.IEEE, 9: typesets.CLASSIC}},
    rules=(CUT,),
    infer=_flattened,
    moves=True,
)
def flatten(op: Ops, x: Term, *, axis: int = 1) -> Any:
    """The same elements, in row-major order, as a matrix.

    Takes:
        x: Any tensor.
        axis: The axes before this one merge into the rows, and the rest into the columns.
    Gives:
        [prod(x.shape[:axis]), prod(x.shape[axis:])]

    >>> op.Flatten([[[1, 2]], [[3, 4]]], axis=-1)
    int64[2, 2] [[1, 2], [3, 4]]
    """
    return op.Reshape(x, _flattened(x.value, axis=axis), allowzero=1)


def _listed_axes(axes: Tensor) -> list[Dim] | None:
    AXES.require(axes.rank in (0, 1, None), f"found {axes}")
    elements = shapes.contents(axes)
    return None if elements is None else list(elements.ravel().tolist())


def _squeezed(data: Tensor, axes: Tensor | None = None) -> Shape:
    entries = None if axes is None else _listed_axes(axes)
    if data.shape is None:
        return None
    if axes is None:
        kept = tuple(size for size in data.shape if size != 1)
        return kept if all(dims.differ(size, 1) for size in kept) else None
    if entries is None:
        return None
    known = shapes.all_known(entries)
    if known is None:
        shapes.DISTINCT_AXES.require(len(entries) <= len(data.shape), f"{axes} are axes of {data}")
        return shapes.unknown(len(data.shape) - len(entries))
    removed = shapes.check_axes(known, len(data.shape))
    if any(dims.differ(data.shape[axis], 1) for axis in removed):
        SIZE_ONE.fail(f"the axes are {known} for {data}")
    return tuple(size for axis, size in enumerate(data.shape) if axis not in removed)


_by_axes = partial(
    family.primitive,
    versions=(13, 21, 23, 24, 25),
    signature="T, setting(int64) -> T",
    types={"T": typesets.REARRANGED},
    allowance=MOVED,
    propagate=True,
    upgrade=upgrades.same_meaning,
    moves=True,
)


@_by_axes("Squeeze", rules=(AXES, shapes.AXIS, shapes.DISTINCT_AXES, SIZE_ONE), infer=_squeezed)
def squeeze(data: Array, axes: Array | None = None) -> Array:
    """Removes axes of size 1.

    Takes:
        axes: The axes to remove. By default every axis of size 1 goes. An empty list removes none.
    Gives:
        [n for n in data.shape if n != 1] if axes is None else removed(data.shape, axes)

    >>> op.Squeeze([[[1], [2]]], [-1])
    int64[1, 2] [[1, 2]]
    """
    return np.squeeze(data, None if axes is None else tuple(axes.flat))


@family.composite("Squeeze", (1, 11), "T -> T")
def squeeze_1(op: Ops, data: Term, *, axes: Ints | None = None) -> Any:
    """`axes` is an attribute.

    >>> op.Squeeze([[[1], [2]]], axes=[0])
    int64[2, 1] [[1], [2]]
    """
    return op.Squeeze(data, axes)


def _unsqueezed(data: Tensor, axes: Tensor) -> Shape:
    entries = _listed_axes(axes)
    if entries is None or data.shape is None:
        return None
    rank = len(data.shape) + len(entries)
    known = shapes.all_known(entries)
    if known is None:
        return shapes.unknown(rank)
    new, old = shapes.check_axes(known, rank), iter(data.shape)
    return tuple(1 if axis in new else next(old) for axis in range(rank))


@_by_axes("Unsqueeze", rules=(AXES, shapes.AXIS, shapes.DISTINCT_AXES), infer=_unsqueezed)
def unsqueeze(data: Array, axes: Array) -> Array:
    """Inserts axes of size 1.

    Takes:
        axes: Their positions in the result.
    Gives:
        inserted(data.shape, axes, 1)

    >>> op.Unsqueeze([1, 2], [0, -1])
    int64[1, 2, 1] [[[1], [2]]]
    """
    return np.expand_dims(data, tuple(axes.flat))


@family.composite("Unsqueeze", (1, 11), "T -> T")
def unsqueeze_1(op: Ops, data: Term, *, axes: Ints) -> Any:
    """`axes` is an attribute.

    >>> op.Unsqueeze([1, 2], axes=[1])
    int64[2, 1] [[1], [2]]
    """
    return op.Unsqueeze(data, axes)
