"""Branches and loops. Their bodies may read any value around them, buffers included."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._assembly import close_scope
from refgraph.graph.builder import Builder, OpenRegion, current, outer_chain, own_chain
from refgraph.graph.dtype_promotion import adopt
from refgraph.graph.type import HOST, ChainType, DeviceRef, TensorType, Type
from refgraph.graph.value import (
    BufferValue,
    TensorValue,
    TensorValueLike,
    Value,
    as_list,
    as_tensor,
)
from refgraph.ir.graphs import Node


def cond(
    pred: TensorValueLike,
    out_types: Iterable[Type] | None,
    then_fn: Callable[[], Any],
    else_fn: Callable[[], Any],
) -> list[TensorValue]:
    """Runs one of two branches, each of which returns values of `out_types`."""
    builder = current()
    test, types = _predicate(builder, pred), _tensor_types(out_types or ())
    branches = {}
    for name, function in (("then_branch", then_fn), ("else_branch", else_fn)):
        with builder.inside(OpenRegion(builder, builder.scope, outer_chain)) as scope:
            branches[name] = scope, _results(builder, function(), types, f"the {name[:4]} branch")
    devices = sorted({x for scope, _ in branches.values() for x in scope.chains._threaded()})
    if not types and not devices:
        return []
    regions = {}
    for name, (scope, results) in branches.items():
        with builder.inside(scope):
            chains = [scope.chains[device] for device in devices]
            regions[name] = close_scope(builder, name, (), [*results, *chains])
    node = builder.node("If", [test], len(types) + len(devices), regions)
    return add_threaded(builder, node, types, devices)


def while_loop(
    initial_values: Iterable[Value] | Value,
    predicate: Callable[..., Any],
    body: Callable[..., Any],
) -> list[TensorValue]:
    """Replaces the values by `body(*values)` for as long as `predicate(*values)` holds.

    `predicate` is traced twice: before the loop, and at the end of its body.
    """
    builder, given = current(), as_list(initial_values)
    if not given:
        raise GraphError("a while_loop needs at least one value to carry")
    if any(isinstance(value, BufferValue) for value in given):
        raise NotImplementedError("a loop cannot carry a buffer; its body can use one directly")
    initial = [builder.use(as_tensor(value)) for value in given]
    types = [value.type for value in initial]
    first = _predicate(builder, predicate(*initial))
    with builder.inside(OpenRegion(builder, builder.scope, own_chain)) as scope:
        count = scope.parameter("iteration", TensorType(DType.int64, [], HOST))
        running = scope.parameter("running", first.type)
        carried = [scope.parameter("carried", type) for type in types]
        results = _results(builder, body(*carried), types, "the loop's body")
        again = _predicate(builder, predicate(*results))
        entries = scope.chains._threaded()
        region = close_scope(
            builder,
            "body",
            [count, running, *carried, *entries.values()],
            [again, *results, *(scope.chains[device] for device in entries)],
        )
    operands = [None, first, *initial, *(builder.scope.chains[device] for device in entries)]
    node = builder.node("Loop", operands, len(types) + len(entries), {"body": region})
    return add_threaded(builder, node, types, list(entries))


def add_threaded(
    builder: Builder, node: Node, types: Sequence[TensorType], devices: Sequence[DeviceRef]
) -> list[TensorValue]:
    """Adds a node that gives values of these types, then the next chain of each device."""
    outputs = builder.add(node, [*types, *[ChainType()] * len(devices)])
    builder.advance(devices, outputs[len(types) :])
    return outputs[: len(types)]


def _predicate(builder: Builder, value: Any) -> TensorValue:
    test = builder.use(adopt(value, DType.bool, HOST))
    if test.dtype is not DType.bool or test.rank != 0 or not test.device.is_cpu():
        raise GraphError(f"a predicate is a bool of rank 0 on the CPU, not {test.type}")
    return test


def _tensor_types(types: Iterable[Type]) -> list[TensorType]:
    listed = list(types)
    tensors = [type for type in listed if isinstance(type, TensorType)]
    if len(tensors) < len(listed):
        raise TypeError(f"a branch can return only tensors, not {listed}")
    return tensors


def _results(
    builder: Builder, returned: Any, types: Sequence[TensorType], what: str
) -> list[TensorValue]:
    values = as_list(returned)
    if len(values) != len(types):
        raise TypeError(f"{what} returns {len(values)} value(s), not {len(types)}")
    results = []
    for position, (value, type) in enumerate(zip(values, types, strict=True)):
        results.append(builder.use(adopt(value, type.dtype, type.device)))
        if results[-1].type != type:
            raise TypeError(f"result {position} of {what} is {results[-1].type}, not {type}")
    return results
