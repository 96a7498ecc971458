"""`Tensor`: an array that computes at once, and that adds to the graph while one is being built."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from refgraph.driver import Buffer, Device, DLPackArray
from refgraph.driver.buffer import array_of
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.errors import InputError
from refgraph.graph import (
    BufferValue,
    DeviceRef,
    Dim,
    DimLike,
    Graph,
    Shape,
    StaticDim,
    TensorType,
    TensorValue,
    Value,
    ops,
)
from refgraph.graph.builder import ACTIVE, current
from refgraph.graph.dtype_promotion import convert
from refgraph.graph.hidden_inputs import External
from refgraph.graph.ops.sources import literal_array
from refgraph.graph.ops.validation import check_axis
from refgraph.ir.dtypes import Array
from refgraph.trace import composites, pytrees
from refgraph.trace.defaults import defaults
from refgraph.trace.frames import Misuse, current_frame
from refgraph.trace.layout import TensorLayout, layout_of, type_of


def functional(graph_op: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function on a graph's values into one on tensors."""

    @functools.wraps(graph_op)
    def lifted(*args: Any, **kwargs: Any) -> Any:
        skeleton, operands = pytrees.split((args, kwargs), _is_operand)

        def apply(values: Sequence[Any]) -> Any:
            args, kwargs = pytrees.fill(skeleton, values)
            return graph_op(*args, **kwargs)

        if runs_at_once(*operands):
            return run_at_once(apply, operands)
        return as_tensors(apply([_lowered(operand) for operand in operands]))

    return lifted


def _method(op: Callable[..., Any], swapped: bool = False) -> Callable[..., Tensor]:
    return functional((lambda self, other: op(other, self)) if swapped else op)


def _operator(op: Callable[..., Any]) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    return _method(op), _method(op, swapped=True)


