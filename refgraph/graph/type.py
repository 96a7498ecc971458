"""The types of a graph's values: a dtype, a shape and a device."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Self

from refgraph.driver import CPU, Accelerator, Device
from refgraph.dtype import DType
from refgraph.graph.dim import AlgebraicDim, Dim, DimLike, StaticDim, SymbolicDim
from refgraph.graph.shape import Shape, ShapeLike, forms_of, show
from refgraph.ir import values

__all__ = [
    "AlgebraicDim",
    "BufferType",
    "ConvInputLayout",
    "DeviceKind",
    "DeviceRef",
    "Dim",
    "DimLike",
    "FilterLayout",
    "Shape",
    "ShapeLike",
    "StaticDim",
    "SymbolicDim",
    "TensorType",
    "Type",
]


class FilterLayout(Enum):
    """The order of a filter's axes: depth Q, height R, width S, channels in C and out F."""

    RSCF = "RSCF"
    QRSCF = "QRSCF"
    FCRS = "FCRS"
    FCQRS = "FCQRS"
    CFRS = "CFRS"


class ConvInputLayout(Enum):
    NHWC = "NHWC"
    NCHW = "NCHW"


class DeviceKind(StrEnum):
    CPU = "cpu"
    GPU = "gpu"

    @staticmethod
    def from_string(txt: str) -> "DeviceKind":
        return DeviceKind(txt)


@dataclass(frozen=True, order=True)
class DeviceRef:
    """The device on which a graph places a value."""

    device_type: DeviceKind
    id: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "device_type", DeviceKind(self.device_type))
        object.__setattr__(self, "id", self.to_device().id)

    @staticmethod
    def CPU(id: int = 0) -> "DeviceRef":
        return DeviceRef(DeviceKind.CPU, id)

    @staticmethod
    def GPU(id: int = 0) -> "DeviceRef":
        return DeviceRef(DeviceKind.GPU, id)

    @staticmethod
    def from_device(device: "Device | DeviceRef") -> "DeviceRef":
        if isinstance(device, DeviceRef):
            return device
        if not isinstance(device, Device):
            raise TypeError(f"expected a device, such as DeviceRef.CPU(), not {device!r}")
        return DeviceRef(DeviceKind(device.label), device.id)

    def to_device(self) -> Device:
        return CPU(self.id) if self.is_cpu() else Accelerator(self.id)

    def is_cpu(self) -> bool:
        return self.device_type is DeviceKind.CPU

    def is_gpu(self) -> bool:
        return self.device_type is DeviceKind.GPU

    def __repr__(self) -> str:
        return f"{self.device_type}:{self.id}"


HOST = DeviceRef.CPU()


class Type:
    """The base of the types."""

    def __class_getitem__(cls, _: object) -> type:
        return cls  # MAX programs write `Type[Any]`


@dataclass(frozen=True)
class ChainType(Type):
    def __str__(self) -> str:
        return "chain"


@dataclass(init=False)
class ShapedType(Type):
    dtype: DType
    shape: Shape
    device: DeviceRef

    def __init__(self, dtype: DType, shape: ShapeLike, device: Device | DeviceRef) -> None:
        if not isinstance(dtype, DType):
            raise TypeError(f"expected a DType, such as DType.float32, not {dtype!r}")
        self.dtype, self.shape, self.device = dtype, Shape(shape), DeviceRef.from_device(device)
        if any(size < 0 for size in self.shape.static_dims):
            raise TypeError(f"a size cannot be negative, but the shape is {show(self.shape)}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def parameters(self) -> Iterator[SymbolicDim]:
        return self.shape.parameters

    def num_elements(self) -> int:
        if not Shape.is_static(self.shape):
            raise RuntimeError(f"the size of {self} is not known until the graph runs")
        return math.prod(self.shape.static_dims)

    def cast(self, dtype: DType) -> Self:
        return type(self)(dtype, self.shape, self.device)

    def __hash__(self) -> int:
        return hash((self.dtype, *self.shape, self.device))

    def __str__(self) -> str:
        return str(ir_type(self)) + ("" if self.device == HOST else f" on {self.device}")


class TensorType(ShapedType):
    """The type of a value that never changes."""

    def as_buffer(self) -> "BufferType":
        return BufferType(self.dtype, self.shape, self.device)


class BufferType(ShapedType):
    """The type of a place whose contents a graph can replace."""

    def as_tensor(self) -> TensorType:
        return TensorType(self.dtype, self.shape, self.device)


def ir_type(of: Type) -> values.Value:
    """The same type in the IR, which knows no devices."""
    if not isinstance(of, ShapedType):
        return values.Chain()
    make = values.Buffer if isinstance(of, BufferType) else values.Tensor
    return make(of.dtype.to_numpy(), forms_of(of.shape))
