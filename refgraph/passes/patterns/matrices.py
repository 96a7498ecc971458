"""Matrix products and convolutions, which can take in what stands before and after them."""

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, FLOAT64, Array, DType
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns.no_ops import permutation
from refgraph.passes.rewrite import Rewriter, pattern
from refgraph.semantics import shapes, typesets


def rounded_safely(real: Array, dtype: DType) -> Array:
    """Constants that were multiplied out, provided that each keeps the full precision of its type.
    A 16-bit weight would round once for each term of a sum that may round only once in all."""
    require(dtype in (FLOAT32, FLOAT64), "the dtype is too narrow")
    sizes = np.abs(real)
    normal = (sizes >= dtypes.smallest_normal(dtype)) & (sizes <= dtypes.bounds(dtype)[1])
    require(np.all(normal | (sizes == 0)), "a constant would overflow or underflow")
    return real.astype(dtype)


def as_alpha(factor: float, dtype: DType) -> float:
    """A factor as an attribute, which is only a float32."""
    stored = float(rounded_safely(np.array(factor), FLOAT32))
    require(stored != 0 and (dtype != FLOAT64 or stored == factor), "no attribute holds the factor")
    return stored


def factor_of(scaled: Edge, c: Edge) -> float:
    """What a Mul or a Div by the number `c` multiplies by."""
    require(dtypes.is_float(c.dtype) and c.data.ndim <= 1, "it is no plain float")
    number = float(c.number)
    require(2.0**-120 < abs(number) < 2.0**120, "the factor is extreme")
    return number if scaled.node.op == "Mul" else 1 / number


@pattern("Add(product := MatMul(a, b) | Gemm(a, b), c)")
def mat_mul_add(g: Rewriter, product: Edge, a: Edge, b: Edge, c: Edge) -> Edge:
    require(a.rank == b.rank == 2 and a.dtype in typesets.IEEE, "they are not float matrices")
    require(stretches(c, product), "the addend may change the shape")
    return g.op.Gemm(a, b, c, **{**product.node.attributes, "beta": None})


@pattern("MatMul(a, b)", late=True)
def shape_based_mat_mul_to_mul(g: Rewriter, a: Edge, b: Edge) -> Edge:
    """Each sum has one term."""
    require(min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2] == 1, "there are sums")
    return g.op.Mul(a, b)


@pattern("MatMul(wide := Expand(x, _), y) | MatMul(y, wide := Expand(x, _))", shared=True)
def shape_based_expand_broadcast_mat_mul(
    g: Rewriter, root: Edge, wide: Edge, x: Edge, y: Edge
) -> Edge:
    """An Expand of batch axes that the product's own broadcasting makes up for."""
    require(min(x.rank, y.rank) >= 2 and x.shape[-2:] == wide.shape[-2:], "a matrix grows")
    batch = shapes.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    require(batch == root.shape[:-2], "the result would be smaller")
    return g.op.MatMul(*((x, y) if root.node.inputs[0] == wide.name else (y, x)))


@pattern("Reshape(MatMul(rows := Reshape(a, _), b), _)")
def reshape_mat_mul_reshape(g: Rewriter, root: Edge, rows: Edge, a: Edge, b: Edge) -> Edge:
    """A product takes batch axes by itself, so they need not be merged and then restored."""
    require(min(a.rank, rows.rank, b.rank) >= 2 and rows.shape[-1] == a.shape[-1], "rows change")
    if b.rank > 2:
        other = g.operands(b, "Reshape")
        require(other and rows.shape[:-2] == b.shape[:-2], "the batches are not merged alike")
        whole = rows.shape[-2:] == a.shape[-2:] and other[0].shape == a.shape[:-2] + b.shape[-2:]
        require(whole, "the matrices change")
        b = other[0]
    require(root.shape == (*a.shape[:-1], b.shape[-1]), "the batch axes are not restored")
    return g.op.MatMul(a, b)


