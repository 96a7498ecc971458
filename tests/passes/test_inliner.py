import numpy as np
import onnx
import pytest

import refgraph
from refgraph.ir import Function, FunctionId, Node, Port, Program, Region, Tensor
from refgraph.onnx import to_proto
from refgraph.passes import inline_calls
from refgraph.passes.inliner import inline_unverified
from tests import support


def test_names_attributes_and_omitted_arguments():
    program = inline_calls(
        support.program("""g (float[2] x) => (float[2] y, float[2] z, float[2] w) {
            [first] t = local.f<slope = 3.0>(x)  [second] y, z, w = local.f(t)
        } <local> f <slope: float = 0.5> (x, low) => (y, x, y) {
            [leak] t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, low) }""")
    )
    assert [node.name for node in program.main.nodes if node.name] == ["first/leak", "second/leak"]
    assert "local" not in program.opsets
    onnx.checker.check_model(to_proto(program), full_check=True)
    y, z, w = refgraph.compile(program).run({"x": np.array([-2, 1], np.float32)})
    assert (y.tolist(), z.tolist(), w.tolist()) == ([-3, 1], [-6, 1], [-3, 1])


def test_a_call_stays_one_step_however_its_body_uses_its_chains():
    # The body neither waits for the chain that it is given nor gives the chain of its store.
    program = support.program("""g (float x) => (float y) {
        c = refgraph.ChainStart()  d, b = refgraph.BufferCreate(c, x)
        n = Neg(x)  e = refgraph.BufferStore(d, b, n)
        f = local.double(e, b)  h, y = refgraph.BufferLoad(f, b)
    } <local> double (c, b) => (c) {
        own = refgraph.ChainStart()  d, v = refgraph.BufferLoad(own, b)
        w = Add(v, v)  e = refgraph.BufferStore(d, b, w) }""")
    assert refgraph.compile(inline_calls(program)).run({"x": np.float32(3)}) == [-6]


@pytest.mark.parametrize("inline", [inline_calls, inline_unverified])
def test_the_nodes_of_two_unnamed_calls_get_distinct_names(inline):
    """onnxruntime refuses a graph in which two nodes share a name."""
    key = FunctionId("local", "F")
    negate = Node("Neg", ("a",), ("b",), opset=21, name="negate")
    body = Region("", (Port("a"),), (negate,), (Port("b"),))
    calls = tuple(Node("F", (x,), (y,), domain="local", opset=1) for x, y in ("xy", "yz"))
    main = Region("", (Port("x", Tensor(np.dtype("float32"), (2,))),), calls, (Port("z"),))
    flat = inline(Program(main, {key: Function(key, body)}, {"": 21, "local": 1}))
    assert [node.name for node in flat.main.nodes] == ["F/negate", "F/negate_1"]
