"""The convolution over two axes."""

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.experimental import random
from refgraph.experimental.nn.module import Module
from refgraph.nn.conv import Convolution, Sizes, per_axis
from refgraph.trace import Tensor
from refgraph.trace.tensor import functional

__all__ = ["Conv2d"]


class Conv2d(Convolution, Module):
    """As `refgraph.nn.Conv2d`. The parameters start as standard normal draws; without a bias,
    `bias` is 0. Their names are their paths, so `name` changes nothing."""

    def __init__(
        self,
        kernel_size: Sizes,
        in_channels: int,
        out_channels: int,
        dtype: DType | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        num_groups: int = 1,
        device: Device | None = None,
        has_bias: bool = False,
        permute: bool = False,
        name: str | None = None,
    ) -> None:
        kernel = per_axis(kernel_size, 2, "kernel_size")
        super().__init__(
            kernel, in_channels, out_channels, stride, padding, dilation, num_groups, permute
        )
        self.weight = random.normal(self._filter_shape(), dtype=dtype, device=device)
        self.bias = random.normal([out_channels], dtype=dtype, device=device) if has_bias else 0

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias if isinstance(self.bias, Tensor) else None
        convolved: Tensor = functional(self._convolve)(x, self.weight, bias)
        return convolved
