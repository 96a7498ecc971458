"""Relatives of Conv: with moved taps, with a memory, and with the product left out."""

import math
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, costs, shapes, typesets
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import convolution, interpolation, windows
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Convolution variants")

OFFSET_GROUPS = Rule("`offset_group` is positive and divides the number of channels.")
PER_TAP = Rule(
    "`mask` has a value, and `offset` a vector, for each offset group, tap and position."
)
CAUSAL_SHAPES = Rule("`x` is [N, C, L], `weight` is [C, 1, K], and a bias is [C].")
CAUSAL_SPAN = Rule("K and `dilation` are positive, and the window's span fits int64.")
STATE = Rule("`past_state` is [N, C, (K - 1) * dilation].")
ACTIVATION = Rule("`activation` is none, silu or swish.")
COLUMNS = Rule("`columns` is [N, C * taps, positions], for the window that the rest describes.")
IMAGE = Rule("`image_shape` and `block_shape` list the same number of sizes, 1 or more.")
ADDABLE = Rule("The elements are not strings, which have no sum.")


def _deformed(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    b: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int,
    **attributes: Any,
) -> Shape:
    channels = x.shape[1] if x.shape and len(x.shape) > 1 else UNKNOWN
    divides = offset_group >= 1 and not dims.differ(channels % offset_group, 0)
    OFFSET_GROUPS.require(divides, f"it is {offset_group} for {x}")
    shape = convolution.convolved(x, w, b, **attributes)
    if shape is None:
        return None
    batch, _, *counts = shape
    taps = offset_group * dims.product(w.shape[2:]) if w.shape else UNKNOWN
    for given, size in ((offset, taps * len(counts)), (mask, taps)):
        if given is not None:
            shapes.merge_shapes(PER_TAP, "the shapes", given.shape, (batch, size, *counts))
    return shape


def _moved_taps(
    x: Array, w: Array, offset: Array, offset_group: int, **geometry: Any
) -> list[Array]:
    """For each spatial axis, the coordinates of the taps: [N * offset_group, *kernel, *counts]."""
    window = windows.sliding(x.shape[2:], w.shape[2:], **geometry)
    rank = len(window.axes)
    offset = offset.reshape(len(x) * offset_group, *window.kernel, rank, *window.counts)
    grid = np.indices((*window.kernel, *window.counts), sparse=True)
    return [
        offset.take(i, 1 + rank) + (grid[rank + i] * a.stride + grid[i] * a.dilation - a.before)
        for i, a in enumerate(window.axes)
    ]


