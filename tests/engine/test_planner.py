"""Static values, segments, breaks, the cache and memory."""

import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import refgraph
from refgraph.engine.model import record
from refgraph.engine.planning import memory, planner
from refgraph.engine.planning.strided_views import Storage, dense
from tests.engine.support import judged, kernels_of, normal
from tests.support import assert_same, feeds_for, parse


@pytest.fixture
def plans(monkeypatch):
    """The name of each block that is planned, with a weak reference to its plan."""
    made, plan = [], planner.Planner._plan

    def noting(self, block, *arguments):
        segment = plan(self, block, *arguments)
        made.append((block.region.name, weakref.ref(segment)))
        return segment

    monkeypatch.setattr(planner.Planner, "_plan", noting)
    return made


def recorded(text, static_inputs=(), **given):
    model = parse(text)
    feeds = feeds_for(refgraph.compile(model), given)
    recording = judged(model, feeds, static_inputs=static_inputs)
    return recording, {path[-1].outputs[0]: node for path, node in recording.nodes.items()}


def test_shape_arithmetic_is_static():
    recording, nodes = recorded(
        """g (float[n, 2] x) => (y) <int64[1] rest = {-1}> {
            s = Shape<end=1>(x)  t = Concat<axis=0>(rest, s)  r = Reshape(x, t)  y = Exp(r)
        }""",
        x=normal((3, 2)),
    )
    assert [(node.placement, node.static) for node in nodes.values()] == [
        ("device", True),
        ("host", True),
        ("device", False),
        ("device", False),
    ]
    assert nodes["r"].literals == ("t",) and str(nodes["y"].types[0]) == "float32[2, 3]"
    assert recording.segments == [(0, 4, None, True)]


RESHAPE = "g (float[6] x, int64[2] s) => (y) { a = Exp(x)  r = Reshape(a, s)  y = Neg(r) }"


def test_a_value_that_decides_a_shape_breaks_the_graph():
    recording, nodes = recorded(RESHAPE, x=normal(6), s=[2, 3])
    assert recording.segments == [(0, 1, "a value that decides a shape", True), (2, 3, None, True)]
    assert [node.segment for node in nodes.values()] == [0, None, 1]


def test_a_static_input_gets_a_plan_for_each_value(plans):
    model = refgraph.compile(parse(RESHAPE), "cpu", static_inputs={"s": np.array([6, 1])})
    assert model.run({"x": normal(6)})[0].shape == (6, 1)
    target = np.array([0, 0])
    for shape in [(2, 3), (3, 2), (2, 3), (6, 1)]:
        target[:] = shape
        recording = record(model, {"x": normal(6), "s": target})
        assert recording.outputs[0].shape == shape and len(recording.segments) == 1
    assert len(plans) == 3


