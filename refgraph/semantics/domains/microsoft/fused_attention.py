"""onnxruntime's attention with a key head for each query head, and BERT's masks."""

from collections.abc import Callable, Sequence
from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor, shapes_differ
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.microsoft.integer_products import matmul_integer_to_float
from refgraph.semantics.domains.microsoft.qlinear import single
from refgraph.semantics.domains.onnx.layers import heads
from refgraph.semantics.domains.onnx.layers.heads import PACKED, SHAPES
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("onnxruntime's attention", MICROSOFT_DOMAIN)

MASK_FORM = Rule("`mask` has one of the shapes that com.microsoft.Attention lists.")
GPU_FORMS = Rule(
    "`do_rotary`, `rotary_embedding_dim` and `past_present_share_buffer` are 0, and"
    " `past_sequence_length` is omitted, where the operator has them. Only GPU kernels take them."
)
SEPARATE = Rule("`key` and `value` are given, and have the same rank, which is 3 or 4.")
GROWING_CACHE = Rule(
    "`past_key` and `past_value` come together, and only with a `key` of rank 3."
    " `past_sequence_length` and `cache_indirection`, which serve beam search, are omitted."
)

LAST_QUERY = Unspecified(
    "With `unidirectional` and more new keys than queries, canonically the last query sees no key"
    " after its own, as onnxruntime's documentation says. It may also see them all, as in its"
    " kernel.",
    answers=("the last query sees no later key", "it sees all keys"),
)

_REALS = typesets.of("float16 bfloat16 float32")
_RULES = (SHAPES, PACKED, MASK_FORM)


def check_bias(bias: Tensor | None, scores: Dims) -> None:
    """Requires the shape of the scores, or one that is shared by all samples or all heads."""
    found = shapes.fitted(SHAPES, "attention_bias", bias, (UNKNOWN, UNKNOWN, *scores[2:]))
    clash = any(dims.differ(found[i], 1) and dims.differ(found[i], scores[i]) for i in (0, 1))
    SHAPES.require(not clash, f"`attention_bias` is {bias}")


def scaled_scores(op: Ops, q: Term, k: Term, scale: float) -> Any:
    return (q @ transposed(op, k)) * (scale or heads.default_scale(q.shape[3]))


def _check_mask(mask: Tensor | None, batch: Dim, queries: Dim, keys: Dim) -> None:
    forms: list[Dims] = [(batch,), (2 * batch,), (3 * batch + 2,), (batch, queries, keys)]
    forms += [(batch, keys), (batch, 1), (1, 1)]
    if mask and all(shapes_differ(mask.shape, form) for form in forms):
        MASK_FORM.fail(f"it is {mask}, for {batch} sample(s) with {keys} keys")


def _allowed(op: Ops, mask: Term, batch: int, keys: int) -> Any:
    """Where a mask of any form lets a query see a key."""
    if mask.rank > 1:
        return op.Unsqueeze(mask > 0, [1, 2] if mask.rank == 2 else [1])
    key = op.Range(0, keys, 1)
    bounds = op.Unsqueeze(op.Cast(mask, to=dtypes.INT64), [1, 2, 3])
    allowed = key < op.Slice(bounds, [0], [batch])
    if mask.shape[0] != 2 * batch:
        return allowed
    return op.And(allowed, op.GreaterOrEqual(key, op.Slice(bounds, [batch], [2 * batch])))


def _attended(
    op: Ops,
    qkv: list[Term],
    past: list[Term],
    mask: Term | None,
    bias: Term | None,
    *,
    mask_filter_value: float,
    scale: float,
    unidirectional: int,
) -> list[Term]:
    """The packed result, all the keys, all the values, and the scores."""
    q, k, v = qkv
    if past:
        k, v = op.Concat(past[0], k, axis=2), op.Concat(past[1], v, axis=2)
    batch, _, queries, _ = q.shape
    keys = k.shape[2]
    scores = scaled_scores(op, q, k, scale)
    if bias:
        scores = scores + bias
    if mask:
        zero = op.constant(0, q.dtype)
        scores = scores + op.Where(_allowed(op, mask, batch, keys), zero, mask_filter_value)
    if unidirectional:
        first = past[0].shape[2] if past else 0
        later = op.Range(0, keys, 1) > op.Unsqueeze(op.Range(first, first + queries, 1), [1])
        if keys > first + queries and op.choose.either(LAST_QUERY, False, True):
            later = op.And(later, op.Unsqueeze(op.Range(1, queries + 1, 1) < queries, [1]))
        scores = op.Where(later, dtypes.bounds(q.dtype)[0], scores)
    return [heads.packed(op, op.Softmax(scores) @ v), k, v, scores]


