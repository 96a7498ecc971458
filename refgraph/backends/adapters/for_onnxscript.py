"""The optimiser of onnxscript."""

import onnx
import onnxscript.optimizer


def run(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        optimized: onnx.ModelProto = onnxscript.optimizer.optimize(model)
    except RuntimeError as error:
        # Its reader wraps what it declines, such as a map, once for each level of the model.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, NotImplementedError):
            raise NotImplementedError(str(cause)) from None
        raise
    return optimized
