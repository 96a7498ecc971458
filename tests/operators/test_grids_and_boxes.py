import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refgraph import LimitError
from tests.operators.spatial import Case, floats, noise, one_of, some, tensor
from tests.support import apply, assert_same


@st.composite
def grid_samples(draw):
    mode, opset = one_of(draw, "linear", "nearest", "cubic"), one_of(draw, 16, 20)
    rank = 2 if mode == "cubic" or opset == 16 else draw(st.integers(2, 3))
    x = tensor(draw, 2, 2, *some(draw, rank - 1, 1, 6), one_of(draw, 2, 5, 200), dtype=floats(draw))
    grid = noise(2, *some(draw, rank, 1, 5), rank) * one_of(draw, 0.5, 3)
    attributes = {
        "mode": "bi" + mode if opset == 16 and mode != "nearest" else mode,
        "opset": opset,
    }
    attributes["padding_mode"] = one_of(draw, "zeros", "border", "reflection")
    attributes["align_corners"] = draw(st.integers(0, 1))
    grid = one_of(draw, grid, np.round(grid * 4) / 4, np.round(grid, 1))
    return Case("GridSample", [x, grid.astype(x.dtype)], attributes)


@st.composite
def affine_grids(draw):
    rank = draw(st.integers(2, 3))
    inputs = [tensor(draw, 2, rank, rank + 1), [2, 3, *some(draw, rank, 1, 30)]]
    return Case("AffineGrid", inputs, {"align_corners": draw(st.integers(0, 1))})


def corners(draw, count):
    start = noise(count, 2, seed=draw(st.integers(0, 99))) * 3 + 3
    boxes = np.hstack([start, start + np.abs(noise(count, 2)) * 6])
    return one_of(draw, boxes, np.round(boxes), np.round(boxes, 1))


@st.composite
def aligned_regions(draw):
    attributes = dict(zip(("output_height", "output_width"), some(draw, 2, 1, 5), strict=True))
    attributes |= {"mode": one_of(draw, "avg", "max"), "sampling_ratio": draw(st.integers(0, 3))}
    attributes |= {"spatial_scale": one_of(draw, 1.0, 0.5, 0.3), "opset": one_of(draw, 10, 16)}
    if attributes["opset"] == 16:
        attributes["coordinate_transformation_mode"] = one_of(
            draw, "half_pixel", "output_half_pixel"
        )
    return Case("RoiAlign", [tensor(draw, 2, 2, 7, 9), corners(draw, 3), [1, 0, 1]], attributes)


@st.composite
def pooled_regions(draw):
    rois = np.hstack([np.float32([[1], [0], [1]]), corners(draw, 3)])
    attributes = {"pooled_shape": some(draw, 2, 1, 7), "spatial_scale": one_of(draw, 1.0, 0.5, 1.7)}
    return Case("MaxRoiPool", [tensor(draw, 2, 2, 17, 19), rois], attributes | {"opset": 21})


@st.composite
def suppressions(draw):
    boxes, scores = corners(draw, 24).reshape(2, 12, 4), noise(2, 2, 12)
    limits = [draw(st.integers(0, 9)), one_of(draw, 0.0, 0.25, 0.5, 1.0), one_of(draw, None, 0.05)]
    centred = draw(st.integers(0, 1))
    inputs = [np.abs(boxes), one_of(draw, scores, np.round(scores)), *limits]
    return Case("NonMaxSuppression", inputs, {"center_point_box": centred})


CASES = [grid_samples, affine_grids, aligned_regions, pooled_regions, suppressions]


