"""A large file's weights are read straight from it, with the same result as a plain parse."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import refgraph
from refgraph.onnx import from_proto, to_proto
from refgraph.onnx.skeleton import LARGE, read_skeleton
from tests.support import parse


@pytest.fixture
def model():
    model = parse("g (float[2] x) => (y) { y = Add(x, small) }")
    values = np.random.default_rng(0).integers(-8, 8, 2 * LARGE + 1)
    arrays = {"first": np.float32(values), "small": np.float32([1, 2])}
    arrays |= {"packed": values.astype(ml_dtypes.int4), "last": values.reshape(3, -1)}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    model.graph.initializer.append(helper.make_tensor("listed", 1, values.shape, values.tolist()))
    return model


def test_only_large_raw_tensors_stay_in_the_file(model, tmp_path):
    onnx.save(model, file := tmp_path / "größe 1.onnx")
    left = [one.name for one in read_skeleton(file).graph.initializer if one.external_data]
    assert left == ["first", "packed", "last"]
    assert to_proto(refgraph.load(file)) == to_proto(from_proto(model))


def test_a_file_that_is_cut_short_anywhere_is_refused(model, tmp_path):
    data, file = model.SerializeToString(), tmp_path / "cut.onnx"
    for size in range(LARGE, len(data) - 100, len(data) // 23):
        file.write_bytes(data[:size])
        with pytest.raises(refgraph.GraphError, match="cut short"):
            refgraph.load(file)


def test_bytes_that_do_not_fit_the_shape_are_refused(model, tmp_path):
    model.graph.initializer[0].raw_data += b"1234"
    onnx.save(model, file := tmp_path / "long.onnx")
    with pytest.raises(refgraph.GraphError, match=r"'first'.*does not fit"):
        refgraph.load(file)
