"""Fusions into onnxruntime's own operators, given only where it has a kernel."""

from typing import Any

from refgraph.ir.dtypes import FLOAT16, FLOAT32
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.passes.edges import Edge, require
from refgraph.passes.patterns.layers import ERF_GELU, TANH_GELU
from refgraph.passes.patterns.matrices import as_alpha, factor_of
from refgraph.passes.patterns.no_ops import permutation
from refgraph.passes.rewrite import Rewriter, pattern

_PRODUCT = "MatMul({0}, {1}) | com.microsoft.FusedMatMul({0}, {1}, transBatchA=0, transBatchB=0)"


def _fused(g: Rewriter, op: str, x: Edge, *others: Edge | None, **attributes: Any) -> Edge:
    kernels = (FLOAT32,) if "CPU" in g.processors else (FLOAT32, FLOAT16)
    require(x.dtype in kernels, "onnxruntime has no kernel for the dtype")
    return g.node(op, x, *others, domain=MICROSOFT_DOMAIN, **attributes)


@pattern(
    _PRODUCT.format("left := Transpose(a)", "b")
    + "|"
    + _PRODUCT.format("a", "right := Transpose(b)")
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


@pattern("Mul({0}, c) | Div({0}, c)".format("product := " + _PRODUCT.format("a", "b")))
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


@pattern("LayerNormalization(Add(x, skip), scale, *bias)")
def skip_layer_normalization(
    g: Rewriter, root: Edge, x: Edge, skip: Edge, scale: Edge, bias: list[Edge]
) -> Edge:
    require(x.rank in (2, 3) and skip.shape == x.shape, "the addends are not alike")
    require(root["axis"] in (-1, x.rank - 1), "it is not over the last axis alone")
    require(all(one.shape == x.shape[-1:] for one in (scale, *bias)), "a factor is not a row")
    require(isinstance(x.shape[-1], int) and x.shape[-1], "the rows may be empty")
    require(root["stash_type"] == FLOAT32 and root["epsilon"] >= 0)
    return _fused(g, "SkipLayerNormalization", x, skip, scale, *bias, epsilon=root["epsilon"])
