"""onnxruntime."""

import re
from typing import Any

import onnx
import onnxruntime

LEVELS = {
    "disable": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
DECLINED = re.compile(
    r"NOT_IMPLEMENTED|[Uu]nsupported|not (currently |yet )?(supported|implemented)"
    r"|only \*guarantees\*|is not a registered function|No Op registered"
    r"|[Oo]nly .{0,40}supported|only supports?"
    r"|No corresponding Numpy type|can't be converted to MLDataType"
    r"|does(n't| not) support|not currently registered|Failed to construct locale"
)


def run(
    model: onnx.ModelProto,
    feeds: dict[str, Any],
    level: str = "all",
    provider: str = "CPUExecutionProvider",
) -> list[Any]:
    available = onnxruntime.get_available_providers()
    if provider not in available:  # it would fall back to the CPU, and we would check that instead
        raise NotImplementedError(f"this onnxruntime has no {provider}, only {available}")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, [provider])
        session.disable_fallback()
        return list(session.run(None, feeds))
    except Exception as error:
        if DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise
