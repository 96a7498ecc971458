"""Local functions, and taking in the graph of another builder."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx

from refgraph.errors import GraphError, InputError
from refgraph.ir.analysis import reachable_functions
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import map_nodes
from refgraph.ir.graphs import AttributeRef, Function, FunctionId, Node, Port, Program
from refgraph.ir.names import Names
from refgraph.onnx.builder.calls import connect, digest_of, redirect_calls
from refgraph.onnx.builder.conversions import as_names
from refgraph.onnx.builder.nodes import add_node, atomic, make_node, rebuild
from refgraph.onnx.builder.optimise import inlined, optimized, read_program
from refgraph.onnx.builder.ports import add_initializer
from refgraph.onnx.builder.results import declare, has_type, merged
from refgraph.onnx.builder.state import BuilderState, function_key
from refgraph.onnx.reader import read_function
from refgraph.onnx.writer import write_function
from refgraph.semantics import table


@dataclass
class FunctionOptions:
    """How a builder becomes a function."""

    export_as_function: bool = False
    """A name implies it."""
    name: str = ""
    domain: str = ""
    """If empty, the builder's `local_domain`."""
    external_threshold: int = 2**25
    move_initializer_to_constant: bool = False
    """Initializers under `external_threshold` bytes become Constant nodes of the function."""
    return_initializer: bool = False
    """The other initializers become its last inputs."""
    inline: bool = False
    """The functions that it calls are inlined into it."""
    merge_allowed: bool = False
    """A function of this name is used again if it is the same."""
    rename_allowed: bool = False
    """If the name is taken, it gets another."""

    def __post_init__(self) -> None:
        if self.export_as_function and not self.name:
            raise InputError("a function needs a name: FunctionOptions(name=...)")
        self.export_as_function = bool(self.name)


def has_local_function(g: BuilderState, name: str, domain: str = "") -> bool:
    """Without a domain it also looks in `local_domain`, as the other queries do."""
    return any((one, name) in g.functions for one in (domain, domain or g.local_domain))


def get_local_function(g: BuilderState, name: str, domain: str = "") -> onnx.FunctionProto:
    if not has_local_function(g, name, domain):
        known = ", ".join(".".join(key) for key in g.functions) or "none"
        raise InputError(f"there is no function {name!r} in {domain!r}; there are: {known}")
    return g.functions.get((domain, name)) or g.functions[g.local_domain, name]


def add_function(
    g: BuilderState,
    f: onnx.FunctionProto,
    rename_allowed: bool = False,
    merge_allowed: bool = False,
    builder: BuilderState | None = None,
) -> tuple[str, str]:
    """Adds a function and gives its domain and name. If it is renamed, so is `f`.

    Each call is typed through the body. The `builder` that made it supplies the functions that
    it calls.
    """
    if not isinstance(f, onnx.FunctionProto):
        raise InputError(f"expected a FunctionProto, not {type(f).__name__}")
    function = read_function(f, g.opsets)
    others = builder._typer.functions if builder else {}
    with atomic(g):
        key = _take_function(g, function, others, rename_allowed, merge_allowed)
    f.name = key.name
    return key.domain, key.name


def _take_function(
    g: BuilderState,
    function: Function,
    others: Mapping[FunctionId, Function],
    rename: bool,
    merge: bool,
) -> FunctionId:
    callees = _take_callees(g, function.body.nodes, others, rename)
    body = redirect_calls(function.body, callees)
    return _store(g, replace(function, body=body), rename, merge)


def _take_callees(
    g: BuilderState, nodes: Sequence[Node], functions: Mapping[FunctionId, Function], rename: bool
) -> dict[FunctionId, FunctionId]:
    """Adds the functions that the nodes reach, and says what each is called here."""
    callees: dict[FunctionId, FunctionId] = {}
    for function in reachable_functions(nodes, functions).values():
        body = redirect_calls(function.body, callees)
        callees[function.id] = _store(g, replace(function, body=body), rename, merge=True)
    return callees


