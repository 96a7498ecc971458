"""The rules of `spec/accuracy.md`, one by one."""

import ml_dtypes
import numpy as np
import pytest

from refgraph import InputError
from refgraph.oracle import judge
from tests import support

f32, nan, inf = np.float32, np.nan, np.inf


def judged(text, results, /, profile="default", precision=None, opset=21, **given):
    program = support.program(text, opset)
    feeds = support.feeds_for(program.main, given)
    results = [x if x is None or isinstance(x, tuple) else support.as_array(x) for x in results]
    return judge(program, feeds, results, profile=profile, precision=precision)


def in_both_profiles(text, result, **given):
    return [judged(text, [result], name, **given).verdict for name in ("default", "strict")]


def unary(op, dtype="float", to=None):
    return f"g ({dtype}[n] x) => ({to or dtype}[?] y) {{ y = {op}(x) }}"


def binary(op, dtype="float"):
    return f"g ({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y) {{ y = {op}(a, b) }}"


def test_the_worst_element_is_reported_with_its_range():
    x = np.linspace(0.1, 1, 6, dtype=f32).reshape(2, 3)
    y = np.exp(x) * np.array([[1, 1.001, 1], [1, 1, 1.01]], f32)
    judgement = judged("g (float[2,3] x) => (float[2,3] y) { y = Exp(x) }", [y], x=x)
    element = judgement.element
    assert (judgement.verdict, judgement.output, element.index) == ("violation", "y", (1, 2))
    assert element.low < element.expected == pytest.approx(np.e) and element.expected < element.high
    assert element.high - element.low < 1e-5 and element.got == y[1, 2] and element.score > 1e4


@pytest.mark.parametrize(
    ("results", "reason"),
    [
        ([np.array([-1.0])], "is float64[1], not float32[1]"),
        ([[[-1.0]]], "is float32[1, 1], not float32[1]"),
        ([[-1.0], [-1.0]], "2 results, not 1"),
        ([None], "is nothing"),
        ([(np.array([-1], f32),)], "is a sequence"),
    ],
)
def test_kinds_dtypes_and_shapes_compare_exactly(results, reason):
    judgement = judged(unary("Neg"), results, x=[1.0])
    assert judgement.verdict == "violation" and reason in judgement.reason


def test_integers_compare_at_their_full_width():
    text, given = binary("Add", "int64"), {"a": [2**62], "b": [1]}
    assert judged(text, [[2**62 + 1]], **given).verdict == "conforms"
    assert judged(text, [[2**62]], **given).element.expected == 2**62 + 1


def test_sums_of_small_whole_floats_are_exact():
    text = "g (float[2] x) => (int64[2] y) { t = Add(x, x)  u = Mul(t, x)  y = Cast<to=7>(u) }"
    assert judged(text, [[18, 32]], x=[3, 4]).verdict == "conforms"
    assert judged(text, [[17, 32]], x=[3, 4]).verdict == "violation"


def test_a_moved_element_has_no_allowance():
    x = np.array([0.1], f32)
    assert judged(unary("Transpose"), [np.nextafter(x, 1)], x=x).verdict == "violation"


def test_strings_and_sequences_are_compared_item_by_item():
    assert judged(unary("Identity", "string"), [["a", "c"]], x=["a", "b"]).element.index == (1,)
    text = "g (float[1] x) => (seq(float[1]) y) { t = Neg(x)  y = SequenceConstruct(x, t) }"
    one = np.ones(1, f32)
    assert judged(text, [(one, -one)], x=one).verdict == "conforms"
    assert judged(text, [(one, one)], x=one).element.item == 1


def test_a_near_tie_may_go_either_way():
    text = "g (float[3] x) => (int64[1] y) { t = Exp(x)  y = ArgMax(t) }"
    x = np.array([0.5, -1, np.nextafter(f32(0.5), 0)], f32)
    verdicts = [judged(text, [[i]], x=x).verdict for i in range(3)]
    assert verdicts == ["conforms", "violation", "conforms"]


