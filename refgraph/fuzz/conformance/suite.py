"""The list of properties, and one run of them on a backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from refgraph._shipped import KNOWN_FAILURES
from refgraph.backends.backend import Backend
from refgraph.backends.failure import Kind
from refgraph.backends.resolve import Role
from refgraph.check import findings
from refgraph.check.case import Settings
from refgraph.check.system import SystemUnderTest
from refgraph.errors import InputError
from refgraph.fuzz import on_pytorch
from refgraph.fuzz.conformance import aten, buffers, known, laws, operators, vectors
from refgraph.fuzz.conformance.covers import describes
from refgraph.fuzz.conformance.matcher import Matcher, usage_of
from refgraph.fuzz.conformance.results import EntryState, Result, Summary
from refgraph.fuzz.conformance.runner import Attempt, Group, Listed, Runner, Sample
from refgraph.fuzz.together import warm_up
from refgraph.oracle.profile import Profile
from refgraph.semantics.domains.onnx.text.extras import MissingExtra


@dataclass(frozen=True)
class Property:
    rule: str
    """Its own in `spec/conformance.md`, and the one that it holds a backend to."""
    groups: Callable[[Sample], Iterator[Group]]


PROPERTIES = {
    "operators": Property("B1, A1", operators.groups),
    "calls": Property("B2, F3", laws.CALLS.groups),
    "folding": Property("B3, K1", laws.FOLDING.groups),
    "constants": Property("B4, G12", laws.CONSTANTS.groups),
    "orders": Property("B5, E5", laws.ORDERS.groups),
    "shapes": Property("B6, G13", laws.SHAPES.groups),
    "saving": Property("B7, G10", laws.SAVING.groups),
    "types": Property("B8, G11", laws.TYPES.groups),
    "buffers": Property("B9, E6", buffers.groups),
    "vectors": Property("B10, A1", vectors.groups),
}
_OF_PYTORCH = {
    "operators": replace(PROPERTIES["operators"], groups=aten.operator_groups),
    "vectors": replace(PROPERTIES["vectors"], groups=aten.vector_groups),
}
_TOGETHER = 32
"""A compilation takes whole groups until it has so many cases."""


def groups(sample: Sample, only: Sequence[str] = (), subject: Any = None) -> list[Group]:
    """Named `property/group`. A pattern in `only` picks by either half, or by the whole."""
    properties = _OF_PYTORCH if on_pytorch.runs_pytorch(subject) else PROPERTIES
    found = [
        replace(group, name=f"{name}/{group.name}")
        for name, one in properties.items()
        for group in one.groups(sample)
    ]

    def picks(pattern: str, group: Group) -> bool:
        bare = group.name.replace("/aten.", "/")
        forms = {group.name, bare, bare.partition(".")[0] if bare != group.name else bare}
        names = (name for form in forms for name in (form, *form.split("/")))
        return any(fnmatchcase(name.lower(), pattern.lower()) for name in names)

    for pattern in only:
        if not any(picks(pattern, group) for group in found):
            raise InputError(
                f"{pattern!r} matches nothing in the suite; give an operator, or one of"
                f" {', '.join(properties)}"
            )
    return [group for group in found if not only or any(picks(one, group) for one in only)]


@dataclass(frozen=True)
class Setup:
    """The fields are the options of `refgraph conform`."""

    subject: Any
    role: Role = "backend"
    options: Mapping[str, str] = field(default_factory=dict)
    profile: Profile = field(default_factory=Profile)
    sample: Sample = field(default_factory=Sample)
    known_failures: Path | None = None
    """By default, the file that refgraph ships for a built-in backend."""
    out: Path | None = None
    timeout: float = 20
    memory: int = 2**34


class SuiteRun:
    """Runs groups in any order on one worker, and keeps their results."""

    def __init__(self, setup: Setup, expected: Sequence[Group] = ()) -> None:
        """A compiler gets the cases of the `expected` groups many at a time."""
        self._compiles = on_pytorch.compiles(setup.subject)
        self._expected = list(expected) if self._compiles else []
        self._setup, self._settings = setup, Settings(setup.profile)
        self._out = setup.out and findings.usable(setup.out)
        self.file = setup.known_failures or shipped_file(setup.subject)
        self.entries = known.read(self.file) if self.file else []
        self.results: list[Result] = []
        self._waiting = {group.name for group in groups(setup.sample, (), setup.subject)}
        self._matched: set[tuple[str, int]] = set()
        self._matcher = Matcher(self.entries, setup.profile)
        self._backend = Backend(
            setup.subject,
            setup.role,
            setup.options,
            setup.timeout,
            setup.memory,
            setup.profile.precision,
        )
        self._system = SystemUnderTest(self._backend, self._settings)
        self._runner = Runner(self._system, self._settings, setup.timeout, bool(self._out))
        self._eager = on_pytorch.Eager(self._settings, setup.timeout, setup.memory)

    def close(self) -> None:
        self._eager.close()
        self._backend.close()

    def run(self, group: Group) -> Iterator[Result]:
        if group in self._expected:
            self._run_ahead(self._expected.index(group))
        try:
            for attempt in group.attempts(self._runner):
                self.results.append(self._result(f"{group.name}/{attempt.name}", attempt))
                yield self.results[-1]
            self._waiting.discard(group.name)
        except MissingExtra as error:
            self.results.append(Result.skipped(group.name, str(error)))
            yield self.results[-1]

    def _run_ahead(self, first: int) -> None:
        if not self.results:
            warm_up(self._system)
        listed: list[Listed] = []
        while first < len(self._expected) and len(listed) < _TOGETHER:
            listed += self._expected.pop(first).listed()
        self._runner.run_ahead(listed)

    def _result(self, name: str, attempt: Attempt) -> Result:
        report = replace(attempt.report, subject=self._backend.name)
        if not attempt.fault:
            if (operator := name.split("/")[1]) in report.operators_on_cpu:
                reason = f"{operator} was left to the CPU"
                report = replace(report, verdict="unsupported", reason=reason)
            status = "skipped" if report.failure is Kind.NOT_TRIED else report.verdict
            return Result(name, status, report, usage_of(attempt.case))
        failing = attempt.fault.counterexample.case
        if self._compiles:
            report = on_pytorch.with_eagers(report, self._eager.verdict(failing))
        result = Result(name, "failed", report, usage_of(failing), failing)
        if entries := self._covering(result):
            return replace(result, status="known", entry=entries[0])
        if self._out:
            example = attempt.fault.counterexample
            report = findings.write(self._out, example, report, self._backend, self._settings)
        return replace(result, report=report)

    def _covering(self, result: Result) -> list[str]:
        fitting = [
            (entry.name, position)
            for entry, position in self._matcher.fitting(result)
            if self._matcher.replay(entry, self._system).failing
        ]
        self._matched.update(fitting)
        return [name for name, _ in fitting]

    def state_of(self, entry: known.Entry) -> EntryState:
        example = self._matcher.replay(entry, self._system)
        if not example.failing and entry.only_on:
            return EntryState(entry.name, "absent", f"it shows only on {entry.only_on}")
        if not example.failing:
            seen = f"its example failed in {', '.join(entry.versions)}"
            return EntryState(entry.name, "stale", f"{seen}; now: {example.status}")
        # Only the usual cases, and all of them, can show that a cover fits nothing.
        whole = (
            self._setup.sample == Sample() and not self._waiting and self._matcher.applies(entry)
        )
        for position, cover in enumerate(entry.covers if whole else ()):
            if (entry.name, position) not in self._matched and not describes(cover, example):
                return EntryState(entry.name, "unmatched", f"no failure is like {cover}")
        return EntryState(entry.name, "confirmed", entry.reason)

    def summary(self) -> Summary:
        setup, given_up = self._setup, self._runner.given_up
        entries = [] if given_up else [self.state_of(entry) for entry in self.entries]
        how = {
            "options": dict(setup.options),
            "profile": setup.profile.name,
            "precision": setup.profile.precision,
            "accumulate": setup.profile.accumulate,
            **vars(setup.sample),
        }
        rules = {name: one.rule for name, one in PROPERTIES.items()}
        tested = self._backend
        return Summary(
            tested.name, tested.version, how, rules, self.results, entries, self.file, given_up
        )


def shipped_file(subject: Any) -> Path | None:
    return next((path for path in KNOWN_FAILURES.glob("*.toml") if path.stem == subject), None)
