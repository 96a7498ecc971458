"""onnxruntime's attention for decoders, with its cache, and the rotation that goes with it."""

import math
from collections.abc import Sequence
from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.microsoft.fused_attention import any_bias, check_bias, scaled_scores
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.domains.onnx.layers.heads import PACKED, SHAPES, SHARED_HEADS
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("onnxruntime's attention for decoders", MICROSOFT_DOMAIN)

PAIRS = Rule(
    "`key` comes with `value`, and `past_key` with `past_value`. `do_rotary` needs `cos` and `sin`."
)
LENGTHS = Rule(
    "`total_sequence_length` is positive. Each sample has from 1 to that many tokens, of which no"
    " more are new than there are steps, and no more are old than `past_key` holds."
)
SETTINGS = Rule(
    "`causal` is 0 or 1, `softcap` is not negative, and `local_window_size` is -1, or else positive"
    " with `causal`. `qk_output` is 1 or 2 if there is a fourth output, and otherwise 0."
)
PLAIN_CACHE = Rule(
    "The cache is neither quantised nor a sliding window, and heads are not normalised: `k_scale`,"
    " `v_scale`, `q_norm_weight` and `k_norm_weight` are omitted, `k_quant_type` and `v_quant_type`"
    " are NONE, and `kv_cache_bit_width` and `sliding_window_cache` are 0."
)
KNOWN_POSITION = Rule("Each position is at least 0, and below the length of `cos` and `sin`.")
PLAIN_ROTATION = Rule("`scale` is 1 and `is_packed_batching` is 0.")

WINDOW_EDGE = Unspecified(
    "Canonically the query's own key counts toward `local_window_size`, as in onnxruntime's kernel."
    " The window may also reach that many keys to the left of it, as its documentation says."
)
FIRST_POSITION = Unspecified(
    "If there are `total_sequence_length` steps, the positions of every sample may count up from"
    " the first element of `position_ids`, as onnxruntime's documentation says. Canonically each"
    " token has its own."
)
SPARE_ROWS = Unspecified(
    "Past a sample's tokens, the rows of the cache are canonically zero. They may also keep what"
    " `past_key` and `past_value` had there, as when the cache is updated in place."
)
PADDING_ROWS = Unspecified(
    "Canonically the steps that are padding are left out of the cache. They may also be written"
    " after the sample's tokens."
)
PADDING_RESULT = Unspecified(
    "Canonically a step that is padding attends to its sample's tokens like any other step. It may"
    " also give zeros."
)
PADDED_CHUNK = Unspecified(
    "With `query_seqlens`, the result at a step that is padding is undefined.", undefined=True
)

_REALS = typesets.of("float16 bfloat16 float32")


def _check_settings(
    unsupported: tuple[Tensor | None, ...],
    *,
    causal: int,
    k_quant_type: str,
    kv_cache_bit_width: int,
    local_window_size: int,
    qk_output: int,
    sliding_window_cache: int,
    softcap: float,
    v_quant_type: str,
    results: int,
    **_: Any,
) -> None:
    window = local_window_size == -1 or (local_window_size > 0 and causal)
    shown = qk_output in ((1, 2) if results > 3 else (0,))
    found = f"they are {causal}, {softcap}, {local_window_size} and {qk_output}"
    SETTINGS.require(causal in (0, 1) and softcap >= 0 and window and shown, found)
    asked = (*unsupported, kv_cache_bit_width, sliding_window_cache)
    plain = not any(asked) and k_quant_type == v_quant_type == "NONE"
    PLAIN_CACHE.require(plain, f"found {[*asked, k_quant_type, v_quant_type]}")


def _check_lengths(
    seqlens_k: Tensor, fresh: Tensor | None, total: Dim, steps: Dim, past: Dim
) -> None:
    LENGTHS.require(not dims.less(total, 1), f"`total_sequence_length` is {total}")
    shapes.check_range(LENGTHS, seqlens_k.data, total - 1)
    shapes.check_range(LENGTHS, fresh.data if fresh else None, steps)
    if seqlens_k.data is None or not isinstance(steps, int) or (fresh and fresh.data is None):
        return
    tokens = seqlens_k.array.astype(int).ravel() + 1
    new = fresh.array if fresh else tokens.clip(max=steps)
    shapes.check_range(LENGTHS, tokens - new, past)