def _store(g: BuilderState, function: Function, rename: bool, merge: bool) -> FunctionId:
    _check_opsets(g, list(function.body.walk()))
    key, known, digest = function.id, g._typer.functions, digest_of(function)
    for version in itertools.count(2):
        if key not in known:
            break
        if merge and key not in g._digests:
            g._digests[key] = digest_of(known[key])
        if merge and g._digests[key] == digest:
            return key
        if not rename:
            advice = "it differs; allow renaming" if merge else "allow merging or renaming"
            raise GraphError(f"the function {key.domain}.{key.name} already exists: {advice}")
        key = key._replace(name=f"{function.id.name}__v{version}")
    if any(node.callee == key for node in function.body.walk()):
        raise GraphError(f"the function {key.name} calls itself", "F2")
    if function.body.captures:
        name = function.body.captures[0]
        raise GraphError(f"the function {key.name} reads {name!r}, which it lacks", "G2")
    for node in function.body.walk():
        g.opsets.setdefault(node.domain, node.opset or 1)
    g.opsets.setdefault(key.domain, 1)
    body = map_nodes(function.body, lambda node: replace(node, opset=g.opsets[node.domain]))
    proto = write_function(replace(function, id=key, body=body), g.opsets)
    g.functions[function_key(key)] = proto
    g._typer.add(read_function(proto, g.opsets))
    g._log(g._is_on("ONNXFUNC") or g.verbose, f"function {key.domain}.{key.name}")
    return key


def _check_opsets(g: BuilderState, nodes: Sequence[Node]) -> None:
    """Nodes written for another opset must mean the same in this one."""
    for node in nodes:
        here = g.opsets.get(node.domain, node.opset)
        low, high = sorted((node.opset or here, here))
        versions = table.definitions(node.domain, node.op)
        changes = versions or (
            [] if node.domain == "" or node.callee in g._typer.functions else [high]
        )
        if any(low < version <= high for version in changes):
            raise GraphError(f"{node} is of opset {node.opset}, and differs in opset {here}")


def function_of(
    g: BuilderState, program: Program, options: FunctionOptions, outside: bool
) -> tuple[Function, dict[str, Array]]:
    """The program as a function, and the weights that are its last inputs if `outside`."""
    main, names = program.main, Names.beside(program.main)
    if not main.outputs:
        raise GraphError("the function has no output; add one with make_tensor_output")
    if main.captures:
        raise GraphError(f"the function reads {main.captures[0]!r}; make it an input", "G2")
    inputs = [port.name for port in main.inputs]
    constants = {name: array for name, array in main.constants.items() if name not in inputs}
    limit = options.external_threshold if options.move_initializer_to_constant else 0
    weights = {name: x for name, x in constants.items() if outside and x.nbytes >= limit}
    # Each output of a function is made by a node of its own.
    nodes, outputs, used = list(main.nodes), [], {*inputs, *weights}
    for name in (port.name for port in main.outputs):
        outputs.append(names.fresh(name) if name in used else name)
        if name in used:
            nodes.append(Node("Identity", (name,), (outputs[-1],), opset=g.main_opset))
        used.add(name)
    body = replace(
        main,
        inputs=tuple(map(Port, [*inputs, *weights])),
        nodes=tuple(nodes),
        outputs=tuple(map(Port, outputs)),
        constants={name: array for name, array in constants.items() if name not in weights},
        hints=(),  # another call may give it other types
    )
    values = (value for node in body.walk() for value in node.attributes.values())
    attributes = dict.fromkeys(x.name for x in values if isinstance(x, AttributeRef))
    attributes |= g._function.attributes if g._function else {}
    key = FunctionId(options.domain or g.local_domain, options.name)
    return Function(key, body, attributes), weights


def _program_of(g: BuilderState, builder: BuilderState, inline: bool, optimize: bool) -> Program:
    if not isinstance(builder, BuilderState):
        raise InputError(f"expected a GraphBuilder, not {type(builder).__name__}")
    program = inlined(read_program(builder)) if inline else read_program(builder)
    return optimized(builder, program, builder.optimization_options)[0] if optimize else program


def _take_initializer(
    g: BuilderState, builder: BuilderState, old: str, name: str, array: Array
) -> None:
    parameter = builder._parameter_renaming.get(old)
    taken = parameter in g._taken or parameter in g._known_names
    add_initializer(g, name, array, allow_empty=True, parameter_name=None if taken else parameter)
    if old in builder._external:
        g._external.add(name)


