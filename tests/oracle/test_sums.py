"""Long sums: tight on ordinary terms, and as wide as the real orders on the others."""

import numpy as np
import pytest

from refgraph.onnx import from_proto
from refgraph.oracle import Doubt, constants, judge
from refgraph.oracle.runs import Runs, Sample
from refgraph.semantics import table
from tests import support
from tests.oracle.common import bf16, f16, f32, held, normal, of_graph, of_node, scaled


def in_sequence(terms, dtype=f32):
    return np.add.accumulate(terms.astype(dtype), -1)[..., -1]


def in_lanes(terms, lanes):
    return in_sequence(in_sequence(terms.reshape(*terms.shape[:-1], -1, lanes).swapaxes(-1, -2)))


def in_blocks(terms, size):
    return in_sequence(in_sequence(terms.reshape(*terms.shape[:-1], -1, size)))


@pytest.mark.parametrize(
    ("k", "precision", "error"),
    [(4096, None, 3e-5), (4096, "tf32", 1e-2), (4096, "float16", 1e-2), (1024, "bfloat16", 0.1)],
)
def test_a_long_product_is_held_to_its_statistical_error(k, precision, error):
    a, b = normal(4, k), normal(k, 4, seed=1)
    lower = {None: f32, "bfloat16": bf16}.get(precision, f16)
    y = held(held(a, lower) @ held(b, lower), lower)
    right = of_node("MatMul", [a, b], y, precision=precision)
    assert right.verdict == "conforms" and error / 20 < right.sensitivity < error
    wrong = of_node("MatMul", [a, b], scaled(y, 1 + error), precision=precision)
    assert wrong.verdict == "violation"


K = 6144
TERMS = {
    "constant": np.full(K, 0.1, f32),
    "positive": normal(K) ** 2,
    "sorted": np.sort(normal(K)),
    "alternating": (1 + normal(K) / 8) * np.resize(f32([1, -1]), K),
    "lost": np.r_[f32(1), np.full(K - 1, 5e-8, f32)],
}
ORDERS = {
    "forward": in_sequence,
    "backward": lambda x: in_sequence(x[..., ::-1]),
    "3 lanes": lambda x: in_lanes(x, 3),
    "32 lanes": lambda x: in_lanes(x, 32),
    "blocks of 384": lambda x: in_blocks(x, 384),
}


@pytest.mark.parametrize("terms", TERMS)
def test_every_real_order_conforms_alone_and_in_a_graph(terms):
    x = TERMS[terms] * f32([[1], [0.7], [3.3]])
    for name, add in ORDERS.items():
        assert of_node("ReduceSum", [x, [1]], add(x), keepdims=0).verdict == "conforms", name
        feeds = {"x": x, "w": np.full(K, 0.3, f32), "k": np.array(1.1, f32)}
        y = np.negative(add(x * feeds["k"] * feeds["w"]))
        found = of_graph("t = Mul(x, k)  s = MatMul(t, w)  y = Neg(s)", feeds, y)
        assert found.verdict == "conforms", name


def test_a_biased_element_widens_only_itself():
    x = np.stack([np.full(2**14, 0.1, f32), normal(2**14) ** 2])
    y = in_sequence(x)
    error = abs(y[0] / x[0].sum(dtype=float) - 1)
    assert of_node("ReduceSum", [x, [1]], y, keepdims=0).verdict == "conforms"
    wrong = of_node("ReduceSum", [x, [1]], scaled(y, [1, 1 + error]), keepdims=0)
    assert wrong.element.index == (1,)


def test_the_biases_of_many_sums_add_up():
    x = np.full((256, 2048), 0.1, f32)
    feeds = {"x": x, "axis": np.array([1])}
    y = in_sequence(x).sum(keepdims=True, dtype=float).astype(f32)
    body = "t = ReduceSum<keepdims=0>(x, axis)  y = ReduceSum(t)"
    assert of_graph(body, feeds, y).verdict == "conforms"


def test_a_product_too_large_to_examine_whole_may_be_added_in_sequence():
    a, b = normal(48, 2048), normal(2048, 48, seed=1)
    a[31], b[:, 17] = 0.1, 0.7
    y = in_sequence(a[:, None] * b.T)
    assert of_node("MatMul", [a, b], y).verdict == "conforms"
    assert of_graph("t = MatMul(a, b)  y = Neg(t)", {"a": a, "b": b}, -y).verdict == "conforms"


def test_functions_of_constant_terms_may_add_them_in_sequence():
    x = np.full((1, 1, 2**13), 0.1, f32)
    x[..., 0] = 1
    powers = np.exp(x - 1)
    total, squares = in_sequence(powers)[..., None], in_sequence(x * x)[..., None]
    mean = in_sequence(x)[..., None] / f32(x.size)
    for op, y, attributes in [
        ("Softmax", powers / total, {}),
        ("LogSoftmax", x - 1 - np.log(total), {}),
        ("ReduceLogSumExp", 1 + np.log(total), {}),
        ("ReduceMean", in_sequence(x / f32(x.size))[..., None], {}),
        ("AveragePool", mean, {"kernel_shape": [x.size]}),
        ("GlobalLpPool", np.sqrt(squares), {}),
        ("LpNormalization", x / np.sqrt(squares), {}),
    ]:
        assert of_node(op, [x], y, **attributes).verdict == "conforms", op
    assert of_node("CumSum", [x, 2], np.cumsum(x, 2)).verdict == "conforms"


