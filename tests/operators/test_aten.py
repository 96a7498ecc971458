"""The domain `aten` without PyTorch. `tests/pytorch/test_operators.py` holds it to PyTorch."""

import numpy as np
import pytest

import refgraph
from refgraph import GraphError
from refgraph._shipped import VECTORS
from refgraph.check.case import Settings
from refgraph.fuzz import OPERATORS, case
from refgraph.fuzz.conformance import vectors
from refgraph.fuzz.generator import aten
from refgraph.interpreter.feeds import release
from refgraph.ir import Node, Port, Program, Region, Tensor, dims, dtypes
from refgraph.onnx import from_proto, to_proto
from refgraph.oracle import judge
from refgraph.semantics import table
from refgraph.semantics.verify import verify
from tests.support import apply, as_array, assert_same, one_node

DEFINED = table.DOMAINS["aten"].operators
ITS_VECTORS = vectors.read(VECTORS / "pytorch/aten.jsonl")


def run(name, *inputs, **attributes):
    return apply(name, *inputs, domain="aten", **attributes)


def verdict(name, inputs, results, **attributes):
    model, feeds = one_node(name, *inputs, domain="aten", outputs=len(results), **attributes)
    return judge(from_proto(model), feeds, list(map(as_array, results))).verdict


def graph(inputs, *lines):
    """Each line is an output, an operator, its inputs and its attributes."""
    nodes = tuple(Node(op, given, (y,), settings, "aten", 1) for y, op, given, settings in lines)
    ports = tuple(Port(name, x) for name, x in inputs.items())
    return Program(Region("g", ports, nodes, (Port(lines[-1][0]),)), opsets={"aten": 1})


def operand(text):
    """`int8` is a vector, and `int8[]` a tensor of rank 0."""
    return np.ones(() if text.endswith("[]") else 2, dtypes.BY_NAME[text.removesuffix("[]")])


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("uint8", "int8", "int16"),
        ("float16", "bfloat16", "float32"),
        ("int64", "float16", "float16"),
        ("int8", "int64[]", "int8"),
        ("bfloat16", "float64[]", "bfloat16"),
        ("int32", "float64[]", "float64"),
        ("int8[]", "int32[]", "int32"),
        ("uint8", 3, "uint8"),
        ("bool", 3, "int64"),
        ("bool", np.array(True), "bool"),
        ("int64", np.array(0.5), "float32"),
        ("float16[]", np.array(0.5), "float16"),
    ],
)
def test_type_promotion(a, b, result):
    x = operand(a)
    y = run("mul.Tensor", x, operand(b)) if isinstance(b, str) else run("mul.Tensor", x, other=b)
    assert dtypes.name_of(y.dtype) == result


def test_a_number_keeps_its_digits_in_a_file_and_is_rounded_to_be_compared():
    assert_same(run("mul.Tensor", np.ones(1), other=np.array(0.1)), np.array([0.1]))
    assert_same(run("eq.Scalar", [0.1], other=np.array(0.1)), [True])


def test_sizes_stay_symbolic_and_promote_as_numbers():
    program = graph(
        {"x": Tensor(dtypes.INT8, (dims.symbol("n"), 6))},
        ("n", "sym_size.int", ("x",), {"dim": 0}),
        ("rows", "sym.mul", ("n",), {"b": 2, "symbolic": ("a",)}),
        ("v", "view", ("x", "rows"), {"size": (0, -1), "symbolic": ("size[0]",)}),
        ("y", "add.Tensor", ("v", "", "n"), {"symbolic": ("other",)}),
    )
    assert str(verify(program).outputs[0]) == "int8[2*n, 3]"
    for engine in ("reference", "cpu"):
        model = refgraph.compile(to_proto(program), engine)
        for n in (1, 3):
            (y,) = model.run({"x": np.ones((n, 6), np.int8)})
            assert_same(y, np.full((2 * n, 3), 1 + n, np.int8))


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_a_position_may_come_from_the_data(engine):
    program = graph(
        {"x": Tensor(dtypes.FLOAT32, (3, 2)), "i": Tensor(dtypes.INT32, (1,))},
        ("at", "_local_scalar_dense", ("i",), {}),
        ("y", "select.int", ("x", "at"), {"dim": 0, "symbolic": ("index",)}),
    )
    x, model = np.arange(6, dtype=np.float32).reshape(3, 2), refgraph.compile(program, engine)
    for i in (0, -1):
        assert_same(model.run({"x": x, "i": np.array([i], np.int32)})[0], x[i])


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ((), {}, "the argument 'other' is missing"),
        ((1.0,), {"other": 1}, "both a tensor and a number"),
        ((None, 1), {}, "1 inputs stand for"),
        ((None, 1), {"symbolic": ("other[0]",)}, "there is no number 'other"),
        ((None, 1.0), {"symbolic": ("other",)}, "must be a scalar of"),
    ],
)
def test_a_malformed_node_is_refused(inputs, attributes, message):
    with pytest.raises(GraphError, match=message):
        run("add.Tensor", [1.0], *inputs, **attributes)


