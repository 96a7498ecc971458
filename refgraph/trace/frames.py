"""The trace in progress. It lives in a context variable, so each thread has its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from refgraph.errors import GraphError
from refgraph.graph import TensorValue
from refgraph.graph.builder import ACTIVE, Builder
from refgraph.ir.dtypes import Array

if TYPE_CHECKING:
    from refgraph.trace.tensor import Tensor

T = TypeVar("T")


class Misuse(GraphError, TypeError):
    """A traced function was given, or used, the wrong kind of thing."""


class OpenDims(BaseException):
    """Ends a trace that needs its inputs' sizes. It passes through `except Exception`."""


@dataclass
class Trace:
    """What is known while one graph is traced. All of it is dropped afterwards."""

    root: Builder
    allow_subgraphs: bool = False
    has_open_dims: bool = False
    """Whether a deferred layer can wait for the sizes of the inputs."""
    names: dict[Tensor, str] = field(default_factory=dict)
    """The tensors that are weights. A tensor hashes by identity."""
    values: dict[str, Array] = field(default_factory=dict)
    """What each weight holds, where that is known."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """The subgraphs so far, by callable or name, and signature."""
    reader: Any = None
    """Takes its fingerprints. See `reader_of`."""
    deferred_layers: list[str] = field(default_factory=list)
    """Their names, in the order in which they were begun."""
    draws: int = 0
    """How many random tensors were made at once, from the process's generator."""

    @property
    def made(self) -> tuple[int, int, int]:
        """Counts what would be made anew if a function were traced again."""
        return len(self.deferred_layers), len(self.names), self.draws


@dataclass(frozen=True)
class Frame:
    """One traced function: the staged one, or one inside it."""

    trace: Trace
    prefix: str = ""
    bound: Mapping[Tensor, TensorValue] = field(default_factory=dict)
    """A layer's tensors that have no name, and so came in as extra arguments."""
    factory: Factory | None = None


@dataclass(frozen=True)
class Factory:
    """The innermost deferred layer whose factory is running."""

    namespace: str
    outer: frozenset[Tensor]
    """The tensors that the factory could reach before it ran."""
    layers: Counter[str] = field(default_factory=Counter)
    """How many modules of each class it has used."""


FRAME: ContextVar[Frame | None] = ContextVar("trace", default=None)


def current_frame() -> Frame | None:
    """None outside a trace, and in another `Graph` that is opened during one."""
    frame, active = FRAME.get(), ACTIVE.get()
    return frame if frame and active and frame.trace.root is active[-1].root else None


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
