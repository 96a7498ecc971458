"""The values that a graph's operations take and give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from refgraph.driver import Device, DLPackArray
from refgraph.dtype import DType
from refgraph.graph import ops
from refgraph.graph.dim import Dim
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.type import BufferType, DeviceRef, ShapedType, TensorType, Type, ir_type
from refgraph.ir import values

__all__ = [
    "BufferValue",
    "BufferValueLike",
    "HasBufferValue",
    "HasTensorValue",
    "TensorValue",
    "TensorValueLike",
    "Value",
]


class Value:
    """A name in a graph. It has a type, and no contents until the graph runs."""

    _scope: Any
    """The builder's `OpenRegion` that defines it. A value only carries it."""
    _name: str
    _type: Any
    _known: values.Value
    """The type as the IR's rules see it, with the contents of constants and shapes."""

    @classmethod
    def _named(
        cls, scope: object, name: str, type: Type, known: values.Value | None = None
    ) -> Self:
        value = object.__new__(cls)
        value._scope, value._name, value._type = scope, name, type
        value._known = known or ir_type(type)
        return value

    def _here(self) -> Value:
        """What stands for it in the current graph. A weight has a value in each graph."""
        return self

    @property
    def type(self) -> Type:
        return self._type  # type: ignore[no-any-return]

    @property
    def tensor(self) -> TensorValue:
        if not isinstance(self, TensorValue):
            raise TypeError(f"{self!r} is not a tensor")
        return self

    @property
    def buffer(self) -> BufferValue:
        if not isinstance(self, BufferValue):
            raise TypeError(f"{self!r} is not a buffer")
        return self

    def __class_getitem__(cls, _: object) -> Any:
        return cls  # MAX programs write `Value[Any]`

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy would belong to a copy of the graph

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.type})"


class ChainValue(Value):
    """Says that some effects have happened. See `Graph.device_chains`."""

    def __repr__(self) -> str:
        return f"ChainValue({self._name})"


class ShapedValue(Value):
    _type: ShapedType

    __array_ufunc__ = None  # makes `array + value` come here
    __iter__ = None  # or Python would index it without end

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    @property
    def shape(self) -> Shape:
        return Shape(self._type.shape)

    @property
    def device(self) -> DeviceRef:
        return self._type.device

    @property
    def rank(self) -> int:
        return self._type.rank


class BufferValue(ShapedValue):
    """A place that holds a tensor. `b[...]` loads from it and `b[...] = x` stores."""

    _type: BufferType

    def __init__(self, value: BufferValueLike | Value) -> None:
        if not isinstance(value, Value) and isinstance(value, HasBufferValue):
            value = value.__buffervalue__()
        if not isinstance(value, BufferValue):
            raise TypeError(f"expected a buffer, not {value!r}")
        vars(self).update(vars(value))

    @property
    def type(self) -> BufferType:
        return self._type._copy()

    def __getitem__(self, index: Any) -> TensorValue:
        return ops.buffer_load(self)[index]

    def __setitem__(self, index: Any, val: TensorValueLike) -> None:
        ops.buffer_store_slice(self, val, index)

    def print(self, label: str = "debug_buffer") -> None:
        ops.print(ops.buffer_load(self), label)


def _operator(name: str, swapped: bool = False) -> Callable[[TensorValue, Any], TensorValue]:
    def method(self: TensorValue, other: Any) -> TensorValue:
        apply: Callable[[Any, Any], TensorValue] = getattr(ops, name)
        return apply(other, self) if swapped else apply(self, other)

    return method


