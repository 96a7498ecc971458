"""Winograd's convolution, on each instruction path."""

import numpy as np
import pytest
from onnx import numpy_helper

from refgraph.engine.cpu import convolutions
from tests.engine.support import (
    assert_on_kernels,
    check,
    check_canonical,
    check_threads,
    judged,
    kernels_of,
    normal,
)
from tests.support import parse

pytestmark = pytest.mark.usefixtures("every_path")


@pytest.fixture(autouse=True)
def never_direct(monkeypatch):
    monkeypatch.delattr(convolutions, "Window")


def operands(shape, maps):
    return normal(shape), normal((maps, shape[1], 3, 3), seed=1), normal(maps, seed=2)


@pytest.mark.parametrize(
    ("shape", "maps", "pads"),
    [
        ((1, 16, 24, 24), 16, [1, 1, 1, 1]),
        ((3, 17, 11, 15), 19, [0, 0, 0, 0]),
        ((1, 19, 3, 139), 67, [2, 3, 0, 1]),
    ],
)
def test_sizes_around_a_tile(shape, maps, pads):
    check("Conv", *operands(shape, maps), pads=pads, constant=[1])


@pytest.mark.long
def test_many_channels_and_values_of_one_sign():
    x, w, _ = operands((1, 530, 22, 23), 16)
    check("Conv", np.abs(x) + 50, np.abs(w), auto_pad="SAME_UPPER", constant=[1])
    x, w, _ = operands((1, 16, 22, 23), 16)
    check("Conv", np.ones_like(x), np.ones_like(w), pads=[1] * 4, constant=[1])


def test_an_epilogue():
    model = parse("""g (float[2, 16, 18, 19] x) => (y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, w)  s = Add(c, x)  y = Relu(s)
    }""")
    x, w, _ = operands((2, 16, 18, 19), 16)
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    recording = judged(model, {"x": x})
    assert_on_kernels(recording)
    assert kernels_of(recording) == [("window", "Conv Add Relu")]


@pytest.mark.parametrize("special", [np.nan, np.inf, 3e38])
def test_an_infinity_or_a_nan_is_not_spread(special):
    for operand in (0, 1):
        inputs = operands((1, 16, 24, 24), 16)
        inputs[operand][0, 3, 2, -1] = special
        check_canonical("Conv", *inputs, constant=[1], on_kernels=False)


def test_threads():
    for shape in [(1, 16, 24, 24), (2, 20, 37, 41)]:
        check_threads("Conv", *operands(shape, 70), pads=[1] * 4, constant=[1])


def test_sixteen_bits():
    check("Conv", *(x.astype(np.float16) for x in operands((1, 16, 18, 18), 16)), constant=[1])