def _grouped_shapes(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    q_norm_weight: Tensor | None = None,
    k_norm_weight: Tensor | None = None,
    query_seqlens: Tensor | None = None,
    *,
    do_rotary: int,
    kv_num_heads: int,
    num_heads: int,
    **settings: Any,
) -> list[Shape]:
    _check_settings((k_scale, v_scale, q_norm_weight, k_norm_weight), **settings)
    paired = bool(key) == bool(value) and bool(past_key) == bool(past_value)
    PAIRS.require(paired and (not do_rotary or (cos and sin)), "one of them is missing")
    heads.check_shared(kv_num_heads, num_heads)
    query = Tensor(query.dtype, shapes.with_rank(SHAPES, query, 3))
    count = num_heads if key else num_heads + 2 * kv_num_heads
    batch, _, steps, size = heads.unpacked_shape("query", query, count)
    for name, x in (("key", key), ("value", value)):
        shapes.fitted(SHAPES, name, x, (batch, steps, kv_num_heads * size))
    past: Dim = 0
    if past_key:
        past = shapes.fitted(SHAPES, "past_key", past_key, (batch, kv_num_heads, UNKNOWN, size))[2]
        shapes.fitted(SHAPES, "past_value", past_value, (batch, kv_num_heads, past, size))
    for x, length in ((seqlens_k, batch), (total_sequence_length, 1)):
        SHAPES.require(not dims.differ(x.size, length), f"found {x} for {length} length(s)")
    shapes.fitted(SHAPES, "query_seqlens", query_seqlens, (batch,))
    shapes.fitted(SHAPES, "head_sink", head_sink, (num_heads,))
    total = shapes.single(total_sequence_length)
    _check_lengths(seqlens_k, query_seqlens, total, steps, past)
    if do_rotary and cos:
        rows, pairs = shapes.fitted(SHAPES, "sin", sin, shapes.with_rank(SHAPES, cos, 2))
        SHAPES.require(not (dims.less(size, 2 * pairs) or pairs == 0), f"`cos` is {cos}")
        shapes.fitted(SHAPES, "position_ids", position_ids, (batch, steps))
        shapes.check_range(KNOWN_POSITION, (position_ids or seqlens_k).data, rows - 1)
    scores = (batch, num_heads, steps, total)
    check_bias(attention_bias, scores)
    cache = (batch, kv_num_heads, dims.maximum(past, total), size)
    found: list[Shape] = [(batch, steps, num_heads * size), cache, cache, scores]
    return found[: settings["results"]]


