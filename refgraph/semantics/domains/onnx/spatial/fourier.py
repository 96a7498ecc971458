"""Fourier transforms. The last axis of a signal holds a real part, and perhaps an imaginary one."""

import math
import warnings
from functools import partial
from typing import Any

import numpy as np

from refgraph.errors import RefgraphWarning
from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance, Sum
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term, literal
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Fourier transforms")

PARTS = Rule("The last axis has size 1, for a real signal, or 2, for a complex one.")
ONE_SIDED = Rule("A one-sided transform is of a real signal, and its inverse of a complex one.")
SIGNAL_AXIS = Rule("The transformed axis is not the last.")
LENGTH = Rule("A transform's length is positive, if it is given or the transform is one-sided.")
FRAME_LENGTH = Rule("The length of a frame is positive.")
SIGNAL = Rule("`signal` is [N, length, parts].")
FRAMES = Rule("`frame_step` is positive, and a frame is no longer than the signal.")
WINDOW = Rule("`window` is a vector as long as a frame.")

NON_FINITE = Unspecified(
    "The transform of a signal that holds an infinity or a NaN is undefined: where infinities"
    " cancel depends on the algorithm.",
    undefined=True,
)


def _check_parts(x: Tensor, parts: Dim, onesided: int, inverse: int = 0) -> None:
    PARTS.require(not (dims.differ(parts, 1) and dims.differ(parts, 2)), f"found {x}")
    ONE_SIDED.require(not (onesided and dims.differ(parts, 2 if inverse else 1)), f"found {x}")


def _default_length(size: Any, inverse: int, onesided: int) -> Any:
    return 2 * (size - 1) if inverse and onesided else size


def _transformed(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int,
    onesided: int,
) -> Shape:
    length = None if dft_length is None else shapes.single(dft_length)
    position = -2 if axis is None else shapes.single(axis)
    if x.shape is None:
        return None
    _check_parts(x, x.shape[-1] if x.shape else 0, onesided, inverse)
    *sizes, _ = x.shape
    parts = 1 if inverse and onesided else 2
    if not isinstance(position, int):
        resized = onesided or length is not None
        return (*(shapes.unknown(len(sizes)) if resized else sizes), parts)
    position = shapes.check_axis(position, len(x.shape))
    SIGNAL_AXIS.require(position < len(sizes), f"the axis is {position} for {x}")
    if length is None:
        length = _default_length(sizes[position], inverse, onesided)
    if dft_length is not None or onesided:
        LENGTH.require(not dims.less(length, 1), f"it is {length}")
    sizes[position] = length // 2 + 1 if onesided and not inverse else length
    return (*sizes, parts)


def _signal(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int,
    onesided: int,
) -> tuple[Array, int, int]:
    """The elements that take part, as real or complex numbers; the length; and their axis."""
    position = (-2 if axis is None else axis.item()) % x.ndim
    default = _default_length(x.shape[position], inverse, onesided)
    length = default if dft_length is None else dft_length.item()
    numbers = np.ascontiguousarray(x).view(np.complex128) if x.shape[-1] == 2 else x
    used = length // 2 + 1 if inverse and onesided else length
    return numbers[(slice(None),) * position + (slice(used),)], length, position


def _norm(order: int, result: Array, *operands: Any, inverse: int, onesided: int) -> Array:
    """Of the signal behind each element, scaled as the transform is."""
    numbers, length, axis = _signal(*operands, inverse=inverse, onesided=onesided)
    norm = (np.add if order == 1 else np.hypot).reduce(np.abs(numbers), axis, keepdims=True)
    return np.broadcast_to(
        norm * (2 if onesided else 1) / length if inverse else norm, result.shape
    )


def _length(_: Array, *operands: Any, inverse: int, onesided: int) -> int:
    return _signal(*operands, inverse=inverse, onesided=onesided)[1]


def _error(result: Array, *operands: Any, **options: int) -> Array:
    length = _length(result, *operands, **options)
    growth = (2 if length.bit_count() == 1 else 8) * math.log2(length)
    return growth * _norm(2, result, *operands, **options)


