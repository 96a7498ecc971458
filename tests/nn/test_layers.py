"""The layers of both kinds of module, against NumPy and SciPy."""

import math

import numpy as np
import pytest
from scipy import signal, special

from refgraph import nn
from refgraph.dtype import DType
from refgraph.experimental import Tensor
from refgraph.experimental import nn as eager
from refgraph.experimental.nn.common_layers.activation import activation_function_from_name
from refgraph.experimental.nn.rope import rope, yarn
from refgraph.nn import rotary_embedding
from refgraph.nn.attention import MHAMaskVariant
from tests.graph.support import CPU, build, evaluate, execute, floats, tensor, type_of

F32 = DType.float32


def run(layer, x, state, **options):
    """With a symbolic batch. Loading checks the names and the shapes of the weights."""
    state = {name: np.ascontiguousarray(array) for name, array in state.items()}
    layer.load_state_dict(state)
    type = tensor("batch", *x.shape[1:])
    if isinstance(layer, eager.Module):
        found = layer(Tensor(x), **options).to_numpy()
        if not options:
            np.testing.assert_array_equal(layer.compile(type)(Tensor(x)).to_numpy(), found)
        return found
    graph = build(lambda x: layer(x, **options), type)
    return execute(graph, np.ascontiguousarray(x), weights=state)[0]


