"""Layers that normalise over the last axis."""

from collections.abc import Sequence

from refgraph.dtype import DType
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.nn.layer import Module

__all__ = ["LayerNorm", "RMSNorm"]


class LayerNorm(Module):
    """Its weights are on the first of `devices`."""

    def __init__(
        self,
        dims: DimLike,
        devices: Sequence[DeviceRef],
        dtype: DType,
        eps: float = 1e-5,
        use_bias: bool = True,
    ) -> None:
        self.weight = Weight("weight", dtype, [dims], devices[0])
        self.bias = Weight("bias", dtype, [dims], devices[0]) if use_bias else None
        self.eps = eps

    def __call__(self, input: TensorValueLike) -> TensorValue:
        weight, bias = self.weight, self.bias
        if bias is None:
            zeros = ops.constant(0, weight.dtype, weight.device).broadcast_to(weight.shape)
            return ops.layer_norm(input, weight, zeros, self.eps)
        return ops.layer_norm(input, weight, bias, self.eps)


class RMSNorm(Module):
    """Its weight is on the CPU, and moves to the device of the input. See `ops.rms_norm`."""

    def __init__(
        self,
        dim: DimLike,
        dtype: DType,
        eps: float = 1e-6,
        weight_offset: float = 0.0,
        multiply_before_cast: bool = True,
    ) -> None:
        self.weight = Weight("weight", dtype, [dim], DeviceRef.CPU())
        self.eps, self.weight_offset = eps, weight_offset
        self.multiply_before_cast = multiply_before_cast

    def __call__(self, x: TensorValueLike) -> TensorValue:
        x = TensorValue(x)
        weight = self.weight.to(x.device)
        return ops.rms_norm(x, weight, self.eps, self.weight_offset, self.multiply_before_cast)
