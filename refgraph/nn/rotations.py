"""The arithmetic of rotary embeddings, for both kinds of module."""

import math

from refgraph.dtype import DType
from refgraph.errors import GraphError, InputError
from refgraph.graph import Dim, DimLike, TensorValue, ops
from refgraph.graph.ops.validation import check_rank, check_shape
from refgraph.graph.type import HOST
from refgraph.nn.activation import clamp


def frequencies(size: int, base: float) -> TensorValue:
    """For each pair in a head, the radians that it turns from one position to the next."""
    if size % 2:
        raise InputError(f"a head of size {size} does not split into pairs")
    return float(base) ** (ops.range(0, size, 2, dtype=DType.float64, device=HOST) / -size)


def blend(plain: TensorValue, factor: float, share: TensorValue) -> TensorValue:
    """The frequencies where `share` is 0 or less, and those over `factor` where it is 1 or more."""
    share = clamp(share, 0, 1)
    return plain * (1 - share) + plain / factor * share


def yarn_frequencies(
    size: int, base: float, factor: float, context: int, turns: tuple[float, float]
) -> TensorValue:
    """A pair that turns more than `turns[0]` times in the original context keeps its frequency, and
    one that turns fewer than `turns[1]` times is slowed by `factor`."""
    fast, slow = (size / 2 * math.log(context / (math.tau * count), base) for count in turns)
    first, last = max(math.floor(fast), 0), min(math.ceil(slow), size - 1)
    pairs = ops.range(0, size // 2, dtype=DType.float64, device=HOST)
    return blend(frequencies(size, base), factor, (pairs - first) / max(last - first, 1))


def yarn_gain(factor: float, weight: float = 1.0) -> float:
    """What YaRN multiplies queries and keys by."""
    return 1 + weight * math.log(max(factor, 1)) / 10


def rotations(frequencies: TensorValue, stop: int, start: int = 0) -> TensorValue:
    """A table (position, pair, cosine and sine)."""
    positions = ops.range(start, stop, dtype=frequencies.dtype, device=frequencies.device)
    angles = ops.outer(positions, frequencies)
    return ops.stack([ops.cos(angles), ops.sin(angles)], axis=-1)


def rotate(
    x: TensorValue,
    table: TensorValue,
    start: DimLike | TensorValue,
    interleaved: bool,
    length: DimLike | None = None,
) -> TensorValue:
    """`x` is (..., sequence, heads, size), and the sequence begins at the position `start`."""
    if x.rank < 3:
        raise GraphError(f"expected (..., sequence, heads, size), not {x.type}")
    check_rank(table, 3, "the table")
    check_shape(x.shape[-1:], [2 * table.shape[1]], "the size of a head")
    start = start if isinstance(start, TensorValue) else Dim(start)
    length = x.shape[-3] if length is None else Dim(length)
    rows = table[((slice(start, start + length), length), None)].to(x.device).cast(x.dtype)
    if interleaved:
        return ops.complex.mul(ops.as_interleaved_complex(x), rows).reshape(x.shape)
    (a, b), cos, sin = ops.chunk(x, 2, axis=-1), rows[..., 0], rows[..., 1]
    return ops.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)
