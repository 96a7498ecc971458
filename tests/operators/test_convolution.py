import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from refgraph.semantics.domains.onnx.spatial import windows
from tests.operators.spatial import Case, floats, noise, one_of, some, tensor, window
from tests.support import apply, assert_same


@st.composite
def convolutions(draw, auto_pads=("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")):
    sizes, attributes = window(draw, draw(st.integers(1, 3)), auto_pads)
    batch, group, channels, maps = some(draw, 4, 1, 3)
    dtype = floats(draw)
    x = tensor(draw, batch, group * channels, *sizes, dtype=dtype)
    w = noise(group * maps, channels, *attributes["kernel_shape"], seed=1, dtype=dtype)
    b = one_of(draw, None, noise(group * maps, seed=2, dtype=dtype))
    if "SAME" in attributes.get("auto_pad", ""):
        del attributes["dilations"]  # onnxruntime refuses the two together
    return Case("Conv", [x, w, b], attributes | {"group": group, "opset": one_of(draw, 7, 11, 22)})


@st.composite
def transposed(draw):
    case = draw(convolutions())
    (x, w, _), attributes, rank = case.inputs, case.attributes, case.inputs[0].ndim - 2
    y = noise(len(x), len(w), *some(draw, rank, 4, 6), dtype=x.dtype)
    attributes["output_padding"] = tuple(draw(st.integers(0, s - 1)) for s in attributes["strides"])
    if "SAME" in attributes.get("auto_pad", ""):
        # onnxruntime gives too few elements where the stride is wider than the window.
        assume(np.less_equal(attributes["strides"], w.shape[2:]).all())
    case = Case("ConvTranspose", [y, w, noise(x.shape[1], dtype=x.dtype)], attributes)
    if draw(st.booleans()):
        sizes = case.result().shape[2:]
        attributes["output_shape"] = tuple(size - draw(st.integers(0, 1)) or 1 for size in sizes)
    return case


@st.composite
def quantised(draw):
    case = draw(convolutions())
    random = np.random.default_rng(draw(st.integers(0, 9)))
    x, w = (random.integers(0, 256, one.shape, np.uint8) for one in case.inputs[:2])
    attributes, zero = case.attributes | {"opset": 10}, np.uint8(120)
    if draw(st.booleans()):
        return Case("ConvInteger", [x, w, np.uint8(7), zero], attributes)
    w_scale = one_of(draw, np.float32(0.25), random.random(len(w), np.float32) + 0.1)
    b = random.integers(-9000, 9000, len(w), np.int32)
    w_zero = np.full(w_scale.shape, zero)
    return Case("QLinearConv", [x, 0.01, zero, w, w_scale, w_zero, 1.0, zero, b], attributes)


