"""The rule by which a result conforms. See `spec/accuracy.md`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Event, Exact
from refgraph.interpreter.profile import Profile
from refgraph.interpreter.sampled import Sampled
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value
from refgraph.oracle.envelope import Element, Envelope
from refgraph.oracle.results import as_value, outline, tensors_in
from refgraph.semantics.choices import RANDOM

Verdict: TypeAlias = Literal["conforms", "violation", "inconclusive"]

FIRST_LOOK = 3
"""Sampled runs that every result gets, beside the exact and the canonical run."""
WIDTH = 4
"""How much wider the runs of the second look are."""
SECOND_LOOK = (24, 256)
"""The fewest and the most of them. A cheaper computation gets more, up to about `_EFFORT`."""
_EFFORT = 20_000_000  # in elements made
_NODE_COST = 5_000


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""
    output: str | None = None
    """The name of the result that decided it."""
    element: Element | None = None
    undefined: bool = False
    """The run has no result, or met something undefined, so a backend may also fail on it."""


@dataclass(frozen=True)
class Subject:
    """A computation to judge: a whole program, or one node."""

    names: Sequence[str]
    run: Callable[[Interpreter], Sequence[Value]]
    reach: Callable[[Node], Sequence[str]]
    """The results that depend on one of its top-level nodes."""
    end_to_end: bool
    """Only then are spreads pooled over rows, and can a result be too vague to judge."""


class Trial:
    """One result of a backend, compared with more and more runs until the verdict is clear."""

    def __init__(self, subject: Subject, profile: Profile, limits: Limits | None) -> None:
        self._subject, self._profile, self._limits = subject, profile, limits or Limits()
        self._work = 0
        self._excuses: dict[str, Event] = {}
        self._got: dict[str, Value | None] = {}
        self._outlines: dict[str, dict[str, None]] = {name: {} for name in subject.names}
        self._envelopes: dict[str, list[Envelope]] = {}

    def judge(self, results: Sequence[Any] | None, *, hasty: bool = False) -> Judgement:
        """`results` is None for a backend that gave none: then only the run itself is examined.
        A `hasty` judgement has a short second look, and so its violations need confirming."""
        with np.errstate(all="ignore"):
            try:
                canonical = self._first_run()
            except RunError as error:
                return Judgement("inconclusive", f"the run has no result: {error}", undefined=True)
            judgement = self._weigh(canonical, results, hasty)
        undefined = any(event.question.undefined for event in self._excuses.values())
        return replace(judgement, undefined=undefined)

    def _weigh(
        self, canonical: Sequence[Value], results: Sequence[Any] | None, hasty: bool
    ) -> Judgement:
        names = self._subject.names
        if results is None:
            return self._doubt() or Judgement("inconclusive", "there is no result to judge")
        if len(results) != len(names):
            return Judgement("violation", f"there are {len(results)} results for {len(names)}")
        for name, result, value in zip(names, results, canonical, strict=True):
            self._got[name] = as_value(result)
            for found, expected in zip(
                tensors_in(self._got[name]), tensors_in(value), strict=False
            ):
                if found.dtype != expected.dtype:
                    return Judgement("violation", f"the result is {found}, not {expected}", name)
        self._record(self._run(Exact()) or canonical, 1)
        self._record(canonical, 1)
        for seed, width in self._samples(hasty):
            self._record(self._run(Sampled(seed, width, self._profile)) or (), width)
        faults = list(self._faults())
        if certain := [fault for fault in faults if fault.verdict == "violation"]:
            return max(certain, key=lambda fault: fault.element.score if fault.element else np.inf)
        return faults[0] if faults else self._doubt() or Judgement("conforms")

    def _samples(self, hasty: bool) -> Iterator[tuple[int, float]]:
        """Seeds and widths, for as long as something is still outside."""
        fewest, most = SECOND_LOOK
        second = FIRST_LOOK + 1 if hasty else min(max(_EFFORT // self._work, fewest), most)
        for seed in range(1, 1 + FIRST_LOOK + second):
            # One node's own allowance is the rule itself, so no vagueness needs measuring.
            obliged = seed <= FIRST_LOOK and self._subject.end_to_end
            if not obliged and next(self._faults(), None) is None:
                return
            yield seed, 1 if seed <= FIRST_LOOK else WIDTH

    def _first_run(self) -> Sequence[Value]:
        def count(_: Any, __: Any, results: Sequence[Value]) -> None:
            sizes = (x.array.size for value in results for x in tensors_in(value))
            self._work += _NODE_COST + sum(sizes)

        self._work = 1
        interpreter = Interpreter(Canonical(), self._limits, count)
        values = self._subject.run(interpreter)
        self._excuse(interpreter.policy)
        # Noise can keep a loop from ever meeting its condition.
        steps = min(self._limits.steps, 10 * interpreter.entered + 1_000)
        self._limits = replace(self._limits, steps=steps)
        return values

    def _run(self, policy: Canonical) -> Sequence[Value] | None:
        try:
            values = self._subject.run(Interpreter(policy, self._limits))
        except (RunError, LimitError):
            return None  # these choices lead to no result, so they allow none
        self._excuse(policy)
        return values

    def _excuse(self, policy: Canonical) -> None:
        events = [e for e in policy.events if e.question.undefined or e.question is RANDOM]
        for node, event in {event.path[0]: event for event in events}.items():
            for name in self._subject.reach(node):
                if name not in self._excuses or event.question.undefined:
                    self._excuses[name] = event

    def _record(self, values: Sequence[Value], width: float) -> None:
        for name, value in zip(self._subject.names, values, strict=False):
            got = self._got[name]
            self._outlines[name][outline(value)] = None
            if name in self._excuses or outline(value) != outline(got):
                continue
            if name in self._envelopes:
                for envelope, sample in zip(self._envelopes[name], tensors_in(value), strict=True):
                    envelope.add(sample, width)
                continue
            options = {"pool": self._subject.end_to_end, "signed_zeros": self._profile.strict}
            pairs = zip(tensors_in(got), tensors_in(value), strict=True)
            self._envelopes[name] = [Envelope(x.array, centre, **options) for x, centre in pairs]

    def _faults(self) -> Iterator[Judgement]:
        for name, outlines in self._outlines.items():
            if name in self._excuses:
                continue
            verdict: Verdict = "violation" if len(outlines) == 1 else "inconclusive"
            unsure = "" if len(outlines) == 1 else "; but legal runs differ in shape"
            if name not in self._envelopes:
                found = f"the result is {outline(self._got[name])}, not {next(iter(outlines))}"
                yield Judgement(verdict, found + unsure, name)
            for item, envelope in enumerate(self._envelopes.get(name, ())):
                if element := envelope.worst():
                    reason = "a value is outside the allowed range" + unsure
                    yield Judgement(verdict, reason, name, replace(element, item=item))

    def _doubt(self) -> Judgement | None:
        """Why agreement proves nothing here, if it does not."""
        for name, (question, path) in self._excuses.items():
            return Judgement("inconclusive", f"it depends on {path[-1]}. {question.text}", name)
        for name, envelopes in self._envelopes.items() if self._subject.end_to_end else ():
            if any(envelope.is_vague() for envelope in envelopes):
                return Judgement("inconclusive", "rounding alone can change it entirely", name)
        return None