def _stepwise(result: Array, *operands: Any, **options: int) -> Array:
    stages = math.log2(_length(result, *operands, **options))
    return np.asarray(np.abs(result) + math.sqrt(stages) * _norm(2, result, *operands, **options))


def _terms(places: Array, *operands: Any, inverse: int, onesided: int) -> Array:
    """Those of the formula, which some kernels add up as it stands."""
    numbers, length, axis = _signal(*operands, inverse=inverse, onesided=onesided)
    shape = [*numbers.shape[:-1], 1 if inverse and onesided else 2]
    shape[axis] = length // 2 + 1 if onesided and not inverse else length
    *index, part = np.unravel_index(places, shape)
    frequency = index.pop(axis)[:, None]
    rows = np.moveaxis(numbers[..., 0], axis, -1)[tuple(index)]
    turns = frequency * np.arange(rows.shape[-1]) % length / length
    terms: Array = rows * np.exp((2j if inverse else -2j) * np.pi * turns)
    return np.asarray(np.where(part[:, None], terms.imag, terms.real))


_OPTIONS: Options = {
    "types": {"T": typesets.FLOATS, "I": typesets.INDEX},
    "rules": (PARTS, ONE_SIDED, shapes.SINGLE, LENGTH, shapes.AXIS, SIGNAL_AXIS),
}


@family.primitive(
    "DFT",
    (20,),
    "T, setting(I), setting(int64) -> T",
    infer=_transformed,
    allowance=Allowance(
        "That of a sum of n terms with S = Σ|x|, plus g sqrt(Σ|x|²), both scaled as the transform"
        " is. g is 2 log2(n) if n is a power of two, and otherwise 8 log2(n), for Bluestein's three"
        " transforms. An angle has to be reduced to one turn before it is rounded.",
        _error,
        accumulates=True,
        sum=Sum(partial(_norm, 1), _length, _terms),
        stepwise=_stepwise,
    ),
    **_OPTIONS | {"open": (NON_FINITE,)},
    cost=costs.unknown,
    upgrade=upgrades.dft,
)
def dft(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    choose: Choices,
) -> Array:
    """The discrete Fourier transform: y[k] = Σ x[j] exp(-2πi jk / n).

    Takes:
        x: The signal. Its last axis holds the real part and, if its size is 2, the imaginary one.
        dft_length: n. The signal is first cut to this length, or extended with zeros.
        axis: The axis to transform along, a single value. By default it is -2.
        inverse: If 1, the exponent has the opposite sign, and the sum is divided by n.
        onesided: If 1, the spectrum has only its first n // 2 + 1 elements, since the rest mirror
            them. The inverse then gives a real signal.
    Gives:
        [*replaced(x.shape, along, length)[:-1], 1 if onesided and inverse else 2]
    Where:
        length = n // 2 + 1 if onesided and not inverse else n
        n = dft_length or (2 * (x.shape[along] - 1) if onesided and inverse else x.shape[along])
        along = -2 if axis is None else axis

    >>> op.DFT([[1.0], [2.0], [0.0], [0.0]], onesided=1)
    float32[3, 2] [[3.0, 0.0], [1.0, -2.0], [-1.0, 0.0]]
    """
    numbers, length, position = _signal(x, dft_length, axis, inverse=inverse, onesided=onesided)
    if not length:
        return np.empty((*x.shape[:-1], 2))
    if not numbers.shape[position]:
        numbers = numbers.sum(position, keepdims=True)  # a zero, which NumPy can extend
    forward, backward = (np.fft.rfft, np.fft.irfft) if onesided else (np.fft.fft, np.fft.ifft)
    y = (backward if inverse else forward)(numbers, length, position)
    y = np.ascontiguousarray(y).view(np.float64)
    lost = ~np.isfinite(numbers).all(position, keepdims=True)
    return choose.undefined(NON_FINITE, y, np.broadcast_to(lost, y.shape))


