"""Adding one operator to the current graph. The operator's own type rule types it."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph.builder import CAST_ONLY, OPSET, Builder, current, opset_of
from refgraph.graph.dim import DimLike, form_of, from_form
from refgraph.graph.hidden_inputs import OuterSymbol
from refgraph.graph.shape import Shape, ShapeLike, forms_of, show
from refgraph.graph.type import HOST, BufferType, ChainType, DeviceRef, TensorType
from refgraph.graph.value import BufferValue, ShapedValue, TensorValue, Value
from refgraph.ir import dims, dtypes, values
from refgraph.ir.dim_nodes import emit_dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node
from refgraph.semantics import table, typesets
from refgraph.semantics.compose import literal
from refgraph.semantics.infer import infer
from refgraph.semantics.operator import Operator
from refgraph.semantics.rules import RuleViolation

Operand: TypeAlias = Value | Array | Sequence[DimLike | TensorValue] | None
"""An array becomes a constant, and a list of dims and one-element tensors an int64 vector."""


def emit(
    op: str,
    /,
    *operands: Operand,
    shape: ShapeLike | None = None,
    device: DeviceRef | None = None,
    attributes: Mapping[str, Any] | None = None,
    **named: Any,
) -> TensorValue:
    """Adds an operator with one result.

    `shape` is the result's, where the caller knows it better than the type rule. Without `device`,
    the operands have to share one, and the result is there too. Attributes are given by
    name, or in `attributes`.
    """
    (result,) = emit_many(
        op, 1, *operands, shape=shape, device=device, attributes=attributes, **named
    )
    assert isinstance(result, TensorValue)
    return result


def emit_many(
    op: str,
    results: int,
    /,
    *operands: Operand,
    shape: ShapeLike | None = None,
    device: DeviceRef | None = None,
    attributes: Mapping[str, Any] | None = None,
    **named: Any,
) -> list[Any]:
    builder = current()
    device = device or common_device(*(x for x in operands if isinstance(x, ShapedValue)))
    domain, op = table.split(op)
    inputs = [_as_value(builder, operand) for operand in operands]
    operator = table.lookup(domain, op, opset_of(domain, op))
    widened = _widen(operator, inputs)
    node = builder.node(
        op, inputs, results, stored_attributes({**named, **(attributes or {})}), domain
    )
    outputs = add_typed(builder, node, inputs, device, shape)
    for position, output in enumerate(outputs):
        if original := widened.get(operator.signature.output(position).type):
            saturate = 0 if original.is_float8() else None  # an infinity stays one
            outputs[position] = emit("Cast", output, to=original, saturate=saturate)
    return outputs


def emit_effect(op: str, device: DeviceRef, results: int, *operands: Operand, **more: Any) -> Any:
    """Adds an operator that takes the device's chain first and gives the next one first."""
    builder = current()
    inputs = [_as_value(builder, operand) for operand in operands]  # these may load a buffer
    before = builder.scope.chains[device]
    chain, *outputs = emit_many(op, 1 + results, before, *inputs, device=device, **more)
    builder.advance([device], [chain])
    return outputs


def add_typed(
    builder: Builder,
    node: Node,
    inputs: Sequence[Value | None],
    device: DeviceRef,
    shape: ShapeLike | None = None,
    ranks: Sequence[int] = (),
) -> list[Any]:
    """Checks and adds a node. `ranks` serve where its type rule does not give one."""
    found = result_types(builder, node, inputs)
    builder.scope.nodes.append(node)
    outputs = []
    for position, (name, result) in enumerate(zip(node.outputs, found, strict=False)):
        if not isinstance(result, values.Tensor | values.Buffer):
            outputs.append(builder.scope.value(name, ChainType()))
            continue
        forms = result.shape if shape is None else forms_of(shape)
        forms = (dims.UNKNOWN,) * ranks[position] if forms is None else forms
        forms = tuple(
            dims.symbol(builder.new_symbol("size")) if form == dims.UNKNOWN else form
            for form in forms
        )
        kind = TensorType if isinstance(result, values.Tensor) else BufferType
        type = kind(DType.from_numpy(result.dtype), map(from_form, forms), device)
        known = result if forms == result.shape and kind is TensorType else None
        outputs.append(builder.scope.value(name, type, known))
    return outputs


def result_types(
    builder: Builder, node: Node, inputs: Sequence[Value | None]
) -> list[values.Value]:
    """Checks a node as the verifier will. The opset is settled when the graph is finished."""
    operands = [None if x is None else x._known for x in inputs[: len(node.inputs)]]
    try:
        step = builder.linker.node(node)
        version = node.opset if node.domain else table.STANDARD.newest
        step.operator.signature.check_types(operands, (), version)
        return infer(step.operator, operands, step.attributes)
    except RuleViolation as violation:
        raise violation.as_error(GraphError).at(node.op) from None


def common_device(*operands: ShapedValue) -> DeviceRef:
    devices = list(dict.fromkeys(operand.device for operand in operands))
    if len(devices) > 1:
        raise GraphError(
            f"the operands are on {' and '.join(map(str, devices))}; move one with `.to(device)`"
        )
    return devices[0] if devices else HOST


