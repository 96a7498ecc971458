"""Puts arrays in the one form that the loops read: floats, aligned, in row-major order."""

import math
from collections.abc import Sequence

from refgraph.ir.dtypes import FLOAT32, FLOAT64, Array

DTYPES = (FLOAT32, FLOAT64)
"""Those for which the loops are compiled."""


def flat(x: Array) -> Array:
    """The elements as a vector. They are copied only if their layout calls for it."""
    if x.dtype not in DTYPES:
        raise TypeError(f"a kernel takes float32 or float64, not {x.dtype}")
    return (x if x.flags.c_contiguous and x.flags.aligned else x.copy()).reshape(-1)


def as_rows(x: Array, axes: Sequence[int]) -> Array:
    """A matrix in which each row holds the elements that differ only along `axes`, which are
    counted from the front."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [math.prod(x.shape[axis] for axis in group) for group in (kept, axes)]
    return flat(x.transpose([*kept, *axes])).reshape(shape)
