"""What all engines ask of an operation before they give it a kernel."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

from refgraph.engine.planning.plan import Kind, Op, sizes_of
from refgraph.engine.planning.strided_views import VIEWS, is_view
from refgraph.ir.dtypes import STRING, is_integer
from refgraph.ir.values import Tensor
from refgraph.semantics import table
from refgraph.semantics.operator import Operator

Row: TypeAlias = tuple[Kind, Callable[[Op], bool]]
"""An operator's kind of kernel, and whether an operation can have it."""

MOST_AXES = 8
MOST_TAPS = 2**16

ON_FLOATS = (
    *("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Div", "Floor", "Ceil", "Round", "Sign"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Relu", "Elu", "Sigmoid", "Softplus", "Gelu", "IsNaN"),
)
ON_ANY_LANES = (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Clip", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
)


def tensors_of(op: Op) -> list[Tensor]:
    return [x for x in (*op.operands, *op.results) if isinstance(x, Tensor)]


def is_known(x: Tensor | None) -> bool:
    return x is None or x.data is not None


def is_small_window(op: Op) -> bool:
    kernel = op.attributes["kernel_shape"] or sizes_of(op.tensor(1))[2:]
    lists = (op.attributes[name] or () for name in ("strides", "dilations", "pads"))
    near = all(number < 2**24 for numbers in lists for number in numbers)  # so offsets fit
    return len(kernel) <= 3 and math.prod(kernel) <= MOST_TAPS and near and len(op.results) == 1


def _pad(op: Op) -> bool:
    return _is_listed(op, 1) and is_known(op.optional(3)) and op.attributes["mode"] == "constant"


def _is_listed(op: Op, position: int) -> bool:
    """Whether the plan has an operand's elements, perhaps as open sizes."""
    return is_known(x := op.tensor(position)) or x.symbolic is not None


def _range(op: Op) -> bool:
    return is_integer(op.result.dtype) and _is_listed(op, 0) and _is_listed(op, 2)


def _always(_: Op) -> bool:
    return True


MOVES: dict[str, Row] = {
    **dict.fromkeys(
        ("Concat", "ConstantOfShape", "Gather", "GatherElements", "GatherND"), (Kind.MOVE, _always)
    ),
    "Pad": (Kind.MOVE, _pad),
    "Range": (Kind.MOVE, _range),
    "ScatterND": (Kind.MOVE, lambda op: op.attributes["reduction"] == "none"),
    "Tile": (Kind.MOVE, lambda op: 2 * len(sizes_of(op.result)) <= MOST_AXES),
}
"""Those that `moves.py` lowers."""

_ATTENTION = ("Attention", "GroupQueryAttention", "MultiHeadAttention")
_TAKE_EMPTY = ("Concat", "ConstantOfShape", "Resize", *_ATTENTION)
"""Their kernels take an empty operand, such as a cache before the first token."""

_VIEWS = frozenset(table.newest(name)[0] for name in VIEWS)


def by_operator(rows: Mapping[str, Row]) -> dict[Operator, Row]:
    """For the newest definitions only: an older one reaches them through its expansion."""
    return {table.newest(name)[0]: row for name, row in rows.items()}


def kind_among(kernels: Mapping[Operator, Row], op: Op) -> Kind:
    if op.operator not in kernels and op.operator not in _VIEWS:
        return Kind.REFERENCE
    tensors = tensors_of(op)
    if any(x.dtype == STRING or x.dtype.itemsize > 8 or (x.rank or 0) > MOST_AXES for x in tensors):
        return Kind.REFERENCE
    is_viewed = op.operator in _VIEWS and is_view(op)
    # No loop has to think of emptiness. An empty list of axes or sizes is not looped over.
    steered = is_viewed or op.name in _TAKE_EMPTY or "Reduce" in op.name
    looped = [x for x in op.results if isinstance(x, Tensor)] if steered else tensors
    if any(0 in sizes_of(x) for x in looped):
        return Kind.REFERENCE
    if is_viewed:
        return Kind.VIEW
    kind, applies = kernels.get(op.operator, (Kind.REFERENCE, _always))
    if kind is Kind.REDUCE and 0 in sizes_of(op.tensor(0)):
        return Kind.REFERENCE
    return kind if applies(op) else Kind.REFERENCE
