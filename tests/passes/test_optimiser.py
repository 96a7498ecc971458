"""The passes around the patterns, and the options."""

import json
import random
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.fuzz import graphs, inputs_for
from refgraph.interpreter.limits import reporting_steps
from refgraph.ir import Node, Port, Program, Region, Tensor
from refgraph.passes import (
    FUSED,
    KEEP,
    OptimizationOptions,
    optimize,
    pattern,
    require,
    select_patterns,
)
from refgraph.passes.schedule import peak_bytes
from refgraph.semantics.verify import verify
from tests.faults.cases import WRONG
from tests.passes.support import (
    applied,
    assert_same_meaning,
    checked_model,
    ops,
    optimised,
    results,
)
from tests.support import assert_same, onnxruntime_run, program

X = np.array([1.5, -0.0], np.float32)


@pytest.mark.long
@settings(max_examples=100, phases=[Phase.generate])
@given(st.data(), st.sampled_from([None, "random", "memory", "shape"]), st.booleans())
def test_generated_graphs_keep_their_meaning(data, order, folds):
    old = data.draw(graphs())
    new = optimised(old, order=order, constant_folding=folds, verifies=True)
    assert_same_meaning(old, new, data.draw(inputs_for(old)))


@pytest.mark.parametrize("case", WRONG, ids=str)
def test_no_known_fault_is_repeated(case):
    old = refgraph.onnx.from_proto(case.model)
    for patterns in ("default", "default+onnxruntime"):
        assert_same_meaning(old, optimised(old, patterns=patterns), case.inputs)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("(float[2,3] x) => (y) { s = Shape(x)  y = ReduceProd(s) }", ["Constant"]),
        ("(float[n,3] x) => (y) <int64 i = {1}> { s = Shape(x)  y = Gather(s, i) }", ["Constant"]),
        ("(float[2] x) => (y) { a = Identity(x)  b = Neg(a)  y = Identity(b) }", ["Neg"]),
        ("(float[2] x) => (y) { y = Identity(x) }", ["Identity"]),
        ("(float[2] x) => (y, z) { y = Neg(x)  z = Neg(x) }", ["Neg", "Identity"]),
        ("(float[2] x) => (y) { a = Exp(x)  b = Exp(a)  y = Neg(x) }", ["Neg"]),
        (
            """(float[2] x) => (y) <bool c = {0}> { y = If(c) <then_branch = t () => (a) {
            a = Exp(x) }, else_branch = e () => (a) <float k = {2}> { a = Mul(x, k) }> }""",
            ["Mul"],
        ),
        (
            """(float[2] x) => (y) <float k = {2}> { a = local.f(k)  y = Mul(x, a) }
            <local> f (p) => (q) { q = Neg(p) }""",
            ["Mul"],
        ),
        (
            """(float[2] x, int64 n) => (y) <float k = {2}> { y = Loop(n, "", x) <body = b (i, c, v)
            => (c, w) { m = Neg(k)  u = Cast<to = 1>(v)  w = Mul(u, m) }> }""",
            ["Loop", "Mul"],
        ),
        (
            """(float[2] x) => (y) { y = local.f(x) }
            <local> f (p) => (q) { a = Exp(p)  b = Exp(p)  c = Cast<to = 1>(b)  q = Add(a, c) }""",
            ["f", "Exp", "Cast", "Add"],  # another call could pass another dtype
        ),
    ],
)
def test_what_is_left(text, left):
    assert ops(optimised(program(f"g {text}"))) == left


def test_by_default_nothing_is_folded_and_no_region_is_entered():
    old = program("""g (bool c, float[2] x) => (y) <float k = {2}> { m = Neg(k)  y = If(c) <
      then_branch = t () => (b) { a = Identity(x)  b = Mul(a, m) },
      else_branch = e () => (d) { d = Neg(x) }> }""")
    assert ops(optimize(old).program) == ops(old)


def test_constants_are_fused_by_their_bits():
    old = program("""g (float x) => (y) <float a = {0}, float b = {-0.0}, float c = {0}>
      { d = Constant<value_float = -0.0>()  y = Max(x, a, b, c, d) }""")
    assert optimize(old).program.main.nodes[0].inputs == ("x", "a", "b", "a", "b")
    assert ops(optimised(old, constant_folding=False, constant_fusing=False)) == ["Constant", "Max"]


