"""A fault in one tree of a forest names that tree."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import refgraph
from refgraph.check import check
from refgraph.oracle import constants

X = np.array([[0.5], [2.5]], np.float32)
WEIGHTS = np.arange(1, 11, dtype=np.float32) / 7


def forest(op, version, **lists):
    node = helper.make_node(op, ["x"], ["y"], "forest", domain="ai.onnx.ml", n_targets=1, **lists)
    x, y = (helper.make_tensor_value_info(name, 1, [2, 1]) for name in "xy")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    return helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets)


BY_ID = forest(
    "TreeEnsembleRegressor",
    3,
    nodes_treeids=np.repeat(np.arange(5), 3).tolist(),
    nodes_nodeids=[0, 1, 2] * 5,
    nodes_modes=["BRANCH_LT", "LEAF", "LEAF"] * 5,
    nodes_featureids=[0] * 15,
    nodes_values=[2.0] * 15,
    nodes_truenodeids=[1, 0, 0] * 5,
    nodes_falsenodeids=[2, 0, 0] * 5,
    target_treeids=np.repeat(np.arange(5), 2).tolist(),
    target_nodeids=[1, 2] * 5,
    target_ids=[0] * 10,
    target_weights=WEIGHTS.tolist(),
)
BY_POSITION = forest(
    "TreeEnsemble",
    5,
    tree_roots=[0, 1, 2, 3, 4],
    nodes_modes=numpy_helper.from_array(np.ones(5, np.uint8)),
    nodes_featureids=[0] * 5,
    nodes_splits=numpy_helper.from_array(np.full(5, 2, np.float32)),
    nodes_truenodeids=[0, 2, 4, 6, 8],
    nodes_falsenodeids=[1, 3, 5, 7, 9],
    nodes_trueleafs=[1] * 5,
    nodes_falseleafs=[1] * 5,
    leaf_targetids=[0] * 10,
    leaf_weights=numpy_helper.from_array(WEIGHTS),
)


@pytest.mark.parametrize(("model", "stride"), [(BY_ID, 3), (BY_POSITION, 1)])
@pytest.mark.parametrize(("wrong", "named"), [([3], True), ([0, 3], False)])
def test_a_tree_is_named_if_no_other_is_wrong(model, stride, wrong, named, monkeypatch):
    monkeypatch.setattr(constants, "CONFIRMATION_RUNS", (2, 2))
    monkeypatch.setattr(constants, "QUICK_RUNS", 1)

    def backend(model, feeds):
        lists = {one.name: one.ints for one in model.graph.node[0].attribute}
        true, false = lists["nodes_truenodeids"], lists["nodes_falsenodeids"]
        for at in (stride * tree for tree in wrong):
            true[at], false[at] = false[at], true[at]
        return refgraph.compile(model).run(feeds)

    report = check(model, {"x": X}, backend=backend)
    assert (report.verdict, report.node.name) == ("violation", "forest")
    assert report.reason.partition("; ")[2] == ("only tree 3 is wrong" if named else "")
