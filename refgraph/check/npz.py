"""Named values in `.npz` files.

The format lacks some of our values. A narrow dtype is stored as raw bytes, the items of a sequence
as `name.0`, `name.1` and so on, and an empty optional not at all; reading undoes this by the type.
"""

import io
import zipfile
import zlib
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value


def is_lossless(values: Mapping[str, Any]) -> bool:
    """Whether plain `np.load` would give these values back."""
    return all(isinstance(x, np.ndarray) and _is_native(x) for x in values.values())


def to_bytes(values: Mapping[str, Any]) -> bytes:
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if isinstance(value, list):
            arrays.update((f"{name}.{i}", item) for i, item in enumerate(value))
        elif value is not None:
            arrays[name] = value
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:  # np.savez would refuse a value named "file"
        for name, x in arrays.items():
            if not _is_native(x):
                x = x.astype(str) if x.dtype == dtypes.STRING else x.view(f"V{x.itemsize}")
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, x, allow_pickle=False)
    return data.getvalue()


def read(path: Path, types: Mapping[str, Value | None]) -> dict[str, Any]:
    """The file's values by name. Names that `types` lacks are passed on as they are."""
    arrays = _arrays(path)
    for name, declared in types.items():
        inner = declared.element if isinstance(declared, Opt) else declared
        if isinstance(inner, Seq) and name not in arrays:
            keys = list(takewhile(arrays.__contains__, (f"{name}.{i}" for i in count())))
            if keys or inner is declared:
                arrays[name] = [_retyped(arrays.pop(key), inner.element) for key in keys]
        elif isinstance(inner, Tensor | Buffer) and name in arrays:
            arrays[name] = _retyped(arrays[name], inner)
    return arrays


def _arrays(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile:
        problem = "is empty" if not path.stat().st_size else "is not an .npz file, or is cut short"
        raise InputError(f"{path} {problem}") from None
    except (ValueError, EOFError, zlib.error, RuntimeError) as error:
        pickled = "allow_pickle" in str(error)
        reason = "it holds pickled objects; save strings with dtype=str" if pickled else error
        raise InputError(f"cannot read {path}: {reason}") from None


def _is_native(x: Array) -> bool:
    return x.dtype.type.__module__ == "numpy" and x.dtype != dtypes.STRING


def _retyped(x: Array, declared: Tensor | Buffer) -> Array:
    raw = x.dtype.kind == "V" and x.itemsize == declared.dtype.itemsize
    return x.view(declared.dtype) if raw and declared.dtype.isbuiltin != 1 else x
