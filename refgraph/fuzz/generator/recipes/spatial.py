"""Recipes for the operators that resample images, work on boxes, and transform signals."""

from typing import Any

import numpy as np

from refgraph.data.elements import MODERATE, Interval
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.enumerations import values_of
from refgraph.fuzz.generator.recipes.windows import image
from refgraph.fuzz.generator.scope import Variable
from refgraph.ir import dtypes

_CROP = "tf_crop_and_resize"

_MODE_FOR = {"antialias": "linear", "nearest_mode": "nearest"}
_MODE_FOR |= dict.fromkeys(["cubic_coeff_a", "exclude_outside"], "cubic")


def _mode(s: Context, x: Variable, *modes: str) -> str:
    """Only floats are interpolated: ONNX does not say how an integer result is rounded."""
    return s.choice(["nearest", *modes]) if dtypes.is_float(x.dtype) else "nearest"


def _upsample(s: Context) -> None:
    x = image(s, (4,))
    scales = [1, 1, *(s.choice([2, 1.5, 3, 1.25, 1]) for _ in range(2))]
    s.emit(x, scales=scales, mode=_mode(s, x, "linear", "linear"))


def _resize(s: Context) -> None:
    if s.opset < 11:
        return _upsample(s)
    x = image(s, (4, 4, 4, 3))
    mode = _mode(s, x, "nearest", "linear", "linear", "cubic")
    mode = _MODE_FOR.get(s.detail, mode) if dtypes.is_float(x.dtype) else mode
    transform = s.choice(values_of("Resize", "coordinate_transformation_mode", s.opset))
    mode = "nearest" if transform == "tf_half_pixel_for_nn" else mode
    transform = _CROP if s.detail in ("roi", "extrapolation_value") else transform
    spatial = list(range(2, x.rank))
    listed = s.has("axes") and s.wants("axes keep_aspect_ratio_policy", 0.35)
    axes = s.source.shuffled(spatial) if listed else list(range(x.rank))
    given: dict[str, Any] = {}
    may_omit = s.opset >= 13 or "zero_dims" in s.scope.draft.constraints.features
    if s.opset < 13:  # an input that is not used is there all the same, and empty if it may be
        given = {"roi": [] if may_omit else [0.0] * x.rank + [1.0] * x.rank, "scales": []}
    if transform == _CROP:
        ends = ((0.0, [0.25, -0.25, 0.0]), (1.0, [0.75, 1.25, 1.0]))
        given["roi"] = [s.choice(b) if axis in spatial else a for a, b in ends for axis in axes]
    if may_omit and (transform == _CROP or s.wants("keep_aspect_ratio_policy", 0.5)):
        most = 2 if transform == "pytorch_half_pixel" else 9  # it differs only for a size of 1
        given["sizes"] = [
            s.integer(1, s.choice([most, 9])) if axis in spatial else x.shape[axis] for axis in axes
        ]
        policy = s.choice(["stretch", "not_larger", "not_smaller"])
        given["keep_aspect_ratio_policy"] = policy if listed else None
    else:
        factors = [2, 1.5, 0.5, 0.75, 3, 1, 1.25, 2.375]
        given["scales"] = [s.choice(factors) if axis in spatial else 1 for axis in axes]
        given["scales"] = [
            max(f, 1) if x.shape[a] < 2 else f for f, a in zip(given["scales"], axes, strict=True)
        ]
    s.emit(
        x,
        **given,
        mode=mode,
        coordinate_transformation_mode=transform,
        axes=[s.signed(axis, x.rank) for axis in axes] if listed else None,
        antialias=int(mode != "nearest" and s.wants("antialias", 0.3)),
        exclude_outside=int(mode == "cubic" and s.wants("exclude_outside", 0.5)),
    )
    return None


def _grid_sample(s: Context) -> None:
    x = image(s, (4, 4, 5) if s.opset >= 20 else (4,))
    prefix, rank = "" if s.opset >= 20 else "bi", x.rank - 2
    mode = _mode(s, x, f"{prefix}linear", f"{prefix}{'cubic' if rank == 2 else 'linear'}")
    shape = (x.shape[0], *(s.integer(1, 3) for _ in range(rank)), rank)
    s.emit(x, s.operand(s.dtype(1), shape, Interval(-1.4, 1.4)), mode=mode)


