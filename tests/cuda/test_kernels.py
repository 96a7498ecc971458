"""Each kernel is held to the reference, and is seen to have run."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.engine.cuda import codegen, parts
from refgraph.ir import dtypes
from tests.cuda.grid import Grid
from tests.cuda.support import (
    check,
    graph,
    kinds_in,
    needs_nvrtc,
    node,
    normal,
    nvrtc,
    rehearse,
    standing_in,
)

pytestmark = pytest.mark.usefixtures("compiled_afterwards")

BFLOAT16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float16, BFLOAT16, np.float64]
BINARY = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less", "Greater"]
BINARY += ["LessOrEqual", "GreaterOrEqual"]
UNARY = [op for op in codegen.ON_FLOATS if op not in (*BINARY, "Where")]
UNARY += ["Elu", "Gelu", "IsInf"]
EDGES = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan])


def special(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2.5, 100, info.max, np.inf])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def whole(shape, dtype, seed=0):
    low, high = dtypes.bounds(np.dtype(dtype))
    return np.random.default_rng(seed).integers(low, high, shape, dtype, endpoint=True)


def each(ops, operands, exact=False, **arrays):
    """One graph with an output for each operator."""
    body = " ".join(f"y{i} = {op}({operands})" for i, op in enumerate(ops))
    outputs = ", ".join(f"y{i}" for i in range(len(ops)))
    return graph(body, outputs, opset=22, exact=exact, **arrays)


def test_functions(device):
    x = np.concatenate([normal(30), special(np.float32)])
    cases = [node(op, x) for op in UNARY if op not in ("Sin", "Cos", "Tan")]
    cases += [node(op, normal(48) * 30) for op in ("Sin", "Cos", "Tan")]
    cases += [node("Gelu", x, approximate="tanh"), node("Elu", x, alpha=0.3)]
    cases += [node("IsInf", x, detect_positive=0), node("Pow", x[:, None], x[:12])]
    cases += [
        node("Pow", x, one, constant=[1]) for one in (np.float32(3), np.int64(2), np.int8(-3))
    ]
    cases += [node(op, x[:, None], x[-20:]) for op in BINARY]
    cases += [each(["Exp", "Erf", "Sqrt"], "x", x=np.abs(normal(8, one))) for one in FLOATS[1:]]
    check(device, cases)


def test_infinities_nans_and_zeros_are_canonical(device):
    a, b = np.meshgrid(EDGES, EDGES)
    cases = [each(BINARY, "a, b", True, a=a, b=b), node("Clip", a, np.float32(-1), exact=True)]
    cases += [each(["Relu", "Sign", "Abs", "Neg", "Round", "IsNaN"], "a", True, a=a)]
    pairs = np.stack([a, b])
    for op in ("ReduceSum", "ReduceMax", "ReduceMin"):
        cases.append(node(op, pairs, [0], constant=[1], exact=True))
    check(device, [*cases, node("Softmax", pairs, axis=0, exact=True)])


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_16_bit_floats_round_at_each_node(device, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        finite = np.sort(every[np.isfinite(every)].astype(np.float64))[::61]
        ties = finite + np.spacing(np.abs(finite).astype(dtype)).astype(np.float64) / 2
    near = np.stack([ties, ties * (1 + 2**-40), ties * (1 - 2**-40)])
    top = np.array(np.inf, dtype).view(np.uint16)
    code, x = dtypes.TABLE[np.dtype(dtype)].code, normal(64, dtype)
    cases = [node("Cast", one, to=code, exact=True) for one in (near, np.float32(ties), EDGES)]
    cases += [node("Cast", every[every.view(np.uint16) % 2**15 <= top], to=1, exact=True)]
    check(device, [*cases, graph("a = Mul(x, x) b = Add(a, x) y = Div(b, a)", exact=True, x=x)])


def test_integers_are_exact_at_their_full_width(device):
    cases = []
    for dtype in (np.int8, np.uint16, np.int32, np.int64, np.uint64):
        a, b = whole((3, 8), dtype), whole(8, dtype, seed=1)
        a[0, :2], b[:3] = np.iinfo(dtype).min, np.array([-1, 0, 7]).astype(dtype)
        ops = BINARY if dtype == np.int64 else ["Mul", "Div", "Less"]
        cases.append(each(ops, "a, b", True, a=a, b=b))
    a = whole((3, 40), np.int64)
    cases += [each(["BitwiseAnd", "BitwiseOr", "BitwiseXor"], "a, b", True, a=a, b=a[::-1])]
    cases += [each(["Abs", "Neg", "Sign", "Relu", "BitwiseNot"], "a", True, a=a)]
    cases += [each(["ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd"], "a", True, a=a | 1)]
    cases += [node("Clip", a, None, np.int64(-(2**60)), constant=[2], exact=True)]
    cases += [each(["And", "Or", "Xor", "Equal"], "a, b", True, a=a > 0, b=a[0] > 0)]
    cases += [graph("n = Not(c) y = Where(n, a, b)", exact=True, c=a[:, :1] > 0, a=a, b=a[0])]
    check(device, [*cases, node("ReduceMax", a[:, :3] > 0, [1], constant=[1], exact=True)])


def test_casts(device):
    floats = np.concatenate([EDGES, np.float32([-0.9, 127.9, 255.5, 2**31, -(2**31), 2**63])])
    sources = [floats, floats > 1, whole(8, np.int64), whole(8, np.uint8), normal(8, np.float16)]
    casts = [f"Cast<to={code}>" for code in (1, 2, 6, 7, 9, 10, 11, 13)]
    check(device, [each(casts, "x", True, x=x) for x in sources])


def test_packs_of_elements(device):
    """Whatever is not aligned or not dense is read one by one."""
    sliced = "s = Slice(x, start, stop, axis, step) y = Add(s, b)"
    cases = [node("Add", normal(a), normal(b)) for a, b in [((), ()), ((3, 1, 8), (5, 1))]]
    cases += [node("Add", normal((6, 6)), normal(6)), node("Add", normal(4099), normal(()))]
    for start, stop, step in [(1, 9, 1), (4, 12, 1), (0, 16, 2), (15, 7, -1)]:
        steering = {"start": [start], "stop": [stop], "axis": [1], "step": [step]}
        for shape in [(3, 16), (3, 18)]:
            cases.append(graph(sliced, constant=steering, x=shape, b=(8,), **steering))
    check(device, [*cases, graph("t = Transpose(x) y = Sub(t, b)", x=(4, 12), b=(12, 4))])


def test_reductions(device):
    x = normal((3, 5, 12))
    cases = [
        node("ReduceSum", x, axes, constant=[1], keepdims=keepdims)
        for axes, keepdims in [([0], 0), ([1], 1), ([-1], 0), ([2, 0], 1), ([0, 1, 2], 0)]
    ]
    # From part of a warp for each row, to a whole block that takes several turns.
    for shape in [(70, 2), (5, 37), (5, 384), (2, 1100), (1, 4999)]:
        cases.append(node("ReduceMean", normal(shape) + 1, [1], constant=[1]))
    cases += [each(["ReduceMax", "ReduceMin", "ReduceProd"], "x", x=(2, 9))]
    cases += [
        node("ReduceSum", normal((3, 4100)), [0], constant=[1]),
        node("ReduceSum", normal(())),
    ]
    cases += [node("ReduceSum", np.full(3000, 0.1, dtype)) for dtype in FLOATS[1:]]
    check(device, cases)


def test_softmax_and_norms(device):
    x, scale = normal((3, 5, 16)), normal(16, seed=1)
    cases = [
        node(op, 30 * x + 1000, axis=axis) for op in ("Softmax", "LogSoftmax") for axis in (1, 2)
    ]
    cases += [node("Softmax", normal((2, 700))), node("Softmax", normal((3, 1)))]
    cases += [node("Softmax", x, opset=11, axis=1), node("RMSNormalization", x, scale)]
    for dtype in FLOATS:
        operands = [one.astype(dtype) for one in (x, scale, scale)]
        cases += [node("LayerNormalization", *operands, outputs=3), node("Softmax", operands[0])]
    cases += [node("InstanceNormalization", x, scale[:5], scale[:5])]
    recordings = check(device, cases)
    assert all(kinds_in(one) == ["elementwise"] for one in recordings)


def test_products(device):
    pairs = [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((2, 3, 7), (7, 4)), ((1, 1), (1, 6))]
    pairs += [((2, 1, 3, 5), (3, 5, 7)), ((2, 1, 4, 8), (3, 8, 4)), ((2, 3, 4), (2, 4, 1))]
    cases = [node("MatMul", normal(a), normal(b, seed=1)) for a, b in pairs]
    for dtype in FLOATS:
        a, b, c = normal((7, 9), dtype), normal((5, 7), dtype), normal(5, dtype)
        cases.append(node("Gemm", a, b, c, transA=1, transB=1, alpha=0.5, constant=[1]))
        cases.append(node("MatMul", b, a, constant=[1]))
    views = {"start": [-1], "stop": [-99], "axis": [0], "step": [-1], "shape": [2, 6, 4]}
    body = "s = Slice(a, start, stop, axis, step) e = Expand(b, shape) y = MatMul(s, e)"
    check(device, [*cases, graph(body, constant=views, a=(2, 3, 6), b=(4,), **views)])


@pytest.mark.parametrize(("batch", "size"), [(1, 8), (3, 8), (3, 3)])
def test_attention_moves_nothing_if_its_heads_are_aligned(machine, batch, size):
    body = """a = Transpose<perm=[0, 2, 1, 3]>(q)  b = Transpose<perm=[0, 2, 3, 1]>(q)
              s = MatMul(a, b)  m = Add(s, mask)  p = Softmax(m)  o = MatMul(p, a)
              y = Transpose<perm=[0, 2, 1, 3]>(o)"""
    check(machine, [graph(body, q=(batch, 6, 2, size), mask=(batch, 1, 1, 6))])
    assert bool(machine.calls["map"]) == (size == 3)
    assert bool(machine.calls["listed gemm"]) == ((batch, size) == (3, 8))


WINDOWS = [
    ((2, 3, 11), (3,), {"pads": (2, 1), "dilations": (2,)}),
    ((1, 6, 5, 8), (3, 2), {"pads": (1, 0, 1, 1), "strides": (2, 3)}),
    ((2, 6, 4, 3, 3), (2, 3, 1), {"auto_pad": "SAME_LOWER", "strides": (2, 1, 1)}),
    ((3, 6, 2, 2), (1, 1), {}),
]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(device, op, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 1000)
    cases, types = [], itertools.cycle([np.float32, np.float32, np.float16, np.float32, BFLOAT16])
    for shape, kernel, geometry in WINDOWS:
        for group, maps in [(1, 4), (3, 6), (shape[1], 2 * shape[1])]:
            weights = (maps, shape[1] // group) if op == "Conv" else (shape[1], maps // group)
            sizes, dtype = [shape, weights + kernel, maps][: 2 + len(cases) % 2], next(types)
            operands = [normal(size, dtype, seed=i) for i, size in enumerate(sizes)]
            cases.append(node(op, *operands, constant=[1], group=group, **geometry))
    if op == "ConvTranspose":
        x, w = normal((1, 2, 3, 4)), normal((2, 3, 2, 2))
        cases.append(node(op, x, w, strides=(3, 2), output_padding=(2, 1)))
        cases.append(node(op, np.abs(x), w * np.inf, strides=(2, 2), output_shape=(7, 9)))
    check(device, cases)


def test_pooling(device):
    cases = []
    for i, (shape, kernel, geometry) in enumerate(WINDOWS[:3]):
        x, options = normal(shape, FLOATS[i]), {"kernel_shape": kernel, "ceil_mode": 1, **geometry}
        cases.append(node("MaxPool", x, exact=True, **options))
        cases += [node("AveragePool", x, count_include_pad=j, **options) for j in (0, 1)]
    check(device, cases)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.float8_e4m3fn, np.int64])
def test_movement(device, dtype):
    x, known = np.round(normal((3, 35, 20))).astype(dtype), {"constant": range(1, 5), "exact": True}
    cases = [
        node("Transpose", x, perm=perm, exact=True) for perm in [(0, 2, 1), (1, 0, 2), (2, 1, 0)]
    ]
    if dtype == ml_dtypes.float8_e4m3fn:  # which few operators take
        check(device, cases)
        return
    cases += [
        node("Slice", x, [-1, 2], [-99, 17], [1, 2], [-3, 2], **known),
        node("Tile", x[:, :2], [2, 1, 3], **known),
        node("Pad", x, [1, -2, 0, 0, 3, -1], x[0, 0, 0], constant=[1], exact=True),
        node("Concat", x, x[::-1], x[:, :0], axis=1, exact=True),
        node("GatherElements", x, whole((2, 4, 5), np.int64) % 6 - 3, axis=1, exact=True),
        node("GatherND", x, [[[2]], [[-1]], [[0]]], batch_dims=1, exact=True),
        node("ScatterND", x, [[2, -1], [0, 3]], x[1, :2], exact=True),
        *(node("Gather", x, np.int32([[2, -3], [0, 0]]), axis=i, exact=True) for i in range(3)),
    ]
    check(device, cases)


def test_an_index_out_of_range_does_not_wrap_around(device):
    x = normal((3, 3))
    for bad in (3, -4, 2**32, -(2**63)):
        cases = [node("Gather", x, [0, bad]), node("GatherElements", x, [[bad]])]
        cases += [node("GatherND", x, [[0, bad]]), node("ScatterND", x, [[bad]], x[:1])]
        runs = [lambda c=case: refgraph.compile(c.model, "cuda").run(c.feeds) for case in cases]
        rehearse(device, runs)
        for run in runs:
            with pytest.raises(refgraph.RunError, match=f"index {bad} is out of range"):
                run()


def test_only_the_result_of_a_node_may_overflow(device):
    large, half = np.float32([3e30, -4e30]), np.float16([[300, 300]])
    kept = [node("Mul", large, large), node("ReduceL2", EDGES), node("Reciprocal", EDGES)]
    given_up = [
        node("ReduceL2", large, on_kernels=False),
        node("LayerNormalization", large, np.float32([1, 1]), on_kernels=False),
        node("Gemm", half, half, transB=1, alpha=0.01, on_kernels=False),
    ]
    for recording in check(device, kept + given_up)[len(kept) :]:
        assert np.isfinite(recording.outputs[0]).all() and not recording.segments[0].compiled


def test_numbers_past_the_room_for_arguments_go_into_the_source(device):
    """Each operand has strides of its own, on more axes than merge."""
    operands = {f"x{i}": (2, 1, 2, 1, 2, 1, 2, 1) for i in range(40)}
    body = " ".join(f"s{i + 1} = Add(s{i}, x{i})" for i in range(40))
    (recording,) = check(device, [graph(body, "s40", s0=(2,) * 8, **operands)])
    assert kinds_in(recording) == ["elementwise"]


def test_a_fused_loop_and_a_norm_can_move_16_bytes_at_once():
    """In what NVRTC makes of them."""
    needs_nvrtc()
    cases = [graph("a = Gelu(x) y = Add(a, b)", x=(4, 64), b=(64,))]
    cases += [graph("a = Add(x, b) y = LayerNormalization(a, b)", x=(4, 128), b=(128,))]
    with standing_in(Grid()) as machine:
        check(machine, cases)
    for source in machine.grid.sources.values():
        ptx = nvrtc(machine.grid.prelude + source, 999).decode()
        assert len(re.findall(r"ld\.global(\.nc)?\.v4", ptx)) >= source.count("load<4>")
        assert "st.global.v4" in ptx and ".local" not in ptx and ".f64" not in ptx
