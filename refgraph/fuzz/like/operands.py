"""What is kept of one of a model's values: its type, and enough to draw others like it."""

import math
from dataclasses import dataclass

import numpy as np

from refgraph.data import elements
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

_SAMPLED = 4096
_QUANTILES = np.linspace(0, 1, 17)
_FEW = 3
"""A tensor with no more distinct values, such as a mask, is drawn from just those."""
_FORMULAS = (math.sqrt(2 / math.pi), 0.044715, 1.702, 1 / 6, 1 / 255, math.pi, math.log(2))
"""The constants by which an optimiser knows an activation, besides roots of whole numbers."""


@dataclass(frozen=True, eq=False)
class Operand:
    dtype: DType
    shape: tuple[int, ...]
    is_constant: bool = False
    levels: tuple[float, ...] = ()
    """Rounded quantiles of its elements."""
    is_discrete: bool = False
    """Whether it has no values between its levels."""
    exactly: Array | None = None
    """The elements of a shape, a list of axes or the like."""
    open_axes: tuple[int, ...] = ()
    """Those whose size the model leaves to its inputs."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw(self, source: Source) -> Array:
        if self.exactly is not None:
            return self.exactly
        if not self.levels:
            return elements.draw_array(source, self.dtype, self.shape)
        levels, places = np.array(self.levels), source.units(self.size)
        if self.is_discrete:
            values = levels[(places * len(levels)).astype(np.intp)]
        else:
            values = np.interp(places, _QUANTILES, levels)
        if not dtypes.is_float(self.dtype) and self.dtype != dtypes.BOOL:
            low, high = dtypes.bounds(self.dtype)
            values = np.round(values).clip(max(low, -(2**62)), min(high, 2**62))
        return np.asarray(values.astype(self.dtype).reshape(self.shape))


def levels_of(x: Array) -> tuple[tuple[float, ...], bool]:
    """An operand's `levels` and `is_discrete`."""
    if not x.size or dtypes.TABLE[x.dtype].kind in ("string", "complex"):
        return (), False
    places = np.random.default_rng(0).integers(x.size, size=_SAMPLED)
    sample = (x.flat[places] if x.size > _SAMPLED else x.ravel()).astype(np.float64)
    is_discrete = len(np.unique(sample)) <= _FEW
    if not is_discrete:
        sample = np.nan_to_num(sample, posinf=0, neginf=0)
    levels = np.quantile(sample, _QUANTILES, method="nearest").tolist()
    if not dtypes.is_float(x.dtype):
        return tuple(map(_whole, levels)), is_discrete
    most = dtypes.bounds(x.dtype)[1]
    rounded = (one if is_discrete and _is_formula(one) else float(f"{one:.2g}") for one in levels)
    return tuple(
        x if math.isinf(x) else float(np.clip(x, -most, most)) for x in rounded
    ), is_discrete


def _whole(x: float) -> float:
    """Rounded towards zero, so that an index stays in range. The middle of a byte stays."""
    return x if abs(x) <= 16 else float(math.trunc(x / 8) * 8)


def _is_formula(x: float) -> bool:
    """Whether a number is mathematics, and not something that the model has learnt."""
    if not 1e-4 < abs(x) < 1e4:
        return not abs(x) < 1e4 and (not abs(x) < 1e38 or abs(x) == 65504)
    roots = (max(round(abs(x) ** power), 1) ** (1 / power) for power in (2, -2, -4))
    known = (*_FORMULAS, *(root for root in roots if 1 / 32 <= root <= 32))
    return any(math.isclose(abs(x), one, rel_tol=2e-7) for one in known)
