"""One of a backend's results, and what the runs so far say about it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import cast

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.values import Shape, Tensor, Value, shapes_differ
from refgraph.oracle.blocks import BLOCK
from refgraph.oracle.constants import BOUND_SLACK, GROSS, MARGIN
from refgraph.oracle.envelope import Envelope, Screened
from refgraph.oracle.judgement import Doubt, Element, Judgement, inconclusive, violation
from refgraph.oracle.power import Probe
from refgraph.oracle.ranges import Bounds, differ_in_distribution, peak
from refgraph.oracle.results import floats_in, outline, tensors_in
from refgraph.oracle.runs import Runs, Sample

ILL_CONDITIONED = "rounding alone can change it entirely"


class Tally:
    def __init__(
        self,
        runs: Runs,
        position: int,
        got: Value | None,
        canonical: Value,
        compares: bool,
        exact: bool,
    ) -> None:
        """A result that is the canonical one needs no comparing, and only its power is measured.
        The first run that is added is the `exact` one, or else the canonical one."""
        self._exact = exact
        self._runs, self._undefined, self._whole = runs, runs.undefined, runs.subject.end_to_end
        self._position, self.name, self._compares = position, runs.subject.names[position], compares
        self.got = self._undefined.comparable(self.name, got)
        self._canonical = self._undefined.comparable(self.name, canonical)
        self._outline = outline(self.got)
        self._outlines: Counter[str] = Counter()
        self._shapes: set[Shape] = set()
        self._is_matched = False  # whether some run had its shape
        self.envelopes: list[Envelope] = []
        self._probes: dict[int, Probe] = {}
        self._bounds = self._broken_bounds() if compares else None
        self._peak = _peak(self.got) if compares and (self._whole or self.is_free) else 0
        self._note_size(self._canonical)

    @property
    def is_free(self) -> bool:
        """Whether its elements depend on a draw or on something undefined."""
        return self.name in self._undefined.whole

    def add(self, sample: Sample) -> None:
        """The first run that has the result's shape is the centre for those that follow."""
        if not sample.values:
            return
        value = self.pick(sample.values)
        self._outlines[shape := outline(value)] += 1
        self._shapes.add(value.shape if isinstance(value, Tensor) else None)
        self._note_size(value)
        if self.is_free or shape != self._outline:
            return
        tensors = tensors_in(value)
        if not self._is_matched:
            self._start(tensors)
        else:
            centre = self.pick(sample.centre)
            own = tensors_in(centre) if centre and outline(centre) == shape else []
            for envelope, x, y in zip_longest(self.envelopes, tensors, own):
                if envelope:
                    envelope.add(x, sample.width, y)
                # The signs of several such infinities combine in more ways than runs can show.
                if envelope and sample.overflowed and self._whole:
                    envelope.exempt_new_nans(x)
            # A sample with a centre of its own took other answers, and says nothing of these.
            for item, probe in self._probes.items() if sample.width and not own else ():
                probe.add(tensors[item], sample.width)
        for shape_of_run, places in self._undefined.places.get(self.name, {}).items():
            if self.envelopes and shape_of_run == tensors[0].shape:
                self.envelopes[0].exempt(places)

    def pick(self, values: Sequence[Value]) -> Value | None:
        """Its counterpart among the results of a run."""
        return self._undefined.comparable(self.name, values[self._position]) if values else None

    def is_outside(self) -> bool:
        """Whether the runs so far do not account for it."""
        if self.is_free:
            return self._compares and self.gross_fault() is not None
        return not self._is_matched or not all(x.holds() for x in self.envelopes)

    def fault(self) -> Judgement | None:
        """For a result that is outside."""
        if self.is_free:
            return self.gross_fault()
        found = self._wrong_outline()
        for item, envelope in enumerate(self.envelopes):
            if not envelope.holds():
                element = replace(envelope.worst(), item=item)
                found = violation("a value is outside the allowed range", self.name, element)
                break
        # Two shapes come of one decision, and the runs that took it show what follows from it.
        is_common = 4 * self._outlines[self._outline] >= self._outlines.total()
        if len(self._outlines) == 1 or (len(self._outlines) == 2 and is_common):
            return found
        reason = f"{found.reason}; but legal runs differ in shape"
        doubt = replace(inconclusive(Doubt.SHAPES, reason, self.name), element=found.element)
        return self.gross_fault() or doubt

    def gross_fault(self) -> Judgement | None:
        """Rule A16: what neither rounding nor a draw explains."""
        if self._outline not in self._outlines and self._has_wrong_type():
            return self._wrong_outline()
        if self.name in self._undefined.arbitrary:
            return None
        if self._bounds and isinstance(self.got, Tensor):
            x, (low, high) = self.got.array.astype(np.float64), self._bounds
            index = tuple(map(int, np.argwhere((x < low) | (x > high))[0]))
            got = self.got.array.item(index)
            element = Element(index, got, min(max(got, low), high), low, high, np.inf)
            return violation("a value is outside the operator's range", self.name, element)
        if self._peak == np.inf:
            return violation("it holds an infinity or a NaN, and no legal run does", self.name)
        if self._peak:
            reason = f"it reaches {self._peak:.3g}, over {GROSS} times as far as any legal run"
            return violation(reason, self.name)
        if self.is_free and self._runs.subject.is_one_operator:
            pairs = zip(tensors_in(self.got), tensors_in(self._canonical), strict=False)
            if any(x.shape == y.shape and differ_in_distribution(x, y) for x, y in pairs):
                return violation("the draws do not have the operator's distribution", self.name)
        return None

    def is_hopeless(self) -> bool:
        """Whether more runs would say little about its elements."""
        return self.is_free or len(self._outlines) > 1 or self._is_ill_conditioned()

    def is_clear(self) -> bool:
        """Whether it so clearly has power that more runs would not take that away."""
        if self._whole and self._is_ill_conditioned(MARGIN, share=1 / 4):
            return False
        return (self.sensitivity() or 0) < 1 / 4

    def is_small(self) -> bool:
        return any(probe.is_small() for probe in self._probes.values())

    def sensitivity(self) -> float | None:
        found = [probe.sensitivity for probe in self._probes.values()]
        if self._runs.is_exact:
            storage = self._runs.profile.storage
            found = [
                2 * dtypes.unit_roundoff(storage(x.dtype)) for x in floats_in(self.got) if x.size
            ]
        return None if self.is_free else min(filter(None, found), default=None)

    def doubt(self) -> Judgement | None:
        """Why agreement proves nothing here, if it does not."""
        if any(x.gave_up for x in self.envelopes) or (self._whole and self._is_ill_conditioned()):
            return inconclusive(Doubt.ILL_CONDITIONED, ILL_CONDITIONED, self.name)
        if self._is_hidden_by_nan():
            return inconclusive(Doubt.NO_POWER, "it is mostly NaN, which hides errors", self.name)
        if not self._runs.is_exact and (self.sensitivity() or 0) >= 1:
            reason = "so much error is allowed that zeros would pass too"
            return inconclusive(Doubt.NO_POWER, reason, self.name)
        return None

    def _start(self, centres: list[Tensor]) -> None:
        self._is_matched, profile = True, self._runs.profile
        bounds = None if self.name in self._undefined.arbitrary else self._bounds
        pools = not self._runs.subject.is_one_operator
        for item, (got, centre) in enumerate(zip(tensors_in(self.got), centres, strict=True)):
            is_many = got.array.size > BLOCK and got.dtype in (dtypes.FLOAT32, dtypes.FLOAT16)
            if self._compares and is_many and not pools and not bounds:
                self.envelopes.append(cast(Envelope, Screened(got.array, centre, profile.strict)))
            elif self._compares:
                envelope = Envelope(got.array, centre, bounds, pools, profile.strict)
                self.envelopes.append(envelope)
            storage = profile.storage(got.dtype) if dtypes.is_float(got.dtype) else None
            # The integers and truths of one node are exact, or have two neighbouring values.
            counts = self._whole and (dtypes.is_integer(got.dtype) or got.dtype == dtypes.BOOL)
            if (storage is not None or counts) and not self._runs.is_exact:
                self._probes[item] = Probe(got.array, centre, storage, exact=self._exact)

    def _is_ill_conditioned(self, margin: float = 1, share: float = 1 / 2) -> bool:
        return any(probe.is_ill_conditioned(margin, share) for probe in self._probes.values())

    def _is_hidden_by_nan(self) -> bool:
        """NaN is a result like any other only where one operator is tried on special values."""
        floats, runs = floats_in(self.got), self._runs
        if 2 * sum(np.count_nonzero(x != x) for x in floats) <= sum(x.size for x in floats):
            return False
        lowered = any(runs.profile.storage(x.dtype) != x.dtype for x in floats)
        return self._whole or lowered or runs.summed or runs.subject.inherits_nan()

    def _broken_bounds(self) -> Bounds | None:
        """The range of the operator that made it, if it has one and some element is outside."""
        bounds, got, due = self._runs.bounds.get(self.name), self.got, self._canonical
        if not bounds or not isinstance(got, Tensor) or not isinstance(due, Tensor):
            return None
        low, high = bounds
        if dtypes.is_float(got.dtype):
            slack = BOUND_SLACK * dtypes.unit_roundoff(self._runs.profile.storage(got.dtype))
            low, high = low - abs(low) * slack, high + abs(high) * slack

        def leaves(x: Tensor) -> bool:
            wide = x.array if x.dtype == dtypes.FLOAT32 else x.array.astype(np.float64, copy=False)
            least = float(np.fmin.reduce(wide, None, initial=np.inf))
            return least < low or float(np.fmax.reduce(wide, None, initial=-np.inf)) > high

        return (low, high) if leaves(got) and not leaves(due) else None

    def _note_size(self, value: Value | None) -> None:
        """Forgets the result's peak once a run comes near it. A run of zeros gives no scale."""
        if self._peak:
            reached = _peak(value)
            if self._peak <= GROSS * reached or (not reached and self._peak < np.inf):
                self._peak = 0

    def _wrong_outline(self) -> Judgement:
        return violation(
            f"the result is {self._outline}, not {outline(self._canonical)}", self.name
        )

    def _has_wrong_type(self) -> bool:
        """Whether it lacks a shape that the type rules fix, and that every run has."""
        due = self._canonical
        if self.name in self._undefined.any_shape or not isinstance(due, Tensor):
            return False
        if not isinstance(self.got, Tensor):
            return True
        if self.got.shape == due.shape:
            return False
        fixed = self._runs.subject.fixed_shape(self._position)
        agree = not any(shapes_differ(fixed, shape) for shape in (due.shape, *self._shapes))
        return agree and shapes_differ(fixed, self.got.shape)


def _peak(value: Value | None) -> float:
    return max(map(peak, floats_in(value)), default=0)
