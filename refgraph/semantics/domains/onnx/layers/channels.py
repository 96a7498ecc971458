"""Normalisations of a batch of channels: `x` has the shape [N, C, ...].

Takes:
    x: A batch of samples, as [N, C, ...], where C counts the channels.
    scale: The factor for each channel.
    bias: What is added to each channel.
    epsilon: What is added to the variance, to keep the divisor from 0.
Gives:
    x.shape
"""

from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import FLOAT32, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.layers.norms import (
    ONE_PASS,
    STASH_TYPE,
    at_least_float32,
    check_stash_type,
    moments,
)
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Normalisation of channels")

HAS_BATCH = Rule("`x` has rank 1 or more.")
HAS_CHANNELS = Rule("`x` has rank 2 or more.")
PARAMETERS = Rule("Each input after `x` has one entry for each channel, or as its version says.")
TRAINING_OUTPUTS = Rule("Only `training_mode` gives more than one output.")
GROUPS = Rule("`num_groups` is positive and divides the number of channels.")
WINDOW = Rule("`size` is positive.")

SAVED_VARIANCE = Unspecified(
    "The last output of the versions before 14 is canonically the batch's variance. It may also be"
    " 1 / √(variance + `epsilon`), which serves a gradient as well.",
    answers=("the variance", "the inverse of the deviation"),
)
SLIDING_SUM = Unspecified(
    "The window's sum may be kept up by adding one square and taking off another, so that it bears"
    " the rounding of earlier channels. Canonically each window is summed by itself."
)


def _channels(x: Tensor) -> Dim:
    HAS_CHANNELS.require(x.rank is None or x.rank >= 2, f"found {x}")
    return UNKNOWN if x.shape is None else x.shape[1]


def _parameter_shape(expected: Dims, parameters: tuple[Tensor, ...]) -> Dims:
    for name, parameter in zip(("scale", "bias", "mean", "var"), parameters, strict=False):
        expected = shapes.fitted(PARAMETERS, name, parameter, expected)
    return expected


def _by_channel(op: Ops, parameter: Term, x: Term) -> Term:
    """A vector with one entry for each channel, shaped to broadcast against `x`."""
    spread: Term = op.Reshape(parameter, [-1, *(1 for _ in x.shape[2:])])
    return spread


def _batch_types(
    x: Tensor, *parameters: Tensor, training_mode: int, results: int, **_: float
) -> list[Shape]:
    HAS_BATCH.require(x.rank != 0, f"found {x}")
    TRAINING_OUTPUTS.require(training_mode or results == 1, f"it has {results} outputs")
    statistic = _parameter_shape((1 if x.rank == 1 else _channels(x),), parameters)
    return [x.shape, *[statistic] * (results - 1)]


def _batch_moments(op: Ops, x: Term) -> list[Term]:
    """The mean and the variance of each channel."""
    mean, _, variance = moments(op, at_least_float32(x), [0, *range(2, x.rank)])
    return [op.Reshape(mean, [-1]), op.Reshape(variance, [-1])]


@family.composite(
    "BatchNormalization",
    (15,),
    "T, S, S, U, U -> T, U?, U?",
    types={"T": typesets.FLOATS, "S": typesets.FLOATS, "U": typesets.FLOATS},
    rules=(HAS_BATCH, PARAMETERS, TRAINING_OUTPUTS),
    infer=_batch_types,
    upgrade=upgrades.batch_normalization,
)
def batch_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    var: Term,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    results: int,
) -> list[Term]:
    """(x - `mean`) / √(`var` + `epsilon`), times `scale`, plus `bias`. A vector `x` has one
    channel.

    Takes:
        mean [C]: The running mean of each channel.
        var [C]: The running variance of each channel.
        momentum: The share of a running statistic that training keeps. The rest is the batch's.
        training_mode: If 1, `x` is normalised by each channel's own mean and variance in the batch.
    Gives:
        x.shape
        mean.shape: In training, the new running mean.
        var.shape: In training, the new running variance.

    >>> op.BatchNormalization([1.0, 5.0], [10.0], [1.0], [1.0], [4.0], epsilon=0.0, results=1)
    [float32[2] [1.0, 21.0]]
    """
    centre, variance = _batch_moments(op, x) if training_mode else (mean, at_least_float32(var))
    gain = scale.computed_as(variance.dtype) / op.Sqrt(variance + epsilon)
    shift, gain, bias = (
        _by_channel(op, one.computed_as(x.dtype), x) for one in (centre, gain, bias)
    )
    running = [
        old * momentum + new.computed_as(old.dtype) * (1 - momentum)
        for old, new in [(mean, centre), (var, variance)][: results - 1]
    ]
    return [(x - shift) * gain + bias, *running]


