"""The evaluator that comes with onnx."""

from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator


def run(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    results: Any = ReferenceEvaluator(model).run(None, feeds)
    return [_unwrapped(x, one.type) for x, one in zip(results, model.graph.output, strict=True)]


def _unwrapped(result: Any, declared: onnx.TypeProto) -> Any:
    """It may hold an optional tensor in a list of one."""
    optional = declared.optional_type.elem_type.HasField("tensor_type")
    return result[0] if optional and isinstance(result, list) else result
