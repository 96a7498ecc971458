"""The work of a campaign: generate some graphs, run them, judge them, and reduce any that fail."""

import threading
import time
import warnings
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal, TypeAlias

from refgraph.backends.backend import Backend
from refgraph.backends.failure import Kind
from refgraph.backends.worker import StartError
from refgraph.check import changes, findings
from refgraph.check.case import Case
from refgraph.check.counterexample import Counterexample, Outcome, judge_outcome, reproduces
from refgraph.check.pipeline import report_of
from refgraph.check.report import Verdict
from refgraph.check.system import SystemUnderTest
from refgraph.errors import InputError, LimitError, RefgraphWarning
from refgraph.fuzz import cases, on_pytorch
from refgraph.fuzz.campaign import domains, support, tracker_text
from refgraph.fuzz.campaign.deduplication import Cause
from refgraph.fuzz.campaign.minimise import Minimiser
from refgraph.fuzz.campaign.plan import Plan
from refgraph.fuzz.campaign.severity import ranked
from refgraph.fuzz.campaign.traits import Trait, TraitKind, Traits, of_kind
from refgraph.fuzz.generator.options import DOMAINS
from refgraph.fuzz.like import cases as like
from refgraph.fuzz.like.survey import Survey
from refgraph.fuzz.together import run_together, warm_up
from refgraph.oracle import Judgement

SLICE = 1
"""After this many seconds a batch hands back what it has, so that progress is seen and saved."""
GRACE = 5
"""How many seconds a reduction may go on after the campaign's end."""
_REDUCING = 3
"""And how long it may take in all, in timeouts of one run."""

Ending: TypeAlias = Verdict | Literal["error", "exhausted"]


@dataclass(frozen=True)
class Guide:
    """What had been learnt at a fixed earlier point. With the seed, it decides the graphs."""

    avoided: Traits = frozenset()
    accepted: Traits = frozenset()


@dataclass(frozen=True)
class Batch:
    run: str
    """Differs each time that the command is given, since the code under test may have changed."""
    plan: Plan
    graphs: range
    guide: Guide
    known: frozenset[str]
    seconds: float
    """Until the campaign's end. Machines' clocks differ, so it is no time of day."""
    model: Survey | None = None
    """What the graphs are cut from. A worker needs no access to its file."""


@dataclass
class Record:
    """What became of one graph. `error` is a fault of refgraph's own; `exhausted` says that all
    that the generator can make is avoided."""

    graph: int
    ending: Ending = "unsupported"
    accepted: set[Trait] = field(default_factory=set)
    declined: list[Traits] = field(default_factory=list)
    covered: Traits = frozenset()
    """Its traits, if it got a definite verdict."""
    cause: Cause | None = None
    error: str = ""
    finding: findings.Finding | None = None
    changed: bool = False
    """Whether an optimiser changed it."""


class _OutOfTime(Exception):
    """The graph is left for when the campaign is resumed."""


