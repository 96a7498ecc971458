"""Tensors, `stage` and `compile`."""

import numpy as np
import pytest

import refgraph
from refgraph import GraphError, InputError
from refgraph.driver import CPU, Accelerator
from refgraph.dtype import DType
from refgraph.experimental import compilation, random
from refgraph.experimental import functional as F
from refgraph.experimental.sharding import BufferLayout, TensorLayout
from refgraph.experimental.tensor import Tensor, TensorType, default_device, default_dtype

A = np.array([[1, -2, 3], [4, 5, -6]], np.float32)


def floats(*shape):
    return TensorLayout(DType.float32, shape, CPU())


def overwritten(x):
    y = x * 1
    y[0, 1:] = x[1, :2]
    return y


CASES = {
    "arithmetic": (lambda x: (2 - x) * x / 4 + abs(-x) ** 2, (2 - A) * A / 4 + A**2),
    "array first": (lambda x: A + x, 2 * A),
    "matmul": (lambda x: x @ x.T, A @ A.T),
    "compare": (lambda x: (x > 0) & ~(x == 3) | (x <= -6), (A > 0) & (A != 3) | (A <= -6)),
    "index": (lambda x: x[1:, None, ::2], A[1:, None, ::2]),
    "tensor index": (lambda x: x[Tensor(1, dtype=DType.int64)], A[1]),
    "sum": (lambda x: x.sum(0), A.sum(0, keepdims=True)),
    "max of all": (lambda x: x.max(axis=None), np.float32([5])),
    "split": (lambda x: x.split(2, axis=1)[1], A[:, 2:]),
    "clamp": (lambda x: F.clamp(x, -1, 3.5), A.clip(-1, 3.5)),
    "where": (lambda x: F.where(x < 0, Tensor.zeros_like(x), x), np.maximum(A, 0)),
    "concat": (lambda x: F.concat([x, F.max(x, 2)]), np.concat([A, np.maximum(A, 2)])),
    "arange": (lambda x: x + Tensor.arange(x.shape[1]), A + np.arange(3, dtype=np.float32)),
    "store": (overwritten, np.float32([[1, 4, 5], [4, 5, -6]])),
    "cond": (
        lambda x: F.cond(x[0, 0] > 0, [x.layout], lambda: x.sum(0) + x, lambda: -x)[0],
        A.sum(0) + A,
    ),
    "loop": (lambda x: F.while_loop([x], lambda y: y[0, 0] < 5, lambda y: y + y)[0], 8 * A),
}


@pytest.mark.parametrize("case", CASES)
def test_a_function_gives_the_same_at_once_and_compiled(case):
    fn, expected = CASES[case]
    for run in (fn, compilation.compile(fn)(floats(2, 3))):
        np.testing.assert_array_equal(run(Tensor(A)).to_numpy(), expected, strict=True)


def test_new_tensors_follow_the_defaults():
    assert Tensor([1, 2]).type == TensorType(DType.float32, [2], CPU())
    assert Tensor(np.int16([1])).dtype is DType.int16
    with default_device(Accelerator()):
        assert Tensor.ones([2]).type == TensorType(DType.bfloat16, [2], Accelerator())
    with default_dtype(DType.int8):
        assert Tensor.full([], 3).item() == 3
        assert Tensor.zeros([1]).dtype is DType.int8
    with pytest.raises(InputError, match="convert it first"):
        Tensor(A, dtype=DType.int32)


def test_dlpack_shares_memory_and_the_constructor_copies():
    array = A.copy()
    shared, copied = Tensor.from_dlpack(array), Tensor(array)
    shared[0, 0] = 9
    assert (array[0, 0], np.from_dlpack(copied)[0, 0]) == (9, 1)


def test_arguments_and_results_nest():
    def combine(pair, scale, *, bias):
        return {"sum": [(pair["a"] + 2 * pair["b"]) * scale + bias], "label": None}

    spec = floats("n", 3)
    run = compilation.compile(combine)({"a": spec, "b": spec}, 2.0, bias=floats())
    result = run({"b": Tensor(A), "a": A * 0}, 2.0, bias=Tensor(1))
    assert result["label"] is None
    np.testing.assert_array_equal(result["sum"][0].to_numpy(), 4 * A + 1)
    with pytest.raises(InputError, match=r"compiled as 2\.0, not as 3\.0"):
        run({"a": A, "b": A}, 3.0, bias=Tensor(1))
    with pytest.raises(TypeError, match=r"0\['b'\] is missing"):
        run({"a": A}, 2.0, bias=Tensor(1))


def test_a_staged_function_is_a_graph_like_any_other(tmp_path):
    staged = compilation.stage(lambda x: x * F.constant_external("w", floats(3)))(floats("n", 3))
    assert staged.in_layouts == staged.out_layouts == [floats("n", 3)]
    assert "Mul" in str(staged)
    refgraph.save(staged, tmp_path / "staged.onnx")
    model = refgraph.compile(tmp_path / "staged.onnx", weights={"w": A[0]})
    np.testing.assert_array_equal(model.run({"input0": A})[0], A * A[0])
    run = compilation.CompiledCallable(staged, {"w": Tensor(A[1])})
    np.testing.assert_array_equal(run(A).to_numpy(), A * A[1])


def test_only_a_buffer_argument_can_be_written():
    def bump(x):
        x[0] = x[0] + 1

    state = Tensor(A)
    compilation.compile(bump)(BufferLayout(DType.float32, [2, 3], CPU()))(state)
    np.testing.assert_array_equal(state.to_numpy(), A + np.array([[1], [0]]))
    with pytest.raises(TypeError, match="BufferLayout"):
        compilation.stage(bump)(floats(2, 3))
    with pytest.raises(TypeError, match="BufferLayout"):
        compilation.stage(lambda: bump(state))()


def test_misuse_is_named():
    with pytest.raises(TypeError, match="no contents"):
        compilation.stage(lambda x: x if x[0] > 0 else -x)(floats(1))
    with pytest.raises(TypeError, match=r"tensor\.layout"):
        compilation.stage(lambda x: x)(Tensor(A))
    with pytest.raises(InputError, match="'w'"):
        compilation.compile(lambda: F.constant_external("w", floats(1)))()
    with pytest.raises(GraphError, match="broadcast"):
        Tensor(A) + Tensor([1, 2])


def test_draws_follow_the_seed_and_change_from_run_to_run():
    draws = []
    for seed in (1, 1, 2):
        random.set_seed(seed)
        draws.append(random.uniform([500], (2, 3)).to_numpy())
    assert np.array_equal(draws[0], draws[1])
    assert not np.array_equal(draws[0], draws[2])
    assert 2 <= draws[0].min() < 2.1 and 2.9 < draws[0].max() < 3
    run = compilation.compile(lambda: random.normal([500], mean=5))()
    first, second = run().to_numpy(), run().to_numpy()
    assert abs(first.mean() - 5) < 0.3
    assert not np.array_equal(first, second)
