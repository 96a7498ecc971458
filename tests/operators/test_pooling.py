import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.operators.spatial import Case, floats, noise, one_of, some, tensor, window
from tests.support import apply, assert_same


@st.composite
def pools(draw):
    sizes, attributes = window(draw, draw(st.integers(1, 3)))
    op = one_of(draw, "MaxPool", "AveragePool", "LpPool")
    attributes["opset"] = one_of(draw, 22, 19, 8)
    if attributes["opset"] == 8:
        del attributes["dilations"]
    else:
        attributes["ceil_mode"] = draw(st.integers(0, 1))
    # onnxruntime departs from ONNX's formulas for `auto_pad` in three ways, which are pinned below.
    if "auto_pad" in attributes:
        attributes.pop("ceil_mode", None)
    if "SAME" in attributes.get("auto_pad", ""):
        attributes.pop("dilations", None)
        assume(np.less_equal(attributes["strides"], attributes["kernel_shape"]).all())
    if op == "MaxPool" and draw(st.booleans()):
        attributes |= {"outputs": 2, "storage_order": draw(st.integers(0, 1))}
    if op == "AveragePool":
        attributes["count_include_pad"] = draw(st.integers(0, 1))
    if op == "LpPool":
        attributes["p"] = draw(st.integers(1, 3))
    return Case(op, [tensor(draw, 2, 2, *sizes, dtype=floats(draw))], attributes)


@st.composite
def global_pools(draw):
    op = one_of(draw, "GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")
    x = tensor(draw, 2, 3, *some(draw, draw(st.integers(1, 3)), 1, 20), dtype=floats(draw))
    return Case(op, [x], {"opset": 21} | ({"p": draw(st.integers(1, 4))} if "Lp" in op else {}))


CASES = [pools, global_pools]


@pytest.mark.parametrize("cases", CASES)
@settings(max_examples=50)
@given(data=st.data())
def test_onnxruntime_conforms_and_the_shape_is_inferred(cases, data):
    case = data.draw(cases())
    case.assert_onnxruntime_conforms()
    case.assert_shape_is_inferred()


@pytest.mark.parametrize("dtype", [np.int8, np.float16, ml_dtypes.bfloat16])
def test_padding_never_beats_a_negative_element(dtype):
    y, at = apply(
        "MaxPool", np.array([[[-128, -3]]], dtype), kernel_shape=(2,), pads=(1, 1), outputs=2
    )
    assert_same(y, np.array([[[-128, -3, -3]]], dtype))
    assert_same(at, [[[0, 1, 1]]])


def test_minus_infinity_has_an_index():
    y, at = apply("MaxPool", [[[-np.inf, -np.inf]]], kernel_shape=(2,), pads=(1, 0), outputs=2)
    assert_same(y, [[[-np.inf, -np.inf]]])
    assert_same(at, [[[0, 0]]])


def test_a_nan_wins_but_is_not_held_against_a_backend():
    case = Case("MaxPool", [[[[1.0, np.nan, 2.0]]]], {"kernel_shape": (2,)})
    assert_same(case.result(), [[[np.nan, np.nan]]])
    assert case.judged(np.float32([[[1, 2]]])).undefined


def test_no_window_starts_in_the_padding_at_the_end():
    y = apply("MaxPool", [[[1.0, 2.0]]], kernel_shape=(2,), strides=(2,), pads=(0, 1), ceil_mode=1)
    assert_same(y, [[[2.0]]])


def test_auto_pad_follows_onnxs_formulas():
    x = [[[1.0, 2.0, 3.0]]]
    valid = apply("MaxPool", x, kernel_shape=(2,), strides=(2,), auto_pad="VALID", ceil_mode=1)
    assert_same(valid, [[[2.0]]])
    dilated = apply("MaxPool", x, kernel_shape=(2,), dilations=(2,), auto_pad="SAME_UPPER")
    assert_same(dilated, [[[2.0, 3.0, 2.0]]])
    sparse = Case("MaxPool", [x], {"kernel_shape": (1,), "strides": (3,), "auto_pad": "SAME_UPPER"})
    assert_same(sparse.result(), [[[1.0]]])
    assert sparse.allows([[[2]]]) and not sparse.allows([[[3]]])


def test_an_overhanging_window_has_two_divisors():
    attributes = {"kernel_shape": (3,), "strides": (2,), "pads": (1, 1), "opset": 18}
    attributes |= {"ceil_mode": 1, "count_include_pad": 1}
    case = Case("AveragePool", [[[[3.0, 6.0, 9.0, 12.0]]]], attributes)
    assert_same(case.result(), [[[3.0, 9.0, 6.0]]])
    assert case.allows([[[3, 9, 4]]])
    assert not case.allows([[[4.5, 9, 4]]])


def test_a_window_of_nothing_but_padding_is_undefined():
    case = Case("AveragePool", [[[[1.0]]]], {"kernel_shape": (1,), "pads": (1, 0)})
    assert_same(case.result(), [[[np.nan, 1.0]]])
    assert case.judged(np.float32([[[0, 1]]])).undefined


def test_a_norm_neither_overflows_nor_vanishes():
    x = np.array([[[3e200, 4e200], [3e-200, -4e-200], [np.inf, 1], [0, 0]]])
    for y in (apply("LpPool", x, kernel_shape=(2,)), apply("GlobalLpPool", x)):
        np.testing.assert_allclose(y.ravel(), [5e200, 5e-200, np.inf, 0], rtol=1e-15)


def test_unpooling_puts_each_maximum_back_where_it_was():
    x, attributes = np.abs(noise(2, 3, 5, 7)), {"kernel_shape": (2, 2), "strides": (2, 2)}
    y, at = apply("MaxPool", x, outputs=2, **attributes)
    back = apply("MaxUnpool", y, at, x.shape, **attributes)
    assert np.count_nonzero(back) == y.size
    assert_same(back[back != 0], x[back != 0])
    Case("MaxUnpool", [y, at, x.shape], attributes).assert_onnxruntime_conforms()


@pytest.mark.parametrize(
    ("op", "opset", "is_open"),
    [
        ("MaxPool", 12, True),
        ("MaxPool", 22, False),
        ("AveragePool", 19, True),
        ("AveragePool", 22, False),
        ("LpPool", 22, True),
    ],
)
def test_a_late_window_may_stay_where_onnx_does_not_drop_it(op, opset, is_open):
    attributes = {"kernel_shape": (1,), "strides": (2,), "ceil_mode": 1, "opset": opset}
    case = Case(op, [[[[1.0, 2.0, 3.0, 4.0]]]], attributes)
    assert_same(case.result(), [[[1.0, 3.0]]])
    # The late window is empty: its norm is 0, and its maximum and its mean are undefined.
    due = ("conforms" if op == "LpPool" else "inconclusive") if is_open else "violation"
    assert case.judged(np.float32([[[1, 3, 0]]])).verdict == due
    assert case.judged(np.float32([[[1, 4]]])).verdict != "conforms"


@pytest.mark.parametrize(
    ("op", "window"), [("LpPool", {"kernel_shape": (2,)}), ("GlobalLpPool", {})]
)
def test_a_backends_sum_of_powers_may_leave_the_range(op, window):
    case = Case(op, [[[[3e20, 4e20], [3e-30, 4e-30], [3.0, 4.0]]]], window)
    assert case.allows([[[np.inf], [0], [5]]])
    assert not case.allows([[[np.inf], [0], [np.inf]]])
