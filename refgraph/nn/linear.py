"""Dense layers."""

from collections.abc import Callable, Sequence
from functools import partial

from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.nn.layer import Module

__all__ = ["MLP", "Linear"]

_ACTIVATIONS: dict[str, Callable[[TensorValue], TensorValue]] = {
    "silu": ops.silu,
    "gelu": ops.gelu,
    "gelu_tanh": partial(ops.gelu, approximate="tanh"),
    "relu": ops.relu,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
}


class Linear(Module):
    """x @ weight.T + bias. With `name`, the weights are `name.weight` and `name.bias`."""

    def __init__(
        self,
        in_dim: DimLike,
        out_dim: DimLike,
        dtype: DType,
        device: DeviceRef,
        has_bias: bool = False,
        quantization_encoding: None = None,
        *,
        name: str | None = None,
    ) -> None:
        stem = f"{name}." if name else ""
        self.device = device
        self.weight = Weight(
            f"{stem}weight", dtype, [out_dim, in_dim], device, quantization_encoding
        )
        self.bias = Weight(f"{stem}bias", dtype, [out_dim], device) if has_bias else None

    def __call__(self, x: TensorValueLike) -> TensorValue:
        product = ops.matmul(x, self.weight.T)
        return product if self.bias is None else product + self.bias


class MLP(Module):
    """down_proj(activation(gate_proj(x)) * up_proj(x))."""

    def __init__(
        self,
        dtype: DType,
        quantization_encoding: None,
        hidden_dim: int,
        feed_forward_length: int,
        devices: Sequence[DeviceRef],
        linear_cls: Callable[..., Linear] = Linear,
        has_bias: bool = False,
        activation_function: str = "silu",
    ) -> None:
        if activation_function not in _ACTIVATIONS:
            raise InputError(f"{activation_function!r} is none of {', '.join(_ACTIVATIONS)}")
        linear = partial(
            linear_cls,
            dtype=dtype,
            device=devices[0],
            has_bias=has_bias,
            quantization_encoding=quantization_encoding,
        )
        self.gate_proj = linear(hidden_dim, feed_forward_length)
        self.down_proj = linear(feed_forward_length, hidden_dim)
        self.up_proj = linear(hidden_dim, feed_forward_length)
        self.activation_function = _ACTIVATIONS[activation_function]

    def __call__(self, x: TensorValueLike) -> TensorValue:
        return self.down_proj(self.activation_function(self.gate_proj(x)) * self.up_proj(x))
