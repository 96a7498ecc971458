"""Pooling over the last axes. The batch axis may be missing.

Takes:
    x: The channels, with or without a batch axis before them.
    kernel_size: The window's size on each pooled axis. In any list, one entry stands for all axes.
    stride: How far the window moves. By default it is `kernel_size`.
    padding: The padding at each end of an axis.
    dilation: The distance between the window's taps.
    ceil_mode: If set, the window takes one more position if elements are left over. It takes none
        that starts past the end of `x`.
    count_include_pad: If set, padding counts as zeros. If not, it does not count at all.
    divisor_override: If given, each sum is divided by this and not by the count.
    output_size: The result's size on each pooled axis.
Where:
    positions = (sizes + 2 * padding - span) // (stride or kernel_size) + 1 + extra
    span = kernel_size
    extra: 1 on an axis where `ceil_mode` adds a position, and otherwise 0.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import FLOAT64, INT64, Array, DType
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.axes import along, counting, per_axis
from refgraph.semantics.domains.aten.overloads import Overloads, Sizes
from refgraph.semantics.domains.aten.promotion import converted, opmath
from refgraph.semantics.domains.onnx.spatial.pooling import ONLY_PADDING, OVERHANG, TIED_MAXIMA
from refgraph.semantics.domains.onnx.spatial.windows import sliding
from refgraph.semantics.domains.onnx.sums.extremes import UNORDERED
from refgraph.semantics.domains.onnx.sums.partials import PARTIAL_SUM, of_sum
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Overloads("ATen: pooling")

LAYOUT = Rule("Before the axes that are pooled, `x` has a channel axis and perhaps a batch axis.")

_max_pool = steps.settled("MaxPool", UNORDERED)
_mean_within_pads, _mean_of_taps = (steps.settled("AveragePool", OVERHANG, i) for i in (0, 1))


def _batched(op: Ops, x: Term, count: int, pool: Callable[[Term], list[Term]]) -> list[Term]:
    LAYOUT.require(x.rank - count in (1, 2), f"found {x.value}")
    if x.rank == count + 2:
        return pool(x)
    return [op.Squeeze(y, [0]) for y in pool(op.Unsqueeze(x, [0]))]


def _window(count: int, kernel: Ints, stride: Ints, padding: Ints, ceil: bool) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis(kernel, count),
        "strides": per_axis(stride or kernel, count),
        "pads": per_axis(padding, count) * 2,
        "ceil_mode": ceil,
    }


def _nested(count: int, row: list[Any]) -> str:
    """A row as an image of one channel."""
    return f"{'[' * count}{row}{']' * count}"


def _max_pooling(count: int) -> None:
    def meaning(
        op: Ops,
        x: Term,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
        results: int,
    ) -> Any:
        window = _window(count, kernel_size, stride, padding, ceil_mode)

        def pool(x: Term) -> list[Term]:
            y = _max_pool(op, x, dilations=per_axis(dilation, count), results=results, **window)
            return [y[0], *(op.Mod(places, math.prod(x.shape[2:])) for places in y[1:])]

        return _batched(op, x, count, pool)

    name, ones = f"max_pool{count}d_with_indices", "1, " * count
    meaning.__doc__ = f"""The standard MaxPool over the last {count} axes, in which a NaN wins.

    Gives:
        [*x.shape[:-{count}], *positions]: The maxima.
        [*x.shape[:-{count}], *positions]: The row-major position of each in its own channel.
    Where:
        sizes = x.shape[-{count}:]
        span = (kernel_size - 1) * dilation + 1

    >>> op.{name}({_nested(count, [1, 5, 7, 2])}, kernel_size={[1] * (count - 1) + [2]})
    [int64[{ones}2] {_nested(count, [5, 7])}, int64[{ones}2] {_nested(count, [1, 2])}]
    """
    questions = (TIED_MAXIMA, ONLY_PADDING)
    family.overload(name, "N -> N, int64?", rules=(LAYOUT,), open=questions)(meaning)


_max_pooling(2)
_max_pooling(3)


@steps.primitive("F, F -> F", infer=shapes.same_shape, allowance=MOVED)
def _overflowing(
    mean: Array,
    x: Array,
    *,
    kernel_shape: Ints,
    strides: Ints,
    pads: Ints,
    ceil_mode: int,
    dtypes: list[DType],
    choose: Choices,
) -> Array:
    """Kernels divide only after they have added up."""
    window = sliding(x.shape[2:], kernel_shape, strides=strides, pads=pads, ceil_mode=ceil_mode)
    add = partial(window.reduce, combine=np.add, initial=0)
    return of_sum(mean, add, x.astype(np.float64), dtypes[0], choose)


def _average(
    op: Ops, x: Term, window: dict[str, Any], count_include_pad: bool, divisor: int | None
) -> Term:
    taps = math.prod(window["kernel_shape"])

    def pool(x: Term) -> list[Term]:
        if divisor is None:
            y = _mean_within_pads(op, x, count_include_pad=count_include_pad, **window)
        else:
            y = _mean_of_taps(op, x, count_include_pad=1, **window) * taps / divisor
        return [_overflowing(op, y, x, **window)]

    count = len(window["kernel_shape"])
    if dtypes.is_float(x.dtype):
        return _batched(op, x, count, pool)[0]
    (mean,) = _batched(op, converted(op, x, FLOAT64), count, pool)
    # Less than the least step of a mean, so that rounding cannot take it below a whole number.
    nudge = 0.5 / max(taps, abs(divisor or 1))
    return converted(op, mean + op.Sign(mean) * nudge, x.dtype)


def _average_pooling(count: int) -> None:
    def meaning(
        op: Ops,
        x: Term,
        *,
        kernel_size: Ints,
        stride: Ints = (),
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        window = _window(count, kernel_size, stride, padding, ceil_mode)
        return _average(op, x, window, count_include_pad, divisor_override)

    name = f"avg_pool{count}d"
    meaning.__doc__ = f"""The standard AveragePool over the last {count} axes. Taps past the
    padding never count. A mean of integers is truncated.

    Gives:
        [*x.shape[:-{count}], *positions]
    Where:
        sizes = x.shape[-{count}:]

    >>> op.{name}({_nested(count, [1.0, 4.0])}, kernel_size={[1] * (count - 1) + [2]})
    float32[{"1, " * count}1] {_nested(count, [2.5])}
    """
    family.overload(name, "N -> N", rules=(LAYOUT,), open=(PARTIAL_SUM,))(meaning)


@family.overload("avg_pool1d", "N -> N", rules=(LAYOUT,), open=(PARTIAL_SUM,))
def avg_pool1d(
    op: Ops,
    x: Term,
    *,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """As `avg_pool2d`, over the last axis.

    Gives:
        [*x.shape[:-1], *positions]
    Where:
        sizes = x.shape[-1:]

    >>> op.avg_pool1d([[1.0, 4.0]], kernel_size=[2], padding=[1])
    float32[1, 2] [[0.5, 2.0]]
    """
    window = _window(1, kernel_size, stride, padding, ceil_mode)
    return _average(op, x, window, count_include_pad, None)


_average_pooling(2)
_average_pooling(3)


def _adaptive_mean(op: Ops, x: Term, sizes: Sizes) -> Term:
    """Each pooled axis becomes two: the windows, and the places of the widest window."""
    first = x.rank - len(sizes)
    taps, counts = opmath(x), op.constant(1)
    for i, (old, new) in enumerate(zip(x.shape[first:], sizes, strict=True)):
        axis, windows = first + 2 * i, op.Unsqueeze(counting(op, new), [1])
        starts, ends = windows * old / new, ((windows + 1) * old + (new - 1)) / new
        widest: Any = dims.minimum(old // dims.maximum(new, 1) + 2, old)
        places = starts + counting(op, widest)
        taps = op.Gather(taps, op.Min(places, old - 1), axis=axis)
        taps = op.Where(along(op, places < ends, axis, taps.rank - 1), taps, 0)
        counts = counts * along(op, op.Squeeze(ends - starts, [1]), i, len(sizes))
    sums = op.ReduceSum(taps, list(range(first + 1, taps.rank, 2)), keepdims=0)
    return (sums / converted(op, counts, sums.dtype)).computed_as(x.dtype)  # type: ignore[no-any-return]


def _adaptive_pooling(name: str, count: int) -> None:
    def meaning(op: Ops, x: Term, *, output_size: Sizes) -> Any:
        sizes = per_axis(output_size, count)
        LAYOUT.require(x.rank - count in (1, 2) and len(sizes) == count, f"found {x.value}")
        return _adaptive_mean(op, x, sizes)

    meaning.__doc__ = f"""Means over the last {count} of the axes, which get the sizes
    `output_size`. Of m windows on n elements, window i is from ⌊i n / m⌋ to before ⌈(i + 1) n / m⌉.

    Gives:
        [*x.shape[:-{count}], *sizes]
    Where:
        sizes = output_size if len(output_size) > 1 else [output_size[0]] * {count}

    >>> op.{name}({_nested(count, [1.0, 2.0, 6.0])}, output_size={[1] * (count - 1) + [2]})
    float32[{"1, " * count}2] {_nested(count, [1.5, 4.0])}
    """
    family.overload(name, "F -> F", rules=(LAYOUT,))(meaning)


_adaptive_pooling("adaptive_avg_pool1d", 1)
_adaptive_pooling("_adaptive_avg_pool2d", 2)
_adaptive_pooling("_adaptive_avg_pool3d", 3)


@family.overload("col2im", "T -> T")
def col2im(
    op: Ops,
    x: Term,
    *,
    output_size: Sizes,
    kernel_size: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
) -> Any:
    """The standard Col2Im on two axes: it adds each block into its place in an image.

    Takes:
        x [*batch, rows, blocks]: What is added. There is a row for each channel and tap.
        output_size: The image's height and width.
        stride: How far the window moves.
    Gives:
        [*batch, rows // (kernel_size[0] * kernel_size[-1]), output_size[0], output_size[-1]]

    >>> op.col2im([[1.0, 2.0], [10.0, 20.0]], output_size=[1, 3], kernel_size=[1, 2],
    ...           dilation=[1, 1], padding=[0, 0], stride=[1, 1])
    float32[1, 1, 3] [[[1.0, 12.0, 20.0]]]
    """
    image, block = (op.constant(per_axis(one, 2), INT64) for one in (output_size, kernel_size))
    window = {"dilations": per_axis(dilation, 2), "strides": per_axis(stride, 2)}
    columns = x if x.rank == 3 else op.Unsqueeze(x, [0])
    y = op.Col2Im(columns, image, block, pads=per_axis(padding, 2) * 2, **window)
    return y if x.rank == 3 else op.Squeeze(y, [0])