@pytest.mark.parametrize(
    ("op", "shapes", "others", "attributes"),
    [
        ("MatMul", [(2, 1, 3, 5), (4, 5, 2)], [], {}),
        ("MatMul", [(5,), (5,)], [], {}),
        ("GroupedMatMul", [(2, 5), (3, 5, 4)], [[[0, 2], [1, 1]]], {}),
        ("Einsum", [(2, 3, 3), (4, 1, 3)], [], {"equation": "bii,jbi->jb"}),
        ("ReduceSum", [(2, 3, 4)], [[0, -1]], {}),
        ("CumSum", [(2, 5, 3)], [1], {"exclusive": 1, "reverse": 1}),
        ("CumSum", [(5,)], [0], {}),
        ("Conv", [(2, 4, 7, 6), (6, 2, 3, 2)], [], {"group": 2, "pads": [1, 0, 2, 1]}),
        ("Conv", [(1, 2, 9), (3, 2, 3)], [], {"strides": [2], "dilations": [2]}),
        ("ConvTranspose", [(2, 4, 3, 2), (4, 3, 3, 2)], [], {"group": 2, "strides": [2, 3]}),
        ("ConvTranspose", [(1, 2, 4), (2, 1, 3)], [], {"pads": [1, 2], "dilations": [2]}),
        ("DFT", [(2, 6, 3, 2)], [None, 1], {}),
        ("DFT", [(2, 7, 1)], [], {"onesided": 1}),
    ],
)
def test_the_terms_of_a_sum_add_up_to_it(op, shapes, others, attributes):
    inputs = [normal(*shape, dtype=float) for shape in shapes] + others
    y = support.apply(op, *inputs, **attributes)
    operator, version = table.newest(op)
    bound = operator.signature.bind(attributes, version, 1)
    arrays = [None if x is None else np.asarray(x) for x in inputs]
    terms = operator.allowance.sum.terms(np.arange(y.size), *arrays, **bound)
    np.testing.assert_allclose(terms.sum(1), y.reshape(-1), atol=1e-12)


@pytest.mark.parametrize(("name", "dtype"), [("float16", f16), ("bfloat16", bf16)])
def test_only_accumulate_lets_a_sum_be_added_up_in_16_bits(name, dtype):
    a, b = normal(8, 1024), normal(1024, 8, seed=1)
    y = in_sequence(held(a, dtype)[:, None] * held(b, dtype).T, dtype).astype(f32)
    assert of_node("MatMul", [a, b], y, precision=name).verdict == "violation"
    assert of_node("MatMul", [a, b], y, accumulate=name).verdict == "conforms"
    assert of_node("MatMul", [a, b], 0 * y, accumulate=name).verdict != "conforms"


def test_a_sum_that_may_stop_growing_has_no_power():
    x = 1 + normal(4, 2**13) / 8
    right = of_node("ReduceSum", [x, [1]], x.sum(1, keepdims=True), accumulate="bfloat16")
    assert right.doubt == Doubt.NO_POWER


def test_equal_operands_are_rounded_alike():
    a, b = np.full((4, 4096), 0.1, f32), np.ones((4096, 4), f32)
    a[:, :1024], b[:1024] = 0.31, -1
    for precision, dtype in [("tf32", f16), ("float16", f16)]:
        y = held(a, dtype) @ b
        assert of_node("MatMul", [a, b], y, precision=precision).verdict == "conforms"


def test_tf32_may_truncate_its_operands():
    a, b = normal(128, 64), normal(64, 128, seed=1)
    y = np.matmul(*((x.view(np.uint32) & 0xFFFFE000).view(f32) for x in (a, b)))
    assert of_node("MatMul", [a, b], y, precision="tf32").verdict == "conforms"


def test_an_mlp_under_autocast_conforms_and_one_that_is_30_percent_off_does_not():
    """As PyTorch's autocast does it: operands and results in bfloat16, and sums in float32."""
    feeds, body, y = {"h0": normal(8, 64)}, "", held(normal(8, 64), bf16)
    for i in range(3):
        w, b = normal(64, 64, seed=i + 1) / 8, normal(64, seed=i + 4) / 8
        feeds |= {f"w{i}": w, f"b{i}": b}
        body += f"g{i} = Gemm(h{i}, w{i}, b{i})  h{i + 1} = Relu(g{i})  "
        y = held((np.maximum(y, 0) if i else y) @ held(w, bf16) + held(b, bf16), bf16)
    results = [of_graph(body, feeds, x, outputs="g2", precision="bfloat16") for x in (y, 1.3 * y)]
    assert [x.verdict for x in results] == ["conforms", "violation"]


def truncated(x):
    return (x.astype(f32).view(np.uint32) >> 16).astype(np.uint16).view(bf16)


