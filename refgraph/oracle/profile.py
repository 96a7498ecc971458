"""How much freedom a backend is granted. See `spec/accuracy.md`."""

from dataclasses import dataclass
from functools import cache

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType

PROFILES = ("default", "strict")
PRECISIONS = ("tf32", "float16", "bfloat16")
ACCUMULATORS = ("float16", "bfloat16", "float32")

TF32_UNIT = 2.0**-11
FLOAT64_UNIT = 2.0**-50
"""Noise of float64's own roundoff would round away, so it gets four units in the last place."""


@dataclass(frozen=True)
class Profile:
    name: str = "default"
    precision: str | None = None
    """The lower precision in which the backend stores values on purpose, if any."""
    accumulate: str | None = None
    """The type in which it adds up sums on purpose, if any. It may store values in that too."""

    def __post_init__(self) -> None:
        if self.name not in PROFILES:
            raise InputError(f"there is no profile {self.name!r}; choose from {PROFILES}")
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"there is no precision {self.precision!r}; choose from {PRECISIONS}")
        if self.accumulate not in (None, *ACCUMULATORS):
            raise InputError(
                f"sums cannot be added up in {self.accumulate!r}; choose from {ACCUMULATORS}"
            )

    @property
    def strict(self) -> bool:
        """Whether signed zeros, NaN propagation, casts and the direct algorithms are pinned."""
        return self.name == "strict"

    def storage(self, dtype: DType) -> DType:
        """The type in which the backend may hold a value of `dtype`."""
        return _coarsest(dtype, self.precision, self.accumulate)

    def accumulator(self, dtype: DType) -> DType:
        """The type in which it may add up a long sum, or compute a function."""
        wide = dtypes.FLOAT64 if self.storage(dtype) == dtypes.FLOAT64 else dtypes.FLOAT32
        return _coarsest(wide, self.accumulate)


@cache
def _coarsest(dtype: DType, *declared: str | None) -> DType:
    return max([dtype, *(dtypes.BY_NAME.get(name or "", dtype) for name in declared)], key=unit)


def unit(dtype: DType) -> float:
    """The unit of a sampled run's noise."""
    return max(dtypes.unit_roundoff(dtype), FLOAT64_UNIT)
