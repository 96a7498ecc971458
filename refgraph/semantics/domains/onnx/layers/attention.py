"""Softmax attention, and the rotation that tells it where each token stands."""

import math
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dims
from refgraph.ir.dtypes import DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets, upgrades
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.domains.onnx.layers.heads import PACKED, SHAPES, SHARED_HEADS
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Attention")

ONE_CACHE = Rule("`past_key` and `past_value` come together, and never with `nonpad_kv_seqlen`.")
KEY_COUNTS = Rule("Each entry of `nonpad_kv_seqlen` is between 0 and the number of keys.")
SETTINGS = Rule(
    "`qk_matmul_output_mode` is in [0, 3], a window size is at least -1, and `softmax_precision` is"
    " float16, bfloat16, float32 or float64."
)
ROTATED_SIZE = Rule("The number of rotated elements is even, and between 0 and the size of a head.")

ONE_COLUMN = Unspecified(
    "A mask whose last size is 1 is both short and able to broadcast. Canonically it is short, and"
    " hides every key but the first; it may also be broadcast.",
    answers=("the mask is short", "the mask is broadcast"),
)

_TYPES = {
    "T": typesets.FLOATS,
    "V": typesets.FLOATS,
    "M": typesets.FLOATS | typesets.INTS | typesets.BOOL,
}
_RULES = (SHAPES, PACKED, SHARED_HEADS, shapes.STRETCHES, ONE_CACHE, SETTINGS)


def _check_settings(
    *,
    qk_matmul_output_mode: int,
    softmax_precision: DType | None,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **_: Any,
) -> None:
    SETTINGS.require(0 <= qk_matmul_output_mode <= 3, f"the mode is {qk_matmul_output_mode}")
    narrowest = min(left_window_size, right_window_size)
    SETTINGS.require(narrowest >= -1, f"a window size is {narrowest}")
    if softmax_precision is not None and softmax_precision not in typesets.FLOATS:
        SETTINGS.fail(f"the precision is {dtypes.name_of(softmax_precision)}")


def _attention_types(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    nonpad_kv_seqlen: Tensor | None = None,
    *,
    q_num_heads: int | None,
    kv_num_heads: int | None,
    **settings: Any,
) -> list[Shape]:
    _check_settings(**settings)
    ONE_CACHE.require(bool(past_key) == bool(past_value), "only one of the two is given")
    ONE_CACHE.require(not (past_key and nonpad_kv_seqlen), "all three are given")
    ranks = {x.rank for x in (q, k, v)} - {None}
    SHAPES.require(len(ranks) <= 1, f"`q`, `k` and `v` are {q}, {k} and {v}")

    def fitted(name: str, x: Tensor, expected: Dims) -> Dims:
        shape = heads.unpacked_shape(name, x, kv_num_heads)
        return shapes.fitted(SHAPES, name, Tensor(x.dtype, shape), expected)

    batch, q_heads, queries, size = heads.unpacked_shape("q", q, q_num_heads)
    _, kv_heads, keys, _ = fitted("k", k, (batch, UNKNOWN, UNKNOWN, size))
    v_size = fitted("v", v, (batch, kv_heads, keys, UNKNOWN))[3]
    heads.check_shared(kv_heads, q_heads)
    if past_key:
        past = shapes.fitted(SHAPES, "past_key", past_key, (batch, kv_heads, UNKNOWN, size))[2]
        shapes.fitted(SHAPES, "past_value", past_value, (batch, kv_heads, past, v_size))
        keys += past
    shapes.fitted(SHAPES, "nonpad_kv_seqlen", nonpad_kv_seqlen, (batch,))
    shapes.check_range(KEY_COUNTS, nonpad_kv_seqlen.data if nonpad_kv_seqlen else None, keys)
    if mask and mask.shape:
        covered = keys if dims.less(keys, mask.shape[-1]) else UNKNOWN
        shapes.check_stretches(mask, (batch, q_heads, queries, covered))
    y = {3: (batch, queries, q_heads * v_size), 4: (batch, q_heads, queries, v_size)}
    return [
        y[ranks.pop() or 0] if ranks else None,
        (batch, kv_heads, keys, size),
        (batch, kv_heads, keys, v_size),
        (batch, q_heads, queries, keys),
    ]


def _mask_bias(op: Ops, mask: Term | None, keys: int, dtype: DType) -> Any:
    """What `mask` adds to the scores."""
    if mask is None:
        return op.constant(0, dtype)
    if mask.dtype == dtypes.BOOL:
        bias = op.Where(mask, op.constant(0, dtype), -math.inf)
    else:
        bias = mask.computed_as(dtype)
    covered = mask.shape[-1] if mask.rank else keys
    if covered >= keys or (covered == 1 and op.choose.either(ONE_COLUMN, False, True)):
        return bias
    return op.Pad(bias, [0, keys - covered], -math.inf, [-1])


