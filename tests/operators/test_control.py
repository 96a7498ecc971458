"""If, Loop and Scan."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph import GraphError, LimitError, RunError
from refgraph.interpreter.limits import Limits
from refgraph.oracle import judge
from tests.support import assert_same, feeds_for, onnxruntime_run, parse, program, run


def types(text, opset=21):
    return [str(port.type) for port in refgraph.compile(parse(text, opset)).outputs]


def agreed(text, /, opset=21, **values):
    """Our results, which are also onnxruntime's."""
    model = refgraph.compile(parse(text, opset))
    feeds = feeds_for(model, values)
    results = model.run(feeds)
    for ours, theirs in zip(results, onnxruntime_run(parse(text, opset), feeds), strict=True):
        assert_same(ours, theirs)
    return results


def doubling(trips, cond):
    """Doubles x; the body's condition is that the value is still below 10."""
    return f"""g (int64 n, bool go, float x) => (float y, int64[?] steps) <float ten = {{10}}> {{
      y, steps = Loop({trips}, {cond}, x) <body = b (int64 i, bool c, float v)
        => (bool d, float w, int64 j) {{ w = Add(v, v) d = Less(w, ten) j = Identity(i) }}>
    }}"""


@pytest.mark.parametrize("opset", [9, 11, 16, 21])
@pytest.mark.parametrize(
    ("trips", "n", "go", "count"),
    [
        ("n", 2, True, 2),
        ("n", 9, True, 4),
        ("n", 9, False, 0),
        ("n", 0, True, 0),
        ("n", -3, True, 0),
        ('""', 0, True, 4),
        ('""', 0, False, 0),
    ],
)
def test_loop_modes_with_a_condition(trips, n, go, count, opset):
    y, steps = agreed(doubling(trips, "go"), opset, n=n, go=go, x=1)
    assert (y, steps.tolist()) == (2**count, list(range(count)))


def test_without_a_condition_input_the_bodys_is_ignored():
    # onnxruntime stops after four, against ONNX's table of modes.
    assert run(doubling("n", '""'), n=6, go=True, x=1)[0] == 64
    endless = refgraph.compile(parse(doubling('""', '""')), limits=Limits(steps=50))
    with pytest.raises(LimitError, match="50"):
        endless.run(feeds_for(endless, {"n": 0, "go": True, "x": 1}))


NO_TRIPS = """g (int64 n, bool go, float[k, 2] x) => (float[?, ?, ?] s, int64[?, ?, ?] where) {
  s, where = Loop(n, go) <body = b (int64 i, bool c) => (bool d, float[k, 2] o, int64[2, ?] p) {
    d = Identity(c) o = Neg(x) f = Cast<to = 1>(i) m = Mul(x, f) p = NonZero(m)
  }>
}"""


def test_scan_outputs_of_no_iterations():
    feeds = {"n": np.array(0), "go": np.array(True), "x": np.ones((3, 2), np.float32)}
    s, where = run(NO_TRIPS, **feeds)
    assert (s.shape, s.dtype, where.shape, where.dtype) == ((0, 3, 2), "f4", (0, 2, 0), "i8")
    flat = [np.zeros(0, np.float32), np.zeros(0, np.int64)]
    assert judge(program(NO_TRIPS), feeds, flat).verdict == "inconclusive"


@pytest.mark.parametrize("slice_", ["Identity(kept)", "Squeeze(kept)"])
def test_a_declared_shape_stands_in_where_only_a_run_could_tell(slice_):
    text = f"""g (int64 n, float[3] x) => (float[?, ?] y) {{
      y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[3] a) {{
        d = Identity(c) f = Cast<to = 1>(i) m = Add(x, f)
        numbers = Equal(m, m) kept = Compress(m, numbers) a = {slice_}
      }}>
    }}"""
    assert agreed(text, n=0, x=[1, 2, 3])[0].shape == (0, 3)


