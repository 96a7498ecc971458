"""A functional `ExportedProgram` as a program, with one node for each of its calls."""

import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from refgraph.errors import GraphError, InputError
from refgraph.ir import dim_ranges, dims, dtypes, torch_tensors
from refgraph.ir.dim_text import parse_dim
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import (
    ATEN_DOMAIN,
    ONNX_DOMAIN,
    OWN_DOMAIN,
    OWN_VERSION,
    Node,
    Port,
    Program,
    Region,
)
from refgraph.ir.names import Names
from refgraph.ir.values import Buffer, Tensor, shapes_differ
from refgraph.pytorch import layouts, nodes, origins, ports, unknown
from refgraph.pytorch.nodes import NotDefined, Ref
from refgraph.semantics import table
from refgraph.semantics.infer import infer
from refgraph.semantics.rules import RuleViolation

_FLOW_OPSET = 21
_NUMBERS = (
    ((bool, torch.SymBool), dtypes.BOOL),
    ((int, torch.SymInt), dtypes.INT64),
    ((float, torch.SymFloat), dtypes.FLOAT64),
)
_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def read(exported: Any, name: str = "main") -> Program:
    """What it writes to is a buffer. A module's is an input too, with its contents as the default.
    The weights are the module's own memory, where that is on the CPU."""
    graph, signature = exported.graph, exported.graph_signature
    scope = _Scope(Names(), exported.graph_module)
    results = list(zip(signature.output_specs, graph.output_node().args[0], strict=True))
    stores = {spec.target: x for spec, x in results if spec.kind is not OutputKind.USER_OUTPUT}
    inputs: list[Port] = []
    constants: dict[str, Array] = {}
    places = iter(range(len(signature.input_specs)))
    buffers: dict[str, Any] = {}
    for spec, call in zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        if spec.kind is InputKind.USER_INPUT:
            key, metadata = call.name, {ports.ARGUMENT: str(next(places))}
        elif spec.kind in _STATE:
            key, metadata = spec.target, {ports.STATE: spec.target}
        else:
            raise InputError(f"{call.name!r} is an object of a custom class, and no tensor")
        if isinstance(spec.arg, ConstantArgument):
            continue
        port = _port(scope.names.fresh(key), call.meta["val"], metadata)
        scope.values[call] = port.name
        if spec.kind in _STATE and (call.users or key in stores):
            held = exported.state_dict.get(key, exported.constants.get(key))
            constants[port.name] = torch_tensors.as_array(held)
        if key in stores:
            assert isinstance(port.type, Tensor)
            port = replace(port, type=Buffer(port.type.dtype, port.type.shape))
            buffers[port.name] = call, stores.pop(key)
        if port.name in buffers or spec.kind not in _STATE:
            inputs.append(port)
    if stores:
        raise InputError(f"it gives a gradient, or writes to what is no input: {list(stores)}")

    chain = scope.effect("ChainStart", (), "chain")[0] if buffers else ""
    for buffer, (call, _) in buffers.items():
        chain, scope.values[call] = scope.effect("BufferLoad", (chain, buffer), "chain", buffer)
    scope.add_all(graph)
    for buffer, (_, call) in buffers.items():
        (chain,) = scope.effect("BufferStore", (chain, buffer, scope.values[call]), "chain")
        scope.nodes[-1] = replace(scope.nodes[-1], metadata=origins.metadata_of(call))
    given = enumerate(x for spec, x in results if spec.kind is OutputKind.USER_OUTPUT)
    outputs = tuple(
        Port(scope.values[x], _loose(x), metadata={ports.RESULT: str(place)})
        for place, x in given
        if isinstance(x, torch.fx.Node) and x in scope.values
    )
    if not outputs and not buffers:
        raise InputError("it returns no tensor and writes to none, so it computes nothing")
    main = Region(name, (*inputs,), (*scope.nodes,), outputs, constants, (*scope.hints,))
    main = replace(main, metadata=dim_ranges.as_metadata(_ranges(exported)))
    opsets = {ATEN_DOMAIN: nodes.OPSET} | {x.domain: x.opset for x in main.walk()}
    return Program(main, opsets=opsets, metadata=_facts(graph, inputs))


