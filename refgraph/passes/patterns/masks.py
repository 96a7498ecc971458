"""What is sure of an attention mask, from the nodes that make it."""

from typing import NamedTuple

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim
from refgraph.passes.edges import Declined, Edge, require
from refgraph.passes.rewrite import Rewriter

_DEPTH = 12
_KEEPS = {"LessOrEqual": (0, 0), "Less": (0, 1), "GreaterOrEqual": (1, 0), "Greater": (1, 1)}
"""Which operand is the smaller one, and by how much at least."""


def without_blind_rows(g: Rewriter, bias: Edge) -> Edge:
    """A bias that means the same to Softmax, and in which Attention finds no query without a key.

    Attention gives zeros for a row that is all -inf, where Softmax gives NaN. Adding `top - top`
    turns such a row into NaN, and adds 0 to every other. onnxruntime does the same for a row that
    is all the lowest float, where Softmax gives equal weights. The float above it is as good.
    """
    offset = causal_offset(g, bias)
    if offset is not None and dims.at_least(offset, 0):
        return bias
    lowest = np.finfo(bias.dtype).min
    above = np.nextafter(lowest, bias.dtype.type(0))

    def raised(x: Edge) -> Edge:
        is_lowest = x.data == lowest
        return g.constant(np.where(is_lowest, above, x.data)) if is_lowest.any() else x

    choice = g.operands(bias, "Where")
    if bias.is_constant:
        is_safe = bias.data.size and np.isfinite(bias.data.max(-1)).all()
        bias = raised(bias)
    elif choice and all(x.is_constant for x in choice[1:]):
        is_safe = all(np.isfinite(x.data).all() for x in choice[1:])
        bias = g.op.Where(choice[0], *map(raised, choice[1:]))
    else:
        is_safe, bias = False, g.op.Where(g.op.Equal(bias, lowest), above, bias)
    if is_safe:
        return bias
    top = g.op.ReduceMax(bias, axes=[-1])
    return g.op.Add(bias, g.op.Sub(top, top))


class Triangle(NamedTuple):
    """On the last two axes, the places whose column is at most their row plus `offset`."""

    offset: Dim
    inside: bool = True
    """Whether those are the true ones, or the others."""


def causal_offset(g: Rewriter, mask: Edge) -> Dim | None:
    """How many keys after its own row each query sees, if the mask does nothing else. Only -inf
    hides a key: a score can outweigh any finite number."""
    try:
        found = _triangle(g, mask, _DEPTH)
    except Declined:
        return None
    return found.offset if found.inside else None


def _triangle(g: Rewriter, x: Edge, depth: int) -> Triangle:
    """For a bias, 0 stands for true and -inf for false."""
    require(depth and x.rank >= 2)
    if x.is_constant:
        return _constant_triangle(x.data)
    op = x.node.op
    operands = g.operands(x, op)
    require(operands)
    first = operands[0]
    if op in ("Expand", "Unsqueeze", "Reshape"):
        require(first.shape[-2:] == x.shape[-2:])
        return _triangle(g, first, depth - 1)
    if op in ("Not", "Where"):
        values = [one.number for one in operands[1:]] or [-np.inf, 0]
        require(values in ([0, -np.inf], [-np.inf, 0]) and first.shape[-2:] == x.shape[-2:])
        offset, inside = _triangle(g, first, depth - 1)
        return Triangle(offset, inside == (values[0] == 0))
    if op == "Trilu":
        fill, k = _filling(g, first), x["k"] or 0
        require(isinstance(k, int) and fill == (1 if x.dtype == dtypes.BOOL else -np.inf))
        lower = not x["upper"]
        return Triangle(k if lower else k - 1, lower == (x.dtype == dtypes.BOOL))
    require(op in _KEEPS)
    smaller, gap = _KEEPS[op]
    (low_axis, low), (high_axis, high) = (
        _positions(g, operands[at], depth) for at in (smaller, 1 - smaller)
    )
    require({low_axis, high_axis} == {-1, -2})
    if low_axis == -1:
        return Triangle(high - low - gap)
    return Triangle(low - high + gap - 1, inside=False)


def _constant_triangle(data: dtypes.Array) -> Triangle:
    seen = data if data.dtype == dtypes.BOOL else data == 0
    require(data.size and (data.dtype == dtypes.BOOL or np.all(seen | (data == -np.inf))))
    offset = int(seen.reshape(-1, data.shape[-1])[0].sum()) - 1
    require(np.all(seen == np.tri(data.shape[-2], data.shape[-1], offset, bool)))
    return Triangle(offset)


def _filling(g: Rewriter, x: Edge) -> float:
    """The one number that all of `x` holds."""
    if g.operands(x, "ConstantOfShape"):
        return 0 if x["value"] is None else float(x["value"].item())
    data = (g.operands(x, "Expand") or [x])[0].data
    require(data.size and np.all(data == data.flat[0]))
    return float(data.flat[0])


def _positions(g: Rewriter, x: Edge, depth: int) -> tuple[int, Dim]:
    """For integers that count up by one: along which axis from the back, and from what."""
    require(depth and x.dtype == dtypes.INT64)
    long = [axis - x.rank for axis, size in enumerate(x.shape) if size != 1]
    require(len(long) == 1)
    if counted := g.operands(x, "Range"):
        require(counted[2].number == 1)
        return -1, counted[0].dim
    if summed := g.operands(x, "Add"):
        shift, source = sorted(summed, key=lambda one: one.type.size != 1)
        return long[0], _positions(g, source, depth - 1)[1] + shift.dim
    moved = g.operands(x, "Unsqueeze", "Squeeze", "Reshape")
    require(moved and dims.equal(moved[0].type.size, x.type.size))
    return long[0], _positions(g, moved[0], depth - 1)[1]
