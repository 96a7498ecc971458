"""onnxruntime."""

import re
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
        return list(map(_as_declared, session.run(None, feeds), model.graph.output))
    except Exception as error:
        if DECLINED.search(str(error)):
            raise NotImplementedError(str(error)) from None
        raise


def _as_declared(result: Any, output: onnx.ValueInfoProto) -> Any:
    """Its Python binding gives a float8 as bytes, and a sparse constant as it is stored."""
    if hasattr(result, "get_coo_data"):
        dense = np.zeros(result.dense_shape(), result.values().dtype)
        places = result.get_coo_data().indices()
        places = np.ravel_multi_index(places.T, dense.shape) if places.ndim == 2 else places
        dense.flat[places] = result.values()
        return dense
    declared = output.type.tensor_type.elem_type
    if "FLOAT8" in onnx.TensorProto.DataType.Name(declared) and result.dtype == np.uint8:
        return result.view(onnx.helper.tensor_dtype_to_np_dtype(declared))
    return result
