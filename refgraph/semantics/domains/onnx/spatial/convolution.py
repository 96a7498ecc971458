"""Convolutions: a matrix product of the weights with what a sliding window sees."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, costs, shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Window
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Convolution")

KERNEL = Rule("`w` has the rank of `x`, and `kernel_shape`, if given, lists its spatial sizes.")
GROUPS = Rule("`group` is positive and divides the first size of `w`.")
CHANNELS = Rule("`x` has as many channels as `w` takes, over all groups.")
BIAS = Rule("The bias is a vector with an element for each channel of the result.")
OUTPUT_PADDING = Rule("`output_padding` is at least 0, and less than the stride or the dilation.")
FILTER_RULES = (KERNEL, GROUPS, CHANNELS, *windows.GEOMETRY)
RULES = (*FILTER_RULES, windows.AUTO_PAD, BIAS)

WEIGHT_ON_PADDING = Unspecified(
    "An infinite or NaN weight that lies on padding canonically gives NaN, as its product with"
    " zero. It may also be skipped.",
    strict=True,
    answers=("NaN", "the weight is skipped"),
)
SURPLUS = Unspecified(
    "Where more elements are asked for than the window covers, the surplus holds only the bias."
    " Canonically it all comes last. It may also be shared between the ends, as negative padding.",
    answers=("it all comes last", "it is shared between the ends"),
)
ODD_PADDING = Unspecified(
    "Before opset 11, ONNX names both ends as the one that loses more when `output_shape` leaves an"
    " odd amount to cut off. Canonically it is the end that later versions name.",
    answers=("the end that later versions name", "the other end"),
)


def _operand_shapes(
    x: Tensor, w: Tensor, group: int, kernel_shape: Ints | None
) -> tuple[Dims, Dims] | None:
    """The shapes of `x` and `w`, unless nothing tells their rank."""
    GROUPS.require(group >= 1, f"`group` is {group}")
    ranks = (x.rank, w.rank, len(kernel_shape) + 2 if kernel_shape else None)
    rank = next((rank for rank in ranks if rank is not None), None)
    if rank is None:
        return None
    x_shape, w_shape = windows.layout(x, rank - 2), shapes.with_rank(KERNEL, w, rank)
    kernel = shapes.merge_shapes(KERNEL, "the kernels", w_shape[2:], kernel_shape or None) or ()
    GROUPS.require(not dims.differ(w_shape[0] % group, 0), f"`group` is {group} and `w` is {w}")
    return x_shape, (*w_shape[:2], *kernel)


def with_bias(maps: Dim, b: Tensor | None) -> Dim:
    if b is None:
        return maps
    return shapes.merge_dims(BIAS, "the channels and biases", maps, *shapes.with_rank(BIAS, b, 1))


def convolved(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints | None,
    **geometry: Any,
) -> Shape:
    """The type rule of Conv."""
    known = _operand_shapes(x, w, group, kernel_shape)
    if known is None:
        return None
    (batch, channels, *sizes), (maps, group_channels, *kernel) = known
    shapes.merge_dims(CHANNELS, "the channels of `x` and `w`", channels, group_channels * group)
    return (batch, with_bias(maps, b), *windows.sliding(sizes, kernel, **geometry).counts)


def _matrices(w: Array, group: int) -> Array:
    """The weights as a matrix for each group, with a row for each entry of their first axis."""
    return w.reshape(group, w.shape[0] // group, math.prod(w.shape[1:]))


def _product(matrices: Array, columns: Array, counts: Ints) -> Array:
    """From [N, group * columns, *counts] to [N, group * rows, *counts]."""
    batch, (group, rows, width) = len(columns), matrices.shape
    product = matrices @ columns.reshape(batch, group, width, math.prod(counts))
    return product.reshape(batch, group * rows, *counts)


def weighted(w: Array, columns: Array, group: int) -> Array:
    """From what the taps see, [N, C, *kernel, *counts], to the convolution, [N, M, *counts]."""
    return _product(_matrices(w, group), columns, columns.shape[w.ndim :])


def biased(y: Array, b: Array | None) -> Array:
    return y if b is None else y + b.reshape(-1, *[1] * (y.ndim - 2))


def convolve(x: Array, w: Array, b: Array | None = None, *, group: int, **geometry: Any) -> Array:
    window = windows.sliding(x.shape[2:], w.shape[2:], **geometry)
    y = np.empty((len(x), len(w), *window.counts), x.dtype)
    for rows, band in window.bands(len(x) * x.shape[1]):
        y[:, :, rows] = biased(weighted(w, band.unfold(x), group), b)
    return y


def _convolve_skipping_padding(
    x: Array, w: Array, b: Array | None, *, group: int, **geometry: Any
) -> Array:
    window = windows.sliding(x.shape[2:], w.shape[2:], **geometry)
    y = np.zeros((len(x), len(w), *window.counts))
    for tap, positions, elements in window.taps():
        y[positions] += weighted(w[:, :, *tap], x[elements], group)
    return biased(y, b)


def terms(_: Array, x: Array, w: Array, *__: Any, **___: Any) -> int:
    """How many products one element of a convolution sums."""
    return math.prod(w.shape[1:])


def _after_bias(products: Array, b: Array | None, maps: Array) -> Array:
    """A row of terms for each element. A kernel may start its sum from the bias, and then every
    addition rounds at the size of the bias."""
    rows = products.reshape(len(maps), -1)
    return rows if b is None else np.column_stack([b[maps], rows])


def _products(
    places: Array, x: Array, w: Array, b: Array | None = None, *, group: int, **geometry: Any
) -> Array:
    window = windows.sliding(x.shape[2:], w.shape[2:], **geometry)
    image, map_, *positions = np.unravel_index(places, (len(x), len(w), *window.counts))
    channels = (map_ // (len(w) // group) * w.shape[1])[:, None] + np.arange(w.shape[1])
    products = window.seen(x, (image[:, None], channels), positions) * w[map_]
    return _after_bias(products, b, map_)


def _by_transform(direct: Allowance, *, transposed: bool) -> Allowance:
    """Winograd's and Fourier's transforms mix the elements of a tile or of a whole plane."""

    def error(_: Array, x: Array, w: Array, *__: Any, group: int, **___: Any) -> Any:
        if math.prod(w.shape[2:]) <= 1 or not w.size or not x.size:
            return 0
        spatial = tuple(range(2, x.ndim))
        peaks, lengths = np.abs(x).max(spatial), np.hypot.reduce(w.reshape(*w.shape[:2], -1), 2)
        matrices = _matrices(lengths, group)
        matrices = matrices.swapaxes(1, 2) if transposed else matrices
        parts = np.hypot.reduce(matrices * peaks.reshape(len(x), group, 1, -1), 3)
        # Winograd's is for small kernels, and magnifies the error of the sum over the channels.
        growth = 24 + 2.5 * math.sqrt(x.shape[1] / group) if max(w.shape[2:]) <= 7 else 4
        return growth * parts.reshape(len(x), -1, *[1] * len(spatial))

    text = (
        " Unless the profile is strict or the kernel has one tap, it is at least g times the length"
        " of the filter, whose C channels are each scaled by their largest magnitude in `x`. g is 4"
        " for the FFT, and 24 + 2.5 √C for Winograd's algorithm if no side is longer than 7."
    )
    return replace(direct, text=direct.text + text, transformed=error)


@family.primitive(
    "Conv",
    (1, 11, 22),
    "T, T, T -> T",
    types={"T": typesets.FLOATS_22},
    rules=RULES,
    open=(WEIGHT_ON_PADDING,),
    infer=convolved,
    allowance=_by_transform(allowances.summed(convolve, terms, _products), transposed=False),
    cost=costs.convolution,
)
def conv(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """Slides filters over `x`, without flipping them. At each position, a filter gives the sum of
    its weights times the elements under them, plus its bias. A *tap* is one place in the filter's
    window.

    Takes:
        x [N, C, *sizes]: A batch of N inputs, each with C channels and one or more spatial axes.
        w [M, C // group, *kernel]: The M filters.
        b [M]: The bias of each filter. By default it is zero.
        auto_pad: NOTSET leaves the padding to `pads`, and VALID adds none. SAME_UPPER and
            SAME_LOWER add the least that gives `ceil(sizes / strides)` positions, half at each end.
            An odd element goes last for SAME_UPPER, and first for SAME_LOWER.
        dilations: The distance between taps, on each spatial axis. By default it is 1.
        group: Channels and filters are each cut into this many runs. A filter sees only its own
            run.
        kernel_shape: The window's sizes. It only repeats what the shape of `w` says.
        pads: The padding before each spatial axis, then that after each. By default there is none.
        strides: How far the window moves, on each spatial axis. By default it is 1.
    Gives:
        [N, M, *positions]
    Where:
        positions = (sizes + padding - span) // strides + 1
        span = (kernel - 1) * dilations + 1
        padding: The padding of each spatial axis, at both ends together.

    >>> op.Conv([[[1.0, 2.0, 3.0, 4.0]]], [[[1.0, 10.0]]], [0.5], pads=[1, 0], strides=[2])
    float32[1, 1, 2] [[[10.5, 32.5]]]
    """
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    y = convolve(x, w, b, group=group, **geometry)
    if np.isfinite(w).all():
        return y
    skipped = _convolve_skipping_padding(x, w, b, group=group, **geometry)
    return choose.either(WEIGHT_ON_PADDING, y, np.where(np.isnan(y), skipped, y))


def _spread_shape(
    x: Tensor,
    w: Tensor,
    b: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Ints | None,
    **geometry: Any,
) -> Shape:
    known = _operand_shapes(x, w, group, kernel_shape)
    if known is None:
        return None
    (batch, channels, *counts), (w_channels, group_maps, *kernel) = known
    shapes.merge_dims(CHANNELS, "the channels of `x` and `w`", channels, w_channels)
    window = windows.spreading(counts, kernel, **geometry)
    for axis, extra in zip(window.axes, geometry["output_padding"] or (), strict=False):
        found = f"it is {extra} for stride {axis.stride} and dilation {axis.dilation}"
        OUTPUT_PADDING.require(0 <= extra < max(axis.stride, axis.dilation), found)
    return (batch, with_bias(group_maps * group, b), *window.sizes)


def _spread(x: Array, w: Array, b: Array | None, window: Window, group: int) -> Array:
    y = np.zeros((len(x), w.shape[1] * group, *window.sizes))
    for rows, band in window.bands(len(y) * y.shape[1]):
        columns = _product(_matrices(w, group).swapaxes(1, 2), x[:, :, rows], band.counts)
        band.fold(columns.reshape(*y.shape[:2], *band.kernel, *band.counts), into=y)
    return biased(y, b)


def _spread_either_way(
    x: Array, w: Array, b: Array | None = None, *, group: int, **geometry: Any
) -> list[Array]:
    """The canonical result, and the other one if there is a surplus to place."""
    shared = windows.spreading(x.shape[2:], w.shape[2:], **geometry)
    last = Window(tuple(replace(axis, before=max(axis.before, 0)) for axis in shared.axes))
    return [_spread(x, w, b, window, group) for window in dict.fromkeys([last, shared])]


def _spread_products(
    places: Array, x: Array, w: Array, b: Array | None = None, *, group: int, **geometry: Any
) -> Array:
    window = windows.spreading(x.shape[2:], w.shape[2:], **geometry)
    image, run, map_, *at = np.unravel_index(places, (len(x), group, w.shape[1], *window.sizes))
    channels = run[:, None] * (len(w) // group) + np.arange(len(w) // group)
    products = (
        window.seen(x, (image[:, None], channels), at, back=True) * w[channels, map_[:, None]]
    )
    return _after_bias(products, b, run * w.shape[1] + map_)


@family.primitive(
    "ConvTranspose",
    (11, 22),
    "T, T, T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(*RULES, OUTPUT_PADDING),
    open=(SURPLUS,),
    infer=_spread_shape,
    allowance=_by_transform(
        allowances.summed(
            lambda *operands, **attributes: np.max(_spread_either_way(*operands, **attributes), 0),
            lambda _, x, w, *__, group, **___: len(w) // group * math.prod(w.shape[2:]),
            _spread_products,
        ),
        transposed=True,
    ),
    cost=costs.transposed_convolution,
    upgrade=upgrades.same_meaning,
)
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """The transpose of Conv as a linear map. Each element of `x` adds its channel's filters, times
    itself, into the result. Then the bias is added.

    If `output_shape` or `auto_pad` sets the result's sizes, the excess is cut off, half at each
    end. An odd element comes off the end for SAME_UPPER, and otherwise off the start.

    Takes:
        x [N, C, *positions]: A batch of N inputs, each with C channels.
        w [C, maps, *kernel]: For each channel of `x`, a filter for each channel of its group in the
            result.
        b [maps * group]: The bias of each channel of the result. By default it is zero.
        auto_pad: SAME_UPPER and SAME_LOWER ask for the sizes `positions * strides`. VALID cuts
            nothing off, and NOTSET leaves that to `pads`.
        output_padding: How much each spatial axis grows at its end. By default it is 0.
        output_shape: The result's spatial sizes. It overrides `pads`.
        pads: How much is cut off the start of each spatial axis, then off the end of each.
        strides: How far apart neighbouring elements add their filters. By default it is 1.
        ...: As for Conv.
    Gives:
        [N, maps * group, *sizes]
    Where:
        sizes = (positions - 1) * strides + span + output_padding - padding
        padding: What is cut off each spatial axis, at both ends together.

    >>> op.ConvTranspose([[[1.0, 2.0]]], [[[1.0, 10.0, 100.0]]], strides=[2])
    float32[1, 1, 5] [[[1.0, 10.0, 102.0, 20.0, 200.0]]]
    """
    geometry = {"auto_pad": auto_pad, "dilations": dilations, "pads": pads, "strides": strides}
    sizing = {"output_padding": output_padding, "output_shape": output_shape}
    return choose.either(SURPLUS, *_spread_either_way(x, w, b, group=group, **geometry, **sizing))


@family.composite(
    "ConvTranspose",
    (1,),
    "T, T, T -> T",
    rules=(*RULES, OUTPUT_PADDING),
    open=(SURPLUS, ODD_PADDING),
    infer=_spread_shape,
)
def conv_transpose_1(
    op: Ops,
    x: Term,
    w: Term,
    b: Term | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Any:
    """With `output_shape`, an odd element may come off either end.

    >>> op.ConvTranspose([[[1.0, 2.0]]], [[[1.0, 10.0]]], output_shape=[2])
    float32[1, 1, 2] [[[12.0, 20.0]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "strides": strides}
    geometry |= {"output_padding": output_padding, "output_shape": output_shape}
    if output_shape:
        pads = None
        window = windows.spreading(x.shape[2:], w.shape[2:], **geometry)
        if any(axis.before > axis.after >= 0 for axis in window.axes):
            opposite = "SAME_LOWER" if auto_pad == "SAME_UPPER" else "SAME_UPPER"
            auto_pad = op.choose.either(ODD_PADDING, auto_pad, opposite)
    return op.ConvTranspose(x, w, b, auto_pad=auto_pad, group=group, pads=pads, **geometry)
