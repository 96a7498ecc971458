"""Calls. Nodes are first added in line, and then moved into a function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit, Variable
from refgraph.ir import dtypes
from refgraph.ir.graphs import (
    ONNX_DOMAIN,
    AttributeRef,
    Function,
    FunctionId,
    Node,
    Port,
    Region,
)
from refgraph.ir.values import Chain, Tensor

_DOMAIN = "local"
_KINDS = {float: 1, int: 2, str: 3, tuple: 7}
"""The numbers by which ONNX files name the kinds of attribute that a call may give."""

_BORROWED_NAMES = ("Identity", "Relu", "Add", "Mul", "Dropout", "Cast", "Transpose", "Reshape")


@dataclass
class _Attributes:
    """Those of a new function, and what its first call gives for them."""

    defaults: dict[str, Any] = field(default_factory=dict)
    given: dict[str, Any] = field(default_factory=dict)


def add_call(scope: GeneratorScope, grow: Callable[[GeneratorScope], object]) -> None:
    draft, start = scope.draft, len(scope.nodes)
    grow(scope)
    nodes, needed = scope.nodes[start:], scope.results(start)
    made = [draft.variables[name] for node in nodes for name in node.outputs]
    outputs = [x for x in made if x in needed or isinstance(x.type, Chain)]
    if not outputs:
        raise Unfit
    reads = dict.fromkeys(draft.variables[name] for node in nodes for name in node.reads)
    arguments = [x for x in reads if x not in made]
    own = [x for x in arguments if _may_move(scope, x) and scope.source.chance(0.6)]
    arguments = [x for x in arguments if x not in own]

    known = _Attributes()
    inner = [Node("Constant", (), (x.name,), {"value": x.array}, opset=draft.opset) for x in own]
    inner += [_with_references(scope, node, known) for node in nodes]
    identity = _identity(scope)
    takes, gives = (tuple(x.name for x in variables) for variables in (arguments, outputs))
    body = Region(identity.name, tuple(map(Port, takes)), tuple(inner), tuple(map(Port, gives)))
    draft.functions[identity] = Function(identity, body, known.defaults)
    call = Node(identity.name, takes, gives, known.given, identity.domain, 1)
    scope.nodes[start:] = [replace(call, overload=identity.overload)]
    scope.offered = [x for x in scope.offered if x not in made or x in outputs]
    if all(isinstance(x.type, Tensor) for x in (*arguments, *outputs)) and scope.source.chance(0.5):
        scope.attempt(lambda: _call_again(scope, scope.nodes[-1], arguments))


def _may_move(scope: GeneratorScope, x: Variable) -> bool:
    return x in (*scope.constants, *scope.main.constants) and operands.may_be_node(scope, x.dtype)


def _identity(scope: GeneratorScope) -> FunctionId:
    functions, source = scope.draft.functions, scope.source
    names = [FunctionId(_DOMAIN, f"f{len(functions)}")]
    if "reused_names" in scope.swarm:
        names += [FunctionId(_DOMAIN, name) for name in source.sample(_BORROWED_NAMES, 2)]
        names += [other._replace(domain="other") for other in functions]
        names += [other._replace(overload=f"o{len(functions)}") for other in functions]
    return source.choice([name for name in names if name not in functions])


def _with_references(scope: GeneratorScope, node: Node, known: _Attributes) -> Node:
    """Makes some of a node's attributes the function's: given by the call, or by a default."""
    source, changed = scope.source, dict(node.attributes)
    for key, value in node.attributes.items():
        if isinstance(value, Region):
            inner = tuple(_with_references(scope, one, known) for one in value.nodes)
            changed[key] = replace(value, nodes=inner)
        elif (kind := _kind(node, value)) and source.chance(0.6):
            name = _attribute_name(scope, key, known)
            changed[key] = AttributeRef(name, kind)
            how = source.choice(["default", "given", "overridden"])
            decoy = how == "overridden" and (
                kind != _KINDS[str] or attributes.choices(node.op, key)
            )
            known.defaults[name] = value if how == "default" else None
            if decoy:
                known.defaults[name] = attributes.varied(source, node.op, key, value)
            if how != "default":
                known.given[name] = value
    if node.domain == ONNX_DOMAIN and source.chance(0.2):  # one that nobody gives
        signature = signature_of(node.op, node.opset)
        for key, attribute in signature.attributes.items():
            free = key not in changed and signature.has(key, node.opset)
            if free and (kind := _kind(node, attribute.default)):
                changed[key] = AttributeRef(name := _attribute_name(scope, key, known), kind)
                known.defaults[name] = None
                break
    return replace(node, attributes=changed)


def _kind(node: Node, value: Any) -> int | None:
    if isinstance(value, list | tuple):
        return _KINDS[tuple] if value and isinstance(value[0], int) else None
    return None if node.op == "Transfer" else _KINDS.get(type(value))


def _attribute_name(scope: GeneratorScope, key: str, known: _Attributes) -> str:
    plain = key not in known.defaults and scope.source.chance(0.5)
    return (
        key
        if plain
        else f"a{len(known.defaults)}" + "_" * (f"a{len(known.defaults)}" in known.defaults)
    )


def _call_again(scope: GeneratorScope, call: Node, arguments: Sequence[Variable]) -> None:
    """With other data, and other values for the attributes that cannot change a shape."""
    function = scope.draft.functions[call.callee]

    def other(x: Variable) -> Variable:
        free = dtypes.is_float(x.dtype) and x in scope.offered and scope.source.chance(0.7)
        return operands.operand(scope, x.dtype, x.shape) if free else x

    given = dict(call.attributes)
    for name, default in function.attributes.items():
        if isinstance(value := given.get(name, default), float) and scope.source.chance(0.7):
            given[name] = value / 2
    inputs = tuple(other(x).name for x in arguments)
    first = [scope.draft.variables[name] for name in call.outputs]
    again = scope.add_node(replace(call, inputs=inputs, attributes=given), len(first))
    scope.offer(*(new for new, old in zip(again, first, strict=True) if old in scope.offered))
