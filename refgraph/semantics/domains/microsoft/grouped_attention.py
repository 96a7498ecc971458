"""onnxruntime's attention for decoders, with its cache."""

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
from refgraph.semantics.domains.microsoft import draw, kv_cache
from refgraph.semantics.domains.microsoft.fused_attention import any_bias, check_bias, scaled_scores
from refgraph.semantics.domains.microsoft.rotations import KNOWN_POSITION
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
    " more are new than there are steps, and no more are old than `past_key` holds,"
    " unless that is a sliding window."
)
SETTINGS = Rule(
    "`causal` is 0 or 1, `softcap` is not negative, and `local_window_size` is -1, or else positive"
    " with `causal`. `qk_output` is 1 or 2 if there is a fourth output, and otherwise 0."
)
PLAIN_HEADS = Rule("`q_norm_weight` and `k_norm_weight`, which only GPU kernels take, are omitted.")
SLIDING_CACHE = Rule(
    "With `sliding_window_cache`, `local_window_size` is positive, `past_key` has at least that"
    " many rows, and `qk_output` is 0."
)
QUANTISED_CACHE = Rule(
    "`k_quant_type` and `v_quant_type` are the same. If they are NONE, the scales are omitted,"
    " `kv_cache_bit_width` is 0, and the cache has the type of `query`. Otherwise they are"
    " PER_TENSOR or PER_CHANNEL, both scales are given, and `past_key` is int8 for 8 bits or uint8"
    " for 4."
)

WINDOW_EDGE = Unspecified(
    "Canonically the query's own key counts toward `local_window_size`, as in onnxruntime's kernel."
    " The window may also reach that many keys to the left of it, as its documentation says.",
    answers=("the query's own key counts", "one key more"),
)
FIRST_POSITION = Unspecified(
    "If there are `total_sequence_length` steps, the positions of every sample may count up from"
    " the first element of `position_ids`, as onnxruntime's documentation says. Canonically each"
    " token has its own.",
    answers=("each token's own position", "counted up from the first"),
)
SPARE_ROWS = Unspecified(
    "Past a sample's tokens, the rows of the cache are canonically zero. They may also keep what"
    " `past_key` and `past_value` had there, as when the cache is updated in place.",
    answers=("zeros", "what the past had"),
)
PADDING_ROWS = Unspecified(
    "Canonically the steps that are padding are left out of the cache. They may also be written"
    " after the sample's tokens.",
    answers=("padding is left out of the cache", "it is written"),
)
PADDING_RESULT = Unspecified(
    "Canonically a step that is padding attends to its sample's tokens like any other step. It may"
    " also give zeros.",
    answers=("padding attends like any step", "it gives zeros"),
)
PADDED_CHUNK = Unspecified(
    "With `query_seqlens`, the result at a step that is padding is undefined.", undefined=True
)
VACANT_ROWS = Unspecified(
    "With `sliding_window_cache`, the rows past a sample's tokens are undefined.", undefined=True
)
FRESH_KEYS = Unspecified(
    "Canonically the queries attend to what a quantised cache holds. In a sample with no old tokens"
    " they may also attend to the new keys and values as they were before, as onnxruntime's"
    " documentation says of its GPU kernel.",
    answers=("the quantised keys and values", "those from before quantising"),
)

_CODES = {8: dtypes.INT8, 4: dtypes.UINT8}
_REALS = typesets.of("float16 bfloat16 float32")


def _check_settings(
    *, causal: int, local_window_size: int, qk_output: int, softcap: float, results: int, **_: Any
) -> None:
    window = local_window_size == -1 or (local_window_size > 0 and causal)
    shown = qk_output in ((1, 2) if results > 3 else (0,))
    found = f"they are {causal}, {softcap}, {local_window_size} and {qk_output}"
    SETTINGS.require(causal in (0, 1) and softcap >= 0 and window and shown, found)


