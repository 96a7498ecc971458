"""Each kernel is held to the reference by the oracle, and is seen to have run."""

import itertools
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import refgraph
from refgraph.engine import cpu
from refgraph.engine.cpu_usage import run_with_usage
from refgraph.oracle import judge
from tests.support import apply, assert_same, one_node, parse

UNARY = ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Neg", "Reciprocal", "Relu"]
UNARY += ["Sigmoid", "Sin", "Sqrt", "Tanh"]
BINARY = ["Add", "Div", "Mul", "Pow", "Sub"]
REDUCTIONS = ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"]
SOFTMAXES = ["LogSoftmax", "Softmax"]

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def normal(shape, dtype=np.float32, seed=0):
    return np.array(3 * np.random.default_rng(seed).standard_normal(shape), dtype)


def special(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.5, 1, 2, 3, 100, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes)], dtype)


def edges(dtype):
    return np.array([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)


def all_pairs(x):
    return np.stack(np.meshgrid(x, x))


def run_on_cpu(model, feeds):
    """The names of the kernels that ran, once the oracle has accepted the outputs."""
    compiled = refgraph.compile(model, "cpu")
    outputs, used = run_with_usage(compiled, feeds)
    judgement = judge(compiled.program, feeds, outputs)
    assert judgement.verdict == "conforms", judgement
    return set().union(*used.values())


def check(op, *inputs, **options):
    assert run_on_cpu(*one_node(op, *inputs, **options)) == {op}


def check_canonical(op, *inputs, **options):
    """Where the oracle has no verdict, or allows several answers, we still give the reference's."""
    model, feeds = one_node(op, *inputs, **options)
    outputs, used = run_with_usage(refgraph.compile(model, "cpu"), feeds)
    assert list(used.values()) == [{op}]
    assert_same(outputs[0], apply(op, *inputs, **options))


def test_every_kernel_is_tested_here():
    tested = {*UNARY, *BINARY, *REDUCTIONS, *SOFTMAXES, "MatMul"}
    assert {operator.name for operator in cpu.kernels()} == tested


@both_floats
@pytest.mark.parametrize("op", UNARY)
def test_unary(op, dtype):
    for shape in [(), (0,), (2, 0, 3), (1,), (67,), (3, 5, 7)]:
        check(op, normal(shape, dtype))
    check(op, special(dtype))
    check_canonical(op, edges(dtype))


@both_floats
@pytest.mark.parametrize("op", BINARY)
def test_binary(op, dtype):
    pairs = [((), ()), ((67,), (67,)), ((), (19,)), ((0, 3), (1,)), ((3, 1, 17), (5, 1))]
    for a, b in [*pairs, *(pair[::-1] for pair in pairs[2:])]:
        check(op, normal(a, dtype), normal(b, dtype, seed=1))
    check(op, special(dtype)[:, None], special(dtype))
    check(op, special(dtype), special(dtype)[:, None])
    check_canonical(op, *all_pairs(edges(dtype)))


@both_floats
@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(op, dtype):
    x = normal((3, 5, 7), dtype)
    for axes, keepdims in itertools.product([[0], [1], [-1], [2, 0], [0, 1, 2]], [0, 1]):
        check(op, x, axes, keepdims=keepdims)
    for noop in [0, 1]:
        check(op, x, noop_with_empty_axes=noop)
        check(op, x, np.zeros(0, np.int64), noop_with_empty_axes=noop)
    check(op, normal((), dtype))
    check(op, normal((0, 3), dtype), [1])
    check(op, np.full(10_001, 0.1, dtype))
    check(op, all_pairs(special(dtype)), [0])
    check_canonical(op, all_pairs(edges(dtype)), [0])
    check_canonical(op, normal((2, 0), dtype), [1])


@both_floats
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax(op, dtype):
    for axis in [0, 1, 2, -1]:
        check(op, normal((3, 5, 17), dtype), axis=axis)
    for shape in [(0, 3), (3, 0), (4099,)]:
        check(op, normal(shape, dtype))
    check(op, 30 * normal((5, 33), dtype) + 1000)
    check(op, all_pairs(special(dtype)), axis=0)
    check_canonical(op, all_pairs(edges(dtype)), axis=0)
    check_canonical(op, normal((3, 1), dtype))


@both_floats
def test_matmul(dtype):
    pairs = [((5,), (5,)), ((3, 5), (5,)), ((5,), (2, 5, 3)), ((2, 3, 67), (67, 7))]
    pairs += [((2, 1, 3, 5), (3, 5, 7)), ((2, 3, 0), (0, 7)), ((2, 0, 5), (5, 7))]
    for a, b in pairs:
        check("MatMul", normal(a, dtype), normal(b, dtype, seed=1))
    check("MatMul", special(dtype)[:, None], special(dtype)[None])
    check("MatMul", edges(dtype)[:, None], edges(dtype)[None])


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-1],
    "strided": lambda x: x[::2, ::2],
    "repeated": lambda x: np.broadcast_to(x[0], x.shape),
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_and_left_unchanged(layout):
    x = LAYOUTS[layout](normal((9, 9)))
    before = x.copy()
    check("Exp", x)
    check("Add", x, x[0])
    check("ReduceSum", x, [1])
    check("Softmax", x)
    check("MatMul", x, x)
    assert_same(x, before)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.int32, np.int64])
