"""float16 and bfloat16, converted and predicted."""

import numpy as np
import pytest

import refgraph
from refgraph.check import compare
from tests.compare import conversions as c

FORMS = {
    "float32 inputs": lambda a: {"b": c.in_float16(a)},
    "float16 inputs": lambda a: {"b": c.in_float16(a, keep_io_types=False)},
    "renamed": lambda a: {"b": c.renamed(c.in_float16(a))},
    "predicted": lambda a: {"precision": "float16"},
}
forms = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def run(a, form, feeds=None, **options):
    return compare(a, feeds=feeds or c.inputs(a), **form(a), **options)


@forms
def test_a_healthy_model(form):
    report = run(c.mlp(), form)
    assert 1e-4 < report.error < 2e-3
    assert report.ok and not report.overflows and not report.near_overflows
    assert report.error == pytest.approx(run(c.mlp(), FORMS["predicted"]).error, rel=1e-3)
    assert len(report.causes) == 16


def test_bfloat16_is_predicted_as_it_is_converted():
    a = c.mlp()
    predicted, converted = compare(a, precision="bfloat16"), compare(a, c.in_bfloat16(a))
    assert 1e-3 < predicted.error == pytest.approx(converted.error, rel=1e-3)
    assert [x.name for x in predicted.causes] == [x.name for x in converted.causes]


@forms
def test_a_square_that_overflows_to_zeros(form):
    a = c.rms_norm()
    feeds = c.inputs(a, scale=400)
    report = run(a, form, feeds, within=0.01)
    (overflow,) = report.overflows
    assert (overflow.name, overflow.op_type, overflow.reaches_output) == ("square", "Pow", True)
    assert overflow.value == pytest.approx(((feeds["x"] @ c.constant(a, "W")) ** 2).max(), 1e-2)
    assert (report.verdict, report.ok, report.causes[0].name) == ("overflow", False, "square")
    assert report.causes[0].why[0].kind == "overflow"
    assert sorted(report.keep) == ["mean", "root", "shift", "square"]
    assert compare(a, c.in_float16(a, keep=report.keep), feeds).error < 0.01


def test_a_model_that_overflows_by_itself():
    half = c.in_float16(a := c.rms_norm())
    report = compare(half, half, c.inputs(a, scale=400))
    assert (report.error, report.verdict, report.overflows[0].name) == (0, "overflow", "square")


def test_an_overflow_is_kept_even_if_the_bound_is_met_with_it():
    a = c.rms_norm()
    report = compare(a, feeds=c.inputs(a, scale=400), precision="float16", within=2)
    assert report.verdict == "overflow" and "square" in report.keep


@forms
def test_a_result_near_the_limit(form):
    a = c.rms_norm()
    x = c.inputs(a)["x"]
    report = run(a, form, {"x": x * np.float32(200 / np.abs(x @ c.constant(a, "W")).max())})
    assert report.ok and not report.overflows
    assert [(x.name, round(x.value, -3)) for x in report.near_overflows] == [("square", 40_000)]


@forms
def test_an_overflow_that_reaches_no_output(form):
    a = c.build(
        """g (float[4] x) => (float[4] y) {
        [grow] u = Mul(x, k)  [squash] v = Tanh(u)  [sum] y = Add(v, x) }""",
        k=1000.0,
    )
    report = run(a, form, {"x": np.array([100, -3, 1, 2], "f")})
    assert [(x.name, x.value, x.reaches_output) for x in report.overflows] == [("grow", 1e5, False)]
    assert report.ok and "reaches no output" in str(report)


@forms
def test_an_overflow_that_an_earlier_one_hides(form):
    a = c.build(
        """g (float[2] x) => (float[2] y) { [first] u = Mul(x, x)  [inverse] v = Div(x, u)
        [again] w = Div(x, v)  [last] y = Sqrt(w) }"""
    )
    report = run(a, form, {"x": np.array([300, 2], "f")})
    assert [x.name for x in report.overflows] == ["first", "again"]
    assert report.error == np.inf and report.to_json()["error"] == "inf"


@forms
def test_an_input_that_is_out_of_range(form):
    a = c.build("g (float[2] x) => (float[2] y) { [root] y = Sqrt(x) }")
    (overflow,) = run(a, form, {"x": np.array([1e6, 4], "f")}).overflows
    assert (overflow.name, overflow.value, overflow.reaches_output) == ("root", 1e6, True)
    assert overflow.in_b == "Cast of 'x'"