def _check_quantisation(
    query: Tensor,
    past: Tensor | None,
    scales: tuple[Tensor | None, Tensor | None],
    channels: Dim,
    *,
    k_quant_type: str,
    kv_cache_bit_width: int,
    v_quant_type: str,
    **_: Any,
) -> None:
    if k_quant_type == "NONE":
        holds = not (kv_cache_bit_width or any(scales)) and (past or query).dtype == query.dtype
    else:
        typed = past is not None and (kv_cache_bit_width, past.dtype) in _CODES.items()
        holds = typed and all(scales) and k_quant_type in ("PER_TENSOR", "PER_CHANNEL")
    found = f"found {k_quant_type}, {v_quant_type}, {kv_cache_bit_width} bits, {past} and {scales}"
    QUANTISED_CACHE.require(holds and k_quant_type == v_quant_type, found)
    count = channels if k_quant_type == "PER_CHANNEL" else 1
    for scale in filter(None, scales):
        SHAPES.require(not dims.differ(scale.size, count), f"found {scale} for {count} scale(s)")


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
    sliding_window_cache: int,
    **settings: Any,
) -> list[Shape | Tensor]:
    _check_settings(**settings)
    PLAIN_HEADS.require(not (q_norm_weight or k_norm_weight), "one of them is given")
    paired = bool(key) == bool(value) and bool(past_key) == bool(past_value)
    PAIRS.require(paired and (not do_rotary or (cos and sin)), "one of them is missing")
    heads.check_shared(kv_num_heads, num_heads)
    query = Tensor(query.dtype, shapes.with_rank(SHAPES, query, 3))
    count = num_heads if key else num_heads + 2 * kv_num_heads
    batch, _, steps, size = heads.unpacked_shape("query", query, count)
    for name, x in (("key", key), ("value", value)):
        shapes.fitted(SHAPES, name, x, (batch, steps, kv_num_heads * size))
    _check_quantisation(query, past_key, (k_scale, v_scale), kv_num_heads * size, **settings)
    per_byte = 2 if settings["kv_cache_bit_width"] == 4 else 1
    SHAPES.require(not dims.differ(size % per_byte, 0), f"{size} codes do not fill whole bytes")
    past: Dim = 0
    width = size // per_byte
    if past_key:
        past = shapes.fitted(SHAPES, "past_key", past_key, (batch, kv_num_heads, UNKNOWN, width))[2]
        shapes.fitted(SHAPES, "past_value", past_value, (batch, kv_num_heads, past, width))
    if sliding_window_cache:
        window, shown = settings["local_window_size"], settings["qk_output"]
        holds = window > 0 and not dims.less(past, window) and not shown
        SLIDING_CACHE.require(holds, f"they are {window}, {past} and {shown}")
    for x, length in ((seqlens_k, batch), (total_sequence_length, 1)):
        SHAPES.require(not dims.differ(x.size, length), f"found {x} for {length} length(s)")
    shapes.fitted(SHAPES, "query_seqlens", query_seqlens, (batch,))
    shapes.fitted(SHAPES, "head_sink", head_sink, (num_heads,))
    total = shapes.single(total_sequence_length)
    _check_lengths(seqlens_k, query_seqlens, total, steps, total if sliding_window_cache else past)
    if do_rotary and cos:
        rows, pairs = shapes.fitted(SHAPES, "sin", sin, shapes.with_rank(SHAPES, cos, 2))
        SHAPES.require(not (dims.less(size, 2 * pairs) or pairs == 0), f"`cos` is {cos}")
        shapes.fitted(SHAPES, "position_ids", position_ids, (batch, steps))
        shapes.check_range(KNOWN_POSITION, (position_ids or seqlens_k).data, rows - 1)
    scores = (batch, num_heads, steps, total)
    check_bias(attention_bias, scores)
    held = past if sliding_window_cache else dims.maximum(past, total)
    cache = Tensor((past_key or query).dtype, (batch, kv_num_heads, held, width))
    found: list[Shape | Tensor] = [(batch, steps, num_heads * size), cache, cache, scores]
    return found[: settings["results"]]


