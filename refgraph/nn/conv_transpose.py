"""Transposed convolutions over one axis."""

from typing import Any

from refgraph.dtype import DType
from refgraph.graph import DeviceRef, TensorValue, Weight, ops
from refgraph.graph.ops.validation import check_rank
from refgraph.graph.type import HOST, ConvInputLayout, FilterLayout
from refgraph.nn.conv import named
from refgraph.nn.layer import Module

__all__ = ["ConvTranspose1d", "WeightNormConvTranspose1d"]


class ConvTranspose1d(Module):
    """The input is (batch, length, channels) and the weight (kernel, out, in). With `permute` they
    are as in PyTorch: (batch, channels, length) and (in, out, kernel).

    The signal counts as an image of one row, so a tuple is as for `ops.conv2d_transpose`.
    """

    def __init__(
        self,
        length: int,
        in_channels: int,
        out_channels: int,
        dtype: DType,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int, int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        output_padding: int | tuple[int, int] = 0,
        device: DeviceRef | None = None,
        has_bias: bool = False,
        permute: bool = False,
        name: str | None = None,
    ) -> None:
        self.device, self.permute, place = device, permute, device or HOST
        self.stride = (1, stride) if isinstance(stride, int) else stride
        self.dilation = (1, dilation) if isinstance(dilation, int) else dilation
        self.padding = (0, 0, padding, padding) if isinstance(padding, int) else padding
        self.output_padding = (
            (0, output_padding) if isinstance(output_padding, int) else output_padding
        )
        shape = [in_channels, out_channels, length][:: 1 if permute else -1]
        self.weight = Weight(named(name, "weight"), dtype, shape, place)
        self.bias = Weight(named(name, "bias"), dtype, [out_channels], place) if has_bias else None

    def _filter(self) -> TensorValue:
        return self.weight

    def __call__(self, x: TensorValue) -> TensorValue:
        check_rank(x, 3, "the input")
        if self.permute:
            row, filter = 2, ops.unsqueeze(self._filter(), 2)
            layouts = ConvInputLayout.NCHW, FilterLayout.CFRS
        else:
            row, filter = 1, ops.unsqueeze(self._filter(), 0)
            layouts = ConvInputLayout.NHWC, FilterLayout.RSCF
        steps = self.stride, self.dilation, self.padding, self.output_padding
        image = ops.conv2d_transpose(ops.unsqueeze(x, row), filter, *steps, self.bias, *layouts)
        return ops.squeeze(image, row)


class WeightNormConvTranspose1d(ConvTranspose1d):
    """Each input channel's filter has the direction of `weight_v` and the length `weight_g`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        plain = vars(self).pop("weight")
        lengths = [plain.shape[0 if self.permute else -1], 1, 1]
        self.weight_g = Weight(f"{plain.name}_g", plain.dtype, lengths, plain.device)
        self.weight_v = Weight(f"{plain.name}_v", plain.dtype, plain.shape, plain.device)

    def _filter(self) -> TensorValue:
        order = [0, 1, 2] if self.permute else [2, 1, 0]
        v = self.weight_v.permute(order)
        return (v / ops.sqrt(ops.sum(ops.sum(v * v, 2), 1)) * self.weight_g).permute(order)
