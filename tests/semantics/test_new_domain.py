"""A new domain is one file and one entry in the table. Everything else follows from those."""

import numpy as np
import onnx
import pytest

import refgraph
from refgraph import fuzz
from refgraph.check import check
from refgraph.onnx.files import as_program
from refgraph.passes import fold_constants
from refgraph.semantics import table, typesets
from refgraph.semantics.domain import Domain
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.view import overlay, to_html

family = Family("Distances", "org.example")

MATRICES = Rule("`a` and `b` are matrices.")
POWER = Rule("`p` is positive.")


@family.composite(
    "Distance",
    (1,),
    "T, T -> T",
    types={"T": typesets.of("float32")},
    rules=((2, POWER), MATRICES),
    cost=lambda shapes, result, p: 3 * result[0] * result[1] * shapes[0][1],
)
def distance(op, a, b, *, p: int = 2):
    """The Gelu of the sum of |a - b| to the power `p`, for each row of `a` and each of `b`."""
    MATRICES.require(a.rank == b.rank == 2, f"the ranks are {a.rank} and {b.rank}")
    POWER.require(p > 0, f"it is {p}")
    powers = op.Pow(op.Abs(op.Unsqueeze(a, [1]) - b), op.constant(p))
    return op.Gelu(op.ReduceSum(powers, [2], keepdims=0), domain="com.microsoft")


@family.recipe("Distance")
def two_matrices(s):
    a = s.data((2,))
    s.emit(a, s.operand(a.dtype, (7, a.shape[1])))


DOMAIN = Domain("org.example", {1: 7}, (family,))


@pytest.fixture(autouse=True)
def in_the_table(monkeypatch):
    monkeypatch.setitem(table.DOMAINS, DOMAIN.name, DOMAIN)


def model(inputs="float[2, 2] a, float[1, 2] b", constants="", attributes=""):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "org.example" : 1]>
        g ({inputs}) => (float[2, 1] y) {constants} {{
            d = org.example.Distance {attributes} (a, b)
            y = Neg(d) }}""")


FEEDS = {"a": np.float32([[0, 0], [3, 1]]), "b": np.float32([[3, 4]])}
EXPECTED = [[-25], [-9]]  # Gelu is the identity that far from 0


def backend(p):
    def run(model, feeds):
        values = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer} | feeds
        for node in model.graph.node:
            a, *b = (values[name] for name in node.input)
            values[node.output[0]] = (abs(a[:, None] - b[0]) ** p).sum(2) if b else -a
        return [values[output.name] for output in model.graph.output]

    return run


@pytest.mark.parametrize("engine", ["reference", "cpu"])
def test_it_runs(engine):
    np.testing.assert_allclose(refgraph.compile(model(), engine=engine).run(FEEDS)[0], EXPECTED)


def test_its_constraints_have_the_numbers_that_it_gives_them():
    with pytest.raises(refgraph.GraphError, match=r"Distance\.C1: `a` and `b` are matrices"):
        refgraph.compile(model("float[2] a, float[2] b"))
    with pytest.raises(refgraph.GraphError, match=r"Distance\.C2: `p` is positive"):
        refgraph.compile(model(attributes="<p = 0>"))


def test_it_folds():
    constant = model("", "<float[2, 2] a = {0, 0, 3, 1}, float[1, 2] b = {3, 4}>")
    folded = fold_constants(as_program(constant))
    assert "Distance" not in {node.op for node in folded.walk()}
    np.testing.assert_allclose(refgraph.compile(folded).run({})[0], EXPECTED)


def test_it_is_viewed(tmp_path):
    node = overlay(model(), FEEDS)["nodes"][0]
    assert (node["op_type"], node["flops"]) == ("Distance", 3 * 2 * 1 * 2)
    to_html(model(), tmp_path / "page.html")
    assert "The Gelu of the sum" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("named", ["org.example", "org.example.Distance"])
def test_it_is_generated_by_its_recipe(named):
    powers = set()
    for seed in range(8):
        program, feeds = fuzz.case(seed, fuzz.Options(1, (), {named}))
        assert fuzz.uses(program).operators == {"org.example.Distance"}
        assert refgraph.compile(program).run(feeds)[0].shape[1] == 7
        powers |= {node.attributes.get("p") for node in program.walk()}
    assert len(powers) > 1


def test_it_is_generated_among_the_standard_operators_but_only_if_asked_for():
    options = fuzz.Options(operators={"Relu", "Add", "org.example"})
    used = [fuzz.uses(fuzz.case(seed, options)[0]).operators for seed in range(10)]
    assert any("org.example.Distance" in one and len(one) > 1 for one in used)
    assert fuzz.Options().operators == fuzz.OPERATORS


def test_it_is_checked():
    assert check(model(), FEEDS, backend=backend(2)).verdict == "conforms"
    report = check(model(), FEEDS, backend=backend(3))
    assert (report.verdict, report.node.op_type) == ("violation", "Distance")
