"""Rotary embeddings: pairs of elements in each head, turned by the angles of their position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refgraph.passes.edges import Edge, require, stretches
from refgraph.passes.patterns.heads import SWAP, before_split, count_heads, repeated, split_heads
from refgraph.passes.patterns.layers import FUSED_TYPES
from refgraph.passes.patterns.slices import cut_of
from refgraph.passes.rewrite import Pattern, Rewriter, pattern

FIRST_OPSET = 23
_EACH = ("Cos", "Sin", "Cast", "Neg")


def _pairs(first: str, second: str) -> str:
    """The ways to put the two elements of each pair back: in halves, or side by side."""
    stacked = f"Concat(one := Unsqueeze({first}, *_), other := Unsqueeze({second}, *_))"
    return f"(joined := Concat({first}, {second}) | Reshape(stack := {stacked}, _))"


_ROTATION = f"Add(Mul(x, cos), Mul({_pairs('Neg(b)', 'a')}, sin)) | " + _pairs(
    "Sub(Mul(a, cos), Mul(b, sin))", "Add(Mul(b, cos), Mul(a, sin))"
)


class Rotation(NamedTuple):
    x: Edge
    """[batch, heads, steps, size]"""
    cos: Edge
    """[batch or 1, steps or 1, size / 2], as is `sin`."""
    sin: Edge
    interleaved: bool


def rotation_pattern(name: str, fuse: Callable[[Rewriter, Rotation], Edge]) -> Pattern:
    """`x cos + turn(x) sin` with each angle listed twice, or the two halves computed apart."""

    @pattern(_ROTATION, name=name)
    def replace(
        g: Rewriter,
        x: Edge | None,
        a: Edge,
        b: Edge,
        cos: Edge,
        sin: Edge,
        joined: Edge,
        stack: Edge | None,
        one: Edge,
        other: Edge,
    ) -> Edge:
        source, interleaved = _paired(g, a, b), stack is not None
        require(source.rank == 4 and source.dtype in FUSED_TYPES, "there is no such kernel")
        require(x is None or x.name == source.name, "the pairs come from another value")
        half = a.shape[3]
        assert isinstance(half, int)
        places = (range(0, 2 * half, 2), range(1, 2 * half, 2))
        places = places if interleaved else (range(half), range(half, 2 * half))
        require(source.shape[3] == 2 * half, "the pairs leave elements out")
        require((cut_of(g, a).places, cut_of(g, b).places) == places, "they are no pairs")
        require(joined.shape == source.shape, "the pairs are not joined along the last axis")
        if stack:
            last = stack["axis"] in (-1, 4) and one.shape == other.shape == (*a.shape, 1)
            require(last, "the pairs are not side by side")
        require(all(stretches(table, x or a) for table in (cos, sin)), "a table changes the shape")
        require(cos.shape == sin.shape and cos.shape[-1:] == (x or a).shape[3:], "no tables")
        if x:
            cos, sin = (_half(g, table, interleaved) for table in (cos, sin))
        # The heads are on axis 1 or, before they are transposed, on axis 2.
        sizes = (1,) * (4 - cos.rank) + cos.shape
        require(1 in sizes[1:3], "the angles differ from head to head")
        axis = 1 if sizes[1] == 1 else 2
        cos, sin = (_without_heads(g, table, axis) for table in (cos, sin))
        if axis == 1:
            return fuse(g, Rotation(source, cos, sin, interleaved))
        turned = g.op.Transpose(source, perm=SWAP)
        return g.op.Transpose(fuse(g, Rotation(turned, cos, sin, interleaved)), perm=SWAP)

    return replace


def _paired(g: Rewriter, a: Edge, b: Edge) -> Edge:
    """The value from whose last axis both are cut."""
    first, second = cut_of(g, a), cut_of(g, b)
    require(first.source.name == second.source.name, "the halves come from two values")
    require(first.axis == second.axis == a.rank - 1 and first.places, "it is not the last axis")
    return first.source


def _half(g: Rewriter, table: Edge, interleaved: bool, depth: int = 16) -> Edge:
    """Each entry once, of a table that is sure to have it for both elements of a pair."""
    require(depth and table.rank, "the table may differ within a pair")
    last = table.rank - 1
    if table.is_constant:
        data = table.data
        a, b = (data[..., ::2], data[..., 1::2]) if interleaved else np.split(data, 2, -1)
        require(a.tobytes() == b.tobytes(), "the table differs within a pair")
        return g.constant(a.copy())
    if interleaved and (found := repeated(g, table, last)) and found[1] == 2:
        return found[0]
    op = table.node.op
    source, *rest = g.operands(table, op) or [table]
    if op == "Concat":
        twice = [x.name for x in rest] == [source.name] and table["axis"] in (-1, last)
        require(twice and not interleaved, "the table may differ within a pair")
        return source
    if op == "Mul":
        source, *rest = sorted([source, *rest], key=lambda x: x.is_constant)
    # These treat all places on the last axis alike.
    alike = (
        op in _EACH
        or (op == "Mul" and rest[0].type.size == 1)
        or (op == "Unsqueeze" and all(axis not in (-1, last) for axis in np.ravel(table["axes"])))
        or (op == "Squeeze" and table["axes"] and source.shape[-1] == table.shape[-1])
        or (op == "Gather" and table["axis"] not in (-1, source.rank - 1))
        or (op == "Slice" and all(x not in (-1, last) for x in _sliced_axes(table)))
    )
    require(alike and source is not table, "the table may differ within a pair")
    return g.node(op, _half(g, source, interleaved, depth - 1), *rest, **table.node.attributes)


def _sliced_axes(x: Edge) -> list[int]:
    return list(x["axes"] or range(len(x["starts"])))


def _without_heads(g: Rewriter, table: Edge, axis: int) -> Edge:
    if table.rank < 4:
        table = g.op.Unsqueeze(table, axes=list(range(4 - table.rank)))
    return g.op.Squeeze(table, axes=[axis])


def for_each_token(g: Rewriter, table: Edge, x: Edge) -> Edge:
    """Kernels do not broadcast a table."""
    if table.shape[:2] == (x.shape[0], x.shape[2]):
        return table
    sizes = [
        [1] if table.shape[to] == x.shape[axis] else g.op.Shape(x, start=axis, end=axis + 1)
        for to, axis in enumerate((0, 2))
    ]
    return g.op.Expand(table, g.op.Concat(*sizes, [1], axis=0))


def _standard(g: Rewriter, rotation: Rotation) -> Edge:
    require(g.opset >= FIRST_OPSET, "the opset has no RotaryEmbedding")
    x, cos, sin, interleaved = rotation
    cos, sin = (for_each_token(g, table, x) for table in (cos, sin))
    return g.op.RotaryEmbedding(x, cos, sin, interleaved=interleaved or None)


rotary_embedding = rotation_pattern("RotaryEmbedding", _standard)


@pattern("Concat(turned := RotaryEmbedding(front, *tables), rest)")
def rotary_embedding_partial(
    g: Rewriter, root: Edge, turned: Edge, front: Edge, tables: list[Edge], rest: Edge
) -> Edge:
    """The operator can leave the end of each head as it is."""
    require(front.rank == 4 and root["axis"] in (-1, 3), "they are not joined within a head")
    x = _paired(g, front, rest)
    count, size = front.shape[3], x.shape[3]
    assert isinstance(count, int) and isinstance(size, int)
    cuts = [cut_of(g, front), cut_of(g, rest)]
    require([cut.places for cut in cuts] == [range(count), range(count, size)], "they are no parts")
    settings = {"rotary_embedding_dim": turned["rotary_embedding_dim"] or count}
    return g.op.RotaryEmbedding(x, *tables, **{**turned.node.attributes, **settings})


@pattern("RotaryEmbedding(x := Transpose(_), *tables)")
def rotary_embedding_heads(g: Rewriter, root: Edge, x: Edge, tables: list[Edge]) -> Edge:
    """Turns the heads before they are split, so that Attention can take the split over."""
    settings = {**root.node.attributes, "num_heads": count_heads(x)}
    turned = g.op.RotaryEmbedding(before_split(g, x), *tables, **settings)
    return split_heads(g, turned, count_heads(x))