def _grouped_cost(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    """As if the cache were full. Only a run knows how many of its rows are in use."""
    return 4 * dims.product(result) * (result[1] + (shapes[3][2] if shapes[3] else 0))


def _weights(op: Ops, scores: Term, sink: Term | None) -> Any:
    """The Softmax of the scores, beside one more score for each head that has no value."""
    if sink is None:
        return op.Softmax(scores)
    column = op.Expand(op.Reshape(sink, [-1, 1, 1]), [*scores.shape[:3], 1])
    return op.Slice(op.Softmax(op.Concat(scores, column, axis=3)), [0], [-1], [3])


def _undefined(op: Ops, question: Unspecified, x: Term, where: Term) -> None:
    if x.value.data is not None:
        op.choose.undefined(question, x.value.data, op.Expand(where, x.shape).value.array)


def _any(op: Ops, condition: Term) -> bool:
    return bool(op.ReduceMax(condition, keepdims=0).tolist())


@family.composite(
    "GroupQueryAttention",
    (1,),
    "T, T?, T?, C?, C?, setting(int32), setting(int32), T, T, int64, T, T, float32, float32, T, T,"
    " setting(int32) -> T, C?, C?, T?",
    types={"T": _REALS, "C": _REALS | typesets.BYTES},
    rules=(
        *(SHAPES, PACKED, SHARED_HEADS, PAIRS, LENGTHS, KNOWN_POSITION, SETTINGS),
        *(PLAIN_HEADS, SLIDING_CACHE, QUANTISED_CACHE),
    ),
    open=(
        *(WINDOW_EDGE, FIRST_POSITION, SPARE_ROWS, PADDING_ROWS, PADDING_RESULT, PADDED_CHUNK),
        *(VACANT_ROWS, FRESH_KEYS),
    ),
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

    **Tokens.** A sample has old tokens, which are in the cache, and new ones, which are its first
    steps. Any further steps are padding.

    **Weights.** A score is the product of a query with a key. It is scaled, then capped, and then
    `attention_bias` is added. A query sees only tokens of its own sample. Its weights are the
    Softmax of the scores that it sees, or zeros if it sees none. Adjacent query heads share a key
    head.

    **A sliding cache** keeps its number of rows, and holds only the latest tokens, from its first
    row on. Whenever a token finds it full, it drops the oldest until `local_window_size` are left,
    that token included.

    **A quantised cache** holds codes, which stand for code · scale. New keys and values are divided
    by their scale, rounded half to even, and saturated. Codes of 4 bits are stored plus 8, two in a
    byte, with the first in its low bits.

    Takes:
        query [batch, steps, width]: The queries, with their heads side by side. If `key` and
            `value` are omitted, the last axis holds the queries, the keys and the values in turn.
        key, value [batch, steps, kv_num_heads * size]: The new keys and values.
        past_key, past_value: The cache, as [batch, kv_num_heads, rows, size]. It starts with the
            old tokens.
        seqlens_k: For each sample, its number of tokens, old and new, minus one.
        total_sequence_length: A single number of tokens that no sample exceeds.
        cos, sin [positions, pairs]: The tables for rotation. The first 2 · pairs elements of a head
            turn.
        position_ids [batch, steps]: Each token's position for rotation. By default it is the number
            of tokens before it.
        attention_bias: What is added to the scores, as [batch or 1, heads or 1, steps,
            total_sequence_length].
        head_sink [num_heads]: One more score for each head. It takes its share of the Softmax, but
            has no value.
        k_scale, v_scale: The scales of a quantised cache.
        q_norm_weight, k_norm_weight: They have to be omitted. Only GPU kernels take them.
        query_seqlens [batch]: How many of each sample's tokens are new. By default that is the
            number of steps, or all its tokens if they are fewer.
        causal: If 1, a query sees no token after its own.
        do_rotary: If 1, the queries and the new keys first go through RotaryEmbedding.
        k_norm_epsilon, q_norm_epsilon, qk_norm_epsilon: They belong to the two omitted weights, and
            change nothing.
        k_quant_type, v_quant_type: NONE for a cache of real numbers. PER_TENSOR has one scale, and
            PER_CHANNEL has one for each element of each head.
        kv_cache_bit_width: The bits in a code of a quantised cache, 8 or 4. Otherwise it is 0.
        kv_num_heads: The number of key heads, and of value heads.
        local_window_size: How many of the latest tokens a query sees, or -1 for all.
        num_heads: The number of query heads.
        qk_output: What the last result holds: the scores (1) or the weights (2). 0 omits it.
        rotary_interleaved: If 1, rotation pairs neighbours. If 0, it pairs the two halves.
        scale: The factor for the scores. 0 stands for 1 / √size.
        sliding_window_cache: If 1, the cache is a sliding one.
        smooth_softmax: If 1, and `head_sink` is omitted, each head has such a score of 0.
        softcap: A cap c other than 0 turns a score s into c tanh(s / c).
    Gives:
        [batch, steps, num_heads * size]
        [batch, kv_num_heads, held, stored]: The cache of keys: the old tokens, then the new ones.
        [batch, kv_num_heads, held, stored]: The cache of values.
        [batch, num_heads, steps, total_sequence_length]: It is 0 for a key that is not seen.
    Where:
        size = width // (num_heads + 2 * kv_num_heads if key is None else num_heads)
        held = rows if sliding_window_cache else max(rows, total_sequence_length)
        rows = 0 if past_key is None else past_key.shape[2]
        stored = size // 2 if kv_cache_bit_width == 4 else size

    >>> q, v = zeros((1, 2, 8)), [[[2.0] * 8, [4.0] * 8]]
    >>> lengths, heads = (array([1], int32), array(2, int32)), {"num_heads": 1, "kv_num_heads": 1}
    >>> y = op.GroupQueryAttention(q, q, v, None, None, *lengths, **heads, results=3)[0]
    >>> op.ReduceMean(y, [2])
    float32[1, 2, 1] [[[2.0], [3.0]]]
    """
    if key and value:
        q = heads.unpacked(op, query, num_heads)
        k, v = (heads.unpacked(op, x, kv_num_heads) for x in (key, value))
    else:
        counts = [num_heads, kv_num_heads, kv_num_heads]
        q, k, v = op.Split(heads.unpacked(op, query, sum(counts)), counts, axis=1, results=3)
    batch, _, steps, _ = q.shape
    total = op.Reshape(total_sequence_length, []).tolist()
    held = past_key.shape[2] if past_key else 0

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

    end = old + steps if not sliding_window_cache and departs(PADDING_ROWS, padding) else tokens
    keep = not sliding_window_cache and departs(SPARE_ROWS, end < held)
    fresh = k_scale is not None and departs(FRESH_KEYS, op.Equal(old, 0))

    def cached(past: Term | None, new: Term, factor: Term | None) -> tuple[Term, Term]:
        """The output, and what the queries attend to: a row for each of `total` positions."""
        stored = kv_cache.encoded(op, new, factor, kv_cache_bit_width) if factor else new
        if past and sliding_window_cache:
            before, after = (kv_cache.evicted(op, x, held, local_window_size) for x in (old, end))
            past = kv_cache.shifted(op, past, -before, total)
            whole = kv_cache.extended(op, past, stored, old, end, total, keep)
            vacant = op.GreaterOrEqual(kv_cache.row_numbers(op, held), end - after)
            present = op.Where(vacant, 0, kv_cache.shifted(op, whole, after, held))
            _undefined(op, VACANT_ROWS, present, vacant)
        else:
            present = whole = kv_cache.extended(op, past, stored, old, end, max(total, held), keep)
        x = op.Slice(whole, [0], [total], [2])
        if factor:
            x = kv_cache.decoded(op, x, factor, kv_cache_bit_width).computed_as(new.dtype)
        if fresh:
            x = op.Where(op.Equal(old, 0), op.Pad(new, [0, total - steps], None, [2]), x)
        # Whatever the spare rows hold must not reach the result, not even as NaN times zero.
        return present, op.Where(kv_cache.row_numbers(op, total) < tokens, x, 0)

    (present_key, k), (present_value, v) = (
        cached(past_key, k, k_scale),
        cached(past_value, v, v_scale),
    )

    column = op.Range(0, total, 1)
    seen = column < (op.Min(place + 1, tokens) if causal else tokens)
    if local_window_size > 0:
        distance = place - column
        wider = departs(WINDOW_EDGE, op.Equal(distance, local_window_size))
        seen = op.And(seen, distance < local_window_size + wider)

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
    if query_seqlens:
        _undefined(op, PADDED_CHUNK, y, op.Squeeze(padding, [1]))
    shown = op.Where(seen, scores, 0) if qk_output == 1 else weights
    return [y, present_key, present_value, shown][:results]


@family.recipe("GroupQueryAttention")
def _prompt_or_step(s: Any) -> None:
    shared, old, steps = s.integer(1, 2), s.choice([0, 2, s.extent(3, 3, 65)]), s.extent(1, 3, 17)
    # onnxruntime wants heads of a multiple of 16 to rotate, and several new tokens after old ones
    # in one sample only.
    rotary, batch = s.chance(0.4), 1 if old and steps > 1 else s.integer(1, 2)
    count, size, total = (
        shared * s.integer(1, 2),
        (16 if rotary else 8) * s.choice([1, 1, 2, 4]),
        old + steps,
    )
    packed = s.chance(0.2)
    q = s.shaped(batch, steps, (count + 2 * shared * packed) * size)

    def two(wanted: object, *shape: int) -> list[Any]:
        return [draw.reals(s, q.dtype, *shape) if wanted else None for _ in range(2)]

    new, past = two(not packed, batch, steps, shared * size), two(old, batch, shared, old, size)
    cos, sin = two(rotary, total + 2, size // 2)
    cache: dict[str, Any] = {"local_window_size": s.choice([-1, -1, 2])}
    if old and s.wants("sliding_window_cache", 0.25):  # with no slack, so that no row is vacant
        cache = {"local_window_size": old, "sliding_window_cache": 1}
    if old and s.wants("k_quant_type v_quant_type k_scale v_scale kv_cache_bit_width", 0.25):
        bits, mode = s.choice([8, 4]), s.choice(["PER_TENSOR", "PER_CHANNEL"])
        past = [draw.codes(s, _CODES[bits], batch, shared, old, size * bits // 8) for _ in past]
        shape = (1,) if mode == "PER_TENSOR" else (1, shared, 1, size)
        cache |= {f"{x}_scale": draw.scales(s, *shape) for x in "kv"}
        cache |= {"k_quant_type": mode, "v_quant_type": mode, "kv_cache_bit_width": bits}
    if cache["local_window_size"] < 0 and s.wants("causal", 0.1):
        cache["causal"] = s.integer(0, 1)
    shows = "sliding_window_cache" not in cache and s.wants("qk_output", 0.1)
    placed = rotary and s.wants("position_ids", 0.3)
    fewer = s.detail == "query_seqlens" and steps > 1
    s.emit(
        *(q, *new, *past),
        seqlens_k=[total - 1 - fewer] * batch,
        query_seqlens=[steps - 1] * batch if fewer else None,
        position_ids=[list(range(old + 2, total + 2))] * batch if placed else None,
        smooth_softmax=1 if s.wants("smooth_softmax", 0.1) else None,
        qk_output=s.integer(1, 2) if shows else 0,
        total_sequence_length=total,
        cos=cos,
        sin=sin,
        attention_bias=any_bias(s, q.dtype, batch, count, steps, total),
        head_sink=draw.reals(s, q.dtype, count) if s.chance(0.2) else None,
        do_rotary=int(rotary),
        rotary_interleaved=s.integer(0, int(rotary)),
        **cache,
        num_heads=count,
        kv_num_heads=shared,
        scale=s.maybe(0.5),
        results=3 + shows,
    )
