"""The inliner that comes with onnx."""

import onnx
import onnx.inliner


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.inliner.inline_local_functions(model)
