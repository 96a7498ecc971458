"""Named values in `.npz` files.

The format lacks some of our values. A narrow dtype is stored as raw bytes, the items of a sequence
as `name.0`, `name.1` and so on, an empty optional not at all, and a map or a sequence of maps as
`name.keys` and `name.values`. `files.py` undoes this.
"""

import io
import zipfile
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Map, holds_maps


def is_lossless(values: Mapping[str, Any]) -> bool:
    """Whether plain `np.load` would give these values back."""
    return all(isinstance(x, np.ndarray) and _is_native(x) for x in values.values())


def flattened(values: Mapping[str, Any]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, value in values.items():
        if holds_maps(value):
            if taken := [x for x in (f"{name}.keys", f"{name}.values") if x in values]:
                raise InputError(f"{taken[0]!r} would read as a part of {name!r}; use .json")
            maps = Map.of(value)
            arrays |= {f"{name}.keys": maps.keys.array, f"{name}.values": maps.element.array}
        elif isinstance(value, list):
            if taken := [f"{name}.{i}" for i in range(len(value) + 1) if f"{name}.{i}" in values]:
                raise InputError(f"{taken[0]!r} would read as an item of {name!r}; use .json")
            arrays.update((f"{name}.{i}", item) for i, item in enumerate(value))
        elif value is not None:
            arrays[name] = value
    return arrays


def to_bytes(values: Mapping[str, Any]) -> bytes:
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:  # np.savez would refuse a value named "file"
        for name, x in flattened(values).items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                _write(member, x)
    return data.getvalue()


def one_to_bytes(x: Array) -> bytes:
    """As an `.npy` file."""
    _write(data := io.BytesIO(), x)
    return data.getvalue()


def _write(file: IO[bytes], x: Array) -> None:
    if not _is_native(x):
        x = x.astype(str) if x.dtype == dtypes.STRING else x.view(f"V{x.itemsize}")
    np.lib.format.write_array(file, x, allow_pickle=False)


def read(path: Path, wanted: Container[str] = ()) -> dict[str, Array]:
    """A name may have slashes. `wanted` tells such a name from a file in a zipped folder."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        # A Mac's archiver adds folders and notes of its own.
        members = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        arrays = {}
        for member in members:
            name = member.removesuffix(".npy")
            if name not in wanted and (name == member or name.rpartition("/")[2] in wanted):
                raise ValueError(
                    f"it is a zipped folder or other archive, with {member!r} in it; unpack it,"
                    " and give the folder"
                )
            if name in arrays:
                raise ValueError(f"it holds {name!r} twice")
            arrays[name] = _array(archive.open(member))
        return arrays


def read_one(path: Path) -> Array:
    """From an `.npy` file."""
    with _reading(path), open(path, "rb") as file:
        return _array(file)


def read_stream(file: IO[bytes], place: str) -> Array:
    """From the contents of an `.npy` file. `place` is what a message calls them."""
    with _reading(place):
        return _array(file)


def _array(file: IO[bytes]) -> Array:
    return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def _reading(path: Path | str) -> Iterator[None]:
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