def _as_value(builder: Builder, operand: Operand) -> Value | None:
    if operand is None:
        return None
    if isinstance(operand, Value):
        return builder.use(operand)
    return constant(operand) if isinstance(operand, np.ndarray) else vector(operand)


def stored_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    def stored(value: Any) -> Any:
        if isinstance(value, DType):
            return dtypes.TABLE[value.to_numpy()].code
        if isinstance(value, list | tuple):
            return tuple(map(stored, value))
        if isinstance(value, np.generic):
            value = value.item()
        return int(value) if isinstance(value, bool) else value

    return {key: stored(value) for key, value in attributes.items() if value is not None}


def _widen(operator: Operator, inputs: list[Value | None]) -> dict[str, DType]:
    """Casts each input whose dtype the operator lacks; gives those dtypes by type variable."""
    widened = {}
    signature = operator.signature
    for position, x in enumerate(inputs if operator.name != "Cast" else ()):
        variable = signature.input(position).type
        if isinstance(x, TensorValue) and variable in signature.types:
            allowed = typesets.in_force(signature.types[variable], max(OPSET, operator.versions[0]))
            if x.dtype.to_numpy() not in allowed:
                wide = _stand_in(x.dtype)
                if wide.to_numpy() not in allowed:
                    names = sorted(map(dtypes.name_of, allowed))
                    raise GraphError(f"{operator.name} takes {', '.join(names)}; not {x.type}")
                inputs[position], widened[variable] = emit("Cast", x, to=wide), x.dtype
    return widened


def _stand_in(dtype: DType) -> DType:
    """The dtype that does the work where ONNX lacks an operator for this one."""
    if dtype.is_float():
        return DType.float32 if dtype.size_in_bits < 32 else dtype
    return DType.int32 if dtype.size_in_bits < 32 else DType.int64


def constant(array: Array, device: DeviceRef = HOST) -> TensorValue:
    """The graph keeps the array itself, so the caller must not change it."""
    if array.dtype in CAST_ONLY:
        wide = constant(array.astype(np.float32), device)
        return emit("Cast", wide, to=DType.from_numpy(array.dtype))
    return emit("Constant", device=device, value=array)


def scalar(number: float, like: ShapedValue) -> TensorValue:
    return constant(np.array(number, like.dtype.to_numpy()), like.device)


def vector(entries: Sequence[DimLike | TensorValue], device: DeviceRef = HOST) -> TensorValue:
    """The entries as an int64 tensor, with symbolic dims computed when the graph runs."""
    items = [entry if isinstance(entry, TensorValue) else form_of(entry) for entry in entries]
    if all(isinstance(item, int) for item in items):
        return constant(np.array(items, np.int64), device)
    parts = [
        emit("Reshape", item, [1]) if isinstance(item, TensorValue) else _size(item)
        for item in items
    ]
    if len(parts) == 1 and parts[0].device == device:
        return parts[0]
    return emit("Concat", *parts, device=device, axis=0)


def _size(form: dims.Dim) -> TensorValue:
    """One dim as an int64[1], computed once in a scope."""
    builder = current()
    for scope in builder.scope.outward():
        if form in scope.sizes:
            return scope.sizes[form]
    if isinstance(form, int):
        size = constant(np.array([form], np.int64))
    elif name := dims.symbol_name(form):
        size = _symbol_size(builder, name)
    else:
        size = emit_dim(form, _size, emit)
    size._known = literal([form], dtypes.INT64)
    size._scope.sizes[form] = size
    return size


def _symbol_size(builder: Builder, name: str) -> TensorValue:
    source = builder.scope.source(name)
    if source is None:
        if not builder.knows(name):
            raise GraphError(
                f"the dim {name!r} has no size here: no input has it, and no `rebind` or `out_dim`"
                " has introduced it"
            )
        outer: TensorValue = builder.hide(OuterSymbol(name))
        return outer
    value, axis = source
    if isinstance(value, BufferValue):
        (value,) = emit_effect("refgraph.BufferLoad", value.device, 1, value)
    return emit("Shape", value, device=HOST, start=axis, end=axis + 1)


def claim(x: TensorValue, shape: ShapeLike, message: str) -> TensorValue:
    """`x` with this shape. What is not certain is checked when the graph runs, and a symbol that
    is new takes its size from `x`."""
    builder, claimed = current(), Shape(shape)
    x = builder.use(x)
    if claimed == x.shape:
        return x
    if values.shapes_differ(forms_of(claimed), forms_of(x.shape)):
        raise GraphError(f"{message}: {show(x.shape)} cannot be {show(claimed)}")
    new: dict[str, dims.Dim] = {}
    for form, found in zip(forms_of(claimed), forms_of(x.shape), strict=True):
        if (name := dims.symbol_name(form)) and not builder.knows(name):
            new.setdefault(name, found)
    sizes = [from_form(dims.substitute(form, new)) for form in forms_of(claimed)]
    if sizes == x.shape and x.dtype.to_numpy() not in CAST_ONLY:
        return emit("Identity", x, shape=claimed)
    return emit("refgraph.Rebind", x, sizes, shape=claimed, message=message)


def retyped(x: TensorValue, device: DeviceRef) -> TensorValue:
    """A value that only steers an operation, such as a dim, as if it had been made on `device`."""
    return TensorValue._named(x._scope, x._name, TensorType(x.dtype, x.shape, device), x._known)
