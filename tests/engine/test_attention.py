"""Attention over a cache, rotary embeddings and TensorScatter, on each instruction path."""

import ml_dtypes
import numpy as np
import pytest

from tests.engine.support import (
    assert_on_kernels,
    check_canonical,
    check_refused,
    check_threads,
    check_whole,
    judged,
    kernels_of,
    normal,
)
from tests.support import parse

pytestmark = pytest.mark.usefixtures("every_path")

MICROSOFT = {"domain": "com.microsoft"}
GROUPED = {"num_heads": 6, "kv_num_heads": 2, **MICROSOFT}


def some(*shapes):
    return [shape and normal(shape, seed=seed) / 3 for seed, shape in enumerate(shapes)]


def flags(*shape):
    return np.random.default_rng(1).random(shape) < 0.7


def standard(queries, keys, size=16, heads=(2, 1), past=None, value_size=None):
    """Its inputs up to `past_value`, with no mask."""
    many, few = heads
    shapes = [(1, many, queries, size), (1, few, keys, size), (1, few, keys, value_size or size)]
    if past is None:
        return some(*shapes)
    return some(*shapes, None, *((*shape[:2], past, shape[3]) for shape in shapes[1:]))


def grouped(steps, tokens, held, size=16, packed=False):
    """GroupQueryAttention's inputs up to `sin`. `tokens` has a count for each sample."""
    batch, total = len(tokens), max(tokens)
    new = [(batch, steps, heads * size) for heads in ((10,) if packed else (6, 2, 2))]
    past = None if held is None else (batch, 2, held, size)
    *tensors, angles = some(*new, *[None] * (3 - len(new)), past, past, (total, 4))
    return [*tensors, np.int32(tokens) - 1, np.int32(total), np.cos(angles), np.sin(angles)]


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 97), (3, 193), (17, 96), (65, 100)])
def test_sizes_around_a_block(queries, keys):
    check_whole("Attention", *standard(queries, keys))
    check_whole("Attention", *standard(queries, keys, 5, (3, 3), value_size=7), is_causal=1)


@pytest.mark.long
@pytest.mark.parametrize("queries", [1, 2, 4, 5, 8, 9, 16, 33, 64, 200])
def test_more_sizes(queries):
    for heads, past in [((1, 1), 95), ((9, 1), 0), ((68, 1) if queries == 1 else (4, 2), 7)]:
        inputs = standard(queries, queries, 48, heads, past, 80)
        check_whole("Attention", *inputs, is_causal=1, outputs=3)
    inputs = standard(queries, 210)
    check_whole("Attention", *inputs, left_window_size=30, right_window_size=2, opset=25)


@pytest.mark.parametrize("queries", [1, 19])
def test_masks_windows_and_a_past(queries):
    q, k, v, _, *past = standard(queries, queries, past=90)
    mask = flags(2, queries, 90 + queries)
    mask[0, 0] = False  # a query that sees nothing
    check_whole("Attention", q, k, v, mask, *past, outputs=3, opset=23)
    bias = np.where(mask[1], normal(90 + queries), np.float32(-np.inf))
    check_whole("Attention", q, k, v, bias, *past, softcap=2.0, scale=-0.7, is_causal=1)
    check_whole("Attention", q, k, v, None, *past, left_window_size=3, is_causal=1, opset=25)


def test_packed_heads_in_a_cache_of_fixed_size():
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
    for queries in (1, 7):
        inputs = *some((3, queries, 64), (3, 100, 32), (3, 100, 32)), None, None, None
        check_whole("Attention", *inputs, np.array([100, 3, 0]), **heads)
    check_whole("Attention", *inputs[:3], outputs=3, **heads)
    check_refused("Attention", *inputs, np.array([1, 101, 1]), **heads)


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_hidden_infinity_or_nan_is_not_lost(special):
    for queries, operand in [(1, 1), (1, 2), (20, 1), (20, 2)]:
        inputs = standard(queries, 120, heads=(1, 1))
        inputs[0], inputs[operand][0, 0, -1, 3] = np.abs(inputs[0]), special
        check_canonical("Attention", *inputs, is_causal=1, on_kernels=False)


def test_scores_that_overflow_are_left_to_the_reference():
    q, k, v = standard(2, 5)
    check_canonical("Attention", q * 1e20, k * 1e20, v, scale=1e-40, on_kernels=False)


