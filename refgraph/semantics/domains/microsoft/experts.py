"""onnxruntime's mixtures of experts: each token goes through a few of many small networks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.microsoft.block_weights import (
    INT8_LEVEL,
    midpoints,
    rounded_to_int8,
    unpacked,
)
from refgraph.semantics.domains.onnx.layers.heads import SHAPES
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("onnxruntime's mixtures of experts", MICROSOFT_DOMAIN)

ROUTING = Rule("`k` is from 1 to the number of experts, and `use_sparse_mixer` is 0.")
TWO_LAYERS = Rule(
    "`activation_type` is one of those listed. `swiglu_fusion` is 1 for swiglu and otherwise 0, and"
    " `swiglu_limit_after_activation` is 0. The inputs of a third layer are omitted."
)
INTEGER_CODES = Rule(
    "`quant_type` is int, with 2, 4 or 8 bits in both layers alike, and both scales are given."
    " `block_size` is not negative, and `weights_prepacked` is not 1."
    " `router_weights` and the inputs after it are omitted."
)

ALWAYS_NORMALISED = Unspecified(
    "Canonically the chosen experts' shares are scaled to add up to 1 only with"
    " `normalize_routing_weights`, as onnxruntime's documentation says. They may also be scaled"
    " without it, as in its kernel.",
    answers=("shares as they are", "shares that add up to 1"),
)
INT8_INPUTS = Unspecified(
    "With a `block_size`, and either 8 bits or an `accuracy_level` of 4, the input of either layer"
    " or of both may be rounded to int8 first, as in MatMulNBits. Canonically neither is.",
    answers=("no int8", "int8 in both layers", "int8 in the first", "int8 in the second"),
)

_REALS = typesets.of("float16 bfloat16 float32")
_ACTIVATIONS: dict[str, Callable[[Ops, Term], Any]] = {
    "identity": lambda op, x: x,
    "relu": lambda op, x: op.Relu(x),
    "gelu": lambda op, x: op.Gelu(x, approximate="tanh"),
    "silu": lambda op, x: x * op.Sigmoid(x),
}

Weights: TypeAlias = Callable[[int], Term]
"""One layer's matrix, for the expert of this number."""


def _layer_sizes(
    x: Tensor,
    router: Tensor,
    inner: Dim,
    biases: tuple[Tensor | None, Tensor | None],
    third: tuple[Tensor | None, ...],
    *,
    activation_type: str,
    k: int,
    swiglu_fusion: int,
    swiglu_limit_after_activation: int,
    use_sparse_mixer: int,
    **_: Any,
) -> list[tuple[Dim, Dim, Dim]]:
    """The shapes of the two layers' real weights. `inner` is the second one's last size."""
    gated = activation_type == "swiglu"
    known = (gated or activation_type in _ACTIVATIONS) and swiglu_fusion == gated
    found = f"found {activation_type!r}, {swiglu_fusion}, {swiglu_limit_after_activation}, {third}"
    TWO_LAYERS.require(known and not swiglu_limit_after_activation and not any(third), found)
    SHAPES.require(x.rank in (None, 2, 3), f"`x` is {x}")
    *tokens, width = x.shape or shapes.unknown(2)
    experts = shapes.fitted(SHAPES, "router", router, (dims.product(tokens), UNKNOWN))[1]
    holds = k >= 1 and not dims.less(experts, k) and not use_sparse_mixer
    ROUTING.require(holds, f"they are {k} of {experts}, and {use_sparse_mixer}")
    layers = [(experts, inner * (1 + gated), width), (experts, width, inner)]
    for name, bias, layer in zip(("bias1", "bias2"), biases, layers, strict=True):
        shapes.fitted(SHAPES, name, bias, layer[:2])
    return layers


def _activated(op: Ops, name: str, alpha: float, beta: float, limit: float | None, x: Term) -> Any:
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name](op, x)
    gate, linear = (op.Slice(x, [start], [x.shape[1]], [1], [2]) for start in (0, 1))
    if limit is not None:
        gate, linear = op.Min(gate, limit), op.Clip(linear, -limit, limit)
    return gate * op.Sigmoid(alpha * gate) * (linear + beta)


