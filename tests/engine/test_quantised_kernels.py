"""The kernels for codes of a few bits, on each instruction path."""

import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.engine.model import record
from refgraph.ir import dtypes
from refgraph.oracle import judge
from tests.engine.support import (
    assert_on_kernels,
    check,
    check_canonical,
    judged,
    kernels_of,
    node_with_constants,
    normal,
    with_weights,
)
from tests.engine.test_planner import plans  # noqa: F401
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("every_path")

BYTES = [np.uint8, np.int8]
CODES = [*BYTES, ml_dtypes.int4, ml_dtypes.uint4, np.int16, np.uint16]
MICROSOFT = {"domain": "com.microsoft"}

EDGES = [(1, 1, 1), (2, 3, 7), (3, 4, 8), (4, 5, 9), (5, 15, 15), (6, 17, 16), (7, 33, 17)]
EDGES += [(9, 65, 63), (13, 31, 65), (1, 513, 330), (150, 40, 130)]
"""Rows, depth and columns: around a tile, a word, a run, a vector, a panel and a chunk."""


def codes(shape, dtype, seed=0):
    low, high = dtypes.bounds(np.dtype(dtype))
    return np.asarray(np.random.default_rng(seed).integers(low, high + 1, shape)).astype(dtype)


def scales(shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng(seed).uniform(0.01, 0.1, shape)).astype(dtype)


@pytest.mark.parametrize("dtype", CODES)
def test_quantising_and_back(dtype):
    x = normal((3, 5, 37))
    for shape, layout in [
        ((), {}),
        ((1,), {}),
        ((5,), {"axis": 1}),
        ((37,), {"axis": -1}),
        ((3, 5, 3), {"axis": 2, "block_size": 16}),
        ((3, 3, 37), {"axis": 1, "block_size": 2}),
        ((1, 5, 37), {"axis": 0, "block_size": 4}),
    ]:
        parameters = scales(shape), codes(shape, dtype)
        constant = [1, 2] if len(shape) % 2 else []
        check("QuantizeLinear", x, *parameters, constant=constant, **layout)
        check_canonical(
            "DequantizeLinear", codes(x.shape, dtype, 1), *parameters, constant=constant, **layout
        )


def test_quantising_saturates_and_takes_ties_to_even():
    x = np.float32([0.5, 1.5, 2.5, -0.5, -1.5, 300, -300, 3e38, np.inf, -np.inf, np.nan])
    check_canonical("QuantizeLinear", x, np.float32(1), np.int8(3))
    check_canonical("QuantizeLinear", x, np.float32(0.25))
    check_canonical("QuantizeLinear", x[:7].astype(np.float16), np.float16(0.5), np.uint8(9))
    check("DequantizeLinear", codes(19, np.int32), np.float32(0.1))
    check("DequantizeLinear", codes(19, np.int8), np.float16(0.1))


def test_dynamic_quantisation():
    for x in [normal(()), normal(17), np.abs(normal((3, 7))), -np.abs(normal(257)), normal(40_001)]:
        check_canonical("DynamicQuantizeLinear", x, outputs=3)
    check_canonical("DynamicQuantizeLinear", np.zeros(9, np.float32), outputs=3)
    for flawed in [[1, np.nan], [np.inf, 1], [3e38, -3e38], [1e-44, 0]]:
        check_canonical("DynamicQuantizeLinear", np.float32(flawed), outputs=3, on_kernels=False)


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_products_of_bytes_are_exact(left, right):
    for i, (rows, depth, columns) in enumerate(EDGES):
        a, b = codes((rows, depth), left), codes((depth, columns), right, 1)
        zeros = [
            (),
            (codes((), left), codes((), right)),
            (codes(rows, left), codes(columns, right)),
        ]
        check_canonical("MatMulInteger", a, b, *zeros[i % 3], constant=[1, 3] if i % 2 else [])


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
def test_the_largest_bytes_do_not_saturate(left, right):
    a, b = (np.array(dtypes.bounds(np.dtype(x)), x)[:, None].repeat(1030, 1) for x in (left, right))
    check_canonical("MatMulInteger", a, b.T)
    check_canonical("MatMulInteger", a, b.T, a[::-1, 0], b[::-1, 0])


