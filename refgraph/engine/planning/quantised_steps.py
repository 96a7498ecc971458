"""Quantised primitives as a MatMulInteger, whose sums are exact, and some steps around it.

Scaling those sums rounds four times, which is what QLinearMatMul allows.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.ir.dtypes import FLOAT32, is_float
from refgraph.semantics import table
from refgraph.semantics.compose import NotKnown, Ops, Term
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.operator import Operator

MOST_TAPS = 128
"""Each is a copy of its own."""


def _terms(op: Ops, node: Op, count: int) -> list[Any]:
    return [x and Term(x, op) for x in map(node.optional, range(count))]


def _qlinear_matmul(op: Ops, node: Op) -> list[Term]:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = _terms(op, node, 8)
    if any(is_float(x.dtype) for x in (a, b, y_zero)):
        raise NotKnown

    def factor(scale: Term, vector: list[int]) -> Any:
        """`vector` is the shape in which a vector lines up with the product."""
        if math.prod(scale.shape) == 1:
            scale = op.Reshape(scale, [])
        elif a.rank == 1 or b.rank == 1:
            raise NotKnown
        elif scale.rank == 1:
            scale = op.Reshape(scale, vector)
        return scale.computed_as(FLOAT32)

    scale = factor(a_scale, [-1, 1]) * (factor(b_scale, [-1]) / factor(y_scale, []))
    steps = op.MatMulInteger(a, b, a_zero, b_zero).computed_as(FLOAT32) * scale
    return [op.QuantizeLinear(steps, op.constant(1, FLOAT32), op.Reshape(y_zero, []))]


def _conv_integer(op: Ops, node: Op) -> list[Term]:
    """Each position's window becomes a row of a matrix, and each group has a matrix."""
    x, w, x_zero, w_zero = _terms(op, node, 4)
    maps, each, *kernel = w.shape
    groups, spatial = node.attributes["group"], range(2, x.rank)
    if math.prod(kernel) > MOST_TAPS or 0 in (*x.shape, *sizes_of(node.result)):
        raise NotKnown
    axes = windows.sliding(x.shape[2:], kernel, **node.attributes).axes
    x_zero = x_zero and op.Reshape(x_zero, [])
    x, inner = op.Transpose(x, perm=[0, *spatial, 1]), list(range(1, x.rank - 1))
    pads = [axis.before for axis in axes] + [axis.after for axis in axes]
    x = op.Pad(x, pads, x_zero, inner) if any(pads) else x
    x = op.Reshape(x, [*x.shape[:-1], groups, each])
    taps = []
    for tap in itertools.product(*map(range, kernel)):
        starts = [i * axis.dilation for i, axis in zip(tap, axes, strict=True)]
        ends = [
            i + (axis.count - 1) * axis.stride + 1 for i, axis in zip(starts, axes, strict=True)
        ]
        taps.append(op.Slice(x, starts, ends, inner, [axis.stride for axis in axes]))
    rows = op.Concat(*taps, axis=-1) if len(taps) > 1 else taps[0]
    left = op.Transpose(op.Reshape(rows, [-1, groups, len(taps) * each]), perm=[1, 0, 2])
    w = op.Reshape(op.Transpose(w, perm=[0, *spatial, 1]), [groups, maps // groups, -1])
    if w_zero and math.prod(w_zero.shape) > 1:
        w_zero = op.Reshape(w_zero, [groups, 1, -1])
    sums = op.MatMulInteger(left, op.Transpose(w, perm=[0, 2, 1]), x_zero, w_zero)
    y = op.Reshape(op.Transpose(sums, perm=[1, 0, 2]), [*rows.shape[:-2], maps])
    return [op.Transpose(y, perm=[0, y.rank - 1, *inner])]


TABLE: dict[Operator, Callable[[Ops, Op], list[Term]]] = {
    table.newest("ConvInteger")[0]: _conv_integer,
    table.newest("QLinearMatMul")[0]: _qlinear_matmul,
}
