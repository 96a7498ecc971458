"""Recipes for casts, quantisation and packing."""

from typing import Any

import numpy as np

from refgraph.data.elements import ANY, POSITIVE, Interval
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.recipes import windows
from refgraph.fuzz.generator.recipes.structure import WITH_AXES, replaced
from refgraph.fuzz.generator.recipes.sums import right_factor
from refgraph.fuzz.generator.scope import Unfit, Variable
from refgraph.fuzz.generator.swarm import any_dtype
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.semantics import typesets

_BLOCKS = {"gguf:q8_0": 34, "gguf:q4_0": 18}
"""The bytes in a block of 32 values, of which the first two are a float16 scale."""


def _cast(s: Context) -> None:
    # How a number is spelt is left open, so text is only ever read.
    targets = [x for x in s.result_dtypes() if x != dtypes.STRING] or s.result_dtypes()
    narrow = {"saturate": typesets.FLOAT8, "round_mode": typesets.E8M0}.get(s.detail, frozenset())
    targets = [x for x in targets if x in narrow] or targets
    to = s.choice(targets) if s.chance(0.3) else any_dtype(s.source, targets)
    unsigned = dtypes.TABLE[to].kind == "uint" or to == dtypes.FLOAT8_E8M0
    x = s.data(interval=POSITIVE if unsigned and s.chance(0.7) else ANY)
    if x.dtype == dtypes.STRING:
        x = operands.constant(s.scope, ["42", "-7", "0", "100"][: s.integer(1, 4)], dtypes.STRING)
    unused: dict[str, Any] = {} if to == dtypes.FLOAT8_E8M0 else {"round_mode": None}
    if to in typesets.FLOAT8 | typesets.E8M0:
        x = (
            s.operand(x.dtype, x.shape, Interval(100, 1e5))
            if s.wants("saturate", 0.3) and dtypes.is_float(x.dtype)
            else x
        )
    else:
        unused["saturate"] = None
    if s.op == "Cast":
        s.emit(x, to=to, **unused)
    else:
        s.emit(x, s.operand(to, s.shape((0, 1))), **unused)


def _bit_cast(s: Context) -> None:
    x = s.data()
    bits = dtypes.TABLE[x.dtype].bits
    # The bits of a computed float depend on how it was rounded.
    x = operands.fresh(s.scope, x.dtype, x.shape, ANY, 0.2) if x.computed else x
    alike = [to for to in s.result_dtypes() if dtypes.TABLE[to].bits == bits]
    s.emit(x, to=s.choice([to for to in alike if to != dtypes.BOOL] or alike))


def _whole_range(dtype: DType) -> Interval:
    low, high = dtypes.bounds(dtype)
    return Interval(max(low, -300), min(high, 300))


def _zero_point(s: Context, dtype: DType, shape: Shape) -> Variable:
    if not dtypes.is_integer(dtype) or dtype == dtypes.INT32:
        return operands.constant(s.scope, np.zeros(shape, dtype))
    return s.operand(dtype, shape, Interval(-3, s.choice([3, 130])), 0.85)


def _scale(s: Context, dtype: DType, shape: Shape = (), low: float = 0.02) -> Variable:
    if s.chance(0.3):  # a power of two puts halves exactly between two codes
        power = s.choice([1.0, 0.5, 0.25]) if dtypes.is_float(dtype) else 2
        return operands.constant(s.scope, np.full(shape, power, dtype))
    return s.operand(dtype, shape, Interval(low, 10 * low if dtypes.is_float(dtype) else 4), 0.85)


