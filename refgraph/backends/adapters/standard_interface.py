"""Any class or module with the standard `onnx.backend` interface."""

import unittest
from typing import Any

import onnx


def run(backend: Any, model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    names = [one.name for one in model.graph.input]
    if not set(feeds) <= set(names[: len(feeds)]):
        raise NotImplementedError("inputs go by position here, so one cannot be skipped")
    if hasattr(backend, "is_compatible") and not backend.is_compatible(model):
        raise NotImplementedError("the backend says that the model is not compatible")
    try:
        return list(backend.prepare(model).run([feeds[name] for name in names[: len(feeds)]]))
    except unittest.SkipTest as skip:  # how this interface declines a model
        raise NotImplementedError(str(skip)) from None
