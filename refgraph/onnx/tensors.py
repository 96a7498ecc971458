"""Tensors between protobuf and the IR."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import numpy_helper

from refgraph.errors import GraphError, LimitError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.extent import EXTENT
from refgraph.ir.values import Map, Opt, Seq, Tensor, Value
from refgraph.onnx.mapped import MappedFiles, Place, remember


def check_names(*names: str | bytes) -> None:
    """Protobuf gives a string that is not UTF-8 as bytes."""
    if bytes in map(type, names):
        name = next(name for name in names if isinstance(name, bytes))
        raise GraphError(f"the name {name!r} is not UTF-8 text")


def read_tensor(
    proto: onnx.TensorProto,
    folder: Path | None = None,
    own: Path | None = None,
    mapped: MappedFiles | None = None,
) -> Array:
    """`folder` is where external data is looked for, and `own` the file that `proto` is from.
    With `mapped`, such data stays in its file, which must not change while the array lives."""
    dtype = dtypes.from_code(proto.data_type)
    shape = proto.dims[:]
    if min(shape, default=0) < 0:
        raise GraphError(f"{_describe(proto)} has a negative size")
    plain = dtype != dtypes.STRING and dtypes.TABLE[dtype].bits >= 8 and np.little_endian
    if proto.data_location != onnx.TensorProto.EXTERNAL:
        raw = proto.raw_data if plain and not proto.HasField("segment") else b""
        if raw and len(raw) == math.prod(shape) * dtype.itemsize and len(shape) <= 32:
            return np.ndarray(shape, dtype, raw)
        return _decoded(proto, proto)
    with _external(proto, folder, own) as place:
        data = mapped.view(place, dtype.itemsize) if mapped and plain else place.read()
    if plain and data and len(data) == math.prod(proto.dims) * dtype.itemsize:
        array = np.frombuffer(data, dtype).reshape(proto.dims)  # without a second copy
    else:
        stored = onnx.TensorProto(dims=proto.dims, data_type=proto.data_type, raw_data=bytes(data))
        array = _decoded(stored, proto)
    if mapped and array.size:
        remember(array, place)
    return array


def _decoded(stored: onnx.TensorProto, proto: onnx.TensorProto) -> Array:
    bits = dtypes.TABLE[dtypes.from_code(proto.data_type)].bits
    try:
        # ONNX's reader ignores spare bytes of the types that it has to unpack.
        if bits < 8 and len(stored.raw_data) > (math.prod(proto.dims) * bits + 7) // 8:
            raise ValueError(f"there are {len(stored.raw_data)} bytes")
        return numpy_helper.to_array(stored)
    except (ValueError, TypeError, IndexError) as error:
        found = f"{_describe(proto)} has data that does not fit its type: {error}"
        raise GraphError(found) from None


def _describe(proto: onnx.TensorProto) -> str:
    declared = Tensor(dtypes.from_code(proto.data_type), tuple(proto.dims))
    return f"the tensor {proto.name!r} ({declared})"


@contextmanager
def _external(
    proto: onnx.TensorProto, folder: Path | None, own: Path | None = None
) -> Iterator[Place]:
    """Where its data is, for a block that reads it."""
    what = _describe(proto)
    entries = external_entries(proto)
    check_names(*entries.values())
    location = Path(entries.get("location", ""))
    if folder is None:
        raise GraphError(f"{what} is stored in {str(location)!r}; load the model by its path")
    if location.is_absolute() or ".." in location.parts:
        raise GraphError(f"{what} is stored in {str(location)!r}, outside the model's folder")
    try:
        target = Path(os.path.realpath(folder / location))
        if folder / location != own and not _may_read(target, Path(os.path.realpath(folder))):
            raise ValueError("a link leads outside the model's folder; put the file itself there")
        offset = int(entries.get("offset", 0))
        left = target.stat().st_size - offset
        if not target.is_file():
            raise ValueError("it is not a regular file")
        length = int(entries.get("length", left))
        if not 0 <= length <= left:
            raise ValueError("the file is too short")
        if offset < 0:
            raise ValueError("its offset is negative")
        yield Place(target, offset, length)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise GraphError(f"{what} cannot be read from {folder / location}: {reason}") from None


def _may_read(target: Path, folder: Path) -> bool:
    """Both have their links resolved. In a hub's cache, each file below `models--*/snapshots` is a
    link into `models--*/blobs`, which may link on into the `blobs` that all models share."""
    stores = [
        store
        for above in folder.parents
        if above.name == "snapshots" and above.parent.name.startswith("models--")
        for store in (above.parent / "blobs", above.parent.parent / "blobs" / target.name[:2])
    ]
    return target.is_relative_to(folder) or target.parent in stores


def tensors_in(message: Message) -> Iterator[onnx.TensorProto]:
    """Every tensor in a model, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type:
                for inner in [value] if isinstance(value, Message) else value:
                    yield from tensors_in(inner)


