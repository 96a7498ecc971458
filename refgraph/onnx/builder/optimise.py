"""The builder as a program, and the passes that change it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import onnx

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir.edit import rename_region
from refgraph.ir.graphs import Node, Port, Program
from refgraph.ir.names import Names
from refgraph.ir.topological import legal_order
from refgraph.onnx.builder.constants import compute_constant, get_initializer_size, is_constant
from refgraph.onnx.builder.conversions import as_array
from refgraph.onnx.builder.nodes import do_not_remove, rebuild
from refgraph.onnx.builder.ports import port_of
from refgraph.onnx.builder.results import has_type, known_type, merged, spelled
from refgraph.onnx.builder.state import BuilderState, function_key
from refgraph.onnx.builder.typer import UNTYPED, Typer, is_typed
from refgraph.onnx.files import save
from refgraph.onnx.reader import read_function, read_node, read_port
from refgraph.onnx.writer import write_function, write_node
from refgraph.passes import KEEP, OptimizationOptions, inline_calls, optimize, select_patterns
from refgraph.passes.inliner import inline_unverified
from refgraph.passes.patterns.xbuilder import LEFT_OUT

Report: TypeAlias = list[dict[str, Any]]


def only_passes(**passes: bool) -> OptimizationOptions:
    off = dict.fromkeys(["remove_unused", "remove_identity", "constant_fusing"], False)
    return OptimizationOptions(patterns=None, constant_size=sys.maxsize, **off | passes)  # type: ignore[arg-type]


def read_program(g: BuilderState) -> Program:
    """The graph as it stands, read from the public attributes."""
    functions = [read_function(proto, g.opsets) for proto in g.functions.values()]
    inputs = tuple(_completed(g, x) for x in map(read_port, g.inputs))
    outputs = tuple(_completed(g, x) for x in map(read_port, g.outputs))
    nodes = tuple(read_node(proto, g.opsets) for proto in g.nodes)
    hints = {port.name: port for port in map(read_port, g.value_info)}
    for name in (name for node in nodes for name in node.outputs if has_type(g, name)):
        if name not in hints and (g._infer_shapes or name in g._declared):
            hints[name] = port_of(name, g._types[name])
    for port in outputs if g._infer_shapes else ():
        hints.pop(port.name, None)
    main = replace(
        g._origin.main,
        inputs=inputs,
        nodes=nodes,
        outputs=outputs,
        constants={name: as_array(value) for name, value in g.initializers_dict.items()},
        hints=tuple(hints.values()),
    )
    header = {**g._origin.header, "ir_version": g.ir_version}
    by_id = {function.id: function for function in functions}
    return replace(g._origin, main=main, functions=by_id, opsets=dict(g.opsets), header=header)


def _completed(g: BuilderState, port: Port) -> Port:
    """With what has been learnt of its type since it was declared."""
    known = g._types.get(port.name, UNTYPED)
    if not is_typed(known):
        return port
    found = merged(port.type or UNTYPED, spelled(known), precise=False)
    return replace(port, type=found or port.type)


def load_program(g: BuilderState, program: Program) -> None:
    """Takes the program's nodes, initializers and functions. The ports stay."""
    before = g.functions, g.opsets
    g.opsets = {node.domain: node.opset or 1 for node in program.walk()} | {**program.opsets}
    g.functions = {
        function_key(key): write_function(function, g.opsets)
        for key, function in program.functions.items()
    }
    try:
        rebuild(g, map(write_node, program.main.nodes), program.main.constants)
    except RefgraphError:
        g.functions, g.opsets = before
        raise
    g.value_info = [hint for hint in g.value_info if g.has_name(hint.name)]


def inlined(program: Program) -> Program:
    if not program.functions:
        return program
    main = program.main
    typed = all(port.type for port in main.inputs) and not main.captures
    if typed and all(map(Typer(program.functions.values()).can_link, main.nodes)):
        return inline_calls(program)
    return inline_unverified(program)


def optimized(
    g: BuilderState, program: Program, options: OptimizationOptions
) -> tuple[Program, Report]:
    main = program.main
    if not main.outputs:
        raise GraphError("the graph has no output; add one with make_tensor_output")
    # To the passes, a name from the graph around this one is one more input.
    outer = [port_of(name, known_type(g, name)) for name in main.captures]
    closed = replace(program, main=replace(main, inputs=(*main.inputs, *outer)))
    done, report = optimize(closed, _switched(g, options), save=save)
    return replace(done, main=replace(done.main, inputs=main.inputs)), report


def _switched(g: BuilderState, options: OptimizationOptions) -> OptimizationOptions:
    """The options, as the environment variables for patterns change them."""
    if g._is_on("DROPPATTERN"):
        names = [x for x in g._switches["DROPPATTERN"] if x.removesuffix("Pattern") not in LEFT_OUT]
        dropped = {one.name for one in select_patterns(names)}
        kept = [one for one in select_patterns(options.patterns) if one.name not in dropped]
        options = replace(options, patterns=kept)
    if g._is_on("DUMPPATTERNS") and not options.dump_applied_patterns:
        folder = ",".join(g._switches["DUMPPATTERNS"])
        options = replace(options, dump_applied_patterns=folder)
    return replace(options, verbose=3) if g._is_on("LOG_PATTERN_OPTIMIZE") else options


