"""Runs a lowered segment: it queues all the work, and waits once, at the end."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.gpu import Memory
from refgraph.engine.cuda.kernels import Kernel
from refgraph.engine.cuda.libraries import BLAS_WORKSPACE
from refgraph.engine.cuda.lowering import ALONE, Load, Overwrite, Store
from refgraph.engine.cuda.products import Gemm
from refgraph.engine.cuda.resident import Resident, resident
from refgraph.engine.cuda.stretches import FLAG, FLAG_BYTES, Stretch, Workspace
from refgraph.engine.cuda.work_queue import Queued, Transfer
from refgraph.engine.planning import memory as packing
from refgraph.engine.planning.fallback import run_on_host
from refgraph.engine.planning.lowering import WORKSPACE, GaveUp, Held, HostOp, Lowered
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Buffer, Cell, Tensor, Value


class _Step(NamedTuple):
    work: Stretch | Queued | HostOp
    made: list[Storage]
    """Those that are allocated by themselves, and that its kernels are the first to touch."""
    spent: list[Storage]


class Executable:
    def __init__(
        self,
        lowered: Lowered,
        gpu_of: Callable[[Storage], int],
        uploaded: Callable[[Storage, int], Memory],
        idle: list[Workspace],
        foreseen: Sequence[Kernel],
    ) -> None:
        """`idle` are the model's workspaces. It has as many as it has had runs at once."""
        self.launches, self.lowered = lowered.launches, lowered
        self.gpu_of, self._idle = gpu_of, idle
        self._works: list[Queued | HostOp] = [
            x.work if isinstance(x.work, HostOp) else x.work() for x in self.launches
        ]
        self._touched = [[x.storage for x in launch.touched] for launch in self.launches]
        self.constants = {
            (storage, work.gpu): uploaded(storage, work.gpu)
            for work, used in zip(self._works, self._touched, strict=True)
            for storage in used
            if isinstance(work, Queued) and storage.data is not None
        }
        self.reserved: dict[int, int] = {}
        """The bytes at the start of each GPU's workspace that are not for values."""
        self.sizes: dict[int, int] = {}
        """Of each GPU's workspace."""
        self._functions: dict[int, dict[str, Any]] = {}
        running = [x for used in self._touched for x in used if x.data is None]
        for gpu in {gpu_of(x) for x in running}:
            self._prepare(gpu, foreseen)
        own = dict.fromkeys(x for x in running if x.base != WORKSPACE)
        self.bases = {key: i for i, key in enumerate([None, *self.sizes, *own])}
        """The position of each base address: zero, each GPU's workspace, each other storage."""
        self._numbers: dict[int, int] = {}
        self._steps = self._cut(list(group) for _, group in self._by_stretch())

    def __call__(
        self, arguments: Sequence[Value], run: Interpreter, seconds: list[float] | None
    ) -> list[Value]:
        steps = self._steps if seconds is None else self._single_steps
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        starts = {gpu: workspace.reserve(gpu, size) for gpu, size in self.sizes.items()}
        state = _Run(self, starts, np.array(list(self._numbers), np.int64), workspace, run)
        try:
            results = state.bind(arguments)
            for step in steps:
                if seconds is None:
                    state.enqueue(step)
                else:
                    seconds.append(state.timed(step))
            state.finish()
        except BaseException:
            for gpu in starts:  # the next run may use the workspace from another stream
                devices.numbered(gpu).synchronise()
            raise
        finally:
            self._idle.append(workspace)
        return [state.held[x] if isinstance(x, Held) else x for x in results]

    def locate(self, x: Strided, gpu: int) -> tuple[int, int]:
        """The position of a view's base, and its distance from that."""
        storage, offset = x.storage, x.offset * x.dtype.itemsize
        if x.is_constant:
            return 0, self.constants[storage, gpu].ptr + offset
        if storage.base == WORKSPACE:
            return self.bases[gpu], self.reserved[gpu] + storage.offset + offset
        return self.bases[storage], offset

    def _prepare(self, gpu: int, foreseen: Sequence[Kernel]) -> None:
        uses = [
            [x for x in used if x.base == WORKSPACE and self.gpu_of(x) == gpu]
            for used in self._touched
        ]
        works = [x.work for x in self._works if isinstance(x, Queued) and x.gpu == gpu]
        multiplies = any(isinstance(work, Gemm) for work in works)
        self.reserved[gpu] = FLAG_BYTES + BLAS_WORKSPACE * multiplies
        self.sizes[gpu] = self.reserved[gpu] + packing.pack(uses)
        kernels = [work for work in works if isinstance(work, Kernel)]
        self._functions[gpu] = devices.numbered(gpu).functions([*kernels, *foreseen])

    def _is_fixed(self, position: int) -> bool:
        return all(x.data is not None or x.base == WORKSPACE for x in self._touched[position])

    def _by_stretch(self) -> Iterable[tuple[Any, Iterable[int]]]:
        def key(position: int) -> Any:
            work = self._works[position]
            if isinstance(work, Queued) and isinstance(work.work, Kernel | Gemm):
                return work.gpu, self._is_fixed(position)
            return position

        return groupby(range(len(self._works)), key)

    @cached_property
    def _single_steps(self) -> list[_Step]:
        return self._cut([position] for position in range(len(self._works)))

    def _cut(self, stretches: Iterable[list[int]]) -> list[_Step]:
        steps: list[_Step] = []
        last: dict[Storage, _Step] = {}
        for positions in stretches:
            work: Stretch | Queued | HostOp = self._works[positions[0]]
            alone = dict.fromkeys(x for i in positions for x in self._touched[i] if x.base == ALONE)
            if isinstance(work, Queued) and isinstance(work.work, Kernel | Gemm):
                works = [cast(Queued, self._works[i]).work for i in positions]
                gpu, place = work.gpu, partial(self._place, work.gpu)
                fixed = self._is_fixed(positions[0])
                work = Stretch(devices.numbered(gpu), works, self._functions[gpu], place, fixed)
            is_load = isinstance(work, Queued) and isinstance(work.work, Load)
            steps.append(_Step(work, [x for x in alone if x not in last and not is_load], []))
            last.update(dict.fromkeys(alone, steps[-1]))
        for storage, step in last.items():
            step.spent.append(storage)
        return steps

    def _place(self, gpu: int, word: Any) -> tuple[int, int]:
        base, number = (self.bases[gpu], 0) if word is FLAG else (0, word)
        if isinstance(word, Strided):
            base, number = self.locate(word, gpu)
        return base, self._numbers.setdefault(number, len(self._numbers))


