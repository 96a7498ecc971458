"""Pooling: one value for each channel from the elements under a sliding window."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Axis, Window
from refgraph.semantics.domains.onnx.sums import partials
from refgraph.semantics.domains.onnx.sums.extremes import TIED_ZEROS, UNORDERED
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Pooling")

STORAGE_ORDER = Rule("`storage_order` is 0 or 1.")
POWER = Rule("`p` is positive.")

ONLY_PADDING = Unspecified(
    "A window that holds no element of the input has no defined result. Canonically its maximum is"
    " the lowest value of the type, at index -1, and its mean is NaN.",
    undefined=True,
)
UNUSED_ELEMENTS = Unspecified(
    "With SAME padding and a stride wider than the window, elements are left over. Canonically they"
    " all come last. They may be shared between the ends, as negative padding.",
    answers=("they all come last", "shared, with an odd one last", "shared, with an odd one first"),
)
TIED_MAXIMA = Unspecified(
    "Of equal maxima, the first in row-major order is canonically the one whose index is given."
    " The last is allowed too.",
    answers=("the first", "the last"),
)
LATE_WINDOW = Unspecified(
    "With `ceil_mode`, a window that would start past the end of the input is canonically dropped."
    " Only version 22 of MaxPool and AveragePool says so; elsewhere the result may include it.",
    answers=("the window is dropped", "the window is kept"),
)
OVERHANG = Unspecified(
    "With `ceil_mode`, a window may reach past the padding. Canonically `count_include_pad` leaves"
    " out the taps out there, as PyTorch and onnxruntime do. It may count them too.",
    answers=("taps past the padding are left out", "taps past the padding are counted"),
)


def _pooled(x: Tensor, *, kernel_shape: Ints, **geometry: Any) -> Shape:
    batch, channels, *sizes = windows.layout(x, len(kernel_shape))
    return (batch, channels, *windows.sliding(sizes, kernel_shape, **geometry).counts)


def _window(x: Array, kernel_shape: Ints, choose: Choices, **geometry: Any) -> Window:
    def placed(axis: Axis) -> Axis:
        unused = axis.size - axis.reach(axis.count)
        if geometry["auto_pad"] not in windows.SAME or unused < 2:
            return axis
        return replace(axis, before=choose.either(UNUSED_ELEMENTS, 0, -(unused // 2), -unused // 2))

    return Window(tuple(map(placed, windows.sliding(x.shape[2:], kernel_shape, **geometry).axes)))


def _with_late_windows(shape: Ints, choose: Choices, **geometry: Any) -> dict[str, Any]:
    """The same attributes, or ones that keep every window that rounding up would count."""
    if not geometry["ceil_mode"] or geometry["auto_pad"] != "NOTSET":
        return geometry
    window = windows.sliding(shape[2:], geometry["kernel_shape"], **geometry)
    ends = [axis.after + axis.stride - 1 for axis in window.axes]
    padded: dict[str, Any] = dict(
        geometry, ceil_mode=0, pads=(*(axis.before for axis in window.axes), *ends)
    )
    counts = windows.sliding(shape[2:], geometry["kernel_shape"], **padded).counts
    is_kept = choose.either(LATE_WINDOW, False, counts != window.counts)
    return padded if is_kept else geometry


def _occupancy(window: Window) -> Array:
    """How many taps lie on an element, at each position."""

    def along(axis: Axis) -> Array:
        start = np.arange(axis.count) * axis.stride - axis.before
        first = np.maximum(-(start // axis.dilation), 0)
        last = np.minimum((axis.size - 1 - start) // axis.dilation, axis.kernel - 1)
        return np.asarray(np.maximum(last - first + 1, 0), np.float64)

    return functools.reduce(np.multiply.outer, map(along, window.axes))


def _max_pooled(x: Tensor, *, storage_order: int, results: int, **geometry: Any) -> list[Shape]:
    STORAGE_ORDER.require(storage_order in (0, 1), f"it is {storage_order}")
    return [_pooled(x, **geometry)] * results


def _places(x: Array, y: Array, window: Window, storage_order: int) -> list[Array]:
    """The flat index in `x` of the first element of each window that equals `y`, and the last."""
    plane = math.prod(window.sizes)
    within = np.arange(plane).reshape(window.sizes, order="F" if storage_order else "C")
    planes = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], *[1] * within.ndim)
    flat = planes * plane + within
    first, last = np.full(y.shape, -1), np.full(y.shape, -1)
    for _, positions, elements in window.taps():
        seen, best = x[elements], y[positions]
        equal = (seen == best) | (np.isnan(seen) & np.isnan(best))
        np.copyto(first[positions], flat[elements], where=equal & (first[positions] < 0))
        np.copyto(last[positions], flat[elements], where=equal)
    return [first, last]


@family.primitive(
    "MaxPool",
    (22,),
    "T -> T, int64?",
    types={"T": typesets.FLOATS | typesets.BYTES},
    rules=(*windows.RULES, STORAGE_ORDER),
    open=(UNUSED_ELEMENTS, ONLY_PADDING, UNORDERED, TIED_ZEROS, TIED_MAXIMA),
    infer=_max_pooled,
    allowance=allowances.MOVED,
    upgrade=upgrades.same_meaning,
)
def max_pool(
    x: Array,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    results: int,
    choose: Choices,
) -> list[Array]:
    """The largest element under a sliding window, in each channel. Padding never wins.

    Takes:
        ceil_mode: If 1, and `auto_pad` is NOTSET, the window takes one more position if elements
            are left over. It takes none that starts past the end of `x`.
        kernel_shape: The window's size on each spatial axis.
        storage_order: If 1, the indices count the spatial axes in column-major order.
        ...: As for Conv.
    Gives:
        [N, C, *positions]: The maxima.
        [N, C, *positions]: The index of each maximum in the flattened `x`.
    Where:
        positions = (sizes + padding - span) // strides + 1 + extra
        span = (kernel_shape - 1) * dilations + 1
        extra: 1 on an axis where `ceil_mode` adds a position, and otherwise 0.

    >>> op.MaxPool([[[-3.0, -1.0, -2.0]]], kernel_shape=[2], strides=[2], ceil_mode=1)
    [float32[1, 1, 2] [[[-1.0, -2.0]]], int64[1, 1, 2] [[[1, 2]]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    window = _window(x, kernel_shape, choose, auto_pad=auto_pad, ceil_mode=ceil_mode, **geometry)
    lowest = -np.inf if dtypes.is_float(x.dtype) else dtypes.bounds(x.dtype)[0]
    y = window.reduce(x, np.maximum, lowest)
    answers = [y]
    if results > 1:
        answers.append(choose.either(TIED_MAXIMA, *_places(x, y, window, storage_order)))
    if (zeros := y == 0).any() and np.signbit(x[x == 0]).any():
        signs = np.where(x == 0, np.copysign(1, x), np.nan)
        ends = [window.reduce(signs, end, np.nan) for end in (np.fmax, np.fmin)]
        answers[0] = choose.either(TIED_ZEROS, *(np.where(zeros, 0 * sign, y) for sign in ends))
    empty = np.broadcast_to(_occupancy(window) == 0, y.shape)
    answers = [choose.undefined(UNORDERED, answer, where=np.isnan(y)) for answer in answers]
    return [choose.undefined(ONLY_PADDING, answer, where=empty) for answer in answers]


@family.composite(
    "MaxPool",
    (1, 8, 10, 11, 12),
    "T -> T, int64?",
    types={"T": typesets.growing(typesets.IEEE, {12: typesets.BYTES})},
    added={"storage_order": 8, "output1": 8, "ceil_mode": 10, "dilations": 10},
    rules=(*windows.RULES, STORAGE_ORDER),
    open=(LATE_WINDOW,),
    infer=_max_pooled,
)
def max_pool_1(
    op: Ops,
    x: Term,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    storage_order: int = 0,
    strides: Ints | None = None,
    results: int,
) -> Any:
    """With `ceil_mode`, a window that starts past the end of `x` does not have to be dropped.

    >>> op.MaxPool([[[1.0, 2.0]]], kernel_shape=[1], strides=[2], ceil_mode=1, results=1)
    [float32[1, 1, 1] [[[1.0]]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    geometry |= {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "kernel_shape": kernel_shape}
    geometry = _with_late_windows(x.shape, op.choose, **geometry)
    return op.MaxPool(x, storage_order=storage_order, results=results, **geometry)


def _average(
    x: Array,
    choose: Choices,
    *,
    count_include_pad: int,
    kernel_shape: Ints,
    **geometry: Any,
) -> Array:
    window = _window(x, kernel_shape, choose, **geometry)
    total = window.reduce(x, np.add, 0)
    if not count_include_pad:
        count = _occupancy(window)
        return choose.undefined(
            ONLY_PADDING, total / count, np.broadcast_to(count == 0, total.shape)
        )
    padded = (replace(a, size=a.before + a.size + a.after, before=0) for a in window.axes)
    count = _occupancy(Window(tuple(padded)))
    return choose.either(OVERHANG, total / count, total / _taps(kernel_shape=kernel_shape))


def _taps(*_: Array, kernel_shape: Ints, **__: Any) -> float:
    return math.prod(map(float, kernel_shape))


def _under_window(places: Array, x: Array, *, kernel_shape: Ints, **geometry: Any) -> Array:
    window = windows.sliding(x.shape[2:], kernel_shape, **geometry)
    # An answer to an open question may have given the result more windows than these.
    shape = (*x.shape[:2], *(max(count, 1) for count in window.counts))
    image, channel, *positions = np.unravel_index(places % math.prod(shape), shape)
    return window.seen(x, (image[:, None], channel[:, None]), positions).reshape(len(places), -1)


_MEAN = allowances.summed(
    lambda x, **attributes: _average(x, Choices(), **attributes), _taps, _under_window, mean=True
)


@family.primitive(
    "AveragePool",
    (22,),
    "T -> T",
    types={"T": typesets.FLOATS},
    rules=windows.RULES,
    open=(UNUSED_ELEMENTS, ONLY_PADDING, OVERHANG),
    infer=_pooled,
    allowance=_MEAN,
    upgrade=upgrades.same_meaning,
)
def average_pool(
    x: Array,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
) -> Array:
    """The mean of the elements under a sliding window, in each channel.

    Takes:
        count_include_pad: If 1, padding counts as zeros. If 0, it does not count at all.
        ...: As for MaxPool.
    Gives:
        [N, C, *positions]

    >>> op.AveragePool([[[2.0, 4.0]]], kernel_shape=[2], pads=[1, 1])
    float32[1, 1, 3] [[[2.0, 3.0, 4.0]]]
    >>> op.AveragePool([[[2.0, 4.0]]], kernel_shape=[2], pads=[1, 1], count_include_pad=1)
    float32[1, 1, 3] [[[1.0, 3.0, 2.0]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    geometry |= {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "kernel_shape": kernel_shape}
    return _average(x, choose, count_include_pad=count_include_pad, **geometry)


@family.composite(
    "AveragePool",
    (7, 10, 11, 19),
    "T -> T",
    types={"T": typesets.IEEE},
    added={"ceil_mode": 10, "dilations": 19},
    rules=windows.RULES,
    open=(LATE_WINDOW,),
    infer=_pooled,
)
def average_pool_7(
    op: Ops,
    x: Term,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Any:
    """With `ceil_mode`, a window that starts past the end of `x` does not have to be dropped.

    >>> op.AveragePool([[[1.0, 2.0]]], kernel_shape=[1], strides=[2], ceil_mode=1)
    float32[1, 1, 1] [[[1.0]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    geometry |= {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "kernel_shape": kernel_shape}
    geometry = _with_late_windows(x.shape, op.choose, **geometry)
    return op.AveragePool(x, count_include_pad=count_include_pad, **geometry)


def norm(x: Array, p: int, axes: range) -> Array:
    """The p-norm, scaled by the largest element so that no power overflows or vanishes."""
    sizes = np.abs(x)
    largest = sizes.max(tuple(axes), keepdims=True, initial=0)
    scale = np.where(np.isfinite(largest) & (largest > 0), largest, 1)
    return np.asarray(scale * np.sum((sizes / scale) ** p, tuple(axes), keepdims=True) ** (1 / p))


def norm_allowance(count: Callable[..., Any], elements: Callable[..., Array]) -> Allowance:
    """`count` and `elements` are like those of a `Sum`, whose terms are the elements' powers."""

    def magnitude(result: Array, *_: Any, **__: Any) -> Array:
        logarithm = np.abs(np.log(np.where(result > 0, result, 1)))
        return np.asarray((4 + logarithm) * result)

    powers = allowances.Sum(
        lambda result, *_, **__: np.ones(result.shape),
        count,
        lambda places, x, *, p, **attributes: np.abs(elements(places, x, **attributes)) ** p,
        gain=lambda result, *_, **__: result,
    )
    text = (
        "(4 + |ln result|) |result|, plus the relative error of the sum of powers; the logarithm is"
        " for a rounded 1 / p."
    )
    bounds = allowances.between(0, math.inf)
    return Allowance(text, magnitude, accumulates=True, sum=powers, bounds=bounds)


def _lp_pooled(x: Tensor, *, p: int, **geometry: Any) -> Shape:
    POWER.require(p >= 1, f"`p` is {p}")
    return _pooled(x, **geometry)


@family.primitive(
    "LpPool",
    (2, 11, 18, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    added={"ceil_mode": 18, "dilations": 18},
    rules=(*windows.RULES, POWER),
    open=(UNUSED_ELEMENTS, LATE_WINDOW, partials.PARTIAL_POWERS),
    infer=_lp_pooled,
    allowance=norm_allowance(_taps, _under_window),
)
def lp_pool(
    x: Array,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    p: int = 2,
    pads: Ints | None = None,
    strides: Ints | None = None,
    choose: Choices,
    dtypes: list[DType | None],
) -> Array:
    """The norm (Σ |x|^p)^(1/p) of the elements under a sliding window, in each channel.

    Takes:
        p: The norm's order.
        ...: As for MaxPool.
    Gives:
        [N, C, *positions]

    >>> op.LpPool([[[3.0, -4.0, 0.0]]], kernel_shape=[2])
    float32[1, 1, 2] [[[5.0, 4.0]]]
    """
    geometry: dict[str, Any] = {"dilations": dilations, "pads": pads, "strides": strides}
    geometry |= {"auto_pad": auto_pad, "ceil_mode": ceil_mode, "kernel_shape": kernel_shape}
    window = _window(x, choose=choose, **_with_late_windows(x.shape, choose, **geometry))
    y, taps = np.empty((*x.shape[:2], *window.counts)), range(2, x.ndim)
    for rows, band in window.bands(len(x) * x.shape[1]):
        y[:, :, rows] = norm(band.unfold(x), p, taps).squeeze(tuple(taps))
    return partials.of_norm(y, p, dtypes[0], choose)
