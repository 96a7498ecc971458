"""The edge at which ONNX's protobuf meets the IR. See `docs/files.md`."""

from refgraph.onnx.portable import to_portable
from refgraph.onnx.reading import from_proto
from refgraph.onnx.writing import to_proto

__all__ = ["from_proto", "to_portable", "to_proto"]
