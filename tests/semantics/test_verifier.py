"""Each general rule has a program that breaks it, and the error names the node and the rule."""

from dataclasses import replace

import numpy as np
import pytest

import refgraph
from refgraph import GraphError, InputError, LimitError, RefgraphWarning
from refgraph.ir import Buffer, Port
from refgraph.ir.dims import symbol
from refgraph.semantics import rules
from refgraph.semantics.verify import verify
from tests import support

START = "c = refgraph.ChainStart() c0, b = refgraph.BufferCreate(c, x)"
STORE = "<local> store (c, p, q, v) => (e) { d, _ = refgraph.BufferLoad(c, q) e = refgraph.BufferStore(d, p, v) }"  # noqa: E501


def main(body, rest=""):
    return f"g (float[2] x, bool go) => (float[2] y) {{ {body} }} {rest}"


def branches(then):
    otherwise = "e () => (float[2] q) { q = Neg(x) }"
    return f"If(go) <then_branch = t () => (float[2] p) {{ {then} }}, else_branch = {otherwise}>"


INVALID = [
    ("G1", main("y = Neg(x) y = Abs(x)"), "'y' is defined twice"),
    ("G1", main("x = Neg(go) y = Abs(x)"), "'x' is defined twice"),
    ("G2", main("y = Neg(z)"), "'z' is not defined"),
    ("G2", main("z = Neg(x)"), "'y' is not defined"),
    ("G2", main("y = Neg(z) z = Neg(y)"), "cycle"),
    ("G2", main("y = local.f(x)", "<local> f (a) => (b) { b = Add(a, x) }"), "'x' is not"),
    ("G2", main(f"t = {branches('p = Neg(x)')} y = Neg(p)"), "'p' is not defined"),
    ("G3", main("y = Sofmax(x)"), "did you mean Softmax"),
    ("G3", main("y = com.acme.Fast(x)"), "'Fast' of the domain 'com.acme'"),
    ("G3", main("y = Swish(x)"), "from opset 24 on"),
    ("G3", main("y = Upsample(x, x)"), "withdrawn in opset 10"),
    ("G3", '<ir_version: 10, opset_import: ["" : 99]>' + main("y = Neg(x)"), "opset 99"),
    ("G3", '<ir_version: 10, opset_import: ["a" : 1]>' + main("y = Neg(x)"), "no opset of ai"),
    ("G4", main("y = Add(x)"), "needs 2 input"),
    ("G4", main('y = Add("", x)'), "'a' is omitted"),
    ("G4", main("y, z = Neg(x)"), "at most 1 output"),
    ("G5", main("y = Concat(x)"), "'axis' is missing"),
    ("G5", main("y = Neg<axis = 1>(x)"), "no attribute 'axis'"),
    ("G5", main("y = Softmax<axis = 1.5>(x)"), "must be of kind int"),
    ("G5", main("y = Elu<alpha: float = @a>(x)"), "@a outside any function"),
    ("G6", main("y = Add(x, go)"), "b is bool"),
    ("G6", main("y = Exp(go)"), "at opset 21"),
    ("G6", main("s = SequenceConstruct(x) y = Neg(s)"), "not a tensor"),
    ("G7", main(f"y, z = {branches('p = Neg(x)')}"), "1 output"),
    ("G8", main("y = Not(go)"), "declared float32"),
    ("G9", "g (x) => (float y) { y = Neg(x) }", "no type"),
    ("G9", "g (float[2] x) => (y) <float[1] x = {1}> { y = Neg(x) }", "its default"),
    ("F1", main("y = local.f(x, x)", "<local> f (a) => (b) { b = Neg(a) }"), "1 input"),
    ("F1", main("y = local.f<k = 1>(x)", "<local> f (a) => (b) { b = Neg(a) }"), "no 'k'"),
    (
        "F2",
        main(
            "y = local.f(x)",
            "<local> f (a) => (b) { b = local.h(a) } <local> h (a) => (b) { b = local.f(a) }",
        ),
        "f is recursive",
    ),
    (
        "F4",
        main(
            "y = local.f<b = t () => (p) { p = Neg(x) }>(go)",
            "<local> f <b> (x) => (r) { r = If(x) <then_branch: graph = @b,"
            " else_branch: graph = @b> }",
        ),
        "'b' reads 'x' from outside",
    ),
    (
        "E1",
        main(f"{START} d = refgraph.BufferStore(c0, b, x) e, y = refgraph.BufferLoad(c0, b)"),
        "no fixed order",
    ),
    (  # a data edge runs from the load to the store, but only chains order
        "E1",
        main(f"{START} d, y = refgraph.BufferLoad(c0, b) e = refgraph.BufferStore(c0, b, y)"),
        "no fixed order",
    ),
    (
        "E1",
        main(
            f"{START} c1, a = refgraph.BufferCreate(c, x) d = local.store(c0, b, a, x)"
            " e, y = refgraph.BufferLoad(c0, b)",
            STORE,
        ),
        "touch 'b'",
    ),
    ("E2", main(f"{START} d = local.store(c0, b, b, x) y = Neg(x)", STORE), "passed twice"),
    ("E3", main(f"{START} y = {branches('d, p = refgraph.BufferLoad(c0, b)')}"), "touches 'b'"),
    ("E4", f"g (float[2] x) => (b) {{ {START} }}", "'b' is a buffer"),
    ("E4", f"g (float[2] x) => (c0) {{ {START} }}", "'c0' is a chain"),
]


