"""A user's test of an optimiser: it ends with a minimal graph, and does not pass untested."""

from dataclasses import replace

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import shrinking
from benchmarks.backends import rewrites
from refgraph import fuzz, pytest_plugin
from refgraph.check import changes, check
from refgraph.fuzz import properties
from refgraph.onnx import to_portable
from tests import support

TRANSPOSES = "transposes_in_the_wrong_order"
RIGHT = rewrites.optimiser(rewrites.merged_transposes, "Transpose", "Transpose")
NAMES = [pytest.param(x, marks=[pytest.mark.long] * (x != TRANSPOSES)) for x in rewrites.FAULTY]


@pytest.mark.parametrize("name", NAMES)
def test_hypothesis_ends_with_a_minimal_graph_in_few_calls(name):
    nodes, _, shrinks = shrinking.under_hypothesis(name, shrinking.with_allclose, 0)
    assert nodes <= 3 and shrinks < 300


@pytest.mark.parametrize("name", NAMES)
def test_one_call_ends_with_a_minimal_graph(name):
    assert shrinking.in_one_call(name, 0) <= 3


@pytest.mark.long
@pytest.mark.parametrize("op", ["Conv", "Loop", "Sub"])
def test_each_graph_on_the_way_is_valid_whatever_its_features(op):
    seen = []

    @settings(max_examples=500)
    @given(fuzz.graphs(), st.data())
    def has_none(graph, data):
        onnx.checker.check_model(to_portable(graph), full_check=True)
        properties.inferred_types_hold(graph, data.draw(fuzz.inputs_for(graph)))
        seen.append(graph)
        if any(node.op == op for node in graph.walk()):
            raise LookupError

    with pytest.raises(LookupError):
        has_none()
    assert [node.op for node in seen[-1].main.nodes if node.op != "Constant"] == [op]


def test_one_call_tells_how_often_the_optimiser_changed_a_graph():
    tested = fuzz.assert_no_fault(optimizer=RIGHT, graphs=15, operators={"Transpose", "Relu"})
    assert 0 < tested.changed < tested.graphs <= 15
    with pytest.raises(AssertionError, match="changed 0 of 5 graphs, so none of its rewrites"):
        fuzz.assert_no_fault(optimizer=RIGHT, graphs=5, operators={"Abs"}, features=())


def test_a_backend_that_declines_everything_does_not_pass():
    def declines(model, feeds):
        raise NotImplementedError

    with pytest.raises(AssertionError, match="nothing was tested"):
        fuzz.assert_no_fault(backend=declines, graphs=3)


def under_the_plugin(operators):
    @settings(max_examples=15)
    @given(fuzz.graphs(operators=operators, features=(), max_steps=4), st.data())
    def test(graph, data):
        check(graph, data.draw(fuzz.inputs_for(graph)), optimizer=RIGHT)

    item = type("Item", (), {"obj": staticmethod(test), "user_properties": []})()
    next(hook := pytest_plugin.pytest_runtest_call(item))
    test()
    next(hook, None)
    return item.user_properties


def test_pytest_fails_a_property_in_which_the_optimiser_did_nothing():
    with pytest.raises(pytest.fail.Exception, match="changed 0 of 15 graphs"):
        under_the_plugin({"Abs"})
    ((_, told),) = under_the_plugin({"Transpose"})
    assert told.endswith("of 15 graphs") and " 0 " not in told


@pytest.mark.parametrize(
    ("body", "differs"),
    [
        ("q = Abs(x)  p = Neg(x)  y = Sub(p, q)", False),
        ("a = Neg(x)  b = Abs(x)  y = Sub(b, a)", True),
        ("a = Neg(x)  b = Abs(x)  c = Abs(x)  y = Sub(a, b)", True),
        ("a = Neg(x)  b = Relu(x)  y = Sub(a, b)", True),
    ],
)
def test_names_and_order_are_no_change(body, differs):
    before, after = (
        support.program(f"g (float[2] x) => (y) {{ {nodes} }}")
        for nodes in ("a = Neg(x)  b = Abs(x)  y = Sub(a, b)", body)
    )
    with changes.counted() as tally:
        assert fuzz.changed(before, replace(after, metadata={"by": "me"})) == differs
    assert (tally.graphs, tally.changed) == (1, differs)
