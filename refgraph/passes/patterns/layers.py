"""Normalisations and GELU, from the steps into which exporters break them."""

import math

import numpy as np

from refgraph.ir.dtypes import FLOAT16, FLOAT32, Array
from refgraph.passes.edges import Edge, require
from refgraph.passes.rewrite import Rewriter, pattern
from refgraph.semantics import shapes

FUSED_TYPES = (FLOAT16, FLOAT32)
"""Runtimes have fused kernels for these, and keep statistics in float32."""


def over_root_mean_square(x: str, first: str) -> str:
    """The ways to write `x / √(mean(x²) + epsilon)`. `first` is the form of the first `x`."""
    root = f"Sqrt(Add(spread := ReduceMean(Pow({x}, 2) | Mul({x}, {x}), *_), epsilon))"
    return f"Div({first}, {root}) | Mul({first}, Reciprocal({root}) | Div(1, {root}))"


def first_axis(mean: Edge, x: Edge) -> int:
    """Where the axes of a mean begin, counted from the back. They have to run to the last."""
    require(mean["keepdims"] and mean["axes"] and x.rank, "the mean drops its axes, or lists none")
    axes = sorted(axis % x.rank - x.rank for axis in np.ravel(mean["axes"]).tolist())
    require(axes == list(range(-len(axes), 0)), "the axes are not the last ones")
    return -len(axes)


def _unit_scale(x: Edge, axis: int, epsilon: Edge) -> Array:
    require(x.dtype in FUSED_TYPES, "the dtype has no fused kernel")
    require(epsilon.rank <= x.rank and epsilon.number >= 0, "epsilon is no plain number")
    sizes = shapes.all_known(x.shape[axis:])
    require(sizes and 0 < math.prod(sizes) <= 2**20, "the rows are dynamic, empty or huge")
    return np.ones(sizes or (), x.dtype)


@pattern(over_root_mean_square("centred", "centred := Sub(x, mean := ReduceMean(x, *_))"))
def layer_normalization(g: Rewriter, x: Edge, mean: Edge, spread: Edge, epsilon: Edge) -> Edge:
    axis = first_axis(mean, x)
    require(first_axis(spread, x) == axis, "the two means have different axes")
    scale = _unit_scale(x, axis, epsilon)
    return g.op.LayerNormalization(x, scale, axis=axis, epsilon=float(epsilon.number))


def _like_scale(factor: Edge, scale: Edge, norm: Edge) -> Edge | Array:
    """A factor or an addend with the shape of the scale, which is what kernels expect."""
    if factor.shape == scale.shape:
        return factor
    extra = factor.rank - scale.rank
    fits = extra > 0 and factor.shape == (1,) * extra + scale.shape
    require(fits and factor.rank <= norm.rank, "it is not shaped like the scale")
    return factor.data.reshape(factor.data.shape[extra:])


@pattern(
    "Mul(norm := LayerNormalization(x, scale), w) | Add(norm := LayerNormalization(x, scale), b)"
)
def layer_normalization_scale(
    g: Rewriter, norm: Edge, x: Edge, scale: Edge, w: Edge | None, b: Edge
) -> Edge:
    if w is None:
        return g.op.LayerNormalization(
            x, scale, _like_scale(b, scale, norm), **norm.node.attributes
        )
    require(np.all(scale.data == 1), "it has a scale already")
    return g.op.LayerNormalization(x, _like_scale(w, scale, norm), **norm.node.attributes)


@pattern(over_root_mean_square("x", "x"), name="RMSNormalization")
def rms_normalization(g: Rewriter, x: Edge, spread: Edge, epsilon: Edge) -> Edge:
    axis = first_axis(spread, x)
    scale = _unit_scale(x, axis, epsilon)
    return g.op.RMSNormalization(x, scale, axis=axis, epsilon=float(epsilon.number))


@pattern("Mul(norm := RMSNormalization(x, scale), w)", name="RMSNormalizationMul")
def rms_normalization_mul(g: Rewriter, norm: Edge, x: Edge, scale: Edge, w: Edge) -> Edge:
    require(np.all(scale.data == 1), "it has a scale already")
    return g.op.RMSNormalization(x, _like_scale(w, scale, norm), **norm.node.attributes)


def _halved_product(gate: str) -> str:
    """`x (1 + gate) / 2`, in any grouping."""
    rest = f"Add({gate}, 1)"
    return f"""Mul(Mul(x, {rest}), 0.5) | Div(Mul(x, {rest}), 2)
        | Mul(Mul(x, 0.5) | Div(x, 2), {rest}) | Mul(x, Mul({rest}, 0.5) | Div({rest}, 2))"""


_CUBIC = (
    """Add(x, Mul(Pow(x, 3) | Mul(Mul(x, x), x), 0.044715) | Mul(Mul(Mul(x, 0.044715), x), x))"""
)
ERF_GELU = _halved_product(f"Erf(Div(x, {math.sqrt(2)}) | Mul(x, {math.sqrt(0.5)}))")
TANH_GELU = _halved_product(f"Tanh(Mul({_CUBIC}, {math.sqrt(2 / math.pi)}))")


@pattern(TANH_GELU)
def gelu(g: Rewriter, x: Edge) -> Edge:
    require(x.dtype in FUSED_TYPES, "the dtype has no fused kernel")
    return g.op.Gelu(x, approximate="tanh")


@pattern(ERF_GELU)
def gelu_erf(g: Rewriter, x: Edge) -> Edge:
    require(x.dtype in FUSED_TYPES, "the dtype has no fused kernel")
    return g.op.Gelu(x)
