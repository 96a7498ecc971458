"""Functions, control flow, interfaces and bad input."""

import numpy as np
import pytest

from refgraph.check import compare
from refgraph.compare import unroll
from refgraph.errors import GraphError, InputError
from tests import support
from tests.compare import conversions as c

WEIGHTS = {name: c.normal(8, 8, seed=i, scale=0.4) for i, name in enumerate("UVW")}

BRANCHES = """g (float[4,8] x, bool c) => (float[4,8] y) { [before] h = MatMul(x, U)
    [choice] y = If(c) <
        then_branch = t () => (float[4,8] p) { [left] m = MatMul(h, V)  [tanh] p = Tanh(m) },
        else_branch = e () => (float[4,8] q) { [right] m = MatMul(h, W)  [sin] q = Sin(m) }> }"""

LOOP = """g (float[4,8] x, int64 n) => (float[4,8] y, float[?,4,8] all) { [before] h = MatMul(x, U)
    [loop] y, all = Loop(n, "", h) <body = b (int64 i, bool go, float[4,8] s)
        => (bool on, float[4,8] t, float[4,8] item) { on = Identity(go)
        [left] m = MatMul(s, V)  [tanh] item = Tanh(m)  [right] t = MatMul(item, W) }> }"""

SCAN = """g (float[4,8] x, float[8] z) => (float[8] y, float[8,4] all) { [before] h = MatMul(x, U)
    [scan] y, all = Scan(z, h) <num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[8] s, float[8] row) => (float[8] t, float[8] item) {
        [left] m = MatMul(s, V)  [sum] t = Add(m, row)  [right] item = MatMul(t, W) }> }"""

X = c.normal(4, 8)


def rounded(model, name):
    return c.with_constant(model, name, lambda w: np.round(w * 8) / 8)


@pytest.mark.parametrize(
    ("text", "more", "weight", "name"),
    [
        (BRANCHES, {"c": np.array(True)}, "V", "left"),
        (BRANCHES, {"c": np.array(False)}, "W", "right"),
        (BRANCHES, {"c": np.array(False)}, "U", "before"),
        (LOOP, {"n": np.array(3)}, "V", "left"),
        (LOOP, {"n": np.array(3)}, "W", "right"),
        (SCAN, {"z": c.normal(8)}, "V", "left"),
        (SCAN, {"z": c.normal(8)}, "W", "right"),
    ],
)
def test_a_cause_inside_control_flow(text, more, weight, name):
    a = c.build(text, **WEIGHTS)
    report = compare(a, rounded(a, weight), {"x": X, **more}, within=1e-3)
    (cause,) = report.causes
    assert (cause.name, report.keep, report.keep_error) == (name, (name,), 0)
    assert cause.effect == pytest.approx(report.error, rel=0.01)


def test_samples_that_take_different_routes():
    a = c.build(BRANCHES, **WEIGHTS)
    samples = [{"x": X, "c": np.array(flag)} for flag in (True, False)]
    report = compare(a, rounded(rounded(a, "V"), "W"), samples, within=1e-3)
    assert {cause.name for cause in report.causes} == {"left", "right"} == set(report.keep)


def test_a_long_loop_stays_one_node(monkeypatch):
    monkeypatch.setattr(unroll, "MOST_COPIES", 10)
    a = c.build(LOOP, **WEIGHTS)
    report = compare(a, rounded(a, "V"), {"x": X, "n": np.array(20)}, within=1e-3)
    assert [cause.name for cause in report.causes] == ["loop"]
    assert {"loop", "left", "right"} <= set(report.keep)


def test_a_branch_that_rounding_flips():
    a = c.build(
        """g (float x) => (float y) { [test] c = Greater(x, one)  [choice] y = If(c) <
        then_branch = t () => (float p) { p = Neg(x) },
        else_branch = e () => (float q) { q = Abs(x) }> }""",
        one=1.0,
    )
    report = compare(a, feeds={"x": np.array(1.0001, "f")}, precision="float16")
    assert report.error == pytest.approx(2, rel=1e-3)
    assert (report.causes[0].name, report.causes[0].effect) == ("test", 2)


