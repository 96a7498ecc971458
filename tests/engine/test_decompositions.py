"""Primitives without a kernel whose usual cases stay off the reference, and give its result."""

import itertools

import numpy as np
import pytest

from tests.engine.support import check_canonical, judged, kernels_of, node_with_constants, normal

X = normal((2, 3, 5, 7))
KNOWN = {"constant": range(1, 4)}


def test_dropout_outside_training():
    check_canonical("Dropout", X, outputs=2)
    check_canonical("Dropout", normal((70, 70)), np.float32(0.5), False, constant=[2], outputs=2)
    for constant in [[], [2]]:
        check_canonical("Dropout", X, np.float32(0.5), True, constant=constant, on_kernels=False)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_pad(mode):
    check_canonical("Pad", X, [0, 0, 1, 2, 0, 1, -2, 6], mode=mode, **KNOWN)
    check_canonical("Pad", X, [1, -1, 2, 0], None, [-1, 1], mode=mode, **KNOWN)


@pytest.mark.parametrize("opset", [13, 19])
def test_nearest_resize(opset):
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    for transform, rounding in itertools.product(transforms, ["floor", "round_prefer_ceil"]):
        options = {"coordinate_transformation_mode": transform, "nearest_mode": rounding, **KNOWN}
        check_canonical("Resize", X, None, np.float32([1, 1, 2, 0.6]), opset=opset, **options)
        check_canonical("Resize", X, None, None, [2, 1, 5, 16], opset=opset, **options)


def test_resize_of_some_axes_and_at_old_versions():
    check_canonical("Resize", X, None, None, [9, 2], axes=[-1, 1], **KNOWN)
    check_canonical("Upsample", X, np.float32([1, 1, 2, 3]), opset=9, **KNOWN)
    shifted = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "opset": 11}
    check_canonical("Resize", X, np.float32([]), np.float32([1, 1, 2, 0.5]), **shifted, **KNOWN)


@pytest.mark.parametrize(
    "options",
    [{"mode": mode, "keep_aspect_ratio_policy": "not_larger"} for mode in ("nearest", "linear")],
)
def test_other_resizing_is_left_to_the_reference(options):
    inputs = X, None, None, [9, 9]
    model, feeds = node_with_constants("Resize", inputs, [3], {"axes": [2, 3], **options})
    assert kernels_of(judged(model, feeds)) == [("reference", "Resize")]


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(upper):
    check_canonical("Trilu", X > 0, upper=upper)
    for k in [-(2**63), -5, -1, 2, 7, 2**63 - 1]:
        check_canonical("Trilu", X, k, upper=upper, **KNOWN)
