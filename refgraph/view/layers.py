"""The arrangement of one group's members: in which row each stands, and in which order.

This is Sugiyama's method. Break the cycles, give each member a row, order each row so that few
wires cross, and pick the links to keep vertical. None of it depends on sizes, so a group's
arrangement is the same whichever of its members are open, and the reader keeps their bearings.

Members stand in even rows. A wire runs from one member to several through a *lane*: a vertical
line from an odd row, where its label goes, to an odd row. So every link joins adjacent rows.
"""

import math
import random
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple, TypeAlias

_SWEEPS = 3


class Wire(NamedTuple):
    source: int
    targets: Sequence[int]
    weight: float
    """How much it matters that it points down and runs straight."""


@dataclass(eq=False)
class _Item:
    """A member, or a wire's lane."""

    first: int
    last: int
    above: defaultdict[int, list["_Item"]] = field(default_factory=lambda: defaultdict(list))
    """For each of its rows, what it is linked to in the row before."""
    below: defaultdict[int, list["_Item"]] = field(default_factory=lambda: defaultdict(list))
    weight: float = 0


_Rows: TypeAlias = list[list[_Item]]


class Arrangement(NamedTuple):
    """Items are numbered with the members first, and then the wires' lanes."""

    spans: list[tuple[int, int]]
    """Each item's first and last row."""
    columns: list[list[int]]
    """Items that stand one below the other. The columns are listed from left to right."""


def arrange(
    count: int, entries: int, exits: int, wires: Sequence[Wire], starts: int
) -> Arrangement:
    """Of the `count` members, the last `entries + exits` are the points where wires cross the
    group's frame. They keep their order, in the first row and in the last."""
    inner = count - entries - exits
    ranks = _ranks(inner, wires)
    last = max(ranks, default=0) + 2
    items = [
        _Item(2 * r, 2 * r) for r in (*(r + 1 for r in ranks), *[0] * entries, *[last] * exits)
    ]
    for wire in wires:
        source, targets = items[wire.source], [items[target] for target in wire.targets]
        ends = [source.first + 1, *(target.first - 1 for target in targets)]
        items.append(lane := _Item(min(ends), max(ends), weight=wire.weight))
        for upper, lower, row in [(source, lane, ends[0]), *((lane, t, t.first) for t in targets)]:
            upper.below[row - 1].append(lower)
            lower.above[row].append(upper)
    rows: _Rows = [[] for _ in range(2 * last + 1)]
    for item in items:
        for row in range(item.first, item.last + 1):
            rows[row].append(item)
    number = {item: index for index, item in enumerate(items)}
    columns = [[number[item] for item in column] for column in _columns(_untangled(rows, starts))]
    return Arrangement([(item.first, item.last) for item in items], columns)


# Rows.


def _ranks(count: int, wires: Sequence[Wire]) -> list[int]:
    links = [(w.source, t, w.weight) for w in wires for t in w.targets if max(w.source, t) < count]
    order = _downhill(count, links)
    place = {member: index for index, member in enumerate(order)}
    later: list[list[int]] = [[] for _ in order]
    for source, target, _ in links:
        upper, lower = sorted((source, target), key=place.__getitem__)
        later[upper].append(lower)
    ranks = [0] * count
    for member in order:
        for lower in later[member]:
            ranks[lower] = max(ranks[lower], ranks[member] + 1)
    # A member moves down to its first reader, unless that lengthens more wires than it shortens.
    shared = {t for wire in wires if len(wire.targets) > 1 for t in wire.targets}
    pull = Counter(wire.source for wire in wires)
    pull.subtract(target for wire in wires for target in wire.targets)
    for member in reversed(order):
        if later[member] and pull[member] + (member in shared) >= 0:
            ranks[member] = min(ranks[lower] for lower in later[member]) - 1
    used = {rank: index for index, rank in enumerate(sorted(set(ranks)))}
    return [used[rank] for rank in ranks]


