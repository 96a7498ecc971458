"""Translates a group's elementwise and row operations into the steps of a fused loop."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

from refgraph._kernels.paths import InstructionPath
from refgraph.engine.planning.plan import Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, DType
from refgraph.ir.sizes import key_of, same
from refgraph.ir.values import Tensor, Value

INTEGERS = frozenset({INT8, UINT8, INT32, INT64})
LANES = INTEGERS | {FLOAT32, BOOL}
"""The dtypes that a fused loop can hold."""

Source: TypeAlias = int | float
"""A register's number, or a float that stands for itself."""

_HARMLESS = ("Softmax", "TanhGelu")
"""An overflow inside these leaves their results right."""


class Step(NamedTuple):
    name: str
    """Of a micro-kernel; or "load", "store" or "spread"."""
    target: int
    sources: tuple[Source, ...]
    by_row: bool
    """It has one element for each row."""
    dtype: str
    view: Strided | None
    may_overflow: bool | None
    """Whether an overflow since the last step that said so is a result, or a reason to give up."""


class LoopCode(NamedTuple):
    path: InstructionPath
    steps: list[Step]
    registers: int
    result: int
    lane_bytes: int

    def arranged(self, arrange: Callable[[Strided, bool], Strided]) -> "LoopCode":
        """With other views. `arrange` is told whether one has an element for each row only."""
        steps = [
            step._replace(view=arrange(step.view, step.by_row)) if step.view else step
            for step in self.steps
        ]
        return self._replace(steps=steps)

    @property
    def views(self) -> list[Strided]:
        return [step.view for step in self.steps if step.view]


def translate(
    path: InstructionPath,
    ops: Sequence[Op],
    size: int,
    view: Callable[[Tensor], Strided],
    stores: dict[Value, Strided],
    first: Tensor | None = None,
    result: Tensor | None = None,
) -> LoopCode:
    """`size` counts all the rows and columns. `first` is in register 0 at the start, and `result`
    is wanted in a register at the end. The views in the code have their values' shapes."""
    writer = _Writer(size, view, stores)
    if first:
        writer.finish(first, 0)
    for op in ops:
        writer.finish(op.result, writer.operation(op))
    kept = writer.values[result] if result else 0
    steps, registers, kept = _allocated(_with_fewer_checks(writer.steps), kept)
    wide = any(dtypes.BY_NAME[step.dtype] in INTEGERS for step in steps)
    return LoopCode(path, steps, registers, kept, 8 if wide else 4)


class _Writer:
    """Gives each step a new register."""

    def __init__(self, size: int, view: Callable[[Tensor], Strided], stores: dict[Value, Strided]):
        self._size, self._view, self._stores = size, view, stores
        self.steps: list[Step] = []
        self.values: dict[Value, int] = {}
        self._widened: dict[Hashable, int] = {}

    def finish(self, x: Tensor, register: int) -> None:
        self.values[x] = register
        if x in self._stores:
            self._add("store", (register,), sizes_of(x), x.dtype, self._stores[x])

    def operation(self, op: Op) -> int:
        x, shape = op.tensor(0), sizes_of(op.result)
        if op.kind is Kind.VIEW:
            return self.values[x]
        if op.kind is not Kind.MAP:
            may_overflow = op.name in _HARMLESS or (op.kind is Kind.SOFTMAX and not op.inner)
            sources = (self._register(x, sizes_of(x)),)
            return self._add(op.name, sources, shape, x.dtype, None, may_overflow)

        def step(name: str, *sources: Source) -> int:
            may_overflow = not op.inner or name in _HARMLESS
            return self._add(name, sources, shape, op.result.dtype, None, may_overflow)

        def source(position: int) -> Source:
            return self._source(op.tensor(position), shape)

        return _SPECIAL.get(op.name, _plain)(op, step, source)

    def _source(self, x: Tensor, shape: Sizes) -> Source:
        if x not in self.values and x.dtype not in INTEGERS:
            view = self._view(x)
            if view.is_constant and view.size == 1:
                return float(view.array().item())
        return self._register(x, shape)

    def _register(self, x: Tensor, shape: Sizes) -> int:
        if x in self.values and math.prod(sizes_of(x)) == math.prod(shape):
            return self.values[x]
        key = (x, *map(key_of, shape))
        if key not in self._widened:
            if x in self.values:
                register = self._add("spread", (self.values[x],), shape, x.dtype)
            else:
                view = self._view(x)
                view = view.transposed(()) if same(view.size, 1) else view
                register = self._add("load", (), shape, x.dtype, view.broadcast(shape))
            self._widened[key] = register
        return self._widened[key]

    def _add(
        self,
        name: str,
        sources: tuple[Source, ...],
        shape: Sizes,
        dtype: DType,
        view: Strided | None = None,
        may_overflow: bool | None = None,
    ) -> int:
        target, by_row = len(self.steps) + 1, math.prod(shape) < self._size
        kind = dtypes.name_of(dtype)
        self.steps.append(Step(name, target, sources, by_row, kind, view, may_overflow))
        return target


