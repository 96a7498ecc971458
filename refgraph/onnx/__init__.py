"""The edge at which ONNX's protobuf meets the IR. See `docs/files.md` and `docs/builder.md`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refgraph.onnx.builder import FunctionOptions, GraphBuilder, OptimizationOptions
    from refgraph.onnx.portable import to_portable
    from refgraph.onnx.reader import from_proto
    from refgraph.onnx.writer import to_proto

__all__ = [
    "FunctionOptions",
    "GraphBuilder",
    "OptimizationOptions",
    "from_proto",
    "to_portable",
    "to_proto",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that neither loading a file nor a worker waits for the rest."""
    if name not in __all__:
        raise AttributeError(f"module 'refgraph.onnx' has no attribute {name!r}")
    home = {"from_proto": "reader", "to_portable": "portable", "to_proto": "writer"}
    return getattr(import_module(f"{__name__}.{home.get(name, 'builder')}"), name)
