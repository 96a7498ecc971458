"""Looking inside the user's own operators, where the program has only their decomposition."""

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from refgraph import deadline
from refgraph.check import verdict
from refgraph.check.case import Case, Settings
from refgraph.check.confirm import CONTEXT
from refgraph.check.counterexample import Counterexample, Fault, System, reproduces
from refgraph.check.coverage import Coverage
from refgraph.check.given_values import judge_given
from refgraph.check.intermediates import as_operands
from refgraph.check.opaque import Opaque, by_name
from refgraph.check.pipeline import Found
from refgraph.check.reduce.nodes import cut_down
from refgraph.check.report import Report
from refgraph.errors import RefgraphError, RefgraphWarning
from refgraph.pytorch.captured import Captured, Part, capture

SECONDS = 120
"""For cutting steps. Each try is an export and a compilation."""

MOST_SUSPECTS = 3

_ONLY_WHOLE = "it shows only in the code as it is, and not in its graph, so there is no reproducer"
_NOT_SEEN = "the outputs cannot be judged, and the values inside the code itself were not shown"


class _Shown(NamedTuple):
    steps: Sequence[Any]
    part: Part
    example: Counterexample


def follow_up(
    report: Report, fault: Fault | None, case: Case, system: System, settings: Settings, quick: bool
) -> Found:
    """Reduces a fault that no derived program shows. If there is none, judges each step."""
    is_unreduced = fault is not None and fault.counterexample.case.original is not None
    if not is_unreduced and (quick or report.verdict not in ("conforms", "inconclusive")):
        return report, fault
    if report.outputs_only and not fault:
        return report, None
    with warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        settings.progress("capturing its own graph")
        graph = capture(case.format.export(case.program, case.original).open(False), case.feeds)
        search = graph and _Search(graph, system, settings)
        if fault:
            found = (
                search
                and not fault.counterexample.earlier
                and search.explaining(fault.counterexample)
            )
            if not found:
                return replace(report, reason=f"{report.reason}; {_ONLY_WHOLE}"), None
            return verdict.blaming(report, found.counterexample.judgement, found), found
        if graph and len(graph.steps) < 2:
            return report, None
        suspects = search.suspects() if search else None
        if search and suspects and (found := search.confirmed(suspects)):
            return verdict.blaming(report, found.counterexample.judgement, found), found
    if graph and suspects:
        why = (
            f"{graph.described(suspects[0])} was wrong in one run, and right when that was repeated"
        )
        return replace(report, verdict="inconclusive", reason=why), None
    if suspects is None and report.end_to_end != report.verdict:
        return replace(report, verdict="inconclusive", reason=_NOT_SEEN), None
    return report, None


@dataclass
class _Search:
    graph: Captured
    system: System
    settings: Settings

    def explaining(self, whole: Counterexample) -> Fault | None:
        if whole.results is not None and (found := self.confirmed(self.suspects() or ())):
            return found
        shown = self._attempt(self.graph.steps, like=whole)
        return self._reduced(shown, None) if shown else None

    def suspects(self) -> list[Any] | None:
        """The steps that are wrong on the system's own operands. None if it does not show them."""
        self.settings.progress("running it to see the values of its own graph")
        with suppress(RefgraphError):
            part = self.graph.part(self.graph.steps, shows_all=True)
            case = Case(part.loaded.program, part.feeds, part.loaded.original)
            if shown := by_name(case.program, self.system.run(case)):
                case = (
                    opaque.cut(case.feeds, shown) if (opaque := Opaque.of(case.program)) else case
                )
                wrong = judge_given(case, as_operands(case, shown), Coverage(), self.settings)
                names = (name for one in wrong for name in one.steps[-1].node.outputs)
                return list(dict.fromkeys(part.makers[x] for x in names if x in part.makers))
        return None

    def confirmed(self, suspects: Sequence[Any]) -> Fault | None:
        for step in suspects[:MOST_SUSPECTS]:
            self.settings.progress(f"confirming a fault at {step.name}")
            if shown := next(filter(None, self._trials(step)), None):
                return self._reduced(shown, step)
        return None

    def _trials(self, step: Any) -> Iterator[_Shown | None]:
        for steps in dict.fromkeys(tuple(self.graph.near(step, count)) for count in CONTEXT):
            yield self._attempt(steps, culprit=step)
        yield self._attempt(self.graph.steps, culprit=step, is_detached=True)

    def _attempt(
        self,
        steps: Sequence[Any],
        culprit: Any = None,
        like: Counterexample | None = None,
        is_detached: bool = False,
    ) -> _Shown | None:
        """With a `culprit`, only its results are judged."""
        try:
            part = self.graph.part(steps, showing=culprit, is_detached=is_detached)
            case = Case(part.loaded.program, part.feeds, part.loaded.original)
            focus = [name for name, step in part.makers.items() if step is culprit]
            example = reproduces(case, self.system, self.settings, focus=focus)
        except RefgraphError:
            return None
        is_same = example and (not like or example.symptom == like.symptom)
        return _Shown(steps, part, example) if example and is_same else None

    def _reduced(self, best: _Shown, culprit: Any) -> Fault:
        end = time.monotonic() + min(SECONDS, deadline.seconds_left() / 2)
        is_detached = len(best.steps) > max(CONTEXT) + 1

        def keep(steps: list[Any]) -> bool:
            nonlocal best
            if time.monotonic() > end or (culprit and culprit not in steps):
                return False
            self.settings.progress(f"reducing: trying {len(steps)} nodes")
            shown = self._attempt(steps, culprit, best.example, is_detached)
            best = shown or best
            return shown is not None

        cut_down(list(best.steps), keep, lambda step: step.target)
        step = culprit or best.part.makers.get(best.example.judgement.output or "", best.steps[-1])
        others = tuple(self.graph.described(x) for x in best.steps if x is not step)
        return Fault(best.example, (), self.graph.described(step), others, self.system)
