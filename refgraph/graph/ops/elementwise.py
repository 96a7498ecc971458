"""Arithmetic, comparisons and activations. Two operands are promoted and broadcast."""

from collections.abc import Callable

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph import dtype_promotion
from refgraph.graph._emit import constant, emit, scalar
from refgraph.graph.dtype_promotion import adopt, as_tensors, promote
from refgraph.graph.ops.validation import broadcast_shapes
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor

Binary = Callable[[TensorValueLike, TensorValueLike], TensorValue]
Unary = Callable[[TensorValueLike], TensorValue]


def _operands(lhs: TensorValueLike, rhs: TensorValueLike) -> tuple[TensorValue, TensorValue]:
    a, b = promote(lhs, rhs)
    broadcast_shapes(a.shape, b.shape)
    return a, b


def _binary(name: str, op: str) -> Binary:
    def apply(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
        return emit(op, *_operands(lhs, rhs))

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The operator {op}."
    return apply


def _unary(name: str, op: str) -> Unary:
    def apply(x: TensorValueLike) -> TensorValue:
        return emit(op, as_tensor(x))

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"The operator {op}."
    return apply


add = _binary("add", "Add")
sub = _binary("sub", "Sub")
mul = _binary("mul", "Mul")
pow = _binary("pow", "Pow")
max = _binary("max", "Max")
min = _binary("min", "Min")
equal = _binary("equal", "Equal")
greater = _binary("greater", "Greater")
greater_equal = _binary("greater_equal", "GreaterOrEqual")
logical_and = _binary("logical_and", "And")
logical_or = _binary("logical_or", "Or")
logical_xor = _binary("logical_xor", "Xor")

abs = _unary("abs", "Abs")
negate = _unary("negate", "Neg")
exp = _unary("exp", "Exp")
log = _unary("log", "Log")
sqrt = _unary("sqrt", "Sqrt")
sin = _unary("sin", "Sin")
cos = _unary("cos", "Cos")
acos = _unary("acos", "Acos")
tanh = _unary("tanh", "Tanh")
atanh = _unary("atanh", "Atanh")
erf = _unary("erf", "Erf")
sigmoid = _unary("sigmoid", "Sigmoid")
logical_not = _unary("logical_not", "Not")


def not_equal(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """Whether the elements differ. A NaN differs from everything."""
    return logical_not(equal(lhs, rhs))


def div(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """True division. Integers, even of dtypes that do not promote, give float64."""
    a, b = as_tensors(lhs, rhs)
    if not (a.dtype.is_float() or b.dtype.is_float()):
        a, b = cast(a, DType.float64), cast(b, DType.float64)
    return emit("Div", *_operands(a, b))


def floor_div(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """The quotient, rounded down."""
    a, b = _operands(lhs, rhs)
    quotient = emit("Div", a, b)
    if not a.dtype.is_signed_integral():
        return floor(quotient)
    # Div rounds toward zero, which is one too high when what it leaves has the wrong sign.
    return quotient - cast(_opposed(a - quotient * b, b), a.dtype)


def mod(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """The remainder, with the sign of the divisor."""
    a, b = _operands(lhs, rhs)
    if not a.dtype.is_float():
        return emit("Mod", a, b)
    left = emit("Mod", a, b, fmod=1)
    return where(_opposed(left, b), left + b, left)


def _opposed(left: TensorValue, divisor: TensorValue) -> TensorValue:
    zero = scalar(0, left)
    return (left != zero) & ((left < zero) ^ (divisor < zero))


def where(condition: TensorValueLike, x: TensorValueLike, y: TensorValueLike) -> TensorValue:
    """The element of `x` where `condition` is true, and otherwise that of `y`."""
    a, b = promote(x, y)
    mask = adopt(condition, DType.bool, a.device)
    broadcast_shapes(mask.shape, a.shape, b.shape)
    return emit("Where", mask, a, b)


def cast(x: TensorValueLike, dtype: DType) -> TensorValue:
    """Floats become integers by rounding toward zero, and whatever is not zero is True."""
    if not isinstance(dtype, DType):
        raise TypeError(f"expected a DType, such as DType.float32, not {dtype!r}")
    return dtype_promotion.cast(as_tensor(x), dtype)


def _rounded(op: str, x: TensorValueLike) -> TensorValue:
    x = as_tensor(x)
    return emit(op, x) if x.dtype.is_float() else x


def floor(x: TensorValueLike) -> TensorValue:
    """Rounds each element down. Integers stay as they are."""
    return _rounded("Floor", x)


def ceil(x: TensorValueLike) -> TensorValue:
    """Rounds each element up. Integers stay as they are."""
    return _rounded("Ceil", x)


def round(x: TensorValueLike) -> TensorValue:
    """Halves go to the even neighbour."""
    return _rounded("Round", x)


def trunc(x: TensorValueLike) -> TensorValue:
    """Rounds each element toward zero. Integers stay as they are."""
    x = as_tensor(x)
    return where(x < 0, ceil(x), floor(x)) if x.dtype.is_float() else x


def _classified(op: str, x: TensorValueLike) -> TensorValue:
    x = as_tensor(x)
    if x.dtype.is_float():
        return emit(op, x)
    return constant(np.array(False), x.device).broadcast_to(x.shape)


def is_nan(x: TensorValueLike) -> TensorValue:
    """Whether each element is a NaN."""
    return _classified("IsNaN", x)


def is_inf(x: TensorValueLike) -> TensorValue:
    """Whether each element is an infinity, of either sign."""
    return _classified("IsInf", x)


def rsqrt(x: TensorValueLike) -> TensorValue:
    """`1 / sqrt(x)`."""
    return emit("Reciprocal", sqrt(x))


def log1p(x: TensorValueLike) -> TensorValue:
    """log(1 + x), accurate near zero too."""
    x = as_tensor(x)
    # ONNX has no such operator, and 1 + x would round away what matters in a small x.
    return where(abs(x) < 0.5, 2 * atanh(emit("Div", x, x + 2)), log(x + 1))


def relu(x: TensorValueLike) -> TensorValue:
    """The greater of each element and 0."""
    x = as_tensor(x)
    return x if x.dtype.is_unsigned_integral() else emit("Relu", x)


def silu(x: TensorValueLike) -> TensorValue:
    """`x * sigmoid(x)`."""
    x = as_tensor(x)
    return x * sigmoid(x)


def gelu(x: TensorValueLike, approximate: str = "none") -> TensorValue:
    """`approximate` is "none", "tanh", or "quick" for x * sigmoid(1.702 x)."""
    x = as_tensor(x)
    if approximate == "quick":
        return x * sigmoid(x * 1.702)
    if approximate not in ("none", "tanh"):
        raise GraphError(f"approximate is 'none', 'tanh' or 'quick', not {approximate!r}")
    return emit("Gelu", x, approximate=approximate)
