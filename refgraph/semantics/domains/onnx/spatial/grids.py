"""Reading an image at a grid of points, whose coordinates run from -1 to 1 across it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import FLOAT32, FLOAT64, STRING, Array, DType, round_to, unit_roundoff
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import interpolation, windows
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Grids")

KNOWN_MODES = Rule("`mode` and `padding_mode` are ones that this version names.")
GRID = Rule("For `x` with r spatial axes, `grid` is [N, *points, r], with r axes of points.")
PLANAR = Rule("Before opset 20, `x` has two spatial axes.")
AFFINE = Rule("`theta` is [N, r, r + 1] and `size` lists N, C and r sizes, where r is 2 or 3.")

LONE_POINT = Unspecified(
    "With `align_corners`, the one point of an axis of size 1 is canonically at -1. It may be at 0"
    " or at 1.",
    answers=("at -1", "at 0", "at 1"),
)
BEYOND_THE_BORDER = Unspecified(
    "With `border` padding, a cubic point outside [-1, 1] canonically blends copies of the border"
    " with what is inside. It may be moved onto the border element first.",
    answers=("each tap is moved onto the border", "the point is moved onto the border first"),
)

_FILTERS = {"linear": interpolation.LINEAR, "cubic": interpolation.cubic(-0.75)}
_MODES_16 = {"bilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}


def _sampled(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, **__: int) -> Shape:
    known = mode in _MODES_16.values() and padding_mode in ("zeros", "border", "reflection")
    KNOWN_MODES.require(known, f"found {mode=} and {padding_mode=}")
    interpolation.check_blendable(x, mode)
    rank = grid.rank if x.rank is None else x.rank
    if rank is None:
        return None
    batch, channels, *sizes = windows.layout(x, rank - 2)
    wanted = (batch, *shapes.unknown(len(sizes)), len(sizes))
    batch, *points, _ = shapes.merge_shapes(GRID, "the shapes", grid.shape, wanted) or wanted
    shape = (batch, channels, *points)
    interpolation.check_readable(x, shape)
    return shape


def _components(grid: Array) -> Array:
    """The points' coordinates, in the order of the image's axes."""
    return np.moveaxis(grid, -1, 0)[::-1]


def _coordinates(x: Array, grid: Array, align_corners: int) -> list[Array]:
    """For each spatial axis, where the grid's points lie, counted in elements."""
    return [
        (along + 1) * (size - 1) / 2 if align_corners else ((along + 1) * size - 1) / 2
        for along, size in zip(_components(grid), x.shape[2:], strict=True)
    ]


def _padded(at: Array, size: int, padding_mode: str, align_corners: int) -> Array:
    """A coordinate or an index that reads the same, and is in or near the axis."""
    if padding_mode != "reflection":
        return np.clip(at, -3, size + 2)
    low, width = (0, size - 1) if align_corners else (-0.5, size)
    return low + width - np.abs((at - low) % (2 * width) - width) if width else np.zeros_like(at)


def _nearest(
    x: Array, grid: Array, coordinates: list[Array], dtype: DType, zeros: bool, choose: Choices
) -> Array:
    unit = interpolation.TIE_SLACK * unit_roundoff(dtype)
    indices, inside = [], np.ones((), bool)
    for at, along, size in zip(coordinates, _components(grid), x.shape[2:], strict=True):
        # A short binary fraction does not round. Outside, a tie may be broken before reflecting.
        exact = (along * 256 % 1 == 0) & (zeros | (np.abs(along) <= 1))
        slack = np.where(exact, 0, (np.abs(along) + 1) * size / 2 * unit)
        options = (np.rint(round_to(at, dtype)), np.rint(at - slack), np.rint(at + slack))
        index = choose.either(interpolation.NEAR_TIE, *options)
        indices.append(index)
        inside = inside & (index >= 0) & (index < size)
    y, zero = interpolation.gather(x, indices), np.array("" if x.dtype == STRING else 0, x.dtype)
    return np.where(inside[:, None], y, zero) if zeros else y


