"""Gives B the inputs and outputs of A, or says why it cannot have them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from refgraph.compare.models import Model
from refgraph.compare.storage import with_stored_constants
from refgraph.errors import InputError
from refgraph.interpreter.limits import Limits
from refgraph.ir import dtypes
from refgraph.ir.analysis import producers
from refgraph.ir.dtypes import DType
from refgraph.ir.edit import prune, rename_node
from refgraph.ir.graphs import Node, Port, Program
from refgraph.ir.names import Names
from refgraph.ir.values import Opt, Seq, Tensor, Value, shapes_differ
from refgraph.passes.inliner import inline_calls
from refgraph.semantics import table
from refgraph.semantics.verify import verify


def aligned(
    a: Program,
    b: Program | DType,
    fed: Collection[str],
    limits: Limits,
    note: Callable[[str], None],
) -> tuple[Model, Model]:
    """Both take the inputs in `fed`, in A's order and with A's dtypes, and give their outputs so.
    `b` may be a precision, in which A's values are then stored."""
    a = _flat(a)
    inputs = [port for port in a.main.inputs if port.name in fed or _is_required(port, a)]
    outputs = _typed_outputs(a)
    first = _wrapped(a, inputs, inputs, outputs, outputs, limits)
    if not isinstance(b, Program):
        second = _wrapped(with_stored_constants(a, b), inputs, inputs, outputs, outputs, limits, b)
        return first, second
    b = _flat(b)
    names = {port.name for port in inputs}
    theirs = [port for port in b.main.inputs if port.name in names or _is_required(port, b)]
    theirs = _matched("input", inputs, theirs, note)
    results = _matched("output", outputs, _typed_outputs(b), note)
    return first, _wrapped(b, theirs, inputs, results, outputs, limits)


def _flat(program: Program) -> Program:
    program = inline_calls(program)
    return replace(program, main=prune(program.main))


def _is_required(port: Port, program: Program) -> bool:
    return port.name not in program.main.constants


def _typed_outputs(program: Program) -> list[Port]:
    typed = zip(program.main.outputs, verify(program).outputs, strict=True)
    return [Port(port.name, found) for port, found in typed]


def _matched(
    role: str, ours: Sequence[Port], theirs: Sequence[Port], note: Callable[[str], None]
) -> list[Port]:
    """B's ports in the order of A's: by name, and those with other names by position."""
    names, named = [port.name for port in ours], {port.name: port for port in theirs}
    others = [port for port in theirs if port.name not in names]
    missing = [name for name in names if name not in named]
    if len(others) != len(missing) and (missing or role == "input"):
        raise InputError(f"A has the {role}s {names} and B has {list(named)}; they must match")
    for name, port in zip(missing, others, strict=False):
        note(f"B's {role} {port.name!r} is taken for A's {name!r}, by its position")
        named[name] = port
    for port in ours:
        if not _fits(port.type, found := named[port.name].type, role):
            raise InputError(f"the {role} {port.name!r} is {port.type} in A and {found} in B")
    return [named[name] for name in names]


def _fits(a: Value | None, b: Value | None, role: str, converts: bool = True) -> bool:
    if isinstance(a, Seq | Opt) and isinstance(b, type(a)):
        return _fits(a.element, b.element, role, converts=role == "output")
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or shapes_differ(a.shape, b.shape):
        return False
    alike = (is_kind(a.dtype) and is_kind(b.dtype) for is_kind in _KINDS)
    return a.dtype == b.dtype or (converts and any(alike))


_KINDS = dtypes.is_float, dtypes.is_integer


def _wrapped(
    program: Program,
    inputs: Sequence[Port],
    given: Sequence[Port],
    outputs: Sequence[Port],
    wanted: Sequence[Port],
    limits: Limits,
    precision: DType | None = None,
) -> Model:
    """The program between casts from the `given` types and to the `wanted` ones. Each output gets
    a last node of its own, so that it can be paired apart from what other nodes read."""
    main, names = program.main, Names.beside(program.main)
    before, after, ports, renamed = [], [], [], dict[str, str]()
    for port, outer in zip(inputs, given, strict=True):
        ports.append(replace(port, type=_retyped(port.type, outer.type)))
        if isinstance(x := port.type, Tensor) and isinstance(y := outer.type, Tensor):
            predicted = precision is not None and x.dtype == dtypes.FLOAT32
            if x.dtype != y.dtype or predicted:
                renamed[port.name] = names.fresh(f"{port.name}.converted")
                before.append(_cast(port.name, renamed[port.name], x.dtype))
    nodes = [rename_node(node, renamed) for node in main.nodes]
    made = producers(nodes)
    origins: dict[Node, Node | None] = dict.fromkeys(before)
    for port, outer in zip(outputs, wanted, strict=True):
        source, name = renamed.get(port.name, port.name), names.fresh(f"{port.name}.output")
        if isinstance(outer.type, Tensor) and _retyped(port.type, outer.type) is not port.type:
            after.append(_cast(source, name, outer.type.dtype))
        else:
            after.append(standard("Identity", [source], name))
        origins[after[-1]] = made.get(source)
    fed = {port.name for port in inputs}
    main = replace(
        main,
        inputs=tuple(ports),
        nodes=(*before, *nodes, *after),
        outputs=tuple(Port(node.outputs[0]) for node in after),
        constants={name: x for name, x in main.constants.items() if name not in fed},
        hints=(),
    )
    return Model(replace(program, main=main), limits, precision, origins)


def _retyped(x: Value | None, like: Value | None) -> Value | None:
    if isinstance(x, Tensor) and isinstance(like, Tensor) and x.dtype != like.dtype:
        return Tensor(like.dtype, x.shape)
    return x


def _cast(source: str, name: str, dtype: DType) -> Node:
    return standard("Cast", [source], name, {"to": dtypes.TABLE[dtype].code})


def has_classes(model: Model, name: str) -> bool:
    """Whether an output holds scores: it comes from a linear layer, a softmax or a pooling."""
    while step := model.makers.get(name):
        made = [x for x in step.reads if x in model.makers and model.makers[x].reads]
        if step.node.op not in _AFTER_SCORES or not made:
            return step.node.op in _SCORES
        name = made[0]
    return False


_SCORES = ("Softmax", "LogSoftmax", "Sigmoid", "Gemm", "MatMul", "Conv", "GlobalAveragePool")
_AFTER_SCORES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Add")


def standard(
    op: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Any] | None = None
) -> Node:
    """A node of the newest opset. Each node carries its own, so it fits into any program."""
    return Node(op, tuple(inputs), (output,), attributes or {}, opset=table.STANDARD.newest)
