"""16-bit floats are stored as they are and computed in float32, on each instruction path."""

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.ir import dtypes
from tests.engine.support import (
    assert_on_kernels,
    check,
    check_canonical,
    judged,
    kernels_of,
    normal,
    with_weights,
)
from tests.support import assert_same, parse

pytestmark = [
    pytest.mark.usefixtures("every_path"),
    pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16]),
]


def cast(x, dtype):
    check_canonical("Cast", x, to=dtypes.TABLE[np.dtype(dtype)].code)


@pytest.mark.filterwarnings("ignore:invalid value")  # some are signalling NaNs
def test_every_number_and_every_tie_is_converted_exactly(dtype):
    numbers = np.arange(2**16, dtype=np.uint16).view(dtype)
    cast(numbers, np.float32)
    cast(numbers.reshape(256, 256)[:19, :21].T, np.float32)
    bits = numbers.astype(np.float32).view(np.uint32)
    ties = np.float32((np.float64(numbers[1:]) + np.float64(numbers[:-1])) / 2).view(np.uint32)
    beyond = np.float32([65519.996, 65520, 65536, 1e9, 3.39e38, 3.4e38, -3.4e38]).view(np.uint32)
    cast(np.concatenate([bits, ties - 1, ties, ties + 1, beyond]).view(np.float32), dtype)
    near_ties = np.int64([2**40 + 2**32 + 1, -(2**62) - 2**54 - 1, 2**30 + 2**22 + 1, -(2**63), 0])
    cast(near_ties, dtype)
    cast(near_ties.astype(np.int32), dtype)


def test_loops(dtype):
    x, y = normal((3, 5, 37), dtype), normal(37, dtype, seed=1)
    for op in ["Add", "Div", "Max", "Less"]:
        check_canonical(op, x, y)
    check_canonical("Mul", x, x[..., :1])
    check_canonical("Clip", np.array([-np.inf, 1, np.inf], dtype), dtype(0.5))
    check("Pow", x, dtype(2), constant=[1])
    for op in ["Erf", "Softmax", "ReduceMean", "Gelu", "LpNormalization"]:
        check(op, x)
    check("ReduceSum", x, [0], constant=[1])
    check("LayerNormalization", x, y, y, constant=[1])


@pytest.mark.parametrize("constant", [[], [1]])
def test_products(dtype, constant):
    for rows, depth, columns in [(1, 5, 7), (1, 70, 330), (2, 257, 17), (7, 600, 65), (150, 9, 64)]:
        a, b = normal((rows, depth), dtype), normal((depth, columns), dtype, seed=1)
        check("MatMul", a, b, constant=constant)
    check("MatMul", normal((2, 3, 5), dtype), normal((2, 5, 9), dtype), constant=constant)
    operands = (normal(shape, dtype) for shape in [(7, 9), (21, 7), 21])
    check("Gemm", *operands, constant=constant, transA=1, transB=1, alpha=0.5)


@pytest.mark.parametrize("constant", [[], [1, 2]])
def test_windows(dtype, constant):
    x, w, bias = normal((1, 6, 9, 8), dtype), normal((6, 6, 3, 2), dtype, seed=1), normal(6, dtype)
    for op in ["Conv", "ConvTranspose"]:
        check(op, x, w, bias, constant=constant, pads=(1, 0, 1, 1), strides=(2, 1))
    winograd = normal((1, 16, 18, 18), dtype), normal((16, 16, 3, 3), dtype, seed=1)
    check("Conv", *winograd, constant=constant)
    check_canonical("MaxPool", x, kernel_shape=(2, 3))
    check("AveragePool", x, kernel_shape=(2, 3))


def test_spelled_out_attention(dtype):
    model = parse(
        "g (T[2,7,9] q, T[2,9,19] k, T[2,19,5] v) => (y) "
        "{ s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }".replace("T", dtype.__name__)
    )
    shapes = {"q": (2, 7, 9), "k": (2, 9, 19), "v": (2, 19, 5)}
    feeds = {name: normal(shape, dtype) / dtype(4) for name, shape in shapes.items()}
    assert_on_kernels(judged(model, feeds))


def test_each_node_rounds_even_if_it_is_fused(dtype):
    text = "g (T[19] x) => (y) { a = Mul(x, x)  b = Add(a, x)  c = Div(b, x)  y = Sub(c, x) }"
    model, x = parse(text.replace("T", dtype.__name__)), normal(19, dtype) * dtype(100)
    assert_same(*(refgraph.compile(model, one).run({"x": x})[0] for one in ("cpu", "reference")))


def test_the_steps_of_a_node_have_the_range_of_float32(dtype):
    check("ReduceL2", np.full(2**18 + 1, 1e-4, dtype))  # so many squares go through memory
    check("ReduceL2", np.full(3, 300, dtype))


def test_a_product_reads_a_weight_that_is_cast(dtype):
    text = "g (float[3, 70] x) => (y) { w = Cast<to=1>(stored)  y = MatMul(x, w) }"
    recording = judged(with_weights(text, stored=normal((70, 70), dtype)), {"x": normal((3, 70))})
    assert_on_kernels(recording)
    assert kernels_of(recording) == [("matmul", "MatMul")]
