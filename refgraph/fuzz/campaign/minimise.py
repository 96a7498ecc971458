"""From a graph that looks wrong to its cause, and for a new cause to a small case that is wrong."""

import math
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Outcome, System, declined, reproduces
from refgraph.check.reduce import isolate, polish
from refgraph.errors import GraphError, RunError
from refgraph.fuzz.campaign.deduplication import Cause, cause_of
from refgraph.fuzz.generator.exclusions import is_excluded
from refgraph.fuzz.together import search_ahead

_TOGETHER = (8, 10)
"""For a compiler's wrong result: the candidates in one compilation, and the most compilations."""
_ALONE = (1, 24)
"""And for its failure, which would take the other candidates with it."""


@dataclass(frozen=True)
class Minimiser:
    system: System
    settings: Settings
    known: Collection[str]
    """The keys of the causes that have a finding already."""
    deadline: float

    def minimise(
        self, suspect: Counterexample, is_certain: Callable[[], bool]
    ) -> tuple[Cause, Counterexample | None] | None:
        """The cause, with a counterexample if it is new; None if the suspect is cleared.

        Most suspects are repeats, so the full confirmation waits until the case is small and new.
        `is_certain` takes that look at the suspect itself.
        """
        if suspect.symptom.tells_its_cause and suspect.symptom.key in self.known:
            return Cause(suspect.symptom), None
        system = _Undisputed(self.system, self.settings)
        reducer = isolate(self._lowered(suspect), system, self.settings, self._left, quick=True)
        small = reducer.latest
        if (cause := cause_of(small)).key in self.known:
            return cause, None
        if not reducer.confirm() and not is_certain():
            return None
        if reducer.best.case is not small.case:  # quick judging led it astray
            reducer = isolate(reducer.best, system, self.settings, self._left, quick=False)
            reducer.confirm()
            if (cause := cause_of(reducer.best)).key in self.known:
                return cause, None
        return cause, polish(reducer)

    def minimise_ahead(
        self, suspect: Counterexample, is_certain: Callable[[], bool]
    ) -> tuple[Cause, Counterexample | None] | None:
        """The same in few compilations. The counterexample is one that has failed alone."""
        is_certain = cache(is_certain)

        def search(system: System) -> tuple[Cause, Counterexample | None] | None:
            return replace(self, system=system, deadline=math.inf).minimise(suspect, is_certain)

        if not suspect.symptom.kind:
            found = search_ahead(search, self.system, *_TOGETHER, self.deadline)
            if not found or not found[1] or found[1] is suspect:
                return found
            alone = reproduces(found[1].case, self.system, self.settings)
            if alone and alone.symptom == suspect.symptom:
                return found[0], alone
        return search_ahead(search, self.system, *_ALONE, self.deadline)

    @property
    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _lowered(self, example: Counterexample) -> Counterexample:
        """A subgraph cannot have buffers, so they go first unless the fault needs them."""
        with suppress(GraphError):
            flat = example.case.lowered()
            if flat is not example.case:
                return reproduces(flat, self.system, self.settings, quick=True) or example
        return example


@dataclass(frozen=True)
class _Undisputed:
    """A system that is offered only what the generator would: a reproducer has to be valid."""

    system: System
    settings: Settings

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        disputed: list[bool] = []
        with suppress(RunError):
            case.run(
                self.settings, lambda path, *ends: disputed.append(is_excluded(path[-1], *ends))
            )
        if any(disputed):
            return declined("its validity is disputed", Kind.NOT_TRIED)
        return self.system.run(case, meanwhile)
