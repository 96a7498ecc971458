"""MAX's Graph API, building refgraph's IR. See `docs/graph-api.md`."""

# Values and ops refer to each other, and the knot unties only when `ops` is imported first.
from refgraph.graph import ops, quantization
from refgraph.graph.dim import AlgebraicDim, Dim, DimLike, StaticDim, SymbolicDim
from refgraph.graph.graph import DevicePlacementPolicy, Graph, Module, ProfileScopeColor
from refgraph.graph.kernels import KernelLibrary
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.type import BufferType, DeviceKind, DeviceRef, TensorType, Type
from refgraph.graph.value import BufferValue, BufferValueLike, TensorValue, TensorValueLike, Value
from refgraph.graph.weight import Weight

__all__ = [
    "AlgebraicDim",
    "BufferType",
    "BufferValue",
    "BufferValueLike",
    "DeviceKind",
    "DevicePlacementPolicy",
    "DeviceRef",
    "Dim",
    "DimLike",
    "Graph",
    "KernelLibrary",
    "Module",
    "ProfileScopeColor",
    "Shape",
    "ShapeLike",
    "StaticDim",
    "SymbolicDim",
    "TensorType",
    "TensorValue",
    "TensorValueLike",
    "Type",
    "Value",
    "Weight",
    "ops",
    "quantization",
]
