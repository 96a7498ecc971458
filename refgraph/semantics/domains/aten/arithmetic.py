"""Sums, products, quotients and powers of elements.

Takes:
    x: The first operand.
    alpha: The factor for `other`.
    exponent: The power to raise `x` to.
Gives:
    broadcast(x.shape, other.shape)
"""

import math
from functools import partial
from typing import Any

from refgraph.ir import dtypes
from refgraph.semantics.choices import OVERFLOW, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.overloads import Operand, Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import (
    NUMBER_IN_16_BITS,
    arithmetic,
    floating,
    result_type,
)
from refgraph.semantics.domains.onnx.elementwise.arithmetic import DIVISION_BY_ZERO
from refgraph.semantics.domains.onnx.elementwise.powers import POWER_AS_ROOT
from refgraph.semantics.rules import Rule

family = Overloads("ATen: arithmetic")

ROUNDING_MODE = Rule('`rounding_mode` is "floor" or "trunc", or is omitted.')

BY_QUOTIENT = Unspecified(
    "A remainder of floats is canonically exact. It may be computed as a - ⌊a / b⌋ b, by which"
    " PyTorch defines it, with the error that this brings."
)

_binary = partial(family.overload, signature="T, U -> R", open=(NUMBER_IN_16_BITS, OVERFLOW))
_dividing = partial(_binary, open=(NUMBER_IN_16_BITS, OVERFLOW, DIVISION_BY_ZERO))


@_binary("add.Tensor add.Scalar")
def add(op: Ops, x: Operand, other: Operand, *, alpha: Scalar = 1) -> Any:
    """`x` plus `alpha` times `other`. For truth values, the sum is their logical or.

    >>> op.add.Tensor([1, 2], [0.5, 0.25], alpha=2)
    float32[2] [2.0, 2.5]
    >>> op.add.Scalar(array([127], int8), other=1)
    int8[1] [-128]
    """
    if alpha == 1:
        return arithmetic(op, result_type(x, other), op.Add, x, other)
    return arithmetic(op, result_type(x, other), lambda a, b, c: a + b * c, x, other, alpha)


@_binary("sub.Tensor sub.Scalar")
def sub(op: Ops, x: Operand, other: Operand, *, alpha: Scalar = 1) -> Any:
    """`x` minus `alpha` times `other`.

    >>> op.sub.Tensor(None, [0.25], x=1)
    float32[1] [0.75]
    >>> op.sub.Scalar([5], other=1, alpha=3)
    int64[1] [2]
    """
    if alpha == 1:
        return arithmetic(op, result_type(x, other), op.Sub, x, other)
    return arithmetic(op, result_type(x, other), lambda a, b, c: a - b * c, x, other, alpha)


@_binary("mul.Tensor mul.Scalar")
def mul(op: Ops, x: Operand, other: Operand) -> Any:
    """The product. For truth values, that is their logical and.

    >>> op.mul.Tensor(array([1.5], float16), array(2.0, float64))
    float16[1] [3.0]
    >>> op.mul.Scalar([3], other=0.5)
    float32[1] [1.5]
    """
    return arithmetic(op, result_type(x, other), op.Mul, x, other)


@_binary("div.Tensor div.Scalar", open=(NUMBER_IN_16_BITS,))
def div(op: Ops, x: Operand, other: Operand) -> Any:
    """The quotient, which is a float even for integers.

    >>> op.div.Tensor([1, -1], [2, 0])
    float32[2] [0.5, -inf]
    >>> op.div.Scalar([3], other=2)
    float32[1] [1.5]
    """
    return arithmetic(op, floating(result_type(x, other)), op.Div, x, other)


def truncated(op: Ops, x: Term) -> Any:
    return op.Where(x < 0, op.Ceil(x), op.Floor(x)) if dtypes.is_float(x.dtype) else x


def _floored_quotient(op: Ops, a: Term, b: Term) -> Any:
    left = op.Mod(a, b)
    if not dtypes.is_float(a.dtype):
        return a / b - op.Where(op.Equal(left, op.Mod(a, b, fmod=1)), op.constant(0, a.dtype), 1)
    # As in Python, -1 // inf is -1 and inf // 2 is NaN.
    whole = op.Where(op.IsInf(left), -1, op.Floor(a / b))
    return op.Where(op.And(op.IsNaN(left), op.Abs(b) > 0), math.nan, whole)


