"""refgraph's own `cuda` engine."""

from typing import Any

import onnx

import refgraph
from refgraph.driver import gpus

gpus.required(0)  # without a GPU there is nothing to check, which is not a crash of each case

_kept: dict[tuple[bytes, str], Any] = {}
"""The latest model, so that its later runs, which replay CUDA graphs, are put to the test too."""


def prepare(model: onnx.ModelProto, precision: str = "f32") -> Any:
    key = model.SerializeToString(), precision
    if key not in _kept:
        _kept.clear()
        _kept[key] = refgraph.compile(model, engine="cuda", tf32=precision == "tf32")
    return _kept[key].run
