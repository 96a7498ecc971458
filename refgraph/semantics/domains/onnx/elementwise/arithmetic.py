"""Elementwise arithmetic.

Takes:
    a: The left operand.
    b: The right operand.
    terms: One or more tensors.
Gives:
    broadcast(a.shape, b.shape)
"""

from functools import partial, reduce
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets, upgrades
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise.common import (
    SAME_SHAPES,
    are_whole,
    one_shape,
    propagation,
)
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Arithmetic")

DIVISION_BY_ZERO = Unspecified(
    "Dividing an integer by zero is undefined. Canonically the result is 0.", undefined=True
)
REMAINDER_OF_ZERO = Unspecified(
    "With `fmod`, the remainder of -0 by a positive number is canonically -0. It may be +0."
)

FMOD_FLAG = Rule("`fmod` is 0 or 1.")
FLOATS_TRUNCATE = Rule("Before opset 28, floats need `fmod` to be 1.")

_NUMBERS = typesets.growing(
    typesets.IEEE | typesets.LONG_INTS, {13: typesets.BFLOAT16, 14: typesets.SHORT_INTS}
)
_binary = partial(
    family.primitive,
    versions=(7, 13, 14),
    signature="T, T -> T",
    types={"T": _NUMBERS},
    rules=(shapes.BROADCAST,),
    open=(OVERFLOW,),
    infer=shapes.broadcast,
)


@_binary("Add", allowance=allowances.OPERANDS, propagate=True, commutative=True)
def add(a: Array, b: Array) -> Any:
    """The sum of `a` and `b`.

    >>> op.Add([[1.0], [2.0]], [10.0, 20.0])
    float32[2, 2] [[11.0, 21.0], [12.0, 22.0]]
    """
    return a + b


@_binary("Sub", allowance=allowances.OPERANDS, propagate=True)
def subtract(a: Array, b: Array) -> Any:
    """`a` minus `b`.

    >>> op.Sub([5, 1], 2)
    int64[2] [3, -1]
    """
    return a - b


@_binary("Mul", allowance=allowances.PRODUCT, propagate=True, commutative=True)
def multiply(a: Array, b: Array) -> Any:
    """The product of `a` and `b`. As in IEEE 754, zero times an infinity or a NaN is NaN.

    >>> op.Mul([3.0, inf], 0.0)
    float32[2] [0.0, nan]
    """
    return a * b


def _truncated_quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


def _propagate_quotient(a: Array, b: Array) -> Any:
    def quotient(a: Dim, b: Dim) -> Dim:
        # Truncating and flooring agree only where nothing is negative.
        return a // b if dims.at_least(a, 0) and dims.at_least(b, 0) else UNKNOWN

    return None if np.any(b == 0) else propagation(_truncated_quotient, quotient)(a, b)


@_binary(
    "Div",
    open=(OVERFLOW, DIVISION_BY_ZERO),
    # Never exact, even for whole numbers: a backend may multiply by the reciprocal.
    allowance=allowances.relative(1),
    propagate=_propagate_quotient,
)
def divide(a: Array, b: Array, *, choose: Choices) -> Any:
    """`a` divided by `b`. An integer quotient is truncated toward zero.

    >>> op.Div([7, -7], 2)
    int64[2] [3, -3]
    """
    if a.dtype.kind == "f":
        return a / b
    return choose.undefined(DIVISION_BY_ZERO, _truncated_quotient(a, b), where=b == 0)


@family.composite("Reciprocal", (6, 13), "T -> T", types={"T": typesets.FLOATS_13})
def reciprocal(op: Ops, x: Term) -> Term:
    """One divided by `x`.

    Takes:
        x: The numbers.
    Gives:
        x.shape

    >>> op.Reciprocal([4.0, -0.0])
    float32[2] [0.25, -inf]
    """
    return 1 / x


@family.primitive(
    "Neg",
    (6, 13),
    "T -> T",
    types={"T": typesets.growing(typesets.IEEE | typesets.SIGNED, {13: typesets.BFLOAT16})},
    open=(OVERFLOW,),
    infer=shapes.same_shape,
    allowance=allowances.EXACT,
    propagate=True,
)
def negate(x: Array) -> Any:
    """`x` with the other sign, which a float zero has too.

    Takes:
        x: The numbers.
    Gives:
        x.shape

    >>> op.Neg([2.0, 0.0])
    float32[2] [-2.0, -0.0]
    """
    return -x


@family.primitive(
    "Abs",
    (6, 13),
    "T -> T",
    types={"T": typesets.NUMBERS_13},
    open=(OVERFLOW,),
    infer=shapes.same_shape,
    allowance=allowances.EXACT,
    propagate=propagation(np.abs, lambda x: dims.maximum(x, -x)),
)
def absolute(x: Array) -> Any:
    """`x` without its sign.

    Takes:
        x: The numbers.
    Gives:
        x.shape

    >>> op.Abs([-2.0, -0.0])
    float32[2] [2.0, 0.0]
    """
    return np.abs(x)


