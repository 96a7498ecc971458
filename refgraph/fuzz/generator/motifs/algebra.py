"""Motifs that identities of arithmetic and logic would simplify, and activations spelt out."""

import math
from typing import Any

import numpy as np

from refgraph.data.elements import MODERATE, NONZERO, POSITIVE, TIES, Interval, nearly
from refgraph.fuzz.generator.motifs.sketch import Catalogue, Part, Sketch
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.scope import Unfit
from refgraph.fuzz.generator.swarm import any_dtype
from refgraph.ir import dtypes

MOTIFS = Catalogue()

_ARITHMETIC = ("Add", "Mul", "Sub", "Div")
_CASTS = ("float32", "int32", "float16", "bool", "int64", "float64", "float16", "uint8", "int8")


def _at_boundaries(m: Sketch, shape: Shape | None, *flavours: str) -> Part:
    wild = "boundary_values" in m.scope.draft.constraints.features and m.chance(0.75)
    return m.data(shape, flavour=m.choice(flavours) if wild else "")


def _magnified(m: Sketch, x: Part) -> Part:
    """Makes a tiny change, or the sign of a zero, a large one."""
    return m.Reciprocal(x) if dtypes.is_float(m.dtype) and m.chance(0.5) else x


@MOTIFS.add("Add Mul", 6)
def _neutral_element(m: Sketch) -> None:
    shape = m.shape(1, 2, 3)
    x = _at_boundaries(m, shape, "zeros", "zeros", "not finite")
    op, neutral = m.choice([("Add", 0), ("Mul", 1), ("Sub", 0), ("Div", 1), ("Pow", 1), ("Add", 0)])
    number = nearly(m.source, neutral) if dtypes.is_float(m.dtype) and m.chance(0.4) else neutral
    k = np.full(m.choice([(), (), (), (1,), shape[-1:], (2, *shape)]), number)
    _magnified(m, m.either_way(op, x, k) if op in ("Add", "Mul") else m.line(op, x, k))


@MOTIFS.add("Mul Sub", 3)
def _absorbing_element(m: Sketch) -> None:
    x = _at_boundaries(m, None, "not finite", "not finite", "zeros")
    op, a, b = m.choice(
        [("Mul", x, 0), ("Mul", 0, x), ("Mul", x, 0), ("Div", 0, x), ("Sub", 0, x), ("Pow", x, 0)]
    )
    m.line(op, a, b)


@MOTIFS.add("Sub Equal", 2)
def _with_itself(m: Sketch) -> None:
    x = _at_boundaries(m, None, "not finite", "not finite", "zeros")
    m.line(m.choice(["Sub", "Div", "Equal", "Sub", "Add", "Max", "LessOrEqual"]), x, x)


@MOTIFS.add("Div Mul", 3)
def _two_constants(m: Sketch) -> None:
    shape = m.shape(1, 2, 3)
    y, first = m.data(shape), m.choice(_ARITHMETIC)
    for op in (first, m.choice([first, *_ARITHMETIC])):
        k = m.weight(*m.choice([(), shape[-1:]]), interval=NONZERO)
        y = m.line(op, y, k) if op == "Div" else m.either_way(op, y, k)


@MOTIFS.add("Div Mul", 2)
def _reciprocal_product(m: Sketch) -> None:
    shape = m.shape(1, 2)
    m.Div(1, m.data(shape, NONZERO)) * m.data(shape)


@MOTIFS.add("Div Mul")
def _common_factor(m: Sketch) -> None:
    shape = m.shape(1, 2)
    k, op = m.weight(interval=NONZERO), m.choice(["Mul", "Div"])
    if m.chance(0.5):
        m.line(op, m.data(shape), k) + m.line(op, m.data(shape), k)
    else:
        m.line({"Mul": "Div", "Div": "Mul"}[op], m.line(op, m.data(shape), k), k)


