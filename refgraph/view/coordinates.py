"""Coordinates for what is visible, from each group's arrangement and its members' sizes.

`assets/coordinates.js` does the same after each click, and a test holds the two to the same
numbers.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from refgraph.view.scenes import Scene

_HEADER, _MARGIN, _APART, _LABEL, _ROUNDS = 22, 16, 18, 12, 12


@dataclass(eq=False)
class Item:
    """A box, a point on the frame, or a lane. `x` is its middle and `y` its top."""

    first: int
    last: int
    width: float = 0
    height: float = 0
    x: float = 0
    y: float = 0
    column: int = 0
    box: Any = None
    frame: "Frame | None" = None
    """The contents of an open group."""
    wire: Any = None
    label_row: int | None = None
    links: list["Link"] = field(default_factory=list)
    """A lane's: to its source, then to each target."""


class Link(NamedTuple):
    """Where a lane meets one of its wire's ends."""

    lane: Item
    end: Item
    leaves: bool
    offset: float
    """From the end's middle."""


@dataclass
class Frame:
    """Its origin is the middle of its top edge."""

    width: float
    height: float
    items: list[Item]
    rows: list[tuple[float, float]]
    ports: dict[tuple[int, bool], float] = field(default_factory=dict)
    """Where each outer wire crosses the frame, by its number and whether it leaves."""


def place(scene: Scene, group: Any, open: Set[str]) -> Frame:
    plan = group["plan"]
    items = [Item(first, last) for first, last in plan["spans"]]
    for item, index in zip(items, group["children"], strict=False):
        box = item.box = scene["boxes"][index]
        frame = item.frame = place(scene, box, open) if box["key"] in open else None
        item.width, item.height = (frame.width, frame.height) if frame else box["size"]
    links = []
    for index, wire in enumerate(plan["wires"]):
        lane, source = items[index - len(plan["wires"])], items[wire["source"]]
        # What leaves an open group has been labelled inside it.
        labelled = wire["label"] and source.box and not source.frame
        lane.wire, lane.label_row = wire, source.first + 1 if labelled else None
        for end in (source, *(items[target] for target in wire["targets"])):
            offset = end.frame.ports[index, end is source] if end.frame else 0
            lane.links.append(Link(lane, end, end is source, offset))
        links += lane.links
    width = _across([[items[at] for at in column] for column in plan["columns"]], links, group)
    rows = _down(items, links)
    frame = Frame(width, rows[-1][1], items, rows)
    crossing = [(at, False) for at in plan["entries"]] + [(at, True) for at in plan["exits"]]
    frame.ports = {key: items[len(group["children"]) + at].x for at, key in enumerate(crossing)}
    return frame


def _across(columns: Sequence[Sequence[Item]], links: Sequence[Link], group: Any) -> float:
    """Sets each `x`, and gives the frame's width."""
    offsets = {(link.lane, link.end): link.offset for link in links}
    for index, column in enumerate(columns):
        for item in column:
            item.column = index
        for upper, lower in pairwise(column):
            lower.x = upper.x + offsets.get((lower, upper), 0) - offsets.get((upper, lower), 0)
    # For each column, other columns and distances: the least from those beside it, and the one
    # at which each link would be straight.
    lefts, rights, pulls = ([list[tuple[int, float]]() for _ in columns] for _ in range(3))
    edges: dict[int, tuple[int, float]] = {}
    for item, row, half in _cells(columns):
        if row in edges:
            other, edge = edges[row]
            lefts[item.column].append((other, distance := edge + _APART + half - item.x))
            rights[other].append((item.column, distance))
        edges[row] = item.column, item.x + half
    for lane, end, _, offset in links:
        if lane.column != end.column:
            pulls[lane.column].append((end.column, end.x + offset - lane.x))
            pulls[end.column].append((lane.column, lane.x - offset - end.x))
    xs = _settled(lefts, rights, pulls)
    cells = [(item.x + xs[item.column], row, half + _MARGIN) for item, row, half in _cells(columns)]
    # Wires come in to the right of the frame's title.
    left = min((x - (half if row else group["header"]) for x, row, half in cells), default=0)
    right = max((x + half for x, _, half in cells), default=0)
    for item in (item for column in columns for item in column):
        item.x += xs[item.column] - (left + right) / 2
    return float(max(right - left, group["header"]))


