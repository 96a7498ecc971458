"""Small programs that nest in ways which would take exponential time."""

import pytest

from refgraph import LimitError
from refgraph.passes import inline_calls
from refgraph.semantics import budget
from refgraph.semantics.verify import verify
from tests import support

LEVELS = 40


def call_tree(left, right):
    """Each level calls the next twice, on what `left` and `right` make of its argument."""
    levels = (
        f"""<local> f{i} (a) => (b) {{
            l = {left}  r = {right}  c = local.f{i + 1}(l)  b = local.f{i + 1}(r) }}"""
        for i in range(LEVELS)
    )
    leaf = f"<local> f{LEVELS} (a) => (b) {{ b = Neg(a) }}"
    top = "g () => (y) <int64[1] k = {3}> { y = local.f0(k) }"
    return support.program(" ".join([top, *levels, leaf]))


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "FREE_NODES", 0)
    monkeypatch.setattr(budget, "PASSES", 10)


def test_a_doubling_call_tree_is_verified_but_not_inlined():
    program = call_tree("Identity(a)", "Identity(a)")
    assert str(verify(program).outputs[0]) == "int64[1]"
    with pytest.raises(LimitError, match="inlining would add"):
        inline_calls(program)


def test_contents_that_differ_in_every_call_are_given_up(small_budget):
    program = call_tree("Add(a, a)", "Add(l, a)")
    assert str(verify(program).outputs[0]) == "int64[1]"


def test_shapes_that_differ_in_every_call_meet_the_limit(small_budget):
    one = "Constant<value_ints = [1]>()"
    program = call_tree(f"Concat<axis = 0>(a, a)  one = {one}", "Concat<axis = 0>(l, one)")
    with pytest.raises(LimitError, match="too many different types"):
        verify(program)


def test_nested_loops_that_each_widen_their_state(small_budget):
    depth = 25
    body = f"w{depth} = Concat<axis = 0>(v{depth}, v{depth})"
    for i in range(depth, 0, -1):
        body = f"""x{i} = Loop(n, "", v0) <body = b (i{i}, c{i}, v{i}) => (c{i}, w{i}) {{ {body} }}>
            w{i - 1} = Concat<axis = 0>(x{i}, v{i - 1})"""
    typing = verify(support.program(f"g (int64 n, float[2] v0) => (w0) {{ {body} }}"))
    assert str(typing.outputs[0]) == "float32[?]"