def _error(
    _: Array, x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int, **__: Any
) -> Array:
    if mode == "nearest":
        return np.zeros(())
    exact = _coordinates(x, grid, align_corners)
    pairs = zip(exact, x.shape[2:], strict=True)
    near = [_padded(at, size, padding_mode, align_corners) for at, size in pairs]
    # The grid is relative to the centre, so even a small coordinate has a large error.
    sizes = np.array(exact if padding_mode == "reflection" else near)
    rough = np.abs(sizes).sum(axis=0) + sum(x.shape[2:]) / 2
    return interpolation.error(x, near, int(_FILTERS[mode].radius), rough)


@family.primitive(
    "GridSample",
    (20, 22),
    "T, G -> T",
    types={
        "T": typesets.growing(typesets.CLASSIC, {22: typesets.BFLOAT16}),
        "G": typesets.FLOATS_22,
    },
    rules=(KNOWN_MODES, interpolation.BLENDABLE, windows.LAYOUT, GRID, interpolation.READABLE),
    open=(
        *(interpolation.NEAR_TIE, interpolation.NEAR_NON_FINITE),
        *(interpolation.INTEGER_RESULT, interpolation.NOWHERE, BEYOND_THE_BORDER),
    ),
    infer=_sampled,
    allowance=Allowance(
        "None for nearest. Otherwise the largest magnitude nearby, times 4 (16 for cubic) plus, for"
        " each axis, the coordinate and half the axis's size.",
        _error,
        accumulates=True,
    ),
    upgrade=upgrades.grid_sample,
)
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
    dtypes: Sequence[DType],
    choose: Choices,
) -> Array:
    """Reads each channel of `x` at the points of a grid.

    Takes:
        x [N, C, *sizes]: A batch of N images, each with C channels.
        grid [N, *points, len(sizes)]: The points. Each lists its coordinates, for the last axis of
            `x` first. They run from -1 to 1 across the image.
        align_corners: If 1, the coordinates -1 and 1 are the centres of the end elements. If 0,
            they are the outer edges of those elements.
        mode: nearest, with ties to the even index; linear; or cubic, as for Resize with the
            parameter -0.75.
        padding_mode: What lies beyond `x`: zeros; border, for copies of its edge; or reflection,
            about -1 and 1.
    Gives:
        [N, C, *points]

    >>> op.GridSample([[[2.0, 4.0]]], [[[0.0], [1.0]]])
    float32[1, 1, 2] [[[3.0, 2.0]]]
    """
    sizes, padding = x.shape[2:], (padding_mode, align_corners)
    exact = _coordinates(x, grid, align_corners)
    coordinates = [_padded(at, size, *padding) for at, size in zip(exact, sizes, strict=True)]
    if mode == "cubic" and padding_mode == "border":
        for axis, along in enumerate(_components(grid)):
            at = coordinates[axis]
            moved = np.where(np.abs(along) > 1, np.clip(at, 0, sizes[axis] - 1), at)
            coordinates[axis] = choose.either(BEYOND_THE_BORDER, at, moved)
    if mode == "nearest":
        dtype = FLOAT64 if dtypes[1] == FLOAT64 else FLOAT32
        y = _nearest(x, grid, coordinates, dtype, padding_mode == "zeros", choose)
    else:
        taps = []
        for at, size in zip(coordinates, sizes, strict=True):
            indices, weights = _FILTERS[mode].taps(at)
            along = (_padded(indices, size, *padding), weights)
            taps.append(interpolation.zero_outside(along, size) if padding[0] == "zeros" else along)
        options: dict[str, Any] = {"padding_mode": padding_mode, "align_corners": align_corners}
        y = interpolation.blend(x, taps)
        y = interpolation.finished(
            y, x, lambda x: _error(y, x, grid, mode=mode, **options), np.trunc, choose
        )
    lost = np.expand_dims(~np.isfinite(grid).all(axis=-1), 1)
    return choose.undefined(interpolation.NOWHERE, y, np.broadcast_to(lost, y.shape))