@pytest.mark.parametrize("op", ["Add", "MatMul"])
def test_other_dtypes_are_left_to_the_reference(op, dtype):
    x = np.arange(4).reshape(2, 2).astype(dtype)
    assert run_on_cpu(*one_node(op, x, x)) == set()


def test_the_exponent_may_have_another_dtype():
    x = np.abs(normal(7))
    check("Pow", x, normal(7, np.float64))
    check("Pow", x.astype(np.float64), normal(7, np.float16))
    assert run_on_cpu(*one_node("Pow", x, [3])) == set()


def test_an_old_version_reaches_the_kernel_with_its_own_meaning():
    check("Softmax", normal((2, 3, 5)), opset=11, axis=1)
    check("ReduceSum", normal((2, 3, 5)), opset=11, axes=(0, 2))


def test_an_expansion_mixes_float32_with_literals():
    model, feeds = one_node("LayerNormalization", normal((3, 19)), normal(19, seed=1))
    assert {"ReduceMean", "Add", "Sqrt", "Mul"} <= run_on_cpu(model, feeds)


def test_only_the_result_of_a_node_may_overflow():
    x = np.float32([3e30, 4e30])
    assert {"ReduceSum", "Sqrt"} <= run_on_cpu(*one_node("ReduceL2", x))
    check("MatMul", np.float32([3e38, 3e38, -3e38]), np.float32([2, 1, 2]))


def test_usage_is_told_node_by_node_inside_calls():
    model = parse("""
        g (float[2] x) => (float[2] y) { turned = local.F(x)  y = Identity(turned) }
        <local> F (a) => (b) { b = Neg(a) }
    """)
    _, used = run_with_usage(refgraph.compile(model, "cpu"), {"x": normal(2)})
    assert {node.op: names for node, names in used.items()} == {
        "Neg": {"Neg"},
        "F": set(),
        "Identity": set(),
    }


def test_without_the_kernels_the_reference_works_and_cpu_says_how_to_build():
    script = """if True:
        import sys
        sys.modules["refgraph._kernels.elementwise"] = sys.modules["refgraph._kernels.rows"] = None
        import refgraph
        from tests.support import apply, one_node
        print(apply("Add", 1.0, 2.0))
        try:
            refgraph.compile(one_node("Add", 1.0, 2.0)[0], "cpu")
        except refgraph.InputError as error:
            print(error)
    """
    root = Path(__file__).parents[2]
    lines = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).split("\n")
    assert lines[0] == "3.0"
    assert "C compiler" in lines[1] and "pip install" in lines[1]


@pytest.mark.models
def test_minilm_conforms_with_all_its_float_arithmetic_on_kernels():
    model = refgraph.compile("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx", "cpu")
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 16))
    feeds = {"input_ids": tokens, "attention_mask": 0 * tokens + 1, "token_type_ids": 0 * tokens}
    outputs, used = run_with_usage(model, feeds)
    assert judge(model.program, feeds, outputs).verdict == "conforms"
    heavy = {"Div", "Erf", "MatMul", "Pow", "ReduceMean", "Softmax", "Sqrt"}
    assert heavy <= {node.op for node in used}
    assert [str(node) for node in used if node.op in heavy and node.op not in used[node]] == []