def test_batches_and_vectors_of_bytes():
    for a, b, a_zero, b_zero in [
        ((5,), (5,), (), (1,)),
        ((3, 5), (5,), (3,), ()),
        ((5,), (2, 5, 3), (), (2, 1, 3)),
        ((2, 3, 5), (5, 7), (2, 3, 1), (7,)),
        ((2, 1, 3, 5), (4, 5, 7), (3,), (4, 1, 7)),
    ]:
        shapes = enumerate([a, b, a_zero, b_zero])
        check_canonical("MatMulInteger", *(codes(shape, np.uint8, i) for i, shape in shapes))


@pytest.mark.parametrize("constant", [[], [1, 2, 3, 4, 5, 6, 7]])
def test_requantised_products(constant):
    for rows, columns, real in [((), (), np.float32), ((7,), (19,), np.float32), ((), (), np.half)]:
        a = codes((7, 33), np.uint8), scales(rows, real), codes(rows, np.uint8)
        b = codes((33, 19), np.int8, 1), scales(columns, real, 1), codes(columns, np.int8)
        check("QLinearMatMul", *a, *b, real(3), np.uint8(120), constant=constant)


@pytest.mark.parametrize(
    ("shape", "weights", "geometry"),
    [
        ((2, 3, 11), (5, 3, 3), {"pads": (2, 1), "dilations": (2,)}),
        ((1, 6, 9, 8), (9, 2, 3, 2), {"pads": (1, 0, 1, 1), "strides": (2, 3), "group": 3}),
        ((2, 4, 7, 7), (4, 1, 3, 3), {"auto_pad": "SAME_LOWER", "strides": (2, 2), "group": 4}),
        ((1, 17, 3, 3), (18, 17, 1, 1), {}),
    ],
)
def test_quantised_convolution(shape, weights, geometry):
    x, w, each = codes(shape, np.uint8), codes(weights, np.int8, 1), weights[:1]
    zero, zeros = np.uint8(130), codes(each, np.int8) // 16
    check_canonical("ConvInteger", x, w, **geometry)
    check_canonical("ConvInteger", x, w, zero, zeros, constant=[1, 3], **geometry)
    others = scales(()), zero, w, scales(each), zeros, np.float32(2), zero, codes(each, np.int16)
    check("QLinearConv", x, *others[:-1], np.int32(others[-1]), constant=range(1, 9), **geometry)


def test_the_fused_forms_of_onnxruntime():
    a = codes((7, 33), np.uint8), np.float32(0.1), np.uint8(120)
    b = codes((33, 19), np.int8, 1), scales(19), codes(19, np.int8) // 16
    y = np.float32(5), np.uint8(128)
    check("DynamicQuantizeMatMul", normal((7, 33)), *b, normal(19), constant=[1, 2, 3], **MICROSOFT)
    check("MatMulIntegerToFloat", *itertools.chain(*zip(a, b, strict=True)), **MICROSOFT)
    check("QGemm", *a, *b, np.arange(19, dtype=np.int32), *y, **MICROSOFT)
    check("QLinearAdd", *a, codes(33, np.uint8), np.float32(0.3), np.uint8(7), *y, **MICROSOFT)