def _granularity(s: Context, x: Variable) -> tuple[Shape, dict[str, Any]]:
    """The shape of a scale: for the tensor, for each place on an axis, or for each block."""
    if not x.rank or not s.has("axis") or not s.wants("axis block_size", 0.6):
        return (), {}
    axis = s.axis(x.rank)
    if x.shape[axis] == 1:
        return (), {}
    if s.has("block_size") and x.shape[axis] > 2 and s.wants("block_size", 0.5):
        block = s.integer(2, min(x.shape[axis] - 1, 4))
        return replaced(x.shape, axis, -(-x.shape[axis] // block)), {
            "axis": axis,
            "block_size": block,
        }
    return (x.shape[axis],), {"axis": axis}


def _quantize(s: Context) -> None:
    x = s.tied(empty=False)
    shape, layout = _granularity(s, x)
    to = s.result_dtype()
    if s.detail == "saturate":
        to = s.choice([one for one in s.result_dtypes() if one in typesets.FLOAT8] or [to])
        x = s.operand(x.dtype, x.shape, Interval(100, 6e4 if dtypes.is_float(x.dtype) else 200))
    scale = _scale(s, x.dtype if s.opset >= 19 else dtypes.FLOAT32, shape)
    named = s.has("output_dtype") and s.chance(0.4)
    implied = (named or to == dtypes.UINT8) and s.chance(0.4)
    zero = None if implied else _zero_point(s, to, shape)
    precision = s.maybe(dtypes.FLOAT32, 0.2)
    s.emit(x, scale, zero, **layout, output_dtype=to if named else None, precision=precision)


def _codes(s: Context, position: int, shape: Shape, constancy: float = 0.1) -> Variable:
    allowed = s.allowed(position)
    dtype = s.choice(allowed) if s.chance(0.2) else any_dtype(s.source, allowed)
    return s.operand(dtype, shape, _whole_range(dtype), constancy)


def _dequantize(s: Context) -> None:
    x = _codes(s, 0, s.shape())
    shape, layout = _granularity(s, x)
    dtype = operands.draw_dtype(s.scope, [t for t in s.allowed(1) if t in s.result_dtypes()])
    zero = _zero_point(s, x.dtype, shape) if s.chance(0.75) else None
    s.emit(x, _scale(s, dtype, shape), zero, **layout, output_dtype=s.maybe(s.result_dtype(), 0.3))


def _integer_product(s: Context) -> None:
    """Matrix products and convolutions of codes, with or without scales."""
    scaled, second = s.op.startswith("QLinear"), 3 if s.op.startswith("QLinear") else 1
    window: windows.Window = {}
    if "Conv" in s.op:
        a = _codes(s, 0, windows.image_shape(s, (4, 4, 3)))
        shape, window = windows.filters(s, a)
        each_one = shape[:1]
    else:
        a = _codes(s, 0, s.shape((2, 2, 3)))
        shape = right_factor(s, a.shape)
        each_one = shape[1:] if len(shape) == 2 else ()
    b = _codes(s, second, shape, 0.7)
    each_one = each_one if s.chance(0.3) else ()
    zeros = _zero_point(s, a.dtype, ()), _zero_point(s, b.dtype, each_one)
    if not scaled:
        s.emit(a, b, *(s.maybe(zero, 0.7) for zero in zeros), **window)
        return
    dtype = s.dtype(1)
    given = [a, _scale(s, dtype), zeros[0], b, _scale(s, dtype, each_one), zeros[1]]
    given += [s.operand(dtype, (), Interval(2, 8), 0.85), _zero_point(s, a.dtype, ())]
    biased = window and s.chance(0.5)
    bias = s.operand(dtypes.INT32, shape[:1], Interval(-3000, 3000), 0.8) if biased else None
    s.emit(*given, bias, **window)


def _packing(s: Context) -> None:
    radix, group = (2 ** (bits := s.integer(1, 8)), 1) if s.chance(0.6) else (3, s.integer(2, 5))
    code = {"bits": bits} if group == 1 else {"radix": radix, "group_size": group}
    shape, word = s.shape(WITH_AXES), s.result_dtype() if s.op == "Pack" else s.dtype()
    axis = s.axis(len(shape))
    if s.op == "Pack":
        s.emit(s.within(dtypes.UINT8, shape, 0, radix - 1), axis=axis, output_type=word, **code)
        return
    needed = -(-shape[axis] // group) * (radix**group - 1).bit_length()
    words = replaced(shape, axis, -(-needed // dtypes.TABLE[word].bits))
    # A word that holds a small number is a valid group whatever the radix.
    most = min(dtypes.bounds(word)[1], 2**31) if group == 1 else 1
    s.emit(s.within(word, words, 0, most), count=shape[axis], axis=axis, **code)


def _dequantize_packed(s: Context) -> None:
    name, count = s.choice(list(_BLOCKS)), s.integer(1, 2)
    if not s.scope.draft.constraints.allows_data(s.op, ["uint8"]):
        raise Unfit
    blocks = operands.draw_values(s.scope, dtypes.UINT8, (count, _BLOCKS[name]), Interval(0, 255))
    blocks[:, :2] = np.array([0.03], "<f2").view(np.uint8)
    s.emit(x=blocks.reshape(-1), format=name, shape=[count, 32], output_dtype=s.result_dtype())


RECIPES: dict[str, Recipe] = {
    **each("Cast CastLike", _cast),
    "BitCast": _bit_cast,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda s: s.emit(s.data(empty=False), results=3),
    **each("MatMulInteger QLinearMatMul ConvInteger QLinearConv", _integer_product),
    **each("Pack Unpack", _packing),
    "DequantizePacked": _dequantize_packed,
}
