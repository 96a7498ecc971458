"""The series of generated inputs finds what one ordinary input misses, and alarms no one."""

import numpy as np
import pytest

from refgraph.check import check
from refgraph.data.input_series import Series
from refgraph.semantics.verify import verify
from tests import support
from tests.check.kernels import backend


def series(text, **sizes):
    program = support.program(text)
    return dict(iter(Series(verify(program), program, sizes, 0)))


def without_tail(x):
    return np.where(np.arange(x.size).reshape(x.shape) < x.size // 8 * 8, np.tanh(x), 0)


def last_largest(x, axis):
    return x.shape[axis] - 1 - np.flip(x, axis).argmax(axis, keepdims=True)


def saturating(a, b):
    pairs = (a[:, :, None].astype(np.int32) * b).reshape(len(a), -1, 2, b.shape[1]).sum(2)
    return pairs.clip(-(2**15), 2**15 - 1).sum(1, np.int32)


@pytest.mark.parametrize(
    ("inputs", "node", "kernel", "kind"),
    [
        ("float[n,12] a", "Tanh(a)", without_tail, "ordinary"),
        ("float[n] a", "Neg(a)", lambda x: -x if x.size % 2 else x, "another shape"),
        ("float[8] a", "Softmax(a)", lambda x: np.exp(x) / np.exp(x).sum(), "wide"),
        ("float[8] a", "Round(a)", lambda x: np.floor(x + 0.5), "ties"),
        ("float[4,20] a", "ArgMax<axis=1>(a)", last_largest, "ties"),
        ("float[8] a", "Sign(a)", lambda x: np.copysign(np.float32(1), x), "ties|special"),
        ("float[8] a", "IsNaN(a)", lambda x: x < x, "NaN"),
        ("float[8] a", "IsInf(a)", lambda x: x == np.inf, "infinities"),
        ("int64[20] a, int64[20] b", "Div(a, b)", np.floor_divide, "ties"),
        ("int64[20] a", "Abs(a)", lambda x: abs(x.astype(np.int32)).astype(x.dtype), "special"),
        ("uint8[20] a", "Cast<to=1>(a)", lambda x, to: x.view(np.int8).astype("f"), "special"),
        ("uint8[2,8] a, int8[8,2] b", "MatMulInteger(a, b)", saturating, "special"),
        ("float[9] a, int64[30] b", "Gather(a, b)", lambda x, i: x[i.clip(0)], "ties"),
        ("bool a, float[2] b", "Where(a, b, b)", lambda c, x, _: x * c, "ordinary|ties"),
    ],
)
def test_a_fault_is_found_by_the_input_that_shows_it(inputs, node, kernel, kind):
    model, op = support.parse(f"g ({inputs}) => (y) {{ y = {node} }}"), node.split("(")[0]
    report = check(model, backend=backend(**{op.split("<")[0]: kernel}))
    assert report.verdict == "violation" and report.input.startswith(tuple(kind.split("|"))), report
    assert "earlier" not in report.reason and ("input", report.input) in report.lines()


def test_dims_are_odd_and_distinct_unless_they_are_given():
    text = "g (float[b,c,n] x) => (y) { y = Neg(x) }"
    shapes = [feeds["x"].shape for feeds in series(text, c=4).values()]
    assert shapes[:3] == [(37, 4, 67), (1, 4, 64), (1, 4, 1)] and {x[1] for x in shapes} == {4}


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("g (float[n] x, float[m] z) => (y) { y = Add(x, z) }", (19,)),
        ("g (float[?,?] x, float[?] z) => (y) { y = Add(x, z) }", (37, 67)),
        ("g (float[n] x) => (y) <int64[2] s = {-1, 8}> { y = Reshape(x, s) }", (32,)),
        ("g (float[n,65536] x) => (y) { y = Neg(x) }", (11, 65536)),
    ],
    ids=["equal", "unnamed", "a multiple", "large"],
)
def test_sizes_suit_the_graph(text, shape):
    assert (
        next(iter(Series(verify(p := support.program(text)), p, {}, 0))).feeds["x"].shape == shape
    )


def test_no_input_has_an_undefined_or_an_endless_result():
    found = series("""g (int32[30] a, int32[30] b, int64[1] s, uint8[99] u) => (q, f, c) {
        q = Div(a, b)  f = ConstantOfShape(s)  c = Cast<to=1>(u) }""")
    assert all(feeds["b"].all() and 0 <= feeds["s"] < 2**19 for feeds in found.values())
    assert found["wide values"]["a"].min() < -(2**24) and found["wide values"]["u"].max() > 200


def test_no_nan_goes_where_real_algorithms_spread_it():
    found = series("g (float[1,1,6,6] x, float[1,1,3,3] w) => (y) { y = Conv(x, w) }")
    assert list(found) == ["ordinary values", "ties", "special values", "wide values"]


def test_an_input_that_proves_nothing_is_made_up_for():
    model = support.parse(
        "g (float[4,16] x, float[16,4] w) => (y) { l = Log(x)  y = MatMul(l, w) }"
    )
    right = check(model, backend=backend())
    assert (right.verdict, right.input, right.nodes_judged) == ("conforms", "positive values", 2)
    assert check(model, backend=backend(), quick=True).verdict == "inconclusive"
    assert check(model, backend=backend(MatMul=lambda a, b: -a @ b)).node.op_type == "MatMul"


def test_given_inputs_are_the_only_ones_and_are_given_twice():
    model, seen = support.parse("g (float[n] x) => (y) { y = Neg(x) }"), []
    run = backend(Neg=lambda x: seen.append(x.tolist()) or -abs(x))
    assert check(model, {"x": np.float32([3])}, backend=run).verdict == "conforms"
    assert len(seen) > 1 and all(x == [3] for x in seen)
    samples = {"up": {"x": np.float32([3])}, "down": {"x": np.float32([-3, 1])}}
    assert check(model, samples=samples, backend=run).input == "down"


def test_a_branch_that_is_not_taken_is_judged_or_listed():
    model = support.parse("""g (float[8] x) => (float[8] y) <bool no = {0}> { y = If(no) <
        then_branch = t () => (float[8] a) { [hidden] a = Tanh(x) },
        else_branch = e () => (float[8] b) { b = Neg(x) }> }""")

    def wrong_tanh(given, feeds):
        for node in given.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Sin")
        return support.onnxruntime_run(given, feeds)

    assert check(model, backend=wrong_tanh).node.name == "hidden"
    report = check(model, {"x": np.ones(8, np.float32)}, backend=wrong_tanh)
    assert report.verdict == "conforms"
    assert [(x.name, x.reason) for x in report.unjudged] == [("hidden", "no input reached it")]


def test_an_input_that_gives_only_zeros_earns_nothing():
    model = support.parse("""g (float x) => (float y) <float big = {1e8}> {
        t = Mul(x, big)  y = Sin(t) }""")
    samples = {name: {"x": np.float32(x)} for name, x in {"any": 0.3, "zero": 0}.items()}
    report = check(model, samples=samples, backend=lambda *_: [np.float32(0)])
    assert report.verdict == "inconclusive"


def test_a_fault_on_wide_values_is_found_behind_a_node_that_hides_it():
    model = support.parse("g (float[16] x) => (y) { [clipped] a = Neg(x)  y = Tanh(a) }")
    report = check(model, backend=backend(Neg=lambda x: -x.clip(-50, 50)))
    assert (report.node.name, report.input) == ("clipped", "wide values")
    assert (report.end_to_end, report.outputs_affected) == ("conforms", False)
