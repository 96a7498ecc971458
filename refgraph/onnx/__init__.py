"""The edge at which ONNX's protobuf meets the IR. See `docs/files.md` and `docs/builder.md`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from refgraph.onnx.portable import to_portable
from refgraph.onnx.reader import from_proto
from refgraph.onnx.writer import to_proto

if TYPE_CHECKING:
    from refgraph.onnx.builder import FunctionOptions, GraphBuilder, OptimizationOptions

__all__ = [
    "FunctionOptions",
    "GraphBuilder",
    "OptimizationOptions",
    "from_proto",
    "to_portable",
    "to_proto",
]


def __getattr__(name: str) -> Any:
    """Imports the builder on first use, so that loading a file does not wait for the optimiser."""
    if name not in __all__:
        raise AttributeError(f"module 'refgraph.onnx' has no attribute {name!r}")
    return getattr(import_module("refgraph.onnx.builder"), name)