def _transformed_17(x: Tensor, length: Tensor | None = None, *, axis: int, **options: int) -> Shape:
    return _transformed(x, length, literal(axis, dtypes.INT64), **options)


@family.composite("DFT", (17,), "T, setting(I) -> T", infer=_transformed_17, **_OPTIONS)
def dft_17(
    op: Ops,
    x: Term,
    dft_length: Term | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Any:
    """`axis` is an attribute, and its default is 1.

    >>> op.DFT([[[1.0], [2.0]]])
    float32[1, 2, 2] [[[3.0, 0.0], [-1.0, 0.0]]]
    """
    return op.DFT(x, dft_length, axis, inverse=inverse, onesided=onesided)


def _framed(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int,
) -> Shape:
    if signal.shape is not None and len(signal.shape) == 2:
        if signal.data is None:  # when the node is typed, and not each time that it runs
            message = f"STFT needs a signal of rank 3; {signal} is read as a batch of real signals"
            warnings.warn(message, RefgraphWarning, stacklevel=2)
        signal = Tensor(signal.dtype, (*signal.shape, 1))
    batch, size, parts = shapes.with_rank(SIGNAL, signal, 3)
    _check_parts(signal, parts, onesided)
    lengths = [] if frame_length is None else [shapes.single(frame_length)]
    lengths += () if window is None else shapes.with_rank(WINDOW, window, 1)
    length = shapes.merge_dims(WINDOW, "the lengths of frame and window", *lengths or [size])
    FRAME_LENGTH.require(not dims.less(length, 1), f"a frame has the length {length}")
    step = shapes.single(frame_step)
    found = f"the step is {step}, for frames of {length} in a signal of {size}"
    FRAMES.require(not dims.less(step, 1) and not dims.less(size, length), found)
    frames = (size - length) // step + 1 if lengths else 1
    return (batch, frames, length // 2 + 1 if onesided else length, 2)


@family.composite(
    "STFT",
    (17,),
    "T, setting(I), T, setting(I) -> T",
    types={"T": typesets.FLOATS, "I": typesets.INDEX},
    rules=(PARTS, ONE_SIDED, shapes.SINGLE, FRAME_LENGTH, SIGNAL, FRAMES, WINDOW),
    infer=_framed,
    cost=costs.unknown,
)
def stft(
    op: Ops,
    signal: Term,
    frame_step: Term,
    window: Term | None = None,
    frame_length: Term | None = None,
    *,
    onesided: int = 1,
) -> Any:
    """The DFT of each frame of a signal. Frames start at equal steps, for as long as they fit.

    Takes:
        signal: [N, samples, parts], where the last axis is as for DFT. A signal of rank 2 is taken
            to be real, with a warning, since exporters write one.
        frame_step: The distance between the starts of two frames, a single value.
        window: A vector that each frame is first multiplied by.
        frame_length: The length of a frame. By default it is the window's, or else the signal's.
        onesided: If 1, only the first half of each spectrum is given, since the rest mirrors it.
    Gives:
        [signal.shape[0], frames, length // 2 + 1 if onesided else length, 2]
    Where:
        frames = (signal.shape[1] - length) // frame_step + 1
        length = frame_length or (signal.shape[1] if window is None else len(window))

    >>> op.STFT([[[1.0], [2.0], [4.0]]], 1, [1.0, 10.0])
    float32[1, 2, 2, 2] [[[[21.0, 0.0], [-19.0, 0.0]], [[42.0, 0.0], [-38.0, 0.0]]]]
    """
    if signal.rank == 2:
        signal = op.Unsqueeze(signal, [2])
    size = signal.shape[1]
    length = size if window is None else window.shape[0]
    if frame_length is not None:
        length = np.asarray(frame_length.tolist()).item()
    starts = np.arange(0, size - length + 1, np.asarray(frame_step.tolist()).item())
    frames = op.Gather(signal, np.add.outer(starts, np.arange(length)), axis=1)
    if window is not None:
        frames = frames * op.Unsqueeze(window, [1])
    return op.DFT(frames, onesided=onesided)
