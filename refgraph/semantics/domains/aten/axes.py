"""Axes and shapes, as ATen's operators read them."""

from collections.abc import Iterable, Sequence
from typing import Any

from refgraph.ir.dtypes import INT64
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term

AXES = (shapes.AXIS, shapes.DISTINCT_AXES)


def axis_of(x: Term, dim: int) -> int:
    """Counted from the front. A tensor of rank 0 has the axis 0, or -1, as if it were a vector."""
    return shapes.check_axis(dim, max(x.rank, 1))


def axes_of(x: Term, dims: Iterable[int]) -> list[int]:
    return shapes.check_axes(dims, max(x.rank, 1))


def reshaped(op: Ops, x: Term, shape: Sequence[Any]) -> Term:
    return op.Reshape(x, op.constant(list(shape), INT64), allowzero=1)  # type: ignore[no-any-return]


def with_an_axis(op: Ops, x: Term) -> Term:
    return x if x.rank else reshaped(op, x, [1])


def like(op: Ops, y: Term, x: Term) -> Term:
    """Undoes `with_an_axis(x)`."""
    return y if x.rank else reshaped(op, y, [])


def along(op: Ops, vector: Term, axis: int, rank: int) -> Term:
    """A vector that broadcasts along one axis of a tensor of this rank."""
    later = list(range(axis + 1 - rank, 0))
    return op.Unsqueeze(vector, later) if later else vector


def filled(op: Ops, value: Term, shape: Sequence[int]) -> Term:
    return op.Expand(value, op.constant(list(shape), INT64))  # type: ignore[no-any-return]


def transposed(op: Ops, x: Term, order: Sequence[int]) -> Term:
    return x if list(order) == sorted(order) else op.Transpose(x, perm=order)


def counting(op: Ops, size: int) -> Term:
    return op.Range(op.constant(0), size, 1)  # type: ignore[no-any-return]


def per_axis(entries: Sequence[int], count: int) -> tuple[int, ...]:
    """One entry stands for all the axes."""
    return tuple(entries) * (count if len(entries) == 1 else 1)
