"""Whatever a dim is called, the outcome is a result or one of our errors."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.data.generated_inputs import make_inputs
from refgraph.ir.dim_text import dim_text, parse_dim
from tests import support

VALID = ["a + 1", "2*a - b", "max(a, b)//2", "CeilToInt(a, 3)", "(a + b)**2 % 5", "a^b", "-a + 9"]
PIECES = [*"ab()+-*/%^,.0 _\\\n\0é'", "**", "//", "min(", "9" * 30, "1e9", "lambda:", "[0]", "%0"]


@st.composite
def mutants(draw):
    text = draw(st.sampled_from(VALID))
    for _ in range(draw(st.integers(0, 4))):
        start = draw(st.integers(0, len(text)))
        piece = draw(st.sampled_from(["", *PIECES, *VALID])) * draw(st.sampled_from([1, 1, 1, 300]))
        text = text[:start] + piece + text[start + draw(st.integers(0, 2)) :]
    return text


@settings(max_examples=400)
@given(mutants())
def test_an_expression_is_refused_or_reads_back(text):
    try:
        dim = parse_dim(text)
    except refgraph.RefgraphError as error:
        assert len(str(error)) < 500
    else:
        assert parse_dim(dim_text(dim)) == dim


@settings(max_examples=200)
@given(mutants(), st.integers(0, 3), st.integers(0, 3))
def test_inputs_are_made_for_any_name_of_a_dim(text, a, b):
    source = support.parse("g (float[a, b] x, float[c] y) => (z) { z = Concat<axis = 0>(y, y) }")
    source.graph.input[1].type.tensor_type.shape.dim[0].dim_param = text
    model = refgraph.compile(source)
    with suppress(refgraph.InputError, refgraph.LimitError):
        feeds = make_inputs(model.program, {"a": a, "b": b}, 0, refgraph.Limits(tensor_bytes=2**20))
        assert len(model.run(feeds)[0]) == 2 * len(feeds["y"])
