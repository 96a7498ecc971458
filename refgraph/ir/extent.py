"""How far a program may reach, so that a small file cannot exhaust the stack or the memory.

These limits matter wherever a program is read, verified or rewritten, and so they belong to the
context and are no argument. `Limits.in_force` sets them.
"""

import math
import sys
from contextvars import ContextVar
from typing import NamedTuple

from refgraph.errors import LimitError

DEEPEST = 500
"""The most that a depth can be raised to. Each level also takes some of the C stack."""

_FRAMES_PER_LEVEL = 16


class Extent(NamedTuple):
    """The fields of `Limits`."""

    tensor_bytes: int = 2**33
    steps: int = 10_000_000
    nesting: int = 64
    call_depth: int = 64
    dim_length: int = 2000
    work: float = math.inf


EXTENT = ContextVar("extent", default=Extent())  # noqa: B039  # it cannot change


def check_depth(regions: int, calls: int = 0) -> None:
    """Refuses these depths, or else makes room for them on Python's stack."""
    extent = EXTENT.get()
    if regions > extent.nesting:
        raise LimitError(
            f"branches and loops nest more than {extent.nesting} deep", limit="nesting"
        )
    if calls > extent.call_depth:
        raise LimitError(f"calls nest more than {extent.call_depth} deep", limit="call_depth")
    frames = _FRAMES_PER_LEVEL * (regions + calls)
    if frames > 500 and sys.getrecursionlimit() < 1000 + frames:
        sys.setrecursionlimit(1000 + 2 * frames)
