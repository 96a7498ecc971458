"""Operators that a graph's `custom_extensions` define."""

from collections.abc import Mapping, Sequence
from typing import Any

from refgraph.driver import Device
from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import add_typed, claim, stored_attributes
from refgraph.graph.builder import current
from refgraph.graph.kernels import CUSTOM_DOMAIN
from refgraph.graph.type import DeviceRef, TensorType, Type
from refgraph.graph.value import BufferValue, ShapedValue, TensorValue, Value, as_tensor

Parameters = Mapping[str, bool | int | float | str | DType] | None


def custom(
    name: str,
    device: Device | DeviceRef,
    values: Sequence[Value],
    out_types: Sequence[Type],
    parameters: Parameters = None,
) -> list[TensorValue]:
    """Applies a custom operator to tensors. `parameters` are its attributes."""
    if any(isinstance(value, BufferValue) for value in values):
        raise TypeError(f"{name!r} is given a buffer; use ops.inplace_custom")
    return _apply(name, DeviceRef.from_device(device), values, out_types, parameters)


def inplace_custom(
    name: str,
    device: Device | DeviceRef,
    values: Sequence[Value],
    out_types: Sequence[Type] | None = None,
    parameters: Parameters = None,
) -> list[TensorValue]:
    """Applies a custom operator that takes a chain and buffers, and gives a chain first."""
    if not any(isinstance(value, BufferValue) for value in values):
        raise TypeError(f"{name!r} is given no buffer; use ops.custom")
    return _apply(name, DeviceRef.from_device(device), values, out_types or (), parameters)


def _apply(
    name: str,
    device: DeviceRef,
    values: Sequence[Value],
    out_types: Sequence[Type],
    parameters: Parameters,
) -> list[TensorValue]:
    builder = current()
    library = builder.graph.kernel_library
    if name not in library:
        raise GraphError(f"there is no custom op {name!r}; the extensions define {list(library)}")
    operator = library[name]
    declared = [type for type in out_types if isinstance(type, TensorType)]
    if len(declared) < len(out_types):
        raise TypeError(f"a custom op gives only tensors, not {list(out_types)}")
    inputs: list[Any] = [
        builder.use(x if isinstance(x, ShapedValue) else as_tensor(x)) for x in values
    ]
    devices = sorted({device, *(x.device for x in inputs if isinstance(x, BufferValue))})
    if operator.has_effect:
        inputs.insert(0, builder.merge_chains(devices))
    elif any(isinstance(value, BufferValue) for value in inputs):
        raise GraphError(f"{name!r} is given a buffer, but its signature has no chain to order it")
    count = len(declared) + operator.has_effect
    node = builder.node(name, inputs, count, stored_attributes(parameters or {}), CUSTOM_DOMAIN)
    outputs = add_typed(
        builder,
        node,
        inputs,
        device,
        ranks=[0] * operator.has_effect + [type.rank for type in declared],
    )
    if operator.has_effect:
        builder.advance(devices, [outputs.pop(0)] * len(devices))
    for position, value in enumerate(inputs):
        if operator.signature.input(position).kind == "mutable":
            builder.written.add(value._name)
    return [_as_declared(name, *pair) for pair in zip(outputs, declared, strict=True)]


def _as_declared(name: str, result: TensorValue, declared: TensorType) -> TensorValue:
    if result.dtype is not declared.dtype:
        raise GraphError(f"{name!r} gives {result.type}, but out_types says {declared}")
    return claim(result, declared.shape, f"the out_types of {name!r}").to(declared.device)
