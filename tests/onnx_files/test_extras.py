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

TEXT = """<ir_version: 11, opset_import: ["" : 21, "local" : 1]>
g (float[2] x, bool c, seq(float[2]) s, optional(float[2]) o) => (float[2] y) {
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
    feeds = {"x": np.float32([0, 0]), "c": np.array(False), "s": [], "o": None}
    assert refgraph.compile(model, engine="reference").run(feeds)[0].tolist() == [-4, -11]
