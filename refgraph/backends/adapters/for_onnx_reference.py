"""The evaluator that comes with onnx."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

DECLINED = re.compile(r"[Nn]ot implemented|No implementation for operator|Unknown activation")


def prepare(model: onnx.ModelProto) -> Callable[..., list[Any]]:
    evaluator = cache(lambda: ReferenceEvaluator(model))

    def run(feeds: dict[str, Any]) -> list[Any]:
        try:
            results: Any = evaluator().run(None, feeds)
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:  # it wraps each error in others that only list types
                cause = cause.__cause__
            if DECLINED.search(str(cause)):
                raise NotImplementedError(str(cause)) from None
            raise cause from None
        return [_unwrapped(x, one.type) for x, one in zip(results, model.graph.output, strict=True)]

    return run


def _unwrapped(result: Any, declared: onnx.TypeProto) -> Any:
    """It may hold an optional tensor in a list of one."""
    optional = declared.optional_type.elem_type.HasField("tensor_type")
    return result[0] if optional and isinstance(result, list) else result
