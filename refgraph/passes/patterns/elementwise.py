"""Operators that treat each element by itself, and so can change places with a move or a cast."""

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import FLOAT16, FLOAT32
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns.layout import BROADCASTING
from refgraph.passes.rewrite import Rewriter, pattern

_UNARY = """Abs Cast Ceil Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsNaN LeakyRelu Log Neg
    Not Reciprocal Relu Round Sigmoid Sign Sin Softplus Sqrt Tanh"""
_TOTAL = BROADCASTING.replace("Div ", "")
"""These have a result for any elements, so it does no harm to compute more of them."""
_ROUNDED_ONCE = "Abs Add Div Exp Log Mul Neg Relu Sigmoid Softmax Sqrt Sub Tanh"
_REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2"
_RESHAPES = "Reshape Flatten Squeeze Unsqueeze"


def _any_of(ops: str, operands: str) -> str:
    return "(" + " | ".join(f"{op}({operands})" for op in ops.split()) + ")"


_BINARY = _any_of(BROADCASTING, "*operands")


def _again(g: Rewriter, result: Edge, *operands: Edge) -> Edge:
    """The node that makes `result`, on other operands."""
    return g.node(result.node.op, *operands, **result.node.attributes)


@pattern(
    f"Transpose(mapped := {_any_of(_UNARY, 'moved := Transpose(x)')})"
    f" | Reshape(mapped := {_any_of(_UNARY, 'moved := Reshape(x, first)')}, second)"
)
def swap_unary(
    g: Rewriter,
    root: Edge,
    mapped: Edge,
    moved: Edge,
    x: Edge,
    first: Edge | None,
    second: Edge | None,
) -> Edge:
    """Goes before two moves that it stood between, so that those can merge."""
    y = _again(g, moved, _again(g, mapped, x), *filter(None, [first]))
    return _again(g, root, y, *filter(None, [second]))


@pattern(_BINARY, late=True)
def reshape_reshape_binary(g: Rewriter, root: Edge, operands: list[Edge]) -> Edge:
    """Two operands that are reshaped alike are reshaped once, afterwards."""
    a, b = (g.operands(x, *_RESHAPES.split()) for x in operands)
    require(
        a and b and not any(x.is_shared for x in operands), "they are not reshaped for it alone"
    )
    require(a[0].shape == b[0].shape and operands[0].shape == operands[1].shape, "they differ")
    return _again(g, operands[0], _again(g, root, a[0], b[0]), *a[1:])


@pattern(_any_of(_RESHAPES, f"result := {_BINARY}, *_"), late=True)
def reshape_binary_reshape(g: Rewriter, root: Edge, result: Edge, operands: list[Edge]) -> Edge:
    """An operand is reshaped and the result is reshaped back. The other is one number, or has
    the result's shape and is then reshaped in their place."""
    sources = [(g.operands(x, *_RESHAPES.split()) or [x])[0] for x in operands]
    back = [
        new is not x and new.shape == root.shape and x.shape == result.shape
        for x, new in zip(operands, sources, strict=True)
    ]
    require(any(back), "no operand had this shape")
    target = g.operands(root, root.node.op)[1:]
    inputs = []
    for x, source, undone in zip(operands, sources, back, strict=True):
        if undone or (x.type.size == 1 and x.rank <= root.rank):
            inputs.append(source if undone else x)
        else:
            require(x.shape == result.shape, "an operand broadcasts")
            inputs.append(_again(g, root, x, *target))
    return _again(g, result, *inputs)


@pattern(_any_of(f"{_UNARY} {_TOTAL} Where", "*operands"), late=True)
def expand_swap(g: Rewriter, root: Edge, operands: list[Edge]) -> Edge:
    """Expands afterwards, so that fewer elements are computed."""
    wide = next((x for x in operands if g.operands(x, "Expand")), None)
    require(wide and not wide.is_shared, "no operand is expanded for it alone")
    assert wide
    source, target = g.operands(wide, "Expand")
    require(all(x is wide or stretches(x, source) for x in operands), "another operand is larger")
    # An empty result spares the original a cast that is undefined.
    safe = root.node.op != "Cast" or source.dtype == dtypes.BOOL or dims.at_least(root.type.size, 1)
    require(safe, "the result may be empty")
    inputs = [source if x is wide else x for x in operands]
    return g.op.Expand(_again(g, root, *inputs), target)


