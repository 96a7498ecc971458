"""Reductions, rows and running totals: worked values, special values and what is left open."""

import mpmath
import numpy as np
import pytest

from refgraph.ir import dims
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from refgraph.semantics.verify import verify
from tests.support import apply, as_array, assert_same, one_node, program, run

INF, NAN = np.inf, np.nan


def verdict(result, op, *inputs, **options):
    model, feeds = one_node(op, *inputs, **options)
    return judge(from_proto(model), feeds, [as_array(result)]).verdict


@pytest.mark.parametrize(
    ("kind", "empty", "alone"),
    [
        ("Sum", 0, -2),
        ("Mean", NAN, -2),
        ("Max", -INF, -2),
        ("Min", INF, -2),
        ("Prod", 1, -2),
        ("L1", 0, 2),
        ("L2", 0, 2),
        ("SumSquare", 0, 4),
        ("LogSum", -INF, NAN),
        ("LogSumExp", -INF, -2),
    ],
)
def test_no_elements_and_no_axes(kind, empty, alone):
    name = f"Reduce{kind}"
    assert_same(apply(name, np.ones((2, 0), np.float32), [1]), [[float(empty)]] * 2)
    assert apply(name, np.ones((0, 2), np.float32), [1]).shape == (0, 1)
    assert_same(apply(name, [-2.0, -2.0], noop_with_empty_axes=1), [float(alone)] * 2)
    assert_same(apply(name, -2.0, opset=11), float(alone))


def test_integer_reductions_are_exact_at_full_width():
    assert_same(apply("ReduceSum", [2**53, 1]), [2**53 + 1])
    assert_same(apply("ReduceProd", [2**31 + 1, 2**31 - 1]), [2**62 - 1])
    assert_same(apply("ReduceMean", [2**63 - 1, 2**63 - 3]), [2**63 - 2])
    assert_same(apply("ReduceMax", [2**53, 2**53 + 1]), [2**53 + 1])
    assert_same(apply("ArgMax", [2**53, 2**53 + 1]), [1])
    assert_same(apply("CumSum", [2**53, 1], 0), [2**53, 2**53 + 1])
    assert_same(
        apply("ReduceSum", np.array([2**63, 1], np.uint64)), np.array([2**63 + 1], np.uint64)
    )


def test_empty_extremes_of_integers_and_bools():
    assert_same(apply("ReduceMax", np.ones(0, np.int8)), np.array([-128], np.int8))
    assert_same(apply("ReduceMin", np.ones(0, bool)), [True])


def test_real_results_of_integers_are_truncated():
    assert_same(apply("ReduceMean", [[-1, -2], [1, 2]], [1], keepdims=0), [-1, 1])
    assert_same(apply("ReduceL2", [[3, 4], [1, 1]], [1], keepdims=0), [5, 1])
    assert_same(apply("ReduceLogSum", [10, 11], opset=18), [3])
    assert_same(apply("ReduceLogSumExp", [5, 5, 5], opset=18), [6])
    assert [verdict([n], "ReduceMean", [-1, -2]) for n in (-2, 0)] == ["conforms", "violation"]


def test_a_mean_is_finite_though_its_sum_is_not():
    assert_same(apply("ReduceMean", np.array([1.5e308, 1.5e308])), np.array([1.5e308]))
    rows = np.array([[1.5e308] * 2, [5e-324] * 2])
    assert_same(apply("ReduceMean", rows, [1]), rows[:, :1])
    assert verdict([INF], "ReduceMean", [3e38, 3e38]) == "conforms"


def test_canonical_nan_and_zeros():
    assert_same(apply("ReduceMax", [[NAN, 1], [1, NAN]], [1], keepdims=0), [NAN, NAN])
    assert_same(apply("ArgMax", [1, NAN, 2, NAN], select_last_index=1), [3])
    for zeros in ([0.0, -0.0], [-0.0, 0.0]):
        assert_same(apply("ReduceMax", zeros), [0.0])
        assert_same(apply("ReduceMin", zeros), [-0.0])


def test_what_runtimes_make_of_open_cases_is_no_violation():
    for result in ([NAN, 1.0], [1.0, NAN], [1.0, 1.0]):
        assert verdict(result, "ReduceMax", [[NAN, 1], [1, NAN]], [1], keepdims=0) == "inconclusive"
    assert verdict([2], "ArgMax", [1, NAN, 2]) == "inconclusive"
    assert verdict([0.0], "ReduceMean", np.ones(0, np.float32)) == "inconclusive"
    overflowing = np.array([2**31 - 1, 5], np.int32)
    assert verdict(overflowing[:1], "ReduceSum", overflowing) == "inconclusive"
    assert verdict([0, NAN], "Softmax", [1, INF]) == "conforms"