def _remainder_shape(a: Tensor, b: Tensor, *, fmod: int) -> Shape:
    FMOD_FLAG.require(fmod in (0, 1), f"it is {fmod}")
    return shapes.broadcast(a, b)


def _propagate_remainder(a: Array, b: Array, *, fmod: int) -> Any:
    def remainder(a: Dim, b: Dim) -> Dim:
        floors = not fmod or (dims.at_least(a, 0) and dims.at_least(b, 0))
        return a % b if floors else UNKNOWN

    if not are_whole(a, b) or np.any(b == 0):
        return None
    return propagation(np.fmod if fmod else np.mod, remainder)(a, b)


@family.primitive(
    "Mod",
    (28,),
    "T, T -> T",
    types={"T": typesets.NUMBERS_13},
    rules=(shapes.BROADCAST, FMOD_FLAG),
    open=(DIVISION_BY_ZERO, REMAINDER_OF_ZERO),
    infer=_remainder_shape,
    allowance=allowances.EXACT,
    propagate=_propagate_remainder,
    upgrade=upgrades.same_meaning,
)
def modulo(a: Array, b: Array, *, fmod: int = 0, choose: Choices) -> Any:
    """The remainder of dividing `a` by `b`. For floats, an infinite `a` or a zero `b` gives NaN.

    Takes:
        fmod: If 0, the quotient is rounded down, so the result has the sign of `b`. If 1, it is
            rounded toward zero, so the result has the sign of `a`.

    >>> op.Mod([7, -7], 3)
    int64[2] [1, 2]
    >>> op.Mod([7.5, -7.5], 3.0, fmod=1)
    float32[2] [1.5, -1.5]
    """
    left = np.fmod(a, b) if fmod else np.mod(a, b)
    if a.dtype.kind != "f":
        return choose.undefined(DIVISION_BY_ZERO, left, where=b == 0)
    if fmod and (zeros := (a == 0) & (b > 0)).any():
        return choose.either(REMAINDER_OF_ZERO, left, np.where(zeros, 0.0, left))
    return left


@family.composite(
    "Mod",
    (10, 13),
    "T, T -> T",
    rules=(shapes.BROADCAST, FMOD_FLAG, FLOATS_TRUNCATE),
    open=(DIVISION_BY_ZERO, REMAINDER_OF_ZERO),
)
def modulo_10(op: Ops, a: Term, b: Term, *, fmod: int = 0) -> Any:
    """Floats need `fmod` to be 1. Integers may have either value. ONNX's text for version 13
    reserves `fmod` for floats, but its other versions do not, and neither do runtimes.

    >>> op.Mod([7, -7], 3, fmod=1)
    int64[2] [1, -1]
    """
    FLOATS_TRUNCATE.require(fmod or not dtypes.is_float(a.dtype), f"it is 0 for {a.value}")
    return op.Mod(a, b, fmod=fmod)


_VARIADIC: Options = {"types": {"T": typesets.FLOATS_13}, "rules": (shapes.BROADCAST,)}
_VARIADIC_6: Options = {"types": {"T": typesets.IEEE}, "rules": (SAME_SHAPES,)}


@family.composite(
    "Sum", (8, 13), "T -> T", infer=shapes.broadcast, **_VARIADIC, upgrade=upgrades.same_meaning
)
def sum_of(op: Ops, *terms: Term) -> Any:
    """The sum of one or more tensors.

    Gives:
        broadcast(*shapes(terms))

    >>> op.Sum([1.0, 2.0], 10.0, [100.0, 200.0])
    float32[2] [111.0, 212.0]
    """
    return reduce(op.Add, terms)


@family.composite("Sum", (6,), "T -> T", infer=one_shape, **_VARIADIC_6)
def sum_6(op: Ops, *terms: Term) -> Any:
    """The inputs do not broadcast.

    >>> op.Sum([1.0, 2.0], [10.0, 20.0])
    float32[2] [11.0, 22.0]
    """
    return op.Sum(*terms)


@family.composite(
    "Mean", (8, 13), "T -> T", infer=shapes.broadcast, **_VARIADIC, upgrade=upgrades.same_meaning
)
def mean_of(op: Ops, *terms: Term) -> Any:
    """The sum of one or more tensors, divided by their number.

    Gives:
        broadcast(*shapes(terms))

    >>> op.Mean([1.0, 4.0], 2.0, [6.0, 6.0])
    float32[2] [3.0, 4.0]
    """
    return op.Sum(*terms) / len(terms)


@family.composite("Mean", (6,), "T -> T", infer=one_shape, **_VARIADIC_6)
def mean_6(op: Ops, *terms: Term) -> Any:
    """The inputs do not broadcast.

    >>> op.Mean([1.0, 2.0], [2.0, 4.0])
    float32[2] [1.5, 3.0]
    """
    return op.Mean(*terms)
