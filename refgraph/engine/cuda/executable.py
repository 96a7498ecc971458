"""Runs a lowered segment: it queues all the work, and waits once, at the end."""

import time
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, cast

import numpy as np

from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.gpu import Memory
from refgraph.engine.cuda.lowering import Load, Overwrite, Store
from refgraph.engine.cuda.resident import Resident, resident
from refgraph.engine.cuda.schedule import Schedule, Step
from refgraph.engine.cuda.stretches import Stretch, Workspace
from refgraph.engine.cuda.work_queue import Queued, Transfer
from refgraph.engine.planning.binding import Template
from refgraph.engine.planning.fallback import run_on_host
from refgraph.engine.planning.lowering import WORKSPACE, GaveUp, Held, HostOp, Location
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import Symbols, example, vary
from refgraph.ir.values import Buffer, Cell, Tensor, Value


class _Sized(NamedTuple):
    """All of a schedule that depends on its sizes."""

    open_numbers: list[int]
    by_host: list[Queued | HostOp]
    outputs: list[Location]


class Executable:
    def __init__(self, schedule: Schedule, symbols: Symbols | None, idle: list[Workspace]) -> None:
        """`idle` are the model's workspaces. It has as many as it has had runs at once."""
        self.schedule, self.launches, self._idle = schedule, schedule.lowered.launches, idle
        numbers = schedule.numbers
        self.numbers = np.array(list(map(example, numbers)), np.int64)
        self._open = np.flatnonzero([vary([number]) for number in numbers])
        open_numbers = [numbers[position] for position in self._open]
        self.sized = _Sized(open_numbers, schedule.by_host, schedule.lowered.outputs)
        if symbols:
            self._template = Template[_Sized](symbols, self.sized)
            self._bound = self._template.first()
            self.sized = self._bound.value

    def resized(self, solution: Sequence[int]) -> "Executable":
        other = copy(self)
        other._bound = self._template.bind(solution, self._bound)
        other.sized, other.numbers = other._bound.value, self.numbers.copy()
        other.numbers[self._open] = other.sized.open_numbers
        return other

    @property
    def workspace_bytes(self) -> dict[int, int]:
        """On each GPU."""
        return {gpu: self.numbers.item(at) for gpu, at in self.schedule.workspaces.items()}

    def __call__(
        self, arguments: Sequence[Value], run: Interpreter, seconds: list[float] | None
    ) -> list[Value]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        starts = {gpu: workspace.reserve(gpu, size) for gpu, size in self.workspace_bytes.items()}
        state = _Run(self, starts, workspace, run)
        try:
            results = state.bind(arguments)
            if seconds is None:
                for step in self.schedule.steps:
                    state.enqueue(step)
            else:
                seconds += map(state.timed, self.schedule.single_steps)
            state.finish()
        except BaseException:
            for gpu in starts:  # the next run may use the workspace from another stream
                devices.numbered(gpu).synchronise()
            raise
        finally:
            self._idle.append(workspace)
        return [state.held[x] if isinstance(x, Held) else x for x in results]