def close(found, expected):
    assert (found.dtype, found.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(found, expected, atol=3e-5)


def spread(x, steps):
    """With zeros between the elements."""
    result = np.zeros([(size - 1) * step + 1 for size, step in zip(x.shape, steps, strict=True)])
    result[tuple(slice(None, None, step) for step in steps)] = x
    return result


@pytest.mark.parametrize("permute", [False, True])
@pytest.mark.parametrize(
    ("kind", "kernel", "stride", "dilation", "padding", "pads"),
    [
        (nn.Conv1D, [3], 2, 2, (1, 2), [(1, 2)]),
        (nn.Conv2d, [(2, 3)], (1, 2), (2, 1), (1, 2), [(1, 1), (2, 2)]),
        (eager.Conv2d, [(2, 3)], (2, 1), (1, 2), (0, 1, 2, 3), [(0, 1), (2, 3)]),
        (nn.Conv3D, [1, 2, 3], (1, 2, 3), 2, 1, [(1, 1)] * 3),
    ],
)
def test_convolutions(kind, kernel, stride, dilation, padding, pads, permute):
    axes = len(pads)
    x, w, bias = floats(2, 4, *[5, 6, 7][:axes]), floats(6, 2, *np.ravel(kernel)), floats(6)
    strided = tuple(slice(None, None, step) for step in np.broadcast_to(stride, axes))

    def channel(image, out):
        group = np.pad(image[out // 3 * 2 :][:2], [(0, 0), *pads])
        filter = spread(w[out], [1, *np.broadcast_to(dilation, axes)])
        return signal.correlate(group, filter, "valid")[0][strided] + bias[out]

    expected = np.array([[channel(image, out) for out in range(6)] for image in x])
    if not permute:
        x, expected = np.moveaxis(x, 1, -1), np.moveaxis(expected, 1, -1)
        w = np.moveaxis(w, (0, 1), (-1, -2))
    layer = kind(*kernel, 4, 6, F32, stride, padding, dilation, 2, has_bias=True, permute=permute)
    close(run(layer, x, {"weight": w, "bias": bias}), expected)


@pytest.mark.parametrize("permute", [False, True])
@pytest.mark.parametrize("normed", [False, True])
def test_transposed_convolutions(normed, permute):
    x, v, g, bias = floats(2, 4, 5), floats(4, 6, 3), floats(4, 1, 1), floats(6)
    w = g * v / np.linalg.norm(v, axis=(1, 2), keepdims=True) if normed else v

    def channel(one, out):
        parts = (np.convolve(spread(one[i], [3]), spread(w[i, out], [2])) for i in range(4))
        return sum(parts)[2:-1] + bias[out]

    expected = np.array([[channel(one, out) for out in range(6)] for one in x])
    if not permute:
        x, v, expected = x.swapaxes(1, 2), v.T, expected.swapaxes(1, 2)
    kind = nn.WeightNormConvTranspose1d if normed else nn.ConvTranspose1d
    layer = kind(3, 4, 6, F32, 3, 2, 2, 1, has_bias=True, permute=permute, name="up")
    state = {"up.weight_g": g, "up.weight_v": v} if normed else {"up.weight": v}
    close(run(layer, x, state | {"up.bias": bias}), expected)


def standardised(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)


@pytest.mark.parametrize("system", [nn, eager])
def test_group_norm(system):
    x, weight, bias = floats(2, 6, 5), floats(6), floats(6, seed=1)
    plain = standardised(x.reshape(2, 3, -1)).reshape(x.shape)
    close(run(system.GroupNorm(3, 6, 0.1, affine=False), x, {}), plain)
    found = run(system.GroupNorm(3, 6, 0.1), x, {"weight": weight, "bias": bias})
    close(found, plain * weight[:, None] + bias[:, None])


def test_the_other_norms():
    x, weight = floats(2, 6), floats(6)
    close(run(nn.ConstantLayerNorm(6, CPU, F32, 0.1), x, {}), standardised(x))
    expected = x / np.sqrt((x**2).mean(-1, keepdims=True) + 0.1) * (1 + weight)
    close(run(eager.GemmaRMSNorm(6, 0.1), x, {"weight": weight}), expected)


@pytest.mark.parametrize(("stacked", "causal", "scale"), [(False, False, None), (True, True, 0.3)])
def test_attention(stacked, causal, scale):
    x, w, b = floats(2, 5, 6), floats(4, 6, 6) / 2, floats(4, 6)
    q, k, v = ((x @ w[i].T + b[i]).reshape(2, 5, 2, 3) for i in range(3))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k) * (scale or 3**-0.5)
    shares = special.softmax(np.where(np.tri(5) + (not causal), scores, -np.inf), axis=-1)
    expected = np.einsum("bhqk,bkhd->bqhd", shares, v).reshape(x.shape) @ w[3].T + b[3]
    parts = {"qkv": slice(3), "o": 3} if stacked else {"q": 0, "k": 1, "v": 2, "o": 3}
    state = {f"{name}_proj.weight": w[part].reshape(-1, 6) for name, part in parts.items()}
    state |= {f"{name}_proj.bias": b[part].ravel() for name, part in parts.items()}
    layer = nn.MultiheadAttention(2, 6, [CPU], F32, scale, True, True, stacked)
    options = {"mask_variant": MHAMaskVariant.CAUSAL_MASK} if causal else {}
    close(run(layer, x, state, **options), expected)


# Heads of 8 with the base 10,000 turn by these angles at each position.
PLAIN = np.array([1, 0.1, 0.01, 0.001])


def turned(x, table, interleaved):
    """`table` has a complex factor for each position and pair."""
    halves = (
        (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :4], np.s_[..., 4:])
    )
    z, result = (x[halves[0]] + 1j * x[halves[1]]) * table[:, None], np.empty(x.shape)
    result[halves[0]], result[halves[1]] = z.real, z.imag
    return result


def circle(positions, frequencies):
    return np.exp(1j * np.outer(positions, frequencies))


@pytest.mark.parametrize("interleaved", [True, False])
def test_rotary_embeddings(interleaved):
    x = floats(2, 3, 2, 8)
    expected = turned(x, circle([5, 6, 7], PLAIN), interleaved)
    layer = nn.RotaryEmbedding(16, 2, 10_000, 4, interleaved=interleaved)
    close(run(layer, x, {}, start_pos=5), expected)
    graph = build(layer, tensor(2, "n", 2, 8), tensor(dtype=DType.int64))
    close(execute(graph, x, np.array(5))[0], expected)
    with pytest.raises(ValueError, match="out of range"):
        execute(graph, x, np.array(6))

    table = rope.positional_embedding(8, 10_000, 8)
    given = nn.RotaryEmbedding(16, 2, 1, 1, None, table.to_numpy(), interleaved)
    close(run(given, x, {}, start_pos=5), expected)
    layer = (eager.RotaryEmbedding if interleaved else eager.TransposedRotaryEmbedding)(table)
    assert (layer.dim, layer.max_sequence_length) == (8, 8)
    close(layer(Tensor(x), 5).to_numpy(), expected)
    close(layer(Tensor(x), Tensor(np.array(5))).to_numpy(), expected)
    close(
        run(layer, x, {"weight": table.to_numpy()}),
        turned(x, circle([0, 1, 2], PLAIN), interleaved),
    )


# In 200 positions the pairs turn 31.8, 3.18, 0.318 and 0.0318 times.
KEPT = (10 / math.pi - 1) / 3
YARN = PLAIN * [1, 1 / 2 + 1 / 8, 1 / 4, 1 / 4]
GAIN = 1 + math.log(4) / 10


@pytest.mark.parametrize(
    ("kind", "params", "table", "scale"),
    [
        (nn.Llama3RotaryEmbedding, None, circle(range(12), PLAIN), 1),
        (
            nn.Llama3RotaryEmbedding,
            nn.Llama3RopeScalingParams(8, 1, 4, 200),
            circle(range(12), PLAIN * [1, KEPT + (1 - KEPT) / 8, 1 / 8, 1 / 8]),
            1,
        ),
        (
            nn.Llama3RotaryEmbedding,
            nn.Llama3RopeScalingParams(8, 1, 1, 200),
            circle(range(12), PLAIN / [1, 1, 8, 8]),
            1,
        ),
        (
            nn.LongRoPERotaryEmbedding,
            nn.LongRoPEScalingParams([1, 2, 3, 4], [5, 6, 7, 8], 4, 16),
            np.vstack(
                [circle(range(4), PLAIN / [1, 2, 3, 4]), circle(range(4, 12), PLAIN / [5, 6, 7, 8])]
            ),
            math.sqrt(2),
        ),
        (
            nn.YarnRotaryEmbedding,
            nn.YarnScalingParams(4, 16, 1, 200, True),
            circle(range(6), YARN) * GAIN,
            1,
        ),
        (
            rotary_embedding.DeepseekYarnRotaryEmbedding,
            rotary_embedding.DeepseekYarnRopeScalingParams(4, 200, 16, 1, 1, 0),
            circle(range(6), YARN) * GAIN,
            GAIN**2,
        ),
    ],
)
def test_scaled_tables(kind, params, table, scale):
    layer = kind(8, 1, 10_000, 6, scaling_params=params)
    close(evaluate(lambda: layer.freqs_cis), table.view(float))
    assert layer.compute_scale() == pytest.approx(scale / math.sqrt(8))


def test_yarn_for_tensors():
    found = yarn.positional_embedding(8, 10_000, 800, 200, 16, 1).to_numpy()
    close(found.reshape(800, 8), (circle(range(800), YARN) * GAIN).view(float))


def test_a_dynamic_table_grows_and_shrinks():
    layer = nn.DynamicRotaryEmbedding(8, 1, 10_000, 4)

    def table(positions):
        layer.maybe_update_freqs(positions)
        return layer.freqs_cis

    for count, rows in ((7, 14), (5, 14), (3, 8)):
        close(evaluate(table, np.arange(count)), circle(range(rows), PLAIN).view(float))


def test_activations_by_name():
    x = floats(7)
    for name, expected in {
        "gelu": x * special.ndtr(x),
        "quick_gelu": x * special.expit(1.702 * x),
        "swish": x * special.expit(x),
    }.items():
        close(activation_function_from_name(name)(Tensor(x)).to_numpy(), expected)
    close(evaluate(lambda x: nn.clamp(x, -0.5, 0.25), x), x.clip(-0.5, 0.25))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: nn.Conv2d(3, 4, 6, F32, num_groups=4), "4 groups do not divide"),
        (lambda x: nn.Conv2d(3, 4, 6, F32, padding=(1, 2, 3)), "padding takes"),
        (lambda x: nn.Conv2d(3, 4, 6, F32)(x), "rank 4"),
        (lambda x: eager.GroupNorm(4, 6), "4 groups do not divide"),
        (lambda x: nn.GroupNorm(1, 6, affine=False)(x), "the channels"),
        (lambda x: nn.MultiheadAttention(4, 6), "4 heads"),
        (lambda x: nn.MultiheadAttention(2, 4, [CPU, CPU]), "one device"),
        (lambda x: nn.RotaryEmbedding(3, 1, 10, 4)(x), "pairs"),
        (lambda x: nn.RotaryEmbedding(2, 1, 10, 4)(x), "size of a head"),
        (lambda x: activation_function_from_name("mish"), "'mish' is none of"),
    ],
)
def test_bad_settings(forward, message):
    with pytest.raises(ValueError, match=message):
        build(forward, type_of(floats(2, 3, 4)))
