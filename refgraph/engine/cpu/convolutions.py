"""Lowers convolution, its transpose and pooling."""

from functools import partial

from refgraph._kernels.windows import Window
from refgraph.engine.cpu import windows
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.products import packed
from refgraph.engine.planning.plan import Group


def lower(lowering: LoopLowering, group: Group) -> None:
    op, rank = group.ops[0], len(group.shape)
    x = lowering.view(op.tensor(0))
    x = x if x.strides[1] == 1 or x.shape[1] == 1 else lowering.copied(x, (0, *range(2, rank), 1))
    weights, bias = (lowering.view(one) if one else None for one in map(op.optional, (1, 2)))
    bias = bias and lowering.densely(bias)
    whole = lowering.code(group, group.ops[1:], None, op.result)
    for part in windows.parts(op, weights):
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
