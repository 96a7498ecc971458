"""onnxslim."""

import onnx
import onnxslim


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    slimmed: onnx.ModelProto = onnxslim.slim(model)
    return slimmed
