"""Short ways to start a builder and to run what it builds."""

import numpy as np
import onnx

import refgraph
from refgraph.onnx import GraphBuilder
from tests import support

FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def start(shape=("n", 3), opset=21, **options):
    g = GraphBuilder(opset, **options)
    g.make_tensor_input("x", FLOAT, shape, is_dimension=False)
    return g


def ints(*values):
    return np.array(values, np.int64)


def ops(graph):
    return [node.op_type for node in getattr(graph, "nodes", None) or graph.node]


def check(g, expected, *, reference=True, **feeds):
    """Optimised or not, the model passes ONNX's checker and gives `expected` on onnxruntime."""
    feeds = feeds or {"x": X}
    expected = expected if isinstance(expected, list) else [expected]
    runs = [refgraph.compile(g).run(feeds)] if reference else []
    for options in ({"optimize": False}, {}, {"inline": True}):
        model = g.to_onnx(**options)
        onnx.checker.check_model(model, full_check=True)
        runs.append(support.onnxruntime_run(model, feeds))
    for found in runs:
        for one, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(one, wanted, rtol=1e-5, atol=1e-6, strict=True)
