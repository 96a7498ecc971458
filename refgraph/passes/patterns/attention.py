"""Scaled dot-product attention, and then its grouped heads, its cache and its causal mask."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refgraph.ir import dims
from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns import masks
from refgraph.passes.patterns.heads import before_split, count_heads, packed_shape, repeated
from refgraph.passes.patterns.layers import FUSED_TYPES
from refgraph.passes.patterns.matrices import as_alpha, factor_of
from refgraph.passes.rewrite import Pattern, Rewriter, pattern

FIRST_OPSET = 23

_KEYS = "(also := Mul(keys, d) | Div(keys, d))"
_PRODUCT = f"""(
    (scaled := Mul(MatMul(q, keys), c) | Div(MatMul(q, keys), c))
    | MatMul(scaled := Mul(q, c) | Div(q, c), {_KEYS} | keys)
    | MatMul(q, {_KEYS} | keys)
)"""
_SCORES = f"""(scores :=
    Mul(Tanh(inner := Div({_PRODUCT}, under) | Mul({_PRODUCT}, under)), cap) | {_PRODUCT}
)"""
_WEIGHTS = f"weights := Softmax(Add({_SCORES}, mask) | {_SCORES})"


class Attended(NamedTuple):
    q: Edge
    """[batch, heads, steps, size], as are `k` and `v`, which may have one head for all."""
    k: Edge
    v: Edge
    bias: Edge | None
    """It has a row for each query and a column for each key."""
    scale: float
    softcap: float | None


def attention_pattern(name: str, fuse: Callable[[Rewriter, Attended], Edge]) -> Pattern:
    @pattern(
        f"MatMul(({_WEIGHTS}) | (guard := Where(IsNaN({_WEIGHTS}), 0, weights)), v)", name=name
    )
    def replace(
        g: Rewriter,
        weights: Edge,
        guard: Edge | None,
        scores: Edge,
        q: Edge,
        keys: Edge,
        v: Edge,
        mask: Edge | None,
        scaled: Edge | None,
        c: Edge,
        also: Edge | None,
        d: Edge,
        inner: Edge | None,
        under: Edge,
        cap: Edge,
    ) -> Edge:
        require(q.dtype in FUSED_TYPES, "there is no such kernel")
        require(q.rank == keys.rank == v.rank == 4, "these are no heads")
        require(weights["axis"] in (-1, 3), "the weights are not over the keys")
        batch, heads = q.shape[:2]
        alike = keys.shape[:2] == v.shape[:2] and v.shape[:2] in ((batch, heads), (batch, 1))
        require(alike, "batches or heads may broadcast")
        require(dims.at_least(heads, 1), "Attention fails if there are no heads")
        factor = (factor_of(scaled, c) if scaled else 1) * (factor_of(also, d) if also else 1)
        require(0 < factor <= 1, "the scale may overflow an operand")
        softcap = None
        if inner:
            softcap = as_alpha(factor_of(scores, cap), q.dtype)
            factor *= factor_of(inner, under) * softcap
            require(softcap > 0 and 0 < factor <= 1, "the cap changes a sign, or may overflow")
        k = g.op.Transpose(keys, perm=[0, 1, 3, 2])
        bias = mask and _as_bias(g, mask, scores, q, v)
        y = fuse(g, Attended(q, k, v, bias, as_alpha(factor, q.dtype), softcap))
        if not guard:
            return y
        source, _ = repeated(g, v, 1) or (v, 1)
        return _guarded(g, y, source, heads)

    return replace


def _guarded(g: Rewriter, y: Edge, v: Edge, heads: dims.Dim) -> Edge:
    """PyTorch sets a row of weights that is NaN to zero. Its result is then zeros times the values:
    0, but NaN in a column of `v` that is not finite. `y` and `v` may each be packed."""
    blank = g.op.ReduceSum(g.op.Mul(v, 0), axes=[v.rank - 2])
    width, shared = (y.shape[2], v.shape[2]) if v.rank == 3 else (heads, v.shape[1])
    if width != shared:
        require(isinstance(width, int) and isinstance(shared, int), "the heads are dynamic")
        assert isinstance(width, int) and isinstance(shared, int) and isinstance(heads, int)
        places = np.arange(shared).reshape(-1, width // heads).repeat(width // shared, 0)
        blank = g.op.Gather(blank, places.ravel(), axis=2 if v.rank == 3 else 1)
    if y.rank < v.rank:
        require(isinstance(y.shape[2], int), "the heads are dynamic")
        blank = g.op.Reshape(blank, [0, 1, y.shape[2]])
    return g.op.Where(g.op.IsNaN(y), blank, y)


def _as_bias(g: Rewriter, mask: Edge, scores: Edge, q: Edge, v: Edge) -> Edge:
    # The product with `v` fails unless the mask leaves the number of keys as it is.
    pairs = list(zip(reversed(mask.shape), reversed(scores.shape), strict=False))
    fits = mask.rank <= 4 and all(a in (1, b) for a, b in pairs[1:])
    sure = stretches(mask, scores) or (fits and scores.shape[3] == v.shape[2])
    require(mask.rank and sure, "the mask may change the shape")
    mask = masks.without_blind_rows(g, mask)
    if mask.shape[-2:] == scores.shape[-2:]:
        return mask
    # Kernels want a row for each query, and read a last size of 1 as a short mask.
    return g.op.Expand(mask, g.op.Concat(_steps(g, q), _steps(g, v), axis=0))


def _steps(g: Rewriter, x: Edge) -> Edge:
    """Read from before the heads are repeated and the cache is joined, since those nodes go."""
    x, _ = repeated(g, x, 1) or (x, 1)
    parts = _cache_parts(g, x) or [x]
    sizes = [g.op.Shape(part, start=2, end=3) for part in parts]
    return g.op.Add(*sizes) if len(sizes) > 1 else sizes[0]


def _cache_parts(g: Rewriter, x: Edge) -> list[Edge]:
    parts = g.operands(x, "Concat")
    return parts if len(parts) == 2 and x["axis"] in (2, -2) else []


def _standard(g: Rewriter, one: Attended) -> Edge:
    require(g.opset >= FIRST_OPSET, "the opset has no Attention")
    return g.op.Attention(one.q, one.k, one.v, one.bias, scale=one.scale, softcap=one.softcap)


attention = attention_pattern("Attention", _standard)


@pattern("Attention(q, k, v, *rest)", name="AttentionGQA")
def attention_gqa(g: Rewriter, root: Edge, q: Edge, k: Edge, v: Edge, rest: list[Edge]) -> Edge:
    """Adjacent query heads can share a head of the keys and values, which then needs no copies."""
    require(q.rank == 4 and len(rest) <= 1, "it is packed, or has a cache")
    keys, values = repeated(g, k, 1), repeated(g, v, 1)
    require(keys and values and keys[1] == values[1], "the heads are not repeated alike")
    assert keys and values
    settings = {**root.node.attributes, "q_num_heads": None, "kv_num_heads": None}
    return g.op.Attention(q, keys[0], values[0], *rest, **settings)


@pattern("Attention(q, k := Concat(*_), v := Concat(*_), *mask)", takes_over=True)
def attention_cache(g: Rewriter, root: Edge, q: Edge, k: Edge, v: Edge, mask: list[Edge]) -> Edge:
    """Attention joins the past keys and values to the new ones, and gives the result."""
    require(q.rank == 4 and len(mask) <= 1, "it is packed, or has a cache")
    require(not _uses_positions(root), "a cache would move the queries")
    keys, values = _cache_parts(g, k), _cache_parts(g, v)
    require(keys and values and k.name != v.name, "they are not joined along the steps")
    require(keys[0].shape[2] == values[0].shape[2], "the two caches may differ in length")
    operands = (q, keys[1], values[1], mask[0] if mask else None, keys[0], values[0])
    y, all_keys, all_values = g.outputs(3, "Attention", *operands, **root.node.attributes)
    g.take_over(k, all_keys)
    g.take_over(v, all_values)
    return y


def _uses_positions(attended: Edge) -> bool:
    windows = (attended[f"{side}_window_size"] for side in ("left", "right"))
    return bool(attended["is_causal"]) or any(size not in (None, -1) for size in windows)


@pattern("Attention(q, k, v, mask, *past)")
def attention_causal(
    g: Rewriter, root: Edge, q: Edge, k: Edge, v: Edge, mask: Edge, past: list[Edge]
) -> list[Edge]:
    """A mask that hides just the keys after each query, whose first stands after the cache."""
    require(len(past) in (0, 2) and len(root.node.outputs) <= 3, "it has counts, or shows scores")
    steps, before = q.shape[-2], past[0].shape[2] if past else 0
    require(k.shape[-2] == steps, "kernels disagree on where fewer queries stand")
    require(mask.shape[-2:] == (steps, before + steps), "the mask is short, or broadcasts")
    require(masks.causal_offset(g, mask) == before, "it is not the causal mask")
    settings = {**root.node.attributes, "is_causal": 1}
    return g.outputs(len(root.node.outputs), "Attention", q, k, v, None, *past, **settings)


_CORE = "core := Attention(q, k, v, *rest)"
_BLANK = "(total := ReduceSum(Mul(values, 0), _, keepdims=1))"
_GUARDED = f"Where(IsNaN({_CORE}), (spread := Gather({_BLANK}, places, axis=1)) | {_BLANK}, core)"


@pattern(f"Reshape(Transpose(({_CORE}) | {_GUARDED}, perm=[0, 2, 1, 3]), _)", takes_over=True)
def attention_heads(
    g: Rewriter,
    root: Edge,
    core: Edge,
    q: Edge,
    k: Edge,
    v: Edge,
    rest: list[Edge],
    values: Edge | None,
    total: Edge,
    spread: Edge | None,
    places: Edge,
) -> Edge:
    """Attention can split its operands into heads, and join the result, by itself."""
    heads, shared = count_heads(q), count_heads(k)
    require(root.shape == packed_shape(core), "the heads are not joined")
    packed = [before_split(g, x) for x in (q, k, v)]
    settings = {**core.node.attributes, "q_num_heads": heads, "kv_num_heads": shared}
    y, *others = g.outputs(len(core.node.outputs), "Attention", *packed, *rest, **settings)
    renamed = {v.name: packed[2]}
    for old, new in zip(core.results[1:], others, strict=True):
        if old:
            g.take_over(old, new)
            renamed[old.name] = new
    if values is None:
        return y
    order = places.data.tolist() if spread else list(range(shared))
    plain = total["axes"] == (2,) and order == np.arange(shared).repeat(heads // shared).tolist()
    own = values.name in core.node.outputs[2:3] or (values.name == v.name and len(rest) <= 1)
    require(plain and own, "it is not the guard against NaN")
    return _guarded(g, y, renamed[values.name], heads)
