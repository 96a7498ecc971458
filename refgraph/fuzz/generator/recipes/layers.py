"""Recipes for normalisations, losses, recurrent layers and attention."""

from refgraph.data.elements import POSITIVE, UNIT, Interval
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.recipes.structure import MATRICES, WITH_AXES
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes

_GATES = {"RNN": (1, ["Tanh"]), "GRU": (3, ["Sigmoid", "Tanh"])}
_GATES["LSTM"] = (4, ["Sigmoid", "Tanh", "Tanh"])
_ACTIVATIONS = {"Tanh": 0, "Sigmoid": 0, "Relu": 0, "Softsign": 0, "Softplus": 0}
_ACTIVATIONS |= {"LeakyRelu": 1, "Elu": 1, "HardSigmoid": 2, "Affine": 2, "ScaledTanh": 2}
"""How many of alpha and beta each takes."""


def _spread_out(s: Context, ranks: tuple[int, ...]) -> Variable:
    """Data with several values on each axis. Normalising one value gives rounding noise."""
    shape = tuple(max(size, 2) for size in s.shape(ranks))
    x = s.data(ranks, empty=False, shape=shape)
    return x if min(x.shape[-1:] + x.shape[2:]) > 1 else s.shaped(*shape)


def _layer_norm(s: Context) -> None:
    x = _spread_out(s, WITH_AXES)
    axis = s.maybe(s.axis(x.rank), 0.7)
    shape = x.shape[-1 if axis is None else axis :]
    shape = shape[-1:] if s.chance(0.1) else shape
    layer = s.op == "LayerNormalization"
    s.emit(
        x,
        s.weight(x, *shape),
        s.optional(x, *shape) if layer else None,
        axis=axis,
        stash_type=s.maybe(dtypes.FLOAT32),
        results=s.choice([1, 1, 3, 2]) if layer else 1,
    )


def _lp_norm(s: Context) -> None:
    x = s.data(WITH_AXES, empty=False)
    s.emit(x, axis=s.maybe(s.axis(x.rank), 0.8))


def _mean_variance_norm(s: Context) -> None:
    x = _spread_out(s, (4, 3, 2))
    axes = sorted({x.rank - 1, *(axis % x.rank for axis in s.axes(x.rank))})
    s.emit(x, axes=None if x.rank == 4 and s.opset < 13 and s.chance(0.5) else axes)


def _batch_norm(s: Context) -> None:
    training = s.has("training_mode") and s.wants("training_mode momentum", 0.25)
    x = _spread_out(s, MATRICES) if training else s.data(MATRICES, empty=False)
    spatial = int(not s.has("spatial") or s.chance(0.8))
    shape = x.shape[1:2] if spatial else x.shape[1:]
    given = [*(s.weight(x, *shape) for _ in range(3)), s.weight(x, *shape, interval=POSITIVE)]
    s.emit(x, *given, spatial=spatial, training_mode=int(training), results=3 if training else 1)


def _group_norm(s: Context) -> None:
    groups = s.integer(1, 3)
    x = s.shaped(s.integer(1, 2), groups * s.extent(1, 3, 17), *(n + 1 for n in s.shape((1, 2))))
    size = x.shape[1]
    stash = s.maybe(dtypes.FLOAT32)
    s.emit(x, s.weight(x, size), s.weight(x, size), num_groups=groups, stash_type=stash)


def _instance_norm(s: Context) -> None:
    x = _spread_out(s, (3, 4, 4, 5))
    s.emit(x, s.weight(x, x.shape[1]), s.weight(x, x.shape[1]))


def _lrn(s: Context) -> None:
    x = s.data((3,) if s.chance(0.05) else (4,), empty=False)
    s.emit(x, size=s.choice([2, 4] if s.chance(0.15) else [3, 5, 3, 1]))


def _loss(s: Context) -> None:
    x = s.data((2, 3, 4), empty=False)
    classes = x.shape[1]
    ignored = s.maybe(s.choice([0, classes - 1, -1, classes]))
    low, high = min(ignored or 0, 0), max(ignored or 0, classes - 1)
    target = s.within(s.index_dtype(), (x.shape[0], *x.shape[2:]), low, high)
    weight = s.optional(x, classes, interval=POSITIVE)
    s.emit(x, target, weight, ignore_index=ignored, results=s.integer(1, len(s.signature.outputs)))


