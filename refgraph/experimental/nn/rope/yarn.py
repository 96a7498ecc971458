"""YaRN's table, for texts longer than those that a model was trained on."""

from refgraph.graph import TensorValue
from refgraph.nn.rotations import rotations, yarn_frequencies, yarn_gain
from refgraph.trace.defaults import defaults
from refgraph.trace.tensor import functional

__all__ = ["positional_embedding"]


@functional
def positional_embedding(
    dim: int,
    base: float,
    max_sequence_length: int,
    original_max_sequence_length: int,
    alpha: float,
    beta: float,
) -> TensorValue:
    """A pair that turns more than `alpha` times in the original length keeps its frequency, and one
    that turns fewer than `beta` times is slowed by the ratio of the lengths."""
    dtype, device = defaults()
    factor = max_sequence_length / original_max_sequence_length
    blended = yarn_frequencies(dim, base, factor, original_max_sequence_length, (alpha, beta))
    return (rotations(blended, max_sequence_length) * yarn_gain(factor)).cast(dtype).to(device)
