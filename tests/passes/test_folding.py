import tracemalloc

import numpy as np
import onnx
import pytest

import refgraph
from refgraph import Limits
from refgraph.onnx import to_proto
from refgraph.passes import fold_constants
from tests import support


def folded(text, **options):
    return fold_constants(support.program(text), **options)


def ops(program):
    return [node.op for node in program.walk()]


def test_a_constant_expression_becomes_one_constant():
    program = folded("""g (float[2] x) => (float[2] y) <float[2] a = {1, 2}, float b = {3}> {
        p = Mul(a, b)  q = Neg(p)  y = Add(x, q) }""")
    assert ops(program) == ["Add"]
    assert list(program.main.constants) == ["q"]
    support.assert_same(program.main.constants["q"], [-3.0, -6.0])


def test_it_folds_through_calls_loops_and_sequences():
    program = folded("""g () => (float y) <float a = {1}, int64 n = {3}, int64 zero = {0}> {
        p = Loop(n, "", a) <body = b (i, c, v) => (c, w) { w = local.twice(v) }>
        s = SequenceConstruct(p, a)  y = SequenceAt(s, zero)
    } <local> twice (v) => (w) { w = Add(v, v) }""")
    assert [node.op for node in program.main.nodes] == ["Constant"]
    assert refgraph.compile(program).run() == [8]


def test_it_folds_inside_regions_and_functions_with_what_they_capture():
    program = folded("""g (bool c, float x) => (float y) <float k = {2}> {
        y = If(c) <then_branch = t () => (float p) { n = Neg(k)  p = local.f<s = 3.0>(n, x) },
                   else_branch = e () => (float q) { q = Abs(k) }>
    } <local> f <s> (a, b) => (r) {
        one = Constant<value = float {-1}>()  two = Add(one, one)
        sloped = LeakyRelu<alpha: float = @s>(two)  r = Sum(a, b, sloped) }""")
    assert ops(program) == ["If", "f", "Constant", "LeakyRelu", "Sum"]
    onnx.checker.check_model(to_proto(program), full_check=True)
    assert refgraph.compile(program).run({"c": np.array(True), "x": np.float32(10)}) == [2]


STAYS = {
    "an input's default": ("g (float k) => (y) <float k = {1}> { y = Neg(k) }", "Neg"),
    "a random draw": (
        "g () => (y) { y = RandomNormal<shape = [2], seed = 1.0>() }",
        "RandomNormal",
    ),
    "a draw in a call": (
        "g () => (y) { y = local.f() } <local> f () => (r) { r = RandomUniform<shape = [1]>() }",
        "f",
    ),
    "training Dropout": (
        "g () => (y) <float[1] x = {1}, float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }",
        "Dropout",
    ),
    "a load": (
        """g () => (y) <float k = {1}> { c = refgraph.ChainStart()
           d, b = refgraph.BufferCreate(c, k)  e, y = refgraph.BufferLoad(d, b) }""",
        "BufferLoad",
    ),
    "a print in a call": (
        """g () => (y) <float k = {1}> { y = local.f(k) }
           <local> f (a) => (r) {
             c = refgraph.ChainStart() d = refgraph.Print(c, a) r = Neg(a) }""",
        "f",
    ),
    "an undefined result": ("g () => (y) <int32 a = {1}, int32 b = {0}> { y = Div(a, b) }", "Div"),
    "a failure": (
        """g () => (y) <float[1] a = {1}, float two = {2}> {
           r = Sqrt(two)  i = Cast<to = 7>(r)  y = Gather(a, i) }""",
        "Gather",
    ),
    "an endless loop": (
        'g () => (y) <float a = {1}> { y = Loop("", "", a) <body = b (i, c, v) => (c, v) {}> }',
        "Loop",
    ),
    "a huge result": (
        "g () => (y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }",
        "ConstantOfShape",
    ),
}


@pytest.mark.filterwarnings("ignore:some constants are not folded")
@pytest.mark.parametrize("case", STAYS)
def test_what_is_never_folded(case, capsys):
    text, op = STAYS[case]
    assert op in [node.op for node in folded(text).main.nodes]
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "node",
    [
        "y = ConstantOfShape(s)",
        'y = Loop(n, "") <body = b (i, c) => (c, v) { v = ConstantOfShape(part) }>',
        'w = ConstantOfShape(part) y = Loop(n, "") <body = b (i, c) => (c, w) {}>',
        f"w = ConstantOfShape(part) q = SequenceConstruct({', '.join('w' * 900)})"
        " y = ConcatFromSequence<axis = 0>(q)",
    ],
    ids=["directly", "stacked", "stacked from outside", "joined"],
)
def test_an_oversized_result_is_refused_before_it_is_allocated(node):
    constants = "<int64[1] s = {50000000}, int64[1] part = {100000}, int64 n = {900}>"
    tracemalloc.start()
    program = folded(f"g () => (y) {constants} {{ {node} }}", limits=Limits(2**20, 1000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert program.main.nodes[-1].op != "Constant"
    assert peak < 2**24


def test_a_folded_name_does_not_come_to_hide_an_inner_one():
    program = folded("""g (bool c, float x) => (float y) <float two = {2}> {
        u = If(c) <then_branch = t () => (float k) { k = Neg(x) },
                   else_branch = e () => (float q) { q = Abs(x) }>
        k = Neg(two)  y = Add(u, k) }""")
    assert "k" not in program.main.constants
    onnx.checker.check_model(to_proto(program), full_check=True)
