"""GGUF's block formats: the fields of each, and how they give the block's elements.

A decoder takes a vector of blocks and gives a row of float32 for each. It computes in float32, in
the order that ONNX fixes, so its result is the only right one.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from refgraph.errors import InputError
from refgraph.ir.dtypes import Array, DType


class Format(NamedTuple):
    elements: int
    layout: DType
    decode: Callable[[Array], Any]


_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_TWICE_E2M1 = np.array([0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12])


def _rows(x: Array) -> Array:
    return x.reshape(len(x), -1)


def _fields(words: Array, bits: int, run: int = 1, count: int = 0) -> Array:
    """The bit fields of each row of words. From each `run` of words come first all the lowest
    fields, then the next, up to `count` of them or as many as fit."""
    shifts = np.arange(count or 8 * words.itemsize // bits, dtype=words.dtype) * bits
    runs = words.reshape(len(words), -1, 1, run)
    return _rows((runs >> shifts[:, None]) & (2**bits - 1)).astype(np.int16)


def _times(*factors: Array) -> Array:
    """The product from left to right. Each entry of a shorter row serves a run of the longer."""
    product = _rows(factors[0]).astype(np.float32)
    for factor in factors[1:]:
        runs = factor.reshape(*product.shape, -1).astype(np.float32)
        product = _rows(product[..., None] * runs)
    return product


def _plus(x: Array, offsets: Array) -> Array:
    offsets = _rows(offsets).astype(np.float32)
    return _rows(x.reshape(*offsets.shape, -1) + offsets[..., None])


# Blocks with one scale.


def _five_bits(b: Array) -> Any:
    return _fields(b["low"], 4, 16) + 16 * _fields(b["high"], 1)


def _ternary(b: Array) -> Array:
    """A byte is a fraction of 256, and its leading digits in base 3 are the codes."""
    parts = []
    for name, count in (("first", 5), ("second", 5), ("third", 4)):
        fractions = b[name][:, None, :] * 3 ** np.arange(count, dtype=np.uint8)[:, None]
        parts.append(_rows(fractions).astype(np.int16) * 3 // 256)
    return _times(b["d"], np.hstack(parts) - 1)


def _mxfp4(b: Array) -> Array:
    # Half the scale and twice the values: the largest scale itself is beyond float32.
    half = np.ldexp(1.0, b["exponent"].astype(np.int32) - 128)
    return _times(half, _TWICE_E2M1[_fields(b["q"], 4, 16)])


# Blocks whose groups have scales of their own.


def _nvfp4(b: Array) -> Array:
    exponent, mantissa = (b["scales"].astype(np.int32) >> 3) & 15, b["scales"] & 7
    half = np.ldexp(mantissa + np.where(exponent > 0, 8.0, 0.0), np.maximum(exponent, 1) - 11)
    return _times(np.where(b["scales"] == 127, 0, half), _TWICE_E2M1[_fields(b["q"], 4, 8)])


def _less_minima(b: Array, scales: Array, minima: Array, codes: Array) -> Array:
    return _plus(_times(b["d"], scales, codes), -_times(b["m"], minima))


def _q2_k(b: Array) -> Array:
    return _less_minima(b, b["scales"] & 15, b["scales"] >> 4, _fields(b["q"], 2, 32))


def _q3_k(b: Array) -> Array:
    scales = _fields(b["low_scales"], 4, 8) + 16 * _fields(b["high_scales"], 2, 4)
    return _times(b["d"], scales - 32, _fields(b["low"], 2, 32) + 4 * _fields(b["high"], 1, 32) - 4)


def _six_bit_groups(b: Array, codes: Array) -> Array:
    """Four scales and four minima have a byte each, whose top bits belong to the other four."""
    first, second, nibbles = np.split(b["scales"], 3, axis=1)
    scales = np.hstack([first & 63, (nibbles & 15) + 16 * (first >> 6)])
    minima = np.hstack([second & 63, (nibbles >> 4) + 16 * (second >> 6)])
    return _less_minima(b, scales, minima, codes)


def _q5_k(b: Array) -> Array:
    return _six_bit_groups(b, _fields(b["low"], 4, 32) + 16 * _fields(b["high"], 1, 32))


def _q6_k(b: Array) -> Array:
    codes = _fields(b["low"], 4, 64) + 16 * _fields(b["high"], 2, 32)
    return _times(b["d"], b["scales"], codes - 32)


def _iq4_xs(b: Array) -> Array:
    scales = _fields(b["low_scales"], 4) + 16 * _fields(b["high_scales"], 2)
    return _times(b["d"], scales - 32, _NONLINEAR[_fields(b["q"], 4, 16)])


# Blocks whose codes pick rows of a table.


@cache
def _table(name: str) -> Array:
    try:
        from gguf import quants
    except ImportError:
        raise InputError(f"gguf:{name.lower()} needs a package: pip install gguf") from None
    owner = getattr(quants, name)
    owner.init_grid()
    return np.asarray(owner.grid).reshape(owner.grid_shape)


def _signed(scales: Array, table: str, codes: Array, signs: Array) -> Array:
    """`signs` has a bit for each element."""
    return _times(scales, _table(table)[codes], 1 - 2 * _fields(signs.astype(np.uint8), 1))


def _with_parity(sevens: Array) -> Any:
    """Seven sign bits, and an eighth that makes the number of minus signs even."""
    return sevens + 128 * (np.bitwise_count(sevens) % 2)


def _extra_small(b: Array, words: Array, table: str, codes: Array, unit: float) -> Array:
    """Each word has the signs of 32 elements, and above them their scale."""
    scales = _times(b["d"], ((words >> 28) + 0.5) * unit)
    return _signed(scales, table, codes, _with_parity(_fields(words, 7, count=4)))


def _iq2_xxs(b: Array) -> Array:
    return _extra_small(b, b["q"][:, 1::2], "IQ2_XXS", _fields(b["q"][:, ::2], 8), 0.25)


def _iq2_xs(b: Array) -> Array:
    scales = _times(b["d"], (_fields(b["scales"], 4) + 0.5) / 4)
    return _signed(scales, "IQ2_XS", b["q"] % 512, _with_parity(b["q"] >> 9))


def _iq2_s(b: Array) -> Array:
    scales = _times(b["d"], (_fields(b["scales"], 4) + 0.5) / 4)
    return _signed(scales, "IQ2_S", b["low"] + 256 * _fields(b["high"], 2), b["signs"])


def _iq3_s(b: Array) -> Array:
    scales = _times(b["d"], 2 * _fields(b["scales"], 4) + 1)
    return _signed(scales, "IQ3_S", b["low"] + 256 * _fields(b["high"], 1), b["signs"])


def _shifted(d: Array, scales: Array, codes: Array, downward: Array) -> Array:
    values = _plus(_rows(_table("IQ1_S")[codes]), np.where(downward, -0.125, 0.125))
    return _times(d, 2 * scales + 1, values)


def _iq1_s(b: Array) -> Array:
    codes = b["low"] + 256 * _fields(b["high"], 3, count=4)
    return _shifted(b["d"], (b["high"] >> 12) % 8, codes, b["high"] >> 15)


def _iq1_m(b: Array) -> Array:
    """The block's own scale is spread over the top four bits of the words of scales."""
    d = ((b["scales"] >> 12) @ 16 ** np.arange(4)).astype(np.uint16).view(np.float16)
    high = _fields(b["high"], 4)
    return _shifted(d, _fields(b["scales"], 3, count=4), b["low"] + 256 * (high % 8), high >> 3)


