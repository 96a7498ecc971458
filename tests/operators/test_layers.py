"""Products, norms, recurrences and attention, where onnxruntime is wrong or has no kernel."""

import itertools
import math
import random

import numpy as np
import pytest

from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests.operators.layer_cases import Draw, case
from tests.support import apply, assert_same, one_node, onnxruntime_run, run

INF, NAN = np.inf, np.nan


@pytest.fixture
def normal():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.standard_normal(shape, np.float32)


def assert_close(found, expected):
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_gemm_takes_vectors_and_batches(normal):
    a, b, c = normal(2, 3, 4), normal(3, 5), normal(5)
    assert_close(apply("Gemm", a, b, c, transA=1), np.einsum("bkm,kn->bmn", a, b) + c)
    assert_close(apply("Gemm", a[0, :, 0], b, transA=1), a[0, :, 0] @ b)


def test_gemm_on_integers():
    assert_same(apply("Gemm", [[2**53 + 1]], [[1]], [2], alpha=3.0, beta=-1.0), [[3 * 2**53 + 1]])
    assert_same(apply("Gemm", [[3]], [[1]], [1], alpha=0.5, beta=0.5), [[2]])


def test_gemm_ignores_c_when_beta_is_zero():
    assert_same(apply("Gemm", [[2.0]], [[3.0]], [NAN], beta=0.0), [[6.0]])


def test_grouped_matmul_against_a_loop(normal):
    x, weights, bias, groups = normal(3, 4), normal(3, 2, 4), normal(3, 2), [[2, 2], [0, 2], [2, 0]]
    expected = [[weights[g] @ x[m] + bias[g] for g in row] for m, row in enumerate(groups)]
    assert_close(apply("GroupedMatMul", x, weights, groups, bias, transB=1), expected)


def test_einsum_puts_capitals_first_without_an_arrow():
    # onnxruntime refuses the equation, though ONNX's text gives this very order.
    assert_same(
        apply("Einsum", [1, 2], [1, 10, 100], equation="a,B"), [[1, 2], [10, 20], [100, 200]]
    )


def test_einsum_broadcasts_and_sums_an_ellipsis():
    assert_same(apply("Einsum", [[1], [2]], [[1, 10]], equation="...,...->"), 33)
    assert_same(apply("Einsum", [2**53, 1], [1, 1], equation="i,i"), 2**53 + 1)


def test_det_against_the_sum_over_permutations(normal):
    x = normal(4, 4).astype(np.float64) * 1e50
    expected = math.fsum(
        (-1) ** sum(a > b for a, b in itertools.combinations(order, 2)) * x[range(4), order].prod()
        for order in itertools.permutations(range(4))
    )
    np.testing.assert_allclose(apply("Det", x), expected, rtol=5e-15)
    assert_same(apply("Det", np.ones((2, 0, 0), np.float32)), [1.0, 1.0])


def layer_norm(x, epsilon=1e-12, ddof=0):
    x = x.astype(np.float64)
    y = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, ddof=ddof, keepdims=True) + epsilon)
    return [y.astype(np.float32)]


def test_layer_norm_faults_are_exposed_and_a_large_mean_is_no_alarm(normal):
    def verdict(x, backend):
        model, feeds = one_node(
            "LayerNormalization", x, np.ones(384, "f4"), epsilon=1e-12, opset=17
        )
        return judge(from_proto(model), feeds, backend(model, feeds)).verdict

    x = 0.3 * normal(4, 384)
    assert verdict(x, lambda *_: layer_norm(x)) == "conforms"
    assert verdict(x, lambda *_: layer_norm(x, epsilon=1e-5)) == "violation"
    assert verdict(x, lambda *_: layer_norm(x, ddof=1)) == "violation"
    assert verdict(normal(4, 384) + 1000, onnxruntime_run) == "conforms"


