"""A verdict is earned: by power at the outputs or at every node, and with the right node blamed."""

import itertools

import numpy as np
import pytest

from refgraph.check import check
from tests import support
from tests.check import kernels
from tests.check.common import X, line_of_nodes
from tests.check.kernels import backend, normal

NOISY = support.parse("""g (float[8,16] x) => (float[8,16] y) {
    n = RandomNormalLike(x)  s = Add(x, n)  [relu] r = Relu(s)  y = Tanh(r) }""")
LOST = support.parse("""g (float[4,6] x) => (float[4,6] y) <float big = {1e8}> {
    t = Add(x, big)  y = Sub(t, big) }""")
FEEDS = {"x": normal(8, 16)}


def test_nodes_carry_the_verdict_for_outputs_that_cannot_be_compared():
    for model, feeds in ((NOISY, FEEDS), (LOST, {"x": X})):
        report = check(model, feeds, backend=backend())
        assert (report.verdict, report.end_to_end) == ("conforms", "inconclusive")
        assert check(model, feeds, backend=backend(), quick=True).verdict == "inconclusive"


def test_outputs_that_can_be_compared_carry_the_verdict_themselves():
    model = support.parse("g (float[8,16] x) => (y) { r = Relu(x)  y = Tanh(r) }")
    for feeds in (FEEDS, None):
        report = check(model, feeds, backend=backend())
        assert (report.verdict, report.end_to_end, report.reason) == ("conforms", "conforms", "")


def test_nodes_do_not_vouch_for_a_fusion_that_cannot_be_judged():
    def fusing(model, feeds):
        is_fused = len(model.graph.node) > len(model.graph.output)
        return [feeds["x"] / 2] if is_fused else backend()(model, feeds)

    assert check(LOST, {"x": X}, backend=fusing).verdict == "inconclusive"


def test_nodes_that_got_only_nan_are_not_judged():
    model = support.parse("g (float[4,6] x) => (y) { l = Log(x)  [last] y = Tanh(l) }")
    report = check(model, {"x": -abs(X)}, backend=backend())
    assert (report.verdict, [x.name for x in report.unjudged]) == ("inconclusive", ["last"])
    assert "NaN" in report.to_json()["unjudged"][0]["reason"]


@pytest.mark.parametrize(
    ("body", "kernel"),
    [
        ("a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)", None),
        ("a = RandomNormalLike(x)  y = Add(a, x)", np.zeros_like),
        ("a = RandomNormalLike(x)  y = Add(a, x)", np.copy),
    ],
    ids=["shared", "constant", "dropped"],
)
def test_a_draw_that_is_none_does_not_conform(body, kernel):
    run = backend(RandomNormalLike=kernel) if kernel else backend()
    report = check(support.parse(f"g (float[4,6] x) => (y) {{ {body} }}"), {"x": X}, backend=run)
    assert report.verdict == "inconclusive" and "only repeats" in report.reason


def test_a_suspect_that_does_not_recur_is_reported():
    once = itertools.count()

    def racy(model, feeds):
        is_off = len(model.graph.output) > 2 and not next(once)
        return backend(Sin=lambda x: np.sin(x) + np.float32(is_off))(model, feeds)

    report = check(line_of_nodes(), {"x": X}, backend=racy)
    assert (report.verdict, report.unjudged[0].name) == ("inconclusive", "second")


def test_the_sensitivity_is_about_the_least_error_that_shows():
    report = check(line_of_nodes(), {"x": X}, backend=backend())
    (y,) = backend()(line_of_nodes(), {"x": X})
    scaled = (y * np.float32(1 + times * report.sensitivity) for times in (0.1, 10))
    assert [check(line_of_nodes(), {"x": X}, outputs=[x]).verdict for x in scaled] == [
        "conforms",
        "violation",
    ]


def test_a_violation_says_how_large_it_is():
    (y,) = backend()(line_of_nodes(), {"x": X})
    y[0] += 0.5
    report = check(line_of_nodes(), {"x": X}, outputs=[y])
    assert report.outputs_affected and report.error.outside == 0.25
    assert report.error.absolute == pytest.approx(0.5)
    assert ("error", f"{report.element.ratio:,.0f} times what is allowed") in report.lines()


def test_an_open_question_is_named():
    model = support.parse("""g (float[1,1,4] x) => (y) { [pool] y = AveragePool<
        kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>(x) }""")
    report = check(model, {"x": np.float32([[[1, 2, 3, 9]]])}, outputs=[np.float32([[[2, 4]]])])
    (question,) = report.open_questions
    assert (
        question.node == "pool" and question.answer in str(report) and question.other in str(report)
    )


def through(dtype, x):
    return x.astype(dtype).astype(x.dtype)


