"""Recipes for the operators that read, write and search at positions."""

import math

import numpy as np

from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.exclusions import NEGATIVE_AXES
from refgraph.fuzz.generator.recipes.structure import MATRICES, WITH_AXES, replaced
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes


def _slice(s: Context) -> None:
    x = s.data(WITH_AXES)
    axes = s.maybe(s.axes(x.rank), 0.8)
    dtype = s.index_dtype() if s.has("steps") else dtypes.INT64
    stepped = s.has("steps") and s.chance(0.75)
    steps = [s.choice([1, -1, 2, -1, -2, 3]) if stepped else 1 for _ in axes or x.shape]
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    spans = [_span(s, *pair, dtypes.bounds(dtype)) for pair in zip(sizes, steps, strict=True)]
    starts, ends = zip(*spans, strict=True)
    first = operands.parameter(s.scope, starts, dtype) if s.has("steps") else starts
    s.emit(x, starts=first, ends=ends, axes=axes, steps=steps if stepped else None)


def _span(s: Context, size: int, step: int, limits: tuple[int, int]) -> tuple[int, int]:
    """A start and an end, which may lie outside the axis on either side."""
    outside = [size, size + 2, limits[1], -size - 1, -size - 3, limits[0]]
    wild = "zero_dims" in s.scope.draft.constraints.features and s.chance(0.15)
    if wild or not size:
        return s.choice([*outside, 0, 1, -1]), s.choice([*outside, 0, 1, -1])
    near, far = sorted(s.integer(0, size - 1) for _ in range(2))[:: 1 if step > 0 else -1]
    before, after = (outside[3:], outside[:3])[:: 1 if step > 0 else -1]
    start = s.choice(before) if s.chance(0.2) else s.choice([near, near - size])
    far += 1 if step > 0 else -1
    inside = 0 <= far < size and s.chance(0.7)
    return start, s.choice([far, far - size] if inside else after)


def _gather(s: Context) -> None:
    x = s.data((1, 2, 3, 2, 4), empty=False)
    axis = s.axis(x.rank)
    shape = [0] if s.may_be_empty() else [s.integer(1, 3) for _ in range(s.choice([1, 0, 1, 2]))]
    s.emit(x, s.indices(shape, x.shape[axis]), axis=axis)


