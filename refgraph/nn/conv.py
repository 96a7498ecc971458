"""Convolutions over one, two and three axes."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.graph import DeviceRef, TensorValue, Weight, ops
from refgraph.graph.ops.validation import check_rank
from refgraph.graph.type import HOST, ConvInputLayout
from refgraph.nn.layer import Module

__all__ = ["Conv1D", "Conv2d", "Conv3D"]

Sizes: TypeAlias = int | Sequence[int]


def per_axis(sizes: Sizes, axes: int, what: str) -> tuple[int, ...]:
    """One number stands for all the axes."""
    each = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * axes
    if len(each) != axes:
        raise InputError(f"{what} takes one number or {axes}, not {sizes}")
    return each


def named(name: str | None, part: str) -> str:
    return f"{name}.{part}" if name else part


class Convolution:
    """The settings and the arithmetic, for both kinds of module.

    The input is (batch, *axes, channels) and the filter (*kernel, in / groups, out). With
    `permute` they are as in PyTorch: (batch, channels, *axes) and (out, in / groups, *kernel).
    """

    def __init__(
        self,
        kernel: tuple[int, ...],
        in_channels: int,
        out_channels: int,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        num_groups: int,
        permute: bool,
    ) -> None:
        if num_groups < 1 or in_channels % num_groups or out_channels % num_groups:
            raise InputError(
                f"{num_groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        axes = len(kernel)
        if isinstance(padding, Sequence) and len(padding) == axes:
            padding = [size for size in padding for _ in range(2)]
        self.kernel_size, self.in_channels, self.out_channels = kernel, in_channels, out_channels
        self.stride = per_axis(stride, axes, "stride")
        self.dilation = per_axis(dilation, axes, "dilation")
        self.padding = per_axis(padding, 2 * axes, "padding")
        """Before and after each axis."""
        self.num_groups, self.permute = num_groups, permute

    def _filter_shape(self) -> list[int]:
        inner, outer = self.in_channels // self.num_groups, self.out_channels
        if self.permute:
            return [outer, inner, *self.kernel_size]
        return [*self.kernel_size, inner, outer]

    def _convolve(
        self, x: TensorValue, filter: TensorValue, bias: TensorValue | None
    ) -> TensorValue:
        axes = len(self.kernel_size)
        check_rank(x, axes + 2, "the input")
        filter, bias = filter.to(x.device), None if bias is None else bias.to(x.device)
        if self.permute:
            filter = filter.permute([*range(2, axes + 2), 1, 0])
        layout = ConvInputLayout.NCHW if self.permute else ConvInputLayout.NHWC
        op: Callable[..., TensorValue] = ops.conv3d if axes == 3 else ops.conv2d
        rest = self.num_groups, bias, layout
        if axes > 1:
            return op(x, filter, self.stride, self.dilation, self.padding, *rest)
        # A signal is an image of one row.
        row = 2 if self.permute else 1
        steps = (1, *self.stride), (1, *self.dilation), (0, 0, *self.padding)
        return ops.squeeze(op(ops.unsqueeze(x, row), filter[None], *steps, *rest), row)


class _Layer(Convolution, Module):
    _axes: int

    def __init__(
        self,
        kernel_size: Sizes,
        in_channels: int,
        out_channels: int,
        dtype: DType,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        num_groups: int = 1,
        device: DeviceRef | None = None,
        has_bias: bool = False,
        permute: bool = False,
        name: str | None = None,
    ) -> None:
        kernel = per_axis(kernel_size, self._axes, "kernel_size")
        super().__init__(
            kernel, in_channels, out_channels, stride, padding, dilation, num_groups, permute
        )
        self.device, place = device, device or HOST
        self.filter = Weight(named(name, "weight"), dtype, self._filter_shape(), place)
        self.bias = Weight(named(name, "bias"), dtype, [out_channels], place) if has_bias else None

    def __call__(self, x: TensorValue) -> TensorValue:
        return self._convolve(x, self.filter, self.bias)


class Conv1D(_Layer):
    """`padding` is one number, or (left, right)."""

    _axes = 1


class Conv2d(_Layer):
    """`padding` is one number, (height, width), or (top, bottom, left, right)."""

    _axes = 2


class Conv3D(_Layer):
    """Takes the kernel's three sizes, and then the arguments of `Conv2d` from `in_channels` on."""

    _axes = 3

    def __init__(self, depth: int, height: int, width: int, *args: Any, **kwargs: Any) -> None:
        super().__init__((depth, height, width), *args, **kwargs)