@pytest.mark.parametrize(("label", "text", "cause"), INVALID)
def test_an_invalid_program_is_refused(label, text, cause):
    with pytest.raises(GraphError, match=cause) as caught:
        verify(support.program(text))
    assert caught.value.rule == label
    assert f"[{label}: " in str(caught.value)


def test_every_general_rule_is_broken_somewhere():
    labels = {rule.label for rule in vars(rules).values() if isinstance(rule, rules.Rule)}
    assert labels == {label for label, _, _ in INVALID}


def test_an_error_gives_the_path_to_its_node():
    text = main("[outer] y = local.f(x, go)", "<local> f (a, b) => (c) { [inner] c = Add(a, b) }")
    with pytest.raises(GraphError, match=r"^node 'outer' \(f\) > node 'inner' \(Add\): "):
        verify(support.program(text))


def test_unordered_loads_and_effects_on_other_buffers_are_valid():
    text = main(f"""{START} c1, other = refgraph.BufferCreate(c, x)
        d, p = refgraph.BufferLoad(c0, b)  e, q = refgraph.BufferLoad(c0, b)
        f = refgraph.BufferStore(c1, other, p)
        both = refgraph.ChainMerge(d, e)  s = Add(p, q)
        stored = refgraph.BufferStore(both, b, s)  done, y = refgraph.BufferLoad(stored, b)""")
    support.assert_same(support.run(text, x=[1, 2], go=True)[0], [2.0, 4.0])


def test_a_function_is_typed_for_each_call_and_once_for_each_signature():
    text = """g (float[n] x, int64[3] k) => (a, b, c) {
        a = local.twice(x)  b = local.twice(k)  c = local.twice(x)
    } <local> twice (v) => (w) { w = Concat<axis = 0>(v, v) }"""
    typing = verify(support.program(text))
    assert [str(x) for x in typing.outputs] == ["float32[2*n]", "int64[6]", "float32[2*n]"]
    assert len(set(typing.inner.values())) == 2


def test_a_symbol_that_is_spelt_like_a_number_is_another_signature():
    model = support.parse("""g (float[3] x, float[n] z) => (a, b) { a = local.f(x)  b = local.f(z) }
        <local> f (v) => (w) { w = Neg(v) }""")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "3"
    assert [port.type.shape for port in refgraph.compile(model).outputs] == [(3,), (symbol("3"),)]


def test_the_items_of_a_sequence_do_not_share_a_symbol():
    text = """g (seq(float[n]) s) => (same) <int64 first = {0}, int64 second = {1}> {
        a = SequenceAt(s, first)  b = SequenceAt(s, second)
        m = Size(a)  n = Size(b)  same = Equal(m, n) }"""
    assert verify(support.program(text)).outputs[0].data is None
    assert support.run(text, s=[[1], [1, 2]]) == [False]


def test_a_wrong_declared_shape_only_warns():
    with pytest.warns(RefgraphWarning, match=r"declared float32\[3\] but is float32\[2\]"):
        (y,) = support.run("g (float[2] x) => (float[3] y) { y = Neg(x) }", x=[1, 2])
    support.assert_same(y, [-1.0, -2.0])


def test_deep_nesting_is_a_limit_and_not_a_recursion_error():
    chain = "".join(f"<local> f{i} (a) => (b) {{ b = local.f{i + 1}(a) }}" for i in range(500))
    text = main("y = local.f0(x)", chain + "<local> f500 (a) => (b) { b = Neg(a) }")
    with pytest.raises(LimitError, match="nest more than 64 deep"):
        verify(support.program(text))


def test_a_run_refuses_two_names_for_memory_that_it_writes():
    program = support.program("""g (float[2] a, float[2] b, float[2] x) => (float[2] y) {
        c = refgraph.ChainStart()  d = refgraph.BufferStore(c, a, x)
        e, y = refgraph.BufferLoad(c, b) }""")
    a, b, x = program.main.inputs
    ports = (*(Port(p.name, Buffer(p.type.dtype, p.type.shape)) for p in (a, b)), x)
    model = refgraph.compile(replace(program, main=replace(program.main, inputs=ports)))
    memory, ones = np.zeros(4, np.float32), np.ones(2, np.float32)
    with pytest.raises(InputError, match=r"share memory \[E2"):
        model.run({"a": memory[:2], "b": memory[1:3], "x": ones})
    model.run({"a": memory[::2], "b": memory[1::2], "x": ones})
    support.assert_same(memory, [1.0, 0.0, 1.0, 0.0])


def test_all_unknown_operators_are_listed_at_once():
    model = support.parse("g (float[2] x) => (float[2] y) { a = my.A(x) b = my.B(a) y = my.A(b) }")
    model.opset_import.add(domain="my", version=1)
    with pytest.raises(GraphError, match=r"'A' of the domain 'my' \(2 nodes\), 'B' of") as caught:
        verify(refgraph.onnx.from_proto(model))
    assert (caught.value.operators, caught.value.rule) == (["my.A", "my.B"], "G3")
