"""Rule A17: which answers to open questions a result takes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Value
from refgraph.oracle.answers import Reading
from refgraph.oracle.judgement import Doubt, Judgement, OpenQuestion, inconclusive
from refgraph.oracle.profile import unit
from refgraph.oracle.results import outline, tensors_in
from refgraph.oracle.runs import Runs

Results = Sequence[Value | None]

_ROUNDINGS = 16  # two answers that are closer than this are not told apart


def nearest_reading(runs: Runs, got: Results) -> Reading:
    """Takes, one question at a time, the answer whose exact run is nearest to `got`."""
    reading: Reading = {}
    for question in list(runs.undefined.questions):
        others = ({**reading, question: answer} for answer in range(1, len(question.answers)))
        reading = min([reading, *others], key=lambda one: _misfit(runs.exact(one), got))
    return reading


def other_readings(runs: Runs, reading: Reading) -> Iterator[Reading]:
    """Those that differ from it in one answer, and are not the canonical one."""
    for question in list(runs.undefined.questions):
        for answer in set(range(len(question.answers))) - {reading.get(question, 0)}:
            if other := {key: x for key, x in {**reading, question: answer}.items() if x}:
                yield other


def dead_end(runs: Runs) -> Judgement | None:
    """Why a backend may fail, if one legal answer leads to no result, as another shape can."""
    for reading in other_readings(runs, {}):
        if runs.subject.names and not runs.exact(reading):
            (question,) = reading
            node = runs.undefined.questions[question]
            reason = f"with another answer at {node}, the run has no result. {question.text}"
            return replace(inconclusive(Doubt.UNDEFINED, reason), undefined=True)
    return None


def open_questions(runs: Runs, reading: Reading, got: Results) -> Iterator[OpenQuestion]:
    """The questions to which another answer than that of `reading` gives another result."""
    for question, node in list(runs.undefined.questions.items()):
        taken, ours = reading.get(question, 0), runs.exact(reading)
        runs_by = {x: runs.exact({**reading, question: x}) for x in range(len(question.answers))}
        rivals = {x: _misfit(run, got) for x, run in runs_by.items() if _differ(ours, run)}
        if not rivals:
            continue
        if not taken:
            # A result that mixes two answers needs the one that is not canonical.
            *kinds, distance = _misfit(ours, got)
            near = (x for x, (*same, far) in rivals.items() if same <= kinds and far < 8 * distance)
            taken = next(near, 0)
        others = [question.answers[one] for one in sorted({0, *rivals} - {taken})]
        answer, other = question.answers[taken], ", or ".join(others)
        yield OpenQuestion(node.op, node.name, question.text, answer, other)


def _pairs(a: Results, b: Results) -> Iterator[tuple[Array, Array] | None]:
    """The rounded tensors of two sets of results side by side; None where they do not line up."""
    if len(a) != len(b):
        yield None
    for x, y in zip(a, b, strict=False):
        if outline(x) != outline(y):
            yield None
        else:
            pairs = zip(tensors_in(x), tensors_in(y), strict=True)
            yield from ((rounded(p).array, rounded(q).array) for p, q in pairs)


def _gaps(x: Array, y: Array) -> Any:
    """Infinite where two elements differ and have no distance."""
    if not dtypes.is_float(x.dtype) and not dtypes.is_integer(x.dtype):
        return np.where(x == y, 0, np.inf)
    x, y = x.astype(np.float64), y.astype(np.float64)
    gaps = np.nan_to_num(np.abs(x - y), nan=np.inf, posinf=np.inf)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, gaps)


def _misfit(values: Results, got: Results) -> tuple[int, int, float]:
    """How many results differ in shape, how many elements in kind, and by how much the rest do."""
    pairs = list(_pairs(values, got))
    gaps = [_gaps(*pair) for pair in pairs if pair]
    distance = sum(float(np.sum(x, where=x < np.inf)) for x in gaps)
    return len(pairs) - len(gaps), sum(int(np.isinf(x).sum()) for x in gaps), distance


def _differ(a: Results, b: Results) -> bool:
    for pair in _pairs(a, b):
        if not pair:
            return True
        x, close = pair[0], 0
        if dtypes.is_float(x.dtype):
            close = _ROUNDINGS * unit(x.dtype) * np.nan_to_num(np.abs(x.astype(np.float64)))
        if np.any(_gaps(*pair) > close):
            return True
    return False
