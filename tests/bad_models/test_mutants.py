"""Whatever the model, the inputs or the arguments, the outcome is a result or one of our errors."""

import warnings
from random import Random

import numpy as np
import onnx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import refgraph
from refgraph import GraphError, InputError
from refgraph.fuzz import graphs, inputs_for
from refgraph.onnx import from_proto, to_proto
from tests import support
from tests.bad_models.mutations import attempt, mutant

TEXT = """g (string[rows] words) => (y, r) {
    [label] y = Identity(words)  r = RandomUniform<shape = [1]>() }"""
WORDS = {"words": np.array(["a"])}


@pytest.mark.long
def test_mutants_of_onnxs_node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in load_model_tests(kind="node") if case.model.ByteSize() < 2000]
    ran = []
    for seed in range(600):
        random = Random(seed)
        case = random.choice(cases)
        inputs, _ = case.data_sets[0]
        feeds = {
            port.name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
            for port, x in zip(case.model.graph.input, inputs, strict=True)
        }
        ran.append(attempt(*mutant(case.model, feeds, random)))
    assert 0.2 < np.mean(ran) < 0.8


@pytest.mark.long
@settings(max_examples=30, phases=[Phase.generate])
@given(program=graphs(), data=st.data())
def test_mutants_of_generated_graphs(program, data):
    model, feeds = to_proto(program), data.draw(inputs_for(program))
    assert attempt(model, feeds)
    for seed in range(8):
        attempt(*mutant(model, feeds, Random(seed)))


def with_bad_byte(word):
    data = support.parse(TEXT).SerializeToString()
    return onnx.ModelProto.FromString(data.replace(word, b"\xff" + word[1:]))


@pytest.mark.parametrize("word", [b"words", b"rows", b"Identity", b"shape", b"local"])
def test_a_name_that_is_not_utf8_is_refused(word):
    with pytest.raises(GraphError, match="is not UTF-8"):
        from_proto(with_bad_byte(word))


def test_a_label_that_is_not_utf8_does_no_harm():
    assert to_proto(from_proto(with_bad_byte(b"label"))).graph.node[0].name == "\ufffdabel"


def test_an_attribute_that_is_given_twice_is_refused():
    with pytest.raises(GraphError, match="'axis' is given twice"):
        support.program("g (float[1] x) => (y) { y = Softmax<axis = 0, axis = 0>(x) }")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: refgraph.compile(model).run(WORDS, seed=-1), "seed must be"),
        (lambda model: refgraph.compile(model).run(WORDS, seed=1.5), "seed must be"),
        (lambda model: refgraph.compile(model).run({"words": np.array([b"a"], object)}), "bytes"),
        (lambda model: refgraph.compile(model, limits=5), "must be a refgraph.Limits"),
        (lambda model: refgraph.compile(model, weights=[]), "by name"),
        (lambda model: refgraph.compile(model, []), "no engine"),
        (lambda model: refgraph.compile(model.SerializeToString()), "not bytes"),
        (lambda model: refgraph.save(model, "a\0"), "not a path"),
        (lambda model: refgraph.load(None), "not a path"),
        (lambda model: refgraph.Limits(steps=None), "steps must be"),
        (lambda model: refgraph.Limits(tensor_bytes=-1), "tensor_bytes must be"),
    ],
)
def test_a_bad_argument_is_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call(support.parse(TEXT))