@family.composite("BatchNormalization", (14,), "T, T, T, U, U -> T, U?, U?")
def batch_normalization_14(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    var: Term,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    results: int,
) -> Any:
    """`scale` and `bias` have the type of `x`.

    >>> op.BatchNormalization([1.0, 5.0], [1.0], [0.0], [0.0], [0.0], epsilon=0.0, training_mode=1)
    [float32[2] [-1.0, 1.0], float32[1] [0.3], float32[1] [0.4]]
    """
    attributes = {"epsilon": epsilon, "momentum": momentum, "training_mode": training_mode}
    return op.BatchNormalization(x, scale, bias, mean, var, results=results, **attributes)


def _old_batch_types(
    x: Tensor, *parameters: Tensor, results: int, spatial: int = 1, **_: float
) -> list[Shape]:
    if spatial or x.rank in (0, 1):
        return _batch_types(x, *parameters, training_mode=1, results=results)
    statistic = x.shape and _parameter_shape(x.shape[1:], parameters)
    return [x.shape, *[statistic] * (results - 1)]


_OLD_BATCH = "T, T, T, T, T -> T, T?, T?, T?, T?"
_OLD_OPTIONS: Options = {
    "types": {"T": typesets.IEEE},
    "rules": (HAS_BATCH, PARAMETERS),
    "open": (SAVED_VARIANCE,),
}


@family.composite("BatchNormalization", (9,), _OLD_BATCH, infer=_old_batch_types, **_OLD_OPTIONS)
def batch_normalization_9(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    var: Term,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    results: int,
) -> list[Term]:
    """It is in training mode if it has more than one output.

    Gives:
        x.shape
        mean.shape: The new running mean.
        var.shape: The new running variance.
        mean.shape: The batch's own mean.
        var.shape: The batch's own variance.

    >>> op.BatchNormalization([1.0, 5.0], [1.0], [0.0], [0.0], [0.0])[3:]
    [float32[1] [3.0], float32[1] [4.0]]
    """
    attributes = {"epsilon": epsilon, "momentum": momentum, "training_mode": int(results > 1)}
    outputs: list[Term] = op.BatchNormalization(
        x, scale, bias, mean, var, results=min(results, 3), **attributes
    )
    if results <= 3:
        return outputs
    centre, variance = _batch_moments(op, x)
    if results == 5 and op.choose.either(SAVED_VARIANCE, False, True):
        variance = 1 / op.Sqrt(variance + epsilon)
    return [*outputs, centre.computed_as(x.dtype), variance.computed_as(x.dtype)][:results]


@family.composite("BatchNormalization", (7,), _OLD_BATCH, infer=_old_batch_types, **_OLD_OPTIONS)
def batch_normalization_7(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term,
    mean: Term,
    var: Term,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    results: int,
) -> list[Term]:
    """As version 9, with one more attribute.

    Takes:
        mean, var: The running mean and variance of each channel.
        spatial: If 0, each position within a sample is a channel of its own. The inputs after `x`
            are then shaped like one sample.
    Gives:
        x.shape
        mean.shape: The new running mean.
        var.shape: The new running variance.
        mean.shape: The batch's own mean.
        var.shape: The batch's own variance.

    >>> one = ones((1, 2))
    >>> op.BatchNormalization([[[2.0, 3.0]]], [[1.0, 10.0]], one, one, one, epsilon=0.0, spatial=0,
    ...                       results=1)
    [float32[1, 1, 2] [[[2.0, 21.0]]]]
    """
    attributes: dict[str, Any] = {"epsilon": epsilon, "momentum": momentum, "results": results}
    if spatial:
        return batch_normalization_9(op, x, scale, bias, mean, var, **attributes)
    matrix = op.Flatten(x, axis=1)
    vectors = (op.Reshape(one, [-1]) for one in (scale, bias, mean, var))
    y, *statistics = batch_normalization_9(op, matrix, *vectors, **attributes)
    shaped = (op.Reshape(one, mean.shape, allowzero=1) for one in statistics)
    return [op.Reshape(y, x.shape, allowzero=1), *shaped]


def _check_groups(x: Tensor, num_groups: int) -> None:
    found = f"it is {num_groups} for {x}"
    GROUPS.require(num_groups > 0 and not dims.differ(_channels(x) % num_groups, 0), found)


def _group_shape(
    x: Tensor, *parameters: Tensor, num_groups: int = 1, stash_type: DType = FLOAT32, **_: float
) -> Shape:
    check_stash_type(stash_type)
    _check_groups(x, num_groups)
    _parameter_shape((_channels(x),), parameters)
    return x.shape


def _in_groups(
    op: Ops, x: Term, scale: Term, bias: Term, groups: int, epsilon: float, *, shortcut: bool
) -> Term:
    """`x` is in the type of the statistics, and the result in that of `scale`."""
    if 0 in x.shape:
        return x.computed_as(scale.dtype)
    runs = op.Reshape(x, [x.shape[0], groups, -1])
    _, centred, variance = moments(op, runs, [2], shortcut=shortcut)
    standard: Term = op.Reshape(centred / op.Sqrt(variance + epsilon), x.shape)
    return standard.computed_as(scale.dtype) * _by_channel(op, scale, x) + _by_channel(op, bias, x)


