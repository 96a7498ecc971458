"""Translates a group's elementwise and row operations into the steps of a fused loop."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

from refgraph._kernels.paths import InstructionPath
from refgraph.engine.cpu import maps
from refgraph.engine.cpu.maps import HALVES, INTEGERS, Source
from refgraph.engine.planning.plan import Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, INT64, DType
from refgraph.ir.sizes import key_of, same
from refgraph.ir.values import Tensor, Value

_HARMLESS = ("Softmax", "TanhGelu", "Quantise")
"""An overflow inside these leaves their results right."""


class Step(NamedTuple):
    name: str
    """Of a micro-kernel; or "load", "store" or "spread"."""
    target: int
    sources: tuple[Source, ...]
    by_row: bool
    """It has one element for each row."""
    dtype: DType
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


class Operands(Protocol):
    def view(self, x: Tensor) -> Strided: ...

    def parameter(self, op: Op, position: int) -> Strided:
        """A scale or a zero point, laid out to broadcast against what is quantised."""


def translate(
    path: InstructionPath,
    ops: Sequence[Op],
    size: int,
    operands: Operands,
    stores: dict[Value, Strided],
    first: Op | None = None,
    result: Tensor | None = None,
) -> LoopCode:
    """`size` counts all the rows and columns. The result of `first` is in register 0 at the start,
    and `result` is wanted in a register at the end. The views have their values' shapes."""
    writer = _Writer(size, operands, stores, {result, *(x for op in ops for x in op.operands)})
    if first:
        writer.finish(first, 0)
    for op in ops:
        writer.finish(op, writer.operation(op))
    kept = writer.values[result] if result else 0
    steps = _with_fewer_checks(_with_rounding_inside(path, writer.steps, kept))
    steps, registers, kept = _allocated(steps, kept)
    wide = any(step.dtype == INT64 or step.name.endswith("ToLong") for step in steps)
    return LoopCode(path, steps, registers, kept, 8 if wide else 4)


def conversion(path: InstructionPath, source: Strided, target: Strided, inner: bool) -> LoopCode:
    """From one float type to another. What is `inner` may not overflow."""
    load = Step("load", 1, (), False, source.dtype, source, None)
    store = Step("store", 0, (1,), False, target.dtype, target, not inner)
    return LoopCode(path, [load, store], 2, 0, 4)


class _Writer:
    """Gives each step a new register."""

    def __init__(
        self, size: int, operands: Operands, stores: dict[Value, Strided], read: set[Value | None]
    ) -> None:
        self._size, self._operands, self._stores, self._read = size, operands, stores, read
        self.steps: list[Step] = []
        self.values: dict[Value, int] = {}
        self._widened: dict[Hashable, int] = {}

    def finish(self, op: Op, register: int) -> None:
        """A node's 16-bit result is rounded even if it stays in a register. So all its readers see
        the same number, and fusing does not decide where a model overflows."""
        x, shape = op.result, sizes_of(op.result)
        is_half, may_overflow = x.dtype in HALVES, not op.inner
        if x in self._stores:
            store = self._stores[x], may_overflow if is_half else None
            self._add("store", (register,), shape, x.dtype, *store)
        if is_half and x in self._read and (op.name == "Cast" or not op.inner):
            name = dtypes.name_of(x.dtype)
            register = self._add(name, (register,), shape, x.dtype, None, may_overflow)
        self.values[x] = register

    def operation(self, op: Op) -> int:
        x, shape = op.tensor(0), sizes_of(op.result)
        if op.kind is Kind.VIEW:
            return self.values[x]
        if op.kind is not Kind.MAP:
            may_overflow = op.name in _HARMLESS or (op.kind is Kind.SOFTMAX and not op.inner)
            sources = (self._register(x, sizes_of(x)),)
            name = maps.prefix_of(op) + op.name
            return self._add(name, sources, shape, x.dtype, None, may_overflow)

        def step(name: str, *sources: Source) -> int:
            may_overflow = not op.inner or name in _HARMLESS
            return self._add(name, sources, shape, op.result.dtype, None, may_overflow)

        def operand(position: int) -> Source:
            return self._source(op.tensor(position), shape)

        def parameter(position: int) -> Source:
            x = op.optional(position)
            if x is None:
                return 0.0
            if x in self.values:
                register = self._register(x, shape)
            elif (number := self._number(x)) is not None:
                return number
            else:
                register = self._load(self._operands.parameter(op, position), shape)
            return step("IntToFloat", register) if x.dtype in INTEGERS else register

        return maps.write(op, maps.Steps(step, operand, parameter))

    def _source(self, x: Tensor, shape: Sizes) -> Source:
        number = None if x in self.values or x.dtype in INTEGERS else self._number(x)
        return self._register(x, shape) if number is None else number

    def _number(self, x: Tensor) -> float | None:
        if x.dtype in HALVES and x.data is not None and x.data.size == 1:
            x = Tensor(FLOAT32, x.shape, x.data.astype(float))  # an epsilon may be too small for it
        view = self._operands.view(x)
        return float(view.array().item()) if view.is_constant and view.size == 1 else None

    def _register(self, x: Tensor, shape: Sizes) -> int:
        if x in self.values and math.prod(sizes_of(x)) == math.prod(shape):
            return self.values[x]
        key = (x, *map(key_of, shape))
        if key not in self._widened:
            if x in self.values:
                register = self._add("spread", (self.values[x],), shape, x.dtype)
            else:
                register = self._load(self._operands.view(x), shape)
            self._widened[key] = register
        return self._widened[key]

    def _load(self, view: Strided, shape: Sizes) -> int:
        view = view.transposed(()) if same(view.size, 1) else view
        return self._add("load", (), shape, view.dtype, view.broadcast(shape))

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
        self.steps.append(Step(name, target, sources, by_row, dtype, view, may_overflow))
        return target


def _with_rounding_inside(path: InstructionPath, steps: list[Step], kept: int) -> list[Step]:
    """Some functions also come in a form that rounds, which saves a pass over the registers."""
    if not any(step.name == "float16" for step in steps):
        return steps
    reads = Counter(x for step in steps for x in step.sources if isinstance(x, int))
    reads[kept] += 1
    result = steps[:1]
    for step in steps[1:]:
        last = result[-1]
        name = f"{last.name}_{step.name}"
        passes_on = step.sources == (last.target,) and reads[last.target] == 1
        if name in path.maps and passes_on and last.may_overflow == step.may_overflow:
            result[-1] = step._replace(name=name, sources=last.sources)
        else:
            result.append(step)
    return result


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