def test_float16_norms_do_not_overflow_inside():
    x, one = np.array([[[-60000, 60000]]], np.float16), np.ones(1, np.float16)
    expected = np.array([[[-1, 1]]], np.float16)
    assert_same(apply("LayerNormalization", x, one), expected)
    assert_same(apply("InstanceNormalization", x, one, 0 * one), expected)


def test_mean_variance_normalization_adds_its_epsilon():
    # onnxruntime leaves it out, and so gives NaN for equal elements.
    found = apply("MeanVarianceNormalization", [[-1e-9, 1e-9], [3.0, 3.0]], axes=(1,), opset=13)
    assert_close(found, [[-0.5, 0.5], [0, 0]])


def test_old_group_norm_scales_whole_groups():
    found = apply(
        "GroupNormalization",
        [[1.0, 3, 9, 5]],
        [2.0, 10],
        [0.0, 1],
        num_groups=2,
        epsilon=0.0,
        opset=18,
    )
    assert_same(found, [[-2.0, 2, 11, -9]])


@pytest.mark.parametrize("opset", [9, 15])
def test_unnamed_outputs_do_not_put_batch_norm_in_training(opset):
    text = """g (float[2] x, float[1] one) => (float[2] y) {
        y, "", "" = BatchNormalization<epsilon = 0.0>(x, one, one, one, one)
    }"""
    assert_same(run(text, opset, x=[3, 7], one=[1])[0], [3.0, 7.0])


