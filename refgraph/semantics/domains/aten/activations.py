"""Activations and softmax.

Takes:
    half_to_float: If set, the result is float32.
"""

from functools import partial
from typing import Any

from refgraph.ir import dtypes
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import like, with_an_axis
from refgraph.semantics.domains.aten.comparisons import larger, smaller
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import NUMBER_IN_16_BITS, factor
from refgraph.semantics.domains.onnx.sums.softmax import INFINITE_SCORE

family = Overloads("ATen: activations")

_with_numbers = partial(family.overload, open=(NUMBER_IN_16_BITS,))
_over_rows = partial(
    family.overload, signature="F -> G", rules=(shapes.AXIS,), open=(INFINITE_SCORE,)
)


@family.overload("relu", "N -> N")
def relu(op: Ops, x: Term) -> Any:
    """0 in place of each negative element. NaN stays.

    >>> op.relu([-1.0, 2.0, nan])
    float32[3] [0.0, 2.0, nan]
    """
    return op.Where(x < 0, 0, x)


@_with_numbers("leaky_relu", "F -> F")
def leaky_relu(op: Ops, x: Term, *, negative_slope: Scalar = 0.01) -> Any:
    """`x` where it is positive, and `x` times `negative_slope` elsewhere.

    Takes:
        negative_slope: The slope below zero.

    >>> op.leaky_relu([-2.0, 2.0], negative_slope=0.25)
    float32[2] [-0.5, 2.0]
    """
    return op.Where(x > 0, x, x * factor(op, negative_slope, x.dtype))


@_with_numbers("hardtanh", "N -> N")
def hardtanh(op: Ops, x: Term, *, min_val: Scalar = -1, max_val: Scalar = 1) -> Any:
    """As `clamp`, but the bounds take the dtype of `x`.

    Takes:
        min_val: The lower bound.
        max_val: The upper bound.

    >>> op.hardtanh([-2, 9], min_val=0, max_val=6.5)
    int64[2] [0, 6]
    """
    low, high = (factor(op, bound, x.dtype) for bound in (min_val, max_val))
    return smaller(op, larger(op, x, low), high)


@_with_numbers("elu", "F -> F")
def elu(op: Ops, x: Term, *, alpha: Scalar = 1, scale: Scalar = 1, input_scale: Scalar = 1) -> Any:
    """`scale` times `x` where that is positive, and elsewhere `scale` times
    `alpha (exp(input_scale x) - 1)`.

    Takes:
        alpha: The height of the curve below zero.
        scale: The factor for the whole result.
        input_scale: The factor for `x` inside the exponential.

    >>> op.elu([-1.0, 2.0], scale=2)
    float32[2] [-1.26424, 4.0]
    """
    depth, gain, rate = (factor(op, one, x.dtype) for one in (alpha, scale, input_scale))
    return op.Where(x > 0, x, (op.Exp(x * rate) - 1) * depth) * gain


@family.overload("gelu", "F -> F")
def gelu(op: Ops, x: Term, *, approximate: str = "none") -> Any:
    """The standard Gelu.

    Takes:
        ...: As for Gelu.

    >>> op.gelu([1.0])
    float32[1] [0.841345]
    """
    return op.Gelu(x, approximate=approximate)


@family.overload("silu", "F -> F")
def silu(op: Ops, x: Term) -> Any:
    """`x` times its sigmoid.

    >>> op.silu([1.0])
    float32[1] [0.731059]
    """
    return x * op.Sigmoid(x)


def _rows(op: Ops, step: str, x: Term, dim: int, half_to_float: bool) -> Term:
    x = op.Cast(x, to=dtypes.FLOAT32) if half_to_float else x
    return like(op, op.step(step, with_an_axis(op, x), axis=dim), x)


@_over_rows("_softmax")
def softmax(op: Ops, x: Term, *, dim: int, half_to_float: bool) -> Any:
    """The standard Softmax along `dim`.

    >>> op._softmax([0.0, 0.0, -inf], dim=0, half_to_float=False)
    float32[3] [0.5, 0.5, 0.0]
    """
    return _rows(op, "Softmax", x, dim, half_to_float)


@_over_rows("_log_softmax")
def log_softmax(op: Ops, x: Term, *, dim: int, half_to_float: bool) -> Any:
    """The logarithm of `_softmax`.

    >>> op._log_softmax([0.0, 0.0], dim=0, half_to_float=False)
    float32[2] [-0.693147, -0.693147]
    """
    return _rows(op, "LogSoftmax", x, dim, half_to_float)