def _mixed(
    op: Ops,
    x: Term,
    router: Term,
    layers: list[tuple[Weights, Term | None]],
    activation: Callable[[Term], Term],
    k: int,
    normalised: bool,
    int8_blocks: Sequence[int] = (0, 0),
) -> Any:
    def layer(number: int, expert: int, rows: Term) -> Any:
        weights, bias = layers[number]
        rows = rounded_to_int8(op, rows, int8_blocks[number]) if int8_blocks[number] else rows
        y = rows @ transposed(op, weights(expert))
        return y if bias is None else y + op.Gather(bias, expert)

    best, chosen = op.TopK(router, [k])
    shares = (
        op.Softmax(best) if normalised else op.GatherElements(op.Softmax(router), chosen, axis=1)
    )
    tokens = op.Reshape(x, [router.shape[0], x.shape[-1]], allowzero=1)
    y = op.Expand(op.constant(0, x.dtype), [*chosen.shape, x.shape[-1]])
    for expert in sorted({expert for row in chosen.tolist() for expert in row}):
        places = op.Transpose(op.NonZero(op.Equal(chosen, expert)))
        rows = op.Gather(tokens, op.Gather(places, 0, axis=1))
        y = op.ScatterND(y, places, layer(1, expert, activation(layer(0, expert, rows))))
    y = op.ReduceSum(y * op.Unsqueeze(shares, [2]), [1])
    return op.Reshape(y, x.shape, allowzero=1)


