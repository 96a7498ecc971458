"""Views of operands and results, for the kernels that an operator has to itself."""

from collections.abc import Iterator
from contextlib import contextmanager

from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.maps import FLOATS
from refgraph.engine.planning.plan import Op, Sizes
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import FLOAT32
from refgraph.ir.values import Tensor


def has_floats(*tensors: Tensor) -> bool:
    return all(x.dtype in FLOATS for x in tensors)


def optional(lowering: LoopLowering, op: Op, position: int) -> Strided | None:
    x = op.optional(position)
    return lowering.view(x) if x else None


def floats(lowering: LoopLowering, x: Tensor) -> Strided:
    """In float32."""
    return lowering.widened(lowering.view(x))


def optional_floats(lowering: LoopLowering, op: Op, position: int) -> Strided | None:
    x = op.optional(position)
    return floats(lowering, x) if x else None


def in_rows(lowering: LoopLowering, x: Strided) -> Strided:
    """Dense along the last axis."""
    return x if x.strides[-1] == 1 else lowering.copied(x)


@contextmanager
def computed(lowering: LoopLowering, x: Tensor, order: Sizes | None = None) -> Iterator[Strided]:
    """Defines a result, and gives the float32 view that kernels are to fill."""
    result = lowering.define(x, order)
    if x.dtype == FLOAT32:
        yield result
    else:
        yield (wide := dense(FLOAT32, result.shape, order))
        lowering.convert(wide, result, inner=True)
