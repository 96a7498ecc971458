"""Adding nodes. Each is checked and typed first, so a call that fails changes nothing."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from refgraph.errors import GraphError, RefgraphError
from refgraph.ir.dtypes import Array
from refgraph.ir.edit import map_nodes, rename_node
from refgraph.ir.graphs import ONNX_DOMAIN, Node
from refgraph.ir.names import trimmed
from refgraph.ir.values import Tensor, Value
from refgraph.onnx.builder import constants
from refgraph.onnx.builder.conversions import as_array, as_attribute, as_names
from refgraph.onnx.builder.dimensions import constrain
from refgraph.onnx.builder.results import (
    define,
    describe,
    known_shape,
    merged,
    record_type,
    with_declared,
)
from refgraph.onnx.builder.state import BuilderState
from refgraph.onnx.builder.typer import EMPTY, UNTYPED, Typer
from refgraph.onnx.reader import read_function, read_node, read_port
from refgraph.onnx.writer import write_node
from refgraph.passes.effects import KEEP, is_kept

_BROADCASTING = {
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Mean", "Sum", "Where"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("And", "Or", "Xor", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor"),
}


def make_node(
    g: BuilderState,
    /,
    op_type: str,
    inputs: str | Sequence[str | None],
    outputs: int | Sequence[str] | str | None = 1,
    domain: str = "",
    attributes: Iterable[onnx.AttributeProto] | None = None,
    check: bool | None = None,
    name: str | None = None,
    sts: dict[str, Any] | None = None,
    do_not_remove: bool = False,
    insert_position: int | str | None = None,
    **kwargs: Any,
) -> Any:
    """Adds a node and gives its output's name, or a list if it has several.

    `outputs` is their names or their number. Keywords are attributes. `insert_position` is an
    index, "HEAD", or None for the end. Every node is checked and typed, so `check` and `sts`
    change nothing.
    """
    if not isinstance(op_type, str) or not op_type:
        raise GraphError(f"an operator is named by a string, not {op_type!r}")
    if not isinstance(name, str | None) or not isinstance(domain, str | None):
        raise GraphError(f"a node's name and domain are strings, not {name!r} and {domain!r}")
    domain = ONNX_DOMAIN if domain in ("ai.onnx", None) else domain
    reads = trimmed(as_names(inputs, f"the inputs of {op_type}"))
    if outputs is None or isinstance(outputs, int):
        count = 1 if outputs is None else outputs
        made = [g.unique_name(f"_onx_{op_type.lower()}") for _ in range(count)]
    else:
        made = as_names(outputs, f"the outputs of {op_type}")
    if not made:
        raise GraphError(f"a {op_type} node needs an output")
    given = {key: value for key, value in kwargs.items() if value is not None}
    for key, value in given.items():
        # ONNX's own operators take a tensor only as a `value`, so elsewhere an array is a list.
        if isinstance(value, np.ndarray) and not domain and not key.endswith("value"):
            given[key] = value.tolist()
    for attribute in attributes or ():
        if not isinstance(attribute, onnx.AttributeProto):
            raise GraphError(f"`attributes` holds AttributeProtos, not {attribute!r}")
        if given.setdefault(attribute.name, attribute) is not attribute:
            raise GraphError(f"the attribute {attribute.name!r} of {op_type} is given twice")
    node = Node(
        op_type,
        reads,
        tuple(made),
        {key: as_attribute(key, value, g.opsets) for key, value in given.items()},
        domain,
        name=g.unique_node_name(name) if name else "",
        metadata={KEEP: "1"} if do_not_remove else {},
    )
    add_node(g, node, _position(g, insert_position, node))
    return made[0] if len(made) == 1 else made


def _position(g: BuilderState, position: int | str | None, node: Node) -> int | None:
    if position is None:
        return None
    index = 0 if position == "HEAD" else position
    if not isinstance(index, int) or not 0 <= index <= len(g.nodes):
        raise GraphError(f'insert_position is None, "HEAD" or an index, not {position!r}')
    if wanted := {name for name in node.reads if name not in g.initializers_dict}:
        for later in g.nodes[index:]:
            if early := wanted.intersection(later.output):
                raise GraphError(f"{node} would come before {early.pop()!r} is made", "G2")
    return index


def add_node(g: BuilderState, node: Node, position: int | None = None) -> None:
    """Adds a user's node, at this builder's opsets and sharing constants where it can."""
    node = _adopted(g, node)
    if node.regions:  # ONNX's checker lets no region hide a name
        node = rename_node(node, {}, lambda x: g.unique_name(x) if g.has_name(x) else x)
    proto, value = write_node(node), node.attributes.get("value")
    if not is_kept(node) and len(node.outputs) == 1:
        constant = node.callee[:2] == (ONNX_DOMAIN, "Constant") and not g.as_function
        limit = g.optimization_options.constant_size
        if constant and isinstance(value, np.ndarray) and value.size >= limit:
            _checked(g, node)
            constants.define_initializer(g, node.outputs[0], value)
            return
        if position is None and (same := constants.is_exact_same_constant(g, proto)):
            copied = replace(node, op="Identity", inputs=(same.output[0],), attributes={})
            _add(g, copied, write_node(copied))
            g.constants_alias_[node.outputs[0]] = same.output[0]
            return
    _add(g, node, proto, position)


def _adopted(g: BuilderState, node: Node) -> Node:
    def adopt(one: Node) -> Node:
        opset = g.opsets.get(one.domain, one.opset or 1) if one.domain else g.main_opset
        return replace(one, opset=opset)

    if node.regions:
        return map_nodes(replace(EMPTY, nodes=(node,)), adopt).nodes[0]
    return adopt(node)


def _checked(g: BuilderState, node: Node) -> tuple[dict[str, Value], bool]:
    """The types of a node's outputs, and whether they are constants."""
    try:
        if node.op in g._raise_list:
            raise GraphError(f"stopped at {node.op}, which is in raise_list")
        g._stop_at("ONNXNODETYPE", node.op, "it is being added")
        for name in node.reads:
            g._check_known(name)
        for name in filter(None, node.outputs):
            g._check_new(name)
            if node.outputs.count(name) > 1 or name in node.reads:
                raise GraphError(f"{name!r} is defined twice, or read by its own node", "G1")
    except RefgraphError as error:
        raise error.at(str(node)) from None
    try:
        results, step = g._typer.type(node, g._types)
        types = {}
        for name, found in zip(node.outputs, results, strict=True):
            if step is None:
                found = merged(found, g._claimed.get(name, UNTYPED)) or found
            if name:
                types[name] = with_declared(g, name, found)
            if name and g._is_on("ONNXSHAPECOMPUTE") and getattr(found, "shape", ()) is None:
                raise GraphError(f"stopped by ONNXSHAPECOMPUTE: {name!r} has no shape")
    except RefgraphError as error:
        operands = ", ".join(f"{name}: {describe(g._types[name])}" for name in node.reads)
        raise error.at(f"{node} on ({operands})" if operands else str(node)) from None
    return types, step is not None and constants.gives_constants(g, step)


