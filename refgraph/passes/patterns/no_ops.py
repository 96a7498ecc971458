"""Nodes that change nothing, or that compute what is there already."""

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import DType
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.rewrite import Rewriter, pattern
from refgraph.semantics import typesets
from refgraph.semantics.domains.onnx.structure.slices import FAR

PLAIN_TYPES = typesets.INTS | typesets.FLOATS | typesets.BOOL
"""A cast between any others may saturate, parse or print."""

_NEUTRAL = {"Add": -0.0, "Sub": 0.0, "Mul": 1, "Div": 1, "And": 1, "Or": 0}


@pattern("_")
def same_children(g: Rewriter) -> list[Edge | None]:
    """A common subexpression. Two random nodes are never the same, nor two effects."""
    return g.twin()


@pattern("_")
def shape_based_same_children(g: Rewriter, root: Edge) -> Edge:
    """Two ways to compute the same sizes."""
    return g.with_same_contents(root)


@pattern("Add(x, c) | Sub(x, c) | Mul(x, c) | Div(x, c) | And(x, c) | Or(x, c) | Transpose(x)")
def identity(root: Edge, x: Edge, c: Edge | None) -> Edge:
    """x * 1 and the like. The neutral addend of floats is -0.0, since -0.0 + 0.0 is 0.0."""
    if c is None:
        order = permutation(root)
        require(order == sorted(order), "axes move")
        return x
    neutral = np.array(_NEUTRAL[root.node.op]).astype(c.dtype)
    same = c.data.size and c.data.flat[0] == neutral
    require(same and c.data.tobytes() == neutral.tobytes() * c.data.size, "it is not neutral")
    require(stretches(c, x), "the constant may change the shape")
    return x


def permutation(transposed: Edge) -> list[int]:
    perm = transposed["perm"]
    order = list(reversed(range(transposed.rank)) if perm is None else perm)
    require(sorted(order) == list(range(len(order))), "it is no permutation")
    return order


@pattern("Concat(x) | Sum(x) | Pad(x, *_) | Slice(x, *_)")
def shape_based_identity(root: Edge, x: Edge) -> Edge:
    """One operand joined to nothing, no padding, or a slice of everything."""
    if root.node.op == "Pad":
        require(not any(root["pads"]), "it pads")
    if root.node.op == "Slice":
        require(set(root["steps"] or ()) <= {1}, "it has steps")
        whole = x.type.shape is not None and root.type.shape == x.shape
        require(whole or (not any(root["starts"]) and min(root["ends"], default=FAR) >= FAR))
    return x


@pattern("Dropout(x, *_)")
def dropout(root: Edge, x: Edge) -> Edge:
    """Unless it may be training, or its mask is read."""
    require(not np.any(root["training_mode"]), "it is training")
    return x


@pattern("Cast(x) | CastLike(x, like)", shared=True)
def cast(g: Rewriter, root: Edge, x: Edge, like: Edge | None) -> Edge:
    to = root["to"] if like is None else like.dtype
    require(to in PLAIN_TYPES)
    if like is not None:
        return g.op.Cast(x, to=to)
    require(x.dtype == to, "the dtype changes")
    return x


@pattern("Cast(inner := Cast(x))", shared=True)
def cast_cast(g: Rewriter, root: Edge, inner: Edge, x: Edge) -> Edge:
    require({x.dtype, inner.dtype, root.dtype} <= PLAIN_TYPES)
    require(holds_all(inner.dtype, x.dtype), "the first cast may lose something")
    return g.op.Cast(x, to=root.dtype)


def holds_all(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    (least, most), (low, high) = dtypes.bounds(wide), dtypes.bounds(narrow)
    if not least <= low <= high <= most:
        return False
    if not dtypes.is_float(wide):
        return not dtypes.is_float(narrow)
    needed = dtypes.unit_roundoff(narrow) if dtypes.is_float(narrow) else 1 / max(-low, high)
    return bool(dtypes.unit_roundoff(wide) <= needed)


@pattern("Not(Not(x))", shared=True)
def not_not(x: Edge) -> Edge:
    return x


@pattern("Reshape(x, _) | Flatten(x)")
def reshape(root: Edge, x: Edge) -> Edge:
    require(root.shape == x.shape, "the shape may change")
    return x


@pattern("Expand(x, target)")
def expand(root: Edge, x: Edge) -> Edge:
    require(root.shape == x.shape, "the shape may change")
    return x


@pattern("Concat(*parts)")
def concat_empty(g: Rewriter, root: Edge, parts: list[Edge]) -> Edge:
    filled = [part for part in parts if not dims.equal(part.shape[root["axis"]], 0)]
    require(0 < len(filled) < len(parts), "no part is empty")
    return g.op.Concat(*filled, axis=root["axis"])


@pattern("Conv(x, w, bias)")
def conv_bias_null(g: Rewriter, root: Edge, x: Edge, w: Edge, bias: Edge) -> Edge:
    """Whether a sum starts from zero or from its first term is free in every profile."""
    require(not bias.data.any(), "the bias is not zero")
    return g.op.Conv(x, w, **root.node.attributes)


@pattern("BatchNormalization(x, scale, shift, mean, variance)", late=True)
def batch_normalization(
    g: Rewriter, root: Edge, x: Edge, scale: Edge, shift: Edge, mean: Edge, variance: Edge
) -> Edge:
    """Neutral statistics leave only the shift. Even one of zeros stays, since it changes -0.0."""
    require(not root["training_mode"] and not any(root.node.outputs[1:]), "it is training")
    plain = np.all(scale.data == 1) and np.all(variance.data == 1) and not root["epsilon"]
    require(plain and not any(mean.data.tobytes()), "it is not neutral")
    require(shift.dtype == x.dtype and x.rank >= 2 and shift.shape == x.shape[1:2], "no channels")
    return g.op.Add(x, shift.data.reshape(-1, *[1] * (x.rank - 2)))
