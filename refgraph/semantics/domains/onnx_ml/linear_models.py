"""Linear classifiers and regressors."""

from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common, scores
from refgraph.semantics.operator import Family
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Linear models", common.NAME)

_RULES = (common.ROWS, common.WIDTH, common.LENGTHS, common.KNOWN_CHOICE)


def check_weights(x: Tensor, coefficients: Floats | None, count: int) -> Dim:
    """Requires `count` rows of coefficients that fit `x`, and gives the number of examples."""
    size = len(coefficients or ())
    found = f"{size} coefficients do not make {count} rows"
    common.LENGTHS.require(count > 0 and size and not size % count, found)
    return common.rows_and_width(x, size // count)[0]


def linear(op: Ops, x: Term, coefficients: Floats | None, intercepts: Floats | None) -> Any:
    rows = common.as_float_rows(op, x)
    weights = np.array(coefficients, np.float32).reshape(-1, rows.shape[1])
    return op.Gemm(rows, weights, intercepts or None, transB=1)


def _cost(shapes: list[Dims], _: Dims, *, coefficients: Floats | None, **__: Any) -> Dim:
    return 2 * dims.product(shapes[0][:-1]) * len(coefficients or ())


def _regressed(
    x: Tensor,
    *,
    coefficients: Floats | None,
    intercepts: Floats | None,
    targets: int,
    post_transform: str,
) -> Shape:
    common.check_choice("post_transform", post_transform, scores.TRANSFORMS)
    common.check_length("intercepts", intercepts, targets, 0)
    return check_weights(x, coefficients, targets), targets


@family.composite(
    "LinearRegressor",
    (1,),
    "T -> float32",
    types={"T": common.NUMBERS},
    rules=_RULES,
    infer=_regressed,
    cost=_cost,
    learnt=("coefficients", "intercepts"),
)
def linear_regressor(
    op: Ops,
    x: Term,
    *,
    coefficients: Floats | None = None,
    intercepts: Floats | None = None,
    targets: int = 1,
    post_transform: str = "NONE",
) -> Any:
    """A row of scores for each example. A score is the dot product of the features with a row of
    weights, plus an intercept.

    Here and in every other model, `post_transform` is applied last, to each row of scores:

    - NONE leaves them.
    - SOFTMAX is Softmax, and LOGISTIC is Sigmoid.
    - SOFTMAX_ZERO is a Softmax in which a score of zero stays zero and adds nothing to the sum.
    - PROBIT is the inverse of the standard normal distribution function. Runtimes approximate it,
      so its allowance is that of three digits in float32: 8192 |y| + 2048 + exp(y² / 2).

    Takes:
        coefficients: A row of weights for each target, one row after another.
        intercepts: The intercept of each target. By default it is 0.
        targets: The number of scores for an example.
        post_transform: One of the transforms above.
    Gives:
        [examples, targets]

    >>> op.LinearRegressor([[1.0, 2.0]], coefficients=[3.0, 0.5], intercepts=[10.0])
    float32[1, 1] [[14.0]]
    >>> op.LinearRegressor([1.0], coefficients=[0, 2, 2], targets=3, post_transform="SOFTMAX_ZERO")
    float32[1, 3] [[0.0, 0.5, 0.5]]
    >>> op.LinearRegressor([1.0], coefficients=[0.25, 0.975], targets=2, post_transform="PROBIT")
    float32[1, 2] [[-0.67449, 1.95996]]
    """
    return scores.transformed(op, linear(op, x, coefficients, intercepts), post_transform)


def labels_of(given: dict[str, Any]) -> Array:
    return common.one_of(given, "classlabels_ints", "classlabels_strings")


def _classified(
    x: Tensor, *, coefficients: Floats, intercepts: Floats | None, **given: Any
) -> list[Any]:
    common.check_choice("post_transform", given["post_transform"], scores.TRANSFORMS)
    classes = len(labels := labels_of(given))
    width = common.rows_and_width(x)[1]
    is_lone = len(intercepts) == 1 if intercepts else width == len(coefficients)
    count = 1 if classes == 2 and is_lone else classes
    common.check_length("intercepts", intercepts, count, 0)
    rows = check_weights(x, coefficients, count)
    return [Tensor(labels.dtype, (rows,)), Tensor(dtypes.FLOAT32, (rows, classes))]


@family.composite(
    "LinearClassifier",
    (1,),
    "T -> L, float32",
    types={"T": common.NUMBERS, "L": common.LABELS},
    rules=(*_RULES, common.ONE_FORM),
    open=(scores.FIRST_SCORE,),
    infer=_classified,
    cost=_cost,
    learnt=("coefficients", "intercepts", "classlabels_strings"),
)
def linear_classifier(
    op: Ops,
    x: Term,
    *,
    coefficients: Floats,
    intercepts: Floats | None = None,
    classlabels_ints: Ints | None = None,
    classlabels_strings: Strings | None = None,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Term]:
    """Classifies each example. The scores are those of LinearRegressor, with a target for each
    class. The first class with the greatest score before the transform wins.

    Two classes may share one row of weights, which gives the score s of the second. That class wins
    if s is above 0, and the scores before the transform are -s and s. With PROBIT, s is a
    probability: the second class wins above 1/2, and the scores are 1 - s and s.

    Takes:
        coefficients: A row of weights for each class, one row after another.
        intercepts: The intercept of each row. By default it is 0.
        multi_class: A note on how the model was trained, which changes nothing.
    Gives:
        [examples]: The label of the class that wins.
        [examples, classes]: The scores.

    >>> labels = {"classlabels_strings": ["no", "yes"], "intercepts": [0.0, 1.0]}
    >>> op.LinearClassifier([[1.0], [-3.0]], coefficients=[-1.0, 1.0], **labels)
    [string[2] ['yes', 'no'], float32[2, 2] [[-1.0, 2.0], [3.0, -2.0]]]
    >>> one_row = {"coefficients": [2.0], "intercepts": [-1.0], "classlabels_ints": [4, 7]}
    >>> op.LinearClassifier([[1.0]], post_transform="LOGISTIC", **one_row)
    [int64[1] [7], float32[1, 2] [[0.268941, 0.731059]]]
    """
    labels, found = labels_of(locals()), linear(op, x, coefficients, intercepts)
    classify = scores.classified if found.shape[1] == len(labels) else scores.classified_by_one
    return classify(op, found, labels, post_transform)


@family.recipe("LinearRegressor", "LinearClassifier")
def _weights(s: Any) -> None:
    x, classifies = s.data((2, 2, 1), empty=False), s.has("multi_class")
    count = s.integer(1, 4)
    weights = np.reshape(common.drawn_floats(s, count * (x.shape[-1] + 1)), (count, -1))
    if count > 2 and s.wants("post_transform", 0.1):
        weights[-1] = 0  # only a score of zero tells the two kinds of softmax apart
    s.emit(
        x,
        results=1 + classifies,
        coefficients=weights[:, 1:].ravel().tolist(),
        intercepts=weights[:, 0].tolist() if classifies or s.chance(0.7) else None,
        targets=count,
        post_transform=scores.drawn_transform(s),
        **common.drawn_labels(s, max(count, 2)),
    )
