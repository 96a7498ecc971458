"""No `conforms` without power, and no gross fault behind `inconclusive`."""

import numpy as np
import pytest
import scipy.special

from refgraph.oracle import Doubt, constants
from tests import support
from tests.oracle.common import f32, normal, of_graph, of_node, scaled

nan, inf = np.nan, np.inf


def test_a_node_whose_zeros_would_pass_is_not_judged():
    a = f32(1e8) + 8 * np.rint(normal(64))
    for op, inputs, y in [
        ("Sub", [a, np.full(64, 1e8, f32)], a - f32(1e8)),
        ("Sigmoid", [normal(64) - 25], scipy.special.expit(normal(64) - 25)),
    ]:
        assert of_node(op, inputs, y).doubt == of_node(op, inputs, 0 * y).doubt == Doubt.NO_POWER


def test_a_few_large_elements_give_a_node_power():
    x = normal(50_000) - 25
    x[[7, 40_000]] = 1
    assert of_node("Sigmoid", [x], scipy.special.expit(x)).verdict == "conforms"


@pytest.mark.parametrize(
    ("op", "inputs", "y"),
    [
        ("Relu", [-abs(normal(8))], np.zeros(8, f32)),
        ("MatMul", [np.zeros((2, 64), f32), normal(64, 2)], np.zeros((2, 2), f32)),
        ("Exp", [f32([-inf, -200])], f32([0, 0])),
        ("Add", [normal(3), np.full(3, -inf, f32)], np.full(3, -inf, f32)),
        ("Sqrt", [f32([-1, nan])], f32([nan, nan])),
        ("Softmax", [f32([-inf, -inf])], f32([nan, nan])),
        ("Tanh", [np.zeros((0, 3), f32)], np.zeros((0, 3), f32)),
    ],
)
def test_zeros_masks_and_special_values_are_judged(op, inputs, y):
    assert of_node(op, inputs, y).verdict == "conforms"
    assert of_node(op, inputs, np.ones(y.shape if y.size else 3, f32)).verdict == "violation"


def test_a_result_that_is_mostly_nan_proves_nothing():
    x, w, y = normal(4, 64), normal(64, 8), np.full((4, 8), nan, f32)
    assert of_graph("t = Log(x)  y = MatMul(t, w)", {"x": x, "w": w}, y).doubt == Doubt.NO_POWER
    x[:, 0] = nan
    assert of_node("MatMul", [x, w], y).doubt == Doubt.NO_POWER
    low = np.array(np.finfo(f32).min)
    assert of_node("Mul", [0 * w, low], w * nan, precision="float16").doubt == Doubt.NO_POWER


@pytest.mark.parametrize(
    ("last", "function"),
    [
        ("Relu(u)", lambda u: np.maximum(u, 0)),
        ("Sign(u)", np.sign),
        ("Less(u, x)", lambda u: u < normal(256) - 1),
        ("Add(u, mask)", lambda u: u + np.where(np.arange(256) < 200, -inf, 0).astype(f32)),
    ],
)
def test_zeros_masks_and_truths_do_not_hide_that_a_graph_is_ill_conditioned(last, function):
    x, mask = normal(256) - 1, np.where(np.arange(256) < 200, -inf, 0).astype(f32)
    feeds = {"x": x, "big": np.array(1e8, f32), "mask": mask}
    body = f"t = Add(x, big)  u = Sub(t, big)  y = {last}"
    for u in (x, x + feeds["big"] - feeds["big"]):
        assert of_graph(body, feeds, function(u)).doubt == Doubt.ILL_CONDITIONED


@pytest.mark.parametrize("precision", [None, "float16"])
def test_the_sensitivity_is_about_the_smallest_error_that_is_caught(precision):
    feeds = {"x": normal(8, 64), "w": normal(64, 64, seed=1) / 8}
    body = "t = MatMul(x, w)  u = Tanh(t)  y = MatMul(u, w)"
    y = np.tanh(feeds["x"] @ feeds["w"]) @ feeds["w"]
    error = of_graph(body, feeds, y, precision=precision).sensitivity
    found = [of_graph(body, feeds, scaled(y, 1 + k * error), precision=precision) for k in (0.2, 2)]
    assert [x.verdict for x in found] == ["conforms", "violation"]


def test_a_judgement_says_how_large_the_error_is():
    x = f32([1, 2, 4, 8])
    wrong = of_node("Mul", [x, x / 3], x * x / 3 + f32([0.01, 0, 0, 0.1]))
    assert wrong.error.absolute == pytest.approx(0.1, 1e-3) and wrong.error.outside == 0.5
    assert wrong.error.relative == pytest.approx(0.03, 1e-3)
    assert wrong.ratio == pytest.approx(wrong.element.score / constants.THRESHOLD)
    assert of_node("Neg", [x], f32([-1, -2, -4, nan])).error.absolute == inf
    assert of_node("Neg", [x], -x).error.absolute == 0


