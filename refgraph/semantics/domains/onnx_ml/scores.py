"""The end that all models share: transforming scores, and picking a class."""

from typing import Any

import numpy as np
import scipy  # which loads `special` only if it is used

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml.common import NAME
from refgraph.semantics.operator import Family

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")

FIRST_SCORE = Unspecified(
    "Where a model of two classes computes only the score s of the second, s is no probability and"
    " nothing transforms it, the first class canonically gets -s. It may get 1 - s.",
    answers=("the first class gets -s", "the first class gets 1 - s"),
)


def _probit_error(y: Array, _: Array) -> Array:
    """Runtimes use a closed form that is good to three digits, on 2p - 1."""
    return np.asarray(2**13 * np.abs(y) + 2**11 + np.exp(np.minimum(y * y, 200) / 2))


steps = Family("Steps", NAME)
"""Primitives that only expansions use. No node names them."""


@steps.primitive(
    "Probit",
    (1,),
    "T -> T",
    types={"T": typesets.IEEE},
    infer=shapes.same_shape,
    allowance=Allowance("Three digits.", _probit_error, widens=True),
)
def _probit(p: Array) -> Any:
    return scipy.special.ndtri(p)


_PROBIT = steps.operators[-1]


def transformed(op: Ops, scores: Term, transform: str) -> Any:
    match transform:
        case "SOFTMAX":
            return op.Softmax(scores)
        case "LOGISTIC":
            return op.Sigmoid(scores)
        case "SOFTMAX_ZERO":
            return op.Softmax(op.Where(op.Equal(scores, 0), -np.inf, scores))
        case "PROBIT":
            return op.use(_PROBIT, 1, scores.computed_as(dtypes.FLOAT32)).computed_as(scores.dtype)
    return scores


def top_class(op: Ops, scores: Term, labels: Array) -> Any:
    return op.Gather(labels, op.ArgMax(scores, axis=1, keepdims=0))


def second_class_if(op: Ops, wins: Term, labels: Array) -> Any:
    """`wins` is a column of truths."""
    return op.Gather(labels, op.Cast(op.Squeeze(wins, [1]), to=dtypes.INT64))


def classified(op: Ops, scores: Term, labels: Array, transform: str) -> list[Term]:
    return [top_class(op, scores, labels), transformed(op, scores, transform)]


def classified_by_one(
    op: Ops, score: Term, labels: Array, transform: str, *, is_probability: bool = False
) -> list[Term]:
    """For two classes, from a column of the second one's scores."""
    is_probability = transform == "PROBIT" or (is_probability and transform == "NONE")
    complement = is_probability or (
        transform == "NONE" and op.choose.either(FIRST_SCORE, False, True)
    )
    both = op.Concat(1 - score if complement else -score, score, axis=1)
    label = second_class_if(op, score > (0.5 if is_probability else 0), labels)
    return [label, transformed(op, both, transform)]


def drawn_transform(s: Any) -> str:
    """For a recipe. PROBIT is rare, since it is NaN for most scores."""
    return str(s.choice([*TRANSFORMS[:-1] * 2, "NONE", "PROBIT"]))
