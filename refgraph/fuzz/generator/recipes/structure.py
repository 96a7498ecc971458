"""Recipes for the operators that make tensors and rearrange them."""

import math
from typing import Any

import numpy as np

from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.operands import RANKS, Shape
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes

WITH_AXES = tuple(rank for rank in RANKS if rank)
MATRICES = tuple(rank for rank in RANKS if rank > 1)

_LITERALS = {
    dtypes.FLOAT32: "value_float",
    dtypes.INT64: "value_int",
    dtypes.STRING: "value_string",
}


def _constant(s: Context) -> None:
    dtype, spelt = s.result_dtype(), [x for x in _LITERALS if x in s.result_dtypes()]
    if s.opset >= 12 and spelt and s.chance(0.6):
        dtype = s.source.early(spelt)
        values = operands.draw_values(s.scope, dtype, s.shape((0, 1)))
        literal: dict[str, Any] = {_LITERALS[dtype] + "s" * values.ndim: values.tolist()}
        s.emit(**literal)
    elif s.opset >= 11 and dtype == dtypes.FLOAT32 and s.chance(0.2):
        s.emit(sparse_value=np.maximum(operands.draw_values(s.scope, dtype, s.shape((1, 2))), 0))
    else:
        s.emit(value=operands.draw_values(s.scope, dtype, s.shape(empty=True)))


def _constant_of_shape(s: Context) -> None:
    value = operands.draw_values(s.scope, s.result_dtype(), (1,))
    s.emit(shape=s.shape(WITH_AXES, empty=True), value=s.maybe(value, 0.8))


def _range(s: Context) -> None:
    dtype, count = s.dtype(), 0 if s.may_be_empty() else s.size()
    start: float = s.integer(-4, 4)
    delta: float = s.choice([1, 2, -1, 3, -2])
    short = s.integer(0, abs(int(delta)) - 1) * math.copysign(1, delta)
    if dtypes.is_float(dtype):
        start, delta, short = start / 2, delta / 4, short / 4
    elif "boundary_values" in s.scope.swarm and dtype != dtypes.INT16:
        start += s.choice([2**24 + 1, 2**53 + 1] if dtype == dtypes.INT64 else [2**24 + 1])
    limit = start + count * delta - (short if dtypes.is_float(dtype) else int(short))
    given = (operands.parameter(s.scope, x, dtype) for x in (start, limit, delta))
    s.emit(*given, stash_type=s.maybe(dtypes.FLOAT32))


def _eye_like(s: Context) -> None:
    s.emit(s.data((2,)), dtype=s.maybe(s.result_dtype()), k=s.integer(-3, 3))


def _shape(s: Context) -> None:
    x = s.data(WITH_AXES)
    start = s.integer(0, x.rank - 1)
    end = s.integer(0 if s.may_be_empty() else start + 1, x.rank + 1)
    start = -x.rank - 1 if s.chance(0.1) else s.signed(start, x.rank)
    s.emit(x, start=s.maybe(start), end=s.maybe(s.signed(end, x.rank) if end < x.rank else end))


