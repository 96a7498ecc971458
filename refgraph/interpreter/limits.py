"""Budgets for a program and its runs, so that a runaway graph ends in an error, not a hang."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real

from refgraph.errors import InputError, LimitError
from refgraph.ir import dtypes
from refgraph.ir.extent import DEEPEST, EXTENT, Extent
from refgraph.ir.values import Tensor, Value, span, stored_bytes

MAX_RANK = 64
"""NumPy's own limit."""

WIDEST = 16
"""The most bytes that one element takes."""

UNASKED_WORK = 300_000_000
"""A few seconds."""

_UNASKED_BYTES = 2**30
_DEFAULT = Extent()
_REPORT: ContextVar[Callable[[int], None] | None] = ContextVar("report", default=None)


@contextmanager
def reporting_steps(report: Callable[[int], None]) -> Iterator[None]:
    """As a run in the block takes steps, on any engine, `report` hears how many it has taken."""
    token = _REPORT.set(report)
    try:
        yield
    finally:
        _REPORT.reset(token)


@dataclass(frozen=True)
class Limits:
    tensor_bytes: int = _DEFAULT.tensor_bytes
    """The size of any one result, in its own dtype and with the text of its strings."""
    steps: int = _DEFAULT.steps
    """How many loop iterations, branches and calls one run may start, in all. The iterations
    inside an operator count too, such as the time steps of a recurrent layer."""
    nesting: int = _DEFAULT.nesting
    """How many branches and loops may lie around a node."""
    call_depth: int = _DEFAULT.call_depth
    dim_length: int = _DEFAULT.dim_length
    """The characters in a dim expression. An inferred one that is longer becomes unknown."""
    work: float = _DEFAULT.work
    """The elements that the reference may read and make beyond one pass over the program. The
    arithmetic of a large product counts too."""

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

    def unasked(self) -> "Limits":
        """For a run that nobody asked for, which should give up soon. A chosen limit stands."""
        limits = self
        if self.tensor_bytes == _DEFAULT.tensor_bytes:
            limits = replace(limits, tensor_bytes=_UNASKED_BYTES)
        if (self.steps, self.work) == (_DEFAULT.steps, _DEFAULT.work):
            limits = replace(limits, work=UNASKED_WORK)
        return limits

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
        if not size and span(result.shape) * WIDEST >= 2**63:
            raise LimitError(f"the result, {result}, is empty but has axes too long to index")

    def check_bytes(self, least: int) -> None:
        """Refuses a result whose type does not tell its size."""
        if least > self.tensor_bytes:
            raise LimitError(
                f"the result needs at least {least:,} bytes; the limit is {self.tensor_bytes:,}",
                limit="tensor_bytes",
            )

    def check_text(self, result: Value) -> None:
        """Strings that are only moved share their text, until the result is written."""
        if isinstance(result, Tensor) and result.dtype == dtypes.STRING:
            self.check_bytes(stored_bytes(result.array, self.tensor_bytes))

    def check_work(self, spent: int) -> None:
        if spent > self.work:
            raise LimitError(
                "the run was given up, since it takes too much work; to let it go on, set"
                " --max-steps or Limits(steps=...) to another number than the default"
            )

    def check_steps(self, taken: int, ahead: int = 0) -> None:
        """`ahead` more are certain to follow, so there is no need to wait for them."""
        if report := _REPORT.get():
            report(taken)
        if taken <= self.steps < taken + ahead:
            raise LimitError(
                f"the run needs at least {taken + ahead:,} loop iterations and calls; the limit is"
                f" {self.steps:,}",
                limit="steps",
            )
        if taken > self.steps:
            raise LimitError(
                f"the run has not ended after {self.steps:,} loop iterations and calls",
                limit="steps",
            )