class _Run:
    """One run of a segment."""

    def __init__(
        self,
        owner: Executable,
        starts: dict[int, int],
        numbers: Array,
        workspace: Workspace,
        run: Interpreter,
    ) -> None:
        """`starts` has the address of each GPU's workspace."""
        self._owner, self._starts, self._numbers = owner, starts, numbers
        self._workspace, self._interpreter = workspace, run
        self._bases = np.zeros(len(owner.bases), np.int64)
        self._memories: dict[Storage, Memory] = {}
        self.held: dict[Held, Value] = {}

    def bind(self, arguments: Sequence[Value]) -> list[Value | Held]:
        """Takes the inputs, and gives the outputs, in new memory."""
        lowered, values = self._owner.lowered, {}
        for gpu, start in self._starts.items():
            self._bases[self._owner.bases[gpu]] = start
            devices.numbered(gpu).clear(start, 4)
        for location, x in zip(lowered.inputs, arguments, strict=True):
            if isinstance(location, Held):
                self.held[location] = x
            elif isinstance(location, Strided) and not location.is_constant:
                values[location.storage] = self._adopt(location, cast(Tensor, x))
        for out in lowered.outputs:
            if isinstance(out, Strided) and out.storage not in values:
                self._allocate(out.storage)
                values[out.storage] = self._tensor(out)
        return [values[x.storage] if isinstance(x, Strided) else x for x in lowered.outputs]

    def enqueue(self, step: _Step) -> None:
        work, made, spent = step
        for storage in made:
            self._allocate(storage)
        if isinstance(work, Stretch):
            self._workspace.reserve_words(work.size)
            work.enqueue(self._bases, self._numbers, self._workspace)
        elif isinstance(work, HostOp):
            self.finish()  # or the reference could be given what a kernel did not write
            run_on_host(work, self._interpreter, self.held, self._read, self._write)
        else:
            self._carry_out(*work)
        for storage in spent:
            del self._memories[storage]

    def timed(self, step: _Step) -> float:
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
            case Load(buffer, view, to_write):
                cell, device = self._cell(buffer), devices.numbered(gpu)
                x = resident(cell.contents, device)
                if to_write:
                    is_read = any(one is x.memory for one in self._memories.values())
                    x = cell.contents = x.copied_to(device) if is_read or x.room <= 0 else x
                self._hold(view.storage, x.memory)
            case Overwrite(buffer, places, old):
                cell, notes = self._cell(buffer), map(self._tensor, (places, old))
                cell.contents = cast(Resident, cell.contents).handed_on(*notes)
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
        found = resident(x, devices.numbered(self._owner.gpu_of(view.storage)))
        self._hold(view.storage, found.memory)
        return found

    def _allocate(self, storage: Storage) -> None:
        self._hold(storage, devices.numbered(self._owner.gpu_of(storage)).allocate(storage.size))

    def _hold(self, storage: Storage, memory: Memory) -> None:
        self._memories[storage] = memory
        if base := self._owner.bases.get(storage):
            self._bases[base] = memory.ptr

    def _tensor(self, x: Strided) -> Resident:
        gpu = devices.numbered(self._owner.gpu_of(x.storage))
        return Resident(x.dtype, x.shape, gpu, self._memories[x.storage])

    def _address(self, x: Strided, gpu: int) -> int:
        base, distance = self._owner.locate(x, gpu)
        return int(self._bases[base]) + distance

    def _read(self, x: Strided) -> Array:
        if x.is_constant:
            return x.array()
        if not x.size:
            return np.empty(x.shape, x.dtype)
        gpu, width = self._owner.gpu_of(x.storage), x.dtype.itemsize
        reaches = [(size - 1) * stride * width for size, stride in x.runs()]
        before = -sum(reach for reach in reaches if reach < 0)
        size = sum(map(abs, reaches)) + width
        span = devices.numbered(gpu).download(self._address(x, gpu) - before, size)
        return np.ndarray(x.shape, x.dtype, span, before, [stride * width for stride in x.strides])

    def _write(self, x: Strided, array: Array) -> None:
        gpu = self._owner.gpu_of(x.storage)
        devices.numbered(gpu).upload(self._address(x, gpu), array)
