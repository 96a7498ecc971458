"""Operators that rearrange elements. A value has no strides here, so a view is like a copy."""

from functools import partial, reduce
from typing import Any

from refgraph.ir import dims
from refgraph.ir.dtypes import INT64, DType
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import (
    AXES,
    along,
    axes_of,
    axis_of,
    counting,
    reshaped,
    with_an_axis,
)
from refgraph.semantics.domains.aten.overloads import (
    Operand,
    Overloads,
    Scalar,
    Scalars,
    Size,
    Sizes,
)
from refgraph.semantics.domains.aten.promotion import converted, dtype_of, promote
from refgraph.semantics.domains.onnx.encodings.casts import SKIPPED_ROUNDING
from refgraph.semantics.domains.onnx.encodings.conversions import OUT_OF_RANGE
from refgraph.semantics.rules import OPERAND_TYPES, Rule
from refgraph.semantics.signature import Ints

family = Overloads("ATen: views and copies")

ENOUGH_SIZES = Rule("There is an entry for each axis of `x`.")
FORWARD = Rule("`step` is positive.")
WINDOW = Rule("`size` is at most that of the axis, and `step` is positive.")
STRIDES = Rule("`stride` has an entry for each of `size`. None is negative, nor is the offset.")

_moving = partial(family.overload, signature="S -> S", moves=True)
_on_axis = partial(_moving, rules=(shapes.AXIS,))
_END = 2**63 - 1


@_moving("alias")
def alias(op: Ops, x: Term) -> Any:
    """`x` itself.

    >>> op.alias([1, 2])
    int64[2] [1, 2]
    """
    return op.Identity(x)


@_moving("clone")
def clone(op: Ops, x: Term, *, memory_format: str | None = None) -> Any:
    """`x` itself, whatever order its copy has in memory.

    >>> op.clone([1, 2], memory_format="contiguous_format")
    int64[2] [1, 2]
    """
    return op.Identity(x)


@_moving("_to_copy", signature="S -> R", open=(SKIPPED_ROUNDING, OUT_OF_RANGE))
def to_copy(
    op: Ops,
    x: Operand,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    memory_format: str | None = None,
) -> Any:
    """`x` in `dtype`, as by Cast. This is `x.to(...)`.

    Takes:
        dtype: The result's dtype. By default it is that of `x`.

    >>> op._to_copy([2.7, -2.7], dtype=int32)
    int32[2] [2, -2]
    """
    return op.Identity(converted(op, x, dtype_of(x) if dtype is None else dtype))


@_moving(
    "copy", signature="S, R -> S", rules=(shapes.STRETCHES,), open=(SKIPPED_ROUNDING, OUT_OF_RANGE)
)
def copy(op: Ops, x: Term, src: Operand) -> Any:
    """`src`, cast to the dtype of `x` and broadcast to its shape. It is what `x.copy_(src)` leaves.

    Takes:
        x: A tensor of which only the shape and the dtype matter.
        src: The elements.

    >>> op.copy([0, 0], [2.5])
    int64[2] [2, 2]
    """
    source = converted(op, src, x.dtype)
    shapes.check_stretches(source.value, x.shape)
    return op.Expand(source, op.Shape(x))


@_moving("view")
def view(op: Ops, x: Term, *, size: Sizes) -> Any:
    """The elements of `x`, in row-major order, in a new shape.

    Takes:
        size: The new sizes. One may be -1, which stands for whatever size is left.
    Gives:
        [x.size // -prod(size) if n == -1 else n for n in size]

    >>> op.view([1, 2, 3, 4], size=[-1, 2])
    int64[2, 2] [[1, 2], [3, 4]]
    """
    return reshaped(op, x, size)


@_moving("permute", rules=AXES)
def permute(op: Ops, x: Term, *, dims: Ints) -> Any:
    """`x` with its axes reordered.

    Takes:
        dims: Axis i of the result is axis `dims[i]` of `x`.
    Gives:
        [x.shape[axis] for axis in dims]

    >>> op.permute([[1, 2]], dims=[-1, 0])
    int64[2, 1] [[1], [2]]
    """
    return op.Transpose(x, perm=axes_of(x, dims))


@_moving("expand", rules=(ENOUGH_SIZES, shapes.STRETCHES))
def expand(op: Ops, x: Term, *, size: Sizes) -> Any:
    """`x` broadcast to a shape.

    Takes:
        size: The new sizes, lined up with the last axes. -1 keeps the size that an axis has.
    Gives:
        [x.shape[i - len(size)] if n == -1 else n for i, n in enumerate(size)]

    >>> op.step("expand", [[1], [2]], size=[-1, 2])
    int64[2, 2] [[1, 1], [2, 2]]
    """
    new = len(size) - x.rank
    ENOUGH_SIZES.require(new >= 0, f"size is {list(size)} for {x.value}")
    kept = (own if one == -1 else one for own, one in zip(x.shape, size[new:], strict=True))
    target = (*size[:new], *kept)
    shapes.check_stretches(x.value, target)
    return op.Expand(x, op.constant(target, INT64))


