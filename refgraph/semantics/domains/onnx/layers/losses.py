"""Losses for classification."""

from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Losses")

SHAPES = Rule("The inputs have the shapes [N, C, ...], [N, ...] and [C], and C is not 0.")
KNOWN_CLASS = Rule("Each target is in [0, C - 1], or is `ignore_index`.")
REDUCTION = Rule("`reduction` is none, sum or mean.")

_RULES = (SHAPES, KNOWN_CLASS, REDUCTION)


def _loss_shape(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int | None,
    reduction: str,
) -> Shape:
    REDUCTION.require(reduction in ("none", "sum", "mean"), f"it is {reduction!r}")
    samples, classes = target.shape, x.shape[1] if x.shape and x.shape[1:] else UNKNOWN
    if x.shape is not None:
        SHAPES.require(len(x.shape) >= 2 and classes != 0, f"found {x}")
        samples = shapes.fitted(SHAPES, "target", target, shapes.replaced(x.shape, 1))
    (classes,) = shapes.fitted(SHAPES, "weight", weight, (classes,))
    if target.data is not None:
        shapes.check_range(KNOWN_CLASS, target.data[target.data != ignore_index], classes - 1)
    return samples if reduction == "none" else ()


@family.composite(
    "NegativeLogLikelihoodLoss",
    (12, 13, 22),
    "T, I, T -> T",
    types={"T": typesets.FLOATS_22, "I": typesets.INDEX},
    rules=_RULES,
    infer=_loss_shape,
)
def negative_log_likelihood_loss(
    op: Ops,
    x: Term,
    target: Term,
    weight: Term | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Any:
    """A sample's loss is minus the logarithm of its true class's probability, times that class's
    weight.

    Takes:
        x [N, C, *sizes]: The logarithms of the probabilities of C classes.
        target [N, *sizes]: The true class of each sample.
        weight [C]: The weight of each class. By default it is 1.
        ignore_index: A sample with this target has no loss and no weight.
        reduction: none gives each loss, and sum their sum. mean divides that sum by the sum of the
            samples' weights.
    Gives:
        target.shape if reduction == "none" else []

    >>> op.NegativeLogLikelihoodLoss([[-1.0, -2.0], [-6.0, -9.0]], [1, 0], [1.0, 3.0])
    float32[] 3.0
    """
    target = op.Cast(target, to=dtypes.INT64)
    ignored = op.constant(False) if ignore_index is None else op.Equal(target, ignore_index)
    classes = op.Where(ignored, 0, target)
    logs = op.Squeeze(op.GatherElements(x, op.Unsqueeze(classes, [1]), axis=1), [1])
    weights = op.Gather(weight or op.constant([1] * x.shape[1], x.dtype), classes)
    losses = op.Where(ignored, 0, -logs * weights)
    if reduction == "none":
        return losses
    total = op.ReduceSum(losses, keepdims=0)
    if reduction == "sum":
        return total
    return total / op.ReduceSum(op.Where(ignored, 0, weights), keepdims=0)


def _cross_entropy_types(scores: Tensor, *others: Tensor, **attributes: Any) -> list[Shape]:
    return [_loss_shape(scores, *others, **attributes), scores.shape]


@family.composite(
    "SoftmaxCrossEntropyLoss",
    (12, 13),
    "T, I, T -> T, T?",
    types={"T": typesets.FLOATS_13, "I": typesets.INDEX},
    rules=_RULES,
    infer=_cross_entropy_types,
)
def softmax_cross_entropy_loss(
    op: Ops,
    scores: Term,
    target: Term,
    weight: Term | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Term]:
    """NegativeLogLikelihoodLoss of the LogSoftmax of `scores` along axis 1.

    Takes:
        scores [N, C, *sizes]: The logits of C classes.
        ...: As for NegativeLogLikelihoodLoss.
    Gives:
        target.shape if reduction == "none" else []: The loss.
        scores.shape: The LogSoftmax.

    >>> op.SoftmaxCrossEntropyLoss([[7.0, 7.0]], [1])
    [float32[] 0.693147, float32[1, 2] [[-0.693147, -0.693147]]]
    """
    logs = op.LogSoftmax(scores, axis=1)
    loss = op.NegativeLogLikelihoodLoss(
        logs, target, weight, ignore_index=ignore_index, reduction=reduction
    )
    return [loss, logs]