def _grouped_cost(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    """As if the cache were full. Only a run knows how many of its rows are in use."""
    return 4 * dims.product(result) * (result[1] + (shapes[3][2] if shapes[3] else 0))


def _cache(
    op: Ops, past: Term | None, new: Term, old: Term, end: Term, rows: int, keep: bool
) -> Any:
    """`rows` rows: those of `past` before `old`, then those of `new` up to `end`."""
    batch, count, _, size = new.shape
    before = op.Slice(new, [0], [0], [2]) if past is None else past
    before = op.Pad(before, [0, rows - before.shape[2]], None, [2])
    row = op.Unsqueeze(op.Range(0, rows, 1), [1])
    written = op.And(op.GreaterOrEqual(row, old), row < end)
    source = op.Expand(op.Where(written, row - old + rows, row), [batch, count, rows, size])
    cache = op.GatherElements(op.Concat(before, new, axis=2), source, axis=2)
    return cache if keep else op.Where(row < end, cache, 0)


def _weights(op: Ops, scores: Term, sink: Term | None) -> Any:
    """The Softmax of the scores, beside one more score for each head that has no value."""
    if sink is None:
        return op.Softmax(scores)
    column = op.Expand(op.Reshape(sink, [-1, 1, 1]), [*scores.shape[:3], 1])
    return op.Slice(op.Softmax(op.Concat(scores, column, axis=3)), [0], [-1], [3])


def _any(op: Ops, condition: Term) -> bool:
    return bool(op.ReduceMax(condition, keepdims=0).tolist())


@family.composite(
    "GroupQueryAttention",
    (1,),
    "T, T?, T?, T?, T?, setting(int32), setting(int32), T, T, int64, T, T, float32, float32, T, T,"
    " setting(int32) -> T, T?, T?, T?",
    types={"T": _REALS},
    rules=(SHAPES, PACKED, SHARED_HEADS, PAIRS, LENGTHS, KNOWN_POSITION, SETTINGS, PLAIN_CACHE),
    open=(WINDOW_EDGE, FIRST_POSITION, SPARE_ROWS, PADDING_ROWS, PADDING_RESULT, PADDED_CHUNK),
    infer=_grouped_shapes,
    cost=_grouped_cost,
)
def group_query_attention(
    op: Ops,
    query: Term,
    key: Term | None,
    value: Term | None,
    past_key: Term | None,
    past_value: Term | None,
    seqlens_k: Term,
    total_sequence_length: Term,
    cos: Term | None = None,
    sin: Term | None = None,
    position_ids: Term | None = None,
    attention_bias: Term | None = None,
    head_sink: Term | None = None,
    k_scale: Term | None = None,
    v_scale: Term | None = None,
    q_norm_weight: Term | None = None,
    k_norm_weight: Term | None = None,
    query_seqlens: Term | None = None,
    *,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    kv_num_heads: int,
    local_window_size: int = -1,
    num_heads: int,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    results: int,
) -> list[Term]:
    """One step of a decoder's attention: it adds the new keys and values to a cache, and lets the
    new queries attend to the cache.

    `query` and the result are [batch, steps, `num_heads` · size]. `key` and `value` are
    [batch, steps, `kv_num_heads` · size], and adjacent query heads share one of their heads. If
    they are omitted, the last axis of `query` holds the queries, the keys and the values in turn.

    **Lengths.** `seqlens_k` has an entry for each sample: its number of tokens, old and new, less
    one. `total_sequence_length` is a single number that no sample exceeds. `query_seqlens` says how
    many of each sample's tokens are new. By default that is the number of steps, or all its tokens
    if they are fewer. The new tokens are the first steps, and any further steps are padding.

    **The cache.** `past_key` and `past_value` are [batch, `kv_num_heads`, rows, size], and start
    with the old tokens. The second and third outputs hold the old tokens and then the new ones.
    They have as many rows as before, or `total_sequence_length` if that is more.

    **Rotation.** With `do_rotary`, the queries and the new keys first go through RotaryEmbedding.
    `cos` and `sin` are [positions, pairs], and the first 2 · pairs elements of each head turn.
    `rotary_interleaved` pairs neighbours. A token's position is its row in the cache, unless
    `position_ids`, which is [batch, steps], gives another.

    **Scores.** A score is the product of a query with a key, times `scale`, where 0 stands for
    1 / √size. A `softcap` c other than 0 turns a score s into c tanh(s / c). Then `attention_bias`
    is added, which is [batch or 1, heads or 1, steps, `total_sequence_length`].

    **Weights.** A query sees the tokens of its sample. With `causal` it sees none after itself, and
    with a `local_window_size` only that many of the latest. The weights are the Softmax of the
    scores that it sees, or zeros if it sees none.
    `head_sink` has one more score for each head, which takes its share of the Softmax but has no
    value. Without it, `smooth_softmax` = 1 gives each head such a score of 0.

    By `qk_output`, the fourth output holds the scores (1) or the weights (2), with 0 for each key
    that is not seen. The three epsilons belong to `q_norm_weight` and `k_norm_weight`.

    >>> q, lengths = zeros((1, 2, 1)), (array([1], int32), array(2, int32))
    >>> heads = {"num_heads": 1, "kv_num_heads": 1, "results": 1}
    >>> op.GroupQueryAttention(q, q, [[[2.0], [4.0]]], None, None, *lengths, **heads)
    [float32[1, 2, 1] [[[2.0], [3.0]]]]
    """
    if key and value:
        q = heads.unpacked(op, query, num_heads)
        k, v = (heads.unpacked(op, x, kv_num_heads) for x in (key, value))
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = op.Split(heads.unpacked(op, query, sum(counts)), counts, axis=1, results=3)
    batch, _, steps, _ = q.shape
    total = op.Reshape(total_sequence_length, []).tolist()
    rows = max(total, past_key.shape[2] if past_key else 0)

    def per_sample(x: Term) -> Any:
        return op.Reshape(op.Cast(x, to=dtypes.INT64), [-1, 1, 1, 1])

    tokens = per_sample(seqlens_k) + 1
    old = tokens - (per_sample(query_seqlens) if query_seqlens else op.Min(tokens, steps))
    place = old + op.Unsqueeze(op.Range(0, steps, 1), [1])
    padding = op.GreaterOrEqual(place, tokens)

    def departs(question: Unspecified, where: Term) -> bool:
        return _any(op, where) and op.choose.either(question, False, True)

    if do_rotary and cos:
        positions = position_ids or op.Reshape(op.Min(place, cos.shape[0] - 1), [batch, steps])
        if position_ids and steps == total:
            counted = op.Slice(position_ids, [0, 0], [1, 1]) + op.Range(0, steps, 1)
            if departs(FIRST_POSITION, op.Not(op.Equal(counted, position_ids))):
                positions = op.Min(counted, cos.shape[0] - 1)
        turn = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * cos.shape[1]}
        q, k = (op.RotaryEmbedding(x, cos, sin, positions, **turn) for x in (q, k))

    end = old + steps if departs(PADDING_ROWS, padding) else tokens
    keep = past_key is not None and departs(SPARE_ROWS, end < past_key.shape[2])
    cache = [_cache(op, *pair, old, end, rows, keep) for pair in ((past_key, k), (past_value, v))]

    column = op.Range(0, total, 1)
    seen = column < (op.Min(place + 1, tokens) if causal else tokens)
    if local_window_size > 0:
        distance = place - column
        wider = departs(WINDOW_EDGE, op.Equal(distance, local_window_size))
        seen = op.And(seen, distance < local_window_size + wider)

    # Whatever the spare rows hold must not reach the result, not even as NaN times zero.
    used = op.Unsqueeze(column, [1]) < tokens
    k, v = (op.Where(used, op.Slice(x, [0], [total], [2]), 0) for x in cache)
    scores = scaled_scores(op, q, heads.shared(op, k, num_heads), scale)
    if softcap:
        scores = softcap * op.Tanh(scores / softcap)
    if attention_bias:
        scores = scores + attention_bias
    sink = head_sink or (op.constant(0, q.dtype) if smooth_softmax == 1 else None)
    weights = _weights(op, op.Where(seen, scores, -math.inf), sink)
    weights = op.Where(op.ReduceMax(seen, [-1]), weights, 0)
    if departs(PADDING_RESULT, padding):
        weights = op.Where(padding, 0, weights)
    y = heads.packed(op, weights @ heads.shared(op, v, num_heads))
    if query_seqlens and y.value.data is not None:
        unused = op.Expand(op.Squeeze(padding, [1]), y.shape)
        op.choose.undefined(PADDED_CHUNK, y.value.data, unused.value.array)
    return [y, *cache, op.Where(seen, scores, 0) if qk_output == 1 else weights][:results]