def test_an_empty_scan_is_laid_out_by_the_declared_rank():
    text = """g (float[n, 2] x) => (y) {
      y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [1], body = b (e) => (float[2] o) {
        numbers = Equal(e, e) kept = Compress(e, numbers) o = Squeeze(kept)
      }>
    }"""
    assert run(text, x=np.zeros((0, 2), np.float32))[0].shape == (2, 0)


def test_a_body_that_never_runs_may_not_fit_the_shapes():
    text = """g (int64 n, float[?] x, float[?] y) => (s) {
      s = Loop(n, "") <body = b (i, c) => (c, o) { o = Add(x, y) }>
    }"""
    assert run(text, n=0, x=[1, 2], y=[1, 2, 3])[0].size == 0


def test_a_carried_value_may_change_its_shape():
    text = """g (int64 n, float[1, 2] x) => (float[?, 2] y) {
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[?, 2] v) => (bool d, float[?, 2] w) {
        d = Identity(c) w = Concat<axis = 0>(v, v)
      }>
    }"""
    assert agreed(text, n=3, x=[[1, 2]])[0].shape == (8, 2)
    assert types(text) == ["float32[?, 2]"]
    deeper = """g (int64 n, float x) => (y) <int64[1] zero = {0}> {
      y = Loop(n, "", x) <body = b (i, c, v) => (c, w) { w = Unsqueeze(v, zero) }>
    }"""
    assert run(deeper, n=3, x=1)[0].shape == (1, 1, 1)
    assert types(deeper) == ["float32[...]"]


def test_a_branch_may_be_meant_for_later_iterations():
    text = """g (int64 n, float[0] none) => (y) <int64 zero = {0}, int64[1] last = {-1}> {
      y = Loop(n, "", none) <body = b (i, c, v) => (c, w) {
        later = Greater(i, zero)
        next = If(later) <then_branch = t () => (a) { p = Gather(v, last) a = Add(p, p) },
                          else_branch = e () => (o) { o = Constant<value_floats = [1.0]>() }>
        w = Concat<axis = 0>(v, next)
      }>
    }"""
    assert run(text, n=4, none=[])[0].tolist() == [1, 2, 4, 8]


def test_nested_regions_read_every_scope_around_them():
    text = """g (int64 n, int64 k) => (int64 y) <int64 zero = {0}> {
      y = Loop(n, "", zero) <body = outer (int64 i, bool c, int64 v) => (bool d, int64 w) {
        d = Identity(c)
        w = Loop(i, "", v) <body = inner (int64 j, bool e, int64 p) => (bool f, int64 q) {
          f = Identity(e) first = Equal(j, zero)
          add = If(first) <then_branch = t () => (int64 a) { a = Mul(i, k) },
                           else_branch = s () => (int64 b) { b = Identity(j) }>
          q = Add(p, add)
        }>
      }>
    }"""
    assert agreed(text, n=4, k=100)[0] == 100 + 201 + 303


def test_carried_values_are_swapped_at_once():
    text = """g (int64 n, float a, float b) => (x, y) {
      x, y = Loop(n, "", a, b) <body = s (i, c, p, q) => (c, q, p) { }>
    }"""
    assert run(text, n=3, a=1, b=2) == [2, 1]


def test_a_body_may_declare_its_counter_as_a_vector():
    text = """g (int64 n, bool[1] go) => (int64[?, 1] s) {
      s = Loop(n, go) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64[1] j) {
        d = Identity(c) j = Identity(i)
      }>
    }"""
    assert agreed(text, n=2, go=[True])[0].tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("cond", "body", "length"),
    [
        ('""', "Not(c)", "n"),
        ("yes", "Identity(c)", "n"),
        ("yes", "Not(c)", "?"),
        ("go", "Identity(c)", "?"),
    ],
)
def test_the_length_of_a_scan_output(cond, body, length):
    text = f"""g (float[n, 3] x, bool go) => (s) <int64 zero = {{0}}, bool yes = {{1}}> {{
      shape = Shape(x) rows = Gather(shape, zero)
      s = Loop(rows, {cond}) <body = b (i, c) => (d, o) {{ d = {body} o = Gather(x, i) }}>
    }}"""
    assert types(text) == [f"float32[{length}, 3]"]


