"""Named values in `.npz` files.

The format lacks some of our values. A narrow dtype is stored as raw bytes, the items of a sequence
as `name.0`, `name.1` and so on, and an empty optional not at all. `datafiles.py` undoes this.
"""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array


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


def read(path: Path) -> dict[str, Array]:
    with _reading(path), zipfile.ZipFile(path) as archive:
        # A Mac's archiver adds folders and notes of its own.
        names = (name for name in archive.namelist() if not name.startswith("__MACOSX/"))
        return {name.removesuffix(".npy"): _array(archive.open(name)) for name in names}


def read_one(path: Path) -> Array:
    """From an `.npy` file."""
    with _reading(path), open(path, "rb") as file:
        return _array(file)


def _array(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except zipfile.BadZipFile:
        raise InputError(f"{path} is not an .npz file, or is cut short") from None
    except MemoryError:
        raise InputError(f"{path} declares an array that is too large to read") from None
    except (ValueError, EOFError, zlib.error, RuntimeError, SyntaxError, TokenError) as error:
        pickled = "allow_pickle" in str(error)
        reason = "it holds pickled objects; save strings with dtype=str" if pickled else error
        raise InputError(f"cannot read {path}: {reason}") from None


def _is_native(x: Array) -> bool:
    return x.dtype.type.__module__ == "numpy" and x.dtype != dtypes.STRING
