"""Which operations have a kernel. The rest run by their expansion, or on the reference."""

import math
from collections.abc import Callable

import numpy as np

from refgraph._kernels.executor import AXIS_LIMIT
from refgraph.engine.planning.places import VIEWS, is_view
from refgraph.engine.planning.plan import Kind, Op, sizes_of
from refgraph.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, STRING, UINT8
from refgraph.ir.values import Tensor
from refgraph.semantics import table

INTEGERS = frozenset({INT8, UINT8, INT32, INT64})
LANES = INTEGERS | {FLOAT32, BOOL}
"""The dtypes that a chain can hold."""

MOST_TAPS = 2**16
MOST_PHASES = 256

ON_FLOATS = (
    *("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Div", "Floor", "Ceil", "Round", "Sign"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh"),
    *("Atanh", "Relu", "Elu", "Sigmoid", "Softplus", "Gelu", "IsNaN"),
)
ON_ANY_LANES = (
    *("Add", "Sub", "Mul", "Neg", "Abs", "Max", "Min", "Clip", "Cast", "Where"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
)


def _tensors(op: Op) -> list[Tensor]:
    return [x for x in (*op.operands, *op.results) if isinstance(x, Tensor)]


def _is_known(x: Tensor | None) -> bool:
    return x is None or x.data is not None


def _floats(op: Op) -> bool:
    return op.tensor(0).dtype == FLOAT32


def _lanes(op: Op) -> bool:
    return len(op.operands) <= 4 and all(x.dtype in LANES for x in _tensors(op))


def _power(op: Op) -> bool:
    exponent = op.tensor(1)
    if exponent.dtype != FLOAT32 and exponent.data is not None and exponent.data.size == 1:
        number = exponent.data.item()
        return _floats(op) and number == float(np.float32(number))
    return _floats(op) and exponent.dtype == FLOAT32


def _window(op: Op) -> bool:
    kernel = op.attributes["kernel_shape"] or sizes_of(op.tensor(1))[2:]
    strides = op.attributes["strides"] or ()
    phases = math.prod(strides) if op.name == "ConvTranspose" else 1
    lists = (strides, op.attributes["dilations"] or (), op.attributes["pads"] or ())
    near = all(number < 2**24 for numbers in lists for number in numbers)  # so offsets fit
    small = len(kernel) <= 3 and math.prod(kernel) <= MOST_TAPS and phases <= MOST_PHASES
    return _floats(op) and small and near and len(op.results) == 1


def _pad(op: Op) -> bool:
    known = _is_known(op.tensor(1)) and _is_known(op.optional(3))
    return known and op.attributes["mode"] == "constant"


def _always(_: Op) -> bool:
    return True


_ROWS: dict[str, tuple[Kind, Callable[[Op], bool]]] = {
    **dict.fromkeys(ON_FLOATS, (Kind.MAP, _floats)),
    **dict.fromkeys(ON_ANY_LANES, (Kind.MAP, _lanes)),
    "Pow": (Kind.MAP, _power),
    **dict.fromkeys(
        ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"),
        (Kind.REDUCE, lambda op: _floats(op) and _is_known(op.optional(1))),
    ),
    **dict.fromkeys(("Softmax", "LogSoftmax"), (Kind.SOFTMAX, _floats)),
    "MatMul": (Kind.PRODUCT, _floats),
    **dict.fromkeys(("Conv", "ConvTranspose", "MaxPool", "AveragePool"), (Kind.WINDOW, _window)),
    **dict.fromkeys(
        ("Concat", "ConstantOfShape", "Gather", "GatherElements", "GatherND"), (Kind.MOVE, _always)
    ),
    "Pad": (Kind.MOVE, _pad),
    "ScatterND": (Kind.MOVE, lambda op: op.attributes["reduction"] == "none"),
    "Tile": (Kind.MOVE, lambda op: 2 * len(sizes_of(op.result)) <= AXIS_LIMIT),
}

KERNELS = {table.newest(name)[0]: row for name, row in _ROWS.items()}
"""For the newest definitions only: an older one reaches them through its expansion."""

_VIEWS = frozenset(table.newest(name)[0] for name in VIEWS)


def kind_of(op: Op) -> Kind:
    if op.operator not in KERNELS and op.operator not in _VIEWS:
        return Kind.REFERENCE
    tensors = _tensors(op)
    if any(
        x.dtype == STRING or x.dtype.itemsize > 8 or (x.rank or 0) > AXIS_LIMIT for x in tensors
    ):
        return Kind.REFERENCE
    is_viewed = op.operator in _VIEWS and is_view(op)
    # No loop has to think of emptiness. An empty list of axes or sizes is not looped over.
    steered = is_viewed or op.name in ("Concat", "ConstantOfShape") or "Reduce" in op.name
    looped = [x for x in op.results if isinstance(x, Tensor)] if steered else tensors
    if any(0 in sizes_of(x) for x in looped):
        return Kind.REFERENCE
    if is_viewed:
        return Kind.VIEW
    kind, applies = KERNELS.get(op.operator, (Kind.REFERENCE, _always))
    if kind is Kind.REDUCE and 0 in sizes_of(op.tensor(0)):
        return Kind.REFERENCE
    return kind if applies(op) else Kind.REFERENCE
