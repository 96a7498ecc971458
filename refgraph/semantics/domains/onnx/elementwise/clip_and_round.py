"""Operators that move a number to a bound, to a whole number or to its sign.

Takes:
    x: The numbers. Each is treated by itself.
Gives:
    x.shape
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array, DType, bounds
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise.common import (
    SAME_SHAPES,
    are_whole,
    one_shape,
    unary,
)
from refgraph.semantics.operator import Family, Options

family = Family("Clamping and rounding")

NAN_OR_NUMBER = Unspecified(
    "The larger or smaller of a NaN and a number is canonically NaN. It may be the number.",
    strict=True,
    answers=("NaN", "the number"),
)
TWO_ZEROS = Unspecified(
    "Of two zeros, +0 is canonically the larger and -0 the smaller. Either may be taken.",
    strict=True,
)
MISSING_BOUND = Unspecified(
    "An omitted bound is canonically the dtype's last finite value, as ONNX's text has it. It may"
    " be no bound at all, as in ONNX's expansion, so that an infinity passes.",
    answers=("the dtype's last finite value", "no bound"),
)
SIGN_OF_NAN = Unspecified(
    "The sign of a NaN is canonically NaN. It may be -1, 0 or 1.",
    strict=True,
    answers=("NaN", "-1", "0", "1"),
)
SIGN_OF_ZERO = Unspecified("The sign of -0 is canonically +0. It may be -0.", strict=True)

COMPARING = (NAN_OR_NUMBER, TWO_ZEROS)


def extreme(a: Array, b: Array, choose: Choices, *, larger: bool) -> Array:
    """The larger or the smaller of two operands."""
    result = np.asarray(np.maximum(a, b) if larger else np.minimum(a, b))
    if result.dtype.kind != "f":
        return result
    if (ties := a == b).any():
        twins = ties & (np.signbit(a) != np.signbit(b))
        zero = 0.0 if larger else -0.0
        options = np.where(twins, zero, result), np.where(twins, -zero, result)
        result = choose.either(TWO_ZEROS, *options)
    if (nans := np.isnan(result)).any():
        result = choose.either(NAN_OR_NUMBER, result, np.where(nans, np.fmax(a, b), result))
    return result


def _fold(pick: Callable[[Dim, Dim], Dim], *operands: Array) -> Any:
    """Data propagation for Max or Min, on integers and dims."""
    return reduce(np.frompyfunc(pick, 2, 1), operands) if are_whole(*operands) else None


_ORDERED = typesets.growing(typesets.IEEE, {12: typesets.INTS, 13: typesets.BFLOAT16})
_VARIADIC: Options = {"types": {"T": _ORDERED}, "rules": (shapes.BROADCAST,), "open": COMPARING}
_VARIADIC_6: Options = {"types": {"T": typesets.IEEE}, "rules": (SAME_SHAPES,), "open": COMPARING}


@family.primitive(
    "Max",
    (8, 12, 13),
    "T -> T",
    infer=shapes.broadcast,
    allowance=EXACT,
    propagate=partial(_fold, dims.maximum),
    **_VARIADIC,
    upgrade=upgrades.same_meaning,
)
def maximum(*operands: Array, choose: Choices) -> Array:
    """The largest of one or more tensors, at each position.

    Takes:
        operands: One or more tensors.
    Gives:
        broadcast(*shapes(operands))

    >>> op.Max([1, 5, 2], 3, [0, 0, 4])
    int64[3] [3, 5, 4]
    """
    return reduce(lambda a, b: extreme(a, b, choose, larger=True), operands)


@family.composite("Max", (6,), "T -> T", infer=one_shape, **_VARIADIC_6)
def maximum_6(op: Ops, *operands: Term) -> Any:
    """The inputs do not broadcast.

    >>> op.Max([1.0, 5.0], [3.0, 3.0])
    float32[2] [3.0, 5.0]
    """
    return op.Max(*operands)


@family.primitive(
    "Min",
    (8, 12, 13),
    "T -> T",
    infer=shapes.broadcast,
    allowance=EXACT,
    propagate=partial(_fold, dims.minimum),
    **_VARIADIC,
    upgrade=upgrades.same_meaning,
)
def minimum(*operands: Array, choose: Choices) -> Array:
    """The smallest of one or more tensors, at each position.

    Takes:
        operands: One or more tensors.
    Gives:
        broadcast(*shapes(operands))

    >>> op.Min([1.0, 5.0, nan], 3.0)
    float32[3] [1.0, 3.0, nan]
    """
    return reduce(lambda a, b: extreme(a, b, choose, larger=False), operands)


@family.composite("Min", (6,), "T -> T", infer=one_shape, **_VARIADIC_6)
def minimum_6(op: Ops, *operands: Term) -> Any:
    """The inputs do not broadcast.

    >>> op.Min([1.0, 5.0], [3.0, 3.0])
    float32[2] [1.0, 3.0]
    """
    return op.Min(*operands)


def _clipped(x: Tensor, *limits: Tensor | None) -> Shape:
    for limit in limits:
        if limit is not None:
            shapes.single(limit)
    return x.shape


def _follow_clip(x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    if not are_whole(x):
        return None
    for pick, limit in ((dims.maximum, low), (dims.minimum, high)):
        if limit is not None:
            x = np.asarray(_fold(pick, x, limit.reshape(())), object)
    return x


@family.primitive(
    "Clip",
    (11, 12, 13),
    "T, T, T -> T",
    types={"T": _ORDERED},
    rules=(shapes.SINGLE,),
    open=(*COMPARING, MISSING_BOUND),
    infer=_clipped,
    allowance=EXACT,
    propagate=_follow_clip,
    upgrade=upgrades.clip,
)
def clip(
    x: Array,
    min: Array | None = None,
    max: Array | None = None,
    *,
    dtypes: list[DType],
    choose: Choices,
) -> Array:
    """`x` raised to at least `min`, then lowered to at most `max`. So `max` wins if the two cross.

    Takes:
        min: The lower bound, a single value. By default it is the dtype's least finite value.
        max: The upper bound, a single value. By default it is the dtype's greatest finite value.

    >>> op.Clip([-5, 1, 5], 0, 3)
    int64[3] [0, 1, 3]
    >>> op.Clip([-5, 1, 5], 3, 0)
    int64[3] [0, 0, 0]
    """
    least, greatest = bounds(dtypes[0])
    for limit, default, larger in ((min, least, True), (max, greatest, False)):
        if limit is not None:
            x = extreme(x, limit.reshape(()), choose, larger=larger)
        elif x.dtype.kind == "f" and not np.isfinite(x).all():
            bounded = extreme(x, np.asarray(default), choose, larger=larger)
            x = choose.either(MISSING_BOUND, bounded, np.where(np.isinf(x), x, bounded))
    return x


_FLOAT32_MAX = float(np.finfo(np.float32).max)


@family.composite("Clip", (6,), "T -> T", open=COMPARING)
def clip_6(op: Ops, x: Term, *, min: float = -_FLOAT32_MAX, max: float = _FLOAT32_MAX) -> Any:
    """The bounds are attributes, and default to those of float32 whatever the dtype.

    >>> op.Clip([-5.0, 5.0], min=0.0)
    float32[2] [0.0, 5.0]
    """
    return op.Clip(x, min, max)


@unary(family, "Floor", (6, 13), typesets.FLOATS_13, EXACT)
def floor(x: Array) -> Any:
    """The greatest whole number that is not above `x`. Infinities and NaN stay as they are.

    >>> op.Floor([1.5, -1.5, -0.0])
    float32[3] [1.0, -2.0, -0.0]
    """
    return np.floor(x)


@unary(family, "Ceil", (6, 13), typesets.FLOATS_13, EXACT)
def ceil(x: Array) -> Any:
    """The least whole number that is not below `x`. Infinities and NaN stay as they are.

    >>> op.Ceil([1.5, -1.5, -0.5])
    float32[3] [2.0, -1.0, -0.0]
    """
    return np.ceil(x)


@unary(family, "Round", (11, 22), typesets.FLOATS_22, EXACT)
def round_to_even(x: Array) -> Any:
    """The nearest whole number. A tie goes to the even one. Infinities and NaN stay as they are.

    >>> op.Round([0.5, 1.5, 2.5, -2.6])
    float32[4] [0.0, 2.0, 2.0, -3.0]
    """
    return np.rint(x)


@unary(family, "Sign", (9, 13), typesets.NUMBERS_13, EXACT, SIGN_OF_NAN, SIGN_OF_ZERO)
def sign(x: Array, *, choose: Choices) -> Any:
    """1 where `x` is positive, -1 where it is negative, and 0 where it is zero.

    >>> op.Sign([-7.0, -0.0, 0.25])
    float32[3] [-1.0, 0.0, 1.0]
    """
    result = np.asarray(np.sign(x))
    if x.dtype.kind != "f":
        return result
    if (zeros := x == 0).any():
        result = choose.either(SIGN_OF_ZERO, *(np.where(zeros, z, result) for z in (0.0, x)))
    if (nans := np.isnan(x)).any():
        others = (np.where(nans, other, result) for other in (-1.0, 0.0, 1.0))
        result = choose.either(SIGN_OF_NAN, result, *others)
    return result
