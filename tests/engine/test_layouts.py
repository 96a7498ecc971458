"""Kernels read views of any strides, at sizes that span several patches, tiles and tasks."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

from tests.engine.support import assert_on_kernels, check, check_canonical, judged, normal
from tests.support import parse

pytestmark = pytest.mark.usefixtures("every_path")

SHAPE = (2, 70, 37)
VIEWS = {
    "dense": (SHAPE, "v = Identity(x)"),
    "transposed": ((2, 37, 70), "v = Transpose<perm=[0, 2, 1]>(x)"),
    "reversed": (SHAPE, "v = Slice(x, last, before, axes, last)"),
    "strided": ((4, 140, 74), "v = Slice(x, zeros, beyond, axes, twos)"),
    "broadcast": ((2, 1, 37), "v = Expand(x, shape)"),
}
CONSTANTS = {
    "last": [-1] * 3,
    "before": [-999] * 3,
    "beyond": [999] * 3,
    "axes": [0, 1, 2],
    "zeros": [0] * 3,
    "twos": [2] * 3,
    "shape": SHAPE,
    "one": [1],
    "picks": [36, -1, 0, 5],
}
READERS = """
    s = ReduceSum(v, one)  d = Sub(v, s)  p = Softmax<axis=1>(v)  q = LogSoftmax<axis=1>(v)
    m = ReduceMax(v, one)  top = Equal(v, m)  i = Cast<to=6>(m)  k = Cast<to=6>(v)  j = Sub(k, i)
    t = Transpose<perm=[0, 2, 1]>(v)  a = MatMul(t, v)  g = Gather<axis=2>(v, picks)
    h = Gather<axis=1>(v, picks)  c = Conv<group=70, pads=[1, 1]>(v, w)
    l = MaxPool<kernel_shape=[3], strides=[2]>(v)
"""


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_reaches_each_kernel(view):
    shape, text = VIEWS[view]
    outputs = "d, p, q, top, j, a, g, h, c, l"
    model = parse(f"g (float{list(shape)} x) => ({outputs}) {{ {text} {READERS} }}")
    for name, value in {**CONSTANTS, "w": normal((70, 1, 3))}.items():
        model.graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    assert_on_kernels(judged(model, {"x": normal(shape)}))


@pytest.mark.parametrize(
    ("shape", "axis"), [((601, 19), 0), ((3, 5, 700), 1), ((2, 2, 9), 0), ((1100, 3), 1)]
)
def test_rows_that_lie_abreast_or_are_short(shape, axis):
    x = normal(shape)
    for op in ["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"]:
        check(op, x, [axis], constant=[1])
    for op in ["LogSoftmax", "Softmax"]:
        check(op, x, axis=axis)


def test_special_values_in_rows_abreast():
    x = np.float32(list(itertools.product([0.0, -0.0, np.inf, -np.inf, np.nan], repeat=3)))
    for op in ["ReduceMax", "ReduceMin", "ReduceSum"]:
        check_canonical(op, x, [1], constant=[1])


def test_a_norm_between_convolutions_keeps_their_layout():
    model = parse("""g (float[2, 19, 5, 7] x, float[19, 19, 1, 1] w, float[19] s) => (y, n) {
        c = Conv(x, w)  n = InstanceNormalization(c, s, s)  y = Conv(n, w)
    }""")
    feeds = {"x": normal((2, 19, 5, 7)), "w": normal((19, 19, 1, 1)), "s": normal(19)}
    assert_on_kernels(judged(model, feeds))
