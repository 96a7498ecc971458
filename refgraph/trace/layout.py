"""What stands for a tensor argument while a function is traced."""

from dataclasses import dataclass
from typing import Any

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.graph import BufferType, DeviceRef, Shape, ShapeLike, TensorType
from refgraph.graph.type import ShapedType


@dataclass(init=False, repr=False)
class TensorLayout:
    """A dtype, a shape and a device. The traced function may read the argument, not write it."""

    dtype: DType
    shape: Shape
    device: Device

    def __init__(self, dtype: DType, shape: ShapeLike, device: Device | DeviceRef) -> None:
        checked = TensorType(dtype, shape, device)
        self.dtype, self.shape, self.device = dtype, checked.shape, checked.device.to_device()

    @property
    def rank(self) -> int:
        return len(self.shape)

    def as_buffer(self) -> "BufferLayout":
        return BufferLayout(self.dtype, self.shape, self.device)

    def as_tensor(self) -> "TensorLayout":
        return TensorLayout(self.dtype, self.shape, self.device)

    def __hash__(self) -> int:
        return hash(type_of(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type_of(self)})"


class BufferLayout(TensorLayout):
    """An argument that the function may write. The caller sees what was written."""


def is_spec(item: object) -> bool:
    return isinstance(item, TensorLayout | ShapedType)


def type_of(spec: Any) -> TensorType | BufferType:
    """The graph's type for a layout or a type."""
    kind = BufferType if isinstance(spec, BufferLayout | BufferType) else TensorType
    return kind(spec.dtype, spec.shape, spec.device)


def layout_of(type: Any) -> TensorLayout:
    kind = BufferLayout if isinstance(type, BufferType) else TensorLayout
    return kind(type.dtype, type.shape, type.device)
