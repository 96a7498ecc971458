"""Operators that reorder, join, divide or repeat the elements of tensors."""

from itertools import accumulate
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Arranging")

PERMUTATION = Rule("`perm` lists each axis of the input, from 0 to rank - 1, exactly once.")
SAME_RANKS = Rule("All inputs have the same rank.")
SAME_OTHER_SIZES = Rule("The inputs have the same size on each axis but `axis`.")
ONE_WAY = Rule("Exactly one of `split` and `num_outputs` is given.")
PART_COUNT = Rule("There are as many parts as the node has outputs.")
WHOLE_AXIS = Rule("The parts add up to the size of the axis.")
EQUAL_PARTS = Rule("Without `split`, the number of outputs divides the size of the axis.")
ONE_PER_AXIS = Rule("`repeats` has one entry for each axis of the input.")
TIME_AND_BATCH = Rule("`time_axis` and `batch_axis` are 0 and 1 in some order, and both exist.")
ONE_PER_SEQUENCE = Rule("`sequence_lens` is a vector with one entry for each item of the batch.")
SEQUENCE_LENGTH = Rule("Each length is from 0 up to the size of the time axis.")


def _transposed(data: Tensor, *, perm: Ints | None) -> Shape:
    if perm is None:
        return None if data.shape is None else data.shape[::-1]
    sizes = shapes.unknown(len(perm)) if data.shape is None else data.shape
    if sorted(perm) != list(range(len(sizes))):
        PERMUTATION.fail(f"perm is {list(perm)} for {data}")
    return tuple(sizes[axis] for axis in perm)


@family.primitive(
    "Transpose",
    (1, 13, 21, 23, 24, 25),
    "T -> T",
    types={"T": typesets.REARRANGED},
    rules=(PERMUTATION,),
    infer=_transposed,
    allowance=MOVED,
    propagate=True,
)
def transpose(data: Array, *, perm: Ints | None = None) -> Array:
    """Reorders the axes.

    Takes:
        data: Any tensor.
        perm: Axis i of the result is axis `perm[i]` of `data`. By default the order is reversed.
    Gives:
        [data.shape[axis] for axis in perm] if perm else data.shape[::-1]

    >>> op.Transpose([[[1, 2, 3], [4, 5, 6]]], perm=[2, 0, 1])
    int64[3, 1, 2] [[[1, 4]], [[2, 5]], [[3, 6]]]
    """
    return data.transpose(perm)


def _joined(*inputs: Tensor, axis: int) -> Shape:
    rank = next((x.rank for x in inputs if x.rank is not None), None)
    if rank is None:
        return None
    axis = shapes.check_axis(axis, rank)
    by_axis = zip(*(shapes.with_rank(SAME_RANKS, x, rank) for x in inputs), strict=True)
    return tuple(
        sum(sizes)
        if position == axis
        else shapes.merge_dims(SAME_OTHER_SIZES, f"the sizes on axis {position}", *sizes)
        for position, sizes in enumerate(by_axis)
    )


@family.primitive(
    "Concat",
    (4, 11, 13),
    "T -> T",
    types={"T": typesets.CLASSIC_13},
    rules=(shapes.AXIS, SAME_RANKS, SAME_OTHER_SIZES),
    infer=_joined,
    allowance=MOVED,
    propagate=True,
)
def concat(*inputs: Array, axis: int) -> Array:
    """The inputs one after another along `axis`.

    Takes:
        inputs: One or more tensors, whose shapes differ only along `axis`.
        axis: The axis to join them along.
    Gives:
        replaced(inputs[0].shape, axis, sum(x.shape[axis] for x in inputs))

    >>> op.Concat([[1], [2]], [[3, 4], [5, 6]], axis=1)
    int64[2, 3] [[1, 3, 4], [2, 5, 6]]
    """
    return np.concatenate(inputs, axis)


