"""Holding a backend, an optimiser or a stored result to the specification.

See `docs/checking.md`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from refgraph.check.api import assert_conforms, check
    from refgraph.check.report import Culprit, Report

__all__ = ["Culprit", "Report", "assert_conforms", "check"]

# Imported on first use: a worker process enters this package too, and should start quickly.
_HOMES = {
    "Culprit": "report",
    "Report": "report",
    "assert_conforms": "api",
    "check": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
