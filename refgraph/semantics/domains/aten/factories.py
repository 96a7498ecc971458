"""Tensors that are made from a shape: constant, counted or random ones.

Takes:
    size: The result's shape.
    fill_value: The number that every element gets.
    dtype: The result's dtype. By default it is float32.
Gives:
    size
"""

import math
from functools import partial
from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT64, INT64, Array, DType
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import RANDOM, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.axes import counting, filled
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar, Scalars, Size, Sizes
from refgraph.semantics.domains.aten.promotion import (
    DEFAULT,
    NUMBER_IN_16_BITS,
    converted,
    dtype_of,
    factor,
    is_16_bit,
    result_type,
)
from refgraph.semantics.rules import Rule

family = Overloads("ATen: making tensors")

PROGRESS = Rule("All three numbers are finite, and `step` leads from `start` toward `end`.")
PROBABILITY = Rule("`p` is from 0 to 1.")

UNINITIALISED = Unspecified("Every element is undefined. Canonically it is 0.", undefined=True)

_filling = partial(family.overload, open=(NUMBER_IN_16_BITS,), moves=True)
_drawing = partial(family.overload, open=(RANDOM,))


def _or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


@_filling("full", "-> R")
def full(
    op: Ops,
    *,
    size: Sizes,
    fill_value: Scalar,
    dtype: DType | None = None,
    device: str | None = None,
) -> Any:
    """A tensor that holds `fill_value` everywhere.

    Takes:
        dtype: The result's dtype. By default it is bool, int64 or float32, as that number is.

    >>> op.full(size=[2], fill_value=7)
    int64[2] [7, 7]
    """
    return filled(op, factor(op, fill_value, _or(dtype, dtype_of(fill_value))), size)


@_filling("full_like", "S -> R")
def full_like(
    op: Ops,
    x: Term,
    *,
    fill_value: Scalar,
    dtype: DType | None = None,
    device: str | None = None,
    memory_format: str | None = None,
) -> Any:
    """As `full`, with the shape of `x`.

    Takes:
        dtype: The result's dtype. By default it is that of `x`.
    Gives:
        x.shape

    >>> op.full_like([0, 0], fill_value=2.5)
    int64[2] [2, 2]
    """
    return op.Expand(factor(op, fill_value, _or(dtype, x.dtype)), op.Shape(x))


@_filling("fill.Scalar", "S -> S")
def fill(op: Ops, x: Term, *, value: Scalar) -> Any:
    """`x` with `value` in place of each element.

    Takes:
        value: The number that every element gets.
    Gives:
        x.shape

    >>> op.fill.Scalar([0.0, 0.0], value=3)
    float32[2] [3.0, 3.0]
    """
    return full_like(op, x, fill_value=value)


@_filling("scalar_tensor", "-> R")
def scalar_tensor(
    op: Ops, *, s: Scalar, dtype: DType | None = None, device: str | None = None
) -> Any:
    """A number as a tensor of rank 0.

    Takes:
        s: The number.
    Gives:
        []

    >>> op.scalar_tensor(s=2)
    float32[] 2.0
    """
    return filled(op, factor(op, s, _or(dtype, DEFAULT)), [])


@family.overload("arange.start_step", "-> R", rules=(PROGRESS,))
def arange(
    op: Ops,
    *,
    start: Scalar,
    end: Scalar,
    step: Scalar = 1,
    dtype: DType | None = None,
    device: str | None = None,
) -> Any:
    """`start`, `start + step` and so on, before `end`. Their number is computed in float64. For an
    integer dtype, `start` and `step` are truncated after that. For int64, all three numbers are
    truncated before it.

    Takes:
        start: The first element.
        end: The bound that the elements stop short of.
        step: The distance between elements, which may be negative.
        dtype: The result's dtype. By default it is int64 if all three numbers are integers, and
            otherwise float32.
    Gives:
        [ceil((end - start) / step)]

    >>> op.arange.start_step(start=1, end=2, step=0.25)
    float32[4] [1.0, 1.25, 1.5, 1.75]
    """
    given = (start, end, step)
    natural = result_type(0, *given)
    dtype = _or(dtype, natural)
    numbers = [one for one in given if not isinstance(one, Term)]
    if len(numbers) == 3:
        distance, stride = numbers[1] - numbers[0], numbers[2]
        leads = all(map(math.isfinite, numbers)) and stride != 0 and distance / stride >= 0
        PROGRESS.require(leads, f"the range is from {start} to {end} by {step}")
    if INT64 in (natural, dtype):
        whole = op.Range(*(converted(op, one, INT64) for one in given))
        if not is_16_bit(dtype):
            return converted(op, whole, dtype)
        length = op.constant(whole.shape[0])
    elif len(numbers) == 3:
        length = op.constant(math.ceil(distance / stride))
    else:
        first, last, by = (converted(op, one, FLOAT64) for one in given)
        length = op.Cast(op.Ceil((last - first) / by), to=INT64)
    places = op.Range(op.constant(0), length, 1)
    if dtypes.is_float(dtype):
        first, by = (converted(op, one, FLOAT64).computed_as(dtype) for one in (start, step))
        return first + places.computed_as(dtype) * by
    return converted(op, converted(op, start, INT64) + places * converted(op, step, INT64), dtype)