def _even_parts(size: Dim, count: int) -> Dims:
    part = dims.ceil_divide(size, count)
    return (*[part] * (count - 1), size - part * (count - 1))


def _parts(
    x: Tensor, split: Tensor | None = None, *, axis: int, num_outputs: int | None, results: int
) -> list[Shape]:
    both = "neither is" if split is None else "both are"
    ONE_WAY.require((split is None) != (num_outputs is None), f"{both} given")
    count = num_outputs if split is None else shapes.with_rank(shapes.VECTOR, split, 1)[0]
    shapes.merge_dims(PART_COUNT, "the numbers of parts and outputs", count or 0, results)
    listed = None if split is None else shapes.listed_sizes(split)
    if x.shape is None:
        return [None] * results
    axis = shapes.check_axis(axis, len(x.shape))
    size = x.shape[axis]
    parts = _even_parts(size, results) if split is None else listed or shapes.unknown(results)
    if dims.differ(sum(parts), size) or dims.less(parts[-1], 0):
        WHOLE_AXIS.fail(f"the parts would be {list(parts)} for size {size}")
    return [shapes.replaced(x.shape, axis, part) for part in parts]


@family.primitive(
    "Split",
    (18,),
    "T, setting(int64) -> T...",
    types={"T": typesets.CLASSIC_13},
    rules=(ONE_WAY, shapes.VECTOR, PART_COUNT, shapes.SIZES, shapes.AXIS, WHOLE_AXIS),
    infer=_parts,
    allowance=MOVED,
    propagate=True,
    upgrade=upgrades.split,
    moves=True,
)
def split(
    x: Array,
    split: Array | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    results: int,
) -> list[Array]:
    """Cuts `x` into parts along an axis.

    Takes:
        x: The tensor to cut.
        split: The size of each part.
        axis: The axis to cut along.
        num_outputs: The number of parts, if `split` is omitted. Each has the axis's size divided by
            that number, rounded up, except that the last has what is left.
    Gives:
        replaced(x.shape, axis, size): One result for each part.
    Where:
        size: That part's size.

    >>> op.Split([1, 2, 3, 4, 5], num_outputs=3, results=3)
    [int64[2] [1, 2], int64[2] [3, 4], int64[1] [5]]
    """
    parts: Any = _even_parts(x.shape[axis], results) if split is None else split.tolist()
    return np.split(x, list(accumulate(parts[:-1])), axis)


