"""Operators that give a copy of a tensor with some elements replaced or combined with others.

Takes:
    data: The tensor that the result is a copy of.
    updates: The new elements, shaped like what `indices` would pick from `data`.
    reduction: none replaces an element. add, mul, max, min and mean combine it with all the updates
        that address it.
Gives:
    data.shape
"""

import math
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.elementwise import clip_and_round
from refgraph.semantics.domains.onnx.structure import indexing
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Scattering")

REDUCTION = Rule(
    "`reduction` is none, add or mul; from opset 18 on also max or min, and from 29 on mean."
)
REDUCIBLE = Rule(
    "Strings have no reduction, complex numbers only add and mul, and booleans no mean."
)
ONE_UPDATE_EACH = Rule("`updates` has the shape of what `indices` picks from `data`.")
NO_SCALARS = Rule("`data` and `indices` have rank 1 or more.")
TUPLE_LENGTH = Rule("An index tuple has at most one entry for each axis of `data`.")

REPEATED_TARGET = Unspecified(
    "Without a reduction, an element that several updates address is undefined. Canonically the"
    " last of them, in row-major order, stays.",
    undefined=True,
)

_COMBINE: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply}
_EXTREMES: dict[str, tuple[np.ufunc, np.ufunc]] = {
    "max": (np.maximum, np.fmax),
    "min": (np.minimum, np.fmin),
}
_REDUCTIONS = ("none", *_COMBINE, *_EXTREMES, "mean")
_UNFIT = {"string": _REDUCTIONS[1:], "complex": ("max", "min", "mean"), "bool": ("mean",)}


def _check_reduction(data: Tensor, reduction: str) -> None:
    REDUCTION.require(reduction in _REDUCTIONS, f"it is {reduction!r}")
    unfit = _UNFIT.get(dtypes.TABLE[data.dtype].kind, ())
    REDUCIBLE.require(reduction not in unfit, f"the reduction of {data} is {reduction!r}")


