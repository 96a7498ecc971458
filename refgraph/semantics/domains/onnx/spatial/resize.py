"""Resize, and its older forms. The geometry of one axis is in `resize_geometry.py`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term, literal
from refgraph.semantics.domains.onnx.spatial import interpolation, resize_geometry
from refgraph.semantics.domains.onnx.spatial.resize_geometry import Scaling
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Floats, Ints

family = Family("Resizing")

KNOWN_MODES = Rule("Each mode and policy is one that this version names.")
ENLARGES = Rule("Each scale is finite and at least 1.")

SHRINKING_NEAREST = Unspecified(
    "At opset 10, a coordinate on an axis that shrinks is canonically rounded up to find the"
    " nearest element. It may also be rounded down.",
    answers=("rounded up", "rounded down"),
)

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda coordinate: np.ceil(coordinate - 0.5),
    "round_prefer_ceil": lambda coordinate: np.floor(coordinate + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    resize_geometry.CROP,
)


def _require_one_of(name: str, value: str, known: Any) -> None:
    KNOWN_MODES.require(value in known, f"`{name}` is {value!r}, not one of {', '.join(known)}")


def _resized(*own_transforms: str) -> Callable[..., Shape]:
    """The type rule of a version that has these coordinate transformations besides the usual."""

    def rule(
        x: Tensor,
        *targets: Tensor | None,
        mode: str,
        nearest_mode: str = "floor",
        coordinate_transformation_mode: str = "asymmetric",
        keep_aspect_ratio_policy: str = "stretch",
        axes: Ints | None = None,
        **_: Any,
    ) -> Shape:
        transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
        _require_one_of("mode", mode, ("nearest", "linear", "cubic"))
        _require_one_of("nearest_mode", nearest_mode, _ROUNDINGS)
        _require_one_of("coordinate_transformation_mode", transform, _TRANSFORMS + own_transforms)
        _require_one_of("keep_aspect_ratio_policy", policy, resize_geometry.POLICIES)
        interpolation.check_blendable(x, mode)
        if x.shape is None:
            return _shape_by_targets(*targets, axes=axes, policy=policy)
        plan = resize_geometry.plan(
            x.shape, *targets, axes=axes, transform=transform, policy=policy
        )
        return tuple(plan[i].length if i in plan else size for i, size in enumerate(x.shape))

    return rule


def _shape_by_targets(*targets: Tensor | None, axes: Ints | None, policy: str) -> Shape:
    """What `scales` or `sizes` alone tell, when the input's rank is unknown."""
    lengths = [x.size for x in targets[1:] if x is not None and x.size != 0]
    if axes or len(lengths) != 1 or not isinstance(lengths[0], int):
        return None
    plan = resize_geometry.plan(shapes.unknown(lengths[0]), *targets, policy=policy)
    return tuple(axis.length for axis in plan.values())


def _plan(
    x: Array,
    *targets: Array | None,
    coordinate_transformation_mode: str,
    keep_aspect_ratio_policy: str = "stretch",
    axes: Ints | None = None,
    **_: Any,
) -> dict[int, Scaling]:
    """The axes that change. Those that shrink most come first, which keeps intermediates small."""
    tensors = [None if target is None else Tensor.of(target) for target in targets]
    transform, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    plan = resize_geometry.plan(x.shape, *tensors, axes=axes, transform=transform, policy=policy)
    changed = (item for item in plan.items() if not item[1].is_identity)
    return dict(sorted(changed, key=lambda item: item[1].length / max(item[1].size, 1)))


def _along(axis: int, x: Array, vector: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 1 - axis))


def nearest_elements(scaled: Scaling, nearest_mode: str) -> list[Array]:
    """Which element of an axis each result is: canonically, and then at each side of a near tie."""
    indices = map(_ROUNDINGS[nearest_mode], scaled.rounded_coordinates())
    return [np.clip(index, 0, scaled.size - 1).astype(np.intp) for index in indices]


def _nearest(x: Array, plan: dict[int, Scaling], nearest_mode: str, choose: Choices) -> Array:
    for axis, scaled in plan.items():
        inside = nearest_elements(scaled, nearest_mode)
        x = x.take(choose.either(interpolation.NEAR_TIE, *inside), axis)
    return x


