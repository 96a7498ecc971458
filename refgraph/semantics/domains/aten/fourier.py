"""Fourier transforms, and the complex tensors that they give.

Takes:
    dim: The axes to transform over.
    normalization: For n elements in a transform, the result is divided by nothing (0), by √n (1) or
        by n (2).
"""

import math
from functools import partial
from typing import Any

import numpy as np

from refgraph.ir.dtypes import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, Array
from refgraph.ir.values import Tensor
from refgraph.semantics import shapes
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten import steps
from refgraph.semantics.domains.aten.axes import AXES
from refgraph.semantics.domains.aten.overloads import Overloads, Size
from refgraph.semantics.domains.aten.promotion import count
from refgraph.semantics.domains.onnx.spatial.fourier import NON_FINITE
from refgraph.semantics.rules import OPERAND_TYPES, Rule
from refgraph.semantics.signature import Ints

family = Overloads("ATen: Fourier transforms")

PAIRS = Rule("The last axis has size 2.")
TRANSFORM = Rule("`dim` is not empty, and `normalization` is 0, 1 or 2.")

_COMPLEX = {FLOAT32: COMPLEX64, FLOAT64: COMPLEX128}
_PARTS = {whole: part for part, whole in _COMPLEX.items()}

_transform = partial(family.overload, rules=(*AXES, TRANSFORM), open=(NON_FINITE,))


def _joined_type(x: Tensor) -> Tensor:
    OPERAND_TYPES.require(x.dtype in _COMPLEX, f"there are no complex numbers of {x}")
    shape = x.shape or ()
    shapes.merge_shapes(PAIRS, "the last sizes", shape[-1:], (2,))
    return Tensor(_COMPLEX[x.dtype], shape[:-1])


@steps.primitive("F -> Z", infer=_joined_type, allowance=MOVED)
def _joined(x: Array) -> Array:
    whole = np.ascontiguousarray(x, FLOAT64).view(COMPLEX128)
    return whole.reshape(x.shape[:-1])


@steps.primitive("Z -> F", infer=lambda x: Tensor(_PARTS[x.dtype], (*x.shape, 2)), allowance=MOVED)
def _parted(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1)


@family.overload("view_as_complex", "F -> Z", rules=(PAIRS,), moves=True)
def view_as_complex(op: Ops, x: Term) -> Any:
    """Each pair along the last axis as a real and an imaginary part.

    Takes:
        x [*outer, 2]: The real and the imaginary part of each number.
    Gives:
        outer

    >>> op.view_as_complex([[1.0, 2.0]])
    complex64[1] [(1+2j)]
    """
    return _joined(op, x)


@family.overload("view_as_real", "Z -> F", moves=True)
def view_as_real(op: Ops, x: Term) -> Any:
    """The reverse of `view_as_complex`.

    Gives:
        [*x.shape, 2]

    >>> op.view_as_real(array([1 + 2j], complex64))
    float32[1, 2] [[1.0, 2.0]]
    """
    return _parted(op, x)


def _axes(x: Term, dim: Ints, normalization: int) -> list[int]:
    TRANSFORM.require(dim and normalization in (0, 1, 2), f"they are {dim} and {normalization}")
    return shapes.check_axes(dim, x.rank)


def _scaled(op: Ops, y: Term, lengths: list[int], normalization: int, inverse: bool) -> Term:
    """An inverse DFT has already divided by the lengths."""
    power = inverse - normalization / 2
    return y * op.Pow(count(op, math.prod(lengths), y.dtype), power) if power else y


@_transform("_fft_r2c", "F -> Z")
def real_to_complex(op: Ops, x: Term, *, dim: Ints, normalization: int, onesided: bool) -> Any:
    """The discrete Fourier transform of real numbers.

    Takes:
        onesided: If set, the last axis in `dim` keeps only the frequencies up to half its length.
    Gives:
        replaced(x.shape, dim[-1], x.shape[dim[-1]] // 2 + 1) if onesided else x.shape

    >>> op._fft_r2c([1.0, 2.0], dim=[0], normalization=0, onesided=True)
    complex64[2] [(3+0j), (-1+0j)]
    """
    *others, last = axes = _axes(x, dim, normalization)
    y = op.DFT(op.Unsqueeze(x, [-1]), None, last, onesided=onesided)
    for axis in others:
        y = op.DFT(y, None, axis)
    return _joined(op, _scaled(op, y, [x.shape[axis] for axis in axes], normalization, False))


@_transform("_fft_c2c", "Z -> Z")
def complex_to_complex(op: Ops, x: Term, *, dim: Ints, normalization: int, forward: bool) -> Any:
    """The discrete Fourier transform of complex numbers.

    Takes:
        forward: If set, the exponent is negative, as in `_fft_r2c`. If not, it is positive.

    >>> op._fft_c2c(array([3, -1], complex64), dim=[0], normalization=2, forward=False)
    complex64[2] [(1+0j), (2+0j)]
    """
    y, axes = _parted(op, x), _axes(x, dim, normalization)
    for axis in axes:
        y = op.DFT(y, None, axis, inverse=not forward)
    return _joined(op, _scaled(op, y, [x.shape[axis] for axis in axes], normalization, not forward))


@_transform("_fft_c2r", "Z -> F")
def complex_to_real(op: Ops, x: Term, *, dim: Ints, normalization: int, last_dim_size: Size) -> Any:
    """The reverse of a one-sided `_fft_r2c`.

    Takes:
        last_dim_size: The result's size on the last axis in `dim`.
    Gives:
        replaced(x.shape, dim[-1], last_dim_size)

    >>> op._fft_c2r(array([3, -1], complex64), dim=[0], normalization=2, last_dim_size=2)
    float32[2] [1.0, 2.0]
    """
    y, (*others, last) = _parted(op, x), _axes(x, dim, normalization)
    for axis in others:
        y = op.DFT(y, None, axis, inverse=1)
    y = op.DFT(y, op.constant(last_dim_size), last, inverse=1, onesided=1)
    lengths = [*(x.shape[axis] for axis in others), last_dim_size]
    return op.Squeeze(_scaled(op, y, lengths, normalization, True), [-1])
