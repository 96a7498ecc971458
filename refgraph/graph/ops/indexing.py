"""Gathers and scatters. Negative indices count from the end; those out of range are errors."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.dim import DimLike, StaticDim
from refgraph.graph.dtype_promotion import adopt, as_indices, cast, operand
from refgraph.graph.ops import sources
from refgraph.graph.ops.reduction import nonzero
from refgraph.graph.ops.validation import check_axis, check_shape
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor


def gather(input: TensorValueLike, indices: TensorValueLike, axis: int) -> TensorValue:
    """Picks the slices along `axis` that `indices` names. Its axes take that axis's place."""
    x = as_tensor(input)
    return emit("Gather", x, as_indices(indices, x.device), axis=check_axis(axis, x.rank))


def gather_nd(input: TensorValueLike, indices: TensorValueLike, batch_dims: int = 0) -> TensorValue:
    """Each vector along the last axis of `indices` picks a slice, within its batch."""
    x = as_tensor(input)
    vectors = _index_vectors(indices, x)
    check_shape(vectors.shape[:batch_dims], x.shape[:batch_dims], "the batch dims of the indices")
    return emit("GatherND", x, vectors, batch_dims=batch_dims)


def _index_vectors(indices: TensorValueLike, x: TensorValue) -> TensorValue:
    vectors = as_indices(indices, x.device)
    if vectors.rank == 0 or not isinstance(vectors.shape[-1], StaticDim):
        raise GraphError(
            f"the last dim of the indices has to be static, but they are {vectors.type}"
        )
    return cast(vectors, DType.int64)


class _Scatter(Protocol):
    def __call__(
        self,
        input: TensorValueLike,
        updates: TensorValueLike,
        indices: TensorValueLike,
        axis: int = -1,
    ) -> TensorValue: ...


def _scatter(name: str, reduction: str) -> _Scatter:
    def apply(
        input: TensorValueLike, updates: TensorValueLike, indices: TensorValueLike, axis: int = -1
    ) -> TensorValue:
        x = as_tensor(input)
        new, places = operand(updates, x), as_indices(indices, x.device)
        check_shape(new.shape, places.shape, "the updates")
        axis = check_axis(axis, x.rank)
        return emit("ScatterElements", x, places, new, axis=axis, reduction=reduction)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The operator ScatterElements, with the reduction {reduction!r}."
    return apply


def _scatter_nd(name: str, reduction: str) -> Callable[..., TensorValue]:
    def apply(
        input: TensorValueLike, updates: TensorValueLike, indices: TensorValueLike
    ) -> TensorValue:
        x = as_tensor(input)
        new, vectors = operand(updates, x), _index_vectors(indices, x)
        *batch, depth = vectors.shape
        check_shape(new.shape, [*batch, *x.shape[int(depth) :]], "the updates")
        return emit("ScatterND", x, vectors, new, reduction=reduction)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The operator ScatterND, with the reduction {reduction!r}."
    return apply


scatter = _scatter("scatter", "none")
scatter_add = _scatter("scatter_add", "add")
scatter_mul = _scatter("scatter_mul", "mul")
scatter_max = _scatter("scatter_max", "max")
scatter_min = _scatter("scatter_min", "min")
scatter_nd = _scatter_nd("scatter_nd", "none")
scatter_nd_add = _scatter_nd("scatter_nd_add", "add")
scatter_nd_mul = _scatter_nd("scatter_nd_mul", "mul")
scatter_nd_max = _scatter_nd("scatter_nd_max", "max")
scatter_nd_min = _scatter_nd("scatter_nd_min", "min")


def masked_scatter(
    input: TensorValueLike, mask: TensorValueLike, updates: TensorValueLike, out_dim: DimLike
) -> TensorValue:
    """Writes the first elements of `updates`, in row-major order, where `mask` is true. `out_dim`
    names the number of those places."""
    x = as_tensor(input)
    given = np.array(mask, bool) if isinstance(mask, list | tuple | np.ndarray) else mask
    places = nonzero(adopt(given, DType.bool, x.device).broadcast_to(x.shape), out_dim)
    first = sources.range(0, places.shape[0], dtype=DType.int64, device=x.device)
    new = gather(operand(updates, x).flatten(), first, axis=0)
    return emit("ScatterND", x, places, new)