class _Run:
    """One run of a segment."""

    def __init__(
        self, owner: Executable, starts: dict[int, int], workspace: Workspace, run: Interpreter
    ) -> None:
        """`starts` has the address of each GPU's workspace."""
        self._schedule, self._sized, self._numbers = owner.schedule, owner.sized, owner.numbers
        self._starts, self._workspace, self._interpreter = starts, workspace, run
        self._bases = np.zeros(len(self._schedule.bases), np.int64)
        self._memories: dict[Storage, Memory] = {}
        self.held: dict[Held, Value] = {}

    def bind(self, arguments: Sequence[Value]) -> list[Value | Held]:
        """Takes the inputs, and gives the outputs, in new memory."""
        values, outputs = {}, self._sized.outputs
        for gpu, start in self._starts.items():
            self._bases[self._schedule.bases[gpu]] = start
            devices.numbered(gpu).fill(start, 0, 4)
        for location, x in zip(self._schedule.lowered.inputs, arguments, strict=True):
            if isinstance(location, Held):
                self.held[location] = x
            elif isinstance(location, Strided) and location.storage.data is None:
                values[location.storage] = self._adopt(location, cast(Tensor, x))
        for out in outputs:
            if isinstance(out, Strided) and out.storage not in values:
                self._allocate(out.storage)
                values[out.storage] = self._tensor(out)
        return [values[x.storage] if isinstance(x, Strided) else x for x in outputs]

    def enqueue(self, step: Step) -> None:
        for storage in step.made:
            self._allocate(storage)
        if isinstance(step.work, Stretch):
            self._workspace.reserve_words(step.work.size)
            step.work.enqueue(self._bases, self._numbers, self._workspace)
        elif isinstance(work := self._sized.by_host[step.work], HostOp):
            self.finish()  # or the reference could be given what a kernel did not write
            run_on_host(work, self._interpreter, self.held, self._read, self._write)
        else:
            self._carry_out(work.gpu, work.work)
        for storage in step.spent:
            del self._memories[storage]

    def timed(self, step: Step) -> float:
        start = time.perf_counter()
        self.enqueue(step)
        self.finish()
        return time.perf_counter() - start

    def finish(self) -> None:
        """Waits for the GPUs, and reads their flags."""
        if any(devices.numbered(gpu).download(at, 4).any() for gpu, at in self._starts.items()):
            raise GaveUp

    def _carry_out(self, gpu: int, work: Any) -> None:
        match work:
            case Overwrite(buffer, view, note, written):
                cell, device = self._cell(buffer), devices.numbered(gpu)
                x = resident(cell.contents, device)
                x = x.copied_to(device) if x.room <= 0 or self._is_held(x.memory) else x
                self._hold(view.storage, x.memory)
                cell.contents = x.handed_on(self._memories[note.storage], written)
            case Load(buffer, view):
                self._adopt(view, self._cell(buffer).contents)
            case Store(buffer, view, True):
                self.held[buffer] = Buffer(view.dtype, view.shape, Cell(self._tensor(view)))
            case Store(buffer, view):
                self._cell(buffer).contents = self._tensor(view)
            case Transfer(origin, source, target):
                devices.numbered(gpu).copy(
                    self._address(target, gpu),
                    devices.numbered(origin),
                    self._address(source, origin),
                    source.size * source.dtype.itemsize,
                )

    def _cell(self, buffer: Held) -> Cell:
        return cast(Cell, cast(Buffer, self.held[buffer]).cell)

    def _adopt(self, view: Strided, x: Tensor) -> Resident:
        found = resident(x, devices.numbered(self._schedule.gpu_of(view.storage)))
        self._hold(view.storage, found.memory)
        return found

    def _allocate(self, storage: Storage) -> None:
        size = self._numbers.item(self._schedule.extents[storage])
        self._hold(storage, devices.numbered(self._schedule.gpu_of(storage)).allocate(size))

    def _hold(self, storage: Storage, memory: Memory) -> None:
        self._memories[storage] = memory
        if base := self._schedule.bases.get(storage):
            self._bases[base] = memory.ptr

    def _is_held(self, memory: Memory) -> bool:
        return any(one is memory for one in self._memories.values())

    def _tensor(self, x: Strided) -> Resident:
        gpu = devices.numbered(self._schedule.gpu_of(x.storage))
        return Resident(x.dtype, x.shape, gpu, self._memories[x.storage])

    def _address(self, x: Strided, gpu: int) -> int:
        storage, offset = x.storage, x.offset * x.dtype.itemsize
        if storage.base == WORKSPACE:
            return self._starts[gpu] + int(self._numbers[self._schedule.extents[storage]]) + offset
        return self._memories[storage].ptr + offset

    def _read(self, x: Strided) -> Array:
        if x.storage.data is not None:
            return x.array()
        if not x.size:
            return np.empty(x.shape, x.dtype)
        gpu, width = self._schedule.gpu_of(x.storage), x.dtype.itemsize
        reaches = [(size - 1) * stride * width for size, stride in x.runs()]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + width
        span = devices.numbered(gpu).download(self._address(x, gpu) - before, size)
        return np.ndarray(x.shape, x.dtype, span, before, [stride * width for stride in x.strides])

    def _write(self, x: Strided, array: Array) -> None:
        gpu = self._schedule.gpu_of(x.storage)
        devices.numbered(gpu).upload(self._address(x, gpu), array)
