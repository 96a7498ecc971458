"""A forest as arrays, read from either of ONNX's layouts, and the walk through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from refgraph.errors import LimitError
from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.extent import EXTENT
from refgraph.ir.values import Tensor
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx_ml import common
from refgraph.semantics.rules import Rule

TREES = Rule("There is a tree, no node is listed twice, and every path from a node ends in a leaf.")
REFERENCES = Rule("Each root, child, vote and target that is referred to exists.")
FEATURES = Rule("The input has each feature that a node tests.")
RULES = (common.ROWS, common.LENGTHS, common.KNOWN_CHOICE, TREES, REFERENCES, FEATURES)

ROUNDED_TEST = Unspecified(
    "A node canonically compares its feature and its threshold exactly. Unless the input is"
    " float64, both may first be rounded to float32.",
    answers=("tests are exact", "tests are made in float32"),
)

MODES = tuple(f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_COMPARISONS = ("LessOrEqual", "Less", "GreaterOrEqual", "Greater", "Equal", "Equal")
_NOT_EQUAL, _MEMBER, _LEAF = 5, 6, 7


@dataclass(frozen=True, eq=False)
class Forest:
    """Its nodes are numbered through all trees. A leaf is a node that is its own two children."""

    roots: Array
    depth: int
    modes: Array
    features: Array
    thresholds: Array
    children: Array
    """For each node, where a false test leads, and then a true one."""
    nan_is_true: Array
    tests: list[int]
    """The modes that occur."""
    sets: Array
    """For each node, its row in `members`."""
    members: Array
    ballots: Array
    """For each node, its row in `targets` and `weights`."""
    targets: Array
    """A row is filled up with -1."""
    weights: Array

    def check_input(self, x: Tensor) -> Dim:
        """Gives the number of examples."""
        rows, width = common.rows_and_width(x)
        for feature in (int(self.features.min()), int(self.features.max())) * bool(self.tests):
            holds = feature >= 0 and not dims.at_least(feature, width)
            FEATURES.require(holds, f"{x} has no feature {feature}")
        return rows

    def check_targets(self, count: int | None) -> int:
        most = self.targets.max()
        REFERENCES.require((count or 0) > max(most, 0), f"target {most} is not one of {count}")
        return count or 0


@dataclass(frozen=True, eq=False)
class _Same:
    """A key for lists that are too long to hash at each use."""

    lists: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash(tuple(sorted(map(id, self.lists.values()))))

    def __eq__(self, other: Any) -> bool:
        names = self.lists.keys() | other.lists.keys()
        return all(self.lists.get(name) is other.lists.get(name) for name in names)


def read(given: Mapping[str, Any]) -> Forest:
    """From a node's attributes. Every run asks again, so the latest are remembered."""
    lists = {name: x for name, x in given.items() if isinstance(x, tuple | np.ndarray)}
    return _read(_Same(lists))


@lru_cache(maxsize=32)
def _read(key: _Same) -> Forest:
    return _by_position(key.lists) if "tree_roots" in key.lists else _by_id(key.lists)


def _columns(given: Mapping[str, Any], count: int) -> Callable[..., Array]:
    """Gives a function that reads a list of `count` entries."""

    def column(name: str, *, optional: bool = False) -> Array:
        names = (name, f"{name}_as_tensor")
        found = common.one_of(given, *names, required=False)
        if not len(found) and (optional or not count):
            return np.zeros(count, np.int64)
        common.check_length(name, found, count)
        return found

    return column


