"""Element types under MAX's names."""

import builtins
from dataclasses import dataclass
from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes

__all__ = ["DType", "finfo"]


class DType(Enum):
    """Each value is the type's name in the IR."""

    bool = "bool"
    int8 = "int8"
    int16 = "int16"
    int32 = "int32"
    int64 = "int64"
    uint8 = "uint8"
    uint16 = "uint16"
    uint32 = "uint32"
    uint64 = "uint64"
    float4_e2m1fn = "float4_e2m1fn"
    float6_e2m3fn = "float6_e2m3fn"
    float6_e3m2fn = "float6_e3m2fn"
    float8_e4m3fn = "float8_e4m3fn"
    float8_e4m3fnuz = "float8_e4m3fnuz"
    float8_e5m2 = "float8_e5m2"
    float8_e5m2fnuz = "float8_e5m2fnuz"
    float8_e8m0fnu = "float8_e8m0fnu"
    bfloat16 = "bfloat16"
    float16 = "float16"
    float32 = "float32"
    float64 = "float64"

    def to_numpy(self) -> dtypes.DType:
        """Types that NumPy lacks come from `ml_dtypes`."""
        return dtypes.BY_NAME[self.value]

    @classmethod
    def from_numpy(cls, dtype: Any) -> "DType":
        name = dtypes.name_of(np.dtype(dtype))
        if name not in cls.__members__:
            raise InputError(f"the Graph API has no dtype for NumPy's {name}")
        return cls[name]

    @property
    def size_in_bits(self) -> int:
        return self._row.bits

    @property
    def size_in_bytes(self) -> int:
        return self.to_numpy().itemsize

    @property
    def align(self) -> int:
        return self.size_in_bytes

    def is_integral(self) -> builtins.bool:
        return self._row.kind in ("int", "uint")

    def is_signed_integral(self) -> builtins.bool:
        return self._row.kind == "int"

    def is_unsigned_integral(self) -> builtins.bool:
        return self._row.kind == "uint"

    def is_float(self) -> builtins.bool:
        return self._row.kind == "float"

    def is_float8(self) -> builtins.bool:
        return self.is_float() and self.size_in_bits == 8

    def is_half(self) -> builtins.bool:
        return self.is_float() and self.size_in_bits == 16

    def finfo(self) -> "finfo":
        return finfo(self)

    @property
    def _row(self) -> dtypes.Row:
        return dtypes.TABLE[self.to_numpy()]

    def __repr__(self) -> str:
        return self.name


@dataclass(init=False)
class finfo:
    """The limits of a float type."""

    dtype: DType
    bits: int
    eps: float
    max: float
    min: float
    tiny: float
    smallest_normal: float

    def __init__(self, dtype: DType) -> None:
        if not dtype.is_float():
            raise TypeError(f"finfo takes a float dtype, not {dtype}")
        limits = ml_dtypes.finfo(dtype.to_numpy())
        self.dtype, self.bits, self.eps = dtype, dtype.size_in_bits, float(limits.eps)
        self.min, self.max = float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
