"""The legal executions of a computation, made as they are asked for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from refgraph.errors import LimitError, RunError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, Exact, rounded
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.ir.values import Shape, Tensor, Value, map_tensors
from refgraph.oracle.answers import HABITS, Answering, ExactReading, Reading
from refgraph.oracle.constants import (
    ENOUGH_WIDE_RUNS,
    NODE_COST,
    SCREENING_RUNS,
    SMALL,
    TAIL_RUNS,
    WIDTH,
)
from refgraph.oracle.envelope import Envelope
from refgraph.oracle.first_product import FirstProduct
from refgraph.oracle.profile import Profile
from refgraph.oracle.ranges import Bounds, Ranges
from refgraph.oracle.rows import are_the_rows, only_rows
from refgraph.oracle.sampled import Sampled
from refgraph.oracle.sums import Examined
from refgraph.oracle.tails import Sharing, Tail, find_tail
from refgraph.oracle.undefined import Marker, Undefined
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator


@dataclass(frozen=True)
class Subject:
    """A computation to judge: a whole program, or one node."""

    names: Sequence[str]
    run: Callable[[Interpreter], Sequence[Value]]
    reach: Callable[[Node | str], Sequence[str]]
    """The results that depend on one of its top-level nodes, or on one value."""
    fixed_shape: Callable[[int], Shape]
    """As much of one result's shape as the type rules fix."""
    end_to_end: bool
    """Only then can a result be ill-conditioned."""
    is_one_operator: bool = False
    """One node with no body. Its spreads are not pooled, and its canonical run is the exact one
    rounded."""
    inherits_nan: Callable[[], bool] = lambda: False
    """Whether an earlier node has handed it a NaN."""
    on: "Callable[[Callable[[Value], Value]], Subject] | None" = None
    """The same nodes, with a function applied to each operand that is no constant."""


class Sample(NamedTuple):
    values: Sequence[Value]
    """None of them if its choices lead to no result, and so allow none."""
    width: float = 0
    """0 for a run that is not sampled."""
    departed: bool = False
    """Some open question may have got another answer than in the exact run."""
    overflowed: bool = False
    """Some sum overflowed on the way."""
    centre: Sequence[Value] = ()
    """The same run without its errors, where answers are kept apart."""


def _elements(values: Operands) -> int:
    return sum(x.array.size for x in values if isinstance(x, Tensor))


class _Run(Marker):
    """With `product`, it shares that with the other runs."""

    product: FirstProduct | None = None

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        if self.product:
            operator, operands = self.product.stand_in(operator, operands, attributes)
        return super().apply(operator, operands, attributes)


class _Survey(_Run):
    """Also notes what a run's operators say about its results."""

    def __init__(self, policy: Canonical, limits: Limits) -> None:
        super().__init__(policy, limits)
        self.ranges = Ranges()
        self.made, self.rounds, self.shares = 1, False, False
        self.by_node: dict[Node, int] = {}
        """The work of each top-level node."""
        self.only_tensors = True

    def execute(self, step: Step, values: Scope) -> list[Value]:
        at_top = not self.policy.path and not step.bodies
        self.ranges.enter(step, [values.get(name) if at_top else None for name in step.node.inputs])
        before, results = self.made, super().execute(step, values)
        if at_top:
            self.ranges.leave(step, self._latest)
        self.made += NODE_COST
        if not self.policy.path:
            self.by_node[step.node] = self.made - before
        self.only_tensors &= all(isinstance(x, Tensor) for x in results)
        return results

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        results = super().apply(operator, operands, attributes)
        if operator.form is Form.PRIMITIVE:
            self.made += _elements(results)
        if operator.allowance.sum:
            self.made += _elements(operands) // 4  # a large weight is read, though little is made
        if results:
            self.ranges.apply(operator, operands, attributes, results[0])
        if operator.allowance.magnitude:
            scalar = any(isinstance(x, Tensor) and x.size == 1 for x in operands)
            self.rounds = True
            self.shares |= not operator.allowance.exact_on_integers or scalar
        return results


