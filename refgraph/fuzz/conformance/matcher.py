"""Which entries of a known-failures file excuse a failure, in the suite or in a check."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

import numpy as np

from refgraph.check.case import Case, Settings
from refgraph.check.counterexample import System
from refgraph.check.pipeline import examine_results
from refgraph.check.report import Report
from refgraph.errors import RefgraphWarning
from refgraph.fuzz.conformance.covers import describes
from refgraph.fuzz.conformance.known import Entry
from refgraph.fuzz.conformance.results import Result
from refgraph.fuzz.generator.usage import Uses, uses
from refgraph.ir import dtypes
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import tensors_in


@dataclass
class Matcher:
    """For one backend. Rule B12: an entry excuses a failure only while its own example fails."""

    entries: Sequence[Entry]
    profile: Profile
    _replayed: dict[int, Result] = field(default_factory=dict)

    def applies(self, entry: Entry) -> bool:
        return self.profile.strict or not entry.profile.strict

    def fitting(self, result: Result) -> list[tuple[Entry, int]]:
        """Each cover that describes the failure, as its entry and its position there."""
        return [
            (entry, position)
            for entry in filter(self.applies, self.entries)
            for position, cover in enumerate(entry.covers)
            if describes(cover, result)
        ]

    def replay(self, entry: Entry, system: System) -> Result:
        if id(entry) not in self._replayed:
            settings = Settings(replace(self.profile, name=entry.profile.name))
            case = entry.example
            report, fault = examine_results(case, system.run(case), {}, settings)
            failing = case if fault else None
            name, status = f"entries/{entry.name}", "known" if failing else report.verdict
            self._replayed[id(entry)] = Result(name, status, report, usage_of(case), failing)
        return self._replayed[id(entry)]

    def recognise(self, model: str, report: Report, failing: Case, system: System) -> str | None:
        """The entry that excuses a fault in a user's model. `cases` match its path or its name."""
        usage = usage_of(failing)
        for name in dict.fromkeys([model, PurePath(model).name]):
            for entry, position in self.fitting(Result(name, "failed", report, usage, failing)):
                # With no node named, the case is the whole model, and any operator in it would fit.
                if report.node is None and entry.covers[position].cases is None:
                    continue
                if self.replay(entry, system).failing:
                    return entry.name
                warnings.warn(
                    f"the entry {entry.name!r} fits a fault in {model}, but is stale: its own"
                    " example does not fail",
                    RefgraphWarning,
                    1,
                )
        return None


def _is_empty_data(x: dtypes.Array) -> bool:
    """An empty vector of int64 is nearly always a list of no axes, or the shape of a scalar."""
    return not x.size and (x.dtype, x.ndim) != (dtypes.INT64, 1)


def usage_of(case: Case) -> Uses:
    """With the features that show only in the values."""
    found = uses(case.program)
    arrays = [x.array for value in case.given.values() for x in tensors_in(value)]
    features = set(found.features)
    if any(_is_empty_data(x) for x in arrays):
        features.add("zero_dims")
    with np.errstate(invalid="ignore"):
        floats = [x.astype(np.float64) for x in arrays if dtypes.is_float(x.dtype)]
    if not all(np.isfinite(x).all() for x in floats):
        features.add("non_finite")
    if any((abs(x.astype(np.float64)) > 2**24).any() for x in arrays if dtypes.is_integer(x.dtype)):
        features.add("large_integers")
    return replace(found, features=frozenset(features))