def test_a_large_constant_node_becomes_an_initializer():
    old = program(
        "g (float[2] x) => (y) { c = Constant<value_floats = [1.0, 2.0]>() y = Add(x, c) }"
    )
    assert ops(optimize(old, OptimizationOptions(constant_size=3)).program) == ["Constant", "Add"]
    assert ops(optimize(old, OptimizationOptions(constant_size=2)).program) == ["Add"]


def test_the_clean_up_can_be_turned_off():
    old = program("g (float[2] x) => (y) { a = Exp(x)  b = Identity(x)  y = Neg(b) }")
    assert ops(optimised(old, remove_unused=False)) == ["Exp", "Neg"]
    assert ops(optimised(old, remove_identity=False)) == ["Identity", "Neg"]


def test_a_marked_node_keeps_its_place_and_its_name():
    old = program("""g (float[2] x) => (y) { [_DONOTREMOVE_a] a = Identity(x)  unused = Exp(x)
      b = Neg(a)  y = Identity(b) }""")
    first, *middle, last = old.main.nodes
    nodes = (first, *(replace(node, metadata={KEEP: "1"}) for node in middle), last)
    new = optimised(replace(old, main=replace(old.main, nodes=nodes)))
    assert [node.outputs for node in new.walk()] == [node.outputs for node in nodes]


def test_effects_stay_and_keep_their_order():
    old = program("""g (float[2] x) => (y) { c = refgraph.ChainStart()  y = Neg(x)
      p = refgraph.Print(c, x)  q = refgraph.Print(c, x)  r = local.f(c, y) }
      <local> f (c, v) => (d) { d = refgraph.Print(c, v) }""")
    for seed in range(10):
        random.seed(seed)
        made = [node.outputs[0] for node in optimised(old, order="random").main.nodes]
        assert [name for name in made if name != "y"] == ["c", "p", "q", "r"]


def test_two_calls_that_draw_are_not_merged():
    old = program("""g (float[2] x) => (y) { a = local.f(x)  b = local.f(x)  y = Sub(a, b) }
      <local> f (p) => (q) { q = RandomNormalLike(p) }""")
    assert ops(optimised(old)) == ops(old)


def test_an_unknown_operator_is_left_where_it_is():
    old = program("""<ir_version: 10, opset_import: ["" : 21, "other" : 1]> g (float[2] x) => (y)
      { i = Identity(x)  a = other.Op(i)  b = other.Op(i)  y = Cast<to = 1>(a) }""")
    assert ops(optimised(old)) == ["Op", "Op", "Cast"]


def test_a_reshape_entry_that_is_zero_in_a_run_still_copies():
    old = program("""g (float[n,m] x, float[k] z) => (y, size) <int64[1] rest = {-1}> {
      s = Shape(z)  t = Concat<axis = 0>(s, rest)  y = Reshape(x, t)  size = Shape<end = 1>(y) }""")
    feeds = {"x": np.ones((2, 3), np.float32), "z": np.ones(0, np.float32)}
    assert_same(results(optimised(old), feeds)[1], [2])


def test_an_inner_name_is_not_captured_by_a_renaming():
    old = program("""g (float[2] x, bool c) => (y) { a = Identity(x)  y = If(c) <
      then_branch = t () => (b) { x = Exp(a)  b = Add(x, a) },
      else_branch = e () => (b) { b = Neg(a) }> }""")
    feeds = {"x": X, "c": np.array(True)}
    assert_same(results(optimised(old), feeds)[0], results(old, feeds)[0])


def test_attention_still_gives_nan_for_a_row_that_sees_nothing():
    old = program(
        """g (float[1,1,2,2] q, float[2,2] mask) => (y)
        { s = MatMul(q, q)  b = Add(s, mask)  w = Softmax(b)  y = MatMul(w, q) }""",
        23,
    )
    mask = np.array([[-np.inf, -np.inf], [0, -np.inf]], np.float32)
    feeds = {"q": np.ones((1, 1, 2, 2), np.float32), "mask": mask}
    new = optimised(old)
    assert "Attention" in ops(new)
    assert_same(results(new, feeds)[0], [[[[np.nan, np.nan], [1.0, 1.0]]]])


