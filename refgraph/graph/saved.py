"""A saved graph, or any ONNX model, as a finished Graph."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from refgraph.dtype import DType
from refgraph.errors import GraphError, LimitError
from refgraph.graph._assembly import untyped
from refgraph.graph.builder import LOCAL_DOMAIN, Builder, Definition
from refgraph.graph.dim import from_form
from refgraph.graph.hidden_inputs import (
    DEVICE,
    PLACEHOLDER,
    STATE,
    SYMBOL,
    External,
    Hidden,
    OuterSymbol,
    StateBuffer,
)
from refgraph.graph.type import HOST, BufferType, DeviceKind, DeviceRef, TensorType
from refgraph.ir import dims
from refgraph.ir.dim_text import parse_dim
from refgraph.ir.edit import map_bodies, map_nodes
from refgraph.ir.graphs import OWN_DOMAIN, OWN_VERSION, FunctionId, Node, Port, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Chain, Tensor
from refgraph.ir.weights import WEIGHT
from refgraph.semantics.verify import Typing, verify


def adopt_program(builder: Builder, program: Program) -> Definition:
    """Gives the builder the program's inputs, and verifies the program."""
    if builder.parent:
        program = _relocated(program, f"{LOCAL_DOMAIN}.{builder.id.name}")
    main = program.main
    # An input with a default is not one of a Graph's inputs.
    ports = [_named(builder, port) for port in main.inputs if port.name not in main.constants]
    ports.sort(key=is_hidden)
    program = replace(program, main=replace(main, inputs=tuple(ports)))
    typing = verify(replace(program, operators=builder.graph.kernel_library.operators))

    declared = [port for port in ports if not is_hidden(port)]
    builder.inputs = [builder.top.value(port.name, _type_of(port)) for port in declared]
    # A Graph knew more than the verifier does, such as the names that `rebind` gave.
    trusted = not program.header or program.header.get("producer_name") == "refgraph"
    outputs = []
    for port, found in zip(main.outputs, typing.outputs, strict=True):
        ours = trusted and isinstance(port.type, Tensor) and port.type.shape is not None
        outputs.append(
            _type_of(_named(builder, _parsed(port) if ours else replace(port, type=found)))
        )

    chains = [name for name, type in typing.types.items() if isinstance(type, Chain)]
    devices = sorted({HOST, *map(device_of, (*ports, *main.outputs))}) if chains else []
    return Definition(
        program,
        untyped(_threaded(program.main, chains, len(devices))),
        tuple(outputs),
        tuple(map(_hidden, ports[len(declared) :])),
        tuple(devices),
        _written(typing, declared),
    )


def is_hidden(port: Port) -> bool:
    return any(key in port.metadata for key in (WEIGHT, SYMBOL, STATE))


def device_of(port: Port) -> DeviceRef:
    text = port.metadata.get(DEVICE, str(HOST))
    match = re.fullmatch(r"(cpu|gpu):(\d+)", text)
    if not match:
        raise GraphError(f"{port.name!r} is on {text!r}, which is not a device")
    return DeviceRef(DeviceKind(match[1]), int(match[2]))


def state_of(port: Port) -> StateBuffer:
    type, text = _type_of(port), port.metadata[STATE]
    try:
        fill = float(text) if type.dtype.is_float() else int(text)
    except ValueError:
        raise GraphError(f"{port.name!r} cannot be filled with {text!r}") from None
    return StateBuffer(BufferType(type.dtype, type.shape, type.device), fill)


def _hidden(port: Port) -> Hidden:
    if WEIGHT in port.metadata:
        return External(port.metadata[WEIGHT], _type_of(port), PLACEHOLDER in port.metadata)
    return OuterSymbol(port.metadata[SYMBOL]) if SYMBOL in port.metadata else state_of(port)


def _written(typing: Typing, ports: list[Port]) -> frozenset[int]:
    return frozenset(i for i, port in enumerate(ports) if typing.accesses.get(port.name))


def _type_of(port: Port) -> Any:
    if not isinstance(port.type, Tensor | Buffer) or port.type.shape is None:
        raise GraphError(f"{port.name!r} is {port.type}; a Graph needs a tensor of known rank")
    kind = TensorType if isinstance(port.type, Tensor) else BufferType
    return kind(DType.from_numpy(port.type.dtype), map(from_form, port.type.shape), device_of(port))


def _named(builder: Builder, port: Port) -> Port:
    """With a symbol for each unknown dim."""
    return _map_dims(
        port, lambda dim: dims.symbol(builder.new_symbol("size")) if dim == dims.UNKNOWN else dim
    )


def _parsed(port: Port) -> Port:
    """A file holds an expression such as `n + 1` as the name of a symbol."""

    def parse(dim: dims.Dim) -> dims.Dim:
        try:
            return parse_dim(dims.symbol_name(dim) or "?")
        except (GraphError, LimitError):
            return dim

    return _map_dims(port, parse)


def _map_dims(port: Port, change: Callable[[dims.Dim], dims.Dim]) -> Port:
    if not isinstance(port.type, Tensor | Buffer) or port.type.shape is None:
        return port
    return replace(port, type=type(port.type)(port.type.dtype, tuple(map(change, port.type.shape))))


def _relocated(program: Program, domain: str) -> Program:
    """With its functions in a domain of their own, so that their names clash with no others."""
    names = Names()
    moved = {id: FunctionId(domain, names.fresh(id.name)) for id in program.functions}

    def redirected(node: Node) -> Node:
        if id := moved.get(node.callee):
            return replace(node, op=id.name, domain=domain, overload="", opset=OWN_VERSION)
        return node

    program = map_bodies(program, lambda body: map_nodes(body, redirected))
    functions = {moved[id]: replace(one, id=moved[id]) for id, one in program.functions.items()}
    opsets = {key: version for key, version in program.opsets.items() if key != LOCAL_DOMAIN}
    return replace(program, functions=functions, opsets=opsets)


def _threaded(main: Region, chains: list[str], count: int) -> Region:
    """The main graph as a function whose effects come after all the chains that it takes, and
    before all those that it gives."""
    names = Names.beside(main)
    taken, given = ([names.fresh(hint) for _ in range(count)] for hint in ("before", "after"))

    def merge(sources: list[str], outputs: tuple[str, ...]) -> Node:
        return Node("ChainMerge", tuple(sources), outputs, {}, OWN_DOMAIN, OWN_VERSION)

    nodes = [
        merge(taken, node.outputs) if (node.domain, node.op) == (OWN_DOMAIN, "ChainStart") else node
        for node in main.nodes
    ]
    nodes += [merge(chains, (name,)) for name in given]
    inputs, outputs = (*main.inputs, *map(Port, taken)), (*main.outputs, *map(Port, given))
    return replace(main, inputs=inputs, nodes=tuple(nodes), outputs=outputs)