def block_operands(rows, depth, columns, bits, block, zeros, dtype=np.float32):
    """MatMulNBits' operands and attributes. `zeros` is a dtype, or None."""
    blocks = -(-depth // block)
    b = codes((columns, blocks, block * bits // 8), np.uint8, 1)
    if zeros == np.uint8:
        zeros = codes((columns, -(-blocks * bits // 8)), np.uint8, 2)
    elif zeros:
        zeros = (scales((columns, blocks)) * 10 * 2**bits).astype(dtype)
    operands = normal((rows, depth), dtype), b, scales((columns, blocks), dtype), zeros
    return operands, {"K": depth, "N": columns, "bits": bits, "block_size": block, **MICROSOFT}


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_weights_in_blocks(bits, level):
    for i, sizes in enumerate(EDGES if bits == 4 else EDGES[2:-1:2] + EDGES[-2:-1]):
        zeros, block = [None, np.uint8, float][i % 3], [32, 16, 64, 32, 256][i % 5]
        operands, options = block_operands(*sizes, bits, block, zeros)
        bias, constant = (normal(sizes[2]), []) if i % 2 else (None, [1, 2, 3])
        check(
            "MatMulNBits", *operands, None, bias, constant=constant, accuracy_level=level, **options
        )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_in_blocks_with_16_bit_scales(dtype):
    for level, constant in [(0, [1, 2, 3]), (4, [])]:
        operands, options = block_operands(5, 70, 19, 4, 32, float, dtype)
        check("MatMulNBits", *operands, constant=constant, accuracy_level=level, **options)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_codes_in_blocks_do_not_saturate(bits):
    a, b = np.float32([[127] * 256, [-127] * 256]), np.full((3, 2, 16 * bits), 255, np.uint8)
    options = {"K": 256, "N": 3, "bits": bits, "block_size": 128, **MICROSOFT}
    check_canonical("MatMulNBits", a, b, np.ones((3, 2), np.float32), accuracy_level=4, **options)


@pytest.mark.parametrize("level", [0, 4])
def test_what_is_not_finite_reaches_the_product_of_blocks(level):
    (a, b, factors, _), options = block_operands(3, 40, 5, 4, 16, None)
    a[0, 35], a[1], options["accuracy_level"] = np.nan, 0, level
    model, feeds = node_with_constants("MatMulNBits", [a, b, factors], [1, 2], options)
    (y,) = refgraph.compile(model, "cpu").run(feeds)
    assert np.isnan(y[0]).all() and not y[1].any() and np.isfinite(y[2]).all()
    factors[0, 0] = np.inf
    check_canonical("MatMulNBits", np.abs(a[2:]), b, factors, on_kernels=False, **options)


@pytest.mark.parametrize(
    ("dtype", "bits"), [(np.uint8, 2), (np.uint8, 4), (np.uint8, 8), *((x, 4) for x in CODES[2:4])]
)
def test_rows_of_a_table_in_blocks(dtype, bits):
    per_byte, options = 8 // bits if dtype == np.uint8 else 1, {"bits": bits, "block_size": 16}
    table, zeros = codes((9, 40 // per_byte), dtype), codes((9, -(-3 // per_byte)), dtype, 1)
    for operands in [
        (np.int64([[8, -9], [9, -10], [3, 2**40]]), scales((9, 3)), zeros),
        (np.int32([0, -1]), scales((9, 3), np.float16)),
    ]:
        check_canonical("GatherBlockQuantized", table, *operands, **options, **MICROSOFT)


@pytest.mark.parametrize("dtype", CODES[:4])
def test_a_product_reads_the_codes_of_a_dequantised_weight(dtype):
    plain, gemm = "y = MatMul(x, w)", "y = Gemm<transB=1>(x, w)"
    for product, rows, shape, layout in [
        (plain, 7, (), ""),
        (plain, 1, (65,), "<axis=1>"),
        (plain, 2, (9, 65), "<axis=0, block_size=32>"),
        (gemm, 7, (65,), "<axis=0>"),
        (gemm, 1, (65, 12), "<axis=1, block_size=24>"),
    ]:
        model = with_weights(
            f"g (float[N, 267] x) => (y) {{ w = DequantizeLinear{layout}(c, s, z)  {product} }}",
            c=codes((267, 65) if product == plain else (65, 267), dtype),
            s=scales(shape),
            z=codes(shape, dtype, 1),
        )
        recording = judged(model, {"x": normal((rows, 267))})
        assert_on_kernels(recording)
        assert [kind for kind, _ in kernels_of(recording)] == ["matmul"]


@pytest.mark.parametrize(("shape", "layout"), [((70,), "<axis=0>"), ((70, 5), "<block_size=16>")])
def test_other_layouts_of_scales_are_dequantised_beforehand(shape, layout):
    text = f"g (float[3, 70] x) => (y) {{ w = DequantizeLinear{layout}(c, s)  y = MatMul(x, w) }}"
    model = with_weights(text, c=codes((70, 70), np.int8), s=scales(shape))
    assert [kind for kind, _ in kernels_of(judged(model, {"x": normal((3, 70))}))] == [
        "once",
        "matmul",
    ]


QDQ = """g (uint8[N, 90] x) => (y) {
  a = DequantizeLinear(x, s, z)  w = DequantizeLinear<axis=1>(c, each)
  sums = MatMul(a, w)  active = Relu(sums)  y = QuantizeLinear(active, step, z)
}"""


def test_a_product_between_quantisers_is_one_of_integers():
    weights = {"c": codes((90, 50), np.int8), "each": scales(50), "step": np.float32(4)}
    model = with_weights(QDQ, s=np.float32(0.1), z=np.uint8(100), **weights)
    recording = judged(model, {"x": codes((7, 90), np.uint8, 1)})
    assert_on_kernels(recording)
    assert kernels_of(recording) == [("matmul", "MatMul Relu QuantizeLinear")]
    weights["each"][3] = np.inf
    model = with_weights(QDQ, s=np.float32(0.1), z=np.uint8(100), **weights)
    feeds = {"x": codes((7, 90), np.uint8, 1)}
    assert_same(*(refgraph.compile(model, x).run(feeds)[0] for x in ("cpu", "reference")))


@pytest.mark.parametrize("level", [0, 4])
def test_codes_are_never_expanded_and_no_bit_depends_on_the_threads(level):
    for rows in [1, 5, 200]:
        operands, options = block_operands(rows, 1024, 1000, 4, 128, np.uint8)
        options["accuracy_level"] = level
        model, feeds = node_with_constants("MatMulNBits", operands, [1, 2, 3], options)
        first, *others = (refgraph.compile(model, "cpu", threads=count) for count in (1, 2, 5))
        tracemalloc.start()
        recording = record(first, feeds)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert_on_kernels(recording)
        assert rows > 5 or peak < 2 * operands[1].nbytes
        for other in others:
            assert_same(other.run(feeds)[0], recording.outputs[0])


LAYER = """g (float[b, n, 70] x) => (y, z, h) {
  c, step, zero = DynamicQuantizeLinear(x)
  first = MatMulInteger(c, w, zero)  second = MatMulInteger(c, v, zero)  other = MatMulInteger(c, v)
  sums = Sub(first, second)  all = Add(sums, other)  real = Cast<to=1>(all)  y = Mul(real, step)
  rounded = com.microsoft.MatMulNBits<K=70, N=19, block_size=32, accuracy_level=4>(x, b, s)
  again = com.microsoft.MatMulNBits<K=70, N=19, block_size=16, accuracy_level=4>(x, b16, s16)
  z = Concat<axis=-1>(rounded, again)
  half = Cast<to=10>(x)  left = MatMul(half, u)  right = MatMul(half, u)  h = Mul(left, right)
}"""


def test_products_that_share_an_operand_have_one_plan_for_all_sizes(plans):  # noqa: F811
    (_, b, s, _), _ = block_operands(1, 70, 19, 4, 32, None)
    (_, b16, s16, _), _ = block_operands(1, 70, 19, 4, 16, None)
    w, v = (codes((70, 19), np.int8, seed) for seed in (1, 2))
    u = scales((70, 19), np.float16)
    source = with_weights(LAYER, w=w, v=v, b=b, s=s, b16=b16, s16=s16, u=u)
    source.opset_import.add(version=1, **MICROSOFT)
    model = refgraph.compile(source, "cpu")
    for shape in [(2, 9, 70), (1, 1, 70), (3, 5, 70)]:
        recording = record(model, feeds := {"x": normal(shape)})
        assert_on_kernels(recording)
        assert judge(model.program, feeds, recording.outputs).verdict == "conforms"
    assert len(plans) == 1
