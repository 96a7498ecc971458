"""Operators that fill a new tensor by a rule."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import FLOAT32, Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT, MOVED, Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Generating")

ONE_FILLER = Rule("`value` has exactly one element.")
PROGRESS = Rule("`delta` is not zero, and all three inputs are finite.")
FLOAT_STASH = Rule("For a 16-bit float, `stash_type` is float16, bfloat16, float32 or float64.")
MATRIX = Rule("The input has rank 2.")
DEPTH = Rule("`depth` is finite and not negative.")
OFF_AND_ON = Rule("`values` is a vector of two elements.")

RANGE_LENGTH = Unspecified(
    "Rounding can decide how many elements a range of floats has. Canonically the difference and"
    " the quotient are both rounded to the type of the arithmetic; either may be left unrounded,"
    " up to a length of 2^24."
)
WILD_CLASS = Unspecified(
    "A float index that int64 cannot hold is undefined. Canonically it is in no class.",
    undefined=True,
)

_PLAIN = typesets.IEEE | typesets.INTS | typesets.BOOL
_FILLERS = typesets.growing(
    _PLAIN,
    {
        20: typesets.BFLOAT16 | typesets.FLOAT8,
        21: typesets.INT4,
        23: typesets.FLOAT4,
        24: typesets.E8M0,
        25: typesets.INT2,
    },
)


def _filled(shape: Tensor, *, value: Array | None) -> Tensor:
    if value is not None:
        ONE_FILLER.require(value.size == 1, f"it has {value.size}")
    return Tensor(FLOAT32 if value is None else value.dtype, shapes.listed_sizes(shape))


@family.primitive(
    "ConstantOfShape",
    (9, 20, 21, 23, 24, 25),
    "setting(int64) -> T",
    types={"T": _FILLERS},
    rules=(shapes.VECTOR, shapes.SIZES, ONE_FILLER),
    infer=_filled,
    allowance=MOVED,
    propagate=True,
)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    """A tensor whose elements are all the same.

    Takes:
        shape: The result's shape.
        value: A tensor of one element, which gives the result its elements and its dtype. By
            default it is a float32 zero.
    Gives:
        shape

    >>> op.ConstantOfShape([2, 2], value=array([7]))
    int64[2, 2] [[7, 7], [7, 7]]
    """
    return np.full(shape.tolist(), np.float32(0) if value is None else value.reshape(()))


def _integer_length(start: Dim, limit: Dim, delta: Dim) -> Dim:
    if dims.less(delta, 0):
        start, limit, delta = limit, start, -delta
    if not dims.at_least(delta, 0):
        return UNKNOWN
    return dims.maximum(dims.ceil_divide(limit - start, delta), 0)


def _float_lengths(start: float, limit: float, delta: float, dtype: DType) -> list[int]:
    """The legal lengths, with the canonical one first."""

    def rounded(x: float) -> float:
        with np.errstate(over="ignore"):
            return float(Choices().rounded(np.asarray(x), dtype))

    span = rounded(limit - start)
    quotients = [rounded(span / delta), span / delta, rounded((limit - start) / delta)]
    lengths = [max(math.ceil(quotient), 0) for quotient in quotients if math.isfinite(quotient)]
    lengths.append(max(math.ceil((Fraction(limit) - Fraction(start)) / Fraction(delta)), 0))
    # A long range has one length, so that its type can be held against the limits on size.
    return lengths[:1] if lengths[0] > 2**24 else list(dict.fromkeys(lengths))


def _arithmetic_type(dtype: DType, stash_type: DType) -> DType:
    if dtype.itemsize > 2:
        return dtype
    FLOAT_STASH.require(stash_type in typesets.FLOATS, f"it is {dtypes.name_of(stash_type)}")
    return stash_type


def _ranged(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: DType) -> Shape:
    first, last, step = given = [shapes.single(x) for x in (start, limit, delta)]
    finite = all(math.isfinite(x) for x in given if isinstance(x, float))
    PROGRESS.require(finite and step != 0, f"the range is from {first} to {last} by {step}")
    if dtypes.is_integer(start.dtype):
        return (_integer_length(first, last, step),)
    dtype = _arithmetic_type(start.dtype, stash_type)
    lengths = [] if UNKNOWN in given else _float_lengths(first, last, step, dtype)
    return (lengths[0] if len(lengths) == 1 else UNKNOWN,)


def _integer_range(start: Array, limit: Array, delta: Array, **_: Any) -> Array:
    length = _integer_length(start.item(), limit.item(), delta.item())
    assert isinstance(length, int)
    return np.asarray(start.reshape(()) + np.arange(length) * delta.reshape(()))


def _travelled(result: Array, start: Array, _: Array, delta: Array, **__: Any) -> Array:
    return np.asarray(abs(start.item()) + np.arange(result.size) * abs(delta.item()))


def _drift(result: Array, *operands: Array, **_: Any) -> Array:
    steps = np.arange(result.size)
    return np.asarray(_travelled(result, *operands) * (steps > 0) * (1 + steps / 4))


@family.primitive(
    "Range",
    (11, 27),
    "setting(T), setting(T), setting(T) -> T",
    types={
        "T": typesets.growing(
            typesets.of("float32 float64 int16 int32 int64"), {27: typesets.of("float16 bfloat16")}
        )
    },
    added={"stash_type": 27},
    rules=(shapes.SINGLE, PROGRESS, FLOAT_STASH),
    open=(RANGE_LENGTH,),
    infer=_ranged,
    allowance=Allowance(
        "(|start| + i |delta|) (1 + i / 4) for element i, since `delta` may be added again and"
        " again; none for the first element, or for small whole numbers.",
        _drift,
        accumulates=True,
        exact_on_integers=_travelled,
    ),
    propagate=_integer_range,
)
def range_(
    start: Array,
    limit: Array,
    delta: Array,
    *,
    stash_type: DType = FLOAT32,
    choose: Choices,
    dtypes: list[DType],
) -> Array:
    """The vector whose element i is `start` + i `delta`. Each input is a single value.

    Takes:
        start: The first element.
        limit: The bound that the elements stop short of.
        delta: The step, which may be negative.
        stash_type: The dtype of the arithmetic for a 16-bit float. Other types use their own.
    Gives:
        [max(ceil((limit - start) / delta), 0)]

    >>> op.Range(7, 0, -3)
    int64[3] [7, 4, 1]
    """
    if start.dtype.kind != "f":
        return _integer_range(start, limit, delta)
    first, last, step = start.item(), limit.item(), delta.item()
    lengths = _float_lengths(first, last, step, _arithmetic_type(dtypes[0], stash_type))
    return np.asarray(first + np.arange(choose.either(RANGE_LENGTH, *lengths)) * step)


def _eye(x: Tensor, *, dtype: DType | None, k: int) -> Tensor:
    return Tensor(x.dtype if dtype is None else dtype, shapes.with_rank(MATRIX, x, 2))


_EYE_TYPES = typesets.growing(_PLAIN, {22: typesets.BFLOAT16})


@family.primitive(
    "EyeLike",
    (9, 22),
    "T -> U",
    types={"T": _EYE_TYPES, "U": _EYE_TYPES},
    rules=(MATRIX,),
    infer=_eye,
    allowance=EXACT,
)
def eye_like(x: Array, *, dtype: DType | None = None, k: int = 0) -> Array:
    """A matrix with ones on one diagonal, and zeros elsewhere.

    Takes:
        x [rows, columns]: A matrix of which only the shape and the dtype matter.
        dtype: The result's dtype. By default it is that of `x`.
        k: The diagonal: the ones stand where the column is `k` more than the row.
    Gives:
        [rows, columns]

    >>> op.EyeLike(zeros((2, 3)), k=1, dtype=int32)
    int32[2, 3] [[0, 1, 0], [0, 0, 1]]
    """
    rows, columns = shapes.coordinates(x.shape)
    return np.asarray(columns - rows == k)


def _one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Shape:
    classes = shapes.single(depth)
    if isinstance(classes, float):
        DEPTH.require(math.isfinite(classes), f"it is {classes}")
        classes = int(classes)
    DEPTH.require(not dims.less(classes, 0), f"it is {classes}")
    shapes.fitted(OFF_AND_ON, "values", values, (2,))
    if indices.shape is None:
        return None
    axis = shapes.check_axis(axis, len(indices.shape) + 1)
    return (*indices.shape[:axis], classes, *indices.shape[axis:])


_NUMBERS = typesets.IEEE | typesets.INTS
_ONE_HOT_RULES = (shapes.SINGLE, DEPTH, OFF_AND_ON, shapes.AXIS)


@family.primitive(
    "OneHot",
    (11, 28),
    "I, setting(D), T -> T",
    types={"I": _NUMBERS, "D": _NUMBERS, "T": typesets.CLASSIC_28},
    rules=_ONE_HOT_RULES,
    open=(WILD_CLASS,),
    infer=_one_hot,
    allowance=MOVED,
    upgrade=upgrades.one_hot,
)
def one_hot(
    indices: Array, depth: Array, values: Array, *, axis: int = -1, choose: Choices
) -> Array:
    """Turns each index into a row of `depth` elements, in which the element at that index is
    marked. Floats in `indices` and `depth` are truncated.

    Takes:
        indices: What to mark. A negative index counts from the end. One out of range marks nothing.
        depth: The number of classes, a single value.
        values [2]: The element for an unmarked place, then that for a marked one.
        axis: The position of the new axis in the result.
    Gives:
        inserted(indices.shape, axis, int(depth))

    >>> op.OneHot([0, -1, 3], 3, [0, 9])
    int64[3, 3] [[9, 0, 0], [0, 0, 9], [0, 0, 0]]
    """
    classes = np.arange(int(depth.item()))
    index = np.trunc(indices[..., None]) if indices.dtype.kind == "f" else indices[..., None]
    result = values[((index == classes) | (index == classes - len(classes))).view(np.uint8)]
    wild = ~(np.abs(index) < np.float64(2**63)) & (index.dtype.kind == "f")
    result, wild = (np.moveaxis(x, -1, axis) for x in np.broadcast_arrays(result, wild))
    return choose.undefined(WILD_CLASS, result, wild)


@family.composite("OneHot", (9,), "I, setting(D), T -> T", rules=_ONE_HOT_RULES, infer=_one_hot)
def one_hot_9(op: Ops, indices: Term, depth: Term, values: Term, *, axis: int = -1) -> Any:
    """A negative index is out of range.

    >>> op.OneHot([1, -1], 2, [0, 9])
    int64[2, 2] [[0, 9], [0, 0]]
    """
    index, beyond = op.Cast(indices, to=dtypes.INT64), dtypes.bounds(dtypes.INT64)[1]
    return op.OneHot(op.Where(index < 0, beyond, index), depth, values, axis=axis)
