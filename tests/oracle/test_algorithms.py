"""What real kernels do is legal, and what only looks like it is not."""

import numpy as np
import pytest
import scipy.fft
import scipy.special

from refgraph.oracle import judge
from tests import support
from tests.oracle.common import bf16, f16, f32, normal, of_graph, of_node, scaled


def winograd(x, w, points, dtype=f32):
    """F(m x m, 3 x 3) by interpolation at `points` and at infinity, with no padding."""
    n, m = len(points) + 1, len(points) - 1

    def powers(count):
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    def transformed(matrix, tiles):
        matrix = matrix.astype(f32)
        return (matrix @ tiles.astype(f32) @ matrix.T).astype(dtype)

    tiles = np.lib.stride_tricks.sliding_window_view(x, (n, n), (2, 3))[:, :, ::m, ::m]
    data, filters = transformed(np.linalg.inv(powers(n)).T, tiles), transformed(powers(3), w)
    products = np.einsum("nchwij,kcij->nkhwij", data.astype(f32), filters.astype(f32))
    y = transformed(powers(m).T, products.astype(dtype)).transpose(0, 1, 2, 4, 3, 5)
    return y.reshape(*y.shape[:2], x.shape[2] - 2, -1)


def by_fft(x, w):
    size = x.shape[2:]
    spectrum = np.einsum("nchw,kchw->nkhw", scipy.fft.rfft2(x), scipy.fft.rfft2(w, size).conj())
    return scipy.fft.irfft2(spectrum, size)[..., : size[0] - 2, : size[1] - 2]


CONVOLUTIONS = {
    "F(2, 3)": lambda x, w: winograd(x, w, [0, 1, -1]),
    "F(4, 3)": lambda x, w: winograd(x, w, [0, 1, -1, 2, -2]),
    "F(6, 3)": lambda x, w: winograd(x, w, [0, 1, -1, 2, -2, 0.5, -0.5]),
    "FFT": by_fft,
}
IMAGES = {
    "normal": normal(1, 32, 26, 26),
    "black background": np.pad(abs(normal(1, 3, 4, 4)), [(0, 0), (0, 0), (11, 11), (11, 11)]),
    "pixels": np.rint(128 + 30 * normal(1, 1, 26, 26)),
}


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("algorithm", CONVOLUTIONS)
def test_a_convolution_may_work_on_transformed_operands(algorithm, image):
    x = IMAGES[image]
    w = normal(8, x.shape[1], 3, 3, seed=1)
    w = np.rint(3 * w) if image == "pixels" else w
    y = CONVOLUTIONS[algorithm](x, w)
    assert of_node("Conv", [x, w], y).verdict == "conforms"
    rectified = of_graph("c = Conv(x, w)  y = Relu(c)", {"x": x, "w": w}, np.maximum(y, 0))
    assert rectified.verdict == "conforms"


def test_a_convolution_is_still_tight_and_strict_pins_the_direct_one():
    x, w = IMAGES["black background"], normal(8, 3, 3, 3, seed=1)
    y = by_fft(x, w)
    assert of_node("Conv", [x, w], y, profile="strict").verdict == "violation"
    assert of_node("Conv", [x, w], scaled(y, 1 + 3e-5)).verdict == "violation"


def test_the_mildest_transform_may_be_stored_in_16_bits():
    x, w = normal(1, 16, 26, 26, dtype=f16), normal(8, 16, 3, 3, seed=1, dtype=f16)
    y = winograd(x, w, [0, 1, -1], f16)
    assert of_node("Conv", [x, w], y).verdict == "conforms"
    assert of_node("Conv", [x, w], scaled(y, 1.01)).verdict == "violation"


def step(function, x):
    return function(x.astype(f32)).astype(x.dtype)


def softmax(x):
    powers = step(np.exp, x - x.max(-1, keepdims=True))
    return powers / step(lambda x: x.sum(-1, keepdims=True), powers)


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - step(np.log, step(lambda x: x.sum(-1, keepdims=True), step(np.exp, shifted)))