def make_local_function(
    g: BuilderState,
    builder: BuilderState,
    function_options: FunctionOptions,
    optimize: bool = False,
) -> tuple[list[str], tuple[str, str]]:
    """Adds another builder's graph as a function. That builder is not changed.

    Gives the initializers added here, which a call passes after its own inputs, and the
    function's domain and name.
    """
    options = function_options
    if not isinstance(options, FunctionOptions) or not options.name:
        raise InputError("a function needs a name: FunctionOptions(name=...)")
    options = replace(options, domain=options.domain or g.local_domain)
    moves = options.move_initializer_to_constant
    program = _program_of(g, builder, options.inline or moves, optimize)
    function, weights = function_of(builder, program, options, options.return_initializer or moves)
    with atomic(g):
        key = _take_function(
            g, function, program.functions, options.rename_allowed, options.merge_allowed
        )
        names = list(map(g.unique_name, weights))
        for name, (old, array) in zip(names, weights.items(), strict=True):
            _take_initializer(g, builder, old, name, array)
    return names, (key.domain, key.name)


def make_nodes(
    g: BuilderState,
    builder: BuilderState,
    input_names: Sequence[str],
    output_names: Sequence[str],
    prefix: str = "",
    function_options: FunctionOptions | None = None,
    optimize: bool = False,
) -> Any:
    """Adds another builder's graph between these names. That builder is not changed.

    Its nodes are copied under `prefix`, or become one call if `function_options` has a name.
    """
    inputs, outputs = as_names(input_names, "inputs"), as_names(output_names, "outputs")
    as_call = bool(function_options and function_options.name)
    program = _program_of(g, builder, inline=False, optimize=optimize and not as_call)
    main = program.main
    if (len(inputs), len(outputs)) != (len(main.inputs), len(main.outputs)):
        raise GraphError(
            f"the other builder has {len(main.inputs)} input(s) and {len(main.outputs)}"
            f" output(s); the call has {len(inputs)} and {len(outputs)}"
        )
    for name in filter(None, inputs):
        g._check_known(name)
    with atomic(g):
        if function_options and as_call:
            weights, (domain, op) = make_local_function(g, builder, function_options, optimize)
            make_node(g, op, [*inputs, *weights], outputs, domain, name=op)
        else:
            _copy_in(g, builder, program, inputs, outputs, prefix)
        for port, name in zip(main.outputs, outputs, strict=True):
            if name and port.type and not has_type(g, name):  # a foreign operator made it
                declare(g, name, merged(g._types[name], port.type) or port.type)
    return outputs[0] if len(outputs) == 1 else outputs


def _copy_in(
    g: BuilderState,
    builder: BuilderState,
    program: Program,
    inputs: list[str],
    outputs: list[str],
    prefix: str,
) -> None:
    def fresh(name: str) -> str:
        return g.unique_name(prefix + name)

    own = {port.name for port in program.main.inputs}
    constants = {name: x for name, x in program.main.constants.items() if name not in own}
    callees = _take_callees(g, program.main.nodes, program.functions, rename=True)
    main = redirect_calls(replace(program.main, constants=constants), callees)
    _check_opsets(g, list(main.walk()))
    g._taken.update(outputs)
    body, copies = connect(main, inputs, outputs, fresh, g.main_opset)
    for old, (name, array) in zip(constants, body.constants.items(), strict=True):
        _take_initializer(g, builder, old, name, array)
    for node in (*body.nodes, *copies):
        # The prefix goes last on a name that marks its node as one to keep.
        name = node.name + prefix if node.name.startswith("_DONOTREMOVE_") else prefix + node.name
        add_node(g, replace(node, name=node.name and g.unique_node_name(name)))


def rename_in_local_functions(
    g: BuilderState,
    replacements: Mapping[tuple[str, str], tuple[str, str]],
    list_keys: Sequence[tuple[str, str]],
    proto: onnx.FunctionProto,
) -> onnx.FunctionProto:
    """Redirects calls, by (domain, name), in the listed functions and in a copy of `proto`."""
    callees = {FunctionId(*old): FunctionId(*new) for old, new in replacements.items()}

    def adopted(node: Node) -> Node:
        if node.callee not in callees.values():
            return node
        return replace(node, opset=g.opsets.get(node.domain, node.opset))

    def redirected(old: onnx.FunctionProto) -> onnx.FunctionProto:
        function = read_function(old, g.opsets)
        body = map_nodes(redirect_calls(function.body, callees), adopted)
        return write_function(replace(function, body=body), g.opsets)

    changed = {key: redirected(get_local_function(g, key[1], key[0])) for key in list_keys}
    for function in changed.values():
        g.functions[function.domain, function.name] = function
    rebuild(g, g.nodes, g.initializers_dict)
    return redirected(proto)
