"""Recipes for the operators that slide a window: convolutions and pools."""

import math
from typing import Any

from refgraph.data.elements import ANY, TIES, Interval
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.scope import Variable
from refgraph.fuzz.generator.sources import Source
from refgraph.ir import dtypes

Window = dict[str, Any]

_RANKS = (4, 3, 4, 4, 3, 5)


def image_shape(s: Context, ranks: tuple[int, ...] = _RANKS) -> Shape:
    rank = s.choice(ranks)
    sizes = [s.integer(2, 7 if rank < 5 else 4) for _ in range(rank - 2)]
    shape = [s.integer(1, 2), s.choice([2, 1, 3, 4]), *sizes]
    if s.scope.swarm.wide:
        shape[1] = operands.widened(s.scope, shape[1], 0.7)
        shape[-1] = operands.widened(
            s.scope, shape[-1], 0.3 if shape[1] > 4 else 1, 4000 // math.prod(shape[:-1]) + 8
        )
    return tuple(shape)


def image(s: Context, ranks: tuple[int, ...] = _RANKS, interval: Interval = ANY) -> Variable:
    shape = image_shape(s, ranks)
    x = s.data(ranks, interval, empty=False, shape=shape)
    return x if max(x.shape[2:]) > 2 else s.shaped(*shape, interval=interval)