@pytest.mark.parametrize("cases", CASES)
@settings(max_examples=25)
@given(data=st.data())
def test_onnxruntime_conforms_and_the_shape_is_inferred(cases, data):
    case = data.draw(cases())
    case.assert_onnxruntime_conforms()
    if cases is suppressions:
        case.assert_vague_types_are_accepted()
    else:
        case.assert_shape_is_inferred()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_the_identity_grid_gives_the_image_back(mode, align_corners):
    x = noise(1, 2, 3, 4, 5, dtype=float)
    grid = apply("AffineGrid", np.eye(3, 4)[None], x.shape, align_corners=align_corners)
    y = apply("GridSample", x, grid, mode=mode, align_corners=align_corners)
    np.testing.assert_allclose(y, x, atol=1e-12)


@pytest.mark.parametrize(
    ("padding_mode", "expected"), [("zeros", 0), ("border", 0), ("reflection", 3)]
)
def test_a_point_far_outside(padding_mode, expected):
    x = np.arange(5, dtype=np.float32)[None, None]
    y = apply("GridSample", x, [[[-3.5]]], padding_mode=padding_mode, align_corners=1)
    assert y.item() == expected


def test_nearest_breaks_an_exact_tie_to_the_even_index():
    case = Case("GridSample", [[[[1.0, 2.0, 3.0, 4.0]]], [[[-0.5], [0.0]]]], {"mode": "nearest"})
    assert_same(case.result(), [[[1.0, 3.0]]])
    assert not case.allows([[[2, 3]]])


def test_grid_sample_of_strings_and_integers():
    grid = [[[0.25], [5.0]]]
    assert_same(apply("GridSample", [[["a", "b"]]], grid, mode="nearest"), [[["b", ""]]])
    assert_same(apply("GridSample", [[[0, -5]]], grid), [[[-3, 0]]])


def test_a_nan_coordinate_is_undefined():
    assert Case("GridSample", [[[[1.0]]], [[[np.nan]]]]).judged(np.float32([[[0]]])).undefined


def test_the_max_of_a_region_may_be_of_interpolated_values():
    case = Case(
        "RoiAlign",
        [np.ones((1, 1, 2, 2), np.float32), [[0.5, 0.5, 1.5, 1.5]], [0]],
        {"mode": "max"},
    )
    assert case.result().item() == 0.25
    assert case.allows([[[[1]]]])


def test_a_vast_region_meets_a_limit():
    with pytest.raises(LimitError, match="samples"):
        apply("RoiAlign", noise(1, 1, 2, 2), [[0.0, 0.0, 1e30, 1e30]], [0])


def test_no_regions_and_no_boxes():
    assert apply("RoiAlign", noise(1, 3, 2, 2), noise(0, 4), np.zeros(0, int)).shape == (0, 3, 1, 1)
    assert apply("MaxRoiPool", noise(1, 3, 2, 2), noise(0, 5), pooled_shape=(1, 2)).shape == (
        0,
        3,
        1,
        2,
    )
    assert apply("NonMaxSuppression", noise(1, 0, 4), noise(1, 2, 0), 2**63 - 1).shape == (0, 3)


def test_an_overlap_at_the_threshold_stays():
    case = Case("NonMaxSuppression", [[[[0.0, 0, 1, 2], [0, 0, 1, 1]]], [[[2.0, 1.0]]], 2, 0.5])
    assert_same(case.result(), [[0, 0, 0], [0, 0, 1]])
    assert not case.allows([[0, 0, 0]], np.int64)


def test_a_score_at_the_threshold_may_stay_or_go():
    case = Case("NonMaxSuppression", [[[[0.0, 0, 1, 1]]], [[[0.5]]], 1, 0.5, 0.5])
    assert_same(case.result(), [[0, 0, 0]])
    assert case.allows(np.zeros((0, 3)), np.int64)


def test_a_box_of_negative_size_leaves_the_selection_undefined():
    inputs = [[[[0.0, 0, -2, 2], [0, 0, 2, 2]]], [[[0.9, 0.8]]], [5], [0.5]]
    case = Case("NonMaxSuppression", inputs, {"center_point_box": 1})
    assert_same(case.result(), [[0, 0, 0]])
    assert case.judged(np.array([[0, 0, 0], [0, 0, 1]])).undefined