@pattern(_any_of(_UNARY, "twice := Concat(x, x)"), late=True)
def concat_twice_unary(g: Rewriter, root: Edge, twice: Edge, x: Edge) -> Edge:
    """Computes half as many elements."""
    y = _again(g, root, x)
    return _again(g, twice, y, y)


@pattern(f"Cast(wide := {_any_of(_ROUNDED_ONCE, '*operands')})")
def cast_op_cast(g: Rewriter, root: Edge, wide: Edge, operands: list[Edge]) -> Edge:
    """A kernel for float16 computes in float32 and rounds once, by itself."""
    require(root.dtype == FLOAT16 and wide.dtype == FLOAT32, "it is not float16 by way of float32")
    return _again(g, wide, *(narrowed(g, x) for x in operands))


def narrowed(g: Rewriter, x: Edge) -> Edge:
    """The same numbers as float16, from which they were cast or which holds them exactly."""
    if x.is_constant:
        half = x.data.astype(FLOAT16)
        require(half.astype(x.dtype).tobytes() == x.data.tobytes(), "a constant would be rounded")
        return g.constant(half)
    source = g.operands(x, "Cast")
    require(source and source[0].dtype == FLOAT16, "an operand is not cast from float16")
    return source[0]


@pattern("Cast(norm := LayerNormalization(*operands) | RMSNormalization(*operands))")
def cast_layer_normalization_cast(
    g: Rewriter, root: Edge, norm: Edge, operands: list[Edge]
) -> Edge:
    """The norm keeps its statistics in float32 by itself."""
    wide = norm.dtype == norm["stash_type"] == operands[0].dtype == FLOAT32
    require(root.dtype == FLOAT16 and wide, "it is not float16 by way of float32")
    return _again(g, norm, *(narrowed(g, x) for x in operands))


@pattern("Where(Not(condition), a, b)", shared=True)
def not_where(g: Rewriter, condition: Edge, a: Edge, b: Edge) -> Edge:
    return g.op.Where(condition, b, a)


@pattern("Clip(inner := Clip(x, *_), *_)")
def clip_clip(g: Rewriter, root: Edge, inner: Edge, x: Edge) -> Edge:
    """Constant bounds that overlap."""
    lows, highs = (
        [bound for one in (inner, root) if (bound := one[side]) is not None]
        for side in ("min", "max")
    )
    bounds = [*lows, *highs]
    require(all(isinstance(x, int | float) and x == x for x in bounds), "a bound is no number")
    zeros = {bool(np.signbit(bound)) for bound in bounds if bound == 0}
    require(len(zeros) < 2, "the sign of a zero could change")
    low, high = max(lows, default=None), min(highs, default=None)
    require(low is None or high is None or low < high, "the ranges do not overlap")
    return g.op.Clip(x, min=low, max=high)


@pattern("Where(Greater(x, 0) | Less(0, x), x, Mul(x, slope))")
def leaky_relu(g: Rewriter, x: Edge, slope: Edge) -> Edge:
    """A slope above 0 keeps the sign of a zero, whichever side a zero is on."""
    require(x.dtype == FLOAT32 and stretches(slope, x), "there is no such kernel")
    require(0 < slope.number < np.inf, "the slope is not positive")
    return g.op.LeakyRelu(x, alpha=slope.number)


@pattern(_any_of("Squeeze Reshape", f"reduced := {_any_of(_REDUCTIONS, 'x, *_')}, *_"))
def reduce_reshape(g: Rewriter, root: Edge, reduced: Edge, x: Edge) -> Edge:
    """A reduction can drop its axes by itself."""
    require(reduced["keepdims"] and reduced["axes"], "it keeps no axes, or lists none")
    axes = {axis % x.rank for axis in np.ravel(reduced["axes"]).tolist()}
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    require(root.shape == kept, "not just those axes are dropped")
    operands = g.operands(reduced, reduced.node.op)
    return g.node(reduced.node.op, *operands, **{**reduced.node.attributes, "keepdims": 0})
