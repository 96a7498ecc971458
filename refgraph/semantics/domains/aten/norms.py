"""Normalisations. Those of 16-bit floats are computed in float32.

Takes:
    weight: The factors, which apply after normalising. By default they are 1.
    bias: What is added last. By default it is 0.
    running_mean, running_var: The running mean and variance of each channel, which is axis 1.
    normalized_shape: The sizes of the last axes of `x`, which the statistics are taken over.
    momentum: The share by which training moves a running statistic, where one is updated.
    eps: What is added under the root, to keep the divisor from 0.
"""

import math
from functools import partial
from typing import Any

import ml_dtypes

from refgraph.ir import dims
from refgraph.ir.dtypes import FLOAT32, DType
from refgraph.semantics import shapes
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import along, reshaped
from refgraph.semantics.domains.aten.overloads import Overloads, Size, Sizes
from refgraph.semantics.domains.aten.promotion import converted, count, is_16_bit, opmath
from refgraph.semantics.domains.aten.reductions import LOST_INFINITY, average, perhaps_nan
from refgraph.semantics.domains.onnx.sums.partials import PARTIAL_SUM
from refgraph.semantics.rules import Rule

family = Overloads("ATen: normalisation")

LAST_AXES = Rule("`normalized_shape` is not empty, and the shape of `x` ends with it.")
CHANNELS = Rule("`x` has a batch axis and a channel axis.")
GROUPS = Rule("`group` divides the number of channels.")
TRAINING = Rule("Without running statistics, `training` is set.")

ONE_PASS = Unspecified(
    "The variance may be computed as E[x²] - E[x]², with the error that this brings, as the CPU's"
    " kernel does when channels come last. Canonically it comes from the distances to the mean."
)

_norm = partial(family.overload, open=(PARTIAL_SUM, LOST_INFINITY))


def _last_axes(x: Term, normalized_shape: Sizes) -> list[int]:
    first = max(x.rank - len(normalized_shape), 0)
    LAST_AXES.require(normalized_shape, "it is empty")
    shapes.merge_shapes(LAST_AXES, "the shapes", x.shape[first:], normalized_shape)
    return list(range(first, x.rank))


def _moments(op: Ops, x: Term, axes: list[int]) -> tuple[Term, Term, Term]:
    """The distances from the mean, the mean and the variance."""
    mean = average(op, x, axes)
    centred = x - mean
    return centred, perhaps_nan(op, mean), average(op, centred * centred, axes)


def _affine(op: Ops, y: Term, weight: Term | None, bias: Term | None) -> Term:
    y = y if weight is None else y * converted(op, weight, y.dtype)
    return perhaps_nan(op, y if bias is None else y + converted(op, bias, y.dtype))


def _statistic(value: Term, x: Term, *parameters: Term | None) -> Term:
    """In the dtype that the CPU's kernels give it."""
    return value.computed_as(next(one for one in (*parameters, x) if one is not None).dtype)


def _by_channel(op: Ops, x: Term, *vectors: Term | None) -> list[Any]:
    CHANNELS.require(x.rank >= 2, f"found {x.value}")
    return [one and along(op, one, 1, x.rank) for one in vectors]


@_norm("native_layer_norm", "F, G, G -> F, H?, H?", rules=(LAST_AXES,))
def layer_norm(
    op: Ops,
    x: Term,
    weight: Term | None = None,
    bias: Term | None = None,
    *,
    normalized_shape: Sizes,
    eps: float,
) -> Any:
    """(`x` - mean) / √(variance + `eps`) over the last axes, times `weight`, plus `bias`. The two
    statistics have the dtype of `weight` or `bias`, or else of `x`, as on a CPU.

    Gives:
        x.shape
        statistics: The mean.
        statistics: 1 / √(variance + `eps`).
    Where:
        statistics = [*x.shape[:-len(normalized_shape)], *(1 for _ in normalized_shape)]

    >>> op.native_layer_norm([1.0, 5.0], normalized_shape=[2], eps=0.0)
    [float32[2] [-1.0, 1.0], float32[1] [3.0], float32[1] [0.5]]
    """
    centred, mean, variance = _moments(op, opmath(x), _last_axes(x, normalized_shape))
    inverse = 1 / op.Sqrt(variance + eps)
    y = _affine(op, centred * inverse, weight, bias).computed_as(x.dtype)
    return y, *(_statistic(one, x, weight, bias) for one in (mean, inverse))


