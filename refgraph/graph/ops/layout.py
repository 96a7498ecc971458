"""Operations that rearrange, join, split or repeat elements."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import claim, emit, emit_many, retyped
from refgraph.graph.dim import Dim, DimLike, StaticDim, form_of, from_form
from refgraph.graph.dtype_promotion import adopt, as_indices, cast, operand
from refgraph.graph.ops import sources
from refgraph.graph.ops.validation import (
    REBIND_ADVICE,
    broadcast_shapes,
    check_axis,
    check_shape,
)
from refgraph.graph.shape import Shape, ShapeLike, forms_of, show
from refgraph.graph.type import FilterLayout
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor
from refgraph.ir import dims


def count(shape: ShapeLike) -> Dim:
    return from_form(dims.product(forms_of(shape)))


def replaced(shape: Shape, axis: int, *sizes: DimLike) -> Shape:
    return Shape([*shape[:axis], *sizes, *shape[axis + 1 :]])


def reshape(x: TensorValueLike, shape: ShapeLike) -> TensorValue:
    """One size may be -1. The number of elements has to be provably the same."""
    x, target = as_tensor(x), Shape(shape)
    refusal = f"cannot reshape {show(x.shape)} to {show(target)}"
    if target.count(Dim(-1)) > 1 or any(size < -1 for size in target.static_dims):
        raise GraphError(f"{refusal}: one size may be -1, and none other negative")
    if Dim(-1) in target:
        others = count(dim for dim in target if dim != -1)
        if others == 0:
            raise GraphError(f"{refusal}: beside a 0, the -1 could be any size")
        target[target.index(Dim(-1))] = count(x.shape) // others
    if count(target) != count(x.shape):
        advice = "" if Shape.is_static(Shape([*x.shape, *target])) else f"; {REBIND_ADVICE}"
        raise GraphError(f"{refusal}: the numbers of elements are not provably equal{advice}")
    return x if target == x.shape else emit("Reshape", x, target, shape=target, allowzero=1)


def rebind(
    x: TensorValueLike, shape: ShapeLike, message: str = "", layout: FilterLayout | None = None
) -> TensorValue:
    """Asserts a shape, which may name new symbols. A run that breaks it fails with `message`."""
    return claim(as_tensor(x), shape, message or "rebind")


def flatten(x: TensorValueLike, start_dim: int = 0, end_dim: int = -1) -> TensorValue:
    """Merges the axes from `start_dim` to `end_dim`, both included, into one."""
    x = as_tensor(x)
    first, last = (check_axis(axis, max(x.rank, 1)) for axis in (start_dim, end_dim))
    if first > last:
        raise GraphError(f"cannot flatten from axis {start_dim} back to axis {end_dim}")
    shape = x.shape
    return reshape(x, [*shape[:first], count(shape[first : last + 1]), *shape[last + 1 :]])


def squeeze(x: TensorValueLike, axis: int) -> TensorValue:
    """Removes `axis`, whose size must be 1."""
    x = as_tensor(x)
    axis = check_axis(axis, x.rank)
    check_shape([x.shape[axis]], [1], f"the size of the squeezed axis {axis}")
    return emit("Squeeze", x, [axis])


def unsqueeze(x: TensorValueLike, axis: int) -> TensorValue:
    """Inserts an axis of size 1, which becomes `axis` of the result."""
    x = as_tensor(x)
    return emit("Unsqueeze", x, [check_axis(axis, x.rank + 1)])


def transpose(x: TensorValueLike, axis_1: int, axis_2: int) -> TensorValue:
    """Swaps two axes."""
    x = as_tensor(x)
    a, b = (check_axis(axis, max(x.rank, 1)) for axis in (axis_1, axis_2))
    return permute(x, [{a: b, b: a}.get(axis, axis) for axis in range(x.rank)])


def permute(x: TensorValueLike, dims: Sequence[int]) -> TensorValue:
    """Reorders the axes: axis `i` of the result is axis `dims[i]` of `x`."""
    x = as_tensor(x)
    order = [check_axis(axis, x.rank) for axis in dims]
    if sorted(order) != list(range(x.rank)):
        raise GraphError(f"{list(dims)} does not list each axis of {x.type} once")
    return x if order == sorted(order) else emit("Transpose", x, perm=order)


def broadcast_to(
    x: TensorValueLike, shape: TensorValue | ShapeLike, out_dims: Iterable[DimLike] | None = None
) -> TensorValue:
    """A shape that is a tensor needs `out_dims`, the dims of the result."""
    x = as_tensor(x)
    if isinstance(shape, TensorValue):
        if out_dims is None:
            raise GraphError("broadcasting to a shape that is a tensor needs `out_dims`")
        target = Shape(out_dims)
        check_shape(shape.shape, [target.rank], "the shape tensor")
        sizes = cast(as_indices(shape, x.device), DType.int64)
        expanded = emit("Expand", x, sizes, device=x.device)
        # Expand keeps a size that is asked to become 1, which is not a broadcast to that shape.
        checked = emit("refgraph.Rebind", expanded, sizes, device=x.device, message="broadcast_to")
        return claim(checked, target, "broadcast_to")
    target = Shape(shape)
    if min(target.static_dims, default=0) < 0 or broadcast_shapes(x.shape, target) != target:
        raise GraphError(f"cannot broadcast {show(x.shape)} to {show(target)}")
    return x if target == x.shape else emit("Expand", x, target, shape=target)


def concat(original_vals: Iterable[TensorValueLike], axis: int = 0) -> TensorValue:
    """The tensors have one dtype: they are not promoted."""
    parts = _tensors(original_vals)
    first = parts[0]
    axis = check_axis(axis, first.rank)
    for part in parts[1:]:
        same = replaced(first.shape, axis, *part.shape[axis : axis + 1])
        check_shape(part.shape, same, f"joining {first.type} and {part.type} along axis {axis}")
    return emit("Concat", first, *(operand(part, first) for part in parts[1:]), axis=axis)


def stack(values: Iterable[TensorValueLike], axis: int = 0) -> TensorValue:
    """Joins tensors of one shape along a new axis."""
    parts = _tensors(values)
    for part in parts:
        check_shape(part.shape, parts[0].shape, "a stacked tensor")
    return concat([unsqueeze(part, axis) for part in parts], axis)


def _tensors(values: Iterable[TensorValueLike]) -> list[TensorValue]:
    tensors = list(map(as_tensor, values))
    if not tensors:
        raise GraphError("there has to be at least one tensor to join")
    return tensors


def split(x: TensorValueLike, split_sizes: Sequence[DimLike], axis: int = 0) -> list[TensorValue]:
    """Cuts `x` along `axis` into parts of the given sizes, which must add up to its size."""
    x, sizes = as_tensor(x), Shape(split_sizes)
    axis = check_axis(axis, x.rank)
    if not sizes:
        return []
    if min(sizes.static_dims, default=0) < 0 or sum(sizes, Dim(0)) != x.shape[axis]:
        raise GraphError(f"cannot split the size {x.shape[axis]} into {show(sizes)}")
    parts = emit_many("Split", len(sizes), x, sizes, axis=axis)
    shapes = (replaced(x.shape, axis, size) for size in sizes)
    return [claim(part, shape, "split") for part, shape in zip(parts, shapes, strict=True)]


def chunk(x: TensorValueLike, chunks: int, axis: int = 0) -> list[TensorValue]:
    """Parts of one size, which has to divide the axis."""
    x = as_tensor(x)
    if x.rank == 0 and chunks == 1:
        return [x]
    size = x.shape[check_axis(axis, x.rank)]
    if chunks < 1 or size // chunks * chunks != size:
        raise GraphError(f"the size {size} does not divide into {chunks} equal chunks")
    return split(x, [size // chunks] * chunks, axis)


def tile(x: TensorValueLike, repeats: Iterable[DimLike]) -> TensorValue:
    """Repeats `x` along each axis as often as `repeats` says."""
    x, times = as_tensor(x), Shape(repeats)
    if times.rank != x.rank or min(times.static_dims, default=1) < 1:
        raise GraphError(f"{x.type} needs a positive repeat for each axis, not {show(times)}")
    return emit("Tile", x, times, shape=[a * b for a, b in zip(x.shape, times, strict=True)])


def repeat_interleave(
    x: TensorValueLike,
    repeats: int | TensorValue,
    axis: int | None = None,
    out_dim: DimLike | None = None,
) -> TensorValue:
    """Repeats each element in place. Without `axis`, `x` is flattened first. A tensor of repeats,
    one for each element or one for all, needs `out_dim`, which is otherwise ignored."""
    x = flatten(x) if axis is None else as_tensor(x)
    axis = check_axis(axis or 0, x.rank)
    size = x.shape[axis]
    if isinstance(repeats, int | Dim):
        if dims.less(form_of(repeats), 1):
            raise GraphError(f"the number of repeats has to be positive, not {repeats}")
        copies = broadcast_to(unsqueeze(x, axis + 1), replaced(x.shape, axis, size, repeats))
        return reshape(copies, replaced(x.shape, axis, size * repeats))
    if out_dim is None:
        raise GraphError("a tensor of repeats needs `out_dim`, the size of the result's axis")
    counts = retyped(cast(as_indices(repeats, x.device), DType.int64), x.device)
    result = emit("Gather", x, _repeated_positions(broadcast_to(counts, [size])), axis=axis)
    return claim(result, replaced(x.shape, axis, out_dim), "repeat_interleave")


def _repeated_positions(counts: TensorValue) -> TensorValue:
    """[2, 0, 1] gives [0, 0, 2]: place k belongs to the number of runs that end at or before it."""
    zero, one = np.array(0, np.int64), np.array(1, np.int64)
    ends = emit("CumSum", counts, zero)
    places = emit("Range", zero, emit("ReduceSum", counts, keepdims=0), one)
    ended = cast(unsqueeze(places, 1) >= ends, DType.int64)
    return emit("ReduceSum", ended, [1], keepdims=0)


def pad(
    input: TensorValueLike,
    paddings: ShapeLike,
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: TensorValueLike = 0,
) -> TensorValue:
    """`paddings` is before and after axis 0, before and after axis 1, and so on."""
    x, amounts = as_tensor(input), Shape(paddings)
    if mode not in ("constant", "reflect", "edge"):
        raise GraphError(f"the mode is 'constant', 'reflect' or 'edge', not {mode!r}")
    if amounts.rank != 2 * x.rank or min(amounts.static_dims, default=0) < 0:
        raise GraphError(f"{x.type} needs {2 * x.rank} paddings of 0 or more, not {show(amounts)}")
    before, after = amounts[::2], amounts[1::2]
    fill = None
    if mode == "constant":
        fill = retyped(cast(reshape(adopt(value, x.dtype, x.device), []), x.dtype), x.device)
    shape = [size + a + b for size, a, b in zip(x.shape, before, after, strict=True)]
    return emit("Pad", x, [*before, *after], fill, shape=shape, mode=mode)


def band_part(
    x: TensorValueLike,
    num_lower: int | None = None,
    num_upper: int | None = None,
    exclude: bool = False,
) -> TensorValue:
    """Zeroes what lies outside a band around the diagonal, or with `exclude` inside it. None, or
    -1, leaves that side of the band open."""
    x = as_tensor(x)
    if x.rank < 2:
        raise GraphError(f"band_part needs matrices, not {x.type}")
    rows, columns = (
        sources.range(0, size, dtype=DType.int64, device=x.device) for size in x.shape[-2:]
    )
    above = columns - unsqueeze(rows, 1)
    inside = sources.constant(True, DType.bool, x.device)
    for width, size, sign in ((num_lower, x.shape[-2], -1), (num_upper, x.shape[-1], 1)):
        if width is not None and width != -1:
            if width < 0 or (isinstance(size, StaticDim) and width >= int(size)):
                raise GraphError(f"a band of {width} diagonals does not fit {x.type}")
            inside = inside & (above * sign <= width)
    zero = sources.constant(0, x.dtype, x.device)
    return emit("Where", inside, *((zero, x) if exclude else (x, zero)))