@MOTIFS.add("Exp Neg", 3)
def _inverse_pair(m: Sketch) -> None:
    pairs = "Neg Neg, Exp Log, Log Exp, Reciprocal Reciprocal, Abs Abs, Relu Relu, Neg Abs, Abs Neg"
    first, second = m.choice(f"{pairs}, Sqrt Reciprocal, Neg Relu, Floor Ceil".split(", ")).split()
    m.line(second, m.line(first, m.data(interval=MODERATE)))


@MOTIFS.add("Pow Sqrt", 2)
def _powers(m: Sketch) -> None:
    x = m.data()
    y = m.one_of(lambda: m.Pow(x, 2), lambda: x * x, lambda: m.Pow(x, m.choice([3, 0.5, -1])))
    m.one_of(lambda: m.Sqrt(y), lambda: m.Pow(y, m.choice([0.5, 2])), lambda: y * x)


@MOTIFS.add("Abs Cast", 6)
def _cast_chain(m: Sketch) -> None:
    y = x = m.data(interval=m.choice([Interval(), Interval(), Interval(0, 100)]))
    for _ in range(m.choice([1, 1, 2])):
        y = m.Cast(y, to=dtypes.BY_NAME[m.choice(_CASTS)])
    if m.chance(0.5):
        m.Cast(y, to=dtypes.BY_NAME[m.choice(_CASTS)])
    elif m.chance(0.5):
        m.Cast(y, to=m.dtype)
    else:
        x - m.Cast(y, to=m.dtype)


@MOTIFS.add("Abs Cast", 2)
def _between_casts(m: Sketch) -> None:
    shape, inner = m.shape(1, 2), dtypes.BY_NAME[m.choice(["float16", "int32", "float64", "int64"])]
    y = m.line(
        m.choice(_ARITHMETIC), m.Cast(m.data(shape), to=inner), m.data(shape, NONZERO, dtype=inner)
    )
    m.Cast(y, to=m.dtype)


def clipped(m: Sketch, x: Part, low: float | None, high: float | None) -> Part:
    return m.Clip(x, low, high) if m.opset >= 11 else m.Clip(x, min=low, max=high)


@MOTIFS.add("Clip Max", 4)
def _clamps(m: Sketch) -> None:
    y = m.data()
    pairs = "Relu Clip, Relu Clip, Clip Relu, Clip Clip, Max Min, Min Max, Max Max, Relu Max"
    for name in m.choice(pairs.split(", ")).split():
        low = m.choice([0, -1, 1, -2, 2])
        high = low + m.choice([1, 2, 6])
        match name:
            case "Clip":
                y = clipped(m, y, m.source.maybe(low, 0.85), m.source.maybe(high, 0.85))
            case "Relu":
                y = m.Relu(y)
            case op:
                y = m.either_way(op, y, low)


@MOTIFS.add("Less Not Where", 3)
def _selection(m: Sketch) -> None:
    shape = m.shape(1, 2)
    wild = "boundary_values" in m.scope.draft.constraints.features and m.chance(0.5)
    a, b = (m.data(shape, TIES, flavour="not finite" if wild else "") for _ in range(2))
    test = m.line(m.choice(["Less", "Greater", "Equal"]), a, b)
    for _ in range(m.choice([1, 0, 2, 1])):
        test = m.Not(test)
    _magnified(m, m.Where(test, a, b))


@MOTIFS.add("Add Where", 2)
def _known_condition(m: Sketch) -> None:
    shape = m.shape(1, 2, 3)
    known = m.constant(np.full(m.choice([(), shape[-1:], shape]), m.chance(0.5)), dtypes.BOOL)
    if m.chance(0.4):
        known = m.either_way(
            m.choice(["And", "Or", "Xor"]), m.data(shape, dtype=dtypes.BOOL), known
        )
    m.Where(known, m.data(m.choice([shape, shape[-1:]])), m.data(m.choice([shape, ()])))


@MOTIFS.add("LeakyRelu Where", 2)
def _leaky(m: Sketch) -> None:
    x, slope = m.data(), m.choice([0.1, 0.5, 2.0])
    match m.integer(0, 2):
        case 0:
            m.either_way("Max", x, x * slope)
        case 1:
            m.Where(m.Greater(x, 0), x, x * slope)
        case _:
            m.Relu(x) - m.Relu(m.Neg(x)) * slope