def _affine_grid(s: Context) -> None:
    batch, rank = s.integer(1, 2), s.integer(2, 3)
    size = [batch, s.integer(1, 2), *(s.integer(2, 4) for _ in range(rank))]
    s.emit(s.shaped(batch, rank, rank + 1), size=size)


def _regions(s: Context, x: Variable, step: float) -> list[list[float]]:
    """Corners, the lesser first."""
    starts = [[s.integer(0, n - 1) * step for n in x.shape[:1:-1]] for _ in range(s.integer(1, 3))]
    return [[*start, *(at + s.integer(1, 4) * step for at in start)] for start in starts]


def _roi_align(s: Context) -> None:
    x = image(s, (4,))
    scale = s.choice([1.0, 0.5, 2.0])
    regions = _regions(s, x, 0.7 / scale)
    batches = s.within(dtypes.INT64, [len(regions)], 0, x.shape[0] - 1)
    sizes = {name: s.integer(1, 3) for name in ("output_height", "output_width")}
    s.emit(x, rois=regions, batch_indices=batches, spatial_scale=scale, **sizes)


def _max_roi_pool(s: Context) -> None:
    x = image(s, (4,))
    regions = [[s.integer(0, x.shape[0] - 1), *corners] for corners in _regions(s, x, 1)]
    s.emit(x, rois=regions, pooled_shape=[s.integer(1, 2), s.integer(1, 2)])


def _non_max_suppression(s: Context) -> None:
    batch, classes, count = s.integer(1, 2), s.integer(1, 2), s.integer(2, 6)
    s.emit(
        s.operand(dtypes.FLOAT32, (batch, count, 4), Interval(0.5, 3)),
        s.operand(dtypes.FLOAT32, (batch, classes, count), Interval(0, 1)),
        max_output_boxes_per_class=None if s.may_be_empty() else [s.integer(1, 5)],
        iou_threshold=s.maybe([s.choice([0.5, 0.1, 0.25])], 0.8),
        score_threshold=s.maybe([s.choice([0.25, 0.5])]),
    )


def _dft(s: Context) -> None:
    inverse, onesided = s.integer(0, 1), int(s.chance(0.3))
    parts = 1 + inverse if onesided else s.integer(1, 2)
    sizes = [s.choice([4, 3, 2, 5, 8]) for _ in range(s.integer(1, 2))]
    x = s.shaped(s.integer(1, 2), *sizes, parts, interval=MODERATE)
    axis = s.maybe(s.signed(s.integer(1, len(sizes)), x.rank), 0.7)
    length = s.maybe(s.integer(2, 8), 0.4)
    s.emit(x, dft_length=length, axis=axis, inverse=inverse, onesided=onesided)


def _stft(s: Context) -> None:
    onesided, frame = s.integer(0, 1), s.choice([4, 2, 3, 8])
    parts = 1 if onesided else s.integer(1, 2)
    x = s.shaped(s.integer(1, 2), frame + s.integer(0, 8), parts, interval=MODERATE)
    window = s.optional(x, frame, interval=Interval(0, 1))
    length = s.maybe(frame) if window else frame
    s.emit(x, frame_step=s.integer(1, 3), window=window, frame_length=length, onesided=onesided)


def _float_result(s: Context) -> np.dtype[Any]:
    return operands.draw_dtype(s.scope, [x for x in s.result_dtypes() if dtypes.is_float(x)])


def _window(s: Context) -> None:
    s.emit(size=s.integer(3, 12), output_datatype=_float_result(s))


def _mel_weight_matrix(s: Context) -> None:
    s.emit(
        num_mel_bins=s.integer(1, 5),
        dft_length=s.choice([16, 8, 32, 15]),
        sample_rate=s.choice([8192, 16000]),
        lower_edge_hertz=s.choice([0.0, 300.0]),
        upper_edge_hertz=s.choice([3000.0, 3900.0]),
        output_datatype=_float_result(s),
    )


RECIPES: dict[str, Recipe] = {
    "Resize": _resize,
    "Upsample": _upsample,
    "GridSample": _grid_sample,
    "AffineGrid": _affine_grid,
    "RoiAlign": _roi_align,
    "MaxRoiPool": _max_roi_pool,
    "NonMaxSuppression": _non_max_suppression,
    "DFT": _dft,
    "STFT": _stft,
    **each("HannWindow HammingWindow BlackmanWindow", _window),
    "MelWeightMatrix": _mel_weight_matrix,
}
