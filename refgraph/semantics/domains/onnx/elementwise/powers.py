"""Roots, powers, exponentials, logarithms and the error function.

Takes:
    x: The numbers. Each is treated by itself.
Gives:
    x.shape
"""

import math
from typing import Any

import numpy as np
import scipy  # which loads `special` only if it is used

from refgraph.ir.dtypes import Array
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise.common import approximated, unary
from refgraph.semantics.operator import Family
from refgraph.semantics.typesets import FLOATS, FLOATS_13

family = Family("Powers")

NO_INTEGER_POWER = Unspecified(
    "A power of an integer is undefined where it is not a real number, and where the exponent is"
    " negative unless the base is ±1. Canonically it is truncated toward zero, and is 0 where it is"
    " not finite.",
    undefined=True,
)
POWER_AS_ROOT = Unspecified(
    "To the power 0.5, -0 is canonically +0 and -inf is +inf, as in IEEE 754. They may be what Sqrt"
    " gives: -0 and NaN.",
    strict=True,
    answers=("as IEEE 754's power", "as Sqrt"),
)
INTEGER_ERF = Unspecified(
    "Version 9 takes integers and does not say how the result becomes one. Canonically a float64"
    " result is truncated, which gives ±1 from ±6 on. It may be 0 or the sign of `x` anywhere.",
    answers=("truncated", "the sign of x", "zero"),
)

_ROOT = approximated("|result|", lambda y, _: abs(y), within=(0, math.inf), rises_through=(1, 1))
# A kernel scales x by log2(e) first, and the exponential magnifies that rounding by |x|.
_EXP = approximated(
    "(2 + |x| / 2) |result|",
    lambda y, x: (2 + abs(x) / 2) * y,
    within=(0, math.inf),
    rises_through=(0, 1),
)
_EXPM1 = approximated(
    "(2 + max(x, 0) / 2) |result|",
    lambda y, x: (2 + np.maximum(x, 0) / 2) * abs(y),
    within=(-1, math.inf),
)
_LOG = approximated("2 |result| + 1", lambda y, _: 2 * abs(y) + 1, rises_through=(1, 0))
_LOG1P = approximated("2 |result|", lambda y, _: 2 * abs(y))
# The usual kernel takes a fitted tail from 1, and is up to eight roundings off near zero.
_ERF = approximated("|result| + 4", lambda y, _: abs(y) + 4, within=(-1, 1), rises_through=(0, 0))


@unary(family, "Sqrt", (6, 13), FLOATS_13, _ROOT)
def square_root(x: Array) -> Any:
    """The square root of `x`, which is NaN below zero.

    >>> op.Sqrt([6.25, -0.0, -1.0])
    float32[3] [2.5, -0.0, nan]
    """
    return np.sqrt(x)


@unary(family, "Exp", (6, 13), FLOATS_13, _EXP)
def exp(x: Array) -> Any:
    """e to the power `x`.

    >>> op.Exp([0.0, 1.0, -inf])
    float32[3] [1.0, 2.71828, 0.0]
    """
    return np.exp(x)


@unary(family, "Expm1", (29,), FLOATS, _EXPM1)
def expm1(x: Array) -> Any:
    """`exp(x) - 1`, accurate even where `exp(x)` would round to 1.

    >>> op.Expm1([1e-20, -inf])
    float32[2] [1e-20, -1.0]
    """
    return np.expm1(x)


@unary(family, "Log", (6, 13), FLOATS_13, _LOG)
def log(x: Array) -> Any:
    """The natural logarithm of `x`, which is NaN below zero.

    >>> op.Log([1.0, 2.0, 0.0, -1.0])
    float32[4] [0.0, 0.693147, -inf, nan]
    """
    return np.log(x)


@unary(family, "Log1p", (29,), FLOATS, _LOG1P)
def log1p(x: Array) -> Any:
    """`log(1 + x)`, accurate even where `1 + x` would round to 1.

    >>> op.Log1p([1e-20, -1.0])
    float32[2] [1e-20, -inf]
    """
    return np.log1p(x)


@unary(family, "Erf", (9, 13), {9: typesets.IEEE | typesets.INTS, 13: FLOATS}, _ERF, INTEGER_ERF)
def erf(x: Array, *, choose: Choices) -> Any:
    """The error function: the integral of `2 exp(-t²) / √π` from 0 to `x`.

    >>> op.Erf([0.0, 1.0, -inf])
    float32[3] [0.0, 0.842701, -1.0]
    """
    y = scipy.special.erf(x.astype(np.float64, copy=False))
    if x.dtype.kind == "f":
        return y
    return choose.either(INTEGER_ERF, y.astype(x.dtype), np.sign(x), np.zeros_like(x))


