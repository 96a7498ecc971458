"""Fusions into onnxruntime's own operators, given only where it has a kernel."""

from typing import Any

import numpy as np

from refgraph.ir.dtypes import FLOAT16, FLOAT32
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns import attention, rotary
from refgraph.passes.patterns.heads import SWAP, count_heads, packed_shape, split_heads
from refgraph.passes.patterns.layers import ERF_GELU, TANH_GELU, first_axis, over_root_mean_square
from refgraph.passes.patterns.matrices import as_alpha, factor_of
from refgraph.passes.patterns.no_ops import permutation
from refgraph.passes.rewrite import Rewriter, pattern

_PRODUCT = "MatMul({0}, {1}) | com.microsoft.FusedMatMul({0}, {1}, transBatchA=0, transBatchB=0)"


def _require_kernel(g: Rewriter, x: Edge) -> None:
    kernels = (FLOAT32,) if "CPU" in g.processors else (FLOAT32, FLOAT16)
    require(x.dtype in kernels, "onnxruntime has no kernel for the dtype")


def _fused(g: Rewriter, op: str, x: Edge, *others: Any, **attributes: Any) -> Edge:
    _require_kernel(g, x)
    return g.node(op, x, *others, domain=MICROSOFT_DOMAIN, **attributes)


@pattern(
    _PRODUCT.format("left := Transpose(a)", "b")
    + "|"
    + _PRODUCT.format("a", "right := Transpose(b)"),
    late=True,
)
def fused_mat_mul(
    g: Rewriter, root: Edge, left: Edge | None, right: Edge, a: Edge, b: Edge
) -> Edge:
    order = permutation(left or right)
    require(min(a.rank, b.rank) >= 2, "an operand is a vector")
    *batch, rows, columns = sorted(order)
    require(order == [*batch, columns, rows], "not just the last two axes are swapped")
    flag = "transA" if left else "transB"
    return _fused(g, "FusedMatMul", a, b, **{**root.node.attributes, flag: not root[flag]})


@pattern("Mul({0}, c) | Div({0}, c)".format("product := " + _PRODUCT.format("a", "b")), late=True)
def fused_mat_mul_div(g: Rewriter, root: Edge, product: Edge, a: Edge, b: Edge, c: Edge) -> Edge:
    require(min(a.rank, b.rank) >= 2, "an operand is a vector")
    before = 1 if product["alpha"] is None else product["alpha"]
    alpha = as_alpha(before * factor_of(root, c), a.dtype)
    return _fused(g, "FusedMatMul", a, b, **{**product.node.attributes, "alpha": alpha})


@pattern(f"{ERF_GELU} | Gelu(x, approximate='none')")
def gelu_ort(g: Rewriter, x: Edge) -> Edge:
    return _fused(g, "Gelu", x)


@pattern(f"{TANH_GELU} | Gelu(x, approximate='tanh')")
def fast_gelu(g: Rewriter, x: Edge) -> Edge:
    require(x.rank, "the kernel takes no scalar")
    return _fused(g, "FastGelu", x)


@pattern("com.microsoft.Gelu(Add(x, bias)) | com.microsoft.FastGelu(Add(x, bias))")
def bias_gelu(g: Rewriter, root: Edge, x: Edge, bias: Edge) -> Edge:
    require(x.rank and bias.shape == x.shape[-1:], "the addend is not a row")
    require(isinstance(bias.shape[0], int) and bias.shape[0], "the rows may be empty")
    return _fused(g, "BiasGelu" if root.node.op == "Gelu" else "FastGelu", x, bias)


@pattern("Mul(x, Sigmoid(x) | Sigmoid(scaled := Mul(x, c)))")
def quick_gelu(g: Rewriter, x: Edge, scaled: Edge | None, c: Edge) -> Edge:
    require(not scaled or stretches(c, x), "the factor adds axes")
    return _fused(
        g, "QuickGelu", x, alpha=as_alpha(factor_of(scaled, c), x.dtype) if scaled else 1.0
    )


@pattern("Relu(conv := Conv(*operands))")
def fused_conv(g: Rewriter, conv: Edge, operands: list[Edge]) -> Edge:
    require(g.processors == {"CPU"} or len(operands) == 3, "the CUDA kernel needs a bias")
    require(conv.dtype == FLOAT32, "onnxruntime has no kernel for the dtype")
    return _fused(g, "FusedConv", *operands, activation="Relu", **conv.node.attributes)


