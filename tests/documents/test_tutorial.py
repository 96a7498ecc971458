"""The tutorial's interpreter means what refgraph means, and its solutions solve the exercises."""

import contextlib
import io
import subprocess
import sys
from types import SimpleNamespace

import jupytext
import nbformat
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.oracle import judge
from refgraph.passes import fold_constants
from tests import support
from tests.documents.pages import ROOT

FILE = ROOT / "docs" / "tutorial.py"
NOTEBOOK = jupytext.read(FILE)
CELLS = [cell.source for cell in NOTEBOOK.cells if cell.cell_type == "code"]
ARITIES = {"Add": 2, "Sub": 2, "Mul": 2, "Div": 2, "MatMul": 2, "Neg": 1, "Sqrt": 1, "Relu": 1}


def run_cells():
    names = {}
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for cell in CELLS:
            exec(cell, names)
    return SimpleNamespace(**names), printed.getvalue()


mini, PRINTED = run_cells()


def matrices(numbers):
    return st.lists(numbers, min_size=4, max_size=4).map(lambda x: mini.tensor(x).reshape(2, 2))


ANY = matrices(st.floats(width=32) | st.floats(-8, 8, width=32))
ORDINARY = matrices(st.floats(0.5, 4, width=32))


@st.composite
def graphs(draw, values=ANY, callees=(), effects=True):
    """Of two inputs. Effects on two buffers wait only for what they must, so they have a choice
    of orders."""
    constants = {name: draw(values) for name in ("k0", "k1")}
    tensors, nodes, last = ["x0", "x1", *constants], [], {}

    def operand():
        return draw(st.sampled_from(tensors[::-1]))

    kinds = [list(ARITIES), *filter(None, [callees]), *([["BufferLoad", "BufferStore"]] * effects)]
    for n in range(draw(st.integers(1, 10))):
        op = draw(st.sampled_from(draw(st.sampled_from(kinds))))
        if op not in mini.EFFECTS:
            nodes.append(mini.Node(op, [operand() for _ in range(ARITIES.get(op, 2))], [f"v{n}"]))
            tensors.append(f"v{n}")
            continue
        buffer = draw(st.sampled_from("ab"))
        if buffer not in last:
            nodes.append(mini.Node("ChainStart", [], [f"s{n}"]))
            nodes.append(mini.Node("BufferCreate", [f"s{n}", operand()], [f"w{n}", buffer]))
            last[buffer] = [f"w{n}"]  # the last write's chain, then those of the loads since
        if op == "BufferLoad":
            nodes.append(mini.Node(op, [last[buffer][0], buffer], [f"c{n}", f"v{n}"]))
            tensors.append(f"v{n}")
            last[buffer].append(f"c{n}")
        else:
            nodes.append(mini.Node("ChainMerge", last[buffer], [f"m{n}"]))
            nodes.append(mini.Node(op, [f"m{n}", buffer, operand()], [f"c{n}"]))
            last[buffer] = [f"c{n}"]
    nodes.append(mini.Node("Sub", [tensors[-1], operand()], ["y"]))
    return mini.Graph(["x0", "x1"], constants, nodes, ["y"])


@st.composite
def programs(draw):
    """The main graph and its functions, of which one may call the other."""
    functions = {"inner": draw(graphs()), "outer": draw(graphs(callees=["inner"]))}
    return draw(graphs(callees=list(functions))), functions


def body_text(graph):
    def qualified(op):
        return op if op in ARITIES else f"refgraph.{op}" if op in mini.EFFECTS else f"local.{op}"

    lines = [
        f"{name} = Constant<value = float[2,2] {{{', '.join(map(repr, x.ravel().tolist()))}}}>()"
        for name, x in graph.constants.items()
    ]
    lines += [f"{', '.join(b)} = {qualified(op)}({', '.join(a)})" for op, a, b in graph.nodes]
    return "{\n" + "\n".join(lines) + "\n}\n"


def in_refgraph(graph, functions):
    text = f"g (float[2,2] x0, float[2,2] x1) => (float[2,2] y) {body_text(graph)}"
    for name, body in functions.items():
        text += f"<local> {name} (x0, x1) => (y) {body_text(body)}"
    return support.program(text)


def feeds(arguments):
    return dict(zip(("x0", "x1"), arguments, strict=True))


def test_it_runs_as_a_script_and_as_a_notebook():
    nbformat.validate(NOTEBOOK)
    script = subprocess.run([sys.executable, FILE], capture_output=True, text=True, check=True)
    assert script.stdout == PRINTED


