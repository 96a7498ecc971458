"""The fields of a file that we do not interpret, which are carried from loading to saving.

Whatever `INTERPRETED` does not list is carried, so a field that ONNX adds needs no change here.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from refgraph.ir.graphs import NO_EXTRAS, Extras, FieldPath
from refgraph.onnx.tensors import embed_external_data
from refgraph.onnx.value_types import BUFFER_DENOTATION

_NOTES = "doc_string metadata_props"
_ORIGIN = "producer_name producer_version domain model_version"

INTERPRETED: dict[Any, str] = {
    onnx.ModelProto: f"ir_version opset_import graph functions {_ORIGIN} {_NOTES}",
    onnx.OperatorSetIdProto: "domain version",
    onnx.GraphProto: f"name node initializer sparse_initializer input output value_info {_NOTES}",
    onnx.FunctionProto: "name domain overload input output attribute attribute_proto node"
    f" opset_import value_info {_NOTES}",
    onnx.NodeProto: f"name op_type domain overload input output attribute {_NOTES}",
    onnx.AttributeProto: "name ref_attr_name type f i s t g sparse_tensor tp floats ints strings",
    onnx.ValueInfoProto: f"name type {_NOTES}",
    onnx.TypeProto: "tensor_type sequence_type optional_type map_type opaque_type",
    onnx.TypeProto.Tensor: "elem_type shape",
    onnx.TypeProto.Sequence: "elem_type",
    onnx.TypeProto.Optional: "elem_type",
    onnx.TypeProto.Map: "key_type value_type",
    onnx.TensorShapeProto: "dim",
    onnx.TensorShapeProto.Dimension: "dim_value dim_param",
    onnx.TensorProto: "dims data_type segment raw_data float_data double_data int32_data int64_data"
    " uint64_data string_data data_location external_data",
    onnx.SparseTensorProto: "values indices dims",
}
_FIELDS = {kind.DESCRIPTOR: names.split() for kind, names in INTERPRETED.items()}

_OWNERS = (onnx.GraphProto, onnx.FunctionProto, onnx.NodeProto, onnx.ValueInfoProto)
"""The messages below the model that have a class in the IR, and so extras of their own."""

_READ = {kind.fields_by_name[name] for kind, names in _FIELDS.items() for name in names}
_BRANCHES = {x for x in _READ if x.message_type in _FIELDS.keys() - {y.DESCRIPTOR for y in _OWNERS}}
_LEAVES = _READ - _BRANCHES
_NODE_OTHERS = [field.name for field in onnx.NodeProto.DESCRIPTOR.fields if field not in _READ]

_KEYS: dict[str, Callable[[Any], str]] = {
    "attribute": lambda one: one.name,
    "attribute_proto": lambda one: one.name,
    "initializer": lambda one: one.name,
    "sparse_initializer": lambda one: one.values.name,
    "opset_import": lambda one: one.domain.removeprefix("ai.onnx"),
}
"""What identifies an item of these lists. Those of other lists go by their position."""


def read_extras(owner: Message, folder: Path | None = None) -> Extras:
    if _has_none(owner):
        return NO_EXTRAS
    parts, names = {}, {}
    for path, message in _parts(owner, (type(owner).__name__,)):
        if not (rest := _rest(message, path)):
            continue
        if folder:
            embed_external_data(rest, folder)
        parts[path] = rest.SerializeToString()
        if message is owner:
            names = {text: text for _, _, text in _texts(rest)}
    if isinstance(owner, onnx.NodeProto) and names:
        return Extras(parts, names, (tuple(owner.input), tuple(owner.output)))
    return Extras(parts, names) if parts else NO_EXTRAS


def write_extras(owner: Message, extras: Extras) -> None:
    """Into a message that is otherwise complete. Those of a part that is gone go with it."""
    if not extras.parts:
        return
    names: Mapping[str, str] = extras.names
    if isinstance(owner, onnx.NodeProto):
        sides = zip(extras.ports, (owner.input, owner.output), strict=False)
        names = {old: new for side in sides for old, new in zip(*side, strict=False) if old}
    for path, message in list(_parts(owner, (type(owner).__name__,))):
        if path not in extras.parts:
            continue
        rest = type(message).FromString(extras.parts[path])
        for holder, place, text in list(_texts(rest)) if message is owner else ():
            if (new := names.get(text, text)) != text and isinstance(place, int):
                holder[place] = new
            elif new != text:
                setattr(holder, str(place), new)
        message.MergeFrom(rest)


def strip(model: onnx.ModelProto) -> None:
    """Leaves only what a run needs: no documentation, metadata, origin or extras."""
    for name in _ORIGIN.split():
        model.ClearField(name)
    model.DiscardUnknownFields()
    _strip(model, named=False)


def _strip(message: Any, *, named: bool) -> None:
    for name in (*_others(message.DESCRIPTOR), *_NOTES.split()):
        if name in message.DESCRIPTOR.fields_by_name and not _is_read(message, name, named):
            message.ClearField(name)
    if isinstance(message, onnx.GraphProto) and not {"/", "\\"}.isdisjoint(message.name):
        message.name = "graph"  # converters name a graph after its file
    for name, _ in _nested(message.DESCRIPTOR):
        for _, inner in _items(message, name):
            sparse = named and name == "values"
            _strip(inner, named=sparse or name in ("initializer", "sparse_initializer"))


def _is_read(message: Any, name: str, named: bool) -> bool:
    """Two fields have a meaning only at times: a tensor's name, and a type's denotation."""
    if name == "denotation":
        return bool(message.denotation == BUFFER_DENOTATION)
    return named and name == "name"


def _has_none(message: Any) -> bool:
    """A quick test for the usual node or port. It lists no tensor's fields, which copies them."""
    if len(UnknownFieldSet(message)):
        return False
    if isinstance(message, onnx.TensorProto):
        return not any(getattr(message, name) for name in _others(message.DESCRIPTOR))
    if isinstance(message, onnx.NodeProto):  # listing its many fields would take twice as long
        others = [getattr(message, name) for name in _NODE_OTHERS]
        return not any(others) and all(map(_has_none, message.attribute[:]))
    for field, value in message.ListFields():
        if field in _LEAVES:
            continue
        if field not in _BRANCHES or not all(
            map(_has_none, value if field.is_repeated else [value])
        ):
            return False
    return True


