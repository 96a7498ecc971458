import numpy as np
import pytest

from refgraph.view import as_graph, overlay
from tests.models.test_minilm import FEEDS, FOLDER
from tests.models.test_speech import PIPER

pytestmark = pytest.mark.models


def test_the_shape_arithmetic_of_minilm_is_static():
    nodes = overlay(FOLDER + "model.onnx", FEEDS)["nodes"]
    inside = [x for x in nodes if x["path"][:-1] == ["encoder", "layer.0", "attention", "self"]]
    static, others = ({x["op_type"] for x in inside if x["static"] is y} for y in (True, False))
    assert static == {"Constant", "Shape", "Gather", "Unsqueeze", "Concat"}
    assert static.isdisjoint(others)


def test_piper_breaks_where_sizes_depend_on_values_and_its_page_is_small():
    feeds = {
        "input": np.random.default_rng(0).integers(3, 120, (1, 30)),
        "input_lengths": np.array([30]),
        "scales": np.array([0.6, 1, 0.8], np.float32),
    }
    nodes = overlay(f"hf:{PIPER}", feeds)["nodes"]
    assert {"NonZero", "Range"} <= {node["op_type"] for node in nodes if node["break"]}
    assert len(as_graph(f"hf:{PIPER}", feeds).html().encode()) < 3e6
