"""Protobuf's encoding, for the two things that its library cannot do: leave a field unread, and
read messages that nest more than 100 deep, as 33 levels of branches do."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import onnx
from google.protobuf.message import DecodeError, Message

from refgraph.ir.extent import check_depth

Bytes: TypeAlias = bytes | mmap.mmap

_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

# For each message on the way to an inner graph, the fields that lead on.
_DEEPER: dict[type[Message], dict[int, str]] = {
    onnx.ModelProto: {7: "graph", 25: "functions"},
    onnx.FunctionProto: {7: "node"},
    onnx.GraphProto: {1: "node"},
    onnx.NodeProto: {5: "attribute"},
    onnx.AttributeProto: {6: "g"},
}


class Field(NamedTuple):
    number: int
    start: int
    contents: int | None
    """Where those of a length-delimited field start."""
    stop: int


def parse_model(data: bytes) -> onnx.ModelProto:
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        _merge(model := onnx.ModelProto(), data, 0, len(data), 0)
        return model


def _merge(message: Message, data: bytes, start: int, stop: int, depth: int) -> None:
    """Parsing a message's fields one after another merges them."""
    check_depth(depth)
    message.SetInParent()
    for field in fields(data, start, stop):
        name = _DEEPER[type(message)].get(field.number)
        if name and field.contents is not None:
            inner = getattr(message, name)
            inner = inner if isinstance(inner, Message) else inner.add()
            _merge(inner, data, field.contents, field.stop, depth + (name == "g"))
        else:
            message.MergeFromString(data[field.start : field.stop])


def fields(data: Bytes, start: int, stop: int, long_only: bool = False) -> Iterator[Field]:
    """With `long_only`, it may pass over those whose contents are under 128 bytes."""
    while start < stop:
        length = data[start + 1] if long_only and start + 129 < stop else 128
        if length < 128 and data[start] & 0x87 == _DELIMITED:
            start += 2 + length
            continue
        tag, end = _varint(data, start)
        contents = None
        if tag & 7 == _DELIMITED:
            length, contents = _varint(data, end)
            end = contents + length
        elif tag & 7 == _VARINT:
            end = _varint(data, end)[1]
        else:
            end += _FIXED_SIZES.get(tag & 7, stop)
        if end > stop:
            raise DecodeError("a field passes the end of its message")
        yield Field(tag >> 3, start, contents, end)
        start = end


def _varint(data: Bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 128:  # nearly every tag and length
        return data[at], at + 1
    value = 0
    for count in range(min(10, len(data) - at)):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            return value, at + count + 1
    raise DecodeError("a number has no end")
