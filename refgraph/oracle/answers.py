"""The policies that vary what is not rounding: the order of nodes, and open questions."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from refgraph.interpreter.policies import Canonical, Event, Exact
from refgraph.ir.topological import legal_order
from refgraph.ir.values import Tensor
from refgraph.oracle.profile import Profile
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.link import Block, Step

T = TypeVar("T")

Reading: TypeAlias = Mapping[Unspecified, int]
"""One answer to each question that lists its `answers`: the canonical one, unless it is here."""


class Habits(NamedTuple):
    """The liberties that a backend takes, or does not, for a whole run."""

    cancels: bool  # a result below its own error is exactly zero
    decimal_defaults: bool  # a default such as 1e-5 is that number, not the float32 in a file
    flushes: bool
    keeps_excess: bool


HABITS = [Habits(*flags) for flags in product((False, True), repeat=4)]  # seeds take them in turn


class ExactReading(Exact):
    """The exact run under a reading."""

    def __init__(self, reading: Reading) -> None:
        super().__init__()
        self._reading = reading

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        super().either(question, canonical, *others)
        return (canonical, *others)[min(self._reading.get(question, 0), len(others))]


class Shuffled(Canonical):
    """Canonical in all but the order of the nodes, which is a random legal one."""

    def __init__(self, seed: int = 0) -> None:
        super().__init__(seed)
        self._random = np.random.default_rng(seed)
        self._orders: dict[Block, list[Step]] = {}

    def order(self, block: Block) -> Sequence[Step]:
        if block not in self._orders:
            priorities = self._random.random(len(block.steps)).tolist()
            positions = legal_order(block.region.nodes, priorities)
            self._orders[block] = [block.steps[position] for position in positions]
        return self._orders[block]


class Answering(Shuffled):
    """Also gives a random answer to each open question that `reading` does not settle. It has no
    error and does not round: it is to the sampled run of its seed what the exact run is to the
    canonical one."""

    def __init__(
        self, seed: int = 0, profile: Profile | None = None, reading: Reading | None = None
    ) -> None:
        super().__init__(seed)
        self._profile, self._reading = profile or Profile(), reading
        self._habits = HABITS[seed % len(HABITS)]
        self._answers: dict[Unspecified, tuple[int, np.random.Generator]] = {}
        self.departed = False
        """Whether an answer that mattered was drawn at random."""

    def order(self, block: Block) -> Sequence[Step]:
        return list(map(self.with_defaults, super().order(block)))

    def with_defaults(self, step: Step) -> Step:
        if not self._habits.decimal_defaults:
            return step
        written = step.operator.meaning.__kwdefaults__ or {}
        changed = {
            key: x
            for key, x in written.items()
            if isinstance(x, float)
            and key not in step.node.attributes
            and x != step.attributes[key]
        }
        self.departed |= bool(changed)
        return replace(step, attributes={**step.attributes, **changed}) if changed else step

    def round(self, x: Tensor) -> Tensor:
        return x

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        super().either(question, canonical, *others)
        mattered = Event(question, tuple(self.path)) in self.events
        if not mattered or (question.strict and self._profile.strict):
            return canonical
        options = [canonical, *others]
        if question.answers and self._reading is not None:
            return options[min(self._reading.get(question, 0), len(others))]
        if question not in self._answers:
            random = np.random.default_rng([self.seed, zlib.crc32(question.text.encode())])
            self._answers[question] = int(random.integers(len(options) + 1)), random
        # Most backends always answer alike; one more habit draws each answer anew, by element.
        habit, random = self._answers[question]
        self.departed |= habit > 0 or bool(question.answers)
        arrays = [x for x in options if isinstance(x, np.ndarray)]
        if habit < len(options):
            return options[habit]
        if len(arrays) < len(options) or len({x.shape for x in arrays}) > 1:
            return options[random.integers(len(options))]
        picks = random.integers(len(arrays), size=(1, *arrays[0].shape))
        return cast(T, np.take_along_axis(np.stack(arrays), picks, 0)[0, ...])
