"""Elementwise arithmetic on large arrays, in blocks whose temporaries stay in the cache."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array

BLOCK = 2**14


def blocks(*arrays: Any) -> Iterator[tuple[Array, ...]]:
    """Flat runs of two or more arrays that broadcast, in order. Each is valid until the next."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    yield from np.nditer(arrays, flags, order="C", buffersize=BLOCK)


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
