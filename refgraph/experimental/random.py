"""Random tensors. NumPy draws those that are made at once, and `ops.random` those in a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.graph import BufferType, Shape, ShapeLike, TensorType, ops
from refgraph.graph.builder import ACTIVE, current
from refgraph.graph.dtype_promotion import convert
from refgraph.trace.defaults import defaults
from refgraph.trace.frames import current_frame
from refgraph.trace.tensor import Tensor, runs_at_once

__all__ = ["gaussian", "normal", "seed", "set_seed", "uniform"]

_generator = np.random.default_rng(0)
_seed = np.zeros(1, np.uint64)


def seed() -> Tensor:
    """The process's seed as it was last set, in a tensor that can feed a `SeedType` input."""
    return _tensor(_seed.copy(), ops.random.SeedType())


def set_seed(value: int) -> None:
    """Seeds the draws that follow: in a graph that graph's, and otherwise the process's."""
    if ACTIVE.get() and not runs_at_once():
        ops.random.set_seed(value)
    else:
        _generator.bit_generator.state = np.random.PCG64(value).state
        _seed[0] = int(value) % 2**64


def uniform(
    shape: ShapeLike = (),
    range: tuple[float, float] = (0, 1),
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    """Draws from [lower, upper)."""
    type = _type(shape, dtype, device)
    if not runs_at_once(type.shape):
        return _in_graph(lambda: ops.random.uniform(type, range))
    lower, upper = range
    if not type.dtype.is_float():
        return _tensor(_generator.integers(int(lower), int(upper), type.shape.static_dims), type)
    drawn = convert(_generator.uniform(lower, upper, type.shape.static_dims), type.dtype)
    # Rounding to a narrow type can reach the upper bound.
    return _tensor(np.where(drawn.astype(float) < upper, drawn.astype(float), lower), type)


def gaussian(
    shape: ShapeLike = (),
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DType | None = None,
    device: Device | None = None,
) -> Tensor:
    type = _type(shape, dtype, device)
    if not runs_at_once(type.shape):
        return _in_graph(lambda: ops.random.gaussian(type, mean, std))
    return _tensor(_generator.normal(mean, std, type.shape.static_dims), type)


normal = gaussian


def _type(shape: ShapeLike, dtype: DType | None, device: Device | None) -> TensorType:
    dtype, device = defaults(dtype, device)
    type = TensorType(dtype, shape, device)
    if not ACTIVE.get() and not Shape.is_static(type.shape):
        raise TypeError(f"outside a graph a tensor needs a static shape, not {type}")
    return type


def _tensor(drawn: Any, type: TensorType) -> Tensor:
    if frame := current_frame():
        frame.trace.draws += 1
    return Tensor(convert(np.asarray(drawn), type.dtype), device=type.device)


def _in_graph(draw: Callable[[], Any]) -> Tensor:
    """A main graph without a seed gets one that counts its runs, so that each run draws anew."""
    builder = current()
    if builder.scope.seed is None and builder.parent is None:
        first = int(_generator.integers(2**53))
        seed = ops.buffer_create(BufferType(DType.uint64, [], ops.random.SeedType().device), first)
        seed[...] = seed[...] + 1
        ops.random.set_seed(seed[...])
    return Tensor.from_graph_value(draw())
