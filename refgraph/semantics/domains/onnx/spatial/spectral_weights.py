"""The weights that go with a Fourier transform: tapers for a frame, and bands for a spectrum.

Takes:
    output_datatype: The dtype that the result is cast to.
"""

import math
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Tensor
from refgraph.semantics import allowances, shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.encodings import conversions
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Spectral weights")

SIZES = Rule("No size is negative.")
SAMPLING = Rule("`dft_length` and `sample_rate` are positive.")
EDGES = Rule("The edges are finite, and 0 <= `lower_edge_hertz` <= `upper_edge_hertz`.")

NO_PERIOD = Unspecified(
    "A symmetric window of one element is undefined, as its period is 0. Canonically it is NaN.",
    undefined=True,
)

_NUMBERS = typesets.INTS | typesets.FLOATS
_TAPER: Options = {
    "types": {"I": typesets.INDEX, "T": _NUMBERS},
    "rules": (shapes.SINGLE, SIZES),
    "open": (NO_PERIOD, conversions.OUT_OF_RANGE),
}


def _taper_error(
    *_: Array, output_datatype: DType, alpha: float = 0.5, beta: float = 0.5, **__: Any
) -> Array:
    coarser = dtypes.unit_roundoff(dtypes.FLOAT32) / dtypes.unit_roundoff(output_datatype)
    return np.array(4 * (abs(alpha) + abs(beta)) * max(coarser, 1))


_COSINES = Allowance(
    "4, times |alpha| + |beta| where they exist, since an angle is rounded before its cosine. Even"
    " float64 gets the roundoff of float32, in which ONNX defines these.",
    _taper_error,
    accumulates=True,
)


def _taper_type(size: Tensor, *, output_datatype: DType, **_: Any) -> Tensor:
    length = shapes.single(size)
    SIZES.require(not dims.less(length, 0), f"`size` is {length}")
    return Tensor(output_datatype, (length,))


def _cosine_sum(
    coefficients: list[float], size: Array, periodic: int, dtype: DType, choose: Choices
) -> Array:
    period = size.item() if periodic else size.item() - 1
    angles = 2 * np.pi * np.arange(size.item()) / period
    # From the smallest term up, so that the ends of a Blackman window cancel to exactly 0.
    y = np.sum([c * np.cos(k * angles) for k, c in enumerate(coefficients)][::-1], axis=0)
    if dtypes.is_integer(dtype):
        y = conversions.to_integer(choose.rounded(y, dtypes.FLOAT32, units=2), dtype, choose)
    return choose.undefined(NO_PERIOD, y, where=np.full(y.shape, period == 0))


@family.primitive(
    "HannWindow", (17,), "setting(I) -> T", infer=_taper_type, allowance=_COSINES, **_TAPER
)
def hann_window(
    size: Array, *, output_datatype: DType = dtypes.FLOAT32, periodic: int = 1, choose: Choices
) -> Array:
    """The vector of 0.5 - 0.5 cos(t) at t = 2π i / period, for each i below `size`.

    Takes:
        size: The vector's length, a single value.
        periodic: If 1, the period is `size`. If 0, it is `size` - 1, so the vector is symmetric.
    Gives:
        [size]

    >>> op.HannWindow(4)
    float32[4] [0.0, 0.5, 1.0, 0.5]
    """
    return _cosine_sum([0.5, -0.5], size, periodic, output_datatype, choose)


@family.primitive(
    "HammingWindow",
    (29,),
    "setting(I) -> T",
    infer=_taper_type,
    allowance=_COSINES,
    **_TAPER,
    upgrade=upgrades.hamming_window,
)
def hamming_window(
    size: Array,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: DType = dtypes.FLOAT32,
    periodic: int = 1,
    choose: Choices,
) -> Array:
    """Like HannWindow, for alpha - beta cos(t).

    Takes:
        alpha: The constant term.
        beta: The cosine's amplitude.
        ...: As for HannWindow.

    >>> op.HammingWindow(3, periodic=0)
    float32[3] [0.08, 1.0, 0.08]
    """
    return _cosine_sum([alpha, -beta], size, periodic, output_datatype, choose)