def _cells(columns: Sequence[Sequence[Item]]) -> Iterator[tuple[Item, int, float]]:
    """Each item in each of its rows, from left to right, with half of its width there."""
    for item in (item for column in columns for item in column):
        for row in range(item.first, item.last + 1):
            yield item, row, (item.wire["width"] if row == item.label_row else item.width) / 2


def _settled(*bonds: Sequence[Sequence[tuple[int, float]]]) -> list[float]:
    """Starts midway between packed left and packed right, then lets columns follow their links."""
    lefts, rights, pulls = bonds
    order = list(range(len(lefts)))
    low, high = [0.0 for _ in order], [0.0 for _ in order]
    for at in order:
        low[at] = max((low[other] + gap for other, gap in lefts[at]), default=0)
    for at in reversed(order):
        high[at] = min((high[other] - gap for other, gap in rights[at]), default=0)
    xs = [(a + b) / 2 for a, b in zip(low, high, strict=True)]
    for at in (order + order[::-1]) * _ROUNDS:
        if pulls[at]:
            x = sum(xs[other] + gap for other, gap in pulls[at]) / len(pulls[at])
            x = max([x, *(xs[other] + gap for other, gap in lefts[at])])
            xs[at] = min([x, *(xs[other] - gap for other, gap in rights[at])])
    return xs


def _down(items: Sequence[Item], links: Sequence[Link]) -> list[tuple[float, float]]:
    """Sets each `y`, and gives each row's top and bottom. A link that goes far gets more room."""
    count = max((item.last for item in items if item.box), default=0) + 3
    heights, gaps = [0.0] * count, [0.0] * count
    for item in items:
        row = item.label_row or item.first
        heights[row] = max(heights[row], _LABEL if item.label_row else item.height)
    for link in links:
        row, across = link.end.first + link.leaves, abs(link.lane.x - _contact(link))
        gaps[row] = max(gaps[row], (7 if link.leaves else 11) + min(across / 4, 18 + across / 24))
    gaps[-1] = max(gaps[-1], _MARGIN - gaps[-2])
    rows = [(0.0, float(_HEADER))]
    for height, gap in zip(heights[1:], gaps[1:], strict=True):
        rows.append((rows[-1][1] + gap, rows[-1][1] + gap + height))
    for item in items:
        item.y = rows[item.label_row or item.first][0]
    return rows


def _contact(link: Link) -> float:
    """A closed box is met nearer to the side that the lane is on."""
    lane, end, _, offset = link
    across, reach = lane.x - end.x, end.width / 2 - 8
    closed = end.box and not end.frame
    return end.x + (across * reach / (abs(across) + reach) if closed else offset)


def trace(lane: Item, rows: Sequence[tuple[float, float]]) -> tuple[str, str]:
    """A wire's line and its arrowheads, as SVG paths."""

    def bend(x0: float, y0: float, x1: float, y1: float, turn: float) -> str:
        return f"V{y0:.1f}C{x0:.1f} {turn:.1f} {x1:.1f} {turn:.1f} {x1:.1f} {y1:.1f}"

    source, start = lane.links[0].end, _contact(lane.links[0])
    below, (label, past) = rows[source.first][1], rows[source.first + 1]
    line, heads, reached = "", "", dict[bool, float]()
    for link in sorted(lane.links[1:], key=lambda link: abs(link.end.first - source.first)):
        target, finish, down = link.end, _contact(link), link.end.first > source.first
        above, arrival = rows[target.first - 1][1], target.y - 5 * bool(target.box)
        if down in reached:  # no stretch is drawn twice
            line += f"M{lane.x:.1f} {reached[down]:.1f}"
        else:
            end, turn = (label, (below + label) / 2) if down else (below, past + 6)
            line += f"M{start:.1f} {source.y + source.height:.1f}"
            line += bend(start, below, lane.x, end, turn)
        reached[down], turn = (above, (above + arrival) / 2) if down else (arrival, above - 8)
        line += bend(lane.x, reached[down], finish, arrival, turn) + f"V{target.y:.1f}"
        if target.box and not target.frame:
            heads += f"M{finish:.1f} {target.y - 1:.1f}l-3 -5h6z"
    return line, heads
