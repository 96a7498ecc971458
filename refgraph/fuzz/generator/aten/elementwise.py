"""Recipes for operators on elements, and on numbers."""

from functools import partial
from typing import Any

from refgraph.data.elements import ANY, MODERATE, NONZERO, POSITIVE, TIES, UNIT, Interval
from refgraph.fuzz.generator.aten import draw
from refgraph.fuzz.generator.aten.draw import emit, require
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL


def _unary(s: Context, interval: Interval = ANY) -> None:
    emit(s, s.data(interval=interval))


def _binary(s: Context, x: Variable, interval: Interval = ANY, **attributes: Any) -> None:
    if "Scalar" not in s.op:
        emit(s, x, draw.other(s, x, interval), **attributes)
        return
    number = draw.number(s, x.dtype, any_kind="bitwise" not in s.op)
    require(number or not interval.nonzero)
    emit(s, x, other=number, **attributes)


def _plain(s: Context) -> None:
    _binary(s, s.data())


def _comparison(s: Context) -> None:
    interval = TIES if s.chance(0.4) else ANY
    _binary(s, s.data(interval=interval), interval)


def _arithmetic(s: Context) -> None:
    """An export writes the overload `Tensor` for a number too."""
    x, is_sum = s.data(), "alpha" in s.signature.attributes
    alpha = {"alpha": s.choice([2, 3])} if is_sum and x.dtype != BOOL and s.chance(0.25) else {}
    subtracts = "sub" in s.op
    require(not (subtracts and x.dtype == BOOL))
    if "Tensor" in s.op and s.chance(0.7):
        y = draw.other(s, x, NONZERO if "div" in s.op else ANY)
        require(not (subtracts and y.dtype == BOOL))
        emit(s, x, y, **alpha)
    elif x.rank and s.chance(0.15):
        emit(s, x, other=draw.size_of(s, x, s.axis(x.rank), 1), **alpha)
    else:
        emit(s, x, other=draw.number(s, x.dtype, any_kind=True), **alpha)


def _quotient(s: Context) -> None:
    x = s.data()
    require(x.dtype != BOOL)
    modes = {"rounding_mode": s.choice(["floor", "trunc"])} if s.has("rounding_mode") else {}
    _binary(s, x, NONZERO, **modes)


def _power(s: Context) -> None:
    x = s.data(interval=Interval(0.1, 4) if s.chance(0.7) else MODERATE)
    require(x.dtype != BOOL)
    if s.op.endswith("Tensor_Tensor"):
        emit(s, x, draw.other(s, x, MODERATE))
    elif s.op.endswith("Tensor_Scalar"):
        inverses = [-1, -2] if dtypes.is_float(x.dtype) else []
        emit(s, x, exponent=s.choice([2, 3, 0.5, 0, 1, -0.5, 2.0, 1.5, *inverses]))
    else:
        emit(s, x, x=s.choice([2, 0.5, 1, 10.0]))


def _activation(s: Context) -> None:
    x, optional = s.data(), s.source.maybe
    match draw.name(s):
        case "leaky_relu":
            emit(s, x, negative_slope=optional(s.choice([0.2, -1, 2.0])))
        case "hardtanh":
            emit(s, x, min_val=s.choice([0, 1]), max_val=s.choice([6, 2]))
        case "elu":
            emit(s, x, alpha=optional(0.5), scale=optional(1.05), input_scale=optional(2))
        case _:
            emit(s, x, approximate=optional("tanh"))


def _clamp(s: Context) -> None:
    x, given = s.data(), s.choice([("min", "max"), ("min",), ("max",)])
    require(x.dtype != BOOL)
    if s.op.endswith("Tensor"):
        emit(s, x, *(draw.other(s, x) if bound in given else None for bound in ("min", "max")))
    else:
        emit(s, x, **{bound: draw.number(s, x.dtype, any_kind=True) for bound in given})


def _where(s: Context) -> None:
    x = s.choice(s.scope.offered) if s.scope.offered else s.operand(s.dtype(1), s.shape())
    emit(s, s.operand(BOOL, s.narrowed(x.shape), constancy=0.1), x, draw.other(s, x))


