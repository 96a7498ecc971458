"""The `.pb` files of ONNX's `test_data_set` folders: one value each.

A file does not say whether it holds a tensor, a sequence or an optional, and protobuf parses one as
another without complaint. So the kind is told from the fields that are there.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from refgraph.errors import GraphError, InputError
from refgraph.ir.values import Map, Opt, Seq, Value
from refgraph.onnx.tensors import read_tensor, tensors_in

_KINDS = onnx.SequenceProto
_ITEMS: dict[int, str | None] = {
    _KINDS.UNDEFINED: None,
    _KINDS.TENSOR: "tensor_values",
    _KINDS.SEQUENCE: "sequence_values",
    _KINDS.MAP: "map_values",
}


def read_value(file: Path, declared: Value | None) -> Any:
    """An optional that is present may also be given as its bare contents."""
    try:
        if isinstance(declared, Map):
            return _maps(file.read_bytes(), declared, file.parent)
        return _value(_parse(file.read_bytes()), declared, file.parent)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except (DecodeError, GraphError, UnicodeDecodeError) as error:
        raise InputError(f"{file} does not hold {declared or 'a tensor'}: {error}") from None


def stored_name(file: Path) -> str:
    """Empty if the value has none."""
    with suppress(OSError, DecodeError):
        return str(_parse(file.read_bytes()).name)
    return ""


def data_locations(file: Path) -> set[str]:
    """The files in which the value's tensors keep external data."""
    try:
        proto = _parse(file.read_bytes())
    except (OSError, DecodeError):
        return set()
    entries = (entry for tensor in tensors_in(proto) for entry in tensor.external_data)
    return {str(entry.value) for entry in entries if entry.key == "location"}


def _maps(data: bytes, declared: Map, folder: Path) -> Any:
    def entries(proto: onnx.MapProto) -> dict[Any, Any]:
        keys = [*proto.keys, *(key.decode() for key in proto.string_keys)]
        values = [read_tensor(x, folder) for x in proto.values.tensor_values]
        if not proto.HasField("values") or [x.size for x in values] != [1] * len(set(keys)):
            raise GraphError("it does not hold one scalar for each key")
        return {key: x.flat[0] for key, x in zip(keys, values, strict=False)}

    if not declared.is_sequence:
        return entries(onnx.MapProto.FromString(data))
    if (proto := onnx.SequenceProto.FromString(data)).elem_type != _KINDS.MAP:
        raise GraphError("it holds no sequence of maps")
    return list(map(entries, proto.map_values))


def _parse(data: bytes) -> onnx.TensorProto | onnx.SequenceProto:
    """An optional is laid out as a sequence of at most one item, so it is parsed as one."""
    with suppress(DecodeError):
        proto = onnx.SequenceProto.FromString(data)
        fields = {field.name for field, _ in proto.ListFields()} - {"name", "elem_type"}
        fits = proto.elem_type in _ITEMS and fields <= {_ITEMS[proto.elem_type]}
        # A tensor's packed dims would be taken for the name. Without data, one of them is zero.
        named = isinstance(proto.name, str) and "\0" not in proto.name
        if fits and named and not len(UnknownFieldSet(proto)):
            return proto
    return onnx.TensorProto.FromString(data)


def _value(
    proto: onnx.TensorProto | onnx.SequenceProto, declared: Value | None, folder: Path
) -> Any:
    optional = isinstance(declared, Opt)
    sequence = isinstance(declared.element if isinstance(declared, Opt) else declared, Seq)
    if isinstance(proto, onnx.TensorProto):
        tensor = read_tensor(proto, folder)
        if sequence:
            raise GraphError("it holds a tensor; write a sequence with numpy_helper.from_list")
        return tensor
    tensors, sequences = proto.tensor_values, proto.sequence_values
    if proto.elem_type == _KINDS.UNDEFINED:
        if optional:
            return None
        raise GraphError("it holds an empty optional")
    if proto.elem_type == _KINDS.MAP:
        raise GraphError("it holds a sequence of maps")
    if proto.elem_type == _KINDS.SEQUENCE:
        if optional and sequence and len(sequences) <= 1:
            inner = (_parse(one.SerializeToString()) for one in sequences)
            assert isinstance(declared, Opt)
            return next((_value(one, declared.element, folder) for one in inner), None)
        raise GraphError("it holds an optional sequence, or a sequence of sequences")
    if sequence and (tensors or not optional):
        return [read_tensor(item, folder) for item in tensors]
    if sequence:
        raise GraphError(
            "it may be an empty sequence or an empty optional; write it with"
            " numpy_helper.from_optional and the type SEQUENCE"
        )
    if optional and len(tensors) <= 1:
        return read_tensor(tensors[0], folder) if tensors else None
    also = ", or an optional" if len(tensors) <= 1 else ""
    raise GraphError(f"it holds a sequence of {len(tensors)} tensor(s){also}")