def _downhill(count: int, links: Sequence[tuple[int, int, float]]) -> list[int]:
    """An order in which few links point back. Groups can form cycles, though nodes cannot."""
    ins: list[dict[int, float]] = [defaultdict(float) for _ in range(count)]
    outs: list[dict[int, float]] = [defaultdict(float) for _ in range(count)]
    for source, target, weight in links:
        outs[source][target] += weight
        ins[target][source] += weight
    left, front, back = dict.fromkeys(range(count)), list[int](), list[int]()
    while left:
        if (member := next((m for m in left if not ins[m]), None)) is not None:
            front.append(member)
        elif (member := next((m for m in left if not outs[m]), None)) is not None:
            back.append(member)
        else:
            member = min(left, key=lambda m: sum(ins[m].values()) / sum(outs[m].values()))
            front.append(member)
        del left[member]
        for target in outs[member]:
            del ins[target][member]
        for source in ins[member]:
            del outs[source][member]
    return front + back[::-1]


# The order within each row.


def _untangled(rows: _Rows, starts: int) -> _Rows:
    """The best order that sweeping up and down finds, from so many starts."""
    best, fewest, chance = rows, math.inf, random.Random(0)
    for sweep in range(starts * _SWEEPS):
        if sweep and not sweep % _SWEEPS:
            rows = [rows[0], *(chance.sample(row, len(row)) for row in rows[1:-1]), rows[-1]]
        rows = _swept(rows, down=sweep % 2 == 0)
        if (crossings := sum(_crossings(rows, row) for row in range(1, len(rows)))) < fewest:
            best, fewest = rows, crossings
        if not fewest:
            break
    return best


def _swept(rows: _Rows, down: bool) -> _Rows:
    """Sorts each row by where its items' neighbours stand in the row that was sorted before."""
    rows = list(rows)
    for row in range(1, len(rows) - 1)[:: 1 if down else -1]:
        place = {item: at for at, item in enumerate(rows[row - 1 if down else row + 1])}
        keys: dict[_Item, float] = {}
        for item in rows[row]:
            if item in place:  # a lane follows itself alone, and so no two lanes cross
                keys[item] = place[item]
            elif near := (item.above if down else item.below).get(row):
                keys[item] = sum(place[other] for other in near) / len(near)
        moved = iter(sorted(keys, key=keys.__getitem__))
        rows[row] = [next(moved) if item in keys else item for item in rows[row]]
    return rows


def _links(rows: _Rows, row: int) -> list[tuple[int, int]]:
    """The positions that the links into a row join, above and below."""
    place = {item: at for at, item in enumerate(rows[row - 1])}
    links = [(place[item], at) for at, item in enumerate(rows[row]) if item in place]
    fed = ((at, item) for at, item in enumerate(rows[row]) if row in item.above)
    return links + [(place[upper], at) for at, item in fed for upper in item.above[row]]


def _crossings(rows: _Rows, row: int) -> int:
    seen: list[int] = []
    crossings = 0
    for _, lower in sorted(_links(rows, row)):
        crossings += len(seen) - bisect_right(seen, lower)
        insort(seen, lower)
    return crossings


# Straight lines.


def _columns(rows: _Rows) -> list[list[_Item]]:
    head = {item: item for item in rows[0]}
    for row in range(1, len(rows)):
        head |= {lower: head[upper] for upper, lower in _vertical(rows, row)}
        head |= {item: item for item in rows[row] if item not in head}
    columns = defaultdict(list)
    for item, first in head.items():
        columns[first].append(item)
    order = TopologicalSorter[_Item](dict.fromkeys(columns, ()))
    for items in rows:
        for left, right in pairwise(items):
            order.add(head[right], head[left])
    return [columns[first] for first in order.static_order()]


def _vertical(rows: _Rows, row: int) -> list[tuple[_Item, _Item]]:
    """The vertical links into a row: lanes, then the heaviest that neither meet nor cross."""
    above, below = rows[row - 1], rows[row]
    kept, others = list[tuple[int, int]](), list[tuple[int, int]]()
    for upper, lower in _links(rows, row):
        (kept if above[upper] is below[lower] else others).append((upper, lower))

    def urgency(link: tuple[int, int]) -> tuple[float, float]:
        upper, lower = link
        lowers, uppers = [v for u, v in others if u == upper], [u for u, v in others if v == lower]
        off_centre = abs(lower - fmean(lowers)) + abs(upper - fmean(uppers))
        return -max(above[upper].weight, below[lower].weight), off_centre

    for upper, lower in sorted(others, key=urgency):
        at = bisect_right(kept, (upper, lower))
        clear = all(u < upper and v < lower for u, v in kept[max(at - 1, 0) : at])
        if clear and all(upper < u and lower < v for u, v in kept[at : at + 1]):
            kept.insert(at, (upper, lower))
    return [(above[upper], below[lower]) for upper, lower in kept]
