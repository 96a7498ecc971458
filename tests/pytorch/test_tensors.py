"""A `torch.Tensor` is taken wherever an array is."""

import pickle

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
import torch

import refgraph
from refgraph.check import check, compare
from refgraph.driver import Buffer
from refgraph.ir import torch_tensors


def negation(dtype):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} g ({dtype}[3] x) => ({dtype}[3] y) {{ y = Neg(x) }}")


@pytest.mark.parametrize("engine", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("name", "dtype"), [("float", torch.float32), ("bfloat16", torch.bfloat16)]
)
def test_a_feed_may_be_a_strided_tensor_that_requires_a_gradient(engine, name, dtype):
    x = torch.arange(6, dtype=dtype, requires_grad=True)[::2]
    (y,) = refgraph.compile(negation(name), engine).run({"x": x})
    assert y.dtype == torch_tensors.dtype_of(dtype)
    assert y.tolist() == [0, -2, -4]


@pytest.mark.parametrize("dtype", [np.complex128, np.float32, ml_dtypes.bfloat16])
def test_an_array_that_came_through_a_pipe_becomes_a_tensor(dtype):
    array = pickle.loads(pickle.dumps(np.array([1, 2], dtype)))
    tensor = torch_tensors.as_tensor(array)
    assert (torch_tensors.dtype_of(tensor.dtype), tensor.tolist()) == (dtype, [1, 2])


def test_check_takes_tensors_as_feeds_as_outputs_and_from_a_backend():
    model, x = negation("bfloat16"), torch.tensor([1.0, 2, 3], requires_grad=True).bfloat16()
    assert check(model, {"x": x}, outputs=[-x]).verdict == "conforms"
    assert check(model, {"x": x}, outputs={"y": x}).verdict == "violation"

    def run(_, feeds):
        return [-torch_tensors.as_tensor(feeds["x"]).requires_grad_()]

    assert check(model, samples={"one": {"x": x}}, backend=run).verdict == "conforms"


def test_compare_and_a_buffer_take_tensors():
    x = torch.tensor([1.0, 1 + 2**-12, 3], requires_grad=True)
    assert 0 < compare(negation("float"), feeds={"x": x}, precision="float16").error < 1e-3
    assert Buffer.from_dlpack(x).to_numpy().tolist() == x.tolist()


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.bool_])
def test_memory_is_shared_both_ways(dtype):
    array = np.ones((2, 3), dtype).T
    back = torch_tensors.as_array(torch_tensors.as_tensor(array))
    assert (back.dtype, back.strides) == (array.dtype, array.strides)
    assert np.shares_memory(back, array)


@pytest.mark.parametrize("x", [torch.ones(3, device="meta"), torch.ones(3).to_sparse()])
def test_a_tensor_that_is_no_array_is_refused(x):
    with pytest.raises(refgraph.InputError, match="tensor is no array"):
        refgraph.compile(negation("float")).run({"x": x})