def _in_offset_groups(x: Array, offset_group: int) -> Array:
    return x.reshape(len(x) * offset_group, x.shape[1] // offset_group, *x.shape[2:])


def _weighted(seen: Array, x: Array, w: Array, mask: Array | None, group: int) -> Array:
    """The convolution, given what the taps see in each offset group."""
    if mask is not None:
        seen = seen * mask.reshape(len(seen), 1, *seen.shape[2:])
    return convolution.weighted(w, seen.reshape(*x.shape[:2], *seen.shape[2:]), group)


def _deformed_error(
    result: Array,
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    **geometry: Any,
) -> Array:
    coordinates = _moved_taps(x, w, offset, offset_group, **geometry)
    seen = interpolation.error(_in_offset_groups(x, offset_group), coordinates, radius=1)
    total = _weighted(seen, x, np.abs(w), None if mask is None else np.abs(mask), group)
    total = convolution.biased(total, None if b is None else np.abs(b))
    return np.asarray(total + convolution.terms(result, x, w) / 8 * np.abs(result))


@family.primitive(
    "DeformConv",
    (19, 22),
    "T, T, T, T, T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(*convolution.FILTER_RULES, convolution.BIAS, OFFSET_GROUPS, PER_TAP),
    open=(interpolation.NOWHERE, interpolation.ZERO_WEIGHTS),
    infer=_deformed,
    allowance=Allowance(
        "That of Conv, with each element that is read allowed the error of GridSample.",
        _deformed_error,
        accumulates=True,
    ),
    cost=costs.convolution,
)
def deform_conv(
    x: Array,
    w: Array,
    offset: Array,
    b: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """Conv, with each tap moved by a vector and scaled by a factor. A tap reads `x` by linear
    interpolation, with zeros all around it.

    Takes:
        offset: The vectors, shaped like the result but for axis 1. That axis is
            [offset_group, *kernel, spatial axis], flattened.
        mask: The factors, shaped like the result but for axis 1. That axis is
            [offset_group, *kernel], flattened. By default they are 1.
        offset_group: The channels are cut into this many runs, each with its own vectors and
            factors.
        ...: As for Conv.

    >>> op.DeformConv([[[2.0, 4.0]]], [[[10.0]]], [[[0.5, 0.75]]])
    float32[1, 1, 2] [[[30.0, 10.0]]]
    """
    geometry = {"dilations": dilations, "pads": pads, "strides": strides}
    coordinates = _moved_taps(x, w, offset, offset_group, **geometry)
    taps = [
        interpolation.zero_outside(interpolation.LINEAR.taps(along), size)
        for along, size in zip(coordinates, x.shape[2:], strict=True)
    ]
    seen = interpolation.blend(_in_offset_groups(x, offset_group), taps)
    y = convolution.biased(_weighted(seen, x, w, mask, group), b)
    finite = np.isfinite(x).all(axis=tuple(range(1, x.ndim)), keepdims=True)
    y = choose.either(interpolation.ZERO_WEIGHTS, y, np.where(finite, y, np.nan))
    lost = ~np.isfinite(offset).all(axis=1, keepdims=True)
    return choose.undefined(interpolation.NOWHERE, y, np.broadcast_to(lost, y.shape))


def _causal(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    past_state: Tensor | None = None,
    *,
    activation: str,
    dilation: int,
) -> list[Shape]:
    ACTIVATION.require(activation in ("none", "silu", "swish"), f"it is {activation!r}")
    batch, channels, length = shapes.with_rank(CAUSAL_SHAPES, x, 3)
    filters, one, kernel = shapes.with_rank(CAUSAL_SHAPES, weight, 3)
    biases = () if bias is None else shapes.with_rank(CAUSAL_SHAPES, bias, 1)
    CAUSAL_SHAPES.require(not dims.differ(one, 1), f"`weight` is {weight}")
    channels = shapes.merge_dims(CAUSAL_SHAPES, "the channels", channels, filters, *biases)
    history = (kernel - 1) * dilation
    valid = dilation >= 1 and not dims.less(kernel, 1) and not dims.at_least(history, 2**63 - 1)
    CAUSAL_SPAN.require(valid, f"K is {kernel} and `dilation` is {dilation}")
    past = None if past_state is None else past_state.shape
    state = shapes.merge_shapes(STATE, "the states", past, (batch, channels, history))
    return [(batch, channels, length), state]


@family.composite(
    "CausalConvWithState",
    (27, 29),
    "T, T, T, T -> T, T",
    types={"T": typesets.of("float16 bfloat16 float32")},
    added={"dilation": 29},
    rules=(CAUSAL_SHAPES, CAUSAL_SPAN, STATE, ACTIVATION),
    infer=_causal,
)
def causal_conv_with_state(
    op: Ops,
    x: Term,
    weight: Term,
    bias: Term | None = None,
    past_state: Term | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Term]:
    """Convolves each channel with its own filter, so that the last tap lies on the present element.
    A long signal can be fed in pieces, with a state handed from each to the next.

    Takes:
        x [N, C, L]: A piece of the signal.
        weight [C, 1, K]: A filter of K taps for each channel.
        bias [C]: What is added to each channel.
        past_state [N, C, (K - 1) * dilation]: The elements before `x`. By default they are zeros.
        activation: none, or silu or swish to apply Swish to the result.
        dilation: The distance between taps.
    Gives:
        [N, C, L]
        [N, C, (K - 1) * dilation]: The state for the next piece.

    >>> op.CausalConvWithState([[[1.0, 2.0]]], [[[10.0, 1.0]]], None, [[[5.0]]])
    [float32[1, 1, 2] [[[51.0, 12.0]]], float32[1, 1, 1] [[[2.0]]]]
    """
    batch, channels, length = x.shape
    history = (weight.shape[2] - 1) * dilation
    if past_state is None:
        past_state = op.constant(np.zeros((batch, channels, history), x.dtype))
    signal = op.Concat(past_state, x, axis=2)
    y = op.Conv(signal, weight, bias, dilations=[dilation], group=channels) if channels else x
    state = op.Slice(signal, [length], [length + history], [2])
    return [y if activation == "none" else op.Swish(y), state]


def _image(columns: Tensor, image_shape: Tensor, block_shape: Tensor, **geometry: Any) -> Shape:
    ADDABLE.require(columns.dtype != dtypes.STRING, f"found {columns}")
    batch, rows, positions = shapes.with_rank(COLUMNS, columns, 3)
    sizes, kernel = shapes.listed(image_shape), shapes.listed(block_shape)
    if sizes is None or kernel is None:
        too_long = dims.less(shapes.MAX_PROPAGATED, image_shape.size + block_shape.size)
        IMAGE.require(not too_long, f"found {image_shape} and {block_shape}")
        return None
    valid = len(sizes) == len(kernel) > 0 and not any(dims.less(size, 0) for size in sizes)
    IMAGE.require(valid, f"they are {sizes} and {kernel}")
    counts, taps = windows.sliding(sizes, kernel, **geometry).counts, dims.product(kernel)
    clash = dims.differ(rows % taps, 0) or dims.differ(positions, dims.product(counts))
    COLUMNS.require(not clash, f"found {columns} for {taps} taps and {counts} positions")
    return (batch, rows // taps, *sizes)


def _fold(columns: Array, image_shape: Array, block_shape: Array, **geometry: Any) -> Array:
    window = windows.sliding(image_shape.tolist(), block_shape.tolist(), **geometry)
    planes = (len(columns), columns.shape[1] // math.prod(window.kernel))
    image = np.zeros((*planes, *window.sizes), columns.dtype)
    window.fold(columns.reshape(*planes, *window.kernel, *window.counts), into=image)
    return image


@family.primitive(
    "Col2Im",
    (18,),
    "T, setting(int64), setting(int64) -> T",
    types={"T": typesets.CLASSIC_13},
    rules=(
        *(ADDABLE, shapes.VECTOR, IMAGE, COLUMNS),
        *(windows.LENGTHS, windows.POSITIVE, windows.FITS),
    ),
    open=(OVERFLOW,),
    infer=_image,
    allowance=allowances.summed(_fold, count=lambda _, x, image, block, **__: block.prod()),
)
def col2im(
    columns: Array,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Array:
    """Adds blocks into an image of zeros. A window moves over the image as for Conv, and at each
    position each tap adds one number. The sum of booleans is their Or.

    Takes:
        columns [N, rows, positions]: What is added. There is a row for each channel and tap. Taps
            and positions are counted in row-major order.
        image_shape: The image's spatial sizes.
        block_shape: The window's sizes.
        ...: As for Conv.
    Gives:
        [N, rows // prod(block_shape), *image_shape]

    >>> op.Col2Im([[[1, 2], [10, 20]]], [1, 3], [1, 2])
    int64[1, 1, 1, 3] [[[[1, 12, 20]]]]
    """
    return _fold(columns, image_shape, block_shape, dilations=dilations, pads=pads, strides=strides)
