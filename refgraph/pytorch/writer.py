"""A lowered program as an `fx.GraphModule`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx.graph import _Namespace
from torch.fx.node import map_aggregate

from refgraph.ir import torch_tensors
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import ATEN_DOMAIN, ONNX_DOMAIN, Node, Port, Program, Region
from refgraph.pytorch import nodes, ports, unknown
from refgraph.pytorch.calls import Call, Runnable
from refgraph.pytorch.nodes import Ref

aten = torch.ops.aten


def runnable(program: Program) -> Runnable:
    """Its weights are the program's own memory, if it runs on the CPU."""
    main, device = program.main, program.metadata.get(ports.DEVICE, "cpu")
    fed = [port.name for port in main.inputs]
    constants = {name: x for name, x in main.constants.items() if name not in fed}
    numbers = {port.name for port in main.inputs if ports.NUMBER in port.metadata}
    numbers |= _read_as_numbers(main).intersection(fed)
    scope = _Scope(device, fed, numbers, constants)
    writes = [x for x in main.nodes if ports.IN_PLACE in x.metadata and x.inputs[0] in fed]
    read = {name for node in main.nodes for name in node.reads}
    writes = [node for node in writes if node.outputs[0] not in read]
    finals = {node.outputs[0]: node.inputs[0] for node in writes}
    scope.add_all([node for node in main.nodes if node not in writes])

    # What shares memory with an input has to be copied before that input is written to.
    written = set(finals.values())
    names = [port.name for port in main.outputs if port.name not in finals]
    results = [scope.apart(name, written) for name in names]
    for node, source in [(node, scope.apart(node.inputs[1], written)) for node in writes]:
        scope.emit(aten.copy_.default, scope.values[node.inputs[0]], source, name=node.outputs[0])

    def described(place: int, port: Port) -> Port:
        metadata = {k: x for k, x in port.metadata.items() if k not in (ports.STATE, ports.FINAL)}
        marks = {ports.NUMBER: port.name in numbers, ports.FINAL: port.name in written}
        metadata |= {key: "" for key, applies in marks.items() if applies}
        return replace(port, metadata=metadata | {ports.ARGUMENT: str(place)})

    places = iter(range(len(names)))
    outputs = (
        {ports.FINAL: finals[x.name]} if x.name in finals else {ports.RESULT: str(next(places))}
        for x in main.outputs
    )
    interface = Region(
        main.name,
        tuple(described(*one) for one in enumerate(main.inputs)),
        (),
        tuple(Port(x.name, metadata=one) for x, one in zip(main.outputs, outputs, strict=True)),
        {name: x for name, x in main.constants.items() if name in fed},
    )
    call = Call.flat(scope.finish(tuple(results)), [None] * len(fed))
    return Runnable(call, interface, device, True, ports.DYNAMIC in program.metadata)


def _call_of(node: Node, device: str) -> nodes.Call:
    if node.domain == unknown.DOMAIN:
        return unknown.as_call(node)
    if node.domain != ATEN_DOMAIN:
        raise NotImplementedError(f"{node} has no form in PyTorch")
    return nodes.to_call(node, device)


def _refs(call: nodes.Call) -> list[Ref]:
    found: list[Any] = []
    map_aggregate((call.args, call.kwargs), found.append)
    return [x for x in found if isinstance(x, Ref)]


def _read_as_numbers(main: Region) -> set[str]:
    calls = (_call_of(node, "cpu") for node in main.walk() if not node.regions)
    return {ref.name for call in calls for ref in _refs(call) if ref.number}