@st.composite
def deformed(draw):
    sizes, attributes = window(draw, 2, auto_pads=())
    group, offset_group = some(draw, 2, 1, 2)
    x, w = tensor(draw, 2, 4, *sizes), noise(6, 4 // group, *attributes["kernel_shape"])
    counts = apply("Conv", x, w, group=group, **attributes).shape[2:]
    taps = offset_group * w[0, 0].size
    mask = one_of(draw, None, noise(2, taps, *counts, seed=4))
    inputs = [x, w, noise(2, 2 * taps, *counts, seed=3), noise(6), mask]
    return Case("DeformConv", inputs, attributes | {"group": group, "offset_group": offset_group})


@st.composite
def folds(draw):
    sizes, attributes = window(draw, 2, auto_pads=())  # onnxruntime dilates wrongly in 3-D
    kernel = attributes.pop("kernel_shape")
    positions = apply("Conv", noise(1, 1, *sizes), noise(1, 1, *kernel), **attributes).size
    return Case(
        "Col2Im", [tensor(draw, 2, 2 * np.prod(kernel), positions), sizes, kernel], attributes
    )


CASES = [convolutions, transposed, quantised, deformed, folds]


@pytest.mark.parametrize("cases", CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_onnxruntime_conforms_and_the_shape_is_inferred(cases, data):
    case = data.draw(cases())
    case.assert_onnxruntime_conforms()
    case.assert_shape_is_inferred()


def test_conv_is_the_formula():
    x, w, b = (noise(*shape, dtype=float) for shape in ((2, 4, 6, 5), (6, 2, 3, 2), (6,)))
    y = apply("Conv", x, w, b, group=2, strides=(2, 1), dilations=(1, 3), pads=(2, 0, 0, 1))
    assert y.shape == (2, 6, 3, 3)
    padded = np.pad(x, ((0, 0), (0, 0), (2, 0), (0, 1)))
    for n, m, i, j in np.ndindex(y.shape):
        taps = itertools.product(range(2), range(3), range(2))
        terms = (
            w[m, c, p, q] * padded[n, m // 3 * 2 + c, 2 * i + p, j + 3 * q] for c, p, q in taps
        )
        assert y[n, m, i, j] == pytest.approx(sum(terms) + b[m], abs=1e-12)


@settings(max_examples=25)
@given(convolutions(auto_pads=()))
def test_conv_transpose_is_the_adjoint_of_conv(case):
    x, w = (one.astype(float) for one in case.inputs[:2])
    y = apply("Conv", x, w, **case.attributes)
    z = noise(*y.shape, dtype=float)
    short = apply("ConvTranspose", z, w, **case.attributes)
    missing = tuple(np.subtract(x.shape, short.shape)[2:].tolist())
    back = apply("ConvTranspose", z, w, output_padding=missing, **case.attributes)
    assert np.vdot(y, z) == pytest.approx(np.vdot(x, back), abs=1e-7)


def test_grouped_conv_transpose_gives_each_channel_its_own_bias():
    w, b = [[[1.0], [2.0]], [[3.0], [4.0]]], [0.1, 0.2, 0.3, 0.4]
    y = apply(
        "ConvTranspose", [[[10.0], [100.0]]], w, b, group=2, strides=(2,), output_padding=(1,)
    )
    assert_same(y, [[[10.1, 0.1], [20.2, 0.2], [300.3, 0.3], [400.4, 0.4]]])


def test_the_odd_element_comes_off_either_end_only_before_opset_11():
    inputs = [[[[1.0, 2.0]]], [[[1.0, 10.0]]]]
    old, new = (Case("ConvTranspose", inputs, {"output_shape": (2,), "opset": v}) for v in (10, 11))
    assert old.allows([[[12, 20]]]) and old.allows([[[1, 12]]])
    assert new.allows([[[12, 20]]]) and not new.allows([[[1, 12]]])


def test_same_padding_multiplies_the_size_by_the_stride():
    y = apply("ConvTranspose", [[[1.0, 2.0]]], [[[3.0]]], strides=(2,), auto_pad="SAME_LOWER")
    assert_same(y, [[[3.0, 0.0, 6.0, 0.0]]])


def test_same_padding_counts_the_dilation():
    y = apply("Conv", [[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]], dilations=(3,), auto_pad="SAME_UPPER")
    assert_same(y, [[[30.0, 1.0, 2.0]]])


def test_an_infinite_weight_on_padding_is_nan_or_is_skipped():
    case = Case("Conv", [[[[2.0]]], [[[np.inf, 3.0]]]], {"pads": (1, 0)})
    assert_same(case.result(), [[[np.nan]]])
    assert case.allows([[[6]]])


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_bands_do_not_change_the_result(op, monkeypatch):
    case = Case(
        op, [noise(2, 3, 11, 4), noise(3, 3, 3, 2)], {"strides": (2, 1), "pads": (2, 0, 1, 1)}
    )
    whole = case.result()
    monkeypatch.setattr(windows, "_BAND_ELEMENTS", 1)
    np.testing.assert_allclose(case.result(), whole, rtol=1e-6)


def test_a_long_signal_is_not_unfolded_all_at_once():
    x, w = noise(1, 8, 50_000), noise(1, 8, 64)
    tracemalloc.start()
    apply("Conv", x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size * 64 * 8 / 4


def test_vast_padding_is_never_stored():
    y = apply("Conv", [[[2.0]]], [[[3.0]]], pads=(2**40, 0), strides=(2**40,))
    assert_same(y, [[[0.0, 6.0]]])


@pytest.mark.parametrize(("batch", "channels", "maps"), [(0, 2, 2), (2, 0, 2), (2, 2, 0)])
def test_empty_axes(batch, channels, maps):
    x, b = noise(batch, channels, 3), noise(maps)
    expected = np.broadcast_to(b[:, None], (batch, maps, 3))
    w = noise(maps, channels, 1)
    assert_same(apply("Conv", x, w, b), expected)
    assert_same(apply("ConvTranspose", x, w.swapaxes(0, 1), b), expected)
    assert_same(apply("DeformConv", x, w, noise(batch, 1, 3), b), expected)


def test_half_precision_products_in_a_float32_conv_are_a_violation():
    x, w = noise(1, 16, 9, 9), noise(8, 16, 3, 3, seed=1)
    rough = apply("Conv", x.astype(np.float16).astype(np.float32), w)
    assert not Case("Conv", [x, w]).allows(rough)


def test_conv_integer_is_exact_past_float32():
    x = np.full((1, 301, 1), 255, np.uint8)
    assert_same(apply("ConvInteger", x, x), np.array([[[301 * 255 * 255]]], np.int32))


def test_conv_integer_has_a_zero_point_for_each_filter():
    x, w = np.array([[[3]]], np.int8), np.array([[[5]], [[5]]], np.int8)
    y = apply("ConvInteger", x, w, None, np.array([1, -128], np.int8))
    assert_same(y, np.array([[[12], [399]]], np.int32))


def test_deform_conv_with_whole_offsets_is_conv_on_a_moved_input():
    x, w = noise(1, 2, 4, 4, 4), noise(3, 2, 2, 1, 2)
    offset = np.zeros((1, 4, 3, 3, 4, 3), np.float32)
    offset[:, :, 1] = 1
    expected = apply("Conv", x[:, :, :, 1:], w, pads=(0, 0, 0, 0, 1, 0))
    assert_same(apply("DeformConv", x, w, offset.reshape(1, 12, 3, 4, 3)), expected)


@pytest.mark.parametrize("cut", [0, 1, 6])
def test_a_causal_convolution_may_be_cut_anywhere(cut):
    x, w, b = noise(2, 3, 7), noise(3, 1, 3), noise(3)
    options = {"dilation": 2, "activation": "silu", "outputs": 2}
    whole, last = apply("CausalConvWithState", x, w, b, **options)
    head, state = apply("CausalConvWithState", x[..., :cut], w, b, **options)
    tail, state = apply("CausalConvWithState", x[..., cut:], w, b, state, **options)
    assert_same(np.concatenate([head, tail], axis=2), whole)
    assert_same(state, last)
    z = w[:, 0, 0] * x[..., 2] + w[:, 0, 1] * x[..., 4] + w[:, 0, 2] * x[..., 6] + b
    np.testing.assert_allclose(whole[..., 6], z / (1 + np.exp(-z)), rtol=1e-5)


def test_col2im_is_the_formula_in_three_dimensions():
    columns, expected = noise(2, 2, 2, 1, 2, 2, 2, 3), np.zeros((2, 2, 5, 2, 4))
    for n, c, p, q, r, i, j, k in np.ndindex(columns.shape):
        expected[n, c, 2 * i + 2 * p, j + q, k + r] += columns[n, c, p, q, r, i, j, k]
    geometry = {"strides": (2, 1, 1), "dilations": (2, 1, 1), "pads": (0, 0, 1, 0, 0, 0)}
    y = apply("Col2Im", columns.reshape(2, 8, 12), [5, 2, 3], [2, 1, 2], **geometry)
    assert_same(y, expected[..., 1:].astype(np.float32))


def test_col2im_adds_integers_at_full_width():
    assert_same(apply("Col2Im", [[[1, 2**60], [1, 0]]], [1, 3], [1, 2]), [[[[1, 2**60 + 1, 0]]]])
