"""refgraph's own `cpu` engine."""

from typing import Any

import onnx

import refgraph


def run(model: onnx.ModelProto, feeds: dict[str, Any]) -> list[Any]:
    return refgraph.compile(model, engine="cpu").run(feeds)
