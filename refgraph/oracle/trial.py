"""The rule by which a result conforms. See `spec/accuracy.md`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice, zip_longest
from typing import Any, Literal, TypeAlias

import numpy as np

from refgraph.errors import RunError
from refgraph.interpreter.limits import Limits
from refgraph.ir.values import Value
from refgraph.oracle import constants
from refgraph.oracle.envelope import Element, Envelope, are_close
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import are_identical, as_value, outline, tensors_in
from refgraph.oracle.runs import Runs, Sample, Subject

Verdict: TypeAlias = Literal["conforms", "violation", "inconclusive"]

_ILL_CONDITIONED = "rounding alone can change it entirely"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str = ""
    output: str | None = None
    """The name of the result that decided it."""
    element: Element | None = None
    undefined: bool = False
    """The run has no result, or met something undefined, so a backend may also fail on it."""


class Trial:
    """Judges results of one computation. They share its runs."""

    def __init__(self, subject: Subject, profile: Profile, limits: Limits | None) -> None:
        self._runs = Runs(subject, profile, limits)

    @property
    def draws_at_random(self) -> bool:
        """Whether randomness, and nothing undefined, kept some result from being judged."""
        return bool(self._runs.undefined.events) and not self._runs.undefined.may_fail

    def prepare(self) -> Iterator[None]:
        """Makes the screening runs one by one, for a caller that waits for the result."""
        if isinstance(self._runs.canonical, RunError):
            return
        for seed in range(1 + constants.SCREENING_RUNS):
            yield
            if self._runs.all_undefined:
                return
            self._runs.sample(seed, keep=True)

    def judge(self, results: Sequence[Any] | None, *, quick: bool = False) -> Judgement:
        """`results` is None for a backend that gave none: then only the run itself is examined.
        A `quick` judgement has a short confirmation, and so its violations are only suspects."""
        with np.errstate(all="ignore"):
            if isinstance(canonical := self._runs.canonical, RunError):
                reason = f"the run has no result: {canonical}"
                return Judgement("inconclusive", reason, undefined=True)
            judgement = _Comparison(self._runs).judge(results, canonical, quick)
        return replace(judgement, undefined=self._runs.undefined.may_fail)


class _Comparison:
    """One set of results, compared with more and more runs until the verdict is clear."""

    def __init__(self, runs: Runs) -> None:
        self._runs, self._subject, self._undefined = runs, runs.subject, runs.undefined
        self._got: dict[str, Value | None] = {}
        self._outlines: dict[str, Counter[str]] = {name: Counter() for name in runs.subject.names}
        self._envelopes: dict[str, list[Envelope]] = {}

    def judge(
        self, results: Sequence[Any] | None, canonical: Sequence[Value], quick: bool
    ) -> Judgement:
        if results is None:
            return self._doubt() or Judgement("inconclusive", "there is nothing to judge")
        return self._take(results, canonical) or self._weigh(canonical, quick)

    def _take(self, results: Sequence[Any], canonical: Sequence[Value]) -> Judgement | None:
        """Finds what no choice can change: the number of results, and their dtypes."""
        names = self._subject.names
        if len(results) != len(names):
            return Judgement("violation", f"there are {len(results)} results, not {len(names)}")
        for name, result, value in zip(names, results, canonical, strict=True):
            self._got[name] = self._undefined.comparable(name, as_value(result))
            for got, due in zip(tensors_in(self._got[name]), tensors_in(value), strict=False):
                if got.dtype != due.dtype:
                    return Judgement("violation", f"the result is {got}, not {due}", name)
        return None

    def _weigh(self, canonical: Sequence[Value], quick: bool) -> Judgement:
        if self._runs.all_undefined or self._is_canonical(canonical):
            return self._doubt() or Judgement("conforms")
        self._record(Sample(self._runs.sample(0).values or canonical))
        self._record(Sample(canonical))
        fewest, most = constants.CONFIRMATION_RUNS
        compounds = self._subject.end_to_end and self._undefined.met_a_question
        effort = constants.EFFORT * (constants.COMPOUNDING if compounds else 1)
        runs = min(max(effort // self._runs.work, fewest), most)
        # In a graph, answers compound in more ways than any number of runs could show.
        apart = not self._subject.end_to_end and runs == most
        self._screen(apart)
        if self._runs.work > constants.COSTLY and (doubt := self._hopeless()):
            return doubt
        self._confirm(constants.QUICK_RUNS if quick else runs, apart, repeats=not quick)
        faults = [self._fault(name) for name in self._outside()]
        if certain := [fault for fault in faults if fault.verdict == "violation"]:
            return max(certain, key=lambda fault: fault.element.score if fault.element else np.inf)
        return faults[0] if faults else self._doubt() or Judgement("conforms")

    def _screen(self, apart: bool) -> None:
        for seed in range(1, 1 + constants.SCREENING_RUNS):
            # One node's own allowance is the rule itself, so its conditioning is not measured.
            obliged = self._subject.end_to_end and (seed == 1 or not self._are_sharp())
            if not obliged and not self._outside():
                return
            self._add_run(seed, apart)

    def _confirm(self, runs: int, apart: bool, *, repeats: bool) -> None:
        """Of very many elements at a threshold, chance leaves a few on one side in every run. So a
        round that settles most of what it was given is repeated."""
        seeds = count(1 + constants.SCREENING_RUNS)
        while self._outside():
            before = self._unsettled()
            for seed in islice(seeds, runs):
                self._add_run(seed, apart)
                if not self._outside():
                    return
            if not repeats or 2 * self._unsettled() >= before:
                return

    def _add_run(self, seed: int, apart: bool) -> None:
        sample = self._runs.sample(seed)
        self._record(sample, self._runs.centre(seed) if apart and sample.departed else ())

    def _unsettled(self) -> int:
        return sum(x.unsettled() for name in self._outside() for x in self._envelopes.get(name, ()))

    def _is_canonical(self, canonical: Sequence[Value]) -> bool:
        """Whether the results are the canonical ones, bit for bit, and well-conditioned."""
        if not all(map(are_identical, self._got.values(), canonical)):
            return False
        if not self._subject.end_to_end:
            return True
        sample = self._runs.sample(1, keep=True).values
        if list(map(outline, sample)) != list(map(outline, canonical)):
            return False
        noisy, due = (
            [x.array for one in run for x in tensors_in(one)] for run in (sample, canonical)
        )
        return all(map(are_close, noisy, due))

    def _are_sharp(self) -> bool:
        return all(x.is_sharp() for envelopes in self._envelopes.values() for x in envelopes)

    def _record(self, sample: Sample, centres: Sequence[Value] = ()) -> None:
        named = zip(self._subject.names, sample.values, strict=False)
        for position, (name, found) in enumerate(named):
            got, value = self._got[name], self._undefined.comparable(name, found)
            self._outlines[name][shape := outline(value)] += 1
            if name in self._undefined.whole or shape != outline(got):
                continue
            if name in self._envelopes:
                centre = self._undefined.comparable(name, centres[position]) if centres else None
                own = tensors_in(centre) if centre and outline(centre) == shape else []
                for envelope, x, y in zip_longest(self._envelopes[name], tensors_in(value), own):
                    envelope.add(x, sample.width, y)
                    # The signs of several such infinities combine in more ways than runs can show.
                    if sample.overflowed and self._subject.end_to_end:
                        envelope.exempt_new_nans(x)
            else:
                how = {"whole": self._subject.end_to_end, "signed_zeros": self._runs.profile.strict}
                pairs = zip(tensors_in(got), tensors_in(value), strict=True)
                self._envelopes[name] = [Envelope(x.array, centre, **how) for x, centre in pairs]
            for shape_of_run, places in self._undefined.places.get(name, {}).items():
                if shape_of_run == tensors_in(got)[0].shape:
                    self._envelopes[name][0].exempt(places)

    def _outside(self) -> list[str]:
        """The results that the runs so far do not account for."""
        return [
            name
            for name in self._subject.names
            if name not in self._undefined.whole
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
            lost = any(x.is_ill_conditioned() for x in self._envelopes.get(name, ()))
            if not lost and len(self._outlines[name]) == 1:
                return None
        return Judgement("inconclusive", _ILL_CONDITIONED, outside[0])

    def _doubt(self) -> Judgement | None:
        """Why agreement proves nothing here, if it does not."""
        for name, (question, path) in self._undefined.events.items():
            return Judgement("inconclusive", f"it depends on {path[-1]}. {question.text}", name)
        for name, envelopes in self._envelopes.items():
            if any(envelope.is_ill_conditioned() for envelope in envelopes):
                return Judgement("inconclusive", _ILL_CONDITIONED, name)
        return None
