"""Activations that rise from 0 to 1, or that multiply their input by such a gate.

A gated activation is its formula even at -inf, where an infinity times zero makes it NaN.

Takes:
    x: The numbers. Each is treated by itself.
Gives:
    x.shape
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # which loads `special` only if it is used

from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT64, Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise.clip_and_round import COMPARING
from refgraph.semantics.domains.onnx.elementwise.common import (
    SAME_SHAPES,
    approximated,
    one_shape,
    unary,
)
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import as_stored
from refgraph.semantics.typesets import FLOATS, FLOATS_13, FLOATS_22

family = Family("Activations")

COEFFICIENT = Unspecified(
    "In float64, a coefficient is canonically exact. It may be the nearest float32, as in ONNX's"
    " expansion."
)
APPROXIMATION = Rule('`approximate` is "none" or "tanh".')

# Kernels add a half to a polynomial, or 1 to an exponential, and so lose the lower tail.
_SIGMOID = approximated("2 |result| + 1", lambda y, _: 2 * y + 1, within=(0, 1))
# A kernel may take x + softplus(-x), which cancels, for as long as exp(-x) is finite.
_SOFTPLUS = approximated(
    "2 |result| + 1 + clip(-x, 0, 88)",
    lambda y, x: 2 * y + 1 + np.clip(-x, 0, 88),
    within=(0, math.inf),
    stepwise=lambda y, _: y + 1 / 2,
)
_GELU = Allowance(
    "2 |result| + |x|, since the gate has an absolute error.",
    lambda y, x, **_: np.asarray(2 * abs(y) + abs(x)),
    within=lambda _, x, **__: (np.minimum(x, 0), np.maximum(x, 0)),
    widens=True,
    stepwise=lambda y, x, **_: np.asarray(abs(y) + abs(x) / 6),
)


@unary(family, "Sigmoid", (6, 13), FLOATS_13, _SIGMOID)
def sigmoid(x: Array) -> Any:
    """The logistic function, `1 / (1 + exp(-x))`.

    >>> op.Sigmoid([0.0, np.log(3.0), -inf])
    float32[3] [0.5, 0.75, 0.0]
    """
    return scipy.special.expit(x)


@unary(family, "Softplus", (1, 22), FLOATS_22, _SOFTPLUS)
def softplus(x: Array) -> Any:
    """`log(1 + exp(x))`, which is finite even where `exp(x)` is not.

    >>> op.Softplus([0.0, 1000.0])
    float32[2] [0.693147, 1000.0]
    """
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@family.composite("Softsign", (1, 22), "T -> T", types={"T": FLOATS_22}, infer=shapes.same_shape)
def softsign(op: Ops, x: Term) -> Any:
    """`x / (1 + |x|)`. At an infinity that is NaN.

    >>> op.Softsign([3.0, -1.0])
    float32[2] [0.75, -0.5]
    """
    return x / (1 + op.Abs(x))


@family.composite(
    "HardSigmoid",
    (6, 22),
    "T -> T",
    types={"T": FLOATS_22},
    open=COMPARING,
    infer=shapes.same_shape,
)
def hard_sigmoid(op: Ops, x: Term, *, alpha: float = 0.2, beta: float = 0.5) -> Any:
    """The line `alpha * x + beta`, clipped to [0, 1].

    Takes:
        alpha: The line's slope.
        beta: The line's value at 0.

    >>> op.HardSigmoid([-9.0, 1.0, 9.0])
    float32[3] [0.0, 0.7, 1.0]
    """
    return op.Clip(alpha * x + beta, 0, 1)


def _coefficient(exact: float, dtype: DType, choose: Choices) -> float:
    return choose.either(COEFFICIENT, exact, as_stored(exact)) if dtype == FLOAT64 else exact


@family.composite(
    "HardSwish",
    (14, 22),
    "T -> T",
    types={"T": FLOATS_22},
    open=(COEFFICIENT,),
    infer=shapes.same_shape,
)
def hard_swish(op: Ops, x: Term) -> Any:
    """`x` times its HardSigmoid with `alpha` 1/6 and `beta` 1/2. At -inf that is NaN.

    >>> op.HardSwish([-1.5, 1.5, 4.0])
    float32[3] [-0.375, 1.125, 4.0]
    """
    return x * op.HardSigmoid(x, alpha=_coefficient(1 / 6, x.dtype, op.choose), beta=0.5)


@family.composite("Swish", (24,), "T -> T", types={"T": FLOATS}, infer=shapes.same_shape)
def swish(op: Ops, x: Term, *, alpha: float = 1.0) -> Any:
    """`x * sigmoid(alpha * x)`. At -inf that is NaN.

    Takes:
        alpha: How steeply the gate rises.

    >>> op.Swish([0.0, 1.0], alpha=np.log(3.0))
    float32[2] [0.0, 0.75]
    """
    return x * op.Sigmoid(x if alpha == 1 else alpha * x)


@family.composite("Mish", (18, 22), "T -> T", types={"T": FLOATS_22}, infer=shapes.same_shape)
def mish(op: Ops, x: Term) -> Any:
    """`x * tanh(softplus(x))`. At -inf that is NaN.

    >>> op.Mish([0.0, 1.0, 100.0])
    float32[3] [0.0, 0.865098, 100.0]
    """
    return x * op.Tanh(op.Softplus(x))


def _gelu_shape(*operands: Tensor, approximate: str) -> Shape:
    APPROXIMATION.require(approximate in ("none", "tanh"), f"it is {approximate!r}")
    return one_shape(*operands)


@family.primitive(
    "Gelu",
    (20,),
    "T -> T",
    types={"T": FLOATS},
    rules=(APPROXIMATION,),
    open=(COEFFICIENT,),
    infer=_gelu_shape,
    allowance=_GELU,
)
def gelu(x: Array, *, approximate: str = "none", dtypes: Sequence[DType], choose: Choices) -> Any:
    """`x` times the chance that a standard normal draw is below it: `x (1 + erf(x / √2)) / 2`.

    The approximation puts `tanh(√(2/π) (x + 0.044715 x³))` in place of the `erf`. It is a different
    function: a backend may not compute one for the other. At -inf both are NaN.

    Takes:
        approximate: "none" for the exact function, or "tanh" for the approximation.

    >>> op.Gelu([1.0, -10.0])
    float32[2] [0.841345, -7.61985e-23]
    >>> op.Gelu([1.0], approximate="tanh")
    float32[1] [0.841192]
    """
    # Neither form adds 1 to something near -1, which would lose the lower tail.
    if approximate == "tanh":
        square, cubic = (_coefficient(c, dtypes[0], choose) for c in (2 / math.pi, 0.044715))
        return x * scipy.special.expit(2 * math.sqrt(square) * x * (1 + cubic * x * x))
    return x * scipy.special.ndtr(x)


@family.composite(
    "SwiGLU", (28,), "T, T -> T", types={"T": FLOATS}, rules=(SAME_SHAPES,), infer=one_shape
)
def swiglu(op: Ops, gate: Term, x: Term, *, alpha: float = 1.0) -> Any:
    """The Swish of `gate` with this `alpha`, times `x`.

    Takes:
        gate: What goes through Swish.
        x: What that is multiplied by. It has the shape of `gate`.
        ...: As for Swish.

    >>> op.SwiGLU([0.0, 1.0], [5.0, 8.0], alpha=np.log(3.0))
    float32[2] [0.0, 6.0]
    """
    return op.Swish(gate, alpha=alpha) * x


@family.composite(
    "GeGLU",
    (29,),
    "T, T -> T",
    types={"T": FLOATS},
    rules=(SAME_SHAPES, APPROXIMATION),
    infer=_gelu_shape,
)
def geglu(op: Ops, gate: Term, x: Term, *, approximate: str = "none") -> Any:
    """The Gelu of `gate`, times `x`. A 16-bit type is computed as accurately as float32.

    Takes:
        gate: What goes through Gelu.
        x: What that is multiplied by. It has the shape of `gate`.
        ...: As for Gelu.

    >>> op.GeGLU([0.0, 1.0], [5.0, 10.0])
    float32[2] [0.0, 8.41345]
    """
    working = dtypes.FLOAT64 if x.dtype == dtypes.FLOAT64 else dtypes.FLOAT32
    product = op.Gelu(gate.computed_as(working), approximate=approximate) * x.computed_as(working)
    return product.computed_as(x.dtype)
