"""Reshapes, transposes and expansions, and the arithmetic on sizes that feeds them."""

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import Dim
from refgraph.passes.edges import Edge, require
from refgraph.passes.patterns.no_ops import permutation
from refgraph.passes.rewrite import Rewriter, pattern
from refgraph.semantics import shapes

BROADCASTING = "Add Sub Mul Div And Or Xor Equal Less Greater LessOrEqual GreaterOrEqual"


@pattern("Transpose(inner := Transpose(x))", shared=True)
def transpose_transpose(g: Rewriter, root: Edge, inner: Edge, x: Edge) -> Edge:
    first, second = permutation(inner), permutation(root)
    require(len(first) == len(second))
    order = [first[axis] for axis in second]
    return x if order == sorted(order) else g.op.Transpose(x, perm=order)


@pattern("Reshape(Transpose(flat := Reshape(x, first), perm=[0, 2, 1]), second)")
def reshape_transpose_reshape(
    g: Rewriter, root: Edge, flat: Edge, x: Edge, first: Edge, second: Edge
) -> Edge:
    """Matrices that are transposed with their batch axes merged, and then get those back."""
    require(root.rank > 3, "there are no batch axes to merge")
    *batch, columns, rows = root.shape
    order = [*range(len(batch)), len(batch) + 1, len(batch)]
    if (rows, columns) == flat.shape[1:] and x.shape != (*batch, rows, columns):
        unmerged = g.op.Reshape(x, _constant_target(x, [*batch, rows, columns]))
        return g.op.Transpose(unmerged, perm=order)
    # An entry that turns out to be 0 copies a size. In the first place that is 0 too, and from the
    # fourth on there is none to copy. The others have to be positive.
    *batch, rows, columns = x.shape
    require(x.rank == root.rank, "the batch axes change")
    merged, wanted = (dims.product(batch), rows, columns), (*batch, columns, rows)
    for result, target, sizes in ((flat, first, merged), (root, second, wanted)):
        if result.shape != sizes:
            given = zip(target.entries, sizes, strict=True)
            require(all(entry in (size, -1) for entry, size in given), "the matrices may change")
            require(all(dims.at_least(size, 1) for size in wanted[1:3]), "a 0 may copy a size")
    return g.op.Transpose(x, perm=order)


@pattern("Transpose(x)", late=True)
def transpose_equal_reshape(g: Rewriter, root: Edge, x: Edge) -> Edge:
    """Only axes of size 1 move, so no element does."""
    long = [axis for axis in permutation(root) if x.shape[axis] != 1]
    require(long == sorted(long), "elements move")
    return g.op.Reshape(x, _constant_target(x, list(root.shape)))


@pattern("Reshape(x, target := Concat(*_))", shared=True)
def concat_reshape(g: Rewriter, x: Edge, target: Edge) -> Edge:
    """Where one entry of the target is computed, -1 can stand for it."""
    entries = target.entries
    computed = [entry for entry in entries if not isinstance(entry, int)]
    require(len(computed) == 1, "not exactly one entry is computed")
    require(all(entry in computed or dims.at_least(entry, 1) for entry in entries))
    return g.op.Reshape(x, [-1 if entry in computed else entry for entry in entries])


@pattern("Reshape(x, target)")
def shape_based_edit_distance_reshape(g: Rewriter, root: Edge, x: Edge, target: Edge) -> Edge:
    """A computed target becomes a constant one, in which 0 and -1 stand for the dynamic sizes."""
    require(not target.is_constant, "the target is constant already")
    entries = target.entries
    if -1 in entries:  # it stays, and fails on the same empty tensors as before
        sizes = [
            -1 if entry == -1 else size for entry, size in zip(entries, root.shape, strict=True)
        ]
        return g.op.Reshape(x, _constant_target(x, sizes))
    return g.op.Reshape(x, _constant_target(x, list(root.shape)))


