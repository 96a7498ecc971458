"""Calling a system on one input after another in one session, and faults that need the session."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from refgraph.backends.failure import Failure, Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import (
    Counterexample,
    Outcome,
    System,
    judge_outcome,
    reproduces,
)
from refgraph.check.system import SystemUnderTest
from refgraph.errors import RefgraphError, RefgraphWarning
from refgraph.ir import dtypes
from refgraph.oracle import Judgement
from refgraph.oracle.results import are_identical, as_value, tensors_in
from refgraph.oracle.trial import Trial


class Call(NamedTuple):
    """One input, and what the system's outputs for it are worth."""

    name: str | None
    case: Case
    outcome: Outcome
    judgement: Judgement | None = None
    """None if the system declined."""
    example: Counterexample | None = None


def judged(
    name: str | None, case: Case, outcome: Outcome, trial: Trial, settings: Settings
) -> Call:
    if outcome.declined:
        return Call(name, case, outcome)
    settings.progress("judging the outputs")
    settings.keep(call := Call(name, case, outcome, *judge_outcome(case, outcome, trial, settings)))
    return call


def make_calls(
    cases: Iterable[tuple[str | None, Case]],
    system: SystemUnderTest,
    settings: Settings,
    *,
    repeats: bool,
) -> list[Call]:
    """Up to the first whose outputs are wrong. The first input is given twice, and the second of
    those calls is listed if it has another result."""
    remaining = iter(cases)
    name, first = next(remaining)
    session, trial = system.prepare(first), first.trial(settings)

    def call(name: str | None, case: Case, trial: Trial, like: Outcome | None = None) -> list[Call]:
        settings.progress(f"running it on {name}" if name else "running it")
        outcome = session(case.feeds, () if like else trial.prepare(), last=not repeats)
        # A backend may hand out the same arrays again.
        outcome = replace(outcome, results=copy.deepcopy(outcome.results))
        if like and _are_alike(outcome, like):
            return []
        found = judged(name, case, outcome, trial, settings)
        if outcome.changed_feeds and not found.example:
            return [judged(name, case, _refusing_changes(outcome), trial, settings)]
        return [found]

    calls = call(name, first, trial)
    if repeats and not calls[0].example and calls[0].outcome.results is not None:
        again = f"{name or 'the same inputs'}, a second time"
        calls += call(again, first, trial, calls[0].outcome)
    # What the model deserves has been said once.
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        while not calls[-1].example and not calls[0].outcome.declined:
            if not (following := next(remaining, None)):
                break
            calls += call(*following, following[1].trial(settings))
    return calls


def _are_alike(a: Outcome, b: Outcome) -> bool:
    if a.results is None or b.results is None or len(a.results) != len(b.results):
        return False
    pairs = zip(a.results, b.results, strict=True)
    same = all(are_identical(as_value(x), as_value(y)) for x, y in pairs)
    return same and a.changed_feeds == b.changed_feeds


def _refusing_changes(outcome: Outcome) -> Outcome:
    if not outcome.changed_feeds:
        return outcome
    message = f"it overwrote its input {', '.join(map(repr, outcome.changed_feeds))}"
    return replace(outcome, results=None, failure=Failure(Kind.CHANGED_FEEDS, message))


@dataclass(frozen=True)
class Watched:
    """A system that fails if it writes to its feeds."""

    system: System

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        return _refusing_changes(self.system.run(case, meanwhile))


@dataclass(frozen=True)
class Primed:
    """A system that has been called once already, on other values of the same shapes."""

    system: SystemUnderTest

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        session, earlier = self.system.prepare(case), _other_values(case.feeds)
        if session(earlier).failure:
            session(earlier := dict(case.feeds))
        return replace(session(case.feeds, meanwhile, last=True), earlier=(earlier,))


def _other_values(feeds: Mapping[str, Any]) -> dict[str, Any]:
    def other(x: Any) -> Any:
        if not isinstance(x, np.ndarray) or (
            x.ndim < 2 and x.size <= 8 and x.dtype == dtypes.INT64
        ):
            return x  # it may be a shape
        moved = np.roll(x, 1)
        return np.asarray(moved / 2).astype(x.dtype) if dtypes.is_float(x.dtype) else moved

    return {name: other(x) for name, x in feeds.items()}


def showing(calls: Sequence[Call], system: SystemUnderTest, settings: Settings) -> System | None:
    """A system on which the last call's fault shows in a new session, if there is one."""
    *earlier, last = calls
    assert last.example
    if last.example.symptom.kind is Kind.CHANGED_FEEDS:
        return Watched(system)
    if not earlier:
        return system
    settings.progress("trying that input alone")
    for tried in (Primed(system),) if last.case is calls[0].case else (system, Primed(system)):
        # Code that runs in this process keeps its state, and then its error may move.
        is_new = system.backend.restart()
        again = reproduces(last.case, tried, settings, quick=True)
        if again and again.symptom == last.example.symptom:
            steady = again.results is None or _are_alike(Outcome(again.results), last.outcome)
            if is_new or steady or tried is not system or last.case.trial(settings).draws_at_random:
                return tried
    return None


def is_stale(example: Counterexample, system: System, settings: Settings) -> bool:
    """Whether a wrong result stays as it is when it should change, and is no mere constant."""
    case, name = example.case, example.judgement.output
    names = [port.name for port in case.program.main.outputs]
    if example.results is None or len(example.results) != len(names) or name not in names:
        return False
    at, other = names.index(name), replace(case, feeds=_other_values(case.feeds))
    got, results = as_value(example.results[at]), system.run(other).results or ()
    if len(results) != len(names) or not are_identical(got, as_value(results[at])):
        return False
    arrays = [x.array for x in tensors_in(got)]
    numbers = {one for x in arrays for one in x[x == x].tolist()} - {0, 1, np.inf, -np.inf}
    try:
        changes = not are_identical(case.run(settings)[at], other.run(settings)[at])
    except RefgraphError:
        return False
    return changes and len(numbers) >= min(sum(x.size for x in arrays), 2)