@family.composite("HammingWindow", (17,), "setting(I) -> T", infer=_taper_type, **_TAPER)
def hamming_window_17(
    op: Ops, size: Term, *, output_datatype: DType = dtypes.FLOAT32, periodic: int = 1
) -> Any:
    """alpha is 25 / 46 and beta is 21 / 46.

    >>> op.HammingWindow(2)
    float32[2] [0.0869565, 1.0]
    """
    options = {"output_datatype": output_datatype, "periodic": periodic}
    return op.HammingWindow(size, alpha=25 / 46, beta=21 / 46, **options)


@family.primitive(
    "BlackmanWindow", (17,), "setting(I) -> T", infer=_taper_type, allowance=_COSINES, **_TAPER
)
def blackman_window(
    size: Array, *, output_datatype: DType = dtypes.FLOAT32, periodic: int = 1, choose: Choices
) -> Array:
    """Like HannWindow, for 0.42 - 0.5 cos(t) + 0.08 cos(2t).

    Takes:
        ...: As for HannWindow.

    >>> op.BlackmanWindow(4)
    float32[4] [0.0, 0.34, 1.0, 0.34]
    """
    return _cosine_sum([0.42, -0.5, 0.08], size, periodic, output_datatype, choose)


def _bands_type(*operands: Tensor, output_datatype: DType) -> Tensor:
    bands, length, rate, lower, upper = map(shapes.single, operands)
    SIZES.require(not dims.less(bands, 0), f"`num_mel_bins` is {bands}")
    SAMPLING.require(not (dims.less(length, 1) or dims.less(rate, 1)), f"found {length} and {rate}")
    if UNKNOWN not in (lower, upper):
        EDGES.require(0 <= lower <= upper < math.inf, f"they are {lower} and {upper}")
    return Tensor(output_datatype, (length // 2 + 1, bands))


@family.primitive(
    "MelWeightMatrix",
    (17,),
    "setting(I), setting(I), I, F, F -> T",
    types={"I": typesets.INDEX, "F": typesets.FLOATS, "T": _NUMBERS},
    rules=(shapes.SINGLE, SIZES, SAMPLING, EDGES),
    infer=_bands_type,
    allowance=allowances.relative(1),
)
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: DType = dtypes.FLOAT32,
    choose: Choices,
) -> Array:
    """A matrix that turns a one-sided spectrum into bands. Each input is a single value.

    The range between the two edges is cut into `num_mel_bins` + 2 parts that are equal on the mel
    scale, 2595 log10(1 + f / 700). The frequency f at which a part starts marks the row
    floor((dft_length + 1) * f / sample_rate). Column j is a triangle: 0 at mark j, 1 at mark j + 1
    and 0 at mark j + 2. ONNX's text does not place the marks; these are the ones of its example.

    Takes:
        num_mel_bins: The number of bands.
        dft_length: The length of the transform that gave the spectrum.
        sample_rate: The signal's samples per second.
        lower_edge_hertz: The frequency at which the range starts.
        upper_edge_hertz: The frequency at which it ends.
    Gives:
        [dft_length // 2 + 1, num_mel_bins]

    >>> op.MelWeightMatrix(1, 8, 100, 0.0, 50.0)
    float32[5, 1] [[0.0], [1.0], [0.0], [0.0], [0.0]]
    """
    parts, length = num_mel_bins.item() + 2, dft_length.item()
    lower, upper = lower_edge_hertz.item(), upper_edge_hertz.item()
    # Equal steps in mels are equal ratios of 700 + f.
    growth = np.expm1(np.arange(parts) / parts * math.log((700 + upper) / (700 + lower)))
    hertz = lower + (700 + lower) * growth
    marks = np.floor(choose.rounded((length + 1) * hertz / sample_rate.item(), dtypes.FLOAT32, 8))
    start, peak, end = marks[:-2], marks[1:-1], marks[2:]
    rows = np.arange(length // 2 + 1)[:, None]
    slope = np.where(rows < peak, (rows - start) / (peak - start), (end - rows) / (end - peak))
    return np.where(rows == peak, 1, np.where((start < rows) & (rows < end), slope, 0))
