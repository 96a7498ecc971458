"""Convolutions of quantised operands."""

from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor, shapes_differ
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.encodings import quantisation
from refgraph.semantics.domains.onnx.encodings.quantised_matrices import FULL_ACCUMULATOR
from refgraph.semantics.domains.onnx.spatial import convolution, windows
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Quantised convolution")

PER_FILTER = Rule(
    "A scale or a zero point of `w` is a single value, or a vector with one per filter."
)

_RULES = (*convolution.FILTER_RULES, windows.AUTO_PAD, shapes.SINGLE, PER_FILTER)


def _check_parameters(w: Tensor, single: list[Tensor | None], of_w: list[Tensor | None]) -> None:
    for parameter in filter(None, single):
        shapes.single(parameter)
    for parameter in filter(None, of_w):
        clash = shapes_differ(parameter.shape, w.shape[:1] if w.shape else shapes.unknown(1))
        fits = quantisation.may_be_single(parameter) or not clash
        PER_FILTER.require(fits, f"found {parameter} for {w}")


def _integer_shape(
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
    **attributes: Any,
) -> Shape:
    _check_parameters(w, [x_zero_point], [w_zero_point])
    return convolution.convolved(x, w, **attributes)


def _centred(codes: Array, zero_point: Array | None) -> Array:
    # A product of two bytes is below 2**16, so float64 holds any sum of them exactly.
    wide = codes.astype(np.float64)
    return wide if zero_point is None else wide - zero_point.reshape(-1, *[1] * (codes.ndim - 1))


@family.primitive(
    "ConvInteger",
    (10,),
    "X, W, X, W -> int32",
    types={"X": typesets.BYTES, "W": typesets.BYTES},
    rules=_RULES,
    open=(FULL_ACCUMULATOR,),
    infer=_integer_shape,
    allowance=EXACT,
    cost=costs.convolution,
)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """The exact convolution, as for Conv, of `x` and `w`, each minus its zero point. Padding adds
    nothing to a sum. An omitted zero point is 0.

    Takes:
        x_zero_point: The code for zero in `x`, a single value.
        w_zero_point: The code for zero in `w`: a single value, or one for each filter.
        ...: As for Conv.

    >>> x, w = array([[[5, 7]]], uint8), array([[[1, -10]]], int8)
    >>> op.ConvInteger(x, w, array(4, uint8), pads=[1, 0])
    int32[1, 1, 2] [[[-10, -29]]]
    """
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    x, w = _centred(x, x_zero_point), _centred(w, w_zero_point)
    sums = convolution.convolve(x, w, None, group=group, **geometry).astype(np.int64)
    wrapped = sums.astype(np.int32)
    return choose.undefined(FULL_ACCUMULATOR, wrapped, where=wrapped != sums)


def _linear_shape(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    b: Tensor | None = None,
    **attributes: Any,
) -> Shape:
    _check_parameters(w, [x_scale, x_zero_point, y_scale, y_zero_point], [w_scale, w_zero_point])
    return convolution.convolved(x, w, b, **attributes)


@family.composite(
    "QLinearConv",
    (10,),
    "X, float32, X, W, float32, W, float32, Y, int32 -> Y",
    types={"X": typesets.BYTES, "W": typesets.BYTES, "Y": typesets.BYTES},
    rules=(*_RULES, convolution.BIAS),
    infer=_linear_shape,
    cost=costs.quantised_convolution,
)
def qlinear_conv(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term,
    w: Term,
    w_scale: Term,
    w_zero_point: Term,
    y_scale: Term,
    y_zero_point: Term,
    b: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Any:
    """Dequantises `x` and `w`, convolves them as Conv does, and quantises the result.

    Takes:
        x_scale: The size of a step of `x`, a single value.
        w_scale: The size of a step of `w`: a single value, or one for each filter.
        y_scale: The size of a step of the result, a single value.
        y_zero_point: The result's code for zero, a single value. It gives the result its dtype.
        b [M]: The bias of each filter, counted in steps of `x_scale * w_scale`.
        ...: As for ConvInteger.

    >>> x, w, zero = array([[[2, 4]]], uint8), array([[[3, 5]]], uint8), array(0, uint8)
    >>> op.QLinearConv(x, 0.5, zero, w, 2.0, zero, 4.0, array(100, uint8), array([6], int32))
    uint8[1, 1, 1] [[[108]]]
    """
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    per_channel = [-1, *[1] * (x.rank - 2)]
    sums = op.ConvInteger(x, w, x_zero_point, w_zero_point, group=group, **geometry)
    if b is not None:
        sums = sums + op.Reshape(b, per_channel)
    step = op.Reshape(x_scale, []) * op.Reshape(w_scale, per_channel)
    y = op.Cast(sums, to=dtypes.FLOAT32) * step
    if (known := step.value.data) is not None and (size := y_scale.value.data) is not None:
        size = size.astype(np.float64).reshape(())
        if np.any(error := op.choose.fixed_point(known / size, y.shape)):
            y = y + op.constant(error * size, y.dtype)
    return op.QuantizeLinear(y, op.Reshape(y_scale, []), op.Reshape(y_zero_point, []))
