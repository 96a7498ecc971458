"""Writing elements by their positions. Each gives a new tensor.

Takes:
    x: The tensor that the result is a copy of.
    index: For each update, its position along `dim`.
    src: The updates. Only the part with the shape of `index` is used.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import INT64, Array
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.arithmetic import div_mode
from refgraph.semantics.domains.aten.axes import (
    along,
    axis_of,
    counting,
    filled,
    like,
    reshaped,
    transposed,
    with_an_axis,
)
from refgraph.semantics.domains.aten.indexing import (
    NOT_NEGATIVE,
    SUBSCRIPT_RULES,
    from_the_front,
    subscript,
)
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import NUMBER_IN_16_BITS, converted, factor
from refgraph.semantics.domains.onnx.elementwise.clip_and_round import NAN_OR_NUMBER
from refgraph.semantics.domains.onnx.structure import scatter
from refgraph.semantics.domains.onnx.structure.indexing import check_tuples
from refgraph.semantics.rules import Rule

family = Overloads("ATen: scattering")

FITS = Rule("`index` has the rank of `x` and of `src`, and is no larger than `src` on any axis.")
REDUCE = Rule('`reduce` is "sum", "prod", "mean", "amax" or "amin".')
SAME_SLICE = Rule("`src` has the shape of the slice, whose step is positive.")

RIVAL_UPDATES = Unspecified(
    "An element that is given several different values is undefined. Canonically the last of them,"
    " in row-major order, stays.",
    undefined=True,
)

_ELEMENT_RULES = (shapes.AXIS, NOT_NEGATIVE, FITS, shapes.INDEX)
_REDUCTIONS = {"sum": "add", "prod": "mul", "mean": "add", "amax": "max", "amin": "min"}

_combine = steps.settled("ScatterND", NAN_OR_NUMBER)


def _put_shape(x: Any, tuples: Any, _: Any) -> Any:
    check_tuples(tuples, x.shape[: tuples.shape[-1]])
    return x.shape


@steps.primitive("S, I, S -> S", infer=_put_shape, allowance=MOVED)
def _put(x: Array, tuples: Array, updates: Array, *, choose: Choices) -> Array:
    """ScatterND, except that updates which agree are no rivals: `x[i] = 0` is always defined."""
    result = scatter.scatter_nd(x, tuples, updates, choose=Choices())
    places = tuple(np.moveaxis(tuples, -1, 0))
    kept = result[places]
    lost = (kept != updates) & ((kept == kept) | (updates == updates))
    rivalled = np.zeros(x.shape, bool)
    if lost.any():
        np.logical_or.at(rivalled, places, lost)
    return choose.undefined(RIVAL_UPDATES, result, rivalled)


@family.overload(
    "index_put",
    "S, S, any? -> S",
    rules=(*SUBSCRIPT_RULES, shapes.STRETCHES, shapes.INDEX),
    open=(RIVAL_UPDATES, OVERFLOW),
)
def index_put(
    op: Ops, x: Term, values: Term, *indices: Term | None, accumulate: bool = False
) -> Any:
    """`x` after `x[indices] = values`.

    Takes:
        values: The updates. They broadcast to the shape of `x[indices]`.
        indices: The places to write, as for `index.Tensor`.
        accumulate: If set, each update is added to its element, and does not replace it.

    >>> op.index_put([0, 0, 0], [5], [0, 2, 2], accumulate=True)
    int64[3] [5, 0, 10]
    """
    axes, tuples, order = subscript(op, x, indices)
    front = transposed(op, x, axes)
    picked = (*tuples.shape[:-1], *front.shape[tuples.shape[-1] :])
    shape = tuple(picked[axis] for axis in order)
    spare = [axis for axis in range(values.rank - len(shape)) if values.shape[axis] == 1]
    values = op.Squeeze(values, spare) if spare else values
    shapes.check_stretches(values.value, shape)
    updates = transposed(op, filled(op, values, shape), np.argsort(order).tolist())
    write = partial(_combine, reduction="add") if accumulate else _put
    return transposed(op, write(op, front, tuples, updates), np.argsort(axes).tolist())


def _addressed(op: Ops, x: Term, dim: int, index: Term, src: Term) -> tuple[Term, Term]:
    """The tuple of positions for each element of `index`, and the update that goes there."""
    axis, rank = axis_of(x, dim), max(x.rank, 1)
    index, src = with_an_axis(op, from_the_front(index)), with_an_axis(op, src)
    if index.rank != rank or src.rank != rank or any(map(dims.less, src.shape, index.shape)):
        FITS.require(0 in index.shape, f"they are {index.value}, {x.value} and {src.value}")
        index, src = (filled(op, op.constant(0, one.dtype), [0] * rank) for one in (index, src))
    places = [along(op, counting(op, size), i, rank) for i, size in enumerate(index.shape)]
    places[axis] = converted(op, index, INT64)
    columns = (op.Unsqueeze(filled(op, one, index.shape), [-1]) for one in places)
    return op.Concat(*columns, axis=-1), op.Slice(src, [0] * rank, op.Shape(index))


@family.overload(
    "scatter.src", "S, I, S -> S", rules=_ELEMENT_RULES, open=(RIVAL_UPDATES,), moves=True
)
def scatter_tensor(op: Ops, x: Term, index: Term, src: Term, *, dim: int) -> Any:
    """The reverse of `gather`: each element of `src` goes where `gather` would pick with the same
    `index`.

    >>> op.scatter.src([[0, 0, 0]], [[2, 0]], [[7, 8, 9]], dim=1)
    int64[1, 3] [[8, 0, 7]]
    """
    return like(op, _put(op, with_an_axis(op, x), *_addressed(op, x, dim, index, src)), x)


@family.overload(
    "scatter.value", "T, I -> T", rules=_ELEMENT_RULES, open=(NUMBER_IN_16_BITS,), moves=True
)
def scatter_number(op: Ops, x: Term, index: Term, *, dim: int, value: Scalar) -> Any:
    """As `scatter.src`, with one number for all.

    Takes:
        value: The number that is written.

    >>> op.scatter.value([0, 0, 0], [2, 2], dim=0, value=7)
    int64[3] [0, 0, 7]
    """
    src = filled(op, factor(op, value, x.dtype), index.shape)
    return scatter_tensor(op, x, index, src, dim=dim)


@family.overload("scatter_add", "T, I, T -> T", rules=_ELEMENT_RULES, open=(OVERFLOW,))
def scatter_add(op: Ops, x: Term, index: Term, src: Term, *, dim: int) -> Any:
    """As `scatter.src`, but each update is added to its element.

    >>> op.scatter_add([1, 1], [0, 0], [5, 6], dim=0)
    int64[2] [12, 1]
    """
    return scatter_reduce(op, x, index, src, dim=dim, reduce="sum")


@family.overload(
    "scatter_reduce.two", "T, I, T -> T", rules=(*_ELEMENT_RULES, REDUCE), open=(OVERFLOW,)
)
def scatter_reduce(
    op: Ops, x: Term, index: Term, src: Term, *, dim: int, reduce: str, include_self: bool = True
) -> Any:
    """As `scatter.src`, but the updates of an element are combined. A mean of integers is rounded
    down.

    Takes:
        reduce: How they are combined: "sum", "prod", "mean", "amax" or "amin".
        include_self: If set, the element's old value is combined with them.

    >>> op.scatter_reduce.two([9, 9], [0, 0], [5, 6], dim=0, reduce="mean", include_self=False)
    int64[2] [5, 9]
    """
    REDUCE.require(reduce in _REDUCTIONS, f"it is {reduce!r}")
    y, (tuples, updates) = with_an_axis(op, x), _addressed(op, x, dim, index, src)
    if not include_self:
        low, high = (-math.inf, math.inf) if dtypes.is_float(x.dtype) else dtypes.bounds(x.dtype)
        neutral = {"prod": 1, "amax": low, "amin": high}.get(reduce, 0)
        y = _put(op, y, tuples, filled(op, op.constant(neutral, x.dtype), updates.shape))
    y = _combine(op, y, tuples, updates, reduction=_REDUCTIONS[reduce])
    if reduce == "mean":
        own = filled(op, op.constant(int(include_self)), y.shape)
        ones = filled(op, op.constant(1), updates.shape)
        counts = op.Max(_combine(op, own, tuples, ones, reduction="add"), 1)
        mode = None if dtypes.is_float(x.dtype) else "floor"
        y = converted(op, div_mode(op, y, counts, rounding_mode=mode), x.dtype)
    return like(op, y, x)


@family.overload("slice_scatter", "S, R -> S", rules=(shapes.AXIS, SAME_SLICE), moves=True)
def slice_scatter(
    op: Ops,
    x: Term,
    src: Term,
    *,
    dim: int = 0,
    start: Scalar | None = None,
    end: Scalar | None = None,
    step: Scalar = 1,
) -> Any:
    """`x` with `src` in place of what `slice.Tensor` gives.

    Takes:
        x: The tensor that the result is a copy of.
        src: The new elements, in the shape of the slice.
        ...: As for slice.Tensor.
    Gives:
        x.shape

    >>> op.slice_scatter([0, 0, 0, 0], [7, 8], start=1, step=2)
    int64[4] [0, 7, 0, 8]
    """
    axis = shapes.check_axis(dim, x.rank)
    SAME_SLICE.require(isinstance(step, Term) or step > 0, f"the step is {step}")
    given = (start or 0, x.shape[axis] if end is None else end, step)
    first, last, stride = (reshaped(op, _position(op, one), [1]) for one in given)
    places = op.Slice(counting(op, x.shape[axis]), first, last, [0], stride)
    wanted = shapes.replaced(x.shape, axis, *places.shape)
    shapes.merge_shapes(SAME_SLICE, "the shapes", src.shape, wanted)
    order = [axis, *(other for other in range(x.rank) if other != axis)]
    front, updates = (transposed(op, one, order) for one in (x, converted(op, src, x.dtype)))
    y = op.ScatterND(front, op.Unsqueeze(places, [1]), updates)
    return transposed(op, y, np.argsort(order).tolist())


def _position(op: Ops, x: Scalar) -> Term:
    return x if isinstance(x, Term) else op.constant(x, INT64)


@family.overload("select_scatter", "S, R -> S", rules=(shapes.AXIS, SAME_SLICE), moves=True)
def select_scatter(op: Ops, x: Term, src: Term, *, dim: int, index: Scalar) -> Any:
    """`x` with `src` in place of what `select.int` gives.

    Takes:
        src: The new elements, in the shape of the slice.
        index: The slice's position along `dim`. A negative one counts from the end.

    >>> op.select_scatter([[0, 0], [0, 0]], [7, 8], dim=1, index=-1)
    int64[2, 2] [[0, 7], [0, 8]]
    """
    axis = shapes.check_axis(dim, x.rank)
    shapes.merge_shapes(SAME_SLICE, "the shapes", src.shape, shapes.replaced(x.shape, axis))
    places = counting(op, x.shape[axis])
    chosen = along(op, op.Equal(places, op.Gather(places, _position(op, index))), axis, x.rank)
    return op.Where(chosen, op.Unsqueeze(converted(op, src, x.dtype), [axis]), x)


@family.overload("masked_scatter", "S, bool, S -> S", rules=(shapes.BROADCAST,), moves=True)
def masked_scatter(op: Ops, x: Term, mask: Term, source: Term) -> Any:
    """`x`, with the elements of `source` in the places where `mask` is true, one after another in
    row-major order.

    Takes:
        mask: The places to write.
        source: The new elements. Any that are left over are ignored.
    Gives:
        broadcast(x.shape, mask.shape)

    >>> op.masked_scatter([[0, 0], [0, 0]], [False, True], [7, 8, 9])
    int64[2, 2] [[0, 7], [0, 8]]
    """
    shape: Any = shapes.broadcast(x.value, mask.value)
    marks = reshaped(op, converted(op, filled(op, mask, shape), INT64), [math.prod(shape)])
    queue = op.Pad(reshaped(op, source, [math.prod(source.shape)]), [1, 0])
    return op.Where(mask, reshaped(op, op.Gather(queue, op.CumSum(marks, 0)), shape), x)