def _rotated_shape(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int,
    is_packed_batching: int,
    num_heads: int,
    rotary_embedding_dim: int,
    scale: float,
) -> Shape:
    found = f"they are {scale} and {is_packed_batching}"
    PLAIN_ROTATION.require(scale == 1 and not is_packed_batching, found)
    rows, pairs = shapes.fitted(SHAPES, "sin", sin, shapes.with_rank(SHAPES, cos, 2))
    if x.shape is None:
        return None
    SHAPES.require(x.rank in (3, 4) and pairs != 0, f"`x` is {x}, and `cos` is {cos}")
    batch, steps, size = x.shape[0], x.shape[-2], x.shape[-1]
    if x.rank == 3 and (num_heads or rotary_embedding_dim):
        size = heads.unpacked_shape("x", x, num_heads)[3]
    elif x.rank == 3:
        PACKED.require(not dims.differ(size % (2 * pairs), 0), f"`x` is {x}, and `cos` is {cos}")
        size = 2 * pairs
    turned = rotary_embedding_dim or size
    fits = not (dims.differ(turned, 2 * pairs) or dims.less(size, turned))
    SHAPES.require(fits, f"{turned} of {size} elements turn, and `cos` is {cos}")
    if position_ids.rank in (0, 1):
        SHAPES.require(not dims.differ(position_ids.size, 1), f"`position_ids` is {position_ids}")
        rows -= steps - 1
    elif position_ids.rank:
        shapes.fitted(SHAPES, "position_ids", position_ids, (batch, steps))
    shapes.check_range(KNOWN_POSITION, position_ids.data, rows - 1)
    return x.shape


