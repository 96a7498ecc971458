"""Making names that are not taken yet."""

from collections import Counter
from collections.abc import Iterable

from refgraph.ir.graphs import Region


class Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._tries: Counter[str] = Counter()

    @staticmethod
    def beside(region: Region) -> "Names":
        """Names that clash with none in the region, at any depth."""
        return Names(name for scope in region.walk_regions() for name in scope.names)

    def fresh(self, hint: str) -> str:
        name = hint
        while not name or name in self._taken:
            self._tries[hint] += 1
            name = f"{hint}_{self._tries[hint]}"
        self._taken.add(name)
        return name


def trimmed(inputs: list[str]) -> tuple[str, ...]:
    """Omitting a node's last inputs and naming them "" mean the same."""
    while inputs and not inputs[-1]:
        inputs.pop()
    return tuple(inputs)
