import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import refgraph
from refgraph.ir import dims
from refgraph.onnx import from_proto
from refgraph.oracle import judge
from tests import support
from tests.operators.spatial import Case, floats, noise, one_of, some, tensor
from tests.support import apply, assert_same

TRANSFORM = "coordinate_transformation_mode"
TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "half_pixel_symmetric",
)
ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


@st.composite
def resizes(draw):
    mode = one_of(draw, "nearest", "linear", "cubic")
    dtype = floats(draw) if mode == "cubic" else one_of(draw, floats(draw), np.float32, np.uint8)
    x = np.abs(tensor(draw, 1, 2, draw(st.integers(1, 9)), one_of(draw, 1, 4, 7, 10, 300)))
    attributes = {"mode": mode, TRANSFORM: one_of(draw, *TRANSFORMS, "tf_crop_and_resize")}
    if mode == "nearest":
        attributes["nearest_mode"] = one_of(draw, *ROUNDINGS)
    else:
        attributes["antialias"] = draw(st.integers(0, 1))
    if mode == "cubic":
        attributes["cubic_coeff_a"] = one_of(draw, -0.75, -0.5)
        attributes["exclude_outside"] = draw(st.integers(0, 1))
    roi, scales, sizes = None, None, [1, 2, *some(draw, 2, 1, 21)]
    if attributes[TRANSFORM] == "tf_crop_and_resize":
        roi = [0, 0, one_of(draw, 0.0, 0.3), -0.2, 1, 1, 0.9, one_of(draw, 1, 1.25)]
        attributes["extrapolation_value"] = 7.0
        # onnxruntime does not crop an axis that keeps its size.
        assume(np.not_equal(sizes, x.shape)[2:].all())
    elif draw(st.booleans()):
        factors = (one_of(draw, 0.5, 0.6, 0.7, 1.0, 1.5, 2.0, 2.3, 3.0) for _ in range(2))
        scales, sizes = [1, 1, *factors], None
    return Case("Resize", [np.minimum(x, 255).astype(dtype), roi, scales, sizes], attributes)


@st.composite
def old_resizes(draw):
    x, mode = tensor(draw, 1, 2, *some(draw, 2, 2, 9)), one_of(draw, "nearest", "linear")
    opset = one_of(draw, 7, 9, 10, 11)
    factors = (1.0, 1.5, 2.0, 3.0) + ((0.6, 0.75) if opset >= 10 else ())
    scales = (1.0, 1.0, one_of(draw, *factors), one_of(draw, *factors))
    attributes = {"mode": mode, "opset": opset}
    if opset == 7:
        return Case("Upsample", [x], attributes | {"scales": scales})
    if opset == 11:
        attributes[TRANSFORM] = one_of(draw, "tf_half_pixel_for_nn", "half_pixel")
        return Case("Resize", [x, noise(0), scales], attributes)
    return Case("Upsample" if opset == 9 else "Resize", [x, scales], attributes)


CASES = [resizes, old_resizes]


@pytest.mark.parametrize("cases", CASES)
@settings(max_examples=60)
@given(data=st.data())
def test_onnxruntime_conforms_and_the_type_is_sound(cases, data):
    case = data.draw(cases())
    case.assert_onnxruntime_conforms()
    case.assert_vague_types_are_accepted()


def test_a_size_is_computed_in_float32():
    assert apply("Resize", noise(10), None, [0.7]).shape == (7,)


