"""The circular and hyperbolic functions and their inverses. Angles are in radians.

Takes:
    x: The numbers. Each is treated by itself.
Gives:
    x.shape
"""

import math
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.semantics.domains.onnx.elementwise.common import approximated, unary
from refgraph.semantics.operator import Family
from refgraph.semantics.typesets import FLOATS_13, FLOATS_22

family = Family("Trigonometry")

# Taking whole turns from an angle may cost as much as rounding the angle does.
_WAVE = approximated("2 |result| + |x| / 2", lambda y, x: 2 * abs(y) + abs(x) / 2, within=(-1, 1))
_TAN = approximated(
    "2 |result| + (1 + result²) |x| / 2", lambda y, x: 2 * abs(y) + (1 + y * y) * abs(x) / 2
)
# Kernels build these from Exp, Log or each other, and then a difference cancels near zero.
_ODD_INVERSE = approximated("2 |result| + 1", lambda y, _: 2 * abs(y) + 1, rises_through=(0, 0))
_EVEN_INVERSE = approximated("2 |result| + 1", lambda y, _: 2 * y + 1, within=(0, math.inf))
_SINH = approximated(
    "(2 + |x| / 2) |result| + 1", lambda y, x: (2 + abs(x) / 2) * abs(y) + 1, rises_through=(0, 0)
)
_TANH = approximated(
    "2 |result| + 1", lambda y, _: 2 * abs(y) + 1, within=(-1, 1), rises_through=(0, 0)
)
_COSH = approximated(
    "(2 + |x| / 2) |result|", lambda y, x: (2 + abs(x) / 2) * y, within=(1, math.inf)
)


@unary(family, "Sin", (7, 22), FLOATS_22, _WAVE)
def sin(x: Array) -> Any:
    """The sine of `x`, which is in radians.

    >>> op.Sin([0.0, np.pi / 6, inf])
    float32[3] [0.0, 0.5, nan]
    """
    return np.sin(x)


@unary(family, "Cos", (7, 22), FLOATS_22, _WAVE)
def cos(x: Array) -> Any:
    """The cosine of `x`, which is in radians.

    >>> op.Cos([0.0, np.pi / 3])
    float32[2] [1.0, 0.5]
    """
    return np.cos(x)


@unary(family, "Tan", (7, 22), FLOATS_22, _TAN)
def tan(x: Array) -> Any:
    """The tangent of `x`, which is in radians.

    >>> op.Tan([0.0, -np.pi / 4])
    float32[2] [0.0, -1.0]
    """
    return np.tan(x)


@unary(family, "Asin", (7, 22), FLOATS_22, _ODD_INVERSE)
def asin(x: Array) -> Any:
    """The angle in [-π/2, π/2] whose sine is `x`; NaN outside [-1, 1].

    >>> op.Asin([1.0, 2.0])
    float32[2] [1.5708, nan]
    """
    return np.arcsin(x)


@unary(family, "Acos", (7, 22), FLOATS_22, _EVEN_INVERSE)
def acos(x: Array) -> Any:
    """The angle in [0, π] whose cosine is `x`; NaN outside [-1, 1].

    >>> op.Acos([1.0, -1.0, 2.0])
    float32[3] [0.0, 3.14159, nan]
    """
    return np.arccos(x)


@unary(family, "Atan", (7, 22), FLOATS_22, _ODD_INVERSE)
def atan(x: Array) -> Any:
    """The angle in [-π/2, π/2] whose tangent is `x`.

    >>> op.Atan([1.0, -inf])
    float32[2] [0.785398, -1.5708]
    """
    return np.arctan(x)


@unary(family, "Sinh", (9, 22), FLOATS_22, _SINH)
def sinh(x: Array) -> Any:
    """The hyperbolic sine, `(exp(x) - exp(-x)) / 2`.

    >>> op.Sinh([0.0, np.log(2.0)])
    float32[2] [0.0, 0.75]
    """
    return np.sinh(x)


@unary(family, "Cosh", (9, 22), FLOATS_22, _COSH)
def cosh(x: Array) -> Any:
    """The hyperbolic cosine, `(exp(x) + exp(-x)) / 2`.

    >>> op.Cosh([0.0, np.log(2.0)])
    float32[2] [1.0, 1.25]
    """
    return np.cosh(x)


@unary(family, "Tanh", (6, 13), FLOATS_13, _TANH)
def tanh(x: Array) -> Any:
    """The hyperbolic tangent, `sinh(x) / cosh(x)`.

    >>> op.Tanh([np.log(2.0), -inf])
    float32[2] [0.6, -1.0]
    """
    return np.tanh(x)


@unary(family, "Asinh", (9, 22), FLOATS_22, _ODD_INVERSE)
def asinh(x: Array) -> Any:
    """The number whose hyperbolic sine is `x`.

    >>> op.Asinh([0.75])
    float32[1] [0.693147]
    """
    return np.arcsinh(x)


@unary(family, "Acosh", (9, 22), FLOATS_22, _EVEN_INVERSE)
def acosh(x: Array) -> Any:
    """The number, not negative, whose hyperbolic cosine is `x`; NaN below 1.

    >>> op.Acosh([1.25, 0.0])
    float32[2] [0.693147, nan]
    """
    return np.arccosh(x)


@unary(family, "Atanh", (9, 22), FLOATS_22, _ODD_INVERSE)
def atanh(x: Array) -> Any:
    """The number whose hyperbolic tangent is `x`; NaN outside [-1, 1].

    >>> op.Atanh([0.6, -1.0, 2.0])
    float32[3] [0.693147, -inf, nan]
    """
    return np.arctanh(x)