@_moving("repeat", rules=(ENOUGH_SIZES,))
def repeat(op: Ops, x: Term, *, repeats: Sizes) -> Any:
    """Copies of `x` side by side.

    Takes:
        repeats: The number of copies along each axis. If there are more entries than axes, the
            first ones are for new axes in front.
    Gives:
        inserted(x.shape, range(len(repeats) - x.ndim), 1) * repeats

    >>> op.repeat([1, 2], repeats=[1, 2])
    int64[1, 4] [[1, 2, 1, 2]]
    """
    new = len(repeats) - x.rank
    ENOUGH_SIZES.require(new >= 0, f"repeats is {list(repeats)} for {x.value}")
    return op.Tile(op.Unsqueeze(x, list(range(new))), op.constant(repeats, INT64))


@_on_axis("unsqueeze")
def unsqueeze(op: Ops, x: Term, *, dim: int) -> Any:
    """`x` with a new axis of size 1.

    Takes:
        dim: The position of that axis in the result.
    Gives:
        inserted(x.shape, dim, 1)

    >>> op.unsqueeze([1, 2], dim=-1)
    int64[2, 1] [[1], [2]]
    """
    return op.Unsqueeze(x, [dim])


@_moving("squeeze.dims", rules=AXES)
def squeeze_dims(op: Ops, x: Term, *, dim: Ints) -> Any:
    """`x` without some axes of size 1. PyTorch takes a symbolic size not to be 1, and so does the
    type of the result.

    Takes:
        dim: The axes to remove. One of another size stays.
    Gives:
        removed(x.shape, [axis for axis in dim if x.ndim and x.shape[axis] == 1])

    >>> op.squeeze.dims([[1, 2]], dim=[0, 1])
    int64[2] [1, 2]
    """
    return op.Squeeze(x, [axis for axis in axes_of(x, dim) if x.rank and x.shape[axis] == 1])


@_on_axis("squeeze.dim")
def squeeze_dim(op: Ops, x: Term, *, dim: int) -> Any:
    """As `squeeze.dims`, for one axis.

    Takes:
        dim: The axis to remove, if its size is 1.
    Gives:
        removed(x.shape, dim) if x.ndim and x.shape[dim] == 1 else x.shape

    >>> op.squeeze.dim([[1, 2]], dim=0)
    int64[2] [1, 2]
    """
    return squeeze_dims(op, x, dim=(dim,))


@_on_axis("select.int")
def select(op: Ops, x: Term, *, dim: int, index: Scalar) -> Any:
    """One slice of `x` along `dim`, without that axis.

    Takes:
        index: The slice's position. A negative one counts from the end.
    Gives:
        removed(x.shape, dim)

    >>> op.select.int([[1, 2], [3, 4]], dim=1, index=-1)
    int64[2] [2, 4]
    """
    return op.Gather(x, converted(op, index, INT64), axis=dim)