def _by_id(given: Mapping[str, Any]) -> Forest:
    """Leaves are listed among the nodes, and a node goes by its tree's id and its own."""
    names = given.get("nodes_modes", ())
    TREES.require(names, "there is no node")
    codes = {name: code for code, name in enumerate(MODES[:_MEMBER])} | {"LEAF": _LEAF}
    for name in dict.fromkeys(names):
        common.check_choice("nodes_modes", name, codes)
    modes, column = np.array([codes[name] for name in names]), _columns(given, len(names))
    trees, ids = column("nodes_treeids"), column("nodes_nodeids")
    known = np.unique(trees), np.unique(ids)

    def keys(*pair: Array) -> Array:
        tree, node = (
            np.searchsorted(*x).clip(max=len(x[0]) - 1) for x in zip(known, pair, strict=True)
        )
        return np.asarray(tree * len(known[1]) + node)

    listed, places = np.unique(keys(trees, ids), return_index=True)
    TREES.require(len(listed) == len(ids), "a node is listed twice")

    def find(tree: Array, node: Array) -> Array:
        found = places[np.searchsorted(listed, keys(tree, node)).clip(max=len(listed) - 1)]
        for at in np.flatnonzero((trees[found] != tree) | (ids[found] != node))[:1]:
            REFERENCES.fail(f"tree {tree[at]} has no node {node[at]}")
        return np.asarray(found)

    sides = (column(f"nodes_{side}nodeids") for side in ("false", "true"))
    children = np.stack([find(trees, np.where(modes == _LEAF, ids, x)) for x in sides], 1)
    orphans = np.setdiff1d(np.arange(len(ids)), children[modes != _LEAF])
    roots = orphans[np.unique(trees[orphans], return_index=True)[1]]
    kind = "class" if "class_ids" in given or "class_nodeids" in given else "target"
    vote = _columns(given, len(given.get(f"{kind}_ids", ())))
    voters = find(vote(f"{kind}_treeids"), vote(f"{kind}_nodeids"))
    votes = voters, vote(f"{kind}_ids"), vote(f"{kind}_weights")
    return _forest(roots, modes, children, column, column("nodes_values"), votes, np.zeros(0))


def _by_position(given: Mapping[str, Any]) -> Forest:
    """Leaves have lists of their own, and everything goes by its position."""
    modes, roots = np.ravel(given["nodes_modes"]), np.array(given["tree_roots"], np.int64)
    TREES.require(len(roots), "there is no root")
    for mode in np.unique(modes).tolist():
        common.check_choice("nodes_modes", mode, range(len(MODES)))
    inner, leaves = len(modes), len(given["leaf_targetids"])
    column, leaf = _columns(given, inner), _columns(given, leaves)

    def checked(places: Array, count: Any) -> Array:
        for wrong in places[(places < 0) | (places >= count)][:1]:
            REFERENCES.fail(f"there is no node or leaf {wrong}")
        return places

    own, sides = np.arange(inner, inner + leaves), []
    for side in ("false", "true"):
        is_leaf = column(f"nodes_{side}leafs") != 0
        child = checked(column(f"nodes_{side}nodeids"), np.where(is_leaf, leaves, inner))
        sides.append(np.concatenate([child + inner * is_leaf, own]))

    def padded(name: str, *, optional: bool = False) -> Array:
        return np.pad(column(name, optional=optional), (0, leaves))

    modes = np.pad(modes.astype(np.int64), (0, leaves), constant_values=_LEAF)
    votes = own, leaf("leaf_targetids"), leaf("leaf_weights")
    members = np.ravel(given.get("membership_values", np.zeros(0)))
    children, thresholds = np.stack(sides, 1), padded("nodes_splits")
    return _forest(checked(roots, inner), modes, children, padded, thresholds, votes, members)


def _forest(
    roots: Array,
    modes: Array,
    children: Array,
    column: Callable[..., Array],
    thresholds: Array,
    votes: tuple[Array, Array, Array],
    members: Array,
) -> Forest:
    is_leaf, has_set = modes == _LEAF, modes == _MEMBER
    voters, targets, weights = votes
    REFERENCES.require(targets.min(initial=0) >= 0, "a target is negative")
    voting, ballot = np.unique(voters, return_inverse=True)
    ballots = np.full(len(modes), len(voting))  # the last row holds no vote
    ballots[voting] = np.arange(len(voting))

    ends = np.isnan(members)
    owners, count = np.cumsum(ends)[~ends], int(has_set.sum())
    found = int(ends.sum() + (len(ends) and not ends[-1]))
    common.LENGTHS.require(found == count or not count, f"{found} sets are given for {count} nodes")
    return Forest(
        roots=roots,
        depth=_depth(children, is_leaf),
        modes=modes,
        features=np.where(is_leaf, 0, column("nodes_featureids")),
        thresholds=thresholds,
        children=children.reshape(-1),
        nan_is_true=column("nodes_missing_value_tracks_true", optional=True) != 0,
        tests=np.unique(modes[~is_leaf]).tolist(),
        sets=np.maximum(np.cumsum(has_set) - 1, 0),
        members=_table(owners, members[~ends], max(found, 1), np.nan),
        ballots=ballots,
        targets=_table(ballot, targets, len(voting) + 1, -1),
        weights=_table(ballot, weights, len(voting) + 1, 0),
    )


