"""Resizing images."""

from enum import StrEnum
from typing import Any

from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.ops.validation import check_rank
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor

# By MAX's numbers for them.
_COORDINATES = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")


class InterpolationMode(StrEnum):
    """How `resize` finds a value between the input's elements."""

    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"


def _numbered(options: tuple[str, ...], number: int, what: str) -> str:
    if number not in range(len(options)):
        raise GraphError(f"{what} is one of {dict(enumerate(options))}, not {number!r}")
    return options[number]


def _resize(
    input: TensorValueLike, size: ShapeLike, coordinates: int, **attributes: Any
) -> TensorValue:
    x, target = as_tensor(input), Shape(size)
    check_rank(x, target.rank, "a tensor that is resized to that shape")
    mode = _numbered(_COORDINATES, coordinates, "coordinate_transform_mode")
    attributes["coordinate_transformation_mode"] = mode
    return emit("Resize", x, None, None, target, shape=target, **attributes)


def resize_linear(
    input: TensorValueLike,
    size: ShapeLike,
    coordinate_transform_mode: int = 0,
    antialias: bool = False,
) -> TensorValue:
    """`size` is the whole shape of the result."""
    # The widened filter of antialiasing weighs only the elements that exist.
    options = {"antialias": antialias, "exclude_outside": antialias}
    return _resize(input, size, coordinate_transform_mode, mode="linear", **options)


def resize_nearest(
    input: TensorValueLike, size: ShapeLike, coordinate_transform_mode: int = 0, round_mode: int = 0
) -> TensorValue:
    """Resizes `input` to the shape `size`. Each element is a copy of the nearest one."""
    rounding = _numbered(_ROUNDINGS, round_mode, "round_mode")
    return _resize(input, size, coordinate_transform_mode, mode="nearest", nearest_mode=rounding)


def resize_bicubic(input: TensorValueLike, size: ShapeLike) -> TensorValue:
    """For NCHW images, with half-pixel coordinates and the coefficient -0.75."""
    x = as_tensor(input)
    check_rank(x, 4, "the input")
    return _resize(x, size, 0, mode="cubic")


def resize(
    input: TensorValueLike,
    shape: ShapeLike,
    interpolation: InterpolationMode = InterpolationMode.BILINEAR,
) -> TensorValue:
    """For NCHW images."""
    x = as_tensor(input)
    check_rank(x, 4, "the input")
    match InterpolationMode(interpolation):
        case InterpolationMode.NEAREST:
            return resize_nearest(x, shape)
        case InterpolationMode.BILINEAR:
            return resize_linear(x, shape)
    return resize_bicubic(x, shape)