def _on_numbers(s: Context) -> None:
    """Among other operators it starts from a size, and a tensor then takes the result."""
    names = [name for name in "abc" if s.has(name)]
    numbers: dict[str, Any] = {name: s.integer(1, 9) for name in names}
    first = {"sym.sum": [s.size(), s.size()], "sym.ite": draw.flag(s)}.get(draw.name(s))
    if first is not None or not s.scope.draft.allows("aten.sym_size.int", "aten.add.Tensor"):
        draw.add(s, s.op, **numbers | ({} if first is None else {"a": first}))
        return
    x = _with_axes(s)
    (number,) = draw.add(s, s.op, **numbers | {"a": draw.size_of(s, x, s.axis(x.rank), 1)})
    s.scope.offer(*draw.add(s, "aten.add.Tensor", x, other=number))


def _with_axes(s: Context) -> Variable:
    fitting = [x for x in s.scope.offered if x.rank]
    return s.choice(fitting) if fitting else s.operand(draw.dtype(s), s.shape((1, 2)), constancy=0)


def _to_number(s: Context) -> None:
    x = s.shaped(1) if "scalar" in s.op else s.data((1, 2, 3))
    (number,) = draw.add(s, s.op, x, **({"dim": s.axis(x.rank)} if s.has("dim") else {}))
    if s.scope.draft.allows("aten.mul.Tensor"):
        s.scope.offer(*draw.add(s, "aten.mul.Tensor", x, other=number))


def _assertion(s: Context) -> None:
    match draw.name(s):
        case "_assert_scalar":
            draw.add(s, s.op, x=True, assert_msg="it fails")
        case "_assert_async.msg":
            draw.add(s, s.op, s.within(s.dtype(), (), 1, 1), assert_msg="it fails")
        case "_assert_tensor_metadata":
            draw.add(s, s.op, x := s.data(), size=x.shape, dtype=x.dtype)
        case _:
            draw.add(s, s.op, size=s.integer(0, 3), min=0, max=s.maybe(3))


def _twins(names: str) -> str:
    return " ".join(f"{name}.Tensor {name}.Scalar" for name in names.split())


_ON_NUMBERS = """add sub mul truediv floordiv mod pow max min eq ne lt le gt ge and_ or_ neg abs
not_ float sqrt trunc floor ceil round ite sum"""

RECIPES: dict[str, Recipe] = {
    **each(_twins("add sub mul div"), _arithmetic),
    **each("neg abs relu sign floor ceil trunc round sigmoid silu tanh erf", _unary),
    **each("sin cos atan asinh logical_not bitwise_not isnan isinf", _unary),
    **each("exp exp2 expm1 sinh cosh tan", partial(_unary, interval=MODERATE)),
    **each("sqrt rsqrt log log2 log10 log1p", partial(_unary, interval=POSITIVE)),
    **each("asin acos atanh", partial(_unary, interval=UNIT)),
    "acosh": partial(_unary, interval=Interval(1)),
    "reciprocal": partial(_unary, interval=NONZERO),
    **each("leaky_relu hardtanh elu gelu", _activation),
    **each(_twins("eq ne lt le gt ge"), _comparison),
    **each("maximum minimum atan2 logical_and logical_or logical_xor", _plain),
    **each(_twins("bitwise_and bitwise_or bitwise_xor"), _plain),
    **each(_twins("remainder fmod") + " div.Tensor_mode div.Scalar_mode", _quotient),
    **each("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar", _power),
    **each("clamp clamp.Tensor", _clamp),
    "where.self": _where,
    **{f"sym.{name}": _on_numbers for name in _ON_NUMBERS.split()},
    **each("sym_size.int sym_numel _local_scalar_dense", _to_number),
    **each("_assert_scalar _assert_async.msg _assert_tensor_metadata", _assertion),
    **each("sym_constrain_range sym_constrain_range_for_size", _assertion),
}