def apply_passes(g: BuilderState, options: OptimizationOptions) -> Report:
    program, report = optimized(g, read_program(g), options)
    g._log(g.verbose, f"optimised {len(g.nodes)} nodes to {len(program.main.nodes)}")
    load_program(g, program)
    return report


def removed_by(g: BuilderState, /, **passes: bool) -> int:
    """Applies passes, keeping what has no reader yet, since the graph may be unfinished."""
    program, before = read_program(g), len(g.nodes)
    main = program.main
    read = {name for node in main.nodes for name in node.reads}
    read |= {port.name for port in main.outputs}
    loose = [name for node in main.nodes for name in node.outputs if name and name not in read]
    names = Names.beside(main)
    holders = [
        Node("Identity", (x,), (names.fresh(x),), opset=g.main_opset, metadata={KEEP: "1"})
        for x in loose
    ]
    if not main.nodes:
        return 0
    held = {node.outputs[0] for node in holders}
    outputs = (*main.outputs, *map(Port, sorted(held)))
    whole = replace(main, nodes=(*main.nodes, *holders), outputs=outputs)
    done, _ = optimized(g, replace(program, main=whole), only_passes(**passes))
    nodes = tuple(node for node in done.main.nodes if held.isdisjoint(node.outputs))
    load_program(g, replace(done, main=replace(done.main, nodes=nodes)))
    return before - len(g.nodes)


def constant_folding(g: BuilderState, convert_into_initializer: bool = True) -> int:
    """Replaces constants by their values, and gives the number of nodes removed.

    Without `convert_into_initializer` it only fills `constants_computed_`.
    """
    if convert_into_initializer:
        return removed_by(g, constant_folding=True)
    for name in [name for name, node in g.constants_.items() if node is not None]:
        value, _ = compute_constant(g, name, exc=False, allow_empty=True)
        if value is not None:
            g.constants_computed_[name] = value
    return 0


def with_parameter_names(program: Program, wanted: Mapping[str, str]) -> Program:
    main = program.main
    fixed = {port.name for port in (*main.inputs, *main.outputs)}
    names = {x: wanted[x] for x in main.constants if x in wanted and x not in fixed}
    if taken := sorted(main.names.difference(names).intersection(names.values())):
        raise GraphError(f"the parameter name {taken[0]!r} is also the name of a result")
    return replace(program, main=rename_region(main, names)) if names else program


def move_initializers_to_constant(
    g: BuilderState,
    full_parameter_name: bool = False,
    threshold: int | None = None,
    verbose: int = 0,
) -> int:
    """Makes a Constant node of each initializer under `threshold` bytes, and counts them."""
    moved = [
        name
        for name in g.initializers_dict
        if is_constant(g, name) and (threshold is None or get_initializer_size(g, name) < threshold)
    ]
    renaming = g._parameter_renaming if full_parameter_name else {}
    names = {name: renaming[name] for name in moved if name in renaming}
    program = with_parameter_names(read_program(g), names)
    constants = dict(program.main.constants)
    nodes = [
        Node("Constant", (), (name,), {"value": constants.pop(name)}, opset=g.main_opset)
        for name in (name if name in constants else names[name] for name in moved)
    ]
    main = replace(program.main, nodes=(*nodes, *program.main.nodes), constants=constants)
    load_program(g, replace(program, main=main))
    g._log(verbose or g.verbose, f"moved {len(moved)} initializers into Constant nodes")
    return len(moved)


def insert_and_remove_nodes(
    g: BuilderState,
    insert_at: int | None,
    new_nodes: Sequence[onnx.NodeProto],
    removed: Sequence[int],
    opsets: Mapping[str, int] | None = None,
    debug: Any = None,
) -> list[onnx.NodeProto]:
    """Removes the nodes at some positions, inserts others, and gives those that it removed.

    `insert_at` is a position before the removal; None finds a legal one. The graph is typed
    again, and stays as it was if the result is not valid. `debug` is added to an error.
    """
    try:
        for position in removed:
            if not 0 <= position < len(g.nodes):
                raise GraphError(f"there is no node {position}; there are {len(g.nodes)}")
            if do_not_remove(g, g.nodes[position]):
                raise GraphError(f"node {position} is marked do_not_remove")
        at = min(removed, default=len(g.nodes)) if insert_at is None else insert_at
        if not 0 <= at <= len(g.nodes):
            raise GraphError(f"cannot insert at {at}; there are {len(g.nodes)} nodes")
        for domain, version in (opsets or {}).items():
            g.add_domain(domain, version)
        gone = set(removed)
        nodes = [node for position, node in enumerate(g.nodes) if position not in gone]
        at -= sum(position < at for position in gone)
        nodes[at:at] = new_nodes
        order = legal_order([read_node(node, g.opsets) for node in nodes])
        if insert_at is None and len(order) == len(nodes):
            nodes = [nodes[position] for position in order]
        old = [g.nodes[position] for position in removed]
        rebuild(g, nodes, g.initializers_dict)
    except RefgraphError as error:
        raise (error if debug is None else error.at(str(debug))) from None
    remade = {name for node in old for name in node.output}
    g.value_info = [hint for hint in g.value_info if hint.name not in remade]
    return old
