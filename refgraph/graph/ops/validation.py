"""Where MAX is stricter than the IR: dims that must be equal have to be provably so."""

from collections.abc import Iterable
from itertools import zip_longest

import numpy as np

from refgraph.errors import GraphError
from refgraph.graph._emit import common_device
from refgraph.graph.dim import Dim
from refgraph.graph.shape import Shape, ShapeLike, show
from refgraph.graph.value import ShapedValue

REBIND_ADVICE = "if two different dims are equal at run time, say so with `rebind`"


class OutOfRangeError(GraphError, IndexError):
    """For a bad axis or index, MAX raises a ValueError in some ops and an IndexError in others."""


def assert_same_device(*values: ShapedValue, **named_values: ShapedValue) -> None:
    """Raises a `GraphError` unless all the values are on one device."""
    common_device(*values, *named_values.values())


def check_axis(axis: int, rank: int) -> int:
    """The axis counted from the front."""
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"an axis is one int, not {axis!r}")
    if not -rank <= axis < rank:
        raise OutOfRangeError(f"axis {axis} does not exist at rank {rank}")
    return int(axis) % rank


def check_rank(x: ShapedValue, rank: int, what: str) -> None:
    if x.rank != rank:
        raise GraphError(f"{what} must have rank {rank}, but is {x.type}")


def check_shape(found: ShapeLike, needed: ShapeLike, what: str) -> None:
    a, b = Shape(found), Shape(needed)
    if a != b:
        raise GraphError(f"{what}: found {show(a)} where {show(b)} is needed{_advice(a, b)}")


def broadcast_shapes(*shapes: Iterable[Dim]) -> Shape:
    listed = [list(shape) for shape in shapes]
    result = []
    for column in zip_longest(*map(reversed, listed), fillvalue=Dim(1)):
        sizes = {dim for dim in column if dim != 1}
        if len(sizes) > 1:
            found = " and ".join(map(show, listed))
            raise GraphError(f"the shapes {found} do not broadcast{_advice(Shape(sizes))}")
        result.append(sizes.pop() if sizes else Dim(1))
    return Shape(reversed(result))


def _advice(*shapes: Shape) -> str:
    return "" if all(map(Shape.is_static, shapes)) else f"; {REBIND_ADVICE}"
