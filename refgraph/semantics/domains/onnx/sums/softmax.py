"""Operators that weigh the elements along one axis against each other. A row is one such line.

Takes:
    x: The scores.
    axis: The axis along which a row runs.
Gives:
    x.shape
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT, Allowance, Sum, between, rows_of
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.sums.extremes import UNORDERED
from refgraph.semantics.domains.onnx.sums.reduce_axes import without
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Rows")

NOT_EMPTY = Rule("The axis has at least one element.")

INFINITE_SCORE = Unspecified(
    "In a row with +inf, that element gives NaN. Canonically the others do too, but each may get"
    " the weight 0.",
    answers=("the others give NaN", "the others get the weight 0"),
)


def along_axis(x: Tensor, *_: Any, axis: int, **__: Any) -> Shape:
    """The type rule of an operator that works along `axis` and keeps the shape."""
    if x.shape is not None:
        shapes.check_axis(axis, len(x.shape))
    return x.shape


def _positions(data: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Shape:
    if data.shape is None:
        return None
    axis = shapes.check_axis(axis, len(data.shape))
    NOT_EMPTY.require(data.shape[axis] != 0, f"axis {axis} of {data} is empty")
    return without(data.shape, [axis], keepdims)


def _position(find: Any, data: Array, axis: int, keepdims: int, last: int, choose: Choices) -> Any:
    found = find(np.flip(data, axis) if last else data, axis, keepdims=bool(keepdims))
    position = np.asarray(data.shape[axis] - 1 - found if last else found)
    if data.dtype.kind != "f":
        return position
    unordered = np.asarray(np.isnan(data).any(axis, keepdims=bool(keepdims)))
    return choose.undefined(UNORDERED, position, unordered)


_search = partial(
    family.primitive,
    versions=(1, 11, 12, 13),
    signature="T -> int64",
    types={"T": typesets.NUMBERS_13},
    added={"select_last_index": 12},
    rules=(shapes.AXIS, NOT_EMPTY),
    open=(UNORDERED,),
    infer=_positions,
    allowance=EXACT,
)


@_search("ArgMax")
def argmax(
    data: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, choose: Choices
) -> Any:
    """The position of the greatest element along `axis`.

    Takes:
        data: The tensor to search.
        axis: The axis to search along.
        keepdims: If 1, that axis stays, with size 1. If 0, it is dropped.
        select_last_index: Of equal elements, the first wins if this is 0, and the last if it is 1.
    Gives:
        reduced(data.shape, axis, keepdims)

    >>> op.ArgMax([[7, 2, 7], [1, 5, 3]], axis=1, keepdims=0, select_last_index=1)
    int64[2] [2, 1]
    """
    return _position(np.argmax, data, axis, keepdims, select_last_index, choose)


@_search("ArgMin")
def argmin(
    data: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, choose: Choices
) -> Any:
    """The position of the least element along `axis`.

    Takes:
        ...: As for ArgMax.

    >>> op.ArgMin([4.0, 1.0, 1.0])
    int64[1] [1]
    """
    return _position(np.argmin, data, axis, keepdims, select_last_index, choose)


def _below_top(x: Array, axis: int) -> Array:
    """Shifting a row leaves its weights as they are, and this shift keeps exp from overflowing."""
    return np.asarray(x - np.max(x, axis, keepdims=True, initial=-np.inf))


def _beside_infinity(y: Array, x: Array, axis: int, weightless: float, choose: Choices) -> Array:
    infinite = x == np.inf
    if not infinite.any():
        return y
    others = infinite.any(axis, keepdims=True) & ~infinite
    return choose.either(INFINITE_SCORE, y, np.where(others, weightless, y))


def _distance(x: Array, axis: int) -> Array:
    """Below the top, but finite: a masked element has the weight 0 and no error."""
    below = _below_top(x, axis)
    return np.asarray(np.maximum(below, -1e4, out=below))


def _softmax_error(y: Array, x: Array, *, axis: int) -> Array:
    error = _distance(x, axis)  # in place from here on: attention scores are large
    return np.asarray(np.multiply(np.subtract(4, error, out=error), y, out=error))


def _row_sum(gain: Callable[..., Any]) -> Sum:
    return Sum(
        lambda _, x, *, axis: np.ones_like(x.take([0], axis)),
        lambda _, x, *, axis: x.shape[axis],
        lambda places, x, *, axis: np.exp(_below_top(rows_of(x, [axis % x.ndim])[places], 1)),
        gain,
    )


_weighing = partial(
    family.primitive,
    versions=(13,),
    signature="T -> T",
    types={"T": typesets.FLOATS},
    rules=(shapes.AXIS,),
    open=(INFINITE_SCORE,),
    infer=along_axis,
)


@_weighing(
    "Softmax",
    allowance=Allowance(
        "(|x - max| + 4) |result|, plus the relative error of the row's sum of exponentials.",
        _softmax_error,
        accumulates=True,
        sum=_row_sum(gain=lambda y, *_, **__: y),
        stepwise=lambda y, x, *, axis: y * (1.25 - _distance(x, axis) / 3),
        bounds=between(0, 1),
    ),
    upgrade=upgrades.rows,
)
def softmax(x: Array, *, axis: int = -1, choose: Choices) -> Array:
    """Weights that sum to 1 along `axis`: exp(x) / Σ exp(x). They are finite however large `x` is.
    An element of -inf gets the weight 0, unless the whole row is -inf, which gives NaN.

    >>> op.Softmax([1000.0, 1000.0, -inf])
    float32[3] [0.5, 0.5, 0.0]
    """
    powers = np.exp(_below_top(x, axis))
    return _beside_infinity(powers / powers.sum(axis, keepdims=True), x, axis, 0, choose)


@_weighing(
    "LogSoftmax",
    allowance=Allowance(
        "|result| + 4, plus the relative error of the row's sum of exponentials.",
        lambda y, *_, **__: np.abs(y) + 4,
        accumulates=True,
        sum=_row_sum(gain=lambda *_, **__: 1),
        stepwise=lambda y, *_, **__: np.abs(y) + 1 / 2,
    ),
    upgrade=upgrades.rows,
)
def log_softmax(x: Array, *, axis: int = -1, choose: Choices) -> Array:
    """The natural logarithm of Softmax along `axis`. It stays finite where a weight is too small
    for the type.

    >>> op.LogSoftmax([0.0, -1000.0])
    float32[2] [0.0, -1000.0]
    """
    shifted = _below_top(x, axis)
    logs = shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)
    return _beside_infinity(logs, x, axis, -np.inf, choose)


_composite = partial(family.composite, signature="T -> T", rules=(shapes.AXIS,), infer=along_axis)


@_composite("Hardmax", (13,), types={"T": typesets.FLOATS}, upgrade=upgrades.rows)
def hardmax(op: Ops, x: Term, *, axis: int = -1) -> Any:
    """1 at the first greatest element along `axis`, and 0 at the others.

    >>> op.Hardmax([1.0, 3.0, 3.0])
    float32[3] [0.0, 1.0, 0.0]
    """
    if 0 in x.shape:
        return x
    positions = np.arange(x.shape[axis]).reshape(-1, *(1 for _ in x.shape[axis:][1:]))
    return op.Cast(op.Equal(op.ArgMax(x, axis=axis), positions), to=x.dtype)


def _flattened(op: Ops, name: str, x: Term, axis: int) -> Any:
    """Applies an operator to rows that span `axis` and every later axis."""
    matrix = op.Reshape(x, [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])], allowzero=1)
    return op.Reshape(op.step(name, matrix), x.shape, allowzero=1)


@_composite("Softmax", (1, 11), types={"T": typesets.IEEE})
def softmax_1(op: Ops, x: Term, *, axis: int = 1) -> Any:
    """A row spans `axis` and all later axes, as if they were flattened into one.

    Takes:
        axis: The first of the axes that a row spans.

    >>> op.Softmax(zeros((1, 2, 2)))
    float32[1, 2, 2] [[[0.25, 0.25], [0.25, 0.25]]]
    """
    return _flattened(op, "Softmax", x, axis)


@_composite("LogSoftmax", (1, 11), types={"T": typesets.IEEE})
def log_softmax_1(op: Ops, x: Term, *, axis: int = 1) -> Any:
    """A row spans `axis` and all later axes, as if they were flattened into one.

    Takes:
        axis: The first of the axes that a row spans.

    >>> op.LogSoftmax(zeros((2, 1)), axis=0)
    float32[2, 1] [[-0.693147], [-0.693147]]
    """
    return _flattened(op, "LogSoftmax", x, axis)


@_composite("Hardmax", (1, 11), types={"T": typesets.IEEE})
def hardmax_1(op: Ops, x: Term, *, axis: int = 1) -> Any:
    """A row spans `axis` and all later axes, as if they were flattened into one.

    Takes:
        axis: The first of the axes that a row spans.

    >>> op.Hardmax([[[1.0, 2.0], [4.0, 3.0]]])
    float32[1, 2, 2] [[[0.0, 0.0], [1.0, 0.0]]]
    """
    return _flattened(op, "Hardmax", x, axis)
