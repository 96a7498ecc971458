"""Reusing the memory of large arrays. A check makes thousands, of a few sizes."""

from collections.abc import Iterator
from contextlib import contextmanager

try:
    from refgraph._kernels import array_pool
except ImportError:  # an install without a compiler
    array_pool = None  # type: ignore[assignment]

UNUSED_BYTES = 2**29


@contextmanager
def reusing_memory() -> Iterator[None]:
    """For the arrays that this thread makes in the block. At its end all unused memory is freed."""
    if not array_pool:
        yield
        return
    handler, limit = array_pool.use(array_pool.HANDLER), array_pool.keep_at_most(UNUSED_BYTES)
    try:
        yield
    finally:
        array_pool.use(handler)
        array_pool.keep_at_most(limit if handler is array_pool.HANDLER else 0)
