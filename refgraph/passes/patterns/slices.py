"""Slices, splits and gathers, and the joins that undo them."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from refgraph.passes.edges import Edge, require
from refgraph.passes.patterns.no_ops import permutation
from refgraph.passes.rewrite import Rewriter, pattern
from refgraph.semantics import shapes
from refgraph.semantics.signature import Ints

_SLICE = ("starts", "ends", "axes", "steps")


class Cut(NamedTuple):
    source: Edge
    axis: int
    places: range


def cut_of(g: Rewriter, x: Edge) -> Cut:
    """What a Slice or a Split takes, in rising order, from one static axis."""
    operands = g.operands(x, "Slice", "Split")
    require(operands, "it is not cut from a value")
    source = operands[0]
    if x.node.op == "Slice":
        found = _sliced(source, *(x[name] for name in _SLICE))
        require(found, "it is no plain cut of one static axis")
        assert found
        return found
    axis, parts = x["axis"] % source.rank, [part for part in x.results if part]
    sizes = shapes.all_known([part.shape[axis] for part in parts])
    known = sizes and len(parts) == len(x.results) and sum(sizes) == source.shape[axis]
    require(known, "the parts have no static sizes")
    bounds = list(pairwise(accumulate(sizes or (), initial=0)))
    return Cut(source, axis, range(*bounds[x.node.outputs.index(x.name)]))


def _sliced(x: Edge, starts: Ints, ends: Ints, axes: Ints | None, steps: Ints | None) -> Cut | None:
    if len(starts) != 1 or not x.rank or (step := (steps or (1,))[0]) < 1:
        return None
    axis = (axes or (0,))[0] % x.rank
    size = x.shape[axis]
    return Cut(x, axis, range(size)[starts[0] : ends[0] : step]) if isinstance(size, int) else None


def _gathered(x: Edge, indices: object, axis: int) -> Cut | None:
    if not isinstance(indices, tuple) or not indices or not isinstance(indices[0], int):
        return None
    axis, size = axis % x.rank, x.shape[axis]
    if not isinstance(size, int):
        return None
    places = [index + size if index < 0 else index for index in indices]
    run = range(places[0], places[0] + len(places))
    return Cut(x, axis, run) if places == list(run) else None


def _as_split(g: Rewriter, own: Cut | None, cuts: list[Cut | None]) -> Edge:
    """Cuts that share out one axis. Each becomes a result of the same Split."""
    require(own is not None, "it is no plain run of one static axis")
    assert own is not None
    alike = (cut.places for cut in cuts if cut and cut.axis == own.axis)
    runs = sorted({x for x in alike if x and x.step == 1}, key=lambda x: (x.start, x.stop))
    tiled = all(a.stop == b.start for a, b in pairwise(runs))
    require(len(runs) > 1 and own.places in runs and tiled, "the cuts overlap or leave gaps")
    require(runs[0].start == 0 and runs[-1].stop == own.source.shape[own.axis], "an end is left")
    parts = g.outputs(len(runs), "Split", own.source, split=[len(x) for x in runs], axis=own.axis)
    return parts[runs.index(own.places)]


@pattern("Slice(x, *_)")
def slices_split(g: Rewriter, root: Edge, x: Edge) -> Edge:
    own = _sliced(x, *(root[name] for name in _SLICE))
    return _as_split(g, own, [_sliced(x, *one) for one in g.siblings(*_SLICE)] if own else [])


@pattern("Gather(x, _)", late=True)
def gathers_split(g: Rewriter, root: Edge, x: Edge) -> Edge:
    """Only for vectors of indices: each scalar would need a Squeeze in place of its Gather."""
    require(x.type.symbolic is None, "they are sizes, which other patterns follow")
    own = _gathered(x, root["indices"], root["axis"])
    others = g.siblings("indices", "axis") if own else []
    return _as_split(g, own, [_gathered(x, *one) for one in others])


@pattern("Concat(*parts)")
def split_concat(g: Rewriter, root: Edge, parts: list[Edge]) -> Edge:
    """All the parts of a value, joined again in their order."""
    split = g.operands(parts[0], "Split")
    if split and parts[0].node.outputs == root.node.inputs:
        require(parts[0]["axis"] % root.rank == root["axis"] % root.rank, "the axes differ")
        return split[0]
    cuts = [cut_of(g, part) for part in parts]
    source, axis = cuts[0].source, root["axis"] % root.rank
    require(all((cut.source.name, cut.axis) == (source.name, axis) for cut in cuts), "they differ")
    runs = [cut.places for cut in cuts]
    tiled = all(x.step == 1 and x for x in runs) and all(
        a.stop == b.start for a, b in pairwise(runs)
    )
    require(tiled and (runs[0].start, runs[-1].stop) == (0, source.shape[axis]), "it is not whole")
    return source


@pattern("Slice(inner := Slice(x, *_), *_)")
def slice_slice(g: Rewriter, root: Edge, inner: Edge, x: Edge) -> Edge:
    """Two slices of different axes."""
    merged: dict[str, list[int]] = {name: [] for name in _SLICE}
    for one in (inner, root):
        count = len(one["starts"])
        merged["starts"] += one["starts"]
        merged["ends"] += one["ends"]
        merged["axes"] += [axis % x.rank for axis in one["axes"] or range(count)]
        merged["steps"] += one["steps"] or [1] * count
    require(len(set(merged["axes"])) == len(merged["axes"]), "they share an axis")
    steps = None if set(merged["steps"]) <= {1} else merged["steps"]
    return g.op.Slice(x, **{**merged, "steps": steps})


@pattern("Gather(turned := Transpose(x), index)")
def transpose_gather(g: Rewriter, root: Edge, turned: Edge, x: Edge, index: Edge) -> Edge:
    """A single index removes its axis, so less is left to transpose, or nothing."""
    require(index.rank == 0, "the index is no scalar")
    order = permutation(turned)
    axis = order.pop(root["axis"])
    picked, order = g.op.Gather(x, index, axis=axis), [one - (one > axis) for one in order]
    return picked if order == sorted(order) else g.op.Transpose(picked, perm=order)


@pattern("SequenceAt(SequenceConstruct(*items), index)", shared=True)
def sequence_construct_at(items: list[Edge], index: Edge) -> Edge:
    require(np.ndim(index.data) == 0 and -len(items) <= index.number < len(items), "it is no place")
    return items[int(index.number)]