def test_sizes_stay_symbolic_where_no_rounding_decides():
    a, b, c, _ = map(dims.symbol, "abcd")
    case = Case("Resize", [noise(1, 2, 3, 4), None, [1, 2, 0.5, 0.7]])
    assert case.symbolic_shape() == (a, 2 * b, c // 2, dims.UNKNOWN)
    case = Case("Resize", [noise(1, 2, 3), None, None, [9]], {"axes": (-2,)})
    assert case.symbolic_shape() == (a, 9, c)


def test_a_tie_is_open_only_where_float32_can_miss_it():
    attributes = {TRANSFORM: "asymmetric", "nearest_mode": "floor"}
    thirds = Case("Resize", [[1.0, 2.0], None, [3.0]], attributes)
    assert_same(thirds.result(), [1.0, 1.0, 1.0, 2.0, 2.0, 2.0])
    assert thirds.allows([1, 1, 1, 1, 2, 2])
    assert not thirds.allows([1, 1, 2, 2, 2, 2])
    assert not Case("Resize", [[1.0, 2.0], None, [2.0]], attributes).allows([1, 1, 1, 2])


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_another_transformation_is_a_violation(mode):
    inputs = [noise(200), None, None, [333]]
    wrong = apply("Resize", *inputs, mode=mode, **{TRANSFORM: "align_corners"})
    assert not Case("Resize", inputs, {"mode": mode}).allows(wrong)


def test_linear_reproduces_a_plane_and_cubic_a_parabola():
    options = {TRANSFORM: "align_corners"}
    plane = np.add.outer(np.arange(3.0), 10 * np.arange(4.0))
    expected = np.add.outer(np.linspace(0, 2, 7), np.linspace(0, 30, 5))
    np.testing.assert_allclose(
        apply("Resize", plane, None, None, [7, 5], mode="linear", **options), expected
    )
    y = apply(
        "Resize", np.arange(6.0) ** 2, None, None, [16], mode="cubic", cubic_coeff_a=-0.5, **options
    )
    np.testing.assert_allclose(y[3:-3], np.linspace(0, 5, 16)[3:-3] ** 2)


def test_antialias_widens_the_filter():
    y = apply("Resize", [0.0, 0.0, 8.0, 0.0, 0.0, 0.0], None, [0.5], mode="linear", antialias=1)
    assert_same(y, [1.0, 3.0, 0.0])


def test_an_axis_that_keeps_its_size_is_still_cropped():
    options = {TRANSFORM: "tf_crop_and_resize", "mode": "linear", "extrapolation_value": 9.0}
    assert_same(
        apply("Resize", [0.0, 2.0, 4.0], [-0.5, 0.25], None, [3], **options), [9.0, 9.0, 1.0]
    )


def test_a_region_scales_the_size_too():
    # onnxruntime leaves the region out of the size, though ONNX's formula has it.
    y = apply(
        "Resize",
        np.arange(5.0),
        [0.0, 0.5],
        [2.0],
        mode="linear",
        **{TRANSFORM: "tf_crop_and_resize"},
    )
    assert_same(y, np.array([0.0, 0.5, 1.0, 1.5, 2.0]))


@pytest.mark.parametrize(
    "values", [["a", "b"], [True, False], [2**62 + 1, -1], [-0.0, np.nan], [1j, 2]]
)
def test_nearest_only_moves_elements(values):
    assert_same(apply("Resize", values, None, [2.0]), [values[0]] * 2 + [values[1]] * 2)


def test_integers_round_and_saturate():
    x = np.array([0, 0, 255, 255], np.uint8)
    y = apply("Resize", x, None, None, [7], mode="cubic", **{TRANSFORM: "align_corners"})
    assert_same(y, np.array([0, 0, 0, 128, 255, 255, 255], np.uint8))


def test_an_infinity_of_weight_zero_takes_no_part():
    case = Case(
        "Resize", [[1.0, np.inf], None, None, [3]], {"mode": "linear", TRANSFORM: "align_corners"}
    )
    assert_same(case.result(), [1.0, np.inf, np.inf])
    assert case.allows([np.nan, np.inf, np.inf])


def test_empty_results():
    assert apply("Resize", noise(0, 2), None, [1.0, 2.0], mode="linear").shape == (0, 4)
    assert apply("Resize", noise(3), None, [0.1], mode="cubic", antialias=1).shape == (0,)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_length_that_rounding_decides_may_be_either(mode):
    model, feeds = support.one_node("Resize", noise(10), None, [0.7], mode=mode)
    (seven,) = refgraph.compile(model).run(feeds)
    verdicts = [judge(from_proto(model), feeds, [seven[:n]]).verdict for n in (7, 6, 5)]
    assert verdicts[:2] == ["conforms", "conforms"]
    assert verdicts[2] != "conforms"