@_dividing("div.Tensor_mode div.Scalar_mode", rules=(ROUNDING_MODE,))
def div_mode(op: Ops, x: Operand, other: Operand, *, rounding_mode: str | None = None) -> Any:
    """The quotient, rounded to a whole number. Integers stay integers.

    Takes:
        rounding_mode: "floor" rounds down, as Python's `//` does. "trunc" rounds toward zero.
            Without a mode, this is `div.Tensor`.

    >>> op.div.Tensor_mode([7, -7], [2, 2], rounding_mode="floor")
    int64[2] [3, -4]
    >>> op.div.Scalar_mode([7.0, -7.0], other=2, rounding_mode="trunc")
    float32[2] [3.0, -3.0]
    """
    ROUNDING_MODE.require(rounding_mode in (None, "floor", "trunc"), f"it is {rounding_mode!r}")
    if rounding_mode is None:
        return div(op, x, other)
    if rounding_mode == "floor":
        return arithmetic(op, result_type(x, other), partial(_floored_quotient, op), x, other)
    return arithmetic(op, result_type(x, other), lambda a, b: truncated(op, a / b), x, other)


def _left(op: Ops, a: Term, b: Term) -> Any:
    if dtypes.is_float(a.dtype) and op.choose.either(BY_QUOTIENT, False, True):
        return a - op.Floor(a / b) * b
    return op.Mod(a, b)


@_binary(
    "remainder.Tensor remainder.Scalar", open=(NUMBER_IN_16_BITS, DIVISION_BY_ZERO, BY_QUOTIENT)
)
def remainder(op: Ops, x: Term, other: Operand) -> Any:
    """The remainder of `x` divided by `other`, if the quotient is rounded down. It has the sign of
    `other`.

    >>> op.remainder.Tensor([7, -7], [-3, 3])
    int64[2] [-2, 2]
    >>> op.remainder.Scalar([-0.5], other=2)
    float32[1] [1.5]
    """
    return arithmetic(op, result_type(x, other), partial(_left, op), x, other)


@_dividing("fmod.Tensor fmod.Scalar")
def fmod(op: Ops, x: Term, other: Operand) -> Any:
    """The remainder of `x` divided by `other`, if the quotient is rounded toward zero. It has the
    sign of `x`.

    >>> op.fmod.Tensor([7, -7], [-3, 3])
    int64[2] [1, -1]
    >>> op.fmod.Scalar([-2.5], other=2)
    float32[1] [-0.5]
    """
    return arithmetic(op, result_type(x, other), partial(op.Mod, fmod=1), x, other)


def _power(op: Ops, base: Term, exponent: Term) -> Any:
    if dtypes.is_float(base.dtype):
        return op.Pow(base, exponent)
    vanishes = op.And(exponent < 0, op.Not(op.Or(op.Equal(base, 1), op.Equal(base, -1))))
    return op.Where(vanishes, 0, op.Pow(base, op.Where(vanishes, 0, exponent)))


_raising = partial(_binary, open=(NUMBER_IN_16_BITS, OVERFLOW, POWER_AS_ROOT))


@_raising("pow.Tensor_Tensor")
def power(op: Ops, x: Term, exponent: Term) -> Any:
    """`x` to the power `exponent`. A negative power of an integer other than ±1 is 0.

    Gives:
        broadcast(x.shape, exponent.shape)

    >>> op.pow.Tensor_Tensor([2, 2, -1], [3, -1, -3])
    int64[3] [8, 0, -1]
    """
    return arithmetic(op, result_type(x, exponent), partial(_power, op), x, exponent)


@_raising("pow.Tensor_Scalar")
def power_by_number(op: Ops, x: Term, *, exponent: Scalar) -> Any:
    """`x` to the power of a number.

    Gives:
        broadcast(x.shape, exponent.shape)

    >>> op.pow.Tensor_Scalar([4, 16], exponent=-0.5)
    float32[2] [0.5, 0.25]
    """
    if exponent == -0.5:  # kernels take a root, which differs at -0 and -inf
        return 1 / power_by_number(op, x, exponent=0.5)
    return arithmetic(op, result_type(x, exponent), partial(_power, op), x, exponent)


@_raising("pow.Scalar")
def power_of_number(op: Ops, exponent: Term, *, x: Scalar) -> Any:
    """The number `x` to the power `exponent`.

    Gives:
        broadcast(x.shape, exponent.shape)

    >>> op.pow.Scalar([0, 3], x=2)
    int64[2] [1, 8]
    """
    return arithmetic(op, result_type(x, exponent), partial(_power, op), x, exponent)


@family.overload("neg", "N -> N", open=(OVERFLOW,))
def neg(op: Ops, x: Term) -> Any:
    """Each element with the other sign.

    Takes:
        x: The input.
    Gives:
        x.shape

    >>> op.neg(array([1, 0], uint8))
    uint8[2] [255, 0]
    """
    return arithmetic(op, x.dtype, op.Neg, x)


@family.overload("abs", "N -> N", open=(OVERFLOW,))
def absolute(op: Ops, x: Term) -> Any:
    """The magnitude of each element.

    Takes:
        x: The input.
    Gives:
        x.shape

    >>> op.abs([-2, 3])
    int64[2] [2, 3]
    """
    return arithmetic(op, x.dtype, op.Abs, x)
