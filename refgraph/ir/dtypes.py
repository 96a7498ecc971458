"""Element types. A dtype is a NumPy dtype; this table says which exist and how floats round."""

from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from refgraph.errors import GraphError

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Kind: TypeAlias = Literal["bool", "int", "uint", "float", "complex", "string"]


class Row(NamedTuple):
    name: str
    code: int  # its number in ONNX files and in attributes such as Cast's `to`
    kind: Kind
    bits: int


TABLE: dict[DType, Row] = {}


def _define(scalar: type, name: str, code: int, kind: Kind, bits: int) -> DType:
    TABLE[np.dtype(scalar)] = Row(name, code, kind, bits)
    return np.dtype(scalar)


BOOL = _define(np.bool_, "bool", 9, "bool", 8)
INT2 = _define(ml_dtypes.int2, "int2", 26, "int", 2)
INT4 = _define(ml_dtypes.int4, "int4", 22, "int", 4)
INT8 = _define(np.int8, "int8", 3, "int", 8)
INT16 = _define(np.int16, "int16", 5, "int", 16)
INT32 = _define(np.int32, "int32", 6, "int", 32)
INT64 = _define(np.int64, "int64", 7, "int", 64)
UINT2 = _define(ml_dtypes.uint2, "uint2", 25, "uint", 2)
UINT4 = _define(ml_dtypes.uint4, "uint4", 21, "uint", 4)
UINT8 = _define(np.uint8, "uint8", 2, "uint", 8)
UINT16 = _define(np.uint16, "uint16", 4, "uint", 16)
UINT32 = _define(np.uint32, "uint32", 12, "uint", 32)
UINT64 = _define(np.uint64, "uint64", 13, "uint", 64)
FLOAT4_E2M1 = _define(ml_dtypes.float4_e2m1fn, "float4_e2m1fn", 23, "float", 4)
FLOAT6_E2M3 = _define(ml_dtypes.float6_e2m3fn, "float6_e2m3fn", 27, "float", 6)
FLOAT6_E3M2 = _define(ml_dtypes.float6_e3m2fn, "float6_e3m2fn", 28, "float", 6)
FLOAT8_E4M3FN = _define(ml_dtypes.float8_e4m3fn, "float8_e4m3fn", 17, "float", 8)
FLOAT8_E4M3FNUZ = _define(ml_dtypes.float8_e4m3fnuz, "float8_e4m3fnuz", 18, "float", 8)
FLOAT8_E5M2 = _define(ml_dtypes.float8_e5m2, "float8_e5m2", 19, "float", 8)
FLOAT8_E5M2FNUZ = _define(ml_dtypes.float8_e5m2fnuz, "float8_e5m2fnuz", 20, "float", 8)
FLOAT8_E8M0 = _define(ml_dtypes.float8_e8m0fnu, "float8_e8m0fnu", 24, "float", 8)
BFLOAT16 = _define(ml_dtypes.bfloat16, "bfloat16", 16, "float", 16)
FLOAT16 = _define(np.float16, "float16", 10, "float", 16)
FLOAT32 = _define(np.float32, "float32", 1, "float", 32)
FLOAT64 = _define(np.float64, "float64", 11, "float", 64)
COMPLEX64 = _define(np.complex64, "complex64", 14, "complex", 64)
COMPLEX128 = _define(np.complex128, "complex128", 15, "complex", 128)
STRING = _define(np.object_, "string", 8, "string", 64)

BY_NAME = {row.name: dtype for dtype, row in TABLE.items()}
_BY_CODE = {row.code: dtype for dtype, row in TABLE.items()}
_FLOATS = frozenset(dtype for dtype, row in TABLE.items() if row.kind == "float")
_INTEGERS = frozenset(dtype for dtype, row in TABLE.items() if row.kind in ("int", "uint"))


def from_code(code: int) -> DType:
    if code not in _BY_CODE:
        raise GraphError(f"{code} is not the number of an element type")
    return _BY_CODE[code]


def name_of(dtype: DType) -> str:
    return TABLE[dtype].name if dtype in TABLE else str(dtype)


def is_float(dtype: DType) -> bool:
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    return dtype in _INTEGERS


def zero(dtype: DType) -> Array:
    """The scalar that fills gaps: zero, false or the empty string."""
    return np.array("", STRING) if dtype == STRING else np.zeros((), dtype)


@cache
def bounds(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest finite value, as Python numbers."""
    if dtype == BOOL:
        return False, True
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


@cache
def unit_roundoff(dtype: DType) -> float:
    """The largest relative error of rounding to this float type: 2**-24 for float32."""
    return float(ml_dtypes.finfo(dtype).eps) / 2


@cache
def smallest_normal(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


def round_to(x: Array, dtype: DType) -> Array:
    """Rounds floats to the nearest value of a float type, ties to even, in one step."""
    if x.dtype != FLOAT64 or dtype in (FLOAT16, FLOAT32, FLOAT64):
        return x.astype(dtype, copy=False)
    # ml_dtypes converts through float32, which rounds twice. Leaving an inexact float32 with an
    # odd last bit keeps it off every tie, so the second rounding gives what a single one would.
    near = x.astype(FLOAT32)
    inexact = np.isfinite(x) & (near != x)
    toward_zero = near.view(UINT32) - (inexact & (np.abs(near) > np.abs(x)))
    return np.asarray(toward_zero | inexact, UINT32).view(FLOAT32).astype(dtype)