def _rest(message: Any, path: FieldPath) -> Any:
    """A message with only the fields that we do not interpret, or None if there are none."""
    named = len(path) > 2 and path[1] in ("initializer", "sparse_initializer")
    named = named and path[3:] != ("indices", 0)
    others = [
        name
        for name in _others(message.DESCRIPTOR)
        if getattr(message, name) and not _is_read(message, name, named)
    ]
    if not others and not len(UnknownFieldSet(message)):
        return None
    rest = type(message)()
    rest.CopyFrom(message)  # there is no other way to copy fields that protobuf does not know
    for name in message.DESCRIPTOR.fields_by_name:
        if name not in others:
            rest.ClearField(name)
    return rest


def _parts(message: Message, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    yield path, message
    for name, is_owner in _nested(message.DESCRIPTOR):
        for key, inner in () if is_owner else _items(message, name):
            yield from _parts(inner, (*path, name, key))


def _items(message: Any, name: str) -> Sequence[tuple[str | int, Any]]:
    if not message.DESCRIPTOR.fields_by_name[name].is_repeated:
        return [(0, getattr(message, name))] if message.HasField(name) else ()
    items, key = getattr(message, name)[:], _KEYS.get(name)
    return [(key(one), one) for one in items] if key else list(enumerate(items))


@cache
def _others(kind: Any) -> list[str]:
    return [name for name in kind.fields_by_name if name not in _FIELDS[kind]]


@cache
def _nested(kind: Any) -> list[tuple[str, bool]]:
    """The interpreted fields that hold messages of the table, and whether those are owners."""
    owners = [one.DESCRIPTOR for one in _OWNERS]
    inner = {name: kind.fields_by_name[name].message_type for name in _FIELDS[kind]}
    return [(name, one in owners) for name, one in inner.items() if one in _FIELDS]


def _texts(message: Any) -> Iterator[tuple[Any, str | int, str]]:
    """Each string at any depth, after the message or list that holds it and its place there."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _texts(inner)
        elif field.type == field.TYPE_STRING and field.is_repeated:
            yield from ((value, position, text) for position, text in enumerate(value))
        elif field.type == field.TYPE_STRING:
            yield message, field.name, value
