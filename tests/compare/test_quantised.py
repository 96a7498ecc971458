"""Quantised models: the error, the ranking, the reasons and what to keep."""

from functools import cache

import numpy as np
import pytest

from refgraph.check import compare
from refgraph.compare import ranking
from refgraph.compare.mixed import Mixed
from tests.compare import conversions as c

MODELS = {"mlp": c.mlp, "gemm": lambda: c.mlp(gemm=True), "cnn": c.cnn}
CASES = [
    ("mlp", "dynamic"),
    ("gemm", "dynamic"),
    ("cnn", "dynamic"),
    ("mlp", "QDQ"),
    ("cnn", "QDQ"),
    ("mlp", "QOperator"),
    ("cnn", "QOperator"),
]


@cache
def pair(model, form):
    a = MODELS[model]()
    return a, c.quantised(a, form)


def kinds(cause):
    return [reason.kind for reason in cause.why]


@pytest.mark.parametrize(("model", "form"), CASES)
def test_the_error_is_onnxruntimes_and_the_stretches_add_up_to_b(model, form):
    a, b = pair(model, form)
    report = compare(a, b, feeds := c.inputs(a))
    assert report.error == pytest.approx(c.error_on_onnxruntime(a, b, feeds), rel=0.1)
    assert report.depth[-1].error == pytest.approx(report.error, rel=1e-6)
    effects = [cause.effect for cause in report.causes]
    assert effects == sorted(effects, reverse=True)
    assert np.linalg.norm(effects) == pytest.approx(report.error, rel=0.4)
    assert report.ok and not report.overflows and report.keep is None


@pytest.mark.parametrize("names", ["kept", "new", "shuffled"])
@pytest.mark.parametrize(("model", "form"), CASES)
def test_a_coarser_weight_is_ranked_first(model, form, names):
    a, b = pair(model, form)
    for layer in range(3):
        worse = c.with_constant(b, f"W{layer}_quantized", lambda codes: c.coarse(codes, 32))
        worse = worse if names == "kept" else c.renamed(worse, names == "shuffled")
        first, second, *_ = compare(a, worse, c.inputs(a)).causes
        assert first.name == f"{'conv' if model == 'cnn' else 'fc'}{layer}"
        assert first.effect > 2 * second.effect
        assert f"'W{layer}'" in first.why[0].text


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize(("factor", "kind"), [(16, "range"), (0.3, "clipping")])
def test_a_bad_scale_is_laid_on_the_node_that_makes_the_value(form, factor, kind):
    a, b = pair("cnn", form)
    worse = c.with_constant(b, "c2_scale", lambda scale: scale * factor)
    first, second, *_ = compare(a, worse, c.inputs(a)).causes
    assert (first.name, kinds(first)[0]) == ("conv2", kind)
    assert first.effect > 2 * second.effect


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_layer_that_is_wholly_wrong_is_found_without_names(factor):
    a, b = pair("mlp", "dynamic")
    worse = c.renamed(c.with_constant(b, "W1_scale", lambda scale: scale * factor))
    first, second, *_ = compare(a, worse, c.inputs(a)).causes
    assert first.name == "fc1" and second.effect < 0.02


def test_only_the_quantised_nodes_are_causes():
    a, b = pair("mlp", "dynamic")
    assert {cause.name for cause in compare(a, b).causes} == {"fc0", "fc1", "fc2", "fc3"}


def test_a_relu_folded_into_the_quantiser_is_no_error():
    a, b = pair("cnn", "QDQ")
    assert "Relu" not in {node.op_type for node in b.graph.node}
    causes = {cause.name: cause for cause in compare(a, b, c.inputs(a)).causes}
    assert causes["conv1"].together_with == ("relu1",)
    assert all(cause.local < 0.03 and cause.inherited < 0.05 for cause in causes.values())


def test_a_norm_folded_into_the_convolution_is_no_error():
    text = """g (float[2,3,6,6] x) => (float[2,4,4,4] y) {{ {}  [relu] y = Relu({}) }}"""
    w, scale, shift = c.normal(4, 3, 3, 3), c.normal(4) + 2, c.normal(4, seed=1)
    layers = "[conv] c = Conv(x, W)  [norm] n = BatchNormalization<epsilon = 0.0>(c, g, b, m, v)"
    zeros = np.zeros(4, "f")
    a = c.build(text.format(layers, "n"), W=w, g=scale, b=shift, m=zeros, v=zeros + 1)
    # As onnxoptimizer does it: the convolution keeps its output's name.
    folded = c.build(
        text.format("[conv] c = Conv(x, W, b)", "c"), W=w * scale[:, None, None, None], b=shift
    )
    (cause,) = compare(a, c.quantised(folded, "dynamic"), c.inputs(a)).causes
    assert (cause.name, cause.together_with) == ("conv", ("norm",))
    assert cause.local < 0.02


def test_a_large_error_without_effect_is_not_ranked_first():
    a = c.build(
        """g (float[8,32] x) => (float[8,32] y) { [faint] u = MatMul(x, U)  [main] v = MatMul(x, V)
        [fade] w = Mul(u, k)  [sum] y = Add(v, w) }""",
        U=c.normal(32, 32, seed=1),
        V=c.normal(32, 32),
        k=1e-4,
    )
    b = c.with_constant(c.quantised(a, "dynamic"), "U_quantized", lambda x: c.coarse(x, 64))
    main, faint = compare(a, b).causes
    assert (main.name, faint.name) == ("main", "faint")
    assert faint.local > 10 * main.local