def test_an_optional_that_the_body_fills_comes_out_plain():
    text = """g (int64 n, optional(float) x, float one) => (float z) {
      y = Loop(n, "", x) <body = b (i, c, optional(float) v) => (c, w) {
        has = OptionalHasElement(v)
        w = If(has) <then_branch = t () => (a) { e = OptionalGetElement(v) a = Add(e, e) },
                     else_branch = f () => (o) { o = Identity(one) }>
      }>
      z = Neg(y)
    }"""
    assert [run(text, n=n, x=x, one=1)[0] for n, x in [(3, None), (3, 5), (0, 5)]] == [-4, -40, -5]


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ('Loop(n, "", x) <body = b (i, v) => (v, v) { }>', "G7"),
        ('Loop(n, "", x) <body = b () => () { }>', "G7"),
        ('Loop(n, "", x) <body = b (i, c, v) => (c) { }>', "G7"),
        ('Loop(n, "", x) <body = b (i, c, v) => (v, v) { }>', "Loop.C2"),
        ('Loop(n, "", x) <body = b (i, c, v) => (s, v) { }>', "Loop.C2"),
        ('Loop(n, "", x) <body = b (i, c, v) => (c, s) { }>', "Loop.C2"),
        ('Loop(n, "", x) <body = b (i, c, v) => (c, nowhere) { }>', "G2"),
        ('Loop(n, "", x) <body = b (i, c, v) => (c, y) { }>', "G2"),
        ("Loop(n, go, x) <body = b (i, c, v) => (d, v) { d = Less(v, v) }>", "Loop.C1"),
        ('Loop(n, "") <body = b (i, c) => (c, s) { }>', "Loop.C3"),
        ('Loop(n, "", "", x) <body = b (i, c, u, v) => (c, v, v) { }>', "G4"),
        ('Loop(x, "", x) <body = b (i, c, v) => (c, v) { }>', "G6"),
        ("If(go) <then_branch = t () => (x, x) { }, else_branch = e () => (x) { }>", "G7"),
        ("If(go) <then_branch = t (a) => (x) { }, else_branch = e () => (x) { }>", "G7"),
        ("If(go) <then_branch = t () => (s) { }, else_branch = e () => (x) { }>", "If.C2"),
        ("If(go) <then_branch = t () => (x) { }>", "G5"),
        ("Scan(x) <num_scan_inputs = 1, body = b () => (x) { }>", "G7"),
        ("Scan(x, x) <num_scan_inputs = 1, body = b (t, e) => () { }>", "G7"),
        ("Scan(s) <num_scan_inputs = 1, body = b (e) => (e) { }>", "G6"),
        ("Scan(x) <num_scan_inputs = 0, body = b (e) => (e) { }>", "Scan.C1"),
        ("Scan(n) <num_scan_inputs = 1, body = b (e) => (e) { }>", "Scan.C4"),
        ("Scan(n, x) <num_scan_inputs = 1, body = b (t, e) => (s) { }>", "Scan.C6"),
        ("Scan(x) <num_scan_inputs = 1, body = b (e) => (s) { }>", "Scan.C7"),
        ("SequenceMap(s, x) <body = b (e) => (e) { }>", "G7"),
    ],
)
def test_an_ill_formed_region_gets_a_numbered_error(node, rule):
    text = f"g (int64 n, bool go, float[2] x, seq(float[2]) s) => (y) {{ y = {node} }}"
    with pytest.raises((GraphError, RunError)) as caught:
        run(text, n=2, go=True, x=[1, 2], s=[])
    assert caught.value.rule == rule


def test_only_the_branch_that_is_taken_runs():
    text = """g (bool c, float[?] x, int64 k) => (y) {
      y = If(c) <then_branch = t () => (a) { a = Gather(x, k) }, else_branch = e () => (x) { }>
    }"""
    assert run(text, c=False, x=[1], k=5)[0].tolist() == [1]
    assert types(text) == ["float32[...]"]


