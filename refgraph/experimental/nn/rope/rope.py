"""The layers, and the plain table."""

from refgraph.experimental.nn.module import Module, module_dataclass
from refgraph.graph import DimLike, TensorValue
from refgraph.nn import rotations
from refgraph.trace import Tensor
from refgraph.trace.defaults import defaults
from refgraph.trace.tensor import functional

__all__ = ["RotaryEmbedding", "TransposedRotaryEmbedding", "positional_embedding"]


@module_dataclass
class RotaryEmbedding(Module):
    """Turns neighbouring elements. `weight` is (position, pair, cosine and sine)."""

    weight: Tensor
    _interleaved = True

    @property
    def dim(self) -> int:
        return 2 * int(self.weight.shape[1])

    @property
    def max_sequence_length(self) -> int:
        return int(self.weight.shape[0])

    def forward(self, x: Tensor, start_pos: DimLike | Tensor = 0) -> Tensor:
        """`x` is (batch, sequence, heads, dim)."""
        turned: Tensor = functional(rotations.rotate)(x, self.weight, start_pos, self._interleaved)
        return turned


class TransposedRotaryEmbedding(RotaryEmbedding):
    """Pairs each element of a head's first half with its like in the second."""

    _interleaved = False


@functional
def positional_embedding(dim: int, base: float, max_sequence_length: int) -> TensorValue:
    """A `weight`, with the default dtype and device."""
    dtype, device = defaults()
    table = rotations.rotations(rotations.frequencies(dim, base), max_sequence_length)
    return table.cast(dtype).to(device)
