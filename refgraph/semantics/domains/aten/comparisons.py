"""Comparing, choosing and logic. Operands are promoted first, so `x == 0.1` rounds the 0.1.

Takes:
    min: The lower bound. By default there is none.
    max: The upper bound. By default there is none.
Gives:
    broadcast(x.shape, other.shape)
"""

from collections.abc import Callable
from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import filled
from refgraph.semantics.domains.aten.overloads import Operand, Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import (
    NUMBER_IN_16_BITS,
    converted,
    factor,
    promoted,
    result_type,
)

family = Overloads("ATen: comparisons and logic")


def _comparison(name: str, text: str, step: Callable[..., Any], y: list[bool]) -> None:
    def meaning(op: Ops, x: Term, other: Operand) -> Any:
        return step(op, *promoted(op, x, other))

    meaning.__doc__ = f"""Whether `x` {text} `other`, once both are promoted.

    >>> op.{name}.Tensor([1.0, 2.0, nan], [2])
    bool[3] {y}
    >>> op.{name}.Scalar([1, 2], other=2.0)
    bool[2] {y[:2]}
    """
    family.overload(f"{name}.Tensor {name}.Scalar", "T, U -> bool")(meaning)


_comparison("eq", "equals", lambda op, a, b: op.Equal(a, b), [False, True, False])
_comparison("ne", "differs from", lambda op, a, b: op.Not(op.Equal(a, b)), [True, False, True])
_comparison("lt", "is less than", lambda op, a, b: a < b, [True, False, False])
_comparison("le", "is at most", lambda op, a, b: op.LessOrEqual(a, b), [True, True, False])
_comparison("gt", "is more than", lambda op, a, b: a > b, [False, False, False])
_comparison("ge", "is at least", lambda op, a, b: op.GreaterOrEqual(a, b), [False, True, False])


def _logic(step: str, truths: list[bool], bits: int) -> None:
    name = step.lower()

    def logical(op: Ops, x: Term, other: Term) -> Any:
        return op.step(step, converted(op, x, BOOL), converted(op, other, BOOL))

    def bitwise(op: Ops, x: Term, other: Operand) -> Any:
        a, b = promoted(op, x, other)
        return op.step(step if a.dtype == BOOL else f"Bitwise{step}", a, b)

    logical.__doc__ = f"""The {name} of truths. An element is true unless it is zero.

    >>> op.logical_{name}([0.0, 0.5, nan], [0, 0, 2])
    bool[3] {truths}
    """
    bitwise.__doc__ = f"""The {name} of each bit.

    >>> op.bitwise_{name}.Tensor([12], [10]), op.bitwise_{name}.Scalar([12], other=10)
    (int64[1] [{bits}], int64[1] [{bits}])
    """
    family.overload(f"logical_{name}", "T, U -> bool")(logical)
    family.overload(f"bitwise_{name}.Tensor bitwise_{name}.Scalar", "B, C -> R")(bitwise)


_logic("And", [False, False, True], 8)
_logic("Or", [False, True, True], 14)
_logic("Xor", [False, True, False], 6)


@family.overload("logical_not", "T -> bool")
def logical_not(op: Ops, x: Term) -> Any:
    """Whether each element is zero.

    Gives:
        x.shape

    >>> op.logical_not([0.0, nan])
    bool[2] [True, False]
    """
    return op.Not(converted(op, x, BOOL))


@family.overload("bitwise_not", "B -> B")
def bitwise_not(op: Ops, x: Term) -> Any:
    """Each bit flipped. A truth has one bit.

    Gives:
        x.shape

    >>> op.bitwise_not([0, 5])
    int64[2] [-1, -6]
    """
    return op.Not(x) if x.dtype == BOOL else op.BitwiseNot(x)


@family.overload("isnan", "T -> bool")
def isnan(op: Ops, x: Term) -> Any:
    """Whether each element is NaN.

    Gives:
        x.shape

    >>> op.isnan([nan, inf])
    bool[2] [True, False]
    """
    return op.IsNaN(x) if dtypes.is_float(x.dtype) else filled(op, op.constant(False), x.shape)


@family.overload("isinf", "T -> bool")
def isinf(op: Ops, x: Term) -> Any:
    """Whether each element is an infinity.

    Gives:
        x.shape

    >>> op.isinf([nan, -inf])
    bool[2] [False, True]
    """
    return op.IsInf(x) if dtypes.is_float(x.dtype) else filled(op, op.constant(False), x.shape)


@family.overload("where.self", "bool, T, U -> R")
def where(op: Ops, condition: Term, x: Term, other: Term) -> Any:
    """`x` where `condition` holds, and elsewhere `other`. The two are promoted.

    Takes:
        condition: Which of the two operands each element comes from.
    Gives:
        broadcast(condition.shape, x.shape, other.shape)

    >>> op.where.self([True, False], [1, 2], 0.5)
    float32[2] [1.0, 0.5]
    """
    return op.Where(condition, *promoted(op, x, other))


def larger(op: Ops, a: Term, b: Term) -> Any:
    """Unlike Max, it never gives the number that stands beside a NaN."""
    if dtypes.is_float(a.dtype):
        return op.Where(op.Or(a < b, op.IsNaN(b)), b, a)
    return op.Or(a, b) if a.dtype == BOOL else op.Max(a, b)


def smaller(op: Ops, a: Term, b: Term) -> Any:
    if dtypes.is_float(a.dtype):
        return op.Where(op.Or(a > b, op.IsNaN(b)), b, a)
    return op.And(a, b) if a.dtype == BOOL else op.Min(a, b)


@family.overload("maximum", "T, U -> R")
def maximum(op: Ops, x: Term, other: Term) -> Any:
    """The larger of two elements, or NaN if either is.

    >>> op.maximum([1.0, nan], [2])
    float32[2] [2.0, nan]
    """
    return larger(op, *promoted(op, x, other))


@family.overload("minimum", "T, U -> R")
def minimum(op: Ops, x: Term, other: Term) -> Any:
    """The smaller of two elements, or NaN if either is.

    >>> op.minimum([1.0, nan], [2])
    float32[2] [1.0, nan]
    """
    return smaller(op, *promoted(op, x, other))


def _clamped(op: Ops, x: Term, low: Operand | None, high: Operand | None) -> Term:
    dtype = result_type(*(one for one in (x, low, high) if one is not None))
    x = converted(op, x, dtype)
    x = x if low is None else larger(op, x, factor(op, low, dtype))
    return x if high is None else smaller(op, x, factor(op, high, dtype))


@family.overload("clamp", "T -> R", open=(NUMBER_IN_16_BITS,))
def clamp(op: Ops, x: Term, *, min: Scalar | None = None, max: Scalar | None = None) -> Any:
    """The `maximum` with `min`, and then the `minimum` with `max`. All three are promoted.

    Gives:
        x.shape

    >>> op.clamp([0, 1, 9], min=0.5, max=2)
    float32[3] [0.5, 1.0, 2.0]
    """
    return _clamped(op, x, min, max)


@family.overload("clamp.Tensor", "T, U, V -> R")
def clamp_by_tensors(op: Ops, x: Term, min: Term | None = None, max: Term | None = None) -> Any:
    """As `clamp`, with bounds that broadcast.

    Gives:
        broadcast(*(one.shape for one in (x, min, max) if one is not None))

    >>> op.clamp.Tensor([0, 9], None, [1, 2])
    int64[2] [0, 2]
    """
    return _clamped(op, x, min, max)
