"""Many graphs to one compilation, for a backend that takes seconds over each.

The graphs become the unconnected parts of one. What a part gives there can clear its graph, but
never convicts it: the caller runs a suspect alone.
"""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from refgraph.backends.failure import Kind
from refgraph.check.case import Case
from refgraph.check.counterexample import Outcome, System, declined
from refgraph.fuzz.cases import case as generated
from refgraph.fuzz.generator.aten import OPTIONS
from refgraph.ir.edit import rename_region
from refgraph.ir.graphs import Region
from refgraph.onnx.writer import to_proto

T = TypeVar("T")


def run_together(cases: Sequence[Case], system: System) -> list[Outcome]:
    """An outcome for each case. Graphs that fail together are split in halves, so a failure or a
    decline is always that of one graph alone."""
    if len(cases) < 2:
        return [system.run(case) for case in cases]
    whole = _side_by_side(cases)
    outcome, count = system.run(whole), len(whole.program.main.outputs)
    if outcome.results is None or len(outcome.results) != count or outcome.changed_feeds:
        return _in_halves(cases, system)
    results = iter(outcome.results)
    return [Outcome(list(islice(results, len(x.program.main.outputs)))) for x in cases]


def _in_halves(cases: Sequence[Case], system: System) -> list[Outcome]:
    """If the first half has no failure, the second is bound to have one, and is split at once."""
    half = len(cases) // 2
    first = run_together(cases[:half], system)
    is_bound = len(cases) > 2 and not any(outcome.failure for outcome in first)
    return first + (_in_halves if is_bound else run_together)(cases[half:], system)


def warm_up(system: System) -> None:
    """After an exception, a worker is kept only if it repeats an earlier answer that came quickly.
    Without one, each split would import PyTorch anew. A compiler's first answer is never quick."""
    options = replace(OPTIONS, operators={"aten.neg"}, dtypes={"float32"}, features=(), max_steps=1)
    case = Case(*generated(0, options))
    for _ in range(2):
        system.run(case)


def _side_by_side(cases: Sequence[Case]) -> Case:
    """For graphs of `aten`. They have no functions, and PyTorch is never told a dim's name."""
    parts: list[Region] = []
    feeds: dict[str, Any] = {}
    for number, case in enumerate(cases):
        names = {name: f"g{number}_{name}" for name in case.program.main.names}
        parts.append(rename_region(case.program.main, names))
        feeds |= {names[name]: x for name, x in case.feeds.items()}
    main = Region(
        "together",
        tuple(port for part in parts for port in part.inputs),
        tuple(node for part in parts for node in part.nodes),
        tuple(port for part in parts for port in part.outputs),
        {name: x for part in parts for name, x in part.constants.items()},
    )
    return Case(replace(cases[0].program, main=main), feeds)


def search_ahead(
    search: Callable[[System], T], system: System, width: int, rounds: int, deadline: float
) -> T:
    """The result of a search that tries one case after another, in few compilations.

    The search is told that each new case is declined, until it has asked for `width` of them. Those
    are run together, and it starts again with their outcomes. So it has to be deterministic. After
    so many `rounds`, or at the deadline, it ends with the outcomes that there are.
    """
    recorder = _Recorder(width)
    for _ in range(rounds):
        try:
            result = search(recorder)
            if not recorder.wanted:
                return result
        except _Enough:
            pass
        if time.monotonic() > deadline:
            break
        outcomes = run_together(list(recorder.wanted.values()), system)
        recorder.outcomes.update(zip(recorder.wanted, outcomes, strict=True))
        recorder.wanted.clear()
    recorder.width = None
    return search(recorder)


class _Enough(Exception):
    """The search has asked for as many cases as go into one compilation."""


class _Recorder:
    def __init__(self, width: int | None) -> None:
        self.width = width
        self.outcomes: dict[bytes, Outcome] = {}
        self.wanted: dict[bytes, Case] = {}

    def run(self, case: Case, meanwhile: Iterable[None] = ()) -> Outcome:
        if (key := _digest(case)) in self.outcomes:
            return self.outcomes[key]
        self.wanted[key] = case
        if len(self.wanted) == self.width:
            raise _Enough
        return declined("it has not been run yet", Kind.NOT_TRIED)


def _digest(case: Case) -> bytes:
    digest = hashlib.sha256(to_proto(case.program).SerializeToString())
    for name, x in case.feeds.items():
        digest.update(repr((name, np.shape(x))).encode() + np.asarray(x).tobytes())
    return digest.digest()
