"""Packs storages into one block, so that those which are never alive together share bytes."""

from bisect import bisect
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from refgraph.engine.planning.strided_views import Storage
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import computed, key_of, typical, vary

ALIGNMENT = 64


def pack(uses: Sequence[Iterable[Storage]]) -> int:
    """Sets each storage's offset and gives the block's size. `uses` has an entry for each kernel,
    in order, with the storages that it reads or writes. Where sizes are open, so are these."""
    last = {storage: position for position, used in enumerate(uses) for storage in used}
    gaps = _Gaps()
    first: dict[Storage, int] = {}
    room = {storage: _padded(typical(storage.size)) for storage in last}
    for position, used in enumerate(uses):
        touched = dict.fromkeys(used)
        for storage in touched:
            if storage not in first:
                first[storage] = position
                storage.offset = gaps.take(room[storage])
        for storage in touched:
            if last[storage] == position:
                gaps.give(storage.offset, room[storage])
    return _stacked(first, last) if vary(storage.size for storage in last) else gaps.end


def _stacked(first: dict[Storage, int], last: dict[Storage, int]) -> int:
    """Keeps the order of the offsets, and rests each storage on those that are alive below it."""
    tops: list[Hashable] = [0] * (max(last.values()) + 1)
    ends: dict[Hashable, int] = {0: 0}

    def highest(keys: Iterable[Hashable]) -> int:
        return computed(_largest, *(ends[key] for key in dict.fromkeys(keys)))

    for storage in sorted(first, key=lambda storage: storage.offset):
        start, stop = first[storage], last[storage] + 1
        storage.offset = highest(tops[start:stop])
        end = storage.offset + computed(_padded, storage.size)
        ends[key_of(end)] = end
        tops[start:stop] = [key_of(end)] * (stop - start)
    return highest(tops)


def _largest(*ends: int) -> int:
    return max(ends)


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size]


def _padded(size: int) -> int:
    return -(-max(size, 1) // ALIGNMENT) * ALIGNMENT


class _Gaps:
    """The free stretches of a block that grows as needed."""

    def __init__(self) -> None:
        self.end = 0
        self._free: list[tuple[int, int]] = []
        """Starts and stops, in order."""

    def take(self, size: int) -> int:
        """From the smallest gap that is large enough, or else from the end."""
        fitting = [(b - a, i) for i, (a, b) in enumerate(self._free) if b - a >= size]
        if fitting:
            room, i = min(fitting)
            start, stop = self._free[i]
            self._free[i : i + 1] = [(start + size, stop)] if room > size else []
            return start
        at_end = self._free and self._free[-1][1] == self.end
        start = self._free.pop()[0] if at_end else self.end
        self.end = start + size
        return start

    def give(self, start: int, size: int) -> None:
        stop, i = start + size, bisect(self._free, (start, start))
        if i < len(self._free) and self._free[i][0] == stop:
            stop = self._free.pop(i)[1]
        if i and self._free[i - 1][1] == start:
            i -= 1
            start = self._free.pop(i)[0]
        self._free.insert(i, (start, stop))
