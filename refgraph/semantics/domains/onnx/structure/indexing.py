"""Operators that pick elements by position.

Takes:
    data: The tensor to pick from.
    indices: The positions along `axis`. A negative one counts from the end.
    axis: The axis that the indices address.
"""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Indexing")

SAME_RANK = Rule("`indices` has the rank of `data`.")
WITHIN_DATA = Rule("On each axis but `axis`, `indices` is no longer than `data`.")
BATCH_COUNT = Rule("`batch_dims` is not negative, and is less than the rank of each input.")
SAME_BATCH = Rule("`data` and `indices` have the same sizes on the batch axes.")
TUPLE_LENGTH = Rule("An index tuple has from one entry up to one for each axis after the batch.")


def _gathered(data: Tensor, indices: Tensor, *, axis: int) -> Shape:
    if data.shape is None:
        return None
    axis = shapes.check_axis(axis, len(data.shape))
    shapes.check_indices(indices.data, data.shape[axis])
    return None if indices.shape is None else shapes.replaced(data.shape, axis, *indices.shape)


@family.primitive(
    "Gather",
    (1, 11, 13),
    "T, I -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(shapes.AXIS, shapes.INDEX),
    infer=_gathered,
    allowance=MOVED,
    propagate=True,
)
def gather(data: Array, indices: Array, *, axis: int = 0) -> Any:
    """Picks whole slices of `data` along `axis`. The axes of `indices` take that axis's place.

    Gives:
        replaced(data.shape, axis, *indices.shape)

    >>> op.Gather([[1, 2, 3], [4, 5, 6]], [2, -3], axis=1)
    int64[2, 2] [[3, 1], [6, 4]]
    """
    if not data.flags.aligned:  # as a mapped table may be; `take` would first copy all of it
        return data[(slice(None),) * (axis % data.ndim) + (indices,)]
    return np.take(data, indices, axis)


def picked_elements(data: Tensor, indices: Tensor, *, axis: int) -> Shape:
    """The type rule of GatherElements, whose constraints ScatterElements shares."""
    rank = indices.rank if data.rank is None else data.rank
    if rank is None:
        return None
    axis = shapes.check_axis(axis, rank)
    sizes, picked = (shapes.with_rank(SAME_RANK, x, rank) for x in (data, indices))
    if any(dims.less(sizes[other], picked[other]) for other in range(rank) if other != axis):
        WITHIN_DATA.fail(f"indices is {indices} for {data}")
    shapes.check_indices(indices.data, sizes[axis])
    return picked


@family.primitive(
    "GatherElements",
    (11, 13),
    "T, I -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(shapes.AXIS, SAME_RANK, WITHIN_DATA, shapes.INDEX),
    infer=picked_elements,
    allowance=MOVED,
    propagate=True,
)
def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Array:
    """Picks one element of `data` for each element of `indices`. It has the same coordinates as
    that index, except on `axis`, where the index itself is the coordinate.

    Gives:
        indices.shape

    >>> op.GatherElements([[1, 2, 3], [4, 5, 6]], [[2, 0], [-1, 1]], axis=1)
    int64[2, 2] [[3, 1], [6, 5]]
    """
    coordinates = shapes.coordinates(indices.shape)
    coordinates[axis] = indices
    return data[tuple(coordinates)]


def check_tuples(indices: Tensor, sizes: Dims) -> None:
    """Checks each entry of the index tuples against the size of the axis that it addresses."""
    if indices.data is not None:
        for position, size in enumerate(sizes):
            shapes.check_indices(indices.data[..., position], size)


def _gathered_nd(data: Tensor, indices: Tensor, *, batch_dims: int) -> Shape:
    found = f"batch_dims is {batch_dims} for {data} and {indices}"
    ranks = [x.rank for x in (data, indices) if x.rank is not None]
    BATCH_COUNT.require(batch_dims >= 0 and all(batch_dims < rank for rank in ranks), found)
    if data.shape is None or indices.shape is None:
        return None
    batches = [x[:batch_dims] for x in (data.shape, indices.shape)]
    batch = shapes.merge_shapes(SAME_BATCH, "the batches", *batches) or ()
    length, inner = indices.shape[-1], data.shape[batch_dims:]
    if not isinstance(length, int):
        return None
    TUPLE_LENGTH.require(1 <= length <= len(inner), found)
    check_tuples(indices, inner[:length])
    return (*batch, *indices.shape[batch_dims:-1], *inner[length:])


@family.primitive(
    "GatherND",
    (11, 12, 13, 29),
    "T, I -> T",
    types={"T": typesets.CLASSIC_13, "I": {1: typesets.of("int64"), 29: typesets.INDEX}},
    added={"batch_dims": 12},
    rules=(BATCH_COUNT, SAME_BATCH, TUPLE_LENGTH, shapes.INDEX),
    infer=_gathered_nd,
    allowance=MOVED,
    propagate=True,
)
def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    """Picks an element or a slice of `data` for each tuple of indices.

    Takes:
        indices [*outer, length]: The tuples, along the last axis. A negative index counts from the
            end.
        batch_dims: How many leading axes the two inputs share. A tuple addresses the axes after
            them.
    Gives:
        [*outer, *data.shape[batch_dims + length:]]

    >>> op.GatherND([[1, 2, 3], [4, 5, 6]], [[1, 0], [0, -1]])
    int64[2] [4, 3]
    >>> op.GatherND([[1, 2, 3], [4, 5, 6]], [[1], [0]], batch_dims=1)
    int64[2] [2, 4]
    """
    batch = shapes.coordinates(indices.shape[:-1])[:batch_dims]
    return data[*batch, *np.moveaxis(indices, -1, 0)]