@pattern(
    """MatMul(left := Transpose(a), b) | Gemm(left := Transpose(a), b, *c)
    | MatMul(a, right := Transpose(b)) | Gemm(a, right := Transpose(b), *c)"""
)
def transpose_mat_mul(
    g: Rewriter,
    root: Edge,
    left: Edge | None,
    right: Edge,
    a: Edge,
    b: Edge,
    c: list[Edge] | None,
) -> Edge:
    require(a.rank == b.rank == 2 and a.dtype in typesets.IEEE, "they are not float matrices")
    require(permutation(left or right) == [1, 0], "the axes are not swapped")
    flag = "transA" if left else "transB"
    return g.op.Gemm(a, b, *c or (), **{**root.node.attributes, flag: not root[flag]})


SCALED_PRODUCT = "MatMul(left := Mul(a, c) | Div(a, c), right := Mul(b, d) | Div(b, d))"


@pattern(SCALED_PRODUCT)
def mul_mul_mat_mul(
    g: Rewriter, left: Edge, right: Edge, a: Edge, b: Edge, c: Edge, d: Edge
) -> Edge:
    """Two factors become Gemm's `alpha`. A Mul after the product would not do: the unscaled product
    can overflow where the scaled one does not."""
    require(a.rank == b.rank == 2 and a.dtype in (FLOAT32, FLOAT64), "they are not wide matrices")
    factor = factor_of(left, c) * factor_of(right, d)
    return g.op.Gemm(a, b, alpha=as_alpha(factor, a.dtype))


@pattern(
    """MatMul(scaled := Mul(a, c) | Div(a, c), w)
    | (scaled := Mul(MatMul(a, w), c) | Div(MatMul(a, w), c))"""
)
def scale_into_weights(g: Rewriter, scaled: Edge, a: Edge, w: Edge, c: Edge) -> Edge:
    require(not c.data.ndim and not w.is_shared, "the weights are shared")
    factor = factor_of(scaled, c)
    require(0 < factor <= 1, "larger terms could overflow")
    return g.op.MatMul(a, _scaled_weights(w, np.array(factor)))


def _scaled_weights(w: Edge, gain: Array) -> Array:
    real = w.data.astype(FLOAT64) * gain
    require(np.count_nonzero(real) == np.count_nonzero(w.data), "a weight would vanish")
    return rounded_safely(real, w.dtype)


@pattern("BatchNormalization(conv := Conv(x, w) | Conv(x, w, b), scale, shift, mean, variance)")
def conv_batch_normalization(
    g: Rewriter,
    root: Edge,
    conv: Edge,
    x: Edge,
    w: Edge,
    b: Edge | None,
    scale: Edge,
    shift: Edge,
    mean: Edge,
    variance: Edge,
) -> Edge:
    """The weights are new constants, so another reader of the old ones sees no change."""
    require(not root["training_mode"] and not any(root.node.outputs[1:]), "it is training")
    vectors = [one.data.astype(FLOAT64) for one in (scale, shift, mean, variance)]
    require(all(one.shape == w.shape[:1] for one in vectors), "there is not one entry a channel")
    gamma, beta, centre, spread = vectors
    require(not np.signbit(beta[beta == 0]).any(), "a sum would lose the sign of a zero")
    gain = gamma / np.sqrt(spread + root["epsilon"])
    weights = _scaled_weights(w, gain.reshape(-1, *[1] * (w.rank - 1)))
    bias = rounded_safely(((b.data if b else 0) - centre) * gain + beta, w.dtype)
    return g.op.Conv(x, weights, bias, **conv.node.attributes)


@pattern("Add(conv := Conv(x, w), b)")
def conv_add(g: Rewriter, conv: Edge, x: Edge, w: Edge, b: Edge) -> Edge:
    """An addend is a bias only if it runs along the channels, and along no other axis."""
    aligned = (1,) * (w.rank - b.data.ndim) + b.data.shape
    require(aligned == (1, w.shape[0], *[1] * (w.rank - 2)), "it is not one entry a channel")
    return g.op.Conv(x, w, b.data.reshape(-1), **conv.node.attributes)
