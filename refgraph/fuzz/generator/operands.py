"""Where operands come from: earlier results, new inputs and new constants."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refgraph.data import elements
from refgraph.data.elements import ANY, Interval
from refgraph.data.notes import Note
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.scope import GeneratorScope, Input, Unfit, Variable
from refgraph.fuzz.generator.swarm import usual_dtype
from refgraph.ir import dims, dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Port
from refgraph.ir.values import Tensor, Value

Shape = tuple[int, ...]

RANKS = (1, 2, 3, 2, 3, 4, 2, 3, 4, 0, 1, 5)

_SIZES = (2, 3, 4, 1, 2, 3, 5)
_EDGES = (8, 16, 9, 17, 7, 15, 32, 33, 31, 12, 24, 64, 65, 63, 19, 48, 128, 129, 127)
"""Around the widths of vector registers and of tiles: whole ones, a tail, and one element short."""
_LONG = (256, 257, 260, 384, 513, 768, 1024, 1025, 2049, 4099)
"""Past the blocks in which sums are added up, and the sizes from which work is split."""
_SYMBOLS = "nmkpqrst"


def draw_size(scope: GeneratorScope) -> int:
    return widened(scope, scope.source.choice(_SIZES))


def widened(scope: GeneratorScope, size: int, chance: float = 0.45, most: int = 129) -> int:
    """In a wide graph, perhaps a size at which kernels change their path instead."""
    if not scope.swarm.wide or not scope.source.chance(chance):
        return size
    return scope.source.choice([edge for edge in _EDGES if edge <= most])


def draw_shape(
    scope: GeneratorScope, ranks: Sequence[int] = RANKS, *, empty: bool = False
) -> Shape:
    source, most = scope.source, scope.draft.max_size
    rank = source.choice(ranks)
    shape = [source.choice(_SIZES) for _ in range(rank)]
    if rank and source.chance(0.25):  # where all sizes agree, the wrong axis fits too
        shape = [source.integer(2, 3)] * rank
    if rank and scope.swarm.wide:
        other = source.integer(0, rank - 1)
        shape[other] = widened(scope, shape[other], 0.4, most=33)
        size = source.choice(_LONG if source.chance(0.2) else _EDGES)
        shape[-1 if source.chance(0.6) else source.integer(0, rank - 1)] = size
    while math.prod(shape) > max(min(most // 2, max(4096, 3 * max(shape, default=0))), 1):
        axis = min((i for i in range(rank) if shape[i] > 1), key=shape.__getitem__)
        shape[axis] //= 2
    if rank and empty and "zero_dims" in scope.swarm and source.chance(0.6):
        shape[source.integer(0, rank - 1)] = 0
    return tuple(shape)


def draw_dtype(scope: GeneratorScope, allowed: Sequence[DType]) -> DType:
    if not allowed:
        raise Unfit
    return scope.swarm.dtype if scope.swarm.dtype in allowed else usual_dtype(scope.source, allowed)


def dtypes_for(scope: GeneratorScope, op: str, position: int = 0) -> tuple[DType, ...]:
    """What an input of an operator may be, or its result if it has no inputs."""
    if not scope.draft.allows(op):
        raise Unfit
    signature = signature_of(op, scope.draft.opset)
    slot = signature.input(position) if signature.inputs else signature.outputs[0]
    return scope.draft.constraints.dtypes(op, scope.draft.opset, slot)


def draw_values(
    scope: GeneratorScope, dtype: DType, shape: Shape, interval: Interval = ANY, flavour: str = ""
) -> Array:
    scope.check_shape(shape)
    source, flavour = scope.source, flavour or _flavour(scope)
    values = elements.draw_array(source, dtype, shape, interval, flavour)
    if flavour == "not finite" and values.size > 4 and source.chance(0.6):
        # So few that some rows of a sum are left without one.
        kept = source.units(values.size).argsort()[: source.integer(2, 4)]
        few = elements.draw_array(source, dtype, shape, interval)
        few.flat[kept] = values.flat[kept]
        return few
    return values


def _flavour(scope: GeneratorScope) -> str:
    source = scope.source
    if scope.swarm.boundary and source.chance(0.7):
        return (
            source.choice(elements.BOUNDARY_FLAVOURS)
            if source.chance(0.25)
            else scope.swarm.boundary
        )
    return source.choice(elements.FLAVOURS) if source.chance(0.3) else scope.swarm.flavour


def existing(scope: GeneratorScope, fits: Callable[[Variable], object]) -> Variable | None:
    """An offered tensor, more likely a recent one."""
    fitting = [variable for variable in reversed(scope.offered) if fits(variable)]
    return scope.source.early(fitting) if fitting else None


def operand(
    scope: GeneratorScope,
    dtype: DType,
    shape: Shape,
    interval: Interval = ANY,
    constancy: float = 0.4,
) -> Variable:
    """Any tensor of this type. If it is a new one, `constancy` is the chance of a constant."""

    def fits(variable: Variable) -> bool:
        return (
            variable.shape == shape and variable.dtype == dtype and interval.holds(variable.array)
        )

    if scope.source.chance(0.4) and (found := existing(scope, fits)):
        return found
    return fresh(scope, dtype, shape, interval, constancy)


def fresh(
    scope: GeneratorScope, dtype: DType, shape: Shape, interval: Interval, constancy: float
) -> Variable:
    values = draw_values(scope, dtype, shape, interval)
    if not scope.source.chance(constancy):
        variable = new_input(scope, values, interval)
    elif "defaults" in scope.swarm and scope.source.chance(0.5):
        variable = overridable(scope, values, draw_values(scope, dtype, shape, interval), interval)
    else:
        variable = constant(scope, values)
    scope.offered.insert(0, variable)
    return variable


def new_input(scope: GeneratorScope, values: Array, interval: Interval = ANY) -> Variable:
    declared = Tensor(values.dtype, declared_shape(scope, values.shape))
    return declare(scope, declared, Tensor.of(values), values, Note(values.shape, interval))


def declare(scope: GeneratorScope, type_: Value, example: Value, feed: Any, note: Note) -> Variable:
    variable = scope.draft.variable("x", type_, example)
    scope.draft.inputs.append(Input(Port(variable.name, type_, metadata=note.metadata), feed))
    return variable


def declared_shape(scope: GeneratorScope, shape: Shape) -> dims.Dims:
    """Equal sizes get one symbol, so most operands that agree go on agreeing at other sizes."""
    source, known = scope.source, scope.draft.dims
    if "symbolic_dims" not in scope.swarm:
        return shape
    for size in shape:
        if size not in known:
            symbolic = len(known) < len(_SYMBOLS) and source.chance(0.2 if size == 1 else 0.6)
            known[size] = dims.symbol(_SYMBOLS[len(known)]) if symbolic else size
    return tuple(dims.UNKNOWN if source.chance(0.06) else known[size] for size in shape)


def overridable(
    scope: GeneratorScope, default: Array, other: Array, interval: Interval = ANY
) -> Variable:
    """An input with a default, which is most often fed the other value."""
    fed = scope.source.chance(0.75)
    values = other if fed else default
    declared = Tensor(values.dtype, values.shape)
    variable = declare(scope, declared, Tensor.of(values), values, Note(values.shape, interval))
    scope.draft.inputs[-1] = scope.draft.inputs[-1]._replace(default=default, fed=fed)
    return variable


def constant(scope: GeneratorScope, contents: Any, dtype: DType | None = None) -> Variable:
    """A Constant node, or an initializer of this region or of the main one."""
    values = np.asarray(contents, dtype)
    scope.check_shape(values.shape)
    if scope.swarm.literal and scope.source.chance(0.6) and may_be_node(scope, values.dtype):
        return scope.one("Constant", value=values)
    variable = scope.draft.variable("w", Tensor.of(values), Tensor.of(values))
    (scope if scope is scope.main or scope.source.chance(0.5) else scope.main).constants.append(
        variable
    )
    return variable


def may_be_node(scope: GeneratorScope, dtype: DType) -> bool:
    draft = scope.draft
    return draft.opset >= 9 and draft.allows("Constant") and dtype in dtypes_for(scope, "Constant")


def parameter(
    scope: GeneratorScope, contents: Any, dtype: DType = dtypes.INT64, fed: float = 0
) -> Variable:
    """An operand that has to have just this value, such as a list of axes. `fed` is the least
    chance that it is an input."""
    try:
        values = np.asarray(contents, dtype)
    except OverflowError:
        raise Unfit from None
    plain = dtypes.TABLE[dtype].kind not in ("complex", "string")
    may_feed = plain and "fed_parameters" in scope.draft.constraints.features
    if not (may_feed and scope.source.chance(0.5 if "fed_parameters" in scope.swarm else fed)):
        return constant(scope, values)
    scope.check_shape(values.shape)
    note = Note(values.shape, exactly=values.tolist())
    return declare(scope, Tensor(dtype, values.shape), Tensor.of(values), values, note)


def bounded(scope: GeneratorScope, dtype: DType, shape: Shape, low: float, high: float) -> Variable:
    """An operand that has to lie in a range, such as indices. No earlier result is sure to."""
    values = draw_values(scope, dtype, shape, Interval(low, high))
    if "fed_parameters" in scope.draft.constraints.features and scope.source.chance(0.4):
        return new_input(scope, values, Interval(low, high))
    return constant(scope, values)
