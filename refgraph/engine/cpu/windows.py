"""Describes convolution, its transpose and pooling as what one kernel does: slide some taps."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from refgraph.engine.planning.plan import Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Axis


class _Span(NamedTuple):
    """Evenly spaced positions. Unlike a range, it can hold a size that varies."""

    first: int
    length: int
    step: int = 1


class _Slide(NamedTuple):
    """Along one axis."""

    positions: _Span
    """Of the result."""
    step: int
    taps: _Span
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
        return tuple(slide.positions.length for slide in self.slides)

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
    shifts = [tap * axis.dilation - axis.before for tap in range(axis.kernel)]
    return _Slide(_Span(0, axis.count), axis.stride, _Span(0, axis.kernel), shifts)


def _within_padding(axis: Axis) -> list[_Slide]:
    """A last window that reaches past the padding is a part of its own, with fewer taps."""
    whole, last = _sliding(axis), axis.count - 1
    shifts = [shift + last * axis.stride for shift in whole.shifts]
    shifts = [shift for shift in shifts if shift < axis.size + axis.after]
    if len(shifts) == axis.kernel:
        return [whole]
    short = _Slide(_Span(last, 1), axis.stride, _Span(0, len(shifts)), shifts)
    return [whole._replace(positions=_Span(0, last)), short] if last else [short]


def _phases(axis: Axis) -> list[_Slide]:
    """Every stride-th element of a transposed convolution is an ordinary one, of fewer taps."""
    axis = replace(axis, before=max(axis.before, 0))  # canonically, a surplus goes at the end
    slides = []
    for phase in range(min(axis.stride, axis.size)):
        reach = [phase + axis.before - tap * axis.dilation for tap in range(axis.kernel)]
        taps = [tap for tap, far in enumerate(reach) if far % axis.stride == 0]
        spaced = _Span(taps[0] if taps else 0, len(taps), taps[1] - taps[0] if taps[1:] else 1)
        shifts = [reach[tap] // axis.stride for tap in taps]
        positions = _Span(phase, (axis.size - phase - 1) // axis.stride + 1, axis.stride)
        slides.append(_Slide(positions, 1, spaced, shifts))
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


def _within(x: Strided, first_axis: int, spans: list[_Span]) -> Strided:
    for axis, kept in enumerate(spans, first_axis):
        x = x.sliced(axis, *kept)
    return x
