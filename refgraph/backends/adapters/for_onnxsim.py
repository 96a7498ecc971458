"""onnxsim."""

import onnx
import onnxsim


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    # Unless told otherwise, it takes an input with a default for a constant, and drops the input.
    simplified: onnx.ModelProto = onnxsim.simplify(model, mutable_initializer=True)[0]
    return simplified
