"""Activations that treat the two sides of a threshold differently: Relu and its relatives.

Takes:
    x: The numbers. Each is treated by itself.
Gives:
    x.shape
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array, DType, is_float, round_to
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import NOT_NEGATIVE, Allowance
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise.clip_and_round import COMPARING, extreme
from refgraph.semantics.domains.onnx.elementwise.common import unary
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.typesets import FLOATS_22

family = Family("Rectifiers")

NONZERO_ALPHA = Rule("`alpha` is not 0.")
FINITE_BIAS = Rule("For integers, `bias` is finite.")

ROUNDED_THRESHOLD = Unspecified(
    "The threshold is canonically compared as it is stored. It may first be rounded to the input's"
    " dtype, as in ONNX's expansion.",
    answers=("compared as stored", "rounded to the input's dtype"),
)
FRACTIONAL_BIAS = Unspecified(
    "For integers the result is canonically truncated toward zero. Instead `bias` may be truncated"
    " first, as in ONNX's expansion.",
    answers=("the result is truncated", "the bias is truncated first"),
)


@unary(
    family,
    "Relu",
    (6, 13, 14),
    typesets.growing(typesets.IEEE, {13: typesets.BFLOAT16, 14: typesets.SIGNED}),
    NOT_NEGATIVE,
    *COMPARING,
)
def relu(x: Array, *, choose: Choices) -> Array:
    """The larger of `x` and 0.

    >>> op.Relu([-2.0, 3.0, nan])
    float32[3] [0.0, 3.0, nan]
    """
    return extreme(x, np.zeros((), x.dtype), choose, larger=True)


@family.composite(
    "LeakyRelu",
    (6, 16),
    "T -> T",
    types={"T": typesets.growing(typesets.IEEE, {16: typesets.BFLOAT16})},
    infer=shapes.same_shape,
)
def leaky_relu(op: Ops, x: Term, *, alpha: float = 0.01) -> Any:
    """`alpha * x` where `x` is negative, and `x` elsewhere.

    Takes:
        alpha: The slope below zero.

    >>> op.LeakyRelu([-2.0, 3.0], alpha=0.25)
    float32[2] [-0.5, 3.0]
    """
    return op.Where(x < 0, alpha * x, x)


def _sloped(x: Tensor, slope: Tensor) -> Shape:
    shapes.check_stretches(slope, x.shape)
    return x.shape


@family.composite(
    "PRelu",
    (7, 9, 16),
    "T, T -> T",
    types={"T": typesets.growing(typesets.IEEE, {9: typesets.LONG_INTS, 16: typesets.BFLOAT16})},
    rules=(shapes.STRETCHES,),
    open=(OVERFLOW,),
    infer=_sloped,
)
def parametric_relu(op: Ops, x: Term, slope: Term) -> Any:
    """`slope * x` where `x` is negative, and `x` elsewhere.

    Takes:
        slope: The slopes below zero. They broadcast to the shape of `x`.

    >>> op.PRelu([[-2.0, -2.0], [3.0, -4.0]], [0.5, 2.0])
    float32[2, 2] [[-1.0, -4.0], [3.0, -8.0]]
    """
    negative = x < 0
    # An integer product that is not selected must not count as an overflow.
    factor = x if is_float(x.dtype) else op.Min(x, 0)
    return op.Where(negative, slope * factor, x)


def _threshold(stored: float, dtype: DType, choose: Choices) -> float:
    if not is_float(dtype):
        return stored
    with np.errstate(over="ignore"):
        return choose.either(ROUNDED_THRESHOLD, stored, float(round_to(np.array(stored), dtype)))


@family.composite(
    "ThresholdedRelu",
    (10, 22),
    "T -> T",
    types={"T": FLOATS_22},
    open=(ROUNDED_THRESHOLD,),
    infer=shapes.same_shape,
)
def thresholded_relu(op: Ops, x: Term, *, alpha: float = 1.0) -> Any:
    """`x` where it is above `alpha`, and 0 elsewhere, which includes where it is NaN.

    Takes:
        alpha: The threshold.

    >>> op.ThresholdedRelu([1.0, 1.5, nan])
    float32[3] [0.0, 1.5, 0.0]
    """
    return op.Where(x > _threshold(alpha, x.dtype, op.choose), x, 0)


def _shrunk(x: Tensor, *, bias: float, lambd: float) -> Shape:
    FINITE_BIAS.require(is_float(x.dtype) or math.isfinite(bias), f"it is {bias} for {x}")
    return x.shape


def _shrink_error(result: Array, x: Array, *, bias: float, **_: Any) -> Array:
    return np.where((result != 0) & (bias != 0), np.abs(x) + abs(bias), 0)


@family.primitive(
    "Shrink",
    (9,),
    "T -> T",
    types={"T": typesets.IEEE | typesets.INTS},
    rules=(FINITE_BIAS,),
    open=(OVERFLOW, ROUNDED_THRESHOLD, FRACTIONAL_BIAS),
    infer=_shrunk,
    allowance=Allowance("|x| + |bias|; none where the result or `bias` is 0.", _shrink_error),
)
def shrink(
    x: Array, *, bias: float = 0.0, lambd: float = 0.5, dtypes: list[DType], choose: Choices
) -> Array:
    """`x + bias` where `x` is below `-lambd`, and otherwise `x - bias` where it is above `lambd`.
    The result is 0 everywhere else, and where `x` is NaN.

    Takes:
        bias: How far an element moves toward zero.
        lambd: The threshold.

    >>> op.Shrink([-3.0, 1.0, 2.0], lambd=1.0, bias=0.5)
    float32[3] [-2.5, 0.0, 1.5]
    """
    lambd = _threshold(lambd, dtypes[0], choose)
    if x.dtype.kind == "f":
        return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))
    options = (_shrink_integers(x, step, lambd) for step in (Fraction(bias), math.trunc(bias)))
    return choose.either(FRACTIONAL_BIAS, *options)


def _shrink_integers(x: Array, bias: Fraction | int, lambd: float) -> Array:
    n = x.reshape(-1).astype(object)  # Python's integers compare with a float exactly
    moved = np.where(n < -lambd, n + bias, np.where(n > lambd, n - bias, 0))
    wrapped = np.array([math.trunc(one) % 2**64 for one in moved], np.uint64)
    return wrapped.astype(x.dtype).reshape(x.shape)


def _exponential_error(result: Array, x: Array, *, alpha: float) -> Array:
    # Kernels subtract 1 from Exp, which leaves an absolute error near zero.
    return np.where(x < 0, 2 * np.abs(result) + abs(alpha), 0)


def _exponential_range(result: Array, x: Array, *, alpha: float) -> tuple[Array, Array]:
    return np.where(x < 0, min(-alpha, 0), result), np.where(x < 0, max(-alpha, 0), result)


_EXPONENTIAL = Allowance(
    "2 |result| + |alpha| where `x` is negative.", _exponential_error, within=_exponential_range
)


@unary(family, "Elu", (6, 22), FLOATS_22, _EXPONENTIAL)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """`alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere.

    Takes:
        alpha: The scale of the curve below zero, which tends to `-alpha`.

    >>> op.Elu([-np.log(2.0), 3.0, -inf], alpha=3.0)
    float32[3] [-1.5, 3.0, -3.0]
    """
    return np.where(x < 0, alpha * np.expm1(x), x)


@family.composite("Selu", (6, 22), "T -> T", types={"T": FLOATS_22}, infer=shapes.same_shape)
def selu(op: Ops, x: Term, *, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    """`gamma` times the Elu of `x` with this `alpha`.

    Takes:
        gamma: The factor for the whole result.
        ...: As for Elu.

    >>> op.Selu([-np.log(2.0), 3.0], alpha=3.0, gamma=2.0)
    float32[2] [-3.0, 6.0]
    """
    return gamma * op.Elu(x, alpha=alpha)


def _celu_shape(x: Tensor, *, alpha: float) -> Shape:
    NONZERO_ALPHA.require(alpha != 0, "it is 0")
    return x.shape


@family.composite(
    "Celu",
    (12, 28),
    "T -> T",
    types={"T": {12: typesets.of("float32"), 28: typesets.FLOATS}},
    rules=(NONZERO_ALPHA,),
    open=COMPARING,
    infer=_celu_shape,
)
def celu(op: Ops, x: Term, *, alpha: float = 1.0) -> Any:
    """`alpha * (exp(x / alpha) - 1)` where `x` is negative, and the Relu of `x` elsewhere.

    Takes:
        alpha: The scale of the curve below zero, in both its height and its width.

    >>> op.Celu([-2 * np.log(2.0), 3.0], alpha=2.0)
    float32[2] [-1.0, 3.0]
    """
    # Elu is `exp - 1` only below zero, and a negative `alpha` takes the quotient above it.
    t = x / alpha
    curve = op.Elu(t) if alpha > 0 else op.Exp(t) * -op.Elu(-t)
    return op.Where(x < 0, alpha * curve, op.Relu(x))