@dataclass
class _Scope:
    """One graph on its way to a region."""

    names: Names
    module: Any
    values: dict[Any, str] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    hints: list[Port] = field(default_factory=list)

    def add_all(self, graph: Any) -> None:
        for call in graph.nodes:
            if call.op != "call_function" or call in self.values:
                continue
            # It asserts a dtype, which the types say already.
            if call.target is not torch.ops.aten._assert_tensor_metadata.default:
                node = self._node(call, self._results(call))
                self.nodes.append(replace(node, name=call.name, metadata=origins.metadata_of(call)))

    def effect(self, op: str, inputs: Sequence[str], *hints: str) -> tuple[str, ...]:
        outputs = tuple(map(self.names.fresh, hints))
        self.nodes.append(Node(op, tuple(inputs), outputs, domain=OWN_DOMAIN, opset=OWN_VERSION))
        return outputs

    def _results(self, call: Any) -> list[str]:
        """One that is picked from several by `getitem` is an output of the node itself."""
        made = call.meta.get("val")
        if not isinstance(made, list | tuple):
            # An assertion gives nothing in PyTorch, and true in a program.
            if made is None and not table.definitions(
                ATEN_DOMAIN, nodes.name_of(call.target) or ""
            ):
                return []
            self.values[call] = self.names.fresh(call.name)
            return [self.values[call]]
        outputs = [""] * len(made)
        for pick in call.users:
            if pick.target is not operator.getitem or isinstance(made[pick.args[1]], list | tuple):
                raise InputError(f"{call.target} gives nested results, which a program cannot hold")
            place = pick.args[1] % len(made)
            if pick.users and not outputs[place]:
                outputs[place] = self.names.fresh(f"{call.name}_{place}")
            self.values[pick] = outputs[place]
        return outputs

    def _node(self, call: Any, outputs: list[str]) -> Node:
        args, kwargs = torch.fx.map_arg((call.args, call.kwargs), self._operand)
        try:
            if call.target is torch.ops.higher_order.cond:
                return self._if(outputs, *args)
            if call.target is torch.ops.higher_order.while_loop:
                return self._loop(outputs, *args)
            node = nodes.to_node(call.target, args, kwargs, outputs)
            self._check_types(node, call)
        except NotDefined:
            made = zip(outputs, _listed(call.meta.get("val")), strict=False)
            self.hints += [Port(name, _type(x)) for name, x in made if name and x is not None]
            return unknown.as_node(call, args, kwargs, outputs)
        return node

    def _operand(self, call: Any) -> Any:
        if call.op == "get_attr":
            return operator.attrgetter(call.target)(self.module)
        value = call.meta["val"]
        if call not in self.values:  # an argument that the export has fixed
            return value
        if not isinstance(value, torch.Tensor):
            return Ref(self.values[call], number=True)
        return Ref(self.values[call], contiguous=layouts.is_dense(value))

    def _check_types(self, node: Node, call: Any) -> None:
        """A definition may not cover a dtype, or may differ from PyTorch under a global setting."""
        types = {self.values.get(x): x.meta["val"] for x in call.all_input_nodes}
        defined = table.lookup(node.domain, node.op, node.opset)
        try:
            with warnings.catch_warnings(action="ignore"):
                attributes = defined.signature.bind(node.attributes, node.opset, len(node.outputs))
                operands = [_type(types[name]) if name else None for name in node.inputs]
                defined.signature.check_types(operands, (), node.opset)
                found = infer(defined, operands, attributes)
        except (GraphError, RuleViolation) as error:
            raise NotDefined(str(error)) from None
        for name, ours, x in zip(node.outputs, found, _listed(call.meta.get("val")), strict=False):
            if name and x is not None and isinstance(ours, Tensor):
                theirs = _type(x)
                if ours.dtype != theirs.dtype or shapes_differ(ours.shape, theirs.shape):
                    raise NotDefined(f"it gives {theirs}, and its definition {ours}")

    def _inline(self, body: Any, operands: Sequence[Any]) -> list[str]:
        """Adds the nodes of a graph that is called on these, and gives the names of its results."""
        inner = _Scope(self.names, body, {}, self.nodes, self.hints)
        for call, x in zip(body.graph.find_nodes(op="placeholder"), operands, strict=True):
            inner.values.update({call: x.name} if isinstance(x, Ref) else {})
        inner.add_all(body.graph)
        results = _listed(body.graph.output_node().args[0])
        if not all(x in inner.values and isinstance(x.meta["val"], torch.Tensor) for x in results):
            raise NotDefined("a body gives what is no tensor")
        return [inner.values[x] for x in results]

    def _region(self, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> Region:
        sides = tuple(map(Port, inputs)), tuple(map(Port, outputs))
        return Region(name, sides[0], (*self.nodes,), sides[1], hints=(*self.hints,))

    def _if(self, outputs: list[str], test: Any, yes: Any, no: Any, operands: Any) -> Node:
        if not isinstance(test, Ref):
            raise NotDefined("its condition is fixed")
        branches = {}
        for key, body in (("then_branch", yes), ("else_branch", no)):
            inner = _Scope(self.names, None)
            branches[key] = inner._region(key, (), inner._inline(body, operands))
        return Node("If", (test.name,), (*outputs,), branches, ONNX_DOMAIN, _FLOW_OPSET)

    def _loop(self, outputs: list[str], test: Any, step: Any, first: Any, others: Any) -> Node:
        """A Loop's body gives the next condition, so the test's nodes are there twice."""
        if not all(isinstance(x, Ref) and not x.number for x in first):
            raise NotDefined("it carries a number")
        inputs = [self.names.fresh(x) for x in ("iteration", "go", *["carried"] * len(first))]
        inner = _Scope(self.names, None)
        after = inner._inline(step, [*map(Ref, inputs[2:]), *others])
        again = inner._inline(test, [*map(Ref, after), *others])
        body = {"body": inner._region("body", inputs, [*again, *after])}
        given = ("", *self._inline(test, [*first, *others]), *(x.name for x in first))
        return Node("Loop", given, (*outputs,), body, ONNX_DOMAIN, _FLOW_OPSET)


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, list | tuple) else [x]


