"""Which nodes have been judged, on any input, and why the others have not."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from refgraph.check.report import Unjudged
from refgraph.ir.graphs import Node
from refgraph.oracle import Doubt, Judgement, OpenQuestion


class Standing(IntEnum):
    """Of what several inputs say about one node, the greatest counts."""

    UNREACHED = auto()
    OPEN = auto()
    """A gross error in it might have passed."""
    EXCUSED = auto()
    """It has passed all that can be checked, though not as a node on its own operands."""
    JUDGED = auto()
    SUSPECT = auto()
    """It was wrong, which could be neither shown again nor explained."""


class Place(NamedTuple):
    """Where a graph lies in the model."""

    around: tuple[Node, ...] = ()
    """The calls, branches and loops around it, outermost first."""
    bodies: tuple[str, ...] = ()
    """Which body of each it is in."""
    is_forced: bool = False
    """It is a branch that the input did not take."""

    def inside(self, node: Node, body: str, *, forced: bool = False) -> "Place":
        return Place((*self.around, node), (*self.bodies, body), self.is_forced or forced)


TOP = Place()
NOT_TAKEN = "no input reached it"


@dataclass
class Coverage:
    questions: dict[OpenQuestion, None] = field(default_factory=dict)
    blurred: str = ""
    """Names a stretch that the system may fuse, and whose result then cannot be judged."""
    _nodes: dict[object, tuple[Standing, Unjudged]] = field(default_factory=dict)

    def note(self, place: Place, node: Node, standing: Standing, reason: str = "") -> None:
        if place.is_forced and standing is Standing.OPEN:
            standing, reason = Standing.UNREACHED, NOT_TAKEN
        # Each verification copies a function's nodes, so they are not known by identity.
        key = tuple(one.outputs for one in (*place.around, node)), place.bodies
        if key not in self._nodes or standing > self._nodes[key][0]:
            inside = tuple(map(str, place.around))
            self._nodes[key] = standing, Unjudged(node.name, node.op, node.outputs, inside, reason)

    def take(self, place: Place, nodes: Sequence[Node], judgement: Judgement | None) -> None:
        """For a judgement other than a violation. There is none if values were missing."""
        if judgement is None:
            standing, reason = Standing.OPEN, "its values were not shown"
        elif judgement.verdict == "conforms" or judgement.doubt is Doubt.UNORDERED:
            standing, reason = Standing.JUDGED, ""
            self.questions.update(
                dict.fromkeys(() if place.is_forced else judgement.open_questions)
            )
        elif judgement.doubt is Doubt.RANDOM:
            standing, reason = Standing.EXCUSED, "it is random; its shape and range are right"
        else:
            standing, reason = Standing.OPEN, judgement.reason
        for node in nodes:
            self.note(place, node, standing, reason)

    def having(self, *standings: Standing) -> list[Unjudged]:
        return [node for standing, node in self._nodes.values() if standing in standings]

    @property
    def judged(self) -> int:
        return len(self.having(Standing.JUDGED))

    @property
    def total(self) -> int:
        return len(self._nodes) - len(self.having(Standing.UNREACHED))

    @property
    def unjudged(self) -> tuple[Unjudged, ...]:
        """Those that matter most come first."""
        order = Standing.SUSPECT, Standing.OPEN, Standing.EXCUSED, Standing.UNREACHED
        return tuple(node for standing in order for node in self.having(standing))
