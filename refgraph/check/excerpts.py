"""Cases derived from a case: more outputs, fewer nodes, or the inside of a region."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from refgraph.check.case import Case, Settings, is_constant
from refgraph.interpreter import feeds as border
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.interpreter.policies import Canonical
from refgraph.ir.graphs import Node, Port, Program, Region
from refgraph.ir.values import Opt, Seq, Tensor, Value, join_shapes, map_tensors, type_of
from refgraph.semantics import shapes
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Operands
from refgraph.semantics.verify import bind


def exposing(case: Case, names: Iterable[str]) -> Case:
    """The same graph, with these values as further outputs."""
    main = case.program.main
    listed = {port.name for port in main.outputs}
    more = [_output(name, case.main.types[name]) for name in names if name not in listed]
    return Case(
        replace(case.program, main=replace(main, outputs=(*main.outputs, *more))), case.feeds
    )


def crossing(nodes: Collection[Node]) -> list[str]:
    """The names that these nodes read and do not make."""
    made = {name for node in nodes for name in node.outputs}
    return list(dict.fromkeys(name for node in nodes for name in node.reads if name not in made))


def excerpt(case: Case, nodes: Collection[Node], values: Mapping[str, Value]) -> Case:
    """Only these nodes, with `values` for what they read from the rest.

    The outputs are what the rest, or nothing, read from them. Other values stay inner ones, so a
    backend can still fuse.
    """
    main, chosen = case.program.main, set(nodes)
    outside = crossing(nodes)
    held = {node.outputs[0]: node for node in main.nodes if is_constant(node)}
    declared = {port.name: port for port in main.inputs}
    constants = {name: main.constants[name] for name in outside if name in main.constants}
    inputs, feeds = [], {}
    for name in outside:
        if name in declared:
            inputs.append(declared[name])
            feeds.update({name: case.feeds[name]} if name in case.feeds else {})
        elif name in held:
            chosen.add(held[name])
        elif name not in constants and _is_static(case.main.types[name]):
            constants[name] = border.release(values[name])
        elif name not in constants:
            inputs.append(Port(name, declared_type(values[name])))
            feeds[name] = border.release(values[name])
    inner = {name for node in nodes for name in node.reads}
    wanted = {name for node in main.nodes if node not in chosen for name in node.reads}
    wanted.update(port.name for port in main.outputs)
    made = [name for node in nodes for name in node.outputs if name]
    outputs = [_output(n, case.main.types[n]) for n in made if n in wanted or n not in inner]
    kept = tuple(node for node in main.nodes if node in chosen)
    region = Region(main.name, tuple(inputs), kept, tuple(outputs), constants)
    return Case(_around(region, case.program), feeds)


def detached(case: Case, node: Node, values: Mapping[str, Value]) -> Case:
    """The whole graph, with one node's computed operands fed from outside and its results shown."""
    main, given = case.program.main, case.given()
    fed = {name: f"{name}/fed" for name in node.inputs if name and name not in given}
    copy = replace(node, inputs=tuple(fed.get(name, name) for name in node.inputs))
    nodes = tuple(copy if other is node else other for other in main.nodes)
    ports = (Port(new, declared_type(values[old])) for old, new in fed.items())
    program = replace(case.program, main=replace(main, nodes=nodes, inputs=(*main.inputs, *ports)))
    feeds = {new: border.release(values[old]) for old, new in fed.items()}
    return exposing(Case(program, {**case.feeds, **feeds}), filter(None, node.outputs))


def interiors(
    program: Program, step: Step, operands: Mapping[str, Value], settings: Settings
) -> Iterator[Case]:
    """Each of a node's bodies as a graph of its own, on the values of its first and last entry."""
    entries: dict[tuple[Block, bool], Scope] = {}

    class Recorder(Interpreter):
        def enter(self, block: Block, arguments: Operands, outer: Scope) -> list[Value]:
            if len(self.policy.path) == 1:
                captured = {name: outer[name] for name in block.region.captures}
                entries[block, (block, False) in entries] = bind(block, arguments, captured)
            return super().enter(block, arguments, outer)

    Recorder(Canonical(), settings.limits).execute(step, operands)
    for (block, _), scope in entries.items():
        region = block.region
        names = [name for name in crossing(region.nodes) if name not in region.constants]
        given = {name: value for name in names if (value := scope[name]) is not None}
        made = {name for node in region.nodes for name in node.outputs}
        results = dict.fromkeys(port.name for port in region.outputs if port.name in made)
        if len(given) < len(names) or not results:
            continue  # an omitted argument cannot be fed
        inputs = tuple(Port(name, declared_type(value)) for name, value in given.items())
        body = replace(region, inputs=inputs, outputs=(), hints=())
        feeds = {name: border.release(value) for name, value in given.items()}
        yield exposing(Case(_around(body, program), feeds), results)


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


def _output(name: str, found: Value | None) -> Port:
    """Declares only the rank: our dim expressions would mean nothing to a backend."""
    assert found is not None
    loose = map_tensors(
        type_of(found), lambda x: Tensor(x.dtype, x.shape and shapes.unknown(len(x.shape)))
    )
    return Port(name, loose)


def _is_static(found: Value | None) -> bool:
    """Whether it follows from shapes alone. Some backends need such a value to be constant."""
    return isinstance(found, Tensor) and (found.data is not None or found.symbolic is not None)


def _around(main: Region, program: Program) -> Program:
    """The program with another main graph, and only the functions that it still calls."""
    functions = {}
    waiting = [main]
    while waiting:
        for node in waiting.pop().walk():
            if node.callee in program.functions and node.callee not in functions:
                functions[node.callee] = program.functions[node.callee]
                waiting.append(functions[node.callee].body)
    ordered = {key: function for key, function in program.functions.items() if key in functions}
    return replace(program, main=main, functions=ordered)
