"""Operators that draw at random. Only their distributions are specified.

Each node draws anew every time that it runs, and two nodes draw alike only if both have the same
`seed` attribute.

Takes:
    shape: The result's shape.
    dtype: The result's dtype.
    seed: Makes the draws repeatable. Without it, the node draws independently of all others.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT, Allowance, between
from refgraph.semantics.choices import RANDOM, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints
from refgraph.semantics.typesets import FLOATS_22

family = Family("Random draws")

SIZES = Rule("No size is negative.")
SPREAD = Rule("`scale` is not negative.")
INTERVAL = Rule("`low` and `high` are finite, and `low` is not above `high`.")
CLASSES = Rule("`logits` has rank 2 and at least one class.")
RATIO = Rule("In training, `ratio` is in [0, 1).")

NO_DISTRIBUTION = Unspecified(
    "A draw is undefined where its input describes no distribution. Canonically a probability is"
    " clipped to [0, 1] with NaN as 0, and a row of logits with no finite maximum gives class 0.",
    undefined=True,
)
IDLE_MASK = Unspecified(
    "Before opset 12, the mask of a Dropout that drops nothing is not specified. Canonically it is"
    " all ones. It may be all zeros.",
    answers=("all ones", "all zeros"),
)

_ANYTHING = typesets.growing(typesets.CLASSIC, {22: typesets.BFLOAT16})


def _bounded(bounds: Callable[..., tuple[float, float]]) -> Allowance:
    return replace(EXACT, bounds=bounds)


def _like(x: Tensor, *, dtype: DType | None, **_: Any) -> Tensor:
    return Tensor(x.dtype if dtype is None else dtype, x.shape)


def _drawn(shape: Ints, dtype: DType) -> Tensor:
    SIZES.require(min(shape, default=0) >= 0, f"the shape is {list(shape)}")
    return Tensor(dtype, shape)


def _check_scale(scale: float) -> None:
    SPREAD.require(scale >= 0, f"it is {scale:g}")


def _normal(*, shape: Ints, dtype: DType, scale: float, **_: Any) -> Tensor:
    _check_scale(scale)
    return _drawn(shape, dtype)


def _normal_like(x: Tensor, *, dtype: DType | None, scale: float, **_: Any) -> Tensor:
    _check_scale(scale)
    return _like(x, dtype=dtype)


@family.primitive(
    "RandomNormal",
    (1, 22),
    "-> T",
    types={"T": FLOATS_22},
    rules=(SIZES, SPREAD),
    open=(RANDOM,),
    infer=_normal,
    # A normal draw is this far out with a chance of 1e-23.
    allowance=_bounded(lambda *, mean, scale, **_: (mean - 10 * scale, mean + 10 * scale)),
)
def random_normal(
    *,
    shape: Ints,
    dtype: DType = dtypes.FLOAT32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    choose: Choices,
) -> Array:
    """A tensor of independent draws from a normal distribution.

    Takes:
        mean: The distribution's mean.
        scale: Its standard deviation.
    Gives:
        shape

    >>> op.RandomNormal(shape=[2], mean=3.0, scale=0.0)
    float32[2] [3.0, 3.0]
    """
    return mean + scale * choose.generator(seed).standard_normal(shape)


@family.composite(
    "RandomNormalLike",
    (1, 22),
    "S -> T",
    types={"S": _ANYTHING, "T": FLOATS_22},
    rules=(SPREAD,),
    open=(RANDOM,),
    infer=_normal_like,
)
def random_normal_like(
    op: Ops,
    x: Term,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Any:
    """RandomNormal with the shape of `x`.

    Takes:
        x: A tensor of which only the shape and the dtype matter.
        dtype: The result's dtype. By default it is that of `x`.
        ...: As for RandomNormal.
    Gives:
        x.shape

    >>> op.RandomNormalLike([7, 8], dtype=float16, mean=3.0, scale=0.0)
    float16[2] [3.0, 3.0]
    """
    dtype = x.dtype if dtype is None else dtype
    return op.RandomNormal(shape=x.shape, dtype=dtype, mean=mean, scale=scale, seed=seed)


def _check_interval(low: float, high: float) -> None:
    INTERVAL.require(-math.inf < low <= high < math.inf, f"they are {low:g} and {high:g}")


def _uniform(*, shape: Ints, dtype: DType, low: float, high: float, **_: Any) -> Tensor:
    _check_interval(low, high)
    return _drawn(shape, dtype)


def _uniform_like(x: Tensor, *, dtype: DType | None, low: float, high: float, **_: Any) -> Tensor:
    _check_interval(low, high)
    return _like(x, dtype=dtype)


@family.primitive(
    "RandomUniform",
    (1, 22),
    "-> T",
    types={"T": FLOATS_22},
    rules=(SIZES, INTERVAL),
    open=(RANDOM,),
    infer=_uniform,
    allowance=_bounded(lambda *, low, high, **_: (low, high)),
)
def random_uniform(
    *,
    shape: Ints,
    dtype: DType = dtypes.FLOAT32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    choose: Choices,
) -> Array:
    """A tensor of independent draws, uniform from `low` to `high`. Canonically a draw is below
    `high` even after rounding, provided that `dtype` has a value between the two.

    Takes:
        low: The lower end of the range.
        high: The upper end of the range.
    Gives:
        shape

    >>> op.Floor(op.RandomUniform(shape=[3], low=4.0, high=5.0))
    float32[3] [4.0, 4.0, 4.0]
    """
    least, top = dtypes.round_to(np.array([low, high]), dtype)
    greatest = np.nextafter(top, least) if float(top) >= high else top
    draws = choose.generator(seed).uniform(low, high, shape)
    return np.asarray(np.minimum(draws, float(greatest)))


@family.composite(
    "RandomUniformLike",
    (1, 22),
    "S -> T",
    types={"S": _ANYTHING, "T": FLOATS_22},
    rules=(INTERVAL,),
    open=(RANDOM,),
    infer=_uniform_like,
)
def random_uniform_like(
    op: Ops,
    x: Term,
    *,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Any:
    """RandomUniform with the shape of `x`.

    Takes:
        x: A tensor of which only the shape and the dtype matter.
        dtype: The result's dtype. By default it is that of `x`.
        ...: As for RandomUniform.
    Gives:
        x.shape

    >>> op.Floor(op.RandomUniformLike([7.0, 8.0], low=4.0, high=5.0))
    float32[2] [4.0, 4.0]
    """
    dtype = x.dtype if dtype is None else dtype
    return op.RandomUniform(shape=x.shape, dtype=dtype, low=low, high=high, seed=seed)


@family.primitive(
    "Bernoulli",
    (15, 22),
    "P -> T",
    types={"P": FLOATS_22, "T": typesets.FLOATS | typesets.INTS | typesets.BOOL},
    open=(RANDOM, NO_DISTRIBUTION),
    infer=_like,
    allowance=_bounded(between(0, 1)),
)
def bernoulli(
    p: Array, *, dtype: DType | None = None, seed: float | None = None, choose: Choices
) -> Array:
    """1 with the probability `p` and otherwise 0, independently for each element.

    Takes:
        p: The probability of a 1.
        dtype: The result's dtype. By default it is that of `p`.
    Gives:
        p.shape

    >>> op.Bernoulli([0.0, 1.0], dtype=int32)
    int32[2] [0, 1]
    """
    ones = np.asarray(choose.generator(seed).random(p.shape) < p)
    return choose.undefined(NO_DISTRIBUTION, ones, where=~((p >= 0) & (p <= 1)))


def _sampled(logits: Tensor, *, dtype: DType, sample_size: int, **_: Any) -> Tensor:
    batch, classes = shapes.with_rank(CLASSES, logits, 2)
    CLASSES.require(not dims.equal(classes, 0), f"found {logits}")
    SIZES.require(sample_size >= 0, f"`sample_size` is {sample_size}")
    return Tensor(dtype, (batch, sample_size))


@family.primitive(
    "Multinomial",
    (7, 22),
    "T -> I",
    types={"T": FLOATS_22, "I": typesets.INDEX},
    rules=(CLASSES, SIZES),
    open=(RANDOM, NO_DISTRIBUTION),
    infer=_sampled,
    allowance=_bounded(lambda logits, **_: (0, logits.shape[1] - 1)),
)
def multinomial(
    logits: Array,
    *,
    dtype: DType = dtypes.INT32,
    sample_size: int = 1,
    seed: float | None = None,
    choose: Choices,
) -> Array:
    """Draws classes independently. A class's chance is in proportion to the exponential of its
    logit, so a class at -inf is never drawn.

    Takes:
        logits [N, classes]: A row of logits for each distribution.
        sample_size: How many classes to draw for each row.
    Gives:
        [N, sample_size]: The indices of the classes that were drawn.

    >>> op.Multinomial([[-inf, 0.0], [5.0, -inf]], sample_size=3)
    int32[2, 3] [[1, 1, 1], [0, 0, 0]]
    """
    top = logits.max(axis=1, keepdims=True)
    valid = np.isfinite(top)
    totals = np.cumsum(np.where(valid, np.exp(logits - top), 1), axis=1)
    draws = choose.generator(seed).random((len(logits), sample_size)) * totals[:, -1:]
    classes = np.zeros(draws.shape, np.int64)
    for row in np.flatnonzero(valid):
        classes[row] = np.searchsorted(totals[row], draws[row], side="right")
    return choose.undefined(NO_DISTRIBUTION, classes, where=~valid)


def _dropped(
    data: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, **_: Any
) -> list[Shape]:
    share: Any = UNKNOWN if ratio is None else shapes.single(ratio)
    training = False if training_mode is None else shapes.single(training_mode)
    if training and UNKNOWN not in (share, training):
        RATIO.require(0 <= share < 1, f"it is {share}")
    return [data.shape, data.shape]


def _share(ratio: Array | None, training_mode: Array | None) -> float:
    """The chance that an element is dropped."""
    if training_mode is None or not training_mode.item():
        return 0.0
    return 0.5 if ratio is None else float(ratio.item())


def _scaling_error(
    result: Array,
    _: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    **__: Any,
) -> Array:
    return np.asarray(np.abs(result) * (2 if _share(ratio, training_mode) else 0))


@family.primitive(
    "Dropout",
    (12, 13, 22),
    "T, R, setting(bool) -> T, bool?",
    types={
        "T": typesets.growing(typesets.IEEE, {13: typesets.BFLOAT16, 22: typesets.FLOAT8}),
        "R": typesets.growing(typesets.IEEE, {22: typesets.BFLOAT16 | typesets.FLOAT8}),
    },
    rules=(shapes.SINGLE, RATIO),
    open=(RANDOM,),
    infer=_dropped,
    allowance=Allowance("2 |result| in training, and otherwise none.", _scaling_error),
    moves=True,
    upgrade=upgrades.dropout,
)
def dropout(
    data: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
    choose: Choices,
) -> list[Array]:
    """In training, drops each element with the chance `ratio`, and scales up the others. Outside
    training, or if `ratio` is 0, nothing is drawn and every element is kept as it is.

    Takes:
        data: The elements.
        ratio: The chance that an element is dropped, a single value. By default it is 0.5.
        training_mode: Whether this is training, a single value. By default it is false.
    Gives:
        data.shape: In training, `data * mask / (1 - ratio)`.
        data.shape: The mask, which is true where an element is kept.

    >>> op.Dropout([1.0, 2.0], 0.75)
    [float32[2] [1.0, 2.0], bool[2] [True, True]]
    >>> y, mask = op.Dropout([1.0, 2.0], 0.75, True)
    >>> op.Equal(y, op.Where(mask, [4.0, 8.0], 0.0))
    bool[2] [True, True]
    """
    share = _share(ratio, training_mode)
    if not share:
        return [data, np.ones(data.shape, bool)]
    mask = choose.generator(seed).random(data.shape) >= share
    return [data * mask / (1 - share), mask]


@family.composite("Dropout", (10,), "T -> T, bool?", open=(IDLE_MASK,))
def dropout_10(op: Ops, data: Term, *, ratio: float = 0.5, results: int) -> list[Term]:
    """There is no way to ask for training, so `ratio` has no effect and nothing is dropped.

    >>> op.Dropout([1.0, 2.0], ratio=0.75)
    [float32[2] [1.0, 2.0], bool[2] [True, True]]
    """
    if results == 1:
        return [data]
    _, mask = op.Dropout(data)
    return [data, op.And(mask, op.choose.either(IDLE_MASK, True, False))]


@family.composite("Dropout", (7,), "T -> T, T?", open=(IDLE_MASK,))
def dropout_7(op: Ops, data: Term, *, ratio: float = 0.5, results: int) -> list[Term]:
    """Like version 10, but the mask has the dtype of `data`.

    >>> op.Dropout([1.0, 2.0])
    [float32[2] [1.0, 2.0], float32[2] [1.0, 1.0]]
    """
    if results == 1:
        return [data]
    _, mask = dropout_10(op, data, results=results)
    return [data, op.Where(mask, op.constant(1, data.dtype), 0)]