@_moving("slice.Tensor", rules=(shapes.AXIS, FORWARD))
def sliced(
    op: Ops,
    x: Term,
    *,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Any:
    """Python's `start:end:step` on the axis `dim`.

    Takes:
        start: The first position. A negative one counts from the end. By default it is 0.
        end: The position to stop before. A negative one counts from the end. By default it is the
            size.
        step: The distance between positions, which is positive.
    Gives:
        replaced(x.shape, dim, len(range(x.shape[dim])[start:end:step]))

    >>> op.slice.Tensor([1, 2, 3, 4], start=-3, step=2)
    int64[2] [2, 4]
    """
    FORWARD.require(not dims.less(step, 1), f"it is {step}")
    first, last = 0 if start is None else start, _END if end is None else end
    return op.Slice(x, op.constant([first]), [last], [dim], [step])


@_on_axis("split_with_sizes", signature="S -> S...")
def split_with_sizes(op: Ops, x: Term, *, split_sizes: Sizes, dim: int = 0) -> Any:
    """`x` cut into parts along `dim`.

    Takes:
        split_sizes: The size of each part.
    Gives:
        replaced(x.shape, dim, size): One result for each part.
    Where:
        size: That part's entry of `split_sizes`.

    >>> op.split_with_sizes([1, 2, 3], split_sizes=[1, 2])
    [int64[1] [1], int64[2] [2, 3]]
    """
    return op.Split(x, op.constant(split_sizes, INT64), axis=dim, results=len(split_sizes))


@_on_axis("cat", signature="any -> R")
def cat(op: Ops, *tensors: Term, dim: int = 0) -> Any:
    """The tensors, promoted to one dtype and joined along `dim`.

    Takes:
        tensors: Their shapes differ only along `dim`, except that an empty vector fits any shape.
    Gives:
        replaced(parts[0], dim, sum(shape[dim] for shape in parts)) if parts else [0]
    Where:
        parts = [one.shape for one in tensors if one.shape != (0,)]

    >>> op.cat([[1]], [[2.5]], zeros(0), dim=1)
    float32[1, 2] [[1.0, 2.5]]
    """
    OPERAND_TYPES.require(None not in tensors, "a tensor is omitted")
    dtype = reduce(promote, (x.dtype for x in tensors))
    parts = [converted(op, x, dtype) for x in tensors if x.shape != (0,)]
    return op.Concat(*parts, axis=dim) if parts else converted(op, tensors[0], dtype)


@_moving("flip", rules=AXES)
def flip(op: Ops, x: Term, *, dims: Ints) -> Any:
    """`x` in reverse order along some axes.

    Takes:
        dims: The axes to reverse.

    >>> op.flip([[1, 2], [3, 4]], dims=[1])
    int64[2, 2] [[2, 1], [4, 3]]
    """
    axes = axes_of(x, dims)
    if not (axes and x.rank):
        return op.Identity(x)
    return op.Slice(x, [-1] * len(axes), [-_END] * len(axes), axes, [-1] * len(axes))


@_moving("diagonal", rules=AXES)
def diagonal(op: Ops, x: Term, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """The diagonal of each matrix in two axes of `x`. It lies along a new last axis, which replaces
    those two.

    Takes:
        offset: The diagonal holds the elements whose column is this much more than their row.
        dim1: The axis that counts the rows.
        dim2: The axis that counts the columns.
    Gives:
        [*removed(x.shape, [dim1, dim2]), max(length, 0)]
    Where:
        length = min(x.shape[dim1] - max(-offset, 0), x.shape[dim2] - max(offset, 0))

    >>> op.diagonal([[1, 2, 3], [4, 5, 6]], offset=1)
    int64[2] [2, 6]
    """
    pair = shapes.check_axes([dim1, dim2], x.rank)
    others = [axis for axis in range(x.rank) if axis not in pair]
    rows, columns = (x.shape[axis] for axis in pair)
    row, column = max(-offset, 0), max(offset, 0)
    length: Any = dims.maximum(dims.minimum(rows - row, columns - column), 0)
    moved = op.Transpose(x, perm=others + pair)
    flat = reshaped(op, moved, [*moved.shape[:-2], rows * columns])
    steps = counting(op, length)
    return op.Gather(flat, (steps + row) * columns + (steps + column), axis=-1)


@_moving("unfold", rules=(shapes.AXIS, WINDOW))
def unfold(op: Ops, x: Term, *, dimension: int, size: int, step: int) -> Any:
    """Sliding windows along one axis. That axis of the result counts the windows, and a new last
    axis holds their elements.

    Takes:
        dimension: The axis to slide along.
        size: The number of elements in a window.
        step: The distance between the starts of two windows.
    Gives:
        [*replaced(x.shape, dimension, windows), size] if x.ndim else [size]
    Where:
        windows = (x.shape[dimension] - size) // step + 1

    >>> op.unfold([1, 2, 3, 4], dimension=0, size=3, step=1)
    int64[2, 3] [[1, 2, 3], [2, 3, 4]]
    """
    axis, rows = axis_of(x, dimension), with_an_axis(op, x)
    spare = rows.shape[axis] - size
    WINDOW.require(step > 0 and not dims.less(spare, 0), f"they are {size} and {step}")
    starts = op.Unsqueeze(counting(op, spare // step + 1) * step, [1])
    windows = op.Gather(rows, starts + counting(op, size), axis=axis)
    if not x.rank:
        return reshaped(op, windows, [size])
    return op.Transpose(windows, perm=[*range(axis + 1), *range(axis + 2, x.rank + 1), axis + 1])


@_moving("as_strided", rules=(STRIDES,))
def as_strided(
    op: Ops, x: Term, *, size: Sizes, stride: Scalars, storage_offset: Scalar | None = None
) -> Any:
    """Reads the elements of `x`, in row-major order, as a storage. The result's element at (i, j,
    ...) is the one at `storage_offset` + i `stride[0]` + j `stride[1]` + .... That is what PyTorch
    gives if `x` is contiguous and starts its storage.

    Takes:
        size: The result's shape.
        stride: For each axis of the result, how far one step along it moves in the storage.
        storage_offset: The position of the first element. By default it is 0.
    Gives:
        size

    >>> op.as_strided([1, 2, 3, 4], size=[2, 2], stride=[1, 2])
    int64[2, 2] [[1, 3], [2, 4]]
    """
    offset = storage_offset or 0
    known = (one for one in (offset, *stride) if isinstance(one, int))
    fits = len(size) == len(stride) and min(known, default=0) >= 0
    STRIDES.require(fits, f"size, stride and offset are {list(size)}, {list(stride)} and {offset}")
    places = converted(op, offset, INT64)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        places = places + along(op, counting(op, count) * step, axis, len(size))
    return op.Gather(op.Reshape(x, [dims.product(x.shape)], allowzero=1), places)
