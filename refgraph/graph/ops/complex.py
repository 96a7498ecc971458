"""Complex numbers, held as (real, imaginary) along a last axis of size 2."""

from refgraph.graph.dtype_promotion import promote
from refgraph.graph.ops.layout import stack
from refgraph.graph.ops.validation import check_axis, check_shape
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor

__all__ = ["as_interleaved_complex", "mul"]


def as_interleaved_complex(x: TensorValueLike) -> TensorValue:
    """Pairs up the elements along the last axis."""
    x = as_tensor(x)
    size = x.shape[check_axis(-1, x.rank)]
    return x.reshape([*x.shape[:-1], size // 2, 2])


def mul(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """The product of complex numbers, each held as a last axis of size 2."""
    x, y = promote(lhs, rhs)
    for one in (x, y):
        check_shape(one.shape[-1:], [2], "the last dim of complex numbers")
    a, b, c, d = x[..., 0], x[..., 1], y[..., 0], y[..., 1]
    return stack([a * c - b * d, a * d + b * c], axis=-1)