class _Scope:
    """One region on its way to a graph."""

    def __init__(
        self, device: str, inputs: Sequence[str], numbers: set[str], constants: Mapping[str, Array]
    ) -> None:
        self._device, self._numbers, self._constants = device, set(numbers), constants
        self._graph, self._module, self._names = torch.fx.Graph(), torch.nn.Module(), _Namespace()
        self._names._used_names.update(dir(torch.fx.GraphModule), vars(self._module), ["self"])
        self.values = {name: self._graph.placeholder(self._identifier(name)) for name in inputs}
        self._shares = {name: {name} for name in inputs}
        """The inputs whose memory each value may share."""

    def add_all(self, steps: Sequence[Node]) -> None:
        for node in steps:
            if node.callee == (ONNX_DOMAIN, "If", ""):
                self._pick(node, self._if(node))
            elif node.callee == (ONNX_DOMAIN, "Loop", ""):
                self._pick(node, self._loop(node))
            else:
                self._add(node)

    def emit(self, target: Any, *args: Any, name: str = "", **kwargs: Any) -> Any:
        return self._graph.create_node("call_function", target, args, kwargs, _plain(name) or None)

    def apart(self, name: str, inputs: set[str]) -> Any:
        """The value, in memory that none of these inputs has."""
        value = self._value(name)
        shares = name not in self._numbers and not inputs.isdisjoint(self._shares.get(name, ()))
        return self.emit(aten.clone.default, value) if shares else value

    def finish(self, results: Any) -> Any:
        self._graph.output(results)
        return torch.fx.GraphModule(self._module, self._graph)

    def _add(self, node: Node) -> None:
        call = _call_of(node, self._device)
        args, kwargs = map_aggregate((call.args, call.kwargs), self._operand)
        schema = getattr(call.target, "_schema", None)
        if node.domain == unknown.DOMAIN:
            has_several = node.attributes["call"].has_several
        else:
            kinds = [type(x.type) for x in schema.returns] if schema else []
            has_several = len(kinds) > 1 or torch.ListType in kinds
            self._numbers.update(node.outputs if nodes.gives_number(node) else ())
        name = node.name if has_several or not node.outputs else node.outputs[0]
        made = self._graph.create_node(
            "call_function", call.target, (*args,), dict(kwargs), _plain(name) or None
        )
        if has_several:
            self._pick(node, made)
        elif schema and not schema.returns:  # an assertion
            self.values.update(dict.fromkeys(node.outputs, True))
            self._numbers.update(node.outputs)
        else:
            self.values.update(dict.fromkeys(node.outputs, made))
        if schema and any(x.alias_info for x in schema.returns):
            self._shares.update(
                dict.fromkeys(node.outputs, self._shares.get(node.inputs[0], set()))
            )

    def _pick(self, node: Node, made: Any) -> None:
        for place, name in enumerate(node.outputs):
            if name:
                self.values[name] = self.emit(operator.getitem, made, place, name=name)

    def _operand(self, x: Any) -> Any:
        if isinstance(x, torch.nn.Module):
            return self._attribute("body", x)
        if not isinstance(x, Ref):
            return x
        if x.number and x.name in self._constants:
            return self._constants[x.name].item()
        value = self._value(x.name)
        if x.number and x.name not in self._numbers:
            return self.emit(aten._local_scalar_dense.default, value)
        if x.contiguous:
            return self.emit(aten.clone.default, value, memory_format=torch.contiguous_format)
        return value

    def _value(self, name: str) -> Any:
        if name not in self.values:
            tensor = torch_tensors.as_tensor(self._constants[name]).to(self._device)
            self.values[name] = self._attribute(name, tensor)
        return self.values[name]

    def _attribute(self, name: str, held: Any) -> Any:
        is_module = isinstance(held, torch.nn.Module)
        add = self._module.add_module if is_module else self._module.register_buffer
        add(key := self._identifier(name), held)
        return self._graph.get_attr(key)

    def _identifier(self, name: str) -> str:
        return self._names.create_name(_plain(name), None)  # type: ignore[no-any-return]

    def _captures(self, node: Node) -> tuple[list[str], dict[str, Array]]:
        """The values that its regions read. A number that is constant needs no passing."""
        names = dict.fromkeys(name for body in node.regions.values() for name in body.captures)
        numbers = {x for body in node.regions.values() for x in _read_as_numbers(body)}
        fixed = {name: self._constants[name] for name in numbers & self._constants.keys()}
        return [name for name in names if name not in fixed], fixed

    def _body(
        self, body: Region, inputs: list[str], fixed: Mapping[str, Array], results: Sequence[str]
    ) -> Any:
        """PyTorch wants results that share memory with nothing."""
        inner = _Scope(self._device, inputs, self._numbers, {**fixed, **body.constants})
        inner.add_all(body.nodes)
        usual = {"memory_format": torch.contiguous_format}
        copies = [inner.emit(aten.clone.default, inner._value(x), **usual) for x in results]
        return self._attribute(body.name, inner.finish(tuple(copies)))

    def _if(self, node: Node) -> Any:
        names, fixed = self._captures(node)
        branches = (
            self._body(body, names, fixed, [port.name for port in body.outputs])
            for body in (node.regions["then_branch"], node.regions["else_branch"])
        )
        test, operands = self._value(node.inputs[0]), tuple(map(self._value, names))
        return self.emit(torch.ops.higher_order.cond, test, *branches, operands, name=node.name)

    def _loop(self, node: Node) -> Any:
        """The condition is carried last."""
        body, (trips, first, *carried) = node.regions["body"], node.inputs
        count, go, *state = (port.name for port in body.inputs)
        again, *after = (port.name for port in body.outputs)
        counts = trips or count in after or any(count in x.reads for x in body.nodes)
        if counts or not first or len(after) != len(carried):
            raise NotImplementedError(f"{node} counts or stacks, which while_loop does not")
        names, fixed = self._captures(node)
        inputs = [*state, go, *names]
        test = _Scope(self._device, inputs, self._numbers, {})
        holds = test.emit(aten.clone.default, test.emit(aten.reshape.default, test.values[go], []))
        bodies = (
            self._attribute("test", test.finish(holds)),
            self._body(body, inputs, fixed, [*after, again]),
        )
        usual = {"memory_format": torch.contiguous_format}
        initial = tuple(
            self.emit(aten.clone.default, self._value(x), **usual) for x in (*carried, first)
        )
        others = tuple(map(self._value, names))
        return self.emit(
            torch.ops.higher_order.while_loop, *bodies, initial, others, name=node.name
        )


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
