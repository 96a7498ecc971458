"""Packs a product's right operand in panels: once for a model if it is constant, or in each run."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from refgraph._kernels import executor
from refgraph._kernels.products import Pack, panel_width
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.plan import Sizes
from refgraph.engine.planning.strided_views import Strided, dense, holding
from refgraph.ir.dtypes import FLOAT32, Array, DType
from refgraph.ir.sizes import computed


def packed(
    lowering: LoopLowering, x: Strided, tap_axes: int = 0, finite: bool = False, width: int = 0
) -> Strided:
    """Floats of any width, as float32."""
    batch = len(x.shape) - tap_axes - 2
    for axis in range(batch):
        x = x if x.strides[axis] else x.sliced(axis, 0, 1)
    *taps, depth, columns = x.shape[batch:]
    width = width or computed(panel_width, lowering.path, columns)
    shape = (*x.shape[:batch], -(-columns // width), math.prod(taps), depth, width)
    if not x.size:
        return holding(np.empty(shape, FLOAT32), None)
    x = x if x.is_constant else lowering.widened(x)

    def make(target: Strided) -> Callable[[], executor.Kernel]:
        source = x if x.dtype == FLOAT32 else holding(x.array().astype(FLOAT32), None)
        return partial(Pack, lowering.path, source, target, tap_axes, finite)

    return prepared(lowering, ("packed", tap_axes, finite), [x], FLOAT32, shape, make)


def prepared(
    lowering: LoopLowering,
    how: Hashable,
    sources: Sequence[Strided],
    dtype: DType,
    shape: Sizes,
    make: Callable[[Strided], Callable[[], executor.Kernel]],
) -> Strided:
    """The result of a kernel, which runs at once if it reads only constants. `make` is given the
    result's view."""
    if not all(x.is_constant for x in sources):
        target = dense(dtype, shape)
        lowering.launch(make(target), *sources, target)
        return target

    def run() -> Array:
        array = lowering.arena.take(dtype.itemsize * math.prod(shape)).view(dtype).reshape(shape)
        if not executor.execute((make(holding(array, None))(),), 0, 1, [], b"", lowering.threads):
            raise GaveUp
        return array

    return lowering.derived((how, shape, *(x.key for x in sources)), sources, dtype, shape, run)
