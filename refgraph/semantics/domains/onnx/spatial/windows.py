"""A window that slides over the last axes of a tensor: all the geometry of convolution and pooling.

Along one axis, tap `j` of the window at position `i` lies on the element with the index

    i * stride + j * dilation - before

and on padding if there is no such element. Padding is never stored.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

LAYOUT = Rule(
    "The input has a batch axis, a channel axis, and the kernel's spatial axes, 1 or more."
)
LENGTHS = Rule("`pads` has two entries for each spatial axis, and each other list has one.")
POSITIVE = Rule("Kernel sizes, strides and dilations are positive, and no pad is negative.")
AUTO_PAD = Rule("`auto_pad` is NOTSET, or else SAME_UPPER, SAME_LOWER or VALID with no `pads`.")
FITS = Rule("No size of the result is negative.")
GEOMETRY = (LAYOUT, LENGTHS, POSITIVE, FITS)
RULES = (*GEOMETRY, AUTO_PAD)

SAME = ("SAME_UPPER", "SAME_LOWER")

_BAND_ELEMENTS = 2**21
"""How much of an unfolded tensor exists at a time."""

Size: TypeAlias = Any
"""A dim in a type rule, and an integer in a meaning."""

Index: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True)
class Axis:
    size: Size
    """Of the tensor that the window slides over."""
    kernel: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size = 0
    """How many positions the window takes."""

    @property
    def span(self) -> Size:
        return (self.kernel - 1) * self.dilation + 1

    def reach(self, count: Size) -> Size:
        """How many elements, padding included, the window passes over in so many positions."""
        return (count - 1) * self.stride + self.span

    def padded_by(self, total: Size, auto_pad: str) -> "Axis":
        """Shares out the padding. An odd one goes last for SAME_UPPER, and otherwise first."""
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return replace(self, before=before, after=total - before)

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap, with the positions at which it lies on an element, and those elements."""
        first = -(((self.count - 1) * self.stride - self.before) // self.dilation)
        last = (self.size - 1 + self.before) // self.dilation
        for tap in range(max(first, 0), min(last + 1, self.kernel)):
            offset = tap * self.dilation - self.before
            start = max(-(offset // self.stride), 0)
            stop = min((self.size - 1 - offset) // self.stride + 1, self.count)
            if start < stop:
                low, high = start * self.stride + offset, (stop - 1) * self.stride + offset
                yield tap, slice(start, stop), slice(low, high + 1, self.stride)


@dataclass(frozen=True)
class Window:
    axes: tuple[Axis, ...]

    @property
    def sizes(self) -> tuple[Size, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def kernel(self) -> tuple[Size, ...]:
        return tuple(axis.kernel for axis in self.axes)

    @property
    def counts(self) -> tuple[Size, ...]:
        return tuple(axis.count for axis in self.axes)

    def taps(self) -> Iterator[tuple[Index, Index, Index]]:
        """`Axis.taps` for all the axes together, in row-major order."""
        for combination in itertools.product(*(axis.taps() for axis in self.axes)):
            tap, positions, elements = zip(*combination, strict=True)
            yield tap, (..., *positions), (..., *elements)

    def reduce(self, x: Array, combine: np.ufunc, initial: Any) -> Array:
        """Combines the elements under the window at each position. Padding takes no part."""
        y = np.full((*x.shape[:2], *self.counts), initial, x.dtype)
        for _, positions, elements in self.taps():
            combine(y[positions], x[elements], out=y[positions])
        return y

    def unfold(self, x: Array) -> Array:
        """From [N, C, *sizes] to [N, C, *kernel, *counts]: what each tap sees, or 0 on padding."""
        columns = np.zeros((*x.shape[:2], *self.kernel, *self.counts), x.dtype)
        for tap, positions, elements in self.taps():
            columns[:, :, *tap][positions] = x[elements]
        return columns

    def fold(self, columns: Array, into: Array) -> None:
        """The transpose of `unfold`: adds each entry to the element that its tap lies on."""
        for tap, positions, elements in self.taps():
            into[elements] += columns[:, :, *tap][positions]

    def seen(
        self, x: Array, planes: Index, positions: Sequence[Array], back: bool = False
    ) -> Array:
        """What the taps see at E positions, as [E, channels, *kernel], with 0 on padding. `planes`
        indexes images and channels as [E, channels]. With `back` the roles are swapped: `positions`
        are elements, and each gets what `x` holds at the positions whose taps lie on it."""
        rank, inside = len(self.axes), np.True_
        index = [np.reshape(i, (*np.shape(i), *[1] * rank)) for i in planes]
        taps: Sequence[Array] = np.indices(self.kernel, sparse=True)
        for axis, at, tap, size in zip(self.axes, positions, taps, x.shape[2:], strict=True):
            at, offset = at.reshape(-1, *[1] * (rank + 1)), tap * axis.dilation - axis.before
            found, rest = (
                divmod(at - offset, axis.stride) if back else (at * axis.stride + offset, 0)
            )
            inside = inside & (found >= 0) & (found < size) & (rest == 0)
            index.append(found.clip(0, size - 1))
        return np.where(inside, x[tuple(index)] if x.size else 0, 0)

    def bands(self, planes: int) -> Iterator[tuple[slice, "Window"]]:
        """Cuts the positions along the first axis into bands, each with a window of its own, that
        are small enough to unfold. `planes` is N * C."""
        first, *others = self.axes
        row = planes * math.prod(self.kernel) * math.prod(self.counts[1:])
        rows = max(_BAND_ELEMENTS // max(row, 1), 1)
        for start in range(0, first.count, rows):
            count = min(rows, first.count - start)
            band = replace(first, before=first.before - start * first.stride, count=count)
            yield slice(start, start + count), Window((band, *others))


def layout(x: Tensor, spatial_rank: int) -> Dims:
    """The shape of an input that has to be [N, C, *sizes]."""
    LAYOUT.require(spatial_rank >= 1, f"there is no spatial axis for {x}")
    return shapes.with_rank(LAYOUT, x, spatial_rank + 2)


def per_axis(name: str, given: Ints | None, length: int, default: int) -> Ints:
    """A list attribute, or its default."""
    if given and len(given) != length:
        LENGTHS.fail(f"`{name}` has {len(given)} entries where {length} are needed")
    return given or (default,) * length


def described(
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    **_: Any,
) -> list[Axis]:
    """The axes as the attributes describe them, checked. `auto_pad` is not yet applied."""
    rank = len(kernel)
    strides, dilations = (
        per_axis("strides", strides, rank, 1),
        per_axis("dilations", dilations, rank, 1),
    )
    pads = per_axis("pads", pads, 2 * rank, 0)
    if any(dims.less(size, 1) for size in kernel) or min(strides + dilations) < 1 or min(pads) < 0:
        POSITIVE.fail(f"found kernel {tuple(kernel)}, {strides=}, {dilations=} and {pads=}")
    if auto_pad != "NOTSET" and (auto_pad not in (*SAME, "VALID") or any(pads)):
        AUTO_PAD.fail(f"found {auto_pad=} with {pads=}")
    fields = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Axis(*values) for values in fields]


def sliding(
    sizes: Sequence[Dim],
    kernel: Sequence[Dim],
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    **attributes: Any,
) -> Window:
    """The window over an input of these sizes. The result has an element for each position."""

    def place(axis: Axis) -> Axis:
        if auto_pad in SAME:
            count = dims.ceil_divide(axis.size, axis.stride)
            total = dims.maximum(axis.reach(count) - axis.size, 0)
            return replace(axis.padded_by(total, auto_pad), count=count)
        last_start = axis.after - axis.span  # counted from the end of the input
        if ceil_mode and auto_pad == "NOTSET":
            # The last window may overhang the padding, but it has to start before the input ends.
            last_start = dims.minimum(last_start + axis.stride - 1, -1)
        count = (axis.before + axis.size + last_start) // axis.stride + 1
        if dims.less(count, 0):
            padded = axis.before + axis.size + axis.after
            FITS.fail(f"the window spans {axis.span} elements and the padded input has {padded}")
        return replace(axis, count=count)

    return Window(tuple(map(place, described(sizes, kernel, auto_pad=auto_pad, **attributes))))


def spreading(
    counts: Sequence[Dim],
    kernel: Sequence[Dim],
    *,
    auto_pad: str = "NOTSET",
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    **attributes: Any,
) -> Window:
    """The reverse of `sliding`: the window over a result, with a position for each input element.

    Padding is what gets cut off the result. It is negative if `output_shape` asks for more than the
    window covers.
    """
    rank = len(kernel)
    axes = described(shapes.unknown(rank), kernel, auto_pad=auto_pad, **attributes)
    extras = per_axis("output_padding", output_padding, rank, 0)
    targets = per_axis("output_shape", output_shape, rank, 0)

    def place(axis: Axis, count: Dim, extra: int, target: int) -> Axis:
        covered = axis.reach(count) + extra
        if output_shape or auto_pad in SAME:
            size = target if output_shape else count * axis.stride
            axis = axis.padded_by(covered - size, auto_pad)
        else:
            size = covered - axis.before - axis.after
        FITS.require(not dims.less(size, 0), f"a size would be {size}")
        return replace(axis, size=size, count=count)

    return Window(tuple(map(place, axes, counts, extras, targets)))