@family.composite(
    "RotaryEmbedding",
    (1,),
    "T, int64, T, T -> T",
    types={"T": _REALS},
    rules=(SHAPES, PACKED, KNOWN_POSITION, PLAIN_ROTATION),
    infer=_rotated_shape,
    namesake=True,
)
def rotary_embedding(
    op: Ops,
    x: Term,
    position_ids: Term,
    cos: Term,
    sin: Term,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Any:
    """The standard RotaryEmbedding, with its inputs in another order. `x` is
    [batch, heads, steps, size], or packed as [batch, steps, `num_heads` · size]. `cos` and `sin`
    are [positions, pairs]. `position_ids` is [batch, steps], or else a single number: the position
    of every sample's first step, from which the others count up.

    Only the first `rotary_embedding_dim` elements of a head turn, or all if that is 0. Their first
    half is paired with the second, or neighbours are if `interleaved`. If all turn, `num_heads` may
    be 0, since `cos` shows the size of a head.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1, 1, 2] x, int64[1] at, float[2, 1] cos, float[2, 1] sin) => (y) {
    ...   y = com.microsoft.RotaryEmbedding(x, at, cos, sin) }''',
    ... x=[[[1, 2]]], at=[1], cos=[[1], [0]], sin=[[0], [1]])
    [float32[1, 1, 2] [[[-2.0, 1.0]]]]
    """
    if position_ids.rank < 2:
        position_ids = op.Unsqueeze(position_ids + op.Range(0, x.shape[-2], 1), [0])
    return op.RotaryEmbedding(
        *(x, cos, sin, position_ids),
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )


@family.recipe("GroupQueryAttention")
def _prompt_or_step(s: Any) -> None:
    shared, old, steps = s.integer(1, 2), s.choice([0, 2, 3]), s.choice([1, 2, 3])
    # onnxruntime wants heads of a multiple of 16 to rotate, and several new tokens after old ones
    # in one sample only.
    rotary, batch = s.chance(0.4), 1 if old and steps > 1 else s.integer(1, 2)
    count, size, total = shared * s.integer(1, 2), 16 if rotary else 8, old + steps
    packed = s.chance(0.2)
    q = s.shaped(batch, steps, (count + 2 * shared * packed) * size)

    def two(wanted: object, *shape: int) -> list[Any]:
        return [draw.reals(s, q.dtype, *shape) if wanted else None for _ in range(2)]

    new, past = two(not packed, batch, steps, shared * size), two(old, batch, shared, old, size)
    cos, sin = two(rotary, total, size // 2)
    s.emit(
        *(q, *new, *past),
        seqlens_k=[total - 1] * batch,
        total_sequence_length=total,
        cos=cos,
        sin=sin,
        attention_bias=any_bias(s, q.dtype, batch, count, steps, total),
        head_sink=draw.reals(s, q.dtype, count) if s.chance(0.2) else None,
        do_rotary=int(rotary),
        rotary_interleaved=s.integer(0, int(rotary)),
        local_window_size=s.choice([-1, -1, 2]),
        num_heads=count,
        kv_num_heads=shared,
        scale=s.maybe(0.5),
        results=3,
    )


@family.recipe("RotaryEmbedding")
def _heads_and_positions(s: Any) -> None:
    batch, count, steps, half = (s.integer(1, 3) for _ in range(4))
    shape = s.choice([(batch, count, steps, 2 * half), (batch, steps, count * 2 * half)])
    x, pairs = s.shaped(*shape), s.integer(1, half)
    positions = s.within(dtypes.INT64, s.choice([(batch, steps), (1,)]), 0, 2)
    cos, sin = (draw.reals(s, x.dtype, steps + 2, pairs) for _ in range(2))
    part = {"num_heads": count, "rotary_embedding_dim": 2 * pairs} if pairs < half else {}
    s.emit(x, positions, cos, sin, **part)
