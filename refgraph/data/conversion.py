"""Gives values from a file the dtypes that a model declares, and refuses to change them."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, FLOAT64, STRING, Array, DType
from refgraph.ir.values import Buffer, Map, Opt, Seq, Tensor, Value

_EXACT = 2**53
"""From here on, float64 skips some integers."""
_NOT_FINITE = ("nan", "inf", "-inf", "infinity", "-infinity")
"""JSON has no numbers for these, so people write them as strings."""


def losslessly(name: str, x: Array, dtype: DType, note: Callable[[str], None]) -> Array:
    """What is of another kind, as text is for numbers, is left for the run to accept or refuse."""
    x = x if x.dtype.isnative else x.astype(x.dtype.newbyteorder())
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "S" and dtype == STRING:
        converted, source = _decoded(name, x), "bytes"
    elif _is_number(x.dtype) and _is_number(dtype):
        source = dtypes.name_of(x.dtype)
        with np.errstate(all="ignore"):
            converted = (x if x.dtype.kind == dtype.kind == "c" else _widened(x.real)).astype(dtype)
        changed = _differs(x.real, converted.real)
        if "c" in (x.dtype.kind, dtype.kind):
            changed |= _differs(_imaginary(x), _imaginary(converted))
        if changed.any():
            raise InputError(
                f"the input {name!r} has the wrong dtype: it is {source} for"
                f" {dtypes.name_of(dtype)}, which cannot hold its element {x[changed][0]};"
                " convert it yourself if that is meant"
            )
    else:
        return x
    target = dtypes.name_of(dtype)
    note(f"converted the input {name!r} from {source} to {target}; no element changed")
    return converted


def _decoded(name: str, x: Array) -> Array:
    try:
        return np.array([item.decode() for item in x.flat], STRING).reshape(x.shape)
    except UnicodeDecodeError as error:
        raise InputError(f"the input {name!r} holds {error.object!r:.60}, not UTF-8") from None


def _is_real(dtype: DType) -> bool:
    return dtype == BOOL or dtypes.is_integer(dtype) or dtypes.is_float(dtype)


def _is_number(dtype: DType) -> bool:
    return _is_real(dtype) or dtype in (dtypes.COMPLEX64, dtypes.COMPLEX128)


def _imaginary(x: Array) -> Array:
    return x.imag if x.dtype.kind == "c" else np.zeros(x.shape)


def _widened(x: Array) -> Array:
    if dtypes.is_float(x.dtype):
        return x.astype(FLOAT64)
    return x if x.dtype == dtypes.UINT64 else x.astype(np.int64)


def _differs(a: Array, b: Array) -> Array:
    """Where two real arrays hold other numbers. A NaN is the same as a NaN."""
    a, b = _widened(a), _widened(b)
    if np.abs(a, dtype=FLOAT64).max(initial=0, where=a == a) >= _EXACT:
        a, b = a.astype(object), b.astype(object)  # NumPy would compare as floats
    return np.asarray((a != b) & ((a == a) | (b == b)))


def parse_decimal(text: str) -> float:
    """For `json.loads`, whose own would make 1e400 an infinity."""
    if math.isinf(number := float(text)):
        raise InputError(f"no dtype can hold the number {text:.60}")
    return number


def from_json(name: str, found: Any, declared: Value | None) -> Any:
    """Nested lists as a value of the declared type. JSON has no dtypes, so a decimal is rounded to
    the nearest float of that type."""
    match declared:
        case Opt(element):
            return None if found is None else from_json(name, found, element)
        case Seq(element) if isinstance(found, list):
            return [from_json(f"{name}[{i}]", item, element) for i, item in enumerate(found)]
        case Map(keys, element) if declared.is_sequence and isinstance(found, list):
            one = Map.typed(keys.dtype, element.dtype)
            return [from_json(f"{name}[{i}]", item, one) for i, item in enumerate(found)]
        case Map(keys, element) if isinstance(found, dict):
            values = _array(name, list(found.values()), element.dtype)
            return dict(zip((_key(name, x, keys.dtype) for x in found), values, strict=True))
        case Tensor(dtype, shape) | Buffer(dtype, shape):
            array = _array(name, found, dtype)
            # An empty list cannot show the sizes of the axes after its own.
            rest = () if array.size else (shape or ())[array.ndim :]
            return (
                array.reshape(*array.shape, *(n if isinstance(n, int) else 0 for n in rest))
                if rest
                else array
            )
    return found


def _key(name: str, text: str, dtype: DType) -> str | int:
    """JSON writes every key as a string."""
    if dtype != STRING and not re.fullmatch("0|-?[1-9][0-9]{0,18}", text):
        raise InputError(f"{name!r} has integer keys, and {text!r:.60} is none")
    return text if dtype == STRING else int(text)


def _array(name: str, found: Any, dtype: DType) -> Array:
    try:
        items = np.array(found, object)
    except ValueError:
        items = np.array([[], None], object)
    flat = items.ravel().tolist()
    if any(isinstance(item, list) for item in flat):
        raise InputError(f"the lists in {name!r} have different lengths, or nest too deep")
    elements = [_element(item, dtype) for item in flat]
    if None in elements:
        wrong = flat[elements.index(None)]
        raise InputError(f"{name!r} is {dtypes.name_of(dtype)}, which cannot hold {wrong!r:.60}")
    if not dtypes.is_float(dtype):
        return np.array(elements, dtype).reshape(items.shape)
    with np.errstate(all="ignore"):
        return dtypes.round_to(np.array(elements, FLOAT64), dtype).reshape(items.shape)


def _element(item: Any, dtype: DType) -> Any:
    """None if the dtype has no such element."""
    if dtype == STRING:
        return item if isinstance(item, str) else None
    if isinstance(item, str) and item.lower() in _NOT_FINITE:
        item = float(item)
    if not isinstance(item, int | float):
        return None
    if not _is_real(dtype):
        return item
    low, high = dtypes.bounds(dtype)
    if not dtypes.is_float(dtype):
        whole = isinstance(item, int) or (item.is_integer() and abs(item) < _EXACT)
        return int(item) if whole and low <= item <= high else None
    if isinstance(item, float) and not math.isfinite(item):
        return item if str(float(dtype.type(item))) == str(item) else None
    slack = 1 + dtypes.unit_roundoff(dtype) / 2  # the shortest decimal of `high` may exceed it
    return item if low * slack <= item <= high * slack else None