def _sampled_16(x: Tensor, grid: Tensor, *, mode: str, **attributes: Any) -> Shape:
    KNOWN_MODES.require(mode in _MODES_16, f"found {mode=}")
    planar = Tensor(x.dtype, shapes.with_rank(PLANAR, x, 4))
    return _sampled(planar, grid, mode=_MODES_16[mode], **attributes)


@family.composite(
    "GridSample",
    (16,),
    "T, G -> T",
    rules=(KNOWN_MODES, interpolation.BLENDABLE, GRID, interpolation.READABLE, PLANAR),
    infer=_sampled_16,
)
def grid_sample_16(
    op: Ops,
    x: Term,
    grid: Term,
    *,
    align_corners: int = 0,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
) -> Any:
    """Only for two spatial axes. The modes linear and cubic are called bilinear and bicubic.

    >>> op.GridSample([[[[2.0, 4.0]]]], [[[[0.25, 0.0]]]], mode="bilinear")
    float32[1, 1, 1, 1] [[[[3.5]]]]
    """
    options = {"align_corners": align_corners, "padding_mode": padding_mode}
    return op.GridSample(x, grid, mode=_MODES_16[mode], **options)


def _affine(theta: Tensor, size: Tensor, **_: int) -> Shape:
    batch, rows, columns = shapes.with_rank(AFFINE, theta, 3)
    (length,) = shapes.with_rank(shapes.VECTOR, size, 1)
    found = "the spatial ranks by the rows of `theta`, its columns and `size`"
    rank = shapes.merge_dims(AFFINE, found, rows, columns - 1, length - 2)
    if not isinstance(rank, int):
        return None
    AFFINE.require(rank in (2, 3), f"`theta` is {theta}")
    listed = shapes.listed(size) or shapes.unknown(rank + 2)
    AFFINE.require(not any(dims.less(entry, 0) for entry in listed), f"`size` is {listed}")
    return (shapes.merge_dims(AFFINE, "the batch sizes", batch, listed[0]), *listed[2:], rank)


def _affine_error(result: Array, theta: Array, size: Array, **_: int) -> Array:
    return np.expand_dims(2 * np.abs(theta).sum(axis=-1), tuple(range(1, result.ndim - 1)))


@family.primitive(
    "AffineGrid",
    (20,),
    "T, setting(int64) -> T",
    types={"T": typesets.FLOATS},
    rules=(shapes.VECTOR, AFFINE),
    open=(LONE_POINT,),
    infer=_affine,
    allowance=Allowance("Twice the sum of the magnitudes in the row of `theta`.", _affine_error),
)
def affine_grid(theta: Array, size: Array, *, align_corners: int = 0, choose: Choices) -> Array:
    """A grid for GridSample. It takes the centre of each element of an image, in GridSample's
    coordinates, appends a 1, and multiplies that by a matrix.

    Takes:
        theta [N, r, r + 1]: A matrix for each image, where r is the number of spatial axes.
        size: The shape of the images, [N, C, *sizes].
        ...: As for GridSample.
    Gives:
        [N, *size[2:], r]

    >>> op.AffineGrid([[[2.0, 0.0, 0.0], [0.0, 1.0, 5.0]]], [1, 1, 1, 2])
    float32[1, 1, 2, 2] [[[[-1.0, 5.0], [1.0, 5.0]]]]
    """

    def centres(count: int) -> Array:
        if align_corners and count == 1:
            return np.array([choose.either(LONE_POINT, -1.0, 0.0, 1.0)])
        return (2 * np.arange(count) + 1 - count) / (count - 1 if align_corners else count)

    axes = np.meshgrid(*map(centres, size[2:].tolist()), indexing="ij")
    points = np.stack([*axes[::-1], np.ones_like(axes[0])], axis=-1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points))
