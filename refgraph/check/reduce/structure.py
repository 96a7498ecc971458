"""Candidates for a case with less in it: fewer outputs, features, inner nodes and attributes.

Many of them are invalid, and are dropped when they are verified. No step leads back to an earlier
case, so following them ends.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from refgraph.check import extract
from refgraph.check.case import Case
from refgraph.check.reduce.retype import Types, redeclared
from refgraph.check.reduce.values import Candidates
from refgraph.errors import GraphError
from refgraph.ir import dtypes
from refgraph.ir.analysis import use_counts
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import (
    map_bodies,
    map_nested,
    map_nodes,
    prune,
    prune_functions,
    rename_node,
    splice,
    with_distinct_names,
)
from refgraph.ir.graphs import ONNX_DOMAIN, AttributeRef, FunctionId, Node, Program, Region
from refgraph.ir.values import Tensor, Value
from refgraph.passes import inline_calls
from refgraph.passes.effects import Effects
from refgraph.semantics import table

T = TypeVar("T")
Edit: TypeAlias = Callable[[Region], Iterator[Region]]


def fewer_outputs(case: Case) -> Candidates:
    ports = case.program.main.outputs
    alone = [(port,) for port in ports if len(ports) > 1]
    others = [_without(ports, i) for i in range(len(ports)) if len(ports) > 2]
    for outputs in alone + others:
        yield partial(_with_main, case, replace(case.program.main, outputs=outputs))


def fewer_features(case: Case) -> Candidates:
    """Without calls, reused names, defaults, symbolic dims, and whatever nothing reads."""
    program, main = case.program, case.program.main
    if program.functions:
        yield lambda: _tidy(inline_calls(program), case)
    if reuses_names(main):
        yield lambda: _with_main(case, with_distinct_names(main))
    for name in (port.name for port in main.inputs if port.name in main.constants):
        constants = {key: x for key, x in main.constants.items() if key != name}
        plain = replace(program, main=replace(main, constants=constants))
        yield partial(Case, plain, {name: main.constants[name], **case.feeds})
    sized = extract.sized(case).program
    if [str(port.type) for port in sized.main.inputs] != [str(port.type) for port in main.inputs]:
        yield partial(_tidy, sized, case)
    if _pruned(program).main.names != main.names:
        yield partial(_with_main, case, main)


def reuses_names(main: Region) -> bool:
    names = [name for region in main.walk_regions() for name in region.names]
    return len(set(names)) < len(names)


def plainer_nodes(case: Case) -> Candidates:
    """A top-level node gives way to one of its operands. A fault that any node would show then
    ends up with an Identity."""
    for region in _bypassed(table.standard_opset(case.program), case.program.main):
        yield partial(_with_main, case, region)


def smaller_bodies(case: Case) -> Candidates:
    """Fewer results and fewer nodes, in every function, branch and loop."""
    opset, types = table.standard_opset(case.program), Types(case.main)
    yield from _everywhere(case, _fewer_results)
    for key, function in case.program.functions.items():
        for i in range(len(function.body.outputs)) if len(function.body.outputs) > 1 else ():
            yield partial(_without_port, case, key, "outputs", i)
        for i in range(len(function.body.inputs)):
            yield partial(_without_port, case, key, "inputs", i)
    yield from _everywhere(case, partial(_bypassed, opset))
    yield from _everywhere(case, partial(_made_constant, opset, types), top=False)


def fewer_options(case: Case) -> Candidates:
    """Without an attribute, or the last of a node's inputs or outputs."""
    yield from _everywhere(case, _with_defaults)


def _bypassed(opset: int | None, region: Region) -> Iterator[Region]:
    results = {port.name for port in region.outputs}
    for i, node in reversed(list(enumerate(region.nodes))):
        made = [name for name in node.outputs if name]
        for source in dict.fromkeys(node.reads):
            if results.isdisjoint(made):
                later = (rename_node(x, dict.fromkeys(made, source)) for x in region.nodes[i + 1 :])
                yield replace(region, nodes=(*region.nodes[:i], *later))
            elif node.op != "Identity" and opset:
                copies = (Node("Identity", (source,), (name,), opset=opset) for name in made)
                yield splice(region, i, *copies)


def _made_constant(opset: int | None, types: Types, region: Region) -> Iterator[Region]:
    for i, node in reversed(list(enumerate(region.nodes))):
        if len(node.outputs) != 1 or (data := _contents(types.of(region, node.outputs[0]))) is None:
            continue
        # A function has no constants of its own, and a backend may want a node for each result.
        if node.outputs[0] not in (port.name for port in region.outputs) and _is_typed(region):
            constants = {**region.constants, node.outputs[0]: data}
            yield replace(splice(region, i), constants=constants)
        elif node.reads and opset:
            constant = Node("Constant", (), node.outputs, {"value": data}, opset=opset)
            yield splice(region, i, constant)


