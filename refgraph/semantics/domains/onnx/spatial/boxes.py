"""Operators on boxes in an image: pooling inside them, and choosing among them.

Takes:
    x [N, C, H, W]: The images.
    spatial_scale: The factor that turns a region's coordinates into those of `x`.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from refgraph.errors import LimitError
from refgraph.ir import dims
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import FLOAT32, Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import EXACT, Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import interpolation
from refgraph.semantics.domains.onnx.sums.extremes import UNORDERED
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Boxes")

REGIONS = Rule("`x` is [N, C, H, W], and each region has four coordinates and an image's index.")
IMAGE_INDEX = Rule("The index of an image is in [0, N - 1].")
FINITE = Rule("`spatial_scale` and the coordinates of the regions are finite.")
BINS = Rule("There are two numbers of bins, both positive, and `sampling_ratio` is not negative.")
KNOWN_MODES = Rule("`mode` and `coordinate_transformation_mode` are ones that ONNX names.")
CANDIDATES = Rule("`boxes` is [N, B, 4] and `scores` is [N, classes, B].")
BOX_FORMAT = Rule("`center_point_box` is 0 or 1.")
OVERLAP_RANGE = Rule("`iou_threshold` is in [0, 1].")

MAX_OF_TERMS = Unspecified(
    "In RoiAlign's max mode, a sample's value is canonically the largest of its four weighted"
    " neighbours, as in ONNX's example. It may be their sum, which is the interpolated value.",
    answers=("the largest weighted neighbour", "the interpolated value"),
)
AT_THRESHOLD = Unspecified(
    "A box whose score equals `score_threshold` canonically stays. It may go.",
    answers=("the box stays", "the box goes"),
)
TIED_SCORES = Unspecified(
    "Boxes with equal scores are canonically taken from the lowest index up. They may be taken from"
    " the highest down.",
    answers=("the lowest index first", "the highest index first"),
)
ROW_ORDER = Unspecified(
    "ONNX gives no order for the selected rows. Canonically they go by image, then by class, then"
    " from the best score down. They may come in any other, such as by score alone.",
    answers=(
        "by image, class and score",
        "in another order, such as by score",
        "by image and score",
    ),
)
UNRANKED = Unspecified(
    "The selection is undefined if a score is NaN, a coordinate is not finite, or a box's size is"
    " negative. Canonically such a score is dropped, such a coordinate makes its box overlap"
    " nothing, and the sign of a size is ignored.",
    undefined=True,
)

_MAX_SAMPLES = 2**27
_REGION_RULES = (REGIONS, IMAGE_INDEX, FINITE, BINS)


def _pooled_regions(
    x: Tensor, rois: Tensor, width: int, images: Array | None, bins: Ints, scale: float
) -> tuple[Dim, ...]:
    batch, channels, _, _ = shapes.with_rank(REGIONS, x, 4)
    count, columns = shapes.with_rank(REGIONS, rois, 2)
    REGIONS.require(not dims.differ(columns, width), f"`rois` is {rois}")
    BINS.require(len(bins) == 2 and min(bins) >= 1, f"the numbers of bins are {bins}")
    FINITE.require(math.isfinite(scale), f"`spatial_scale` is {scale}")
    FINITE.require(rois.data is None or np.isfinite(rois.data).all(), "a coordinate is not")
    if images is not None and images.size:
        for index in (int(images.min()), int(images.max())):
            in_range = index >= 0 and not dims.at_least(index, batch)
            IMAGE_INDEX.require(in_range, f"an index is {index} for {x}")
    return (count, channels, *bins)


def _aligned(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "output_half_pixel",
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Shape:
    transform, bins = coordinate_transformation_mode, (output_height, output_width)
    known = mode in ("avg", "max") and transform in ("half_pixel", "output_half_pixel")
    KNOWN_MODES.require(known, f"they are {mode!r} and {transform!r}")
    BINS.require(sampling_ratio >= 0, f"`sampling_ratio` is {sampling_ratio}")
    count, *rest = _pooled_regions(x, rois, 4, batch_indices.data, bins, spatial_scale)
    indices = shapes.with_rank(REGIONS, batch_indices, 1)
    shape = (shapes.merge_dims(REGIONS, "the numbers of regions", count, *indices), *rest)
    interpolation.check_readable(x, shape)
    return shape


def _sample_points(
    roi: Array,
    channels: int,
    choose: Choices,
    *,
    coordinate_transformation_mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    **_: Any,
) -> list[Array]:
    """The rows and the columns of one region's samples. They broadcast to
    [1, output_height, output_width, rows in a bin, columns in a bin]."""
    start, end = roi.reshape(2, 2)[:, ::-1] * spatial_scale
    if coordinate_transformation_mode == "half_pixel":
        start, end = start - 0.5, end - 0.5
    else:
        end = np.maximum(end, start + 1)
    step = (end - start) / (output_height, output_width)
    units = 0 if _exact(np.array([start, end])) else interpolation.TIE_SLACK
    counts = (
        np.full(2, float(sampling_ratio))
        if sampling_ratio
        else choose.rounded(step, FLOAT32, units)
    )
    counts = np.maximum(np.ceil(counts), 0)
    if (
        max(channels, 1) * output_height * output_width * np.maximum(counts, 1).prod()
        > _MAX_SAMPLES
    ):
        raise LimitError(f"the region {roi.tolist()} needs more than {_MAX_SAMPLES:,} samples")
    grid = np.indices((1, output_height, output_width, *map(int, counts)), sparse=True)[1:]
    return [start[i] + (grid[i] + (grid[i + 2] + 0.5) / counts[i]) * step[i] for i in (0, 1)]


def _exact(numbers: Array) -> bool:
    """Whether these are short binary fractions, whose sums float32 does not round."""
    return bool(np.all(numbers * 16 % 1 == 0))


def _pool(image: Array, points: list[Array], mode: str, choose: Choices) -> Array:
    taps = []
    for at, size in zip(points, image.shape[2:], strict=True):
        rough = choose.rounded(at, FLOAT32, 0 if _exact(at) else interpolation.TIE_SLACK)
        indices, weights = interpolation.LINEAR.taps(np.clip(at, 0, size - 1))
        taps.append((indices, np.where((rough < -1) | (rough > size), 0, weights)))
    samples = interpolation.blend(image, taps)[0]
    if not samples.size:
        return np.zeros(samples.shape[:3])
    if mode == "avg":
        return np.asarray(samples.mean(axis=(-2, -1)))
    largest = np.max(list(interpolation.terms(image, taps)), axis=(0, 1, -2, -1))
    return choose.either(MAX_OF_TERMS, np.asarray(largest), samples.max(axis=(-2, -1)))


def _aligned_error(result: Array, x: Array, rois: Array, images: Array, **attributes: Any) -> Array:
    magnitude = np.zeros_like(result)
    for row, roi, image in zip(magnitude, rois, images, strict=True):
        points = _sample_points(roi, x.shape[1], Choices(), **attributes)
        rough = np.abs(roi).sum() * abs(attributes["spatial_scale"])
        errors = interpolation.error(x[image, None], points, 1, np.full((1,) * 5, rough))[0]
        row += errors.max(axis=(-2, -1), initial=0)
    return magnitude


@family.primitive(
    "RoiAlign",
    (16, 22),
    "T, T, int64 -> T",
    types={"T": typesets.FLOATS_22},
    rules=(*_REGION_RULES, KNOWN_MODES, interpolation.READABLE),
    open=(MAX_OF_TERMS, interpolation.ZERO_WEIGHTS),
    infer=_aligned,
    allowance=Allowance(
        "The largest magnitude near the bin, times 4 plus the sizes of the region's coordinates.",
        _aligned_error,
        accumulates=True,
    ),
    upgrade=upgrades.roi_align,
)
def roi_align(
    x: Array,
    rois: Array,
    batch_indices: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    choose: Choices,
) -> Array:
    """Pools regions of images to one size. A region is cut into equal bins, and each bin into
    cells. `x` is interpolated linearly at the centre of each cell, and a bin combines these
    samples. A bin with no samples is 0.

    A sample up to 1 beyond the edge of `x` reads the edge. One that is further out is 0.

    Takes:
        rois [regions, 4]: Each region, as (left, top, right, bottom).
        batch_indices [regions]: The image that each region is in.
        coordinate_transformation_mode: half_pixel takes 0.5 off the scaled coordinates.
            output_half_pixel does not, but makes a region at least 1 wide and high.
        mode: How a bin combines its samples: avg or max.
        output_height: The number of rows of bins.
        output_width: The number of columns of bins.
        sampling_ratio: The number of cells along each side of a bin. 0 stands for the length of
            that side, rounded up.
    Gives:
        [regions, C, output_height, output_width]

    >>> op.RoiAlign([[[[0.0, 2.0, 4.0, 6.0]]]], [[0.0, 0.0, 4.0, 1.0]], [0], output_width=2)
    float32[1, 1, 1, 2] [[[[1.0, 5.0]]]]
    """
    y = np.empty((len(rois), x.shape[1], output_height, output_width))
    for row, roi, image in zip(y, rois, batch_indices, strict=True):
        points = _sample_points(
            *(roi, x.shape[1], choose),
            coordinate_transformation_mode=coordinate_transformation_mode,
            output_height=output_height,
            output_width=output_width,
            sampling_ratio=sampling_ratio,
            spatial_scale=spatial_scale,
        )
        row[...] = _pool(x[image, None], points, mode, choose)
    finite = np.take(np.isfinite(x).all(axis=(2, 3), keepdims=True), batch_indices, 0)
    return choose.either(interpolation.ZERO_WEIGHTS, y, np.where(finite, y, np.nan))


@family.composite(
    "RoiAlign",
    (10,),
    "T, T, int64 -> T",
    rules=(*_REGION_RULES, KNOWN_MODES, interpolation.READABLE),
    infer=_aligned,
)
def roi_align_10(
    op: Ops,
    x: Term,
    rois: Term,
    batch_indices: Term,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Any:
    """The transformation is always output_half_pixel.

    >>> op.RoiAlign([[[[0.0, 2.0, 4.0, 6.0]]]], [[0.0, 0.0, 2.0, 1.0]], [0])
    float32[1, 1, 1, 1] [[[[2.0]]]]
    """
    return op.RoiAlign(
        *(x, rois, batch_indices),
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _max_pooled(x: Tensor, rois: Tensor, *, pooled_shape: Ints, spatial_scale: float) -> Shape:
    images = rois.data[:, :1] if rois.data is not None and rois.rank == 2 else None
    return _pooled_regions(x, rois, 5, images, pooled_shape, spatial_scale)


def _bins(first: float, last: float, count: int, size: int, choose: Choices) -> list[slice]:
    """The elements of each bin along one axis. Neighbours share one that their border cuts."""
    length = max(last - first + 1, 1)
    units = 0 if _exact(np.array(length / count)) else 2
    borders = choose.rounded(np.arange(count + 1) * length / count, FLOAT32, units)
    starts, stops = np.clip([np.floor(borders) + first, np.ceil(borders) + first], 0, size)
    return [slice(int(a), int(b)) for a, b in zip(starts[:-1], stops[1:], strict=True)]


@family.primitive(
    "MaxRoiPool",
    (1, 22),
    "T, T -> T",
    types={"T": typesets.FLOATS_22},
    rules=_REGION_RULES,
    open=(UNORDERED,),
    infer=_max_pooled,
    allowance=EXACT,
)
def max_roi_pool(
    x: Array, rois: Array, *, pooled_shape: Ints, spatial_scale: float = 1.0, choose: Choices
) -> Array:
    """Pools regions of images to one size. A region is cut into equal bins. A bin gives the largest
    element that it touches, or 0 if it touches none.

    The scaled coordinates are rounded, with halves away from zero. A region includes both of its
    ends, and has at least one element.

    Takes:
        rois [regions, 5]: Each region, as (image, left, top, right, bottom).
        pooled_shape: The numbers of rows and of columns of bins.
    Gives:
        [regions, C, *pooled_shape]

    >>> op.MaxRoiPool([[[[1.0, 5.0, 2.0, 9.0]]]], [[0.0, 0, 0, 2, 0]], pooled_shape=[1, 2])
    float32[1, 1, 1, 2] [[[[5.0, 5.0]]]]
    """
    scaled = choose.rounded(rois[:, 1:] * spatial_scale, FLOAT32).clip(-(2.0**62), 2.0**62)
    corners = np.trunc(scaled + np.copysign(0.5, scaled))
    y = np.zeros((len(rois), x.shape[1], *pooled_shape))
    for region, (left, top, right, bottom) in enumerate(corners):
        rows = _bins(top, bottom, pooled_shape[0], x.shape[2], choose)
        columns = _bins(left, right, pooled_shape[1], x.shape[3], choose)
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
            if (elements := x[int(rois[region, 0]), :, row, column]).size:
                y[region, :, i, j] = elements.max(axis=(1, 2))
    return choose.undefined(UNORDERED, y, where=np.isnan(y))


def _selected(
    boxes: Tensor, scores: Tensor, *limits: Tensor | None, center_point_box: int
) -> Shape:
    BOX_FORMAT.require(center_point_box in (0, 1), f"it is {center_point_box}")
    batch, _, count = shapes.with_rank(CANDIDATES, scores, 3)
    shapes.merge_shapes(CANDIDATES, "the shapes of `boxes`", boxes.shape, (batch, count, 4))
    values = [UNKNOWN if limit is None else shapes.single(limit) for limit in limits]
    if len(values) > 1 and isinstance(values[1], float):
        OVERLAP_RANGE.require(0 <= values[1] <= 1, f"it is {values[1]:g}")
    return (UNKNOWN, 3)


def _survivors(
    low: Array, high: Array, ranked: Array, threshold: float, choose: Choices
) -> Iterator[int]:
    """Each box, best first, that overlaps no earlier survivor by more than the threshold."""
    areas = (high - low).prod(axis=-1)
    units = 0 if _exact(np.array([low, high])) else 16
    while ranked.size:
        best, ranked = ranked[0], ranked[1:]
        yield int(best)
        sides = np.minimum(high[ranked], high[best]) - np.maximum(low[ranked], low[best])
        shared = np.maximum(sides, 0).prod(axis=-1)
        overlap = choose.rounded(shared / (areas[ranked] + areas[best] - shared), FLOAT32, units)
        ranked = ranked[~(np.minimum(overlap, 1) > threshold)]


def _ranked(scores: Array, threshold: Array | None, choose: Choices) -> Array:
    """The boxes that score enough, best first."""
    enough = ~np.isnan(scores)
    if threshold is not None:
        enough = choose.either(AT_THRESHOLD, scores >= threshold.item(), scores > threshold.item())
    kept = np.flatnonzero(enough)
    orders = [tuple(kept[np.lexsort((way * kept, -scores[kept]))]) for way in (1, -1)]
    return np.array(choose.either(TIED_SCORES, *orders), np.intp)


@family.primitive(
    "NonMaxSuppression",
    (10, 11),
    "float32, float32, int64, float32, float32 -> int64",
    rules=(CANDIDATES, BOX_FORMAT, shapes.SINGLE, OVERLAP_RANGE),
    open=(AT_THRESHOLD, TIED_SCORES, ROW_ORDER, UNRANKED),
    infer=_selected,
    allowance=EXACT,
    sized_by_values=True,
)
def non_max_suppression(
    boxes: Array,
    scores: Array,
    max_output_boxes_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
    choose: Choices,
) -> Array:
    """Selects boxes that score well and overlap little, for each image and class in turn. It takes
    the best box, drops each box that overlaps it too much, and repeats with the rest. Overlap is
    the area of the intersection divided by that of the union.

    Takes:
        boxes [N, B, 4]: The B boxes of each image.
        scores [N, classes, B]: Each box's score for each class.
        max_output_boxes_per_class: The most boxes to take for one image and class. By default 0.
        iou_threshold: The most overlap that a box survives. By default 0.
        score_threshold: The least score that a box needs. By default there is none.
        center_point_box: If 0, a box is two opposite corners. If 1, it is its centre and its size.
    Gives:
        [selected, 3]: A row (image, class, box) for each box that is taken.
    Where:
        selected: The number of boxes taken.

    >>> boxes = [[[0.0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]]
    >>> op.NonMaxSuppression(boxes, [[[0.8, 0.9, 0.1]]], 3, 0.5)
    int64[2, 3] [[0, 0, 1], [0, 0, 2]]
    """
    most = 0 if max_output_boxes_per_class is None else max_output_boxes_per_class.item()
    most = min(max(most, 0), boxes.shape[1])
    threshold = 0 if iou_threshold is None else iou_threshold.item()
    a, b = boxes[..., :2], boxes[..., 2:]
    is_inverted = center_point_box and (b < 0).any()
    if center_point_box:
        a, b = a - b / 2, a + b / 2
    low, high = np.minimum(a, b), np.maximum(a, b)
    rows = []
    for image, kind in np.ndindex(scores.shape[:2]) if scores.size else ():
        ranked = _ranked(scores[image, kind], score_threshold, choose)
        survivors = _survivors(low[image], high[image], ranked, threshold, choose)
        rows += [(image, kind, box) for box in itertools.islice(survivors, most)]
    by_score = tuple(sorted(rows, key=lambda row: -scores[row]))
    by_image = tuple(sorted(by_score, key=lambda row: row[0]))
    ordered = choose.either(ROW_ORDER, tuple(rows), by_score, by_image)
    unranked = is_inverted or np.isnan(scores).any() or not np.isfinite(boxes).all()
    return choose.undefined(UNRANKED, np.array(ordered, np.int64).reshape(-1, 3), bool(unranked))
