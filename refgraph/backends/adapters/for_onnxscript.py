"""The optimiser of onnxscript."""

import onnx
import onnxscript.optimizer


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    optimized: onnx.ModelProto = onnxscript.optimizer.optimize(model)
    return optimized
