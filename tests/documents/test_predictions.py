"""What a reader of the specification should be able to predict, on graphs that it does not show."""

import numpy as np
import pytest

import refgraph
from refgraph.check import check
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.notation import program, run
from refgraph.onnx import to_portable
from refgraph.oracle import judge
from refgraph.passes import fold_constants, inline_calls


def results(graph, **feeds):
    feeds = {name: np.array(value, np.float32) for name, value in feeds.items()}
    return [y.tolist() for y in refgraph.compile(graph).run(feeds)]


def left_by_folding(text):
    return [node.op for node in fold_constants(program(text)).main.nodes]


def test_what_a_call_leaves_out_stays_left_out_in_a_nested_call():
    # F7 and F9: `low` reaches Clip as an omitted input, and the inner function's default applies.
    graph = program("""g (float[2] x) => (y) { y = local.outer(x) }
    <local> outer <s> (v, low) => (w) { w = local.inner<slope: float = @s>(v, low) }
    <local> inner <slope: float = 0.5> (v, low) => (w) {
      t = LeakyRelu<alpha: float = @slope>(v)  w = Clip(t, low)
    }""")
    assert results(graph, x=[-4, 4]) == results(inline_calls(graph), x=[-4, 4]) == [[-2, 4]]


def test_a_function_may_give_its_parameter_and_one_value_twice():
    # F1 and F3. The last output is not taken, and the caller has its own `v` and `w`.
    graph = program("""g (float w) => (v, a, b) { v, a, b = local.f(w) }
    <local> f (v) => (w, v, w, spare) { w = Neg(v)  spare = Abs(v) }""")
    assert results(graph, w=3) == results(inline_calls(graph), w=3) == [-3, 3, -3]


def test_a_call_s_chain_waits_for_a_store_whose_own_chain_is_dropped():
    # E7 and E8.
    graph = program("""g (float x, float y) => (seen) {
      c0 = refgraph.ChainStart()
      c1, b = refgraph.BufferCreate(c0, x)
      c2 = local.put(c1, b, y)
      c3, seen = refgraph.BufferLoad(c2, b)
    }
    <local> put (c, b, v) => (fresh) {
      dropped = refgraph.BufferStore(c, b, v)  fresh = refgraph.ChainStart()
    }""")
    assert results(graph, x=1, y=2) == results(inline_calls(graph), x=1, y=2) == [2]


def test_a_buffer_may_be_passed_twice_only_if_nothing_writes_it():
    # E2.
    text = """g (float x) => (y) {
      c0 = refgraph.ChainStart()
      c1, b = refgraph.BufferCreate(c0, x)
      c2, y = local.f(c1, b, b)
    }
    <local> f (c, p, q) => (e, y) {
      d, u = refgraph.BufferLoad(c, p)  e, v = refgraph.BufferLoad(d, q)  y = Add(u, v)  STORE
    }"""
    assert results(program(text.replace("STORE", "")), x=2) == [4]
    with pytest.raises(GraphError, match="E2"):
        run(text.replace("STORE", "z = refgraph.BufferStore(e, p, y)"), x=2)


def test_iterations_are_in_order_even_if_the_body_ignores_its_carried_chain():
    # L4 and E6.
    text = """g (float x) => (y) <int64 n = {3}> {
      c0 = refgraph.ChainStart()
      c1, b = refgraph.BufferCreate(c0, x)
      c2 = Loop(n, "", c1) <body = body (i, go, carried) => (go, carried) {
        d, v = refgraph.BufferLoad(c1, b)  w = Add(v, v)  e = refgraph.BufferStore(d, b, w)
      }>
      c3, y = refgraph.BufferLoad(c2, b)
    }"""
    graph = program(text)
    assert results(graph, x=1) == results(to_portable(graph), x=1) == [8]


def test_folding_keeps_undefined_integers_and_known_shapes_but_not_infinities():
    # K2 and K3, with V4 and V5.
    assert left_by_folding("""g (float[2] x) => (a, b, c, d)
    <int32 most = {2147483647}, int32 none = {0}, float one = {1}, float zero = {0}> {
      a = Add(most, most)  b = Div(most, none)  c = Div(one, zero)  d = Shape(x)
    }""") == ["Add", "Div", "Constant", "Shape"]


def test_folding_a_branch_depends_on_all_that_it_reads_but_only_on_what_it_runs():
    # K2, K3 and L1.
    text = """g (float[1] x) => (y) <bool yes = {1}, float[1] k = {2}> {
      y = If(yes) <then_branch = t () => (a) { a = Neg(k) },
                   else_branch = e () => (b) { b = OTHER }>
    }"""
    assert left_by_folding(text.replace("OTHER", "Neg(x)")) == ["If"]
    assert left_by_folding(text.replace("OTHER", "RandomUniformLike(k)")) == ["Constant"]


def test_folding_keeps_a_call_with_a_private_buffer_and_a_long_loop():
    # K3. The call is valid without a chain, since its buffer is not an outer one (E3).
    text = """g () => (a, b, c)
    <float k = {2}, int64 few = {9}, int64 many = {1100}> {
      a = local.private(k)  b = local.repeat(few, k)  c = local.repeat(many, k)
    }
    <local> private (v) => (w) {
      c0 = refgraph.ChainStart()
      c1, b = refgraph.BufferCreate(c0, v)
      c2, w = refgraph.BufferLoad(c1, b)
    }
    <local> repeat (n, v) => (w) {
      w = Loop(n, "", v) <body = body (i, go, s) => (go, t) { t = Neg(s) }>
    }"""
    with pytest.warns(RefgraphWarning, match="cost too much"):
        assert left_by_folding(text) == ["private", "Constant", "repeat"]


def test_an_undefined_event_excuses_only_the_results_that_depend_on_it():
    # R8 and A7.
    graph = program("g (float[2] x, int64 k) => (y) { unread = Div(k, k)  y = Neg(x) }")
    feeds = {"x": np.float32([1, 2]), "k": np.int64(0)}
    answers = np.float32([-1, -2]), np.float32([5, 5]), np.float64([-1, -2])
    verdicts = [judge(graph, feeds, [y]).verdict for y in answers]
    assert verdicts == ["conforms", "violation", "violation"]


def test_an_overflow_that_excess_precision_avoids_may_happen_or_not():
    # R8, A1 and A4: 300 * 300 is infinite in float16, unless it is handed on unrounded.
    graph = program("g (float16[2] x) => (y) { s = Mul(x, x)  y = Sqrt(s) }")
    feeds = {"x": np.float16([300, 3])}
    answers = [300, 3], [np.inf, 3], [200, 3], [np.nan, 3]
    verdicts = [judge(graph, feeds, [np.float16(y)]).verdict for y in answers]
    assert verdicts == ["conforms", "conforms", "violation", "violation"]


def test_a_backend_may_fail_at_an_undefined_event_that_no_output_depends_on():
    # R3 and R8: the node runs although nothing reads it.
    def backend(model, feeds):
        if any(node.op_type == "Div" for node in model.graph.node):
            raise ZeroDivisionError
        return [-feeds["x"]]

    graph = program("g (float[2] x, int64 k) => (y) { unread = Div(k, k)  y = Neg(x) }")
    feeds = [{"x": np.float32([1, 2]), "k": np.int64(k)} for k in (0, 1)]
    verdicts = [check(graph, one, backend=backend, quick=True).verdict for one in feeds]
    assert verdicts == ["inconclusive", "crash"]
