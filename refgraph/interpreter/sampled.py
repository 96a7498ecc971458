"""The policy that makes random legal choices. Many such runs outline what is allowed."""

from collections.abc import Sequence
from typing import TypeVar, cast

import numpy as np

from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.ordering import legal_order
from refgraph.ir.values import Tensor
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Open
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes

T = TypeVar("T")

FLOAT64_UNIT = 2.0**-50
"""Noise of float64's own roundoff would round away, so it gets four units in the last place."""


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


class Sampled(Shuffled):
    """`width` scales every allowance. The seed's low bits pick the habits that a backend keeps for
    a whole run, so that any four seeds in a row cover them all."""

    def __init__(self, seed: int = 0, width: float = 1) -> None:
        super().__init__(seed)
        self._width = width
        self._keeps_excess = bool(seed & 1)
        self._flushes = bool(seed & 2)
        self._habits: dict[Open, int] = {}

    def perturb(
        self,
        result: Array,
        dtype: DType,
        allowance: Allowance,
        operands: Sequence[Array | None],
        attributes: Attributes,
    ) -> Array:
        if allowance.magnitude is None or not result.size:
            return result
        unit = _unit(dtype)
        radius = allowance.magnitude(result, *operands, **attributes)
        if allowance.accumulates and unit > _unit(dtypes.FLOAT32):
            radius = radius * _unit(dtypes.FLOAT32) + np.abs(result) * unit
        else:
            radius = radius * unit
        if allowance.exact_on_integers and _all_whole(operands):
            largest = allowance.exact_on_integers(result, *operands, **attributes)
            radius = np.where(largest <= 1 / dtypes.unit_roundoff(dtype), 0, radius)
        noisy = result + self._noise(result.shape) * radius
        # An error never turns a finite value into an infinite one, nor a zero into its twin.
        most = np.maximum(np.abs(result), dtypes.bounds(dtype)[1])
        noisy = np.where(np.isfinite(radius) & (radius > 0), np.clip(noisy, -most, most), result)
        return self._flushed(noisy, dtype)

    def round(self, x: Tensor) -> Tensor:
        return x if self._keeps_excess else rounded(x)

    def either(self, question: Open, canonical: T, *others: T) -> T:
        super().either(question, canonical, *others)
        options = [canonical, *others]
        # Most backends always answer alike; one more habit answers anew for each element.
        habit = self._habits.setdefault(question, int(self._random.integers(len(options) + 1)))
        arrays = [x for x in options if isinstance(x, np.ndarray)]
        if habit < len(options) or len(arrays) < len(options) or len({x.shape for x in arrays}) > 1:
            return options[habit % len(options)]
        picks = self._random.integers(len(arrays), size=(1, *arrays[0].shape))
        return cast(T, np.take_along_axis(np.stack(arrays), picks, 0)[0, ...])

    def rounded(self, x: Array, dtype: DType, units: float = 0) -> Array:
        x = np.asarray(x * (1 + self._noise(np.shape(x)) * units * _unit(dtype)), np.float64)
        return x if self._keeps_excess else super().rounded(x, dtype)

    def _noise(self, shape: tuple[int, ...]) -> Array:
        return (self._random.random(shape, np.float32) - np.float32(0.5)) * np.float64(
            2 * self._width
        )

    def _flushed(self, x: Array, dtype: DType) -> Array:
        return np.where(np.abs(x) < dtypes.smallest_normal(dtype), x * 0, x) if self._flushes else x


def _unit(dtype: DType) -> float:
    return max(dtypes.unit_roundoff(dtype), FLOAT64_UNIT)


def _all_whole(operands: Sequence[Array | None]) -> bool:
    floats = [x for x in operands if x is not None and x.dtype.kind == "f"]
    # Looking at a few elements first settles nearly every case at no cost.
    return all(np.array_equal(x, np.rint(x)) for x in (*(x.flat[:8] for x in floats), *floats))
