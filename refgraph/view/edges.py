"""The wires of each group, and with them its arrangement.

Values that go from the same member to the same members share a wire. A wire that ends at a group
goes on inside it from a point on the frame, so each group is arranged on its own.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from refgraph.view import layers
from refgraph.view.boxes import Box

Style: TypeAlias = Literal["data", "static", "chain"]

_WEIGHTS: dict[Style, float] = {"chain": 5, "data": 4, "static": 1}
_EFFORT, _MOST_STARTS = 12_000, 8


class Bundle(NamedTuple):
    """A wire. Its ends count the group's children, then its entries, then its exits."""

    source: int
    targets: tuple[int, ...]
    style: Style
    values: list[int]


@dataclass(frozen=True)
class GroupEdges:
    entries: Sequence[int]
    """From left to right, the wires of the group around this one that come in."""
    exits: Sequence[int]
    bundles: Sequence[Bundle]
    arrangement: layers.Arrangement


def edges_of(root: Box, style_of: Callable[[int], Style]) -> dict[Box, GroupEdges]:
    needs: dict[Box, list[int]] = {}
    makes: dict[Box, set[int]] = {}
    for box in reversed(list(root.walk())):
        makes[box] = set(box.makes).union(*(makes[child] for child in box.children))
        read = (*box.reads, *(id for child in box.children for id in needs[child]))
        needs[box] = [id for id in dict.fromkeys(read) if id not in makes[box]]
    # More starts save a few crossings, which is not worth minutes on a huge graph.
    starts = min(1 + _EFFORT // len(needs), _MOST_STARTS)
    found: dict[Box, GroupEdges] = {}
    arrange = cache(layers.arrange)  # the calls of one function are all wired alike

    def wire(group: Box, outer: Sequence[Bundle], entries: list[int], exits: list[int]) -> None:
        children = group.children
        offers = [*(makes[x] for x in children), *(outer[at].values for at in entries)]
        wants = [*(needs[x] for x in children), *[[]] * len(entries)]
        bundles = _bundles(offers, [*wants, *(outer[at].values for at in exits)], style_of)
        wires = tuple(layers.Wire(x.source, x.targets, _WEIGHTS[x.style]) for x in bundles)
        count = len(wants) + len(exits)
        arrangement = arrange(count, len(entries), len(exits), wires, starts)
        found[group] = GroupEdges(entries, exits, bundles, arrangement)
        lanes = [item - count for column in arrangement.columns for item in column if item >= count]
        for index, child in enumerate(children):
            if child.children:
                coming = [at for at in lanes if index in bundles[at].targets]
                wire(child, bundles, coming, [at for at in lanes if bundles[at].source == index])

    wire(root, [], [], [])
    return found


def _bundles(
    offers: Sequence[Collection[int]],
    wants: Sequence[list[int]],
    style_of: Callable[[int], Style],
) -> list[Bundle]:
    sources = {id: index for index, offered in enumerate(offers) for id in offered}
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for index, wanted in enumerate(wants):
        for id in wanted:
            if id in sources:  # a constant has no box
                readers[id].append(index)
    shared: defaultdict[tuple[int, tuple[int, ...], bool], list[int]] = defaultdict(list)
    for id, targets in readers.items():
        shared[sources[id], tuple(targets), style_of(id) == "chain"].append(id)
    return [
        Bundle(source, targets, max(map(style_of, ids), key=_WEIGHTS.__getitem__), ids)
        for (source, targets, _), ids in shared.items()
    ]
