"""Rotary position embeddings: each pair of a head's elements turns by an angle that grows with the
position. The variants differ in each pair's frequency, which lets a model read longer texts."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from refgraph.dtype import DType
from refgraph.graph import Dim, DimLike, StaticDim, TensorValue, TensorValueLike, ops
from refgraph.graph.type import HOST
from refgraph.nn.layer import Module
from refgraph.nn.rotations import (
    blend,
    frequencies,
    rotate,
    rotations,
    yarn_frequencies,
    yarn_gain,
)

__all__ = [
    "DeepseekYarnRopeScalingParams",
    "DeepseekYarnRotaryEmbedding",
    "DynamicRotaryEmbedding",
    "LinearScalingParams",
    "Llama3RopeScalingParams",
    "Llama3RotaryEmbedding",
    "LongRoPERotaryEmbedding",
    "LongRoPEScalingParams",
    "RotaryEmbedding",
    "YarnRotaryEmbedding",
    "YarnScalingParams",
]

Params = TypeVar("Params")


class RotaryEmbedding(Module):
    """The pairs are neighbours; or without `interleaved`, elements half a head apart.

    The table has `2 * max_seq_len` positions. `_freqs_cis` is a table to use in its place.
    """

    def __init__(
        self,
        dim: int,
        n_heads: int,
        theta: float,
        max_seq_len: int,
        head_dim: int | None = None,
        _freqs_cis: TensorValueLike | None = None,
        interleaved: bool = True,
    ) -> None:
        self.dim, self.n_heads, self.theta, self.max_seq_len = dim, n_heads, theta, max_seq_len
        self.head_dim = dim // n_heads if head_dim is None else head_dim
        self._freqs_cis, self.interleaved = _freqs_cis, interleaved

    def _compute_inv_freqs(self) -> TensorValue:
        return frequencies(self.head_dim, self.theta).cast(DType.float32)

    def _table(self) -> TensorValue:
        return rotations(self._compute_inv_freqs(), 2 * self.max_seq_len)

    def freqs_cis_base(self) -> TensorValue:
        """The table, as (position, pair, cosine and sine)."""
        if (given := self._freqs_cis) is None:
            return self._table()
        return ops.constant(given) if isinstance(given, np.ndarray) else TensorValue(given)

    @property
    def freqs_cis(self) -> TensorValue:
        """The table with one row for each position."""
        return self.freqs_cis_base().flatten(1)

    def compute_scale(self, user_scale: float | None = None) -> float:
        """The factor for attention's scores."""
        return 1 / math.sqrt(self.head_dim) if user_scale is None else user_scale

    def __call__(
        self,
        x: TensorValueLike,
        start_pos: DimLike | TensorValue | None = None,
        seq_len: DimLike | None = None,
    ) -> TensorValue:
        table = ops.as_interleaved_complex(self.freqs_cis)
        start = 0 if start_pos is None else start_pos
        return rotate(TensorValue(x), table, start, self.interleaved, seq_len)


class DynamicRotaryEmbedding(RotaryEmbedding):
    """Its table grows for the positions that `maybe_update_freqs` was last given."""

    _grown = 0

    @property
    def max_seq_len_cached(self) -> int:
        return max(self.max_seq_len, self._grown)

    def maybe_update_freqs(self, position_ids: TensorValueLike) -> None:
        """A symbolic number of positions counts as twice `max_seq_len`."""
        count = next(iter(TensorValue(position_ids).shape), Dim(1))
        needed = int(count) if isinstance(count, StaticDim) else 2 * self.max_seq_len
        self._grown = 0 if needed < self.max_seq_len else max(self._grown, needed)

    def _table(self) -> TensorValue:
        return rotations(self._compute_inv_freqs(), 2 * self.max_seq_len_cached)


class _Scaled(RotaryEmbedding, Generic[Params]):
    """Without `scaling_params` it is the plain embedding."""

    def __init__(
        self,
        dim: int,
        n_heads: int,
        theta: float,
        max_seq_len: int,
        head_dim: int | None = None,
        _freqs_cis: TensorValueLike | None = None,
        interleaved: bool = True,
        scaling_params: Params | None = None,
    ) -> None:
        super().__init__(dim, n_heads, theta, max_seq_len, head_dim, _freqs_cis, interleaved)
        self.scaling_params = scaling_params


