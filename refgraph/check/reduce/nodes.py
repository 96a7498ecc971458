"""Making a failing case small: fewer nodes, then smaller shapes, then plainer values."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from refgraph.backends.worker import StartError
from refgraph.check import extract
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, System, reproduces
from refgraph.check.reduce.values import Stage
from refgraph.deadline import seconds_left
from refgraph.errors import RefgraphError, RefgraphWarning
from refgraph.ir.analysis import live_in, producers
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value

T = TypeVar("T")

CLEAR_RATIO = 4
"""A fault is not reduced to below this ratio, where it would look like a matter of opinion."""

SAME_SIZE = 1 / 100
GROSS_RATIO = 1e6
"""A fault with less than that share of another's ratio, which is capped at this, is another."""


@dataclass
class Reducer:
    """Judges quickly, so what it finds counts only once `confirm` has made it the best."""

    best: Counterexample
    system: System
    settings: Settings
    culprit: Node | None = None
    """If it is known, the fault has to stay at this node's results."""
    quick: bool = True
    keeps_size: bool = False
    """Whether a gross fault has to stay gross, and may not give way to a slight one beside it."""
    _first: float = field(init=False)
    out_of_time: bool = False
    _deadline: float = 0
    _trail: list[Counterexample] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._first = min(_ratio(self.best), GROSS_RATIO)

    @property
    def latest(self) -> Counterexample:
        return self._trail[-1] if self._trail else self.best

    def allow(self, seconds: float) -> None:
        """After this long, no more is tried."""
        seconds = min(seconds, seconds_left() / 2)  # what is found has yet to be confirmed
        self._deadline, self.out_of_time = time.monotonic() + seconds, False

    def cut_nodes(self) -> None:
        case = self.latest.case
        values: dict[str, Value] = {}
        nodes = case.computing

        def only(kept: list[Node]) -> Case:
            if not values.keys() >= set(live_in(kept)):
                # One run serves all later cuts, once there are few enough nodes to keep it all.
                likely = [name for node in nodes for name in node.reads] if len(nodes) < 200 else []
                values.clear()
                values.update(case.values([*live_in(kept), *likely], self.settings))
            return extract.subgraph(case, kept, values)

        def keep(kept: list[Node]) -> bool:
            nonlocal nodes
            if not producers(kept).keys() >= set(self._focus):
                return False
            if not self.attempt(lambda: extract.with_outputs(only(kept), self._focus)):
                return False
            nodes = kept
            return True

        cut_down(nodes, keep, lambda node: node.op)

    def follow(self, stages: Iterable[Stage]) -> bool:
        """Takes each stage's candidates for as long as one still fails. Says whether any did."""
        before = self.latest
        for candidates in stages:
            while not self.out_of_time and any(map(self.attempt, candidates(self.latest.case))):
                pass
        return self.latest is not before

    def confirm(self) -> bool:
        """Keeps the last case that stands up to a full confirmation. Says whether one did."""
        trail, self._trail = self._trail, []
        for found in reversed(trail):
            confirmed = found if found.symptom.kind else self._fails(found.case, quick=False)
            if confirmed:
                self.best = confirmed
                return True
        return False

    @property
    def _focus(self) -> Sequence[str]:
        return list(filter(None, self.culprit.outputs)) if self.culprit else ()

    def attempt(self, make: Callable[[], Case]) -> bool:
        """Moves on to the case if it still fails in the same way."""
        self.out_of_time = time.monotonic() > self._deadline
        if self.out_of_time:
            return False
        try:
            with warnings.catch_warnings(action="error", category=RefgraphWarning):
                case = make()
                size = len(case.computing)  # which verifies it, before the system sees it
            self.settings.progress(f"reducing: trying {size} nodes")
            if any(node.regions for node in case.program.walk()):
                case.run(self.settings)  # the change may have made a loop endless
            found = self._fails(case, quick=self.quick)
        except StartError:
            raise
        except (RefgraphError, RefgraphWarning):
            return False  # the change made the case invalid
        self._trail += [found] if found else []
        return found is not None

    def _fails(self, case: Case, *, quick: bool) -> Counterexample | None:
        found = reproduces(case, self.system, self.settings, focus=self._focus, quick=quick)
        if not found or found.symptom != self.best.symptom:
            return None
        least = max(
            min(_ratio(self.best) / 2, CLEAR_RATIO), self.keeps_size * SAME_SIZE * self._first
        )
        return found if _ratio(found) >= least else None


def cut_down(nodes: list[T], fails: Callable[[list[T]], bool], kind: Callable[[T], Any]) -> None:
    """Delta debugging on runs of neighbouring nodes, which keeps fusable patterns together."""

    def keep(kept: list[T]) -> bool:
        nonlocal nodes
        if is_better := 0 < len(kept) < len(nodes) and fails(kept):
            nodes = kept
        return is_better

    while any(map(keep, _halves(nodes))):
        pass
    # A fault that counts the nodes of one kind does not need the other kinds.
    for one, _ in Counter(map(kind, nodes)).most_common() if len(nodes) > 8 else ():
        keep([node for node in nodes if kind(node) != one])
    size = len(nodes)
    while size > 1:
        size, start = (size + 1) // 2, 0
        while start < len(nodes):
            start += 0 if keep(nodes[:start] + nodes[start + size :]) else size
    while any(keep(nodes[:i] + nodes[i + 1 :]) for i in range(len(nodes))):
        pass


def _halves(nodes: list[T]) -> list[list[T]]:
    """They overlap, so that a pattern across a cut is whole in one of them."""
    size = (len(nodes) + 1) // 2
    return [
        nodes[start : start + size] for start in dict.fromkeys((0, size // 2, len(nodes) - size))
    ]


def _ratio(example: Counterexample) -> float:
    return example.judgement.ratio or CLEAR_RATIO