@steps.primitive("S -> S", infer=shapes.same_shape, allowance=MOVED)
def _forgotten(x: Array, *, choose: Choices) -> Array:
    return choose.undefined(UNINITIALISED, x, x.size > 0)


@family.overload("empty.memory_format", "-> R", open=(UNINITIALISED,), moves=True)
def empty(
    op: Ops,
    *,
    size: Sizes,
    dtype: DType | None = None,
    device: str | None = None,
    memory_format: str | None = None,
) -> Any:
    """A tensor whose elements are yet to be written.

    >>> op.empty.memory_format(size=[0, 2])
    float32[0, 2] []
    """
    return _forgotten(op, filled(op, op.constant(0, _or(dtype, DEFAULT)), size))


@family.overload("empty_strided", "-> R", open=(UNINITIALISED,), moves=True)
def empty_strided(
    op: Ops, *, size: Sizes, stride: Scalars, dtype: DType | None = None, device: str | None = None
) -> Any:
    """As `empty.memory_format`.

    Takes:
        stride: How the result lies in memory. It changes no value.

    >>> op.empty_strided(size=[0, 2], stride=[1, 1], dtype=int32)
    int32[0, 2] []
    """
    return empty(op, size=size, dtype=dtype)


def _drawn(op: Ops, step: str, size: Sizes, dtype: DType | None) -> Any:
    return op.step(step, filled(op, op.constant(0, _or(dtype, DEFAULT)), size))


@_drawing("rand", "-> F")
def rand(op: Ops, *, size: Sizes, dtype: DType | None = None, device: str | None = None) -> Any:
    """Independent draws that are uniform on [0, 1).

    >>> op.floor(op.rand(size=[3]))
    float32[3] [0.0, 0.0, 0.0]
    """
    return _drawn(op, "RandomUniformLike", size, dtype)


@_drawing("randn", "-> F")
def randn(op: Ops, *, size: Sizes, dtype: DType | None = None, device: str | None = None) -> Any:
    """Independent draws from the standard normal distribution.

    >>> op.round(op.var.dim(op.randn(size=[1000])))
    float32[] 1.0
    """
    return _drawn(op, "RandomNormalLike", size, dtype)


@_drawing("randperm", "-> R")
def randperm(op: Ops, *, n: Size, dtype: DType | None = INT64, device: str | None = None) -> Any:
    """The numbers from 0 to `n` - 1 in a random order.

    Takes:
        n: How many numbers there are.
        dtype: The result's dtype.
    Gives:
        [n]

    >>> op.sort(op.randperm(n=3))[0]
    int64[3] [0, 1, 2]
    """
    keys = op.RandomUniformLike(counting(op, n), dtype=FLOAT64)
    return converted(op, op.TopK(keys, [n])[1], _or(dtype, INT64))


@_drawing("native_dropout", "F -> F, bool?", rules=(PROBABILITY,), moves=True)
def dropout(op: Ops, x: Term, *, p: float, train: bool | None = None) -> Any:
    """In training, each element is multiplied by 0 with the probability `p`, and otherwise by 1 /
    (1 - `p`).

    Takes:
        p: The chance that an element is dropped.
        train: Whether this is training, which it is by default. If not, every element is kept as it
            is.
    Gives:
        x.shape
        x.shape: The mask, which is true where an element is kept.

    >>> op.native_dropout([1.0, 2.0], p=0.5, train=False)
    [float32[2] [1.0, 2.0], bool[2] [True, True]]
    """
    PROBABILITY.require(0 <= p <= 1, f"it is {p}")
    if train != 0 and p == 1:
        return x * 0, filled(op, op.constant(False), x.shape)
    return op.Dropout(x, op.constant(p, FLOAT64), train != 0)
