"""Generated inputs are valid ones, and still vary as much as they may."""

import numpy as np
import pytest

import refgraph
from refgraph import InputError, LimitError, Limits
from refgraph.data.generated_inputs import make_inputs
from tests import support

HEAD = """g (float[50,20] t, int64[400] i) => (y)
    <int64[1] zero = {0}, int64[2] pairs = {200, 2}, int64 n = {2}, bool go = {1}>"""


def made(text, opset=21, seed=0, **sizes):
    program = support.program(text, opset)
    feeds = make_inputs(program, sizes, seed, Limits())
    refgraph.compile(program).run(feeds)
    return feeds


@pytest.mark.parametrize(
    ("body", "bound"),
    [
        ("{ y = Gather(t, i) }", 50),
        ("{ y = Gather<axis=-1>(t, i) }", 20),
        ("{ a = Gather(t, i)  b = Gather<axis=1>(t, i)  y = Identity(a) }", 20),
        ("{ j = Unsqueeze(i, zero)  k = Flatten(j)  l = Cast<to=6>(k)  y = Gather(t, l) }", 50),
        ("{ j, k = Split<num_outputs=2>(i)  l = Concat<axis=0>(k, j)  y = Gather(t, l) }", 50),
        ("{ s = Shape(i)  j = Reshape(i, s)  y = Gather(t, j) }", 50),
        ("{ j = Reshape(i, pairs)  y = GatherND(t, j) }", 20),
        ("{ s = SequenceConstruct(i, i, i)  j = SequenceAt(s, n)  y = Gather(t, j) }", 50),
        ("{ y = local.f(t, i) } <local> f (a, b) => (c) { c = Gather(a, b) }", 50),
        ("{ j = local.f(i)  y = Gather(t, j) } <local> f (a) => (b) { b = Transpose(a) }", 50),
        (
            """{ y = If(go) <then_branch = a () => (p) { p = Gather(t, i) },
                             else_branch = b () => (q) { q = Identity(t) }> }""",
            50,
        ),
        (
            """{ j, y = Loop(n, "", i) <body = b (k, c, v) => (c, w, p) {
                w = Identity(v)  p = Gather(t, v) }> }""",
            50,
        ),
    ],
)
def test_an_index_covers_its_range(body, bound):
    i = made(HEAD + body)["i"]
    assert (i.min(), i.max()) == (0, bound - 1)


def test_an_index_is_followed_through_an_old_version():
    text = """g (float[50] t, int64[400] i) => (y) {
        j = Unsqueeze<axes=[0]>(i)  k = Squeeze<axes=[0]>(j)  y = Gather(t, k) }"""
    assert made(text, opset=11)["i"].max() == 49


def test_an_index_that_is_computed_falls_back_on_small_numbers():
    text = "g (float[3] t, int64[50] i) => (y) { j = Add(i, i)  y = Gather(t, j) }"
    assert set(made(text)["i"]) == {0, 1}


def test_a_divisor_is_not_zero():
    assert made("g (int64[99] a, int64[99] b) => (y) { y = Div(a, b) }")["b"].all()


@pytest.mark.parametrize(
    "text",
    [
        "g (int64[99,2] m) => (y) { t = Transpose(m)  y = Cast<to=1>(t) }",
        "g (bool[99,2] m) => (y) { y = Not(m) }",
        "g (int64[99,2] attention_mask) => (y) { y = Neg(attention_mask) }",
        "g (float[99,2] mask) => (y) { y = Neg(mask) }",
    ],
)
def test_a_mask_has_zeros_but_no_row_of_them(text):
    (mask,) = made(text).values()
    assert set(mask.astype(int).flat) == {0, 1} and mask.any(-1).all()


def test_a_setting_that_decides_a_size_is_near_one():
    text = """g (float[9] x, float speed) => (y) <float zero = {0}, float one = {1}> {
        n = Div(one, speed)  y = Range(zero, n, one) }"""
    assert all(0.5 <= made(text, seed=seed)["speed"] <= 1.5 for seed in range(8))


def test_every_kind_of_input_is_made():
    text = """g (seq(int32[2]) s, optional(bfloat16[n]) o, string[n,?] w, float[1] k) => (y)
        <float[1] k = {1}> { y = Identity(w) }"""
    feeds = made(text, n=3)
    assert list(feeds) == ["s", "o", "w"]
    assert (len(feeds["s"]), feeds["o"].shape, feeds["w"].shape) == (2, (3,), (3, 2))


def test_the_seed_decides():
    text = "g (float[9] x, float[9] z) => (y) { y = Add(x, z) }"
    assert np.array_equal(made(text, seed=1)["x"], made(text, seed=1)["x"])
    assert not np.array_equal(made(text, seed=1)["x"], made(text, seed=2)["x"])
    assert not np.array_equal(*made(text).values())


@pytest.mark.parametrize(
    ("sizes", "error", "message"),
    [
        ({"m": 1}, InputError, "no dim 'm'"),
        ({"n": -1}, InputError, "cannot have the size -1"),
        ({"n": 2**40}, LimitError, "bytes"),
    ],
)
def test_bad_sizes_are_refused(sizes, error, message):
    with pytest.raises(error, match=message):
        made("g (float[n] x) => (y) { y = Neg(x) }", **sizes)
