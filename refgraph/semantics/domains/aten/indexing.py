"""Reading elements by their positions.

Takes:
    weight [rows, width]: The table.
    scale_grad_by_freq, sparse: They concern only gradients.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, INT64
from refgraph.semantics import shapes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import (
    counting,
    filled,
    like,
    reshaped,
    transposed,
    with_an_axis,
)
from refgraph.semantics.domains.aten.overloads import Overloads, Size
from refgraph.semantics.domains.aten.promotion import converted
from refgraph.semantics.rules import OPERAND_TYPES, Rule

family = Overloads("ATen: indexing")

NOT_NEGATIVE = Rule("No index is negative.")
INDICES = Rule("The indices stand for one axis of `x` or more, and a mask has its axes' sizes.")

SUBSCRIPT_RULES = (INDICES, shapes.BROADCAST)


def from_the_front(index: Term) -> Term:
    known = index.value.data
    if known is not None and known.size:
        NOT_NEGATIVE.require(known.min() >= 0, f"found {known.min()}")
    return index


@family.overload("index_select", "S, I -> S", rules=(shapes.AXIS, NOT_NEGATIVE), moves=True)
def index_select(op: Ops, x: Term, index: Term, *, dim: int) -> Any:
    """The slices of `x` along `dim` at some positions.

    Takes:
        index: A vector of the positions.
    Gives:
        replaced(x.shape, dim, index.size) if x.ndim else []

    >>> op.index_select([[1, 2], [3, 4]], [1, 1], dim=0)
    int64[2, 2] [[3, 4], [3, 4]]
    """
    positions = with_an_axis(op, from_the_front(index))
    return like(op, op.Gather(with_an_axis(op, x), positions, axis=dim), x)


@family.overload("embedding", "S, I -> S", rules=(NOT_NEGATIVE,), moves=True)
def embedding(
    op: Ops,
    weight: Term,
    indices: Term,
    *,
    padding_idx: Size = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """A row of a table for each index.

    Takes:
        indices: The rows to pick.
        padding_idx: It concerns only gradients.
    Gives:
        [*indices.shape, width]

    >>> op.embedding([[1.0, 2.0], [3.0, 4.0]], [[1]])
    float32[1, 1, 2] [[[3.0, 4.0]]]
    """
    return op.Gather(weight, from_the_front(indices))


@family.overload("gather", "S, I -> S", rules=(shapes.AXIS, NOT_NEGATIVE), moves=True)
def gather(op: Ops, x: Term, index: Term, *, dim: int) -> Any:
    """Picks one element of `x` for each element of `index`. It has the same coordinates as that
    index, except on `dim`, where the index itself is the coordinate.

    Takes:
        index: The positions along `dim`. If it is empty, it may have any shape.
    Gives:
        index.shape

    >>> op.gather([[1, 2], [3, 4]], [[1], [0]], dim=1)
    int64[2, 1] [[2], [3]]
    """
    if index.rank != x.rank and 0 in index.shape:
        return filled(op, op.constant(0, x.dtype), index.shape)
    positions = with_an_axis(op, from_the_front(index))
    return like(op, op.GatherElements(with_an_axis(op, x), positions, axis=dim), index)


class Subscript(NamedTuple):
    """NumPy's advanced indexing, as a tuple of positions for each element that it addresses."""

    axes: list[int]
    """The axes of `x`: those that are indexed, then the others."""
    tuples: Term
    order: list[int]
    """Takes the axes that GatherND gives to those of the result."""


def subscript(op: Ops, x: Term, indices: Sequence[Term | None]) -> Subscript:
    positions: dict[int, Term] = {}
    axis = 0
    for index in indices:
        if index is None:
            axis += 1
        elif index.dtype in (BOOL, dtypes.UINT8):
            shapes.merge_shapes(INDICES, "the shapes", index.shape, x.shape[axis:][: index.rank])
            places = op.NonZero(index)
            positions |= {axis + i: op.Gather(places, i) for i in range(index.rank)}
            axis += index.rank
        else:
            OPERAND_TYPES.require(dtypes.is_integer(index.dtype), f"an index is {index.value}")
            positions[axis], axis = converted(op, index, INT64), axis + 1
    INDICES.require(positions and axis <= x.rank, f"they stand for {axis} axes of {x.value}")
    shape: Any = shapes.broadcast_shapes(*(one.shape for one in positions.values()))
    columns = (op.Unsqueeze(filled(op, one, shape), [-1]) for one in positions.values())
    others = [axis for axis in range(x.rank) if axis not in positions]
    # The new axes stand where the indexed ones stood, unless those are apart.
    before = min(positions) if max(positions) - min(positions) < len(positions) else 0
    new, old = range(len(shape)), range(len(shape), len(shape) + len(others))
    order = [*old[:before], *new, *old[before:]]
    return Subscript([*positions, *others], op.Concat(*columns, axis=-1), order)


