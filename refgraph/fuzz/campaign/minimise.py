"""From a graph that looks wrong to its cause, and for a new cause to a small case that is wrong."""

import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Counterexample, Outcome, System, declined, reproduces
from refgraph.check.reduce import isolate, polish
from refgraph.errors import GraphError, RunError
from refgraph.fuzz.campaign.deduplication import Cause, cause_of
from refgraph.fuzz.generator.exclusions import is_excluded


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