def _recurrent(s: Context) -> None:
    gates, usual = _GATES[s.op]
    steps, batch, size, hidden = (
        s.integer(1, 3),
        s.integer(1, 3),
        s.extent(1, 3, 17),
        s.extent(1, 3, 17),
    )
    direction = s.choice(["forward", "reverse", "bidirectional"])
    ways, layout = (
        1 + (direction == "bidirectional"),
        int(s.has("layout") and s.wants("layout", 0.15)),
    )
    order = -1 if layout else 1
    x = s.shaped(*(steps, batch)[::order], size, interval=Interval(-2, 2))
    given: list[Variable | None] = [
        s.weight(x, ways, gates * hidden, n, interval=UNIT) for n in (size, hidden)
    ]
    given.append(s.optional(x, ways, 2 * gates * hidden, interval=UNIT))
    given.append(
        s.within(dtypes.INT32, [batch], 1, steps) if s.wants("sequence_lens", 0.35) else None
    )
    state = (*(ways, batch)[::order], hidden)
    given.append(s.optional(x, *state, interval=UNIT))
    if s.op == "LSTM":
        given += [
            s.optional(x, *state, interval=UNIT),
            s.optional(x, ways, 3 * hidden, interval=UNIT),
        ]
    own = "activations activation_alpha activation_beta"
    names = [s.choice(list(_ACTIVATIONS)) for _ in usual * ways] if s.wants(own, 0.3) else []
    s.emit(
        x,
        *given,
        hidden_size=hidden,
        direction=direction,
        layout=layout,
        clip=s.choice([0.5, 1.5]) if s.wants("clip", 0.25) else None,
        input_forget=int(s.wants("input_forget", 0.15)),
        activations=names or None,
        activation_alpha=[0.3 for name in names if _ACTIVATIONS[name]] or None,
        activation_beta=[0.6 for name in names if _ACTIVATIONS[name] == 2] or None,
        results=s.integer(1, len(s.signature.outputs)),
    )


def _attention(s: Context) -> None:
    batch, heads, shared = (s.integer(1, 2) for _ in range(3))
    queries, keys, size, value_size = (s.extent(1, 4, 65) for _ in range(4))
    packed, dtype = s.chance(0.4), s.dtype()

    def laid_out(count: int, steps: int, width: int) -> Variable:
        shape = (batch, steps, count * width) if packed else (batch, count, steps, width)
        return s.operand(dtype, shape, Interval(-2, 2), 0.1)

    q = laid_out(heads * shared, queries, size)
    k, v = laid_out(heads, keys, size), laid_out(heads, keys, value_size)
    past = s.integer(1, 2) if s.wants("past_key past_value qk_matmul_output_mode", 0.3) else 0
    pasts = [s.weight(q, batch, heads, past, n) if past else None for n in (size, value_size)]
    shape = (*s.narrowed((batch, heads * shared)), queries, past + keys)
    masked = s.wants("attn_mask qk_matmul_output_mode", 0.5)
    mask = s.operand(s.choice([dtype, dtypes.BOOL]), shape) if masked else None
    scores = s.wants("qk_matmul_output_mode", 0.5)
    counted = not past and s.has("nonpad_kv_seqlen") and s.wants("nonpad_kv_seqlen", 0.25)
    s.emit(
        *(q, k, v, mask, *pasts),
        nonpad_kv_seqlen=s.within(dtypes.INT64, [batch], 1, keys) if counted else None,
        q_num_heads=heads * shared if packed else None,
        kv_num_heads=heads if packed else None,
        softmax_precision=s.maybe(dtypes.FLOAT32, 0.2),
        # ONNX's checker infers a size of 0 for the scores if it does not know the number of keys.
        results=3 + (scores and "symbolic_dims" not in s.scope.swarm) if past else 1,
    )


def _rotary_embedding(s: Context) -> None:
    batch, heads, steps, half = *(s.integer(1, 3) for _ in range(3)), s.extent(1, 3, 64)
    pairs, packed = s.integer(1, half), s.chance(0.4)
    x = (
        s.shaped(batch, steps, heads * 2 * half)
        if packed
        else s.shaped(batch, heads, steps, 2 * half)
    )
    rows = steps + 2
    places = s.within(dtypes.INT64, (batch, steps), 0, rows - 1) if s.chance(0.6) else None
    shape = (rows, pairs) if places else (batch, steps, pairs)
    s.emit(
        *(x, s.weight(x, *shape, interval=UNIT), s.weight(x, *shape, interval=UNIT), places),
        num_heads=heads if packed else None,
        rotary_embedding_dim=2 * pairs if pairs < half or s.chance(0.3) else 0,
    )


def _linear_attention(s: Context) -> None:
    batch, heads, shared = (s.integer(1, 2) for _ in range(3))
    steps, size, value_size = (s.integer(1, 3) for _ in range(3))
    rule = s.choice(["linear", "gated", "delta", "gated_delta"])
    q = s.shaped(batch, steps, heads * shared * size, interval=UNIT)
    k, v = (s.operand(q.dtype, (batch, steps, heads * n), UNIT) for n in (size, value_size))
    state = s.optional(q, batch, heads, size, value_size, interval=UNIT)
    decays, rates = heads * s.choice([1, size]), s.choice([1, heads])
    decay = s.weight(q, batch, steps, decays, interval=Interval(-1, 0)) if "gated" in rule else None
    beta = s.weight(q, batch, steps, rates, interval=Interval(0, 1)) if "delta" in rule else None
    s.emit(
        *(q, k, v, state, decay, beta),
        q_num_heads=heads * shared,
        kv_num_heads=heads,
        v_num_heads=s.maybe(heads) if shared == 1 else None,
        update_rule=rule,
        results=s.integer(2, 3 if s.opset >= 29 else 2),
    )


RECIPES: dict[str, Recipe] = {
    **each("LayerNormalization RMSNormalization", _layer_norm),
    "LpNormalization": _lp_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "LRN": _lrn,
    **each("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", _loss),
    **each("RNN GRU LSTM", _recurrent),
    "Attention": _attention,
    "RotaryEmbedding": _rotary_embedding,
    "LinearAttention": _linear_attention,
}
