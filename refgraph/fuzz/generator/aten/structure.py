"""Recipes for operators that make, rearrange, index and scatter tensors."""

import math
from typing import Any

import numpy as np

from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.aten import draw
from refgraph.fuzz.generator.aten.draw import emit, flag, replaced, require
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, INT64
from refgraph.semantics import typesets

_WITH_AXES = (2, 3, 1, 2, 4, 3)


def _with_axis(s: Context, *, empty: bool = True) -> tuple[Variable, int]:
    x = s.data(_WITH_AXES, empty=empty)
    return x, s.axis(x.rank)


def _clone(s: Context) -> None:
    x = s.data()
    formats = ["contiguous_format", None] + ["channels_last"] * (x.rank == 4)
    emit(s, x, memory_format=s.choice(formats))


def _copy(s: Context) -> None:
    x = s.data()
    emit(s, x, s.operand(draw.dtype(s), s.narrowed(x.shape)))


def _view(s: Context) -> None:
    x, axis = _with_axis(s)
    axis %= x.rank
    size, *later = x.shape[axis:]
    first = s.choice([n for n in range(1, size + 1) if size % n == 0] or [1])
    merged = [-1 if x.array.size else math.prod(x.shape[axis:])]
    rest = s.choice([[first, size // first, *later], merged, [*later, size]])
    emit(s, x, size=[*(draw.size_of(s, x, i) for i in range(axis)), *rest])


def _permute(s: Context) -> None:
    x = s.data(_WITH_AXES)
    emit(s, x, dims=[s.signed(axis, x.rank) for axis in s.source.shuffled(range(x.rank))])


def _expand(s: Context) -> None:
    x = s.data()
    old = (s.size() if n == 1 else s.choice([n, -1]) for n in x.shape)
    emit(s, x, size=[*s.shape((0, 1, 1)), *old])


def _repeat(s: Context) -> None:
    x = s.data((1, 2, 3, 0))
    emit(s, x, repeats=[s.integer(1, 3) for _ in range(x.rank + s.integer(0, 1))])


def _unsqueeze(s: Context) -> None:
    x = s.data()
    emit(s, x, dim=s.axis(x.rank + 1))


def _squeeze(s: Context) -> None:
    x = s.data(_WITH_AXES, shape=tuple(s.source.shuffled([1, *s.shape((1, 2))])))
    require(x.is_static)  # PyTorch takes a symbolic size not to be 1
    emit(s, x, dim=s.axes(x.rank) if s.op.endswith("dims") else s.axis(x.rank))


def _select(s: Context) -> None:
    x, axis = _with_axis(s, empty=False)
    source = [s.operand(x.dtype, replaced(x.shape, axis))] if s.has("src") else []
    emit(s, x, *source, dim=axis, index=s.integer(-x.shape[axis], x.shape[axis] - 1))


def _slice(s: Context) -> None:
    x, axis = _with_axis(s)
    size, step = x.shape[axis], s.choice([1, 1, 2, 3])
    start = s.maybe(s.choice([0, 1, size // 2, -2, -size - 1]))
    end = s.maybe(s.choice([2**63 - 1, size, -1, size // 2 + 1, size + 2]))
    shape = replaced(x.shape, axis, len(range(size)[start:end:step]))
    source = [s.operand(x.dtype, shape)] if s.has("src") else []
    emit(s, x, *source, dim=axis, start=start, end=end, step=step)


def _split(s: Context) -> None:
    x, axis = _with_axis(s)
    cuts = sorted(s.integer(0, x.shape[axis]) for _ in range(s.integer(1, 2)))
    sizes = np.diff([0, *cuts, x.shape[axis]]).tolist()
    emit(s, x, results=len(sizes), split_sizes=sizes, dim=axis)


def _cat(s: Context) -> None:
    x, axis = _with_axis(s)
    kinds = (draw.dtype(s) if s.chance(0.15) else x.dtype for _ in range(s.integer(1, 3)))
    lengths = [x.shape[axis], 1, s.size()]
    others = [s.operand(kind, replaced(x.shape, axis, s.choice(lengths))) for kind in kinds]
    emit(s, *s.source.shuffled([x, *others]), dim=axis)


def _flip(s: Context) -> None:
    x = s.data(_WITH_AXES)
    emit(s, x, dims=s.axes(x.rank))


def _diagonal(s: Context) -> None:
    x = s.data((2, 3))
    first, second = s.source.sample(range(x.rank), 2)
    emit(s, x, offset=s.integer(-2, 2), dim1=first, dim2=s.signed(second, x.rank))


def _unfold(s: Context) -> None:
    x, axis = _with_axis(s, empty=False)
    emit(s, x, dimension=axis, size=s.integer(1, min(x.shape[axis], 4)), step=s.integer(1, 3))


def _as_strided(s: Context) -> None:
    x, rank = s.data(_WITH_AXES, empty=False), s.integer(1, 2)
    size, stride = ([s.integer(low, 3) for _ in range(rank)] for low in (1, 0))
    spare = x.array.size - 1 - sum((n - 1) * step for n, step in zip(size, stride, strict=True))
    require(spare >= 0)
    emit(s, x, size=size, stride=stride, storage_offset=s.maybe(s.integer(0, spare)))


def _constant_pad(s: Context) -> None:
    x = s.data(_WITH_AXES)
    sizes = x.shape[::-1][: s.integer(1, x.rank)]
    pads = [s.integer(-(size > 2), 2) for size in sizes for _ in range(2)]
    emit(s, x, pad=pads, value=s.maybe(draw.number(s, x.dtype)))


def _pad_with_copies(s: Context) -> None:
    count = int(s.op[-2])
    x = s.data((count + 1, count + 2), empty=False)
    require(x.dtype != BOOL)
    most = (size - 1 if "reflection" in s.op else 3 for size in x.shape[::-1][:count])
    emit(s, x, padding=[s.integer(0, min(pad, 3)) for pad in most for _ in range(2)])


def _index_select(s: Context) -> None:
    x, axis = _with_axis(s)
    emit(s, x, draw.places(s, (s.size(),), x.shape[axis]), dim=axis)


def _embedding(s: Context) -> None:
    weight = s.data((2,))
    emit(s, weight, draw.places(s, s.shape((1, 2)), weight.shape[0]))


def _embedding_bag(s: Context) -> None:
    weight, length, mode = s.data((2,), empty=False), s.size(), s.integer(0, 2)
    starts = [0, *sorted(s.integer(0, length) for _ in range(s.integer(0, 2)))]
    factors = None if mode else s.optional(weight, length)
    indices, offsets = (
        draw.places(s, (length,), weight.shape[0]),
        operands.constant(s.scope, starts),
    )
    emit(s, weight, indices, offsets, factors, mode=mode)


def _elements(s: Context) -> tuple[Variable, Variable, int]:
    x, axis = _with_axis(s, empty=False)
    shape = [size if s.chance(0.7) else s.integer(1, size) for size in x.shape]
    return x, draw.places(s, replaced(shape, axis, s.integer(1, 3)), x.shape[axis]), axis


def _gather(s: Context) -> None:
    x, index, axis = _elements(s)
    emit(s, x, index, dim=axis)


def _scatter(s: Context) -> None:
    x, index, axis = _elements(s)
    if s.has("value"):
        emit(s, x, index, dim=axis, value=draw.number(s, x.dtype))
        return
    options: dict[str, Any] = {}
    if s.has("reduce"):
        require(x.dtype != BOOL)
        options["reduce"] = s.choice(["sum", "amax", "amin", "prod", "mean"])
        options["include_self"] = flag(s)
    source = s.operand(x.dtype, [size + s.chance(0.2) for size in index.shape])
    emit(s, x, index, source, dim=axis, **options)


def _subscript(s: Context, x: Variable) -> list[Variable | None]:
    shape, axes = s.shape((1, 1, 2, 0)), {axis % x.rank for axis in s.axes(x.rank)}
    return [
        draw.places(s, s.narrowed(shape), x.shape[axis], signed=flag(s)) if axis in axes else None
        for axis in range(max(axes) + 1)
    ]


def _index(s: Context) -> None:
    x = s.data(_WITH_AXES)
    emit(s, x, *_subscript(s, x))


def _index_put(s: Context) -> None:
    x = s.data(_WITH_AXES)
    if s.chance(0.25):
        mask = s.operand(BOOL, x.shape[: s.integer(1, x.rank)])
        emit(s, x, s.operand(x.dtype, ()), mask, accumulate=flag(s))
        return
    indices = _subscript(s, x)
    picked = x.array[tuple(slice(None) if one is None else one.array for one in indices)]
    emit(s, x, s.operand(x.dtype, s.narrowed(np.shape(picked))), *indices, accumulate=flag(s))


def _masked_scatter(s: Context) -> None:
    x = s.data(_WITH_AXES)
    source = s.operand(x.dtype, s.choice([x.shape, x.shape[::-1], (x.array.size + 1,)]))
    emit(s, x, s.operand(BOOL, s.narrowed(x.shape)), source)


def _filled(s: Context) -> None:
    like = [s.data()] if s.has("x") else []
    given: dict[str, Any] = {"size": s.shape()} if s.has("size") else {}
    kind = draw.dtype(s)
    if s.has("dtype") and s.chance(0.7):
        given["dtype"] = kind
    elif like:
        kind = like[0].dtype
    (key,) = filter(s.has, ("fill_value", "value", "s"))
    emit(s, *like, **given, **{key: draw.number(s, kind)})


def _empty(s: Context) -> None:
    emit(s, size=[0, s.size()], **({"stride": [1, 1]} if s.has("stride") else {}))


def _arange(s: Context) -> None:
    kind = draw.dtype(s, typesets.FLOATS | typesets.INDEX)
    start, step = s.choice([0, 1, -3]), s.choice([1, 2, -1] + [0.5, 0.3] * dtypes.is_float(kind))
    emit(s, start=start, end=start + step * s.size(), step=step, dtype=s.maybe(kind))


def _dropout(s: Context) -> None:
    emit(s, s.data(empty=False), results=2, p=s.choice([0.5, 0.1]), train="random" in s.scope.swarm)


RECIPES: dict[str, Recipe] = {
    "view": _view,
    "permute": _permute,
    "expand": _expand,
    "unsqueeze": _unsqueeze,
    "cat": _cat,
    "clone": _clone,
    "copy": _copy,
    "_to_copy": lambda s: emit(s, s.data(), dtype=draw.dtype(s)),
    **each("alias nonzero", lambda s: emit(s, s.data())),
    **each("squeeze.dim squeeze.dims", _squeeze),
    **each("select.int select_scatter", _select),
    **each("slice.Tensor slice_scatter", _slice),
    "split_with_sizes": _split,
    "repeat": _repeat,
    "flip": _flip,
    "diagonal": _diagonal,
    "unfold": _unfold,
    "as_strided": _as_strided,
    "constant_pad_nd": _constant_pad,
    **{
        f"{kind}_pad{n}d": _pad_with_copies for kind in ("reflection", "replication") for n in "123"
    },
    "index_select": _index_select,
    "embedding": _embedding,
    "_embedding_bag": _embedding_bag,
    "gather": _gather,
    "index.Tensor": _index,
    "index_put": _index_put,
    **each("scatter.src scatter.value scatter_add scatter_reduce.two", _scatter),
    "masked_scatter": _masked_scatter,
    **each("full full_like fill.Scalar scalar_tensor", _filled),
    **each("empty.memory_format empty_strided", _empty),
    "arange.start_step": _arange,
    **each("rand randn", lambda s: emit(s, size=s.shape(), dtype=s.maybe(s.result_dtype()))),
    "randperm": lambda s: emit(s, n=s.size(), dtype=INT64),
    "native_dropout": _dropout,
}
