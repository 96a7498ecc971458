"""Memory and work stay in proportion, over many iterations, shapes, layers and threads."""

import tracemalloc

import numpy as np
import pytest
from onnx import numpy_helper

import refgraph
from refgraph.engine.cpu.target import CpuTarget
from refgraph.engine.planning import fallback, fusion, patterns, places
from tests.engine.support import judged, kernels_of, normal
from tests.support import parse

MEGABYTE = 2**18
"""In floats."""


def compiled(text, threads=1, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return refgraph.compile(model, "cpu", threads=threads)


def megabytes_kept(model, *feeds):
    tracemalloc.start()
    try:
        for one in feeds:
            model.run(one)
        return tracemalloc.get_traced_memory()[0] / 2**20
    finally:
        tracemalloc.stop()


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_a_loop_over_constants_keeps_no_iteration():
    text = 'g (int64 n) => (y) { y = Loop(n, "", w) <body = b (i, c, v) => (c, u) { u = Neg(v) }> }'
    assert megabytes_kept(compiled(text, w=normal(MEGABYTE)), {"n": np.int64(20)}) < 3


def test_a_loop_that_passes_a_weight_on_is_lowered_once(monkeypatch):
    builds = calls_of(monkeypatch, CpuTarget, "build")
    text = """g (int64 n, float[1, 9] x) => (y, z) {
        y, z = Loop(n, "", x, w) <body = b (i, c, v, m) => (c, u, m) { u = MatMul(v, m) }>
    }"""
    model = compiled(text, w=np.eye(9, dtype=np.float32))
    np.testing.assert_array_equal(
        model.run({"n": np.int64(20), "x": normal((1, 9))})[0], normal((1, 9))
    )
    assert len(builds) == 3  # the body, and what comes before and after the loop


def test_a_growing_sequence_is_not_rounded_again(monkeypatch):
    roundings = calls_of(monkeypatch, fallback, "rounded")
    model = compiled("""g (int64 n, float[2] x) => (s) {
        e = SequenceEmpty()
        s = Loop(n, "", e) <body = b (i, c, v) => (c, u) { u = SequenceInsert(v, x) }>
    }""")
    assert len(model.run({"n": np.int64(30), "x": normal(2)})[0]) == 30 > len(roundings)


def test_planning_does_not_look_at_values_that_only_stay_alive(monkeypatch):
    looks = [
        calls_of(monkeypatch, places, "signature"),
        calls_of(monkeypatch, patterns, "stand_in"),
    ]
    steps = (f"s{i} = Sin(v{i}) z{i} = NonZero(s{i}) v{i + 1} = Neg(s{i})" for i in range(100))
    outputs = ", ".join(f"z{i}" for i in range(100))
    model = compiled(f"g (float[2] v0) => ({outputs}) {{ {' '.join(steps)} }}")
    for _ in range(2):
        assert [z.tolist() for z in model.run({"v0": np.float32([0, 1])})] == [[[1]]] * 100
    assert all(100 <= len(calls) < 500 for calls in looks)


def test_a_plan_that_reaches_further_is_keyed_by_all_that_it_reads():
    text = "g (float[n] x, int64[k] s, float[m] w) => (y, z) { y = Reshape(x, s)  z = Neg(w) }"
    model = refgraph.compile(parse(text), "cpu", static_inputs=["s"])
    with pytest.raises(refgraph.RefgraphError):  # this plan stops at the Reshape
        model.run({"x": normal(4), "s": np.int64([3]), "w": normal(1)})
    for size in (2, 3, 2):
        _, z = model.run({"x": normal(4), "s": np.int64([4]), "w": normal(size)})
        np.testing.assert_array_equal(z, -normal(size))


def test_a_weight_that_is_expanded_is_not_kept_for_each_shape():
    for between in ["", "z = NonZero(x)"]:
        text = f"""g (float[n, 512] x) => (y) {{
            s = Shape(x)  e = Expand(w, s)  {between}  f = Neg(e)  y = Add(f, x)
        }}"""
        feeds = [{"x": np.zeros((rows, 512), np.float32)} for rows in range(600, 610)]
        assert megabytes_kept(compiled(text, w=normal(512)), *feeds) < 3


def test_a_result_that_is_read_late_does_not_keep_its_operand():
    layers = " ".join(f"x{i + 1} = Concat<axis=0>(x{i})  s{i} = ReduceSum(x{i})" for i in range(20))
    sums = ", ".join(f"s{i}" for i in range(20))
    model = compiled(f"g (float[n] x0) => ({sums}) {{ {layers} }}")
    assert megabytes_kept(model, {"x0": normal(MEGABYTE)}) < 7


def test_a_single_task_gets_scratch_for_one_thread():
    model = compiled("g (float[n] x) => (y) { a = Abs(x)  y = ReduceSum(a) }", threads=64)
    assert megabytes_kept(model, {"x": normal(MEGABYTE)}) < 5


def test_a_long_row_is_reduced_apart(monkeypatch):
    monkeypatch.setattr(fusion, "LONGEST_ROW", 99)
    model = parse("g (float[n] x) => (y) { a = Sin(x)  s = ReduceMax(a)  y = Sub(a, s) }")
    assert [len(kernels_of(judged(model, {"x": normal(n)}))) for n in (99, 100)] == [1, 3]