@pytest.mark.parametrize(
    "text",
    [
        "g () => (y) <int64[2] s = {1000000, 1000000}> { y = ConstantOfShape(s) }",
        """g () => (y) <bool t = {1}, float v = {0}> { y = Loop("", t, v)
           <body = b (i, c, a) => (c, d) { d = Neg(a) }> }""",
    ],
)
@pytest.mark.filterwarnings("ignore:some constants are not folded")
def test_what_is_too_costly_is_left_at_once(text):
    taken = []
    with reporting_steps(taken.append):
        assert ops(optimised(program(text))) == ops(program(text))
    assert len(taken) < 2_000


def test_a_failure_that_folding_would_expose_leaves_the_graph_valid():
    old = program("""g (float[2] x, bool c) => (y) <float[1] k = {1e12}> { y = If(c) <
      then_branch = t () => (a) { r = Sqrt(k)  i = Cast<to = 7>(r)  e = ConstantOfShape(i)
                                  a = Add(x, e) },
      else_branch = e () => (b) { b = ReduceSum<keepdims = 0>(x) }> }""")
    with pytest.warns(refgraph.RefgraphWarning, match="left as it is"):
        new = optimised(old)
    assert_same(results(new, {"x": X, "c": np.array(False)})[0], 1.5)


def test_a_node_that_cannot_run_is_not_rewritten():
    old = program("""g (float x) => (y) <bool c = {0}, int64 i = {0}, int64[1] a = {0}> {
      y = If(c) <then_branch = t () => (u) { e = Gather(x, i)  u = Unsqueeze(e, a) },
                 else_branch = e () => (v) { v = Neg(x) }> }""")
    assert ops(optimised(old, constant_folding=False)) == ops(old)


def test_branches_stay_acceptable_to_onnx_and_onnxruntime():
    old = program("""g (float[2] x, bool c) => (float[2] y, float[2] z) <float[2] k = {1, 2}> {
      y, z = If(c) <then_branch = t () => (float[2] a, float[2] b) { a = Identity(x)  b = Neg(k) },
      else_branch = e () => (float[2] a, float[2] b) { a = Neg(x)  b = Neg(x) }> }""")
    found = onnxruntime_run(checked_model(optimised(old)), {"x": X, "c": np.array(True)})
    assert_same(found[0], X)
    assert_same(found[1], [-1.0, -2.0])


def test_the_memory_order_finishes_one_branch_before_the_next():
    made = "  ".join(f"a{i} = Mul(x, k{i})" for i in range(4))
    summed = "  ".join(f"b{i} = ReduceSum(a{i})" for i in range(4))
    factors = ", ".join(f"float k{i}" for i in range(4))
    old = program(f"g (float[999] x, {factors}) => (y) {{ {made} {summed} y = Max(b0,b1,b2,b3) }}")
    types = verify(old).types
    assert 3 * peak_bytes(optimised(old, order="memory").main, types) < peak_bytes(old.main, types)


LINE = """g (float[2,3] x, float[2,4] w, float[4] b) => (y) { [same] c = Cast<to = 1>(x)
  [turn] t = Transpose(c)  [product] p = MatMul(t, w)  [bias] y = Add(p, b) }"""


def test_a_fused_node_remembers_what_it_replaced():
    (node,) = optimised(program(LINE)).main.nodes
    assert (node.name, json.loads(node.metadata[FUSED])) == ("bias", ["bias", "product", "turn"])


def test_the_report_adds_up():
    new, report = optimize(program(LINE))
    assert applied(report) == {"Cast": 1, "TransposeMatMul": 1, "MatMulAdd": 1}
    total = report[-1]
    assert (total["pattern"], total["removed"] - total["added"]) == ("optimization", 3)
    assert total["n_nodes"] == len(new.main.nodes) == 1


def test_bisecting(tmp_path):
    old = program(LINE)
    assert [len(ops(optimised(old, stop_after=n))) for n in range(5)] == [4, 3, 2, 1, 1]
    assert len(ops(optimised(old, max_iter=0))) == 4
    optimize(old, OptimizationOptions(dump_applied_patterns=str(tmp_path)), save=refgraph.save)
    assert "Gemm" in (tmp_path / "0002_TransposeMatMul.txt").read_text()
    before, after = (tmp_path / f"0002_TransposeMatMul.{side}.onnx" for side in ("before", "after"))
    assert (ops(refgraph.load(before)), ops(refgraph.load(after))) == (
        ["Transpose", "MatMul"],
        ["Gemm", "Identity"],
    )


