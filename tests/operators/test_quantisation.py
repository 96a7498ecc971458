"""Linear quantisation, and the matrix products of quantised operands."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.ir import dtypes
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests.support import apply, assert_same, one_node, onnxruntime_run, parse

seeds = st.integers(0, 2**32)


def verdict(model, feeds, results=None):
    results = onnxruntime_run(model, feeds) if results is None else results
    return judge(from_proto(model), feeds, results).verdict


def codes(random, shape, dtype):
    low, high = dtypes.bounds(np.dtype(dtype))
    return np.asarray(random.integers(low, high, shape, endpoint=True)).astype(dtype)


@st.composite
def layouts(draw):
    """A shape, the shape of its scale, attributes, and where an element finds its scale."""
    shape = tuple(draw(st.lists(st.integers(2, 5), min_size=1, max_size=3)))
    axis, block = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.integers(1, 4))
    a = axis % len(shape)
    blocked = (*shape[:a], -(-shape[a] // block), *shape[a + 1 :])
    kinds = [
        ((), {}, lambda i: ()),
        ((shape[a],), {"axis": axis}, lambda i: i[a]),
        (
            blocked,
            {"axis": axis, "block_size": block},
            lambda i: (*i[:a], i[a] // block, *i[a + 1 :]),
        ),
    ]
    return shape, *draw(st.sampled_from(kinds))


INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, dtypes.INT4, dtypes.UINT4, dtypes.INT2]


@given(layouts(), st.sampled_from(INTEGERS), seeds)
def test_each_element_follows_the_formulas(layout, dtype, seed):
    shape, scale_shape, attributes, place = layout
    random = np.random.default_rng(seed)
    x = (random.integers(-600, 600, shape) / 4).astype(np.float32)
    scale = np.asarray(2.0 ** random.integers(-2, 6, scale_shape), np.float32)
    zero = codes(random, scale_shape, dtype)
    y = apply("QuantizeLinear", x, scale, zero, **attributes)
    back = apply("DequantizeLinear", y, scale, zero, **attributes)
    low, high = dtypes.bounds(np.dtype(dtype))
    for i in np.ndindex(shape):
        step, offset = float(scale[place(i)]), int(zero[place(i)])
        code = min(max(round(Fraction(float(x[i])) / Fraction(step)) + offset, low), high)
        assert (int(y[i]), back[i]) == (code, (code - offset) * step)


@settings(max_examples=40)
@given(layouts(), st.sampled_from(INTEGERS[:4]), st.sampled_from([np.float32, np.float16]), seeds)
def test_onnxruntime_conforms(layout, dtype, real, seed):
    shape, scale_shape, attributes, _ = layout
    random = np.random.default_rng(seed)
    scale = np.asarray(10 ** random.uniform(-3, -1, scale_shape), real)
    zero = codes(random, scale_shape, dtype)
    if attributes.get("block_size") and scale.size == 1:
        attributes = {}  # onnxruntime wants no block size with a single scale
    x = random.normal(0, 2, shape).astype(real)
    for op, operand in (("QuantizeLinear", x), ("DequantizeLinear", codes(random, shape, dtype))):
        assert verdict(*one_node(op, operand, scale, zero, opset=21, **attributes)) == "conforms"


@pytest.mark.parametrize("opset", [10, 13, 19, 23, 25])
def test_half_steps_go_as_in_float32(opset):
    scale = np.float32(0.037)
    x = (np.arange(200, dtype=np.float32) + np.float32(0.5)) * scale
    model, feeds = one_node("QuantizeLinear", x, scale, opset=opset)
    assert_same(refgraph.compile(model).run(feeds)[0], np.rint(x / scale).astype(np.uint8))
    by_reciprocal = np.rint(x * (1 / scale)).astype(np.uint8)
    assert (by_reciprocal != np.rint(x / scale)).any()
    assert verdict(model, feeds, [by_reciprocal]) == verdict(model, feeds) == "conforms"


def test_an_exact_tie_has_one_answer():
    model, feeds = one_node("QuantizeLinear", [0.25, 0.75, 1.25], 0.5, np.uint8(1))
    assert verdict(model, feeds, [np.uint8([1, 3, 3])]) == "conforms"
    assert verdict(model, feeds, [np.uint8([2, 3, 4])]) == "violation"


def test_precision_rounds_the_quotient():
    zero = np.int16(0)
    assert apply("QuantizeLinear", [2049.0], 1.0, zero).tolist() == [2049]
    assert apply("QuantizeLinear", [2049.0], 1.0, zero, precision=10).tolist() == [2048]
    assert apply("QuantizeLinear", [2049.0], np.float16(1), zero).tolist() == [2048]
    assert apply("QuantizeLinear", np.int32([7, 5]), np.int32(2), output_dtype=0).tolist() == [4, 2]


def test_float_codes_are_not_rounded_to_integers():
    y = apply("QuantizeLinear", [0.5, 1e4, -0.0], 2.0, output_dtype=17)
    assert_same(y.astype(np.float32), [0.25, 448, -0.0])
    y = apply("QuantizeLinear", [1e4], 2.0, output_dtype=17, saturate=0)
    assert np.isnan(y.astype(np.float32)).all()
    power = np.array(4, dtypes.FLOAT8_E8M0)
    back = apply("DequantizeLinear", np.array([1.5], dtypes.FLOAT4_E2M1), power, output_dtype=10)
    assert_same(back, np.float16([6]))


@settings(max_examples=30)
@given(st.floats(-3, 3), st.integers(-20, 20), seeds)
def test_dynamic_quantisation(centre, exponent, seed):
    x = (np.random.default_rng(seed).normal(centre, 1, (4, 50)) * 10.0**exponent).astype(np.float32)
    model, feeds = one_node("DynamicQuantizeLinear", x, outputs=3, opset=11)
    y, scale, zero = refgraph.compile(model).run(feeds)
    assert np.abs((y.astype(float) - zero) * scale - x).max() <= 0.5001 * scale
    assert verdict(model, feeds) == "conforms"


@pytest.mark.parametrize("size", [0, 3])
def test_dynamic_quantisation_of_no_range(size):
    y, scale, zero = apply("DynamicQuantizeLinear", np.zeros(size, np.float32), outputs=3)
    assert (y.tolist(), scale, zero) == ([0] * size, 1, 0)


PRODUCTS = [
    ((3,), (3,), (), ()),
    ((3,), (2, 3, 4), (1,), (4,)),
    ((3, 3), (3,), (3,), (1,)),
    ((3, 3), (3, 3), (3,), (3,)),
    ((2, 4, 3), (2, 3, 5), (2, 4, 1), (2, 1, 5)),
    ((2, 0), (0, 3), (), ()),
]


@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
def test_products_against_integer_arithmetic(shapes):
    random = np.random.default_rng(1)
    a, b, a_zero, b_zero = map(codes, [random] * 4, shapes, [np.uint8, np.int8] * 2)

    def by_row(x):
        return x[:, None] if x.ndim == 1 and a.ndim > 1 else x

    left, right = a.astype(int) - by_row(a_zero), b.astype(int) - b_zero
    assert_same(apply("MatMulInteger", a, b, a_zero, b_zero), np.int32(left @ right))
    a_scale, b_scale = (np.float32(2.0 ** random.integers(-2, 2, s)) for s in shapes[2:])
    real = (left * by_row(a_scale)) @ (right * b_scale)
    y = apply("QLinearMatMul", a, a_scale, a_zero, b, b_scale, b_zero, 256.0, np.int8(3))
    assert_same(y, np.int8(np.clip(np.rint(real / 256) + 3, -128, 127)))


def test_a_long_sum_is_exact_until_it_leaves_32_bits():
    fits, too_long = np.full(33_001, 255, np.uint8), np.full(33_100, 255, np.uint8)
    assert apply("MatMulInteger", fits, fits) == 33_001 * 255**2
    model, feeds = one_node("MatMulInteger", too_long, too_long)
    assert refgraph.compile(model).run(feeds)[0] == 33_100 * 255**2 - 2**32
    assert verdict(model, feeds, [np.array(2**31 - 1, np.int32)]) == "inconclusive"


@pytest.mark.parametrize("seed", range(5))
def test_onnxruntimes_products_conform(seed):
    random = np.random.default_rng(seed)
    a, b, zero = (codes(random, shape, np.uint8) for shape in [(2, 9, 64), (64, 30), ()])
    assert verdict(*one_node("MatMulInteger", a, b, zero, zero, opset=10)) == "conforms"
    scales = random.uniform(0.01, 0.02, 30).astype(np.float32)
    operands = a, 0.013, zero, b, scales, codes(random, 30, np.uint8), 0.7, np.uint8(128)
    assert verdict(*one_node("QLinearMatMul", *operands, opset=10)) == "conforms"


def test_dims_stay_symbolic():
    text = """g (float[n, k] x, int8[k, m] w, float[m] s) => (y) {
      q, scale, zero = DynamicQuantizeLinear(x)
      p = MatMulInteger(q, w, zero)
      y = DequantizeLinear(p, s)
    }"""
    assert str(refgraph.compile(parse(text)).outputs[0].type) == "float32[n, m]"
