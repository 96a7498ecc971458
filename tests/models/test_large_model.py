"""A model over 2 GB. It needs about 5 GB of memory, and as much disk."""

import os
import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

import refgraph
from refgraph.check import assert_conforms
from refgraph.onnx import GraphBuilder
from tests import support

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


def test_a_table_over_2_gib_is_checked_on_onnxruntime(tmp_path):
    model = support.parse("g (int64[2] i) => (float[2,512] y) { e = Gather(t, i)  y = Neg(e) }")
    table = model.graph.initializer.add(name="t", data_type=1, dims=[1_100_000, 512])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    onnx.save(model, tmp_path / "model.onnx")
    with open(tmp_path / "table", "wb") as file:
        file.seek(1_099_999 * 512 * 4)
        file.write(np.arange(512, dtype=np.float32).tobytes())
    feeds = {"i": np.array([0, -1])}
    assert assert_conforms(tmp_path / "model.onnx", feeds, backend="onnxruntime").nodes_judged == 2
