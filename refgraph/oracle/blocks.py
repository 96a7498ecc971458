"""Elementwise arithmetic on large arrays, in blocks whose temporaries stay in the cache."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array

try:
    from refgraph._kernels import oracle_loops as loops
except ImportError:  # an install without a compiler
    from refgraph.oracle import plain_loops as loops  # type: ignore[no-redef]

__all__ = ["BLOCK", "blocks", "blockwise", "filled", "loops"]

BLOCK = 2**14


def blocks(*arrays: Any, dtypes: Any = None) -> Iterator[tuple[Array, ...]]:
    """Flat runs of two or more arrays that broadcast, in order. Each is valid until the next."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    each: Any = [["readonly", "contig", "aligned"]] * len(arrays)
    yield from np.nditer(arrays, flags, each, dtypes, "C", "unsafe", buffersize=BLOCK)


def filled(fill: Callable[..., Any], *arrays: Any) -> Array:
    """The floats that `fill(*blocks, out=...)` writes, for float64 blocks of the arrays."""
    result = np.empty(np.broadcast(*arrays).shape)
    flat, done = result.reshape(-1), 0
    for parts in blocks(*arrays, dtypes=[np.float64] * len(arrays)):
        fill(*parts, out=flat[done : (done := done + len(parts[0]))])
    return result


def blockwise(function: Callable[..., Any], *arrays: Any, dtype: Any = np.float64) -> Array:
    """`function(*arrays)`, for a function that works element by element."""
    if all(np.size(x) <= 2 * BLOCK for x in arrays):
        return np.asarray(function(*arrays), dtype)
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    result, done = np.empty(math.prod(shape), dtype), 0
    for parts in blocks(*arrays):
        result[done : done + len(parts[0])] = function(*parts)
        done += len(parts[0])
    return result.reshape(shape)