class TensorValue(ShapedValue):
    """A tensor in a graph. `TensorValue(x)` also makes one of a dim or a shape."""

    _type: TensorType

    def __init__(self, value: TensorValueLike | Value) -> None:
        vars(self).update(vars(as_tensor(value)))

    @property
    def type(self) -> TensorType:
        return self._type._copy()

    @property
    def T(self) -> TensorValue:
        """With the last two axes swapped."""
        return self.transpose(-1, -2)

    def reshape(self, shape: ShapeLike) -> TensorValue:
        return ops.reshape(self, shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> TensorValue:
        return ops.flatten(self, start_dim, end_dim)

    def broadcast_to(self, shape: ShapeLike) -> TensorValue:
        return ops.broadcast_to(self, shape)

    def cast(self, dtype: DType) -> TensorValue:
        return ops.cast(self, dtype)

    def rebind(self, shape: ShapeLike, message: str = "") -> TensorValue:
        return ops.rebind(self, shape, message)

    def permute(self, dims: Sequence[int]) -> TensorValue:
        return ops.permute(self, dims)

    def transpose(self, dim_1: int, dim_2: int) -> TensorValue:
        return ops.transpose(self, dim_1, dim_2)

    def to(self, device: Device | DeviceRef) -> TensorValue:
        return ops.transfer_to(self, device)

    def print(self, label: str = "debug_tensor") -> None:
        ops.print(self, label)

    def argmax(self, axis: int = -1) -> TensorValue:
        return ops.argmax(self, axis)

    def max(self, axis: int = -1) -> TensorValue:
        return ops.reduction.max(self, axis)

    def min(self, axis: int = -1) -> TensorValue:
        return ops.reduction.min(self, axis)

    def mean(self, axis: int = -1) -> TensorValue:
        return ops.mean(self, axis)

    def var(self, axis: int = -1) -> TensorValue:
        """The mean squared distance from the mean: it divides by N."""
        centred = self - self.mean(axis)
        return (centred * centred).mean(axis)

    def stdev(self, axis: int = -1) -> TensorValue:
        return ops.sqrt(self.var(axis))

    def __getitem__(self, index: Any) -> TensorValue:
        return ops.slice_tensor(self, index)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", swapped=True)
    __and__, __rand__ = _operator("logical_and"), _operator("logical_and", swapped=True)
    __or__, __ror__ = _operator("logical_or"), _operator("logical_or", swapped=True)
    __xor__, __rxor__ = _operator("logical_xor"), _operator("logical_xor", swapped=True)
    __gt__, __lt__ = _operator("greater"), _operator("greater", swapped=True)
    __ge__, __le__ = _operator("greater_equal"), _operator("greater_equal", swapped=True)

    def __eq__(self, other: Any) -> TensorValue:  # type: ignore[override]
        return ops.equal(self, other)

    def __ne__(self, other: Any) -> TensorValue:  # type: ignore[override]
        return ops.not_equal(self, other)

    def __divmod__(self, other: TensorValueLike) -> tuple[TensorValue, TensorValue]:
        return ops.floor_div(self, other), ops.mod(self, other)

    def __rdivmod__(self, other: TensorValueLike) -> tuple[TensorValue, TensorValue]:
        return ops.floor_div(other, self), ops.mod(other, self)

    def __neg__(self) -> TensorValue:
        return ops.negate(self)

    def __invert__(self) -> TensorValue:
        return ops.logical_not(self)

    def __round__(self) -> TensorValue:
        return ops.round(self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has no truth value until the graph runs; branch with ops.cond or ops.where"
        )


@runtime_checkable
class HasTensorValue(Protocol):
    def __tensorvalue__(self) -> TensorValue: ...


@runtime_checkable
class HasBufferValue(Protocol):
    def __buffervalue__(self) -> BufferValue: ...


Numeric: TypeAlias = int | float | np.number[Any] | np.bool_ | DLPackArray
"""Data from outside the graph. Beside a tensor, it takes that tensor's dtype."""
TensorValueLike: TypeAlias = TensorValue | Shape | Dim | HasTensorValue | Numeric
BufferValueLike: TypeAlias = BufferValue | HasBufferValue


def is_symbolic(value: object) -> bool:
    """Whether it is, or stands for, a tensor with a dtype of its own."""
    return isinstance(value, TensorValue | Dim | Shape) or hasattr(type(value), "__tensorvalue__")


def as_list(returned: Any) -> list[Any]:
    """What a `forward`, a branch or a loop body returned: nothing, one result or several."""
    if returned is None:
        return []
    single = is_symbolic(returned) or isinstance(returned, Value | DLPackArray)
    return list(returned) if isinstance(returned, Iterable) and not single else [returned]


def as_tensor(value: object) -> TensorValue:
    """The tensor that `value` stands for in the current graph."""
    if isinstance(value, TensorValue):
        return value._here().tensor
    if isinstance(value, Shape):
        return ops.shape_to_tensor(value)
    if isinstance(value, Dim):
        return ops.reshape(ops.shape_to_tensor([value]), ())
    if isinstance(value, BufferValue):
        raise TypeError(f"expected a tensor, not {value!r}; `buffer[...]` loads its contents")
    if isinstance(value, HasTensorValue):
        return as_tensor(value.__tensorvalue__())
    raise TypeError(
        f"expected a tensor in the graph, not a {type(value).__name__}; ops.constant makes one"
    )