@MOTIFS.add("Erf", 4)
def _gelu(m: Sketch) -> None:
    shape = m.shape(2, 3)
    x = m.data(shape, MODERATE)
    x = x + m.weight(shape[-1]) if m.chance(0.3) else x
    gate = m.Erf(x / math.sqrt(2) if m.chance(0.7) else x * math.sqrt(0.5)) + 1
    m.one_of(lambda: x * gate * 0.5, lambda: x * 0.5 * gate, lambda: x * (gate * 0.5))


@MOTIFS.add("Tanh Pow", 2)
def _tanh_gelu(m: Sketch) -> None:
    x = m.data(interval=MODERATE)
    cube = m.Pow(x, 3) if m.chance(0.6) else x * x * x
    x * 0.5 * (m.Tanh((x + cube * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@MOTIFS.add("Sigmoid", 3)
def _gated_by_itself(m: Sketch) -> None:
    x = m.data()
    match m.integer(0, 3):
        case 0:
            x * m.Sigmoid(x)
        case 1:
            x * m.Sigmoid(x * m.choice([1.702, 1.0]))
        case 2:
            x * m.HardSigmoid(x, alpha=1 / 6, beta=0.5)
        case _:
            x * m.Tanh(m.Softplus(x))


@MOTIFS.add("Sigmoid Clip", 2)
def _hard_swish(m: Sketch) -> None:
    x = m.data(interval=Interval(-5, 5))
    gate = clipped(m, x + 3, 0, 6)
    m.one_of(lambda: x * gate / 6, lambda: gate / 6, lambda: x * (gate * (1 / 6)))


@MOTIFS.add("Exp Log")
def _through_exp(m: Sketch) -> None:
    x = m.data(interval=MODERATE)
    m.Log(m.Exp(x) + 1) if m.chance(0.5) else m.Div(1, m.Exp(m.Neg(x)) + 1)


@MOTIFS.add("DynamicQuantizeLinear QuantizeLinear DequantizeLinear", 4)
def _quantised(m: Sketch) -> None:
    code = any_dtype(m.source, [dtypes.UINT8, dtypes.INT8])
    shape = m.shape(2, 3)

    def grid() -> tuple[Part, Part]:
        scale = m.weight(interval=Interval(0.02, 0.2))
        return scale, m.constant(m.choice([0, 3, 100]), code)

    first, y = grid(), m.data(shape)
    match m.choice(["", "Relu", "Clip", "pair", "between"]):
        case "Relu":
            y = m.Relu(y)
        case "Clip":
            y = clipped(m, y, m.choice([0, -1]), m.choice([6, 1]))
        case "pair":
            other = grid()
            y = m.DequantizeLinear(m.QuantizeLinear(y, *other), *other)
        case "between":
            y = m.DequantizeLinear(m.data(shape, Interval(0, 120), dtype=code), *first)
            y = m.line(m.choice(["Transpose", "Relu", "Softmax", "Sigmoid", "Abs"]), y)
            first = m.choice([first, grid()])
    m.DequantizeLinear(m.QuantizeLinear(y, *first), *first)


@MOTIFS.add("RandomUniformLike ReduceL1")
def _draws(m: Sketch) -> None:
    """Summed, so that a draw which is dropped or shared moves the result far from any other."""
    if "random" not in m.scope.swarm or not dtypes.is_float(m.dtype):
        raise Unfit
    x, op = m.data([64], POSITIVE), m.choice(["RandomUniformLike", "RandomNormalLike", "Dropout"])
    settings: dict[str, Any] = {"ratio": 0.5, "training_mode": True} if op == "Dropout" else {}
    first = m.line(op, x, **settings)
    m.ReduceL1(first - (x if settings and m.chance(0.5) else m.line(op, x, **settings)))


@MOTIFS.add("Div Mul")
def _scaled_factors(m: Sketch) -> None:
    shape = m.shape(1, 2)
    (m.data(shape) * m.weight(interval=NONZERO)) * (m.data(shape) / m.weight(interval=NONZERO))
