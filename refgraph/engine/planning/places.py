"""The plans that start at one position of a block, and how a run finds the one that it fits."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from refgraph.engine.planning.cache import Recent
from refgraph.engine.planning.lowering import Executable
from refgraph.engine.planning.patterns import History, Pattern
from refgraph.engine.planning.plan import Segment
from refgraph.engine.planning.specialisation import Fixed, signature
from refgraph.engine.planning.tracer import Locals
from refgraph.semantics.link import Block

MOST_PLANS, LEAST_PLANS, NODES_KEPT = 64, 8, 40_000
"""Of each kind, for each place. A plan or a binding takes up to a kilobyte for each node."""


class Plan(NamedTuple):
    segment: Segment
    executable: Executable | None = None
    """If the segment has open sizes: its binding to one `solution` of them."""
    solution: Sequence[int] = ()


@dataclass(eq=False)
class _Open:
    pattern: Pattern
    latest: Plan

    def bound(self, solution: Sequence[int]) -> Plan:
        segment, executable, before = plan = self.latest
        if executable and solution != before:
            self.latest = plan = Plan(segment, executable.resized(solution), solution)
        return plan


class Place:
    """It takes no lock: each change replaces a whole attribute or entry."""

    def __init__(self, block: Block, start: int) -> None:
        self._block, self.start = block, start
        self.history, self.opens = History(), True
        self._capacity = min(max(NODES_KEPT // (block.size or 1), LEAST_PLANS), MOST_PLANS)
        self._open: list[_Open] = []
        """The oldest first."""
        self._reach: tuple[int, tuple[str, ...]] = -1, ()
        """The furthest that a plan from here has gone, and the names that are read up to there."""
        self._closed: Recent[Plan] = Recent(self._capacity)
        """The plans that have no open size."""
        self._bindings: Recent[Plan] = Recent(self._capacity)
        """Those of the open plans, for sizes that have been met twice."""
        self._met: Recent[bool] = Recent(MOST_PLANS)

    def find(self, scope: Locals, may_be_open: bool) -> Plan | None:
        """A plan that these values fit. An open one is bound to their sizes."""
        stop, names = self._reach
        key = _key(names, scope)
        plan = self._closed.find(key) if self._closed else None
        if plan or not may_be_open or not self._open:
            return plan
        key = key, _weights(names, scope)
        if plan := self._bindings.find(key):
            return plan
        for one in self._open:
            solution = one.pattern.solve(scope)
            if solution is not None:
                plan = one.bound(solution)
                # Most sizes of a growing cache never return, and keeping their bindings would
                # have each new one take fresh memory.
                if not self._met.find(hashed := hash(key)):
                    self._met.put(hashed, True)
                elif plan.segment.stop <= stop:
                    self._bindings.put(key, plan)
                return plan
        return None

    def keep(self, segment: Segment, scope: Locals) -> Plan:
        return self._closed.put(_key(self._names(segment, scope), scope), Plan(segment))

    def keep_open(self, pattern: Pattern, plan: Plan, scope: Locals) -> Plan:
        self._names(plan.segment, scope)
        self._open = [*self._open, _Open(pattern, plan)][-self._capacity :]
        return plan

    def _names(self, segment: Segment, scope: Locals) -> tuple[str, ...]:
        """All that it reads, and perhaps more."""
        stop, names = self._reach
        if segment.stop > stop:
            stretch = range(self.start, segment.stop + 1)
            read = dict.fromkeys(name for at in stretch for name in reads(self._block, at))
            names = tuple(name for name in read if name in scope)
            self._reach = segment.stop, names
        return names


def _key(names: Sequence[str], scope: Locals) -> Hashable:
    """A longer reach only adds names, so two keys of one length are about the same ones."""
    return tuple([signature(scope.get(name)) for name in names])


def _weights(names: Sequence[str], scope: Locals) -> Hashable:
    return tuple([x for name in names if type(x := scope.get(name)) is Fixed])


def reads(block: Block, position: int) -> Sequence[str]:
    """What the node there reads. After the last node come the block's outputs."""
    if position < len(block.steps):
        return block.steps[position].reads
    return [port.name for port in block.region.outputs]
