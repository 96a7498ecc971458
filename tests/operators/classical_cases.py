"""Small models of `ai.onnx.ml`, for the tests of its operators."""

import numpy as np

from refgraph.ir import Map, Node, Port, Program, Region
from refgraph.ir.values import type_of
from refgraph.onnx import to_proto

ML = {"domain": "ai.onnx.ml"}

NODES = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
"""One test: whether the first feature is at most 0."""


def _votes(kind):
    lists = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
    return {f"{kind}_{name}": x for name, x in lists.items()}


STUMPS = {
    "TreeEnsembleRegressor": {**NODES, **_votes("target"), "n_targets": 1, "version": 3},
    "TreeEnsembleClassifier": {
        **NODES,
        **_votes("class"),
        "classlabels_int64s": [4, 7],
        "version": 3,
    },
    "TreeEnsemble": {
        "tree_roots": [0],
        "nodes_modes": np.array([0], np.uint8),
        "nodes_featureids": [0],
        "nodes_splits": np.zeros(1, np.float32),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 0],
        "leaf_weights": np.array([0.25, 0.75], np.float32),
        "n_targets": 1,
        "version": 5,
    },
}


def reading_a_map(op, given, **attributes):
    """A model of one node whose input `x` has the type of this dict."""
    node = Node(op, ("x",), ("y",), attributes, "ai.onnx.ml", 1)
    main = Region("g", (Port("x", type_of(Map.of(given))),), (node,), (Port("y"),))
    return to_proto(Program(main, opsets={"": 21}))
