"""Normalisations over chosen axes. Each is a composite, so its inner rounding is allowed for.

A variance is the mean of the squared distances from the mean. Unless an operator leaves it open,
the shortcut E[x²] - E[x]² is held to that formula's accuracy, which it loses once the mean is
hundreds of times the spread.

Takes:
    x: The tensor to normalise.
    scale: The factors. They broadcast to the shape of `x`.
    axis: The statistics are taken over this axis and all later ones.
    epsilon: What is added under the root, to keep the divisor from 0.
    stash_type: The dtype that sets the accuracy of everything before the scaling.
Gives:
    x.shape
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.sums import reduce_axes
from refgraph.semantics.domains.onnx.sums.softmax import along_axis
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Normalisation")

STASH_TYPE = Rule("`stash_type` is float16, bfloat16, float32 or float64.")
ORDER = Rule("`p` is 1 or 2.")

ONE_PASS = Unspecified(
    "The variance may be computed as E[x²] - E[x]², with the error that this brings, as ONNX's own"
    " expansion of the operator does. Canonically it comes from the distances to the mean."
)
NO_EPSILON = Unspecified(
    "In version 9, canonically 1e-9 is added to the divisor. It may also be left out.",
    answers=("1e-9 is added", "nothing is added"),
)


def at_least_float32(x: Term) -> Term:
    """Statistics of a 16-bit type are kept in float32, where their squares fit."""
    return x if x.dtype == dtypes.FLOAT64 else x.computed_as(FLOAT32)


def check_stash_type(dtype: DType) -> None:
    STASH_TYPE.require(dtype in typesets.FLOATS, f"it is {dtypes.name_of(dtype)}")


def moments(
    op: Ops, x: Term, axes: Sequence[int], *, shortcut: bool = False
) -> tuple[Term, Term, Term]:
    """The mean over `axes`, each element's distance from it, and the variance."""
    mean = op.ReduceMean(x, list(axes))
    centred = x - mean
    if shortcut and op.choose.either(ONE_PASS, False, True):
        return mean, centred, op.ReduceMean(x * x, list(axes)) - mean * mean
    return mean, centred, op.ReduceMean(centred * centred, list(axes))


def _scaled_shape(
    x: Tensor, *factors: Tensor | None, axis: int, stash_type: DType, **_: Any
) -> Shape:
    check_stash_type(stash_type)
    for factor in factors:
        shapes.check_stretches(factor, x.shape)
    return along_axis(x, axis=axis)


def layer_types(
    x: Tensor, *factors: Tensor | None, axis: int, stash_type: DType, **_: Any
) -> list[Shape | Tensor]:
    shape = _scaled_shape(x, *factors, axis=axis, stash_type=stash_type)
    statistic = Tensor(stash_type, shape and (*shape[:axis], *(1 for _ in shape[axis:])))
    return [shape, statistic, statistic]


@family.composite(
    "LayerNormalization",
    (17,),
    "T, T, T -> T, U?, U?",
    types={"T": typesets.FLOATS, "U": typesets.of("float32 bfloat16")},
    rules=(shapes.AXIS, shapes.STRETCHES, STASH_TYPE),
    infer=layer_types,
)
def layer_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> list[Term]:
    """(x - mean) / √(variance + `epsilon`), times `scale`, plus `bias`. The variance divides by the
    count, not by one less.

    Takes:
        bias: What is added last. It broadcasts to the shape of `x`.
    Gives:
        x.shape
        statistics: The mean, in the dtype `stash_type`.
        statistics: 1 / √(variance + `epsilon`), in that dtype too.
    Where:
        statistics = [*x.shape[:axis], *(1 for _ in x.shape[axis:])]

    >>> op.LayerNormalization([[1.0, 5.0]], [1.0, 10.0], epsilon=0.0)
    [float32[1, 2] [[-1.0, 10.0]], float32[1, 1] [[3.0]], float32[1, 1] [[0.5]]]
    """
    mean, centred, variance = moments(op, x.computed_as(stash_type), range(x.rank)[axis:])
    inverse = 1 / op.Sqrt(variance + epsilon)
    y = (centred * inverse).computed_as(x.dtype) * scale
    return [y if bias is None else y + bias, mean, inverse]


