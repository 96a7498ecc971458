"""Layers that normalise. Weights start as ones, and biases as zeros."""

from refgraph.experimental import functional
from refgraph.experimental.nn.module import Module
from refgraph.graph import Dim, DimLike
from refgraph.nn.norm import check_groups, norm_groups
from refgraph.trace import Tensor
from refgraph.trace.tensor import functional as lifted

__all__ = ["GemmaRMSNorm", "GroupNorm", "LayerNorm", "RMSNorm"]


class LayerNorm(Module):
    """The node rounds once, so `keep_dtype` changes nothing."""

    def __init__(
        self,
        dim: DimLike,
        eps: float = 1e-5,
        *,
        keep_dtype: bool = True,
        elementwise_affine: bool = True,
        use_bias: bool = True,
    ) -> None:
        self.dim, self.eps = dim, eps
        self.weight = Tensor.ones([dim]) if elementwise_affine else None
        self.bias = Tensor.zeros([dim]) if elementwise_affine and use_bias else None

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (
            Tensor.full([self.dim], fill, dtype=x.dtype, device=x.device) if own is None else own
            for own, fill in ((self.weight, 1), (self.bias, 0))
        )
        normalised: Tensor = functional.layer_norm(x, weight, bias, self.eps)
        return normalised


class RMSNorm(Module):
    def __init__(self, dim: DimLike, eps: float = 1e-6) -> None:
        self.weight, self.eps = Tensor.ones([dim]), eps

    @property
    def dim(self) -> Dim:
        return self.weight.shape[0]

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = functional.rms_norm(x, self.weight, self.eps)
        return normalised


class GemmaRMSNorm(RMSNorm):
    """Scales by 1 + weight."""

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = functional.rms_norm(x, self.weight, self.eps, weight_offset=1.0)
        return normalised


class GroupNorm(Module):
    """The input is (batch, channels, ...)."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        check_groups(num_groups, num_channels)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine
        self.weight = Tensor.ones([num_channels]) if affine else None
        self.bias = Tensor.zeros([num_channels]) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        normalised: Tensor = _norm_groups(
            x, self.weight, self.bias, self.num_groups, self.num_channels, self.eps
        )
        return normalised


_norm_groups = lifted(norm_groups)