@pytest.mark.parametrize(
    ("node", "rule"),
    [
        ("Gather(x, five)", "Gather.C2"),
        ("Reshape(x, five)", "Reshape.C4"),
        ("SequenceAt(none, zero)", "SequenceAt.C2"),
    ],
)
def test_bad_contents_fail_only_the_runs_that_reach_them(node, rule):
    text = f"""g (bool c, float[3] x) => (float[?] y) <int64[1] five = {{5}}, int64 zero = {{0}}> {{
      none = SequenceEmpty()
      y = If(c) <then_branch = t () => (float[?] a) {{ a = {node} }},
                 else_branch = e () => (float[?] b) {{ b = Neg(x) }}>
    }}"""
    assert agreed(text, c=False, x=[1, 2, 3])[0].tolist() == [-1, -2, -3]
    with pytest.raises(RunError) as caught:
        run(text, c=True, x=[1, 2, 3])
    assert caught.value.rule == rule


def test_a_loop_over_nothing_may_read_a_first_element():
    text = """g (float[0, 2] x) => (float[?, 2] y) <int64 zero = {0}> {
      n = Size(x)
      y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[2] a) {
        d = Identity(c) a = Gather(x, zero)
      }>
    }"""
    assert agreed(text, x=np.zeros((0, 2), np.float32))[0].shape == (0, 2)


def test_a_function_is_excused_only_where_it_may_not_run():
    text = """g (bool c, float[3] x) => (y) <int64 five = {5}> {
      y = If(c) <then_branch = t () => (a) { a = local.At(x, five) }, else_branch = e () => (x) { }>
      REST
    }
    <local> At (x, k) => (y) { y = Gather(x, k) }"""
    assert run(text.replace("REST", ""), c=False, x=[1, 2, 3])[0].tolist() == [1, 2, 3]
    with pytest.raises(GraphError, match="out of range"):
        types(text.replace("REST", "z = local.At(x, five)"))


def test_shapes_that_clash_are_refused_in_any_branch():
    text = """g (bool c, float[2] x, float[3] z) => (y) {
      y = If(c) <then_branch = t () => (a) { a = Add(x, z) }, else_branch = e () => (x) { }>
    }"""
    with pytest.raises(GraphError, match="broadcast"):
        types(text)


def test_a_name_defined_later_outside_is_not_visible_in_a_branch():
    text = """g (float x, bool c) => (float y) {
      u = If(c) <then_branch = a () => (float p) <float k = {2}> { p = Mul(x, k) },
                 else_branch = b () => (float q) { q = Abs(x) }>
      k = Constant<value = float {100}>()
      y = Add(u, k)
    }"""
    assert run(text, x=3, c=True) == [106]


def peak_bytes(text, /, **values):
    model = refgraph.compile(parse(text))
    feeds = feeds_for(model, values)
    tracemalloc.start()
    try:
        model.run(feeds)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "node",
    [
        'Loop(n, "", x) <body = b (i, c, v) => (c, w, o) {{ {} }}>',
        "Scan(x, ticks) <num_scan_inputs = 1, body = b (v, e) => (w, o) {{ {} }}>",
    ],
)
def test_iterations_keep_only_their_scan_outputs(node):
    ports = "(int64 n, int64[?] x, int64[?] ticks) => (y, s) <int64[1] a = {0}, int64[1] z = {1}>"
    text = f"g {ports} {{ y, s = {node.format('w = Neg(v) o = Slice(w, a, z)')} }}"
    x = np.ones(20_000, np.int64)
    assert peak_bytes(text, n=200, x=x, ticks=[0] * 200) < 20 * x.nbytes


def test_a_long_loop_needs_no_more_memory_than_a_short_one():
    text = 'g (int64 n, float x) => (y) { y = Loop(n, "", x) <body = b (i, c, v) => (c, v) { }> }'
    assert peak_bytes(text, n=5_000, x=1) < peak_bytes(text, n=5, x=1) + 20_000