@pytest.mark.parametrize("converted", [True, False])
def test_an_overflow_inside_a_loop(converted):
    a = c.build(LOOP.replace("Tanh(m)", "Mul(m, m)"), **WEIGHTS)
    how = {"b": c.in_float16(a)} if converted else {"precision": "float16"}
    report = compare(a, feeds={"x": X * 2, "n": np.array(3)}, **how)
    assert (report.overflows[0].name, report.verdict) == ("tanh", "overflow")


def test_each_call_of_a_function_is_a_cause_of_its_own():
    a = support.parse(
        """g (float[4,8] x) => (float[4,8] y) {
        [one] h = local.layer(x, U)  [two] y = local.layer(h, V) }
        <local> layer (x, w) => (y) { [product] m = MatMul(x, w)  [tanh] y = Tanh(m) }"""
    )
    a.graph.initializer.extend(c.build("g () => () {}", **WEIGHTS).graph.initializer)
    assert [x.name for x in compare(a, rounded(a, "V")).causes] == ["two/product"]
    assert len(compare(a, precision="float16").causes) == 4


@pytest.mark.parametrize("model", [c.mlp(), c.cnn(), c.in_float16(c.mlp())])
def test_a_model_does_not_differ_from_itself(model):
    report = compare(model, model, within=0)
    assert (report.error, report.causes, report.keep, report.verdict) == (0, (), (), "within")
    assert report.outputs[0].cosine == 1


def test_another_operator_is_said_so():
    (cause,) = compare(a := c.mlp(), c.with_node(a, "tanh1", "Sigmoid")).causes
    assert cause.name == "tanh1"
    assert "Sigmoid" in cause.why[0].text


def test_models_that_share_no_inner_value():
    a = c.mlp(layers=2)
    b = c.build("g (float[8,32] x) => (float[8,32] y) { u = Cos(x)  y = Exp(u) }")
    report = compare(a, b, within=0.01)
    assert report.error > 1 and "no inner value" in report.notes[0]
    assert sorted(report.keep) == sorted(node.name for node in a.graph.node)


def test_outputs_that_are_not_floats():
    a = c.build(
        """g (float[4,8] x) => (int64[4] label, string[4] text, seq(float) rows) {
        [scores] s = MatMul(x, U)  label = ArgMax<axis = 1, keepdims = 0>(s)
        text = Cast<to = 8>(label)  rows = SplitToSequence(s) }""",
        U=np.eye(8, dtype="f"),
    )
    b = c.with_constant(a, "U", lambda w: w * (np.arange(8) != 0))
    report = compare(
        a, b, {"x": np.eye(4, 8, dtype="f") + np.float32(0.1) * np.arange(8, dtype="f")}
    )
    label, text, rows = report.outputs
    assert (label.error, label.measure, text.error, rows.measure) == (0.25, "share", 0.25, "norm")
    assert [cause.name for cause in report.causes] == ["scores"]


def test_an_output_whose_shape_depends_on_values():
    a = c.build("g (float[3] x) => (int64[1,?] y) { [shift] u = Sub(x, k)  y = NonZero(u) }", k=1.0)
    report = compare(a, feeds={"x": np.array([1.0001, 2, 3], "f")}, precision="float16", within=0.1)
    assert (report.error, report.outputs[0].measure) == (np.inf, "shape")
    assert report.keep == ("shift",)


def test_an_empty_output_and_a_constant_one():
    a = c.build("g (float[0] x) => (float[0] y, float z) { y = Neg(x)  z = Neg(k) }", k=1.0)
    assert compare(a, a).error == 0
    report = compare(a, c.with_constant(a, "k", lambda k: k * 2), within=0.1)
    assert (report.error, report.causes[0].outputs, report.keep) == (1, ("z",), ("z",))


