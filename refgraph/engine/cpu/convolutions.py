"""Lowers convolution, its transpose and pooling."""

import math
from collections.abc import Callable
from functools import partial

from refgraph._kernels.products import panel_width
from refgraph._kernels.windows import Window
from refgraph._kernels.winograd import TransformWeights, Winograd
from refgraph.engine.cpu import windows
from refgraph.engine.cpu.codegen import LoopCode
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.packing import packed, prepared
from refgraph.engine.planning.plan import Group, Op, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir.dtypes import FLOAT32

LEAST_CHANNELS, LEAST_TILES = 16, 16
"""For Winograd's algorithm. With fewer channels its transforms cost more than it saves. With fewer
tiles, so does reading weights that are four times as large."""


def lower(lowering: LoopLowering, group: Group) -> None:
    op, rank = group.ops[0], len(group.shape)
    x = lowering.widened(lowering.view(op.tensor(0)))
    x = x if x.strides[1] == 1 or x.shape[1] == 1 else lowering.copied(x, (0, *range(2, rank), 1))
    weights, bias = (lowering.view(one) if one else None for one in map(op.optional, (1, 2)))
    bias = bias and lowering.densely(lowering.widened(bias))
    whole = lowering.code(group, group.ops[1:], None, op.result)
    for part in windows.parts(op, weights):
        if weights and _suits_winograd(op, weights, part):
            _winograd(lowering, group, x, weights, bias, part, whole)
            continue
        # A tap that has no element reads a zero, which must not meet an infinity.
        panels = part.weights and packed(lowering, part.weights, rank - 2, op.name != "Conv")
        code = lowering.in_rows(group, whole.arranged(part.select))
        sizes = (part.columns, part.counts, part.steps, part.shifts)
        lowering.launch(
            partial(
                Window, lowering.path, part.mode, x, panels, bias, *sizes, code, lowering.threads
            ),
            *filter(None, (x, panels, bias)),
            *code.views,
        )


def _suits_winograd(op: Op, weights: Strided, part: windows.Part) -> bool:
    if op.name != "Conv" or weights.shape[2:] != (3, 3) or not weights.is_constant:
        return False
    adjacent = part.steps == (1, 1) and set(op.attributes["dilations"] or [1]) == {1}
    if not adjacent or op.attributes["group"] != 1 or min(weights.shape[:2]) < LEAST_CHANNELS:
        return False
    batch, _, *sizes = sizes_of(op.result)
    tiles = batch * math.prod((size + 3) // 4 for size in sizes)
    return tiles >= LEAST_TILES and 2 * batch * math.prod(sizes) >= 16 * tiles  # half full


def _winograd(
    lowering: LoopLowering,
    group: Group,
    x: Strided,
    weights: Strided,
    bias: Strided | None,
    part: windows.Part,
    code: LoopCode,
) -> None:
    maps, channels = weights.shape[:2]
    width = panel_width(lowering.path, maps)
    shape = (-(-maps // width), 36, channels, width)

    def transform(target: Strided) -> Callable[[], TransformWeights]:
        return partial(TransformWeights, lowering.widened(weights), target)

    panels = prepared(lowering, "winograd", [weights], FLOAT32, shape, transform)
    code, before = lowering.in_rows(group, code), tuple(-shift for shift in part.shifts[0])
    sizes = before, group.shape, code, lowering.threads
    make = partial(Winograd, lowering.path, x, panels, bias, *sizes)
    lowering.launch(make, *filter(None, (x, panels, bias)), *code.views)
