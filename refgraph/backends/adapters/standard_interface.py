"""Any class or module with the standard `onnx.backend` interface."""

import unittest
from collections.abc import Callable
from functools import cache
from typing import Any

import onnx


def prepare(backend: Any, model: onnx.ModelProto) -> Callable[..., list[Any]]:
    names = [one.name for one in model.graph.input]
    if hasattr(backend, "is_compatible") and not backend.is_compatible(model):
        raise NotImplementedError("the backend says that the model is not compatible")
    prepared = cache(lambda: backend.prepare(model))

    def run(feeds: dict[str, Any]) -> list[Any]:
        if not set(feeds) <= set(names[: len(feeds)]):
            raise NotImplementedError("inputs go by position here, so one cannot be skipped")
        try:
            return list(prepared().run([feeds[name] for name in names[: len(feeds)]]))
        except unittest.SkipTest as skip:  # how this interface declines a model
            raise NotImplementedError(str(skip)) from None

    return run
