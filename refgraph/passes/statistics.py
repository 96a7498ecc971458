"""The report of one run of the optimiser: what each pass and pattern did in each round."""

import time
from collections import defaultdict
from typing import Any

from refgraph.errors import printable


class Statistics:
    def __init__(self, verbose: int) -> None:
        self._verbose = verbose
        self.iteration = self.changes = 0
        self._entries: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        self._since = time.perf_counter()

    @property
    def report(self) -> list[dict[str, Any]]:
        return list(self._entries.values())

    def entry(self, title: str) -> dict[str, Any]:
        entry = self._entries[title, self.iteration]
        if not entry:
            entry.update(pattern=title, iteration=self.iteration, instances=0)
            entry.update(added=0, removed=0, time_in=0.0)
        return entry

    def start_step(self) -> None:
        self._since = time.perf_counter()

    def record(self, title: str, instances: int = 1) -> dict[str, Any]:
        """Ends a step, and adds the time since it began to its entry."""
        entry = self.entry(title)
        entry["instances"] += instances
        entry["time_in"] += time.perf_counter() - self._since
        self.start_step()
        return entry

    def count(self, title: str, added: int = 0, removed: int = 0) -> None:
        """Records one change."""
        entry = self.record(title)
        entry["added"] += added
        entry["removed"] += removed
        self.changes += 1

    def say(self, level: int, text: str, verbose: int = 0) -> None:
        if max(self._verbose, verbose) >= level:
            print(f"[optimize] {printable(text)}")