@dataclass
class LinearScalingParams:
    """For a model's configuration. No layer takes it."""

    factor: float


@dataclass
class Llama3RopeScalingParams:
    factor: float
    low_freq_factor: float
    high_freq_factor: float
    orig_max_position: int


class Llama3RotaryEmbedding(_Scaled[Llama3RopeScalingParams]):
    """A pair that turns fewer than `low_freq_factor` times in the original context is slowed by
    `factor`. One that turns more than `high_freq_factor` times is not. Those between are blended.
    """

    def _compute_inv_freqs(self) -> TensorValue:
        plain, given = super()._compute_inv_freqs(), self.scaling_params
        if given is None:
            return plain
        turns = plain * (given.orig_max_position / math.tau)
        low, high = given.low_freq_factor, given.high_freq_factor
        slowed = (turns <= high).cast(plain.dtype) if low == high else (high - turns) / (high - low)
        return blend(plain, given.factor, slowed)


@dataclass
class LongRoPEScalingParams:
    short_factor: list[float]
    long_factor: list[float]
    original_max_position: int
    max_position_embeddings: int


class LongRoPERotaryEmbedding(_Scaled[LongRoPEScalingParams]):
    """Each pair is slowed by its `short_factor` at the positions of the original context, and by
    its `long_factor` after them."""

    def _table(self) -> TensorValue:
        if (given := self.scaling_params) is None:
            return super()._table()
        plain, edge = self._compute_inv_freqs(), given.original_max_position
        short, long = (
            plain / ops.constant(factors[: self.head_dim // 2], plain.dtype, HOST)
            for factors in (given.short_factor, given.long_factor)
        )
        return ops.concat([rotations(short, edge), rotations(long, 2 * self.max_seq_len, edge)])

    def compute_scale(self, user_scale: float | None = None) -> float:
        scale, given = super().compute_scale(user_scale), self.scaling_params
        if user_scale is not None or given is None:
            return scale
        stretch = max(given.max_position_embeddings / given.original_max_position, 1)
        return scale * math.sqrt(1 + math.log(stretch, given.original_max_position))


@dataclass
class YarnScalingParams:
    factor: float
    beta_fast: float
    beta_slow: float
    original_max_position_embeddings: int
    truncate: bool
    """Changes nothing, as in MAX: the blend always starts and ends at whole pairs."""


class YarnRotaryEmbedding(_Scaled[YarnScalingParams]):
    """See `yarn_frequencies`. The table has `max_seq_len` positions."""

    def _table(self) -> TensorValue:
        if (given := self.scaling_params) is None:
            return super()._table()
        turns, context = (given.beta_fast, given.beta_slow), given.original_max_position_embeddings
        blended = yarn_frequencies(self.head_dim, self.theta, given.factor, context, turns)
        return rotations(blended.cast(DType.float32), self.max_seq_len) * yarn_gain(given.factor)


@dataclass
class DeepseekYarnRopeScalingParams:
    scaling_factor: float
    original_max_position_embeddings: int
    beta_fast: int
    beta_slow: int
    mscale: float
    mscale_all_dim: float


class DeepseekYarnRotaryEmbedding(_Scaled[DeepseekYarnRopeScalingParams]):
    """YaRN for heads of the size `dim`, with a gain that is split between table and scores."""

    def _table(self) -> TensorValue:
        if (given := self.scaling_params) is None:
            return super()._table()
        turns, context = (given.beta_fast, given.beta_slow), given.original_max_position_embeddings
        factor = given.scaling_factor
        blended = yarn_frequencies(self.dim, self.theta, factor, context, turns)
        gain = yarn_gain(factor, given.mscale) / yarn_gain(factor, given.mscale_all_dim)
        return rotations(blended.cast(DType.float32), self.max_seq_len) * gain

    def compute_scale(self, user_scale: float | None = None) -> float:
        scale, given = super().compute_scale(user_scale), self.scaling_params
        return scale * yarn_gain(given.scaling_factor, given.mscale) ** 2 if given else scale