def draw_window(
    source: Source, sizes: Shape, *, dilates: bool = True, auto: bool = True, sure: str = ""
) -> Window:
    """The attributes of a window that fits into these sizes without its pads. It is `sure`
    to have what that detail needs."""
    dilated = dilates and (sure == "dilations" or source.chance(0.35))
    strided = sure in ("strides", "ceil_mode", "output_padding") or source.chance(0.55)
    kernel = [min(source.choice([2, 3, 1, 2, 3, 4]), size) for size in sizes]
    room = [(size - 1) // max(k - 1, 1) for size, k in zip(sizes, kernel, strict=True)]
    window: Window = {
        "kernel_shape": kernel,
        "dilations": [source.integer(1, min(max(n, 1), 3)) for n in room] if dilated else None,
        "strides": [source.choice([2, 1, 2, 3]) for _ in sizes] if strided else None,
    }
    if auto and source.chance(0.8 if sure == "auto_pad" else 0.25):
        window["auto_pad"] = source.choice(["SAME_UPPER", "SAME_LOWER", "SAME_LOWER", "VALID"])
    elif source.chance(0.65):
        window["pads"] = [source.integer(0, k - 1) for k in kernel * 2]
    return window


def _positions(sizes: Shape, window: Window) -> list[int]:
    """How many places an explicitly padded window takes on each axis."""
    rank = len(sizes)
    pads = window.get("pads") or [0] * 2 * rank
    strides, dilations = (window[key] or [1] * rank for key in ("strides", "dilations"))
    spans = [(k - 1) * d + 1 for k, d in zip(window["kernel_shape"], dilations, strict=True)]
    return [(sizes[i] + pads[i] + pads[rank + i] - spans[i]) // strides[i] + 1 for i in range(rank)]


def filters(s: Context, x: Variable, *, auto: bool = True) -> tuple[Shape, Window]:
    """The shape of a convolution's weights, and its attributes."""
    channels = x.shape[1]
    group = s.choice([n for n in (1, 1, 2, channels, 4, channels) if channels % n == 0])
    window: Window = {
        **draw_window(s.source, x.shape[2:], auto=auto, sure=s.detail),
        "group": group,
    }
    count = s.choice([1, 1, 2]) if group > 4 else s.extent(1, 3, 65)
    return (group * count, channels // group, *window["kernel_shape"]), window


def _conv(s: Context) -> None:
    x = image(s)
    shape, window = filters(s, x)
    window["kernel_shape"] = s.maybe(window["kernel_shape"])
    s.emit(x, s.weight(x, *shape), s.optional(x, shape[0]), **window)


def _conv_transpose(s: Context) -> None:
    x = image(s, (4, 3, 4))
    (count, _, *kernel), window = filters(s, x)
    strides = window["strides"] or [1] * len(kernel)
    if window.get("auto_pad", "").startswith("SAME"):  # which must not need negative pads
        window["strides"] = list(map(min, strides, kernel))
    elif s.detail != "output_shape" and s.wants("output_padding", 0.4):
        window["output_padding"] = [s.integer(0, stride - 1) for stride in strides]
    elif "auto_pad" not in window and s.wants("output_shape", 0.3):
        spans = zip(x.shape[2:], strides, kernel, window["dilations"] or [1] * 3, strict=False)
        full = [(n - 1) * stride + (k - 1) * d + 1 for n, stride, k, d in spans]
        window |= {"pads": None, "output_shape": [max(n - s.integer(0, 2), 1) for n in full]}
    w = s.weight(x, x.shape[1], count // window["group"], *kernel)
    s.emit(x, w, s.optional(x, count), **window)


def _deform_conv(s: Context) -> None:
    x = image(s, (4,))
    shape, window = filters(s, x, auto=False)
    groups = s.choice([n for n in (1, 2) if x.shape[1] % n == 0])
    taps, places = groups * math.prod(shape[2:]), _positions(x.shape[2:], window)
    offset = s.weight(x, x.shape[0], 2 * taps, *places, interval=Interval(-1.5, 1.5))
    mask = s.optional(x, x.shape[0], taps, *places, interval=Interval(0, 1))
    w, bias = s.weight(x, *shape), s.optional(x, shape[0])
    s.emit(x, w, offset, bias, mask, offset_group=groups, **window)


def _causal_conv(s: Context) -> None:
    x = s.data((3,), empty=False)
    batch, channels, _ = x.shape
    taps, dilation = s.integer(2, 4), s.integer(1, 2) if s.has("dilation") else 1
    past = s.optional(x, batch, channels, (taps - 1) * dilation)
    w, bias = s.weight(x, channels, 1, taps), s.optional(x, channels)
    s.emit(x, w, bias, past, dilation=dilation, results=2)


def _col2im(s: Context) -> None:
    batch, channels, *sizes = image_shape(s, (4, 4, 5))
    window = draw_window(s.source, tuple(sizes), auto=False)
    shape = (batch, channels * math.prod(window["kernel_shape"]))
    dtype = operands.draw_dtype(s.scope, [x for x in s.allowed() if x != dtypes.STRING])
    columns = s.operand(dtype, (*shape, math.prod(_positions(tuple(sizes), window))), constancy=0)
    s.emit(columns, image_shape=sizes, block_shape=window["kernel_shape"], **window)


def _pool(s: Context) -> None:
    x = image(s, interval=TIES if s.op == "MaxPool" and s.chance(0.15) else ANY)
    auto = s.detail not in ("ceil_mode", "pads")
    window = draw_window(
        s.source, x.shape[2:], dilates=s.has("dilations"), auto=auto, sure=s.detail
    )
    results = s.integer(1, 2) if s.op == "MaxPool" and s.opset >= 8 else 1
    rounds_up = int("auto_pad" not in window and s.wants("ceil_mode", 0.45))
    s.emit(x, **window, ceil_mode=rounds_up, results=results)


def _max_unpool(s: Context) -> None:
    x = s.shaped(
        s.integer(1, 2), s.integer(1, 2), *(s.integer(1, 3) for _ in range(s.integer(1, 2)))
    )
    kernel = [s.integer(2, 3) for _ in x.shape[2:]]
    strides, pad = [s.integer(2, 3) for _ in kernel], s.integer(0, 1)
    spans = zip(x.shape[2:], strides, kernel, strict=True)
    shape = [*x.shape[:2], *((n - 1) * stride + k - pad for n, stride, k in spans)]
    places = s.source.units(math.prod(shape)).argsort(kind="stable")[: x.array.size]
    indices = operands.parameter(s.scope, places.reshape(x.shape))
    pads = [pad] * len(kernel) + [0] * len(kernel) if pad else None
    s.emit(
        x,
        indices,
        output_shape=s.maybe([*shape[:-1], shape[-1] + s.integer(0, 1)]),
        kernel_shape=kernel,
        strides=strides,
        pads=pads,
    )


RECIPES: dict[str, Recipe] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DeformConv": _deform_conv,
    "CausalConvWithState": _causal_conv,
    "Col2Im": _col2im,
    **each("MaxPool AveragePool LpPool", _pool),
    **each("GlobalAveragePool GlobalMaxPool GlobalLpPool", lambda s: s.emit(image(s))),
    "MaxUnpool": _max_unpool,
}