class Bench:
    """The code under test in its worker process, which lasts from one batch to the next."""

    def __init__(self, run: str, plan: Plan, model: Survey | None = None) -> None:
        self.run, self._plan, self._settings = run, plan, plan.settings
        self._model = model
        self.backend = Backend(
            plan.subject,
            plan.role,
            plan.options,
            plan.timeout,
            plan.memory,
            plan.settings.profile.precision,
        )
        self._system = SystemUnderTest(self.backend, plan.settings)
        self._eager = on_pytorch.Eager(plan.settings, plan.timeout, plan.memory)
        self._compiled: dict[int, tuple[Case, Outcome]] = {}
        """The graphs of the latest compilation that are not judged yet."""
        self._is_warm = False

    def close(self) -> None:
        self._eager.close()
        self.backend.close()

    @cached_property
    def _added(self) -> frozenset[str]:
        if not self._plan.domains:
            return self._plan.added
        if self._model:
            return frozenset(DOMAINS)
        return domains.operators_taken(self._system, self._settings)

    def work(self, batch: Batch) -> list[Record]:
        """The records of the batch's first graphs. A finding is handed back at once."""
        start, records = time.monotonic(), []
        if self._plan.compiles and batch.graphs[0] not in self._compiled:
            self._compile(batch)
        for graph in batch.graphs:
            record = Record(graph)
            try:
                self._fill(record, batch, start + batch.seconds)
            except _OutOfTime:
                break
            except StartError:
                raise
            except LimitError:
                record.ending = "inconclusive"
            except Exception as error:  # one graph that we cannot handle must not end the campaign
                record = Record(graph, "error", error=f"{type(error).__name__}: {error}"[:300])
            records.append(record)
            is_late = time.monotonic() - start > min(SLICE, batch.seconds)
            if record.finding or (is_late and graph + 1 not in self._compiled):
                break
        return records

    def _case(self, graph: int, batch: Batch, added: frozenset[str]) -> Case:
        avoided = batch.guide.avoided | self._plan.left_out
        options = support.options_without(avoided, added, self._plan.is_aten)
        make = partial(like.case, self._model) if self._model else cases.case
        return Case(*make(self._plan.seed_of(graph), options))

    def _compile(self, batch: Batch) -> None:
        if not self._is_warm:
            warm_up(self._system)
            self._is_warm = True
        made = {}
        for graph in batch.graphs:
            with suppress(Exception):  # it is met again, and recorded, in that graph's turn
                made[graph] = self._case(graph, batch, self._added)
        outcomes = run_together(list(made.values()), self._system)
        self._compiled = dict(zip(made, zip(made.values(), outcomes, strict=True), strict=True))

    def _fill(self, record: Record, batch: Batch, end: float) -> None:
        case, shared = self._compiled.pop(record.graph, (None, None))
        added = self._added  # which may fail to start the subject: an InputError of another kind
        try:
            case = case or self._case(record.graph, batch, added)
        except InputError:
            record.ending = "exhausted"
            return
        trial = case.trial(self._settings)
        outcome = shared or self._run(case, record)
        if outcome.declined:
            record.accepted, record.declined, rest = support.try_nodes(
                case, batch.guide.accepted, self._system, self._settings
            )
            if rest is None or (outcome := self._run(rest, record)).declined:
                return
            case, trial = rest, rest.trial(self._settings)
        judgement, suspect = judge_outcome(case, outcome, trial, self._settings, quick=True)
        if suspect and outcome is shared and not outcome.failure:
            if time.monotonic() > end + GRACE and batch.known:
                raise _OutOfTime
            if (outcome := self._run(case, record)).declined:
                return
            judgement, suspect = judge_outcome(case, outcome, trial, self._settings, quick=True)
        traits = support.traits_of(case)
        record.accepted |= traits
        record.ending = judgement.verdict
        if suspect:
            again = partial(judge_outcome, case, outcome, trial, self._settings)
            self._pursue(record, suspect, again, batch.known, end)
        if record.ending != "inconclusive":
            record.covered = _on_the_device(traits, outcome)

    def _run(self, case: Case, record: Record) -> Outcome:
        with changes.counted() as tally:
            outcome = self._system.run(case)
        record.changed = bool(tally.changed)
        return outcome

    def _pursue(
        self,
        record: Record,
        suspect: Counterexample,
        judge_fully: Callable[[], tuple[Judgement, Counterexample | None]],
        known: Collection[str],
        end: float,
    ) -> None:
        plan, settings = self._plan, self._settings
        record.ending = "inconclusive"

        def is_certain() -> bool:
            if suspect.symptom.kind:
                return self._recurs(suspect)
            judgement, example = judge_fully()
            record.ending = judgement.verdict
            return example is not None

        deadline = min(time.monotonic() + _REDUCING * plan.timeout, end + GRACE)
        minimiser = Minimiser(self._system, settings, known, deadline)
        minimise = minimiser.minimise_ahead if plan.compiles else minimiser.minimise
        hung = suspect.symptom.kind is Kind.HUNG
        with self.backend.within(plan.timeout / 5) if hung else nullcontext():
            found = minimise(suspect, is_certain)
        if found is None:
            return
        cause, example = found
        if example and known and time.monotonic() > end + GRACE:
            raise _OutOfTime  # half reduced, a repeat would pass for a new cause
        if example and example.symptom.kind:
            self.backend.renew()
            if not self._recurs(example):
                return  # it was only slow, or an earlier graph had broken the process
        record.ending, record.cause = suspect.verdict, cause
        change = suspect.case.program.metadata.get("change")
        record.finding = self._draft(record.graph, cause, example, change) if example else None

    def _recurs(self, example: Counterexample) -> bool:
        """A process can also be killed, or kept waiting, by the machine."""
        again = reproduces(example.case, self._system, self._settings)
        return again is not None and again.symptom == example.symptom

    def _draft(
        self, graph: int, cause: Cause, example: Counterexample, change: str | None
    ) -> findings.Finding:
        plan = self._plan
        severity, example = ranked(example, self._system, self._settings)
        report = report_of(example, self._settings.profile)
        report = replace(report, subject=plan.subject, version=self.backend.version)
        needs = list(map(str, cause.needs))
        more = {"cause": cause.key, "needs": needs, "seed": plan.seed, "graph": graph}
        more |= {"severity": severity} | ({"change": change} if change else {})
        if plan.compiles:
            more["eager"] = eager = self._eager.verdict(example.case)
            report = on_pytorch.with_eagers(report, eager)
        finding = findings.draft(example, report, self.backend, self._settings, **more)
        text = tracker_text.tracker_text(finding, example, self._settings)
        return finding._replace(files={**finding.files, tracker_text.FILE: text.encode()})


def _on_the_device(traits: Traits, outcome: Outcome) -> Traits:
    """A dtype or a feature may have been the CPU's alone, so then only operators are counted."""
    on_cpu = {node.op_type for node in outcome.on_cpu}
    if not on_cpu:
        return traits
    tested = (one for one in of_kind(TraitKind.OPERATOR, traits) if one.name not in on_cpu)
    return frozenset([*tested, *(Trait(TraitKind.CPU, op) for op in on_cpu)])


_BENCHES: list[Bench] = []
"""At most one for a process. A cluster's worker may have several threads, which take turns."""
_TURN = threading.RLock()


def work(batch: Batch) -> list[Record]:
    with _TURN, warnings.catch_warnings(action="ignore", category=RefgraphWarning):
        if not _BENCHES or _BENCHES[0].run != batch.run:
            release()
            _BENCHES.append(Bench(batch.run, batch.plan, batch.model))
        return _BENCHES[0].work(batch)


def release() -> None:
    """Stops the code under test, even in the middle of a batch."""
    while _BENCHES:
        _BENCHES.pop().close()
