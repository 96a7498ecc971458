"""Cases derived from a case: with more outputs, or with fewer nodes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from refgraph.check.case import Case
from refgraph.interpreter.feeds import release
from refgraph.ir import analysis
from refgraph.ir.analysis import live_in
from refgraph.ir.edit import prune_functions
from refgraph.ir.graphs import Node, Port, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Opt, Seq, Tensor, Value, join_shapes, map_tensors, type_of
from refgraph.semantics import shapes


def with_outputs(case: Case, names: Iterable[str]) -> Case:
    """The same graph, with these values as further outputs."""
    main = case.program.main
    listed = {port.name for port in main.outputs}
    more = [_output(name, case) for name in dict.fromkeys(names) if name not in listed]
    return case.with_main(outputs=(*main.outputs, *more))


def sized(case: Case) -> Case:
    """The same graph, declared for just the shapes that it is fed."""
    main = case.program.main
    inputs = tuple(
        replace(port, type=Tensor(port.type.dtype, case.feeds[port.name].shape))
        if isinstance(port.type, Tensor) and port.name in case.feeds.keys() - main.constants.keys()
        else port
        for port in main.inputs
    )
    return case.with_main(inputs=inputs)


def backward_slice(case: Case, names: Collection[str]) -> Case:
    """Only these outputs, and the nodes that they depend on."""
    main = case.program.main
    outputs = tuple(port for port in main.outputs if port.name in names)
    return case.with_main(nodes=tuple(analysis.backward_slice(main.nodes, names)), outputs=outputs)


def subgraph(case: Case, nodes: Collection[Node], values: Mapping[str, Value]) -> Case:
    """Only these nodes, with `values` for what they read from the rest.

    What only they read stays an inner value, so that a backend can still fuse.
    """
    main, chosen = case.program.main, set(nodes)
    outside = live_in(nodes)
    held = {node.outputs[0]: node for node in case.held}
    declared = {port.name: port for port in main.inputs}
    constants = {name: main.constants[name] for name in outside if name in main.constants}
    inputs, feeds = [], {}
    for name in outside:
        if name in declared:
            inputs.append(declared[name])
            feeds.update({name: case.feeds[name]} if name in case.feeds else {})
        elif name in held:
            chosen.add(held[name])
        elif name not in constants and is_static(case.main.types[name]):
            constants[name] = release(values[name])
        elif name not in constants:
            inputs.append(Port(name, declared_type(values[name])))
            feeds[name] = release(values[name])
    kept = tuple(node for node in main.nodes if node in chosen)
    region = Region(main.name, tuple(inputs), kept, (), constants)
    program = prune_functions(replace(case.program, main=region))
    return with_outputs(Case(program, feeds), case.live_out(nodes))


def detached(case: Case, nodes: Collection[Node], values: Mapping[str, Value]) -> Case:
    """The whole graph, with these nodes' operands fed from outside and their results shown."""
    main, names = case.program.main, Names.beside(case.program.main)
    fed = {name: names.fresh(f"{name}/fed") for name in live_in(nodes) if name not in case.given}
    copies = {n: replace(n, inputs=tuple(fed.get(name, name) for name in n.inputs)) for n in nodes}
    ports = (Port(new, declared_type(values[old])) for old, new in fed.items())
    region = replace(
        main, nodes=tuple(copies.get(n, n) for n in main.nodes), inputs=(*main.inputs, *ports)
    )
    feeds = {new: release(values[old]) for old, new in fed.items()}
    whole = Case(replace(case.program, main=region), {**case.feeds, **feeds})
    return with_outputs(whole, case.live_out(nodes))


def omitting(node: Node, names: set[str]) -> Node:
    if names.isdisjoint(node.inputs):
        return node
    return replace(node, inputs=tuple("" if name in names else name for name in node.inputs))


def declared_type(value: Value) -> Value:
    """A type to declare for an input that will be fed this value."""
    if isinstance(value, Opt):
        return Opt(declared_type(value.element))  # type: ignore[arg-type]
    if isinstance(value, Seq) and value.items:
        shape = value.items[0].shape
        for item in value.items:
            shape = join_shapes(shape, item.shape)
        return Seq(Tensor(value.element.dtype, shape))
    return type_of(value)


def is_static(found: Value | None) -> bool:
    """Whether it follows from shapes alone. Some backends need such a value to be constant."""
    return isinstance(found, Tensor) and (found.data is not None or found.symbolic is not None)


def _output(name: str, case: Case) -> Port:
    """Declares only the rank: our dim expressions would mean nothing to a backend."""
    found = case.main.types[name]
    assert found is not None
    loose = map_tensors(
        type_of(found), lambda x: Tensor(x.dtype, x.shape and shapes.unknown(len(x.shape)))
    )
    return Port(name, loose)