def _is_square(exponent: Array) -> bool:
    return exponent.size == 1 and exponent.item() == 2


def _power_error(result: Array, _: Array, exponent: Array) -> Array:
    size = np.abs(result)
    if _is_square(exponent):
        return np.asarray(size)
    # A kernel may take exp(exponent * log(base)), and so has Exp's error at log |result|.
    return np.asarray(size * (4 + np.abs(np.log(size)) / 2))


_POWER = Allowance(
    "(4 + |log |result|| / 2) |result|; only |result| if the exponent is a single 2.",
    _power_error,
    widens=True,
)


@family.primitive(
    "Pow",
    (12, 13, 15),
    "T, E -> T",
    types={
        "T": typesets.growing(typesets.IEEE | typesets.INDEX, {13: typesets.BFLOAT16}),
        "E": typesets.growing(typesets.IEEE | typesets.INTS, {15: typesets.BFLOAT16}),
    },
    rules=(shapes.BROADCAST,),
    open=(OVERFLOW, NO_INTEGER_POWER, POWER_AS_ROOT),
    infer=shapes.broadcast,
    allowance=_POWER,
    upgrade=upgrades.same_meaning,
)
def power(base: Array, exponent: Array, *, choose: Choices) -> Any:
    """`base` to the power `exponent`. Anything to the power 0 is 1. A negative float to a
    fractional power is NaN. An integer to a whole power is exact, and an integer to a fractional
    power is truncated.

    Takes:
        base: The numbers to raise. The result has their dtype.
        exponent: The powers to raise them to.
    Gives:
        broadcast(base.shape, exponent.shape)

    >>> op.Pow([-2.0, 9.0, -8.0], [3.0, 0.5, 0.5])
    float32[3] [-8.0, 3.0, nan]
    >>> op.Pow([3, 10], [39.0, 0.5])
    int64[2] [4052555153018976267, 3]
    """
    if _is_square(exponent):
        return np.square(base).reshape(np.broadcast_shapes(base.shape, exponent.shape))
    if base.dtype.kind != "f":
        return _integer_power(base, exponent, choose)
    if exponent.dtype.kind != "f":
        # As a float, an exponent past 2**53 would always be even.
        size = np.abs(base) ** exponent.astype(np.float64)
        return np.where(exponent % 2 == 1, np.copysign(size, base), size)
    result = base**exponent
    roots = exponent == 0.5
    if roots.any() and (edges := roots & ((base == 0) | (base == -np.inf))).any():
        as_power, as_root = (np.where(edges, f(base), result) for f in (np.abs, np.sqrt))
        return choose.either(POWER_AS_ROOT, as_power, as_root)
    return result


def _integer_power(base: Array, exponent: Array, choose: Choices) -> Array:
    real = base.astype(np.float64) ** exponent.astype(np.float64)
    truncated = np.where(np.abs(real) < 2.0**63, real, 0).astype(np.int64)
    # The powers of ±1 depend only on the exponent's parity, which a float64 can lose.
    whole = (exponent % 1 == 0) & ((exponent >= 0) | (np.abs(base) == 1))
    count = np.abs(np.where(whole, exponent, 0))
    if count.dtype.kind == "f":
        count = np.minimum(count, 2.0**63)
    # Unsigned arithmetic wraps around, which is also right for a negative base.
    exact = (base.astype(np.uint64) ** count.astype(np.uint64)).astype(np.int64)
    result = np.where(whole, exact, truncated).astype(base.dtype)
    inverts = (exponent < 0) & (np.abs(base) != 1)
    return choose.undefined(NO_INTEGER_POWER, result, where=inverts | np.isnan(real))


@family.composite(
    "Pow",
    (7,),
    "T, T -> T",
    types={"T": typesets.IEEE},
    rules=(shapes.BROADCAST,),
    open=(POWER_AS_ROOT,),
)
def power_7(op: Ops, base: Term, exponent: Term) -> Any:
    """Both inputs have one float type.

    >>> op.Pow(2.0, [3.0, -1.0])
    float32[2] [8.0, 0.5]
    """
    return op.Pow(base, exponent)