def _projected_shapes(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_sequence_length: Tensor | None = None,
    *,
    do_rotary: int,
    num_heads: int,
    past_present_share_buffer: int,
    qkv_hidden_sizes: Ints | None = None,
    rotary_embedding_dim: int = 0,
    results: int,
    **_: Any,
) -> list[Shape]:
    forms = do_rotary, rotary_embedding_dim, past_present_share_buffer, past_sequence_length
    GPU_FORMS.require(not any(forms), f"they are {', '.join(map(str, forms))}")
    batch, steps, width = shapes.with_rank(SHAPES, x, 3)
    columns = shapes.fitted(SHAPES, "weights", weights, (width, UNKNOWN))[1]
    shapes.fitted(SHAPES, "bias", bias, (columns,))
    widths = qkv_hidden_sizes or (columns // 3,) * 3
    found = f"{columns} columns are split into {list(widths)}"
    SHAPES.require(len(widths) == 3 and not dims.differ(sum(widths), columns), found)
    alike = widths[1:] if past or results > 1 else widths[1:2]
    SHAPES.require(not any(dims.differ(widths[0], other) for other in alike), found)
    for one in widths:
        SHAPES.require(not dims.less(one, 1), found)
        size = heads.unpacked_shape("weights", Tensor(x.dtype, (batch, steps, one)), num_heads)[3]
    keys = steps
    if past:
        keys += shapes.fitted(SHAPES, "past", past, (2, batch, num_heads, UNKNOWN, size))[3]
    _check_mask(mask, batch, steps, keys)
    check_bias(attention_bias, (batch, num_heads, steps, keys))
    found_shapes: list[Shape] = [(batch, steps, widths[2]), (2, batch, num_heads, keys, size)]
    return found_shapes[:results]


def _projected_cost(past: int) -> Callable[..., Dim]:
    """The projection, the scores and their weighted sum. `past` is the position of that input."""

    def cost(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
        (batch, steps, width), columns = shapes[0], shapes[1][1]
        keys = steps + (shapes[past][3] if len(shapes) > past and shapes[past] else 0)
        return 2 * batch * steps * (width * columns + keys * ((columns + result[2]) // 2))

    return cost


def _self_attended(
    op: Ops,
    projected: Term,
    mask: Term | None,
    past: Term | None,
    bias: Term | None,
    widths: Ints | None,
    num_heads: int,
    results: int,
    **settings: Any,
) -> list[Term]:
    parts = op.Split(projected, widths or [projected.shape[2] // 3] * 3, axis=2, results=3)
    qkv = [heads.unpacked(op, part, num_heads) for part in parts]
    before = [op.Gather(past, half) for half in (0, 1)] if past else []
    y, k, v, _ = _attended(op, qkv, before, mask, bias, **settings)
    return (
        [y, op.Concat(op.Unsqueeze(k, [0]), op.Unsqueeze(v, [0]), axis=0)] if results > 1 else [y]
    )


@family.composite(
    "Attention",
    (1,),
    "T, T, T, int32, T, T, int32 -> T, T?",
    types={"T": _REALS},
    rules=(*_RULES, GPU_FORMS),
    infer=_projected_shapes,
    cost=_projected_cost(past=4),
    namesake=True,
)
def attention(
    op: Ops,
    x: Term,
    weights: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    past: Term | None = None,
    attention_bias: Term | None = None,
    past_sequence_length: Term | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints | None = None,
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    results: int,
) -> list[Term]:
    """Self-attention together with its projections. The columns of `x @ weights + bias` are the
    queries, then the keys, then the values. A score is the product of a query with a key, times
    `scale`, plus `attention_bias`. Each query gives the mean of the values, weighted by the Softmax
    of its scores.

    The shape of `mask` says how to read it:

    | Shape | The keys that count |
    |---|---|
    | [batch] | Those before the sample's entry |
    | [2 · batch] | From the entry in the second half up to, but without, that in the first |
    | [3 · batch + 2] | As for [batch], by the first entries. The rest serve GPU kernels. |
    | [batch, keys], [batch, 1] or [1, 1] | Those with a positive entry, after broadcasting |
    | [batch, steps, keys] | Those with a positive entry, for each query |

    Takes:
        x [batch, steps, width]: The tokens.
        weights [width, columns]: The three projections, side by side.
        bias [columns]: Their biases.
        mask: Which keys count, in one of the forms that com.microsoft.Attention lists.
        past [2, batch, num_heads, old, size]: Keys, and then values, that go before the new ones.
        attention_bias: What is added to the scores, as [batch or 1, heads or 1, queries, keys].
        past_sequence_length: It has to be omitted. Only GPU kernels take it.
        do_rotary, past_present_share_buffer, rotary_embedding_dim: They have to be 0. Only GPU
            kernels take them.
        mask_filter_value: What is added to the score of a key that does not count. So a query still
            attends to its keys if none of them counts.
        num_heads: How many heads the queries, the keys and the values are each cut into.
        qkv_hidden_sizes: The widths of those three. By default they are equal. They have to be
            equal if there is `past` or a second result.
        scale: The factor for the scores. 0 stands for 1 / √(the size of a query's head).
        unidirectional: If 1, the score of each key after the query's own becomes the lowest finite
            number.
    Gives:
        [batch, steps, qkv_hidden_sizes[2] if qkv_hidden_sizes else columns // 3]
        [2, batch, num_heads, keys, columns // 3 // num_heads]: All the keys, then all the values.
    Where:
        keys = steps + (0 if past is None else past.shape[3])

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1, 2, 1] x, float[1, 3] w) => (y) {
    ...   y = com.microsoft.Attention<num_heads=1, unidirectional=1>(x, w) }''',
    ... x=[[[2], [4]]], w=[[0, 0, 1]])
    [float32[1, 2, 1] [[[2.0], [3.0]]]]
    """
    projected = x @ weights if bias is None else x @ weights + bias
    return _self_attended(
        *(op, projected, mask, past, attention_bias, qkv_hidden_sizes, num_heads, results),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


def _quantised_shapes(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weights_scale: Tensor,
    mask: Tensor | None = None,
    x_zero_point: Tensor | None = None,
    weights_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    **attributes: Any,
) -> list[Shape]:
    for one in (weights_scale, weights_zero_point):
        if one and dims.differ(one.size, 1):
            shapes.fitted(SHAPES, "weights_scale` or `weights_zero_point", one, (bias.size,))
    return _projected_shapes(x, weights, bias, mask, past, **attributes)


@family.composite(
    "QAttention",
    (1,),
    "A, B, T, T, T, int32, A, B, T -> T, T?",
    types={"A": typesets.BYTES, "B": typesets.BYTES, "T": typesets.of("float16 float32")},
    rules=(*_RULES, GPU_FORMS),
    infer=_quantised_shapes,
    cost=_projected_cost(past=8),
)
def quantised_attention(
    op: Ops,
    x: Term,
    weights: Term,
    bias: Term,
    x_scale: Term,
    weights_scale: Term,
    mask: Term | None = None,
    x_zero_point: Term | None = None,
    weights_zero_point: Term | None = None,
    past: Term | None = None,
    *,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    results: int,
) -> list[Term]:
    """com.microsoft.Attention with quantised `x` and `weights`, which are projected as by
    MatMulIntegerToFloat. Everything after the projection is in real numbers, `past` included.

    Takes:
        x_scale, x_zero_point: Those of `x`. Each is a single value.
        weights_scale, weights_zero_point: Those of `weights`. Each is a single value, or has an
            entry for each column.
        ...: As for com.microsoft.Attention.
    Gives:
        [batch, steps, columns // 3]
        [2, batch, num_heads, keys, columns // 3 // num_heads]: All the keys, then all the values.

    >>> x, w = array([[[2], [4]]], uint8), array([[0, 0, 1]], int8)
    >>> op.QAttention(x, w, zeros(3), 0.5, 4.0, num_heads=1)[0]
    float32[1, 2, 1] [[[6.0], [6.0]]]
    """
    scales = single(op, x_scale), op.Reshape(weights_scale, [-1])
    projected = matmul_integer_to_float(
        op, x, weights, *scales, x_zero_point, weights_zero_point, bias
    )
    return _self_attended(
        *(op, projected, mask, past, None, None, num_heads, results),
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


def _multi_head_shapes(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *beam_search: Tensor | None,
    num_heads: int,
    **_: Any,
) -> list[Shape]:
    if not (key and value) or {key.rank, value.rank} - {None} not in (set(), {3}, {4}):
        SEPARATE.fail(f"they are {key} and {value}")
    holds = bool(past_key) == bool(past_value) and not (past_key and key.rank == 4)
    found = (
        f"`key` is {key}, and the inputs of the cache are {[past_key, past_value, *beam_search]}"
    )
    GROWING_CACHE.require(holds and not any(beam_search), found)

    def fitted(name: str, x: Tensor, expected: Dims) -> Dims:
        shape = heads.unpacked_shape(name, x, num_heads)
        return shapes.fitted(SHAPES, name, Tensor(x.dtype, shape), expected)

    query = Tensor(query.dtype, shapes.with_rank(SHAPES, query, 3))
    batch, _heads, queries, size = heads.unpacked_shape("query", query, num_heads)
    keys = fitted("key", key, (batch, num_heads, UNKNOWN, size))[2]
    v_size = fitted("value", value, (batch, num_heads, keys, UNKNOWN))[3]
    shapes.fitted(SHAPES, "bias", bias, (num_heads * (2 * size + v_size),))
    if past_key:
        past = shapes.fitted(SHAPES, "past_key", past_key, (batch, num_heads, UNKNOWN, size))[2]
        shapes.fitted(SHAPES, "past_value", past_value, (batch, num_heads, past, v_size))
        keys += past
    _check_mask(mask, batch, queries, keys)
    check_bias(attention_bias, (batch, num_heads, queries, keys))
    return [
        (batch, queries, num_heads * v_size),
        (batch, num_heads, keys, size),
        (batch, num_heads, keys, v_size),
        (batch, num_heads, queries, keys),
    ]


@family.composite(
    "MultiHeadAttention",
    (1,),
    "T, T, T, T, int32, T, T, T, int32, int32 -> T, T?, T?, T?",
    types={"T": _REALS},
    rules=(*_RULES, SEPARATE, GROWING_CACHE),
    open=(LAST_QUERY,),
    infer=_multi_head_shapes,
    cost=lambda x, result, **_: costs.attention([*x[:2], (), (), *x[6:7]], result),
)
def multi_head_attention(
    op: Ops,
    query: Term,
    key: Term | None = None,
    value: Term | None = None,
    bias: Term | None = None,
    mask: Term | None = None,
    attention_bias: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    past_sequence_length: Term | None = None,
    cache_indirection: Term | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Term]:
    """Attention as in com.microsoft.Attention, on queries, keys and values that have been projected
    already. The first query stands just after the past keys.

    `key` and `value` are [batch, steps, heads · size], or [batch, heads, steps, size] as a cache
    holds them. In the second form they are taken to include their parts of `bias` already.

    Takes:
        query [batch, queries, width]: The queries, with their heads side by side.
        key: The keys.
        value: The values, one for each key. Their heads may have another size.
        bias: Three vectors end to end, which are added to the queries, the keys and the values.
        past_key [batch, num_heads, old, size]: Keys that go before the new ones.
        past_value [batch, num_heads, old, v_size]: Values that go before the new ones.
        past_sequence_length, cache_indirection: They serve beam search, and have to be omitted.
        ...: As for com.microsoft.Attention.
    Gives:
        [batch, queries, num_heads * v_size]
        [batch, num_heads, keys, width // num_heads]: All the keys.
        [batch, num_heads, keys, v_size]: All the values.
        [batch, num_heads, queries, keys]: The scores, as they go into the Softmax.
    Where:
        keys = key.shape[-2] + (0 if past_key is None else past_key.shape[2])
        v_size = value.shape[-1] // (num_heads if value.ndim == 3 else 1)

    >>> op.MultiHeadAttention(zeros((1, 1, 1)), zeros((1, 2, 1)), [[[2.0], [4.0]]], num_heads=1)[0]
    float32[1, 1, 1] [[[3.0]]]
    """
    assert key and value
    qkv = [query, key, value]
    if bias:
        width = query.shape[2]
        parts = op.Split(bias, [width, width, bias.shape[0] - 2 * width], results=3)
        qkv = [x + part if x.rank == 3 else x for x, part in zip(qkv, parts, strict=True)]
    return _attended(
        op,
        [heads.unpacked(op, x, num_heads) for x in qkv],
        [past_key, past_value] if past_key and past_value else [],
        mask,
        attention_bias,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )


def _any_mask(s: Any, batch: int, queries: int, keys: int) -> Any:
    """Lengths of at least 1, flags, or none."""
    shape = s.choice([(), (batch,), (batch, keys), (batch, queries, keys)])
    low, high = (1, keys) if len(shape) == 1 else (0, 1)
    return s.within(dtypes.INT32, shape, low, high) if shape else None


def any_bias(s: Any, dtype: DType, batch: int, count: int, queries: int, keys: int) -> Any:
    shape = s.choice([batch, 1]), s.choice([count, 1]), queries, keys
    return draw.reals(s, dtype, *shape) if s.chance(0.3) else None


@family.recipe("Attention", "QAttention")
def _tokens_and_projections(s: Any) -> None:
    batch, count, size = s.integer(1, 2), s.integer(1, 2), s.extent(1, 2, 33)
    steps, width, old = s.integer(1, 3), s.size(), s.choice([0, 0, 2])
    uneven = s.has("qkv_hidden_sizes") and not old and s.wants("qkv_hidden_sizes", 0.2)
    widths = [count * size, count * size, count * (size + uneven)]
    dtype, columns = s.dtype(2), sum(widths)
    bias, mask = draw.reals(s, dtype, columns), _any_mask(s, batch, steps, old + steps)
    past = draw.reals(s, dtype, 2, batch, count, old, size) if old else None
    if s.has("x_scale"):
        x = draw.codes(s, s.dtype(), batch, steps, width)
        w, each = draw.weight_codes(s, s.dtype(1), width, columns), s.choice([(), (columns,)])
        scales = [s.within(dtype, shape, 0.005, 0.01) for shape in ((), each)]
        zeros = draw.codes(s, x.dtype), draw.weight_codes(s, w.dtype, *each)
        given = [x, w, bias, *scales, mask, *zeros, past]
    else:
        x, w = s.operand(dtype, (batch, steps, width)), draw.reals(s, dtype, width, columns)
        added = None if past else any_bias(s, dtype, batch, count, steps, steps)  # not both
        given = [x, w, bias, mask, past, added]
    settings = {"scale": s.maybe(0.5), "unidirectional": s.integer(0, 1)}
    settings["mask_filter_value"] = -2.0 if s.wants("mask_filter_value", 0.1) else None
    settings["qkv_hidden_sizes"] = widths if uneven else None
    s.emit(*given, num_heads=count, **settings, results=2 if past else 1)


@family.recipe("MultiHeadAttention")
def _queries_keys_and_values(s: Any) -> None:
    batch, count = s.integer(1, 2), s.integer(1, 2)
    queries, keys, size, v_size = (s.extent(1, 3, 65) for _ in range(4))
    q, old = s.shaped(batch, queries, count * size), s.choice([0, 0, 2])
    v_size = size if old else v_size
    k, v = (draw.reals(s, q.dtype, batch, keys, count * n) for n in (size, v_size))
    past = [draw.reals(s, q.dtype, batch, count, old, size) if old else None for _ in range(2)]
    s.emit(
        *(q, k, v, s.optional(q, count * (2 * size + v_size))),
        _any_mask(s, batch, queries, old + keys),
        any_bias(s, q.dtype, batch, count, queries, old + keys),
        *past,
        num_heads=count,
        mask_filter_value=-2.0 if s.wants("mask_filter_value", 0.1) else None,
        scale=s.maybe(0.5),
        unidirectional=s.integer(0, 1),
        results=3 if old else 1,
    )