def _mixture_cost(
    shapes: Sequence[Dims], result: Dims, k: int, swiglu_fusion: int, **_: Any
) -> Dim:
    """The second layer has as many inputs as the first has outputs, or half as many if gated."""
    outputs = shapes[2][1]
    return 2 * k * dims.product(result) * (outputs + outputs // (1 + swiglu_fusion))


def _mixture_shape(
    x: Tensor,
    router: Tensor,
    weights1: Tensor,
    bias1: Tensor | None,
    weights2: Tensor,
    bias2: Tensor | None = None,
    *third: Tensor | None,
    **settings: Any,
) -> Shape:
    inner = shapes.with_rank(SHAPES, weights2, 3)[2]
    first, second = _layer_sizes(x, router, inner, (bias1, bias2), third, **settings)
    shapes.fitted(SHAPES, "weights1", weights1, first)
    shapes.fitted(SHAPES, "weights2", weights2, second)
    return x.shape


@family.composite(
    "MoE",
    (1,),
    "T, T, T, T?, T, T, T, T -> T",
    types={"T": _REALS},
    rules=(SHAPES, ROUTING, TWO_LAYERS),
    infer=_mixture_shape,
    cost=_mixture_cost,
)
def mixture_of_experts(
    op: Ops,
    x: Term,
    router: Term,
    weights1: Term,
    bias1: Term | None,
    weights2: Term,
    bias2: Term | None = None,
    weights3: Term | None = None,
    bias3: Term | None = None,
    *,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    k: int = 1,
    normalize_routing_weights: int = 0,
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Any:
    """For each token, a weighted sum of what `k` experts make of it. An expert is a linear layer,
    an activation, and a second linear layer. Its share of the sum is its entry in the Softmax of
    the token's row of `router`.

    The activation swiglu turns each two neighbours g and u into g Sigmoid(α g) (u + β).

    Takes:
        x: The tokens, as [tokens, width] or [batch, steps, width].
        router [tokens, experts]: The logits. A token goes to the experts with the highest.
        weights1, weights2: The weights of the two layers, as [experts, outputs, inputs].
        bias1, bias2: The biases of the two layers, as [experts, outputs].
        weights3, bias3: Those of a third layer. They have to be omitted.
        activation_alpha: The α of swiglu.
        activation_beta: The β of swiglu.
        activation_type: identity, relu, silu, gelu in its form with `tanh`, or swiglu.
        k: How many experts a token goes to.
        normalize_routing_weights: If 1, the chosen experts' shares are scaled to add up to 1.
        swiglu_fusion: 1 for swiglu, and otherwise 0.
        swiglu_limit: Before swiglu, it bounds g from above, and u from both sides.
        swiglu_limit_after_activation, use_sparse_mixer: They have to be 0.
    Gives:
        x.shape

    >>> op.MoE([[2.0]], [[0.0, 0.0]], [[[1.0]], [[3.0]]], None, [[[1.0]], [[10.0]]], k=2)
    float32[1, 1] [[31.0]]
    """
    swiglu = activation_alpha, activation_beta, swiglu_limit
    activation = partial(_activated, op, activation_type, *swiglu)
    layers: list[tuple[Weights, Term | None]] = [
        (partial(op.Gather, weights1), bias1),
        (partial(op.Gather, weights2), bias2),
    ]
    return _mixed(op, x, router, layers, activation, k, bool(normalize_routing_weights))


def _quantised_shape(
    x: Tensor,
    router: Tensor,
    *operands: Tensor | None,
    block_size: int,
    expert_weight_bits: int,
    quant_type: str,
    weights_prepacked: int,
    **settings: Any,
) -> Shape:
    padded = (*operands, *[None] * 12)
    codes, scales, biases, zeros = (
        padded[0:4:3],
        padded[1:5:3],
        (padded[2], padded[5]),
        padded[9:11],
    )
    bits = expert_weight_bits
    widths = {settings[f"fc{layer}_expert_weight_bits"] or bits for layer in (1, 2, 3)}
    plain = quant_type == "int" and widths == {bits} and bits in (2, 4, 8) and block_size >= 0
    plain &= not (weights_prepacked == 1 or any(padded[12:]))
    found = f"found {quant_type!r} with {bits} bits, and the scales {list(scales)}"
    INTEGER_CODES.require(plain and all(scales), found)
    assert codes[1]
    per_byte = 8 // bits
    inner = shapes.with_rank(SHAPES, codes[1], 3)[2] * per_byte
    layers = _layer_sizes(x, router, inner, biases, (*padded[6:9], padded[11]), **settings)
    for i, (experts, outputs, inputs) in enumerate(layers):
        whole = not dims.differ(inputs % max(block_size, per_byte), 0)
        SHAPES.require(whole, f"{inputs} inputs do not fill whole blocks and bytes")
        shapes.fitted(SHAPES, f"weights{i + 1}", codes[i], (experts, outputs, inputs // per_byte))
        *outer, last = (
            (experts, outputs, inputs // block_size) if block_size else (experts, outputs)
        )
        shapes.fitted(SHAPES, f"scales{i + 1}", scales[i], (*outer, last))
        packed = (*outer, dims.ceil_divide(last, per_byte))
        shapes.fitted(SHAPES, f"zero_points{i + 1}", zeros[i], packed)
    return x.shape


def _decoded(op: Ops, bits: int, size: int, stored: tuple[Term | None, ...], expert: int) -> Any:
    codes, scales, zeros = (x and op.Gather(x, expert) for x in stored)
    assert codes and scales
    zeros = unpacked(op, zeros, bits, scales.shape[-1]) if zeros else midpoints(op, bits, scales)
    codes = unpacked(op, codes, bits, codes.shape[1] * 8 // bits)
    return op.DequantizeLinear(codes, scales, zeros, axis=1 if size else 0, block_size=size)


@family.composite(
    "QMoE",
    (1,),
    "T, T, uint8, T?, T?, uint8, T, T, uint8, T, T, uint8, uint8, uint8, T, any? -> T",
    types={"T": _REALS},
    rules=(SHAPES, ROUTING, TWO_LAYERS, INTEGER_CODES),
    open=(ALWAYS_NORMALISED, INT8_INPUTS),
    infer=_quantised_shape,
    cost=_mixture_cost,
)
def quantised_mixture_of_experts(
    op: Ops,
    x: Term,
    router: Term,
    weights1: Term,
    scales1: Term | None,
    bias1: Term | None,
    weights2: Term,
    scales2: Term | None = None,
    bias2: Term | None = None,
    weights3: Term | None = None,
    scales3: Term | None = None,
    bias3: Term | None = None,
    zero_points1: Term | None = None,
    zero_points2: Term | None = None,
    zero_points3: Term | None = None,
    router_weights: Term | None = None,
    *float_code_scales: Term | None,
    accuracy_level: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    activation_type: str = "relu",
    block_size: int = 0,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int | None = None,
    fc2_expert_weight_bits: int | None = None,
    fc3_expert_weight_bits: int | None = None,
    k: int = 1,
    normalize_routing_weights: int = 0,
    quant_type: str = "int",
    swiglu_fusion: int = 0,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
    weights_prepacked: int = -1,
) -> Any:
    """MoE with quantised weights. A weight is (code - zero point) · scale.

    Takes:
        weights1, weights2: The codes of the two layers, as [experts, outputs, inputs]. They are
            packed along the last axis, with the first in a byte's low bits.
        scales1, scales2: Their scales, as [experts, outputs], or with blocks as
            [experts, outputs, inputs / `block_size`].
        zero_points1, zero_points2: Their zero points, shaped like the scales but packed like the
            codes. By default they are `2**(expert_weight_bits - 1)`.
        weights3, scales3, bias3, zero_points3: Those of a third layer. They have to be omitted.
        router_weights, float_code_scales: They have to be omitted.
        accuracy_level: If it is 4, and there are blocks, a layer's input may be rounded to int8.
        block_size: How many codes share a scale, or 0 for a whole row.
        expert_weight_bits: The bits in a code: 2, 4 or 8.
        fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits: The same for one
            layer. If given, they have to equal `expert_weight_bits`.
        quant_type: It has to be int.
        weights_prepacked: It must not be 1, which selects a kernel's own layout.
        ...: As for MoE.

    >>> w, scale = array([[[131]]], uint8), [[0.5]]
    >>> op.QMoE([[4.0]], [[0.0]], w, scale, None, w, scale, expert_weight_bits=8)
    float32[1, 1] [[9.0]]
    """
    swiglu = activation_alpha, activation_beta, swiglu_limit
    activation = partial(_activated, op, activation_type, *swiglu)
    decoded = partial(_decoded, op, expert_weight_bits, block_size)
    layers: list[tuple[Weights, Term | None]] = [
        (partial(decoded, (weights1, scales1, zero_points1)), bias1),
        (partial(decoded, (weights2, scales2, zero_points2)), bias2),
    ]
    normalised = normalize_routing_weights or op.choose.either(ALWAYS_NORMALISED, False, True)
    declared = expert_weight_bits == 8 or accuracy_level == INT8_LEVEL
    size = block_size if declared else 0
    blocks = op.choose.either(INT8_INPUTS, (0, 0), (size, size), (size, 0), (0, size))
    return _mixed(op, x, router, layers, activation, k, bool(normalised), blocks)


@family.recipe("MoE", "QMoE")
def _tokens_and_experts(s: Any) -> None:
    quantised, tokens, experts = s.has("scales1"), s.integer(1, 3), s.integer(2, 3)
    width, inner = (16, 16) if quantised else (s.size(), s.size())
    x = s.shaped(*s.choice([(tokens,), (1, tokens)]), width)
    plain = s.wants("activation_type", 0.2 if quantised else 0.8)
    name = s.choice([*_ACTIVATIONS, "swiglu"]) if plain else "swiglu"
    gated, bits, block = name == "swiglu", s.choice([4, 8, 4, 8, 2]), s.choice([0, 16])
    given = [x, draw.reals(s, x.dtype, tokens, experts)]
    for outputs, inputs in ((inner * (1 + gated), width), (width, inner)):
        if quantised:
            given.append(draw.codes(s, dtypes.UINT8, experts, outputs, inputs * bits // 8))
            shape = (experts, outputs, 1) if block else (experts, outputs)
            given.append(s.within(x.dtype, shape, 2.0**-bits, 2.0 ** (1 - bits)))
        else:
            given.append(draw.reals(s, x.dtype, experts, outputs, inputs))
        given.append(s.optional(x, experts, outputs))
    swiglu = {"activation_alpha": 1.5, "activation_beta": 1.0, "swiglu_limit": 0.5}
    zeros = {}
    if quantised and s.wants("zero_points1 zero_points2", 0.2):
        for layer, outputs in ((1, inner * (1 + gated)), (2, width)):
            shape = (experts, outputs, 1) if block else (experts, outputs * bits // 8)
            zeros[f"zero_points{layer}"] = draw.codes(s, dtypes.UINT8, *shape)
    s.emit(
        *given,
        **zeros,
        activation_type=name,
        block_size=block,
        expert_weight_bits=bits,
        k=s.integer(1, 2),
        normalize_routing_weights=s.integer(0, 1),
        swiglu_fusion=int(gated),
        **{key: s.maybe(value) for key, value in swiglu.items() if gated},
    )
