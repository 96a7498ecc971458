"""The operators that only move elements, as an engine's copies and indexed copies."""

import math
from collections.abc import Callable

import numpy as np

from refgraph.engine.planning.lowering import Lowering
from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import extreme, typical
from refgraph.ir.values import Tensor


def _concat(lowering: Lowering, op: Op) -> None:
    parts = [lowering.view(op.tensor(i)) for i in range(len(op.operands))]
    largest = max(parts, key=lambda x: typical(x.size))
    plain = largest.is_dense or largest.is_broadcast or lowering.is_output(op.result)
    out = lowering.define(op.result, None if plain else largest.order)
    axis, start = op.attributes["axis"], 0
    for x in parts:
        lowering.copy(x, out.sliced(axis, start, x.shape[axis]))
        start += x.shape[axis]


def _fill(lowering: Lowering, filler: Tensor, out: Strided) -> None:
    lowering.copy(lowering.view(filler).transposed(()).broadcast(out.shape), out)


def _constant_of_shape(lowering: Lowering, op: Op) -> None:
    value: Array | None = op.attributes["value"]
    _fill(
        lowering,
        Tensor.of(np.zeros((), np.float32) if value is None else value),
        lowering.define(op.result),
    )


def _positive(size: int) -> int:
    return extreme(max, size, 0)


def _range(lowering: Lowering, op: Op) -> None:
    lowering.ramp(op.listed(0)[0], op.listed(2)[0], lowering.define(op.result))


def _pad(lowering: Lowering, op: Op) -> None:
    x, pads, axes = lowering.view(op.tensor(0)), op.listed(1), op.optional(3)
    inside = out = lowering.define(op.result, None if x.is_dense or x.is_broadcast else x.order)
    _fill(lowering, op.optional(2) or Tensor.of(dtypes.zero(x.dtype)), out)
    for i, axis in enumerate(range(len(x.shape)) if axes is None else op.listed(3)):
        before, after = pads[i], pads[len(pads) // 2 + i]
        kept = _positive(x.shape[axis] - _positive(-before) - _positive(-after))
        x = x.sliced(axis, _positive(-before), kept)
        inside = inside.sliced(axis, _positive(before), kept)
    lowering.copy(x, inside)


def _tile(lowering: Lowering, op: Op) -> None:
    x, out = lowering.view(op.tensor(0)), lowering.define(op.result)
    shape = [
        n for size, whole in zip(x.shape, out.shape, strict=True) for n in (whole // size, size)
    ]
    source = x.with_axes(shape, [n for stride in x.strides for n in (0, stride)])
    target = out.reshaped(source.shape)
    assert target
    lowering.copy(source, target)


def _indexed(
    lowering: Lowering, op: Op, data: Strided, batch: int, axes: int, listed: Strided
) -> None:
    """Each tuple of indices picks along the `axes` axes that come after the first `batch`."""
    indices = lowering.densely(lowering.view(op.tensor(1)))
    outer, inner = math.prod(data.shape[:batch]), math.prod(data.shape[batch + axes :])
    stride = inner * math.prod(data.shape[batch : batch + axes])
    starts = data.with_axes((outer, listed.size // (outer * inner)), (stride, 0))
    picked = data.transposed(range(batch, batch + axes))
    lowering.indexed(starts, picked, indices, listed, op.name == "ScatterND")


def _gather(lowering: Lowering, op: Op) -> None:
    data = lowering.view(op.tensor(0))
    axis, order = op.attributes["axis"] % len(data.shape), data.order
    is_permuted = not data.is_dense and data.transposed(order).is_dense
    if is_permuted and op.tensor(1).rank == 1 and not data.is_constant:
        # The result keeps the layout, as between two convolutions.
        out = lowering.define(op.result, order).transposed(order)
        _indexed(lowering, op, data.transposed(order), order.index(axis), 1, out)
    else:
        _indexed(lowering, op, lowering.densely(data), axis, 1, lowering.define(op.result))


def _gather_nd(lowering: Lowering, op: Op) -> None:
    data, axes = lowering.densely(lowering.view(op.tensor(0))), sizes_of(op.tensor(1))[-1]
    _indexed(lowering, op, data, op.attributes["batch_dims"], axes, lowering.define(op.result))


def _scatter_nd(lowering: Lowering, op: Op) -> None:
    out, updates = lowering.define(op.result), lowering.densely(lowering.view(op.tensor(2)))
    lowering.copy(lowering.view(op.tensor(0)), out)
    _indexed(lowering, op, out, 0, sizes_of(op.tensor(1))[-1], updates)


def _gather_elements(lowering: Lowering, op: Op) -> None:
    data, indices = lowering.view(op.tensor(0)), lowering.densely(lowering.view(op.tensor(1)))
    axis, out = op.attributes["axis"] % len(data.shape), lowering.define(op.result)
    strides = [0 if other == axis else stride for other, stride in enumerate(data.strides)]
    starts, picked = data.with_axes(out.shape, strides), data.transposed([axis])
    lowering.indexed(starts, picked, indices, out, False)


LOWERINGS: dict[str, Callable[[Lowering, Op], None]] = {
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "Pad": _pad,
    "Range": _range,
    "ScatterND": _scatter_nd,
    "Tile": _tile,
}
