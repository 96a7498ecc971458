"""Comparisons, tests, Boolean operators and selection.

The verifier propagates dims through these. There a truth is 1, 0 or unknown.

Takes:
    a: The left operand.
    b: The right operand.
    x: The elements to test.
Gives:
    broadcast(a.shape, b.shape)
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import EXACT, MOVED
from refgraph.semantics.domains.onnx.elementwise.common import propagation
from refgraph.semantics.operator import F, Family
from refgraph.semantics.typesets import History, TypeSet

family = Family("Logic")


def _predicate(
    name: str,
    versions: Sequence[int],
    types: TypeSet | History,
    on_dims: Callable[[Dim, Dim], Dim],
    commutative: bool = False,
) -> Callable[[F], F]:
    """Defines a primitive from two operands that broadcast to a truth."""

    def define(meaning: F) -> F:
        return family.primitive(
            name,
            versions,
            "T, T -> bool",
            types={"T": types},
            rules=(shapes.BROADCAST,),
            infer=shapes.broadcast,
            allowance=EXACT,
            propagate=propagation(meaning, on_dims),
            commutative=commutative,
        )(meaning)

    return define


def _truth(proved: bool, refuted: bool) -> Dim:
    return 1 if proved else 0 if refuted else UNKNOWN


def _equal(a: Dim, b: Dim) -> Dim:
    return _truth(dims.equal(a, b), dims.differ(a, b))


def _less(a: Dim, b: Dim) -> Dim:
    return _truth(dims.less(a, b), dims.at_least(a, b))


_EQUATABLE = typesets.growing(
    typesets.BOOL | typesets.INDEX,
    {11: typesets.INTS | typesets.IEEE, 13: typesets.BFLOAT16, 19: typesets.STRING},
)
_ORDERED = typesets.growing(typesets.IEEE, {9: typesets.INTS, 13: typesets.BFLOAT16})
_ORDERED_16 = typesets.growing(typesets.IEEE | typesets.INTS, {16: typesets.BFLOAT16})


@_predicate("Equal", (7, 11, 13, 19), _EQUATABLE, _equal, commutative=True)
def equal(a: Array, b: Array) -> Any:
    """Whether `a` equals `b`. The two zeros are equal, and a NaN equals nothing, not even itself.

    >>> op.Equal([1.0, -0.0, nan], [2.0, 0.0, nan])
    bool[3] [False, True, False]
    """
    return a == b


@_predicate("Less", (7, 9, 13), _ORDERED, _less)
def less(a: Array, b: Array) -> Any:
    """Whether `a` is below `b`. It is false if either is NaN.

    >>> op.Less([1.0, 2.0, nan], 2.0)
    bool[3] [True, False, False]
    """
    return a < b


@_predicate("Greater", (7, 9, 13), _ORDERED, lambda a, b: _less(b, a))
def greater(a: Array, b: Array) -> Any:
    """Whether `a` is above `b`. It is false if either is NaN.

    >>> op.Greater([3.0, 2.0, nan], 2.0)
    bool[3] [True, False, False]
    """
    return a > b


@_predicate("LessOrEqual", (12, 16), _ORDERED_16, lambda a, b: 1 - _less(b, a))
def less_or_equal(a: Array, b: Array) -> Any:
    """Whether `a` is at most `b`. It is false if either is NaN, so it is not Greater's negation.

    >>> op.LessOrEqual([3.0, 2.0, nan], 2.0)
    bool[3] [False, True, False]
    """
    return a <= b


@_predicate("GreaterOrEqual", (12, 16), _ORDERED_16, lambda a, b: 1 - _less(a, b))
def greater_or_equal(a: Array, b: Array) -> Any:
    """Whether `a` is at least `b`. It is false if either is NaN, so it is not Less's negation.

    >>> op.GreaterOrEqual([1.0, 2.0, nan], 2.0)
    bool[3] [False, True, False]
    """
    return a >= b


@_predicate(
    "And", (7,), typesets.BOOL, lambda a, b: _truth(a == b == 1, 0 in (a, b)), commutative=True
)
def both(a: Array, b: Array) -> Any:
    """Whether `a` and `b` are both true.

    >>> op.And([True, True, False], [True, False, False])
    bool[3] [True, False, False]
    """
    return np.logical_and(a, b)


@_predicate(
    "Or", (7,), typesets.BOOL, lambda a, b: _truth(1 in (a, b), a == b == 0), commutative=True
)
def either(a: Array, b: Array) -> Any:
    """Whether at least one of `a` and `b` is true.

    >>> op.Or([True, True, False], [True, False, False])
    bool[3] [True, True, False]
    """
    return np.logical_or(a, b)


@_predicate("Xor", (7,), typesets.BOOL, lambda a, b: 1 - _equal(a, b), commutative=True)
def exactly_one(a: Array, b: Array) -> Any:
    """Whether exactly one of `a` and `b` is true.

    >>> op.Xor([True, True, False], [True, False, False])
    bool[3] [False, True, False]
    """
    return np.logical_xor(a, b)


@family.primitive(
    "Not",
    (1,),
    "bool -> bool",
    infer=shapes.same_shape,
    allowance=EXACT,
    propagate=propagation(np.logical_not, lambda x: 1 - x),
)
def negation(x: Array) -> Any:
    """Whether `x` is false.

    Gives:
        x.shape

    >>> op.Not([True, False])
    bool[2] [False, True]
    """
    return np.logical_not(x)


@family.primitive(
    "IsNaN",
    (9, 13, 20),
    "T -> bool",
    types={"T": typesets.growing(typesets.IEEE, {13: typesets.BFLOAT16, 20: typesets.FLOAT8})},
    infer=shapes.same_shape,
    allowance=EXACT,
)
def is_nan(x: Array) -> Any:
    """Whether `x` is a NaN.

    Gives:
        x.shape

    >>> op.IsNaN([1.0, inf, nan])
    bool[3] [False, False, True]
    """
    return np.isnan(x)


@family.primitive(
    "IsInf",
    (10, 20),
    "T -> bool",
    types={"T": {10: typesets.of("float32 float64"), 20: typesets.FLOATS | typesets.FLOAT8}},
    infer=shapes.same_shape,
    allowance=EXACT,
)
def is_infinite(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    """Whether `x` is an infinity.

    Takes:
        detect_negative: If 0, -inf does not count.
        detect_positive: If 0, +inf does not count.
    Gives:
        x.shape

    >>> op.IsInf([-inf, nan, inf], detect_negative=0)
    bool[3] [False, False, True]
    """
    return np.isinf(x) & np.where(x < 0, bool(detect_negative), bool(detect_positive))


def _select(condition: Dim, x: Dim, y: Dim) -> Dim:
    if condition == UNKNOWN:
        # Not for floats: two zeros are equal without being the same.
        return x if x == y and isinstance(x, Dim) else UNKNOWN
    return x if condition else y


@family.primitive(
    "Where",
    (9, 16),
    "bool, T, T -> T",
    types={"T": typesets.growing(typesets.CLASSIC, {16: typesets.BFLOAT16})},
    rules=(shapes.BROADCAST,),
    infer=shapes.broadcast,
    allowance=MOVED,
    propagate=propagation(np.where, _select),
)
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` is true, and `y` elsewhere. It only copies: a zero keeps its sign, and
    a NaN that is not selected has no effect.

    Takes:
        condition: Which of the other two inputs each element comes from.
        x: The elements for where it is true.
        y: The elements for where it is false.
    Gives:
        broadcast(condition.shape, x.shape, y.shape)

    >>> op.Where([True, False], [-0.0, nan], 7.0)
    float32[2] [-0.0, 7.0]
    """
    return np.where(condition, x, y)
