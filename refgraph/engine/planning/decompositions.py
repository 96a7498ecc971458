"""Primitives that have no kernel, but whose usual cases are a few steps that have one.

Only Einsum's steps round; the others give the reference's result. Any other case raises NotKnown.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from refgraph.engine.planning import quantised_steps
from refgraph.engine.planning.contractions import einsum
from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import extreme
from refgraph.semantics import table
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import NotKnown, Ops, Term
from refgraph.semantics.domains.onnx.spatial.resize_geometry import CROP
from refgraph.semantics.operator import Operator


def _dropout(op: Ops, node: Op) -> list[Term]:
    """Outside training it drops nothing."""
    if any(_known(node, 2)):
        raise NotKnown
    x = Term(node.tensor(0), op)
    return [x, op.Expand(np.array(True), list(x.shape))]


def _pad(op: Ops, node: Op) -> list[Term]:
    x, mode, pads = Term(node.tensor(0), op), node.attributes["mode"], _known(node, 1)
    axes = _known(node, 3) or range(len(pads) // 2)
    if mode == "constant":
        raise NotKnown
    for i, axis in _in_turn(node, axes):
        (before, after), size = pads[i :: len(axes)], x.shape[axis]
        if min(before, after) < 0:
            x = op.Gather(x, _indices(node, size, np.array([before, after]), mode=mode), axis=axis)
        elif before or after:  # the middle is copied in long runs
            # All long axes have the same borders, if indices near the end count from there.
            size = min(before + after + 1, size)
            indices = _indices(node, size, np.array([before, after]), mode=mode)
            wraps = mode == "wrap"
            borders = indices[:before] - size * wraps, indices[before + size :] - size * (not wraps)
            first, last = ([op.Gather(x, one, axis=axis)] if one.size else [] for one in borders)
            x = op.Concat(*first, x, *last, axis=axis)
    return [x]


def _resize(op: Ops, node: Op) -> list[Term]:
    x, options = Term(node.tensor(0), op), dict(node.attributes)
    axes = options.pop("axes", None) or range(x.rank)
    scales, sizes = np.array(_known(node, 2), np.float32), np.array(_known(node, 3), np.int64)
    if (
        options["mode"] != "nearest"
        or options["coordinate_transformation_mode"] == CROP
        or options.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    ):
        raise NotKnown
    for i, axis in _in_turn(node, axes):
        size = x.shape[axis]
        indices = _indices(node, size, None, scales[i : i + 1], sizes[i : i + 1], **options)
        if not np.array_equal(indices, np.arange(size)):
            x = op.Gather(x, indices, axis=axis)
    return [x]


def _trilu(op: Ops, node: Op) -> list[Term]:
    x = Term(node.tensor(0), op)
    rows, columns = x.shape[-2:]
    k = extreme(min, extreme(max, sum(_known(node, 1)), -rows), columns)
    compare = op.GreaterOrEqual if node.attributes["upper"] else op.LessOrEqual
    kept = compare(op.Range(0, columns, 1), op.Unsqueeze(op.Range(k, rows + k, 1), [1]))
    return [op.Where(kept, x, np.zeros((), x.dtype))]


def _known(node: Op, position: int) -> list[Any]:
    """The contents of an operand; none if it is omitted."""
    x = node.optional(position)
    if x is None or 0 in sizes_of(x):
        return []
    if x.data is None and x.symbolic is None:
        raise NotKnown
    return node.listed(position)


def _in_turn(node: Op, axes: Iterable[int]) -> list[tuple[int, int]]:
    """`axes`, numbered. Those that shrink come first, and inner ones before outer ones, because
    their small pieces are the slowest to gather."""
    old, new = sizes_of(node.tensor(0)), sizes_of(node.result)
    if 0 in (*old, *new):
        raise NotKnown
    numbered = [(i, axis % len(old)) for i, axis in enumerate(axes)]
    return sorted(numbered, key=lambda pair: (new[pair[1]] >= old[pair[1]], -pair[1]))


def _indices(node: Op, size: int, *operands: Array | None, **options: Any) -> Array:
    """Which elements the operator picks from an axis: its meaning, applied to their positions."""
    positions = np.arange(size)
    return np.asarray(node.operator.meaning(positions, *operands, **options, choose=Choices()))


DECOMPOSITIONS: dict[Operator, Callable[[Ops, Op], list[Term]]] = {
    table.newest("Dropout")[0]: _dropout,
    table.newest("Einsum")[0]: einsum,
    table.newest("Pad")[0]: _pad,
    table.newest("Trilu")[0]: _trilu,
    **{table.lookup("", "Resize", opset): _resize for opset in (11, 13, 19)},
    **quantised_steps.TABLE,
}
