"""A bound on the work of verifying.

A region is checked once for each way in which it is used. Calls and loops that nest can double the
number of ways at each level, so without a bound a small program could take for ever.
"""

from collections.abc import Hashable

from refgraph.errors import LimitError

FREE_NODES = 20_000
PASSES = 200
"""Beyond the free ones, how often the nodes of inner regions may be checked on average."""


class Budget:
    def __init__(self) -> None:
        self._allowed, self._spent = FREE_NODES, 0
        self._seen: set[Hashable] = set()

    @property
    def is_tight(self) -> bool:
        return 2 * self._spent > self._allowed

    def spend(self, region: Hashable, nodes: int) -> None:
        """Accounts for one pass over a region."""
        if region not in self._seen:
            self._seen.add(region)
            self._allowed += PASSES * nodes
        self._spent += nodes
        if self._spent > self._allowed:
            raise LimitError(
                "nested calls or loops use their bodies with too many different types or attributes"
                f" to verify; the limit is {PASSES} passes over the program"
            )
