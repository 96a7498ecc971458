"""A bound on the time of a whole task, which long loops and waits look at."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_END: ContextVar[float] = ContextVar("end", default=math.inf)


class OutOfTime(BaseException):
    """Like an interrupt, it says nothing about the graph or the code that it passes through."""


@contextmanager
def within(seconds: float | None) -> Iterator[None]:
    """Takes the place of any bound around the block. None is no bound."""
    token = _END.set(math.inf if seconds is None else time.monotonic() + seconds)
    try:
        yield
    finally:
        _END.reset(token)


def seconds_left() -> float:
    return _END.get() - time.monotonic()


def check_time() -> None:
    if seconds_left() <= 0:
        raise OutOfTime
