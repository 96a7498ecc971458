"""What a program uses, in the terms of `Options`."""

from collections.abc import Iterator
from dataclasses import dataclass

from refgraph.fuzz.generator.options import version_at
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import ONNX_DOMAIN, OWN_DOMAIN, Program, Region
from refgraph.ir.values import Buffer, Chain, Map, Opt, Seq, Tensor, Value
from refgraph.semantics import table, typesets
from refgraph.semantics.domains.onnx.flow.control import CALL
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Operands
from refgraph.semantics.signature import Signature, Slot
from refgraph.semantics.verify import Typing, verify


@dataclass(frozen=True)
class Uses:
    operators: frozenset[str]
    pairs: frozenset[tuple[str, str | int]]
    """Each operator with its version, and with each dtype of its data."""
    dtypes: frozenset[str]
    opset: int
    features: frozenset[str]
    """`motifs` and `boundary_values` cannot be told from a program, and are never listed."""


def uses(program: Program, main: Typing | None = None) -> Uses:
    """The operators, dtypes and features of any valid program. `main` is its
    typing, for a caller that has verified it already."""
    pairs: set[tuple[str, str | int]] = set()
    features = set(_of_the_interface(program))
    names: set[str] = set()
    main = main or verify(program)
    fed = {main.types[port.name] for port in program.main.inputs}
    for typing in main.walk():
        for step in typing.block.steps:
            node = step.node
            operands = [typing.types[name] if name else None for name in node.inputs]
            results = [typing.types[name] if name else None for name in node.outputs]
            features.update(_of_step(step, operands, results, fed))
            if step.operator.domain != OWN_DOMAIN and table.definitions(node.domain, node.op):
                op = step.operator.qualified_name
                opset = table.DOMAINS[node.domain].opsets.get(node.opset, node.opset)
                data = data_dtypes(step.operator.signature, operands, results)
                names.update(data)
                pairs.update((op, name) for name in data)
                pairs.add((op, version_at(op, opset) or opset))
    operators = frozenset(operator for operator, _ in pairs)
    opset = program.opsets.get(ONNX_DOMAIN, 0)
    return Uses(operators, frozenset(pairs), frozenset(names), opset, frozenset(features))


def data_dtypes(signature: Signature, operands: Operands, results: Operands) -> set[str]:
    """The dtypes that a node has a choice of, apart from those of its indices."""
    slots = [(signature.input(i), value) for i, value in enumerate(operands)]
    slots += [(signature.output(i), value) for i, value in enumerate(results)]
    held = (dtype_in(value) for slot, value in slots if is_data(signature, slot))
    return {dtypes.name_of(dtype) for dtype in held if dtype is not None}


def is_data(signature: Signature, slot: Slot) -> bool:
    if slot.type not in signature.types:
        return slot.kind == "value"
    history = signature.types[slot.type]
    return history[max(history)] not in (typesets.INDEX, typesets.BOOL)


def dtype_in(value: Value | None) -> DType | None:
    while isinstance(value, Seq | Opt | Map):
        value = value.element
    return None if value is None or isinstance(value, Chain) else value.dtype


def _of_the_interface(program: Program) -> Iterator[str]:
    main = program.main
    for port in main.inputs:
        if port.name in main.constants:
            yield "defaults"
        if isinstance(port.type, Buffer):
            yield "buffers"
        if isinstance(port.type, Tensor | Buffer) and any(
            map(dims.symbols_in, port.type.shape or ())
        ):
            yield "symbolic_dims"
    if any(isinstance(port.type, Seq | Opt | Map) for port in (*main.inputs, *main.outputs)):
        yield "containers"
    regions: list[Region] = [main, *(function.body for function in program.functions.values())]
    regions += [region for node in program.walk() for region in node.regions.values()]
    defined = [name for region in regions for name in region.names]
    if len(set(defined)) < len(defined):
        yield "reused_names"


def _of_step(
    step: Step, operands: Operands, results: Operands, fed: set[Value | None]
) -> Iterator[str]:
    operator = step.operator
    if operator is CALL:
        yield "calls"
    elif step.bodies:
        yield "control_flow"
    elif operator.has_effect:
        yield "buffers"
    elif operator.name == "Transfer":
        yield "devices"
    if operator.is_random and not operator.moves:
        yield "random"
    if any(isinstance(x, Tensor) and 0 in (x.shape or ()) for x in results):
        yield "zero_dims"
    for position, x in enumerate(operands):
        slot = operator.signature.input(position)
        # The bias of a quantised product has a fixed integer type too, but steers nothing.
        steers = slot.kind == "" and slot.name != "b" and not is_data(operator.signature, slot)
        if steers and isinstance(x, Tensor) and dtypes.is_integer(x.dtype) and x in fed:
            yield "fed_parameters"
