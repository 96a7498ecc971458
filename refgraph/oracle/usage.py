"""How much of its allowance a result uses. It decides no verdict."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Exact, rounded
from refgraph.ir import dtypes
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.constants import THRESHOLD
from refgraph.oracle.envelope import Spread
from refgraph.oracle.profile import Profile
from refgraph.oracle.results import tensors_in
from refgraph.oracle.runs import Subject
from refgraph.oracle.sampled import Sampled

_RUNS = 10
"""A trial stops as soon as a result is covered, when its spreads are still too rough to quote."""


def used_allowance(
    subject: Subject, results: Sequence[Value], profile: Profile, limits: Limits
) -> float:
    """For results that conform: their largest error, from 0 if all are correctly rounded to 1."""

    def run(policy: Canonical) -> list[Tensor]:
        return [x for value in subject.run(Interpreter(policy, limits)) for x in tensors_in(value)]

    got = [x.array for value in results for x in tensors_in(value)]
    off: dict[int, tuple[Spread, np.ndarray]] = {}
    with np.errstate(all="ignore"), suppress(RunError, LimitError):
        for at, (x, exact) in enumerate(zip(got, run(Exact()), strict=False)):
            if dtypes.is_float(x.dtype) and x.shape == exact.shape:
                places = np.flatnonzero(x != rounded(exact).array)
                if places.size:
                    off[at] = Spread(exact.array.ravel()[places], x.dtype, 1), places
        for seed in range(1, 1 + _RUNS) if off else ():
            for at, sample in enumerate(run(Sampled(seed, 1, profile, {}))):
                if at in off and sample.shape == got[at].shape:
                    off[at][0].add(sample.array.ravel()[off[at][1]], 1)
    with np.errstate(all="ignore"):
        scores = [spread.scores(got[at].ravel()[places]) for at, (spread, places) in off.items()]
    # An element with no spread conforms as another legal choice, which is no error.
    worst = max((x[np.isfinite(x)].max(initial=0) for x in scores), default=0)
    return min(float(worst) / THRESHOLD, 1)
