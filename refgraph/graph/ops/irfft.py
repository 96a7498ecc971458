"""The inverse of the Fourier transform of a real signal."""

import math
from enum import StrEnum

import numpy as np

from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.dim import StaticDim
from refgraph.graph.ops.layout import concat, pad, unsqueeze
from refgraph.graph.ops.validation import check_axis, check_shape
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor


class Normalization(StrEnum):
    BACKWARD = "backward"
    ORTHO = "ortho"
    FORWARD = "forward"


def irfft(
    input_tensor: TensorValueLike,
    n: int | None = None,
    axis: int = -1,
    normalization: Normalization | str = Normalization.BACKWARD,
    input_is_complex: bool = False,
    buffer_size_mb: int = 512,
) -> TensorValue:
    """As NumPy's `irfft`. With `input_is_complex`, the last axis holds (real, imaginary) and
    `axis` counts without it."""
    x, norm = as_tensor(input_tensor), Normalization(normalization)
    if input_is_complex:
        check_shape(x.shape[-1:], [2], "the last dim of complex numbers")
    else:
        x = pad(unsqueeze(x, -1), [0, 0] * x.rank + [0, 1])
    axis = check_axis(axis, x.rank - 1)
    bins = x.shape[axis]
    if not isinstance(bins, StaticDim):
        raise GraphError(f"irfft needs a static size along its axis, not {bins}")
    n = 2 * (int(bins) - 1) if n is None else n
    if n < 1:
        raise GraphError(f"irfft cannot give {n} points")

    # The whole spectrum is the first half, then its conjugates in reverse.
    x, half = x.transpose(axis, -2), n // 2 + 1
    x = (
        x[..., :half, :]
        if half <= int(bins)
        else pad(x, [0, 0] * (x.rank - 2) + [0, half - int(bins), 0, 0])
    )
    mirrored = x[..., n - half : 0 : -1, :] * np.array([1.0, -1.0])
    spectrum = concat([x, mirrored], axis=-2)
    signal = emit("DFT", unsqueeze(spectrum, 0), inverse=1)[0, ..., 0].transpose(axis, -1)
    if norm is Normalization.BACKWARD:
        return signal
    return signal * (math.sqrt(n) if norm is Normalization.ORTHO else float(n))
