"""The geometry of Resize: how long each axis becomes, and where its elements are read."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import vary
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.domains.onnx.spatial import interpolation
from refgraph.semantics.domains.onnx.spatial.windows import Size
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

ONE_TARGET = Rule("Exactly one of `scales` and `sizes` is given and is not empty.")
PER_AXIS = Rule("`scales` or `sizes` has an element for each resized axis; a used `roi` has two.")
TARGET_RANGE = Rule("Scales are positive, no size is negative, and scales and `roi` are finite.")
SOMETHING_TO_READ = Rule("An empty axis stays empty.")
RULES = (
    *(shapes.AXIS, shapes.DISTINCT_AXES, shapes.VECTOR),
    *(ONE_TARGET, PER_AXIS, TARGET_RANGE, SOMETHING_TO_READ),
)

FRACTIONAL_LENGTH = Unspecified(
    "Where n * s is not whole, ONNX calls both s and m / n the scale. Coordinates are canonically"
    " computed with s, and may be computed with m / n.",
    answers=("the scale is s", "the scale is m / n"),
)

ROUNDED_LENGTH = Unspecified(
    "Canonically n * s is rounded to float32 before its floor is taken, so 10 by 0.7 gives 7. It"
    " may be left unrounded, which gives 6.",
    answers=("n * s is rounded to float32", "n * s is left unrounded"),
)

CROP = "tf_crop_and_resize"
POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}

_SPACED = ("align_corners", CROP)
"""The transformations that make no use of the scale."""
_SLACK = interpolation.TIE_SLACK * dtypes.unit_roundoff(dtypes.FLOAT32)


@dataclass(frozen=True)
class Scaling:
    """One axis. In Resize's formulas, `size` is n, `length` is m and `scale` is s."""

    size: Size
    length: Size
    scale: Fraction
    transform: str
    start: float = 0
    end: float = 1

    @property
    def is_identity(self) -> bool:
        whole = (self.start, self.end) == (0, 1)
        return bool(self.scale == 1 and self.length == self.size and whole)

    def sized(self, choose: Choices) -> "Scaling":
        """Picks the length, if rounding the product is what made it reach a whole number."""
        exact = self.size * self.scale * (Fraction(self.end) - Fraction(self.start))
        if exact >= self.length or _float32(exact) != self.length:
            return self
        return replace(self, length=choose.either(ROUNDED_LENGTH, self.length, math.floor(exact)))

    def settled(self, choose: Choices) -> "Scaling":
        """Picks the scale for coordinates, if the two readings differ by more than rounding."""
        if _float32(self.size * self.scale) == self.length or self.transform in _SPACED:
            return self
        effective = Fraction(self.length, self.size)
        return replace(self, scale=choose.either(FRACTIONAL_LENGTH, self.scale, effective))

    def _line(self) -> tuple[float, Fraction, float]:
        """The coordinate of element i is (i + lead) * step + shift."""
        n, m, step = self.size, self.length, 1 / self.scale
        spacing = Fraction(n - 1, m - 1) if m > 1 else Fraction(0)
        match self.transform:
            case "half_pixel":
                return 0.5, step, -0.5
            case "half_pixel_symmetric":
                return 0.5, step, float(n - m * step) / 2 - 0.5
            case "pytorch_half_pixel":
                return (0.5, step, -0.5) if m > 1 else (0, Fraction(0), 0)
            case "tf_half_pixel_for_nn":
                return 0.5, step, 0
            case "asymmetric":
                return 0, step, 0
            case "align_corners":
                return 0, spacing, 0
        first = self.start if m > 1 else (self.start + self.end) / 2
        return 0, spacing * Fraction(self.end - self.start), first * (n - 1)

    def _terms(self) -> tuple[Array, float]:
        lead, step, shift = self._line()
        return (np.arange(self.length) + lead) * float(step.numerator) / step.denominator, shift

    def coordinates(self) -> Array:
        scaled, shift = self._terms()
        return scaled + shift

    def coordinate_error(self) -> Array:
        """How far one rounding moves each coordinate, in units of roundoff."""
        _, step, shift = self._line()
        parts = abs(step.numerator * step.denominator)
        if parts.bit_count() <= 1 and float(2 * shift).is_integer() and self.size < 2**22:
            return np.zeros(self.length)  # a step that is a power of two never rounds
        centring = self.size if self.transform == "half_pixel_symmetric" else 0
        return np.asarray(np.abs(self._terms()[0]) + abs(shift) + centring)

    def rounded_coordinates(self) -> list[Array]:
        """The coordinates in float32, then the least and the greatest that rounding allows."""
        scaled, shift = self._terms()
        slack = self.coordinate_error() * _SLACK
        return [_float32(_float32(scaled) + shift), scaled + shift - slack, scaled + shift + slack]

    def outside(self, choose: Choices) -> Array:
        options: list[Array] = [(x < 0) | (x > self.size - 1) for x in self.rounded_coordinates()]
        return choose.either(interpolation.NEAR_TIE, *options)


