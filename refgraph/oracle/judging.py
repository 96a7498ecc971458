"""The rule by which a result conforms. See `spec/accuracy.md`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Literal, TypeAlias

import numpy as np

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Exact, rounded
from refgraph.interpreter.profile import Profile
from refgraph.interpreter.sampled import Answering, Sampled
from refgraph.ir.graphs import Node
from refgraph.ir.values import Value, map_tensors
from refgraph.oracle.envelope import Element, Envelope, are_close
from refgraph.oracle.excuses import Excuses, Marking
from refgraph.oracle.results import are_identical, as_value, outline, tensors_in

Verdict: TypeAlias = Literal["conforms", "violation", "inconclusive"]

FIRST_LOOK = 3
"""Sampled runs beside the exact and the canonical run, unless the first leaves no doubt."""
WIDTH = 4
"""How much wider the runs of the second look are."""
SECOND_LOOK = (24, 256)
"""The fewest and the most of them. A cheaper computation gets more, up to about `_EFFORT`."""
_HASTY_LOOK = 8
_EFFORT = 20_000_000  # in elements made
_NODE_COST = 5_000
_COSTLY = 20_000_000  # a run of a second or more

_VAGUE = "rounding alone can change it entirely"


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
    reach: Callable[[Node | str], Sequence[str]]
    """The results that depend on one of its top-level nodes, or on one value."""
    end_to_end: bool
    """Only then are spreads pooled over rows, and can a result be too vague to judge."""
    rounds_once: bool = False
    """Then the canonical run is the exact one rounded, and need not be made."""


class Trial:
    """One result of a backend, compared with more and more runs until the verdict is clear."""

    def __init__(self, subject: Subject, profile: Profile, limits: Limits | None) -> None:
        self._subject, self._profile, self._limits = subject, profile, limits or Limits()
        self._work = 1
        self._early: dict[int, Sequence[Value] | None] = {}
        self._departed: set[int] = set()  # the runs that gave other answers to open questions
        self._excuses = Excuses(subject.reach, profile)
        self._got: dict[str, Value | None] = {}
        self._outlines: dict[str, Counter[str]] = {name: Counter() for name in subject.names}
        self._envelopes: dict[str, list[Envelope]] = {}

    @property
    def draws_at_random(self) -> bool:
        """Whether randomness, and nothing undefined, kept some result from being judged."""
        return bool(self._excuses.events) and not self._excuses.undefined

    @property
    def _all_excused(self) -> bool:
        return self._excuses.whole.issuperset(self._subject.names)

    def prepare(self) -> Iterator[None]:
        """Makes the runs of the first look one by one, for a caller that waits for the result."""
        if isinstance(self._canonical, RunError):
            return
        for seed in range(1 + FIRST_LOOK):
            yield
            if self._all_excused:
                return
            self._early[seed] = self._sample(seed)

    def judge(self, results: Sequence[Any] | None, *, hasty: bool = False) -> Judgement:
        """`results` is None for a backend that gave none: then only the run itself is examined.
        A `hasty` judgement has a short second look, and so its violations need confirming."""
        with np.errstate(all="ignore"):
            if isinstance(canonical := self._canonical, RunError):
                reason = f"the run has no result: {canonical}"
                return Judgement("inconclusive", reason, undefined=True)
            if results is None:
                judgement = self._doubt() or Judgement("inconclusive", "there is nothing to judge")
            else:
                judgement = self._take(results, canonical) or self._weigh(canonical, hasty)
        return replace(judgement, undefined=self._excuses.undefined)

    def _take(self, results: Sequence[Any], canonical: Sequence[Value]) -> Judgement | None:
        """Finds what no choice can change: the number of results, and their dtypes."""
        names = self._subject.names
        if len(results) != len(names):
            return Judgement("violation", f"there are {len(results)} results, not {len(names)}")
        for name, result, value in zip(names, results, canonical, strict=True):
            self._got[name] = self._excuses.comparable(name, as_value(result))
            for got, due in zip(tensors_in(self._got[name]), tensors_in(value), strict=False):
                if got.dtype != due.dtype:
                    return Judgement("violation", f"the result is {got}, not {due}", name)
        return None

    def _weigh(self, canonical: Sequence[Value], hasty: bool) -> Judgement:
        if self._all_excused or self._is_canonical(canonical):
            return self._doubt() or Judgement("conforms")
        self._record(self._sample(0) or canonical, 1)
        self._record(canonical, 1)
        fewest, most = SECOND_LOOK
        runs = min(max(_EFFORT // self._work, fewest), most)
        for seed in range(1, 1 + FIRST_LOOK + (_HASTY_LOOK if hasty else runs)):
            if seed == 1 + FIRST_LOOK and self._work > _COSTLY and (doubt := self._hopeless()):
                return doubt
            # One node's own allowance is the rule itself, so no vagueness needs measuring.
            obliged = seed <= FIRST_LOOK and self._subject.end_to_end
            obliged = obliged and (seed == 1 or not self._are_sharp())
            if not obliged and not self._outside():
                break
            sample = self._sample(seed) or ()
            # In a graph, answers compound in more ways than any number of runs could show.
            apart = seed in self._departed and not self._subject.end_to_end and runs == most
            centre = self._run(Answering(seed, self._profile)) if apart else None
            self._record(sample, _width(seed), centre)
        faults = [self._fault(name) for name in self._outside()]
        if certain := [fault for fault in faults if fault.verdict == "violation"]:
            return max(certain, key=lambda fault: fault.element.score if fault.element else np.inf)
        return faults[0] if faults else self._doubt() or Judgement("conforms")

    def _is_canonical(self, canonical: Sequence[Value]) -> bool:
        """Whether the results are the canonical ones, bit for bit, and far from vague."""
        if not all(map(are_identical, self._got.values(), canonical)):
            return False
        if not self._subject.end_to_end:
            return True
        sample = self._early[1] = self._sample(1)
        if sample is None or list(map(outline, sample)) != list(map(outline, canonical)):
            return False
        pairs = (
            zip(*map(tensors_in, two), strict=True) for two in zip(sample, canonical, strict=True)
        )
        return all(are_close(x.array, y.array) for x, y in chain.from_iterable(pairs))

    def _are_sharp(self) -> bool:
        return all(x.is_sharp() for envelopes in self._envelopes.values() for x in envelopes)

    @cached_property
    def _canonical(self) -> Sequence[Value] | RunError:
        def count(_: Any, __: Any, results: Sequence[Value]) -> None:
            sizes = (x.array.size for value in results for x in tensors_in(value))
            self._work += _NODE_COST + sum(sizes)

        policy = Exact() if self._subject.rounds_once else Canonical()
        interpreter = Marking(policy, self._limits, count)
        try:
            values = self._subject.run(interpreter)
        except RunError as error:
            return error
        self._excuses.take(interpreter)
        # Noise can keep a loop from ever meeting its condition.
        steps = min(self._limits.steps, 10 * interpreter.entered + 1_000)
        self._limits = replace(self._limits, steps=steps)
        if not self._subject.rounds_once:
            return values
        self._early[0] = values
        return [map_tensors(value, rounded) for value in values]

    def _sample(self, seed: int) -> Sequence[Value] | None:
        """Seed 0 stands for the exact run."""
        if seed in self._early:
            return self._early.pop(seed)
        if not seed:
            return self._run(Exact())
        values = self._run(policy := Sampled(seed, _width(seed), self._profile))
        self._departed.update([seed] if policy.departed else [])
        return values

    def _run(self, policy: Canonical) -> Sequence[Value] | None:
        interpreter = Marking(policy, self._limits)
        try:
            values = self._subject.run(interpreter)
        except (RunError, LimitError):
            return None  # these choices lead to no result, so they allow none
        self._excuses.take(interpreter)
        return values

    def _record(
        self, values: Sequence[Value], width: float, centres: Sequence[Value] | None = None
    ) -> None:
        for position, (name, found) in enumerate(zip(self._subject.names, values, strict=False)):
            got, value = self._got[name], self._excuses.comparable(name, found)
            self._outlines[name][shape := outline(value)] += 1
            places = self._excuses.places.pop(name, ())
            if name in self._excuses.whole or shape != outline(got):
                continue
            if name in self._envelopes:
                centre = self._excuses.comparable(name, centres[position]) if centres else None
                own = tensors_in(centre) if centre and outline(centre) == shape else []
                for envelope, x, y in zip_longest(self._envelopes[name], tensors_in(value), own):
                    envelope.add(x, width, y)
            else:
                how = {"whole": self._subject.end_to_end, "signed_zeros": self._profile.strict}
                pairs = zip(tensors_in(got), tensors_in(value), strict=True)
                self._envelopes[name] = [Envelope(x.array, centre, **how) for x, centre in pairs]
            for some in places:
                if some.shape == tensors_in(got)[0].shape:
                    self._envelopes[name][0].excuse(some)

    def _outside(self) -> list[str]:
        """The results that the runs so far do not account for."""
        return [
            name
            for name in self._subject.names
            if name not in self._excuses.whole
            and not (name in self._envelopes and all(x.holds() for x in self._envelopes[name]))
        ]

    def _fault(self, name: str) -> Judgement:
        outlines, found, element = self._outlines[name], outline(self._got[name]), None
        reason = f"the result is {found}, not {next(iter(outlines))}"
        for item, envelope in enumerate(self._envelopes.get(name, ())):
            if not envelope.holds():
                reason = "a value is outside the allowed range"
                element = replace(envelope.worst(), item=item)
                break
        # Two shapes come of one decision, and the runs that took it show what follows from it.
        if len(outlines) == 1 or (len(outlines) == 2 and 4 * outlines[found] >= outlines.total()):
            return Judgement("violation", reason, name, element)
        return Judgement("inconclusive", f"{reason}; but legal runs differ in shape", name, element)

    def _hopeless(self) -> Judgement | None:
        """The verdict, if all that is outside is so ill-conditioned that more runs say little."""
        outside = self._outside()
        if not self._subject.end_to_end or not outside:
            return None
        for name in outside:
            vague = any(envelope.is_vague() for envelope in self._envelopes.get(name, ()))
            if not vague and len(self._outlines[name]) == 1:
                return None
        return Judgement("inconclusive", _VAGUE, outside[0])

    def _doubt(self) -> Judgement | None:
        """Why agreement proves nothing here, if it does not."""
        for name, (question, path) in self._excuses.events.items():
            return Judgement("inconclusive", f"it depends on {path[-1]}. {question.text}", name)
        for name, envelopes in self._envelopes.items():
            if any(envelope.is_vague() for envelope in envelopes):
                return Judgement("inconclusive", _VAGUE, name)
        return None


def _width(seed: int) -> float:
    return 1 if seed <= FIRST_LOOK else WIDTH