STEPWISE = {
    "Softmax": lambda x, _: softmax(x),
    "LogSoftmax": lambda x, _: log_softmax(x),
    "Sigmoid": lambda x, t: t(1) / (t(1) + step(np.exp, -x)),
    "Softplus": lambda x, t: step(np.log, t(1) + step(np.exp, x)),
    "Gelu": lambda x, t: x * t(0.5) * (t(1) + step(scipy.special.erf, x * t(0.5**0.5))),
    "Mish": lambda x, _: x * step(np.tanh, step(np.log1p, step(np.exp, x))),
}


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("op", STEPWISE)
def test_a_16_bit_function_may_round_each_step(op, dtype):
    x = (2.5 * normal(16, 256)).clip(-10, 10).astype(dtype)
    assert of_node(op, [x], STEPWISE[op](x, dtype)).verdict == "conforms"


@pytest.mark.parametrize("dtype", [f16, bf16])
def test_a_16_bit_product_may_be_split_into_a_few_stored_parts(dtype):
    a, b = normal(64, 512, dtype=dtype), normal(512, 64, seed=1, dtype=dtype)
    parts = zip(np.split(a.astype(f32), 8, 1), np.split(b.astype(f32), 8), strict=True)
    y = np.add.accumulate([(x @ w).astype(dtype) for x, w in parts])[-1]
    assert of_node("MatMul", [a, b], y).verdict == "conforms"


@pytest.mark.parametrize(
    ("op", "other"),
    [
        ("Gelu", lambda x: x * scipy.special.expit(1.702 * x)),
        ("Sigmoid", lambda x: np.clip(x / 4 + 0.5, 0, 1)),
        ("Mish", lambda x: x * scipy.special.expit(x)),
    ],
)
def test_16_bits_do_not_excuse_another_function(op, other):
    x = normal(1024, dtype=bf16)
    assert of_node(op, [x], step(other, x)).verdict == "violation"


def in_fixed_point(sums, scale):
    """A product with a mantissa of 31 bits, rounded, and then a shift that rounds again."""
    fraction, exponent = np.frexp(scale)
    high = (sums.astype(np.int64) * round(fraction * 2**31) + 2**30) >> 31
    steps = np.sign(high) * ((abs(high) + (1 << -exponent - 1)) >> -exponent)
    return steps.clip(-128, 127).astype(np.int8)


def test_requantising_may_be_done_in_fixed_point():
    a, b = (np.rint(12 * normal(64, 16, seed=i)).astype(np.int8) for i in (0, 1))
    scales, zero = f32([0.02, 0.5, 0.213]), np.int8(0)
    sums = a.astype(int) @ b.T
    y = in_fixed_point(sums, float(scales[0]) * float(scales[1]) / float(scales[2]))

    def inputs(x, w):
        return [x, scales[0], zero, w, scales[1], zero, scales[2], zero]

    assert of_node("QLinearMatMul", inputs(a, b.T), y).verdict == "conforms"
    assert of_node("QLinearMatMul", inputs(a, b.T), y, profile="strict").verdict == "violation"
    floored = np.floor(sums * scales[0] * scales[1] / scales[2]).clip(-128, 127).astype(np.int8)
    assert of_node("QLinearMatMul", inputs(a, b.T), floored).verdict == "violation"
    assert (
        of_node("QLinearConv", inputs(a[..., None], b[..., None]), y[..., None]).verdict
        == "conforms"
    )
    fused = """g (int8[64,16] a, int8[16,64] b) => (y)
        <float sa = {0.02}, float sb = {0.5}, float sy = {0.213}, int8 z = {0}> {
        x = DequantizeLinear(a, sa)  w = DequantizeLinear(b, sb)
        t = MatMul(x, w)  y = QuantizeLinear(t, sy, z) }"""
    verdicts = [
        judge(support.program(fused), {"a": a, "b": b.T}, [x]).verdict for x in (y, floored)
    ]
    assert verdicts == ["conforms", "violation"]


def test_a_step_on_the_way_may_be_a_flushed_subnormal():
    x, flushed = f32([0, -87.2, -80]), f32([1, 0, np.exp(-80)])
    assert of_node("Softmax", [x], flushed).verdict == "conforms"
    assert of_node("Softmax", [x], flushed, profile="strict").verdict == "violation"
    assert of_node("Softmax", [x], f32([1, 0, 0])).verdict == "violation"
    a = np.full((2, 64), 1e-19, f32) * f32([[1], [1e19]])
    assert of_node("MatMul", [a, a[0]], f32([0, 64e-19])).verdict == "conforms"
