"""What a case allows, written as its canonical results with a margin on each element."""

import math

import numpy as np

from refgraph.fuzz.conformance import json_codec
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import release
from refgraph.interpreter.policies import Canonical, Exact
from refgraph.ir import dtypes
from refgraph.oracle.constants import SCREENING_RUNS, WIDTH
from refgraph.oracle.envelope import Spread
from refgraph.oracle.results import outline, tensors_in
from refgraph.oracle.sampled import Sampled
from refgraph.oracle.subjects import whole_program
from refgraph.semantics.choices import RANDOM

RUNS = 128
SAFETY = 2
"""A margin is this many times the oracle's, which varies with its samples."""
WIDEST = 1 / 4
"""Of a result's largest element. A wider margin would hold a backend to nothing."""


class Indefinite(Exception):
    """Results and margins cannot say what the case allows."""


def outputs_of(case):
    subject = whole_program(case.main, case.feeds)
    policies = [Exact(), Canonical(), *(Sampled(seed, _width(seed)) for seed in range(1, RUNS))]
    with np.errstate(all="ignore"):
        runs = [subject.run(Interpreter(policy)) for policy in policies]
        met = {event.question for policy in policies for event in policy.events}
        if RANDOM in met or any(question.undefined for question in met):
            raise Indefinite
        return [_output(values, subject.end_to_end) for values in zip(*runs, strict=True)]


def _width(seed):
    return 1 if seed <= SCREENING_RUNS else WIDTH


def _output(values, pooled):
    """From one result in each run: the exact, the canonical, then the sampled ones."""
    if len(set(map(outline, values))) > 1:
        raise Indefinite
    stored = json_codec.encode(release(values[1]))
    items = stored if isinstance(stored, list) else [stored]
    for item, runs in zip(items, zip(*map(tensors_in, values), strict=True), strict=False):
        due = release(runs[1]).reshape(-1)
        others = [release(x).reshape(-1) for x in runs]
        same = np.all([(x == due) | ((x != x) & (due != due)) for x in others], axis=0)
        if dtypes.is_float(due.dtype) and due.size:
            errors = _errors(runs, due.astype(np.float64), pooled)
            finite = np.all([np.isfinite(x.astype(np.float64)) for x in others], axis=0)
            largest = np.abs(due.astype(np.float64))[finite].max(initial=0)
            if not np.all(same | finite) or max(errors) > WIDEST * largest:
                raise Indefinite
            item |= {"error": errors if len(set(errors)) > 1 else errors[0]} if any(errors) else {}
        elif not np.all(same):
            raise Indefinite
    return stored


def _errors(runs, due, pooled):
    exact, canonical, *sampled = (x.array.reshape(-1) for x in runs)
    shape = runs[0].array.shape
    spread = Spread(exact, runs[0].dtype, shape[-1] if pooled and shape else 1)
    spread.add(canonical, 0)
    for seed, values in enumerate(sampled, 1):
        spread.add(values, _width(seed))
    limits = [spread.limits(at) or (x, x) for at, x in enumerate(due)]
    gaps = [max(x - low, high - x) for x, (low, high) in zip(due, limits, strict=True)]
    return [_rounded_up(SAFETY * gap) if 0 < gap < math.inf else 0 for gap in gaps]


def _rounded_up(x):
    """To one digit."""
    digit, exponent = f"{x:e}".split("e")
    return float(f"{math.ceil(float(digit))}e{exponent}")
