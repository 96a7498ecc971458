"""Lowers the operators that work along an axis: ArgMax, ArgMin, TopK, CumSum and Resize."""

import math
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from refgraph._kernels.lines import RANKED, Blend, Rank, RunningSum
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.operands import computed, floats, has_floats
from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.engine.planning.support import is_known
from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32
from refgraph.ir.sizes import same, typical, vary
from refgraph.ir.values import Tensor
from refgraph.semantics.domains.onnx.spatial.resize import blending_taps, nearest_elements
from refgraph.semantics.domains.onnx.spatial.resize_geometry import CROP, Scaling
from refgraph.semantics.operator import Attributes


def has_ranks(op: Op) -> bool:
    return dtypes.name_of(op.tensor(0).dtype) in RANKED


def extreme_position(lowering: LoopLowering, op: Op) -> None:
    x, out = _along(lowering.view(op.tensor(0)), op.attributes["axis"]), lowering.define(op.result)
    shape = (*x.shape[:-1], 1)
    out = out.with_axes(shape, dense(out.dtype, shape).strides)
    way = op.name == "ArgMax", op.attributes.get("select_last_index", 0)
    lowering.launch(partial(Rank, x, dtypes.name_of(x.dtype), out, None, *way), x, out)


def top_k(lowering: LoopLowering, op: Op) -> None:
    axis, largest = op.attributes["axis"], op.attributes.get("largest", 1)
    x = _along(lowering.view(op.tensor(0)), axis)
    values, positions = (
        _along(lowering.define(y), axis) for y in op.results if isinstance(y, Tensor)
    )
    make = partial(Rank, x, dtypes.name_of(x.dtype), positions, values, largest, False)
    lowering.launch(make, x, positions, values)


def has_running_sum(op: Op) -> bool:
    return is_known(op.tensor(1)) and (op.result.dtype.itemsize >= 4 or has_floats(op.result))


def running_sum(lowering: LoopLowering, op: Op) -> None:
    def launch(*views: Strided) -> None:
        x, out = (_along(one, op.listed(1)[0]) for one in views)
        if op.attributes["reverse"]:
            x, out = (one.sliced(-1, one.shape[-1] - 1, one.shape[-1], -1) for one in (x, out))
        lowering.launch(partial(RunningSum, x, out, op.attributes["exclusive"]), x, out)

    if has_floats(op.result):
        with computed(lowering, op.result) as result:
            launch(floats(lowering, op.tensor(0)), result)
    else:
        launch(lowering.view(op.tensor(0)), lowering.define(op.result))


def has_blend(op: Op) -> bool:
    given, scales = op.attributes, _scales(op)
    # For nearest, gathers are quicker unless their indices would tie a plan to one size.
    blends = given["mode"] != "nearest" or vary((*sizes_of(op.tensor(0)), *sizes_of(op.result)))
    plain = blends and given["coordinate_transformation_mode"] != CROP
    stretches = given.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return has_floats(op.result) and plain and (is_known(scales) if scales else stretches)


def blend(lowering: LoopLowering, op: Op) -> None:
    """One axis after another, and in the operand's layout, as between two convolutions."""
    x, new = floats(lowering, op.tensor(0)), sizes_of(op.result)
    order = x.order if x.transposed(x.order).is_dense else tuple(range(len(new)))
    axes = [axis % len(new) for axis in op.attributes.get("axes") or range(len(new))]
    scales = dict(zip(axes, op.listed(2), strict=False))
    changed = [i for i in axes if (scales[i] != 1 if scales else not same(new[i], x.shape[i]))]
    # Outer axes move long runs, so they come when the tensor is at its largest.
    growing = [i for i in reversed(order) if typical(new[i]) > typical(x.shape[i])]
    changed = [i for i in (*(i for i in order if i not in growing), *growing) if i in changed]
    with computed(lowering, op.result, order) as result:
        x, result = lowering.densely(x.transposed(order)), result.transposed(order)
        if not changed:
            lowering.copy(x, result)
        for axis in changed:
            at = order.index(axis)
            shape = (*x.shape[:at], new[axis], *x.shape[at + 1 :])
            out = result if axis == changed[-1] else dense(FLOAT32, shape)
            make = partial(
                _blend, _around(x, at), _around(out, at), scales.get(axis), op.attributes
            )
            lowering.launch(make, x, out)
            x = out


def _blend(x: Strided, out: Strided, scale: float | None, attributes: Attributes) -> Any:
    size, length = x.shape[1], out.shape[1]
    factor = Fraction(length, size) if scale is None else Fraction(scale)
    scaled = Scaling(size, length, factor, attributes["coordinate_transformation_mode"])
    if scaled.is_identity:
        sources, weights = np.arange(size)[None], np.ones((1, size))
    elif attributes["mode"] == "nearest":
        sources = nearest_elements(scaled, attributes["nearest_mode"])[0][None]
        weights = np.ones((1, length))
    else:
        sources, weights = blending_taps(scaled, **attributes)
    return Blend(x, out, sources.T.astype(np.intp, "C"), weights.T.astype(FLOAT32, "C"))


def _scales(op: Op) -> Tensor | None:
    x = op.optional(2)
    return x if x and 0 not in sizes_of(x) else None


def _along(x: Strided, axis: int) -> Strided:
    axis %= len(x.shape)
    return x.transposed([*(other for other in range(len(x.shape)) if other != axis), axis])


def _around(x: Strided, axis: int) -> Strided:
    """A dense view as [the axes before, this axis, the axes after]."""
    size, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    return x.with_axes((math.prod(x.shape[:axis]), size, inner), (size * inner, inner, 1))
