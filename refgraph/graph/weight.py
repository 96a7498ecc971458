"""Weights: tensors that a graph names and a registry supplies."""

import copy
from typing import Self

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph import ops
from refgraph.graph.builder import Builder, current
from refgraph.graph.hidden_inputs import External
from refgraph.graph.quantization import QuantizationEncoding
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.type import HOST, DeviceRef, TensorType
from refgraph.graph.value import TensorValue
from refgraph.ir.dtypes import Array

__all__ = ["Weight"]


class Weight(TensorValue):
    """Usable wherever a tensor is. It joins each graph that uses it, and remembers none."""

    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: ShapeLike,
        device: Device | DeviceRef,
        quantization_encoding: QuantizationEncoding | None = None,
        align: int | None = None,
        sharding_strategy: None = None,
        _placeholder: bool = False,
    ) -> None:
        if sharding_strategy is not None:
            raise NotImplementedError("refgraph has no sharded weights")
        self.name, self.align = name, align
        self.quantization_encoding, self.sharding_strategy = quantization_encoding, None
        self._type = TensorType(dtype, shape, device)
        self._placeholder = _placeholder
        """Whether, in a subgraph, the name comes after the prefix of each call."""
        self._own_name = name
        """A module renames its weights after their paths, and each path ends in this."""
        self._contents: Array | None = None
        """What a module has loaded for it."""

    @property
    def original_dtype_and_shape(self) -> tuple[DType, Shape]:
        """Its own: refgraph never changes how a weight is stored."""
        return self.dtype, self.shape

    def _here(self) -> TensorValue:
        return add_weight(current(), self, on_host=True)

    def __deepcopy__(self, memo: object) -> Self:
        return copy.copy(self)

    def __repr__(self) -> str:
        return f"Weight({self.name!r}, {self.type})"


def add_weight(builder: Builder, weight: Weight, on_host: bool) -> TensorValue:
    key = (weight.name, weight._placeholder)
    if key not in builder.weights:
        type = TensorType(weight.dtype, weight.shape, HOST if on_host else weight.device)
        value = builder.external(External(weight.name, type, weight._placeholder))
        # In the outermost scope, so that every branch and loop can use the one transfer.
        with builder.active(), builder.inside(builder.top):
            builder.weights[key] = weight, ops.transfer_to(value, weight.device)
    owner, value = builder.weights[key]
    if owner is not weight:
        raise GraphError(f"another weight named {weight.name!r} is already in {builder.name!r}")
    return value
