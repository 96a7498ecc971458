"""A table of vectors."""

from refgraph.experimental import functional, random
from refgraph.experimental.nn.module import Module
from refgraph.graph import Dim, DimLike, Shape, ShapeLike
from refgraph.trace import Tensor

__all__ = ["Embedding"]


class Embedding(Module):
    """Gives for each index a vector of size `dim`, or a tensor of shape `dims`."""

    def __init__(
        self, vocab_size: DimLike, *, dim: DimLike | None = None, dims: ShapeLike | None = None
    ) -> None:
        if (dim is None) == (dims is None):
            raise TypeError("an Embedding takes one of `dim` and `dims`")
        self.weight = random.normal(
            [vocab_size, *(dims or ())] if dim is None else [vocab_size, dim]
        )

    @property
    def vocab_size(self) -> Dim:
        return self.weight.shape[0]

    @property
    def dims(self) -> Shape:
        return Shape(self.weight.shape[1:])

    @property
    def dim(self) -> Dim:
        if len(self.dims) != 1:
            raise TypeError(f"the entries are no vectors; their `dims` are {self.dims}")
        return self.dims[0]

    def forward(self, indices: Tensor) -> Tensor:
        rows: Tensor = functional.gather(self.weight, indices, axis=0)
        return rows