@pytest.mark.parametrize(
    ("name", "inputs", "lost"),
    [
        ("relu", [[np.nan, 1.0]], [0.0, 1.0]),
        ("maximum", [[np.nan, 1.0], [2.0, 2.0]], [2.0, 2.0]),
        ("amax", [[np.nan, 1.0]], 1.0),
        ("argmax", [[2.0, np.nan]], 0),
    ],
)
def test_a_nan_may_not_be_lost_where_onnx_would_allow_it(name, inputs, lost):
    assert verdict(name, inputs, [lost]) == "violation"


def test_a_tie_excuses_only_its_own_indices():
    x, values = [[3, 1, 3, 2]], [1, 2, 3, 3]
    assert verdict("sort", x, [values, [1, 3, 2, 0]]) == "inconclusive"
    assert verdict("sort", x, [values, [3, 1, 0, 2]]) == "violation"
    assert verdict("sort", x, [[1, 2, 3, 2], [1, 3, 0, 2]]) == "violation"
    assert verdict("sort.stable", x, [values, [1, 3, 2, 0]], stable=1) == "violation"
    assert verdict("topk", x, [[1, 2], [1, 3]], k=2, largest=0) == "conforms"


def test_updates_that_agree_are_no_rivals():
    assert verdict("index_put", [[0, 0], [5, 5], [1, 1]], [[0, 5]]) == "conforms"
    assert verdict("index_put", [[0, 0], [5, 6], [1, 1]], [[0, 5]]) == "inconclusive"
    assert verdict("index_put", [[0, 0], [5, 6], [1, 1]], [[5, 6]]) == "violation"


def test_a_complex_result_may_round_and_no_more():
    x = np.random.default_rng(0).normal(size=24).astype(np.float32)
    y, options = np.fft.rfft(x), {"dim": (0,), "normalization": 0, "onesided": 1}
    nudged, off = (np.complex64(factor) * y for factor in (1 + 2e-7, 1.001))
    assert verdict("_fft_r2c", [x], [nudged], **options) == "conforms"
    assert verdict("_fft_r2c", [x], [off], **options) == "violation"


def test_a_wrong_epsilon_is_caught():
    x = np.random.default_rng(0).normal(size=(4, 384)).astype(np.float32) / 2
    options = {"normalized_shape": (384,), "eps": np.array(1e-6)}
    centred = x - x.mean(1, keepdims=True)
    for eps, expected in ((1e-6, "conforms"), (1e-5, "violation")):
        y = centred / np.sqrt(x.var(1, keepdims=True) + np.float32(eps))
        assert verdict("native_layer_norm", [x], [y], **options) == expected


def test_each_operator_has_a_recipe_and_unless_it_is_random_a_vector():
    names = {f"aten.{name}": versions[1] for name, versions in DEFINED.items()}
    assert names.keys() == aten.RECIPES.keys()
    definite = {name for name, operator in names.items() if not operator.is_random}
    complex_results = {"aten._fft_r2c", "aten._fft_c2c"}  # for which a vector has no margins
    assert definite - {vector.rule for vector in ITS_VECTORS} == complex_results


def test_the_reference_passes_every_vector():
    for vector in ITS_VECTORS:
        assert vector.objection(list(map(release, vector.case.run(Settings())))) is None, vector.id


@pytest.mark.long
def test_the_cpu_engine_passes_every_vector():
    for vector in ITS_VECTORS:
        results = refgraph.compile(vector.case.program, "cpu").run(vector.case.feeds)
        assert vector.objection(results) is None, vector.id


def test_generated_graphs_hold_only_aten_and_no_others_hold_it():
    for seed in range(15):
        program, feeds = case(seed, aten.OPTIONS)
        assert {node.domain for node in program.walk()} == {"aten"}
        assert len(refgraph.compile(program).run(feeds)) == len(program.main.outputs)
    assert OPERATORS.isdisjoint(aten.RECIPES)
    assert {vector.rule for vector in vectors.shipped()}.isdisjoint(aten.RECIPES)


@pytest.mark.parametrize(("name", "sign"), [("sinh", -1), ("cosh", 1)])
def test_a_hyperbolic_function_may_overflow_early_but_only_near_the_end(name, sign):
    x = np.float32([-89, 89, 80])
    right = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    for at, value, due in [(0, sign, "conforms"), (0, -sign, "violation"), (2, 1, "violation")]:
        got = right.copy()
        got[at] = value * np.inf
        assert verdict(name, [x], [got]) == due
