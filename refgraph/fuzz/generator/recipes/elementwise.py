"""Recipes for the operators that work element by element, and for random draws."""

import numpy as np

from refgraph.data.elements import ANY, MODERATE, NONZERO, POSITIVE, UNIT, Interval
from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.ir import dtypes

_INTERVALS = {
    **dict.fromkeys(["Log", "Log1p", "Sqrt"], POSITIVE),
    **dict.fromkeys(["Acos", "Asin", "Atanh"], UNIT),
    **dict.fromkeys(["Cosh", "Exp", "Expm1", "Sinh"], Interval(-9, 9)),
    "Acosh": Interval(1.1),
    "Reciprocal": NONZERO,
    "Tan": Interval(-1.4, 1.4),
}


def _unary(s: Context) -> None:
    s.emit(s.data(interval=_INTERVALS.get(s.op, ANY)))


def _stepped(s: Context) -> None:
    s.emit(s.tied())


def _binary(s: Context) -> None:
    x = s.data()
    s.emit(*s.source.shuffled([x, s.partner(x)]))


def _gated(s: Context) -> None:
    x = s.data()
    s.emit(x, s.operand(x.dtype, x.shape))


def _comparison(s: Context) -> None:
    x = s.data()
    if x.computed or s.chance(0.4):
        y = s.operand(x.dtype, s.compatible(x.shape))
    else:  # some elements are equal, and some integers differ by less than a float can tell
        other = operands.draw_values(s.scope, x.dtype, x.shape)
        if dtypes.is_integer(x.dtype) and s.chance(0.5):
            other = x.array ^ x.dtype.type(1)
        same = s.source.units(other.size).reshape(x.shape) < 0.5
        y = operands.constant(s.scope, np.where(same, x.array, other))
    s.emit(*s.source.shuffled([x, y]))


def _quotient(s: Context) -> None:
    x = s.data()
    y = s.partner(x, NONZERO)
    s.emit(x, y, fmod=1 if dtypes.is_float(x.dtype) and s.opset < 28 else s.integer(0, 1))


def _power(s: Context) -> None:
    whole = s.chance(0.5)
    x = s.data(interval=ANY if whole else POSITIVE)
    dtype = s.choice(s.allowed(1)) if s.opset >= 12 and s.chance(0.2) else x.dtype
    shape = s.compatible(x.shape)
    if dtypes.is_float(x.dtype) and dtypes.is_float(dtype):
        if whole:
            y = operands.constant(s.scope, s.choice([2, 3, 1, 0, -1, -2, 0.5, 4]), dtype)
        else:
            y = s.operand(dtype, shape, Interval(-2, 3))
    elif dtypes.is_float(dtype):
        y = operands.constant(s.scope, s.integer(0, 3), dtype)
    else:
        y = s.operand(dtype, shape, Interval(0, 3))
    s.emit(x, y)


def _variadic(s: Context) -> None:
    x = s.data()
    shapes = [s.narrowed(x.shape) if s.opset >= 8 else x.shape for _ in range(s.integer(0, 3))]
    s.emit(*s.source.shuffled([x, *(s.operand(x.dtype, shape) for shape in shapes)]))


def _shift(s: Context) -> None:
    x = s.data()
    widest = dtypes.TABLE[x.dtype].bits + (1 if s.opset >= 28 else -1)
    s.emit(x, s.operand(x.dtype, s.compatible(x.shape), Interval(0, s.choice([3, widest]))))


def _prelu(s: Context) -> None:
    x = s.data()
    s.emit(x, s.weight(x, *s.narrowed(x.shape)))


def _clip(s: Context) -> None:
    x = s.data()
    crossed = s.opset >= 13 and s.chance(0.15)  # only from then on does the text say what wins
    ends = (ANY, ANY) if crossed else (Interval(-2, 0.5), Interval(1, 3))
    if s.opset < 11:
        low, high = (s.maybe(s.choice(some), 0.75) for some in ((-1.0, 0.0, 0.5), (1.0, 2.5)))
        s.emit(x, min=low, max=high)
    else:
        s.emit(x, *(s.optional(x, interval=interval) for interval in ends))


def _where(s: Context) -> None:
    x = s.operand(s.dtype(1), s.shape(empty=True), constancy=0.1)
    condition = s.operand(dtypes.BOOL, s.compatible(x.shape), constancy=0.2)
    s.emit(condition, *s.source.shuffled([x, s.operand(x.dtype, s.narrowed(x.shape))]))


def _dropout(s: Context) -> None:
    training = "random" in s.scope.swarm and s.chance(0.7)
    ratio = s.maybe(s.choice(attributes.choices(s.op, "ratio")), 0.7)
    mode = True if training else s.maybe(False)
    # Before opset 12, the text does not say what the mask holds outside training.
    results = s.integer(1, 2) if s.opset >= 12 else 1
    s.emit(s.data(), ratio=ratio, training_mode=mode, seed=s.maybe(7), results=results)


def _random(s: Context) -> None:
    like = [s.data()] if s.op.endswith("Like") else []
    implied = (like[0].dtype if like else dtypes.FLOAT32) in s.result_dtypes()
    s.emit(
        *like,
        shape=None if like else s.shape((1, 2, 3)),
        dtype=None if implied and s.chance(0.5) else s.result_dtype(),
        mean=s.maybe(40.0),
        scale=s.maybe(0.1),
        low=s.maybe(-12.0),
        high=s.maybe(20.0),
        seed=s.maybe(3.0),
    )


def _bernoulli(s: Context) -> None:
    x = s.shaped(*s.shape(), interval=Interval(0, 1))
    s.emit(x, dtype=s.maybe(s.result_dtype()), seed=s.maybe(3.0))


def _multinomial(s: Context) -> None:
    x = s.data((2,), MODERATE, empty=False)
    dtype = s.maybe(s.result_dtype())
    s.emit(x, dtype=dtype, sample_size=s.integer(1, 4), seed=s.maybe(3.0))


RECIPES: dict[str, Recipe] = {
    **each("Neg Abs Identity Relu Not BitwiseNot Reciprocal Sqrt Exp Expm1 Log Log1p Erf", _unary),
    **each("Add Sub Mul And Or Xor BitwiseAnd BitwiseOr BitwiseXor", _binary),
    **each("Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh", _unary),
    **each("LeakyRelu Elu Selu Celu Sigmoid Softplus Softsign HardSigmoid HardSwish", _unary),
    **each("Swish Mish Gelu IsNaN IsInf", _unary),
    **each("Floor Ceil Round Sign ThresholdedRelu Shrink", _stepped),
    **each("SwiGLU GeGLU", _gated),
    **each("Equal Less Greater LessOrEqual GreaterOrEqual", _comparison),
    **each("Div Mod", _quotient),
    **each("Sum Mean Max Min", _variadic),
    "Pow": _power,
    "BitShift": _shift,
    "PRelu": _prelu,
    "Clip": _clip,
    "Where": _where,
    "Dropout": _dropout,
    **each("RandomNormal RandomNormalLike RandomUniform RandomUniformLike", _random),
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
}