def blending_taps(
    scaled: Scaling,
    *,
    mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
    antialias: int = 0,
    **_: Any,
) -> tuple[Array, Array]:
    """Which elements of an axis go into each result, and their weights. Both are [taps, length]."""
    kernel = interpolation.LINEAR if mode == "linear" else interpolation.cubic(cubic_coeff_a)
    stretch = max(1, float(1 / scaled.scale)) if antialias else 1
    taps = kernel.stretched(stretch).taps(scaled.coordinates())
    indices, weights = interpolation.zero_outside(taps, scaled.size) if exclude_outside else taps
    return np.clip(indices, 0, scaled.size - 1).astype(np.intp), weights / weights.sum(axis=0)


def _blended(x: Array, plan: dict[int, Scaling], **attributes: Any) -> Array:
    """Interpolates along one axis after another."""
    for axis, scaled in plan.items():
        terms = (
            interpolation.times(_along(axis, x, weight), x.take(index, axis))
            for index, weight in zip(*blending_taps(scaled, **attributes), strict=True)
        )
        x = np.asarray(sum(terms))
    return x


def _error(x: Array, plan: dict[int, Scaling], *, mode: str, **attributes: Any) -> Array:
    """The allowance of a blended result. It is not finite next to an element that is not."""
    nearby = interpolation.peaks(x, plan, radius=1 if mode == "linear" else 2)
    nearby = _blended(nearby, plan, mode="linear", **attributes)
    units: Any = 4 if mode == "linear" else 16
    for axis, scaled in plan.items():
        units = units + _along(axis, x, scaled.coordinate_error())
    return np.asarray(units * nearby)


def _magnitude(result: Array, x: Array, *targets: Array | None, **attributes: Any) -> Array:
    if attributes["mode"] == "nearest":
        return np.zeros(())
    plan = _plan(x, *targets, **attributes)
    chosen = {axis: replace(scaled, length=result.shape[axis]) for axis, scaled in plan.items()}
    return _error(x, chosen, **attributes)


def _resize(x: Array, *targets: Array | None, choose: Choices, **attributes: Any) -> Array:
    plan = _plan(x, *targets, **attributes)
    if targets[1] is not None and targets[1].size:
        plan = {axis: scaled.sized(choose) for axis, scaled in plan.items()}
    shape = [plan[axis].length if axis in plan else size for axis, size in enumerate(x.shape)]
    if not plan or 0 in shape:
        return np.empty(shape, x.dtype) if plan else x
    plan = {axis: scaled.settled(choose) for axis, scaled in plan.items()}

    if attributes["mode"] == "nearest":
        y = _nearest(x, plan, attributes["nearest_mode"], choose)
    else:
        y = _blended(x, plan, **attributes)
        y = interpolation.finished(y, x, partial(_error, plan=plan, **attributes), np.rint, choose)

    fill = np.array("" if x.dtype == dtypes.STRING else attributes["extrapolation_value"])
    for axis, scaled in plan.items():
        if scaled.transform == resize_geometry.CROP:
            y = np.where(_along(axis, y, scaled.outside(choose)), fill.astype(y.dtype), y)
    return y


_ALLOWANCE = Allowance(
    "None for nearest. Otherwise the largest magnitude nearby, times 4 (16 for cubic) plus the size"
    " of each coordinate that is not computed exactly.",
    _magnitude,
    accumulates=True,
)
_RULES = (KNOWN_MODES, interpolation.BLENDABLE, *resize_geometry.RULES)
_OPTIONS: Options = {
    "types": {"T": typesets.CLASSIC_13, "R": typesets.IEEE},
    "added": {"antialias": 18, "axes": 18, "keep_aspect_ratio_policy": 18},
    "rules": _RULES,
    "open": (
        resize_geometry.ROUNDED_LENGTH,
        resize_geometry.FRACTIONAL_LENGTH,
        interpolation.NEAR_TIE,
        interpolation.NEAR_NON_FINITE,
        interpolation.INTEGER_RESULT,
    ),
}


