"""Values as the plain data that JSON and TOML hold, for the vectors and the known failures."""

import base64
import math
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Map, Tensor, holds_maps

_EXACT_IN_JSON = 2**53


def encode(value: Any) -> Any:
    """A tensor is a table, a sequence a list of them, and an empty optional None. A map, or a
    sequence of maps, is the table of its values with one more entry for the keys."""
    if value is None:
        return None
    if holds_maps(value):
        maps = Map.of(value).in_order()
        return {**encode(maps.element.array), "keys": encode(maps.keys.array)}
    if isinstance(value, list):
        return [encode(item) for item in value]
    array = np.asarray(value)
    values = [_plain(x, array.dtype) for x in _widened(array).reshape(-1).tolist()]
    return {"dtype": dtypes.name_of(array.dtype), "shape": list(array.shape), "values": values}


def decode(data: Any) -> Any:
    """The reverse. One value alone fills its whole shape."""
    if data is None:
        return None
    if isinstance(data, list):
        return [decode(item) for item in data]
    try:
        dtype, shape = dtypes.BY_NAME[data["dtype"]], data["shape"]
        flat = _array(data["values"], dtype)
        array = np.full(shape, flat[0], dtype) if flat.size == 1 else flat.reshape(shape)
        if "keys" in data:
            return Map(Tensor.of(decode(data["keys"])), Tensor.of(array)).as_python()
        return array
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"a tensor needs a dtype, a shape and values that fit: {error}") from None


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError as error:
        raise InputError(f"the model is not in base64: {error}") from None


def _widened(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64) if dtypes.is_float(array.dtype) else array


def _plain(x: Any, dtype: DType) -> Any:
    match x:
        case complex():
            return [_plain(part, np.finfo(dtype).dtype) for part in (x.real, x.imag)]
        case float() if math.isfinite(x):
            shorter = (float(f"{x:.{digits}g}") for digits in range(1, 18))
            # A short form must not lean on saturation or on a tie to come back as `x`.
            close = (y for y in shorter if abs(y - x) <= abs(x) * dtypes.unit_roundoff(dtype) / 2)
            return next(y for y in close if _array([y], dtype)[0] == x)
        case float():
            return str(x)
        case int() if abs(x) >= _EXACT_IN_JSON:
            return str(x)
    return x


def _array(values: list[Any], dtype: DType) -> Array:
    match dtypes.TABLE[dtype].kind:
        case "float":
            with np.errstate(all="ignore"):
                return dtypes.round_to(np.array([float(x) for x in values]), dtype)
        case "complex":
            return np.array([complex(float(real), float(imag)) for real, imag in values], dtype)
        case "int" | "uint":
            return np.array([int(x) for x in values], dtype)
    return np.array(values, dtype)
