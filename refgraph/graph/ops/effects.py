"""Buffers, printing and transfers. Each device's chain keeps its effects in the order written."""

from dataclasses import replace
from typing import Any

import numpy as np

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import claim, common_device, emit, emit_effect
from refgraph.graph.builder import current
from refgraph.graph.dim import Dim, StaticDim
from refgraph.graph.dtype_promotion import convert, operand
from refgraph.graph.hidden_inputs import StateBuffer
from refgraph.graph.ops import sources
from refgraph.graph.ops.slicing import Bound, Selection, parse_index
from refgraph.graph.shape import Shape, show
from refgraph.graph.type import HOST, BufferType, DeviceRef
from refgraph.graph.value import (
    BufferValue,
    BufferValueLike,
    TensorValue,
    TensorValueLike,
    as_tensor,
)


def buffer_create(type: BufferType, init_value: float | bool | None = None) -> BufferValue:
    """A buffer of zeros, new in each run. With `init_value` it is filled once, when the model is
    loaded, and keeps its contents from run to run."""
    if not isinstance(type, BufferType):
        raise TypeError(f"expected a BufferType, not {type!r}")
    if init_value is None:
        zeros = sources.constant(0, type.dtype, type.device).broadcast_to(type.shape)
        return BufferValue(emit_effect("refgraph.BufferCreate", type.device, 1, zeros)[0])
    if not Shape.is_static(type.shape):
        raise GraphError(f"a buffer that outlives a run needs a static shape, not {type}")
    fill = convert(np.array(init_value), type.dtype)
    state = StateBuffer(type, float(fill) if type.dtype.is_float() else int(fill))
    return BufferValue(current().hide(state))


def buffer_load(x: BufferValueLike) -> TensorValue:
    """What the buffer holds now. Later stores do not change the result."""
    buffer = BufferValue(x)
    contents: TensorValue = emit_effect("refgraph.BufferLoad", buffer.device, 1, buffer)[0]
    return contents


def buffer_store(destination: BufferValueLike, source: TensorValueLike) -> None:
    """Replaces the contents by a tensor of the same dtype and shape."""
    buffer = BufferValue(destination)
    value = operand(source, buffer)
    emit_effect("refgraph.BufferStore", common_device(buffer, value), 0, buffer, value)
    current().written.add(buffer._name)


def buffer_store_slice(destination: BufferValueLike, source: TensorValueLike, indices: Any) -> None:
    """`destination[indices] = source`. The source is broadcast to the part that is written."""
    buffer = BufferValue(destination)
    value = operand(source, buffer)
    device = common_device(buffer, value)
    selections, added = parse_index(indices, buffer.shape)
    lengths = [
        _checked_length(one, size)
        for one, size in zip(selections, buffer.shape, strict=True)
        if one.stop is not None
    ]
    target = [one.length for one in selections if one.stop is not None]
    for axis in added:
        target.insert(axis, Dim(1))
    filled = [one.length for one in selections]
    if value.shape != filled:
        value = _fitted(value, Shape(target)).reshape(filled)
    if any(isinstance(length, TensorValue) for length in lengths):
        measured = iter(lengths)
        sizes = [Dim(1) if one.stop is None else next(measured) for one in selections]
        value = emit(
            "refgraph.Rebind", value, sizes, shape=filled, message="a slice is out of range"
        )
    if all(one.is_whole for one in selections):
        buffer_store(buffer, value)
        return
    if any(one.is_backward for one in selections):
        value = value[tuple(slice(None, None, -1 if one.is_backward else 1) for one in selections)]
        selections = [_forward(one) for one in selections]
    starts, steps = [one.start for one in selections], [one.step for one in selections]
    emit_effect("refgraph.BufferStoreSlice", device, 0, buffer, value, starts, steps)
    current().written.add(buffer._name)


def _forward(one: Selection) -> Selection:
    """The same places in ascending order, since the operator takes only positive steps."""
    if not one.is_backward:
        return one
    assert isinstance(one.step, Dim)
    return replace(one, start=one.start + (one.length - 1) * one.step, step=-one.step)


def _checked_length(one: Selection, size: Dim) -> Dim | TensorValue:
    """A store takes its length from the source, so a stop that is a tensor needs its own check."""
    if not isinstance(one.stop, TensorValue) and not isinstance(one.start, TensorValue):
        return one.length
    assert one.stop is not None
    if not (isinstance(one.step, StaticDim) and int(one.step) == 1):
        positions = sources.range(0, size, dtype=DType.int64, device=HOST)
        return emit("Shape", emit("Slice", positions, [one.start], [one.stop], [0], [one.step]))

    # The same by arithmetic, so that no shape depends on data and an engine need not stop here.
    def place(bound: Bound) -> TensorValue:
        from_end = emit("Where", emit("Less", [bound], [0]), [size], [0])
        return emit("Min", emit("Max", emit("Add", [bound], from_end), [0]), [size])

    return emit("Max", emit("Sub", place(one.stop), place(one.start)), [0])


def _fitted(value: TensorValue, target: Shape) -> TensorValue:
    """Sizes of 1 stretch, as in NumPy. The others have to match, at the latest in the run."""
    while value.rank > target.rank and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    if value.rank > target.rank:
        raise GraphError(f"cannot store {value.type} into a part of shape {show(target)}")
    aligned = zip(value.shape, target[target.rank - value.rank :], strict=True)
    shape = [own if own == 1 else wanted for own, wanted in aligned]
    return claim(value, shape, "the stored value does not fit").broadcast_to(target)


def print(value: str | TensorValueLike, label: str = "debug_tensor") -> None:
    """Prints a tensor, or a string, when the graph runs."""
    if isinstance(value, str):
        emit_effect("refgraph.Print", HOST, 0, label=f"{label} = {value}")
    else:
        emit_effect("refgraph.Print", HOST, 0, as_tensor(value), label=label)


def transfer_to(x: TensorValueLike, device: Device | DeviceRef) -> TensorValue:
    """`x` on a device. A move between two accelerators joins their chains."""
    x, target = as_tensor(x), DeviceRef.from_device(device)
    if x.device == target:
        return x
    moved = emit("refgraph.Transfer", x, device=target, attributes={"device": str(target)})
    if x.device.is_gpu() and target.is_gpu():
        current().merge_chains([x.device, target])
    return moved
