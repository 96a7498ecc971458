"""The policy that adds random errors to legal choices. Many such runs outline what is allowed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeGuard, TypeVar

import numpy as np

from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor
from refgraph.oracle import noise, sums
from refgraph.oracle.answers import Answering, Reading
from refgraph.oracle.blocks import BLOCK, blockwise, filled, loops
from refgraph.oracle.constants import LOST, SHORT_SUM, WIDTH
from refgraph.oracle.fusions import requantised, scaled_by_fractions
from refgraph.oracle.profile import TF32_UNIT, Profile, unit
from refgraph.semantics.allowances import OPERANDS, Allowance, Sum
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.domains.onnx.encodings.casts import SKIPPED_ROUNDING
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes

T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """One result of a primitive, with what it was computed from."""

    result: Array
    operands: Sequence[Array | None]
    attributes: Attributes

    def give(self, function: Callable[..., T]) -> T:
        return function(self.result, *self.operands, **self.attributes)

    def measure(self, function: Callable[..., Any]) -> Array:
        """Beside an infinity or a NaN, the other terms of a sum still round and overflow."""
        size = np.asarray(self.give(function))
        if np.isfinite(size.max()):
            return size
        finite = [_finite(x) if _is_float(x) else x for x in self.operands]
        others = function(_finite(self.result), *finite, **self.attributes)
        # Theirs is infinite only if it overflows float64, and that is no reason for no error.
        others = np.minimum(others, dtypes.bounds(dtypes.FLOAT64)[1])
        return np.where(np.isfinite(size), size, others)

    def estimate(self, function: Callable[..., Any]) -> Array:
        """`measure` for a sum of products of float32s. In that type it takes half the time."""
        floats = list(filter(_is_float, self.operands))
        if len(floats) < 2 or max(x.size for x in (self.result, *floats)) <= 2 * BLOCK:
            return self.measure(function)
        narrow = [x.astype(np.float32) if _is_float(x) else x for x in self.operands]
        size = np.asarray(function(self.result, *narrow, **self.attributes))
        return size if np.isfinite(size.max()) else self.measure(function)


class _Error(NamedTuple):
    radius: Array
    bias: Array | None
    largest: Array | None
    """For sums and products, the largest value met on the way."""


class Sampled(Answering):
    """`width` scales every allowance, and a wide run also tries the rarer liberties. With
    `examined`, its long sums have the errors that their own terms make in real orders."""

    def __init__(
        self,
        seed: int = 0,
        width: float = 1,
        profile: Profile | None = None,
        reading: Reading | None = None,
        examined: sums.Examined | None = None,
    ) -> None:
        super().__init__(seed, profile, reading)
        self._width, self._wide, self._examined = width, width > 1, examined
        self.overflowed = False
        """Whether some sum was made to overflow on the way."""
        self.summed = False
        """Whether there was a long sum."""
        self._sums: Counter[tuple[Node, ...]] = Counter()
        self._last_sum: tuple[tuple[Node, ...], tuple[int, ...], int] | None = None
        """The node, the shape and the length of a long sum, until something is added to it."""
        self._scaled: set[Node] = set()
        self._requantised: dict[Node, Array] = {}
        self._pinned: set[str] = set()  # the results of casts whose rounding has to show

    def order(self, block: Block) -> Sequence[Step]:
        if self._wide and block not in self._orders:
            self._scaled |= scaled_by_fractions(block)
            self._requantised |= requantised(block)
        return super().order(block)

    def read(self, x: Array, dtype: DType, allowance: Allowance) -> Array:
        storage = self._profile.storage(dtype)
        if storage != dtype:
            x = self._narrowed(x, _held_in(x, storage), unit(storage), storage)
        elif self._is_tf32(dtype, allowance):
            x = self._narrowed(x, _as_tf32(x), TF32_UNIT, dtype)
        if not self._wide:
            return x
        x = self._flushed(x, storage)
        return x if self._profile.strict else self._with_any_zeros(x)

    def perturb(
        self,
        result: Array,
        dtype: DType,
        allowance: Allowance,
        operands: Sequence[Array | None],
        attributes: Attributes,
    ) -> Array:
        storage = self._profile.storage(dtype)
        if allowance.magnitude and result.size:
            result = self._noisy(Call(result, operands, attributes), dtype, allowance)
        keeps = storage == dtype or self._habits.keeps_excess
        return result if keeps else _held_in(result.astype(np.float64, copy=False), storage)

    def round(self, x: Tensor) -> Tensor:
        return x if self._habits.keeps_excess else rounded(x)

    def unrounded(self, x: Tensor) -> Tensor:
        """What a value that is stored in 16 bits may have been before it was rounded."""
        storage = self._profile.storage(x.dtype)
        if not self._habits.keeps_excess or storage not in (dtypes.FLOAT16, dtypes.BFLOAT16):
            return x
        wide = x.array.astype(np.float64)
        return Tensor(x.dtype, x.shape, self._displaced(wide, abs(wide) * unit(storage), storage))

    def either(self, question: Unspecified, canonical: T, *others: T) -> T:
        if question is SKIPPED_ROUNDING and self._profile.strict and self.path:
            self._pinned.update(self.path[-1].outputs)
        return super().either(question, canonical, *others)

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        x = np.asarray(x * (1 + self._noise(np.shape(x)) * units * unit(dtype)), np.float64)
        if self.path and (scale := self._requantised.get(self.path[-1])) is not None:
            x = x + self.fixed_point(scale, x.shape)
        return x if self._habits.keeps_excess else super().rounded(x, dtype)

    def fixed_point(self, scale: Array, shape: tuple[int, ...]) -> Array | int:
        if self._profile.strict or not self._wide:
            return 0
        exponent = np.frexp(scale)[1]
        # With no shift there is one rounding, and only a tie can go the other way.
        slack = np.where(exponent < 0, np.ldexp(0.5, exponent), unit(dtypes.FLOAT32))
        return np.asarray(np.copysign(slack, self._noise(shape)))

    def _noisy(self, call: Call, dtype: DType, allowance: Allowance) -> Array:
        result, storage = call.result, self._profile.storage(dtype)
        accumulator = self._profile.accumulator(dtype)
        radius, bias, largest = self.error(call, dtype, allowance)
        most = dtypes.bounds(accumulator)[1]
        if allowance.accumulates and largest is not None and float(largest.max()) >= most:
            result = self._overflowed(result, largest, accumulator)
        noisy = self._displaced(result if bias is None else result + bias, radius, storage)
        if self._wide and self._habits.cancels:
            # Cancelling often leaves exactly zero. Noise never does, and Log tells them apart.
            noisy = np.where(np.abs(result) < radius * self._width, result * 0, noisy)
        if allowance.within:
            noisy = _clipped(noisy, *call.give(allowance.within))
        elif allowance.bounds:
            noisy = _clipped(noisy, *allowance.bounds(*call.operands, **call.attributes))
        noisy = self._flushed(noisy, storage)
        # Whether a sum starts from +0 or from its first term is free in every profile.
        return self._with_any_zeros(noisy) if allowance.accumulates and self._wide else noisy

    def error(self, call: Call, dtype: DType, allowance: Allowance) -> _Error:
        """How far a run of width 1 may move each element."""
        assert allowance.magnitude
        storage, accumulator = self._profile.storage(dtype), self._profile.accumulator(dtype)
        measure = call.measure if allowance.accumulates else call.give
        # Error the size of the operands' last bits would hide whether a cast had rounded them.
        after_cast = self.path and not self._pinned.isdisjoint(self.path[-1].inputs)
        widens = allowance.accumulates or allowance.widens or after_cast
        own, roundoff = measure(allowance.magnitude), unit(accumulator if widens else storage)
        bias, largest, count = None, None, 1
        if allowance.sum:
            is_rough = dtype == dtypes.FLOAT32 and not self._wide
            largest = (call.estimate if is_rough else call.measure)(allowance.sum.size)
            count = call.give(allowance.sum.count)
            gain = call.measure(allowance.sum.gain) if allowance.sum.gain else 1
            radius, bias = self._sum_error(call, allowance, largest, count, accumulator)
            bias = None if bias is None else bias * gain
            if allowance.sum.gain or own.ndim or own:
                radius = blockwise(lambda x, y, z: x * roundoff + y * z, own, radius, gain)
        else:
            radius, greatest = own * roundoff, allowance.exact_on_integers
            if greatest:
                largest = np.asarray(own if greatest is allowance.magnitude else measure(greatest))
            if allowance is OPERANDS:
                radius = radius + self._starting_error(call, accumulator)
        if widens and accumulator != storage:
            steps = call.measure(allowance.stepwise) if allowance.stepwise else np.abs(call.result)
            least = np.where(call.result == 0, 0, dtypes.smallest_normal(storage))
            radius = radius + np.maximum(steps, least) * unit(storage)
        if self._is_tf32(dtype, allowance):
            radius = radius + np.abs(_finite(call.result)) * TF32_UNIT  # operands may be truncated
        if widens and self._wide and not self._profile.strict:
            # A term or a step on the way may be a subnormal that is flushed.
            radius = radius + (call.result != 0) * (count * dtypes.smallest_normal(accumulator))
        if not allowance.exact_on_integers:
            largest = None
        if largest is not None and _all_whole(call.operands) and not self._is_scaled(allowance):
            radius = np.where(largest * dtypes.unit_roundoff(storage) <= 1, 0, radius)
        if allowance.transformed and not self._profile.strict:
            # Transformed operands are stored too, but only the milder algorithms suit 16 bits.
            stored = TF32_UNIT if self._is_tf32(dtype, allowance) else unit(storage)
            error = max(unit(accumulator), stored / 48)
            radius = np.maximum(radius, call.measure(allowance.transformed) * error)
        return _Error(radius, bias, largest)

    def _sum_error(
        self, call: Call, allowance: Allowance, size: Array, count: Any, accumulator: DType
    ) -> tuple[Array, Array | None]:
        sum_: Sum = allowance.sum  # type: ignore[assignment]
        signed, longest = size if sum_.gain else call.result, np.max(count)
        radius = sums.statistical(size, signed, count, unit(accumulator))
        self.summed |= bool(longest > SHORT_SUM)
        self._sums[path := tuple(self.path)] += 1
        # Where a sum is so long that it can stop growing, the statistical error says nothing.
        stalls = longest * unit(accumulator) >= 1
        examined = self._examined or (sums.Examined() if stalls else None)
        if not examined or longest <= SHORT_SUM:
            return radius, None
        self._last_sum = None if sum_.gain else (path, size.shape, int(longest))
        key, terms = (path, self._sums[path], size.shape), sum_.terms
        if key not in examined.found:
            examined.found[key] = sums.order_errors(
                terms and (lambda places: terms(places, *call.operands, **call.attributes)),
                np.where(size > 0, np.minimum(np.abs(_finite(signed)) / size, 1), 0),
                count,
                accumulator,
                suspects=examined.suspects.get(size.size),
                affordable=np.size(call.operands[0]),  # type: ignore[arg-type]
                mean=not allowance.exact_on_integers,
            )
        errors = examined.found[key]
        # One factor for the whole node, since biases add up in later nodes where noise cancels.
        factor = self._random.uniform(0.4, 1.1) * self._width / WIDTH
        bias = errors.bias * size * factor
        return np.maximum(radius, errors.noise * size), bias if bias.any() else None

    def _starting_error(self, call: Call, accumulator: DType) -> Array | int:
        """A kernel for a composite such as Gemm may start its sum from the addend."""
        last, self._last_sum = self._last_sum, None
        if last is None or last[:2] != (tuple(self.path), call.result.shape):
            return 0
        addend = call.operands[-1]
        assert addend is not None
        return sums.started_from(_finite(addend), last[2], accumulator)

    def _is_tf32(self, dtype: DType, allowance: Allowance) -> bool:
        is_plain_sum = allowance.sum is not None and not allowance.sum.gain
        return self._profile.precision == "tf32" and dtype == dtypes.FLOAT32 and is_plain_sum

    def _is_scaled(self, allowance: Allowance) -> bool:
        return allowance is OPERANDS and bool(self.path) and self.path[-1] in self._scaled

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return noise.draw(self._random, shape, self._width)

    def _displaced(self, x: Array, radius: Array, dtype: DType) -> Array:
        return filled(partial(self._displace, dtype=dtype), x, radius)

    def _displace(self, x: Array, radius: Array, dtype: DType, out: Array) -> None:
        most = dtypes.bounds(dtype)[1]
        if loops.displace(x, self._noise(x.shape), radius, most, out):
            return
        # An error neither makes nor mends an infinity, but a narrow type may overflow.
        np.copyto(out, out.clip(-most, most), where=np.abs(x) <= most)
        np.copyto(out, x, where=~(np.isfinite(radius) & np.isfinite(x)))
        if not self._habits.keeps_excess:
            np.copyto(out, _held_in(x, dtype), where=(np.abs(x) > most) & (radius != 0))

    def _narrowed(self, x: Array, narrow: Array, roundoff: float, dtype: DType) -> Array:
        """An operand that may be rounded to `narrow`. Real rounding errs alike on equal elements,
        and the noise stands for a backend that rounds some operands and not others."""
        radius = np.where(x == narrow, 0, np.abs(x) * roundoff)
        return self._displaced(x if self._habits.keeps_excess else narrow, radius, dtype)

    def _overflowed(self, total: Array, terms: Array, dtype: DType) -> Array:
        """A sum whose terms are too large for `dtype` may overflow on the way, in some order."""
        outcomes = self._random.choice([np.inf, -np.inf, np.nan], total.shape)
        # Where float64 itself overflows, a NaN in the exact run is only one more such outcome.
        is_open = np.isfinite(total) | (np.isnan(total) & (terms >= np.finfo(np.float64).max))
        outcomes = np.where(is_open, outcomes, total + outcomes)
        most = dtypes.bounds(dtype)[1]
        # Beside a far larger term, float64 cannot show whether some other has the opposite sign.
        cancels = (terms >= most) & ((terms > np.abs(_finite(total))) | (terms * LOST > most))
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


def _held_in(x: Array, dtype: DType) -> Array:
    return dtypes.round_to(np.asarray(x), dtype).astype(np.float64)


def _as_tf32(x: Array) -> Array:
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fraction / TF32_UNIT) * TF32_UNIT, exponent))


def _clipped(x: Array, least: Any, greatest: Any) -> Array:
    """In place."""
    for bound, is_beyond in ((least, np.less), (greatest, np.greater)):
        if (np.ndim(bound) or np.isfinite(bound)) and (beyond := is_beyond(x, bound)).any():
            np.copyto(x, bound, where=beyond)
    return x


def _is_float(x: Array | None) -> TypeGuard[Array]:
    return x is not None and x.dtype.kind == "f"


def _finite(x: Array) -> Array:
    return x if np.isfinite(x).all() else np.where(np.isfinite(x), x, 0)


def _all_whole(operands: Sequence[Array | None]) -> bool:
    floats = list(filter(_is_float, operands))
    # Looking at a few elements first settles nearly every case at no cost.
    return all(np.array_equal(x, np.rint(x)) for x in (*(x.flat[:8] for x in floats), *floats))
