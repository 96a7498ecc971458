"""Cases that broke simpler rules. Each honest result must pass, and each faulty one must not."""

import ml_dtypes
import numpy as np
import pytest

from refgraph.check import check
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests import support

f32 = np.float32


def normal(*shape, seed=0, dtype=f32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def verdict(text, feeds, *results, opset=21, **how):
    return judge(support.program(text, opset), feeds, results, **how).verdict


def openvino(model, feeds):
    from refgraph.backends.adapters import for_openvino

    return for_openvino.prepare(model)(feeds)


@pytest.fixture(params=["onnxruntime", "openvino"])
def runtime(request):
    return support.onnxruntime_run if request.param == "onnxruntime" else openvino


def assert_honest(runtime, text, feeds, opset=21):
    """End to end and node by node. Gives the runtime's first result."""
    model = support.parse(text, opset)
    report = check(model, feeds, backend=runtime)
    assert report.verdict == "conforms", report
    return runtime(model, feeds)[0]


def softmax(x):
    powers = np.exp(x.astype(float) - x.max(-1, keepdims=True))
    return (powers / powers.sum(-1, keepdims=True)).astype(f32)


def test_a_sum_in_sequence_is_biased():
    text = "g (float[4096] x) => (float y) { y = ReduceSum<keepdims=0>(x) }"
    feeds = {"x": np.full(4096, 0.1, f32)}
    in_sequence = np.cumsum(feeds["x"])[-1]
    assert abs(in_sequence - 409.6) > 500 * 2.0**-24 * 409.6
    assert verdict(text, feeds, in_sequence) == "conforms"
    assert verdict(text, feeds, f32(409.6)) == "conforms"
    assert verdict(text, feeds, f32(409.5)) == "violation"  # one term is missing


def test_a_sum_that_cancels_only_at_its_end():
    text = "g (float[2000,224] x) => (float[2000] y) <int64[1] axes = {1}> { %s }"
    text %= "y = ReduceSum<keepdims=0>(x, axes)"
    x = normal(2000, 224) / f32(1000)
    x[:, 0], x[:, -1] = 1, -1
    in_sequence = np.cumsum(x, axis=1)[:, -1]
    assert verdict(text, {"x": x}, in_sequence) == "conforms"
    assert verdict(text, {"x": x}, in_sequence - x[:, 1]) == "violation"


def test_a_loop_that_accumulates_is_biased():
    text = """g (int64 n, float zero, float x) => (float y) {
        y = Loop(n, "", zero) <body = b (int64 i, bool c, float s) => (bool c, float t) {
            t = Add(s, x) }> }"""
    feeds = {"n": np.array(10_000), "zero": np.array(0, f32), "x": np.array(0.1, f32)}
    in_sequence = np.cumsum(np.full(10_000, 0.1, f32))[-1]
    assert abs(in_sequence - 1000) > 0.09
    assert verdict(text, feeds, in_sequence) == "conforms"


MASKED = """g (float[4,8] x, float[8] mask) => (float[4,8] y)
    <float one = {1}, float low = {-3.4e38}> {
    hidden = Sub(one, mask)  bias = Mul(hidden, low)
    scores = Add(x, bias)  y = Softmax(scores) }"""


def test_a_mask_times_the_lowest_float_does_not_swamp_the_rest(runtime):
    feeds = {"x": normal(4, 8), "mask": np.array([1, 1, 1, 1, 1, 0, 0, 0], f32)}
    y = assert_honest(runtime, MASKED, feeds)
    assert verdict(MASKED, feeds, y * f32(1.0001)) == "violation"


def test_a_wide_spread_is_inconclusive():
    text = """g (float[8] x) => (float[8] y) <float big = {1e8}> {
        t = Add(x, big)  y = Sub(t, big) }"""
    x = normal(8)
    for y in (x, np.zeros(8, f32), x + 1):
        assert verdict(text, {"x": x}, y) == "inconclusive"
    assert verdict(text, {"x": x}, x + 10_000) == "violation"


@pytest.mark.parametrize("before", ["t = Identity(x)", "t = Add(x, x)"])
def test_a_softmax_tail_is_not_hidden_by_its_row(before):
    text = f"g (float[2,4] x) => (float[2,4] y) {{ {before}  y = Softmax(t) }}"
    x = np.array([[0.3, -9.1, -12.2, -15.3], [-14.1, 1.2, 0.4, -11.7]], f32)
    y = softmax(x + x if "Add" in before else x)
    assert verdict(text, {"x": x}, y) == "conforms"
    assert verdict(text, {"x": x}, np.where(y == y.min(), 10 * y, y)) == "violation"


def test_small_columns_are_not_hidden_by_a_large_one():
    text = "g (float[4,16] x, float[16,8] w) => (float[4,8] y) { t = MatMul(x, w)  y = Neg(t) }"
    feeds = {"x": normal(4, 16), "w": normal(16, 8, seed=1)}
    feeds["w"][:, 0] *= 1e6
    y = -(feeds["x"] @ feeds["w"])
    assert verdict(text, feeds, y) == "conforms"
    y[:, 3] *= 1.001
    assert verdict(text, feeds, y) == "violation"


def test_a_batch_norm_may_be_folded_into_its_convolution(runtime):
    text = """g (float[1,2,6,6] x) => (float[1,2,6,6] y)
        <float[2,2,1,1] w = {0.7, 0.3, 0.45, 0.55}, float[2] scale = {1.3, 0.7},
         float[2] bias = {0.1, -0.2}, float[2] mean = {100, 100}, float[2] var = {0.9, 1.1}> {
        t = Conv(x, w)  y = BatchNormalization(t, scale, bias, mean, var) }"""
    feeds = {"x": 100 + normal(1, 2, 6, 6)}
    y = assert_honest(runtime, text, feeds)
    assert verdict(text, feeds, y + f32(0.01)) == "violation"


@pytest.mark.parametrize(
    "x", [100 + normal(64), np.arange(68, 132, dtype=f32)], ids=["real", "whole"]
)
@pytest.mark.parametrize("op", ["Mul", "Div"])
def test_a_shift_and_a_scale_may_be_regrouped(runtime, op, x):
    text = f"""g (float[64] x) => (float[64] y) <float shift = {{100}}, float scale = {{0.3}}> {{
        t = Sub(x, shift)  y = {op}(t, scale) }}"""
    y = assert_honest(runtime, text, {"x": x})
    factor = f32(0.3) if op == "Mul" else 1 / f32(0.3)
    assert verdict(text, {"x": x}, x * factor - 100 * factor) == "conforms"
    assert verdict(text, {"x": x}, y + f32(0.01)) == "violation"


def test_a_layer_norm_may_round_inside(runtime):
    text = "g (float[4,64] x, float[64] s) => (float[4,64] y) { y = LayerNormalization(x, s) }"
    feeds = {"x": 1000 + normal(4, 64), "s": normal(64, seed=1)}
    y = assert_honest(runtime, text, feeds)
    assert verdict(text, feeds, y * f32(1.05)) == "violation"


def test_a_quotient_may_fall_just_short_of_a_whole_number(runtime):
    text = "g (float[199] x) => (float[199] y) <float d = {41}> { t = Div(x, d)  y = Floor(t) }"
    k = np.arange(1, 200, dtype=f32)
    feeds = {"x": 41 * k}
    assert_honest(runtime, text, feeds)
    by_reciprocal = np.floor(feeds["x"] * (1 / f32(41)))
    assert (by_reciprocal != k).sum() == 55
    assert verdict(text, feeds, by_reciprocal) == "conforms"
    assert verdict(text, feeds, k + 1) == verdict(text, feeds, k - 2) == "violation"


def test_a_size_is_worked_out_in_the_scale_s_own_type(runtime):
    text = """g (float[1,1,1,10] x) => (float[1,1,1,?] y) <float[4] s = {1, 1, 1, 0.7}> {
        y = Resize(x, "", s) }"""
    feeds = {"x": normal(1, 1, 1, 10)}
    assert assert_honest(runtime, text, feeds, opset=18).shape == (1, 1, 1, 7)
    assert verdict(text, feeds, feeds["x"][..., :5], opset=18) != "conforms"


def test_half_steps_may_be_quantised_either_way(runtime):
    text = """g (float[200] x) => (uint8[200] y) <float s = {0.1}, uint8 z = {0}> {
        y = QuantizeLinear(x, s, z) }"""
    feeds = {"x": ((np.arange(200) + 0.5) * 0.1).astype(f32)}
    y = assert_honest(runtime, text, feeds, opset=13)
    in_float64 = np.rint(feeds["x"].astype(float) / float(f32(0.1))).astype(np.uint8)
    assert (in_float64 != y).any()
    assert verdict(text, feeds, in_float64) == "conforms"
    assert verdict(text, feeds, y + 2) == "violation"


def test_float64_has_room_for_its_own_rounding():
    text = """g (double[8,64] x, double[64,8] w) => (double[8,8] y) {
        t = MatMul(x, w)  u = Sin(t)  y = Exp(u) }"""
    x, w = normal(8, 64, dtype=float), normal(64, 8, seed=1, dtype=float)
    feeds = {"x": x, "w": w}
    y = assert_honest(support.onnxruntime_run, text, feeds)
    backwards = np.exp(np.sin(np.cumsum((x[:, None] * w.T)[..., ::-1], -1)[..., -1]))
    assert (backwards != y).any()
    assert verdict(text, feeds, backwards) == "conforms"
    assert verdict(text, feeds, y.astype(f32).astype(float)) == "violation"


def test_a_16_bit_sum_rounds_once():
    text = "g (bfloat16[4,4096] a, bfloat16[4096,4] b) => (bfloat16[4,4] y) { y = MatMul(a, b) }"
    narrow = ml_dtypes.bfloat16
    feeds = {"a": normal(4, 4096, dtype=narrow), "b": normal(4096, 4, seed=1, dtype=narrow)}
    y = feeds["a"].astype(f32) @ feeds["b"].astype(f32)
    assert verdict(text, feeds, y.astype(narrow)) == "conforms"
    assert verdict(text, feeds, (1.05 * y).astype(narrow)) == "violation"
    assert verdict(text, feeds, (1.05 * y).astype(narrow), accumulate="bfloat16") == "inconclusive"


def test_an_overflow_may_be_mended_by_excess_precision():
    text = "g (float16[1] x) => (float16[1] y) { t = Mul(x, x)  y = Sqrt(t) }"
    feeds = {"x": np.array([300], np.float16)}
    assert_honest(support.onnxruntime_run, text, feeds)
    verdicts = [verdict(text, feeds, np.array([y], np.float16)) for y in (np.inf, 300, 256, np.nan)]
    assert verdicts == ["conforms", "conforms", "violation", "violation"]


def test_runs_that_differ_in_shape_leave_it_to_the_nodes():
    text = """g (float[3] x) => (int64[1,?] y) <float d = {41}, float one = {1}> {
        t = Div(x, d)  reached = GreaterOrEqual(t, one)  y = NonZero(reached) }"""
    feeds = {"x": np.array([41, 0, 82], f32)}
    assert verdict(text, feeds, np.array([[0, 2]])) == "conforms"
    assert verdict(text, feeds, np.array([[2]])) == "conforms"
    assert verdict(text, feeds, np.array([[0, 1, 2]])) == "inconclusive"

    def wrong(model, feeds):
        pairs = zip(model.graph.output, support.onnxruntime_run(model, feeds), strict=True)
        return [np.array([[0, 1, 2]]) if port.name == "y" else x for port, x in pairs]

    report = check(support.parse(text), feeds, backend=wrong)
    assert (report.end_to_end, report.verdict) == ("inconclusive", "violation")
    assert report.node.op_type == "NonZero"


def test_the_finite_terms_beside_an_infinity_still_round_and_overflow():
    text = "g (float[1,1,1] x, float[1,1,1] w, float[1] b) => (y) { y = Conv(x, w, b) }"
    feeds = {"x": f32([[[64]]]), "w": f32([[[3e38]]]), "b": f32([-np.inf])}
    verdicts = [verdict(text, feeds, f32([[[y]]])) for y in (-np.inf, np.nan, np.inf, 0)]
    assert verdicts == ["conforms", "conforms", "violation", "violation"]

    text = "g (float[1,2,1] x, float[1,2,2] w) => (y) { y = Conv<pads=[1,0]>(x, w) }"
    feeds = {"x": f32([[[-1], [-3]]]), "w": f32([[[np.inf, 0.0188841], [-0.79, 1.3912594]]])}
    y = feeds["x"].reshape(1, 1, 2) @ feeds["w"][..., 1:]
    assert verdict(text, feeds, y * f32(1 + 2e-7)) == "conforms"
    assert verdict(text, feeds, y * f32(1.001)) == "violation"


@pytest.mark.parametrize(("b", "allowed"), [(1.7e308, "conforms"), (1, "violation")])
def test_a_float64_term_may_overflow_beside_an_infinity(b, allowed):
    text = "g (double[2] a, double[2,2] b) => (double[2] y) { y = MatMul(a, b) }"
    feeds = {"a": np.float64([2, 3]), "b": np.float64([[-np.inf, 1], [b, 1]])}
    verdicts = [verdict(text, feeds, np.float64([y, 5])) for y in (-np.inf, np.nan)]
    assert verdicts[1] == allowed and verdicts[0] == "conforms"


@pytest.mark.parametrize(("given", "decimal"), [("", "conforms"), ("<alpha=0.01>", "violation")])
def test_only_a_default_may_be_read_as_a_decimal(given, decimal):
    text = f"g (double[1] x) => (double[1] y) {{ y = LeakyRelu{given}(x) }}"
    feeds, stored = {"x": np.array([-3.3])}, float(f32(0.01))
    alphas = (stored, 0.01, (stored + 0.01) / 2)
    verdicts = [verdict(text, feeds, feeds["x"] * alpha) for alpha in alphas]
    assert verdicts == ["conforms", decimal, "violation"]


def test_a_sample_outside_the_image_may_be_an_infinity_times_zero():
    text = "g (float[1,2,1,1] x, float[1,4] box, int64[1] i) => (y) { y = RoiAlign(x, box, i) }"
    x = f32([np.inf, 1]).reshape(1, 2, 1, 1)
    feeds = {"x": x, "box": f32([[4, 4, 6, 6]]), "i": np.array([0])}
    results = ([0, 0], [np.nan, 0], [0, np.nan])
    verdicts = [verdict(text, feeds, f32(y).reshape(x.shape)) for y in results]
    assert verdicts == ["conforms", "conforms", "violation"]


def test_a_string_has_no_agreed_truth():
    text = "g (string[1] x) => (bool[1] y) { y = Cast<to=9>(x) }"
    assert verdict(text, {"x": np.array(["0"], object)}, np.array([True])) == "inconclusive"


@pytest.mark.parametrize("op", ["HardSwish", 'Gelu<approximate="tanh">'])
def test_a_float64_coefficient_may_be_that_of_onnx_s_expansion(op):
    text = f"g (double[3] x) => (double[3] y) {{ y = {op}(x) }}"
    feeds = {"x": np.array([-1.3, 0.4, 2.1])}
    x, (sixth, square, cubic) = feeds["x"], f32([1 / 6, 2 / np.pi, 0.044715]).astype(float)
    gate = (1 + np.tanh(np.sqrt(square) * (x + cubic * x**3))) / 2
    y = x * (x * sixth + 0.5 if op == "HardSwish" else gate)
    assert verdict(text, feeds, y) == "conforms"
    assert verdict(text, feeds, y * (1 + 1e-10)) == "violation"


def test_the_squares_behind_a_norm_of_integers_may_overflow():
    text = "g (int32[2] x) => (int32[1] y) { y = ReduceL2(x) }"
    feeds = [{"x": np.array([3, 4], np.int32) * scale} for scale in (100, 100_000)]
    assert [verdict(text, x, np.int32([7])) for x in feeds] == ["violation", "inconclusive"]


@pytest.mark.parametrize("op", ["ReduceL2", "ReduceLogSum", "ReduceLogSumExp"])
def test_a_root_or_a_logarithm_of_integers_may_be_rounded_to_nearest(op):
    x = {"ReduceL2": [2, 2], "ReduceLogSum": [5, 9], "ReduceLogSumExp": [2, 2]}[op]
    model, feeds = support.one_node(op, x, opset=18)
    verdicts = [judge(from_proto(model), feeds, [np.array([y])]).verdict for y in (1, 2, 3, 4)]
    assert verdicts == ["violation", "conforms", "conforms", "violation"]


@pytest.mark.parametrize(("large", "allowed"), [(3e38, "inconclusive"), (300, "violation")])
def test_terms_that_are_lost_beside_large_ones_may_leave_exactly_zero(large, allowed):
    text = "g (float[4] x) => (float[1] y) { t = ReduceSum(x)  y = Log(t) }"
    feeds = {"x": f32([2, -large, large, 2])}
    assert verdict(text, feeds, f32([-np.inf])) == allowed


@pytest.mark.parametrize(("got", "allowed"), [(np.log(2), "conforms"), (85, "violation")])
def test_a_term_that_the_exact_run_loses_may_be_kept(got, allowed):
    text = "g (float[3] x) => (float[1] y) { y = ReduceLogSum(x) }"
    assert verdict(text, {"x": f32([1e38, 2, -1e38])}, f32([got])) == allowed


@pytest.mark.parametrize(("b", "allowed"), [(3e38, "conforms"), (1, "violation")])
def test_products_may_overflow_both_ways(b, allowed):
    text = "g (float[1,2] a, float[2,1] b) => (float[1,1] y) { y = MatMul(a, b) }"
    feeds = {"a": f32([[3e38, 2]]), "b": f32([[b], [-b]])}
    assert verdict(text, feeds, f32([[np.nan]])) == allowed


@pytest.mark.parametrize(("got", "allowed"), [(f32(0.1), "conforms"), (0.1001, "violation")])
def test_a_16_bit_value_may_be_held_in_float32(got, allowed):
    text = "g (double[1] x) => (double[1] y) { h = Cast<to=10>(x)  y = Cast<to=11>(h) }"
    assert verdict(text, {"x": np.float64([0.1])}, np.float64([got])) == allowed


@pytest.mark.parametrize(("got", "allowed"), [(-np.inf, "conforms"), (np.inf, "violation")])
def test_to_overflow_as_the_exact_run_does_is_telling(got, allowed):
    text = """g (float[3] x) => (float[3] y) {
        h = Cast<to=10>(x)  back = Cast<to=1>(h)  y = Sub(x, back) }"""
    assert verdict(text, {"x": f32([2048.5, 1, 1e6])}, f32([0.5, 0, got])) == allowed


@pytest.mark.parametrize(
    ("got", "allowed"), [(f32(6e4 / 2**-9 / 7), "conforms"), (4e6, "violation")]
)
def test_excess_precision_has_errors_beyond_the_range_too(got, allowed):
    text = "g (float16[1] a, float16[1] b) => (double[1] y) { q = Div(a, b)  y = Cast<to=11>(q) }"
    feeds = {"a": np.float16([6e4]), "b": np.float16([7 * 2**-9])}
    assert verdict(text, feeds, np.float64([got])) == allowed


@pytest.mark.parametrize(("error", "allowed"), [(4e-7, "conforms"), (1e-3, "violation")])
def test_a_nan_nearby_does_not_take_away_an_allowance(error, allowed):
    text = """g (float[1,1,4,4] x) => (y) <float[1,4] r = {0.2, 0.2, 0.9, 0.9}, int64[1] i = {0}> {
        y = RoiAlign<coordinate_transformation_mode = "output_half_pixel">(x, r, i)
    }"""
    x = np.ones((1, 1, 4, 4), np.float32)
    x[0, 0, 2, 2] = np.nan
    assert verdict(text, {"x": x}, f32([[[[1 + error]]]])) == allowed


@pytest.mark.parametrize(
    ("got", "allowed"), [(-0.09375, "conforms"), (0, "conforms"), (0.05, "violation")]
)
def test_a_cubic_point_beyond_the_border_has_two_readings(got, allowed):
    text = """g (float[1,1,3] x, float[1,1,1] at) => (y) {
        y = GridSample<mode = "cubic", padding_mode = "border", align_corners = 1>(x, at)
    }"""
    assert (
        verdict(text, {"x": f32([[[0, 1, 1]]]), "at": f32([[[-1.5]]])}, f32([[[got]]])) == allowed
    )


@pytest.mark.parametrize(("term", "allowed"), [(3e38, "inconclusive"), (1e38, "violation")])
def test_many_sums_may_overflow_each_its_own_way(term, allowed):
    text = """g (float[20,3] x, float[3] ones, float[20] w) => (float y) {
        sums = MatMul(x, ones)  gates = Sigmoid(sums)  y = MatMul(gates, w)
    }"""
    x, w = np.tile(f32([term, -term, term]), (20, 1)), np.ones(20, np.float32)
    assert verdict(text, {"x": x, "ones": w[:3], "w": w}, f32(7)) == allowed


def test_a_question_may_get_another_answer_on_each_axis():
    text = """g (float[3,3] x) => (y) <float[2] s = {1.25, 1.5}> {
        y = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(x, "", s)
    }"""
    rows, columns = f32([[0], [10], [20]]), f32([0, 1, 2])
    assert verdict(text, {"x": rows + columns}, rows + f32([0, 2 / 3, 4 / 3, 2])) == "conforms"


@pytest.mark.parametrize(("b", "allowed"), [(3e38, "conforms"), (1e38, "violation")])
def test_gemm_may_scale_an_operand_first(b, allowed):
    text = "g (float[1,1] a, float[1,1] b) => (float[1,1] y) { y = Gemm<alpha=1.5>(a, b) }"
    assert verdict(text, {"a": f32([[0]]), "b": f32([[b]])}, f32([[np.nan]])) == allowed


def test_each_of_very_many_ties_may_go_either_way():
    """In a fixed number of runs, a few of so many would always fall on the same side."""
    text = """g (float[N] a, float[N] b) => (bool[N] y) <float zero = {0}> {
        gap = Sub(a, b)  y = Greater(gap, zero) }"""
    a = normal(500_000) + f32(9)
    b, above = a.copy(), np.ones(a.shape, bool)
    b[200_000:] -= 1
    assert verdict(text, {"a": a, "b": b}, above) == "conforms"
    b[7] += 1e-3
    assert verdict(text, {"a": a, "b": b}, above) == "violation"


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum"])
@pytest.mark.parametrize(("large", "allowed"), [(1.7e308, "inconclusive"), (1e9, "violation")])
def test_a_sum_has_errors_although_its_magnitudes_overflow_float64(op, large, allowed):
    text = f"g (double[5] x) => (double[1] y) {{ y = {op}(x) }}"
    x = np.float64([-2, large, 2, -large, 5])
    forgets_the_first = 7 / (5 if op == "ReduceMean" else 1)
    assert verdict(text, {"x": x}, np.float64([forgets_the_first])) == allowed