def test_an_outlier_is_named():
    a = c.mlp()
    spiked = c.with_constant(a, "W2", lambda w: np.where(w == w.max(), 30, w))
    first = compare(spiked, c.quantised(spiked, "dynamic")).causes[0]
    assert first.name == "fc2"
    assert "an outlier of 30 sets the scale of the weight 'W2'" in first.why[0].text

    feeds = c.inputs(a)
    feeds["x"][0, 0] = 100
    first = compare(a, pair("mlp", "dynamic")[1], feeds).causes[0]
    assert "an outlier of 100 sets the scale of its input" in first.why[0].text


@pytest.mark.parametrize(("model", "form"), [case for case in CASES if case[0] != "gemm"])
def test_quantising_again_without_keep_meets_the_bound(model, form):
    a = c.with_constant(MODELS[model](), "W1", lambda w: np.where(w == w.max(), 8, w))
    feeds = c.inputs(a)
    error = compare(a, b := c.quantised(a, form), feeds).error
    report = compare(a, b, feeds, within=0.6 * error)
    assert (report.verdict, report.ok) == ("exceeds", False)
    assert report.keep_error <= 0.6 * error
    assert 0 < len(report.keep) < len(a.graph.node)
    again = c.quantised(a, form, nodes_to_exclude=list(report.keep))
    assert c.error_on_onnxruntime(a, again, feeds) <= 0.6 * error


def test_a_kept_convolution_is_not_left_for_the_runtime_to_quantise():
    # An outlier among the weights of a channel that is always zero.
    a = c.with_constant(c.cnn(), "B1", lambda bias: np.where(np.arange(8), bias, -20))
    a = c.with_constant(a, "W2", lambda w: np.where(np.arange(8)[:, None, None], w, 30))
    feeds, b = c.inputs(a), c.quantised(a, "QDQ")
    alone = c.quantised(a, "QDQ", nodes_to_exclude=["conv2"])
    bound = 1.5 * compare(a, alone, feeds).error
    assert c.error_on_onnxruntime(a, alone, feeds) > bound
    keep = compare(a, b, feeds, within=bound).keep
    again = c.quantised(a, "QDQ", nodes_to_exclude=list(keep))
    assert c.error_on_onnxruntime(a, again, feeds) <= bound


def test_an_input_stays_quantised_while_one_of_its_readers_is():
    a = c.build(
        """g (float[8,32] x) => (float[8,32] y, float[8,32] z) {
        [touchy] y = MatMul(x, U)  [calm] z = MatMul(x, V) }""",
        U=c.normal(32, 32) * (np.arange(32) > 0)[:, None],
        V=c.normal(32, 32, seed=1),
    )
    feeds = c.inputs(a)
    feeds["x"][:, 0] = 200
    keep = compare(a, c.quantised(a, "QDQ", [feeds]), feeds, within=0.1).keep
    assert (
        compare(a, c.quantised(a, "QDQ", [feeds], nodes_to_exclude=list(keep)), feeds).error < 0.1
    )


def test_keep_is_empty_within_the_bound_and_has_every_cause_for_a_bound_of_zero():
    a, b = pair("mlp", "dynamic")
    report = compare(a, b, within=0.5)
    assert (report.verdict, report.keep, report.keep_error) == ("within", (), report.error)
    report = compare(a, b, within=0)
    assert (sorted(report.keep), report.keep_error) == (["fc0", "fc1", "fc2", "fc3"], 0)


def test_keep_holds_for_samples_that_were_not_ranked():
    """Each sample meets only one of the five coarse layers."""
    layers = " ".join(f"[fc{i}] y{i} = MatMul(x{i}, W{i})" for i in range(5))
    ports = ", ".join(f"float[4,16] x{i}" for i in range(5))
    a = c.build(
        f"g ({ports}) => (float[4,16] y) {{ {layers} y = Sum(y0, y1, y2, y3, y4) }}",
        **{f"W{i}": c.normal(16, 16, seed=i) for i in range(5)},
    )
    b = a
    for i in range(5):
        b = c.with_constant(b, f"W{i}", np.round)
    samples = [{k: x * (k == f"x{i}") for k, x in c.inputs(a).items()} for i in range(5)]
    report = compare(a, b, samples, within=0.01)
    assert len(report.sample_errors) == 5 and report.error == max(report.sample_errors)
    assert sorted(report.keep) == [f"fc{i}" for i in range(5)]


def test_four_bits():
    a = c.with_constant(c.mlp(), "W2", lambda w: w * 3)
    report = compare(a, b := c.in_four_bits(a), feeds := c.inputs(a))
    assert report.error == pytest.approx(c.error_on_onnxruntime(a, b, feeds), rel=0.1)
    assert (report.causes[0].name, len(report.causes)) == ("fc2", 4)
    assert "4 bits, in blocks of 16" in report.causes[0].why[0].text


def test_a_large_model_is_measured_in_groups(monkeypatch):
    a = c.mlp(layers=30, width=8)
    b = c.with_constant(c.in_float16(a), "W17", lambda w: w * 1.5)
    runs, error = [], Mixed.error
    monkeypatch.setattr(ranking, "affordable_runs", lambda _: 20)
    monkeypatch.setattr(ranking, "_SUSPECTS", 0)
    monkeypatch.setattr(ranking, "_SETTLED", 1)
    monkeypatch.setattr(Mixed, "error", lambda *x, **y: runs.append(1) or error(*x, **y))
    report = compare(a, b)
    assert report.causes[0].name == "fc17"
    assert len(report.causes) + report.unranked == 120 > 2 * len(runs)
    assert report.unranked_effect <= report.causes[0].effect
