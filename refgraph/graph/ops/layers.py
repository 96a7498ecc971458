"""Matrix products and normalisations."""

from typing import Any

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import emit
from refgraph.graph.dtype_promotion import adopt, cast, promote
from refgraph.graph.ops.validation import broadcast_shapes, check_axis, check_rank, check_shape
from refgraph.graph.shape import ShapeLike
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor


def matmul(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """As NumPy's: the leading axes broadcast, and a vector counts as a row or a column."""
    a, b = promote(lhs, rhs)
    if a.rank and b.rank:
        inner = b.shape[-2] if b.rank > 1 else b.shape[0]
        check_shape([inner], a.shape[-1:], f"the inner dim of {a.type} @ {b.type}")
        broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return emit("MatMul", a, b)


def outer(lhs: TensorValueLike, rhs: TensorValueLike) -> TensorValue:
    """The matrix whose element `[i, j]` is `lhs[i] * rhs[j]`."""
    a, b = promote(lhs, rhs)
    for vector in (a, b):
        check_rank(vector, 1, "an operand of outer")
    return emit("Unsqueeze", a, [1]) * b


def parameter(value: TensorValueLike, x: TensorValue, shape: ShapeLike, what: str) -> TensorValue:
    """A layer's scale or bias, in the dtype of its input."""
    given = adopt(value, x.dtype, x.device)
    check_shape(given.shape, shape, what)
    return cast(given, x.dtype)


def layer_norm(
    input: TensorValueLike, gamma: TensorValueLike, beta: TensorValueLike, epsilon: float
) -> TensorValue:
    """Normalises over the last axis."""
    x = as_tensor(input)
    width = [x.shape[check_axis(-1, x.rank)]]
    if epsilon <= 0:
        raise GraphError(f"epsilon has to be positive, not {epsilon}")
    scale, bias = parameter(gamma, x, width, "gamma"), parameter(beta, x, width, "beta")
    return emit("LayerNormalization", x, scale, bias, epsilon=float(epsilon), **_precision(x))


def rms_norm(
    input: TensorValueLike,
    weight: TensorValueLike,
    epsilon: float,
    weight_offset: float = 0.0,
    multiply_before_cast: bool = False,
) -> TensorValue:
    """x / sqrt(mean(x²) + epsilon) * (weight + weight_offset), over the last axis.

    The node rounds once, so `multiply_before_cast` changes nothing.
    """
    x = as_tensor(input)
    scale = parameter(weight, x, [x.shape[check_axis(-1, x.rank)]], "the weight")
    scale = scale + weight_offset if weight_offset else scale
    return emit("RMSNormalization", x, scale, epsilon=float(epsilon), **_precision(x))


def group_norm(
    input: TensorValueLike,
    gamma: TensorValueLike,
    beta: TensorValueLike,
    num_groups: int,
    epsilon: float,
) -> TensorValue:
    """Normalises groups of channels. The input is (batch, channels, ...)."""
    x = as_tensor(input)
    channels = [x.shape[check_axis(1, x.rank)]]
    scale, bias = parameter(gamma, x, channels, "gamma"), parameter(beta, x, channels, "beta")
    options = {"num_groups": num_groups, "epsilon": float(epsilon), **_precision(x)}
    return emit("GroupNormalization", x, scale, bias, attributes=options)


def _precision(x: TensorValue) -> dict[str, Any]:
    """ONNX keeps a norm's statistics in float32 unless it is told otherwise."""
    return {"stash_type": x.dtype} if x.dtype is DType.float64 else {}


def attention(
    q: TensorValue, k: TensorValue, v: TensorValue, attributes: dict[str, float]
) -> TensorValue:
    """ONNX's Attention, for `nn.MultiheadAttention`. MAX's `ops` has no such function."""
    return emit("Attention", q, k, v, shape=q.shape, attributes=attributes)