def test_its_code_has_at_most_300_lines():
    assert sum(bool(line) for cell in CELLS for line in cell.splitlines()) <= 300


def test_it_prints_what_its_text_says():
    for line in (
        "[array([0., 2.], dtype=float32)]",
        "{42.0}",
        "a race: no chain orders two effects on one buffer",
        "scale = 0.125",
        "times a rounded third: conforms",
        "times 0.3333:          violation",
        "lossy, and right:      inconclusive",
        "[array(42., dtype=float32)]",
    ):
        assert line in PRINTED.splitlines()
    assert mini.fold(mini.lossy).nodes == mini.lossy.nodes


@settings(max_examples=40)
@given(programs(), st.tuples(ANY, ANY), st.integers(0, 99))
def test_every_form_of_a_graph_gives_what_refgraph_gives(program, arguments, seed):
    graph, functions = program
    mini.FUNCTIONS.update(functions)
    (expected,) = refgraph.compile(in_refgraph(graph, functions)).run(feeds(arguments))
    inlined, folded = mini.inline(graph), mini.fold(graph)
    assert not any(node.op in functions for node in inlined.nodes)
    shuffled = mini.shuffled(inlined, np.random.default_rng(seed))
    for form in (graph, inlined, folded, shuffled, mini.prune(graph)):
        mini.verify(form)
        np.testing.assert_array_equal(mini.run(form, arguments)[0], expected, strict=True)


@settings(max_examples=25)
@given(programs())
def test_it_folds_the_nodes_that_refgraph_folds(program):
    graph, functions = program
    mini.FUNCTIONS.update(functions)
    left = fold_constants(in_refgraph(graph, functions)).main.nodes
    computed = [list(node.outputs) for node in left if node.op != "Constant"]
    assert computed == [node.outputs for node in mini.fold(graph).nodes]


@settings(max_examples=80)
@given(graphs(), st.data())
def test_it_refuses_the_races_that_refgraph_refuses(graph, data):
    """Some effects wait for another chain than their own."""
    chains, nodes = [], []
    for node in graph.nodes:
        if node.op in ("BufferLoad", "BufferStore") and data.draw(st.booleans()):
            node = node._replace(inputs=[data.draw(st.sampled_from(chains)), *node.inputs[1:]])
        chains += node.outputs[:1] if node.op in mini.EFFECTS else []
        nodes.append(node)
    graph, arguments = graph._replace(nodes=nodes), [np.ones((2, 2), np.float32)] * 2
    try:
        mini.run(graph, arguments)
    except ValueError:
        with pytest.raises(refgraph.GraphError, match="E1"):
            refgraph.compile(in_refgraph(graph, {}))
    else:
        refgraph.compile(in_refgraph(graph, {}))


@pytest.mark.long
@settings(max_examples=20)
@given(graphs(ORDINARY, effects=False), st.tuples(ORDINARY, ORDINARY))
def test_its_checker_never_contradicts_refgraph(graph, arguments):
    (right,) = mini.run(graph, arguments)
    for result in (right, right * np.float32(1.01), right + np.float32(1)):
        ours = judge(in_refgraph(graph, {}), feeds(arguments), [result]).verdict
        assert {ours, mini.judge(graph, arguments, result)} != {"conforms", "violation"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x -> x\n x = Neg(x)", "x is defined twice"),
        ("x -> y\n y = Neg(t)\n t = Neg(x)", "t is not defined"),
        ("x -> y\n t = Neg(x)", "y is not defined"),
    ],
)
def test_verify_refuses(text, message):
    with pytest.raises(ValueError, match=message):
        mini.verify(mini.parse(text))


def test_prune_keeps_an_effect_that_nobody_reads():
    graph = mini.parse("c, b, x -> x\n t = Neg(x)\n unread = Relu(x)\n d = BufferStore(c, b, t)")
    assert [node.op for node in mini.prune(graph).nodes] == ["Neg", "BufferStore"]


def test_the_sensitivity_is_where_violations_begin():
    arguments = [mini.tensor([1, 5, 7])]
    exact, least = mini.measure(mini.third, arguments)[0], mini.sensitivity(mini.third, arguments)
    verdicts = [mini.judge(mini.third, arguments, exact * (1 + least * k)) for k in (0.99, 1.01)]
    assert verdicts == ["conforms", "violation"]
