"""Sequences and optionals."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.ir import Seq, Tensor, dtypes
from tests.support import apply, assert_same, feeds_for, one_node, onnxruntime_run, parse, run


def types(text):
    return [str(port.type) for port in refgraph.compile(parse(text)).outputs]


@settings(max_examples=40)
@given(st.data())
def test_a_sequence_acts_like_a_list(data):
    lines, expected = ["s0 = SequenceEmpty<dtype = 7>()"], []
    for i in range(data.draw(st.integers(1, 6))):
        n, erase = len(expected), bool(expected) and data.draw(st.booleans())
        place = data.draw(st.none() | st.integers(-n, n - erase))
        position = "" if place is None else f", p{i}"
        lines.append(f"p{i} = Constant<value_int = {place or 0}>()")
        lines.append(f"x{i} = Constant<value_ints = {[i] * (i + 1)}>()")
        if erase:
            lines.append(f"s{i + 1} = SequenceErase(s{i}{position})")
            expected.pop(-1 if place is None else place)
        else:
            lines.append(f"s{i + 1} = SequenceInsert(s{i}, x{i}{position})")
            expected.insert(n if place is None else place, [i] * (i + 1))
    model = parse(f"g () => (seq(int64[?]) s{i + 1}) {{ {' '.join(lines)} }}")
    for (items,) in (refgraph.compile(model).run(), onnxruntime_run(model, {})):
        assert [item.tolist() for item in items] == expected


def test_a_sequence_is_not_changed_by_what_is_made_from_it():
    text = """g (seq(float) s, float x) => (a, b, n) {
      a = SequenceInsert(s, x) b = SequenceErase(s) n = SequenceLength(s)
    }"""
    assert run(text, s=[1, 2], x=3) == [[1, 2, 3], [1], 2]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("split", [None, 2, 9, [1, 0, 4]], ids=str)
def test_splitting_and_joining(split, keepdims, axis):
    x = np.arange(25, dtype=np.float32).reshape(5, 5)
    parts = apply("SplitToSequence", x, split, axis=axis, keepdims=keepdims)
    squeezed = split is None and not keepdims
    join = f"y = ConcatFromSequence<axis = {axis}, new_axis = {int(squeezed)}>(s)"
    assert_same(run(f"g (seq(float[]) s) => (y) {{ {join} }}", s=parts)[0], x)
    if (
        keepdims or split is None
    ):  # onnxruntime heeds keepdims for a scalar split; the text does not
        model, feeds = one_node("SplitToSequence", x, split, axis=axis, keepdims=keepdims, opset=21)
        for ours, theirs in zip(parts, onnxruntime_run(model, feeds)[0], strict=True):
            assert_same(ours, theirs)
    else:
        assert all(part.ndim == 2 for part in parts)


def test_splitting_an_empty_axis_gives_no_parts():
    assert apply("SplitToSequence", np.zeros((0, 2), np.float32)) == []


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("s = SequenceConstruct(a, b) y = ConcatFromSequence<axis = 0>(s)", "float32[m + n, 3]"),
        ("s = SequenceConstruct(a, b) y = SequenceAt(s, one)", "float32[m, 3]"),
        ("s = SequenceConstruct(a, b) y = SequenceAt(s, i)", "float32[?, 3]"),
        ("y = SplitToSequence<keepdims = 0>(a)", "seq(float32[3])"),
        ("y = SplitToSequence(a, i)", "seq(float32[?, 3])"),
        (
            "s = SplitToSequence<axis = 1, keepdims = 0>(a) t = SequenceErase(s, i)"
            " y = ConcatFromSequence<axis = 0, new_axis = 1>(t)",
            "float32[2, n]",
        ),
        (
            'e = SequenceEmpty() s = Loop(i, "", e) <body = r (j, c, v) => (c, w) {'
            " w = SequenceInsert(v, a) }> y = ConcatFromSequence<axis = 1, new_axis = 1>(s)",
            "float32[n, ?, 3]",
        ),
        (
            "s = SplitToSequence(a) y = SequenceMap(s) <body = r (e) => (o) { o = Shape(e) }>",
            "seq(int64[2])",
        ),
        ("o = Optional(a) y = OptionalGetElement(o)", "float32[n, 3]"),
    ],
)
def test_types(nodes, expected):
    ports = "(float[n, 3] a, float[m, 3] b, int64 i) => (y) <int64 one = {1}>"
    assert types(f"g {ports} {{ {nodes} }}") == [expected]


@pytest.mark.parametrize("count", [0, 3])
def test_mapping(count):
    text = """g (seq(float[?]) s, seq(float[?]) t, float k, float outer)
        => (seq(float[?]) y, seq(int64[1]) z) {
      y, z = SequenceMap(s, t, k) <body = b (float[?] e, float[?] f, float c)
        => (float[?] o, int64[1] n) { p = Mul(e, c) q = Add(p, f) o = Sub(q, outer) n = Shape(e) }>
    }"""
    model, items = refgraph.compile(parse(text)), [[1] * size for size in range(count)]
    y, z = model.run(feeds_for(model, {"s": items, "t": items, "k": 10, "outer": 4}))
    assert [item.tolist() for item in y] == [[7] * size for size in range(count)]
    assert [item.tolist() for item in z] == [[size] for size in range(count)]


def test_optionals():
    assert apply("Optional", type=Seq(Tensor(dtypes.INT32, None))) is None
    text = "g (optional(seq(float)) x) => (has) { has = OptionalHasElement(x) }"
    assert [run(text, x=x)[0] for x in (None, [], [1])] == [False, True, True]


@pytest.mark.parametrize(
    ("op", "expected"), [("OptionalHasElement", True), ("OptionalGetElement", 5)]
)
def test_a_tensor_counts_as_an_optional_from_opset_18(op, expected):
    assert apply(op, 5, opset=18) == expected
    with pytest.raises(refgraph.GraphError, match="not an optional"):
        apply(op, 5, opset=17)
