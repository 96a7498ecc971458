"""Policies: the ways of making the choices that the specification allows.

A policy serves one run. Besides answering, it notes the open questions that the run met.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import RANDOM, Choices, Unspecified
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes

T = TypeVar("T")


class Event(NamedTuple):
    """An open question whose answer mattered."""

    question: Unspecified
    path: tuple[Node, ...]
    """The node that met it, after the calls and control flow around it."""


class Canonical(Choices):
    """The reference result: nodes in the order listed, each rounded once to nearest."""

    def __init__(self, seed: int = 0, listener: Callable[[str], None] | None = None) -> None:
        self.seed, self._listener = seed, listener
        self.path: list[Node] = []
        self.events: dict[Event, None] = {}
        self.marks: list[tuple[Array, Array | bool]] | None = None
        """If it is set to a list, that gets each array with undefined elements, and where."""
        self.draws: Counter[tuple[Node, ...]] = Counter()

    def order(self, block: Block) -> Sequence[Step]:
        return block.steps

    def read(self, x: Array, dtype: DType, allowance: Allowance) -> Array:
        """A float operand as a primitive that computes with it sees it."""
        return x

    def perturb(
        self,
        result: Array,
        dtype: DType,
        allowance: Allowance,
        operands: Sequence[Array | None],
        attributes: Attributes,
    ) -> Array:
        """A primitive's float result, with an error inside its allowance."""
        return result

    def round(self, x: Tensor) -> Tensor:
        """What the next node sees of a node's result."""
        return rounded(x)

    def note(self, question: Unspecified) -> None:
        self.events[Event(question, tuple(self.path))] = None

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        if not all(_same(canonical, other) for other in others):
            self.note(question)
        return canonical

    def undefined(
        self, question: Unspecified, canonical: Array, where: Array | bool = True
    ) -> Array:
        if np.any(where):
            self.note(question)
            if self.marks is not None:
                self.marks.append((canonical, where))
        return canonical

    def say(self, line: str) -> None:
        if self._listener:
            self._listener(line)

    def generator(self, seed: float | None) -> np.random.Generator:
        self.note(RANDOM)
        place = tuple(self.path)
        self.draws[place] += 1
        # Keyed by names, not by a count of all draws, so that the order of nodes does not matter.
        key = [node.outputs for node in place] if seed is None else seed
        return np.random.default_rng([self.seed, zlib.crc32(repr(key).encode()), self.draws[place]])


class Exact(Canonical):
    """No rounding but explicit casts: float64 stands in for the real numbers."""

    def round(self, x: Tensor) -> Tensor:
        return x


def rounded(x: Tensor) -> Tensor:
    if x.data is None or x.data.dtype == x.dtype:
        return x
    return Tensor(x.dtype, x.shape, dtypes.round_to(x.data, x.dtype))


def _same(a: Any, b: Any) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    if not dtypes.is_float(a.dtype):
        return bool(np.array_equal(a, b))
    a, b = a.astype(np.float64), b.astype(np.float64)
    return np.array_equal(a, b, equal_nan=True) and np.array_equal(
        np.signbit(a) & (a == 0), np.signbit(b) & (b == 0)
    )
