"""How much freedom a backend is granted. See `spec/accuracy.md`."""

from dataclasses import dataclass

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.semantics.allowances import Allowance

PROFILES = ("default", "strict")
PRECISIONS = ("tf32", "float16", "bfloat16")

TF32_UNIT = 2.0**-11
FLOAT64_UNIT = 2.0**-50
"""Noise of float64's own roundoff would round away, so it gets four units in the last place."""


@dataclass(frozen=True)
class Profile:
    name: str = "default"
    precision: str | None = None
    """The lower precision in which the backend computes on purpose, if any."""

    def __post_init__(self) -> None:
        if self.name not in PROFILES:
            raise InputError(f"there is no profile {self.name!r}; choose from {PROFILES}")
        if self.precision not in (None, *PRECISIONS):
            raise InputError(f"there is no precision {self.precision!r}; choose from {PRECISIONS}")

    @property
    def strict(self) -> bool:
        """Whether signed zeros, NaN propagation and explicit casts are pinned."""
        return self.name == "strict"

    def working(self, dtype: DType) -> DType:
        """The type in which the backend may hold a value of `dtype`."""
        declared = dtypes.BY_NAME.get(self.precision or "", dtype)
        return declared if unit(declared) > unit(dtype) else dtype

    def accumulating(self, dtype: DType) -> DType:
        """The type in which it may add up a long sum."""
        if self.precision in dtypes.BY_NAME:
            return self.working(dtype)
        return dtypes.FLOAT64 if dtype == dtypes.FLOAT64 else dtypes.FLOAT32

    def exact_up_to(self, dtype: DType, allowance: Allowance) -> float:
        """The size up to which sums and products of whole numbers cannot round."""
        if self.precision == "tf32" and dtype == dtypes.FLOAT32 and allowance.accumulates:
            return 1 / TF32_UNIT
        return 1 / dtypes.unit_roundoff(self.working(dtype))


def unit(dtype: DType) -> float:
    """The unit of a sampled run's noise."""
    return max(dtypes.unit_roundoff(dtype), FLOAT64_UNIT)