def test_a_default_is_a_constant_unless_it_is_fed():
    text = RESHAPE.replace("int64[2] s", "int64[2] s = {3, 2}")
    for fed, segments, shape in [({}, 1, (3, 2)), ({"s": [1, 6]}, 2, (1, 6))]:
        recording, _ = recorded(text, x=normal(6), **fed)
        assert (len(recording.segments), recording.outputs[0].shape) == (segments, shape)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"static_inputs": ["z"]}, "static input 'z'"),
        ({"static_inputs": "s"}, "dict or a list"),
        ({"threads": 0}, "from 1 up"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(refgraph.InputError, match=message):
        refgraph.compile(parse(RESHAPE), "cpu", **options)


def test_only_a_condition_that_is_not_known_breaks():
    text = """g (bool c, float[3] x) => (y) {
        y = If(c) <then_branch = t () => (a) { a = Exp(x) },
                   else_branch = e () => (b) { b = Neg(x) }>
    }"""
    recording, nodes = recorded(text, c=True, x=normal(3))
    assert nodes["y"].reason == "the If condition" and "b" not in nodes
    assert kernels_of(recording) == [("elementwise", "Exp")]
    recording, nodes = recorded(text, ["c"], c=False, x=normal(3))
    assert len(recording.segments) == 1 and nodes["b"].segment == 0


def test_a_loop_body_is_planned_once(plans):
    _, nodes = recorded(
        """g (int64 n, float[3] x) => (y, z) <int64 zero = {0}, int64 one = {1}> {
            y, z = Loop(n, "", x, zero) <body = b (i, c, v, k) => (c, w, j) {
                w = Tanh(v)  j = Add(k, one)
            }>
        }""",
        n=30,
        x=normal(3),
    )
    assert nodes["w"].runs == 30 and [name for name, _ in plans].count("b") == 1


@pytest.mark.parametrize("size", [2, 20])
def test_a_function_is_planned_once_for_each_signature(plans, size):
    calls = " ".join(f"x{i + 1} = local.F(x{i}, w{i})" for i in range(40))
    model = parse(f"""g (float[3, {size}] x0, float[5, {size}] z) => (x40, y) {{
        {calls}  y = local.F(z, w0)
    }}
    <local> F (x, w) => (y) {{ t = Transpose(w)  p = MatMul(x, t)  y = Tanh(p) }}""")
    for i in range(40):
        weight = np.linalg.qr(normal((size, size), seed=i))[0]
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{i}"))
    recording = judged(model, {"x0": normal((3, size)), "z": normal((5, size))})
    assert [name for name, _ in plans] == ["F", "F", "g"] and len(recording.segments) == 1


def test_a_break_inside_a_function_makes_the_call_one():
    recording, nodes = recorded(
        """g (float[4] x) => (y) { y = local.F(x) }
        <local> F (a) => (c) { r = Relu(a)  b = NonZero(r)  c = Neg(b) }""",
        x=[1, -1, 2, 0],
    )
    assert nodes["y"].reason == nodes["b"].reason == "the NonZero input"
    assert ("elementwise", "Neg") in kernels_of(recording)


def test_calls_count_toward_the_limit_however_they_multiply():
    functions = [
        f"<local> F{i + 1} (a) => (c) {{ b = local.F{i}(a) c = local.F{i}(b) }}" for i in range(40)
    ]
    text = "g (float x) => (y) { y = local.F40(x) } <local> F0 (a) => (b) { b = Neg(a) }"
    model = refgraph.compile(
        parse(text + " ".join(functions)), "cpu", limits=refgraph.Limits(steps=30)
    )
    with pytest.raises(refgraph.LimitError, match="steps"):
        model.run({"x": np.float32(1)})


def test_many_shapes_keep_few_plans_and_one_packed_weight(plans):
    source = parse("g (float[n, 20] x) => (y) { t = Neg(w)  y = MatMul(x, t) }")
    source.graph.initializer.append(numpy_helper.from_array(normal((20, 20)), "w"))
    model = refgraph.compile(source, "cpu")
    for rows in range(1, 101):
        model.run({"x": normal((rows, 20))})
    assert len(plans) == 2  # for one row, and for more
    target = model._fast.target
    assert len(target._constants) == 3 and len(target._workspaces) == 1


def test_giving_up_repeats_no_effect_and_no_draw():
    model = parse("""g (float[2] x) => (y, r, held) {
        c0 = refgraph.ChainStart()  c1, b = refgraph.BufferCreate(c0, x)
        c2 = refgraph.Print<label="once">(c1)
        c3, old = refgraph.BufferLoad(c2, b)  twice = Add(old, old)
        c4 = refgraph.BufferStore(c3, b, twice)  c5, held = refgraph.BufferLoad(c4, b)
        r = RandomUniform<shape=[3]>()  y = ReduceL2(held)
    }""")
    feeds = {"x": np.float32([3e30, 4e30])}
    recording = record(refgraph.compile(model, "cpu"), feeds, seed=5)
    assert [segment.compiled for segment in recording.segments] == [True, False]
    for pair in zip(recording.outputs, refgraph.compile(model).run(feeds, seed=5), strict=True):
        assert_same(*pair)


def test_outputs_share_memory_with_nothing():
    text = """g (float[2, 9] x) => (a, b, c, x, t, w) <int64[1] s = {18}> {
        a = Exp(x)  b = Identity(a)  c = Reshape(a, s)  t = Transpose(w)
    }"""
    source, x = parse(text), normal((2, 9))
    source.graph.initializer.append(numpy_helper.from_array(x, "w"))
    model = refgraph.compile(source, "cpu")
    arrays = [x, *model.run({"x": x}), *model.run({"x": x})]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(array.flags.writeable and array.flags.c_contiguous for array in arrays)


@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 9), st.integers(0, 9)), max_size=30))
def test_storages_that_are_alive_together_do_not_overlap(lives):
    spans = {Storage(size): range(min(a, b), max(a, b) + 1) for size, a, b in lives}
    size = memory.pack(
        [[s for s, span in spans.items() if i in (span[0], span[-1])] for i in range(10)]
    )
    for i in range(10):
        alive = sorted((s.offset, s.offset + s.size) for s, span in spans.items() if i in span)
        ends = [end for pair in alive for end in pair]
        assert ends == sorted(ends) and all(end <= size for end in ends)


def test_a_sequence_of_kernels_takes_turns_in_two_buffers():
    storages = [Storage(640) for _ in range(50)]
    assert memory.pack([storages[i : i + 2] for i in range(49)]) == 1280


@given(st.permutations([2, 3, 4, 1, 5]), st.permutations(range(5)), st.data())
def test_a_reshape_is_a_view_exactly_when_numpy_s_is(shape, order, data):
    x = np.arange(120).reshape(shape).transpose(order)
    target = data.draw(st.sampled_from([(120,), (6, 20), (2, 1, 60), (4, 30), (5, 2, 12), (24, 5)]))
    view = dense(x.dtype, tuple(shape)).transposed(order).reshaped(target)
    assert (view is not None) == np.shares_memory(x, x.reshape(target))
    if view:
        assert_same(view.array(np.arange(120)), x.reshape(target))