def test_appending_to_a_sequence_copies_no_tensor():
    text = """g (int64 n, float[?] x) => (count) {
      none = SequenceEmpty()
      s = Loop(n, "", none) <body = b (i, c, v) => (c, w) { w = SequenceInsert(v, x) }>
      count = SequenceLength(s)
    }"""
    x = np.ones(100_000, np.float32)
    assert peak_bytes(text, n=1_000, x=x) < x.nbytes


@settings(max_examples=40)
@given(
    st.lists(st.integers(-3, 2), min_size=3, max_size=3),
    st.lists(st.integers(0, 1), min_size=3, max_size=3),
)
def test_scan_axes_and_directions(axes, directions):
    random = np.random.default_rng(0)
    x, y = random.integers(9, size=(2, 4, 2, 3)).astype(np.float32)
    text = f"""g (float[2, 3] s, float[?, ?, ?] x, float[?, ?, ?] y)
        => (float[2, 3] t, float[?, ?, ?] z) {{
      t, z = Scan(s, x, y) <num_scan_inputs = 2,
        scan_input_axes = {axes[:2]}, scan_input_directions = {directions[:2]},
        scan_output_axes = {axes[2:]}, scan_output_directions = {directions[2:]},
        body = b (float[2, 3] v, float[2, 3] e, float[2, 3] f) => (float[2, 3] w, float[2, 3] o) {{
          p = Mul(e, f) w = Add(v, p) o = Identity(w)
        }}>
    }}"""
    moved = {"x": np.moveaxis(x, 0, axes[0]).copy(), "y": np.moveaxis(y, 0, axes[1]).copy()}
    total, z = agreed(text, s=np.zeros((2, 3), np.float32), **moved)
    steps = [-1 if backward else 1 for backward in directions]
    sums = np.cumsum(x[:: steps[0]] * y[:: steps[1]], axis=0)
    assert_same(total, sums[-1])
    assert_same(z, np.moveaxis(sums[:: steps[2]], 0, axes[2]))


def test_scan_types_and_no_iterations():
    text = """g (float[k] s, float[k, n] x, float w) => (t, z) {
      t, z = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
                         body = b (v, e) => (u, o) { u = Add(v, e) o = Mul(e, w) }>
    }"""
    assert types(text) == ["float32[k]", "float32[k, n]"]
    t, z = run(text, s=[1, 2], x=np.zeros((2, 0), np.float32), w=3)
    assert (t.tolist(), z.shape) == ([1, 2], (2, 0))


def batched(lengths, backward):
    return f"""g (int64[b] n, float[b, 1] s, float[b, m, 1] x)
        => (float[b, 1] t, float[b, m, 1] z) {{
      t, z = Scan({lengths}, s, x) <num_scan_inputs = 1, directions = [{backward}],
        body = r (float[1] v, float[1] e) => (float[1] u, float[1] o) {{
          u = Add(v, e) o = Identity(u)
        }}>
    }}"""


@pytest.mark.parametrize(
    ("lengths", "backward", "expected"),
    [
        ('""', 0, [[1, 3, 7], [108, 124, 156]]),
        ('""', 1, [[4, 6, 7], [132, 148, 156]]),
        ("n", 0, [[1, 3, 7], [108, 124, 0]]),
        ("n", 1, [[4, 6, 7], [116, 124, 0]]),
    ],
)
def test_scan_8(lengths, backward, expected):
    x = np.float32([[1, 2, 4], [8, 16, 32]])[..., None]
    t, z = agreed(batched(lengths, backward), 8, n=[3, 2], s=[[0], [100]], x=x)
    assert z[..., 0].tolist() == expected
    assert t[:, 0].tolist() == [max(row) for row in expected]


@pytest.mark.parametrize("lengths", [[], [0, 0], [0, 2]])
def test_scan_8_with_empty_rows(lengths):
    text, count = batched("n", 0), len(lengths)
    assert types(text, 8) == ["float32[b, 1]", "float32[b, m, 1]"]
    t, z = run(text, 8, n=lengths, s=np.ones((count, 1), "f4"), x=np.ones((count, 2, 1), "f4"))
    assert (t[:, 0].tolist(), z.shape) == ([1 + n for n in lengths], (count, 2, 1))