def _table(rows: Array, items: Array, count: int, filler: float) -> Array:
    """A matrix of `count` rows that has each item in its row, and `filler` after them."""
    order, lengths = np.argsort(rows, kind="stable"), np.bincount(rows, minlength=count)
    shape = count, max(int(lengths.max()), 1)
    if shape[0] * shape[1] * items.itemsize > (most := EXTENT.get().tensor_bytes):
        raise LimitError(f"a table of the forest is over {most:,} bytes", limit="tensor_bytes")
    table = np.full(shape, filler, items.dtype)
    starts = np.cumsum(lengths) - lengths
    table[rows[order], np.arange(len(rows)) - starts[rows[order]]] = items[order]
    return table


def _depth(children: Array, is_leaf: Array) -> int:
    """The most tests on a path. Nodes may share a child, so each waits for all its parents."""
    parents = np.bincount(children[~is_leaf].reshape(-1), minlength=len(is_leaf))
    level, depth = np.flatnonzero((parents == 0) & ~is_leaf), 0
    while len(level):
        reached, times = np.unique(children[level], return_counts=True)
        parents[reached] -= times
        level, depth = reached[(parents[reached] == 0) & ~is_leaf[reached]], depth + 1
    TREES.require(not parents.any(), "some nodes form a cycle")
    return depth


def _leaves(op: Ops, x: Term, forest: Forest) -> Any:
    """For each example, its leaf in each tree. All of them go down one level at a time."""
    x, thresholds = common.as_rows(op, x), forest.thresholds
    if x.dtype != thresholds.dtype:
        rounds = x.dtype != dtypes.FLOAT64 and op.choose.either(ROUNDED_TEST, False, True)
        dtype = dtypes.FLOAT32 if rounds else dtypes.FLOAT64
        x, thresholds = op.Cast(x, to=dtype), thresholds.astype(dtype)
    nodes = op.Expand(forest.roots, [x.shape[0], len(forest.roots)])
    for _ in range(forest.depth):
        feature = op.GatherElements(x, op.Gather(forest.features, nodes), axis=1)
        threshold, holds = op.Gather(thresholds, nodes), None
        for mode in forest.tests:
            if mode == _MEMBER:
                members = op.Gather(forest.members.astype(x.dtype), op.Gather(forest.sets, nodes))
                test = op.ReduceMax(op.Equal(op.Unsqueeze(feature, [2]), members), [2], keepdims=0)
            else:
                test = op.step(_COMPARISONS[mode], feature, threshold)
                test = op.Not(test) if mode == _NOT_EQUAL else test
            holds = op.Where(op.Gather(forest.modes == mode, nodes), test, holds) if holds else test
        if _NOT_EQUAL in forest.tests or forest.nan_is_true.any():
            holds = op.Where(op.IsNaN(feature), op.Gather(forest.nan_is_true, nodes), holds)
        nodes = op.Gather(forest.children, nodes + nodes + op.Cast(holds, to=dtypes.INT64))
    return nodes


def aggregated(
    op: Ops, x: Term, forest: Forest, targets: int, aggregate: str, dtype: dtypes.DType
) -> Any:
    """For each example and target, what the votes of the example's leaves come to."""
    ballots = op.Gather(forest.ballots, _leaves(op, x, forest))
    places = op.Flatten(op.Gather(forest.targets, ballots))
    weights = op.Flatten(op.Gather(op.constant(forest.weights, dtype), ballots))

    def combined(start: float, votes: Term, reduction: str) -> Any:
        # A further column takes the fillers.
        empty = op.Expand(op.constant(start, votes.dtype), [places.shape[0], targets + 1])
        filled = op.ScatterElements(empty, places, votes, axis=1, reduction=reduction)
        return op.Slice(filled, [0], [targets], [1])

    if aggregate in ("SUM", "AVERAGE"):
        total = combined(0, weights, "add")
        return total if aggregate == "SUM" else total / len(forest.roots)
    extreme = combined(np.inf if aggregate == "MIN" else -np.inf, weights, aggregate.lower())
    return op.Where(combined(-1, places, "max") < 0, 0, extreme)
