"""One run of the optimiser: which pattern may apply next, and the report of all that did."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from refgraph.errors import printable
from refgraph.ir.graphs import OWN_DOMAIN, Program
from refgraph.passes import matcher, validation
from refgraph.passes.edges import Declined
from refgraph.passes.matcher import Matcher
from refgraph.passes.patterns import select_patterns
from refgraph.passes.rewrite import Pattern, Rewrite
from refgraph.passes.validation import Save
from refgraph.semantics.rules import RuleViolation

if TYPE_CHECKING:
    from refgraph.passes.options import OptimizationOptions


class Journal:
    def __init__(self, program: Program, options: OptimizationOptions, save: Save | None) -> None:
        self.options, self._save = options, save
        self.has_chains = any(node.domain == OWN_DOMAIN for node in program.walk())
        self.iteration = 0
        self.changes = 0
        self._applied = 0
        self._patterns = select_patterns(options.patterns)
        self._by_root: dict[str, list[Pattern]] = {}
        self._entries: dict[tuple[str, int], dict[str, Any]] = defaultdict(dict)
        self._since = time.perf_counter()

    @property
    def report(self) -> list[dict[str, Any]]:
        return list(self._entries.values())

    def entry(self, title: str) -> dict[str, Any]:
        entry = self._entries[title, self.iteration]
        if not entry:
            entry.update(pattern=title, iteration=self.iteration, instances=0)
            entry.update(added=0, removed=0, time_in=0.0)
        return entry

    def start_step(self) -> None:
        self._since = time.perf_counter()

    def count(self, title: str, added: int = 0, removed: int = 0) -> None:
        """Records one change, with the time since the step began."""
        entry = self.entry(title)
        entry["instances"] += 1
        entry["added"] += added
        entry["removed"] += removed
        entry["time_in"] += time.perf_counter() - self._since
        self.changes += 1
        self.start_step()

    def say(self, level: int, text: str) -> None:
        if self.options.verbose >= level:
            print(f"[optimize] {printable(text)}")

    def find_rewrite(self, site: Matcher) -> Rewrite | None:
        """What the first pattern that applies at this node makes of it."""
        options = self.options
        if 0 <= options.stop_after <= self._applied or 0 <= options.max_iter <= self.iteration:
            return None
        for pattern in self._ending_at(site.root.op):
            self.start_step()
            rewrite = self._attempt(pattern, site)
            entry = self.entry(f"match_{pattern.name}Pattern")
            entry["time_in"] += time.perf_counter() - self._since
            entry["instances"] += rewrite is not None
            if rewrite:
                self._admit(rewrite, site)
                return rewrite
        return None

    def _ending_at(self, op: str) -> list[Pattern]:
        if op not in self._by_root:
            self._by_root[op] = [x for x in self._patterns if {op, ""} & matcher.roots(x.form)]
        return self._by_root[op]

    def _attempt(self, pattern: Pattern, site: Matcher) -> Rewrite | None:
        for match in site.matches(pattern.form):
            try:
                return pattern.attempt(site, match)
            except (Declined, RuleViolation) as reason:  # a match may hold nodes that have to fail
                if self.options.verbose >= 3 and "" not in matcher.roots(pattern.form):
                    self.say(3, f"{pattern.name} leaves {site.root}: {reason}")
        return None

    def _admit(self, rewrite: Rewrite, site: Matcher) -> None:
        self._applied += 1
        self.say(2, f"rewrite {self._applied}: {rewrite.pattern.name} at {site.root}")
        if folder := self.options.dump_applied_patterns:
            validation.dump(rewrite, site.draft.scope, self._applied, folder, self._save)
        validation.check_types(rewrite, site.draft.scope, self._applied)
        self.start_step()
        if self.options.verifies:
            judged = validation.check_values(rewrite, site.draft.scope, self._applied)
            entry = self.entry("check_pattern" if judged else "check_pattern_inconclusive")
            entry["instances"] += 1
            entry["time_in"] += time.perf_counter() - self._since
            self.start_step()
