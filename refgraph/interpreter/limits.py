"""Budgets for a run, so that a runaway graph ends in an error and not in a hang."""

import math
from dataclasses import dataclass
from numbers import Real

from refgraph.errors import InputError, LimitError
from refgraph.ir.values import Tensor, Value

MAX_RANK = 64
"""NumPy's own limit."""

WIDEST = 16
"""The most bytes that one element takes."""


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = 2**33
    """The size of any one result, in its own dtype."""
    steps: int = 10_000_000
    """How many loop iterations, branches and calls one run may start, in all."""

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if not isinstance(limit, Real) or not float(limit) >= 0:
                raise InputError(f"the limit {name} must be a number from 0 up, not {limit!r}")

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
                f" is {self.tensor_bytes:,} (tensor_bytes)"
            )
        # An empty array needs no memory, but NumPy still has to count its strides in 64 bits.
        if not size and math.prod(dim or 1 for dim in sizes) * WIDEST >= 2**63:
            raise LimitError(f"the result, {result}, is empty but has axes too long to index")

    def check_steps(self, taken: int) -> None:
        if taken > self.steps:
            raise LimitError(
                f"the run has not ended after {self.steps:,} loop iterations and calls (steps)"
            )