def _scatter(rows: Array, targets: Array, updates: Array, reduction: str, choose: Choices) -> Array:
    """Sends `updates[i]` to row `targets[i]`."""
    hits = np.bincount(targets, minlength=len(rows))[:, None]
    if reduction == "none":
        result = rows.copy()
        places, from_end = np.unique(targets[::-1], return_index=True)
        result[places] = updates[::-1][from_end]
        return choose.undefined(REPEATED_TARGET, result, np.broadcast_to(hits > 1, rows.shape))
    if reduction in _COMBINE:
        return _reduced(_COMBINE[reduction], rows, targets, updates)
    if reduction in _EXTREMES:
        return _extreme(rows, targets, updates, reduction, choose)
    if rows.dtype.kind != "f":  # Python's integers, since the sum may not fit where the mean does
        total = _reduced(np.add, rows.astype(object), targets, updates.astype(object))
        return np.asarray(total // (hits + 1).astype(object), rows.dtype)
    mean = _reduced(np.add, rows, targets, updates) / (hits + 1)
    # Dividing first rounds more often, but it cannot overflow.
    shares = _reduced(np.add, rows / (hits + 1), targets, updates / (hits[targets] + 1))
    return np.where(np.isfinite(mean), mean, shares)


def _extreme(rows: Array, targets: Array, updates: Array, reduction: str, choose: Choices) -> Array:
    keeping_nan, skipping_nan = _EXTREMES[reduction]
    result = _reduced(keeping_nan, rows, targets, updates)
    if result.dtype.kind != "f":
        return result
    skipped = np.where(np.isnan(result), _reduced(skipping_nan, rows, targets, updates), result)
    result = choose.either(clip_and_round.NAN_OR_NUMBER, result, skipped)
    old, new = (np.where(x == 0, np.copysign(1, x), np.nan) for x in (rows, updates))
    signs = (_reduced(pick, old, targets, new) for pick in (skipping_nan, np.fmin, np.fmax))
    zeros = (np.where(result == 0, np.copysign(0, sign), result) for sign in signs)
    return choose.either(clip_and_round.TWO_ZEROS, *zeros)


def _reduced(combine: np.ufunc, rows: Array, targets: Array, updates: Array) -> Array:
    result = rows.copy()
    combine.at(result, targets, updates)
    return result


def _largest(_: Array, data: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    if reduction == "mean":
        return np.full(data.shape, np.inf)  # a quotient is never exact
    return _on_magnitudes(data, indices, updates, reduction)


def _error(result: Array, data: Array, indices: Array, updates: Array, *, reduction: str) -> Array:
    if reduction == "none" or reduction in _EXTREMES:
        return np.zeros(result.shape)
    hits = _on_magnitudes(np.zeros(data.shape), indices, np.ones(updates.shape), "add")
    if reduction == "mul":
        return np.asarray(hits * np.abs(result))
    terms = _on_magnitudes(data, indices, updates, reduction)
    return np.where(hits > 0, terms + (hits + 1) / 8 * np.abs(result), 0)


def _on_magnitudes(data: Array, indices: Array, updates: Array, reduction: str) -> Array:
    return scatter_nd(abs(data), indices, abs(updates), reduction=reduction, choose=Choices())


_ALLOWANCE = Allowance(
    "For an element with K updates, K |result| for mul, and that of a sum of K + 1 terms for add"
    " and mean. None for the other reductions, or for sums and products of small whole numbers.",
    _error,
    exact_on_integers=_largest,
)


def _scattered_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Shape:
    _check_reduction(data, reduction)
    found = f"found {data} and {indices}"
    NO_SCALARS.require(0 not in (data.rank, indices.rank), found)
    if data.shape and indices.shape and isinstance(length := indices.shape[-1], int):
        TUPLE_LENGTH.require(length <= len(data.shape), found)
        picked = (*indices.shape[:-1], *data.shape[length:])
        shapes.merge_shapes(ONE_UPDATE_EACH, "the two shapes", updates.shape, picked)
        indexing.check_tuples(indices, data.shape[:length])
    return data.shape


@family.primitive(
    "ScatterND",
    (29,),
    "T, I, T -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(REDUCTION, REDUCIBLE, NO_SCALARS, TUPLE_LENGTH, ONE_UPDATE_EACH, shapes.INDEX),
    open=(REPEATED_TARGET, *clip_and_round.COMPARING, OVERFLOW),
    infer=_scattered_nd,
    allowance=_ALLOWANCE,
    upgrade=upgrades.same_meaning,
)
def scatter_nd(
    data: Array, indices: Array, updates: Array, *, reduction: str = "none", choose: Choices
) -> Array:
    """`data`, with `updates` put where GatherND would pick with the same `indices`.

    A mean of integers is rounded down. On booleans, add and max are "or", and mul and min are
    "and".

    Takes:
        indices: Tuples along the last axis, each of which addresses an element or a slice of
            `data`.

    >>> op.ScatterND([[1, 2], [3, 4]], [[-1]], [[8, 9]])
    int64[2, 2] [[1, 2], [8, 9]]
    >>> op.ScatterND([1, 2], [[0], [0]], [-4, -5], reduction="mean")
    int64[2] [-3, 2]
    """
    length = indices.shape[-1]
    targets = np.zeros(indices.shape[:-1], np.int64)
    for position, size in enumerate(data.shape[:length]):
        targets = targets * size + indices[..., position].astype(np.int64) % size
    rows = data.reshape(math.prod(data.shape[:length]), math.prod(data.shape[length:]))
    updates = updates.reshape(targets.size, rows.shape[1])
    return _scatter(rows, targets.ravel(), updates, reduction, choose).reshape(data.shape)


def _older(reduction: str, *allowed: str) -> str:
    REDUCTION.require(reduction in ("none", *allowed), f"it is {reduction!r}")
    return reduction


@family.composite("ScatterND", (18,), "T, int64, T -> T", rules=(REDUCTION,))
def scatter_nd_18(
    op: Ops, data: Term, indices: Term, updates: Term, *, reduction: str = "none"
) -> Any:
    """There is no mean.

    >>> op.ScatterND([1, 2], [[0], [0]], [5, 4], reduction="max")
    int64[2] [5, 2]
    """
    return op.ScatterND(data, indices, updates, reduction=_older(reduction, *_COMBINE, *_EXTREMES))


@family.composite(
    "ScatterND", (11, 13, 16), "T, int64, T -> T", added={"reduction": 16}, rules=(REDUCTION,)
)
def scatter_nd_11(
    op: Ops, data: Term, indices: Term, updates: Term, *, reduction: str = "none"
) -> Any:
    """The only reductions are add and mul.

    >>> op.ScatterND([1, 2], [[0], [0]], [5, 4], reduction="add")
    int64[2] [10, 2]
    """
    return op.ScatterND(data, indices, updates, reduction=_older(reduction, *_COMBINE))


def _scattered_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Shape:
    _check_reduction(data, reduction)
    picked = indexing.picked_elements(data, indices, axis=axis)
    picked = shapes.merge_shapes(ONE_UPDATE_EACH, "the two shapes", updates.shape, picked)
    return shapes.unknown(len(picked)) if data.shape is None and picked else data.shape


_ELEMENT_TYPES = {"T": typesets.CLASSIC_13, "I": {1: typesets.INDEX}}
_ELEMENT_RULES = (
    shapes.AXIS,
    indexing.SAME_RANK,
    indexing.WITHIN_DATA,
    shapes.INDEX,
    ONE_UPDATE_EACH,
)


@family.composite(
    "ScatterElements",
    (29,),
    "T, I, T -> T",
    types=_ELEMENT_TYPES,
    rules=(REDUCTION, REDUCIBLE, *_ELEMENT_RULES),
    infer=_scattered_elements,
    upgrade=upgrades.same_meaning,
)
def scatter_elements(
    op: Ops, data: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: str = "none"
) -> Any:
    """`data`, with `updates` put where GatherElements would pick with the same `indices` and
    `axis`. A reduction works as in ScatterND.

    Takes:
        indices: For each update, its position along `axis`. A negative one counts from the end.
        axis: The axis that the indices address.

    >>> op.ScatterElements([[1, 2, 3], [4, 5, 6]], [[2], [0]], [[8], [9]], axis=1)
    int64[2, 3] [[1, 2, 8], [9, 5, 6]]
    """
    coordinates = shapes.coordinates(indices.shape)
    coordinates[axis] = op.Cast(indices, to=dtypes.INT64)
    columns = [op.Unsqueeze(op.Expand(column, indices.shape), [-1]) for column in coordinates]
    return op.ScatterND(data, op.Concat(*columns, axis=-1), updates, reduction=reduction)


@family.composite("ScatterElements", (18,), "T, I, T -> T", rules=(REDUCTION,))
def scatter_elements_18(
    op: Ops, data: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: str = "none"
) -> Any:
    """There is no mean.

    >>> op.ScatterElements([7, 2], [0, 0], [5, 4], reduction="min")
    int64[2] [4, 2]
    """
    reduction = _older(reduction, *_COMBINE, *_EXTREMES)
    return op.ScatterElements(data, indices, updates, axis=axis, reduction=reduction)


@family.composite(
    "ScatterElements", (11, 13, 16), "T, I, T -> T", added={"reduction": 16}, rules=(REDUCTION,)
)
def scatter_elements_11(
    op: Ops, data: Term, indices: Term, updates: Term, *, axis: int = 0, reduction: str = "none"
) -> Any:
    """The only reductions are add and mul.

    >>> op.ScatterElements([7, 2], [0, 0], [5, 4], reduction="mul")
    int64[2] [140, 2]
    """
    reduction = _older(reduction, *_COMBINE)
    return op.ScatterElements(data, indices, updates, axis=axis, reduction=reduction)


@family.composite(
    "Scatter",
    (9, 11),
    "T, I, T -> T",
    types=_ELEMENT_TYPES,
    rules=_ELEMENT_RULES,
    removed=11,
    upgrade=upgrades.scatter,
)
def scatter(op: Ops, data: Term, indices: Term, updates: Term, *, axis: int = 0) -> Any:
    """The first name of ScatterElements.

    Takes:
        ...: As for ScatterElements.

    >>> op.Scatter([1, 2, 3], [2, 0], [8, 9])
    int64[3] [9, 2, 8]
    """
    return op.ScatterElements(data, indices, updates, axis=axis)
