"""Parses a large model without its weights, so that loading never holds those twice.

Each large initializer becomes external data whose place is in the model's own file.
"""

import mmap
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from refgraph.onnx.wire import Field, fields

LARGE = 2**16
"""In bytes, of a file and of a tensor."""

# Field numbers in ModelProto, GraphProto and TensorProto.
_GRAPH, _INITIALIZER, _RAW_DATA, _EXTERNAL = 7, 5, 9, (13, 14)


def read_skeleton(file: Path) -> onnx.ModelProto | None:
    """None for a small file, and for any that is unusual or broken: the plain reader decides."""
    try:
        if not file.is_file() or file.stat().st_size < LARGE:
            return None
        with (
            open(file, "rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return _without_weights(data, file.name)
    except (OSError, ValueError, DecodeError):
        return None


def _without_weights(data: mmap.mmap, name: str) -> onnx.ModelProto:
    model = onnx.ModelProto()  # parsing a message's fields one after another merges them
    for field in fields(data, 0, len(data)):
        if field.number != _GRAPH or field.contents is None:
            model.MergeFromString(data[field.start : field.stop])
            continue
        done = field.contents
        for inner in fields(data, done, field.stop, long_only=True):
            if inner.number == _INITIALIZER and (raw := _large_data(data, inner)):
                assert inner.contents and raw.contents
                model.graph.MergeFromString(data[done : inner.start])
                tensor = model.graph.initializer.add(data_location=onnx.TensorProto.EXTERNAL)
                tensor.MergeFromString(
                    data[inner.contents : raw.start] + data[raw.stop : inner.stop]
                )
                place = {
                    "location": name,
                    "offset": raw.contents,
                    "length": raw.stop - raw.contents,
                }
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                done = inner.stop
        model.graph.MergeFromString(data[done : field.stop])
    return model


def _large_data(data: mmap.mmap, tensor: Field) -> Field | None:
    if tensor.contents is None or tensor.stop - tensor.contents < LARGE:
        return None
    listed = fields(data, tensor.contents, tensor.stop)
    found = [field for field in listed if field.number in (_RAW_DATA, *_EXTERNAL)]
    is_plain = len(found) == 1 and found[0].number == _RAW_DATA and found[0].contents
    return found[0] if is_plain else None
