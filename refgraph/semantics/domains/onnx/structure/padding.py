"""Operators that add to, or take from, the borders of a tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets, upgrades
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Family("Padding")

MODE = Rule("`mode` is constant, reflect or edge, or from opset 19 on wrap.")
TWO_PER_AXIS = Rule("`pads` has two entries for each axis that is padded.")
SOMETHING_LEFT = Rule("Negative pads leave no axis with a negative size.")
SOMETHING_TO_COPY = Rule("Except in constant mode, an axis that is padded keeps an element.")
ONE_PER_AXIS = Rule("`shape` has one entry for each axis that it applies to.")

CROP_FIRST = Unspecified(
    "An axis may be cropped at one end and padded with copies at the other. Canonically it is"
    " cropped first; the copies may instead be taken from the whole axis.",
    answers=("cropped first", "copied from the whole axis"),
)


def _reflected(positions: Array, size: int) -> Array:
    period = max(2 * size - 2, 1)
    return np.asarray(np.minimum(positions % period, -positions % period))


_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "reflect": _reflected,
    "edge": lambda positions, size: np.clip(positions, 0, size - 1),
    "wrap": lambda positions, size: positions % size,
}
"""For each mode that copies: the place on an axis that stands for any position, inside or out."""


def _padded(
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str,
) -> Shape:
    MODE.require(mode == "constant" or mode in _SOURCES, f"it is {mode!r}")
    if mode == "constant" and constant_value is not None:
        shapes.single(constant_value)
    amounts = shapes.listed(pads)
    if data.shape is None:
        return None
    rank = len(data.shape)
    positions = shapes.chosen_axes(axes, rank, rank)
    if positions is None:
        return shapes.unknown(rank)
    count = len(positions)
    TWO_PER_AXIS.require(not dims.differ(pads.size, 2 * count), f"it is {pads} for {count} axes")
    amounts = amounts or [UNKNOWN] * (2 * count)
    sizes = list(data.shape)
    for axis, before, after in zip(positions, amounts[:count], amounts[count:], strict=True):
        sizes[axis] = _padded_size(sizes[axis], before, after, mode)
    return tuple(sizes)


def _padded_size(size: Dim, before: Dim, after: Dim, mode: str) -> Dim:
    found = f"the pads are {before} and {after} for size {size}"
    SOMETHING_LEFT.require(not dims.less(size + before + after, 0), found)
    if mode != "constant" and (dims.less(0, before) or dims.less(0, after)):
        kept = size + dims.minimum(before, 0) + dims.minimum(after, 0)
        SOMETHING_TO_COPY.require(not dims.less(kept, 1), found)
    return size + before + after


def _framed(data: Array, widths: list[tuple[int, int]], filler: Array) -> Array:
    """`data` laid over a tensor of `filler`, which cuts off whatever sticks out."""
    shape = [size + sum(ends) for size, ends in zip(data.shape, widths, strict=True)]
    result = np.full(shape, filler.reshape(()), data.dtype)
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)
    inside = tuple(slice(max(before, 0), -after if after > 0 else None) for before, after in widths)
    result[inside] = data[kept]
    return result


def _extended(data: Array, axis: int, before: int, after: int, mode: str, crop: bool) -> Array:
    size = data.shape[axis]
    low, high = (max(-before, 0), size + min(after, 0)) if crop else (0, size)
    positions = np.arange(-before, size + after)
    return np.take(data, low + _SOURCES[mode](positions - low, high - low), axis)


_PAD_RULES = (
    MODE,
    shapes.SINGLE,
    shapes.VECTOR,
    shapes.AXIS,
    shapes.DISTINCT_AXES,
    TWO_PER_AXIS,
    SOMETHING_LEFT,
    SOMETHING_TO_COPY,
)


@family.primitive(
    "Pad",
    (19, 21, 23, 24, 25),
    "T, setting(int64), T, setting(I) -> T",
    types={"T": typesets.REARRANGED, "I": typesets.INDEX},
    rules=_PAD_RULES,
    open=(CROP_FIRST,),
    infer=_padded,
    allowance=MOVED,
    upgrade=upgrades.pad,
    moves=True,
)
def pad(
    data: Array,
    pads: Array,
    constant_value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
    choose: Choices,
) -> Array:
    """Adds elements at both ends of some axes, or removes them. `mode` says what is added:

    - constant: `constant_value`.
    - edge: copies of the element at that end.
    - reflect: the axis, mirrored about that element, as often as needed.
    - wrap: the axis again from its other end, as often as needed.

    Takes:
        data: The tensor to pad.
        pads: How many elements go before each padded axis, then how many go after each. A negative
            number removes elements.
        constant_value: A single value. By default it is zero, false or the empty string.
        axes: The axes to pad. By default all are.
        mode: constant, edge, reflect or wrap.
    Gives:
        replaced(data.shape, padded, [data.shape[axis] for axis in padded] + padding)
    Where:
        padded = range(data.ndim) if axes is None else axes
        padding = pads[:len(padded)] + pads[len(padded):]

    >>> op.Pad([1, 2, 3], [2, -1], 9)
    int64[4] [9, 9, 1, 2]
    >>> op.Pad([1, 2, 3], [3, 1], mode="reflect")
    int64[7] [2, 3, 2, 1, 2, 3, 2]
    """
    widths = [(0, 0)] * data.ndim
    for i, axis in enumerate(range(data.ndim) if axes is None else axes.tolist()):
        widths[axis] = int(pads[i]), int(pads[len(pads) // 2 + i])
    if mode == "constant":
        filler = dtypes.zero(data.dtype) if constant_value is None else constant_value
        return _framed(data, widths, filler)
    # Axes that shrink go first, so that nothing on the way is larger than the input or the result.
    for axis, (before, after) in sorted(enumerate(widths), key=lambda entry: sum(entry[1])):
        extend = partial(_extended, data, axis, before, after, mode)
        if before * after < 0:
            data = choose.either(CROP_FIRST, extend(crop=True), extend(crop=False))
        elif before or after:
            data = extend(crop=False)
    return data


@family.composite(
    "Pad",
    (11, 13, 18),
    "T, setting(int64), T, setting(I) -> T",
    types={
        "T": {1: typesets.IEEE | typesets.INTS, 13: typesets.CLASSIC | typesets.BFLOAT16},
        "I": typesets.INDEX,
    },
    added={"axes": 18},
    rules=(MODE,),
)
def pad_11(
    op: Ops,
    data: Term,
    pads: Term,
    constant_value: Term | None = None,
    axes: Term | None = None,
    *,
    mode: str = "constant",
) -> Any:
    """There is no `wrap` mode.

    >>> op.Pad([1, 2], [1, 2], mode="edge")
    int64[5] [1, 1, 2, 2, 2]
    """
    MODE.require(mode != "wrap", "it is 'wrap'")
    return op.Pad(data, pads, constant_value, axes, mode=mode)


@family.composite("Pad", (2,), "T -> T", types={"T": typesets.IEEE}, rules=(MODE,))
def pad_2(op: Ops, data: Term, *, pads: Ints, mode: str = "constant", value: float = 0.0) -> Any:
    """`pads` and the constant are attributes.

    Takes:
        value: The constant.
    Gives:
        data.shape + pads[:data.ndim] + pads[data.ndim:]

    >>> op.Pad([1.0], pads=[1, 0], value=0.5)
    float32[2] [0.5, 1.0]
    """
    return pad_11(op, data, op.constant(pads), op.constant(value, data.dtype), mode=mode)


def _centered(data: Tensor, shape: Tensor, *, axes: Ints | None) -> Shape:
    targets = shapes.listed_sizes(shape)
    if data.shape is None:
        return None
    rank = len(data.shape)
    positions = range(rank) if axes is None else shapes.check_axes(axes, rank)
    found = f"it is {shape} for {len(positions)} axes"
    ONE_PER_AXIS.require(not dims.differ(shape.size, len(positions)), found)
    changed = dict(zip(positions, targets or shapes.unknown(len(positions)), strict=True))
    return tuple(changed.get(axis, size) for axis, size in enumerate(data.shape))


@family.composite(
    "CenterCropPad",
    (18,),
    "T, setting(I) -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(shapes.VECTOR, shapes.SIZES, shapes.AXIS, shapes.DISTINCT_AXES, ONE_PER_AXIS),
    infer=_centered,
)
def center_crop_pad(op: Ops, data: Term, shape: Term, *, axes: Ints | None = None) -> Any:
    """Crops some axes to given sizes, or pads them with zeros. Both ends change alike, and an odd
    element is removed or added at the far end.

    Takes:
        data: The tensor to crop or pad.
        shape: The new size of each axis in `axes`.
        axes: The axes to change. By default all are.
    Gives:
        shape if axes is None else replaced(data.shape, axes, shape)

    >>> op.CenterCropPad([[1, 2, 3, 4, 5]], [2, 2])
    int64[2, 2] [[2, 3], [0, 0]]
    """
    sizes = data.shape if axes is None else [data.shape[axis] for axis in axes]
    growth = [target - size for target, size in zip(shape.tolist(), sizes, strict=True)]
    before = [total // 2 if total > 0 else -(-total // 2) for total in growth]
    after = [total - front for total, front in zip(growth, before, strict=True)]
    return op.Pad(data, before + after, None, None if axes is None else np.array(axes, np.int64))
