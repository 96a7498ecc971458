"""A table of vectors."""

from refgraph.dtype import DType
from refgraph.graph import DeviceRef, DimLike, TensorValue, TensorValueLike, Weight, ops
from refgraph.graph.quantization import QuantizationEncoding, stored_size
from refgraph.nn.layer import Module

__all__ = ["Embedding"]


class Embedding(Module):
    """Gives a row of its weight for each index. With an encoding, the rows are decoded."""

    def __init__(
        self,
        vocab_size: DimLike,
        hidden_dim: DimLike,
        dtype: DType,
        device: DeviceRef,
        quantization_encoding: QuantizationEncoding | None = None,
        name: str | None = None,
    ) -> None:
        shape = [vocab_size, stored_size(hidden_dim, quantization_encoding)]
        self.device = device
        self.weight = Weight(name or "weight", dtype, shape, device, quantization_encoding)

    def __call__(self, indices: TensorValueLike) -> TensorValue:
        rows = ops.gather(self.weight, indices, axis=0)
        encoding = getattr(self.weight, "quantization_encoding", None)
        return ops.dequantize(encoding, rows) if encoding else rows
