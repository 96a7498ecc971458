"""What tensors can do besides `ops`, written on a graph's values."""

from collections.abc import Callable, Sequence
from typing import Any

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph import DimLike, ShapeLike, TensorValue, ops
from refgraph.graph.ops.validation import check_axis
from refgraph.trace.defaults import defaults


def full(
    shape: ShapeLike, value: float, *, dtype: DType | None = None, device: Device | None = None
) -> TensorValue:
    return ops.constant(value, *defaults(dtype, device)).broadcast_to(shape)


def zeros(
    shape: ShapeLike, *, dtype: DType | None = None, device: Device | None = None
) -> TensorValue:
    return full(shape, 0, dtype=dtype, device=device)


def ones(
    shape: ShapeLike, *, dtype: DType | None = None, device: Device | None = None
) -> TensorValue:
    return full(shape, 1, dtype=dtype, device=device)


def arange(
    start: Any = 0,
    stop: Any = None,
    step: Any = 1,
    out_dim: DimLike | None = None,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> TensorValue:
    """With one bound, it is the stop."""
    dtype, device = defaults(dtype, device)
    start, stop = (0, start) if stop is None else (start, stop)
    return ops.range(start, stop, step, out_dim, dtype=dtype, device=device)


def split(
    x: TensorValue, split_size_or_sections: int | Sequence[DimLike], axis: int = 0
) -> list[TensorValue]:
    """Parts of the sizes listed; or of one size, and a last part with what is left."""
    size = split_size_or_sections
    if not isinstance(size, int):
        return ops.split(x, size, axis)
    if size <= 0:
        raise GraphError(f"the size of a part has to be positive, not {size}")
    total = int(x.shape[check_axis(axis, x.rank)])
    return ops.split(x, [min(size, total - start) for start in range(0, total, size)], axis)


def clip(x: TensorValue, *, min: Any = None, max: Any = None) -> TensorValue:
    raised = x if min is None else ops.max(x, min)
    return raised if max is None else ops.min(raised, max)


def over_all(reduce: Callable[[TensorValue, int], TensorValue]) -> Callable[..., TensorValue]:
    """The reduction, where the axis None stands for all elements."""

    def reduction(x: TensorValue, axis: int | None = -1) -> TensorValue:
        return reduce(x.reshape([-1]), 0) if axis is None else reduce(x, axis)

    return reduction


def updated(x: TensorValue, part: Any, index: Any) -> TensorValue:
    """A copy of `x` with `part` at the index."""
    buffer = ops.buffer_create(x.type.as_buffer())
    buffer[...] = x
    buffer[index] = part
    return buffer[...]
