"""Python numbers that are known only in a run, the arithmetic on them, and assertions.

Such a number is a tensor of rank 0: a bool, an int64 or a float64. The overloads of `sym` are
Python's operators, which a graph of PyTorch's calls directly.

Takes:
    a: The first operand.
    b: The second operand.
    assert_msg: What the error says if the assertion fails.
Gives:
    []
"""

from collections.abc import Callable
from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import BOOL, FLOAT64, INT64, DType
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar, Scalars, Sizes
from refgraph.semantics.domains.aten.promotion import category, converted, dtype_of
from refgraph.semantics.rules import Rule

family = Overloads("ATen: sizes and assertions")

ASSERTED = Rule("What the node asserts is true.")

_PYTHON_TYPES = (BOOL, INT64, FLOAT64)


@family.overload("sym_size.int", "S -> int64", rules=(shapes.AXIS,), moves=True)
def sym_size(op: Ops, x: Term, *, dim: int) -> Any:
    """The size of the axis `dim`, as a number.

    Takes:
        dim: The axis whose size is given.

    >>> op.sym_size.int(zeros((2, 3)), dim=-1)
    int64[] 3
    """
    return op.Gather(op.Shape(x), shapes.check_axis(dim, x.rank))


@family.overload("sym_numel", "S -> int64", moves=True)
def sym_numel(op: Ops, x: Term) -> Any:
    """How many elements `x` has, as a number.

    >>> op.sym_numel(zeros((2, 3)))
    int64[] 6
    """
    return op.Size(x)


@family.overload("_local_scalar_dense", "T -> R", moves=True)
def item(op: Ops, x: Term) -> Any:
    """The one element of `x`, as a number. This is `x.item()`.

    >>> op._local_scalar_dense([[0.5]])
    float64[] 0.5
    """
    return converted(op, op.Reshape(x, []), _PYTHON_TYPES[category(x.dtype)])


def _numbers(op: Ops, least: DType, *numbers: Scalar) -> list[Term]:
    """In the type that Python would compute in."""
    highest = max(map(category, (least, *map(dtype_of, numbers))))
    return [converted(op, x, _PYTHON_TYPES[highest]) for x in numbers]