@pytest.mark.parametrize("size", [2, 4, 2**40])
def test_lrn_with_an_even_window_against_a_loop(normal, size):
    x = normal(5).astype(np.float64)
    sums = [np.sum(x[max(0, c - (size - 1) // 2) : c + size // 2 + 1] ** 2) for c in range(5)]
    found = apply("LRN", x[None], size=size, alpha=float(size))
    assert_close(found[0], x / (1 + np.array(sums)) ** 0.75)


def test_an_ignored_sample_adds_nothing_even_if_infinite():
    x = [[-INF, -INF], [-1.0, -2.0]]
    assert_same(apply("NegativeLogLikelihoodLoss", x, [0, 1], ignore_index=0), 2.0)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("seed", range(4))
def test_layout_moves_the_batch_to_the_front(name, seed):
    inputs, options = case(name, Draw(random.Random(seed)))
    y, *states = apply(name, *inputs, **options)
    moved = [
        x.swapaxes(0, 1) if i in (0, 5, 6) and x is not None else x for i, x in enumerate(inputs)
    ]
    found = apply(name, *moved, **options | {"opset": 14, "layout": 1})
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)


def test_a_reversed_sequence_starts_at_its_own_end():
    x = np.array([[1, 1, 1], [2, 2, 2]], np.float32)[..., None]
    lengths, start = np.array([2, 1, 0], np.int32), np.full((1, 3, 1), 3, np.float32)
    options = {"direction": "reverse", "activations": ("Affine",), "outputs": 2}
    y, last = apply("RNN", x, [[[1.0]]], [[[10.0]]], None, lengths, start, **options)
    assert_same(y.squeeze(), [[321.0, 31, 0], [32, 0, 0]])
    assert_same(last.squeeze(), [321.0, 31, 3])


@pytest.mark.long
def test_swapped_lstm_gates_and_a_slightly_wrong_bias_are_exposed(normal):
    x, w, r, bias = normal(20, 1, 4), normal(1, 16, 4), normal(1, 16, 4) / 2, normal(1, 32)
    model, feeds = one_node("LSTM", x, w, r, bias, hidden_size=4, opset=14)
    for wrong in ({"x1": np.roll(w, 4, 1)}, {"x3": bias * np.float32(1.001)}):
        results = onnxruntime_run(model, feeds | wrong)
        assert judge(from_proto(model), feeds, results).verdict == "violation"


def seen_keys(queries, keys, *inputs, **options):
    """For each query, the keys that have any weight."""
    q, k = np.zeros((1, 1, queries, 1), np.float32), np.zeros((1, 1, keys, 1), np.float32)
    weights = apply("Attention", q, k, k, *inputs, qk_matmul_output_mode=3, outputs=4, **options)[3]
    return [np.flatnonzero(row).tolist() for row in weights[0, 0]]


def test_which_keys_a_query_sees():
    past = np.zeros((1, 1, 1, 1), np.float32)
    # onnxruntime lets a single query see every key once there is a past.
    assert seen_keys(1, 3, None, past, past, is_causal=1) == [[0, 1]]
    assert seen_keys(3, 4, None, None, None, [2], is_causal=1) == [[], [0], [0, 1]]
    assert seen_keys(3, 4, left_window_size=0, right_window_size=1) == [[0, 1], [1, 2], [2, 3]]
    assert seen_keys(2, 3, [[True, False], [False, False]]) == [[0], []]
    assert seen_keys(1, 3, [[True]], opset=23) == [[0, 1, 2]]


def test_attention_takes_a_negative_scale():
    one, k = [[[[1.0]]]], [[[[0.0], [1000.0]]]]
    assert_close(apply("Attention", one, k, [[[[5.0], [7.0]]]], scale=-1.0), [[[[5.0]]]])


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(("q_heads", "k_heads", "v_heads"), [(4, 2, 0), (2, 2, 4)])
@pytest.mark.parametrize("steps", [0, 3])
def test_linear_attention_against_a_loop(normal, rule, q_heads, k_heads, v_heads, steps):
    count = v_heads or k_heads
    q, k, v = normal(steps, q_heads, 2), normal(steps, k_heads, 2), normal(steps, count, 3)
    decay = -np.abs(normal(steps, count, 2)) if "gated" in rule else None
    beta = normal(steps, count, 1) if "delta" in rule else None
    past = normal(count, 2, 3)

    state, y, history = past.astype(float), np.zeros((steps, 4, 3)), np.zeros((steps, count, 2, 3))
    for t in range(steps):
        for h in range(count):
            key, update = k[t, h * k_heads // count], v[t, h]
            if decay is not None:
                state[h] *= np.exp(decay[t, h, :, None].astype(float))
            if beta is not None:
                update = beta[t, h] * (update - state[h].T @ key)
            state[h] += np.outer(key, update)
        history[t] = state
        y[t] = [q[t, h * q_heads // 4] @ state[h * count // 4] / 2**0.5 for h in range(4)]

    def packed(x):
        return None if x is None else x.reshape(1, steps, x.shape[1] * x.shape[2])

    inputs = packed(q), packed(k), packed(v), past[None], packed(decay), packed(beta)
    counts = {"q_num_heads": q_heads, "kv_num_heads": k_heads, "v_num_heads": v_heads}
    found = apply("LinearAttention", *inputs, update_rule=rule, outputs=3, **counts)
    for pair in zip(found, [packed(y), state[None], history[None]], strict=True):
        assert_close(*pair)


def test_ignoring_input_forget_is_exposed():
    # With Relu and no input, the gates are the biases: input 1/4, output 1, forget 1/2, new 8.
    zeros, bias = np.zeros((1, 4, 1), np.float32), [[0.25, 1, 0.5, 8, 0, 0, 0, 0]]
    inputs = [[[0.0]]], zeros, zeros, bias, None, None, [[[4.0]]]
    options = {"activations": ("Relu",) * 3, "input_forget": 1}
    assert_same(apply("LSTM", *inputs, **options), [[[[5.0]]]])
    model, feeds = one_node("LSTM", *inputs, **options)
    verdicts = [judge(from_proto(model), feeds, [np.float32([[[[y]]]])]).verdict for y in (5, 4)]
    assert verdicts == ["conforms", "violation"]


def test_the_causal_bias_is_added_to_the_mask():
    x = np.zeros((1, 1, 2, 1), np.float32)
    options = {"is_causal": 1, "qk_matmul_output_mode": 2, "outputs": 4}
    biased = apply("Attention", x, x, x, [[1.0, INF], [2.0, 3.0]], **options)[3]
    assert_same(biased, [[[[1.0, NAN], [2.0, 3.0]]]])
