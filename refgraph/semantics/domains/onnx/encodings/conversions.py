"""How one element becomes another type. Cast and the quantisation operators share this."""

import math
import re
from decimal import Decimal

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.semantics import typesets
from refgraph.semantics.choices import Choices, Unspecified

OUT_OF_RANGE = Unspecified(
    "Casting a number to an integer type is undefined if it is a float or a string and its whole"
    " part does not fit. Canonically it gives 0, and so does NaN.",
    undefined=True,
)
NO_SUCH_FLOAT = Unspecified(
    "NaN in a 4-bit or 6-bit float, and a negative number or -0 in float8_e8m0fnu, are undefined."
    " Canonically that NaN gives 0, and the sign is dropped.",
    undefined=True,
)
NOT_A_NUMERAL = Unspecified(
    "Casting a string that is no number is undefined, and so is casting one with a point or an"
    " exponent to an integer. Canonically the first is read as NaN and the second is truncated.",
    undefined=True,
)
TEXT_AS_TRUTH = Unspecified(
    "ONNX has no rule for casting a string to bool. Canonically it is read as a number.",
    undefined=True,
)
SPELLING = Unspecified(
    "A float is written canonically with no exponent, in the fewest digits that give it back (for a"
    " type narrower than float16, those of float32). A whole number may end in `.0`, and any may be"
    " written as C's `%.8g` does.",
    answers=("the fewest digits", "with a final .0", "as %.8g"),
)

_INTEGER = re.compile(r"[+-]?[0-9]+")
_NUMERAL = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|nan)", re.I | re.A)


def to_float(x: Array, to: DType, saturate: int, choose: Choices) -> Array:
    """Rounds float64 to nearest, ties to even."""
    if to in typesets.FLOAT4 | typesets.FLOAT6:
        saturate = True  # these have no value that could stand for an overflow
        x = choose.undefined(NO_SUCH_FLOAT, np.where(np.isnan(x), 0, x), where=np.isnan(x))
    if saturate and to not in typesets.FLOATS:
        x = np.clip(x, *dtypes.bounds(to))
    return dtypes.round_to(np.asarray(x), to)


def to_power_of_two(x: Array, saturate: int, round_mode: str, choose: Choices) -> Array:
    """Rounds float64 to float8_e8m0fnu."""
    low, high = dtypes.bounds(dtypes.FLOAT8_E8M0)
    size = np.abs(x)
    fraction, exponent = np.frexp(np.clip(size, low, high))  # the fraction is in [0.5, 1)
    goes_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[round_mode]
    power = np.ldexp(np.where(goes_up, 1.0, 0.5), exponent)
    fits = ~np.isnan(x) if saturate else (low <= size) & (size <= high)
    result = np.where(fits, power, np.nan).astype(dtypes.FLOAT8_E8M0)
    return choose.undefined(NO_SUCH_FLOAT, result, where=np.signbit(x) & ~np.isnan(x))


def to_integer(x: Array, to: DType, choose: Choices) -> Array:
    """Truncates float64."""
    low, high = dtypes.bounds(to)
    whole = np.trunc(x)
    fits = (whole >= float(low)) & (whole < float(high + 1))  # both are exact as floats
    return choose.undefined(OUT_OF_RANGE, np.where(fits, whole, 0).astype(to), where=~fits)


def integers_as_floats(x: Array, to: DType) -> Array:
    """Integers as float64 values that round to the float type `to` as the integers would."""
    if x.dtype.itemsize < 8 or to == dtypes.FLOAT64:
        return x.astype(np.float64)
    # Past 2**53, rounding to float64 could land on a tie of `to`. One bit that says whether the
    # low eleven were all zero keeps the value on its own side of every tie, and fits exactly.
    size = np.abs(x).astype(np.uint64)
    sticky = (size >> 11 | (size % 2048 != 0)) << 11
    return np.asarray(np.copysign(np.where(size < 2**53, size, sticky), x))


def read_floats(strings: Array, to: DType, choose: Choices) -> Array:
    """Strings as float64 values that round to the type `to` as the decimal numbers would."""
    numbers = np.reshape([_read_float(text, to) for text in strings.flat], strings.shape)
    return choose.undefined(NOT_A_NUMERAL, numbers, where=~_matches(_NUMERAL, strings))


def _read_float(text: str, to: DType) -> float:
    near = float(text) if _NUMERAL.fullmatch(text) else math.nan
    if to == dtypes.FLOAT64 or near == 0 or not math.isfinite(near):
        return near
    # As in `dtypes.round_to`, an inexact value gets an odd last bit, which keeps it off every tie.
    side = Decimal(text).compare(Decimal(near))
    is_even = near / math.ulp(near) % 2 == 0
    return math.nextafter(near, math.copysign(math.inf, side)) if side and is_even else near


def read_integers(strings: Array, to: DType, choose: Choices) -> Array:
    low, high = dtypes.bounds(to)
    result, outside = np.zeros(strings.shape, to), np.zeros(strings.shape, bool)
    for index, text in np.ndenumerate(strings):
        near = _read_float(text, dtypes.FLOAT64)
        if 1 <= abs(near) <= 2.0**64 and low <= (whole := int(Decimal(text))) <= high:
            result[index] = whole
        else:
            outside[index] = not abs(near) < 1
    result = choose.undefined(OUT_OF_RANGE, result, where=outside)
    return choose.undefined(NOT_A_NUMERAL, result, where=~_matches(_INTEGER, strings))


def _matches(pattern: re.Pattern[str], strings: Array) -> Array:
    found = [pattern.fullmatch(text) is not None for text in strings.flat]
    return np.array(found, bool).reshape(strings.shape)


def write(x: Array, dtype: DType, choose: Choices) -> Array:
    """Numbers of the type `dtype` as strings."""
    if not dtypes.is_float(dtype):
        return np.array([str(int(n)) for n in x.flat], object).reshape(x.shape)
    numbers = dtypes.round_to(x, dtype).astype(dtype if dtype in typesets.IEEE else np.float32)
    spellings = np.array([_spellings(number) for number in numbers.flat], object).reshape(-1, 3)
    options: list[Array] = [column.reshape(x.shape) for column in spellings.T]
    return choose.either(SPELLING, *options)


def _spellings(number: np.floating) -> list[str]:
    if not np.isfinite(number):
        return ["NaN" if np.isnan(number) else "INF" if number > 0 else "-INF"] * 3
    plain = np.format_float_positional(number, trim="-")
    return [plain, np.format_float_positional(number, trim="0"), f"{float(number):.8g}"]
