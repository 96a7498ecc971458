"""refgraph's own `cpu` engine."""

from functools import lru_cache
from typing import Any

import onnx

import refgraph

SMALL = 2**16
"""A model of up to so many bytes is kept, so that its later runs are put to the test too."""


def prepare(model: onnx.ModelProto) -> Any:
    if model.ByteSize() > SMALL:
        return refgraph.compile(model, engine="cpu").run
    return _compiled(model.SerializeToString()).run


@lru_cache(maxsize=16)
def _compiled(data: bytes) -> Any:
    return refgraph.compile(onnx.ModelProto.FromString(data), engine="cpu")