@pattern(
    "Reshape(Reshape(x, _) | Flatten(x) | Squeeze(x, *_) | Unsqueeze(x, *_), target)", shared=True
)
def reshape_reshape(g: Rewriter, root: Edge, x: Edge, target: Edge) -> Edge:
    """A 0 in the target copies a size of the inner result, and so has to be spelled out."""
    if root["allowzero"] or all(dims.differ(entry, 0) for entry in target.entries):
        return g.op.Reshape(x, target, **root.node.attributes)
    return g.op.Reshape(x, _constant_target(x, list(root.shape)))


def _constant_target(x: Edge, sizes: list[Dim]) -> list[int]:
    old = x.type.shape or ()
    target, computed = [], False
    for axis, size in enumerate(sizes):
        if isinstance(size, int) and size != 0:
            target.append(size)
        elif axis < len(old) and dims.equal(old[axis], size):
            target.append(0)
        else:
            others = sizes[:axis] + sizes[axis + 1 :]
            require(all(dims.at_least(one, 1) for one in others), "-1 could stand for any size")
            target.append(-1)
            computed = True
    require(not computed or target.count(-1) == 1)
    return target


@pattern("Gather(joined := Concat(*parts), index)", shared=True)
def concat_gather(g: Rewriter, joined: Edge, parts: list[Edge], index: Edge) -> Edge | None:
    """One element of joined vectors comes from one of them."""
    lengths = shapes.all_known([part.shape[0] for part in parts])
    require(joined.rank == 1 and lengths is not None, "the parts are not vectors of known length")
    assert lengths is not None
    position = index.number + (sum(lengths) if index.number < 0 else 0)
    for part, length in zip(parts, lengths, strict=True):
        if 0 <= position < length:
            whole = length == 1 and index.rank == 1
            return part if whole else g.op.Gather(part, np.full_like(index.data, position))
        position -= length
    return None


def _axes(result: Edge, larger: Edge) -> list[int]:
    """The axes of a Squeeze or an Unsqueeze, counted from the front of its larger side."""
    listed = result["axes"]
    require(listed is not None, "no axes are listed")
    return sorted(axis if axis >= 0 else axis + larger.rank for axis in np.ravel(listed).tolist())


@pattern(
    "Squeeze(inner := Unsqueeze(x, *_), *_) | Unsqueeze(inner := Squeeze(x, *_), *_)", shared=True
)
def squeeze_unsqueeze(root: Edge, inner: Edge, x: Edge) -> Edge:
    larger = inner if root.node.op == "Squeeze" else x
    require(inner["axes"] is not None and root["axes"] is not None, "no axes are listed")
    same = inner["axes"] == root["axes"] or _axes(inner, larger) == _axes(root, larger)
    require(same, "the axes differ")
    return x


@pattern("Unsqueeze(inner := Unsqueeze(x, *_), *_)", shared=True)
def unsqueeze_unsqueeze(g: Rewriter, root: Edge, inner: Edge, x: Edge) -> Edge:
    first, second = _axes(inner, inner), _axes(root, root)
    for new in second:
        first = [axis + (axis >= new) for axis in first]
    return g.op.Unsqueeze(x, axes=sorted(first + second))


@pattern("Unsqueeze(picked := Gather(x, index), *_)")
def gather_unsqueeze(g: Rewriter, root: Edge, picked: Edge, x: Edge, index: Edge) -> Edge:
    """A vector of one index keeps the axis that a scalar index removes."""
    require(index.data.ndim == 0 and _axes(root, root) == [picked["axis"] % x.rank])
    return g.op.Gather(x, index.data.reshape(1), axis=picked["axis"])


@pattern(
    " | ".join(
        f"{op}(wide := Expand(x, _), y) | {op}(y, wide := Expand(x, _))"
        for op in BROADCASTING.split()
    ),
    shared=True,
)
def shape_based_expand_broadcast(g: Rewriter, root: Edge, wide: Edge, x: Edge, y: Edge) -> Edge:
    """An Expand that the operator's own broadcasting makes up for."""
    require(shapes.broadcast_shapes(x.shape, y.shape) == root.shape, "the result would be smaller")
    operands = (x, y) if root.node.inputs[0] == wide.name else (y, x)
    return g.node(root.node.op, *operands)
