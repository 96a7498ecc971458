"""Budgets for a program and its runs, so that a runaway graph ends in an error, not a hang."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real

from refgraph.errors import InputError, LimitError
from refgraph.ir.extent import DEEPEST, EXTENT, Extent
from refgraph.ir.values import Tensor, Value

MAX_RANK = 64
"""NumPy's own limit."""

WIDEST = 16
"""The most bytes that one element takes."""

_DEFAULT = Extent()


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = _DEFAULT.tensor_bytes
    """The size of any one result, in its own dtype."""
    steps: int = _DEFAULT.steps
    """How many loop iterations, branches and calls one run may start, in all."""
    nesting: int = _DEFAULT.nesting
    """How many branches and loops may lie around a node."""
    call_depth: int = _DEFAULT.call_depth
    dim_length: int = _DEFAULT.dim_length
    """The characters in a dim expression. An inferred one that is longer becomes unknown."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, Real) or not float(limit) >= 0:
                raise InputError(f"the limit {name} must be a number from 0 up, not {limit!r}")
            if name in ("nesting", "call_depth") and float(limit) > DEEPEST:
                raise InputError(f"the limit {name} can be at most {DEEPEST}, not {limit!r}")

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Makes these the limits on what this thread loads, verifies and rewrites in the block."""
        token = EXTENT.set(Extent(**vars(self)))
        try:
            yield
        finally:
            EXTENT.reset(token)

    @staticmethod
    def current() -> "Limits":
        """Those in force, for a call that is given none."""
        return Limits(**EXTENT.get()._asdict())

    def check_size(self, result: Value) -> None:
        """Refuses a result by its type, before it is allocated."""
        if not isinstance(result, Tensor) or result.shape is None:
            return
        if len(result.shape) > MAX_RANK:
            raise LimitError(f"the result has rank {len(result.shape)}; the limit is {MAX_RANK}")
        sizes = [dim for dim in result.shape if isinstance(dim, int)]
        size = math.prod(sizes)
        if size * result.dtype.itemsize > self.tensor_bytes:
            raise LimitError(
                f"the result, {result}, needs {size * result.dtype.itemsize:,} bytes; the limit"
                f" is {self.tensor_bytes:,}",
                limit="tensor_bytes",
            )
        # An empty array needs no memory, but NumPy still has to count its strides in 64 bits.
        if not size and math.prod(dim or 1 for dim in sizes) * WIDEST >= 2**63:
            raise LimitError(f"the result, {result}, is empty but has axes too long to index")

    def check_steps(self, taken: int) -> None:
        if taken > self.steps:
            raise LimitError(
                f"the run has not ended after {self.steps:,} loop iterations and calls",
                limit="steps",
            )
