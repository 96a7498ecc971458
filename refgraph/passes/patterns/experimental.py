"""Rewrites that hold for real numbers, but can change a signed zero, a NaN or an infinity, or drop
a rounding that the graph asks for."""

import numpy as np

from refgraph.ir import dtypes
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns.matrices import SCALED_PRODUCT, factor_of, rounded_safely
from refgraph.passes.rewrite import Rewriter, pattern


@pattern("Add(x, c) | Sub(x, c)", strict=False)
def add_zero(x: Edge, c: Edge) -> Edge:
    """Keeps a -0.0 that the sum would make 0.0."""
    require(not c.data.any() and stretches(c, x), "it is not zero, or changes the shape")
    return x


@pattern("Mul(x, 0)", strict=False)
def mul_zero(g: Rewriter, root: Edge, x: Edge) -> Edge:
    """Gives 0.0 for what would be NaN or -0.0."""
    return g.op.Expand(np.zeros((), root.dtype), g.op.Shape(x))


@pattern("Cast(inner := Cast(x))", shared=True, strict=False)
def cast_round_trip(root: Edge, inner: Edge, x: Edge) -> Edge:
    """Drops the rounding to a narrower float, and its overflow."""
    narrow = inner.dtype in (dtypes.FLOAT16, dtypes.BFLOAT16, dtypes.FLOAT32)
    require(narrow and dtypes.is_float(x.dtype) and root.dtype == x.dtype, "it is no round trip")
    return x


@pattern(SCALED_PRODUCT, strict=False)
def mul_mul_mat_mul_batched(
    g: Rewriter, left: Edge, right: Edge, a: Edge, b: Edge, c: Edge, d: Edge
) -> Edge:
    """Scales once, after the product, which can then overflow."""
    return g.op.Mul(g.op.MatMul(a, b), _joint_factor(left, c, right, d))


@pattern("Mul(left := Mul(a, c) | Div(a, c), right := Mul(b, d) | Div(b, d))", strict=False)
def mul_mul_mul_scalar(
    g: Rewriter, left: Edge, right: Edge, a: Edge, b: Edge, c: Edge, d: Edge
) -> Edge:
    """Scales once, after the product, which can then overflow."""
    return g.op.Mul(g.op.Mul(a, b), _joint_factor(left, c, right, d))


def _joint_factor(left: Edge, c: Edge, right: Edge, d: Edge) -> dtypes.Array:
    require(not c.rank and not d.rank, "a factor has axes")
    return rounded_safely(np.array(factor_of(left, c) * factor_of(right, d)), c.dtype)


@pattern("Where(IsNaN(y := Attention(*_)), _, y)", shared=True, strict=False)
def attention_without_guard(root: Edge, y: Edge) -> Edge:
    """Gives NaN for a query whose weights are NaN, where PyTorch's export gives zeros."""
    require(root.shape == y.shape, "the guard changes the shape")
    return y


@pattern("Softmax(Where(seen, scores, low) | Where(hidden, low, scores))", strict=False)
def masked_fill(
    g: Rewriter, root: Edge, seen: Edge | None, hidden: Edge, scores: Edge, low: Edge
) -> Edge:
    """Adds the mask, as Attention does. A hidden score that is NaN or inf then spoils its row."""
    require(low.number == -np.inf and stretches(low, scores), "it is not filled with -inf")
    zero = np.zeros((), scores.dtype)
    bias = g.op.Where(seen, zero, low) if seen else g.op.Where(hidden, low, zero)
    return g.op.Softmax(g.op.Add(scores, bias), **root.node.attributes)
