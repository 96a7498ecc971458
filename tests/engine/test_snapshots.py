"""A model keeps the values that its weights had when it was loaded."""

import numpy as np
import pytest
from safetensors.numpy import save_file

import refgraph
from refgraph.driver import Buffer
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.engine.snapshots import snapshot
from refgraph.graph import DeviceRef, Graph, TensorType, Weight
from refgraph.graph.weights import WeightData, read_safetensors
from refgraph.ir.weights import bind_weights
from tests.cuda.support import standing_in

CPU, FLOAT = DeviceRef.CPU(), DType.float32


def dense():
    w, b = Weight("w", FLOAT, [32, 32], CPU), Weight("b", FLOAT, [32], CPU)
    return Graph("dense", lambda x: x @ w + b, [TensorType(FLOAT, ["n", 32], CPU)])


def loaded(engine, weights):
    model = InferenceSession(engine=engine).load(dense(), weights_registry=weights)
    return lambda x: model(x)[0].to_numpy()


def compiled(source, engine, weights=None):
    model = refgraph.compile(source, engine, weights=weights)
    return lambda x: model.run({"input0": x})[0]


WAYS = {
    "session": loaded,
    "buffers": lambda engine, w: loaded(engine, {k: Buffer.from_numpy(x) for k, x in w.items()}),
    "compile": lambda engine, w: compiled(dense(), engine, w),
    "constants": lambda engine, w: compiled(bind_weights(dense().to_program(), w), engine),
}


@pytest.fixture(params=["reference", "cpu", "cuda"])
def engine(request):
    with standing_in():
        yield request.param


@pytest.mark.parametrize("way", WAYS)
def test_a_later_change_reaches_no_plan(engine, way, tmp_path):
    memory = np.memmap(tmp_path / "weights", np.float32, "w+", shape=(33, 32))
    memory[...] = 1
    weights = {"w": memory[:32], "b": memory[32]}
    weights["w"].flags.writeable = False  # only this view
    run = WAYS[way](engine, weights)
    for rows in (2, 2, 3):
        memory += 1
        assert (run(np.ones((rows, 32), np.float32)) == 33).all()


def test_a_file_that_is_mapped_read_only_is_not_copied(tmp_path):
    np.ones((33, 32), np.float32).tofile(tmp_path / "weights")
    mapped = Buffer.mmap(tmp_path / "weights", FLOAT, [33, 32], "readonly")
    weights = {"w": mapped[:32], "b": WeightData.from_numpy(mapped.to_numpy()[32], "b")}
    model = InferenceSession().load(dense(), weights_registry=weights)
    kept = model._model.program.main.constants.values()
    assert sum(np.shares_memory(x, mapped.to_numpy()) for x in kept) == 2


def test_a_safetensors_file_is_not_copied(tmp_path):
    save_file({"w": np.ones((32, 32), np.float32)}, tmp_path / "model.safetensors")
    (array,) = read_safetensors(tmp_path / "model.safetensors").values()
    assert snapshot(array) is array


@pytest.mark.parametrize(
    "array", [np.ones(()), np.ones((0, 2)), np.arange(6).reshape(2, 3).T, np.array(["a"], object)]
)
def test_a_snapshot_is_equal_and_apart(array):
    np.testing.assert_array_equal(snapshot(array), array, strict=True)
    assert not np.shares_memory(snapshot(array), array)


def test_a_broadcast_array_stays_small():
    assert snapshot(np.broadcast_to(np.ones(2), (2**40, 2))).strides == (0, 8)