def _type(x: Any) -> Tensor:
    if isinstance(x, torch.Tensor):
        return Tensor(torch_tensors.dtype_of(x.dtype), tuple(map(_dim, x.shape)))
    for kinds, dtype in _NUMBERS:
        if isinstance(x, kinds):
            return Tensor(dtype, ())
    raise InputError(f"the graph has a {type(x).__name__}, which is neither a tensor nor a number")


def _loose(call: Any) -> Tensor:
    """PyTorch's name for a size that depends on values would be a claim about it."""
    found = _type(call.meta["val"])
    shape = (x if isinstance(x, int) else dims.UNKNOWN for x in found.shape or ())
    return Tensor(found.dtype, tuple(shape))


def _dim(size: Any) -> dims.Dim:
    try:
        return parse_dim(str(size))
    except GraphError:
        return dims.UNKNOWN


def _port(name: str, x: Any, metadata: Mapping[str, str]) -> Port:
    more = layouts.metadata_of(x) if isinstance(x, torch.Tensor) else {ports.NUMBER: "yes"}
    return Port(name, _type(x), metadata={**metadata, **more})


def _ranges(exported: Any) -> dict[str, tuple[int, float]]:
    """PyTorch traces as if no size were below 2, and then lets 0 and 1 pass all the same."""
    found = {}
    for symbol, bounds in exported.range_constraints.items():
        if symbol.is_Symbol and str(symbol).startswith("s"):
            least = int(bounds.lower) if bounds.lower.is_Integer and bounds.lower > 2 else 0
            found[str(symbol)] = least, int(bounds.upper) if bounds.upper.is_Integer else math.inf
    return found


def _facts(graph: Any, inputs: Sequence[Port]) -> dict[str, str]:
    values = (call.meta.get("val") for call in graph.nodes)
    devices = (str(x.device) for x in values if isinstance(x, torch.Tensor) and not x.is_cpu)
    facts = {ports.DEVICE: next(devices, "cpu")}
    sizes = (dim for port in inputs for dim in getattr(port.type, "shape", ()))
    return facts | ({} if all(isinstance(x, int) for x in sizes) else {ports.DYNAMIC: "yes"})