class Runs:
    def __init__(self, subject: Subject, profile: Profile, limits: Limits | None) -> None:
        self.subject, self.profile, self._limits = subject, profile, limits or Limits()
        self.undefined = Undefined(subject.reach, profile)
        """From all the runs so far."""
        self.work = 1
        """That of the canonical run, in elements made."""
        self.bounds: dict[str, Bounds] = {}
        """The range of each result whose operator has one."""
        self.is_exact = False
        """Whether it is one node that rounds nothing, and so has power without any sampled run."""
        self.shares = False
        """Whether one rounded factor may scale all elements of a result."""
        self.summed = False
        """Whether some sampled run has met a long sum."""
        self.tail: Tail | None = None
        """Only for a graph that is not small, and has no effects."""
        self._kept: dict[int, Sample] = {}
        self._exact: dict[frozenset[tuple[Unspecified, int]], Sequence[Value]] = {}
        self._examined = Examined()
        self._product = None if subject.end_to_end else FirstProduct()

    @cached_property
    def canonical(self) -> Sequence[Value] | RunError:
        once = self.subject.is_one_operator
        survey = _Survey(Exact() if once else Canonical(), self._limits)
        survey.product = self._product
        try:
            values = self.subject.run(survey)
        except RunError as error:
            return error
        self.undefined.take(survey)
        self.work, self.bounds, self.shares = survey.made, survey.ranges.of_name, survey.shares
        if self.subject.end_to_end and self.work > SMALL and survey.only_tensors:
            self.tail = find_tail(survey.by_node, self.subject.names)
        self.is_exact = not self.subject.end_to_end and not survey.rounds
        # Noise can keep a loop from ever meeting its condition.
        steps = min(self._limits.steps, 10 * survey.entered + 1_000)
        self._limits = replace(self._limits, steps=steps)
        if not once:
            return values
        self._exact[frozenset()] = values
        return [map_tensors(value, rounded) for value in values]

    def exact(self, reading: Reading) -> Sequence[Value]:
        key = frozenset(item for item in reading.items() if item[1])
        if key not in self._exact:
            self._exact[key] = self._run(ExactReading(reading))
        return self._exact[key]

    def sample(self, seed: int, reading: Reading | None, *, keep: bool = False) -> Sample:
        """With no reading, answers are drawn at random. `keep` is for a later call."""
        if reading != {} or seed > SCREENING_RUNS:
            return self._new_sample(seed, reading)
        sample = self._kept.pop(seed, None) or self._new_sample(seed, reading)
        if keep or self.work <= SMALL or (self.tail and seed == 1):
            self._kept[seed] = sample
        return sample

    def variations(self) -> Iterator[Sample]:
        """The first sampled run with other errors in its tail, again and again."""
        for number in range(1, 1 + TAIL_RUNS):
            policy = Sampled(1 + number * len(HABITS), 1, self.profile, {})
            yield Sample(self._run(policy, self.tail), 1, policy.departed, policy.overflowed)

    def centre(self, seed: int, reading: Reading | None) -> Sequence[Value]:
        """That sample without its errors."""
        return self._run(Answering(seed, self.profile, reading))

    def rounding_only(self, reading: Reading, examined: Examined | None = None) -> Sample:
        """What the canonical run would be under this reading."""
        return Sample(self._run(Sampled(0, 0, self.profile, reading, examined)))

    def of_rows(self, leading: tuple[int, ...], rows: Array) -> "Runs | None":
        """Those of only these rows of its one result, if they depend on no other rows."""
        assert self.subject.on
        part = partial(only_rows, leading=leading, rows=rows)
        runs = Runs(self.subject.on(part), self.profile, self._limits)
        if isinstance(runs.canonical, RunError) or not (whole := self.exact({})):
            return None
        return runs if are_the_rows(runs.exact({}), part(whole[0])) else None

    def suspect(self, envelopes: Iterable[Envelope]) -> None:
        """Says which elements are outside, so that their sums are the first to be examined."""
        self._examined = Examined(dict(x.suspects() for x in envelopes))

    def _new_sample(self, seed: int, reading: Reading | None) -> Sample:
        width = 1 if seed <= SCREENING_RUNS else WIDTH
        examined = self._examined if seed > SCREENING_RUNS + ENOUGH_WIDE_RUNS else None
        if examined and self.summed and not examined.found:
            # Terms such as whole squares round one way in a sum. Noise on them would hide that.
            self.rounding_only(reading or {}, examined)
        policy = Sampled(seed, width, self.profile, reading, examined)
        values = self._run(policy, self.tail if seed == 1 and reading == {} else None)
        self.summed |= policy.summed
        return Sample(values, width, policy.departed, policy.overflowed)

    def _run(self, policy: Canonical, tail: Tail | None = None) -> Sequence[Value]:
        interpreter = Sharing(policy, self._limits, tail) if tail else _Run(policy, self._limits)
        if isinstance(interpreter, _Run):
            interpreter.product = self._product
        try:
            values = self.subject.run(interpreter)
        except (RunError, LimitError):
            return ()
        self.undefined.take(interpreter)
        return values