@family.composite("Split", (13,), "T, setting(int64) -> T...", rules=(shapes.AXIS, EQUAL_PARTS))
def split_13(op: Ops, x: Term, split: Term | None = None, *, axis: int = 0, results: int) -> Any:
    """Without `split`, there is one part for each output, and all have the same size.

    >>> op.Split([1, 2, 3, 4], results=2)
    [int64[2] [1, 2], int64[2] [3, 4]]
    """
    if split is None:
        size = x.shape[shapes.check_axis(axis, x.rank)]
        found = f"{results} outputs share the size {size}"
        EQUAL_PARTS.require(not dims.differ(size % results, 0), found)
        split = op.constant([size // results] * results)
    return op.Split(x, split, axis=axis, results=results)


@family.composite("Split", (2, 11), "T -> T...", rules=(shapes.AXIS, EQUAL_PARTS))
def split_2(op: Ops, x: Term, *, axis: int = 0, split: Ints | None = None, results: int) -> Any:
    """`split` is an attribute.

    >>> op.Split([1, 2, 3], split=[1, 2], results=2)
    [int64[1] [1], int64[2] [2, 3]]
    """
    return split_13(op, x, op.constant(split) if split else None, axis=axis, results=results)


def _expanded(x: Tensor, shape: Tensor) -> Shape:
    return shapes.broadcast_shapes(x.shape, shapes.listed_sizes(shape))


@family.primitive(
    "Expand",
    (8, 13),
    "T, setting(int64) -> T",
    types={"T": typesets.CLASSIC_13},
    rules=(shapes.VECTOR, shapes.SIZES, shapes.BROADCAST),
    infer=_expanded,
    allowance=MOVED,
    propagate=True,
)
def expand(x: Array, shape: Array) -> Array:
    """Broadcasts `x` with `shape`. It works both ways: where `shape` has a 1, or no entry, the
    result keeps the size of `x`.

    Takes:
        x: The tensor to repeat.
        shape: The sizes to broadcast it with.
    Gives:
        broadcast(x.shape, shape)

    >>> op.Expand([[1], [2]], [1, 1, 3])
    int64[1, 2, 3] [[[1, 1, 1], [2, 2, 2]]]
    """
    sizes: Any = shapes.broadcast_shapes(x.shape, tuple(shape.tolist()))
    return np.broadcast_to(x, sizes)


def _tiled(x: Tensor, repeats: Tensor) -> Shape:
    counts = shapes.listed_sizes(repeats)
    if counts is None:
        return None if x.shape is None else shapes.unknown(len(x.shape))
    sizes = shapes.with_rank(ONE_PER_AXIS, x, len(counts))
    return tuple(size * count for size, count in zip(sizes, counts, strict=True))


@family.primitive(
    "Tile",
    (6, 13),
    "T, setting(int64) -> T",
    types={"T": typesets.CLASSIC_13},
    rules=(shapes.VECTOR, shapes.SIZES, ONE_PER_AXIS),
    infer=_tiled,
    allowance=MOVED,
    propagate=True,
)
def tile(x: Array, repeats: Array) -> Array:
    """Lays copies of `x` side by side.

    Takes:
        x: The tensor to repeat.
        repeats: The number of copies along each axis.
    Gives:
        x.shape * repeats

    >>> op.Tile([[1, 2]], [2, 2])
    int64[2, 4] [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    if not repeats.all():  # np.tile would first make the copies along the other axes
        return np.empty(x.shape * repeats, x.dtype)
    return np.tile(x, repeats.tolist())


def _reversed(x: Tensor, sequence_lens: Tensor, *, batch_axis: int, time_axis: int) -> Shape:
    found = f"they are {time_axis} and {batch_axis} for {x}"
    TIME_AND_BATCH.require({time_axis, batch_axis} == {0, 1} and x.rank not in (0, 1), found)
    sizes = x.shape or (UNKNOWN, UNKNOWN)
    shapes.fitted(ONE_PER_SEQUENCE, "sequence_lens", sequence_lens, (sizes[batch_axis],))
    shapes.check_range(SEQUENCE_LENGTH, sequence_lens.data, sizes[time_axis])
    return x.shape


@family.primitive(
    "ReverseSequence",
    (10, 28),
    "T, int64 -> T",
    types={"T": typesets.CLASSIC_28},
    rules=(TIME_AND_BATCH, ONE_PER_SEQUENCE, SEQUENCE_LENGTH),
    infer=_reversed,
    allowance=MOVED,
)
def reverse_sequence(
    x: Array, sequence_lens: Array, *, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    """Reverses the first steps of each sequence in a batch. Later steps stay where they are.

    Takes:
        x: The sequences.
        sequence_lens: For each sequence, how many steps are reversed.
        batch_axis: The axis that counts the sequences, 0 or 1.
        time_axis: The axis that counts the steps, which is the other of 0 and 1.
    Gives:
        x.shape

    >>> op.ReverseSequence([[1, 2, 3], [4, 5, 6]], [2, 3], batch_axis=0, time_axis=1)
    int64[2, 3] [[2, 1, 3], [6, 5, 4]]
    """
    coordinates = shapes.coordinates(x.shape[:2])
    time, length = coordinates[time_axis], sequence_lens[coordinates[batch_axis]]
    coordinates[time_axis] = np.where(time < length, length - 1 - time, time)
    return x[tuple(coordinates)]
