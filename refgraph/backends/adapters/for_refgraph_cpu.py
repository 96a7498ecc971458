"""refgraph's own `cpu` engine."""

from functools import lru_cache
from typing import Any

import onnx

import refgraph

SMALL = 2**16
"""A model of up to so many bytes is kept, so that its later runs are put to the test too."""


def run(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    if model.ByteSize() > SMALL:
        return refgraph.compile(model, engine="cpu").run(feeds)
    return list(_compiled(model.SerializeToString()).run(feeds))


@lru_cache(maxsize=16)
def _compiled(data: bytes) -> Any:
    return refgraph.compile(onnx.ModelProto.FromString(data), engine="cpu")
