"""Translates a group's elementwise and row operations into lines of scalar C++."""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Literal, NamedTuple, cast

from refgraph.engine.cuda.kernels import TYPES, Parameters, lane, literal, rounded
from refgraph.engine.planning.plan import Group, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, FLOAT32, DType
from refgraph.ir.sizes import key_of, same
from refgraph.ir.values import Tensor, Value

_IN_LIBRARY = (
    *("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Erf", "Floor", "Ceil", "Sin", "Cos", "Tan"),
    *("Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
)
_ON_ALL = {
    "Equal": "{0} == {1}",
    "Less": "{0} < {1}",
    "LessOrEqual": "{0} <= {1}",
    "Greater": "{0} > {1}",
    "GreaterOrEqual": "{0} >= {1}",
    "Where": "{0} ? {1} : {2}",
}
ON_FLOATS = {
    **_ON_ALL,
    **{name: name.lower() + "({0})" for name in _IN_LIBRARY},
    "Add": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "Div": "{0} / {1}",
    "Neg": "-{0}",
    "Abs": "fabs({0})",
    "Max": "larger({0}, {1})",
    "Min": "smaller({0}, {1})",
    "Round": "rint({0})",
    "Sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : fabs({0})",
    "Relu": "{0} <= 0 ? 0 : {0}",
    "Sigmoid": "sigmoid({0})",
    "Softplus": "({0} > 0 ? {0} : 0) + log1p(exp(-fabs({0})))",
    "IsNaN": "{0} != {0}",
}
ON_INTEGERS = {
    **_ON_ALL,
    "Add": "(Wide){0} + (Wide){1}",
    "Sub": "(Wide){0} - (Wide){1}",
    "Mul": "(Wide){0} * (Wide){1}",
    "Div": "{1} == 0 ? 0 : {1} < 0 && {1} == -1 ? -(Wide){0} : (Wide)({0} / {1})",
    "Neg": "-(Wide){0}",
    "Abs": "{0} < 0 ? -(Wide){0} : (Wide){0}",
    "Max": "{0} > {1} ? {0} : {1}",
    "Min": "{0} < {1} ? {0} : {1}",
    "Sign": "({0} > 0) - ({0} < 0)",
    "Relu": "{0} > 0 ? {0} : 0",
    "And": "{0} && {1}",
    "Or": "{0} || {1}",
    "Xor": "{0} != {1}",
    "Not": "!{0}",
    "BitwiseAnd": "{0} & {1}",
    "BitwiseOr": "{0} | {1}",
    "BitwiseXor": "{0} ^ {1}",
    "BitwiseNot": "~{0}",
}
"""And on truths."""

COMBINED_BY = {
    "ReduceSum": "Add",
    "ReduceMean": "Add",
    "ReduceProd": "Mul",
    "ReduceMax": "Max",
    "ReduceMin": "Min",
}

_CAN_OVERFLOW = ("Add", "Sub", "Mul", "Div", "Exp", "Expm1", "Sinh", "Cosh", "Pow", "Retype")


class Line(NamedTuple):
    role: Literal["load", "compute", "reduce", "store"]
    name: str
    dtype: DType
    text: str
    """The expression that is computed, reduced or stored."""
    by_row: bool
    """It has one element for each row."""
    view: Strided | None = None
    inner: bool = False
    """What is stored belongs to a composite's inner step."""
    combine: str = ""
    """A reduction's expression in `a` and `b`."""
    start: str = ""


class ElementCode:
    """What a kernel does for one element."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.parameters = Parameters()

    def load(self, view: Strided, by_row: bool = False) -> str:
        return self._add(Line("load", "", view.dtype, "", by_row, view))

    def compute(self, dtype: DType, text: str, by_row: bool = False) -> str:
        return self._add(Line("compute", "", dtype, text, by_row))

    def reduce(self, dtype: DType, text: str, combine: str, start: str) -> str:
        return self._add(Line("reduce", "", dtype, text, True, combine=combine, start=start))

    def store(self, text: str, view: Strided, by_row: bool = False, inner: bool = False) -> None:
        self._add(Line("store", "", view.dtype, text, by_row, view, inner))

    def softmax(self, dtype: DType, x: str, sink: str = "") -> tuple[str, str, str]:
        """`x` less the top of its row, the exp of that, and the row's total of those. A `sink` is
        one more element of the row. A NaN reaches the total, whatever the top is."""
        top = self.reduce(dtype, x, "fmax(a, b)", sink or literal(-math.inf, dtype))
        shifted = self.compute(dtype, f"{x} - {top}")
        power = self.compute(dtype, f"exp({shifted})")
        total = self.reduce(dtype, power, "a + b", "0")
        return shifted, power, f"({total} + exp({sink} - {top}))" if sink else total

    def needed_by(self, wanted: Iterable[Line]) -> list[Line]:
        """The lines behind these that have an element for each column, in order."""
        names = {name for line in wanted for name in _reads(line)}
        needed = []
        for line in reversed(self.lines):
            if line.name in names and not line.by_row:
                names.update(_reads(line))
                needed.append(line)
        return needed[::-1]

    def _add(self, line: Line) -> str:
        self.lines.append(line._replace(name=f"v{len(self.lines)}"))
        return self.lines[-1].name


def _reads(line: Line) -> list[str]:
    return re.findall(r"\bv\d+\b", line.text)


def translate(
    group: Group,
    view: Callable[[Tensor], Strided],
    stores: Iterable[tuple[Value, Strided]],
    loads: Sequence[tuple[Value, Strided]] = (),
) -> ElementCode:
    """`loads` has the views of values that were made just before the group's own."""
    writer = _Writer(group, view)
    writer.values.update((x, writer.code.load(source)) for x, source in loads)
    for op in group.ops:
        writer.values[op.result] = writer.operation(op)
    inner = {*dict(loads), *(op.result for op in group.ops if op.inner)}
    for x, target in stores:
        writer.code.store(writer.values[x], target, x in writer.by_row, x in inner)
    return writer.code


class _Writer:
    def __init__(self, group: Group, view: Callable[[Tensor], Strided]) -> None:
        self._group, self._view = group, view
        self._width = math.prod(group.shape[axis] for axis in group.columns or ())
        self.code = ElementCode()
        self.values: dict[Value | None, str] = {}
        self.by_row: set[Value | None] = set()
        self._loaded: dict[Hashable, str] = {}

    def operation(self, op: Op) -> str:
        dtype, by_row = op.result.dtype, self._is_by_row(op)
        if by_row:
            self.by_row.add(op.result)
        if op.kind is Kind.VIEW:
            text = self._operand(op.tensor(0), sizes_of(op.tensor(0)), by_row)
        elif op.kind is Kind.MAP:
            tensors = map(op.optional, range(len(op.operands)))
            operands = [self._operand(x, sizes_of(op.result), by_row) if x else "" for x in tensors]
            text = _SPECIAL.get(op.name, _plain)(op, *operands)
            if op.inner and op.name in _CAN_OVERFLOW and dtypes.is_float(dtype):
                text = _checked(op, text, operands)
        else:
            x = self._operand(op.tensor(0), sizes_of(op.tensor(0)), False)
            text = self._softmax(op, x) if op.kind is Kind.SOFTMAX else self._reduction(op, x)
        value = self.code.compute(dtype, text, by_row)
        if op.inner or lane(dtype) == dtype:
            return value
        return self.code.compute(dtype, rounded(value, dtype), by_row)

    def _is_by_row(self, op: Op) -> bool:
        if op.kind in (Kind.REDUCE, Kind.SOFTMAX):
            return op.kind is Kind.REDUCE and bool(self._group.columns)
        inside = [x for x in op.operands if x in self.values]
        if not inside or not self.by_row.issuperset(inside):
            return False
        return same(op.result.size, cast(Tensor, inside[0]).size)

    def _operand(self, x: Tensor, shape: Sizes, by_row: bool) -> str:
        if x in self.values:
            return self.values[x]
        known = x.data if x.symbolic is None else x.symbolic
        # A vector of positions may have one element at a decoder's first step, and more later.
        if known is not None and known.size == 1 and (not x.rank or dtypes.is_float(x.dtype)):
            return self.code.parameters.scalar(known.item(), x.dtype)
        key = x, by_row, *map(key_of, shape)
        if key not in self._loaded:
            view = self._view(x)
            view = view.transposed(()) if len(view.shape) > len(shape) else view
            self._loaded[key] = self.code.load(view.broadcast(shape), by_row)
        return self._loaded[key]

    def _reduction(self, op: Op, x: str) -> str:
        dtype, name = op.result.dtype, COMBINED_BY[op.name]
        if not self._group.columns:
            return x
        combine, is_float = table_for(dtype)[name].format("a", "b"), dtypes.is_float(dtype)
        if is_float and name == "Add":
            combine = f"checked(spilled, {combine}, a, b)"
        low, high = (-math.inf, math.inf) if is_float else dtypes.bounds(dtype)
        start = {"Add": -0.0, "Mul": 1, "Max": low, "Min": high}[name]
        total = self.code.reduce(dtype, x, combine, literal(start, dtype))
        if op.name == "ReduceMean":
            return f"{total} / {self.code.parameters.number(self._width)}"
        return total

    def _softmax(self, op: Op, x: str) -> str:
        dtype, compute = op.result.dtype, self.code.compute
        shifted, power, total = self.code.softmax(dtype, x)
        if op.name == "Softmax":
            return f"{power} * {compute(dtype, f'1 / {total}', True)}"
        text = f"{shifted} - {compute(dtype, f'log({total})', True)}"
        return f"checked(spilled, {text}, {x})" if op.inner else text


def table_for(dtype: DType) -> dict[str, str]:
    return ON_FLOATS if dtypes.is_float(dtype) else ON_INTEGERS


def _checked(op: Op, text: str, operands: list[str]) -> str:
    """Only a node's result may overflow. A division by zero is no overflow."""
    floats = [x for i, x in enumerate(operands) if dtypes.is_float(op.tensor(i).dtype)]
    if op.name == "Div":
        floats[1] = f"{floats[1]} == 0 ? INFINITE : {floats[1]}"
    result = f"({TYPES[lane(op.result.dtype)]})({text})"
    return f"checked(spilled, {', '.join([result, *floats])})" if floats else text


def _plain(op: Op, *operands: str) -> str:
    return table_for(op.tensor(len(operands) - 1).dtype)[op.name].format(*operands)


def _extreme(op: Op, *operands: str) -> str:
    return reduce(lambda a, b: f"({table_for(op.result.dtype)[op.name].format(a, b)})", operands)


def _clip(op: Op, x: str, low: str = "", high: str = "") -> str:
    dtype = op.result.dtype
    for name, given, default in zip(("Max", "Min"), (low, high), dtypes.bounds(dtype), strict=True):
        x = f"({table_for(dtype)[name].format(x, given or literal(default, dtype))})"
    return x


def _cast(op: Op, x: str) -> str:
    """C++ does the rest, when the result is assigned."""
    source, to = op.tensor(0).dtype, op.result.dtype
    if to == BOOL:
        return f"{x} != 0"
    if dtypes.is_integer(to) and dtypes.is_float(source):
        least, most = dtypes.bounds(to)
        low, high = literal(least, source), literal(most + 1, source)
        return f"trunc({x}) >= {low} && trunc({x}) < {high} ? ({TYPES[to]}){x} : 0"
    if lane(to) != to:
        return rounded(x if lane(source) == FLOAT32 else f"off_ties({x})", to)
    return x


def _power(op: Op, x: str, exponent: str) -> str:
    known = op.tensor(1).data
    if known is not None and known.size == 1 and known.item() in (2, 3):
        return " * ".join([x] * int(known.item()))
    return f"pow({x}, ({TYPES[lane(op.result.dtype)]}){exponent})"


def _elu(op: Op, x: str) -> str:
    return f"{x} < 0 ? {literal(op.attributes['alpha'], op.result.dtype)} * expm1({x}) : {x}"


def _is_infinite(op: Op, x: str) -> str:
    signs = {"detect_positive": "", "detect_negative": "-"}
    tests = [f"{x} == {sign}INFINITE" for name, sign in signs.items() if op.attributes[name]]
    return " || ".join(tests) or "false"


def _remainder(op: Op, a: str, b: str) -> str:
    left = f"({b} == 0 || ({b} < 0 && {b} == -1) ? 0 : {a} % {b})"
    if op.attributes["fmod"]:
        return left
    return f"{left} + ({left} != 0 && ({left} < 0) != ({b} < 0) ? {b} : 0)"


def _shift(op: Op, x: str, places: str) -> str:
    inside = f"(Wide){places} < {8 * op.result.dtype.itemsize}"
    if op.attributes["direction"] == "LEFT":
        return f"{inside} ? (Wide){x} << {places} : 0"
    return f"{inside} ? {x} >> {places} : -({x} < 0)"


_SPECIAL: dict[str, Callable[..., str]] = {
    "BitShift": _shift,
    "Cast": _cast,
    "Clip": _clip,
    "Elu": _elu,
    "Gelu": lambda op, x: f"{'tanh_' if op.attributes['approximate'] == 'tanh' else ''}gelu({x})",
    "IsInf": _is_infinite,
    "Max": _extreme,
    "Min": _extreme,
    "Mod": _remainder,
    "Pow": _power,
    "Retype": lambda op, x: x,
}
