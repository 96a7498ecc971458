"""The adapters of TVM and IREE: what they compute, what they decline, and their known failures."""

from contextlib import closing

import numpy as np
import pytest

from refgraph._shipped import KNOWN_FAILURES
from refgraph.backends import built_in
from refgraph.backends.backend import Backend
from refgraph.check import check
from refgraph.check.case import Settings
from refgraph.check.counterexample import judge_outcome
from refgraph.check.system import SystemUnderTest
from refgraph.fuzz.conformance import known
from tests import support

pytestmark = [pytest.mark.compilers, pytest.mark.parametrize("name", ["tvm", "iree"])]

X = np.float32([[1, -2, 3], [-4, 5, 6]])
LAYER = """g (float[n,3] x) => (float[n,2] y, int64[2] s) <float[3,2] w = {1,2,3,4,5,-6}> {
    p = MatMul(x, w)  y = Relu(p)  s = Shape(x) }"""
LEAKY = """g (float[2,3] x) => (float[2,3] y) {{ y = local.F {given} (x) }}
    <domain: "local", opset_import: ["" : 21]>
    F <{declared}> (a) => (b) {{ b = LeakyRelu <alpha: float = @slope> (a) }}"""


def run(name, text, **feeds):
    return built_in(name)(support.parse(text))(feeds)


def test_a_session_takes_other_shapes_and_leaves_earlier_results_alone(name):
    session, series = built_in(name)(support.parse(LAYER)), [X, -X, X[:1]]
    for x, (y, shape) in zip(series, [session({"x": x}) for x in series], strict=True):
        support.assert_same(y, np.maximum(x @ np.float32([[1, 2], [3, 4], [5, -6]]), 0))
        support.assert_same(shape, np.int64(x.shape))


def test_a_layer_conforms_through_a_worker(name):
    report = check(support.parse(LAYER), {"x": X}, backend=name)
    assert (report.verdict, report.nodes_judged) == ("conforms", 3)


@pytest.mark.parametrize("onnx_type", ["uint8", "uint64", "int64", "float16", "double"])
def test_a_result_keeps_its_dtype(name, onnx_type):
    x = np.array([100, 3], onnx_type)
    (y,) = run(name, f"g ({onnx_type}[2] x) => ({onnx_type}[2] y) {{ y = Add(x, x) }}", x=x)
    support.assert_same(y, x + x)


def test_a_call_is_inlined_with_its_attributes(name):
    (y,) = run(name, LEAKY.format(given="<slope = 0.5>", declared="slope"), x=X)
    support.assert_same(y, np.maximum(X, X / 2))


def test_a_default_that_inlining_would_lose_is_declined(name):
    with pytest.raises(NotImplementedError, match="defaults"):
        run(name, LEAKY.format(given="", declared="slope: float = 0.5"), x=X)


def test_a_value_for_an_input_with_a_default_is_declined(name):
    text = "g (float[2,3] x, float k) => (float[2,3] y) <float k = {2}> { y = Mul(x, k) }"
    support.assert_same(run(name, text, x=X)[0], 2 * X)
    with pytest.raises(NotImplementedError, match="default"):
        run(name, text, x=X, k=np.array(3, np.float32))


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2,3] x) => (seq(float[2,3]) y) { y = SequenceConstruct(x) }",
        "g (float[2,3] x) => (float[2,3] y) { y = ai.onnx.ml.Binarizer(x) }",
    ],
)
def test_what_the_compiler_lacks_is_declined(name, text):
    with pytest.raises(NotImplementedError):
        run(name, text, x=X)


def test_each_known_failure_still_fails(name):
    entries = [x for x in known.read(KNOWN_FAILURES / f"{name}.toml") if not x.only_on]
    settings = Settings()
    system = SystemUnderTest(Backend(name, "backend", {}, 20, 2**34), settings)

    def fails(case):
        _, found = judge_outcome(case, system.run(case), case.trial(settings), settings)
        return found and found.verdict in ("violation", "crash")

    with closing(system.backend):
        assert entries and [x.name for x in entries if not fails(x.example)] == []