def external_tensors(model: Message) -> Iterator[onnx.TensorProto]:
    return (one for one in tensors_in(model) if one.data_location == onnx.TensorProto.EXTERNAL)


def external_entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def embed_external_data(model: Message, folder: Path) -> None:
    for tensor in external_tensors(model):
        with _external(tensor, folder) as place:
            tensor.raw_data = place.read()
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def read_sparse(proto: onnx.SparseTensorProto, folder: Path | None) -> Array:
    values, indices = read_tensor(proto.values, folder), read_tensor(proto.indices, folder)
    shape, what = tuple(proto.dims), f"the sparse tensor {proto.values.name!r}"
    # A small file could otherwise ask for any size.
    if math.prod(shape) * values.dtype.itemsize > (most := EXTENT.get().tensor_bytes):
        raise LimitError(f"{what} is over {most:,} bytes when made dense", limit="tensor_bytes")
    try:
        dense = np.full(shape, "" if values.dtype == dtypes.STRING else 0, values.dtype)
        if len(indices) != len(values) or indices.min(initial=0) < 0:
            raise IndexError("they do not match its values")
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
        dense.reshape(-1)[flat] = values
    except (ValueError, TypeError, IndexError) as error:
        raise GraphError(f"{what} has bad indices: {error}") from None
    return dense


def write_tensor(array: Array, name: str = "") -> onnx.TensorProto:
    try:
        return numpy_helper.from_array(array, name)
    except UnicodeEncodeError as error:
        raise GraphError(f"the string {error.object!r:.80} cannot be saved as UTF-8") from None


def add_initializer(graph: onnx.GraphProto, array: Array, name: str) -> None:
    """In place where it can, since protobuf copies a message that is added twice over."""
    if array.dtype.kind in "biuf" and array.dtype.isbuiltin == 1 and np.little_endian:
        code = dtypes.TABLE[array.dtype].code
        graph.initializer.add(dims=array.shape, data_type=code, name=name).raw_data = _bytes(array)
    else:
        graph.initializer.append(write_tensor(array, name))


def _bytes(array: Array) -> bytes:
    """A weight that was read from a model is still a view of its bytes."""
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, bytes) and len(base) == array.nbytes and array.flags.c_contiguous:
        return base
    return array.tobytes()


def _write_maps(name: str, maps: Map) -> onnx.MapProto | onnx.SequenceProto:
    keys, kinds = maps.keys.array.tolist(), onnx.SequenceProto
    texts = maps.keys.dtype == dtypes.STRING
    protos = [
        onnx.MapProto(
            name=name,
            key_type=dtypes.TABLE[maps.keys.dtype].code,
            keys=[] if texts else keys,
            string_keys=[key.encode() for key in keys] if texts else [],
            values=kinds(
                elem_type=kinds.TENSOR,
                tensor_values=[write_tensor(row[i, ...]) for i in range(len(keys))],
            ),
        )
        for row in np.atleast_2d(maps.element.array)
    ]
    return (
        kinds(name=name, elem_type=kinds.MAP, map_values=protos) if maps.is_sequence else protos[0]
    )


def serialize_value(name: str, value: Any, declared: Value | None) -> bytes:
    """An input or an output as ONNX's `test_data_set` folders hold it."""
    if isinstance(declared, Opt):
        kinds = onnx.OptionalProto
        kind = kinds.SEQUENCE if isinstance(declared.element, Seq) else kinds.TENSOR
        return numpy_helper.from_optional(value, name, kind).SerializeToString()
    if isinstance(declared, Map):
        return _write_maps(name, Map.of(value, declared)).SerializeToString()
    if isinstance(declared, Seq):
        return numpy_helper.from_list(value, name, onnx.SequenceProto.TENSOR).SerializeToString()
    return write_tensor(np.asarray(value), name).SerializeToString()
