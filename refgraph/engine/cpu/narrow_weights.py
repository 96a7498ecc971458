"""Packs a product's right operand without widening it: 16-bit floats, and codes of a few bits."""

from functools import partial
from typing import NamedTuple

import numpy as np

from refgraph._kernels.narrow_products import PackCodes
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.maps import NIBBLES
from refgraph.engine.cpu.packing import packed, prepared
from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir.dtypes import FLOAT32, UINT4, UINT8, UINT32, Array, DType
from refgraph.ir.sizes import same
from refgraph.ir.values import Tensor


class Narrow(NamedTuple):
    panels: Strided
    """As [batch..., panels, 1, lines, width]."""
    element: DType
    depth: int
    columns: int
    block: int = 0
    """So many rows share a scale and a zero point."""
    scales: Strided | None = None
    zeros: Strided | float = 0.0


def of_halves(lowering: LoopLowering, x: Strided) -> Narrow:
    """A constant matrix."""
    (depth, columns), width = x.shape, _width(lowering)
    shape = (-(-columns // width), 1, depth, width)

    def pack() -> Array:
        array = lowering.arena.take(2 * shape[0] * depth * width).view(np.uint16).reshape(shape)
        source = x.array().view(np.uint16)
        array[-1] = 0
        for panel, first in zip(array, range(0, columns, width), strict=True):
            panel[0, :, : columns - first] = source[:, first : first + width]
        return array

    panels = lowering.derived(("halves", x.key), x, x.dtype, shape, pack)
    return Narrow(panels, x.dtype, depth, columns)


def of_integers(lowering: LoopLowering, op: Op, x: Strided) -> Narrow:
    """For MatMulInteger. Operands after its own are the scales of a product that it stands for."""
    for scale in (lowering.view(op.tensor(i)) for i in range(4, len(op.operands))):
        if not scale.is_constant or not np.isfinite(scale.array()).all():
            raise GaveUp
    *batch, depth, columns = x.shape
    zeros = zero_points(lowering, op, 3, x.dtype).broadcast((*batch, 1, columns))
    return Narrow(_codes(lowering, x, 8, 1, 8, zeros), UINT8, depth, columns)


def of_blocks(lowering: LoopLowering, op: Op) -> Narrow:
    """For MatMulNBits."""
    depth, columns, bits, block = (op.attributes[x] for x in ("K", "N", "bits", "block_size"))

    def by_column(position: int) -> Strided:
        x = lowering.densely(lowering.view(op.tensor(position)))
        return x.with_axes((x.size // columns, columns), (1, x.size // columns))

    scales = _floats(lowering, by_column(2))
    zeros: Strided | float = float(2 ** (bits - 1))
    if op.optional(3) and op.tensor(3).dtype == UINT8:
        zeros = _codes(lowering, by_column(3), bits, 8 // bits, 32, lines=scales.shape[-2])
    elif op.optional(3):
        zeros = _floats(lowering, by_column(3))
    codes = _codes(lowering, by_column(1), bits, 8 // bits, max(bits, 4))
    return Narrow(codes, UINT8 if bits == 8 else UINT4, depth, columns, block, scales, zeros)


def of_dequantised(lowering: LoopLowering, op: Op) -> Narrow:
    """For a MatMul that has taken in the DequantizeLinear of its right operand."""
    x, scales = (lowering.view(op.tensor(position)) for position in (1, 2))
    (depth, columns), bits = x.shape, 4 if x.dtype in NIBBLES else 8
    block = op.attributes["block_size"] or depth
    shape = (-(-depth // block), columns)
    zeros = _codes(lowering, zero_points(lowering, op, 3, x.dtype).broadcast(shape), bits, 1, 32)
    codes, scales = _codes(lowering, x, bits, 1, bits), _floats(lowering, scales.broadcast(shape))
    return Narrow(codes, UINT8 if bits == 8 else UINT4, depth, columns, block, scales, zeros)


def zero_points(lowering: LoopLowering, op: Op, position: int, dtype: DType) -> Strided:
    """A single one is a scalar."""
    x = lowering.view(op.optional(position) or Tensor.of(np.zeros((), dtype)))
    return x.transposed(()) if same(x.size, 1) else x


def _width(lowering: LoopLowering) -> int:
    return lowering.path.lanes * lowering.path.vectors


def _floats(lowering: LoopLowering, x: Strided) -> Strided:
    """Scaling a sum is not scaling its terms, unless the scale is finite."""
    return packed(lowering, x, finite=True, width=_width(lowering))


def _codes(
    lowering: LoopLowering,
    x: Strided,
    bits: int,
    per_byte: int,
    to_bits: int,
    zeros: Strided | None = None,
    lines: int | None = None,
) -> Strided:
    *batch, depth, columns = x.shape
    if lines is None:
        lines = -(-depth * per_byte * to_bits // 32) + (2 if zeros else 0)
    shape = (*batch, -(-columns // _width(lowering)), 1, lines, _width(lowering))
    return prepared(
        lowering,
        ("codes", bits, per_byte, to_bits),
        [x, zeros] if zeros else [x],
        FLOAT32 if to_bits == 32 else UINT32,
        shape,
        lambda target: partial(PackCodes, x, bits, per_byte, target, to_bits, zeros),
    )
