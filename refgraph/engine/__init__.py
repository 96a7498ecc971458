"""Running a program: on the reference interpreter, or on an engine that is held to it."""

from refgraph.engine.model import compile

__all__ = ["compile"]
