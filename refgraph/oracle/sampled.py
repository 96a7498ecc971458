"""The policy that makes random legal choices. Many such runs outline what is allowed."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple, TypeVar, cast

import numpy as np

from refgraph.interpreter.policies import Canonical, Event, rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Node
from refgraph.ir.topological import legal_order
from refgraph.ir.values import Tensor
from refgraph.oracle.constants import LEAST_NOISE, LOST
from refgraph.oracle.profile import TF32_UNIT, Profile, unit
from refgraph.oracle.reassociation import scaled_by_fractions
from refgraph.semantics.allowances import OPERANDS, Allowance
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.domains.onnx.encodings.casts import SKIPPED_ROUNDING
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes

T = TypeVar("T")


class Habits(NamedTuple):
    """The liberties that a backend takes, or does not, for a whole run."""

    cancels: bool  # a result below its own error is exactly zero
    decimal_defaults: bool  # a default such as 1e-5 is that number, not the float32 in a file
    flushes: bool
    keeps_excess: bool


HABITS = [Habits(*flags) for flags in product((False, True), repeat=4)]  # seeds take them in turn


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
    """Also gives a random answer to each open question. It has no error and does not round, so it
    is to the sampled run of its seed what the exact run is to the canonical one."""

    def __init__(self, seed: int = 0, profile: Profile | None = None) -> None:
        super().__init__(seed)
        self._profile = profile or Profile()
        self._habits = HABITS[seed % len(HABITS)]
        self._answers: dict[Unspecified, tuple[int, np.random.Generator]] = {}
        self.departed = False
        """Whether an answer that mattered may have been other than the canonical one."""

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
        if question not in self._answers:
            random = np.random.default_rng([self.seed, zlib.crc32(question.text.encode())])
            self._answers[question] = int(random.integers(len(options) + 1)), random
        # Most backends always answer alike; one more habit draws each answer anew, by element.
        habit, random = self._answers[question]
        self.departed |= habit > 0
        arrays = [x for x in options if isinstance(x, np.ndarray)]
        if habit < len(options):
            return options[habit]
        if len(arrays) < len(options) or len({x.shape for x in arrays}) > 1:
            return options[random.integers(len(options))]
        picks = random.integers(len(arrays), size=(1, *arrays[0].shape))
        return cast(T, np.take_along_axis(np.stack(arrays), picks, 0)[0, ...])


class Sampled(Answering):
    """`width` scales every allowance, and a wide run also tries the rarer liberties."""

    def __init__(self, seed: int = 0, width: float = 1, profile: Profile | None = None) -> None:
        super().__init__(seed, profile)
        self._width = width
        self._wide = width > 1
        self.overflowed = False
        """Whether some sum was made to overflow on the way."""
        self._scaled: set[Node] = set()
        self._pinned: set[str] = set()  # the results of casts whose rounding has to show

    def order(self, block: Block) -> Sequence[Step]:
        if self._wide and block not in self._orders:
            self._scaled |= scaled_by_fractions(block)
        return super().order(block)

    def read(self, x: Array, dtype: DType) -> Array:
        working = self._profile.working(dtype)
        if working != dtype:
            x = self._blurred(x, working)
        if not self._wide:
            return x
        x = self._flushed(x, working)
        return x if self._profile.strict else self._with_any_zeros(x)

    def perturb(
        self,
        result: Array,
        dtype: DType,
        allowance: Allowance,
        operands: Sequence[Array | None],
        attributes: Attributes,
    ) -> Array:
        working = self._profile.working(dtype)
        if allowance.magnitude is None or not result.size:
            return result if working == dtype else self._blurred(result, working)
        magnitude = allowance.magnitude(result, *operands, **attributes)
        finite, accumulator = operands, self._profile.accumulating(dtype)
        if allowance.accumulates and not np.max(magnitude) <= dtypes.bounds(accumulator)[1]:
            # Beside an infinity or a NaN, the other terms can still round and overflow.
            finite = [x if x is None or x.dtype.kind != "f" else _finite(x) for x in operands]
            others = allowance.magnitude(_finite(result), *finite, **attributes)
            # Theirs is infinite only if it overflows float64, and that is no reason for no error.
            others = np.minimum(others, dtypes.bounds(dtypes.FLOAT64)[1])
            magnitude = np.where(np.isfinite(magnitude), magnitude, others)
        radius = self._radius(result, magnitude, dtype, allowance)
        if allowance.accumulates:
            terms = partial(allowance.exact_on_integers or allowance.magnitude, result, *finite)
            if self._profile.precision == "tf32" and dtype == dtypes.FLOAT32:
                radius = radius + terms(**attributes) * TF32_UNIT
            if allowance.exact_on_integers and finite is not operands:
                result = self._overflowed(result, terms(**attributes), accumulator)
        if allowance.exact_on_integers and _all_whole(operands) and not self._is_scaled(allowance):
            largest = allowance.exact_on_integers(result, *operands, **attributes)
            radius = np.where(largest <= self._profile.exact_up_to(dtype, allowance), 0, radius)
        noisy = self._displaced(result, radius, working)
        if self._wide and self._habits.cancels:
            # Cancelling often leaves exactly zero. Noise never does, and Log tells them apart.
            noisy = np.where(np.abs(result) < radius * self._width, result * 0, noisy)
        if allowance.within:
            least, greatest = allowance.within(result, *operands, **attributes)
            noisy = np.where(noisy < least, least, np.where(noisy > greatest, greatest, noisy))
        noisy = self._flushed(noisy, working)
        # Whether a sum starts from +0 or from its first term is free in every profile.
        return self._with_any_zeros(noisy) if allowance.accumulates and self._wide else noisy

    def round(self, x: Tensor) -> Tensor:
        return x if self._habits.keeps_excess else rounded(x)

    def unrounded(self, x: Array, dtype: DType) -> Array:
        """What a value of `dtype` may have been before it was rounded."""
        x = x.astype(np.float64)
        return self._displaced(x, abs(x) * unit(dtype), dtype) if self._habits.keeps_excess else x

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        if question is SKIPPED_ROUNDING and self._profile.strict and self.path:
            self._pinned.update(self.path[-1].outputs)
        return super().either(question, canonical, *others)

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        x = np.asarray(x * (1 + self._noise(np.shape(x)) * units * unit(dtype)), np.float64)
        return x if self._habits.keeps_excess else super().rounded(x, dtype)

    def _radius(self, result: Array, magnitude: Array, dtype: DType, allowance: Allowance) -> Array:
        """The work is done in the working type, or else in a wider one and then rounded once."""
        working, accumulator = self._profile.working(dtype), self._profile.accumulating(dtype)
        # Error the size of the operands' last bits would hide whether a cast had rounded them.
        after_cast = self.path and not self._pinned.isdisjoint(self.path[-1].inputs)
        if accumulator != working and (allowance.accumulates or allowance.widens or after_cast):
            return np.asarray(magnitude * unit(accumulator) + np.abs(result) * unit(working))
        return magnitude * unit(working)

    def _is_scaled(self, allowance: Allowance) -> bool:
        return allowance is OPERANDS and bool(self.path) and self.path[-1] in self._scaled

    def _noise(self, shape: tuple[int, ...]) -> Array:
        noise = self._random.random(shape or 1, np.float32)
        noise -= 0.5
        if self._wide:
            noise *= 2 * self._width
        else:
            noise += np.copysign(np.float32(LEAST_NOISE), noise)
            noise *= self._width
        return noise.reshape(shape)

    def _displaced(self, x: Array, radius: Array, dtype: DType) -> Array:
        noisy = np.asarray(self._noise(x.shape) * radius, np.float64)
        noisy += x
        most = dtypes.bounds(dtype)[1]
        if x.size and not -most < noisy.min() <= noisy.max() < most:
            # An error neither makes nor mends an infinity, but a narrow type may overflow.
            noisy = np.where(np.abs(x) <= most, noisy.clip(-most, most), noisy)
            noisy = np.where(np.isfinite(radius) & np.isfinite(x), noisy, x)
            if not self._habits.keeps_excess:
                noisy = np.where(np.abs(x) > most, dtypes.round_to(x, dtype).astype(float), noisy)
        # Adding no noise to -0.0 would still change it.
        return noisy if np.all(radius) else np.where(radius == 0, x, noisy)

    def _blurred(self, x: Array, dtype: DType) -> Array:
        """`x` with the error of one rounding to `dtype`, unless it is a small whole number."""
        x = x.astype(np.float64, copy=False)
        exact = (x == np.rint(x)) & (np.abs(x) * unit(dtype) <= 1)
        return self._displaced(x, np.where(exact, 0, np.abs(x) * unit(dtype)), dtype)

    def _overflowed(self, total: Array, terms: Array, dtype: DType) -> Array:
        """A sum whose terms are too large for `dtype` may overflow on the way, in some order."""
        outcomes = self._random.choice([np.inf, -np.inf, np.nan], total.shape)
        outcomes = np.where(np.isfinite(total), outcomes, total + outcomes)
        most = dtypes.bounds(dtype)[1]
        # Beside a far larger term, float64 cannot show whether some other has the opposite sign.
        cancels = (terms > most) & ((terms > np.abs(_finite(total))) | (terms * LOST > most))
        if self._habits.keeps_excess or not cancels.any():
            return total
        self.overflowed = True
        return np.where(cancels, outcomes, total)

    def _flushed(self, x: Array, dtype: DType) -> Array:
        # The subnormals of an 8-bit float are ordinary numbers of the type that it is computed in.
        if not self._habits.flushes or dtypes.TABLE[dtype].bits < 16:
            return x
        subnormal = np.abs(x) < dtypes.smallest_normal(dtype)
        return np.where(subnormal, x * 0, x) if subnormal.any() else x

    def _with_any_zeros(self, x: Array) -> Array:
        return x if np.all(x) else np.where(x == 0, np.copysign(0, self._noise(x.shape)), x)


def _finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def _all_whole(operands: Sequence[Array | None]) -> bool:
    floats = [x for x in operands if x is not None and x.dtype.kind == "f"]
    # Looking at a few elements first settles nearly every case at no cost.
    return all(np.array_equal(x, np.rint(x)) for x in (*(x.flat[:8] for x in floats), *floats))