_Add: TypeAlias = Callable[..., int]
_Read: TypeAlias = Callable[[int], Source]


def _prefix(op: Op) -> str:
    return "Int" if op.tensor(1 if op.name == "Where" else 0).dtype in INTEGERS else ""


def _plain(op: Op, step: _Add, source: _Read) -> int:
    result = step(_prefix(op) + op.name, *map(source, range(len(op.operands))))
    narrow = op.result.dtype in INTEGERS and op.result.dtype != dtypes.INT64
    return step(dtypes.name_of(op.result.dtype), result) if narrow else result


def _same(x: Source, step: _Add) -> int:
    return step("Same", x) if isinstance(x, float) else x


def _extreme(op: Op, step: _Add, source: _Read) -> int:
    result = source(0)
    for position in range(1, len(op.operands)):
        result = step(_prefix(op) + op.name, result, source(position))
    return _same(result, step)


def _clip(op: Op, step: _Add, source: _Read) -> int:
    result = source(0)
    for position, name, default in zip((1, 2), ("Max", "Min"), dtypes.bounds(FLOAT32), strict=True):
        if op.optional(position):
            result = step(_prefix(op) + name, result, source(position))
        elif not _prefix(op):
            result = step(name, result, default)
    return _same(result, step)


def _cast(op: Op, step: _Add, source: _Read) -> int:
    x, to = source(0), op.result.dtype
    if (op.tensor(0).dtype in INTEGERS) != (to in INTEGERS):
        x = step("FloatToInt" if to in INTEGERS else "IntToFloat", x)
    if to in INTEGERS:
        return step(dtypes.name_of(to), x)
    return step("Truth", x) if to == BOOL else _same(x, step)


def _power(op: Op, step: _Add, source: _Read) -> int:
    x, given = source(0), op.tensor(1)
    exponent = source(1) if given.dtype == FLOAT32 else float(given.array.item())
    if isinstance(exponent, float) and exponent in (2, 3):
        square = step("Mul", x, x)
        return square if exponent == 2 else step("Mul", square, x)
    return step("Pow", x, exponent)


_SPECIAL: dict[str, Callable[[Op, _Add, _Read], int]] = {
    "Cast": _cast,
    "Clip": _clip,
    "Elu": lambda op, step, source: step("Elu", source(0), float(op.attributes["alpha"])),
    "Gelu": lambda op, step, source: step(
        "TanhGelu" if op.attributes["approximate"] == "tanh" else "Gelu", source(0)
    ),
    "Max": _extreme,
    "Min": _extreme,
    "Pow": _power,
}


def _with_fewer_checks(steps: list[Step]) -> list[Step]:
    """Of consecutive steps that agree about overflow, only the last looks for one."""
    following, result = None, []
    for step in reversed(steps):
        if step.may_overflow is not None and step.may_overflow == following:
            step = step._replace(may_overflow=None)
        elif step.may_overflow is not None:
            following = step.may_overflow
        result.append(step)
    return result[::-1]


def _allocated(steps: list[Step], kept: int) -> tuple[list[Step], int, int]:
    """Uses each register again after its last read. Gives their count, and `kept`'s number."""
    last = {x: i for i, step in enumerate(steps) for x in step.sources if isinstance(x, int)}
    last[kept] = len(steps)
    numbers, count = {0: 0}, 1
    free: list[int] = []
    result = []
    for i, step in enumerate(steps):
        if step.name != "store":
            numbers[step.target], count = (free.pop(), count) if free else (count, count + 1)
        sources = tuple(numbers[x] if isinstance(x, int) else x for x in step.sources)
        result.append(step._replace(target=numbers.get(step.target, 0), sources=sources))
        used = {x for x in (*step.sources, step.target) if isinstance(x, int) and x in numbers}
        free += [numbers[x] for x in used if last.get(x, i) == i]
    return result, count, numbers[kept]
