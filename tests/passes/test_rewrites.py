"""The laws of folding, inlining, export and saving, on programs that the generator never makes."""

import numpy as np
import pytest

import refgraph
from refgraph.fuzz import properties
from refgraph.onnx import to_proto
from refgraph.passes import fold_constants
from tests import support

START = "c = refgraph.ChainStart()  c0, b = refgraph.BufferCreate(c, x)  n = Neg(x)"
LOAD = "c2, y = refgraph.BufferLoad(c1, b)"
GIVES_K = "t () => (p) { p = Constant<value_float: float = @k>() }"
EITHER = "r = If(c) <then_branch: graph = @b, else_branch: graph = @b>"


def branch(then, otherwise, outputs="p", condition="go"):
    return f"""If({condition}) <then_branch = t () => ({outputs}) {{ {then} }},
                                else_branch = e () => ({outputs}) {{ {otherwise} }}>"""


def main(body, rest=""):
    return f"g (float x, bool go) => (y) {{ {body} }} {rest}"


HIDDEN_LOAD = branch(
    "x = Add(n, n)  p, q = refgraph.BufferLoad(c0, b)", "p, q = refgraph.BufferLoad(c0, b)", "p, q"
)
HIDDEN_BUFFER = branch(
    "e, b = refgraph.BufferCreate(c0, n)  p = refgraph.BufferStore(e, b, n)",
    "p = refgraph.ChainMerge(c0)",
)
OWN_CHAIN = branch("p = refgraph.ChainStart()", "p = refgraph.ChainStart()")
DEAD = branch("p = Neg(x)", "r = Squeeze(x, one)  q = Neg(yes)  p = Neg(r)", condition="yes")

CASES = {
    "a passed region refers to its writer's attribute": (
        3,
        main(
            "y = local.h<k = 3.0>(go)",
            f"""<local> h <k> (c) => (r) {{
                r = local.f<k = 5.0, b = {GIVES_K}>(c)
            }} <local> f <b, k> (c) => (r) {{ {EITHER} }}""",
        ),
    ),
    "a branch hides what a buffer holds": (1, main(f"{START} c1, y = {HIDDEN_LOAD}")),
    "a branch hides a buffer": (1, main(f"{START} c1 = {HIDDEN_BUFFER} {LOAD}")),
    "a function starts a chain in a branch": (
        -1,
        main(
            f"{START} s = refgraph.BufferStore(c0, b, x)  c1 = local.f(s, b, n, go) {LOAD}",
            f"<local> f (c, b, v, go) => (d) {{ s = {OWN_CHAIN}"
            " d = refgraph.BufferStore(s, b, v) }",
        ),
    ),
    "a function leaves a chain unnamed": (
        -1,
        main(
            f"{START} c1 = local.f(c0, b, n) {LOAD}",
            '<local> f (c, b, v) => (c) { "" = refgraph.BufferStore(c, b, v) }',
        ),
    ),
    "a function that is never called is invalid": (
        -1,
        main("y = Neg(x)", "<local> f (a) => (b) { k = Nope()  b = Neg(k) }"),
    ),
    "a branch that cannot run is ill-typed": (
        -1,
        main(
            f"yes = Constant<value = bool {{1}}>()  one = Constant<value_ints = [1]>() y = {DEAD}"
        ),
    ),
}
LAWS = [
    properties.folding_changes_nothing,
    properties.a_call_equals_its_inlined_body,
    properties.the_portable_export_agrees,
    properties.saving_changes_nothing,
]


@pytest.mark.parametrize("case", CASES)
def test_the_laws_hold(case):
    expected, text = CASES[case]
    program, feeds = support.program(text), {"x": np.float32(1), "go": np.True_}
    assert refgraph.compile(program).run(feeds) == [expected]
    for law in LAWS:
        law(program, feeds)


def test_a_folded_function_keeps_its_own_opset():
    program = support.program("""g (float x) => (y, z) { y, z = local.f(x) }
        <domain: "local", opset_import: ["" : 12]> f (a) => (b, c) {
            b = Neg(a)  k = Constant<value_float = 2.0>()  c = Neg(k) }""")
    saved = to_proto(fold_constants(program))
    assert [node.op_type for node in saved.functions[0].node] == ["Neg", "Constant"]
    assert refgraph.compile(saved).run({"x": np.float32(1)}) == [-1, -2]
