"""Operators that change a tensor's element type."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim, Expr
from refgraph.ir.dtypes import (
    BOOL,
    FLOAT8_E4M3FNUZ,
    FLOAT8_E5M2FNUZ,
    FLOAT8_E8M0,
    FLOAT64,
    STRING,
    TABLE,
    Array,
    DType,
    bounds,
    is_float,
    is_integer,
    name_of,
    round_to,
)
from refgraph.ir.values import Tensor
from refgraph.semantics import typesets, upgrades
from refgraph.semantics.allowances import EXACT, MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.encodings import conversions
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import OPERAND_TYPES, Rule

family = Family("Casts")

ROUND_MODE = Rule("`round_mode` is `up`, `down` or `nearest`.")
SAME_WIDTH = Rule("The two types have the same number of bits.")

SKIPPED_ROUNDING = Unspecified(
    "A cast to a float type of 16 or 32 bits canonically rounds. A backend that keeps excess"
    " precision may hand on the value unrounded, or rounded only to float32.",
    strict=True,
)
NOT_A_BOOL = Unspecified(
    "A byte other than 0 and 1 is undefined as a bool. Canonically it is true.", undefined=True
)

_CASTABLE = typesets.growing(
    typesets.INTS | typesets.IEEE | typesets.BOOL,
    {9: typesets.STRING, 13: typesets.BFLOAT16, **typesets.NARROW_TYPES, 28: typesets.FLOAT6},
)
_TYPES = {"T": _CASTABLE, "U": _CASTABLE}


def _cast_type(x: Tensor, *, to: DType, saturate: int, round_mode: str) -> Tensor:
    ROUND_MODE.require(round_mode in ("up", "down", "nearest"), f"it is {round_mode!r}")
    OPERAND_TYPES.require(to not in typesets.COMPLEX, f"nothing can be cast to {name_of(to)}")
    return Tensor(to, x.shape)


def _propagate_cast(x: Array, *, to: DType, **attributes: Any) -> Any:
    if x.dtype != object or all(isinstance(item, str) for item in x.flat):
        return cast(x, to=to, **attributes, dtypes=[x.dtype], choose=Choices())
    if not is_integer(to):
        return None
    low, high = bounds(to)

    def kept(dim: Dim) -> Dim:
        if isinstance(dim, Expr):  # exporters take it that a size fits 32 bits, and so do we
            return dim if high >= 2**31 - 1 and (low < 0 or dims.at_least(dim, 0)) else UNKNOWN
        if low <= dim <= high:
            return dim
        return (dim - low) % (high - low + 1) + low  # type: ignore[no-any-return]

    return np.frompyfunc(kept, 1, 1)(x)


@family.primitive(
    "Cast",
    (6, 9, 13, 24, 25, 28),
    "T -> U",
    types=_TYPES,
    added={"saturate": 19, "round_mode": 24},
    rules=(ROUND_MODE,),
    open=(
        SKIPPED_ROUNDING,
        conversions.OUT_OF_RANGE,
        conversions.NO_SUCH_FLOAT,
        conversions.NOT_A_NUMERAL,
        conversions.TEXT_AS_TRUTH,
        conversions.SPELLING,
    ),
    infer=_cast_type,
    allowance=EXACT,
    propagate=_propagate_cast,
    moves=True,
    upgrade=upgrades.cast,
)
def cast(
    x: Array,
    *,
    to: DType,
    saturate: int = 1,
    round_mode: str = "up",
    dtypes: Sequence[DType],
    choose: Choices,
) -> Any:
    """Each element of `x` in the type `to`.

    - To bool: whether it differs from zero. From bool: 0 or 1.
    - Integer to integer: the low bits, in two's complement.
    - Float to integer: truncated toward zero. ONNX names no direction, but every runtime takes
      this one and exported models rely on it, so no other is allowed.
    - To a float: rounded once to nearest, ties to even. What is too large becomes an infinity, or
      NaN where the type has none. For the 8-bit floats, `saturate` gives the largest finite value
      instead, to infinities too. The 4-bit and 6-bit floats always saturate.
    - To float8_e8m0fnu, which holds only powers of two: `round_mode` is `up`, `down` or `nearest`
      with ties up. Zero is out of range, and `saturate` works at both ends.
    - A string is a decimal number with an optional exponent, or `INF`, `-INF` or `NaN` in any case.

    Takes:
        x: The elements to convert.
        to: The result's dtype.
        saturate: Whether a number beyond an 8-bit float's range becomes the nearest finite value.
        round_mode: How to round to float8_e8m0fnu: `up`, `down` or `nearest`.
    Gives:
        x.shape

    >>> op.Cast([2.7, -2.7], to=int32)
    int32[2] [2, -2]
    >>> op.Cast([17.0, 1000.0], to=float8_e4m3fn)
    float8_e4m3fn[2] [16.0, 448.0]
    """
    (source,) = dtypes
    if to == STRING:
        return x if source == STRING else conversions.write(x, source, choose)
    if is_integer(to) and source == STRING:
        return conversions.read_integers(x, to, choose)
    if is_integer(to) and not is_float(source):
        # NumPy has no conversion from one 4-bit or 2-bit type straight to another.
        return (x.astype(np.int8) if TABLE[source].bits < 8 else x).astype(to)

    if source == STRING:
        real = conversions.read_floats(x, to, choose)
    else:
        real = np.asarray(x, FLOAT64) if is_float(source) else conversions.integers_as_floats(x, to)
    if to == BOOL:
        return choose.undefined(conversions.TEXT_AS_TRUTH, real != 0, where=source == STRING)
    if is_integer(to):
        return conversions.to_integer(real, to, choose)
    if to == FLOAT8_E8M0:
        return conversions.to_power_of_two(real, saturate, round_mode, choose)
    result = conversions.to_float(real, to, saturate, choose)
    if to in typesets.FLOATS and (result.astype(FLOAT64, copy=False) != real).any():
        single = real.astype(np.float32).astype(FLOAT64)
        return choose.either(SKIPPED_ROUNDING, result.astype(FLOAT64), real, single)
    return result


@family.composite("Cast", (19, 21, 23), "T -> U")
def cast_19(op: Ops, x: Term, *, to: DType, saturate: int = 1) -> Any:
    """In the two `fnuz` types, an infinity becomes NaN even if `saturate` is set.

    >>> op.Cast([1000.0, inf], to=float8_e4m3fnuz)
    float8_e4m3fnuz[2] [240.0, nan]
    """
    if to in (FLOAT8_E4M3FNUZ, FLOAT8_E5M2FNUZ):
        wide = op.Cast(x, to=FLOAT64)
        x = op.Where(op.IsInf(wide), math.nan, wide)
    return op.Cast(x, to=to, saturate=saturate)


@family.composite(
    "CastLike",
    (15, 24, 25),
    "T, U -> U",
    types=_TYPES,
    added={"saturate": 19, "round_mode": 24},
    rules=(ROUND_MODE,),
    moves=True,
    upgrade=upgrades.cast,
)
def cast_like(op: Ops, x: Term, like: Term, *, saturate: int = 1, round_mode: str = "up") -> Any:
    """`x` cast to the dtype of `like`.

    Takes:
        like: A tensor of which only the dtype matters.
        ...: As for Cast.

    >>> op.CastLike([1, 0, -3], [True])
    bool[3] [True, False, True]
    """
    return op.Cast(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@family.composite("CastLike", (19, 21, 23), "T, U -> U")
def cast_like_19(op: Ops, x: Term, like: Term, *, saturate: int = 1) -> Any:
    """It casts as Cast does at these versions.

    >>> op.CastLike([-inf], array([0], float8_e5m2fnuz))
    float8_e5m2fnuz[1] [nan]
    """
    return cast_19(op, x, to=like.dtype, saturate=saturate)


def _bit_cast_type(x: Tensor, *, to: DType) -> Tensor:
    OPERAND_TYPES.require(to != STRING, "a string has no bits")
    found = f"they are {name_of(x.dtype)} and {name_of(to)}"
    SAME_WIDTH.require(TABLE[x.dtype].bits == TABLE[to].bits, found)
    return Tensor(to, x.shape)


_WITH_BITS = typesets.EVERY - typesets.STRING - typesets.FLOAT6


@family.primitive(
    "BitCast",
    (26,),
    "T -> U",
    types={"T": _WITH_BITS, "U": _WITH_BITS},
    rules=(SAME_WIDTH,),
    open=(NOT_A_BOOL,),
    infer=_bit_cast_type,
    allowance=MOVED,
)
def bit_cast(x: Array, *, to: DType, dtypes: Sequence[DType], choose: Choices) -> Any:
    """The bits of each element of `x`, read as another dtype. A bool is one byte. The real part of
    a complex number has the low bits. If `x` is held with excess precision, it is rounded first.

    Takes:
        x: The elements whose bits are read.
        to: The result's dtype, which has as many bits as that of `x`.
    Gives:
        x.shape

    >>> op.BitCast([1.0, -0.0], to=uint32)
    uint32[2] [1065353216, 2147483648]
    """
    x = round_to(x, dtypes[0])
    if to == BOOL:
        byte = x.view(np.uint8)
        return choose.undefined(NOT_A_BOOL, np.asarray(byte != 0), where=byte > 1)
    if TABLE[to].bits < 8:  # in memory each has a byte to itself, whose high bits may be anything
        x = np.asarray(x.view(np.uint8) % 2 ** TABLE[to].bits)
    return x.view(to)
