"""Sizes that a graph computes for itself, and the targets that it makes of them."""

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.passes.edges import Edge, require
from refgraph.passes.rewrite import Rewriter, pattern


@pattern("Shape(x)")
def shape_of_input(g: Rewriter, root: Edge, x: Edge) -> Edge | None:
    """Sizes that an input has too are read there, so that they hold no inner value in place."""
    entries = tuple(root.entries)
    require(not all(isinstance(entry, int) for entry in entries), "folding tells them")
    inputs = g.inputs
    require(all(one.name != x.name for one in inputs), "it reads an input already")
    for one in inputs:
        shape = one.type.shape or ()
        for start in range(len(shape)):
            if shape[start : start + len(entries)] == entries:
                part = {"start": start, "end": start + len(entries)}
                return g.op.Shape(one, **({} if shape == entries else part))
    return None


@pattern("Expand(x, target)")
def shape_based_static_expand(g: Rewriter, root: Edge, x: Edge, target: Edge) -> Edge:
    """A computed target becomes a constant one, with 1 for each size that `x` has already."""
    require(not target.is_constant, "the target is constant already")
    old = (1,) * (root.rank - x.rank) + x.shape
    sizes = [1 if size == before else size for size, before in zip(root.shape, old, strict=True)]
    require(all(isinstance(size, int) for size in sizes), "it expands to a dynamic size")
    return g.op.Expand(x, sizes)


@pattern("Reshape(x, target)", late=True)
def shape_based_reshape_is_squeeze(g: Rewriter, root: Edge, x: Edge, target: Edge) -> Edge:
    """A computed target that only adds axes of size 1, or only removes some."""
    require(not target.is_constant and root.rank != x.rank, "nothing is gained")
    shorter, longer = sorted((x.shape, root.shape), key=len)
    left, axes = list(shorter), []
    for axis, size in enumerate(longer):
        if left and left[0] == size:
            del left[0]
        else:
            require(size == 1, "a size changes")
            axes.append(axis)
    require(not left, "a size changes")
    return g.node("Squeeze" if root.rank < x.rank else "Unsqueeze", x, axes=axes)


@pattern("Add(Range(0, count, 1), shift)")
def swap_range_add_scalar(g: Rewriter, count: Edge, shift: Edge) -> Edge:
    """One sum of sizes, which the graph often has already, in place of one for each element."""
    require(shift.rank == 0 and shift.dtype == dtypes.INT64, "the shift is no size")
    small = all(dims.interval(x.dim)[0] >= 0 and not x.is_constant for x in (count, shift))
    require(small, "the end may overflow")
    return g.op.Range(shift, g.op.Add(count, shift), np.array(1, dtypes.INT64))
