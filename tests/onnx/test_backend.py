"""ONNX's standard backend interface."""

import numpy as np
import pytest
from onnx.helper import make_node

from refgraph import GraphError, InputError
from refgraph.onnx import backend
from tests.support import parse

MODEL = parse("g (float k, float x) => (float y) <float k = {10}> { y = Sub(x, k) }")
ONE, FIVE = np.float32(1), np.float32(5)


@pytest.mark.parametrize(
    ("inputs", "expected"), [(FIVE, -5), ([FIVE], -5), ([ONE, FIVE], 4), ({"x": ONE}, -9)]
)
def test_ways_to_give_inputs(inputs, expected):
    outputs = backend.run_model(MODEL, inputs)
    assert outputs[0] == outputs["y"] == outputs.y == expected


def test_what_does_not_fit_is_refused():
    with pytest.raises(InputError, match=r"3 input\(s\) are given for \['x'\]"):
        backend.prepare(MODEL).run([ONE] * 3)
    with pytest.raises(InputError, match="CUDA"):
        backend.prepare(MODEL, "CUDA:0")
    with pytest.raises(InputError, match="NumPy array"):
        backend.run_node(make_node("Neg", ["x"], ["y"]), [1.5])


def test_compatibility():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(parse("g (float x) => (float y) { y = local.Unknown(x) }"))


def test_one_node():
    assert backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [FIVE, ONE]) == (1,)
    assert backend.run_node(make_node("Mul", ["x", "x"], ["y"]), [FIVE, FIVE]) == (25,)
    items = [np.ones(1), np.ones(2)]
    assert backend.run_node(make_node("SequenceLength", ["s"], ["n"]), [items]) == (2,)
    old = make_node("Unsqueeze", ["x"], ["y"], axes=[0])
    assert backend.run_node(old, [np.array("a")], opset_version=11).y.tolist() == ["a"]
    with pytest.raises(GraphError):
        backend.run_node(old, [ONE])
