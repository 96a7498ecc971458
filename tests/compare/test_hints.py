"""`check` points to `compare`, and does not trust a name that holds another value."""

import numpy as np
import pytest

import refgraph
from refgraph.check import check
from refgraph.compare.hints import values_by_meaning
from refgraph.onnx import from_proto
from tests.compare import conversions as c

NORM = c.rms_norm()
SMALL, LARGE = c.inputs(NORM), c.inputs(NORM, scale=400)


def reference(model, feeds):
    return refgraph.compile(model).run(feeds)


@pytest.mark.parametrize(
    "convert",
    [
        c.in_float16,
        lambda a: c.in_float16(a, keep_io_types=False),
        lambda a: c.quantised(a, "dynamic"),
    ],
)
def test_against_a_conversion(convert):
    report = check(NORM, SMALL, against=convert(NORM))
    assert report.verdict == "violation"
    (hint,) = report.see_also
    assert "is a conversion" in hint and "refgraph compare A B" in str(report)


def test_no_pointer_without_a_conversion_or_an_overflow():
    half = c.in_float16(NORM)
    assert not check(NORM, SMALL, against=c.with_node(NORM, "root", "Abs")).see_also
    assert not check(half, SMALL, against=half).see_also
    assert not check(NORM, LARGE, backend=reference).see_also
    assert not check(NORM, SMALL, backend=reference, precision="float16").see_also


@pytest.mark.parametrize(
    ("model", "how", "command"),
    [
        (NORM, {"against": c.in_float16(NORM), "precision": "float16"}, "A B"),
        (NORM, {"backend": reference, "precision": "float16"}, "A --precision float16"),
        (c.in_float16(NORM), {"backend": reference}, "A A"),
        (c.in_float16(NORM), {"outputs": reference(NORM, LARGE)}, "A A"),
    ],
)
def test_an_overflow_is_named(model, how, command):
    hint = check(model, LARGE, **how).see_also[-1]
    assert "'square'" in hint and "overflows float16" in hint
    assert f"`refgraph compare {command}`" in hint


def test_a_name_that_the_quantiser_gave_to_another_value():
    """It drops the Relu, and gives its name to the result of the Conv, which is partly negative."""
    a, feeds = c.cnn(), c.inputs(c.cnn())
    b = c.quantised(a, "QDQ")
    assert next(node for node in b.graph.node if node.name == "conv1").output == ["r1"]
    found = values_by_meaning(from_proto(a), from_proto(b), feeds, ["r1"], refgraph.Limits())
    assert found["r1"].array.min() == 0

    report = check(a, feeds, against=b)
    really = reference(a, feeds)[0][report.element.index]
    assert (report.verdict, report.node, report.output) == ("violation", None, "y")
    assert report.element.expected == pytest.approx(really, abs=1e-5)
    assert report.element.got == pytest.approx(really, abs=0.1)


def test_a_name_that_folding_gave_to_a_later_value():
    text = "g (float[4,4] x) => (float[4,4] y) {{ [product] m = MatMul(x, W)  {} }}"
    w = c.normal(4, 4)
    a = c.build(text.format("[scale] s = Mul(m, k)  [last] y = Tanh(s)"), W=w, k=2.0)
    good = c.build(text.format("[last] y = Tanh(m)"), W=2 * w)
    assert check(a, c.inputs(a), against=good).verdict == "conforms"
    report = check(a, c.inputs(a), against=c.with_node(good, "last", "Sin"))
    assert report.verdict == "violation"
    assert report.node is None or report.node.name != "product"


def test_a_dropped_node_is_still_blamed():
    a = c.build("g (float[8] x) => (float[8] y) { t = Sin(x)  [relu] r = Relu(t)  y = Exp(r) }")
    b = c.build("g (float[8] x) => (float[8] y) { t = Sin(x)  r = Identity(t)  y = Exp(r) }")
    assert check(a, {"x": np.linspace(-2, 2, 8, dtype="f")}, against=b).node.name == "relu"
