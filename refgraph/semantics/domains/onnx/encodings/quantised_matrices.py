"""Matrix products of quantised operands.

Takes:
    a: The codes of the left matrices.
    b: The codes of the right matrices.
    a_zero_point: The code for zero in `a`: a single value, or one for each row.
    b_zero_point: The code for zero in `b`: a single value, or one for each column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT32,
    Array,
    DType,
    bounds,
    is_float,
    unit_roundoff,
)
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.encodings import quantisation
from refgraph.semantics.domains.onnx.sums import matrices
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Quantised matrices")

PER_LINE = Rule(
    "A zero point or a scale is a single value, or has one for each row of `a` or each column of"
    " `b`: as a vector, or shaped like its matrix with 1 for the inner size."
)

FULL_ACCUMULATOR = Unspecified(
    "A sum that does not fit 32 bits is undefined. Canonically it wraps around.", undefined=True
)
LARGE_SUM = Unspecified(
    "An element whose sum of integer products does not fit 32 bits is undefined. Canonically the"
    " sum is exact.",
    undefined=True,
)

_PRODUCT_RULES = (matrices.NO_SCALARS, matrices.INNER_SIZES, shapes.BROADCAST, PER_LINE)
_ROWS, _COLUMNS = -2, -1


def _check_per_line(parameter: Tensor | None, matrix: Tensor, axis: int) -> None:
    if parameter is None or parameter.shape is None or matrix.shape is None:
        return
    if quantisation.may_be_single(parameter):
        return
    shape = (*parameter.shape, 1) if parameter.rank == 1 and axis == _ROWS else parameter.shape
    inner = len(matrix.shape) + (_COLUMNS if axis == _ROWS else _ROWS)
    full = shapes.replaced(matrix.shape, max(inner, 0), 1)
    pairs = zip(reversed(shape), reversed(full), strict=False)
    clash = any(dims.differ(size, 1) and dims.differ(size, other) for size, other in pairs)
    PER_LINE.require(len(shape) <= len(full) and not clash, f"found {parameter} for {matrix}")


def _per_line(parameter: Array, axis: int) -> Array:
    """A scale or a zero point as float64, laid out to broadcast against its matrix."""
    is_column = parameter.ndim == 1 and parameter.size != 1 and axis == _ROWS
    return (parameter[:, None] if is_column else parameter).astype(FLOAT64)


def _centred(matrix: Array, zero_point: Array | None, axis: int) -> Array:
    # A product of two bytes is below 2**16, so float64 holds any sum of them exactly.
    codes = matrix.astype(FLOAT64)
    return codes if zero_point is None else codes - _per_line(zero_point, axis)


def _integer_shape(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Shape:
    shape = matrices.product_shape(a, b)
    _check_per_line(a_zero_point, a, _ROWS)
    _check_per_line(b_zero_point, b, _COLUMNS)
    return shape


@family.primitive(
    "MatMulInteger",
    (10,),
    "A, B, A, B -> int32",
    types={"A": typesets.BYTES, "B": typesets.BYTES},
    rules=_PRODUCT_RULES,
    open=(FULL_ACCUMULATOR,),
    infer=_integer_shape,
    allowance=EXACT,
    cost=costs.matmul,
)
def matmul_integer(
    a: Array,
    b: Array,
    a_zero_point: Array | None = None,
    b_zero_point: Array | None = None,
    *,
    choose: Choices,
) -> Array:
    """The exact product, as for MatMul, of `a` and `b`, each minus its zero point. An omitted zero
    point is 0.

    Gives:
        matmul(a.shape, b.shape)

    >>> op.MatMulInteger(array([[3, 5]], uint8), array([[10], [-1]], int8), array(4, uint8))
    int32[1, 1] [[-11]]
    """
    product = _centred(a, a_zero_point, _ROWS) @ _centred(b, b_zero_point, _COLUMNS)
    sums = np.asarray(product).astype(np.int64)
    low, high = bounds(INT32)
    return choose.undefined(FULL_ACCUMULATOR, sums.astype(INT32), (sums < low) | (sums > high))


def _linear_shape(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Shape:
    shape = _integer_shape(a, b, a_zero_point, b_zero_point)
    quantisation.check_paired(a_scale, a_zero_point)
    quantisation.check_paired(b_scale, b_zero_point)
    shapes.single(y_scale)
    shapes.single(y_zero_point)
    return shape


_CODES = typesets.growing(typesets.BYTES, {21: typesets.FLOAT8})
_SCALES = typesets.growing(typesets.of("float32"), {21: typesets.of("float16 bfloat16")})


@family.primitive(
    "QLinearMatMul",
    (10, 21),
    "A, S, A, B, S, B, S, Y -> Y",
    types={"A": _CODES, "B": _CODES, "Y": _CODES, "S": _SCALES},
    rules=(*_PRODUCT_RULES, quantisation.PAIRED, shapes.SINGLE),
    open=(LARGE_SUM, quantisation.NAN_CODE),
    infer=_linear_shape,
    allowance=EXACT,
    cost=costs.matmul,
)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    *,
    dtypes: Sequence[DType],
    choose: Choices,
) -> Any:
    """Dequantises `a` and `b`, multiplies them as MatMul does, and quantises the product.

    The sum of products is exact. Once scaled, it is rounded to float32, and may be off by four
    roundings of the scales' dtype. So close to a half step, both neighbouring codes are allowed.
    Unless the profile is strict, the sum may also be scaled in fixed point, which rounds twice.

    Takes:
        a_scale: The size of a step of `a`, shaped like its zero point.
        b_scale: The size of a step of `b`, shaped like its zero point.
        y_scale: The size of a step of the result, a single value.
        y_zero_point: The result's code for zero, a single value. It gives the result its dtype.
    Gives:
        matmul(a.shape, b.shape)

    >>> a, b, zero = array([[2, 4]], uint8), array([[3], [5]], uint8), array(0, uint8)
    >>> op.QLinearMatMul(a, 0.5, zero, b, 2.0, zero, 4.0, array(100, uint8))
    uint8[1, 1] [[106]]
    """
    # As matrices, so that the scales line up with the product; a vector's axis is dropped below.
    left = np.atleast_2d(_centred(a, a_zero_point, _ROWS))
    right = _centred(b, b_zero_point, _COLUMNS)
    sums = left @ (right[:, None] if b.ndim == 1 else right)
    scale = _per_line(a_scale, _ROWS) * _per_line(b_scale, _COLUMNS) / y_scale.item()
    units = 4 * unit_roundoff(dtypes[1]) / unit_roundoff(FLOAT32)
    steps = sums * scale
    if not is_float(dtypes[7]):
        steps = steps + choose.fixed_point(scale, steps.shape)
    steps = choose.rounded(steps, FLOAT32, units)
    codes = quantisation.encode(steps, float(y_zero_point.item()), dtypes[7], choose)
    if {dtypes[0], dtypes[3]} <= typesets.BYTES:
        codes = choose.undefined(LARGE_SUM, codes, np.abs(sums + 0.5) > 2**31)
    return codes.squeeze(tuple(axis for x, axis in ((a, _ROWS), (b, _COLUMNS)) if x.ndim == 1))