@pytest.mark.parametrize("seed", range(4))
def test_a_truncated_result_is_biased(seed):
    a, b = normal(4, 256, seed=seed, dtype=bf16), normal(256, 6, seed=9, dtype=bf16)
    y = a.astype(f32) @ b.astype(f32)
    assert "truncated" in of_node("MatMul", [a, b], truncated(y)).reason
    x = normal(2000, seed=seed, dtype=bf16)
    assert "truncated" in of_node("Tanh", [x], truncated(np.tanh(x.astype(f32)))).reason


def test_a_small_gain_is_a_bias_unless_a_rounded_factor_explains_it():
    a, b = normal(32, 64, dtype=bf16), normal(64, 32, seed=1, dtype=bf16)
    y = a.astype(f32) @ b.astype(f32)
    wrong = of_node("MatMul", [a, b], (y * 1.008).astype(bf16))
    assert "too large" in wrong.reason and wrong.ratio > 1
    for divisor in np.linspace(1.01, 1.99, 24).astype(bf16):
        by_reciprocal = a * (bf16(1) / divisor)
        assert of_node("Div", [a, np.array(divisor)], by_reciprocal).verdict == "conforms"


def test_a_large_weight_makes_a_run_costly(monkeypatch):
    runs = []
    monkeypatch.setattr(constants, "CONFIRMATION_RUNS", (2, 64))
    monkeypatch.setattr(constants, "EFFORT", 64 * 2 * constants.NODE_COST)
    monkeypatch.setattr(Runs, "_new_sample", lambda *_: runs.append(1) or Sample(()))

    def count(k):
        runs.clear()
        of_node("MatMul", [normal(1, k), normal(k, 8)], np.zeros((1, 8), f32))
        return len(runs)

    assert count(2**15) < count(16) / 4


def test_a_float32_sum_may_truncate_inside():
    """Tensor cores do."""
    a, b = abs(normal(16, 64)), abs(normal(64, 16, seed=1))
    total = np.zeros((16, 16), f32)
    for k in range(0, 64, 8):
        exact = total + a[:, k : k + 8].astype(float) @ b[k : k + 8]
        total = exact.astype(f32)
        total = np.where(total > exact, np.nextafter(total, f32(0)), total)
    assert of_node("MatMul", [a, b], total).verdict == "conforms"


def test_a_transform_has_to_reduce_its_angles():
    x, k = normal(2, 400, 1), np.arange(400)

    def direct(turns):
        angles = f32(-2 * np.pi / 400) * turns.astype(f32)
        parts = [in_sequence(x[:, None, :, 0] * wave(angles)) for wave in (np.cos, np.sin)]
        return of_node("DFT", [x], np.stack(parts, -1)).verdict

    assert [direct(np.outer(k, k) % 400), direct(np.outer(k, k))] == ["conforms", "violation"]


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "Gemm"])
def test_a_kernel_may_start_its_sum_from_a_large_bias(op):
    """Whisper's second convolution has such channels, and oneDNN adds them up so."""
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 2048, 400)).astype(np.float32)
    w = (1e-4 * random.standard_normal((2, 2048, 1))).astype(np.float32)
    b = np.array([-4.26, 0], np.float32)
    y = np.repeat(b[None, :, None], 400, 2)
    for channel in range(2048):
        y += w[None, :, channel] * x[:, None, channel]
    if op == "Gemm":
        x, w, y = x[0].T, w[..., 0].T, y[0].T
    model, feeds = support.one_node(op, x, w.swapaxes(0, 1) if op == "ConvTranspose" else w, b)
    assert judge(from_proto(model), feeds, [y]).verdict == "conforms"
    y[:, 1] *= np.float32(1.001)  # the bias of one channel gives the other no room
    assert judge(from_proto(model), feeds, [y]).verdict == "violation"


def test_a_sum_rounds_one_way_although_its_terms_come_from_a_node_that_may_err():
    """Past 2^22, each square of a half loses its quarter."""
    body = "squares = Pow(x, two)  y = ReduceSum(squares)"
    x = np.arange(1000, dtype=f32) % 64 + 64.5
    feeds, y = {"x": x, "two": np.array(2, f32)}, in_sequence(x * x)[None]
    assert abs(y / (x * x).sum(dtype=float) - 1) > 1e-5
    assert of_graph(body, feeds, y).verdict == "conforms"
    assert of_graph(body, feeds, scaled(y, 1.0005)).verdict == "violation"


def test_a_rounded_reciprocal_is_not_taken_for_truncation():
    """A third is rounded down in float16, and no quotient by 3 is rounded up by much."""
    x, three = normal(2048, dtype=f16), np.array(3, f16)
    assert of_node("Div", [x, three], x * (f16(1) / three)).verdict == "conforms"
    divisor = np.array(1.37, f16)
    exact = x.astype(f32) / divisor.astype(f32)
    cut = (exact.view(np.uint32) & 0xFFFFE000).view(f32).astype(f16)
    assert "truncated" in of_node("Div", [x, divisor], cut).reason
