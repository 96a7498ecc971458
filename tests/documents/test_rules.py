"""The rules of the specification that are not the subject of any one module's tests."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import refgraph
from refgraph import GraphError, InputError, LimitError, Limits, RunError
from refgraph.dtype import DType
from refgraph.fuzz import case
from refgraph.graph import DeviceRef, Graph, TensorType, Weight, ops
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.policies import Canonical
from refgraph.ir import Buffer, FunctionId, Tensor
from refgraph.oracle import judge
from refgraph.oracle.answers import Shuffled
from refgraph.oracle.results import are_identical, as_value
from refgraph.semantics.verify import verify
from tests.passes.support import ops as operators_in
from tests.passes.support import optimised
from tests.support import apply, assert_same, one_node, parse, program, run

START = "c = refgraph.ChainStart()"
ONE = np.float32(1)


def are_same(found, expected):
    return found is expected or are_identical(as_value(found), as_value(expected))


# Values and types.


def test_a_run_changes_no_value_but_its_buffers():
    for seed in range(30):
        graph, feeds = case(seed)
        before = copy.deepcopy(feeds)
        refgraph.compile(graph).run(feeds)
        plain = [port.name for port in graph.main.inputs if not isinstance(port.type, Buffer)]
        assert all(are_same(feeds.get(name), before.get(name)) for name in plain)
    text = """g (float[2] x, int64[1] i, float[1] u) => (t, y) {
        t = Neg(x)  y = ScatterElements(t, i, u) }"""
    assert [y.tolist() for y in run(text, x=[1, 2], i=[0], u=[9])] == [[-1, -2], [9, -2]]


@pytest.mark.parametrize("name", ["Add", "MatMul", "Max", "Equal"])
@pytest.mark.parametrize("other", [np.float64, np.float16, np.int32])
def test_no_operator_promotes(name, other):
    with pytest.raises(GraphError, match="G6"):
        apply(name, np.ones(1, np.float32), np.ones(1, other))


def test_overflow_is_undefined_and_wraps():
    assert_same(apply("Add", np.int8([127]), np.int8([1])), np.int8([-128]))
    for first, verdict in ((127, "inconclusive"), (126, "violation")):
        model, feeds = one_node("Add", np.int8([first]), np.int8([1]))
        assert judge(refgraph.onnx.from_proto(model), feeds, [np.int8([5])]).verdict == verdict


@pytest.mark.filterwarnings("error")
def test_special_floats_are_results_like_any_other():
    assert_same(apply("Div", [1.0, 0.0, -1.0], [0.0, 0.0, np.inf]), [np.inf, np.nan, -0.0])
    assert_same(apply("Mul", [np.inf, -0.0, 3e38], [0.0, 2.0, 2.0]), [np.nan, -0.0, np.inf])


def test_what_may_fit_is_left_to_the_run():
    text = "g (float[n] a, float[m] b) => (y) { y = Add(a, b) }"
    assert_same(run(text, a=[1, 2], b=[3, 4])[0], [4.0, 6.0])
    with pytest.raises(RunError):
        run(text, a=[1, 2], b=[3, 4, 5])
    with pytest.raises(GraphError):
        verify(program(text.replace("[n]", "[2]").replace("[m]", "[3]")))


# Graphs.


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (12, 0.25), (13, 0.5), (21, 0.5)])
def test_an_opset_picks_the_newest_version_that_it_has(opset, share):
    # Before version 13, Softmax takes all the axes from the second on as one.
    assert (apply("Softmax", np.zeros((1, 2, 2), np.float32), opset=opset) == share).all()


def test_a_false_claim_about_an_inner_value_is_ignored():
    text = "g (float[2] x) => (y) <int64[7] t> { t = Neg(x)  y = Shape(t) }"
    assert [hint.name for hint in program(text).main.hints] == ["t"]
    assert_same(run(text, x=[1, 2])[0], [2])


# Evaluation.


def test_an_input_that_is_not_fed():
    text = "g (float x, float k, optional(float) o) => (x, k, o) <float k = {2}> {}"
    assert run(text, x=1) == [1, 2, None]
    assert run(text, x=1, k=3, o=4) == [1, 3, 4]
    with pytest.raises(InputError, match=r"'x' .* is missing"):
        run(text, k=3)


def test_every_node_runs_once_read_or_not():
    main = verify(program("g (float x) => (y) { t = Neg(x)  unread = Abs(t)  y = Add(t, t) }"))
    ran = []
    watched = Interpreter(Canonical(), watch=lambda path, *_: ran.append(path[-1].op))
    watched.run(main.block, [Tensor.of(np.array(ONE))])
    assert ran == ["Neg", "Abs", "Add"]


@pytest.mark.parametrize(
    ("name", "others"), [("Transpose", []), ("Gather", [[0, 1, 2]]), ("Reshape", [[3]])]
)
def test_moved_elements_keep_their_bits(name, others):
    bits = np.uint32([0x7F800001, 0xFFC12345, 0x00000001])  # two NaNs and a subnormal
    assert_same(apply(name, bits.view(np.float32), *others).view(np.uint32), bits)


def test_the_reference_result_repeats():
    text = "g (float[9] x) => (y) { r = RandomNormalLike(x)  y = Softmax(r) }"
    first, other = (refgraph.compile(parse(text)) for _ in range(2))
    results = [model.run({"x": np.ones(9, np.float32)})[0] for model in (first, first, other)]
    assert len({result.tobytes() for result in results}) == 1


def test_a_limit_stops_a_run_before_it_takes_the_memory():
    model, feeds = one_node("ConstantOfShape", [2**24])
    limited = refgraph.compile(model, limits=Limits(tensor_bytes=2**20))
    tracemalloc.start()
    with pytest.raises(LimitError):
        limited.run(feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20


# Calls and weights.


def test_a_function_takes_precedence_over_an_operator():
    graph = program("g (float x) => (y) { y = Relu(x) } <local> f (a) => (b) { b = Neg(a) }")
    (function,), name = graph.functions.values(), FunctionId("", "Relu")
    graph = replace(graph, functions={name: replace(function, id=name)})
    assert refgraph.compile(graph).run({"x": ONE}) == [-1]


def test_a_body_cannot_read_its_callers_names():
    text = "g (float x) => (y) { t = Neg(x)  y = local.f(x) } <local> f (a) => (b) { %s }"
    assert run(text % "t = Add(a, a)  b = Add(a, t)", x=1) == [3]
    with pytest.raises(GraphError, match="'t' is not defined"):
        run(text % "b = Add(a, t)", x=1)


def test_a_parameter_that_is_left_out_is_an_omitted_input():
    text = """g (float x, float k) => (a, b, c) {
        a = local.f(x, k)  b = local.f(x, "", k)  c = local.f(x)
    } <local> f (v, low, high) => (w) { w = Clip(v, low, high) }"""
    assert run(text, x=1, k=5) == [5, 1, 1]
    assert run(text, x=9, k=5) == [9, 5, 9]


@pytest.mark.parametrize(
    ("given", "declared", "slope"),
    [("<k = 3.0>", "k: float = 0.5", 3), ("", "k: float = 0.5", 0.5), ("", "k", 0.01)],
)
def test_a_reference_takes_the_calls_value_or_a_default(given, declared, slope):
    text = f"""g (float x) => (y) {{ y = local.f{given}(x) }}
        <local> f <{declared}> (a) => (b) {{ b = LeakyRelu<alpha: float = @k>(a) }}"""
    assert run(text, x=-1) == [np.float32(-slope)]


def weighted():
    scalar = TensorType(DType.float32, [], DeviceRef.CPU())
    w = Weight("w", DType.float32, [], DeviceRef.CPU())
    with Graph("g", input_types=[scalar]) as graph:
        scale = graph.add_subgraph("scale", lambda x: x * w, [scalar])
        graph.output(*ops.call(scale, *graph.inputs))
    return graph


def test_a_weight_is_given_once_and_is_then_a_constant():
    model = refgraph.compile(weighted(), weights={"w": np.float32(3)})
    assert model.run({"input0": ONE}) == [3]
    with pytest.raises(InputError, match="no input 'w'"):
        model.run({"input0": ONE, "w": ONE})
    for wrong in ({}, {"w": np.float64(3)}, {"w": np.float32([3])}):
        with pytest.raises(InputError, match="the weight 'w'"):
            refgraph.compile(weighted(), weights=wrong)


def test_a_subgraphs_weight_is_an_argument_of_the_call():
    graph = weighted().to_program()
    (function,) = graph.functions.values()
    assert graph.main.nodes[0].inputs == ("input0", "w")
    assert len(function.body.inputs) == 2 and not function.body.constants


# Chains and control flow.


def test_effects_follow_their_chains_and_need_no_reader():
    main = verify(
        program(f"""g () => (y) <float y = {{1}}> {{ {START}
        d = refgraph.Print<label = "a">(c)  e = refgraph.Print<label = "b">(d)
        f = refgraph.Print<label = "x">(c) }}""")
    )
    orders = set()
    for seed in range(30):
        policy, lines = Shuffled(seed), []
        policy.say = lines.append
        Interpreter(policy).run(main.block, [])
        orders.add("".join(lines))
    assert orders == {"abx", "axb", "xab"}


def test_hiding_an_outer_name_is_undefined():
    text = """g (int64 n, int64 x) => (y) {
        y = Loop(n, "", x) <body = b (i, c, x) => (c, w) { w = Add(x, x) }> }"""
    assert run(text, n=3, x=1) == [8]
    for n, verdict in ((3, "inconclusive"), (0, "violation")):
        feeds = {"n": np.array(n), "x": np.array(1)}
        assert judge(program(text), feeds, [np.array(2)]).verdict == verdict


def test_scan_outputs_are_stacked_and_keep_one_shape():
    text = """g (int64 n, float[1] x) => (y, all) {
        y, all = Loop(n, "", x) <body = b (i, c, v) => (c, w, w) { w = %s }> }"""
    assert_same(run(text % "Add(v, v)", n=2, x=[1])[1], [[2.0], [4.0]])
    with pytest.raises(RunError, match="same shape in every iteration"):
        run(text % "Concat<axis = 0>(v, v)", n=2, x=[1])


def test_a_branch_that_the_types_rule_out_may_break_a_constraint():
    text = """g (float[2] x, int64 n) => (y) <int64 one = {1}, float[3] k = {1, 2, 3}> {
        size = Size(x)  single = Equal(%s, one)
        y = If(single) <then_branch = t () => (a) { a = Add(x, k) },
                        else_branch = e () => (b) { b = Neg(x) }> }"""
    assert_same(run(text % "size", x=[1, 2], n=2)[0], [-1.0, -2.0])
    with pytest.raises(GraphError, match=r"Add\.C"):
        run(text % "n", x=[1, 2], n=2)


# Rewriting.


@pytest.mark.parametrize(
    ("effect", "stays"), [("", False), (f"{START} d = refgraph.Print(c, x)", True)]
)
def test_a_constant_branch_is_taken_out_unless_it_has_an_effect(effect, stays):
    left = operators_in(
        optimised(
            program(f"""g (float x) => (y) <bool yes = {{1}}> {{
            y = If(yes) <then_branch = t () => (a) {{ {effect} a = Neg(x) }},
                         else_branch = e () => (b) {{ b = Abs(x) }}> }}""")
        )
    )
    assert "Neg" in left
    assert ("If" in left) == ("Abs" in left) == stays
