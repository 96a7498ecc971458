"""Functions of one element. One whose results are not whole turns integers into float32."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.semantics import shapes
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.arithmetic import truncated
from refgraph.semantics.domains.aten.overloads import Overloads
from refgraph.semantics.domains.aten.promotion import (
    as_float,
    converted,
    floating,
    result_type,
)

family = Overloads("ATen: functions")

EARLY_OVERFLOW = Unspecified(
    "`sinh` and `cosh` may be infinite once `|x|` exceeds 88.5, or 709 in float64. PyTorch's"
    " documentation says that its CPU kernels may round very large results to infinity."
)


def _function(
    name: str, text: str, step: str | Callable[..., Any], x: float, y: float, **traits: Any
) -> None:
    def meaning(op: Ops, x: Term) -> Any:
        x = as_float(op, x)
        return op.step(step, x) if isinstance(step, str) else step(op, x)

    meaning.__doc__ = f"{text}, as a float.\n\n>>> op.{name}([{x}])\nfloat32[1] [{y}]"
    family.overload(name, "T -> F", **traits)(meaning)


def _or_infinite(op: Ops, y: Term, x: Term) -> Term:
    """Asks `EARLY_OVERFLOW` of the result `y`."""
    given = x.value.data
    if given is None or y.value.data is None:
        return y
    known, is_large = y.value.data, abs(given) > (709 if x.dtype == dtypes.FLOAT64 else 88.5)
    if not is_large.any():
        return y
    early = np.where(is_large, np.copysign(np.inf, known), known).astype(known.dtype)
    return Term(replace(y.value, data=op.choose.either(EARLY_OVERFLOW, known, early)), op)


_function("reciprocal", "1 / `x`", "Reciprocal", 4, 0.25)
_function("sqrt", "The square root", "Sqrt", 9, 3.0)
_function("rsqrt", "1 over the square root", lambda op, x: 1 / op.Sqrt(x), 16, 0.25)
_function("exp", "e to the power `x`", "Exp", 1, 2.71828)
_function("exp2", "2 to the power `x`", lambda op, x: op.Exp(x * math.log(2)), 3, 8.0)
_function("expm1", "`exp(x) - 1`, accurate near 0", "Expm1", 1e-10, 1e-10)
_function("log", "The natural logarithm", "Log", 2, 0.693147)
_function("log2", "The logarithm to base 2", lambda op, x: op.Log(x) / math.log(2), 8, 3.0)
_function("log10", "The logarithm to base 10", lambda op, x: op.Log(x) / math.log(10), 100, 2.0)
_function("log1p", "`log(1 + x)`, accurate near 0", "Log1p", 1e-10, 1e-10)
_function("erf", "The error function", "Erf", 1, 0.842701)
_function("sin", "The sine", "Sin", 1, 0.841471)
_function("cos", "The cosine", "Cos", 1, 0.540302)
_function("tan", "The tangent", "Tan", 1, 1.55741)
_function("asin", "The inverse sine", "Asin", 1, 1.5708)
_function("acos", "The inverse cosine", "Acos", -1, 3.14159)
_function("atan", "The inverse tangent", "Atan", 1, 0.785398)
_function(
    "sinh",
    "The hyperbolic sine",
    lambda op, x: _or_infinite(op, op.Sinh(x), x),
    1,
    1.1752,
    open=(EARLY_OVERFLOW,),
)
_function(
    "cosh",
    "The hyperbolic cosine",
    lambda op, x: _or_infinite(op, op.Cosh(x), x),
    1,
    1.54308,
    open=(EARLY_OVERFLOW,),
)
_function("tanh", "The hyperbolic tangent", "Tanh", 1, 0.761594)
_function("asinh", "The inverse hyperbolic sine", "Asinh", 1, 0.881374)
_function("acosh", "The inverse hyperbolic cosine", "Acosh", 2, 1.31696)
_function("atanh", "The inverse hyperbolic tangent", "Atanh", 0.5, 0.549306)
_function("sigmoid", "`1 / (1 + exp(-x))`", "Sigmoid", 0, 0.5)


def _rounding(name: str, text: str, step: Callable[[Ops, Term], Any], y: list[float]) -> None:
    def meaning(op: Ops, x: Term) -> Any:
        return step(op, x) if dtypes.is_float(x.dtype) else op.Identity(x)

    meaning.__doc__ = f"Each element rounded {text}.\n\n>>> op.{name}([2.5, -1.5])\nfloat32[2] {y}"
    family.overload(name, "N -> N")(meaning)


_rounding("floor", "down", lambda op, x: op.Floor(x), [2.0, -2.0])
_rounding("ceil", "up", lambda op, x: op.Ceil(x), [3.0, -1.0])
_rounding("trunc", "toward zero", truncated, [2.0, -1.0])
_rounding("round", "to the nearest integer, ties to even", lambda op, x: op.Round(x), [2.0, -2.0])


@family.overload("sign", "T -> T")
def sign(op: Ops, x: Term) -> Any:
    """1 above zero, -1 below it, and otherwise 0, even for NaN.

    >>> op.sign([-3.0, nan, 0.5])
    float32[3] [-1.0, 0.0, 1.0]
    """
    if dtypes.TABLE[x.dtype].kind in ("bool", "uint"):
        return converted(op, converted(op, x, dtypes.BOOL), x.dtype)
    return op.Where(x < 0, -1, converted(op, x > 0, x.dtype))


_ANGLE = Allowance("3 |result|", lambda result, *_: 3 * np.abs(result), widens=True)


@steps.primitive("F, F -> F", infer=shapes.broadcast, allowance=_ANGLE)
def _angle(y: Array, x: Array) -> Any:
    return np.arctan2(y, x)


@family.overload("atan2", "T, U -> F", rules=(shapes.BROADCAST,))
def atan2(op: Ops, x: Term, other: Term) -> Any:
    """The angle of a point, from -π to π.

    Takes:
        x: How far up the point is.
        other: How far to the right it is.
    Gives:
        broadcast(x.shape, other.shape)

    >>> op.atan2([1, 0], [0, -1])
    float32[2] [1.5708, 3.14159]
    """
    dtype = floating(result_type(x, other))
    return _angle(op, converted(op, x, dtype), converted(op, other, dtype))
