"""onnxruntime's operators from codes to codes: dequantise, apply a standard one, quantise.

Takes:
    x: The codes of the input.
    a, b: The codes of the two operands.
    x_scale, a_scale, b_scale: The size of a step of that input, a single value.
    x_zero_point, a_zero_point, b_zero_point: The code for zero in that input, a single value. If it
        is omitted, it is 0.
    y_scale: The size of a step of the result, a single value.
    y_zero_point: The result's code for zero, a single value. If it is omitted, it is 0.
Gives:
    x.shape
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.semantics import typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("onnxruntime's quantised operators", MICROSOFT_DOMAIN)

TRIPLES = Rule(
    "`parts` is one or more triples: codes of the result's type, a float32 scale, and a zero point"
    " of the result's type."
)

WHOLE_LEVELS = Unspecified(
    "Canonically the probabilities are divided by `y_scale`, as onnxruntime's documentation"
    " implies. They may also be multiplied by 1 / `y_scale` rounded down to a whole number, as in"
    " its kernel.",
    answers=("divided by the scale", "times a whole number"),
)

_BYTES = {"Q": typesets.BYTES}
_CODES = typesets.BYTES | typesets.SHORT_INTS | typesets.INT4
_REALS = typesets.of("float16 float32")
_UNARY = "Q, float32, Q?, float32, Q -> Q"
_BINARY = "Q, float32, Q?, Q, float32, Q?, float32, Q -> Q"


def single(op: Ops, x: Term | None) -> Any:
    """A scale or a zero point for a whole tensor, as a scalar."""
    return x and op.Reshape(x, [])


def dequantised(op: Ops, x: Term, scale: Term, zero_point: Term | None) -> Any:
    return op.DequantizeLinear(x, single(op, scale), single(op, zero_point))


def _quantised(op: Ops, y: Term, scale: Term, zero_point: Term | None, like: Term) -> Any:
    return op.QuantizeLinear(y, single(op, scale), single(op, zero_point), output_dtype=like.dtype)


@family.composite("QuantizeLinear", (1,), "T, T, Q -> Q", types={"T": _REALS, "Q": _CODES})
def quantize_linear(
    op: Ops, x: Term, y_scale: Term, y_zero_point: Term | None = None, *, axis: int = 1
) -> Any:
    """The standard QuantizeLinear, with one scale or one for each position along `axis`. It brings
    codes of 4 and 16 bits to models whose opset lacks them.

    Takes:
        y_scale: The size of one step: a single value, or one for each position along `axis`.
        ...: As for QuantizeLinear.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1] x, float s, int16 z) => (y) { y = com.microsoft.QuantizeLinear(x, s, z) }''',
    ... x=[500.0], s=0.5, z=1)
    [int16[1] [1001]]
    """
    return op.QuantizeLinear(x, y_scale, y_zero_point, axis=axis)


@family.composite(
    "DequantizeLinear", (1,), "Q, T, Q -> T", types={"T": _REALS, "Q": _CODES | {dtypes.INT32}}
)
def dequantize_linear(
    op: Ops, x: Term, x_scale: Term, x_zero_point: Term | None = None, *, axis: int = 1
) -> Any:
    """The standard DequantizeLinear, with one scale or one for each position along `axis`.

    Takes:
        x_scale: The size of one step: a single value, or one for each position along `axis`.
        ...: As for DequantizeLinear.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (int16[1] x, float s) => (y) { y = com.microsoft.DequantizeLinear(x, s) }''',
    ... x=[1000], s=0.5)
    [float32[1] [500.0]]
    """
    return op.DequantizeLinear(x, x_scale, x_zero_point, axis=axis)


@family.composite("QLinearAdd", (1,), _BINARY, types=_BYTES)
def qlinear_add(
    op: Ops,
    a: Term,
    a_scale: Term,
    a_zero_point: Term | None,
    b: Term,
    b_scale: Term,
    b_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term | None = None,
) -> Any:
    """Dequantises `a` and `b`, adds them, and quantises the sum.

    Gives:
        broadcast(a.shape, b.shape)

    >>> a, b, zero = array([4], uint8), array([3], uint8), array(0, uint8)
    >>> op.QLinearAdd(a, 0.5, zero, b, 2.0, zero, 4.0, zero)
    uint8[1] [2]
    """
    y = dequantised(op, a, a_scale, a_zero_point) + dequantised(op, b, b_scale, b_zero_point)
    return _quantised(op, y, y_scale, y_zero_point, a)


@family.composite("QLinearMul", (1,), _BINARY, types=_BYTES)
def qlinear_mul(
    op: Ops,
    a: Term,
    a_scale: Term,
    a_zero_point: Term | None,
    b: Term,
    b_scale: Term,
    b_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term | None = None,
) -> Any:
    """Dequantises `a` and `b`, multiplies them, and quantises the product.

    Gives:
        broadcast(a.shape, b.shape)

    >>> a, b, zero = array([4], uint8), array([3], uint8), array(0, uint8)
    >>> op.QLinearMul(a, 0.5, zero, b, 2.0, zero, 4.0, zero)
    uint8[1] [3]
    """
    y = dequantised(op, a, a_scale, a_zero_point) * dequantised(op, b, b_scale, b_zero_point)
    return _quantised(op, y, y_scale, y_zero_point, a)


@family.composite("QLinearSigmoid", (1,), _UNARY, types=_BYTES)
def qlinear_sigmoid(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term | None = None,
) -> Any:
    """Dequantises `x`, takes its Sigmoid, and quantises that.

    >>> zero = array(0, uint8)
    >>> op.QLinearSigmoid(array([0, 100], uint8), 1.0, zero, 0.125, zero)
    uint8[2] [4, 8]
    """
    y = op.Sigmoid(dequantised(op, x, x_scale, x_zero_point))
    return _quantised(op, y, y_scale, y_zero_point, x)


@family.composite("QLinearLeakyRelu", (1,), _UNARY, types=_BYTES)
def qlinear_leaky_relu(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term | None = None,
    *,
    alpha: float = 0.01,
) -> Any:
    """Dequantises `x`, takes its LeakyRelu, and quantises that.

    Takes:
        alpha: The slope below zero.

    >>> zero = array(0, int8)
    >>> op.QLinearLeakyRelu(array([-8, 8], int8), 1.0, zero, 1.0, zero, alpha=0.25)
    int8[2] [-2, 8]
    """
    y = op.LeakyRelu(dequantised(op, x, x_scale, x_zero_point), alpha=alpha)
    return _quantised(op, y, y_scale, y_zero_point, x)


@family.composite("QLinearSoftmax", (1,), _UNARY, open=(WHOLE_LEVELS,), types=_BYTES)
def qlinear_softmax(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term,
    *,
    axis: int = -1,
    opset: int,
) -> Any:
    """Dequantises `x`, takes its Softmax, and quantises that.

    Takes:
        axis: The axis along which a row runs.
        opset: The opset of the Softmax. Before 13, a row spans `axis` and all later axes.

    >>> one = array(1, uint8)
    >>> op.QLinearSoftmax(array([7, 7], uint8), 1.0, one, 0.125, one, opset=13)
    uint8[2] [5, 5]
    """
    real = dequantised(op, x, x_scale, x_zero_point)
    if opset >= 13:
        y = op.Softmax(real, axis=axis)
    else:
        y = op.Reshape(op.Softmax(op.Flatten(real, axis=axis)), op.Shape(x), allowzero=1)
    if op.choose.either(WHOLE_LEVELS, False, True):
        y_scale = 1 / op.Floor(op.Cast(1 / y_scale, to=dtypes.FLOAT32))
    return _quantised(op, y, y_scale, y_zero_point, x)


@family.composite(
    "QLinearWhere", (1,), "bool, Q, float32, Q, Q, float32, Q, float32, Q -> Q", types=_BYTES
)
def qlinear_where(
    op: Ops,
    condition: Term,
    a: Term,
    a_scale: Term,
    a_zero_point: Term,
    b: Term,
    b_scale: Term,
    b_zero_point: Term,
    y_scale: Term,
    y_zero_point: Term,
) -> Any:
    """Dequantises `a` and `b`, takes each element from one of them, and quantises that.

    Takes:
        condition: Where it is true the element is that of `a`, and elsewhere that of `b`.
    Gives:
        broadcast(condition.shape, a.shape, b.shape)

    >>> x, zero = array([4, 4], uint8), array(0, uint8)
    >>> op.QLinearWhere([True, False], x, 1.0, zero, x, 3.0, zero, 2.0, zero)
    uint8[2] [2, 6]
    """
    a, b = dequantised(op, a, a_scale, a_zero_point), dequantised(op, b, b_scale, b_zero_point)
    return _quantised(op, op.Where(condition, a, b), y_scale, y_zero_point, y_zero_point)


@family.composite("QLinearConcat", (1,), "float32, Q, any -> Q", rules=(TRIPLES,), types=_BYTES)
def qlinear_concat(op: Ops, y_scale: Term, y_zero_point: Term, *parts: Term, axis: int) -> Any:
    """Dequantises some tensors, joins them, and quantises that.

    Takes:
        parts: The codes of each tensor, followed by its scale and its zero point.
        axis: The axis to join them along.
    Gives:
        replaced(parts[0].shape, axis, sum(x.shape[axis] for x in parts[::3]))

    >>> x, zero, one = array([4], uint8), array(0, uint8), array(1, float32)
    >>> op.QLinearConcat(2.0, zero, x, one, zero, x, 3 * one, zero, axis=0)
    uint8[2] [2, 6]
    """
    found = [part.dtype if isinstance(part, Term) else None for part in parts]
    triple = [y_zero_point.dtype, dtypes.FLOAT32, y_zero_point.dtype]
    TRIPLES.require(found == triple * (len(parts) // 3), f"they are {list(parts)}")
    reals = [dequantised(op, *parts[start : start + 3]) for start in range(0, len(parts), 3)]
    return _quantised(op, op.Concat(*reals, axis=axis), y_scale, y_zero_point, y_zero_point)


def _pooled(op: Ops, x: Term, channels_last: int, pool: Callable[[Term], Term]) -> Any:
    if not channels_last or x.rank < 3:
        return pool(x)
    y = pool(op.Transpose(x, perm=[0, x.rank - 1, *range(1, x.rank - 1)]))
    return op.Transpose(y, perm=[0, *range(2, x.rank), 1])


@family.composite("QLinearAveragePool", (1,), _UNARY, types=_BYTES)
def qlinear_average_pool(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term | None,
    y_scale: Term,
    y_zero_point: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Any:
    """Dequantises `x`, takes its AveragePool, and quantises that.

    Takes:
        x: The codes, as [N, C, *sizes].
        channels_last: If 1, the channels are the last axis of `x` and of the result, not the
            second.
        ...: As for AveragePool.
    Gives:
        [N, *positions, C] if channels_last else [N, C, *positions]
    Where:
        N, C = x.shape[0], x.shape[-1 if channels_last else 1]
        sizes = x.shape[1:-1] if channels_last else x.shape[2:]
        span = kernel_shape

    >>> zero = array(0, uint8)
    >>> op.QLinearAveragePool(array([[[2, 4, 8]]], uint8), 1.0, zero, 0.5, zero, kernel_shape=[2])
    uint8[1, 1, 2] [[[6, 12]]]
    """
    window = {"auto_pad": auto_pad, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    pool = partial(
        op.AveragePool, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window
    )
    y = _pooled(op, dequantised(op, x, x_scale, x_zero_point), channels_last, pool)
    return _quantised(op, y, y_scale, y_zero_point, x)


@family.composite("QLinearGlobalAveragePool", (1,), "Q, float32, Q, float32, Q -> Q", types=_BYTES)
def qlinear_global_average_pool(
    op: Ops,
    x: Term,
    x_scale: Term,
    x_zero_point: Term,
    y_scale: Term,
    y_zero_point: Term,
    *,
    channels_last: int = 0,
) -> Any:
    """Dequantises `x`, takes its GlobalAveragePool, and quantises that.

    Takes:
        x: The codes, as [N, C, *sizes].
        channels_last: If 1, the channels are the last axis of `x` and of the result, not the
            second.
    Gives:
        reduced(x.shape, range(1, x.ndim - 1) if channels_last else range(2, x.ndim), 1)

    >>> zero = array(0, uint8)
    >>> op.QLinearGlobalAveragePool(array([[[2, 4]]], uint8), 1.0, zero, 0.5, zero)
    uint8[1, 1, 1] [[[6]]]
    """
    y = _pooled(op, dequantised(op, x, x_scale, x_zero_point), channels_last, op.GlobalAveragePool)
    return _quantised(op, y, y_scale, y_zero_point, x)


def _parameters(s: Any, dtype: DType) -> tuple[Any, Any]:
    return draw.scales(s), draw.codes(s, dtype)


def _triple(s: Any, dtype: DType, *shape: int) -> tuple[Any, Any, Any]:
    return draw.codes(s, dtype, *shape), *_parameters(s, dtype)


@family.recipe("QuantizeLinear", "DequantizeLinear")
def _tensor_and_parameters(s: Any) -> None:
    x, dtype = s.data((1, 2, 3), empty=False), s.dtype(2)
    axis = s.axis(x.rank)
    each = s.choice([(), (x.shape[axis],)])
    real = dtypes.is_float(x.dtype)
    scale = draw.scales(s, *each, dtype=x.dtype if real else s.dtype(1))
    offset = real or (x.dtype != dtypes.INT32 and s.chance(0.7))
    s.emit(
        x, scale, draw.codes(s, dtype if real else x.dtype, *each) if offset else None, axis=axis
    )


@family.recipe("QLinearAdd", "QLinearMul", "QLinearWhere")
def _two_triples(s: Any) -> None:
    shape, dtype = s.shape((2, 1, 3)), s.dtype(3)
    condition = [s.operand(dtypes.BOOL, s.narrowed(shape))] if s.has("condition") else []
    a, b = _triple(s, dtype, *shape), _triple(s, dtype, *s.compatible(shape))
    s.emit(*condition, *a, *b, *_parameters(s, dtype))


@family.recipe("QLinearSigmoid", "QLinearLeakyRelu")
def _one_triple(s: Any) -> None:
    dtype = s.dtype()
    s.emit(*_triple(s, dtype, *s.shape()), *_parameters(s, dtype))


@family.recipe("QLinearSoftmax")
def _logits(s: Any) -> None:
    dtype, shape = s.dtype(), s.shape((2, 1, 3))
    y = {"y_scale": 1 / 256, "y_zero_point": dtypes.bounds(dtype)[0]}
    s.emit(*_triple(s, dtype, *shape), **y, axis=s.axis(len(shape)), opset=s.choice([13, 11]))


@family.recipe("QLinearConcat")
def _several_triples(s: Any) -> None:
    dtype, shape = s.dtype(1), list(s.shape((2, 1, 3)))
    axis, parts = s.axis(len(shape)), list(_parameters(s, dtype))
    for _ in range(s.integer(2, 3)):
        shape[axis] = s.size()
        parts += _triple(s, dtype, *shape)
    s.emit(*parts, axis=axis)


@family.recipe("QLinearAveragePool", "QLinearGlobalAveragePool")
def _quantised_image(s: Any) -> None:
    dtype, last, channels = s.dtype(), s.integer(0, 1), s.size()
    sizes = tuple(s.integer(2, 4) for _ in range(s.choice([2, 1, 2])))
    x = _triple(s, dtype, s.integer(1, 2), *((*sizes, channels) if last else (channels, *sizes)))
    window = draw.window(s, sizes)
    rounds_up = int(window["auto_pad"] == "NOTSET" and not window["pads"] and s.chance(0.5))
    s.emit(*x, *_parameters(s, dtype), channels_last=last, ceil_mode=rounds_up, **window)
