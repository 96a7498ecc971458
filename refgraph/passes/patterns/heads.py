"""The layouts of heads, as the patterns for attention and for rotations find and make them."""

from refgraph.ir.dims import Dims
from refgraph.passes.edges import Edge, require
from refgraph.passes.rewrite import Rewriter

SWAP = (0, 2, 1, 3)
"""Between [batch, heads, steps, size] and [batch, steps, heads, size]."""


def count_heads(x: Edge) -> int:
    require(x.rank == 4, "these are no heads")
    _, heads, _, size = x.shape
    require(isinstance(heads * size, int) and heads * size, "the heads are dynamic, or empty")
    assert isinstance(heads, int)
    return heads


def packed_shape(x: Edge) -> Dims:
    """[batch, steps, heads · size], for [batch, heads, steps, size]."""
    return x.shape[0], x.shape[2], count_heads(x) * x.shape[3]


def before_split(g: Rewriter, x: Edge) -> Edge:
    """The packed form of heads that a Transpose has brought forward."""
    turned = g.operands(x, "Transpose")
    require(turned and x["perm"] == SWAP, "it is not a split into heads")
    source, shape = (g.operands(turned[0], "Reshape") or turned)[0], packed_shape(x)
    return source if source.shape == shape else g.op.Reshape(turned[0], [0, 0, shape[2]])


def split_heads(g: Rewriter, packed: Edge, count: int) -> Edge:
    size = packed.shape[2] // count
    require(isinstance(size, int) and size, "the heads are dynamic")
    return g.op.Transpose(g.op.Reshape(packed, [0, 0, count, size]), perm=SWAP)


def repeated(g: Rewriter, x: Edge, axis: int) -> tuple[Edge, int] | None:
    """If `x` repeats each entry of some value along this axis: that value, and how often."""
    steps = [x]
    for ops in (["Reshape"], ["Expand", "Tile"], ["Unsqueeze", "Reshape"]):
        if not (operands := g.operands(steps[-1], *ops)):
            return None
        steps.append(operands[0])
    _, wide, narrow, source = steps
    if not source.rank == x.rank == wide.rank - 1:
        return None
    before, size, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    times = wide.shape[axis + 1]
    shapes = [(size, 1), (size, times), (size * times,)]
    if [one.shape for one in (narrow, wide, x)] != [(*before, *at, *after) for at in shapes]:
        return None
    return (source, times) if isinstance(times, int) and times else None