def _hidden_keys(
    op: Ops, queries: int, keys: int, past: int, counts: Term | None, left: int, right: int
) -> list[Term]:
    """For each reason to hide a key from a query, where it applies."""
    key, query = op.constant(np.arange(keys)), op.constant(past + np.arange(queries)[:, None])
    hidden = []
    if counts is not None:
        counts = op.Unsqueeze(counts, [1, 2, 3])
        query = query + counts - queries
        hidden.append(op.GreaterOrEqual(key, counts))
    if left >= 0:
        hidden.append(query - key > left)
    if right >= 0:
        hidden.append(key - query > right)
    return hidden


@family.composite(
    "Attention",
    (24, 25),
    "T, T, V, M, T, V, int64 -> T, T?, V?, T?",
    types=_TYPES,
    added={"left_window_size": 25, "right_window_size": 25},
    rules=(*_RULES, KEY_COUNTS),
    open=(ONE_COLUMN,),
    infer=_attention_types,
    cost=costs.attention,
    upgrade=upgrades.attention,
)
def attention(
    op: Ops,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    nonpad_kv_seqlen: Term | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> list[Term]:
    """For each query, the mean of the values, weighted by the Softmax of the query's scores. A
    score is the product of the query with a key. It is scaled, then capped, and then a bias is
    added.

    `q`, `k` and `v` are all [batch, heads, steps, size], or all *packed* as
    [batch, steps, heads · size]. If there are fewer key heads than query heads, adjacent query
    heads share one.

    The bias is -inf for a hidden key, plus `mask` if that holds numbers. A query whose keys are all
    hidden gives zeros. Causality and windows depend on where a query stands: the first query stands
    just after the past keys. With `nonpad_kv_seqlen`, the last query stands at the last key that
    counts.

    Takes:
        q: The queries.
        k: The keys.
        v: The values, one for each key.
        mask: Numbers to add to the scores, or truth values that hide a key where they are false. It
            broadcasts to the scores, but its last axis may be short, which hides the later keys.
        past_key: Keys that go before `k`. They are never packed.
        past_value: Values that go before `v`. They are never packed.
        nonpad_kv_seqlen: For each sample, how many keys count. The later ones are hidden.
        is_causal: If 1, the keys after a query are hidden.
        kv_num_heads: The number of heads in a packed `k` and `v`.
        left_window_size: Keys more than this far before a query are hidden. -1 sets no bound.
        q_num_heads: The number of heads in a packed `q`.
        qk_matmul_output_mode: What the last result holds: the scores when scaled (0), capped (1) or
            biased (2), or the weights (3).
        right_window_size: Keys more than this far after a query are hidden. -1 sets no bound.
        scale: The factor for the scores. By default it is 1 / √(the size of a query).
        softcap: A cap c other than 0 turns a score s into c tanh(s / c).
        softmax_precision: The dtype that sets the Softmax's accuracy. By default it is that of `q`.
    Gives:
        [batch, queries, q_heads * v_size] if packed else [batch, q_heads, queries, v_size]
        [batch, kv_heads, keys, k_size]: The past keys and `k`, joined.
        [batch, kv_heads, keys, v_size]: The past values and `v`, joined.
        [batch, q_heads, queries, keys]: The scores or the weights.
    Where:
        packed = q.ndim == 3
        batch, queries = q.shape[0], q.shape[-2]
        q_heads, kv_heads = (q_num_heads, kv_num_heads) if packed else (q.shape[1], k.shape[1])
        k_size, v_size = (one.shape[-1] // (kv_heads if packed else 1) for one in (k, v))
        keys = k.shape[-2] + (0 if past_key is None else past_key.shape[2])

    >>> op.Attention(zeros((1, 1, 2, 1)), zeros((1, 1, 2, 1)), [[[[2.0], [4.0]]]], is_causal=1)[0]
    float32[1, 1, 2, 1] [[[[2.0], [3.0]]]]
    """
    is_packed, q = q.rank == 3, heads.unpacked(op, q, q_num_heads)
    k, v = (heads.unpacked(op, x, kv_num_heads) for x in (k, v))
    if past_key and past_value:
        k, v = op.Concat(past_key, k, axis=2), op.Concat(past_value, v, axis=2)
    _, q_heads, queries, size = q.shape
    keys, past = k.shape[2], past_key.shape[2] if past_key else 0

    bias = _mask_bias(op, mask, keys, q.dtype)
    window = left_window_size, 0 if is_causal else right_window_size
    for hidden in _hidden_keys(op, queries, keys, past, nonpad_kv_seqlen, *window):
        bias = bias + op.Where(hidden, -math.inf, op.constant(0, q.dtype))
    blind = op.Equal(op.ReduceMax(bias, [-1]) if bias.rank else bias, -math.inf)

    factor = heads.default_scale(size) if scale is None else scale
    # Half of it goes to each side, against overflow. As an attribute it is only a float32.
    root = op.Sqrt(op.constant(abs(factor), dtypes.FLOAT32)).computed_as(q.dtype)
    signed = -root if factor < 0 else root
    scores = (q * signed) @ transposed(op, heads.shared(op, k * root, q_heads))
    capped = softcap * op.Tanh(scores / softcap) if softcap else scores
    biased = capped + bias
    weights = op.Softmax(biased.computed_as(softmax_precision or q.dtype)).computed_as(q.dtype)
    weights = op.Where(blind, 0, weights)
    y = op.Where(blind, 0, weights @ heads.shared(op, v, q_heads).computed_as(q.dtype))
    shown = (scores, capped, biased, weights)[qk_matmul_output_mode]
    return [heads.packed(op, y) if is_packed else y, k, v, shown]


def _full_mask_types(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *past: Tensor, **attributes: Any
) -> list[Shape]:
    types = _attention_types(q, k, v, None, *past, **attributes)
    shapes.check_stretches(mask, types[3])
    return types


@family.composite(
    "Attention", (23,), "T, T, V, M, T, V -> T, T?, V?, T?", rules=_RULES, infer=_full_mask_types
)
def attention_23(
    op: Ops,
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> Any:
    """`mask` is never short: it has to broadcast to the shape of the scores.

    >>> op.Attention(zeros((1, 1, 1, 1)), zeros((1, 1, 2, 1)), [[[[2.0], [4.0]]]], [[True]])[0]
    float32[1, 1, 1, 1] [[[[3.0]]]]
    """
    keys = k.shape[-2] + (past_key.shape[2] if past_key else 0)
    return op.Attention(
        *(q, k, v, mask and op.Expand(mask, [keys]), past_key, past_value),
        is_causal=is_causal,
        kv_num_heads=kv_num_heads,
        q_num_heads=q_num_heads,
        qk_matmul_output_mode=qk_matmul_output_mode,
        scale=scale,
        softcap=softcap,
        softmax_precision=softmax_precision,
    )


def _rotated_shape(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    position_ids: Tensor | None = None,
    *,
    interleaved: int,
    num_heads: int | None,
    rotary_embedding_dim: int,
) -> Shape:
    batch, _, steps, size = heads.unpacked_shape("x", x, None if x.rank == 4 else num_heads)
    turned = rotary_embedding_dim or size
    wrong = dims.differ(turned % 2, 0) or dims.less(turned, 0) or dims.less(size, turned)
    ROTATED_SIZE.require(not wrong, f"it is {turned}, for heads of size {size}")
    table = (*shapes.unknown(1 if position_ids else 2), turned // 2)
    table = shapes.fitted(SHAPES, "sin", sin, shapes.fitted(SHAPES, "cos", cos, table))
    if position_ids:
        shapes.with_rank(SHAPES, position_ids, 2)
        shapes.check_stretches(position_ids, (batch, steps))
        shapes.check_indices(position_ids.data, table[0])
    else:
        shapes.check_stretches(Tensor(cos.dtype, table), (batch, steps, table[2]))
    return x.shape


@family.composite(
    "RotaryEmbedding",
    (23,),
    "T, T, T, int64 -> T",
    types={"T": typesets.of("float16 bfloat16 float32")},
    rules=(SHAPES, PACKED, ROTATED_SIZE, shapes.STRETCHES, shapes.INDEX),
    infer=_rotated_shape,
)
def rotary_embedding(
    op: Ops,
    x: Term,
    cos: Term,
    sin: Term,
    position_ids: Term | None = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Any:
    """Rotates pairs of elements in each head: (a, b) becomes (a cos - b sin, a sin + b cos).

    Takes:
        x: The heads, as [batch, heads, steps, size], or packed as [batch, steps, heads · size].
        cos, sin: The cosine and the sine of each pair's angle, as [batch, steps, pairs]. With
            `position_ids` they are tables, [positions, pairs].
        position_ids: The row of the tables for each token, as [batch, steps].
        interleaved: If 1, neighbours form a pair. If 0, the first half is paired with the second.
        num_heads: The number of heads in a packed `x`.
        rotary_embedding_dim: How many leading elements of a head are rotated, or 0 for all.
    Gives:
        x.shape

    >>> op.RotaryEmbedding([[[[1.0, 2.0, 3.0, 4.0]]]], [[[0.0, 1.0]]], [[[1.0, 0.0]]])
    float32[1, 1, 1, 4] [[[[-3.0, 2.0, 1.0, 4.0]]]]
    """
    is_packed, x = x.rank == 3, heads.unpacked(op, x, num_heads)
    if position_ids:
        cos, sin = op.Gather(cos, position_ids), op.Gather(sin, position_ids)
    cos, sin = op.Unsqueeze(cos, [1]), op.Unsqueeze(sin, [1])
    turned = np.arange(rotary_embedding_dim or x.shape[3])
    first, second = (turned[::2], turned[1::2]) if interleaved else np.split(turned, 2)
    rest = np.arange(len(turned), x.shape[3])
    a, b, kept = (op.Gather(x, places, axis=3) for places in (first, second, rest))
    y = op.Concat(a * cos - b * sin, a * sin + b * cos, kept, axis=3)
    y = op.Gather(y, np.argsort(np.concatenate([first, second, rest])), axis=3)
    return heads.packed(op, y) if is_packed else y