@pytest.mark.parametrize("queries", [1, 9])
def test_multi_head(queries):
    q, k, v, bias, *past = some(
        *[(2, queries, 32)] * 3, (1, 2, queries, 5 + queries), *[(2, 2, 5, 16)] * 2
    )
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 3, **MICROSOFT}
    for mask in (None, flags(2, 5 + queries), flags(2, queries, 5 + queries)):
        inputs = q, k, v, None, None if mask is None else np.int32(mask), bias, *past
        check_whole("MultiHeadAttention", *inputs, **options)
    check_whole("MultiHeadAttention", q, *past, num_heads=2, scale=0.5, **MICROSOFT)


@pytest.mark.parametrize(
    ("steps", "tokens", "held"),
    [(1, [98], 97), (5, [5], 0), (18, [18, 3], None), (1, [2, 9], 12), (3, [40], 37)],
)
def test_grouped(steps, tokens, held):
    inputs = grouped(steps, tokens, held, packed=len(tokens) == 1)
    check_whole("GroupQueryAttention", *inputs, constant=[6], do_rotary=1, outputs=3, **GROUPED)


@pytest.mark.parametrize("steps", [1, 10])
def test_grouped_options(steps):
    def check(*inputs, **options):
        check_whole("GroupQueryAttention", *inputs, constant=[6], **options, **GROUPED)

    inputs = grouped(steps, [20 + steps, 12], 20)
    positions, (bias, sinks) = (
        np.arange(2 * steps).reshape(2, -1),
        some((2, 1, steps, 20 + steps), (6,)),
    )
    check(*inputs, positions, bias, 5 * sinks, do_rotary=1, rotary_interleaved=1)
    check(*inputs[:7], local_window_size=4, softcap=1.5, smooth_softmax=1, outputs=3)
    for cache in inputs[3:5]:
        cache[1, :, 12 - steps :] = np.nan  # the spare rows
    check(*inputs[:7], causal=0, outputs=3)


def test_grouped_refuses_bad_lengths():
    for last in (-1, 9, 7):  # before the start, past the total, and more old tokens than are held
        inputs = grouped(1, [9], 6)
        inputs[5][0] = last
        check_refused("GroupQueryAttention", *inputs[:7], constant=[6], outputs=3, **GROUPED)
    inputs = grouped(1, [9], 8)
    short = (table[:8] for table in inputs[7:])
    check_refused("GroupQueryAttention", *inputs[:7], *short, constant=[6], do_rotary=1, **GROUPED)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bits(dtype):
    def narrow(inputs):
        return [x.astype(dtype) if x is not None and x.dtype == np.float32 else x for x in inputs]

    q, k, v, _, *past = narrow(standard(5, 5, past=9))
    check_whole("Attention", q, k, v, normal((5, 14), dtype), *past, is_causal=1, outputs=3)
    inputs = narrow(grouped(1, [12, 4], 11, packed=True))
    check_whole("GroupQueryAttention", *inputs, constant=[6], do_rotary=1, outputs=3, **GROUPED)
    check_whole("RotaryEmbedding", q, *inputs[7:], np.arange(5)[None], rotary_embedding_dim=8)


def test_the_lowest_float16_can_outweigh_a_score_that_is_seen():
    q, k = np.full((1, 70, 1), 300, np.float16), np.full((1, 70, 1), -300, np.float16)
    options = {"num_heads": 1, "unidirectional": 1, **MICROSOFT}
    check_canonical("MultiHeadAttention", q, k, np.float16(np.arange(70)[None, :, None]), **options)


def test_threads():
    check_threads("Attention", *standard(70, 70, 32, (4, 2), 200), is_causal=1, outputs=3)
    inputs = grouped(1, [700, 300], 699, size=64)
    check_threads("GroupQueryAttention", *inputs, constant=[6], do_rotary=1, outputs=3, **GROUPED)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotations(interleaved):
    x, cos, sin = some((2, 3, 5, 20), (7, 9), (7, 9))
    options = {"interleaved": interleaved, "rotary_embedding_dim": 18, "num_heads": 3}
    positions, packed = np.arange(10).reshape(2, 5) % 7, x.reshape(2, 5, 60)
    check_whole("RotaryEmbedding", x, cos, sin, positions[:1] - 3, **options)
    check_whole("RotaryEmbedding", packed, cos[None, :5], sin[None, :5], **options)
    check_whole("RotaryEmbedding", packed, positions, cos, sin, **options, **MICROSOFT)
    check_whole("RotaryEmbedding", x, np.array([2]), cos, sin, **options, **MICROSOFT)
    check_refused("RotaryEmbedding", x, cos, sin, positions + 1, **options)
    for wrong in (positions - 1, np.array([3])):
        check_refused("RotaryEmbedding", x, wrong, cos, sin, **options, **MICROSOFT)


