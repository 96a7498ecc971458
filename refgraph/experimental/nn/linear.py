"""The dense layer."""

from refgraph.experimental import random
from refgraph.experimental.nn.module import Module
from refgraph.graph import Dim, DimLike
from refgraph.trace import Tensor

__all__ = ["Linear"]


class Linear(Module):
    """x @ weight.T + bias. Both start as standard normal draws; without a bias, `bias` is 0."""

    def __init__(self, in_dim: DimLike, out_dim: DimLike, *, bias: bool = True) -> None:
        self.weight = random.normal([out_dim, in_dim])
        self.bias: Tensor | int = random.normal([out_dim]) if bias else 0

    @property
    def in_dim(self) -> Dim:
        return self.weight.shape[1]

    @property
    def out_dim(self) -> Dim:
        return self.weight.shape[0]

    def forward(self, x: Tensor) -> Tensor:
        product = x @ self.weight.T
        return product + self.bias if isinstance(self.bias, Tensor) else product
