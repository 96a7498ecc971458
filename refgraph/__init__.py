"""refgraph: an executable specification of tensor graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from refgraph.errors import (
    DeviceError,
    GraphError,
    InputError,
    LimitError,
    RefgraphError,
    RefgraphWarning,
    RunError,
)

if TYPE_CHECKING:
    from refgraph.engine.model import compile
    from refgraph.formats import load
    from refgraph.interpreter.limits import Limits
    from refgraph.onnx.files import save

__all__ = [
    "DeviceError",
    "GraphError",
    "InputError",
    "LimitError",
    "Limits",
    "RefgraphError",
    "RefgraphWarning",
    "RunError",
    "compile",
    "load",
    "save",
]

# Imported on first use, so that `refgraph --help` does not wait for NumPy and onnx.
_HOMES = {
    "Limits": "refgraph.interpreter.limits",
    "compile": "refgraph.engine.model",
    "load": "refgraph.formats",
    "save": "refgraph.onnx.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'refgraph' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
