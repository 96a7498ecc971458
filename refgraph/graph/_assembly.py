"""Finishing a graph: from a builder's scopes to regions, a function and a program."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from refgraph.graph.builder import OPSET, Builder, Definition
from refgraph.graph.hidden_inputs import DEVICE
from refgraph.graph.type import HOST
from refgraph.graph.value import ShapedValue, TensorValue, Value
from refgraph.ir import dtypes
from refgraph.ir.edit import map_bodies, map_nodes
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, OWN_VERSION, Node, Port, Program, Region
from refgraph.ir.values import Buffer, Tensor, type_of
from refgraph.semantics import table, typesets


def close_scope(
    builder: Builder, name: str, inputs: Iterable[Value], outputs: Iterable[Value]
) -> Region:
    """The current scope as a region. ONNX wants each output made there, under its own name."""
    unclaimed = {output for node in builder.scope.nodes for output in node.outputs}
    results = []
    for value in map(builder.use, outputs):
        results.append(value if value._name in unclaimed else builder.copy(value))
        unclaimed.discard(value._name)
    ports = [tuple(Port(x._name, type_of(x._known)) for x in side) for side in (inputs, results)]
    return Region(name, ports[0], tuple(builder.scope.nodes), ports[1])


def finish(builder: Builder, outputs: Sequence[TensorValue]) -> Definition:
    named = [builder.copy(value, f"output{i}") for i, value in enumerate(outputs)]
    inputs = [_port(value) for value in builder.inputs]
    inputs += [_port(value, **hidden.metadata) for hidden, value in builder.hidden]
    main = Region(builder.name, tuple(inputs), tuple(builder.top.nodes), tuple(map(_port, named)))

    chains = builder.top.chains
    entries = chains._threaded()
    parameters = [*builder.inputs, *(value for _, value in builder.hidden), *entries.values()]
    results = [*named, *map(chains.__getitem__, entries)]
    body = main = _start_chains(main)
    if builder.parent:  # only a subgraph is ever called
        body = untyped(_start_chains(close_scope(builder, builder.name, parameters, results)))
    written = (i for i, value in enumerate(builder.inputs) if value._name in builder.written)
    return Definition(
        Program(main, builder.functions),
        body,
        tuple(value.type for value in named),
        tuple(hidden for hidden, _ in builder.hidden),
        tuple(entries),
        frozenset(written),
    )


def _port(value: ShapedValue, /, **metadata: str) -> Port:
    # The host goes unsaid, so that a simple graph fits ONNX's text syntax, which has no metadata.
    placed = {} if value.device == HOST else {DEVICE: str(value.device)}
    return Port(value._name, type_of(value._known), metadata=placed | metadata)


def _start_chains(region: Region) -> Region:
    """The only names that a finished graph reads without defining them are its first chains."""
    starts = (
        Node("ChainStart", (), (name,), {}, OWN_DOMAIN, OWN_VERSION) for name in region.captures
    )
    return replace(region, nodes=(*starts, *region.nodes))


def untyped(body: Region) -> Region:
    inputs, outputs = (tuple(Port(x.name) for x in side) for side in (body.inputs, body.outputs))
    return replace(body, inputs=inputs, outputs=outputs)


def with_opsets(program: Program) -> Program:
    """Imports the domains in use, with ONNX's at the first opset that has all that it needs."""
    written = (node.opset for node in program.walk() if node.domain == ONNX_DOMAIN)
    needed = max([OPSET, *written, *map(_first_opset, _dtypes_in(program))])

    def raised(node: Node) -> Node:
        ours = node.domain == ONNX_DOMAIN and OPSET <= node.opset < needed
        return replace(node, opset=needed) if ours else node

    program = map_bodies(program, lambda x: map_nodes(x, raised)) if needed > OPSET else program
    used = {node.domain: node.opset for node in program.walk()}
    return replace(program, opsets=used | {ONNX_DOMAIN: needed})


def _dtypes_in(program: Program) -> set[dtypes.DType]:
    ports = (port.type for port in program.main.inputs)
    found = {type.dtype for type in ports if isinstance(type, Tensor | Buffer)}
    for node in program.walk():
        if node.callee == (ONNX_DOMAIN, "Cast", "") and isinstance(node.attributes["to"], int):
            found.add(dtypes.from_code(node.attributes["to"]))
        elif node.op == "Constant" and hasattr(node.attributes.get("value"), "dtype"):
            found.add(node.attributes["value"].dtype)
    return found


def _first_opset(dtype: dtypes.DType) -> int:
    newest = table.STANDARD.newest
    signature = table.lookup(ONNX_DOMAIN, "Cast", newest).signature
    history = signature.types[signature.input(0).type]
    able = (
        opset for opset in range(OPSET, newest + 1) if dtype in typesets.in_force(history, opset)
    )
    return next(able, OPSET)
