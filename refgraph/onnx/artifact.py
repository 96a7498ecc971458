"""An ONNX model on its way to a backend. A worker imports this, so it has to load quickly."""

import mmap
from pathlib import Path
from typing import Any, NamedTuple

import onnx


class Artifact(NamedTuple):
    source: Path | bytes
    """A file may keep its weights in others beside it."""

    def open(self, reads_files: bool) -> onnx.ModelProto | Path:
        if isinstance(self.source, bytes):
            return onnx.ModelProto.FromString(self.source)
        if _is_one_file(file := self.source):
            return file if reads_files else onnx.ModelProto.FromString(file.read_bytes())
        from refgraph.onnx.files import model_with_data

        return model_with_data(file)

    def like(self, model: Any) -> "Artifact | None":
        return Artifact(model.SerializeToString()) if isinstance(model, onnx.ModelProto) else None


def _is_one_file(model: Path) -> bool:
    if model.suffix != ".onnx":
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"location") < 0  # a tensor that is stored elsewhere has this key
