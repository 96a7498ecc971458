"""A small cache that forgets what was used longest ago."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """It takes no lock, so a fork cannot leave one held. Two threads may make the same entry."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Hashable, T] = {}

    def find(self, key: Hashable) -> T | None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            self._entries[key] = entry
        return entry

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        entry = self.find(key)
        return self.put(key, make()) if entry is None else entry

    def put(self, key: Hashable, entry: T) -> T:
        entries = self._entries
        if len(entries) >= self._capacity:
            for oldest in list(entries)[: len(entries) + 1 - self._capacity]:
                entries.pop(oldest, None)
        entries[key] = entry
        return entry

    def __len__(self) -> int:
        return len(self._entries)
