"""Working in blocks changes no judgement."""

import numpy as np
import pytest

import refgraph
from refgraph.ir import Tensor, dtypes
from refgraph.oracle import blocks, constants, judge, power, results, tally
from tests import support

BODIES = ["y = MatMul(x, w)", "y = Softmax(x)", "t = Transpose(x)  y = Tanh(t)", "y = Exp(x)"]


@pytest.mark.parametrize("spoilt", [None, 1.01, np.nan])
@pytest.mark.parametrize("dtype", ["float", "float16"])
@pytest.mark.parametrize("body", BODIES)
def test_the_judgement_is_that_of_whole_arrays(monkeypatch, body, dtype, spoilt):
    monkeypatch.setattr(constants, "CONFIRMATION_RUNS", (8, 8))
    ports = f"({dtype}[12,12] x, {dtype}[12,12] w) => ({dtype}[12,12] y)"
    program, random = support.program(f"g {ports} {{ {body} }}"), np.random.default_rng(0)
    feeds = support.feeds_for(
        program.main, {k: random.normal(size=(12, 12)).tolist() for k in "xw"}
    )
    (y,) = refgraph.compile(program).run(feeds)
    y[::2] = np.nextafter(y[::2], y.dtype.type(0))
    y[7, 5] *= spoilt or 1
    whole = judge(program, feeds, [y])
    for module in (blocks, power, results, tally):
        monkeypatch.setattr(module, "BLOCK", 32)
    assert repr(judge(program, feeds, [y])) == repr(whole)
    assert dtype == "float16" or whole.verdict == ("violation" if spoilt else "conforms")


def test_blocks_broadcast_and_keep_their_order(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 4)
    a, b = np.arange(35.0).reshape(5, 7).T, np.arange(5.0)
    assert np.array_equal(blocks.blockwise(np.subtract, a, b), a - b)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "int4", "bool", "uint64"])
def test_errors_are_measured_in_any_dtype_and_layout(name):
    zeros, ones = (Tensor.of(np.full((3, 2), x).astype(dtypes.BY_NAME[name]).T) for x in (0, 1))
    assert results.largest_errors(zeros, ones) == (1, 1)
    for x in (ones.array[0, 0, ...], ones.array[:0]):
        assert results.largest_errors(Tensor.of(x), Tensor.of(x)) == (0, 0)
