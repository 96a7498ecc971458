"""Einsum as matrix products, with transpositions, diagonals and sums around them."""

import math
from collections.abc import Collection
from typing import NamedTuple

from refgraph.engine.planning.plan import Op, sizes_of
from refgraph.semantics.compose import NotKnown, Ops, Term
from refgraph.semantics.domains.onnx.sums.einsum import axis_names

MOST_GROWTH = 16
"""A partial product may be so many times the size of the operands and the result. Beyond that the
order matters, and the reference searches for a good one."""


class _Factor(NamedTuple):
    x: Term
    names: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.names, self.x.shape, strict=True))

    def arranged(self, *groups: list[str]) -> Term:
        """With one axis for each group of names."""
        op, sizes = self.x.op, self.sizes
        x = op.Transpose(self.x, perm=[self.names.index(name) for one in groups for name in one])
        shaped: Term = op.Reshape(x, [math.prod(sizes[name] for name in one) for one in groups])
        return shaped


def einsum(op: Ops, node: Op) -> list[Term]:
    """It multiplies the operands from left to right."""
    operands = [Term(node.tensor(i), op) for i in range(len(node.operands))]
    names, kept = axis_names([x.shape for x in operands], node.attributes["equation"])
    counts = [math.prod(sizes_of(x)) for x in (*(x.value for x in operands), node.result)]
    if 0 in counts:
        raise NotKnown
    product, *rest = map(_diagonal, map(_Factor, operands, names))
    while rest:
        factor = rest.pop(0)
        product = _product(product, factor, {*kept, *(name for x in rest for name in x.names)})
        if rest and math.prod(product.x.shape) > MOST_GROWTH * sum(counts):
            raise NotKnown
    return [_summed(product, kept).arranged(*([name] for name in kept))]


def _diagonal(factor: _Factor) -> _Factor:
    """With each name once."""
    x, names = factor
    twice = next((name for name in names if names.count(name) > 1), None)
    if twice is None:
        return factor
    first = names.index(twice)
    second, size = names.index(twice, first + 1), x.shape[first]
    others = [axis for axis in range(len(names)) if axis not in (first, second)]
    x = x.op.Transpose(x, perm=[*others, first, second])
    x = x.op.Slice(x.op.Reshape(x, [*x.shape[:-2], -1]), [0], [size * size], [-1], [size + 1])
    return _diagonal(_Factor(x, [*(names[axis] for axis in others), twice]))


def _summed(factor: _Factor, needed: Collection[str]) -> _Factor:
    gone = [axis for axis, name in enumerate(factor.names) if name not in needed]
    if not gone:
        return factor
    x = factor.x.op.ReduceSum(factor.x, gone, keepdims=0)
    return _Factor(x, [name for name in factor.names if name in needed])


def _product(a: _Factor, b: _Factor, needed: set[str]) -> _Factor:
    a, b = _stretched(a, b), _stretched(b, a)
    a, b = _summed(a, {*needed, *b.names}), _summed(b, {*needed, *a.names})
    batch = [name for name in a.names if name in b.names and name in needed]
    depth = [name for name in a.names if name in b.names and name not in needed]
    rows = [name for name in a.names if name not in b.names]
    columns = [name for name in b.names if name not in a.names]
    each = [[name] for name in batch]
    left, right = a.arranged(*each, rows, depth), b.arranged(*each, depth, columns)
    names, sizes = batch + rows + columns, a.sizes | b.sizes
    x = left @ right if depth else left * right
    return _Factor(x.op.Reshape(x, [sizes[name] for name in names]), names)


def _stretched(factor: _Factor, other: _Factor) -> _Factor:
    """An axis of size 1 broadcasts to the other's of its name."""
    sizes = other.sizes
    wider = {name for name, size in factor.sizes.items() if size < sizes.get(name, size)}
    if not wider:
        return factor
    shape = [sizes[name] if name in wider else size for name, size in factor.sizes.items()]
    return _Factor(factor.x.op.Expand(factor.x, shape), factor.names)
