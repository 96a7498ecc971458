"""What a run of the suite found, as data. The JSON form is in `docs/conformance.md`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from refgraph.check.case import Case
from refgraph.check.report import EXIT_CODES, Report, Verdict
from refgraph.fuzz.generator.usage import Uses

FORMAT = 1

STATUSES = ("conforms", "failed", "known", "unsupported", "inconclusive", "skipped")


@dataclass(frozen=True)
class Result:
    id: str
    """`property/group/case`."""
    status: str
    report: Report
    usage: Uses
    """For a failure, what is left once it is cut down."""
    failing: Case | None = None
    entry: str | None = None
    """The known failure that covers it."""

    @staticmethod
    def skipped(group: str, reason: str) -> "Result":
        """For an operator's group that the reference cannot run."""
        none: frozenset[Any] = frozenset()
        used = Uses(frozenset([group.partition("/")[2]]), none, none, 0, none)
        return Result(f"{group}/all", "skipped", Report("inconclusive", reason), used)

    @property
    def property(self) -> str:
        return self.id.partition("/")[0]

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "operators": sorted(self.usage.operators),
            "features": sorted(self.usage.features),
            "dtypes": sorted(self.usage.dtypes),
            "opset": self.usage.opset,
            "reason": self.report.reason or None,
            "entry": self.entry,
            "on_cpu": sorted(self.report.operators_on_cpu),
            "report": self.report.to_json() if self.failing else None,
        }


@dataclass(frozen=True)
class EntryState:
    name: str
    state: str
    """`confirmed`, `stale`, `unmatched`, or `absent` for a fault of other machines."""
    reason: str

    @property
    def is_outdated(self) -> bool:
        return self.state in ("stale", "unmatched")


@dataclass(frozen=True)
class Summary:
    subject: str
    version: str | None
    setup: dict[str, Any]
    """What it takes to repeat the run."""
    rules: dict[str, str]
    """By property."""
    results: Sequence[Result]
    entries: Sequence[EntryState] = field(default_factory=list)
    known_failures: Path | None = None
    given_up: bool = False

    @property
    def failed(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    @property
    def flagged(self) -> list[EntryState]:
        return [entry for entry in self.entries if entry.state != "confirmed"]

    @property
    def not_run(self) -> list[str]:
        """Why the reference could not run some groups."""
        reports = (result.report for result in self.results if result.status == "skipped")
        return sorted({report.reason for report in reports if report.verdict == "inconclusive"})

    @property
    def totals(self) -> Counter[str]:
        return Counter(result.status for result in self.results)

    @property
    def verdict(self) -> Verdict:
        """Rule B11."""
        if verdicts := {result.report.verdict for result in self.failed}:
            return "violation" if "violation" in verdicts else "crash"
        if self.totals["conforms"] and not self.given_up:
            return "conforms"
        declined = self.totals["unsupported"] == len(self.results) > 0
        return "unsupported" if declined else "inconclusive"

    def exit_code(self, strict_entries: bool) -> int:
        is_outdated = any(entry.is_outdated for entry in self.entries)
        return 1 if strict_entries and is_outdated else EXIT_CODES[self.verdict]

    def by_property(self) -> dict[str, Counter[str]]:
        return self._tally(lambda result: [result.property])

    def by_feature(self) -> dict[str, Counter[str]]:
        return dict(sorted(self._tally(lambda result: result.usage.features).items()))

    def by_operator(self) -> dict[str, Counter[str]]:
        return dict(sorted(self._tally(_operators_concerned).items()))

    def _tally(self, keys: Callable[[Result], Iterable[str]]) -> dict[str, Counter[str]]:
        counts: dict[str, Counter[str]] = {}
        for result in self.results:
            for key in keys(result):
                counts.setdefault(key, Counter())[result.status] += 1
        return counts

    def to_json(self) -> dict[str, Any]:
        def full(counts: Counter[str]) -> dict[str, int]:
            return {status: counts[status] for status in STATUSES}

        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "subject": self.subject,
            "version": self.version,
            **self.setup,
            "totals": full(self.totals),
            "properties": {
                name: {"rule": self.rules[name], **full(counts)}
                for name, counts in self.by_property().items()
            },
            "operators": {name: full(counts) for name, counts in self.by_operator().items()},
            "features": {name: full(counts) for name, counts in self.by_feature().items()},
            "known_failures": self.known_failures and str(self.known_failures),
            "entries": [vars(entry) for entry in self.entries],
            "results": [result.to_json() for result in self.results],
        }


def _operators_concerned(result: Result) -> Iterable[str]:
    operators = result.usage.operators
    if result.failing:  # a fault that needs its loop is the loop's, whatever is left in the body
        return operators & {node.op for node in result.failing.program.main.nodes} or operators
    if result.status == "conforms":
        return operators - result.report.operators_on_cpu
    if len(operators) == 1:
        return operators
    # That a graph of several operators got no verdict says nothing about any one of them.
    return operators & {result.id.split("/")[1]}
