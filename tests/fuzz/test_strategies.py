"""The Hypothesis strategies."""

from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import refgraph
from refgraph import fuzz
from refgraph.fuzz import properties
from refgraph.ir import Tensor, dims
from refgraph.onnx import from_proto, to_portable, to_proto
from tests import support

SHRINKING = settings(max_examples=2000, phases=[Phase.generate, Phase.shrink])


@pytest.mark.long
def test_drawn_graphs_are_valid_and_varied_and_run_on_drawn_inputs():
    features, operators = Counter(), set()

    @settings(max_examples=300)
    @given(fuzz.graphs(), st.data())
    def survey(program, data):
        onnx.checker.check_model(to_portable(program), full_check=True)
        properties.inferred_types_hold(program, data.draw(fuzz.inputs_for(program)))
        found = fuzz.uses(program)
        features.update(found.features)
        operators.update(found.operators)

    survey()
    assert len(operators) > 80
    assert min(features[x] for x in ("calls", "control_flow", "symbolic_dims", "defaults")) >= 5
    assert not features["random"]


def test_a_symbol_that_turns_out_to_copy_a_size_is_excepted():
    text = "g (float[1, k, m] x, float[k, m] like) => (y) { s = Shape(like)  y = Reshape(x, s) }"
    program = support.program(text)
    feeds = {"x": np.zeros((1, 0, 0), np.float32), "like": np.zeros((0, 0), np.float32)}
    assert refgraph.compile(program).run(feeds)[0].shape == (1, 0)
    properties.inferred_types_hold(program, feeds)


@pytest.mark.long
def test_a_failure_shrinks_to_a_small_graph():
    def has_matmul(program):
        return any(node.op == "MatMul" for node in program.walk())

    found = find(fuzz.graphs(max_steps=4, features=()), has_matmul, settings=SHRINKING)
    assert len([*found.walk()]) <= 2


def test_inputs_shrink_to_few_and_plain_values():
    program = support.program("g (int32[n, 2] x) => (int32[n, 2] y) { y = Neg(x) }")
    found = find(fuzz.inputs_for(program), lambda feeds: (feeds["x"] > 4).any(), settings=SHRINKING)
    assert sorted(found["x"].flat) == [0, 5]


@pytest.mark.parametrize("options", [{"features": ["loops"]}, {"max_steps": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        fuzz.graphs(**options)


@settings(max_examples=30)
@given(st.data())
def test_inputs_have_their_declared_types(data):
    program = support.program("""g (bfloat16[n,2] a, string[n] b, seq(int8[?]) c,
        optional(bool[1]) d) => (string[n] b) {}""")
    feeds = data.draw(fuzz.inputs_for(program))
    assert str(Tensor.of(feeds["a"])) == f"bfloat16[{len(feeds['b'])}, 2]"
    assert all(isinstance(word, str) for word in feeds["b"])
    assert all(item.dtype == np.int8 for item in feeds["c"])
    assert feeds["d"] is None or feeds["d"].shape == (1,)


def test_indices_of_any_model_stay_in_range():
    program = support.program("""g (float[7,2] x, int64[n] i, float[m] z) => (float[?,2] y, a) {
        j = Identity(i)  y = Gather(x, j)  a = ArgMax(z) }""")
    indices, lengths = set(), set()

    @settings(max_examples=60)
    @given(fuzz.inputs_for(program))
    def survey(feeds):
        refgraph.compile(program).run(feeds)
        indices.update(feeds["i"].tolist())
        lengths.add(len(feeds["i"]))

    survey()
    assert indices == set(range(7))
    assert lengths == {0, 1, 2, 3, 5}


@settings(max_examples=60)
@given(st.integers(0, 999), st.data())
def test_a_saved_graph_still_gets_valid_shapes_and_axes(seed, data):
    options = fuzz.Options(features={"fed_parameters", "symbolic_dims", "motifs"})
    program = from_proto(to_proto(fuzz.case(seed, options)[0]))
    assert refgraph.compile(program).run(data.draw(fuzz.inputs_for(program)))


@settings(max_examples=60)
@given(fuzz.types(max_rank=2), st.data())
def test_a_tensor_has_its_type(declared, data):
    array = data.draw(fuzz.tensors(declared))
    assert array.dtype == declared.dtype
    assert array.ndim == declared.rank <= 2
    assert not any(map(dims.differ, array.shape, declared.shape))


def test_tensors_reach_boundaries_unless_told_not_to():
    declared = Tensor(np.dtype(np.float32), (4,))
    find(fuzz.tensors(declared), lambda x: np.isnan(x).any())

    @settings(max_examples=60)
    @given(fuzz.tensors(declared, boundary_values=False))
    def finite(array):
        assert np.isfinite(array).all()

    finite()


def test_dims_and_types_shrink_to_the_plainest():
    assert find(fuzz.dims(), lambda _: True) == 1
    assert str(find(fuzz.dims(), dims.symbols_in)) == "n"
    found = find(fuzz.types(containers=True), lambda x: not isinstance(x, Tensor))
    assert str(found) == "seq(float32[])"
