"""Linear quantisation: a real number stands as `(code - zero_point) * scale`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    UINT8,
    Array,
    DType,
    bounds,
    is_float,
    name_of,
)
from refgraph.ir.values import Shape, Tensor, shapes_differ
from refgraph.semantics import allowances, shapes, typesets, upgrades
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.encodings import conversions
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import OPERAND_TYPES, Rule

family = Family("Quantisation")

PAIRED = Rule("A zero point has the shape of its scale, unless each is a single value.")
PER_AXIS = Rule("A scale is a single value, a vector as long as `axis`, or blocked.")
BLOCKS = Rule(
    "`block_size` is not negative, and a blocked scale is shaped like `x` but for one entry for"
    " each block along `axis`."
)
ONE_OUTPUT_TYPE = Rule("`output_dtype` is the type of the zero point, if both are given.")
PRECISION = Rule("`precision` is a float type of 16 bits or more.")

NAN_CODE = Unspecified(
    "Quantising NaN to an integer is undefined. Canonically it gives the zero point.",
    undefined=True,
)
UNBOUNDED_RANGE = Unspecified(
    "All results are undefined if the range of `x` is not finite. Canonically the formulas hold.",
    undefined=True,
)

_CODES = typesets.growing(
    typesets.BYTES,
    {
        19: typesets.FLOAT8,
        21: typesets.SHORT_INTS | typesets.INT4,
        23: typesets.FLOAT4,
        25: typesets.INT2,
        28: typesets.FLOAT6,
    },
)
_INT32 = typesets.of("int32")
_REALS = typesets.growing(typesets.of("float32"), {19: typesets.of("float16 bfloat16")})
_QUANTISED = {version: types | _INT32 for version, types in _REALS.items()}
_DEQUANTISED = {version: types | _INT32 for version, types in _CODES.items()}
_LAYOUT_RULES = (PAIRED, shapes.AXIS, PER_AXIS, BLOCKS)


def may_be_single(x: Tensor) -> bool:
    """Runtimes take a vector of one element for a scalar, and exporters write it."""
    return x.shape is None or (len(x.shape) <= 1 and not dims.differ(x.size, 1))


def check_paired(scale: Tensor, zero_point: Tensor | None) -> None:
    if zero_point is not None and not (may_be_single(scale) and may_be_single(zero_point)):
        found = f"the scale is {scale} and the zero point {zero_point}"
        PAIRED.require(not shapes_differ(scale.shape, zero_point.shape), found)


def _check_layout(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int, block_size: int
) -> None:
    BLOCKS.require(block_size >= 0, f"it is {block_size}")
    check_paired(scale, zero_point)
    if x.shape is None or scale.shape is None or may_be_single(scale):
        return
    axis = shapes.check_axis(axis, len(x.shape))
    found = f"the scale is {scale} for {x}, with axis {axis} and block size {block_size}"
    if block_size and (len(scale.shape) > 1 or len(x.shape) == 1):
        blocks = dims.ceil_divide(x.shape[axis], block_size)
        BLOCKS.require(
            not shapes_differ(scale.shape, shapes.replaced(x.shape, axis, blocks)), found
        )
    else:
        PER_AXIS.require(not shapes_differ(scale.shape, (x.shape[axis],)), found)


def _spread(parameter: Array, x: Array, axis: int, block_size: int) -> Array:
    """A scale or a zero point as float64, laid out to broadcast against `x`."""
    parameter = parameter.astype(FLOAT64, copy=False)
    if parameter.ndim <= 1 and parameter.size == 1:
        return parameter.reshape(())
    if block_size and parameter.ndim == x.ndim:
        return np.take(parameter, np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape(parameter.size, *[1] * (x.ndim - 1 - axis % x.ndim))


def encode(steps: Array, zero_point: Any, to: DType, choose: Choices, saturate: int = 1) -> Array:
    """The codes for real numbers that have been divided by their scale."""
    if is_float(to):
        return conversions.to_float(np.asarray(steps + zero_point), to, saturate, choose)
    lost = np.isnan(steps)
    codes = np.clip(np.rint(np.where(lost, 0, steps)) + zero_point, *bounds(to))
    return choose.undefined(NAN_CODE, np.asarray(codes).astype(to), where=lost)


def _divide(x: Array, scale: Array, dtype: DType, choose: Choices) -> Array:
    # A backend may multiply by the reciprocal, which is exact only for a power of two.
    exact = np.all(np.frexp(scale)[0] == 0.5)
    return choose.rounded(x / scale, dtype, units=0 if exact else 2)


def _code_type(zero_point: DType | None, output_dtype: DType | None) -> DType:
    return next(dtype for dtype in (output_dtype, zero_point, UINT8) if dtype is not None)


def _quantised(
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
    precision: DType | None,
    saturate: int,
) -> Tensor:
    _check_layout(x, y_scale, y_zero_point, axis, block_size)
    if precision is not None:
        PRECISION.require(precision in typesets.FLOATS, f"it is {name_of(precision)}")
    to = _code_type(None if y_zero_point is None else y_zero_point.dtype, output_dtype)
    if y_zero_point is not None:
        found = f"it is {name_of(to)}, and the zero point {y_zero_point}"
        ONE_OUTPUT_TYPE.require(to == y_zero_point.dtype, found)
    OPERAND_TYPES.require(to in _CODES[max(_CODES)], f"a code cannot be {name_of(to)}")
    return Tensor(to, x.shape)


@family.primitive(
    "QuantizeLinear",
    (13, 23, 24, 25, 28),
    "T, S, Q -> Q",
    types={
        "T": _QUANTISED,
        "S": {1: _REALS[1], 19: _QUANTISED[19], 24: _QUANTISED[19] | typesets.E8M0},
        "Q": _CODES,
    },
    added={"saturate": 19, "block_size": 21, "output_dtype": 21, "precision": 23},
    rules=(*_LAYOUT_RULES, ONE_OUTPUT_TYPE, PRECISION),
    open=(NAN_CODE, conversions.NO_SUCH_FLOAT),
    infer=_quantised,
    allowance=allowances.EXACT,
    upgrade=upgrades.same_meaning,
)
def quantize_linear(
    x: Array,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
    saturate: int = 1,
    dtypes: Sequence[Any],
    choose: Choices,
) -> Array:
    """`round(x / y_scale) + y_zero_point`, with ties to even, clamped to the range of the result's
    dtype. If that dtype is a float, the sum is cast to it instead, as Cast does.

    Unless the scale is a power of two, the quotient may be off by two more roundings. So close to a
    half step, both neighbouring codes are allowed.

    Takes:
        x: The real numbers.
        y_scale: The size of one step. It is a single value, or a vector with an entry for each
            position along `axis`, or has the rank of `x` and an entry for each block along `axis`.
        y_zero_point: The code that stands for zero, shaped like the scale. By default it is 0.
        axis: The axis along which the scale and the zero point vary.
        block_size: How many positions along `axis` share a scale, or 0 for no blocks.
        output_dtype: The result's dtype. By default it is that of the zero point, or else uint8.
        precision: The dtype that the quotient is rounded to. By default it is that of the scale,
            with float32 for float8_e8m0fnu and float64 for int32.
        saturate: Whether a number beyond an 8-bit float's range becomes the nearest finite value.
    Gives:
        x.shape: The codes.

    >>> op.QuantizeLinear([1.0, 3.0, -100.0, 1000.0], 2.0, array(10, uint8))
    uint8[4] [10, 12, 0, 255]
    """
    if precision is None:
        scale_type = dtypes[1]
        fallback = FLOAT64 if scale_type == INT32 else FLOAT32
        precision = scale_type if scale_type in typesets.FLOATS else fallback
    steps = _divide(x, _spread(y_scale, x, axis, block_size), precision, choose)
    if y_zero_point is None:
        return encode(steps, -0.0, _code_type(None, output_dtype), choose, saturate)
    return encode(steps, _spread(y_zero_point, x, axis, block_size), dtypes[2], choose, saturate)


@family.composite(
    "QuantizeLinear",
    (19, 21),
    "T, T, Q -> Q",
    added={"block_size": 21, "output_dtype": 21},
    rules=(*_LAYOUT_RULES, ONE_OUTPUT_TYPE),
)
def quantize_linear_19(
    op: Ops,
    x: Term,
    y_scale: Term,
    y_zero_point: Term | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    saturate: int = 1,
) -> Any:
    """The scale has the type of `x`.

    >>> op.QuantizeLinear([[2.0, 4.0, 9.0]], [[2.0, 3.0]], block_size=2, output_dtype=int4)
    int4[1, 3] [[1, 2, 3]]
    """
    layout = {"axis": axis, "block_size": block_size}
    return op.QuantizeLinear(
        x, y_scale, y_zero_point, **layout, output_dtype=output_dtype, saturate=saturate
    )


@family.composite("QuantizeLinear", (10,), "T, float32, Q -> Q", rules=(PAIRED, shapes.SINGLE))
def quantize_linear_10(op: Ops, x: Term, y_scale: Term, y_zero_point: Term | None = None) -> Any:
    """There is one scale for the whole tensor.

    >>> op.QuantizeLinear([0.75, 1.25], 0.5)
    uint8[2] [2, 2]
    """
    shapes.SINGLE.require(may_be_single(y_scale.value), f"the scale is {y_scale.value}")
    return op.QuantizeLinear(x, y_scale, y_zero_point)


def _dequantised(
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
) -> Tensor:
    _check_layout(x, x_scale, x_zero_point, axis, block_size)
    return Tensor(x_scale.dtype if output_dtype is None else output_dtype, x.shape)


def _products(_: Array, x: Array, scale: Array, zero: Array | None = None, **layout: Any) -> Array:
    against = None if zero is None else -np.abs(zero.astype(FLOAT64))
    return dequantize_linear(np.abs(x.astype(FLOAT64)), np.abs(scale), against, **layout)


@family.primitive(
    "DequantizeLinear",
    (13, 19, 21, 23, 24, 25, 28),
    "Q, S, Q -> T",
    types={"Q": _DEQUANTISED, "S": {**_REALS, 24: _REALS[19] | typesets.E8M0}, "T": _REALS},
    added={"block_size": 21, "output_dtype": 23},
    rules=_LAYOUT_RULES,
    infer=_dequantised,
    allowance=allowances.Allowance(
        "(|x| + |zero point|) |scale|, since the product may be multiplied out.",
        _products,
        accumulates=True,
    ),
    upgrade=upgrades.same_meaning,
)
def dequantize_linear(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Array:
    """`(x - x_zero_point) * x_scale`: the real numbers that codes stand for.

    Takes:
        x: The codes.
        x_scale: The size of one step, laid out as for QuantizeLinear.
        x_zero_point: The code that stands for zero, shaped like the scale. By default it is 0.
        output_dtype: The result's dtype. By default it is that of the scale.
        ...: As for QuantizeLinear.
    Gives:
        x.shape

    >>> op.DequantizeLinear(array([[0, 3], [8, 9]], uint8), [0.5, 2.0], array([2, 8], uint8))
    float32[2, 2] [[-1.0, -10.0], [3.0, 2.0]]
    """
    codes = x.astype(FLOAT64, copy=False)  # exact: no code has more than 32 bits
    if x_zero_point is not None:
        codes = codes - _spread(x_zero_point, x, axis, block_size)
    return np.asarray(codes * _spread(x_scale, x, axis, block_size))


@family.composite(
    "DequantizeLinear", (10,), "Q, float32, Q -> float32", rules=(PAIRED, shapes.SINGLE)
)
def dequantize_linear_10(op: Ops, x: Term, x_scale: Term, x_zero_point: Term | None = None) -> Any:
    """There is one scale for the whole tensor.

    >>> op.DequantizeLinear(array([-4, 6], int8), 0.25)
    float32[2] [-1.0, 1.5]
    """
    shapes.SINGLE.require(may_be_single(x_scale.value), f"the scale is {x_scale.value}")
    return op.DequantizeLinear(x, x_scale, x_zero_point)


def _dynamic_shapes(x: Tensor) -> list[Shape]:
    return [x.shape, (), ()]


@family.primitive(
    "DynamicQuantizeLinear",
    (11,),
    "float32 -> uint8, float32, uint8",
    open=(UNBOUNDED_RANGE, NAN_CODE),
    infer=_dynamic_shapes,
    allowance=allowances.relative(1),
)
def dynamic_quantize_linear(x: Array, *, choose: Choices) -> list[Array]:
    """Quantises `x` so that the codes 0 to 255 span its range, widened to include zero.

    Takes:
        x: The real numbers.
    Gives:
        x.shape: The codes.
        []: The scale. It is 1 if `x` holds nothing but zeros.
        []: The zero point.

    >>> op.DynamicQuantizeLinear([-10.0, 0.0, 3.0, 500.0])
    [uint8[4] [0, 5, 7, 255], float32[] 2.0, uint8[] 5]
    """
    low, high = x.min(initial=0), x.max(initial=0)
    span = choose.rounded(high - low, FLOAT32)
    scale = np.array(1.0) if span == 0 else _divide(span, np.array(255.0), FLOAT32, choose)
    zero_point = encode(_divide(-low, scale, FLOAT32, choose), 0, UINT8, choose)
    codes = encode(_divide(x, scale, FLOAT32, choose), zero_point, UINT8, choose)
    unbounded = not np.isfinite(span)
    return [choose.undefined(UNBOUNDED_RANGE, y, unbounded) for y in (codes, scale, zero_point)]
