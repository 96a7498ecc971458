"""The random numbers by which a sampled run errs, in units of an element's radius."""

import math
from functools import cache

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.oracle.constants import LEAST_NOISE

_STORED = 2**17
_MANY = range(2**12, _STORED // 4)


def draw(random: np.random.Generator, shape: tuple[int, ...], width: float) -> Array:
    """Float32s that may not be written to. Many at once are a random stretch of stored ones, with
    a random sign, so that stretches which overlap do not add up."""
    if (size := math.prod(shape)) not in _MANY:
        return _fresh(random, size, width).reshape(shape)
    start, sign = divmod(int(random.integers(2 * (_STORED - size))), 2)
    return _stored(width)[sign][start : start + size].reshape(shape)


def _fresh(random: np.random.Generator, size: int, width: float) -> Array:
    noise = random.random(size, np.float32)
    noise -= 0.5
    if width > 1:
        noise *= 2 * width
    else:
        noise += np.copysign(np.float32(LEAST_NOISE), noise)
        noise *= width
    return noise


@cache
def _stored(width: float) -> tuple[Array, Array]:
    noise = _fresh(np.random.default_rng(0), _STORED, width)
    return noise, -noise