@pytest.mark.parametrize(
    ("kernel", "precision", "hint"),
    [
        (lambda a, b: through("e", a) @ through("e", b), None, "--precision tf32"),
        (
            lambda a, b: np.cumsum(a[..., None] * b, 1, "e")[:, -1].astype("f"),
            "float16",
            "--accumulate float16",
        ),
        (lambda a, b: 2 * a @ b, None, None),
    ],
)
def test_the_option_under_which_it_would_conform_is_named(kernel, precision, hint):
    model = support.parse("g (float[2,2048] a, float[2048,2] b) => (y) { y = MatMul(a, b) }")
    feeds = {"a": abs(normal(2, 2048)), "b": abs(normal(2048, 2, seed=1))}
    how = {"outputs": [kernel(*feeds.values())], "precision": precision}
    report = check(model, feeds, **how)
    assert (report.verdict, report.conforms_with) == ("violation", hint)
    if hint:
        assert check(model, feeds, **how | dict([hint[2:].split()])).verdict == "conforms"


@pytest.mark.parametrize("hidden", ["", "s"])
def test_given_inner_values_are_judged_whatever_the_outputs_are(hidden):
    right, wrong = (kernels.values_of(NOISY, FEEDS, **how) for how in ({}, {"Relu": abs}))
    for values in (right, wrong):
        values.pop(hidden, None)
    assert check(NOISY, FEEDS, outputs=right).verdict == "conforms"
    assert check(NOISY, FEEDS, outputs=wrong).node.name == "relu"


def test_another_model_may_give_a_name_to_another_value():
    head = "g (float[4,6] x) => (float[4,6] y) <float k = {2}, float m = {3}>"
    one = support.parse(head + "{ a = Mul(x, k)  b = Neg(a)  y = Mul(b, m) }")
    other = support.parse(head + "{ a = Mul(x, m)  b = Neg(a)  y = Mul(b, k) }")
    assert check(one, {"x": X}, against=other).verdict == "conforms"


def test_the_fault_that_explains_the_outputs_comes_first():
    run = backend(Sin=lambda x: np.sin(x) * np.float32(1.0001), Tanh=np.copy)
    report = check(line_of_nodes(), {"x": X}, backend=run)
    assert (report.node.name, [x.name for x in report.also_wrong]) == ("third", ["second"])


def test_a_slight_fault_does_not_stand_in_for_a_gross_fusion():
    def run(model, feeds):
        made = {node.output[0] for node in model.graph.node} - {x.name for x in model.graph.output}
        wrong = {"Add": np.subtract} if "c" in made else {}
        return backend(Sin=lambda x: np.sin(x) * np.float32(1.0001), **wrong)(model, feeds)

    report = check(line_of_nodes(), {"x": X}, backend=run)
    assert (report.node.name, report.node.together_with) == ("fourth", ("third",))
    assert [x.name for x in report.also_wrong] == ["second"]


def test_a_node_that_overwrites_its_operand_is_blamed():
    model = support.parse("g (float[4,6] x) => (y) { a = Sin(x)  [r] b = Relu(a)  y = Add(a, b) }")
    report = check(model, {"x": X}, backend=backend(Relu=lambda x: np.maximum(x, 0, out=x)))
    assert report.node.name == "r" and "overwrites 'a'" in report.reason


@pytest.mark.parametrize("by_name", [False, True])
def test_a_backend_that_ignores_the_model_is_judged_on_its_outputs(by_name):
    def engine(**how):
        def run(model, feeds):
            results = {"y": backend(**how)(line_of_nodes(), {"x": feeds["x"]})[0]}
            return [results[x.name] for x in model.graph.output] if by_name else [results["y"]]

        return run

    right, wrong = (
        check(line_of_nodes(), {"x": X}, backend=engine(**x)) for x in ({}, {"Tanh": np.sin})
    )
    assert (right.verdict, right.nodes_total) == ("conforms", None) and right.outputs_only
    assert (wrong.verdict, wrong.node) == ("violation", None)


def test_a_node_s_origin_is_reported_and_stays_out_of_the_finding(tmp_path):
    model = line_of_nodes()
    frames = 'File "/home/net.py", line 7, in f\n  x\n File "/lib/torch/nn/act.py", line 9, in g'
    for key, value in {"name_scopes": "['', 'head.act', 'tanh']", "stack_trace": frames}.items():
        model.graph.node[2].metadata_props.add(key=f"pkg.torch.onnx.{key}", value=value)
    report = check(model, {"x": X}, backend=backend(Tanh=np.copy), out=tmp_path)
    assert (report.node.module, report.node.source) == ("head.act", "/home/net.py:7")
    text = (report.reproducer / "report.json").read_text()
    assert "head.act" not in text and "net.py" not in text
