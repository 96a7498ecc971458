"""Rule B9: buffers keep their contents from one run to the next, and nothing else is kept.

A Hypothesis state machine runs small graphs in any sequence on a few buffers. It follows each with
a line of NumPy, so the expected contents owe nothing to the interpreter. All numbers are small and
whole, and so every backend has to give them exactly.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from refgraph.check.case import Case
from refgraph.check.counterexample import Outcome
from refgraph.check.report import Culprit, Report
from refgraph.fuzz.conformance.machine_steps import MACHINE_STEPS, MachineStep
from refgraph.fuzz.conformance.runner import Attempt, Group, Runner, Sample, citing
from refgraph.ir.dtypes import Array

RULE = "E6"
SEQUENCES = 5
"""For each machine, beside the simplest one, with which Hypothesis begins."""
STEPS = 10

_BUFFERS = 3
_ORDERS = st.permutations(range(_BUFFERS))
_SIZES = st.integers(1, 4)
_NUMBERS = st.integers(-9, 9)
_SHRINKING_RUNS = 150
_MACHINES = {
    "plain": ("add", "read", "store", "swap", "scratch"),
    "slices": ("put", "read", "store"),
    "in-calls": ("add_twice", "read", "swap"),
    "in-branches": ("maybe_store", "read", "add"),
    "in-loops": ("add_often", "read", "store"),
}
"""Apart, so that a backend which lacks loops is still judged on the rest."""


def groups(sample: Sample) -> Iterator[Group]:
    for name, steps in _MACHINES.items():
        yield Group(name, partial(_attempts, [MACHINE_STEPS[step] for step in steps], sample))


def _attempts(steps: Sequence[MachineStep], sample: Sample, runner: Runner) -> Iterator[Attempt]:
    for dtype in ("float32", "int32"):
        log = _Log()
        how = settings(
            max_examples=1 + sample.count(SEQUENCES),
            stateful_step_count=STEPS,
            phases=(Phase.generate, Phase.shrink),
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        machine = seed(sample.seed)(_machine(runner, steps, dtype, log))
        # A backend that keeps something between runs fails differently on each replay.
        with suppress(_Wrong, _Enough, Flaky):
            run_state_machine_as_test(machine, settings=how)
        if log.failed:
            attempt = runner.attempt(dtype, log.failed.case, log.failed.outcome)
            story = "; ".join(log.failed.history)
            yield citing(attempt, RULE, f"after {story}") if attempt.fault else attempt
        else:
            assert log.largest, "the machine made no run"
            yield Attempt(dtype, log.largest, Report("conforms", on_cpu=log.on_cpu))


class _Wrong(AssertionError):
    pass


class _Enough(BaseException):
    """Passes through Hypothesis, which would otherwise go on to shrink."""


@dataclass(frozen=True)
class _Failure:
    history: tuple[str, ...]
    case: Case
    outcome: Outcome


@dataclass
class _Log:
    failed: _Failure | None = None
    """The one with the shortest history."""
    on_cpu: tuple[Culprit, ...] = ()
    """Of the largest case."""
    runs_since: int = 0
    sequences: int = 0
    largest: Case | None = None


def _machine(
    runner: Runner, steps: Sequence[MachineStep], dtype: str, log: _Log
) -> type[RuleBasedStateMachine]:
    class Buffers(RuleBasedStateMachine):
        @initialize(size=_SIZES)
        def begin(self, size: int) -> None:
            # Its graphs have a name of their own, so that no cache links it to earlier sequences.
            log.sequences += 1
            self.history: list[str] = []
            self.latest = steps[0]
            self.allocate(size)

        @rule(step=st.sampled_from(steps), order=_ORDERS, x=_NUMBERS, k=st.integers(0, 3))
        def run(self, step: MachineStep, order: Sequence[int], x: int, k: int) -> None:
            a, b = self.held[order[0]], self.held[order[1]]
            tensor, count = x + np.arange(a.size, dtype=dtype), np.array(k, np.int64)
            values = {"a": a.copy(), "b": b.copy(), "x": tensor, "k": count}
            case = step.case(f"sequence{log.sequences}", dtype, values)
            self.history.append(f"{step.name}({_arguments(case, order)})")
            self.latest = step
            y = step.meaning(a, b, tensor, k)
            self.expect(case, [y, *({"a": a, "b": b}[name] for name in step.writes)])

        @rule(order=_ORDERS, value=_NUMBERS)
        def write_and_run_again(self, order: Sequence[int], value: int) -> None:
            self.held[order[0]][-1] = value
            self.run(self.latest, order, 1, 1)

        @rule(size=_SIZES)
        def resize_and_run_again(self, size: int) -> None:
            self.allocate(size)
            self.run(self.latest, range(_BUFFERS), 1, 1)

        def allocate(self, size: int) -> None:
            self.held = [np.arange(size, dtype=dtype) + 10 * i for i in range(_BUFFERS)]

        def expect(self, case: Case, due: Sequence[Array]) -> None:
            log.runs_since += bool(log.failed)
            if log.runs_since > _SHRINKING_RUNS:
                raise _Enough
            outcome = runner.run(case)
            if outcome.results is not None and _equal(outcome.results, due):
                log.largest = max(log.largest or case, case, key=lambda one: len(str(one.program)))
                log.on_cpu = outcome.on_cpu if log.largest is case else log.on_cpu
                return
            if not log.failed or len(self.history) <= len(log.failed.history):
                log.failed = _Failure(tuple(self.history), case, outcome)
            raise _Enough if outcome.failure else _Wrong

    return Buffers


def _arguments(case: Case, order: Sequence[int]) -> str:
    places = {"a": f"buffer {order[0]} ", "b": f"buffer {order[1]} "}
    return ", ".join(f"{places.get(name, '')}{x.tolist()}" for name, x in case.feeds.items())


def _equal(results: Sequence[Any], due: Sequence[Array]) -> bool:
    pairs = zip(results, due, strict=False)
    same = (getattr(x, "dtype", None) == y.dtype and np.array_equal(x, y) for x, y in pairs)
    return len(results) == len(due) and all(same)