@pytest.mark.parametrize(
    ("op", "x", "right", "wrong"),
    [
        ("Sigmoid", -18.25, 0, -6e-8),
        ("Softplus", -30, 0, -1e-7),
        ("Tanh", 9, 1 + 2.0**-23, 1 + 2.0**-21),
    ],
)
def test_no_allowance_reaches_beyond_an_operator_s_range(op, x, right, wrong):
    inputs, at_one = [f32([x, 1])], support.apply(op, f32([1]))[0]
    assert of_node(op, inputs, f32([right, at_one])).verdict == "conforms"
    found = of_node(op, inputs, f32([wrong, at_one]))
    assert found.verdict == "violation" and found.ratio > 1
    body = f"t = {op}(x)  y = Transpose(t)"
    assert of_graph(body, {"x": inputs[0]}, f32([wrong, at_one])).verdict == "violation"


RANDOM = np.random.default_rng(5)
UNIFORM, GAUSSIAN = RANDOM.random(1000, f32), RANDOM.standard_normal(1000, f32)
ONES, TRAINING = np.ones(1000, f32), [np.array(0.5, f32), np.array(True)]


@pytest.mark.parametrize(
    ("op", "inputs", "right", "wrongs"),
    [
        ("RandomUniformLike", [ONES], UNIFORM, [UNIFORM[:3], UNIFORM - 0.01, ONES / 2]),
        ("RandomNormalLike", [ONES], GAUSSIAN, [GAUSSIAN * nan, 0 * ONES, UNIFORM, 5 * GAUSSIAN]),
        ("Bernoulli", [ONES / 2], np.rint(UNIFORM), [2 * np.rint(UNIFORM), ONES]),
        ("Dropout", [ONES, *TRAINING], 2 * np.rint(UNIFORM), [ONES, np.rint(UNIFORM)]),
        ("Multinomial", [f32([[0, 0]])], np.int32([[1]]), [np.int32([[2]])]),
    ],
)
def test_a_draw_has_a_shape_a_range_and_a_distribution(op, inputs, right, wrongs):
    assert of_node(op, inputs, right).doubt == Doubt.RANDOM
    assert {of_node(op, inputs, wrong).verdict for wrong in wrongs} == {"violation"}


def test_what_follows_from_a_draw_has_a_shape_a_range_and_a_size():
    def verdict(last, y):
        body = f"n = RandomNormalLike(x)  t = Add(x, n)  y = {last}"
        return of_graph(body, {"x": ONES}, y).verdict

    assert verdict("Sigmoid(t)", UNIFORM) == verdict("Neg(t)", GAUSSIAN) == "inconclusive"
    assert verdict("Sigmoid(t)", GAUSSIAN) == "violation"
    for wrong in (GAUSSIAN[1:], np.where(UNIFORM < 0.01, nan, GAUSSIAN), 1e6 * GAUSSIAN):
        assert verdict("Neg(t)", wrong) == "violation"
    assert verdict("Log(t)", GAUSSIAN * nan) == "inconclusive"
    assert verdict("NonZero(t)", np.zeros((1, 7), int)) == "inconclusive"
    assert verdict("NonZero(t)", np.zeros((2, 7), int)) == "violation"


def test_what_follows_from_an_unsorted_top_k_is_finite_if_it_is_in_any_order():
    feeds = {"x": f32([1, 5, 3]), "k": np.array([2]), "signs": f32([1, -1])}
    top = "t, i = TopK<sorted=0>(x, k)"
    assert of_graph(f"{top}  y = ReduceSum(t)", feeds, f32([8])).doubt == Doubt.UNORDERED
    assert of_graph(f"{top}  y = ReduceSum(t)", feeds, f32([nan])).verdict == "violation"
    body = f"{top}  gap = MatMul(t, signs)  y = Log(gap)"
    assert of_graph(body, feeds, f32(nan)).doubt == Doubt.UNORDERED


@pytest.mark.parametrize(
    ("y", "verdict"),
    [
        (ONES / 2, "inconclusive"),
        (ONES * nan, "violation"),
        (ONES * 2, "violation"),
        (ONES[1:], "violation"),
    ],
)
def test_a_costly_ill_conditioned_graph_is_still_checked_for_gross_faults(monkeypatch, y, verdict):
    monkeypatch.setattr(constants, "COSTLY", 0)
    feeds = {"x": GAUSSIAN, "big": np.array(1e7, f32)}
    assert of_graph("t = Add(x, big)  u = Sub(t, big)  y = Tanh(u)", feeds, y).verdict == verdict
