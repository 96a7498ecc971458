"""Layers that normalise over the last axis, or over groups of channels."""

from collections.abc import Sequence

from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.graph.ops.validation import check_shape
from refgraph.nn.layer import Module

__all__ = ["ConstantLayerNorm", "GroupNorm", "LayerNorm", "RMSNorm"]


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


class ConstantLayerNorm(Module):
    """A LayerNorm without weights. The result has the dtype and the device of the input."""

    def __init__(
        self, dims: int | tuple[int, ...], device: DeviceRef, dtype: DType, eps: float = 1e-5
    ) -> None:
        self.dims = dims if isinstance(dims, tuple) else (dims,)
        self.device, self.dtype, self.eps = device, dtype, eps

    def __call__(self, input: TensorValue) -> TensorValue:
        return ops.layer_norm(input, *_neutral(input, self.dims), self.eps)


class GroupNorm(Module):
    """The input is (batch, channels, ...). The weights are float32, and move to its device."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceRef | None = None,
    ) -> None:
        check_groups(num_groups, num_channels)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight, self.bias = (
            Weight(name, DType.float32, [num_channels], device or DeviceRef.CPU())
            if affine
            else None
            for name in ("weight", "bias")
        )

    def __call__(self, x: TensorValue) -> TensorValue:
        return norm_groups(x, self.weight, self.bias, self.num_groups, self.num_channels, self.eps)


def check_groups(groups: int, channels: int) -> None:
    if groups < 1 or channels % groups:
        raise InputError(f"{groups} groups do not divide {channels} channels")


def norm_groups(
    x: TensorValue,
    weight: TensorValue | None,
    bias: TensorValue | None,
    groups: int,
    channels: int,
    eps: float,
) -> TensorValue:
    """GroupNorm, for both kinds of module."""
    check_shape(x.shape[1:2], [channels], f"the channels of {x.type}")
    if weight is None or bias is None:
        weight, bias = _neutral(x, [channels])
    return ops.group_norm(x, weight.to(x.device), bias.to(x.device), groups, eps)


def _neutral(x: TensorValue, shape: Sequence[int]) -> tuple[TensorValue, TensorValue]:
    """A scale and a bias that change nothing."""
    one, zero = (ops.constant(fill, x.dtype, x.device).broadcast_to(shape) for fill in (1, 0))
    return one, zero
