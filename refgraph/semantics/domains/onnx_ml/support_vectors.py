"""Support vector machines, with their parameters laid out as LIBSVM has them.

Takes:
    support_vectors: The support vectors, one after another.
    kernel_type: LINEAR, POLY, RBF or SIGMOID. SVMRegressor gives their formulas.
    kernel_params: The kernel's g, b and d. By default they are 0.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics.allowances import relative
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common, scores
from refgraph.semantics.domains.onnx_ml.linear_models import check_weights, labels_of, linear
from refgraph.semantics.operator import Family
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Support vector machines", common.NAME)

COUPLING = Unspecified(
    "The probabilities of the classes are canonically those at which LIBSVM's iteration stops. They"
    " may be those that it converges to, which differ in the third decimal.",
    answers=("the iteration stops as LIBSVM's does", "the iteration converges"),
)
NAN_DECISION = Unspecified(
    "The probabilities of an example with a NaN among its decisions are undefined. Canonically they"
    " are NaN.",
    undefined=True,
)

_KERNELS = ("LINEAR", "POLY", "RBF", "SIGMOID")
_RULES = (common.ROWS, common.WIDTH, common.LENGTHS, common.KNOWN_CHOICE)
_LEARNT = ("coefficients", "support_vectors", "rho")
_BLOCK = 2**22
"""About how many differences of features are held at a time."""
_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100


def _check(x: Tensor, count: int, given: Mapping[str, Any]) -> Dim:
    """For `count` support vectors. Gives the number of examples."""
    common.check_choice("post_transform", given["post_transform"], scores.TRANSFORMS)
    common.check_choice("kernel_type", given["kernel_type"], _KERNELS)
    common.check_length("kernel_params", given["kernel_params"], 3, 0)
    common.LENGTHS.require(given["rho"], "`rho` is missing")
    if count:
        return check_weights(x, given["support_vectors"], count)
    return common.rows_and_width(x)[0]


def _cost(shapes: list[Dims], _: Dims, **given: Any) -> Dim:
    sizes = (len(given[name] or ()) for name in ("support_vectors", "coefficients"))
    return 2 * dims.product(shapes[0][:-1]) * sum(sizes)


def _kernels(op: Ops, x: Term, support: Floats | None, kind: str, params: Floats | None) -> Any:
    """For each example, the kernel's value with each support vector."""
    rows = common.as_float_rows(op, x)
    vectors = np.array(support, np.float32).reshape(-1, rows.shape[1])
    gamma, offset, degree = params or (0.0, 0.0, 0.0)
    if kind == "RBF":
        step, rows = max(_BLOCK // max(rows.value.size, 1), 1), op.Unsqueeze(rows, [1])
        blocks = (rows - vectors[i : i + step] for i in range(0, len(vectors), step))
        squares = op.Concat(*(op.ReduceSumSquare(x, [2], keepdims=0) for x in blocks), axis=1)
        return op.Exp(-gamma * squares)
    products = op.Gemm(rows, vectors, transB=1)
    if kind == "LINEAR":
        return products
    inner = gamma * products + offset
    return op.Pow(inner, np.float32(degree)) if kind == "POLY" else op.Tanh(inner)


def _regressed(x: Tensor, *, n_supports: int, **given: Any) -> Shape:
    rows = _check(x, n_supports, given)
    if n_supports:
        common.check_length("coefficients", given["coefficients"], n_supports)
    else:
        check_weights(x, given["coefficients"], 1)
    return rows, 1


@family.composite(
    "SVMRegressor",
    (1,),
    "T -> float32",
    types={"T": common.NUMBERS},
    rules=_RULES,
    infer=_regressed,
    cost=_cost,
    learnt=_LEARNT,
)
def svm_regressor(
    op: Ops,
    x: Term,
    *,
    coefficients: Floats | None = None,
    support_vectors: Floats | None = None,
    n_supports: int = 0,
    rho: Floats | None = None,
    kernel_type: str = "LINEAR",
    kernel_params: Floats | None = None,
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Any:
    """One score for each example x: `rho[0]` plus the sum of c K(x, v) over the support vectors v,
    each with its coefficient c. The kernel K is one of these:

    - LINEAR: x · v
    - POLY: (g x · v + b) to the power d
    - RBF: exp(-g |x - v|²)
    - SIGMOID: tanh(g x · v + b)

    Without support vectors there is a coefficient for each feature, and the score is linear.

    Takes:
        coefficients: c for each support vector.
        n_supports: The number of support vectors.
        rho: Its first entry is the intercept.
        one_class: If 1, a score above 0 becomes 1, and any other becomes -1.
    Gives:
        [examples, 1]

    >>> model = {"support_vectors": [1.0, 3.0], "coefficients": [2.0, -1.0], "rho": [0.5]}
    >>> model |= {"n_supports": 2, "kernel_params": [0.25, 0, 0]}
    >>> op.SVMRegressor([[1.0]], kernel_type="RBF", **model)
    float32[1, 1] [[2.13212]]
    """
    assert rho
    if n_supports:
        x = _kernels(op, x, support_vectors, kernel_type, kernel_params)
    score = linear(op, x, coefficients, rho[:1])
    if one_class:
        score = op.Where(score > 0, 1.0, -1.0)
    return scores.transformed(op, score, post_transform)


@scores.steps.primitive(
    "Coupling",
    (1,),
    "float32 -> float32",
    infer=lambda x, *, classes: (x.shape[0], classes),
    allowance=relative(4, 2),
)
def _coupled(wins: Array, *, classes: int, choose: Choices) -> Array:
    """From the probability r[i, j] that i beats j, the p with the sum 1 that has the least sum of
    (r[j, i] p[i] - r[i, j] p[j])². That sum is a quadratic form in p."""
    first, second = np.triu_indices(classes, 1)
    r, known = np.zeros((len(wins), classes, classes)), ~np.isnan(wins).any(1, keepdims=True)
    r[:, first, second] = np.where(known, wins, 0.5)
    r[:, second, first] = 1 - r[:, first, second]
    form = np.eye(classes) * (r * r).sum(1)[:, None] - r * r.swapaxes(1, 2)
    # At the minimum the gradient is the same for all classes, and adding 1 keeps that so.
    limit = np.linalg.solve(form + 1, np.ones((len(wins), classes, 1)))[..., 0]
    answers = _descended(form, choose), limit / limit.sum(1, keepdims=True)
    found = np.where(known, answers[choose.either(COUPLING, 0, 1)], np.nan)
    return choose.undefined(NAN_DECISION, found, np.asarray(~known))


def _descended(form: Array, choose: Choices) -> Array:
    """Levels the gradient one class at a time, until it is nearly level in each row."""
    classes = form.shape[1]
    p, going = np.full(form.shape[:2], 1 / classes), np.ones(len(form), bool)

    def gaps() -> Array:
        gradient = (form @ p[..., None])[..., 0]
        return np.asarray((p * gradient).sum(1, keepdims=True) - gradient)

    for _ in range(_MOST_SWEEPS):
        # The gaps are differences of numbers of up to 1, and have the errors of those.
        going &= choose.rounded(1 + abs(gaps()).max(1), dtypes.FLOAT32, 2) >= 1 + 0.005 / classes
        if not going.any():
            break
        for i in range(classes):
            p[:, i] += np.where(going, gaps()[:, i] / form[:, i, i], 0)
            p /= p.sum(1, keepdims=True)
    return p


_COUPLING = scores.steps.operators[-1]


def _classified(x: Tensor, *, vectors_per_class: Ints | None, **given: Any) -> list[Any]:
    classes = columns = len(labels := labels_of(given))
    pairs, counts = classes * (classes - 1) // 2, vectors_per_class or ()
    common.LENGTHS.require(min(counts, default=0) >= 0, "a class has a negative count of vectors")
    rows = _check(x, sum(counts), given)
    if sum(counts):
        common.check_length("vectors_per_class", counts, classes)
        common.check_length("coefficients", given["coefficients"], (classes - 1) * sum(counts))
        common.check_length("rho", given["rho"], pairs)
        common.check_length("prob_a", given["prob_a"], pairs, 0)
        common.check_length("prob_b", given["prob_b"], len(given["prob_a"] or ()))
        columns = classes if given["prob_a"] else max(pairs, 2)
    else:
        check_weights(x, given["coefficients"], classes)
    return [Tensor(labels.dtype, (rows,)), Tensor(dtypes.FLOAT32, (rows, columns))]


@family.composite(
    "SVMClassifier",
    (1,),
    "T -> L, float32",
    types={"T": common.NUMBERS, "L": common.LABELS},
    rules=(*_RULES, common.ONE_FORM),
    open=(COUPLING, NAN_DECISION),
    infer=_classified,
    cost=_cost,
    learnt=(*_LEARNT, "prob_a", "prob_b", "classlabels_strings"),
)
def svm_classifier(
    op: Ops,
    x: Term,
    *,
    coefficients: Floats | None = None,
    support_vectors: Floats | None = None,
    vectors_per_class: Ints | None = None,
    rho: Floats | None = None,
    kernel_type: str = "LINEAR",
    kernel_params: Floats | None = None,
    prob_a: Floats | None = None,
    prob_b: Floats | None = None,
    classlabels_ints: Ints | None = None,
    classlabels_strings: Strings | None = None,
    post_transform: str = "NONE",
) -> list[Term]:
    """Classifies each example by a vote. Each pair of classes i < j has a *decision* d, which is a
    score as in SVMRegressor. It votes for i if it is above 0, and otherwise for j. The first class
    with the most votes wins. The pairs come in the order (0, 1), (0, 2), ..., (1, 2), ....

    The scores are the decisions, or -d and d if there is only one. With `prob_a` and `prob_b`, they
    are probabilities instead. Then 1 / (1 + exp(a d + b)), kept 1e-7 away from 0 and 1, is the
    probability that i beats j. These are coupled by the second method of Wu, Lin and Weng (2004),
    with an allowance of 4 |result| + 2.

    Without support vectors it is a LinearClassifier in which every intercept is `rho[0]`.

    Takes:
        coefficients: A row for each class but one, with an entry for each support vector. A
            decision takes the vectors of class i with row j - 1, and those of class j with row i.
        vectors_per_class: How many support vectors each class has. They are listed class by class.
        rho: The intercept of each pair's decision.
        prob_a, prob_b: The a and the b of each pair.
    Gives:
        [examples]: The label of the class that wins.
        [examples, classes if prob_a or not support_vectors else max(pairs, 2)]: The scores.
    Where:
        pairs = classes * (classes - 1) // 2

    >>> model = {"support_vectors": [-1.0, 1.0], "vectors_per_class": [1, 1], "rho": [0.5]}
    >>> model |= {"coefficients": [1.0, -1.0], "kernel_params": [0, 0, 0]}
    >>> op.SVMClassifier([[2.0], [0.0]], classlabels_ints=[0, 1], **model)
    [int64[2] [1, 0], float32[2, 2] [[3.5, -3.5], [-0.5, 0.5]]]
    """
    assert rho
    labels, counts = labels_of(locals()), vectors_per_class or ()
    if not sum(counts):
        return scores.classified(op, linear(op, x, coefficients, rho[:1]), labels, post_transform)
    kernels = _kernels(op, x, support_vectors, kernel_type, kernel_params)
    others, (i, j) = len(labels) - 1, np.triu_indices(len(labels), 1)
    weights = np.array(coefficients, np.float32).reshape(others, -1)
    parts = (
        op.Slice(kernels, [start], [end], [1]) @ weights[:, start:end].T
        for start, end in pairwise(accumulate(counts, initial=0))
    )
    sums = op.Concat(*parts, axis=1)
    of_i, of_j = (op.Gather(sums, at, axis=1) for at in (i * others + j - 1, j * others + i))
    decisions = found = of_i + of_j + rho

    winners = op.Where(decisions > 0, i, j)
    nothing = op.Expand(np.int64(0), [kernels.shape[0], len(labels)])
    ones = op.Expand(np.int64(1), winners.shape)
    votes = op.ScatterElements(nothing, winners, ones, axis=1, reduction="add")
    if prob_a:
        wins = op.Sigmoid(-(decisions * prob_a + prob_b))
        wins = op.Clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        found = op.use(_COUPLING, 1, wins, classes=len(labels))
    elif others == 1:
        found = op.Concat(-decisions, decisions, axis=1)
    return [scores.top_class(op, votes, labels), scores.transformed(op, found, post_transform)]


@family.recipe("SVMRegressor", "SVMClassifier")
def _machine(s: Any) -> None:
    x, classifies = s.data((2, 2, 1), empty=False), s.has("prob_a")
    counts = [s.integer(1, 3) for _ in range(s.integer(2, 4) if classifies else 2)]
    pairs = len(counts) * (len(counts) - 1) // 2
    probabilities = {name: common.drawn_floats(s, pairs) for name in ("prob_a", "prob_b")}
    s.emit(
        x,
        results=1 + classifies,
        support_vectors=common.drawn_floats(s, sum(counts) * x.shape[-1]),
        coefficients=common.drawn_floats(s, (len(counts) - 1) * sum(counts)),
        vectors_per_class=counts,
        n_supports=sum(counts),
        rho=common.drawn_floats(s, pairs),
        kernel_type=s.choice(_KERNELS),
        kernel_params=[s.choice([0.25, 0.5]), s.choice([0, 1]), s.integer(1, 4)],
        one_class=int(s.chance(0.2)),
        post_transform=scores.drawn_transform(s) if s.chance(0.3) else "NONE",
        **(probabilities if s.chance(0.4) else {}),
        **common.drawn_labels(s, len(counts)),
    )