def test_nan_in_a():
    a = c.build("g (float[3] x) => (float[3] y) { [log] y = Log(x) }")
    report = compare(a, feeds={"x": np.array([-1, 0, 3], "f")}, precision="float16")
    assert report.ok and 0 < report.error < 1e-3
    assert "2 elements of A's outputs are infinite or NaN" in report.notes[0]
    with pytest.raises(InputError, match="no finite element"):
        compare(a, feeds={"x": np.full(3, -1, "f")}, precision="float16")


def test_an_index_that_b_rounds_out_of_range():
    a = c.build(
        "g (float[1] x) => (float[1] y) { i = Cast<to = 7>(x)  [look] y = Gather(T, i) }",
        T=np.ones(4096, "f"),
    )
    report = compare(a, feeds={"x": np.array([4095], "f")}, precision="float16")
    assert (report.verdict, report.error, report.causes[0].op_type) == ("broken", np.inf, "Cast")
    assert "B fails" in report.notes[0] and "'look'" in report.notes[0]


def test_ports_with_other_names_are_taken_by_position():
    a = c.build("g (float[3] x) => (float[3] y) { y = Mul(x, k) }", k=1.0)
    b = c.build("g (float[3] p) => (float[3] q) { q = Mul(p, k) }", k=1.5)
    report = compare(a, b, within=0.1)
    assert report.error == pytest.approx(0.5) and report.keep == ("y",)
    assert "input 'p' is taken for A's 'x'" in report.notes[0]
    assert "without a name" in report.notes[-1]


def test_outputs_in_another_order_and_an_input_with_a_default():
    text = "g (float[3] x, float k) => ({}) {{ [m] y = Mul(x, k)  [a] z = Add(y, j) }}"
    a = c.build(text.format("float[3] y, float[3] z"), k=2.0, j=1.0)
    b = c.build(text.format("float[3] z, float[3] y"), k=2.0, j=1.5)
    x = np.ones(3, "f")
    report = compare(a, b, [{"x": x}, {"x": x, "k": np.array(4, "f")}])
    assert report.sample_errors == pytest.approx((0.5 / 3, 0.5 / 5))
    assert [cause.name for cause in report.causes] == ["a"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("(float[3] x, float[3] z) => (float[3] y) { y = Add(x, z) }", r"B has \['x', 'z'\]"),
        ("(float[4] x) => (float[4] y) { y = Neg(x) }", r"input 'x' is float32\[3\] in A"),
        ("(int32[3] x) => (int32[3] y) { y = Neg(x) }", r"int32\[3\] in B"),
        ("(float[3] x) => (float[1] y) { y = ReduceSum(x) }", "the output 'y'"),
        ("(float[3] x) => (float[3] p, float[3] q) { p = Neg(x)  q = Abs(x) }", "the outputs"),
    ],
)
def test_another_interface_is_refused(other, message):
    with pytest.raises(InputError, match=message):
        compare(c.build("g (float[3] x) => (float[3] y) { y = Neg(x) }"), c.build(f"g {other}"))


def test_an_invalid_model_is_named():
    with pytest.raises(GraphError, match=r"^B > "):
        compare(a := c.mlp(), c.with_node(a, "tanh1", "Frob"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"precision": "int8"}, "float16 or bfloat16"),
        ({"precision": "float16", "within": -1}, "from 0 up"),
        ({"precision": "float16", "within": float("nan")}, "from 0 up"),
        ({"precision": "float16", "feeds": []}, "empty"),
        ({"precision": "float16", "feeds": {}}, "'x'.* is missing"),
        ({"precision": "float16", "feeds": [c.inputs(c.mlp()), {}]}, "sample 2"),
        ({"precision": "float16", "feeds": {}, "dims": {"n": 1}}, "dims"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        compare(c.mlp(), **options)


def test_a_prediction_for_a_model_without_float32_says_so():
    report = compare(c.in_float16(c.mlp(), keep_io_types=False), precision="bfloat16")
    assert report.error == 0 and "no float32" in report.notes[0]
