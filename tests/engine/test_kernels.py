"""Each kernel, on each instruction path, is held to the reference and is seen to have run."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.engine.cpu.maps import LANES
from refgraph.engine.planning.support import ON_FLOATS
from refgraph.ir import dtypes
from tests.engine.support import check, check_canonical, judged, kernels_of, normal
from tests.support import apply, assert_same, one_node

pytestmark = pytest.mark.usefixtures("every_path")

UNARY = [*(op for op in ON_FLOATS if op != "Div"), "Abs", "Neg"]
ARITHMETIC = ["Add", "Div", "Max", "Min", "Mul", "Pow", "Sub"]
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
REDUCTIONS = ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64]

_INFO = np.finfo(np.float32)
_SIZES = [0, _INFO.smallest_subnormal, _INFO.tiny, 1e-20, 0.5, 1, 2, 3, 100, _INFO.max, np.inf]
SPECIAL = np.float32([*_SIZES, *(-float(size) for size in _SIZES)])
EDGES = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan])


def all_pairs(x):
    return np.stack(np.meshgrid(x, x))


def whole(shape, dtype, seed=0):
    low, high = dtypes.bounds(np.dtype(dtype))
    return np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    for shape in [(), (67,), (3, 5, 7)]:
        check(op, normal(shape))
    check(op, SPECIAL[np.abs(SPECIAL) != _INFO.max] if op in ("Sin", "Cos", "Tan") else SPECIAL)
    check_canonical(op, EDGES[-1:] if op in ("Acos", "Softplus") else EDGES)


@pytest.mark.parametrize(("op", "reach"), [("Exp", 87), ("Tanh", 12), ("Erf", 5), ("Sigmoid", 87)])
def test_the_vectorised_functions_are_within_a_few_units_of_the_last_place(op, reach):
    small = np.geomspace(1e-30, 1, 5000)
    x = np.float32([*np.linspace(-reach, reach, 200_001), *small, *-small])
    (found,) = refgraph.compile(one_node(op, x)[0], "cpu").run({"x0": x})
    exact = apply(op, x.astype(np.float64))
    units = np.abs(found - exact) / np.spacing(np.abs(exact).astype(np.float32))
    assert units.max() <= (6 if op == "Erf" else 2.5)


def test_attributes_of_activations():
    check("Gelu", normal(67), approximate="tanh")
    check("Elu", normal(67), alpha=0.3)
    check_canonical("Exp", np.float32([88.73, 1e9, -200, -1e9]))


@pytest.mark.parametrize("op", [*ARITHMETIC, *COMPARISONS])
def test_binary(op):
    pairs = [((), ()), ((67,), (67,)), ((), (19,)), ((3, 1, 17), (5, 1)), ((2, 1700), (1700,))]
    for a, b in [*pairs, *(pair[::-1] for pair in pairs[2:])]:
        check(op, normal(a), normal(b, seed=1))
    check(op, normal(19), np.float32(2), constant=[1])
    check(op, np.float32(3), normal(19), constant=[0])
    check(op, SPECIAL[:, None], SPECIAL)
    check_canonical(op, *all_pairs(EDGES))


@pytest.mark.parametrize("exponent", [np.float32(3), np.int64(2), np.int32(-3), np.float64(0.5)])
def test_a_known_exponent(exponent):
    check("Pow", np.abs(normal(19)), exponent, constant=[1])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_at_their_full_width(dtype):
    a, b = whole((3, 19), dtype), whole(19, dtype, seed=1)
    for op in ["Add", "Sub", "Mul", "Max", "Min", *COMPARISONS]:
        check_canonical(op, a, b)
    check_canonical("Abs", a)
    check_canonical("Clip", a, dtype(3))
    check_canonical("Clip", a, None, dtype(100))
    check_canonical("Where", normal((3, 1)) > 0, a, b)


def test_truths():
    a, b = normal((3, 19)) > 0, normal(19, seed=1) > 0
    for op in ["And", "Or", "Xor", "Equal"]:
        check_canonical(op, a, b)
    check_canonical("Not", a)
    check_canonical("Where", a, np.resize(EDGES, 19), np.float32(1))
    check_canonical("Clip", EDGES, np.float32(-1))
    check_canonical("Max", EDGES, EDGES[:, None], np.float32(0))


def test_casts():
    sources = [normal(19) > 0, np.abs(normal(19)), *(whole(19, dtype) for dtype in INTEGERS)]
    sources += [whole(19, np.uint8).view(dtype) for dtype in (ml_dtypes.int4, ml_dtypes.uint4)]
    for x, to in itertools.product(sources, LANES):
        check_canonical("Cast", x, to=dtypes.TABLE[to].code)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(op):
    x = normal((3, 5, 37))
    for axes, keepdims in itertools.product([[0], [1], [-1], [2, 0], [0, 1, 2]], [0, 1]):
        check(op, x, axes, constant=[1], keepdims=keepdims)
    for noop in [0, 1]:
        check(op, x, np.zeros(0, np.int64), constant=[1], noop_with_empty_axes=noop)
    check(op, normal(()))
    check(op, np.full(10_001, 0.1, np.float32))
    check_canonical(op, all_pairs(EDGES), [0], constant=[1])


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceSum"])
def test_reduction_of_integers(op):
    for dtype, axes in itertools.product([np.int32, np.int64], [[0], [-1], [0, 2]]):
        check_canonical(op, whole((3, 5, 37), dtype) // 128, axes, constant=[1])
    if op != "ReduceSum":
        check_canonical(op, whole((40, 3), np.uint8), [1], constant=[1])


@pytest.mark.parametrize("op", ["LogSoftmax", "Softmax"])
def test_softmax(op):
    for axis in [0, 1, -1]:
        check(op, normal((3, 5, 17)), axis=axis)
    check(op, normal(4099))
    check(op, 30 * normal((5, 33)) + 1000)
    check(op, normal((2, 3, 5)), opset=11, axis=1)
    check(op, all_pairs(SPECIAL), axis=0)
    check_canonical(op, all_pairs(EDGES), axis=0)
    check_canonical(op, normal((3, 1)))


@pytest.mark.parametrize("constant", [[], [1]])
def test_matmul(constant):
    pairs = [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((2, 3, 67), (67, 7))]
    pairs += [((2, 1, 3, 5), (3, 5, 7)), ((3, 1100), (1100, 70)), ((301, 9), (9, 130))]
    pairs += [((1, 70), (70, 330)), ((2, 1, 9), (2, 9, 257)), ((2, 40), (40, 1700))]
    for a, b in pairs:
        check("MatMul", normal(a), normal(b, seed=1), constant=constant)
    check("MatMul", EDGES[:, None], EDGES[None], constant=constant)
    check("Gemm", normal((7, 9)), normal((21, 7)), normal(21), transA=1, transB=1, alpha=0.5)


def test_every_size_of_tile():
    for rows, columns in itertools.product(range(1, 10), [1, 4, 7, 16, 17, 33, 48, 63, 64]):
        a, b = (np.round(normal(shape, seed=rows)) for shape in [(rows, 5), (5, columns)])
        (found,) = refgraph.compile(one_node("MatMul", a, b)[0], "cpu").run({"x0": a, "x1": b})
        np.testing.assert_array_equal(found, a @ b)


WINDOWS = [
    ((2, 3, 11), (3,), {"pads": (2, 1), "dilations": (2,)}),
    ((1, 6, 9, 8), (3, 2), {"pads": (1, 0, 1, 1), "strides": (2, 3)}),
    ((2, 6, 7, 7), (3, 3), {"auto_pad": "SAME_LOWER", "strides": (2, 2)}),
    ((1, 3, 4, 5, 3), (2, 3, 1), {"pads": (1, 1, 0, 0, 1, 0)}),
    ((1, 69, 13, 14), (3, 3), {"pads": (1, 1, 1, 1)}),
    ((1, 600, 3), (2,), {"strides": (4,), "dilations": (2,)}),
]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize(("shape", "kernel", "geometry"), WINDOWS)
def test_convolution(op, shape, kernel, geometry):
    channels = shape[1]
    for group, maps, constant in [
        (1, 19, [1, 2]),
        (1, 1, []),
        (3, 6, [1]),
        (channels, channels, []),
    ]:
        weights = (maps, channels // group) if op == "Conv" else (channels, maps // group)
        operands = normal(shape), normal(weights + kernel, seed=1), normal(maps, seed=2)
        check(op, *operands, constant=constant, group=group, **geometry)


def test_a_transposed_convolution_with_room_to_spare():
    x, w = normal((1, 2, 3, 4)), normal((2, 3, 2, 2))
    check("ConvTranspose", x, w, strides=(3, 2), output_padding=(2, 1))
    check("ConvTranspose", x, w, strides=(2, 2), output_shape=(7, 9))
    for constant in [[], [1]]:
        broken = np.full_like(w, np.inf)
        check_canonical("ConvTranspose", np.abs(x), broken, constant=constant, on_kernels=False)


@pytest.mark.parametrize(("shape", "kernel", "geometry"), WINDOWS)
def test_pooling(shape, kernel, geometry):
    for ceil_mode in [0, 1]:
        options = {"kernel_shape": kernel, "ceil_mode": ceil_mode, **geometry}
        check_canonical("MaxPool", normal(shape), **options)
        for count_include_pad in [0, 1]:
            check("AveragePool", normal(shape), count_include_pad=count_include_pad, **options)


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, np.float32, np.int64])
def test_movement(dtype):
    x = np.round(normal((3, 21, 18))).astype(dtype)
    known = {"constant": range(1, 5)}
    for perm in itertools.permutations(range(3)):
        check_canonical("Transpose", x, perm=perm)
    check_canonical("Slice", x, [-1, 2], [-99, 17], [1, 2], [-3, 2], **known)
    check_canonical("Split", x, [1, 20], axis=1, outputs=2, **known)
    check_canonical("Expand", x[:, :1], [2, 3, 5, 18], **known)
    check_canonical("Tile", x, [2, 1, 3], **known)
    check_canonical("Pad", x, [1, -2, 0, 0, 3, -1], x[0, 0, 0], constant=[1])
    check_canonical("Pad", x, [5, -20], None, [2], **known)
    check_canonical("Gather", x, np.int64(-2), axis=1, **known)
    for axis in range(3):
        check_canonical("Concat", x, x[::-1], np.take(x, [], axis), axis=axis)
        check_canonical("Gather", x, np.int32([[2, -3], [0, 0]]), axis=axis)
        check_canonical("GatherElements", x, whole((2, 4, 5), np.int64) % 6 - 3, axis=axis)
    check_canonical("GatherND", x, [[2, -1], [0, 20]])
    check_canonical("GatherND", x, [[[2]], [[-1]], [[0]]], batch_dims=1)
    check_canonical("ScatterND", x, [[2, -1], [0, 3]], x[1, :2])


def test_large_movement_is_shared_among_threads():
    x = normal((3, 301, 270))
    check_canonical("Transpose", x, perm=(0, 2, 1))
    check_canonical("Concat", x, x, axis=2)
    check_canonical("Gather", x, whole(900, np.int64) % 301, axis=1)
    check_canonical("ConstantOfShape", [600, 600], constant=[0], value=np.int32([-7]))


@pytest.mark.parametrize("bad", [3, -4, 2**31, 2**63 - 1, -(2**63)])
def test_an_index_out_of_range_is_the_reference_s_error(bad):
    x = normal((3, 3))
    cases = [("Gather", x, [0, bad]), ("GatherElements", x, [[bad]]), ("GatherND", x, [[0, bad]])]
    for op, *inputs in [*cases, ("ScatterND", x, [[bad]], x[:1])]:
        model, feeds = one_node(op, *inputs)
        with pytest.raises(refgraph.RunError, match=f"{op}.*index {bad} is out of range"):
            refgraph.compile(model, "cpu").run(feeds)


def test_empty_tensors():
    empty = normal((2, 0, 3))
    for op, *inputs in [
        ("Exp", empty),
        ("Add", empty, normal(3)),
        ("Softmax", empty),
        ("Transpose", empty),
        ("ReduceSum", empty),
        ("MatMul", normal((2, 0)), normal((0, 3))),
        ("Conv", normal((0, 2, 5)), normal((3, 2, 2))),
        ("Gather", normal((3, 2)), np.zeros(0, np.int64)),
    ]:
        check_canonical(op, *inputs, on_kernels=False)


LAYOUTS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "strided": lambda x: x[::2, ::2],
    "repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_left_unchanged(layout):
    x = LAYOUTS[layout](normal((9, 9)))
    before = x.copy()
    check("Add", x, x[0])
    check("Softmax", x)
    check("MatMul", x, x)
    assert_same(x, before)


@pytest.mark.parametrize("dtype", [np.float64, np.uint32])
def test_other_dtypes_are_left_to_the_reference(dtype):
    x = np.arange(4).reshape(2, 2).astype(dtype)
    assert kernels_of(judged(*one_node("Add", x, x))) == [("reference", "Add")]


def test_only_the_result_of_a_node_may_overflow():
    check_canonical("Mul", np.float32([3e30]), np.float32([3e30]))
    large = np.float32([3e38, 3e38, -3e38])
    for op, *inputs in [
        ("ReduceL2", np.float32([3e30, 4e30])),
        ("LayerNormalization", np.float32([3e30, -3e30]), np.float32([1, 1])),
        ("MatMul", large, np.float32([2, 1, 2])),
    ]:
        recording = judged(*one_node(op, *inputs))
        assert np.isfinite(recording.outputs[0]).all() and not recording.segments[0].compiled
