"""Sets of dtypes, and the histories by which ONNX's versions widened them.

A history maps a version to the set that is allowed from it on.
"""

from collections.abc import Mapping
from typing import TypeAlias

from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType

TypeSet: TypeAlias = frozenset[DType]
History: TypeAlias = Mapping[int, TypeSet]


def of(names: str) -> TypeSet:
    return frozenset(dtypes.BY_NAME[name] for name in names.split())


def growing(first: TypeSet, additions: History) -> History:
    """The history that starts with `first` and gains each addition at its version."""
    history = {1: first}
    for version, added in additions.items():
        history[version] = history[max(history)] | added
    return history


def in_force(history: History, version: int) -> TypeSet:
    return history[max((since for since in history if since <= version), default=min(history))]


BOOL = of("bool")
STRING = of("string")
INDEX = of("int32 int64")
BYTES = of("int8 uint8")
SHORT_INTS = of("int8 int16 uint8 uint16")
LONG_INTS = of("int32 int64 uint32 uint64")
SIGNED = of("int8 int16 int32 int64")
UNSIGNED = of("uint8 uint16 uint32 uint64")
INTS = SIGNED | UNSIGNED
INT4 = of("int4 uint4")
INT2 = of("int2 uint2")
IEEE = of("float16 float32 float64")
BFLOAT16 = of("bfloat16")
FLOATS = IEEE | BFLOAT16
FLOAT8 = of("float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz")
FLOAT6 = of("float6_e2m3fn float6_e3m2fn")
FLOAT4 = of("float4_e2m1fn")
E8M0 = of("float8_e8m0fnu")
COMPLEX = of("complex64 complex128")
CLASSIC = INTS | IEEE | BOOL | STRING | COMPLEX
"""The types that ONNX began with."""
EVERY: TypeSet = frozenset(dtypes.TABLE)

# A number in a name is the version that brought bfloat16.
FLOATS_13 = growing(IEEE, {13: BFLOAT16})
FLOATS_22 = growing(IEEE, {22: BFLOAT16})
NUMBERS_13 = growing(IEEE | INTS, {13: BFLOAT16})
CLASSIC_13 = growing(CLASSIC, {13: BFLOAT16})
CLASSIC_28 = growing(CLASSIC, {28: BFLOAT16})
NARROW_TYPES: History = {19: FLOAT8, 21: INT4, 23: FLOAT4, 24: E8M0, 25: INT2}
STORABLE = growing(CLASSIC, {13: BFLOAT16, **NARROW_TYPES})
"""For operators that gained each narrow type as soon as ONNX had it."""
REARRANGED = growing(CLASSIC, {13: BFLOAT16, 21: FLOAT8 | INT4, 23: FLOAT4, 24: E8M0, 25: INT2})
"""For those that gained the float8 types one release later."""
