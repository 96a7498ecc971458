"""A run's results, in the format that a file's name asks for. `files.py` reads them back."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from refgraph.data import conversion, npz
from refgraph.errors import InputError
from refgraph.graph.weights import SAFETENSORS_DTYPES
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Buffer, Map, Opt, Seq, Tensor, Value
from refgraph.onnx.files import write_bytes
from refgraph.onnx.tensors import serialize_value

_SUFFIXES = (".npz", ".npy", ".json", ".safetensors", ".pb")


def check_format(path: Path, types: Mapping[str, Value | None]) -> None:
    """Refuses what the types alone rule out, so that no run is wasted."""
    suffix = _suffix(path)
    if suffix not in _SUFFIXES:
        raise InputError(f"cannot write {path}: the name has to end in {', '.join(_SUFFIXES)}")
    if suffix in (".npy", ".pb") and len(types) != 1:
        raise InputError(
            f"cannot write {path}: it holds one value, and the results are {list(types)}; use .npz"
        )
    for name, declared in types.items():
        if not _holds(suffix, declared):
            raise InputError(
                f"cannot write {path}: {suffix} cannot hold {name!r}, which is {declared}; use .npz"
            )


def write_results(
    path: Path, results: Mapping[str, Any], types: Mapping[str, Value | None]
) -> None:
    check_format(path, types)
    try:
        data = _encoded(_suffix(path), results, types)
    except InputError as error:
        raise error.at(f"cannot write {path}") from None
    write_bytes(path, data)


def _suffix(path: Path) -> str:
    return path.suffix.lower() or ".npz"


def _holds(suffix: str, declared: Value | None) -> bool:
    if isinstance(declared, Opt | Seq | Map):
        keys = not isinstance(declared, Map) or _holds(suffix, declared.keys)
        return suffix != ".npy" and keys and _holds(suffix, declared.element)
    if not isinstance(declared, Tensor | Buffer):
        return True
    if suffix == ".safetensors":
        return declared.dtype in SAFETENSORS_DTYPES.values()
    return suffix != ".json" or declared.dtype.kind != "c"


def _encoded(suffix: str, results: Mapping[str, Any], types: Mapping[str, Value | None]) -> bytes:
    if suffix == ".json":
        lists = {name: _json(name, x, types[name]) for name, x in results.items()}
        return json.dumps(lists, allow_nan=False).encode() + b"\n"
    if suffix == ".pb":
        ((name, value),) = results.items()
        return serialize_value(name, value, types[name])
    for name, x in results.items():
        if isinstance(types[name], Opt) and isinstance(x, list) and not x:
            raise InputError(f"the empty sequence in {name!r} would read as no value; use .json")
    arrays = npz.flattened(results)
    if suffix == ".safetensors":
        return _safetensors(arrays)
    for name, x in arrays.items():
        if "\0" in name or (x.dtype == dtypes.STRING and any(s.endswith("\0") for s in x.flat)):
            raise InputError(f"NumPy's files would drop a NUL character of {name!r}; use .json")
    return npz.one_to_bytes(*arrays.values()) if suffix == ".npy" else npz.to_bytes(arrays)


def _json(name: str, x: Any, declared: Value | None) -> Any:
    if isinstance(declared, Opt):
        return None if x is None else _json(name, x, declared.element)
    if isinstance(declared, Seq):
        return [_json(name, item, declared.element) for item in x]
    if isinstance(declared, Map):
        maps = Map.of(x, declared)
        rows = (
            _json(name, np.atleast_2d(maps.element.array), None)
            if x
            else [[]] * isinstance(x, dict)
        )
        objects = [dict(zip(maps.keys.array.tolist(), row, strict=True)) for row in rows]
        return objects if declared.is_sequence else objects[0]
    if not x.size and np.shape(conversion.from_json(name, x.tolist(), declared)) != x.shape:
        raise InputError(f"lists cannot show that {name!r} has the shape {x.shape}; use .npz")
    if not dtypes.is_float(x.dtype):
        return x.tolist()
    with np.errstate(invalid="ignore"):
        numbers = x.astype(np.float64).ravel().tolist()
    items = [number if math.isfinite(number) else str(number) for number in numbers]
    return np.array(items, object).reshape(x.shape).tolist()


def _safetensors(arrays: Mapping[str, Array]) -> bytes:
    try:
        from safetensors import SafetensorError
        from safetensors.numpy import save
    except ImportError:
        raise InputError("safetensors needs `pip install 'refgraph[hub]'`") from None
    if "__metadata__" in arrays:
        raise InputError("safetensors keeps the name '__metadata__' for itself; use .npz")
    try:
        return save({name: np.asarray(x, order="C") for name, x in arrays.items()})
    except SafetensorError as error:  # an older release lacks some dtypes
        raise InputError(f"{error}; use .npz") from None
