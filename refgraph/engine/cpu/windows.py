"""Describes convolution, its transpose and pooling as what one kernel does: slide some taps."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from refgraph.engine.planning.plan import Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Axis


class _Slide(NamedTuple):
    """Along one axis."""

    positions: range
    """Of the result."""
    step: int
    taps: range
    shifts: list[int]
    """At the p-th position, each tap lies on the element `p * step + shift`."""


class Part(NamedTuple):
    """Positions of a result that all use the same taps."""

    mode: str
    weights: Strided | None
    """As [groups, taps..., depth, columns]."""
    columns: int
    slides: tuple[_Slide, ...]

    @property
    def counts(self) -> Sizes:
        return tuple(len(slide.positions) for slide in self.slides)

    @property
    def steps(self) -> Sizes:
        return tuple(slide.step for slide in self.slides)

    @property
    def shifts(self) -> list[Sizes]:
        return list(itertools.product(*(slide.shifts for slide in self.slides)))

    def select(self, x: Strided, _: bool) -> Strided:
        """These positions of a tensor that has the result's shape."""
        return _within(x, 2, [slide.positions for slide in self.slides])


def parts(op: Op, weights: Strided | None) -> Iterator[Part]:
    sizes, channels = sizes_of(op.tensor(0))[2:], sizes_of(op.result)[1]
    kernel = weights.shape[2:] if weights else op.attributes["kernel_shape"]
    if op.name == "ConvTranspose":
        ways = list(map(_phases, windows.spreading(sizes, kernel, **op.attributes).axes))
    else:
        axes = windows.sliding(sizes, kernel, **op.attributes).axes
        counts_padding = op.attributes.get("count_include_pad")
        ways = [_within_padding(axis) if counts_padding else [_sliding(axis)] for axis in axes]
    mode, matrices = _matrices(op, weights) if weights else (_pooling(op), None)
    for slides in itertools.product(*ways):
        used = matrices and _within(matrices, 1, [slide.taps for slide in slides])
        yield Part(mode, used, matrices.shape[-1] if matrices else channels, slides)


def _sliding(axis: Axis) -> _Slide:
    taps = range(axis.kernel)
    shifts = [tap * axis.dilation - axis.before for tap in taps]
    return _Slide(range(axis.count), axis.stride, taps, shifts)


def _within_padding(axis: Axis) -> list[_Slide]:
    """A last window that reaches past the padding is a part of its own, with fewer taps."""
    whole, last = _sliding(axis), axis.count - 1
    shifts = [shift + last * axis.stride for shift in whole.shifts]
    shifts = [shift for shift in shifts if shift < axis.size + axis.after]
    if last < 0 or len(shifts) == axis.kernel:
        return [whole]
    short = _Slide(range(last, axis.count), axis.stride, range(len(shifts)), shifts)
    return [whole._replace(positions=range(last)), short] if last else [short]


def _phases(axis: Axis) -> list[_Slide]:
    """Every stride-th element of a transposed convolution is an ordinary one, of fewer taps."""
    axis = replace(axis, before=max(axis.before, 0))  # canonically, a surplus goes at the end
    slides = []
    for phase in range(min(axis.stride, axis.size)):
        reach = [phase + axis.before - tap * axis.dilation for tap in range(axis.kernel)]
        taps = [tap for tap, far in enumerate(reach) if far % axis.stride == 0]
        every = taps[1] - taps[0] if len(taps) > 1 else 1
        spaced = range(taps[0], taps[-1] + 1, every) if taps else range(0)
        shifts = [reach[tap] // axis.stride for tap in taps]
        slides.append(_Slide(range(phase, axis.size, axis.stride), 1, spaced, shifts))
    return slides


def _matrices(op: Op, w: Strided) -> tuple[str, Strided]:
    groups, (first, *rest) = op.attributes["group"], w.shape
    each = first // groups
    w = w.with_axes((groups, each, *rest), (each * w.strides[0], *w.strides))
    taps = range(3, len(w.shape))
    if groups > 1 and w.shape[1:3] == (1, 1):
        return "depthwise", w.transposed((1, *taps, 2, 0))
    return "dense", w.transposed((0, *taps, *((2, 1) if op.name == "Conv" else (1, 2))))


def _pooling(op: Op) -> str:
    if op.name == "MaxPool":
        return "largest"
    return "mean" if op.attributes["count_include_pad"] else "mean of elements"


def _within(x: Strided, first_axis: int, ranges: list[range]) -> Strided:
    for axis, kept in enumerate(ranges, first_axis):
        x = x.sliced(axis, kept.start, len(kept), kept.step)
    return x
