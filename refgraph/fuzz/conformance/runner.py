"""The backend or optimiser under test, and what it made of one case."""

import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from refgraph.backends.failure import Kind
from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import Fault, Outcome, System, declined, judge_outcome
from refgraph.check.pipeline import examine, examine_results
from refgraph.check.report import Report
from refgraph.errors import InputError
from refgraph.fuzz.together import run_together

PATIENCE = 20
"""The suite gives up after so many crashes in a row, if they took a quarter as many timeouts."""


@dataclass(frozen=True)
class Attempt:
    name: str
    """Which of its group's cases it is."""
    case: Case
    report: Report
    fault: Fault | None = None
    """For a failure, with the case cut down to the nodes that it needs."""


class Listed(NamedTuple):
    case: Case
    objection: Callable[[Sequence[Any]], object] = lambda _: None
    """To its results, besides the oracle's."""


@dataclass(frozen=True)
class Group:
    """The cases of one property that are about one thing, such as an operator."""

    name: str
    attempts: Callable[["Runner"], Iterator[Attempt]]
    listed: Callable[[], Sequence[Listed]] = tuple
    """The very cases that `attempts` will run, where they are known beforehand."""


@dataclass(frozen=True)
class Sample:
    """Which of the endless cases of a property are tried."""

    seed: int = 0
    scale: float = 1

    def __post_init__(self) -> None:
        if not 0 < self.scale <= 1000:
            raise InputError(f"the scale must be above 0 and at most 1000, not {self.scale}")

    def count(self, usual: int) -> int:
        return max(1, round(usual * self.scale))

    def seeds(self, group: str) -> range:
        """Each group has its own, or all would get the same few shapes and dtypes."""
        first = (self.seed << 32 | zlib.crc32(group.encode())) << 20
        return range(first, first + 2**20)


class Runner:
    """A `System` that spends little time on what it has already shown to be hopeless."""

    def __init__(self, system: System, settings: Settings, timeout: float, shrink: bool) -> None:
        self.settings = settings
        self._system, self._timeout, self._shrink = system, timeout, shrink
        self._hung_on: list[frozenset[str]] = []
        self._crashes: list[float] = []  # how long each of the latest took
        self._ahead: dict[Case, Outcome] = {}

    @property
    def given_up(self) -> bool:
        return len(self._crashes) >= PATIENCE and sum(self._crashes) > PATIENCE / 4 * self._timeout

    def run_ahead(self, listed: Sequence[Listed]) -> None:
        """In one compilation. A case that fails there is run alone when its turn comes."""
        cases = [] if self.given_up else [one.case for one in listed]
        outcomes = run_together(cases, self._system)
        for (case, objection), outcome in zip(listed, outcomes, strict=False):
            if outcome.results is not None and not objection(outcome.results):
                _, example = judge_outcome(case, outcome, case.trial(self.settings), self.settings)
                self._ahead.update({} if example else {case: outcome})

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        if case in self._ahead:
            self._crashes = []
            return self._ahead.pop(case)
        operators = frozenset(node.op for node in case.program.walk())
        if self.given_up:
            return _not_tried(f"it crashed {len(self._crashes)} times in a row")
        if hung := next((some for some in self._hung_on if some <= operators), None):
            return _not_tried(f"it hung on {', '.join(sorted(hung))} before")
        start = time.monotonic()
        outcome = self._system.run(case, meanwhile)
        spent, failure = time.monotonic() - start, outcome.failure
        self._crashes = [*self._crashes, spent] if failure and failure.verdict == "crash" else []
        if failure and failure.kind is Kind.HUNG:
            self._hung_on.append(operators)
        return outcome

    def attempt(self, name: str, case: Case, outcome: Outcome | None = None) -> Attempt:
        """Judges the case by rule A1, and locates any fault. `outcome` saves running it again."""
        outcome = outcome or self.run(case)
        if sum(1 for _ in case.program.walk()) == 1 and not self._shrink:
            report, fault = examine_results(case, outcome, {}, self.settings)  # nothing to cut
        else:
            system = _Replaying(self, case, outcome)
            report, fault = examine(case, system, self.settings, quick=True, shrink=self._shrink)
        return Attempt(name, case, report, fault)


@dataclass(frozen=True)
class _Replaying:
    system: System
    case: Case
    outcome: Outcome

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        return self.outcome if case is self.case else self.system.run(case, meanwhile)


def _not_tried(why: str) -> Outcome:
    return declined(f"not tried: {why}", Kind.NOT_TRIED)


def citing(attempt: Attempt, rule: str, remark: str) -> Attempt:
    """A failure, put down to a more telling rule than A1."""
    report = replace(attempt.report, rule=rule, reason=f"{remark}: {attempt.report.reason}")
    return replace(attempt, report=report)
