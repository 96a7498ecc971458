"""The legal executions of a computation, made as they are asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Exact, rounded
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value, map_tensors
from refgraph.oracle.constants import NODE_COST, SCREENING_RUNS, SMALL, WIDTH
from refgraph.oracle.profile import Profile
from refgraph.oracle.sampled import Answering, Sampled
from refgraph.oracle.undefined import Marker, Undefined


@dataclass(frozen=True)
class Subject:
    """A computation to judge: a whole program, or one node."""

    names: Sequence[str]
    run: Callable[[Interpreter], Sequence[Value]]
    reach: Callable[[Node | str], Sequence[str]]
    """The results that depend on one of its top-level nodes, or on one value."""
    end_to_end: bool
    """Only then are spreads pooled over rows, and can a result be ill-conditioned."""
    rounds_once: bool = False
    """Then the canonical run is the exact one rounded, and need not be made."""


class Sample(NamedTuple):
    values: Sequence[Value]
    """None of them if its choices lead to no result, and so allow none."""
    width: float = 1
    departed: bool = False
    """Some open question may have got another answer than in the exact run."""
    overflowed: bool = False
    """Some sum overflowed on the way."""


class Runs:
    def __init__(self, subject: Subject, profile: Profile, limits: Limits | None) -> None:
        self.subject, self.profile, self._limits = subject, profile, limits or Limits()
        self.undefined = Undefined(subject.reach, profile)
        """From all the runs so far."""
        self.work = 1
        """That of the canonical run, in elements made."""
        self._kept: dict[int, Sample] = {}

    @property
    def all_undefined(self) -> bool:
        return self.undefined.whole.issuperset(self.subject.names)

    @cached_property
    def canonical(self) -> Sequence[Value] | RunError:
        def count(_: Any, __: Any, results: Sequence[Value]) -> None:
            # A sequence's items were counted when they were made.
            sizes = (x.array.size for x in results if isinstance(x, Tensor))
            self.work += NODE_COST + sum(sizes)

        policy = Exact() if self.subject.rounds_once else Canonical()
        interpreter = Marker(policy, self._limits, count)
        try:
            values = self.subject.run(interpreter)
        except RunError as error:
            return error
        self.undefined.take(interpreter)
        # Noise can keep a loop from ever meeting its condition.
        steps = min(self._limits.steps, 10 * interpreter.entered + 1_000)
        self._limits = replace(self._limits, steps=steps)
        if not self.subject.rounds_once:
            return values
        self._kept[0] = Sample(values)
        return [map_tensors(value, rounded) for value in values]

    def sample(self, seed: int, *, keep: bool = False) -> Sample:
        """Seed 0 stands for the exact run. `keep` says that it will be asked for again."""
        sample = self._kept.pop(seed, None) or self._new_sample(seed)
        if keep or (seed <= SCREENING_RUNS and self.work <= SMALL):
            self._kept[seed] = sample
        return sample

    def centre(self, seed: int) -> Sequence[Value]:
        """That sample without its errors."""
        return self._run(Answering(seed, self.profile))

    def _new_sample(self, seed: int) -> Sample:
        if not seed:
            return Sample(self._run(Exact()))
        width = 1 if seed <= SCREENING_RUNS else WIDTH
        policy = Sampled(seed, width, self.profile)
        return Sample(self._run(policy), width, policy.departed, policy.overflowed)

    def _run(self, policy: Canonical) -> Sequence[Value]:
        interpreter = Marker(policy, self._limits)
        try:
            values = self.subject.run(interpreter)
        except (RunError, LimitError):
            return ()
        self.undefined.take(interpreter)
        return values
