"""A model over 2 GB. It needs about 5 GB of memory, and as much disk."""

import os
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

import refgraph
from refgraph.onnx import GraphBuilder

pytestmark = pytest.mark.models


def test_a_model_over_2_gb_saves_and_loads(tmp_path):
    path, size = tmp_path / "large.onnx", 550_000_000
    g = GraphBuilder(21)
    g.make_tensor_input("i", onnx.TensorProto.INT64, (3,))
    g.make_tensor_output(g.op.Gather(np.arange(size, dtype=np.int32), "i"))
    feeds = {"i": np.array([0, 2**29 + 1, size - 1])}
    with pytest.raises(refgraph.LimitError, match="large_model"):
        g.to_onnx()
    assert len(g.to_onnx(large_model=True).large_initializers) == 1
    tracemalloc.start()
    try:
        refgraph.save(g, path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
        del g
        program = refgraph.load(path)
        assert tracemalloc.get_traced_memory()[1] < 4 * size + 200e6
    finally:
        tracemalloc.stop()
    refgraph.save(program, path)
    del program
    assert sorted(os.listdir(tmp_path)) == ["large.onnx", "large.onnx.data"]
    onnx.checker.check_model(path)
    assert refgraph.compile(path).run(feeds)[0].tolist() == feeds["i"].tolist()
    assert onnxruntime.InferenceSession(path).run(None, feeds)[0].tolist() == feeds["i"].tolist()
    os.remove(f"{path}.data")
