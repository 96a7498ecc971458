"""Weights from safetensors and GGUF files."""

import copy
import enum
import json
import mmap
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ml_dtypes
import numpy as np

from refgraph.driver import Buffer, Device, DLPackArray
from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.graph._gguf import read_gguf
from refgraph.graph.kernels import PathLike
from refgraph.graph.quantization import QuantizationEncoding, stored_size
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.type import HOST, DeviceRef, TensorType
from refgraph.graph.weight import Weight
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array

__all__ = [
    "GGUFWeights",
    "SafetensorWeights",
    "WeightData",
    "Weights",
    "WeightsFormat",
    "load_weights",
    "read_safetensors",
    "weights_format",
]

SAFETENSORS_DTYPES: dict[str, dtypes.DType] = {
    "BOOL": dtypes.BOOL,
    **{f"I{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "C64": dtypes.COMPLEX64,
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}

_LONGEST_HEADER = 100_000_000
"""In bytes. It is the format's own limit."""


def read_safetensors(paths: PathLike | Iterable[PathLike]) -> dict[str, Array]:
    """Every tensor of one file or several, by name. The arrays are read-only maps.

    A tensor of an unknown dtype is given as its bytes, in a field that is named after that dtype.
    """
    arrays: dict[str, Array] = {}
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        try:
            tensors = _mapped(path)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is not a whole safetensors file: {error}") from None
        for name, array in tensors.items():
            if name in arrays:
                raise InputError(f"{path} holds {name!r}, and so does an earlier file")
            arrays[name] = array
    return arrays


def check_known_dtype(name: str, array: Array) -> Array:
    if array.dtype.names:
        raise InputError(f"the tensor {name!r} has the unknown dtype {array.dtype.names[0]}")
    return array


def _mapped(path: PathLike) -> dict[str, Array]:
    """The safetensors package would copy each tensor, and refuse a file for one unknown dtype."""
    with open(path, "rb") as file:
        contents = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    length = int.from_bytes(contents[:8].tobytes(), "little")
    if length > min(len(contents) - 8, _LONGEST_HEADER):
        raise ValueError("its header is cut short, or too long")
    header, data = dict(json.loads(contents[8 : 8 + length].tobytes())), contents[8 + length :]
    header.pop("__metadata__", None)
    arrays, end = {}, 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, stop = entry["data_offsets"]
        if not end == start <= stop <= len(data) or min(entry["shape"], default=0) < 0:
            raise ValueError(f"the data of {name!r} is not where the header says")
        raw, end = data[start:stop], stop
        if (dtype := SAFETENSORS_DTYPES.get(entry["dtype"])) is None:
            arrays[name] = raw.view([(entry["dtype"], np.uint8)])
        else:
            # The format does not promise alignment, and kernels count on it.
            arrays[name] = np.require(raw.view(dtype).reshape(entry["shape"]), requirements="A")
    if end != len(data):
        raise ValueError("it has bytes that belong to no tensor")
    return arrays


@dataclass
class WeightData:
    """A named array. It supports DLPack, so a registry can hold it."""

    data: DLPackArray
    name: str
    dtype: DType
    shape: Shape
    quantization_encoding: QuantizationEncoding | None = None

    @classmethod
    def from_numpy(cls, arr: Array, name: str) -> "WeightData":
        buffer = Buffer.from_numpy(arr)
        return cls(arr, name, buffer.dtype, Shape(buffer.shape))

    def to_buffer(self) -> Buffer:
        return Buffer.from_dlpack(self.data)

    def astype(self, dtype: DType) -> "WeightData":
        if dtype is self.dtype:
            return self
        if self.quantization_encoding:
            raise InputError(f"{self.name!r} is quantised; `ops.dequantize` gives its elements")
        array, target = self.to_buffer().to_numpy(), dtype.to_numpy()
        with np.errstate(all="ignore"):
            if dtype.is_float():
                array = dtypes.round_to(array.astype(np.float64), target)
            return self.from_numpy(np.asarray(array).astype(target, copy=False), self.name)

    def __dlpack__(self, **options: Any) -> Any:
        return self.to_buffer().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.to_buffer().__dlpack_device__()


class Weights:
    """A checkpoint as a tree: `weights.layers[0].bias` stands for the name `layers.0.bias`."""

    def __init__(
        self, arrays: dict[str, Array], encodings: dict[str, QuantizationEncoding]
    ) -> None:
        self._arrays, self._encodings = arrays, encodings
        self._allocated: dict[str, Array] = {}
        self.name = ""

    def _at(self, name: str) -> Self:
        node = copy.copy(self)
        node.name = name
        return node

    def __getitem__(self, part: int | str) -> Self:
        return self._at(f"{self.name}.{part}" if self.name else str(part))

    def __getattr__(self, part: str) -> Self:
        if part.startswith("_"):
            raise AttributeError(part)
        return self[part]

    __iter__ = None  # or Python would index it without end

    def exists(self) -> bool:
        return self.name in self._arrays

    def items(self) -> Iterator[tuple[str, Self]]:
        """The tensors at or below this name."""
        for name in sorted(self._arrays):
            if not self.name or f"{name}.".startswith(f"{self.name}."):
                yield name, self._at(name)

    def data(self) -> WeightData:
        data = WeightData.from_numpy(self._array(), self.name)
        data.quantization_encoding = self._encodings.get(self.name)
        return data

    def _array(self) -> Array:
        if not self.exists():
            raise KeyError(f"the checkpoint has no tensor {self.name!r}")
        return check_known_dtype(self.name, self._arrays[self.name])

    def allocate(
        self,
        dtype: DType | None = None,
        shape: ShapeLike | None = None,
        quantization_encoding: QuantizationEncoding | None = None,
        device: Device | DeviceRef = HOST,
    ) -> Weight:
        """The Weight of this name. Its array joins `allocated_weights`. `shape` counts elements."""
        array, encoding = self._array(), self._encodings.get(self.name)
        if quantization_encoding and quantization_encoding is not encoding:
            raise InputError(f"{self.name!r} is not stored as {quantization_encoding.value}")
        if encoding and shape:
            *rows, elements = shape
            shape = [*rows, stored_size(elements, encoding)]
        found = TensorType(DType.from_numpy(array.dtype), array.shape, device)
        wanted = TensorType(
            dtype or found.dtype, Shape(array.shape if shape is None else shape), device
        )
        if found != wanted:
            raise InputError(f"the checkpoint has {self.name!r} as {found}, not as {wanted}")
        self._allocated[self.name] = array
        return Weight(self.name, found.dtype, found.shape, device, encoding)

    @property
    def allocated_weights(self) -> dict[str, Array]:
        return self._allocated


class SafetensorWeights(Weights):
    def __init__(self, filepaths: Iterable[PathLike]) -> None:
        super().__init__(read_safetensors(filepaths), {})


class GGUFWeights(Weights):
    def __init__(self, source: PathLike) -> None:
        super().__init__(*read_gguf(source))


class WeightsFormat(enum.StrEnum):
    gguf = "gguf"
    safetensors = "safetensors"


def weights_format(weight_paths: Iterable[PathLike]) -> WeightsFormat:
    """By the ends of their names."""
    suffixes = {Path(path).suffix for path in weight_paths}
    if suffixes not in ({".gguf"}, {".safetensors"}):
        raise InputError("the files of a checkpoint have to all end in .gguf or in .safetensors")
    return WeightsFormat(suffixes.pop()[1:])


def load_weights(paths: PathLike | Iterable[PathLike]) -> Weights:
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise InputError("a checkpoint needs at least one file")
    if all(Path(file).suffix != ".gguf" for file in files):
        return SafetensorWeights(files)
    if len(files) > 1:
        raise InputError(f"a GGUF checkpoint is one file, not {len(files)}")
    return GGUFWeights(files[0])


def as_registry(source: Any) -> Mapping[str, Any]:
    """A mapping as it is, a checkpoint's tensors, or those of its files."""
    if source is None or isinstance(source, Mapping):
        return {} if source is None else source
    if isinstance(source, Weights):
        return {name: source._arrays[name] for name, _ in source.items()}
    if isinstance(source, str | os.PathLike | list | tuple):
        return load_weights(source)._arrays if source else {}
    raise TypeError(
        f"a registry is a dict, or a safetensors or GGUF file, not a {type(source).__name__}"
    )
