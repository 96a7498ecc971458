"""An upgraded program means the same, and ONNX's checker accepts it."""

import numpy as np
import pytest

import refgraph
from refgraph.data.generated_inputs import make_inputs
from refgraph.interpreter.limits import Limits
from refgraph.passes import upgrade_opset
from refgraph.semantics import table
from tests.passes.support import assert_same_meaning, checked_model
from tests.support import NEWEST, program

IMAGE = "(float[1,2,3,4] x) => (y)"
CASES = [
    (7, f"{IMAGE} {{ y = Softmax(x) }}"),
    (11, "(float[n,3,m] x) => (y) { a = LogSoftmax<axis = 2>(x)  y = Hardmax<axis = 2>(a) }"),
    (
        7,
        f"{IMAGE} {{ a = Clip<min = -0.5>(x)  y = Pad<pads = [0,0,1,0,0,0,0,2], value = 3.0>(a) }}",
    ),
    (7, f"{IMAGE} {{ a = Squeeze<axes = [0]>(x)  y = Unsqueeze<axes = [1, 4]>(a) }}"),
    (7, f"{IMAGE} {{ a, b = Split<axis = 3>(x)  c, y = Split<axis = 2, split = [1, 2]>(b) }}"),
    (7, f"{IMAGE} {{ y = Slice<starts = [1], ends = [3], axes = [3]>(x) }}"),
    (7, f"{IMAGE} {{ y, i = TopK<k = 2>(x) }}"),
    (7, f"{IMAGE} {{ a = ReduceSum<axes = [1]>(x)  y = ReduceMax<axes = [2], keepdims = 0>(a) }}"),
    (7, f"{IMAGE} {{ y = Dropout<ratio = 0.3>(x) }}"),
    (7, f'{IMAGE} {{ y = Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x) }}'),
    (10, f"{IMAGE} <float[4] s = {{1, 1, 2, 1.5}}> {{ y = Resize(x, s) }}"),
    (11, f"{IMAGE} <float[0] e = {{}}, int64[4] s = {{1,2,5,2}}> {{ y = Resize(x, e, e, s) }}"),
    (
        7,
        f"{IMAGE} <float[2] v = {{1, 2}}> {{ y = BatchNormalization<spatial = 1>(x, v, v, v, v) }}",
    ),
    (9, "(float[3] x) => (y) <int64[1] i = {1}, float[1] u = {7}> { y = Scatter(x, i, u) }"),
    (9, "(float[2] x, int64[9] k) => (y) <int64 d = {3}> { i = Neg(k)  y = OneHot(i, d, x) }"),
    (16, "(float[1,1,3,3] x, float[1,2,2,2] at) => (y) { y = GridSample(x, at) }"),
    (17, "(float[1,4,3,1] x) => (y) { y = DFT(x) }"),
    (17, "() => (y) <int64 n = {5}> { y = HammingWindow(n) }"),
    (18, "(float[1,4,3] x, float[2] v) => (y) { y = GroupNormalization<num_groups = 2>(x, v, v) }"),
    (23, "(float[1,1,2,2] x, float[2,1] m) => (y) { y = Attention(x, x, x, m) }"),
    (
        10,
        f"""{IMAGE} <float[1,4] r = {{0, 0, 2, 2}}, int64[1] i = {{0}}>
        {{ y = RoiAlign<output_height = 2>(x, r, i) }}""",
    ),
    (
        11,
        """(float[2,3] x, bool c) => (y) { y = If(c) <then_branch = t () => (float[2,1] a) {
        a = local.f<which = [1]>(x) }, else_branch = e () => (float[2,1] b) {
        b = ReduceMin<axes = [1]>(x) }> }
        <local> f <which> (p) => (q) { q = ReduceMean<axes: ints = @which>(p) }""",
    ),
]


@pytest.mark.parametrize(("opset", "text"), CASES)
def test_the_meaning_stays(opset, text):
    old = program(f"g {text}", opset)
    feeds = make_inputs(old, {}, 0, Limits())
    for target in [target for target in (10, 11, 13, 18, 23, NEWEST) if target > opset]:
        new = upgrade_opset(old, target)
        assert {node.opset for node in new.walk() if not node.domain} == {target}
        assert assert_same_meaning(old, new, feeds) == "conforms"
        checked_model(new)


def test_an_old_softmax_of_nothing():
    old = program("g (float[n,3,m] x) => (y) { y = Softmax(x) }", 11)
    (y,) = refgraph.compile(upgrade_opset(old, 14)).run({"x": np.zeros((2, 3, 0), np.float32)})
    assert y.shape == (2, 3, 0)
    with pytest.raises(refgraph.GraphError, match=r"Softmax .* to opset 13: .*allowzero"):
        upgrade_opset(old, 13)


@pytest.mark.parametrize("target", [12, NEWEST + 1])
def test_only_known_later_opsets(target):
    with pytest.raises(refgraph.InputError, match=f"from opset 13 to {target}"):
        upgrade_opset(program("g (float x) => (y) { y = Neg(x) }", 13), target)


def test_every_operator_that_changed_is_provided_for():
    stuck = {
        name
        for name, versions in table.STANDARD.operators.items()
        for old in versions.values()
        if (old.removed or old is not versions[max(versions)]) and not old.upgrade
    }
    assert stuck == {"Scan"}