def test_verbose_says_why_a_match_was_left(capsys):
    optimised(program("g (float[2] x) => (y) { y = Cast<to = 11>(x) }"), verbose=3)
    assert "Cast leaves the Cast node that makes 'y': the dtype changes" in capsys.readouterr().out


@pattern("Mul(x, 2)")
def doubling(g, x):
    require(x.rank > 0)
    return g.op.Add(x, x)


@pattern("Sqrt(Mul(x, x))")
def root_of_square(x):
    return x


@pattern("Add(a, b)")
def endless(g, a, b):
    return g.op.Add(b, a)


def test_a_pattern_of_the_user():
    old = program("g (float[n] x) => (y) <float k = {2}> { y = Mul(k, x) }")
    assert ops(optimised(old, patterns=["default", doubling], verifies=True)) == ["Add"]
    assert ops(optimised(old, patterns=[doubling, endless])) == ["Add"]


def test_verifies_names_the_rewrite_that_breaks_the_graph():
    old = program("g (float[n,4] x) => (y) { s = Mul(x, x)  [root] y = Sqrt(s) }")
    assert ops(optimised(old, patterns=[root_of_square])) == ["Identity"]
    with pytest.raises(refgraph.GraphError, match="rewrite 1, RootOfSquare at node 'root'"):
        optimised(old, patterns=[root_of_square], verifies=True)


def test_choosing_patterns():
    def names(choice):
        return [one.name for one in select_patterns(choice)]

    assert names("TransposeTranspose,GeluPattern") == ["TransposeTranspose", "Gelu"]
    assert set(names("default+onnxruntime")) - set(names("default+onnxruntime-Gelu")) == {"Gelu"}
    assert names(None) == names("none") == []


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda: OptimizationOptions(patterns="Gelo"), "did you mean Gelu"),
        (lambda: OptimizationOptions(patterns=[3]), "not as 3"),
        (lambda: OptimizationOptions(order="best"), "no order 'best'"),
        (lambda: OptimizationOptions(processor="TPU"), "no processor 'TPU'"),
        (lambda: pattern("Mull(x, 2)"), "unknown operator 'Mull'"),
        (lambda: pattern("Mul(x, 2"), "cannot read"),
        (lambda: pattern("x + 1"), "cannot hold"),
        (lambda: pattern("Neg(x)")(lambda z: z), "takes 'z'"),
    ],
)
def test_bad_choices(bad, message):
    with pytest.raises(refgraph.InputError, match=message):
        bad()


def test_time_grows_in_proportion():
    def seconds(count):
        steps = [("Transpose", {}), ("Transpose", {}), ("Cast", {"to": 1}), ("Relu", {})] * count
        nodes = tuple(
            Node(op, (f"v{i}",), (f"v{i + 1}",), attributes, opset=21)
            for i, (op, attributes) in enumerate(steps)
        )
        ports = Port("v0", Tensor(X.dtype, (2, 3))), Port(f"v{len(nodes)}")
        old = Program(Region("g", ports[:1], nodes, ports[1:]), opsets={"": 21})
        start = time.process_time()
        assert len(optimize(old).program.main.nodes) == count
        return time.process_time() - start

    assert min(seconds(500) for _ in range(2)) < 20 * seconds(50)


def test_a_match_in_a_branch_that_has_to_fail_is_left():
    old = program("""g (float[2] x, float[3] z, int64[?] s, bool c) => (y) {
      y = If(c) <then_branch = a () => (r) { w = Expand(x, s)  r = Add(w, z) },
                 else_branch = b () => (q) { q = Neg(x) }> }""")
    assert ops(optimised(old)) == ops(old)


@pytest.mark.parametrize("given", [{"max_iter": "3"}, {"stop_after": None}, {"processor": ["CPU"]}])
def test_an_option_of_the_wrong_type_is_named(given):
    with pytest.raises(refgraph.InputError, match=next(iter(given))):
        OptimizationOptions(**given)