def _add(g: BuilderState, node: Node, proto: onnx.NodeProto, position: int | None = None) -> None:
    types, constant = _checked(g, node)
    g.nodes.insert(len(g.nodes) if position is None else position, proto)
    g._node_names.add(node.name)
    for one in node.walk():
        g.opsets.setdefault(one.domain, one.opset)
        g._taken.update(*(region.names for region in one.regions.values()))
    for name, value in types.items():
        define(g, name, value)
        if constant or (isinstance(value, Tensor) and value.data is not None):
            g.constants_[name] = proto
    constants.add_constant_node(g, proto)
    if node.op in _BROADCASTING and not node.domain:
        _note_broadcast(g, node)
    if g.verbose > 1:
        g._log(True, node_text(g, proto))


def _note_broadcast(g: BuilderState, node: Node) -> None:
    first: dict[int, Any] = {}
    for name in node.inputs:
        for axis, dim in enumerate(reversed(known_shape(g, name) or ())):
            if dim != 1:
                constrain(g, first.setdefault(axis, dim), dim)


def node_text(g: BuilderState, node: onnx.NodeProto) -> str:
    made = (f"{x}: {describe(g._types.get(x, UNTYPED))}" for x in node.output if x)
    op = f"{node.domain}.{node.op_type}".lstrip(".")
    note = f"  # {node.name}" if node.name else ""
    return f"{', '.join(made)} = {op}({', '.join(node.input)}){note}"


def rebuild(
    g: BuilderState, nodes: Iterable[onnx.NodeProto], initializers: Mapping[str, Array]
) -> None:
    """Replaces the body of the graph and types it afresh, or fails and changes nothing."""
    new = copy.copy(g)
    new._clear()
    new.opsets, new._outer, new.verbose = dict(g.opsets), set(), 0
    new._typer = Typer(read_function(one, g.opsets) for one in g.functions.values())
    protos = list(nodes)
    for name in g._outer.difference(initializers, *(proto.output for proto in protos)):
        new.set_name(name)
        record_type(new, name, g._types[name])
    for port in map(read_port, g.inputs):
        new._check_new(port.name)
        said = g._declared.get(port.name, UNTYPED)
        define(new, port.name, merged(said, port.type or UNTYPED, precise=False) or said)
    for name, value in initializers.items():
        array = as_array(value)
        if new.has_name(name):
            new.initializers_dict[name] = array  # only the input's default
        else:
            constants.define_initializer(new, name, array)
            if name not in g._parameter_renaming and (key := constants.make_key(g, array)):
                new._values.setdefault(key, name)
    for proto in protos:
        _add(new, _adopted(new, read_node(proto, g.opsets)), proto)
    for output in g.outputs:
        try:
            new._check_known(output.name)
        except GraphError as error:
            raise error.at("the graph's outputs") from None
    gone = g._known_names - new._known_names
    new._declared = {name: x for name, x in g._declared.items() if name not in gone}
    new._sequences = {name: x for name, x in g._sequences.items() if name not in gone}
    new._types = new._declared | new._types
    vars(g).update(vars(new), verbose=g.verbose)


@contextmanager
def atomic(g: BuilderState) -> Iterator[None]:
    """Undoes the block's additions if it fails."""
    before = len(g.nodes), len(g.initializers_dict), len(g.functions)
    opsets = dict(g.opsets)
    try:
        yield
    except Exception:
        g.opsets = opsets
        if before != (len(g.nodes), len(g.initializers_dict), len(g.functions)):
            g.functions = dict(list(g.functions.items())[: before[2]])
            initializers = dict(list(g.initializers_dict.items())[: before[1]])
            rebuild(g, g.nodes[: before[0]], initializers)
        raise


def do_not_remove(g: BuilderState, node: onnx.NodeProto) -> bool:
    return is_kept(read_node(node, g.opsets))
