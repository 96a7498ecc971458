"""onnxruntime."""

import re
from pathlib import Path
from typing import Any

import numpy as np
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
    model: onnx.ModelProto | Path,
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
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    try:
        session = onnxruntime.InferenceSession(source, options, [provider])
        session.disable_fallback()
        types = [output.type for output in session.get_outputs()]
        return list(map(_as_declared, session.run(None, feeds), types))
    except Exception as error:
        if DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise


def _as_declared(result: Any, declared: str) -> Any:
    """Its Python binding gives a float8 as bytes, and a sparse constant as it is stored."""
    if hasattr(result, "get_coo_data"):
        dense = np.zeros(result.dense_shape(), result.values().dtype)
        places = result.get_coo_data().indices()
        places = np.ravel_multi_index(places.T, dense.shape) if places.ndim == 2 else places
        dense.flat[places] = result.values()
        return dense
    if declared.startswith("tensor(float8") and result.dtype == np.uint8:
        code = onnx.TensorProto.DataType.Value(declared[len("tensor(") : -1].upper())
        return result.view(onnx.helper.tensor_dtype_to_np_dtype(code))
    return result