def test_subnormals_may_be_flushed():
    def flushed(a, b):
        return in_both_profiles(binary("Mul"), [0.0, 6.0], a=[a, 2], b=[b, 3])

    assert flushed(1e-20, 1e-20) == flushed(1e-40, 1e20) == ["conforms"] * 2
    assert flushed(1e-18, 1e-18) == ["violation"] * 2


def test_only_strict_pins_the_sign_of_zero():
    assert in_both_profiles(unary("Neg"), [0.0], x=[0.0]) == ["conforms", "violation"]
    assert in_both_profiles(unary("Reciprocal"), [inf], x=[-0.0]) == ["conforms", "violation"]


@pytest.mark.parametrize(
    ("text", "result", "given", "by_default"),
    [
        (binary("Min"), [1.0], {"a": [nan], "b": [1]}, "conforms"),
        (unary("ReduceMax"), [1.0], {"x": [nan, 1]}, "inconclusive"),
        (binary("Mul"), [0.0], {"a": [nan], "b": [0]}, "violation"),
        (binary("Sub"), [0.0], {"a": [inf], "b": [inf]}, "violation"),
    ],
)
def test_only_the_open_nan_rules_are_free(text, result, given, by_default):
    assert in_both_profiles(text, result, **given) == [by_default, "violation"]
    assert judged(text, [[nan]], "strict", **given).verdict == "conforms"


def test_only_strict_pins_a_cast():
    text = "g (float[1] x) => (float[1] y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }"
    assert in_both_profiles(text, [2048.5], x=[2048.5]) == ["conforms", "violation"]
    assert in_both_profiles(text, [2048.0], x=[2048.5]) == ["conforms", "conforms"]


def _as_tf32(x):
    return ((x.view(np.uint32) + 0x1000) & np.uint32(0xFFFFE000)).view(f32)


LOWER = {
    "tf32": _as_tf32,
    "float16": lambda x: x.astype(np.float16).astype(f32),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16).astype(f32),
}


@pytest.mark.parametrize("precision", LOWER)
def test_a_declared_precision_is_allowed_and_no_more(precision):
    text = "g (float[4,8] a, float[8,4] b) => (float[4,4] y) { t = MatMul(a, b)  y = Sqrt(t) }"
    a, b = np.random.default_rng(0).uniform(0.5, 1, (2, 4, 8)).astype(f32)
    y = np.sqrt(LOWER[precision](a) @ LOWER[precision](b.T))
    assert judged(text, [y], a=a, b=b.T).verdict == "violation"
    assert judged(text, [y], precision=precision, a=a, b=b.T).verdict == "conforms"
    assert judged(text, [y * f32(1.2)], precision=precision, a=a, b=b.T).verdict == "violation"


def test_tf32_concerns_only_sums_of_products():
    x = np.array([0.1234567], f32)
    y = np.exp(_as_tf32(x))
    assert judged(unary("Exp"), [y], precision="tf32", x=x).verdict == "violation"


@pytest.mark.parametrize(
    ("text", "right", "given"),
    [
        (binary("Div", "int64"), 3, {"a": [1, 7], "b": [0, 2]}),
        (binary("Mod", "int64"), 1, {"a": [1, 7], "b": [0, 2]}),
        (binary("Add", "int64"), 9, {"a": [2**63 - 1, 7], "b": [1, 2]}),
        (unary("Cast<to=7>", to="int64"), 7, {"x": [nan, 7.5]}),
    ],
)
def test_an_undefined_element_excuses_only_itself(text, right, given):
    judgement = judged(text, [[42, right]], **given)
    assert (judgement.verdict, judgement.undefined) == ("inconclusive", True)
    assert judged(text, [[42, right + 1]], **given).element.index == (1,)


def test_what_follows_from_an_undefined_element_is_excused_whole():
    text = """g (int64[2] a, int64[2] b) => (int64[2] y, int64[2] z) <int64 axis = {0}> {
        q = Div(a, b)  y = CumSum(q, axis)  z = Neg(a) }"""
    given = {"a": [1, 7], "b": [0, 2]}
    assert judged(text, [[42, 45], [-1, -7]], **given).verdict == "inconclusive"
    assert judged(text, [[42, 45], [-1, 7]], **given).output == "z"


