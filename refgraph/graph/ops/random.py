"""Random tensors, as a pure function of a seed.

ONNX's random operators take their seed as an attribute and leave the generator open, while MAX's
seed is a tensor. So each element here is a hash of the seed, the draw's number and the element's
position, in integer operators that every backend computes exactly.
"""

import itertools
import math

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import emit, retyped, scalar
from refgraph.graph.builder import current
from refgraph.graph.dtype_promotion import adopt, cast
from refgraph.graph.ops import elementwise, layout, sources
from refgraph.graph.type import HOST, DeviceRef, TensorType
from refgraph.graph.value import TensorValue, TensorValueLike

__all__ = ["SeedType", "gaussian", "normal", "set_seed", "uniform"]

_WORD = 2**32
# Odd, and below 2**31, so that a product with a 32-bit word never overflows an int64.
_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)


def SeedType(device: DeviceRef = HOST) -> TensorType:
    """The type of a graph input that holds a seed."""
    return TensorType(DType.uint64, [1], device)


def set_seed(seed: TensorValueLike = 0) -> None:
    """Seeds the draws that follow, up to the end of the graph, the branch or the loop's body."""
    builder = current()
    value = builder.use(adopt(seed, DType.uint64, HOST))
    if not value.dtype.is_integral() or any(dim != 1 for dim in value.shape):
        raise GraphError(f"a seed is one integer, not {value.type}")
    builder.scope.seed = cast(value.reshape([]), DType.uint64)
    builder.scope.draws = itertools.count()


def uniform(
    like: TensorType, range: tuple[TensorValueLike, TensorValueLike] = (0, 1)
) -> TensorValue:
    """Draws from [lower, upper)."""
    lower, upper = (_parameter(bound, like) for bound in range)
    drawn = lower + (upper - lower) * _unit(like)
    result = cast(drawn if like.dtype.is_float() else elementwise.floor(drawn), like.dtype)
    # Rounding to a narrow type can reach the upper bound.
    return elementwise.where(cast(result, DType.float64) < upper, result, cast(lower, like.dtype))


def gaussian(like: TensorType, mean: TensorValueLike = 0, std: TensorValueLike = 1) -> TensorValue:
    """Draws from a normal distribution, by the Box-Muller transform."""
    centre, spread = _parameter(mean, like), _parameter(std, like)
    radius = elementwise.sqrt(-2 * elementwise.log(_unit(like)))
    drawn = centre + spread * radius * elementwise.cos(math.tau * _unit(like))
    return cast(drawn if like.dtype.is_float() else elementwise.round(drawn), like.dtype)


normal = gaussian


def _parameter(value: TensorValueLike, like: TensorType) -> TensorValue:
    number = adopt(value, DType.float64, like.device)
    if number.rank != 0:
        raise GraphError(f"the parameters of a distribution are scalars, not {number.type}")
    return retyped(cast(number, DType.float64), like.device)


def _unit(like: TensorType) -> TensorValue:
    """The next draw: float64 numbers strictly between 0 and 1."""
    scope = current().scope
    if scope.seed is None:
        raise RuntimeError("no seed is set in this graph; call ops.random.set_seed first")
    seed = retyped(scope.seed, like.device)
    low, high = cast(seed % _WORD, DType.int64), cast(seed // _WORD, DType.int64)
    key = _mix(_xor(_mix(_xor(_mix(low), high)), scalar(next(scope.draws) + 1, low)))
    places = sources.range(0, layout.count(like.shape), dtype=DType.int64, device=like.device)
    words = _mix((_mix(_xor(places % _WORD, key)) + key) % _WORD)
    return ((cast(words, DType.float64) + 0.5) / _WORD).reshape(like.shape)


def _mix(word: TensorValue) -> TensorValue:
    """A permutation of 32-bit words in which each bit depends on all."""
    for multiplier in _MULTIPLIERS:
        word = _fold(word) * multiplier % _WORD
    return _fold(word)


def _fold(word: TensorValue) -> TensorValue:
    return _xor(word, emit("Div", word, scalar(2**15, word)))


def _xor(a: TensorValue, b: TensorValue) -> TensorValue:
    return emit("BitwiseXor", a, b)
