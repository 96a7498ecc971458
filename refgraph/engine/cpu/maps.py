"""Each elementwise operator as steps of a fused loop. A step is one of the functions in maps.h."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from refgraph.engine.planning.plan import Op
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, INT32, INT64, DType

HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32}
BYTES = frozenset({dtypes.INT8, dtypes.UINT8})
NIBBLES = frozenset({dtypes.INT4, dtypes.UINT4})
CODES = NIBBLES | BYTES | {dtypes.INT16, dtypes.UINT16}
INTEGERS = CODES | {INT32, INT64}
LANES = INTEGERS | FLOATS | {BOOL}
"""The dtypes that a fused loop can hold."""

Source: TypeAlias = int | float
"""A register's number, or a float that stands for itself."""


class Steps(NamedTuple):
    add: Callable[..., int]
    """Takes a name and sources, and gives the result's register."""
    operand: Callable[[int], Source]
    parameter: Callable[[int], Source]
    """A scale or a zero point, as a float for each element."""


def write(op: Op, steps: Steps) -> int:
    return _SPECIAL.get(op.name, _plain)(op, steps)


def _lanes(dtype: DType) -> str:
    return "Long" if dtype == INT64 else "Int" if dtype in INTEGERS else "Float"


def prefix_of(op: Op) -> str:
    """What comes before an operator's name in that of its function."""
    return _lanes(op.tensor(1 if op.name == "Where" else 0).dtype).removeprefix("Float")


def _wrapped(x: Source, dtype: DType, steps: Steps) -> int:
    return steps.add(dtypes.name_of(dtype), x) if dtype in CODES else _same(x, steps)


def _same(x: Source, steps: Steps) -> int:
    return steps.add("Same", x) if isinstance(x, float) else x


def _plain(op: Op, steps: Steps) -> int:
    result = steps.add(prefix_of(op) + op.name, *map(steps.operand, range(len(op.operands))))
    return _wrapped(result, op.result.dtype, steps)


def _extreme(op: Op, steps: Steps) -> int:
    result = steps.operand(0)
    for position in range(1, len(op.operands)):
        result = steps.add(prefix_of(op) + op.name, result, steps.operand(position))
    return _same(result, steps)


def _clip(op: Op, steps: Steps) -> int:
    result, bounds = steps.operand(0), dtypes.bounds(op.result.dtype)
    for position, name, default in zip((1, 2), ("Max", "Min"), bounds, strict=True):
        if op.optional(position):
            result = steps.add(prefix_of(op) + name, result, steps.operand(position))
        elif not prefix_of(op):
            result = steps.add(name, result, default)
    return _same(result, steps)


def _cast(op: Op, steps: Steps) -> int:
    x, to = steps.operand(0), op.result.dtype
    old, new = _lanes(op.tensor(0).dtype), _lanes(to)
    if to == BFLOAT16 and old != "Float":
        new = "OddFloat"
    if (old, new) in (("Float", "Int"), ("Int", "OddFloat")):
        x, old = steps.add(f"{old}ToLong", x), "Long"
    if old != new:
        x = steps.add(f"{old}To{new}", x)
    return steps.add("Truth", x) if to == BOOL else _wrapped(x, to, steps)


def _power(op: Op, steps: Steps) -> int:
    x, given = steps.operand(0), op.tensor(1)
    exponent = steps.operand(1) if given.dtype in FLOATS else float(given.array.item())
    if isinstance(exponent, float) and exponent in (2, 3):
        square = steps.add("Mul", x, x)
        return square if exponent == 2 else steps.add("Mul", square, x)
    return steps.add("Pow", x, exponent)


def _quantise(op: Op, steps: Steps) -> int:
    codes = steps.add("Quantise", steps.operand(0), steps.parameter(1), steps.parameter(2))
    return steps.add("Saturate", codes, *map(float, dtypes.bounds(op.result.dtype)))


def _dequantise(_: Op, steps: Steps) -> int:
    return steps.add("Dequantise", steps.operand(0), steps.parameter(1), steps.parameter(2))


_SPECIAL: dict[str, Callable[[Op, Steps], int]] = {
    "Cast": _cast,
    "Clip": _clip,
    "DequantizeLinear": _dequantise,
    "Elu": lambda op, steps: steps.add("Elu", steps.operand(0), float(op.attributes["alpha"])),
    "Gelu": lambda op, steps: steps.add(
        "TanhGelu" if op.attributes["approximate"] == "tanh" else "Gelu", steps.operand(0)
    ),
    "Max": _extreme,
    "Min": _extreme,
    "Pow": _power,
    "QuantizeLinear": _quantise,
    "Retype": _cast,
}