def test_a_run_with_no_result_convicts_nobody():
    text = "g (float[2] x, int64 i) => (float y) { y = Gather(x, i) }"
    judgement = judged(text, [0.0], x=[1, 2], i=2)
    assert (judgement.verdict, judgement.undefined) == ("inconclusive", True)


def test_a_random_result_is_inconclusive_but_has_a_dtype():
    text = unary("RandomUniformLike")
    judgement = judged(text, [[0.5]], x=[0])
    assert (judgement.verdict, judgement.undefined) == ("inconclusive", False)
    assert judged(text, [np.array([0.5])], x=[0]).verdict == "violation"


def test_exact_cancellation_conforms_only_when_met():
    text = "g (float[1] x) => (float[1] y) { t = Exp(x)  y = Sub(t, t) }"
    verdicts = [judged(text, [[y]], x=[0.3]).verdict for y in (0.0, 1e-8, 1e-3)]
    assert verdicts == ["conforms", "inconclusive", "violation"]


@pytest.mark.parametrize("how", [{"profile": "lax"}, {"precision": "int8"}])
def test_an_unknown_setting_is_refused(how):
    with pytest.raises(InputError, match="choose from"):
        judged(unary("Neg"), [[1.0]], x=[1.0], **how)


def test_a_value_between_two_legal_answers_is_not_one():
    text = """g (float[1,1,6] x) => (float[1,1,3] y) { y = AveragePool<kernel_shape=[3],
        strides=[2], ceil_mode=1, count_include_pad=1>(x) }"""
    x = [[[0.1, 0.2, 0.3, 0.4, 0.7, 1.1]]]
    lasts = (1.8 / 3, 1.8 / 2, 0.75, 1.0)
    verdicts = [judged(text, [[[[0.2, 1.4 / 3, last]]]], x=x).verdict for last in lasts]
    assert verdicts == ["conforms", "conforms", "violation", "violation"]


def test_a_wrong_value_in_one_of_two_legal_shapes_is_a_violation():
    text = """g (float[3] x) => (int64[1,?] y) <float d = {41}, float one = {1}> {
        t = Div(x, d)  reached = GreaterOrEqual(t, one)  y = NonZero(reached) }"""
    verdicts = [judged(text, [[y]], x=[41, 0, 82]).verdict for y in ([0, 2], [2], [0, 1], [1])]
    assert verdicts == ["conforms", "conforms", "violation", "violation"]


def test_no_iterations_leave_open_only_the_shape_of_an_empty_scan_output():
    text = """g (int64 n, float[2] x) => (float[2] last, float[?,2] all, int64[?] dims) {
        last, all = Loop(n, "", x) <body = b (int64 i, bool c, float[2] v) => (c, w, v) {
            w = Neg(v) }>
        dims = Shape(all) }"""

    def verdict(last, stack):
        return judged(text, [last, np.zeros(stack, f32), [7]], n=0, x=[1, 2]).verdict

    assert verdict([1.0, 2.0], (0, 2)) == verdict([1.0, 2.0], (0,)) == "inconclusive"
    assert verdict([-1.0, -2.0], (0, 2)) == verdict([1.0, 2.0], (1, 2)) == "violation"


def test_an_unsorted_top_k_still_has_the_right_elements():
    text = """g (float[2,3] x) => (float[2,2] top, int64[2,2] at) <int64[1] k = {2}> {
        top, at = TopK<sorted=0>(x, k) }"""
    x = [[1, 5, 3], [9, 8, 7]]
    top, at = [[3.0, 5.0], [9.0, 8.0]], [[2, 1], [0, 1]]
    assert judged(text, [top, at], x=x).verdict == "inconclusive"
    assert judged(text, [[[1.0, 5.0], [9.0, 8.0]], at], x=x).output == "top"
    assert judged(text, [top, [[2, 1], [0, 0]]], x=x).verdict == "violation"