@_norm("rms_norm", "F, G -> F", rules=(LAST_AXES,))
def rms_norm(
    op: Ops,
    x: Term,
    weight: Term | None = None,
    *,
    normalized_shape: Sizes,
    eps: float | None = None,
) -> Any:
    """`x` / √(mean of squares + `eps`) over the last axes, times `weight`.

    Takes:
        eps: What is added under the root. By default it is the distance from 1 to the next number,
            in the dtype of the computation.

    >>> op.rms_norm([3.0, -3.0], normalized_shape=[2], eps=16.0)
    float32[2] [0.6, -0.6]
    """
    wide = opmath(x)
    eps = float(ml_dtypes.finfo(wide.dtype).eps) if eps is None else eps
    y = wide / op.Sqrt(average(op, wide * wide, _last_axes(x, normalized_shape)) + eps)
    return _affine(op, y, weight, None).computed_as(x.dtype)


@_norm(
    "native_group_norm",
    "F, G, G -> F, H?, H?",
    rules=(CHANNELS, GROUPS),
    open=(PARTIAL_SUM, LOST_INFINITY, ONE_PASS),
)
def group_norm(
    op: Ops,
    x: Term,
    weight: Term | None = None,
    bias: Term | None = None,
    *,
    N: Size,
    C: Size,
    HxW: Size,
    group: int,
    eps: float,
) -> Any:
    """As `native_layer_norm`, over each group of channels in each item of the batch. `weight` and
    `bias` have an entry for each channel.

    Takes:
        N, C, HxW: They repeat the sizes of `x`: the batch, the channels, and the product of the
            rest.
        group: How many equal groups of adjacent channels there are.
    Gives:
        x.shape
        [N, group]: The mean.
        [N, group]: 1 / √(variance + `eps`).

    >>> op.native_group_norm([[1.0, 5.0]], N=1, C=2, HxW=1, group=1, eps=0.0)
    [float32[1, 2] [[-1.0, 1.0]], float32[1, 1] [[3.0]], float32[1, 1] [[0.5]]]
    """
    factors = _by_channel(op, x, weight, bias)
    batch, channels, *others = x.shape
    GROUPS.require(group > 0 and not dims.differ(channels % group, 0), f"{group} for {x.value}")
    rows = reshaped(op, opmath(x), [batch, group, channels // group * math.prod(others)])
    centred, mean, variance = _moments(op, rows, [2])
    if op.choose.either(ONE_PASS, False, True):
        variance = op.Relu(average(op, rows * rows, [2]) - mean * mean)
    inverse = 1 / op.Sqrt(variance + eps)
    y = _affine(op, reshaped(op, centred * inverse, x.shape), *factors).computed_as(x.dtype)
    return y, *(_statistic(op.Squeeze(one, [2]), x, weight, bias) for one in (mean, inverse))


@_norm(
    "_native_batch_norm_legit_no_training",
    "F, G?, G?, G, G -> F",
    rules=(CHANNELS,),
    open=(LOST_INFINITY,),
)
def batch_norm_inferring(
    op: Ops,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    running_mean: Term,
    running_var: Term,
    *,
    momentum: float,
    eps: float,
) -> Any:
    """(`x` - `running_mean`) / √(`running_var` + `eps`), times `weight`, plus `bias`. Those four
    have an entry for each channel, which is axis 1. PyTorch's two further results depend on the
    device, and are not defined.

    >>> op._native_batch_norm_legit_no_training([[7.0]], None, None, [1.0], [4.0],
    ...                                         momentum=0.1, eps=0.0)
    float32[1, 1] [[3.0]]
    """
    gain, shift, mean, variance = _by_channel(op, x, weight, bias, running_mean, running_var)
    wide = opmath(x)
    inverse = 1 / op.Sqrt(converted(op, variance, wide.dtype) + eps)
    scaled = (wide - converted(op, mean, wide.dtype)) * (
        inverse if gain is None else inverse * converted(op, gain, wide.dtype)
    )
    return _affine(op, scaled, None, shift).computed_as(x.dtype)


def _batch_norm(
    op: Ops, x: Term, weight: Term | None, bias: Term | None, eps: float, stored: DType
) -> tuple[Term, list[Term]]:
    """The result; and each channel's mean, inverse deviation and variance."""
    factors, axes = _by_channel(op, x, weight, bias), [0, *range(2, x.rank)]
    centred, mean, variance = _moments(op, opmath(x), axes)
    inverse = 1 / op.Sqrt(variance + eps)
    if is_16_bit(stored):  # the CPU's kernel reads the statistics back from its results
        mean, inverse = (one.computed_as(stored).computed_as(FLOAT32) for one in (mean, inverse))
        centred = opmath(x) - mean
    y = _affine(op, centred * inverse, *factors).computed_as(x.dtype)
    return y, [op.Squeeze(one, axes) for one in (mean, inverse, variance)]


@_norm("_native_batch_norm_legit.no_stats", "F, G, G -> F, H?, H?", rules=(CHANNELS, TRAINING))
def batch_norm_training(
    op: Ops,
    x: Term,
    weight: Term | None = None,
    bias: Term | None = None,
    *,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """As `native_layer_norm`, for each channel over all other axes.

    Takes:
        training: It has to be set.
    Gives:
        x.shape
        [x.shape[1]]: The mean.
        [x.shape[1]]: 1 / √(variance + `eps`).

    >>> op._native_batch_norm_legit.no_stats([[1.0], [5.0]], training=True, momentum=0.1, eps=0.0)
    [float32[2, 1] [[-1.0], [1.0]], float32[1] [3.0], float32[1] [0.5]]
    """
    TRAINING.require(training, "it is not")
    y, (mean, inverse, _) = _batch_norm(op, x, weight, bias, eps, (weight or bias or x).dtype)
    return y, *(_statistic(one, x, weight, bias) for one in (mean, inverse))


@_norm(
    "_native_batch_norm_legit_functional", "F, G?, G?, G, G -> F, G?, G?, G?, G?", rules=(CHANNELS,)
)
def batch_norm_tracking(
    op: Ops,
    x: Term,
    weight: Term | None,
    bias: Term | None,
    running_mean: Term,
    running_var: Term,
    *,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """`_native_batch_norm_legit.no_stats`, which also updates the running statistics. Each moves by
    the share `momentum` toward the batch's own. For this the batch's variance divides by one less
    than the count.

    An export leaves this in place of `_native_batch_norm_legit`, which overwrites its inputs.

    Takes:
        training: If it is not set, `x` is normalised by the running statistics, and they stay.
    Gives:
        x.shape
        [x.shape[1] if training else 0]: The batch's mean.
        [x.shape[1] if training else 0]: 1 / √(the batch's variance + `eps`).
        running_mean.shape: The new running mean.
        running_var.shape: The new running variance.

    >>> op._native_batch_norm_legit_functional([[1.0], [5.0]], None, None, [1.0], [2.0],
    ...                                        training=True, momentum=0.5, eps=0.0)[3:]
    [float32[1] [2.0], float32[1] [5.0]]
    """
    running = (running_mean, running_var)
    if not training:
        y = batch_norm_inferring(op, x, weight, bias, *running, momentum=momentum, eps=eps)
        nothing = op.Slice(running_mean, [0], [0])
        return y, nothing, nothing, *map(op.Identity, running)
    y, (mean, inverse, variance) = _batch_norm(op, x, weight, bias, eps, running_mean.dtype)
    size = count(op, x.shape[0] * math.prod(x.shape[2:]), mean.dtype)
    news = (mean, variance * size / (size - 1))
    moved = (
        converted(op, old, new.dtype) * (1 - momentum) + new * momentum
        for old, new in zip(running, news, strict=True)
    )
    return y, *(one.computed_as(running_mean.dtype) for one in (mean, inverse, *moved))
