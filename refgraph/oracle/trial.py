"""The course of a judgement: screening, confirmation and the verdict. See `spec/accuracy.md`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np

from refgraph.errors import RunError
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.oracle import constants
from refgraph.oracle.answers import HABITS, Reading
from refgraph.oracle.bias import find_bias
from refgraph.oracle.judgement import Doubt, Error, Judgement, inconclusive, violation
from refgraph.oracle.profile import Profile
from refgraph.oracle.readings import dead_end, nearest_reading, open_questions, other_readings
from refgraph.oracle.results import are_identical, as_value, largest_errors, outline, tensors_in
from refgraph.oracle.rows import only_rows
from refgraph.oracle.runs import Runs, Sample, Subject
from refgraph.oracle.tally import ILL_CONDITIONED, Tally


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
        for seed in (1,) if self._runs.tail else range(1 + constants.SCREENING_RUNS):
            yield
            if self._runs.undefined.whole.issuperset(self._runs.subject.names):
                return
            if seed:
                self._runs.sample(seed, {}, keep=True)
            else:
                self._runs.exact({})

    def judge(self, results: Sequence[Any] | None, *, quick: bool = False) -> Judgement:
        """`results` is None for a backend that gave none: then only the run itself is examined.
        A `quick` judgement has a short confirmation, and so its violations are only suspects."""
        with np.errstate(all="ignore"):
            if isinstance(canonical := self._runs.canonical, RunError):
                reason = f"the run has no result: {canonical}"
                return replace(inconclusive(Doubt.UNDEFINED, reason), undefined=True)
            if results is None:
                if excuse := self._runs.undefined.excuse() or dead_end(self._runs):
                    return excuse
                nothing = inconclusive(Doubt.NO_RESULTS, "there is nothing to judge")
                judgement = self._runs.undefined.doubt() or nothing
            else:
                got = list(map(as_value, results))
                wrong = _wrong_dtypes(self._runs.subject.names, got, canonical)
                judgement = wrong or _Comparison(self._runs, got, canonical, quick).judge()
        return replace(judgement, undefined=self._runs.undefined.may_fail)


def _wrong_dtypes(
    names: Sequence[str], results: Sequence[Value | None], canonical: Sequence[Value]
) -> Judgement | None:
    """Finds what no choice can change: the number of results, and their dtypes."""
    if len(results) != len(names):
        return violation(f"there are {len(results)} results, not {len(names)}")
    for name, result, value in zip(names, results, canonical, strict=True):
        for got, due in zip(tensors_in(result), tensors_in(value), strict=False):
            if got.dtype != due.dtype:
                return violation(f"the result is {got}, not {due}", name)
    return None


class _Comparison:
    """One set of results, compared with more and more runs until the verdict is clear."""

    def __init__(
        self, runs: Runs, got: Sequence[Value | None], canonical: Sequence[Value], quick: bool
    ) -> None:
        self._runs, self._got, self._canonical, self._quick = runs, got, canonical, quick
        self._whole = runs.subject.end_to_end
        self._compares = not all(map(are_identical, got, canonical))
        self._reading: Reading = {}
        self._is_mixed = False  # whether it took runs that answer at random
        self._tallies: list[Tally] = []

        x, is_large = got[0] if len(got) == 1 else None, runs.work > constants.MANY_ROWS
        is_matrix = isinstance(x, Tensor) and x.array.ndim > 1 and dtypes.is_float(x.dtype)
        self._has_rows = is_large and is_matrix and bool(runs.subject.on)

        fewest, most = constants.CONFIRMATION_RUNS
        compounds = self._whole and runs.undefined.met_a_question
        effort = constants.EFFORT * (constants.COMPOUNDING if compounds else 1)
        self._round = min(max(effort // runs.work, fewest), most)
        # In a graph, answers compound in more ways than any number of runs could show.
        self._apart = not self._whole and self._round == most

    def judge(self) -> Judgement:
        if not self._glance():
            self._screen()
        if self._outside() and (reading := nearest_reading(self._runs, self._got)):
            self._reading = reading
            self._screen()
        if self._whole and self._runs.work > constants.SMALL:
            self._screen_other_readings()
        judgement = self._fault() or self._bias() or self._doubt() or Judgement("conforms")
        judgement = replace(judgement, error=self._error())
        if judgement.verdict == "violation":
            return judgement
        found = filter(None, (x.sensitivity() for x in self._tallies))
        judgement = replace(judgement, sensitivity=min(found, default=None))
        if judgement.verdict != "conforms" or self._quick:
            return judgement
        questions = open_questions(self._runs, self._reading, self._got)
        return replace(judgement, open_questions=tuple(questions))

    def is_inside(self) -> bool:
        self._screen()
        return not self._fault() and not self._runs.undefined.met_a_question

    def _start(self, *, exact: bool) -> None:
        runs, pairs = self._runs, enumerate(zip(self._got, self._canonical, strict=True))
        self._tallies = [Tally(runs, at, *pair, self._compares, exact) for at, pair in pairs]

    def _glance(self) -> bool:
        """Rule A19: whether one sampled run of a large graph, and variations of it, suffice."""
        runs = self._runs
        if not runs.tail or not self._compares or runs.undefined.events:
            return False
        self._start(exact=False)
        self._add(Sample(self._canonical))
        self._add(first := runs.sample(1, {}))
        if not first.values or runs.undefined.events or not self._is_clear():
            return False
        left = [math.inf] * 2
        for variation in runs.variations():
            self._add(variation)
            left.append(self._unsettled())
            if not left[-1] or left[-1] >= left[-3]:
                break
        return not self._outside() and not runs.undefined.events

    def _screen(self) -> None:
        """A few runs at the allowances' own size, all under one reading."""
        runs = self._runs
        self._start(exact=self._compares or not self._whole)
        if all(x.is_free for x in self._tallies):
            return
        if self._compares or not self._whole:
            self._add(Sample(runs.exact(self._reading) or self._canonical))
        if not self._reading:
            self._add(Sample(self._canonical))
        elif self._whole and runs.work <= constants.SMALL:
            self._add(runs.rounding_only(self._reading))
        for seed in range(1, 1 + constants.SCREENING_RUNS):
            if (runs.is_exact or (seed > 1 and self._is_clear())) and not self._outside():
                return
            self._add_run(seed, self._reading)
            if self._whole and not self._compares and not all(x.is_clear() for x in self._tallies):
                self._compares = True  # only the exact run shows what rounding has left of it
                self._screen()
                return

    def _screen_other_readings(self) -> None:
        """The nearest exact run can mislead. Where an answer rounds coarsely and the graph is
        chaotic, two runs that take it are further apart than each is from one that does not."""
        for reading in other_readings(self._runs, self._reading):
            if not (outside := self._unsettled()):
                return
            best, self._reading = (self._reading, self._tallies), reading
            self._screen()
            if not all(x.envelopes for x in self._outside()) or 2 * self._unsettled() > outside:
                self._reading, self._tallies = best

    def _is_clear(self) -> bool:
        spare = self._whole and not self._quick and self._runs.work <= constants.SMALL
        return all(x.is_clear() and not (spare and x.is_small()) for x in self._tallies)

    def _fault(self) -> Judgement | None:
        if not (outside := self._outside()):
            return None
        costly = self._whole and self._runs.work > constants.COSTLY
        if costly and all(x.is_hopeless() for x in outside):
            if any(x.gross_fault() for x in outside):
                self._confirm(constants.QUICK_RUNS, repeats=False)
            gross = next(filter(None, (x.gross_fault() for x in self._outside())), None)
            lost = inconclusive(Doubt.ILL_CONDITIONED, ILL_CONDITIONED, outside[0].name)
            return gross or self._runs.undefined.doubt() or lost
        self._confirm(constants.QUICK_RUNS if self._quick else self._round, repeats=not self._quick)
        faults = filter(None, (x.fault() for x in self._outside()))
        return max(faults, key=lambda fault: fault.ratio or 0, default=None)

    def _confirm(self, length: int, *, repeats: bool) -> None:
        """Wide runs. Of very many elements at a threshold, chance leaves a few on one side in every
        run. So a round that settles most of what it was given is repeated."""
        first = 1 + constants.SCREENING_RUNS
        seeds = count(first)
        self._runs.suspect(x for tally in self._outside() for x in tally.envelopes)
        while self._outside():
            before = self._unsettled()
            for seed in islice(seeds, length):
                # Mixed answers blur a graph, so they wait until one reading has not been enough.
                self._is_mixed = seed >= first + length // 4
                self._add_run(seed, None if self._is_mixed else self._reading)
                if not self._outside():
                    return
            if not repeats or 2 * self._unsettled() >= before:
                return

    def _add_run(self, seed: int, reading: Reading | None) -> None:
        sample = self._runs.sample(seed, reading, keep=not self._compares and seed == 1)
        if self._apart and sample.departed:
            sample = sample._replace(centre=self._runs.centre(seed, reading))
        self._add(sample)
        if self._has_rows:
            self._settle_rows()

    def _settle_rows(self) -> None:
        """Once few rows have an element outside, they are judged by themselves."""
        runs, (tally,), (got,) = self._runs, self._tallies, self._got
        if runs.undefined.met_a_question or not tally.envelopes or not tally.is_outside():
            return
        assert isinstance(got, Tensor)
        (*leading, length), envelope = got.array.shape, tally.envelopes[0]
        rows = np.unique(envelope.outside() // length)
        if rows.size > constants.FEW_ROWS * math.prod(leading):
            return
        self._has_rows = False
        if part := runs.of_rows(tuple(leading), rows):
            assert not isinstance(part.canonical, RunError)
            given = [only_rows(got, tuple(leading), rows)]
            if _Comparison(part, given, part.canonical, self._quick).is_inside():
                envelope.exempt(np.ones(got.array.size, bool))

    def _add(self, sample: Sample) -> None:
        for tally in self._tallies:
            tally.add(sample)

    def _outside(self) -> list[Tally]:
        return [x for x in self._tallies if x.is_outside()]

    def _unsettled(self) -> int:
        return sum(x.unsettled() for tally in self._outside() for x in tally.envelopes)

    def _bias(self) -> Judgement | None:
        """Only for one node whose results are stored more coarsely than they are computed."""
        runs, profile = self._runs, self._runs.profile
        if self._whole or not self._compares or runs.is_exact or runs.undefined.events:
            return None

        def wide_runs(position: int) -> Iterator[Array]:
            first = 1 + constants.SCREENING_RUNS + constants.ENOUGH_WIDE_RUNS
            for seed in range(first, first + len(HABITS)):
                values = runs.sample(seed, self._reading).values
                if values and outline(values[position]) == outline(self._got[position]):
                    yield tensors_in(values[position])[0].array.astype(np.float64).reshape(-1)

        for position, (name, got) in enumerate(zip(runs.subject.names, self._got, strict=True)):
            if not isinstance(got, Tensor) or not dtypes.is_float(got.dtype):
                continue
            storage = profile.storage(got.dtype)
            if dtypes.TABLE[storage].bits != 16 or profile.accumulator(got.dtype) == storage:
                continue
            exact = (runs.exact(self._reading) or self._canonical)[position]
            if isinstance(exact, Tensor) and exact.shape == got.shape:
                flat = got.array.reshape(-1), exact.array.astype(np.float64).reshape(-1)
                if found := find_bias(*flat, storage, wide_runs(position), shared=runs.shares):
                    return violation(found[0], name, ratio=found[1])
        return None

    def _doubt(self) -> Judgement | None:
        doubts = (x.doubt() for x in self._tallies if not x.is_free)
        doubt = self._runs.undefined.doubt() or next(filter(None, doubts), None)
        if not doubt and self._is_mixed and self._whole and self._runs.undefined.questions:
            reason = "no one set of answers to open questions gives it, and a mix could hide errors"
            return inconclusive(Doubt.ILL_CONDITIONED, reason)
        return doubt

    def _error(self) -> Error | None:
        if not self._compares:
            return None if all(x.is_free for x in self._tallies) else Error()
        if not (tallies := [x for x in self._tallies if x.envelopes and not x.is_free]):
            return None
        due = self._runs.exact(self._reading) if self._reading else self._canonical
        absolute, relative = np.max([largest_errors(x.got, x.pick(due)) for x in tallies], 0)
        size = sum(x.array.size for tally in tallies for x in tensors_in(tally.got))
        outside = sum(x.unsettled() for tally in tallies for x in tally.envelopes)
        return Error(float(absolute), float(relative), outside / max(size, 1))
