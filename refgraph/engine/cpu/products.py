"""Lowers matrix products, and attention that is spelled out as two of them."""

import math
from functools import partial
from typing import cast

import numpy as np

from refgraph._kernels import executor
from refgraph._kernels.products import Attention, Pack, Product, panel_width
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.memory import aligned_bytes
from refgraph.engine.planning.plan import Group, Kind, Sizes
from refgraph.engine.planning.strided_views import Strided, dense, holding
from refgraph.ir.dtypes import FLOAT32, Array
from refgraph.ir.sizes import computed
from refgraph.semantics.shapes import broadcast_shapes


def lower(lowering: LoopLowering, group: Group) -> None:
    first, *rest = group.ops
    second = rest.pop() if rest and rest[-1].kind is Kind.PRODUCT else None
    a, b = (lowering.view(first.tensor(position)) for position in (0, 1))
    a = a if len(a.shape) > 1 else a.broadcast((1, *a.shape))
    b = b if len(b.shape) > 1 else b.with_axes((*b.shape, 1), (*b.strides, 1))
    (depth, columns), batch = (
        b.shape[-2:],
        cast(Sizes, broadcast_shapes(a.shape[:-2], b.shape[:-2])),
    )
    a = a if a.strides[-1] == 1 or depth == 1 else lowering.copied(a)
    left = lowering.matrix(a.broadcast(batch + a.shape[-2:]), depth)
    right = packed(lowering, b)
    if group.kind is Kind.ATTENTION or math.prod(right.shape[:-4]) > 1:
        right = right.broadcast(batch + right.shape[-4:])
    code = lowering.in_rows(group, lowering.code(group, rest, None, first.result, second))
    arguments = (lowering.path, left, right, columns, code)
    if group.kind is Kind.PRODUCT:
        lowering.launch(partial(Product, *arguments, lowering.threads), left, right, *code.views)
        return
    more: list[Strided] = []
    if second:
        values, rank = packed(lowering, lowering.view(second.tensor(1))), len(batch) + 2
        order = lowering.wanted_order(second.result)  # so that joining the heads moves nothing
        out = lowering.define(second.result, order if order and order[-1] == rank - 1 else None)
        more = [values.broadcast(batch + values.shape[-4:]), out]
    lowering.launch(partial(Attention, *arguments, *more), left, right, *more, *code.views)


def packed(
    lowering: LoopLowering, x: Strided, tap_axes: int = 0, finite: bool = False, width: int = 0
) -> Strided:
    """A right operand in panels. A constant is packed now, and once for the whole model."""
    batch = len(x.shape) - tap_axes - 2
    for axis in range(batch):
        x = x if x.strides[axis] else x.sliced(axis, 0, 1)
    *taps, depth, columns = x.shape[batch:]
    width = width or computed(panel_width, lowering.path, columns)
    shape = (*x.shape[:batch], -(-columns // width), math.prod(taps), depth, width)
    if not x.size:
        return holding(np.empty(shape, FLOAT32), None)
    if not x.is_constant:
        target = dense(FLOAT32, shape)
        lowering.launch(partial(Pack, lowering.path, x, target, tap_axes, finite), x, target)
        return target

    def pack() -> Array:
        array = aligned_bytes(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
        kernel = Pack(lowering.path, x, holding(array, None), tap_axes, finite)
        if not executor.execute((kernel,), 0, 1, [], b"", lowering.threads):
            raise GaveUp
        return array

    return lowering.derived(("packed", x.key, tap_axes, finite, width), x, FLOAT32, shape, pack)