def _floor_divide(op: Ops, a: Term, b: Term) -> Any:
    if dtypes.is_float(a.dtype):
        return op.Round((a - op.Mod(a, b)) / b)
    top, bottom = shapes.single(a.value), shapes.single(b.value)
    if UNKNOWN in (top, bottom) or bottom == 0:
        return (a - op.Mod(a, b)) / b
    return op.constant(top // bottom)  # Div keeps a dim only if it can prove its sign


def _binary(name: str, python: str, least: DType, step: Callable[..., Any], example: str) -> None:
    def meaning(op: Ops, *, a: Scalar, b: Scalar) -> Any:
        return step(op, *_numbers(op, least, a, b))

    meaning.__doc__ = f"Python's `{python}`.\n\n>>> op.sym.{name}(a=7, b=2)\n{example}"
    family.overload(f"sym.{name}", "-> R", moves=True)(meaning)


def _either(op: Ops, a: Term, b: Term) -> Any:
    return (op.Or if a.dtype == BOOL else op.BitwiseOr)(a, b)


def _both(op: Ops, a: Term, b: Term) -> Any:
    return (op.And if a.dtype == BOOL else op.BitwiseAnd)(a, b)


_binary("add", "a + b", INT64, lambda op, a, b: a + b, "int64[] 9")
_binary("sub", "a - b", INT64, lambda op, a, b: a - b, "int64[] 5")
_binary("mul", "a * b", INT64, lambda op, a, b: a * b, "int64[] 14")
_binary("truediv", "a / b", FLOAT64, lambda op, a, b: a / b, "float64[] 3.5")
_binary("floordiv", "a // b", INT64, _floor_divide, "int64[] 3")
_binary("mod", "a % b", INT64, lambda op, a, b: op.Mod(a, b), "int64[] 1")
_binary("pow", "a ** b", INT64, lambda op, a, b: op.Pow(a, b), "int64[] 49")
_binary("max", "max(a, b)", INT64, lambda op, a, b: op.Max(a, b), "int64[] 7")
_binary("min", "min(a, b)", INT64, lambda op, a, b: op.Min(a, b), "int64[] 2")
_binary("eq", "a == b", INT64, lambda op, a, b: op.Equal(a, b), "bool[] False")
_binary("ne", "a != b", INT64, lambda op, a, b: op.Not(op.Equal(a, b)), "bool[] True")
_binary("lt", "a < b", INT64, lambda op, a, b: a < b, "bool[] False")
_binary("le", "a <= b", INT64, lambda op, a, b: op.LessOrEqual(a, b), "bool[] False")
_binary("gt", "a > b", INT64, lambda op, a, b: a > b, "bool[] True")
_binary("ge", "a >= b", INT64, lambda op, a, b: op.GreaterOrEqual(a, b), "bool[] True")
_binary("and_", "a & b", BOOL, _both, "int64[] 2")
_binary("or_", "a | b", BOOL, _either, "int64[] 7")


def _unary(name: str, python: str, least: DType, step: Callable[..., Any], example: str) -> None:
    def meaning(op: Ops, *, a: Scalar) -> Any:
        return step(op, *_numbers(op, least, a))

    meaning.__doc__ = f"Python's `{python}`.\n\n>>> op.sym.{name}(a=2.25)\n{example}"
    family.overload(f"sym.{name}", "-> R", moves=True)(meaning)


def _whole(rounding: str) -> Callable[[Ops, Term], Term]:
    def step(op: Ops, a: Term) -> Term:
        return converted(op, op.step(rounding, a) if dtypes.is_float(a.dtype) else a, INT64)

    return step


_unary("neg", "-a", INT64, lambda op, a: -a, "float64[] -2.25")
_unary("abs", "abs(a)", INT64, lambda op, a: op.Abs(a), "float64[] 2.25")
_unary("not_", "not a", BOOL, lambda op, a: op.Not(converted(op, a, BOOL)), "bool[] False")
_unary("float", "float(a)", FLOAT64, lambda op, a: a, "float64[] 2.25")
_unary("sqrt", "math.sqrt(a)", FLOAT64, lambda op, a: op.Sqrt(a), "float64[] 1.5")
_unary("trunc", "int(a)", INT64, lambda op, a: converted(op, a, INT64), "int64[] 2")
_unary("floor", "math.floor(a)", INT64, _whole("Floor"), "int64[] 2")
_unary("ceil", "math.ceil(a)", INT64, _whole("Ceil"), "int64[] 3")
_unary("round", "round(a)", INT64, _whole("Round"), "int64[] 2")


@family.overload("sym.ite", "-> R", moves=True)
def if_then_else(op: Ops, *, a: Scalar, b: Scalar, c: Scalar) -> Any:
    """Python's `b if a else c`.

    Takes:
        a: The condition.
        b: The result if it is true.
        c: The result if it is false.

    >>> op.sym.ite(a=False, b=1, c=2)
    int64[] 2
    """
    return op.Where(converted(op, a, BOOL), *_numbers(op, BOOL, b, c))


@family.overload("sym.sum", "-> int64", moves=True)
def total(op: Ops, *, a: Scalars) -> Any:
    """Python's `sum(a)`.

    Takes:
        a: The integers to add.

    >>> op.sym.sum(a=[1, 2, 3])
    int64[] 6
    """
    return sum((converted(op, one, INT64) for one in a), op.constant(0))


def _assert(op: Ops, holds: Term, message: str) -> Term:
    ASSERTED.require(holds.value.data is None or holds.value.data.all(), message)
    return holds


@family.overload("_assert_scalar", "-> bool?", rules=(ASSERTED,), moves=True)
def assert_scalar(op: Ops, *, x: Scalar, assert_msg: str) -> Any:
    """Fails with `assert_msg` unless the number `x` is true. PyTorch gives no result, so a node
    need not name this one.

    Takes:
        x: The number that is asserted to be true.

    >>> op._assert_scalar(x=True, assert_msg="u0 is negative")
    bool[] True
    """
    return _assert(op, converted(op, x, BOOL), assert_msg)


@family.overload("_assert_async.msg", "T -> bool?", rules=(ASSERTED,), moves=True)
def assert_tensor(op: Ops, x: Term, *, assert_msg: str) -> Any:
    """As `_assert_scalar`, for a tensor of one element.

    >>> op._assert_async.msg([2.0], assert_msg="it is zero")
    bool[] True
    """
    return _assert(op, converted(op, op.Reshape(x, []), BOOL), assert_msg)


@family.overload(
    "sym_constrain_range sym_constrain_range_for_size", "-> bool?", rules=(ASSERTED,), moves=True
)
def constrain_range(
    op: Ops, *, size: Scalar, min: int | None = None, max: int | None = None
) -> Any:
    """Fails unless the number `size` is from `min` to `max`.

    Takes:
        size: The number to check.
        min: The least that it may be. By default there is no limit.
        max: The most that it may be. By default there is no limit.

    >>> op.sym_constrain_range(size=3, max=4)
    bool[] True
    >>> op.sym_constrain_range_for_size(size=3, min=0)
    bool[] True
    """
    x, (least, most) = converted(op, size, INT64), dtypes.bounds(INT64)
    outside = op.Or(x < (least if min is None else min), x > (most if max is None else max))
    return _assert(op, op.Not(outside), f"{x} is not from {min} to {max}")


@family.overload("_assert_tensor_metadata", "S -> bool?", rules=(ASSERTED,), moves=True)
def assert_metadata(
    op: Ops, a: Term, *, size: Sizes | None = None, dtype: DType | None = None
) -> Any:
    """Fails unless `a` has this size and dtype. What PyTorch also asserts about strides and the
    device says nothing about values, and is dropped.

    Takes:
        a: The tensor to check.
        size: The shape that it has to have, if given.
        dtype: The dtype that it has to have, if given.

    >>> op._assert_tensor_metadata([1.0], size=[1], dtype=float32)
    bool[] True
    """
    ASSERTED.require(dtype is None or dtype == a.dtype, f"the tensor is {a.value}")
    shapes.merge_shapes(ASSERTED, "the shapes", a.shape, size)
    return op.constant(True)