def regrouped(source: Source, shape: Shape) -> list[int]:
    """Another shape with as many elements."""
    factors = [f for size in shape for f in ((2, size // 2) if size in (4, 6, 8, 16) else (size,))]
    sizes = [1] * source.integer(1, 4)
    for factor in factors:
        sizes[source.integer(0, len(sizes) - 1)] *= factor
    return sizes


def _reshape(s: Context) -> None:
    x = s.hollow()
    kept = s.integer(0, x.rank) if s.chance(0.4) else 0
    target = [*x.shape[:kept], *regrouped(s.source, x.shape[kept:])][:6]
    target = target if math.prod(target) == x.array.size else [x.array.size]
    literal = s.has("allowzero") and (0 in target or s.chance(0.2))
    if not literal:
        target = list(x.shape) if 0 in target else target
        same = [i < x.rank and x.shape[i] == size for i, size in enumerate(target)]
        target = [0 if a and s.chance(0.6) else b for a, b in zip(same, target, strict=True)]
    if x.array.size and s.chance(0.5):
        target[s.integer(0, len(target) - 1)] = -1
    s.emit(x, shape=target, allowzero=int(literal))


def _flatten(s: Context) -> None:
    x = s.data(WITH_AXES)
    s.emit(x, axis=x.rank if s.chance(0.15) else s.axis(x.rank))


def _squeeze(s: Context) -> None:
    shape = list(s.shape((0, 1, 2, 3), empty=True))
    for _ in range(s.integer(1, 2)):
        shape.insert(s.integer(0, len(shape)), 1)
    x = s.data(WITH_AXES)
    x = x if 1 in x.shape else s.shaped(*shape)
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    axes = [s.signed(axis, x.rank) for axis in s.source.sample(ones, s.integer(1, len(ones)))]
    s.emit(x, axes=None if x.is_static and s.chance(0.25) else axes)


def _unsqueeze(s: Context) -> None:
    x = s.data((1, 2, 3, 0))
    rank = x.rank + s.integer(1, 2)
    s.emit(x, axes=[s.signed(axis, rank) for axis in s.source.sample(range(rank), rank - x.rank)])


def _transpose(s: Context) -> None:
    x = s.data((2, 3, 3, 4, 4, 5, 1))
    s.emit(x, perm=s.maybe(s.source.shuffled(range(x.rank)), 0.8))


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _concat(s: Context) -> None:
    x = s.data(WITH_AXES)
    axis = s.axis(x.rank)
    sizes = [0 if s.may_be_empty() else s.integer(1, 3) for _ in range(s.choice([1, 2, 1, 0, 4]))]
    others = [s.operand(x.dtype, replaced(x.shape, axis, size)) for size in sizes]
    s.emit(*s.source.shuffled([x, *others]), axis=axis)


def cuts(s: Context, size: int) -> list[int]:
    """Sizes that add up to this one."""
    places = range(size + 1) if s.may_be_empty() or not size else range(1, size)
    ends = sorted(s.source.sample(places, min(len(places), s.integer(1, 2))))
    return [b - a for a, b in zip([0, *ends], [*ends, size], strict=True)]


def _split(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False, shape=tuple(size + 2 for size in s.shape((1, 2, 3))))
    axis = s.axis(x.rank)
    size = x.shape[axis]
    if s.chance(0.5):
        parts = cuts(s, size)
        s.emit(x, axis=axis, split=parts, results=len(parts))
        return
    uneven = s.has("num_outputs")
    counts = [n for n in (2, 3, 4) if (-(-size // n) * (n - 1) < size if uneven else size % n == 0)]
    count = s.choice(counts or [1])
    s.emit(x, axis=axis, num_outputs=count, results=count)


def _expand(s: Context) -> None:
    x = s.data()
    target = [s.integer(1, 3) if size == 1 else s.choice([size, 1]) for size in x.shape]
    target = [*s.shape((0, 1, 1), empty=True), *target] if s.chance(0.7) else target[1:]
    s.emit(x, shape=target or [1])


def _tile(s: Context) -> None:
    x = s.data((1, 2, 3, 4))
    s.emit(x, repeats=[0 if s.may_be_empty() else s.choice([1, 2, 1, 3]) for _ in x.shape])


def _reverse_sequence(s: Context) -> None:
    x, time = s.data(MATRICES, empty=False), s.integer(0, 1)
    lengths = s.within(dtypes.INT64, [x.shape[1 - time]], s.choice([1, 1, 0]), x.shape[time])
    s.emit(x, lengths, time_axis=time, batch_axis=1 - time)


def _blocks(s: Context) -> None:
    block = s.choice([2, 2, 3, 1])
    n, c, h, w = s.integer(1, 2), *(s.integer(1, 3) for _ in range(3))
    deep = s.op == "DepthToSpace"
    x = s.shaped(n, c * block**2, h, w) if deep else s.shaped(n, c, h * block, w * block)
    s.emit(x, blocksize=block)


def _trilu(s: Context) -> None:
    s.emit(s.data(MATRICES), k=s.maybe(s.integer(-4, 4), 0.75))


def _pad(s: Context) -> None:
    mode = s.choice(["constant", "constant", "reflect", "edge", "wrap"][: 4 + (s.opset >= 19)])
    x = s.data(WITH_AXES, empty=mode == "constant")
    axes = s.axes(x.rank) if s.has("axes") and s.chance(0.35) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    crops = s.chance(0.25)
    ends = []
    for size in sizes:
        most = 0 if x.rank > 2 and s.chance(0.4) else min(size - 1, 3) if mode == "reflect" else 3
        pair = [s.integer(0, most), s.integer(0, most)]
        if crops and size > 1 and s.chance(0.6):
            pair = s.source.shuffled([-1, pair[0] if mode in ("constant", "edge") else 0])
        ends.append(pair)
    value = None
    if s.chance(0.6 if mode == "constant" else 0.1):
        value = s.weight(x) if s.opset >= 11 else s.choice([1.5, -2.0])
    pads = [pair[side] for side in (0, 1) for pair in ends]
    s.emit(x, pads=pads, constant_value=value, axes=axes, mode=mode)


def _center_crop_pad(s: Context) -> None:
    x = s.data((1, 2, 3), empty=False)
    axes = s.maybe(s.axes(x.rank))
    s.emit(x, shape=[s.integer(1, 6) for _ in axes or x.shape], axes=axes)


RECIPES: dict[str, Recipe] = {
    "Transpose": _transpose,
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
    "Concat": _concat,
    "Split": _split,
    "Expand": _expand,
    "Tile": _tile,
    "Pad": _pad,
    "CenterCropPad": _center_crop_pad,
    "Trilu": _trilu,
    "ReverseSequence": _reverse_sequence,
    **each("DepthToSpace SpaceToDepth", _blocks),
    "Shape": _shape,
    "Size": lambda s: s.emit(s.data()),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Range": _range,
    "EyeLike": _eye_like,
}