@pytest.mark.parametrize("form", [*FORMS.values(), lambda _: {"precision": "bfloat16"}])
def test_an_attention_mask_is_no_overflow(form):
    a = c.build(
        """g (float[2,4] x, float[2,4] m) => (float[2,4] y) {
        [mask] u = Mul(m, least)  [add] v = Add(x, u)  [softmax] y = Softmax(v) }""",
        least=np.finfo("f").min,
    )
    report = run(a, form, {"x": c.normal(2, 4), "m": np.eye(2, 4, dtype="f")})
    assert report.ok and report.error < 1e-2
    assert not report.overflows and not report.near_overflows
    assert all(cause.inherited < 1e-2 and cause.effect < 1e-2 for cause in report.causes)


@forms
def test_a_clamped_constant(form):
    a = c.build(
        "g (float[4] x) => (float[4] y) { [up] u = Mul(x, big)  [squash] y = Tanh(u) }", big=1e6
    )
    report = run(a, form, c.inputs(a, scale=1e-3 / 4096), within=0.2)
    assert report.causes[0].name == "up"
    assert "the constant 'big' is clamped from 1e+06 to 6.55e+04" in str(report)


def test_a_constant_that_became_infinite():
    a = c.build("g (float[4] x) => (float[4] y) { [down] y = Div(x, big) }", big=1e5)
    b = c.with_constant(c.in_float16(a), "big", lambda _: np.inf)
    report = compare(a, b, c.inputs(a, scale=1000))
    assert [(x.name, x.value, x.reaches_output) for x in report.overflows] == [("down", 1e5, True)]
    assert "the constant 'big' overflows from 1e+05 to inf" in str(report)


def test_a_flushed_constant():
    a = c.rms_norm(eps=1e-12)
    b = c.with_constant(c.in_float16(a), "eps", lambda _: 0)
    feeds = c.inputs(a)
    feeds["x"][0] = 0
    report = compare(a, b, feeds)
    assert (report.verdict, report.ok, report.causes[0].name) == ("broken", False, "shift")
    assert "the constant 'eps' is flushed from 1e-12 to 0" in str(report)


def test_a_constant_node_that_would_be_clamped_is_kept_too():
    a = c.build(
        """g (float[4] x) => (float[4] y) {
        [big] k = Constant<value = float {1e6}>()  [down] y = Div(x, k) }"""
    )
    feeds = c.inputs(a, scale=1000)
    report = compare(a, feeds=feeds, precision="float16", within=0.01)
    assert report.keep == ("big", "down")
    assert compare(a, c.in_float16(a, keep=report.keep), feeds).error < 0.01


@forms
def test_underflow_and_cancellation(form):
    a = c.rms_norm(eps=0.0)
    first = run(a, form, c.inputs(a, scale=3e-4)).causes[0]
    assert "underflow" in [reason.kind for reason in first.why]

    a = c.build("g (float[64] x) => (float[64] y) { [centre] y = Sub(x, k) }", k=1000.0)
    first = run(a, form, {"x": c.normal(64) + 1000}).causes[0]
    assert first.why[0].kind == "cancellation"


def test_a_cast_between_two_kept_nodes_is_named():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    a = c.rms_norm()
    b = convert_float_to_float16(c.copy(a), node_block_list=["square", "mean", "shift", "root"])
    report = compare(a, b, c.inputs(a, scale=400))
    assert report.overflows[0].name in ("square", "mean")
    assert report.overflows[0].in_b.startswith("Cast of 'p")


def test_the_overflow_of_any_sample_counts():
    a = c.rms_norm()
    samples = [c.inputs(a, seed) for seed in range(5)] + [c.inputs(a, scale=400)]
    report = compare(a, feeds=samples, precision="float16")
    assert [x.name for x in report.overflows] == ["square"]
    assert "sample 6, the worst of 6" in str(report)


def test_the_error_is_that_of_running_both():
    a = c.cnn()
    b, feeds = c.in_float16(a), c.inputs(a)
    x, y = (refgraph.compile(model).run(feeds)[0].astype(np.float64) for model in (a, b))
    (output,) = compare(a, b, feeds).outputs
    assert output.error == pytest.approx(np.linalg.norm(y - x) / np.linalg.norm(x))
    assert output.largest == np.abs(y - x).max()
    assert output.cosine == pytest.approx((x * y).sum() / np.linalg.norm(x) / np.linalg.norm(y))
    assert (output.rows, output.same_top) == (2, 2)