def _float32(x: Any) -> Array:
    return Choices().rounded(x, dtypes.FLOAT32)


def plan(
    shape: Dims,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    axes: Ints | None = None,
    transform: str = "asymmetric",
    policy: str = "stretch",
) -> dict[int, Scaling]:
    """What happens to each resized axis. Until everything is known, only the lengths are right."""
    resized = shapes.check_axes(axes or range(len(shape)), len(shape))
    old = [shape[axis] for axis in resized]
    regions = _regions(roi if transform == CROP else None, len(old))
    target = _target(scales, sizes)
    new: list[tuple[Dim, Fraction]]
    if target is None:
        new = [(UNKNOWN, Fraction(1))] * len(old)
    elif target is sizes:
        new = _by_sizes(old, _entries("sizes", target, len(old)), policy)
    else:
        new = list(map(_by_scale, old, _entries("scales", target, len(old)), regions))

    for size, (length, _) in zip(old, new, strict=True):
        TARGET_RANGE.require(not dims.less(length, 0), f"a size would be {length}")
        SOMETHING_TO_READ.require(size != 0 or not dims.less(0, length), f"0 would become {length}")
    return {
        axis: Scaling(size, length, scale, transform, *region)
        for axis, size, (length, scale), region in zip(resized, old, new, regions, strict=True)
    }


def _target(scales: Tensor | None, sizes: Tensor | None) -> Tensor | None:
    """The one that is in use, unless that depends on a length that is not yet known."""
    given = [x for x in (scales, sizes) if x is not None and x.size != 0]
    certain = [x for x in given if dims.less(0, x.size)]
    ONE_TARGET.require(given and len(certain) < 2, f"`scales` is {scales} and `sizes` is {sizes}")
    candidates = certain or given
    return candidates[0] if len(candidates) == 1 else None


def _entries(name: str, x: Tensor, count: int) -> list[Any]:
    (length,) = shapes.with_rank(shapes.VECTOR, x, 1)
    PER_AXIS.require(not dims.differ(length, count), f"`{name}` has {length} elements, not {count}")
    known = shapes.contents(x)
    entries = [UNKNOWN] * count if known is None else known.tolist()
    finite = all(math.isfinite(entry) for entry in entries if isinstance(entry, float))
    TARGET_RANGE.require(finite, f"`{name}` is {entries}")
    return entries


def _regions(roi: Tensor | None, count: int) -> list[tuple[Any, Any]]:
    if roi is None or roi.size == 0:
        return [(0, 1)] * count
    bounds = _entries("roi", roi, 2 * count)
    return list(zip(bounds[:count], bounds[count:], strict=True))


def _by_scale(size: Dim, scale: Any, region: tuple[Any, Any]) -> tuple[Dim, Fraction]:
    if UNKNOWN in (scale, *region):
        return UNKNOWN, Fraction(1)
    TARGET_RANGE.require(scale > 0, f"a scale is {scale:g}")
    factor = Fraction(scale) * (Fraction(region[1]) - Fraction(region[0]))
    if factor.denominator <= 256:
        # Halves, quarters and the like are what they seem, so a symbolic size can follow.
        return size * factor.numerator // factor.denominator, Fraction(scale)
    if not isinstance(size, int):
        return UNKNOWN, Fraction(scale)
    return math.floor(_float32(size * factor)), Fraction(scale)


def _by_sizes(old: list[Dim], new: list[Dim], policy: str) -> list[tuple[Dim, Fraction]]:
    for length in new:
        TARGET_RANGE.require(not dims.less(length, 0), f"a size is {length}")
    pick, pairs = POLICIES[policy], list(zip(old, new, strict=True))
    if pick is None and vary(old + new):  # a fraction would tie a plan to these sizes
        return [(length, Fraction(1)) for length in new]
    ratios = [
        Fraction(m, n) if isinstance(m, int) and isinstance(n, int) and n else Fraction(1)
        for n, m in pairs
    ]
    if pick is None:
        return list(zip(new, ratios, strict=True))
    if shapes.all_known(old + new) is None:
        return [(UNKNOWN, Fraction(1))] * len(old)
    scale = pick(ratios)
    return [((2 * n * scale.numerator // scale.denominator + 1) // 2, scale) for n in old]
