"""An ONNX model on its way to a backend. A worker imports this, so it has to load quickly."""

import math
import mmap
from contextlib import AbstractContextManager, chdir, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

_SETTING = 127
"""A tensor of so few elements may be a shape, which shape inference cannot read from a file."""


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
        source, home = self.source, self._home
        is_plain = isinstance(source, Path) and source.suffix == ".onnx"
        if isinstance(source, Path) and is_plain and _is_one_file(source):
            return source if reads_files else onnx.ModelProto.FromString(source.read_bytes())
        if isinstance(source, bytes) and (home is None or reads_files):
            model = onnx.ModelProto.FromString(source)
            return (model, home) if home else model
        from refgraph.onnx.files import model_with_data, read_model
        from refgraph.onnx.tensors import embed_external_data, external_tensors

        assert home
        model = read_model(source) if isinstance(source, Path) else model_with_data(source)
        small = [x for x in external_tensors(model) if math.prod(x.dims) <= _SETTING]
        if isinstance(source, Path) and is_plain and reads_files and not small:
            return source
        for part in [model] if self.fits else small:
            embed_external_data(part, home)
        return (model, home) if reads_files and not self.fits else model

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
