"""How often an optimiser changes the graphs that it is given. One that never does is not tested."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from refgraph.ir.graphs import Program, Region


@dataclass
class Tally:
    """What is noted in a row for one `example` counts as one graph."""

    example: Callable[[], object] | None = object
    """None if single runs are not counted."""
    graphs: int = 0
    changed: int = 0
    _last: object = None
    _last_changed: bool = False

    def add(self, is_changed: bool) -> None:
        assert self.example
        if (current := self.example()) is not self._last:
            self.graphs, self._last, self._last_changed = self.graphs + 1, current, False
        self.changed += is_changed and not self._last_changed
        self._last_changed |= is_changed

    def __str__(self) -> str:
        return f"the optimiser changed {self.changed:,} of {self.graphs:,} graphs"


NEVER = (
    "so none of its rewrites was tested. Narrow `operators` to those that it rewrites,"
    " or try more graphs"
)

_TALLIES: list[Tally] = []


@contextmanager
def counted(example: Callable[[], object] | None = object) -> Iterator[Tally]:
    _TALLIES.append(tally := Tally(example))
    try:
        yield tally
    finally:
        _TALLIES.pop()


def note(before: Program, after: Program) -> None:
    """Tells whoever is counting of one run of an optimiser."""
    if _TALLIES and _TALLIES[-1].example:
        _TALLIES[-1].add(differ(before, after))


def add(tally: Tally) -> None:
    """The same for runs that have been counted already."""
    if _TALLIES:
        _TALLIES[-1].graphs += tally.graphs
        _TALLIES[-1].changed += tally.changed


def differ(before: Program, after: Program) -> bool:
    """In more than their names, their declared types and the order of their nodes."""
    numbers: dict[Hashable, int] = {}
    a, b = ([_outline(body, {}, numbers) for body in x.bodies] for x in (before, after))
    return a[0] != b[0] or Counter(a) != Counter(b)


def _outline(region: Region, outer: Mapping[str, int], numbers: dict[Hashable, int]) -> Hashable:
    """Values that are computed alike get one number, in any region that shares `numbers`."""

    def number(*key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    def plain(x: Any) -> Hashable:
        if isinstance(x, Region):
            return _outline(x, {**known, "": known[""] + 1}, numbers)
        if isinstance(x, np.ndarray):
            return x.dtype, x.shape, repr(x.tolist()) if x.dtype == object else hash(x.tobytes())
        return repr(x)

    known = {"": 0, **outer}  # the name of no value holds the depth
    known |= {name: number(plain(x)) for name, x in region.constants.items()}
    known |= {port.name: number("input", known[""], i) for i, port in enumerate(region.inputs)}
    nodes = []
    for node in region.nodes:
        attributes = frozenset((key, plain(x)) for key, x in node.attributes.items())
        inputs = tuple(known.get(name) if name else None for name in node.inputs)
        nodes.append(own := number(node.callee, attributes, inputs))
        known |= {name: number(own, i) for i, name in enumerate(node.outputs) if name}
    return tuple(sorted(nodes)), tuple(known.get(port.name) for port in region.outputs)