def _gather_elements(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    axis = s.axis(x.rank)
    shape = tuple(s.integer(1, size) if s.chance(0.25) else size for size in x.shape)
    s.emit(x, s.indices(replaced(shape, axis, s.integer(1, 4)), x.shape[axis]), axis=axis)


def _from_the_end(s: Context, places: dtypes.Array, sizes: object) -> Variable:
    """The indices, of which some may count from the end."""
    if s.opset >= NEGATIVE_AXES and s.chance(0.4):
        places = places - (s.source.units(places.size).reshape(places.shape) >= 0.5) * np.array(
            sizes
        )
    return operands.parameter(s.scope, places, s.index_dtype())


def _gather_nd(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    batch = s.integer(0, x.rank - 1) if s.has("batch_dims") else 0
    sizes = x.shape[batch : s.integer(batch + 1, x.rank)]
    shape = (*x.shape[:batch], *(s.integer(1, 3) for _ in range(s.choice([1, 0, 2]))), len(sizes))
    places = (s.source.units(math.prod(shape)).reshape(shape) * sizes).astype(np.int64)
    s.emit(x, _from_the_end(s, places, sizes), batch_dims=batch)


def _reduction(s: Context, x: Variable) -> str:
    known = sum(s.opset >= since for since in (0, 16, 16, 18, 18, 29))
    plain = dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype)
    names = attributes.choices("ScatterND", "reduction")[: known if plain else 1]
    return str(s.choice(names))


def _scatter_nd(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    reduction, depth = _reduction(s, x), s.source.early(range(1, x.rank + 1))
    cells = math.prod(x.shape[:depth])
    if s.chance(0.2):
        flat = list(range(cells))
    elif reduction == "none":
        flat = s.source.sample(range(cells), s.integer(1, min(cells, 4)))
    else:
        flat = [s.integer(0, min(cells - 1, 3)) for _ in range(s.integer(1, 4))]
    outer = s.choice([(len(flat),), (len(flat),), (1, len(flat))])
    places = np.stack(np.unravel_index(flat, x.shape[:depth]), -1).reshape(*outer, depth)
    updates = s.operand(x.dtype, (*outer, *x.shape[depth:]))
    s.emit(x, _from_the_end(s, places, x.shape[:depth]), updates, reduction=reduction)


def _scatter_elements(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    reduction, axis = _reduction(s, x), s.axis(x.rank)
    shape = tuple(s.integer(1, size) if s.chance(0.25) else size for size in x.shape)
    size = x.shape[axis]
    if reduction == "none":
        full = replaced(shape, axis, size)
        orders = s.source.units(math.prod(full)).reshape(full).argsort(axis, kind="stable")
        indices = _from_the_end(s, orders.take(range(s.integer(1, size)), axis), size)
    else:
        indices = s.indices(replaced(shape, axis, s.integer(1, 4)), size)
    s.emit(x, indices, s.operand(x.dtype, indices.shape), axis=axis, reduction=reduction)


def _tensor_scatter(s: Context) -> None:
    x = s.data(MATRICES, empty=False)
    axis, mode = s.integer(1, x.rank - 1), s.choice(["linear", "circular"])
    size = x.shape[axis]
    length = s.integer(1, size)
    last = size - length if mode == "linear" else 2 * size
    starts = s.within(dtypes.INT64, x.shape[:1], 0, last) if s.chance(0.8) else None
    update = s.operand(x.dtype, replaced(x.shape, axis, length))
    s.emit(x, update, starts, axis=s.signed(axis, x.rank), mode=mode)


def _one_hot(s: Context) -> None:
    depth, shape = s.integer(1, 5), s.shape((1, 2, 3))
    dtype = s.index_dtype(0) if s.chance(0.8) else s.dtype()
    indices = s.within(dtype, shape, -depth - 1 if s.opset >= 11 else 0, depth + 1)
    count = operands.parameter(s.scope, depth, s.index_dtype())
    axis = s.maybe(s.axis(len(shape) + 1), 0.7)
    s.emit(indices, count, s.operand(s.dtype(2), (2,), constancy=0.8), axis=axis)


def _top_k(s: Context) -> None:
    x = s.tied(WITH_AXES, empty=False)
    axis = s.maybe(s.axis(x.rank), 0.8)
    k = s.integer(1, x.shape[-1 if axis is None else axis])
    order = s.maybe(1 if k > 1 else s.integer(0, 1))  # several that are not sorted have no order
    s.emit(x, k=[k] if s.opset >= 10 else k, axis=axis, sorted=order, results=2)


def _compress(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    axis = s.maybe(s.axis(x.rank), 0.7)
    size = x.array.size if axis is None else x.shape[axis]
    s.emit(x, s.operand(dtypes.BOOL, [s.integer(1, size) if s.chance(0.3) else size]), axis=axis)


def _unique(s: Context) -> None:
    x = s.tied((1, 2, 1, 3))
    s.emit(x, axis=s.maybe(s.axis(x.rank)), results=s.choice([1, 4, 4, 2, 3]))


RECIPES: dict[str, Recipe] = {
    "Gather": _gather,
    "Slice": _slice,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "ScatterND": _scatter_nd,
    **each("ScatterElements Scatter", _scatter_elements),
    "TensorScatter": _tensor_scatter,
    "OneHot": _one_hot,
    "TopK": _top_k,
    "NonZero": lambda s: s.emit(s.tied(WITH_AXES)),
    "Compress": _compress,
    "Unique": _unique,
}
