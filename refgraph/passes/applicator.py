"""Finding the first pattern that applies at a node, and validating what it builds."""

from refgraph.passes import matcher, validation
from refgraph.passes.edges import Declined
from refgraph.passes.matcher import Matcher
from refgraph.passes.options import OptimizationOptions
from refgraph.passes.patterns import select_patterns
from refgraph.passes.rewrite import Pattern, Rewrite
from refgraph.passes.statistics import Statistics
from refgraph.passes.validation import Save
from refgraph.semantics.rules import RuleViolation


class PatternApplicator:
    def __init__(self, options: OptimizationOptions, statistics: Statistics, save: Save | None):
        self.options, self.statistics, self._save = options, statistics, save
        self._applied = 0
        self._patterns = select_patterns(options.patterns)
        self._by_root: dict[str, list[Pattern]] = {}
        self._is_late = all(pattern.late for pattern in self._patterns)
        self._is_waiting = False

    def start_late_patterns(self) -> bool:
        """For when nothing else changes. False if none of them has waited."""
        waited, self._is_waiting, self._is_late = self._is_waiting, False, True
        return waited

    def find_rewrite(self, site: Matcher) -> Rewrite | None:
        """What the first pattern that applies at this node makes of it."""
        options, statistics = self.options, self.statistics
        if (
            0 <= options.stop_after <= self._applied
            or 0 <= options.max_iter <= statistics.iteration
        ):
            return None
        for pattern in self._ending_at(site.root.op):
            if pattern.late and not self._is_late:
                self._is_waiting = self._is_waiting or bool(self._attempt(pattern, site))
                continue
            statistics.start_step()
            rewrite = self._attempt(pattern, site)
            statistics.record(f"match_{pattern.name}Pattern", instances=rewrite is not None)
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
                if max(self.options.verbose, pattern.verbose) >= 3 and "" not in matcher.roots(
                    pattern.form
                ):
                    self.statistics.say(
                        3, f"{pattern.name} leaves {site.root}: {reason}", pattern.verbose
                    )
        return None

    def _admit(self, rewrite: Rewrite, site: Matcher) -> None:
        context, statistics = site.graph.context, self.statistics
        self._applied += 1
        text = f"rewrite {self._applied}: {rewrite.pattern.name} at {site.root}"
        statistics.say(2, text, rewrite.pattern.verbose)
        if folder := self.options.dump_applied_patterns:
            validation.dump(rewrite, context, self._applied, folder, self._save)
        validation.check_types(rewrite, context, self._applied)
        statistics.start_step()
        if self.options.verifies:
            judged = validation.check_values(rewrite, context, self._applied)
            statistics.record("check_pattern" if judged else "check_pattern_inconclusive")
