"""A program without its buffers, which can be cut anywhere and still writes in place in PyTorch."""

from dataclasses import replace

from refgraph.errors import GraphError
from refgraph.ir.edit import rename_node
from refgraph.ir.graphs import ATEN_DOMAIN, OWN_DOMAIN, Node, Port, Program
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Tensor
from refgraph.pytorch import ports

_CHAINS = ("ChainStart", "ChainMerge")


def is_lowered(program: Program) -> bool:
    buffers = any(isinstance(port.type, Buffer) for port in program.main.inputs)
    return not buffers and all(node.domain != OWN_DOMAIN for node in program.walk())


def lower(program: Program) -> Program:
    """A buffer becomes an input. If it is written, a last `copy` gives a further output."""
    main, names = program.main, Names.beside(program.main)
    buffers = {x.name: x.type for x in main.inputs if isinstance(x.type, Buffer)}
    stores: dict[str, Node] = {}
    loaded: dict[str, str] = {}
    nodes: list[Node] = []
    for node in (rename_node(node, loaded) if loaded else node for node in main.nodes):
        if node.domain != OWN_DOMAIN and all(x.domain != OWN_DOMAIN for x in node.walk()):
            nodes.append(node)
        elif node.op == "BufferLoad" and (buffer := node.inputs[1]) in buffers:
            loaded[node.outputs[1]] = stores[buffer].inputs[2] if buffer in stores else buffer
        elif node.op == "BufferStore" and node.inputs[1] in buffers:
            stores[node.inputs[1]] = node
        elif node.op not in _CHAINS:
            raise GraphError(f"{node} has an effect that has no form in PyTorch")
    tensors = {name: Tensor(x.dtype, x.shape) for name, x in buffers.items()}
    outputs = [replace(port, name=loaded.get(port.name, port.name)) for port in main.outputs]
    for name in (name for name in buffers if name in stores):
        final, store = names.fresh(f"{name}_final"), stores[name]
        metadata = {**store.metadata, ports.IN_PLACE: "yes"}
        copy = Node("copy", (name, store.inputs[2]), (final,), {}, ATEN_DOMAIN, 1, f"write_{name}")
        nodes.append(replace(copy, metadata=metadata))
        outputs.append(Port(final, tensors[name], metadata={ports.FINAL: name}))
    inputs = tuple(
        replace(x, type=tensors[x.name], metadata={**x.metadata, ports.FINAL: ""})
        if x.name in stores
        else replace(x, type=tensors.get(x.name, x.type))
        for x in main.inputs
    )
    main = replace(main, inputs=inputs, nodes=tuple(nodes), outputs=tuple(outputs))
    opsets = {domain: version for domain, version in program.opsets.items() if domain != OWN_DOMAIN}
    return replace(program, main=main, opsets=opsets)
