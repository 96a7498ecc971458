"""Calling a subgraph. See `spec/calls.md`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from refgraph.errors import GraphError
from refgraph.graph._emit import vector
from refgraph.graph.builder import Builder, Definition, current
from refgraph.graph.dim import form_of, from_form
from refgraph.graph.hidden_inputs import External, Hidden, OuterSymbol
from refgraph.graph.ops.control import add_threaded
from refgraph.graph.shape import Shape, forms_of
from refgraph.graph.type import TensorType
from refgraph.graph.value import ShapedValue, TensorValue, Value, as_tensor, is_symbolic
from refgraph.ir import dims
from refgraph.ir.graphs import Function


class Subgraph(Protocol):
    """A `Graph` that `add_subgraph` made."""

    _builder: Builder


def call(graph: Subgraph, *args: Value, prefix: str = "") -> list[TensorValue]:
    """Runs a subgraph and gives its outputs.

    Its symbolic dims take the arguments' sizes, and each of its placeholder weights is looked up as
    `prefix` followed by its name.
    """

    def completed(weight: External) -> External:
        return replace(weight, name=prefix + weight.name) if weight.placeholder else weight

    return call_with(graph, args, completed)


def call_with(
    graph: Subgraph, args: Sequence[Value], weight_for: Callable[[External], External]
) -> list[TensorValue]:
    """A call in which `weight_for` gives the caller's weight for each of the callee's."""
    builder, callee = current(), getattr(graph, "_builder", None)
    if not isinstance(callee, Builder):
        raise TypeError(f"expected a subgraph, not {graph!r}")
    definition = callee.definition
    if definition is None:
        raise TypeError(f"the subgraph {callee.name!r} has no outputs yet; call its `output`")
    if callee.parent is None or callee.root is not builder.root:
        raise GraphError(f"{callee.name!r} is not a subgraph of {builder.root.name!r}")
    if len(args) != len(callee.inputs):
        raise GraphError(f"{callee.name!r} takes {len(callee.inputs)} input(s), not {len(args)}")
    arguments = [_argument(builder, arg) for arg in args]
    sizes = _bind_dims(callee, arguments)
    _note_writes(builder, definition, arguments)
    if not definition.output_types and not definition.devices:
        return []

    if callee.id not in builder.functions:
        builder.functions.update(definition.program.functions)
        builder.functions[callee.id] = Function(callee.id, definition.body)
    wanted = (weight_for(one) if isinstance(one, External) else one for one in definition.hidden)
    hidden = [_supply(builder, one, sizes) for one in wanted]
    chains = [builder.scope.chains[device] for device in definition.devices]
    types = [_instance(builder, type, sizes) for type in definition.output_types]
    operands, results = [*arguments, *hidden, *chains], len(types) + len(chains)
    node = builder.node(callee.id.name, operands, results, domain=callee.id.domain)
    return add_threaded(builder, node, types, definition.devices)


def _argument(builder: Builder, arg: object) -> ShapedValue:
    if isinstance(arg, ShapedValue):
        return builder.use(arg)
    if not is_symbolic(arg):
        raise GraphError(f"an argument is a value in the graph, not a {type(arg).__name__}")
    return as_tensor(arg)


def _bind_dims(callee: Builder, arguments: Sequence[ShapedValue]) -> dict[str, dims.Dim]:
    """What each symbol of the callee's inputs stands for in this call."""
    sizes: dict[str, dims.Dim] = {}
    for position, (given, declared) in enumerate(zip(arguments, callee.inputs, strict=True)):
        kinds = [(type(x._type), x.dtype, x.rank, x.device) for x in (given, declared)]
        if kinds[0] != kinds[1]:
            raise _mismatch(callee, position, given)
        for found, form in zip(forms_of(given.shape), forms_of(declared.shape), strict=True):
            name = dims.symbol_name(form)
            if name is None and found != form:
                raise _mismatch(callee, position, given)
            if name and sizes.setdefault(name, found) != found:
                why = f": in this call, {name} is already {sizes[name]}"
                raise _mismatch(callee, position, given, why)
    return sizes


def _mismatch(callee: Builder, position: int, given: ShapedValue, why: str = "") -> GraphError:
    declared = callee.inputs[position].type
    return GraphError(f"input {position} of {callee.name!r} is {declared}, not {given.type}{why}")


def _note_writes(
    builder: Builder, definition: Definition, arguments: Sequence[ShapedValue]
) -> None:
    names = [value._name for value in arguments]
    for position in definition.written:
        if names.count(names[position]) > 1:
            raise GraphError(
                f"argument {position} is a buffer that is written, and is passed twice"
            )
        builder.written.add(names[position])


def _supply(builder: Builder, hidden: Hidden, sizes: dict[str, dims.Dim]) -> Value:
    if isinstance(hidden, OuterSymbol):
        sizes[hidden.name] = dims.symbol(hidden.name)
        return vector([from_form(sizes[hidden.name])])
    if isinstance(hidden, External):
        if not Shape.is_static(hidden.type.shape):
            hidden = replace(hidden, type=_weight_type(hidden.type, sizes))
        return builder.external(hidden)
    state: Value = builder.hide(hidden)  # each call has its own, as if the body were written out
    return state


def _weight_type(type: TensorType, sizes: dict[str, dims.Dim]) -> TensorType:
    for symbol in type.parameters:
        sizes.setdefault(symbol.name, form_of(symbol))
    shape = (from_form(dims.substitute(form, sizes)) for form in forms_of(type.shape))
    return TensorType(type.dtype, shape, type.device)


def _instance(builder: Builder, type: TensorType, sizes: dict[str, dims.Dim]) -> TensorType:
    """An output's type in the caller. A size that the callee's data decides may differ from call
    to call, so it keeps its name only while the caller has no such name."""

    def instance(form: dims.Dim) -> dims.Dim:
        if isinstance(form, int):
            return form
        name = dims.symbol_name(form)
        if name in sizes:
            return sizes[name]
        if dims.symbols_in(form) <= sizes.keys():
            return dims.substitute(form, sizes)
        if name is None:
            return dims.symbol(builder.new_symbol("size"))
        sizes[name] = dims.symbol(builder.new_symbol(name) if builder.knows(name) else name)
        return sizes[name]

    return TensorType(type.dtype, map(from_form, map(instance, forms_of(type.shape))), type.device)
