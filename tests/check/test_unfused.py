"""A large stretch that hiding does not change needs no run of the reference."""

from functools import partial

import numpy as np
import onnx
import pytest

import refgraph
from refgraph.check import check, intermediates, per_node, unfused
from tests import support
from tests.check import planted

X = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32)


@pytest.fixture
def judged(monkeypatch):
    """The operators of each stretch that the reference runs. Every stretch counts as large."""
    found, judge_stretch = [], per_node.judge_stretch

    def noting(case, nodes, *rest, **how):
        found.append([node.op for node in nodes])
        return judge_stretch(case, nodes, *rest, **how)

    monkeypatch.setattr(unfused, "LARGE", 0)
    monkeypatch.setattr(per_node, "judge_stretch", noting)
    return found


def without_fusions(model, feeds):
    return refgraph.compile(model).run(feeds)


def test_stretches_that_stay_the_same_are_not_run(judged):
    report = check(planted.encoder(1), {"x": X}, backend=without_fusions)
    assert report.verdict == "conforms" and not judged


def test_a_stretch_that_was_seen_in_two_runs_is_judged(judged, monkeypatch):
    monkeypatch.setattr(intermediates, "BATCH_BYTES", 6 * X.nbytes)
    report = check(planted.encoder(1), {"x": X}, backend=without_fusions)
    assert report.verdict == "conforms" and any("Erf" in ops for ops in judged)


def test_a_faulty_fusion_is_found_in_a_stretch_that_is_fed(judged):
    model = support.parse("""g (float[8,32] x) => (y) <float big = {1e5}> {
        p = MatMul(x, w)  [first] s = Sin(p)  [second] t = Tanh(s)  q = MatMul(t, w)
        y = Add(q, big)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X.T @ X / 50, "w"))
    inputs = []

    def fusing(model, feeds):
        shown, nodes = [port.name for port in model.graph.output], model.graph.node
        inputs.extend(feeds)
        if "s" not in shown and "first" in (x.name for x in nodes):
            for at, node in enumerate(list(nodes)):
                if node.name == "second":
                    node.input[0] = "short"
                    cast = partial(onnx.helper.make_node, "Cast")
                    nodes.insert(at, cast(["half"], ["short"], to=1))
                    nodes.insert(at, cast(["s"], ["half"], to=10))
        return without_fusions(model, feeds)

    report = check(model, {"x": X}, backend=fusing)
    assert (report.verdict, report.end_to_end) == ("violation", "conforms")
    assert report.node.name == "second" and "p/fed" in inputs


def test_a_dequantised_operand_is_not_fed():
    model = support.program("""g (float[8,32] x) => (y) <float s = {0.1}, float[2,2] w = {1,2,3,4},
        int64[2] shape = {-1, 2}> {
        r = Reshape(x, shape)  q = QuantizeLinear(r, s)  d = DequantizeLinear(q, s)
        p = MatMul(d, w)  y = Relu(p)
    }""")
    case = per_node.Case(model, {"x": X})
    assert list(map(unfused.Unfused(case)._may_be_fed, "qdp")) == [True, False, True]
