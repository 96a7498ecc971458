"""Scaled dot-product attention."""

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import FLOAT32
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns.matrices import as_alpha, factor_of
from refgraph.passes.rewrite import Rewriter, pattern

_SCORES = """(
    (scaled := Mul(MatMul(q, keys), c) | Div(MatMul(q, keys), c))
    | MatMul(scaled := Mul(q, c) | Div(q, c), (also := Mul(keys, d) | Div(keys, d)) | keys)
    | MatMul(q, keys)
)"""
_FIRST_OPSET = 23


@pattern(f"MatMul(weights := Softmax(Add(scores := {_SCORES}, mask) | {_SCORES}), v)")
def attention(
    g: Rewriter,
    weights: Edge,
    scores: Edge,
    q: Edge,
    keys: Edge,
    v: Edge,
    mask: Edge | None,
    scaled: Edge | None,
    c: Edge,
    also: Edge | None,
    d: Edge,
) -> Edge:
    require(g.opset >= _FIRST_OPSET and q.dtype == FLOAT32, "there is no such kernel")
    require(q.rank == keys.rank == v.rank == 4 and weights["axis"] in (-1, 3), "these are no heads")
    require(q.shape[:2] == keys.shape[:2] == v.shape[:2], "batches or heads may broadcast")
    require(dims.at_least(q.shape[1], 1), "Attention fails if there are no heads")
    factor = (factor_of(scaled, c) if scaled else 1) * (factor_of(also, d) if also else 1)
    require(0 < factor <= 1, "the scale may overflow an operand")
    k = g.op.Transpose(keys, perm=[0, 1, 3, 2])
    bias = mask and _as_bias(g, mask, scores, q, v)
    return g.op.Attention(q, k, v, bias, scale=as_alpha(factor, q.dtype))


def _as_bias(g: Rewriter, mask: Edge, scores: Edge, q: Edge, v: Edge) -> Edge:
    require(mask.rank and stretches(mask, scores), "the mask may change the shape")
    finite = mask.is_constant and mask.data.size and np.isfinite(mask.data.max(-1)).all()
    if not finite:
        # Softmax gives NaN for a row that is all -inf, but Attention gives zeros. Adding
        # `top - top` turns such a row into NaN, and adds 0 to every other.
        top = g.op.ReduceMax(mask, axes=[-1])
        mask = g.op.Add(mask, g.op.Sub(top, top))
    if mask.shape[-2:] == scores.shape[-2:]:
        return mask
    # Kernels want a row for each query, and read a last size of 1 as a short mask.
    sizes = (g.op.Shape(x, start=2, end=3) for x in (q, v))
    return g.op.Expand(mask, g.op.Concat(*sizes, axis=0))


def _heads(name: str) -> str:
    return f"{name}_heads := Transpose(Reshape({name}, _), perm=[0, 2, 1, 3])"


@pattern(
    f"""Reshape(Transpose(
        core := Attention({_heads("q")}, {_heads("k")}, {_heads("v")}, *mask), perm=[0, 2, 1, 3]
    ), _)"""
)
def attention_heads(
    g: Rewriter,
    root: Edge,
    core: Edge,
    q: Edge,
    k: Edge,
    v: Edge,
    q_heads: Edge,
    k_heads: Edge,
    v_heads: Edge,
    mask: list[Edge],
) -> Edge:
    """Attention can split its operands into heads, and join the result, by itself."""
    require(len(mask) <= 1 and not any(core.node.outputs[1:]), "it has a cache")
    for packed, split in ((q, q_heads), (k, k_heads), (v, v_heads), (root, core)):
        batch, heads, steps, size = split.shape
        require(isinstance(heads, int) and dims.at_least(heads * size, 1), "the heads are dynamic")
        require(packed.shape == (batch, steps, heads * size), "it is not a split into heads")
    counts = {"q_num_heads": q_heads.shape[1], "kv_num_heads": k_heads.shape[1]}
    return g.op.Attention(q, k, v, *mask, **{**core.node.attributes, **counts})
