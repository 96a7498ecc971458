"""onnxruntime's layers for language models that carry a state from token to token."""

from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.onnx.layers.heads import SHAPES
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("onnxruntime's gated layers", MICROSOFT_DOMAIN)

GATE = Rule("`activation` is silu, swish or sigmoid.")
PLAIN_GATE = Rule("`gate_weight`, which only a GPU kernel takes, is omitted.")
RATE = Rule("`b` is given if there is a second output.")
ONE_STATE = Rule("`state_window` is 0: only the last state is kept.")
PLAIN_LAYOUT = Rule(
    "`ndim` is 1. `state_window` and the other attributes of the GPU kernel have their defaults."
)

_REALS = {"T": typesets.of("float16 bfloat16 float32")}


def _added_shape(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Shape:
    PLAIN_GATE.require(not gate_weight, f"it is {gate_weight}")
    shape = shapes.merge_shapes(SHAPES, "the shapes of `x` and `y`", x.shape, y.shape)
    if shape is not None:
        shapes.fitted(SHAPES, "gate", gate, (*shape[:-1], 1))
    return shape


@family.composite(
    "GatedAdd",
    (1,),
    "T, T, T, T -> T",
    rules=(SHAPES, PLAIN_GATE),
    infer=_added_shape,
    types=_REALS,
)
def gated_add(op: Ops, x: Term, y: Term, gate: Term, gate_weight: Term | None = None) -> Any:
    """`x + y * gate`.

    Takes:
        x [*outer, width]: What is added to.
        y [*outer, width]: What is added.
        gate [*outer, 1]: The factor for each row of `y`.
        gate_weight: It has to be omitted. Only a GPU kernel takes it.
    Gives:
        x.shape

    >>> op.GatedAdd([1.0, 2.0], [4.0, 8.0], [0.5])
    float32[2] [3.0, 6.0]
    """
    return x + y * gate


def _normalised_shape(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str, **_: Any
) -> Shape:
    GATE.require(activation in ("silu", "swish", "sigmoid"), f"it is {activation!r}")
    (size,) = shapes.with_rank(SHAPES, scale, 1)
    if x.shape is not None:
        whole = x.shape and size != 0 and not dims.differ(x.shape[-1] % size, 0)
        SHAPES.require(whole, f"`x` is {x}, and `scale` is {scale}")
    return shapes.merge_shapes(SHAPES, "the shapes of `x` and `gate`", x.shape, gate.shape)


@family.composite(
    "GatedRMSNorm",
    (1,),
    "T, T, T -> T",
    rules=(SHAPES, GATE),
    infer=_normalised_shape,
    types=_REALS,
)
def gated_rms_norm(
    op: Ops, x: Term, scale: Term, gate: Term, *, activation: str = "silu", epsilon: float = 1e-5
) -> Any:
    """The RMSNormalization of each head of `x`, times an activation of `gate`.

    Takes:
        x: The heads, side by side along the last axis.
        scale [size]: The factor for each element of a head. Its length is the size of a head.
        gate: What goes through the activation. It has the shape of `x`.
        activation: sigmoid, or silu, which is also called swish.
        epsilon: What is added under the root, to keep the divisor from 0.
    Gives:
        x.shape

    >>> op.GatedRMSNorm([1.0, 7.0], [1.0, 10.0], [0.0, 0.0], activation="sigmoid", epsilon=0.0)
    float32[2] [0.1, 7.0]
    """
    rows = op.RMSNormalization(op.Reshape(x, [-1, scale.shape[0]]), scale, epsilon=epsilon)
    opened = op.Sigmoid(gate) if activation == "sigmoid" else gate * op.Sigmoid(gate)
    return op.Reshape(rows, x.shape, allowzero=1) * opened


def _gate_shapes(
    a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None, *, results: int
) -> list[Shape]:
    RATE.require(b or results < 2, "it is omitted")
    if a.shape is not None:
        for name, x, shape in (("bias", bias, a.shape[-1:]), ("scale", scale, a.shape[-1:])):
            shapes.fitted(SHAPES, name, x, shape)
        shapes.fitted(SHAPES, "b", b, a.shape)
    return [a.shape, a.shape][:results]


@family.composite(
    "LinearAttentionGate",
    (1,),
    "T, float32, float32, T -> T, T?",
    rules=(SHAPES, RATE),
    infer=_gate_shapes,
    types=_REALS,
)
def linear_attention_gate(
    op: Ops, a: Term, bias: Term, scale: Term, b: Term | None = None, *, results: int
) -> list[Term]:
    """The `decay` and the `beta` that LinearAttention takes.

    Takes:
        a: What the decay is computed from, as [batch, steps, heads].
        bias [heads]: What is added to `a`.
        scale [heads]: The factor for the decay.
        b: What `beta` is computed from. It has the shape of `a`.
    Gives:
        a.shape: `scale` times the Softplus of `a + bias`, as accurate as float32.
        a.shape: The Sigmoid of `b`.

    >>> op.LinearAttentionGate([[[1.0]]], [-1.0], [-1.0], [[[0.0]]])
    [float32[1, 1, 1] [[[-0.693147]]], float32[1, 1, 1] [[[0.5]]]]
    """
    decay = (scale * op.Softplus(a.computed_as(dtypes.FLOAT32) + bias)).computed_as(a.dtype)
    return [decay, op.Sigmoid(b)] if results > 1 else [decay]


@family.composite(
    "LinearAttention",
    (1,),
    "T, T, T, T, T, T -> T, T",
    rules=(ONE_STATE,),
    cost=costs.unknown,
    namesake=True,
    types=_REALS,
)
def linear_attention(
    op: Ops,
    query: Term,
    key: Term,
    value: Term,
    past_state: Term | None = None,
    decay: Term | None = None,
    beta: Term | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    state_window: int = 0,
    update_rule: str = "gated_delta",
) -> Any:
    """The standard LinearAttention, for models whose opset lacks it. It covers the nodes in which
    the queries have at least `kv_num_heads` heads, and the keys have exactly that many.

    Takes:
        kv_num_heads: The number of heads in `key` and in `value`.
        state_window: It has to be 0: only the last state is kept.
        ...: As for LinearAttention.
    Gives:
        [batch, steps, q_num_heads * v_size]: The output for each token.
        [batch, heads, k_size, v_size]: The last state.
    Where:
        heads = kv_num_heads

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1, 1, 1] x) => (y, state) { y, state = com.microsoft.LinearAttention
    ...   <q_num_heads=1, kv_num_heads=1, update_rule="linear">(x, x, x) }''', x=[[[2]]])
    [float32[1, 1, 1] [[[8.0]]], float32[1, 1, 1, 1] [[[[4.0]]]]]
    """
    ONE_STATE.require(not state_window, f"it is {state_window}")
    return op.LinearAttention(
        *(query, key, value, past_state, decay, beta),
        chunk_size=chunk_size,
        kv_num_heads=kv_num_heads,
        q_num_heads=q_num_heads,
        scale=scale,
        update_rule=update_rule,
        results=2,
    )[:2]


@family.composite(
    "CausalConvWithState",
    (1,),
    "T, T, T, T -> T, T",
    rules=(PLAIN_LAYOUT,),
    cost=costs.convolution,
    namesake=True,
    types=_REALS,
)
def causal_conv_with_state(
    op: Ops,
    x: Term,
    weight: Term,
    bias: Term | None = None,
    past_state: Term | None = None,
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
    input_channel_offset: int = 0,
    input_channels: int = 0,
    ndim: int = 1,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_update_capacity: int = 0,
    state_window: int = 0,
) -> Any:
    """The standard CausalConvWithState, for models whose opset lacks it.

    Takes:
        x: A piece of the signal, as [N, C, L].
        past_state: The (K - 1) · `dilation` elements before `x`. By default they are zeros.
        channels_last: If 1, the channels are the last axis of `x`, `past_state` and both results.
        ndim: The number of spatial axes. It has to be 1.
        input_channel_offset, input_channels, state_channels_last, state_length,
            state_update_capacity, state_window: They serve a GPU kernel, and have to keep their
            defaults.
        ...: As for CausalConvWithState.
    Gives:
        x.shape
        replaced(x.shape, 1 if channels_last else 2, (K - 1) * dilation): The next state.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1, 1, 2] x) => (y, state) {
    ...   y, state = com.microsoft.CausalConvWithState(x, x) }''', x=[[[1, 2]]])
    [float32[1, 1, 2] [[[2.0, 5.0]]], float32[1, 1, 1] [[[2.0]]]]
    """
    others = [state_window, input_channel_offset, input_channels, state_length]
    others += [state_update_capacity, state_channels_last + 1]
    PLAIN_LAYOUT.require(ndim == 1 and not any(others), f"`ndim` is {ndim}, or another one is set")

    def swapped(one: Term | None) -> Any:
        return op.Transpose(one, perm=[0, 2, 1]) if one and channels_last else one

    given = swapped(x), weight, bias, swapped(past_state)
    return list(
        map(swapped, op.CausalConvWithState(*given, activation=activation, dilation=dilation))
    )


@family.recipe("GatedAdd")
def _gated_sum(s: Any) -> None:
    x = s.data((2, 3, 1), empty=False)
    s.emit(x, s.operand(x.dtype, x.shape), s.operand(x.dtype, (*x.shape[:-1], 1)))


@family.recipe("GatedRMSNorm")
def _gated_heads(s: Any) -> None:
    size = s.size() + 1
    x = s.shaped(*s.shape((1, 2)), size * s.integer(1, 2))
    activation = s.choice(["silu", "swish", "sigmoid"])
    s.emit(x, s.weight(x, size), s.operand(x.dtype, x.shape), activation=activation)


@family.recipe("LinearAttentionGate")
def _gates(s: Any) -> None:
    a, results = s.data((3,), empty=False), s.integer(1, 2)
    bias, scale = (s.operand(dtypes.FLOAT32, a.shape[-1:]) for _ in range(2))
    s.emit(a, bias, scale, s.operand(a.dtype, a.shape) if results > 1 else None, results=results)


@family.recipe("LinearAttention")
def _tokens_and_state(s: Any) -> None:
    batch, count, shared = (s.integer(1, 2) for _ in range(3))
    steps, size, v_size = (s.integer(1, 3) for _ in range(3))
    rule, dtype = s.choice(["linear", "gated", "delta", "gated_delta"]), s.dtype()
    q, k, v = (draw.reals(s, dtype, batch, steps, count * n) for n in (shared * size, size, v_size))
    state = draw.reals(s, dtype, batch, count, size, v_size) if s.chance(0.6) else None
    decays, rates = (batch, steps, count * s.choice([1, size])), (batch, steps, count)
    decay = s.within(dtype, decays, -1, 0) if "gated" in rule else None
    beta = s.within(dtype, rates, 0, 1) if "delta" in rule else None
    counts = {"q_num_heads": count * shared, "kv_num_heads": count}
    s.emit(q, k, v, state, decay, beta, update_rule=rule, scale=s.maybe(0.5), **counts, results=2)


@family.recipe("CausalConvWithState")
def _signal_and_state(s: Any) -> None:
    x, taps, dilation = s.data((3,), empty=False), s.integer(2, 4), s.integer(1, 2)
    batch, channels, _ = x.shape
    w, bias = s.weight(x, channels, 1, taps), s.optional(x, channels)
    past = s.optional(x, batch, channels, (taps - 1) * dilation)
    if last := s.wants("channels_last", 0.2):
        x, past = (one and s.weight(x, batch, one.shape[2], channels) for one in (x, past))
    settings = {"activation": s.choice(["none", "silu", "swish"]), "channels_last": int(last)}
    s.emit(x, w, bias, past, dilation=dilation, **settings, results=2)