def _skip_norm(
    g: Rewriter, op: str, total: Edge, x: Edge, skip: Edge, *factors: Edge, epsilon: float
) -> Edge:
    """The sum is its fourth result, for a block that adds to it again."""
    _require_kernel(g, x)
    require(x.rank in (2, 3) and skip.shape == x.shape, "the addends are not alike")
    require(all(one.shape == x.shape[-1:] for one in factors), "a factor is not a row")
    require(isinstance(x.shape[-1], int) and x.shape[-1], "the rows may be empty")
    require(epsilon >= 0, "epsilon is negative")
    wanted = [True, False, False, True] if total.is_shared else [True]
    y, *others = g.outputs(wanted, op, x, skip, *factors, domain=MICROSOFT_DOMAIN, epsilon=epsilon)
    if others:
        g.take_over(total, others[0])
    return y


def _plain_epsilon(norm: Edge) -> float:
    require(norm["axis"] in (-1, norm.rank - 1), "it is not over the last axis alone")
    require(norm["stash_type"] == FLOAT32, "the statistics are not float32")
    return float(norm["epsilon"])


_SUM = "total := Add(x, skip)"


@pattern(f"LayerNormalization({_SUM}, *factors)", takes_over=True, late=True)
def skip_layer_normalization(
    g: Rewriter, root: Edge, total: Edge, x: Edge, skip: Edge, factors: list[Edge]
) -> Edge:
    op = "SkipLayerNormalization"
    return _skip_norm(g, op, total, x, skip, *factors, epsilon=_plain_epsilon(root))


@pattern(
    f"RMSNormalization({_SUM}, scale) | Mul(({over_root_mean_square('total', _SUM)}), scale)",
    takes_over=True,
    late=True,
)
def skip_simplified_layer_normalization(
    g: Rewriter,
    root: Edge,
    total: Edge,
    x: Edge,
    skip: Edge,
    scale: Edge,
    spread: Edge | None,
    epsilon: Edge,
) -> Edge:
    """From the standard operator or, in an opset that lacks it, from its steps."""
    if spread:
        require(first_axis(spread, total) == -1, "it is not over the last axis alone")
        require(epsilon.rank <= total.rank, "epsilon adds axes")
    number = float(epsilon.number) if spread else _plain_epsilon(root)
    require(scale.dtype == x.dtype, "the scale has another dtype")
    return _skip_norm(g, "SkipSimplifiedLayerNormalization", total, x, skip, scale, epsilon=number)


def _rotated(g: Rewriter, rotation: rotary.Rotation) -> Edge:
    """It wants tables with a row for each position, so each token gets a row of its own."""
    require(g.opset < rotary.FIRST_OPSET, "the standard operator does as well")
    x, cos, sin, interleaved = rotation
    count_heads(x)
    cos, sin = (rotary.for_each_token(g, table, x) for table in (cos, sin))
    tokens = g.op.Slice(g.op.Shape(cos), starts=[0], ends=[2])
    count = g.op.ReduceProd(tokens, keepdims=0)
    rows = g.op.Reshape(g.op.Range(np.int64(0), count, np.int64(1)), tokens, allowzero=1)
    cos, sin = (g.op.Flatten(table, axis=2) for table in (cos, sin))
    return _fused(g, "RotaryEmbedding", x, rows, cos, sin, interleaved=interleaved or None)


contrib_rotary_embedding = rotary.rotation_pattern("ContribRotaryEmbedding", _rotated)


def _attended(g: Rewriter, one: attention.Attended) -> Edge:
    require(g.opset < attention.FIRST_OPSET, "the standard operator does as well")
    q, k, v, bias, scale, softcap = one
    heads = count_heads(q)
    require(count_heads(v) == heads and not softcap, "it has no shared heads, and no cap")
    require(v.shape == k.shape, "the kernel wants values as wide as the keys")
    if bias and bias.rank < 4:
        bias = g.op.Unsqueeze(bias, axes=list(range(4 - bias.rank)))
    packed = g.op.Reshape(g.op.Transpose(q, perm=SWAP), [0, 0, packed_shape(q)[2]])
    y = _fused(
        g, "MultiHeadAttention", packed, k, v, None, None, bias, num_heads=heads, scale=scale
    )
    return split_heads(g, y, heads)


multi_head_attention = attention.attention_pattern("MultiHeadAttention", _attended)
