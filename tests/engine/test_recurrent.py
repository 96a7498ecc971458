"""RNN, GRU and LSTM on each instruction path."""

import ml_dtypes
import numpy as np
import pytest

import refgraph
from tests.engine.support import check_canonical, check_refused, check_threads, check_whole, normal
from tests.support import one_node

pytestmark = pytest.mark.usefixtures("every_path")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]


def inputs(op, steps, batch, size, ways=1, layout=0, lengths=None):
    """All that the operator takes."""
    rows, state = GATES[op] * size, (batch, ways, size) if layout else (ways, batch, size)
    shapes = [(batch, steps, 5) if layout else (steps, batch, 5), (ways, rows, 5)]
    shapes += [(ways, rows, size), (ways, 2 * rows), state]
    shapes += [state, (ways, 3 * size)] if op == "LSTM" else []
    found = [normal(shape, seed=seed) / 6 for seed, shape in enumerate(shapes)]
    found[2] /= np.float32(size**0.5)
    return [*found[:4], lengths and np.int32(lengths), *found[4:]]


def outputs(op):
    return {"outputs": 3 if op == "LSTM" else 2}


@pytest.mark.parametrize(("op", "options"), CELLS)
def test_both_ways_with_lengths(op, options):
    given = inputs(op, 3, 17, 19, 2, 1, [3, 0, 1, *[2] * 14])
    both = {"direction": "bidirectional", "layout": 1, "clip": 1.5}
    check_whole(op, *given, constant=[1, 2], **both, **options, **outputs(op))
    check_whole(op, *inputs(op, 2, 1, 33)[:3], direction="reverse", **options)


@pytest.mark.long
@pytest.mark.parametrize(("op", "options"), CELLS)
def test_sizes_around_a_tile(op, options):
    for steps, batch, size in [(1, 1, 1), (49, 1, 8), (2, 49, 16), (3, 4, 65), (8, 7, 31)]:
        given = inputs(op, steps, batch, size, 2)
        check_whole(op, *given, direction="bidirectional", **options, **outputs(op))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bits(dtype):
    given = [x if x is None else x.astype(dtype) for x in inputs("LSTM", 2, 2, 9)]
    check_whole("LSTM", *given, constant=[1], outputs=3)


def test_activations():
    functions = ["Sigmoid", "Relu", "Tanh", "Tanh", "Sigmoid", "Relu"]
    options = {"activations": functions, "direction": "bidirectional", "input_forget": 1}
    check_whole("LSTM", *inputs("LSTM", 2, 2, 5, 2), **options)
    check_whole("RNN", *inputs("RNN", 2, 2, 5), activations=["Relu"])


@pytest.mark.parametrize(("op", "options"), CELLS)
def test_threads(op, options):
    given = inputs(op, 7, 8, 150, 2, lengths=[7, 1, 0, 3, 7, 7, 5, 6])
    check_threads(op, *given, direction="bidirectional", **options, **outputs(op))
    check_threads(op, *inputs(op, 9, 8, 150), **options, **outputs(op))


def test_a_long_sequence():
    x, w, r = np.ones((30_000, 1, 1), np.float32), *np.ones((2, 1, 1, 1), np.float32)
    model, feeds = one_node("RNN", x, w, r, activations=["Relu"])
    assert refgraph.compile(model, "cpu").run(feeds)[0].ravel().tolist() == [*range(1, 30_001)]


def test_bad_lengths_and_overflow():
    for wrong in (-1, 3):
        check_refused("GRU", *inputs("GRU", 2, 2, 3, lengths=[1, wrong]))
    x, w = np.float32([[[3e38, 3e38, -3e38, -3e38]]]), np.ones((1, 1, 4), np.float32)
    check_canonical("RNN", x, w, w[..., :1], on_kernels=False)
