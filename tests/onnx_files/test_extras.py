"""Fields that we do not interpret survive loading, saving, the builder and the optimiser."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import helper, numpy_helper

import refgraph
from refgraph.onnx import from_proto, to_proto
from refgraph.onnx.builder import GraphBuilder
from refgraph.onnx.external import LargeModel
from refgraph.onnx.extras import INTERPRETED, strip
from refgraph.passes import OptimizationOptions, optimize
from tests import support

TEXT = """<ir_version: 11, opset_import: ["" : 21, "local" : 1]>
g (float[2] x, bool c, seq(float[2]) s, optional(float[2]) o, map(int64, float) m)
    => (float[2] y) {
  k = Constant<value = float[2] {3, 4}>()
  t = Sum(x, w, k, thin)
  y = If(c) <then_branch = a () => (float[2] p) { p = local.f(t) },
             else_branch = b () => (float[2] q) { q = Neg(t) }>
}
<domain: "local", opset_import: ["" : 21]>
f <k: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }
"""
UNKNOWN_FIELD = b"\xfa\x7f\x04mark"


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from messages(inner)


def marked():
    """Every message has a field from a later ONNX, and a mark in each that we don't interpret."""
    model = onnx.parser.parse_model(TEXT)
    model.graph.initializer.append(numpy_helper.from_array(np.float32([1, 2]), "w"))
    parts = numpy_helper.from_array(np.float32([5]), "thin"), numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    found = list(messages(model))
    assert {type(one) for one in found} == set(INTERPRETED)
    for message in found:
        message.MergeFromString(UNKNOWN_FIELD)
        for field in message.DESCRIPTOR.fields:
            is_note = field.name in ("doc_string", "metadata_props")
            if field.name in INTERPRETED[type(message)].split() and not is_note:
                continue
            if field.type == field.TYPE_STRING and not getattr(message, field.name):
                setattr(message, field.name, "mark")
            elif field.is_repeated and field.name == "metadata_props":
                message.metadata_props.add(key="mark", value="")
            elif field.is_repeated:
                getattr(message, field.name).add().MergeFromString(UNKNOWN_FIELD)
    return model


def marks(model):
    return model.SerializeToString().count(b"mark")


@pytest.mark.parametrize(
    "through",
    [
        lambda model: to_proto(from_proto(model)),
        lambda model: GraphBuilder(model).to_onnx(optimize=False),
        lambda model: to_proto(
            LargeModel.of(from_proto(model), lambda x, _: x != "thin").to_program()
        ),
    ],
)
def test_every_field_is_kept(through):
    model = marked()
    assert marks(through(model)) == marks(model) > 100


def test_stripping_leaves_none_and_the_same_meaning():
    model = marked()
    strip(model)
    assert marks(model) == 0
    feeds = {"x": np.float32([0, 0]), "c": np.array(False), "s": [], "o": None, "m": {1: 2.0}}
    assert refgraph.compile(model, engine="reference").run(feeds)[0].tolist() == [-4, -11]


def annotate(graph, tensor, scale):
    note = graph.quantization_annotation.add(tensor_name=tensor)
    note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value=scale)


@pytest.fixture(params=["optimize", "builder"])
def optimized(request):
    options = OptimizationOptions(constant_folding=True, recursive=True)
    if request.param == "builder":
        return lambda model: GraphBuilder(model, optimization_options=options).to_onnx()
    return lambda model: to_proto(optimize(from_proto(model), options).program)


def test_what_an_annotation_or_a_training_graph_names_stays(optimized):
    model = support.parse("""g (float[2] x) => (float[2] y)
        <float scale = {2}, float[2] w = {1, 2}, float[2] unused = {0, 1}> {
        copy = Identity(x)  t = Identity(copy)  n = Neg(w)  y = Add(t, n) }""")
    annotate(model.graph, "t", "scale")
    model.training_info.add().update_binding.add(key="w", value="new_w")
    new = optimized(model)
    assert new.training_info == model.training_info
    assert new.graph.quantization_annotation == model.graph.quantization_annotation
    assert [one.name for one in new.graph.initializer] == ["scale", "w"]
    assert [(*one.input, *one.output) for one in new.graph.node] == [
        ("x", "t"),
        ("w", "n"),
        ("t", "n", "y"),
    ]
    assert new.graph.input == model.graph.input
    assert not any(one.metadata_props for one in new.graph.node)


def test_a_function_that_a_training_graph_calls_stays():
    model = support.parse("""g (float[2] x) => (float[2] y) { unused = local.f(x)  y = Neg(x) }
        <local> f (a) => (b) { b = Abs(a) }""")
    model.training_info.add().algorithm.node.add(op_type="f", domain="local", input=["y"])
    assert [key.name for key in optimize(from_proto(model)).program.functions] == ["f"]


def test_an_annotation_in_a_branch_follows_its_renamed_values(optimized):
    branch = "b () => (float[2] r) <float s = {2}> { t = Identity(x)  r = Neg(t) }"
    model = support.parse(f"""g (float[2] x, bool c) => (float[2] y) {{
        y = If(c) <then_branch = {branch}, else_branch = {branch}> }}""")
    for attribute in model.graph.node[0].attribute:
        annotate(attribute.g, "t", "s")
    branches = [attribute.g for attribute in optimized(model).graph.node[0].attribute]
    assert len(branches) == 2
    for graph in branches:
        (note,) = graph.quantization_annotation
        assert note.tensor_name == graph.node[0].output[0]
        assert note.quant_parameter_tensor_names[0].value == graph.initializer[0].name


def test_a_sharding_follows_the_input_that_it_names(optimized):
    model = support.parse("g (float[2] x) => (float[2] y) { t = Identity(x)  y = Relu(t) }")
    placed = model.graph.node[1].device_configurations.add(configuration_id="two")
    placed.sharding_spec.add(tensor_name="t")
    (node,) = optimized(model).graph.node
    assert node.device_configurations[0].sharding_spec[0].tensor_name == node.input[0] == "x"
