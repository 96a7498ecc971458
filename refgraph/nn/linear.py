"""Dense layers."""

from collections.abc import Callable, Sequence
from functools import partial

from refgraph.dtype import DType
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.graph.quantization import QuantizationEncoding, stored_size
from refgraph.nn.activation import activation_function_from_name
from refgraph.nn.layer import Module

__all__ = ["MLP", "Linear"]


class Linear(Module):
    """x @ weight.T + bias. With `name`, the weights are `name.weight` and `name.bias`.

    With an encoding, `dtype` is uint8, each row of the weight is blocks, and the bias is float32.
    """

    def __init__(
        self,
        in_dim: DimLike,
        out_dim: DimLike,
        dtype: DType,
        device: DeviceRef,
        has_bias: bool = False,
        quantization_encoding: QuantizationEncoding | None = None,
        *,
        name: str | None = None,
    ) -> None:
        stem = f"{name}." if name else ""
        self.device = device
        shape = [out_dim, stored_size(in_dim, quantization_encoding)]
        self.weight = Weight(f"{stem}weight", dtype, shape, device, quantization_encoding)
        dtype = DType.float32 if quantization_encoding else dtype
        self.bias = Weight(f"{stem}bias", dtype, [out_dim], device) if has_bias else None

    def __call__(self, x: TensorValueLike) -> TensorValue:
        if encoding := getattr(self.weight, "quantization_encoding", None):
            product = ops.qmatmul(encoding, None, x, self.weight)
        else:
            product = ops.matmul(x, self.weight.T)
        return product if self.bias is None else product + self.bias


class MLP(Module):
    """down_proj(activation(gate_proj(x)) * up_proj(x))."""

    def __init__(
        self,
        dtype: DType,
        quantization_encoding: QuantizationEncoding | None,
        hidden_dim: int,
        feed_forward_length: int,
        devices: Sequence[DeviceRef],
        linear_cls: Callable[..., Linear] = Linear,
        has_bias: bool = False,
        activation_function: str = "silu",
    ) -> None:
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
        self.activation_function = activation_function_from_name(activation_function)

    def __call__(self, x: TensorValueLike) -> TensorValue:
        return self.down_proj(self.activation_function(self.gate_proj(x)) * self.up_proj(x))
