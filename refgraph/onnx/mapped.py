"""Weights that stay in the user's files: mapped for the reference, and named for a backend."""

import mmap
import weakref
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from refgraph.ir.dtypes import Array

MAPPED_FILE = 2**24
"""A smaller file is read. Each mapping keeps a descriptor, and a model may have a file a tensor."""

ALIGNED_FILE = 2**29
"""In a smaller file, a tensor at an odd address is read too, since NumPy is slower on those."""


class Place(NamedTuple):
    file: Path
    """Absolute, with its links resolved."""
    offset: int
    length: int

    def read(self) -> bytes:
        with open(self.file, "rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


class MappedFiles:
    """Those of one model. A mapping lasts as long as any array in it."""

    def __init__(self) -> None:
        self._views: dict[Path, memoryview] = {}

    def view(self, place: Place, alignment: int) -> bytes | memoryview:
        file, offset, length = place
        if file.stat().st_size < (ALIGNED_FILE if offset % alignment else MAPPED_FILE):
            return place.read()
        if file not in self._views:
            with open(file, "rb") as opened:
                mapping = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            self._views[file] = memoryview(mapping)
        return self._views[file][offset : offset + length]


_PLACES: dict[Hashable, Place] = {}


def remember(array: Array, place: Place) -> None:
    array.flags.writeable = False
    _PLACES[key := _key(array)] = place
    weakref.finalize(array, _PLACES.pop, key, None)


def place_of(array: Array) -> Place | None:
    """Where a weight, or a view of the whole of it, was read from."""
    return _PLACES.get(_key(array)) if _PLACES and array.flags.c_contiguous else None


def _key(array: Array) -> Hashable:
    return array.ctypes.data, array.size, array.dtype
