"""Making up inputs on which a graph has a result."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from refgraph.check.case import Case, Settings
from refgraph.errors import InputError, RunError
from refgraph.interpreter.limits import Limits
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Buffer, Opt, Seq, Tensor, Value
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Form
from refgraph.semantics.operators.flow.control import CALL
from refgraph.semantics.verify import Typing, verify

DEFAULT_SIZE = 2
"""For a dim that nobody gives. It is not 1, which would broadcast and so hide faults."""

_ATTEMPTS = [(1, 8), (0, 2), (1, 2), (0, 1)]
"""Half-open ranges for integers of no recognised use, tried until the graph has a result."""

_WORDS = np.array(["", "a", "Tensor", "graph 42", "größe"], object)


def make_inputs(
    program: Program, sizes: Mapping[str, int], seed: int, limits: Limits
) -> dict[str, Any]:
    """Floats are standard normal. An integer that serves as an index stays in range, and one that
    is only cast is taken for a mask. An input with a default keeps it."""
    verify(program)
    known = open_dims(program)
    for name in sizes:
        if name not in known:
            raise InputError(f"the inputs have no dim {name!r}; they have {known or 'none'}")
    sizes = dict.fromkeys(known, DEFAULT_SIZE) | dict(sizes)
    ports = [
        replace(port, type=_sized(port.name, port.type, sizes, limits))
        for port in program.main.inputs
        if port.name not in program.main.constants
    ]
    fixed = replace(program, main=replace(program.main, inputs=tuple(ports), outputs=(), hints=()))
    uses = {port.name: _Use() for port in ports if _is_integer(port.type)}
    _trace(verify(fixed), {name: [use] for name, use in uses.items()})

    feeds: dict[str, Any] = {}
    for attempt in _ATTEMPTS:
        random = np.random.default_rng(seed)
        feeds = {p.name: _draw(p.type, uses.get(p.name, _Use()), attempt, random) for p in ports}
        if not any(use.other for use in uses.values()) or _has_result(program, feeds, limits):
            break
    return feeds


def open_dims(program: Program) -> list[str]:
    """The symbols in the shapes of the inputs that have to be fed."""
    ports: list[Port] = [p for p in program.main.inputs if p.name not in program.main.constants]
    shapes = [x.shape or () for port in ports if (x := _innermost(port.type))]
    return sorted({name for shape in shapes for dim in shape for name in dims.symbols_in(dim)})


@dataclass(eq=False)
class _Use:
    """What the graph does with an integer input, once it has been moved about."""

    bounds: list[int] = field(default_factory=list)
    cast: bool = False
    other: bool = False


def _trace(typing: Typing, carried: dict[str, list[_Use]]) -> None:
    """Follows the inputs through a region. `carried` says which of them each name holds."""
    for step in typing.block.steps:
        node = step.node
        for key, body in step.bodies.items():
            inner = {name: carried[name] for name in body.region.captures if name in carried}
            if step.operator is CALL:
                passed = zip(body.region.inputs, node.inputs, strict=False)
                inner = {port.name: carried[name] for port, name in passed if name in carried}
            if (step, key) in typing.inner:
                _trace(typing.inner[step, key], inner)
                given = [inner.get(port.name, []) for port in body.region.outputs]
                for use in (use for uses in given for use in uses):
                    use.other = True
        for position, name in enumerate(node.inputs):
            for use in carried.get(name, ()) if step.operator is not CALL else ():
                if _note(use, step, position, typing):
                    for output in node.outputs:
                        carried[output] = list(dict.fromkeys([*carried.get(output, ()), use]))


def _note(use: _Use, step: Step, position: int, typing: Typing) -> bool:
    """Records one use, and says whether the node passes the values on."""
    operator, node = step.operator, step.node
    slot, data = operator.signature.input(position), typing.types[node.inputs[0] or node.outputs[0]]
    if slot.name == "indices" and position == 1 and isinstance(data, Tensor) and data.shape:
        axis = step.attributes.get("axis")
        sizes = data.shape if axis is None else [data.shape[axis]]
        use.bounds += [size for size in sizes if isinstance(size, int)]
        use.other |= not all(isinstance(size, int) for size in sizes)
        return False
    if node.op in ("Shape", "Size"):
        return False
    if node.op == "Cast":
        use.cast |= not _is_integer(typing.types[node.outputs[0]])
        return not use.cast
    moves = operator.allowance is MOVED or (
        operator.form is Form.COMPOSITE and node.op in _OLD_MOVES
    )
    if moves and not step.bodies and slot.type == operator.signature.outputs[0].type:
        return True
    use.other = True
    return False


_OLD_MOVES = ("Squeeze", "Unsqueeze", "Slice", "Split", "Flatten")
"""Composites at some versions, though they only move elements."""


def _has_result(program: Program, feeds: Mapping[str, Any], limits: Limits) -> bool:
    try:
        Case(program, feeds).run(Settings(limits=limits))
    except RunError:
        return False
    return True


def _innermost(declared: Value | None) -> Tensor | Buffer | None:
    while isinstance(declared, Opt | Seq):
        declared = declared.element
    return declared if isinstance(declared, Tensor | Buffer) else None


def _is_integer(declared: Value | None) -> bool:
    tensor = _innermost(declared)
    return tensor is not None and dtypes.is_integer(tensor.dtype)


def _sized(name: str, declared: Any, sizes: Mapping[str, int], limits: Limits) -> Any:
    if isinstance(declared, Opt | Seq):
        element = declared.element
        if isinstance(element, Tensor) and element.shape is None:
            element = Tensor(element.dtype, (DEFAULT_SIZE,))
        return replace(declared, element=_sized(name, element, sizes, limits))
    if declared.shape is None:
        raise InputError(f"the input {name!r} declares no rank, so it has to be given")
    given = (dims.substitute(dim, sizes) for dim in declared.shape)
    shape = tuple(dim if isinstance(dim, int) else DEFAULT_SIZE for dim in given)
    limits.check_size(Tensor(declared.dtype, shape))
    return replace(declared, shape=shape)


def _draw(declared: Any, use: _Use, attempt: tuple[int, int], random: np.random.Generator) -> Any:
    if isinstance(declared, Opt):
        return _draw(declared.element, use, attempt, random)
    if isinstance(declared, Seq):
        return [_draw(declared.element, use, attempt, random) for _ in range(DEFAULT_SIZE)]
    dtype, shape = declared.dtype, declared.shape
    values: Array
    match dtypes.TABLE[dtype].kind:
        case "float":
            values = random.standard_normal(shape)
            values = np.abs(values) if dtypes.bounds(dtype)[0] > 0 else values
        case "complex":
            values = random.standard_normal(shape) + 1j * random.standard_normal(shape)
        case "string":
            values = random.choice(_WORDS, shape)
        case "bool":
            values = _mask(shape, random)
        case _ if use.cast and not use.bounds and not use.other:
            values = _mask(shape, random)
        case _:
            first = attempt == _ATTEMPTS[0]
            low, high = (0, math.inf) if use.bounds and first else attempt
            high = max(int(min(high, *use.bounds, dtypes.bounds(dtype)[1] + 1)), 1)
            values = random.integers(min(low, high - 1), high, shape)
    return np.asarray(values).astype(dtype)


def _mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Mostly ones, and no row of only zeros, which would leave attention nothing to attend to."""
    mask = np.asarray(random.random(shape) < 0.75)
    if mask.ndim:
        mask[..., :1] |= ~mask.any(-1, keepdims=True)
    return mask
