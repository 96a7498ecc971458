"""Resizing images, and sampling them at given points.

Takes:
    x [batch, channels, *sizes]: The images.
    output_size: The new size m of each axis after the channels. For n elements, the scale is m / n.
    scale_factors: The scale of each of those axes. Exactly one of the two lists is given.
    align_corners: If set, the end elements of the result lie on those of `x`. If not, the
        coordinates are the `half_pixel` ones of Resize.
Gives:
    [batch, channels, *(output_size or floor(sizes * scale_factors))]
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import FLOAT32, INT64, Array
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.overloads import Overloads, Sizes
from refgraph.semantics.domains.onnx.spatial import interpolation
from refgraph.semantics.domains.onnx.spatial.grids import BEYOND_THE_BORDER
from refgraph.semantics.domains.onnx.spatial.resize import resize
from refgraph.semantics.domains.onnx.spatial.resize_geometry import FRACTIONAL_LENGTH
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Numbers

family = Overloads("ATen: resampling")

ONE_TARGET = Rule(
    "Exactly one of `output_size` and `scale_factors` is given, with an entry for each axis after"
    " the batch and the channels."
)
MODES = Rule("`interpolation_mode` and `padding_mode` are 0, 1 or 2.")

NOT_FINITE = Unspecified(
    "Blends from a channel that holds an infinity or a NaN are undefined: the rounding of a"
    " coordinate decides whether its weight is zero.",
    undefined=True,
)


def _rounded_weights(result: Array, x: Array, *targets: Array | None, **attributes: Any) -> Any:
    """The CPU's kernels store their weights in the tensor's own dtype."""
    if attributes["mode"] == "nearest":
        return np.zeros(())
    nearby = interpolation.peaks(x, attributes["axes"], 1 if attributes["mode"] == "linear" else 2)
    attributes |= {"mode": "linear", "choose": Choices()}
    return resize(nearby, *targets, **attributes) / 2


@steps.primitive("F, F -> F", infer=shapes.same_shape, allowance=MOVED)
def _if_finite(y: Array, x: Array, *, choose: Choices) -> Array:
    lost = ~np.isfinite(x).all(tuple(range(2, x.ndim)), keepdims=True)
    return choose.undefined(NOT_FINITE, y, np.asarray(lost))


_resize = steps.settled("Resize", FRACTIONAL_LENGTH, stepwise=_rounded_weights)
_grid_sample = steps.settled("GridSample", BEYOND_THE_BORDER)


def _scaled(size: int, factor: float) -> Any:
    if isinstance(size, int):
        return math.floor(size * factor)
    ratio = Fraction(factor)
    return size * ratio.numerator // ratio.denominator if ratio.denominator <= 256 else dims.UNKNOWN


def _resized(
    op: Ops, x: Term, count: int, sizes: Sizes | None, factors: Numbers | None, mode: str, how: str
) -> Any:
    given = [one for one in (sizes, factors) if one is not None]
    fits = len(given) == 1 and len(given[0]) == count == x.rank - 2
    ONE_TARGET.require(fits, f"they are {sizes} and {factors} for {x.value}")
    axes = list(range(2, x.rank))
    options = {"mode": mode, "coordinate_transformation_mode": how, "nearest_mode": "floor"}
    new = sizes or tuple(map(_scaled, x.shape[2:], factors or ()))
    if factors is None or how == "align_corners":
        return _resize(op, x, None, None, op.constant(new, INT64), axes=axes, **options)
    y = _resize(op, x, None, op.constant(factors, FLOAT32), axes=axes, **options)
    # Resize rounds a length to float32 before its floor is taken, so it may give one too many.
    return op.Slice(y, [0] * count, op.constant(new, INT64), axes)


def _example(name: str, count: int, arguments: str, row: list[float]) -> str:
    opened, closed = "[" * (count + 1), "]" * (count + 1)
    factors = [1.0] * (count - 1) + [2.0]
    return f"""

    >>> op.{name}({opened}[0.0, 4.0]{closed}, {arguments}scale_factors={factors})
    float32[{"1, " * (count + 1)}4] {opened}{row}{closed}
    """


def _nearest(count: int) -> None:
    def meaning(
        op: Ops, x: Term, *, output_size: Sizes | None = None, scale_factors: Numbers | None = None
    ) -> Any:
        return _resized(op, x, count, output_size, scale_factors, "nearest", "asymmetric")

    name = f"upsample_nearest{count}d.vec"
    meaning.__doc__ = f"""Resizes the last {count} of the axes. On an axis with the scale s,
    element i of the result is a copy of element ⌊i / s⌋."""
    meaning.__doc__ += _example(name, count, "", [0.0, 0.0, 4.0, 4.0])
    family.overload(name, "T -> T", rules=(ONE_TARGET,), open=(interpolation.NEAR_TIE,))(meaning)


def _blending(name: str, count: int, mode: str, row: list[float]) -> None:
    def meaning(
        op: Ops,
        x: Term,
        *,
        output_size: Sizes | None = None,
        align_corners: bool,
        scale_factors: Numbers | None = None,
    ) -> Any:
        how = "align_corners" if align_corners else "half_pixel"
        return _if_finite(op, _resized(op, x, count, output_size, scale_factors, mode, how), x)

    meaning.__doc__ = f"""The standard Resize of the last {count} of the axes in the mode
    `{mode}`."""
    meaning.__doc__ += _example(name, count, "align_corners=False, ", row)
    family.overload(name, "F -> F", rules=(ONE_TARGET,), open=(NOT_FINITE,))(meaning)


for _count, _name in enumerate(("linear", "bilinear", "trilinear"), 1):
    _nearest(_count)
    _blending(f"upsample_{_name}{_count}d.vec", _count, "linear", [0.0, 1.0, 3.0, 4.0])
_blending("upsample_bicubic2d.vec", 2, "cubic", [-0.421875, 0.90625, 3.09375, 4.42188])


@family.overload(
    "grid_sampler_2d",
    "F, F -> F",
    rules=(MODES,),
    open=(interpolation.NEAR_TIE, interpolation.ZERO_WEIGHTS, interpolation.NOWHERE),
)
def grid_sampler(
    op: Ops, x: Term, grid: Term, *, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Any:
    """The standard GridSample.

    Takes:
        interpolation_mode: linear (0), nearest (1) or cubic (2).
        padding_mode: What lies beyond `x`: zeros (0), copies of its border (1) or its reflection
            (2).
        ...: As for GridSample.

    >>> op.grid_sampler_2d([[[[0.0, 4.0]]]], [[[[0.5, 0.0]]]], interpolation_mode=0, padding_mode=0,
    ...                    align_corners=True)
    float32[1, 1, 1, 1] [[[[3.0]]]]
    """
    found = f"they are {interpolation_mode} and {padding_mode}"
    MODES.require({interpolation_mode, padding_mode} <= {0, 1, 2}, found)
    return _grid_sample(
        op,
        x,
        grid,
        mode=("linear", "nearest", "cubic")[interpolation_mode],
        padding_mode=("zeros", "border", "reflection")[padding_mode],
        align_corners=align_corners,
    )
