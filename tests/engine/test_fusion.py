"""What shares a kernel, and that the result still conforms."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.engine.support import assert_on_kernels, judged, kernels_of, normal
from tests.support import parse

pytestmark = pytest.mark.usefixtures("every_path")


def fused(body, weights=(), outputs="y", opset=21, fuse=True, **shapes):
    """Each keyword is a float tensor's shape."""
    arrays = {name: normal(shape, seed=i) / 3 for i, (name, shape) in enumerate(shapes.items())}
    feeds = {name: x for name, x in arrays.items() if name not in weights}
    ports = ", ".join(f"float{list(x.shape) or ''} {name}" for name, x in feeds.items())
    model = parse(f"g ({ports}) => ({outputs}) {{ {body} }}", opset)
    model.graph.initializer.extend(numpy_helper.from_array(arrays[name], name) for name in weights)
    recording = judged(model, feeds, fuse=fuse)
    assert_on_kernels(recording)
    return kernels_of(recording)


NORM = """m = ReduceMean<axes=[{0}]>(x)  d = Sub(x, m)  s = Mul(d, d)  v = ReduceMean<axes=[{0}]>(s)
          r = Sqrt(v)  n = Div(d, r)  y = Mul(n, g)"""


@pytest.mark.parametrize("axes", ["-1", "1", "0, 2", "1, 2"])
def test_a_norm_spelled_out_is_one_kernel(axes):
    found = fused(NORM.format(axes), outputs="y, r", opset=17, x=(5, 7, 37), g=(37,))
    assert found == [("elementwise", "ReduceMean Sub Mul ReduceMean Sqrt Div Mul")]


def test_branches_that_meet_are_one_kernel():
    body = "a = Tanh(x)  b = Sigmoid(z)  y = Mul(a, b)"
    assert fused(body, outputs="y, b", x=(3, 900), z=(3, 900)) == [
        ("elementwise", "Tanh Sigmoid Mul")
    ]
    assert len(fused(body, x=(3, 900), z=(900,))) == 2
    assert len(fused(body, fuse=False, x=(3, 900), z=(3, 900))) == 3


def test_a_long_fused_loop_is_cut():
    body = " ".join(f"v{i + 1} = Add(v{i}, v0)" for i in range(100))
    assert len(fused(body, outputs="v100", v0=(19,))) == 3


def test_a_product_takes_its_bias_activation_and_residual():
    body = "p = MatMul(x, w)  q = Add(p, b)  r = Gelu(q)  y = Add(r, z)"
    found = fused(body, ["w", "b"], "y, p", x=(2, 75, 9), w=(9, 70), b=(70,), z=(75, 1))
    assert found == [("matmul", "MatMul Add Gelu Add")]


def test_a_convolution_takes_its_batch_norm():
    body = """v = Abs(u)  c = Conv<pads=[1, 1, 1, 1]>(x, w)  n = BatchNormalization(c, u, u, u, v)
              r = Add(n, x)  a = Relu(r)  p = MaxPool<kernel_shape=[2, 2]>(a)  y = Flatten(p)"""
    found = fused(body, ["w", "u"], x=(2, 20, 6, 5), w=(20, 20, 3, 3), u=(20,))
    assert ("window", "Conv BatchNormalization Add Relu") in found
    assert [kind for kind, _ in found if kind != "once"] == ["window", "window"]


def test_each_phase_of_a_transposed_convolution_runs_the_epilogue():
    body = "c = ConvTranspose<strides=[3]>(x, w)  a = Add(c, z)  y = LeakyRelu(a)"
    found = fused(body, ["w"], x=(2, 5, 9), w=(5, 18, 4), z=(2, 18, 28))
    assert found == [("window", "ConvTranspose Add LeakyRelu")]


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize("keys", [1, 19, 150])
def test_attention_is_one_kernel(opset, keys):
    body = """t = Transpose<perm=[0, 2, 3, 1]>(k)  s = MatMul(q, t)  a = Add(s, mask)
              p = Softmax<axis=3>(a)  o = MatMul(p, v)  y = Transpose<perm=[0, 2, 1, 3]>(o)"""
    shapes = {"q": (2, 3, 53, 8), "k": (2, keys, 3, 8), "v": (2, 1, keys, 70), "mask": (53, keys)}
    for outputs in ["y", "y, p"]:
        found = fused(body, outputs=outputs, opset=opset, **shapes)
        assert found == [("attention", "MatMul Add Softmax MatMul")]


def test_a_softmax_of_scores_needs_no_second_product():
    body = "s = MatMul(q, k)  y = Softmax(s)"
    assert fused(body, q=(8,), k=(2, 8, 21)) == [("attention", "MatMul Softmax")]
    assert len(fused(body, ["k"], q=(4, 8), k=(8, 21))) == 2


def test_composites_reach_the_kernels_through_their_expansions():
    attention = fused("y, k, v, s = Attention<is_causal=1>(q, q, q)", opset=23, q=(2, 2, 9, 8))
    assert "attention" in dict(attention)
    assert fused("y = LayerNormalization(x, g, g)", x=(3, 19), g=(19,)) == [
        ("elementwise", "LayerNormalization")
    ]
    shapes = {"x": (4, 2, 3), "w": (1, 20, 3), "r": (1, 20, 5)}
    lstm = 'y = LSTM<activations=["Softsign", "Tanh", "Tanh"]>(x, w, r)'
    assert "matmul" in dict(fused(lstm, ["w", "r"], **shapes))


def test_integers_truths_and_floats_share_a_fused_loop():
    model = parse("""g (int32[3, 19] i, float[3, 19] x) => (y, k) <int32 two = {2}> {
        j = Mul(i, two)  f = Cast<to=1>(j)  c = Less(f, x)  k = Where(c, j, i)  y = Where(c, f, x)
    }""")
    recording = judged(model, {"i": normal((3, 19), np.int32), "x": normal((3, 19), seed=1)})
    assert kernels_of(recording) == [("elementwise", "Mul Cast Less Where Where")]
    assert_on_kernels(recording)
