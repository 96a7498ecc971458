"""The quantised operators that have a kernel to themselves."""

from functools import partial

from refgraph._kernels.quantisation import MOST_PARTS, DynamicQuantise, GatherBlocks
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.maps import NIBBLES
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import dense
from refgraph.ir.dtypes import FLOAT32, UINT8
from refgraph.ir.values import Tensor


def _dynamic(lowering: LoopLowering, op: Op) -> None:
    x = lowering.view(op.tensor(0))
    # Each code lies where its number does, so a convolution's channels stay side by side.
    order = None if x.is_dense or not x.transposed(x.order).is_dense else x.order
    x, bounds = x if order else lowering.densely(x), dense(FLOAT32, (MOST_PARTS, 2))
    others = [lowering.define(y) for y in op.results[1:] if isinstance(y, Tensor)]
    views = (x, bounds, lowering.define(op.result, order), *others)
    lowering.launch(partial(DynamicQuantise, lowering.path, *views), *views)


def _gathers_rows(op: Op) -> bool:
    data, axes = op.tensor(0), (op.attributes[name] for name in ("gather_axis", "quantize_axis"))
    return data.rank == 2 and data.dtype in NIBBLES | {UINT8} and [x % 2 for x in axes] == [0, 1]


def _gather_rows(lowering: LoopLowering, op: Op) -> None:
    views = (lowering.densely(lowering.view(x)) if x else None for x in map(op.optional, range(4)))
    codes, indices, scales, zeros = views
    assert codes and indices and scales
    scales, result = lowering.densely(lowering.widened(scales)), lowering.define(op.result)
    out = result if result.dtype == FLOAT32 else dense(FLOAT32, result.shape)
    bits, block = op.attributes["bits"], op.attributes["block_size"]
    zero, per_byte = (2 ** (bits - 1), 8 // bits) if codes.dtype == UINT8 else (0, 1)
    lowering.launch(
        partial(GatherBlocks, codes, indices, scales, zeros, zero, bits, per_byte, block, out),
        *filter(None, (codes, indices, scales, zeros, out)),
    )
    if out is not result:
        lowering.convert(out, result)


TABLE = {
    "DynamicQuantizeLinear": (lambda _: True, _dynamic),
    "com.microsoft.GatherBlockQuantized": (_gathers_rows, _gather_rows),
}