@family.primitive(
    "Resize",
    (19,),
    "T, setting(R), setting(float32), setting(int64) -> T",
    infer=_resized("half_pixel_symmetric"),
    allowance=_ALLOWANCE,
    **_OPTIONS,
    upgrade=upgrades.resize,
)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    choose: Choices,
) -> Array:
    """Resamples `x` to new sizes.

    An axis of n elements gets m, and has the scale s. Either `scales` gives s, or `sizes` gives m
    and then s = m / n. Element i of the result is read at a coordinate of `x`, which depends on the
    transformation:

    - half_pixel: (i + 0.5) / s - 0.5
    - half_pixel_symmetric, from opset 19: that, plus (n - m / s) / 2, which keeps the centre
    - pytorch_half_pixel: as half_pixel, but 0 if m is 1
    - asymmetric: i / s
    - align_corners: evenly spaced from 0 to n - 1, and 0 if m is 1
    - tf_crop_and_resize: evenly spaced from start * (n - 1) to end * (n - 1), and midway if m is 1.
      With `scales`, m = floor(n * (end - start) * s).

    Takes:
        x: The tensor to resample.
        roi: For tf_crop_and_resize, the start on each resized axis and then the end on each.
        scales: s for each resized axis.
        sizes: m for each resized axis. Exactly one of `scales` and `sizes` is given and not empty.
        antialias: If 1, a linear or cubic filter is 1 / s times as wide on an axis that shrinks.
        axes: The axes to resize. By default all are.
        coordinate_transformation_mode: One of the transformations above.
        cubic_coeff_a: The cubic filter's slope at the distance 1.
        exclude_outside: If 0, a filter reads the edge in place of what lies beyond it. If 1, it
            leaves that out. Either way, its weights are scaled to sum to 1.
        extrapolation_value: What tf_crop_and_resize gives outside [0, n - 1]. For strings it gives
            the empty string.
        keep_aspect_ratio_policy: stretch takes `sizes` as it is. not_larger and not_smaller use the
            least or the greatest s on all the axes, and round n * s to nearest, with halves up.
        mode: The filter: nearest, linear or cubic.
        nearest_mode: How nearest rounds a coordinate: round_prefer_floor, round_prefer_ceil, floor
            or ceil.
    Gives:
        replaced(x.shape, resized, m)
    Where:
        m = floor(float32(n * scales)) if sizes is None or not len(sizes) else sizes
        n = [x.shape[axis] for axis in resized]
        resized = axes or range(x.ndim)

    >>> op.Resize([0.0, 4.0], None, [2.0], mode="linear")
    float32[4] [0.0, 1.0, 3.0, 4.0]
    >>> op.Resize(np.arange(10), None, [0.7])
    int64[7] [0, 2, 3, 4, 6, 7, 9]
    """
    return _resize(
        *(x, roi, scales, sizes),
        antialias=antialias,
        axes=axes,
        coordinate_transformation_mode=coordinate_transformation_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        extrapolation_value=extrapolation_value,
        keep_aspect_ratio_policy=keep_aspect_ratio_policy,
        mode=mode,
        nearest_mode=nearest_mode,
        choose=choose,
    )


# The same function serves, since only the type rule knows which transformations a version names.
family.primitive(
    "Resize",
    (13, 18),
    "T, setting(R), setting(float32), setting(int64) -> T",
    infer=_resized(),
    allowance=_ALLOWANCE,
    **_OPTIONS,
)(resize)


