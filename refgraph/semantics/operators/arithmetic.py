"""Elementwise arithmetic."""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import OVERFLOW, Choices, Open
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family, Options

family = Family("Arithmetic")

DIVISION_BY_ZERO = Open(
    "Dividing an integer by zero is undefined. Canonically the result is 0.", undefined=True
)

_NUMBERS = typesets.growing(
    typesets.IEEE | typesets.LONG_INTS, {13: typesets.BFLOAT16, 14: typesets.SHORT_INTS}
)
_BINARY: Options = {"types": {"T": _NUMBERS}, "rules": (shapes.BROADCAST,), "open": (OVERFLOW,)}


@family.primitive(
    "Add",
    (7, 13, 14),
    "T, T -> T",
    infer=shapes.broadcast,
    allowance=allowances.OPERANDS,
    follow=True,
    **_BINARY,
)
def add(a: Array, b: Array) -> Any:
    """The sum of `a` and `b`.

    >>> op.Add([[1.0], [2.0]], [10.0, 20.0])
    float32[2, 2] [[11.0, 21.0], [12.0, 22.0]]
    """
    return a + b


@family.primitive(
    "Sub",
    (7, 13, 14),
    "T, T -> T",
    infer=shapes.broadcast,
    allowance=allowances.OPERANDS,
    follow=True,
    **_BINARY,
)
def subtract(a: Array, b: Array) -> Any:
    """`a` less `b`.

    >>> op.Sub([5, 1], 2)
    int64[2] [3, -1]
    """
    return a - b


@family.primitive(
    "Mul",
    (7, 13, 14),
    "T, T -> T",
    infer=shapes.broadcast,
    allowance=allowances.PRODUCT,
    follow=True,
    **_BINARY,
)
def multiply(a: Array, b: Array) -> Any:
    """The product of `a` and `b`. As in IEEE 754, zero times an infinity or a NaN is NaN.

    >>> op.Mul([3.0, inf], 0.0)
    float32[2] [0.0, nan]
    """
    return a * b


def _divide_dims(a: Dim, b: Dim) -> Dim:
    # Truncating and flooring agree only where nothing is negative.
    return a // b if b != 0 and dims.at_least(a, 0) and dims.at_least(b, 0) else UNKNOWN


@family.primitive(
    "Div",
    (7, 13, 14),
    "T, T -> T",
    types={"T": _NUMBERS},
    rules=(shapes.BROADCAST,),
    open=(OVERFLOW, DIVISION_BY_ZERO),
    infer=shapes.broadcast,
    # Never exact, even for whole numbers: a backend may multiply by the reciprocal.
    allowance=allowances.relative(1),
    follow=np.frompyfunc(_divide_dims, 2, 1),
)
def divide(a: Array, b: Array, *, choose: Choices) -> Any:
    """`a` divided by `b`. An integer quotient is truncated toward zero.

    >>> op.Div([7, -7], 2)
    int64[2] [3, -3]
    """
    if a.dtype.kind == "f":
        return a / b
    return choose.undefined(DIVISION_BY_ZERO, (a - np.fmod(a, b)) // b, where=b == 0)


@family.composite("Reciprocal", (6, 13), "T -> T", types={"T": typesets.FLOATS_13})
def reciprocal(op: Ops, x: Term) -> Term:
    """One divided by `x`.

    >>> op.Reciprocal([4.0, -0.0])
    float32[2] [0.25, -inf]
    """
    return 1 / x