@pytest.mark.parametrize("x", [[0.5, -1.25, 3], [800, 801, 790], [0, -50, -700], [-900, -901]])
def test_exponentials_against_mpmath(x):
    with mpmath.workdps(400):
        totals = [mpmath.log(sum(map(mpmath.exp, x[: n + 1]))) for n in range(len(x))]
        logs = [one - totals[-1] for one in x]
        expected = {
            "ReduceLogSumExp": totals[-1:],
            "LogCumSumExp": totals,
            "LogSoftmax": logs,
            "Softmax": list(map(mpmath.exp, logs)),
        }
    for name, values in expected.items():
        found = apply(name, np.array(x, np.float64))
        np.testing.assert_allclose(found, list(map(float, values)), rtol=1e-14, err_msg=name)


def test_infinities_in_exponentials():
    assert_same(apply("ReduceLogSumExp", [[-INF, -INF], [INF, INF]], [1]), [[-INF], [INF]])
    assert_same(
        apply("LogCumSumExp", [-INF, -INF, INF, INF, NAN, INF]), [-INF] * 2 + [INF] * 2 + [NAN] * 2
    )
    assert_same(apply("Softmax", [-INF, -INF]), [NAN, NAN])


def test_a_softmax_tail_ten_times_too_large_is_exposed():
    x = np.array([0, -1, -30], np.float32)
    right = apply("Softmax", x)
    assert verdict(right, "Softmax", x) == "conforms"
    assert verdict(right * np.float32([1, 1, 10]), "Softmax", x) == "violation"


def test_an_overflowing_log_sum_exp_is_exposed():
    assert verdict([INF], "ReduceLogSumExp", [95.0, 95.0]) == "violation"


def test_a_sequential_sum_is_allowed_its_drift():
    x = np.full(4096, 0.1, np.float32)
    assert verdict(np.cumsum(x), "CumSum", x, 0) == "conforms"
    assert verdict(np.cumsum(x)[-1:], "ReduceSum", x) == "conforms"


def test_a_count_of_elements_is_propagated_into_a_shape():
    text = """g (float[B, T, 3] x) => (float[?] y) {
        shape = Shape(x)
        count = ReduceProd(shape)
        y = Reshape(x, count)
    }"""
    assert verify(program(text)).outputs[0].shape == (3 * dims.symbol("B") * dims.symbol("T"),)


def test_axes_that_only_a_run_knows():
    text = """g (float[B, 1, 3] x, int64[1] axes) => (kept, dropped) {
        kept = ReduceSum(x, axes)
        dropped = ReduceSum<keepdims = 0>(x, axes)
    }"""
    kept, dropped = verify(program(text)).outputs
    assert (kept.shape, dropped.rank) == ((dims.UNKNOWN, 1, dims.UNKNOWN), 2)


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_an_axis_listed_twice_counts_once(engine):
    text = """g (float[2, 2] x, int64[2] axes) => (total, mean, top) {
        total = ReduceSum<keepdims = 0>(x, axes)
        mean = ReduceMean(x, axes)
        top = ReduceMax<keepdims = 0>(x, axes)
    }"""
    total, mean, top = run(text, engine=engine, x=[[1, 2], [3, 5]], axes=[1, -1])
    assert_same(total, [3.0, 8.0])
    assert_same(mean, [[1.5], [4.0]])
    assert_same(top, [2.0, 5.0])
    assert verify(program(text)).outputs[0].rank is None


def test_the_mean_of_negative_zeros_keeps_the_sign():
    assert_same(apply("ReduceMean", [-0.0, -0.0]), [-0.0])
    assert_same(apply("ReduceMean", [-0.0, 0.0], noop_with_empty_axes=1), [-0.0, 0.0])


@pytest.mark.parametrize(
    ("op", "x", "real", "allowed", "forbidden"),
    [
        ("ReduceMean", [3e38, 3e38, -3e38], [1e38], [INF], [-INF]),
        ("ReduceMean", [3e38, 3e38, -3e38, -3e38], [0], [NAN], [1e38]),
        ("ReduceProd", [1e30, -1e30, 1e-30], [-1e30], [-INF], [0.0]),
        ("ReduceProd", [1e-30, 1e-30, 1e30], [1e-30], [0.0], [INF]),
        ("ReduceProd", [INF, 0], [NAN], [NAN], [0.0]),
        ("Det", np.diag(np.float32([1e30, 1e30, 1e-30])), 1e30, INF, NAN),
    ],
)
def test_a_partial_result_may_leave_the_range(op, x, real, allowed, forbidden):
    np.testing.assert_allclose(apply(op, x), real, rtol=1e-6)
    assert verdict(allowed, op, x) == "conforms"
    assert verdict(forbidden, op, x) == "violation"


def test_a_running_product_may_stay_infinite():
    x = [2.0**100, 2.0**100, 2.0**-100]
    assert_same(apply("CumProd", x, 0), [2.0**100, INF, 2.0**100])
    assert verdict([2.0**100, INF, INF], "CumProd", x, 0) == "conforms"
    assert verdict([INF, INF, INF], "CumProd", x, 0) == "violation"