def test_tensor_scatter():
    cache, update = some((2, 3, 9, 4), (2, 3, 4, 4))
    check_canonical("TensorScatter", cache, update, [5, 0])
    check_canonical("TensorScatter", cache > 0, update > 0)
    check_canonical("TensorScatter", cache, update, [-2, 16], mode="circular")
    check_canonical("TensorScatter", cache, cache[..., :1] + 1, [3, 1], axis=3)
    for wrong in ([6, 0], [0, -1]):
        check_refused("TensorScatter", cache, update, wrong)


SPELLED = """g (float[1, 6, s, 16] q, float[1, 2, s, 16] k, float[1, 2, s, 16] v,
        float[1, 2, p, 16] old_k, float[1, 2, p, 16] old_v, float[s, t] mask) => (OUTPUTS)
    <int64[1] two = {2}, int64[5] thrice = {1, 1, 3, 1, 1}, int64[4] heads = {1, 6, -1, 16},
        int64[3] flat = {6, -1, 16}, int64[4] turned = {1, 6, 16, -1}, int64[3] rows = {1, -1, 96},
        float half = {0.5}, float zero = {0}> {
    all_k = Concat<axis=2>(old_k, k)  all_v = Concat<axis=2>(old_v, v)
    k1 = Unsqueeze(all_k, two)  k2 = Expand(k1, thrice)  k3 = Reshape(k2, heads)
    v1 = Unsqueeze(all_v, two)  v2 = Expand(v1, thrice)  v3 = Reshape(v2, heads)
    BODY
}"""
PRODUCTS = """k4 = Reshape(k3, flat)  k5 = Transpose<perm=[0, 2, 1]>(k4)  k6 = Reshape(k5, turned)
    a = Mul(q, half)  b = Mul(k6, half)  scores = MatMul(a, b)  masked = Add(scores, mask)
    p = Softmax(masked)  n = IsNaN(p)  w = Where(n, zero, p)  y = MatMul(w, v3)"""


def spelled(body, steps, outputs="y, all_k, all_v", blind=False):
    header = '<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>'
    model = parse(header + SPELLED.replace("BODY", body).replace("OUTPUTS", outputs))
    shapes = (1, 6, steps, 16), *[(1, 2, steps, 16)] * 2, *[(1, 2, 7, 16)] * 2, (steps, 7 + steps)
    feeds = dict(zip(["q", "k", "v", "old_k", "old_v", "mask"], some(*shapes), strict=True))
    feeds["mask"][0, : None if blind else 2] = -np.inf
    return judged(model, feeds)


@pytest.mark.parametrize("steps", [1, 9])
def test_spelled_out_attention_copies_no_repeated_head(steps):
    packing = """
        q1 = Transpose<perm=[0, 2, 1, 3]>(q)  k4 = Transpose<perm=[0, 2, 1, 3]>(k3)
        v4 = Transpose<perm=[0, 2, 1, 3]>(v3)
        a = Reshape(q1, rows)  b = Reshape(k4, rows)  c = Reshape(v4, rows)
        y = com.microsoft.MultiHeadAttention<num_heads=6>(a, b, c)"""
    for body, last in [(PRODUCTS, "MatMul"), (packing, "MultiHeadAttention")]:
        recording = spelled(body, steps, blind=steps > 1)
        assert_on_kernels(recording)
        assert kernels_of(recording) == [*[("movement", "Concat")] * 2, ("kernel", last)]
        assert not any(x.kernels for path, x in recording.nodes.items() if path[-1].op == "Expand")


def test_what_only_resembles_attention_keeps_its_meaning():
    for body, outputs in [
        (PRODUCTS, "y, p"),
        (PRODUCTS.replace("Transpose<perm=[0, 2, 1]>", "Identity"), "y"),
        (PRODUCTS.replace("Softmax", "Softmax<axis=1>"), "y"),
        (PRODUCTS.replace("(n, zero, p)", "(n, half, p)"), "y"),
    ]:
        assert "kernel" not in dict(kernels_of(spelled(body, 9, outputs, "half, p" in body)))
    assert "kernel" in dict(kernels_of(spelled(PRODUCTS, 9, "y, b, v3")))
    unguarded = spelled(PRODUCTS.split("n = IsNaN")[0] + "y = MatMul(p, v3)", 9, blind=True)
    assert np.isnan(unguarded.outputs[0][:, :, 0]).all()
