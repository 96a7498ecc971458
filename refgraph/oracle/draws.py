"""Comparing two computations that draw at random, when both can be run again and again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.constants import DRAWS, WIDTH
from refgraph.oracle.judgement import Element, Judgement, violation
from refgraph.oracle.profile import Profile
from refgraph.oracle.runs import Subject
from refgraph.oracle.sampled import Sampled


@dataclass
class _Extent:
    """The least and the greatest value of each element so far. NaN marks one of no use."""

    first: Array
    low: Array
    high: Array

    def add(self, x: Array) -> None:
        values = x.astype(np.float64) if x.shape == self.first.shape else np.nan
        self.low, self.high = np.minimum(self.low, values), np.maximum(self.high, values)


def compare_draws(
    subject: Subject, other: Callable[[int], Sequence[Value]], profile: Profile, limits: Limits
) -> Judgement | None:
    """A violation, if some element of `other`'s results keeps far from where the subject's fall.

    `other` takes a seed. This finds a draw that was dropped or shared, and no subtler fault.
    """
    ours: dict[str, _Extent] = {}
    theirs: dict[str, _Extent] = {}
    apart: dict[str, Array] = {}
    for seed in range(1, 1 + DRAWS):
        # The canonical run draws as `other` should; the sampled one adds what rounding can do.
        policies = Canonical(seed), Sampled(seed, WIDTH, profile)
        try:
            for policy in policies:
                _extend(ours, subject.names, subject.run(Interpreter(policy, limits)))
            _extend(theirs, subject.names, other(seed))
        except (RunError, LimitError):
            return None
        masks = {name: _apart(ours[name], theirs[name]) for name in ours if name in theirs}
        apart = {name: mask for name, mask in masks.items() if mask.any()}
        if not apart or any(e.question.undefined for policy in policies for e in policy.events):
            return None
    name, mask = next(iter(apart.items()))
    index = tuple(map(int, np.argwhere(mask)[0]))
    due, got = ours[name], theirs[name]
    value, expected, low, high = (x.item(index) for x in (got.first, due.first, due.low, due.high))
    reason = f"in {DRAWS} draws of each, a value never came near those that are allowed"
    return violation(reason, name, Element(index, value, expected, low, high, np.inf))


def _extend(extents: dict[str, _Extent], names: Sequence[str], values: Sequence[Value]) -> None:
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, Tensor) or dtypes.TABLE[value.dtype].kind in ("string", "complex"):
            continue
        with np.errstate(all="ignore"):
            x = rounded(value).array
            extents.setdefault(name, _Extent(x, np.array(np.inf), np.array(-np.inf))).add(x)


def _apart(due: _Extent, got: _Extent) -> Array:
    if due.first.shape != got.first.shape:
        return np.array(False)
    with np.errstate(all="ignore"):
        gap = np.maximum(got.low - due.high, due.low - got.high)
        return np.asarray(gap > due.high - due.low)
