"""An ONNX model on its way to a backend. A worker imports this, so it has to load quickly."""

import mmap
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx


@dataclass(frozen=True)
class Artifact:
    source: Path | bytes
    folder: Path | None = None
    """Where the external data of `bytes` is. That of a file is beside it."""
    fits: bool = True
    """Whether one protobuf can hold it with its weights."""

    def open(self, reads_files: bool) -> onnx.ModelProto | Path | tuple[onnx.ModelProto, Path]:
        """One who `reads_files` gets the user's own file, or a model and the folder of its data.
        Any other gets the weights inside the model, if they fit."""
        if isinstance(file := self.source, Path) and file.suffix == ".onnx":
            if reads_files:
                return file
            if _is_one_file(file):
                return onnx.ModelProto.FromString(file.read_bytes())
        if self._home is None or (reads_files and self.folder):
            assert isinstance(self.source, bytes)
            model = onnx.ModelProto.FromString(self.source)
            return (model, self.folder) if self.folder else model
        from refgraph.onnx.files import read_model
        from refgraph.onnx.tensors import embed_external_data

        model = read_model(file) if isinstance(file, Path) else onnx.ModelProto.FromString(file)
        if self.fits:
            embed_external_data(model, self._home)
        return (model, self._home) if reads_files and not self.fits else model

    def surroundings(self) -> AbstractContextManager[Any]:
        """ONNX's tools look for the data of a model that has no path in the current folder."""
        return nullcontext() if self.fits or not self._home else chdir(self._home)

    def like(self, model: Any) -> "Artifact | None":
        if not isinstance(model, onnx.ModelProto):
            return None
        data = model.SerializeToString()
        return Artifact(data) if self.fits else replace(self, source=data, folder=self._home)

    @property
    def _home(self) -> Path | None:
        return self.source.parent if isinstance(self.source, Path) else self.folder


def _is_one_file(model: Path) -> bool:
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(b"location") < 0  # a tensor that is stored elsewhere has this key