@family.composite(
    "GroupNormalization",
    (21,),
    "T, T, T -> T",
    types={"T": typesets.FLOATS},
    rules=(HAS_CHANNELS, PARAMETERS, GROUPS, STASH_TYPE),
    open=(ONE_PASS,),
    infer=_group_shape,
    upgrade=upgrades.group_normalization,
)
def group_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> Term:
    """(x - mean) / √(variance + `epsilon`), times `scale`, plus `bias`. Each sample has its own
    mean and variance for each group of channels.

    Takes:
        num_groups: How many equal groups of adjacent channels there are.
        stash_type: The dtype that sets the accuracy of everything before the scaling.

    >>> op.GroupNormalization([[1.0, 5.0, 8.0, 6.0]], [1.0, 2.0, 3.0, 4.0], zeros(4), num_groups=2,
    ...                       epsilon=0.0)
    float32[1, 4] [[-1.0, 2.0, 3.0, -4.0]]
    """
    return _in_groups(
        op, x.computed_as(stash_type), scale, bias, num_groups, epsilon, shortcut=True
    )


def _old_group_shape(x: Tensor, *parameters: Tensor, num_groups: int, epsilon: float) -> Shape:
    _check_groups(x, num_groups)
    _parameter_shape((num_groups,), parameters)
    return x.shape


@family.composite(
    "GroupNormalization",
    (18,),
    "T, T, T -> T",
    rules=(HAS_CHANNELS, PARAMETERS, GROUPS),
    open=(ONE_PASS,),
    infer=_old_group_shape,
)
def group_normalization_18(
    op: Ops, x: Term, scale: Term, bias: Term, *, num_groups: int, epsilon: float = 1e-5
) -> Any:
    """`scale` and `bias` have one entry for each group. Steps are as accurate as the type of `x`.

    >>> op.GroupNormalization([[1.0, 5.0]], [10.0], [1.0], num_groups=1, epsilon=0.0)
    float32[1, 2] [[-9.0, 11.0]]
    """
    groups = np.repeat(np.arange(num_groups), x.shape[1] // num_groups)
    scale, bias = op.Gather(scale, groups), op.Gather(bias, groups)
    return _in_groups(op, x, scale, bias, num_groups, epsilon, shortcut=True)


@family.composite(
    "InstanceNormalization",
    (6, 22),
    "T, T, T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(HAS_CHANNELS, PARAMETERS),
    infer=_group_shape,
)
def instance_normalization(
    op: Ops, x: Term, scale: Term, bias: Term, *, epsilon: float = 1e-5
) -> Any:
    """GroupNormalization with a group for each channel. 16-bit types are worked on in float32.

    >>> op.InstanceNormalization([[[1.0, 5.0], [8.0, 6.0]]], [1.0, 10.0], [0.0, 0.5], epsilon=0.0)
    float32[1, 2, 2] [[[-1.0, 1.0], [10.5, -9.5]]]
    """
    return _in_groups(op, at_least_float32(x), scale, bias, x.shape[1], epsilon, shortcut=False)


def _response_shape(x: Tensor, *, size: int, **_: float) -> Shape:
    _channels(x)
    WINDOW.require(size > 0, f"it is {size}")
    return x.shape


@family.composite(
    "LRN",
    (1, 13),
    "T -> T",
    types={"T": typesets.FLOATS_13},
    rules=(HAS_CHANNELS, WINDOW),
    open=(SLIDING_SUM,),
    infer=_response_shape,
)
def local_response_normalization(
    op: Ops, x: Term, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    """x / (`bias` + `alpha` / `size` · Σ x²) ^ `beta`. The sum is over a window of channels around
    the element's own. Channels beyond the ends count as zero.

    Takes:
        size: The number of channels in the window. If it is even, the extra one comes after.
        alpha: The factor for the window's mean square.
        beta: The divisor's exponent.
        bias: What is added to the scaled mean square.

    >>> op.LRN([[3.0, 4.0]], size=2, alpha=2.0, beta=0.5, bias=0.0)
    float32[1, 2] [[0.6, 1.0]]
    """
    count = x.shape[1]
    before, after = min((size - 1) // 2, count), min(size // 2, count)
    squares, width = op.Pad(x * x, [before + 1, after], None, [1]), before + 1 + after

    def channels(padded: Term, first: int) -> Any:
        return op.Slice(padded, [first], [first + count], [1])

    if op.choose.either(SLIDING_SUM, False, True):
        running = op.CumSum(squares, 1)
        total = channels(running, width) - channels(running, 0)
    else:
        total = op.Sum(*(channels(squares, 1 + offset) for offset in range(width)))
    return x / op.Pow(bias + alpha / size * total, op.constant(beta, x.dtype))
