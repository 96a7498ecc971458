"""The random operators: their distributions, and what a draw depends on."""

import math

import numpy as np
import pytest
from scipy import stats

from refgraph import GraphError
from refgraph.interpreter.eager import eager_under
from refgraph.interpreter.policies import Canonical
from refgraph.ir import dims, dtypes
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.verify import verify
from tests.support import apply, assert_same, one_node, onnxruntime_run, program, run

COUNT = 20_000
LIKE = np.zeros(COUNT, np.float32)
UNLIKELY = 1e-4


@pytest.mark.parametrize(
    ("name", "attributes", "distribution"),
    [
        ("RandomNormal", {"mean": 2.0, "scale": 3.0}, stats.norm(2, 3)),
        ("RandomUniform", {"low": -1.0, "high": 3.0}, stats.uniform(-1, 4)),
    ],
)
def test_distributions(name, attributes, distribution):
    plain = apply(name, shape=(COUNT,), **attributes)
    like = apply(f"{name}Like", LIKE, seed=5.0, **attributes)
    for draws in (plain, like):
        assert draws.dtype == np.float32
        assert stats.kstest(draws, distribution.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [dtypes.FLOAT16, dtypes.BFLOAT16])
def test_rounding_does_not_take_a_uniform_draw_to_its_upper_end(dtype):
    draws = apply("RandomUniform", shape=(COUNT,), dtype=dtype)
    assert draws.dtype == dtype
    assert 0.99 < draws.astype(float).max() < 1


def test_an_interval_may_be_one_point_and_a_shape_may_be_empty():
    assert_same(apply("RandomUniformLike", 0.0, low=2.0, high=2.0), 2.0)
    assert_same(apply("RandomNormalLike", 0.0, scale=0.0, mean=2.0), 2.0)
    assert apply("RandomNormal", shape=(2, 0)).shape == (2, 0)


def test_bernoulli_gives_one_with_the_probability():
    ones = apply("Bernoulli", LIKE + 0.2, dtype=dtypes.BOOL)
    assert stats.binomtest(int(ones.sum()), COUNT, 0.2).pvalue > UNLIKELY


def test_multinomial_follows_each_rows_softmax():
    chances = np.array([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]])
    logits = np.log(chances) + np.array([[1000], [-1000]])
    for row, expected in zip(apply("Multinomial", logits, sample_size=COUNT), chances, strict=True):
        assert stats.chisquare(np.bincount(row), expected * COUNT).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("name", "x", "canonical"),
    [
        ("Bernoulli", [-1.0, 2.0, math.nan], [0, 1, 0]),
        ("Multinomial", [[-math.inf] * 2, [0.0, math.nan]], [[0], [0]]),
    ],
)
def test_a_draw_from_no_distribution_is_undefined(name, x, canonical):
    policy = Canonical()
    assert eager_under(policy).step(name, x).tolist() == canonical
    assert any(event.question.undefined for event in policy.events)


def test_two_nodes_draw_alike_only_with_one_seed():
    text = """g (float[64] x) => (a, b, c, d, e) {
        a = RandomUniformLike(x)  b = RandomUniformLike(x)
        c = RandomUniformLike<seed=1.0>(x)  d = RandomUniformLike<seed=1.0>(x)
        e = RandomUniformLike<seed=2.0>(x)
    }"""
    first, again = (run(text, x=LIKE[:64]) for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert_same(first[2], first[3])
    assert len({draws.tobytes() for draws in first}) == 4


def test_another_generator_is_no_violation():
    model, feeds = one_node("RandomUniformLike", [0.0, 0.0], seed=3.0, opset=18)
    assert judge(from_proto(model), feeds, onnxruntime_run(model, feeds)).verdict == "inconclusive"


@pytest.mark.parametrize(("ratio", "kept"), [(0.75, 0.25), (None, 0.5)])
def test_training_drops_and_rescales(ratio, kept):
    y, mask = apply("Dropout", LIKE + 3, ratio, True, outputs=2)
    assert_same(y, np.float32(mask * 3 / kept))
    assert stats.binomtest(int(mask.sum()), COUNT, kept).pvalue > UNLIKELY


@pytest.mark.parametrize("settings", [(), (0.5,), (7.0, False), (0.0, True)])
def test_dropout_draws_only_in_training(settings):
    x = np.float32([-0.0, math.inf, 0.1])
    model, feeds = one_node("Dropout", x, *settings, outputs=2)
    kept = np.ones(3, bool)
    assert judge(from_proto(model), feeds, [x, kept], profile="strict").verdict == "conforms"
    assert judge(from_proto(model), feeds, [x, ~kept]).verdict == "violation"
    assert judge(from_proto(model), feeds, [np.nextafter(x, 0), kept]).verdict == "violation"


@pytest.mark.parametrize("opset", [7, 10, 12, 22])
@pytest.mark.parametrize("outputs", [1, 2])
def test_onnxruntimes_idle_dropout_conforms(opset, outputs):
    model, feeds = one_node("Dropout", [1.5, -2.0], opset=opset, outputs=outputs)
    assert judge(from_proto(model), feeds, onnxruntime_run(model, feeds)).verdict == "conforms"


def test_types():
    text = """g (float[n, 5] x, bool training) => (a, b, c) {
        a = RandomNormalLike<dtype=10>(x)
        b = Multinomial<sample_size=3, dtype=7>(x)
        y, c = Dropout(x, "", training)
    }"""
    n = dims.symbol("n")
    assert [(y.dtype, y.shape) for y in verify(program(text)).outputs] == [
        (dtypes.FLOAT16, (n, 5)),
        (dtypes.INT64, (n, 3)),
        (dtypes.BOOL, (n, 5)),
    ]
    with pytest.raises(GraphError, match="G6"):
        apply("RandomUniformLike", [1, 2])