@family.primitive(
    "Resize",
    (11,),
    "T, setting(R), setting(float32), setting(int64) -> T",
    infer=_resized("tf_half_pixel_for_nn"),
    allowance=_ALLOWANCE,
    **_OPTIONS,
)
def resize_11(
    x: Array,
    roi: Array,
    scales: Array,
    sizes: Array | None = None,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    choose: Choices,
) -> Array:
    """`roi` and `scales` cannot be omitted, only empty. There is one more transformation,
    tf_half_pixel_for_nn: (i + 0.5) / s, on the axes whose scale is not 1.

    Gives:
        floor(float32(x.shape * scales)) if sizes is None or not len(sizes) else sizes

    >>> shifted = "tf_half_pixel_for_nn"
    >>> op.Resize([1, 2, 3, 4], zeros(0), [0.5], coordinate_transformation_mode=shifted)
    int64[2] [2, 4]
    """
    return _resize(
        *(x, roi, scales, sizes),
        coordinate_transformation_mode=coordinate_transformation_mode,
        cubic_coeff_a=cubic_coeff_a,
        exclude_outside=exclude_outside,
        extrapolation_value=extrapolation_value,
        mode=mode,
        nearest_mode=nearest_mode,
        choose=choose,
    )


_SCALE_RULES = (KNOWN_MODES, interpolation.BLENDABLE, shapes.VECTOR, resize_geometry.PER_AXIS)


def _scaled(x: Tensor, scales: Tensor, *, mode: str) -> Shape:
    _require_one_of("mode", mode, ("nearest", "linear"))
    resize_geometry.PER_AXIS.require(scales.size != 0, "`scales` is empty")
    return _resized()(x, None, scales, mode=mode)


@family.composite(
    "Resize",
    (10,),
    "T, setting(float32) -> T",
    rules=(*_SCALE_RULES, resize_geometry.TARGET_RANGE),
    open=(SHRINKING_NEAREST,),
    infer=_scaled,
)
def resize_10(op: Ops, x: Term, scales: Term, *, mode: str = "nearest") -> Any:
    """The transformation is asymmetric.

    Takes:
        mode: nearest or linear. Nearest rounds down on an axis that grows, and up on one that
            shrinks.
    Gives:
        floor(float32(x.shape * scales))

    >>> op.Resize([1, 2, 3, 4], [0.6])
    int64[2] [1, 3]
    """
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    factors = np.array(scales.tolist())
    if mode == "nearest" and factors.min() < 1:
        rounding = op.choose.either(SHRINKING_NEAREST, "ceil", "floor")
        x = op.Resize(x, None, np.minimum(factors, 1), nearest_mode=rounding, **options)
        factors = np.maximum(factors, 1)
    return op.Resize(x, None, factors, nearest_mode="floor", **options)


def _upsampled(x: Tensor, scales: Tensor, *, mode: str) -> Shape:
    if scales.data is not None:
        ENLARGES.require(np.all(np.isfinite(scales.data) & (scales.data >= 1)), f"found {scales!r}")
    return _scaled(x, scales, mode=mode)


@family.composite(
    "Upsample",
    (9, 10),
    "T, setting(float32) -> T",
    types={"T": typesets.CLASSIC},
    rules=(*_SCALE_RULES, ENLARGES),
    infer=_upsampled,
    removed=10,
    upgrade=upgrades.resize,
)
def upsample(op: Ops, x: Term, scales: Term, *, mode: str = "nearest") -> Any:
    """Enlarges each axis of `x`. Element i of the result is read at the coordinate i / scale.

    Takes:
        x: The tensor to enlarge.
        scales: The scale of each axis, which is at least 1.
        mode: nearest rounds the coordinate down, and linear interpolates.
    Gives:
        floor(float32(x.shape * scales))

    >>> op.Upsample([0.0, 4.0], [2.0], mode="linear")
    float32[4] [0.0, 2.0, 4.0, 4.0]
    """
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return op.Resize(x, None, scales, mode=mode, **options)


@family.composite(
    "Upsample",
    (7,),
    "T -> T",
    rules=(KNOWN_MODES, interpolation.BLENDABLE, resize_geometry.PER_AXIS, ENLARGES),
    infer=lambda x, scales, mode: _upsampled(x, literal(scales, dtypes.FLOAT32), mode=mode),
)
def upsample_7(op: Ops, x: Term, *, mode: str = "nearest", scales: Floats) -> Any:
    """`scales` is an attribute.

    >>> op.Upsample([1, 2], scales=[2.0])
    int64[4] [1, 1, 2, 2]
    """
    return upsample(op, x, op.constant(scales, dtypes.FLOAT32), mode=mode)
