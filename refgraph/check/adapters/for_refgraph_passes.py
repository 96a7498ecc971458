"""refgraph's own passes: inlining, then constant folding."""

import onnx

from refgraph.onnx import from_proto, to_proto
from refgraph.passes import fold_constants, inline_calls


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    return to_proto(fold_constants(inline_calls(from_proto(model))))
