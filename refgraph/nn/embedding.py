"""A table of vectors."""

from refgraph.dtype import DType
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.nn.layer import Module

__all__ = ["Embedding"]


class Embedding(Module):
    """Gives a row of its weight for each index."""

    def __init__(
        self,
        vocab_size: DimLike,
        hidden_dim: DimLike,
        dtype: DType,
        device: DeviceRef,
        quantization_encoding: None = None,
        name: str | None = None,
    ) -> None:
        shape = [vocab_size, hidden_dim]
        self.device = device
        self.weight = Weight(name or "weight", dtype, shape, device, quantization_encoding)

    def __call__(self, indices: TensorValueLike) -> TensorValue:
        return ops.gather(self.weight, indices, axis=0)