class Tensor:
    """Holds data, stands for a value in a graph, or names a weight.

    `data` is a number, nested lists or an array; it is copied. An array keeps its dtype.
    """

    _source: Buffer | TensorValue | BufferValue | External

    __array_ufunc__ = None  # makes `array + tensor` come here
    __iter__ = None  # or Python would index it without end

    def __init__(
        self, data: Any, *, dtype: DType | None = None, device: Device | DeviceRef | None = None
    ) -> None:
        default, place = defaults(dtype, device)
        if isinstance(data, DLPackArray | np.generic):
            array = np.array(array_of(data), order="C")
            if dtype not in (None, found := DType.from_numpy(array.dtype)):
                raise InputError(f"the array is {found}, not {dtype}; convert it first")
        else:
            array = convert(literal_array(data), default)
        self._source = Buffer._around(array, place)

    @classmethod
    def _of(cls, source: Buffer | TensorValue | BufferValue | External) -> Tensor:
        tensor = object.__new__(cls)
        tensor._source = source
        return tensor

    @classmethod
    def from_dlpack(cls, array: Any) -> Tensor:
        """Shares the array's memory, unless it is not contiguous: then it is copied."""
        if isinstance(array, Tensor):
            return array
        return cls._of(array if isinstance(array, Buffer) else Buffer.from_numpy(array))

    @classmethod
    def from_graph_value(cls, value: Value) -> Tensor:
        if not isinstance(value, TensorValue | BufferValue):
            raise TypeError(f"expected a TensorValue or a BufferValue, not {value!r}")
        return cls._of(value)

    @staticmethod
    def from_dim(dim: DimLike) -> Tensor:
        size: Tensor = functional(lambda dim: TensorValue(dim))(Dim(dim))
        return size

    @classmethod
    def constant(
        cls, value: Any, *, dtype: DType | None = None, device: Device | None = None
    ) -> Tensor:
        return cls(value, dtype=dtype, device=device)

    full = staticmethod(_method(composites.full))
    zeros = staticmethod(_method(composites.zeros))
    ones = staticmethod(_method(composites.ones))
    arange = staticmethod(_method(composites.arange))

    @staticmethod
    def full_like(input: Any, value: float) -> Tensor:
        return Tensor.full(input.shape, value, dtype=input.dtype, device=input.device)

    @staticmethod
    def zeros_like(input: Any) -> Tensor:
        return Tensor.full_like(input, 0)

    @staticmethod
    def ones_like(input: Any) -> Tensor:
        return Tensor.full_like(input, 1)

    @staticmethod
    def range_like(input: Any) -> Tensor:
        """Each element is its position along the last axis."""
        size = input.shape[check_axis(-1, len(input.shape))]
        return Tensor.arange(size, dtype=input.dtype, device=input.device).broadcast_to(input.shape)

    @property
    def type(self) -> TensorType:
        if isinstance(self._source, TensorValue):
            return self._source.type
        held = self._source.type if isinstance(self._source, External) else self._source
        return TensorType(held.dtype, held.shape, held.device)

    @property
    def layout(self) -> TensorLayout:
        return layout_of(self.type)

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def device(self) -> Device:
        return self.type.device.to_device()

    def num_elements(self) -> int:
        return self.type.num_elements()

    @property
    def real(self) -> bool:
        """Whether it holds data."""
        return isinstance(self._source, Buffer)

    @property
    def driver_tensor(self) -> Buffer:
        # A subgraph that read one layer's weight while it was traced would be wrong for the others.
        if not isinstance(self._source, Buffer) or _is_weight(self):
            raise Misuse(f"this tensor ({self.type}) has no contents until the graph runs")
        return self._source

    def to_numpy(self) -> Array:
        return self.driver_tensor.to_numpy()

    def item(self) -> Any:
        return self.driver_tensor.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.driver_tensor.__array__(dtype, copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.driver_tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.driver_tensor.__dlpack_device__()

    def __tensorvalue__(self) -> TensorValue:
        value = self._value()
        return ops.buffer_load(value) if isinstance(value, BufferValue) else value

    def __buffervalue__(self) -> BufferValue:
        if not isinstance(self._source, BufferValue):
            _refuse_write(self)
        return self._value().buffer

    def _value(self) -> TensorValue | BufferValue:
        """What stands for it in the current graph."""
        source = self._source
        if isinstance(source, External):
            return ops.constant_external(source.name, source.type, None, source.placeholder)
        if isinstance(source, Buffer):
            frame = current_frame()
            if frame and self in frame.trace.names:
                return ops.constant_external(frame.trace.names[self], self.type)
            if not frame or self not in frame.bound:
                return ops.constant(array_of(source), device=self.type.device)
            source = frame.bound[self]
        owner, builder = source._here()._scope.builder, current()
        if owner is not builder:
            raise Misuse(
                f"a tensor ({self.type}) that was traced in {owner.name!r} is used in"
                f" {builder.name!r}; pass it in as an argument or a parent"
            )
        return source

    def __getitem__(self, idx: Any) -> Tensor:
        return _sliced(self, idx)

    def __setitem__(self, idx: Any, val: Any) -> None:
        if isinstance(self._source, BufferValue):
            functional(ops.buffer_store_slice)(self.__buffervalue__(), val, idx)
            return
        given = isinstance(self._source, TensorValue) and any(
            self._source is value for value in self._source._here()._scope.builder.inputs
        )
        if given or (not isinstance(self._source, TensorValue) and not runs_at_once(self)):
            _refuse_write(self)
        updated = functional(composites.updated)(self, val, idx)._source
        if isinstance(self._source, Buffer) and isinstance(updated, Buffer):
            self._source.inplace_copy_from(updated)
        else:
            self._source = updated

    @property
    def T(self) -> Tensor:
        """With the last two axes swapped."""
        return self.transpose(-1, -2)

    def to(self, device: Device | DeviceRef) -> Tensor:
        """The tensor itself if it is there, and otherwise a copy."""
        return self if DeviceRef.from_device(device) == self.type.device else _moved(self, device)

    cast = _method(ops.cast)
    reshape = _method(ops.reshape)
    broadcast_to = _method(ops.broadcast_to)
    permute = _method(ops.permute)
    transpose = _method(lambda x, dim1, dim2: ops.transpose(x, dim1, dim2))
    squeeze = _method(ops.squeeze)
    unsqueeze = _method(ops.unsqueeze)
    split: Callable[..., list[Tensor]] = functional(composites.split)
    clip = _method(composites.clip)
    argmax = _method(composites.over_all(ops.argmax))
    max = _method(composites.over_all(ops.reduction.max))
    min = _method(composites.over_all(ops.reduction.min))
    mean = _method(composites.over_all(ops.mean))
    sum = _method(composites.over_all(ops.sum))
    prod = _method(composites.over_all(ops.prod))

    __add__, __radd__ = _operator(ops.add)
    __sub__, __rsub__ = _operator(ops.sub)
    __mul__, __rmul__ = _operator(ops.mul)
    __truediv__, __rtruediv__ = _operator(ops.div)
    __floordiv__, __rfloordiv__ = _operator(ops.floor_div)
    __mod__, __rmod__ = _operator(ops.mod)
    __divmod__, __rdivmod__ = _operator(divmod)
    __pow__, __rpow__ = _operator(ops.pow)
    __matmul__, __rmatmul__ = _operator(ops.matmul)
    __and__, __rand__ = _operator(ops.logical_and)
    __or__, __ror__ = _operator(ops.logical_or)
    __xor__, __rxor__ = _operator(ops.logical_xor)
    __gt__, __lt__ = _operator(ops.greater)
    __ge__, __le__ = _operator(ops.greater_equal)
    __eq__: Any = _method(ops.equal)
    __ne__: Any = _method(ops.not_equal)
    __neg__ = _method(ops.negate)
    __abs__ = _method(ops.abs)
    __invert__ = _method(ops.logical_not)
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        if isinstance(self._source, Buffer):
            return f"Tensor({array_of(self._source)}, {self.type})"
        name = f"{self._source.name!r}, " if isinstance(self._source, External) else ""
        return f"Tensor({name}{self.type})"


_moved = _method(ops.transfer_to)
_sliced = _method(lambda x, index: x[index])
_OPERANDS = (Tensor, Value, TensorLayout, Device, DeviceRef, Dim, Shape, slice, str)
"""The arguments that have to be translated, or that decide whether an operation needs a graph."""


def as_tensors(tree: Any) -> Any:
    return pytrees.map_leaves(Tensor._of, tree, lambda x: isinstance(x, TensorValue | BufferValue))


def runs_at_once(*operands: Any) -> bool:
    """Outside a graph all operations do. In a deferred layer's factory those on plain data do too,
    so that the modules it makes can compute their initial weights."""
    if not ACTIVE.get():
        return True
    frame = current_frame()
    return bool(frame and frame.factory) and all(map(_is_plain, operands))


def run_at_once(apply: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
    """Builds a graph around `apply`, runs it on the reference, and gives its results as tensors."""
    buffers = [x.driver_tensor for x in operands if isinstance(x, Tensor)]
    with Graph("eager", input_types=map(type_of, buffers)) as graph:
        inputs = iter(graph.inputs)
        results = apply([next(inputs) if isinstance(x, Tensor) else _lowered(x) for x in operands])
        skeleton, outputs = pytrees.split(results, lambda x: isinstance(x, Tensor | TensorValue))
        graph.output(*outputs)
    computed = InferenceSession().load(graph).execute(*buffers)
    return pytrees.fill(skeleton, list(map(Tensor._of, computed)))


def _is_operand(item: object) -> bool:
    return isinstance(item, _OPERANDS) or callable(item)


def _lowered(operand: Any) -> Any:
    if isinstance(operand, Tensor):
        return operand.__tensorvalue__()
    if isinstance(operand, TensorLayout):
        return type_of(operand)
    if isinstance(operand, slice):
        return slice(*map(_lowered, (operand.start, operand.stop, operand.step)))
    if callable(operand):  # a branch or a loop body, which is written for tensors
        return lambda *values: operand(*as_tensors(values))
    return operand


def _is_plain(operand: Any) -> bool:
    if isinstance(operand, Tensor):
        return operand.real and not _is_weight(operand)
    if isinstance(operand, Shape):
        return Shape.is_static(operand)
    if isinstance(operand, slice):
        bounds = (operand.start, operand.stop, operand.step)
        return all(isinstance(bound, int | StaticDim | None) for bound in bounds)
    return isinstance(operand, StaticDim | Device | DeviceRef)


def _is_weight(tensor: Tensor) -> bool:
    frame = current_frame()
    return bool(frame and (tensor in frame.trace.names or tensor in frame.bound))


def _refuse_write(tensor: Tensor) -> NoReturn:
    raise Misuse(
        f"a graph cannot write this tensor ({tensor.type}); make it an argument with a BufferLayout"
    )