def _fewer_results(region: Region) -> Iterator[Region]:
    for i, node in enumerate(region.nodes):
        settled = not any(isinstance(x, AttributeRef) for x in node.attributes.values())
        if node.domain == ONNX_DOMAIN and node.regions and settled and len(node.outputs) > 1:
            # Before opset 11, a Loop has to carry something.
            first = node.op == "Loop" and node.opset < 11 and len(node.inputs) == 3
            for position in range(first, len(node.outputs)):
                yield splice(region, i, _dropping(node, position))


def _dropping(node: Node, position: int) -> Node:
    """A branch, a loop or a scan without one result, and without the input that it carries."""
    inputs, attributes = node.inputs, dict(node.attributes)
    ahead = 2 if node.op == "Loop" else 0  # the number of trips and the condition
    carried = len(inputs) - ahead - attributes.get("num_scan_inputs", 0)
    carries = node.op in ("Loop", "Scan") and position < carried
    for key, body in node.regions.items():
        attributes[key] = replace(
            body,
            inputs=_without(body.inputs, ahead + position) if carries else body.inputs,
            outputs=_without(body.outputs, ahead // 2 + position),
        )
    for key in attributes.keys() & {"scan_output_axes", "scan_output_directions"}:
        if not carries:
            attributes[key] = _without(attributes[key], position - carried)
    inputs = _without(inputs, ahead + position) if carries else inputs
    return replace(
        node, inputs=inputs, outputs=_without(node.outputs, position), attributes=attributes
    )


def _without_port(case: Case, key: FunctionId, side: str, position: int) -> Case:
    """A function and all its calls without one of their `inputs` or `outputs`."""

    def shortened(whole: T) -> T:
        return replace(whole, **{side: _without(getattr(whole, side), position)})  # type: ignore[type-var]

    def call(node: Node) -> Node:
        return shortened(node) if node.callee == key else node

    program = map_bodies(case.program, lambda body: map_nodes(body, call))
    function = replace(program.functions[key], body=shortened(program.functions[key].body))
    return _tidy(replace(program, functions={**program.functions, key: function}), case)


def _with_defaults(region: Region) -> Iterator[Region]:
    for i, node in enumerate(region.nodes):
        for key in (key for key in node.attributes if key not in node.regions):
            others = {name: value for name, value in node.attributes.items() if name != key}
            yield splice(region, i, replace(node, attributes=others))
        if len(node.inputs) > 1 and not node.regions and node.domain == ONNX_DOMAIN:
            yield splice(region, i, replace(node, inputs=node.inputs[:-1]))


def _everywhere(case: Case, edit: Edit, *, top: bool = True) -> Candidates:
    """The case with one of the edit's changes to one of its regions."""

    def inside(region: Region, itself: bool = True) -> Iterator[Region]:
        yield from edit(region) if itself else ()
        for i, node in enumerate(region.nodes):
            for key, body in node.regions.items():
                for changed in inside(body):
                    attributes = {**node.attributes, key: changed}
                    yield splice(region, i, replace(node, attributes=attributes))

    program = case.program
    for main in inside(program.main, top):
        yield partial(_with_main, case, main)
    for key, function in program.functions.items():
        for body in inside(function.body):
            functions = {**program.functions, key: replace(function, body=body)}
            yield partial(_tidy, replace(program, functions=functions), case)


def with_nodes(case: Case, nodes: Iterable[Node]) -> Case:
    return _with_main(case, replace(case.program.main, nodes=tuple(nodes)))


def _with_main(case: Case, main: Region) -> Case:
    return _tidy(replace(case.program, main=main), case)


def _tidy(program: Program, old: Case) -> Case:
    """The program without what no output needs, on the old case's inputs."""
    outputs = tuple(port for port in program.main.outputs if port.name in program.main.names)
    if not outputs:
        raise GraphError("no output is left")
    program = _pruned(replace(program, main=replace(program.main, outputs=outputs)))
    fed = (port.name for port in program.main.inputs if port.name in old.feeds)
    return redeclared(program, {name: old.feeds[name] for name in fed})


def _pruned(program: Program) -> Program:
    has_effect = Effects(program).has_effect

    def pruned(region: Region) -> Region:
        return replace(prune(region, has_effect), hints=())

    program = map_bodies(program, lambda body: map_nested(body, pruned))
    used = use_counts(program.main)
    inputs = tuple(port for port in program.main.inputs if port.name in used)
    return prune_functions(replace(program, main=pruned(replace(program.main, inputs=inputs))))


def _without(items: tuple[T, ...], position: int) -> tuple[T, ...]:
    return (*items[:position], *items[position + 1 :])


def _is_typed(region: Region) -> bool:
    return any(port.type for port in region.outputs)


def _contents(found: Value | None) -> Array | None:
    """Those that the verifier knows, or else ones."""
    if isinstance(found, Tensor) and found.data is not None:
        return found.data.astype(found.dtype)
    if not isinstance(found, Tensor) or found.dtype == dtypes.STRING or found.shape is None:
        return None
    sizes = [size for size in found.shape if isinstance(size, int)]
    return np.ones(sizes, found.dtype) if len(sizes) == len(found.shape) else None