def _format(elements: int, fields: str, decode: Callable[[Array], Any]) -> Format:
    """A field is written as its name, a colon, and a count with a NumPy type, such as `q:16u1`."""
    named = [field.split(":") for field in fields.split()]
    layout = np.dtype([(name, np.dtype(kind)) for name, kind in named])
    return Format(elements, layout.newbyteorder("<"), decode)


_FORMATS = {
    "q1_0": _format(128, "d:f2 q:16u1", lambda b: _times(b["d"], 2 * _fields(b["q"], 1) - 1)),
    "q2_0": _format(64, "d:f2 q:16u1", lambda b: _times(b["d"], _fields(b["q"], 2) - 1)),
    "q4_0": _format(32, "d:f2 q:16u1", lambda b: _times(b["d"], _fields(b["q"], 4, 16) - 8)),
    "q4_1": _format(
        32, "d:f2 m:f2 q:16u1", lambda b: _plus(_times(b["d"], _fields(b["q"], 4, 16)), b["m"])
    ),
    "q5_0": _format(32, "d:f2 high:4u1 low:16u1", lambda b: _times(b["d"], _five_bits(b) - 16)),
    "q5_1": _format(
        32, "d:f2 m:f2 high:4u1 low:16u1", lambda b: _plus(_times(b["d"], _five_bits(b)), b["m"])
    ),
    "q8_0": _format(32, "d:f2 q:32i1", lambda b: _times(b["d"], b["q"])),
    "q8_1": _format(32, "d:f2 sum:f2 q:32i1", lambda b: _times(b["d"], b["q"])),
    "q2_k": _format(256, "scales:16u1 q:64u1 d:f2 m:f2", _q2_k),
    "q3_k": _format(256, "high:32u1 low:64u1 low_scales:8u1 high_scales:4u1 d:f2", _q3_k),
    "q4_k": _format(
        256, "d:f2 m:f2 scales:12u1 q:128u1", lambda b: _six_bit_groups(b, _fields(b["q"], 4, 32))
    ),
    "q5_k": _format(256, "d:f2 m:f2 scales:12u1 high:32u1 low:128u1", _q5_k),
    "q6_k": _format(256, "low:128u1 high:64u1 scales:16i1 d:f2", _q6_k),
    "q8_k": _format(256, "d:f4 q:256i1 sums:16i2", lambda b: _times(b["d"], b["q"])),
    "iq1_s": _format(256, "d:f2 low:32u1 high:8u2", _iq1_s),
    "iq1_m": _format(256, "low:32u1 high:16u1 scales:4u2", _iq1_m),
    "iq2_xxs": _format(256, "d:f2 q:16u4", _iq2_xxs),
    "iq2_xs": _format(256, "d:f2 q:32u2 scales:8u1", _iq2_xs),
    "iq2_s": _format(256, "d:f2 low:32u1 signs:32u1 high:8u1 scales:8u1", _iq2_s),
    "iq3_xxs": _format(
        256, "d:f2 q:64u1 words:8u4", lambda b: _extra_small(b, b["words"], "IQ3_XXS", b["q"], 0.5)
    ),
    "iq3_s": _format(256, "d:f2 low:64u1 high:8u1 signs:32u1 scales:4u1", _iq3_s),
    "iq4_nl": _format(
        32, "d:f2 q:16u1", lambda b: _times(b["d"], _NONLINEAR[_fields(b["q"], 4, 16)])
    ),
    "iq4_xs": _format(256, "d:f2 high_scales:2u1 low_scales:4u1 q:128u1", _iq4_xs),
    "tq1_0": _format(256, "first:32u1 second:16u1 third:4u1 d:f2", _ternary),
    "tq2_0": _format(256, "q:64u1 d:f2", lambda b: _times(b["d"], _fields(b["q"], 2, 32) - 1)),
    "mxfp4": _format(32, "exponent:u1 q:16u1", _mxfp4),
    "nvfp4": _format(64, "scales:4u1 q:32u1", _nvfp4),
}
FORMATS = {f"gguf:{name}": one for name, one in _FORMATS.items()}
