import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.model_container import ModelContainer

import refgraph
from refgraph.onnx import GraphBuilder, external
from tests.builder.helpers import X, start

W = np.arange(1200, dtype=np.float32).reshape(400, 3).T


def layer(scale=1):
    g = start()
    y = g.op.MatMul("x", g.make_initializer("w", W * scale))
    g.make_tensor_output(g.op.Mul(y, g.make_initializer("b", np.float32(2), external=True)))
    return g


def result(path):
    return refgraph.compile(path).run({"x": X})[0]


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(external, "MAX_EMBEDDED_BYTES", 1000)
    monkeypatch.setattr(external, "CHUNK", 64)


@pytest.mark.parametrize("one_file", [True, False])
def test_a_large_model(one_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = layer()
    container = g.to_onnx(large_model=True, optimize=False)
    assert isinstance(container, ModelContainer) and container["#w"] is g.initializers_dict["w"]
    assert set(container.large_initializers) == {"#w", "#b"}
    container.check_model()
    container.save("m.onnx", all_tensors_to_one_file=one_file)
    onnx.checker.check_model("m.onnx")
    found = onnxruntime.InferenceSession("m.onnx").run(None, {"x": X})[0]
    container.load("m.onnx")
    for one in (found, result("m.onnx"), result(container)):
        np.testing.assert_array_equal(one, 2 * X @ W)
    container.load("m.onnx", load_large_initializers=False)
    with pytest.raises(refgraph.InputError, match="not loaded"):
        container.save("m.onnx")


def test_packed_dtypes_strings_and_constant_nodes(small_limit, tmp_path):
    g = GraphBuilder(21)
    numbers = np.arange(2001) % 7
    arrays = [numbers.astype(x) for x in (ml_dtypes.int4, ml_dtypes.bfloat16, bool)]
    arrays.append(numbers.astype(str).astype(object))
    for array in arrays:
        g.make_tensor_output(g.op.Constant(value=array, do_not_remove=True))
    refgraph.save(g, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size > 7000
    for found, array in zip(refgraph.compile(tmp_path / "m.onnx").run(), arrays, strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
    with pytest.raises(refgraph.LimitError, match="large_model=True"):
        g.to_onnx()


@pytest.mark.parametrize("links", [True, False])
def test_saving_over_the_pair_that_was_loaded(links, small_limit, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(1, "no links here")

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    path = tmp_path / "m.onnx"
    refgraph.save(layer(), path)
    refgraph.save(refgraph.load(path), path)
    assert sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
    onnx.checker.check_model(onnx.load(path))
    np.testing.assert_array_equal(result(path), 2 * X @ W)


@pytest.mark.parametrize("failing", range(3))
def test_a_failure_at_any_step_leaves_a_whole_model(failing, small_limit, tmp_path, monkeypatch):
    path, steps, replace = tmp_path / "m.onnx", iter(range(3)), Path.replace
    refgraph.save(layer(), path)
    g = start()  # its weights lie at other offsets, so a mixed pair would show
    first = g.make_initializer("first", np.ones(400, np.float32))
    g.make_tensor_output(g.op.Add(g.op.MatMul("x", 5 * W), first))

    def move(source, target):
        if next(steps) == failing:
            raise OSError(28, "No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", move)
    with pytest.raises(refgraph.InputError, match="No space"):
        refgraph.save(g, path)
    np.testing.assert_array_equal(result(path), 5 * X @ W + 1 if failing else 2 * X @ W)
    assert failing or sorted(os.listdir(tmp_path)) == ["m.onnx", "m.onnx.data"]
