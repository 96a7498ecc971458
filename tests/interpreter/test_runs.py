"""The evaluation loop, its policies, and the border with the caller."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refgraph
from refgraph import InputError, LimitError, Limits, RunError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.main_graph import run_main
from refgraph.interpreter.policies import Canonical, Exact
from refgraph.ir import Buffer, Port, Tensor, dims, dtypes
from refgraph.oracle.answers import Shuffled
from refgraph.oracle.sampled import Sampled
from refgraph.semantics.verify import verify
from tests import support

CANCELS = "g (float16[1] a, float16[1] b) => (float16[1] y) { t = Add(a, b) y = Sub(t, a) }"


def under(policy, text, **feeds):
    main = verify(support.program(text))
    return run_main(main, support.feeds_for(main.block.region, feeds), Interpreter(policy))


def test_canonical_rounds_each_node_and_exact_does_not():
    assert under(Canonical(), CANCELS, a=[2048], b=[0.5])[0] == 0
    assert under(Exact(), CANCELS, a=[2048], b=[0.5])[0] == 0.5


def test_exact_keeps_explicit_casts():
    text = "g (float[1] x) => (float[1] y) { t = Cast<to = 10>(x) y = Cast<to = 1>(t) }"
    assert under(Exact(), text, x=[2048.5])[0] == 2048


def test_a_composite_rounds_once():
    # Rounded step by step, the squares would overflow float16.
    assert support.apply("ReduceL2", np.array([300, 400], np.float16)) == 500


def test_sampled_runs_repeat_by_seed_and_stay_close():
    text, x = "g (float[50] x) => (float[50] y) { y = Exp(x) }", np.linspace(-1, 1, 50)
    first, again, other = (under(Sampled(seed), text, x=x.tolist())[0] for seed in (4, 4, 8))
    support.assert_same(again, first)
    assert (first != other).any()
    np.testing.assert_allclose(first, np.exp(x), rtol=1e-5)


def test_shuffled_runs_take_every_legal_order():
    main = verify(support.program("g (float x) => (y) { a = Neg(x) b = Abs(x) y = Add(a, b) }"))
    orders = {tuple(s.node.op for s in Shuffled(seed).order(main.block)) for seed in range(20)}
    assert orders == {("Neg", "Abs", "Add"), ("Abs", "Neg", "Add")}


def test_random_draws_follow_the_seed_and_not_the_order():
    text = "g (float[9] x) => (a, b) { a = RandomUniformLike(x) b = RandomUniformLike(x) }"
    x = {"x": np.zeros(9, np.float32)}
    model = refgraph.compile(support.parse(text))
    a, b = model.run(x, seed=3)
    assert (a != b).all()
    assert (model.run(x, seed=4)[0] != a).all()
    for order in range(4):
        policy = Shuffled(order)
        policy.seed = 3
        support.assert_same(under(policy, text, **x)[0], a)


@pytest.mark.parametrize("dtype", [dtypes.BFLOAT16, dtypes.FLOAT8_E4M3FN, dtypes.FLOAT8_E5M2])
@given(code=st.integers(1, 100), side=st.sampled_from([-1, 1]))
def test_narrow_floats_round_in_one_step(dtype, code, side):
    low, high = np.array([code, code + 1], f"u{dtype.itemsize}").view(dtype).astype(float)
    # So near a tie that float32 cannot tell it from one.
    x = np.array((low + high) / 2 * (1 + side * 2.0**-40))
    assert float(dtypes.round_to(x, dtype)) == (high if side > 0 else low)


MODEL = """g (float[n,2] x, int64[n] i, float k) => (float[n,2] y, float[n,2] x) <float k = {2}> {
    [pick] t = Gather(x, i)  y = Mul(t, k) }"""
X, INDICES = np.ones((3, 2), np.float32), np.zeros(3, np.int64)


@pytest.mark.parametrize(
    ("feeds", "cause"),
    [
        ({"x": X}, r"'i' \(int64\[n\]\) is missing"),
        ({"x": X, "i": INDICES, "z": X}, "no input 'z'"),
        ({"x": X.astype(float), "i": INDICES}, r"wrong dtype: float64\[3, 2\] for float32\[n, 2\]"),
        ({"x": X.T, "i": INDICES}, "wrong shape"),
        ({"x": X[0], "i": INDICES}, "wrong shape"),
        ({"x": X, "i": INDICES[:2]}, "'n' is 3 in 'x' but 2 in 'i'"),
        ({"x": X.tolist(), "i": INDICES}, "must be a NumPy array, not list"),
        ([X, INDICES], "by name in a dict"),
    ],
)
def test_bad_feeds_are_refused(feeds, cause):
    with pytest.raises(InputError, match=cause):
        refgraph.compile(support.parse(MODEL)).run(feeds)


def test_byte_order_and_strides_do_not_matter_and_outputs_are_the_callers_own():
    x = np.arange(12, dtype=">f4").reshape(3, 4)[:, ::2]
    y, same = refgraph.compile(support.parse(MODEL)).run({"x": x, "i": INDICES + 1})
    support.assert_same(y, [[8.0, 12.0]] * 3)
    assert not np.shares_memory(same, x)
    assert same.flags.writeable


def test_a_fault_in_a_valid_graph_names_its_node():
    with pytest.raises(RunError, match=r"node 'pick' \(Gather\): index 7 is out of range"):
        refgraph.compile(support.parse(MODEL)).run({"x": X, "i": INDICES + 7})


def test_a_failed_run_leaves_buffers_as_they_were():
    program = support.program("""g (float[2] b, float[2] x, int64 i) => (float y) {
        c = refgraph.ChainStart()  d = refgraph.BufferStore(c, b, x)  y = Gather(x, i) }""")
    ports = (Port("b", Buffer(dtypes.FLOAT32, (2,))), *program.main.inputs[1:])
    model = refgraph.compile(replace(program, main=replace(program.main, inputs=ports)))
    feeds = {"b": np.zeros(2, np.float32), "x": np.ones(2, np.float32)}
    with pytest.raises(RunError):
        model.run({**feeds, "i": np.array(2)})
    assert not feeds["b"].any()
    model.run({**feeds, "i": np.array(1)})
    assert feeds["b"].all()


def with_inputs(text, **types):
    program = support.program(text)
    ports = tuple(Port(port.name, types.get(port.name, port.type)) for port in program.main.inputs)
    return refgraph.compile(replace(program, main=replace(program.main, inputs=ports)))


def test_writing_one_buffer_back_does_not_change_what_another_gets():
    text = """g (a, b, float[1] x) => (y) { c = refgraph.ChainStart()  y = Neg(x)
        d = refgraph.BufferStore(c, a, y)  e = refgraph.BufferStore(c, b, x) }"""
    buffer = Buffer(dtypes.FLOAT32, (1,))
    a, b = np.ones(1, np.float32), np.zeros(1, np.float32)
    with_inputs(text, a=buffer, b=buffer).run({"a": a, "b": b, "x": a})
    assert (a.tolist(), b.tolist()) == ([-1], [1])


def test_a_declared_expression_is_checked():
    twice = Tensor(dtypes.FLOAT32, (2 * dims.symbol("n"),))
    model = with_inputs("g (b, float[n] a) => (y) { y = Neg(b) }", b=twice)
    a = np.ones(1, np.float32)
    assert model.run({"a": a, "b": np.ones(2, np.float32)})[0].shape == (2,)
    with pytest.raises(InputError, match=r"'b' has the wrong shape: float32\[4\]"):
        model.run({"a": a, "b": np.ones(4, np.float32)})


def test_limits():
    endless = """g (float x) => (float y) {
        y = Loop("", "", x) <body = b (i, c, v) => (c, w) { w = Neg(v) }> }"""
    with pytest.raises(LimitError, match="after 50 loop iterations"):
        refgraph.compile(support.parse(endless), limits=Limits(steps=50)).run({"x": np.float32(1)})
    with pytest.raises(LimitError, match="needs 4,000,000,000,000 bytes"):
        support.apply("ConstantOfShape", [10**6, 10**6])


def test_a_value_is_dropped_after_its_last_use():
    nodes = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(100))
    model = refgraph.compile(support.parse(f"g (double[n] v0) => (v100) {{ {nodes} }}"))
    x = np.ones(100_000)
    tracemalloc.start()
    model.run({"v0": x})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * x.nbytes


def test_an_unknown_engine_is_refused():
    with pytest.raises(InputError, match="no engine 'tpu'; choose from reference, cpu"):
        refgraph.compile(support.parse(CANCELS), "tpu")