@family.composite(
    "RMSNormalization",
    (23,),
    "T, V -> V",
    types={"T": typesets.FLOATS, "V": typesets.FLOATS},
    rules=(shapes.AXIS, shapes.STRETCHES, STASH_TYPE),
    infer=_scaled_shape,
)
def rms_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> Any:
    """x / √(mean of x² + `epsilon`), times `scale`.

    >>> op.RMSNormalization([1.0, 7.0], [1.0, 10.0], epsilon=0.0)
    float32[2] [0.2, 14.0]
    """
    x = x.computed_as(stash_type)
    mean_square = op.ReduceMean(x * x, list(range(x.rank)[axis:]))
    return (x / op.Sqrt(mean_square + epsilon)).computed_as(scale.dtype) * scale


def _lp_shape(x: Tensor, *, axis: int, p: int) -> Shape:
    ORDER.require(p in (1, 2), f"it is {p}")
    return along_axis(x, axis=axis)


@family.composite(
    "LpNormalization",
    (1, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(shapes.AXIS, ORDER),
    infer=_lp_shape,
)
def lp_normalization(op: Ops, x: Term, *, axis: int = -1, p: int = 2) -> Any:
    """`x` divided by its norm. Where the norm is 0, so is the result.

    Takes:
        axis: The axis along which the norm is taken.
        p: 1 for the sum of magnitudes, or 2 for the Euclidean length.

    >>> op.LpNormalization([[3.0, -4.0], [0.0, 0.0]])
    float32[2, 2] [[0.6, -0.8], [0.0, 0.0]]
    """
    norm = (op.ReduceL1 if p == 1 else op.ReduceL2)(x, [axis])
    return op.Where(op.Equal(norm, 0), 0, x / norm)


def _over_axes(x: Tensor, *, axes: Ints, **_: float) -> Shape:
    if x.shape is not None:
        reduce_axes.distinct(axes, len(x.shape))
    return x.shape


_define_mean_variance = partial(
    family.composite,
    "MeanVarianceNormalization",
    signature="T -> T",
    types={"T": typesets.FLOATS_13},
    rules=(shapes.AXIS,),
    infer=_over_axes,
)


@_define_mean_variance((29,), upgrade=upgrades.same_meaning)
def mean_variance_normalization(
    op: Ops, x: Term, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9
) -> Any:
    """(x - mean) / (√variance + `epsilon`). 16-bit types are worked on in float32.

    Takes:
        axes: The axes over which the mean and the variance are taken. An empty list means all.
        epsilon: What is added after the root, to keep the divisor from 0.

    >>> op.MeanVarianceNormalization([1.0, 5.0], axes=[0], epsilon=2.0)
    float32[2] [-0.5, 0.5]
    """
    _, centred, variance = moments(op, at_least_float32(x), axes)
    return (centred / (op.Sqrt(variance) + epsilon)).computed_as(x.dtype)


@_define_mean_variance((13,), open=(ONE_PASS,))
def mean_variance_normalization_13(op: Ops, x: Term, *, axes: Ints = (0, 2, 3)) -> Any:
    """`epsilon` is always 1e-9, so equal elements give 0. Steps are as accurate as the type of `x`.

    >>> op.MeanVarianceNormalization([[1.0, 5.0], [7.0, 7.0]], axes=[1])
    float32[2, 2] [[-1.0, 1.0], [0.0, 0.0]]
    """
    _, centred, variance = moments(op, x, axes, shortcut=True)
    return centred / (op.Sqrt(variance) + 1e-9)


@_define_mean_variance((9,), open=(ONE_PASS, NO_EPSILON))
def mean_variance_normalization_9(op: Ops, x: Term, *, axes: Ints = (0, 2, 3)) -> Any:
    """As version 13, except that ONNX's text gives no `epsilon` and its expansion does.

    >>> op.MeanVarianceNormalization([0.0, 10.0], axes=[0])
    float32[2] [-1.0, 1.0]
    """
    _, centred, variance = moments(op, x, axes, shortcut=True)
    return centred / (op.Sqrt(variance) + op.choose.either(NO_EPSILON, 1e-9, 0.0))
