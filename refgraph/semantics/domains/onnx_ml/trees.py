"""Ensembles of decision trees.

Takes:
    nodes_featureids: The feature that each node tests.
    nodes_missing_value_tracks_true: What each node's test gives for a NaN, in every mode. By
        default it is false.
    nodes_hitrates, nodes_hitrates_as_tensor: How often each node is reached. It changes nothing.
    nodes_treeids: The id of each node's tree.
    nodes_nodeids: Each node's id within its tree.
    nodes_modes: Each node's test: BRANCH_ and then LEQ, LT, GTE, GT, EQ or NEQ. A leaf has LEAF.
    nodes_values, nodes_values_as_tensor: The split that each node compares its feature with.
    nodes_truenodeids: The child that each node leads to if its test is true.
    nodes_falsenodeids: The child that each node leads to if its test is false.
    target_treeids, class_treeids: For each vote, the tree of the leaf that casts it.
    target_nodeids, class_nodeids: For each vote, the id of that leaf.
    target_ids, class_ids: For each vote, the score that it goes to.
    target_weights, target_weights_as_tensor, class_weights, class_weights_as_tensor: The weight of
        each vote.
    base_values, base_values_as_tensor: What is added to each score before the transform.
    n_targets: The number of scores for an example.
Gives:
    [examples, n_targets]
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common, forests, scores
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints, Strings

family = Family("Trees", common.NAME)

SAME_DTYPE = Rule("The splits, the weights and the sets have the dtype of the input.")

LONE_CLASS = Unspecified(
    "Where only one of two classes gets votes, and the scores are nevertheless taken as they are,"
    " the class with the greater one canonically wins. The winner may instead be decided from that"
    " one class's score, as if it were s.",
    answers=("the greater score wins", "the one score with votes decides"),
)


def _cost(shapes: list[Dims], _: Dims, **given: Any) -> Dim:
    forest = forests.read(given)
    return dims.product(shapes[0][:-1]) * len(forest.roots) * (forest.depth + 1)


def _levels(_: Tensor, **given: Any) -> int:
    return forests.read(given).depth


def _ensemble_shape(x: Tensor, **given: Any) -> Shape:
    common.check_choice("aggregate_function", given["aggregate_function"], range(4))
    common.check_choice("post_transform", given["post_transform"], range(len(scores.TRANSFORMS)))
    for name in ("nodes_splits", "leaf_weights", "membership_values"):
        fits = given[name] is None or given[name].dtype == x.dtype
        SAME_DTYPE.require(fits, f"`{name}` is not {dtypes.name_of(x.dtype)}")
    forest = forests.read(given)
    return forest.check_input(x), forest.check_targets(given["n_targets"])


@family.composite(
    "TreeEnsemble",
    (5,),
    "T -> T",
    types={"T": typesets.IEEE},
    rules=(*forests.RULES, SAME_DTYPE),
    infer=_ensemble_shape,
    cost=_cost,
    iterations=_levels,
    learnt=(
        "nodes_featureids",
        "nodes_splits",
        "nodes_hitrates",
        "membership_values",
        "leaf_weights",
    ),
)
def tree_ensemble(
    op: Ops,
    x: Term,
    *,
    tree_roots: Ints,
    nodes_modes: Array,
    nodes_featureids: Ints,
    nodes_splits: Array,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_missing_value_tracks_true: Ints | None = None,
    nodes_hitrates: Array | None = None,
    membership_values: Array | None = None,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Any:
    """Scores each example by the votes of some decision trees. The example starts at each root. An
    inner node tests one feature, and sends the example on to its true or its false child. Each leaf
    that is reached votes for one score with its weight. A score without votes is 0.

    A test is exact, like Greater. So a feature that an earlier node computes, and whose rounding
    error reaches across a split, may take either branch.

    Takes:
        tree_roots: The position of each tree's root among the inner nodes.
        nodes_modes: Each inner node's test. 0 to 5 compare the feature with the split by ≤, <, ≥,
            >, = and ≠. 6 asks whether the feature is in the node's set.
        nodes_splits: The split that each inner node compares its feature with.
        nodes_trueleafs: Whether each true child is a position among the leaves, or the inner nodes.
        nodes_falseleafs: The same for each false child.
        membership_values: The sets of the nodes with the mode 6, in order, with a NaN after each.
        leaf_targetids: The score that each leaf votes for.
        leaf_weights: The weight of each leaf's vote.
        aggregate_function: How the votes for a score combine: 0 is their sum divided by the number
            of trees, 1 their sum, 2 the least and 3 the greatest.
        post_transform: NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO or PROBIT, numbered from 0.
            LinearRegressor describes them.

    >>> stump = {"tree_roots": [0], "nodes_featureids": [1], "nodes_modes": array([0], uint8)}
    >>> stump |= {"nodes_truenodeids": [0], "nodes_trueleafs": [1], "leaf_targetids": [0, 1]}
    >>> stump |= {"nodes_falsenodeids": [1], "nodes_falseleafs": [1], "n_targets": 2}
    >>> stump |= {"nodes_splits": array([2], float32), "leaf_weights": array([5, 7], float32)}
    >>> op.TreeEnsemble([[9.0, 2.0], [0.0, 2.5], [0.0, nan]], **stump)
    float32[3, 2] [[5.0, 0.0], [0.0, 7.0], [0.0, 7.0]]
    """
    forest, aggregate = forests.read(locals()), forests.AGGREGATES[aggregate_function]
    found = forests.aggregated(op, x, forest, n_targets or 0, aggregate, x.dtype)
    return scores.transformed(op, found, scores.TRANSFORMS[post_transform])


def _older(weights: str) -> dict[str, Any]:
    """What the definitions of the two withdrawn operators share."""
    floats = ("nodes_values", "nodes_hitrates", "base_values", weights)
    tensors = [f"{name}_as_tensor" for name in floats]
    return {
        "added": dict.fromkeys(tensors, 3),
        "removed": 5,
        "rules": (*forests.RULES, common.ONE_FORM),
        "cost": _cost,
        "iterations": _levels,
        "learnt": ("nodes_featureids", "classlabels_strings", *floats, *tensors),
    }


def _base_values(given: Mapping[str, Any]) -> Array:
    return common.one_of(given, "base_values", "base_values_as_tensor", required=False)


def _scores(op: Ops, given: Mapping[str, Any], targets: int, aggregate: str) -> Any:
    forest, base = forests.read(given), _base_values(given)
    found = forests.aggregated(op, given["x"], forest, targets, aggregate, dtypes.FLOAT32)
    return found + op.constant(base, dtypes.FLOAT32) if len(base) else found


def _regressed(x: Tensor, **given: Any) -> Shape:
    common.check_choice("aggregate_function", given["aggregate_function"], forests.AGGREGATES)
    common.check_choice("post_transform", given["post_transform"], scores.TRANSFORMS)
    forest = forests.read(given)
    targets = forest.check_targets(given["n_targets"])
    common.check_length("base_values", _base_values(given), targets, 0)
    return forest.check_input(x), targets


@family.composite(
    "TreeEnsembleRegressor",
    (1, 3, 5),
    "T -> float32",
    types={"T": common.NUMBERS},
    open=(forests.ROUNDED_TEST,),
    infer=_regressed,
    **_older("target_weights"),
)
def tree_ensemble_regressor(
    op: Ops,
    x: Term,
    *,
    nodes_treeids: Ints | None = None,
    nodes_nodeids: Ints | None = None,
    nodes_modes: Strings | None = None,
    nodes_featureids: Ints | None = None,
    nodes_values: Floats | None = None,
    nodes_values_as_tensor: Array | None = None,
    nodes_truenodeids: Ints | None = None,
    nodes_falsenodeids: Ints | None = None,
    nodes_missing_value_tracks_true: Ints | None = None,
    nodes_hitrates: Floats | None = None,
    nodes_hitrates_as_tensor: Array | None = None,
    target_treeids: Ints | None = None,
    target_nodeids: Ints | None = None,
    target_ids: Ints | None = None,
    target_weights: Floats | None = None,
    target_weights_as_tensor: Array | None = None,
    base_values: Floats | None = None,
    base_values_as_tensor: Array | None = None,
    n_targets: int | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
) -> Any:
    """A TreeEnsemble in another layout. Leaves are listed among the nodes, and a node goes by the
    id of its tree and its own id. A tree's root is its first node that has no parent. A leaf may
    cast any number of votes.

    An `_as_tensor` attribute stands for the list of that name, and can hold float64.

    Takes:
        aggregate_function: How the votes for a score combine: AVERAGE, SUM, MIN or MAX.

    >>> stump = {"nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "n_targets": 1}
    >>> stump |= {"nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"], "nodes_featureids": [0, 0, 0]}
    >>> stump |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
    >>> stump |= {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0]}
    >>> stump |= {"nodes_values": [2, 0, 0], "target_weights": [5, 7], "base_values": [0.5]}
    >>> op.TreeEnsembleRegressor([[1.0], [2.0]], **stump)
    float32[2, 1] [[5.5], [7.5]]
    """
    found = _scores(op, locals(), n_targets or 0, aggregate_function)
    return scores.transformed(op, found, post_transform)


def _labels(given: Mapping[str, Any]) -> Array:
    return common.one_of(given, "classlabels_int64s", "classlabels_strings")


def _classified(x: Tensor, **given: Any) -> list[Any]:
    common.check_choice("post_transform", given["post_transform"], scores.TRANSFORMS)
    forest, labels = forests.read(given), _labels(given)
    rows, classes = forest.check_input(x), forest.check_targets(len(labels))
    has_one_score = classes == 2 and forest.targets.max() <= 0
    common.check_length("base_values", _base_values(given), classes, 0, int(has_one_score))
    return [Tensor(labels.dtype, (rows,)), Tensor(dtypes.FLOAT32, (rows, classes))]


@family.composite(
    "TreeEnsembleClassifier",
    (1, 3, 5),
    "T -> L, float32",
    types={"T": common.NUMBERS, "L": common.LABELS},
    open=(forests.ROUNDED_TEST, scores.FIRST_SCORE, LONE_CLASS),
    infer=_classified,
    **_older("class_weights"),
)
def tree_ensemble_classifier(
    op: Ops,
    x: Term,
    *,
    nodes_treeids: Ints | None = None,
    nodes_nodeids: Ints | None = None,
    nodes_modes: Strings | None = None,
    nodes_featureids: Ints | None = None,
    nodes_values: Floats | None = None,
    nodes_values_as_tensor: Array | None = None,
    nodes_truenodeids: Ints | None = None,
    nodes_falsenodeids: Ints | None = None,
    nodes_missing_value_tracks_true: Ints | None = None,
    nodes_hitrates: Floats | None = None,
    nodes_hitrates_as_tensor: Array | None = None,
    class_treeids: Ints | None = None,
    class_nodeids: Ints | None = None,
    class_ids: Ints | None = None,
    class_weights: Floats | None = None,
    class_weights_as_tensor: Array | None = None,
    base_values: Floats | None = None,
    base_values_as_tensor: Array | None = None,
    classlabels_int64s: Ints | None = None,
    classlabels_strings: Strings | None = None,
    post_transform: str = "NONE",
) -> list[Term]:
    """Classifies each example. The scores are those of a TreeEnsembleRegressor that adds up the
    votes, with a score for each class. The first class with the greatest score before the transform
    wins.

    Exporters write a model of two classes with one score s: all votes have the id 0, and there is
    at most one base value. That s belongs to the *second* class, as in LinearClassifier. It is a
    probability if no weight is negative and there is no transform.

    Gives:
        [examples]: The label of the class that wins.
        [examples, classes]: The scores.

    >>> stump = {"nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_values": [2, 0, 0]}
    >>> stump |= {"nodes_modes": ["BRANCH_LT", "LEAF", "LEAF"], "nodes_featureids": [0, 0, 0]}
    >>> stump |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0]}
    >>> stump |= {"class_treeids": [0, 0], "class_nodeids": [1, 2], "class_weights": [0.25, 1]}
    >>> op.TreeEnsembleClassifier([[1.0]], class_ids=[2, 0], classlabels_int64s=[4, 5, 6], **stump)
    [int64[1] [6], float32[1, 3] [[0.0, 0.0, 0.25]]]
    >>> stump |= {"class_ids": [0, 0], "classlabels_int64s": [4, 5]}
    >>> op.TreeEnsembleClassifier([[1.0], [2.0]], **stump)
    [int64[2] [4, 5], float32[2, 2] [[0.75, 0.25], [0.0, 1.0]]]
    """
    given = dict(locals())
    forest, labels = forests.read(given), _labels(given)
    voted = [one for one in (0, 1) if len(labels) == 2 and (forest.targets == one).any()]
    kind = {"is_probability": bool(forest.weights.min() >= 0)}
    if len(labels) == 2 and 1 not in voted and len(_base_values(given)) < 2:
        score = _scores(op, given, 1, "SUM")
        return scores.classified_by_one(op, score, labels, post_transform, **kind)
    found = _scores(op, given, len(labels), "SUM")
    results = scores.classified(op, found, labels, post_transform)
    if len(voted) == 1 and op.choose.either(LONE_CLASS, False, True):
        score = op.Gather(found, voted, axis=1)
        results[0] = scores.classified_by_one(op, score, labels, post_transform, **kind)[0]
    return results


def _drawn_trees(s: Any) -> tuple[list[int], list[tuple[int, int] | None]]:
    """The roots, and for each node its false and its true child unless it is a leaf."""
    nodes: list[tuple[int, int] | None] = []

    def grow(depth: int) -> int:
        nodes.append(None)
        place = len(nodes) - 1
        if depth == 0 or (depth < 3 and s.chance(0.5)):
            true = grow(depth + 1)
            nodes[place] = grow(depth + 1), true
        return place

    return [grow(0) for _ in range(s.integer(1, 3))], nodes


def _drawn_tests(
    s: Any, x: Any, count: int, modes: int
) -> tuple[list[int], list[float], dict[str, Any]]:
    """Modes, splits and the other lists of tests. Some splits are values of their features."""
    rows = np.atleast_2d(x.array).astype(np.float64)
    features = [s.integer(0, rows.shape[1] - 1) for _ in range(count)]
    seen = np.nan_to_num([s.choice(rows[:, i]) for i in features]).clip(-100, 100).tolist()
    splits = [s.choice(pair) for pair in zip(seen, common.drawn_floats(s, count), strict=True)]
    tracks = s.maybe([s.integer(0, 1) for _ in features])
    lists = {"nodes_featureids": features, "nodes_missing_value_tracks_true": tracks}
    return [s.integer(0, modes - 1) for _ in features], splits, lists


@family.recipe("TreeEnsemble")
def _by_position(s: Any) -> None:
    x, (roots, nodes), targets = s.data((2,), empty=False), _drawn_trees(s), s.integer(1, 3)
    inner = [i for i, node in enumerate(nodes) if node]
    leaves = [i for i, node in enumerate(nodes) if not node]
    modes, splits, lists = _drawn_tests(s, x, len(inner), len(forests.MODES))
    pairs = zip(modes, splits, strict=True)
    sets = [[round(split), s.integer(-2, 2), np.nan] for mode, split in pairs if mode == 6]
    for side, children in zip(
        ("false", "true"), zip(*filter(None, nodes), strict=True), strict=True
    ):
        lists[f"nodes_{side}leafs"] = [int(i in leaves) for i in children]
        lists[f"nodes_{side}nodeids"] = [
            (leaves if i in leaves else inner).index(i) for i in children
        ]
    s.emit(
        x,
        tree_roots=list(map(inner.index, roots)),
        nodes_modes=np.array(modes, np.uint8),
        nodes_splits=np.array(splits, x.dtype),
        membership_values=np.array(sets, x.dtype).reshape(-1) if sets else None,
        leaf_targetids=[s.integer(0, targets - 1) for _ in leaves],
        leaf_weights=np.array(common.drawn_floats(s, len(leaves)), x.dtype),
        n_targets=targets,
        aggregate_function=s.integer(0, 3),
        post_transform=scores.TRANSFORMS.index(scores.drawn_transform(s)),
        **lists,
    )


@family.recipe("TreeEnsembleRegressor", "TreeEnsembleClassifier")
def _by_id(s: Any) -> None:
    x, (roots, nodes), targets = s.data((2,), empty=False), _drawn_trees(s), s.integer(1, 3)
    modes, splits, lists = _drawn_tests(s, x, len(nodes), len(forests.MODES) - 1)
    trees = [sum(root <= i for root in roots) - 1 for i in range(len(nodes))]
    ids = [i - roots[tree] for i, tree in enumerate(trees)]
    votes = [(i, target) for i, node in enumerate(nodes) if not node for target in range(targets)]
    kind = "class" if s.has("class_ids") else "target"
    lists |= {
        f"{kind}_treeids": [trees[i] for i, _ in votes],
        f"{kind}_nodeids": [ids[i] for i, _ in votes],
        f"{kind}_ids": [target for _, target in votes],
        f"{kind}_weights": common.drawn_floats(s, len(votes), s.choice([-4, 0]), 4),
    }
    lists |= {"nodes_values": splits, "base_values": s.maybe(common.drawn_floats(s, targets))}
    if x.dtype == dtypes.FLOAT64 and s.has("nodes_values_as_tensor") and s.chance(0.7):
        for name in ("nodes_values", "base_values", f"{kind}_weights"):
            numbers = lists.pop(name)
            lists[f"{name}_as_tensor"] = numbers and np.array(numbers, np.float64)
    s.emit(
        x,
        results=1 + (kind == "class"),
        nodes_treeids=trees,
        nodes_nodeids=ids,
        nodes_modes=[forests.MODES[modes[i]] if node else "LEAF" for i, node in enumerate(nodes)],
        nodes_falsenodeids=[ids[node[0]] if node else 0 for node in nodes],
        nodes_truenodeids=[ids[node[1]] if node else 0 for node in nodes],
        n_targets=targets,
        aggregate_function=s.choice(forests.AGGREGATES),
        post_transform=scores.drawn_transform(s),
        **common.drawn_labels(s, max(targets, 2), "classlabels_int64s"),
        **lists,
    )