@family.overload("index.Tensor", "S, any? -> S", rules=SUBSCRIPT_RULES, moves=True)
def index(op: Ops, x: Term, *indices: Term | None) -> Any:
    """`x[indices]`, as in NumPy.

    Takes:
        indices: An index for each of the leading axes. One that is omitted stands for `:`. The
            others broadcast together, and a negative one counts from the end. A mask of bool or
            uint8 stands for the positions of its true elements.
    Gives:
        [*before, *picked, *after]
    Where:
        picked: The shape that the indices broadcast to.
        before: The sizes before the indexed axes, if those are adjacent. Otherwise it is empty.
        after: The remaining sizes of the axes that are not indexed.

    >>> op.index.Tensor([[1, 2], [3, 4]], None, [-1, 0, 0])
    int64[2, 3] [[2, 1, 1], [4, 3, 3]]
    >>> op.index.Tensor([[1, 2], [3, 4]], [[True, False], [False, True]])
    int64[2] [1, 4]
    """
    axes, tuples, order = subscript(op, x, indices)
    return transposed(op, op.GatherND(transposed(op, x, axes), tuples), order)


@family.overload("nonzero", "T -> int64", moves=True, sized_by_values=True)
def nonzero(op: Ops, x: Term) -> Any:
    """A row of positions for each element that is not zero, in row-major order.

    Gives:
        [count, x.ndim]
    Where:
        count: The number of elements that are not zero.

    >>> op.nonzero([[0, 5], [7, 0]])
    int64[2, 2] [[0, 1], [1, 0]]
    """
    return op.Transpose(op.NonZero(x))


BAG_MODE = Rule("`mode` is 0, 1 or 2, and `weight`, `indices` and `offsets` have ranks 2, 1 and 1.")


@family.overload("_embedding_bag", "F, I, J, F -> F", rules=(NOT_NEGATIVE, BAG_MODE))
def embedding_bag(
    op: Ops,
    weight: Term,
    indices: Term,
    offsets: Term,
    per_sample_weights: Term | None = None,
    *,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Cuts `indices` into runs, called *bags*, and combines the rows of a table that each bag
    picks. An empty bag gives zeros.

    PyTorch's three further results serve the gradient and depend on the kernel. They are not
    defined.

    Takes:
        indices [length]: The rows to pick.
        offsets [starts]: Where in `indices` each bag starts. It ends where the next one starts.
        per_sample_weights [length]: A factor for each picked row.
        mode: How a bag combines its rows: by their sum (0), mean (1) or maximum (2).
        include_last_offset: If set, the last offset only ends a bag, and starts none.
        padding_idx: An index that is skipped.
    Gives:
        [starts - include_last_offset, width]

    >>> op._embedding_bag([[1.0], [4.0]], [0, 1, 1], [0, 2], mode=1)
    float32[2, 1] [[2.5], [4.0]]
    """
    fits = mode in (0, 1, 2) and (weight.rank, indices.rank, offsets.rank) == (2, 1, 1)
    BAG_MODE.require(fits, f"it is {mode} for {weight.value}, {indices.value} and {offsets.value}")
    rows = op.Gather(weight, from_the_front(indices))
    if per_sample_weights is not None:
        rows = rows * op.Unsqueeze(per_sample_weights, [1])
    bags, length = offsets.shape[0] - include_last_offset, indices.shape[0]
    later = op.Unsqueeze(converted(op, offsets, INT64), [1]) > counting(op, length)
    bag = op.ReduceSum(converted(op, op.Not(later), INT64), [0], keepdims=0) - 1
    # What belongs to no bag goes to one more, which is cut off.
    bag = op.Where(op.Or(op.Equal(indices, padding_idx), bag < 0), bags, bag)
    targets, shape = op.Unsqueeze(bag, [1]), (bags + 1, weight.shape[1])
    ones = filled(op, op.constant(1), bag.shape)
    sizes = op.ScatterND(filled(op, op.constant(0), shape[:1]), targets, ones, reduction="add")
    sizes = reshaped(op, sizes, [bags + 1, 1])
    start = filled(op, op.constant(-float("inf") if mode == 2 else 0, weight.dtype), shape)
    y = op.ScatterND(start, targets, rows, reduction="max" if mode == 2 else "add")
    y = y / sizes.computed_as(y.dtype) if mode == 1 else y
    return op.Slice(op.Where(sizes > 0, y, 0), [0], [bags])
