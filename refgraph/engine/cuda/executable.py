"""Runs a lowered segment: it queues all the work, and waits once, at the end.

A CUDA graph has its addresses built in, while a run's inputs and outputs lie where they happen to.
So those stretches are replayed that touch only constants and the workspace, and no input is copied.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.gpu import Memory
from refgraph.engine.cuda.kernels import Kernel
from refgraph.engine.cuda.libraries import BLAS_WORKSPACE, Operand
from refgraph.engine.cuda.lowering import ALONE, Load, Store
from refgraph.engine.cuda.products import Gemm
from refgraph.engine.cuda.resident import Resident, resident
from refgraph.engine.cuda.work_queue import Queued, Transfer
from refgraph.engine.planning import memory as packing
from refgraph.engine.planning.fallback import run_on_host
from refgraph.engine.planning.lowering import WORKSPACE, GaveUp, Held, HostOp, Lowered
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.interpreter.evaluate import Interpreter
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Buffer, Cell, Tensor, Value

FEWEST_REPLAYED = 3
"""A graph of fewer launches saves nothing."""

_FLAG_BYTES = 256
"""A workspace starts with the flag by which a kernel gives up, and ends with cuBLAS's part."""


@dataclass(eq=False)
class _Stretch:
    positions: range
    replayable: bool


@dataclass
class Workspace:
    """The memory of one run at a time on each GPU, and the graphs that have its addresses."""

    memories: dict[int, tuple[int, Memory]] = field(default_factory=dict)
    graphs: WeakKeyDictionary[_Stretch, Any] = field(default_factory=WeakKeyDictionary)

    def reserve(self, gpu: int, size: int) -> int:
        if gpu not in self.memories or self.memories[gpu][0] < size:
            self.graphs.clear()
            self.memories.pop(gpu, None)
            self.memories[gpu] = size, devices.numbered(gpu).allocate(size)
        return self.memories[gpu][1].ptr


class Executable:
    def __init__(
        self,
        lowered: Lowered,
        gpu_of: Callable[[Storage], int],
        uploaded: Callable[[Storage, int], Memory],
        idle: list[Workspace],
        tf32: bool,
    ) -> None:
        """`idle` are the model's workspaces. It has as many as it has had runs at once."""
        self.launches, self.lowered = lowered.launches, lowered
        self.gpu_of, self.tf32 = gpu_of, tf32
        self._idle, self._has_run = idle, False
        self.steps: list[Queued | HostOp] = [
            x.work if isinstance(x.work, HostOp) else x.work() for x in self.launches
        ]
        touched = [[x.storage for x in launch.touched] for launch in self.launches]
        self.constants = {
            (storage, step.gpu): uploaded(storage, step.gpu)
            for step, used in zip(self.steps, touched, strict=True)
            for storage in used
            if isinstance(step, Queued) and storage.data is not None
        }
        self.sizes: dict[int, int] = {}
        """Of each GPU's workspace, without cuBLAS's part."""
        self.functions: dict[int, dict[str, Any]] = {}
        self._multiplying: set[int] = set()
        for gpu in {gpu_of(x) for used in touched for x in used if x.data is None}:
            self._prepare(gpu, touched)
        last = {x: i for i, used in enumerate(touched) for x in used if x.base == ALONE}
        self.last_uses = {i: [x for x in last if last[x] == i] for i in set(last.values())}
        self._stretches = list(self._cut(touched))

    def __call__(
        self, arguments: Sequence[Value], run: Interpreter, seconds: list[float] | None
    ) -> list[Value]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        starts = {
            gpu: workspace.reserve(gpu, size + BLAS_WORKSPACE * (gpu in self._multiplying))
            for gpu, size in self.sizes.items()
        }
        state = _Run(self, starts, run)
        try:
            results = state.bind(arguments)
            for stretch in self._stretches:
                if seconds is not None:
                    seconds += map(state.timed, stretch.positions)
                elif stretch.replayable and self._has_run:
                    state.replay(stretch, workspace.graphs)
                else:
                    state.enqueue(stretch.positions)
            state.finish()
        except BaseException:
            for gpu in starts:  # the next run may use the workspace from another stream
                devices.numbered(gpu).synchronise()
            raise
        finally:
            self._idle.append(workspace)
        self._has_run = True
        return [state.held[x] if isinstance(x, Held) else x for x in results]

    def _prepare(self, gpu: int, touched: list[list[Storage]]) -> None:
        uses = [
            [x for x in used if x.base == WORKSPACE and self.gpu_of(x) == gpu] for used in touched
        ]
        self.sizes[gpu] = _FLAG_BYTES * (1 + -(-packing.pack(uses) // _FLAG_BYTES))
        works = [step.work for step in self.steps if isinstance(step, Queued) and step.gpu == gpu]
        kernels = [work for work in works if isinstance(work, Kernel)]
        self.functions[gpu] = devices.numbered(gpu).functions(kernels)
        if any(isinstance(work, Gemm) for work in works):
            self._multiplying.add(gpu)

    def _cut(self, touched: list[list[Storage]]) -> Iterator[_Stretch]:
        def replayed_on(position: int) -> int | None:
            step = self.steps[position]
            fixed = all(x.data is not None or x.base == WORKSPACE for x in touched[position])
            if fixed and isinstance(step, Queued) and isinstance(step.work, Kernel | Gemm):
                return step.gpu
            return None

        for gpu, run in groupby(range(len(self.steps)), replayed_on):
            positions = list(run)
            replayable = gpu is not None and len(positions) >= FEWEST_REPLAYED
            yield _Stretch(range(positions[0], positions[-1] + 1), replayable)


class _Run:
    """One run of a segment."""

    def __init__(self, owner: Executable, starts: dict[int, int], run: Interpreter) -> None:
        """`starts` has the address of each GPU's workspace."""
        self._owner, self._starts, self._interpreter = owner, starts, run
        self._memories: dict[Storage, Memory] = {}
        self.held: dict[Held, Value] = {}

    def bind(self, arguments: Sequence[Value]) -> list[Value | Held]:
        """Takes the inputs, and gives the outputs, in new memory."""
        lowered, values = self._owner.lowered, {}
        for gpu, start in self._starts.items():
            devices.numbered(gpu).clear(start, 4)
        for location, x in zip(lowered.inputs, arguments, strict=True):
            if isinstance(location, Held):
                self.held[location] = x
            elif isinstance(location, Strided) and not location.is_constant:
                values[location] = self._adopt(location, cast(Tensor, x))
        for out in lowered.outputs:
            if isinstance(out, Strided) and out not in values:
                values[out] = self._tensor(out)
        return [values[x] if isinstance(x, Strided) else x for x in lowered.outputs]

    def enqueue(self, positions: range, stream: Any = None) -> None:
        for position in positions:
            step = self._owner.steps[position]
            if isinstance(step, HostOp):
                self.finish()  # or the reference could be given what a kernel did not write
                run_on_host(step, self._interpreter, self.held, self._read, self._write)
            else:
                with devices.numbered(step.gpu).using() as current:
                    self._carry_out(step.gpu, step.work, stream or current)
            for storage in self._owner.last_uses.get(position, ()):
                del self._memories[storage]

    def replay(self, stretch: _Stretch, graphs: WeakKeyDictionary[_Stretch, Any]) -> None:
        gpu = devices.numbered(cast(Queued, self._owner.steps[stretch.positions[0]]).gpu)
        if stretch not in graphs:
            graphs[stretch] = gpu.capture(partial(self.enqueue, stretch.positions))
        if graphs[stretch] is None:
            self.enqueue(stretch.positions)
        else:
            with gpu.using() as stream:
                graphs[stretch].launch(stream)

    def timed(self, position: int) -> float:
        start = time.perf_counter()
        self.enqueue(range(position, position + 1))
        self.finish()
        return time.perf_counter() - start

    def finish(self) -> None:
        """Waits for the GPUs, and reads their flags."""
        if any(devices.numbered(gpu).download(at, 4).any() for gpu, at in self._starts.items()):
            raise GaveUp

    def _carry_out(self, gpu: int, work: Any, stream: Any) -> None:
        match work:
            case Kernel(name, _, blocks, threads, views):
                addresses = (self._starts[gpu], *(self._address(x, gpu) for x in views))
                function = self._owner.functions[gpu][name]
                function((blocks,), (threads,), tuple(map(np.uint64, addresses)), 0, stream)
            case Gemm():
                self._multiply(gpu, work, stream)
            case Transfer(origin, source, target):
                devices.numbered(gpu).copy(
                    self._address(target, gpu),
                    devices.numbered(origin),
                    self._address(source, origin),
                    source.size * source.dtype.itemsize,
                )
            case Load(buffer, view):
                self._adopt(view, self._cell(buffer).contents)
            case Store(buffer, view, True):
                self.held[buffer] = Buffer(view.dtype, view.shape, Cell(self._tensor(view)))
            case Store(buffer, view):
                self._cell(buffer).contents = self._tensor(view)

    def _multiply(self, gpu: int, gemm: Gemm, stream: Any) -> None:
        table = gemm.table
        a, b, out = (
            Operand(
                self._address(table.sliced(0, i, 1) if table else x.view, gpu),
                *(x.view.dtype, x.transposed, x.leading, None if table else x.step),
            )
            for i, x in enumerate((gemm.a, gemm.b, gemm.out))
        )
        (rows, depth), columns = gemm.a.view.shape[-2:], gemm.b.view.shape[-1]
        workspace = self._starts[gpu] + self._owner.sizes[gpu]
        devices.numbered(gpu).blas.multiply(
            stream.ptr, workspace, (a, b, out), (gemm.batch, rows, depth, columns), self._owner.tf32
        )

    def _cell(self, buffer: Held) -> Cell:
        return cast(Cell, cast(Buffer, self.held[buffer]).cell)

    def _adopt(self, view: Strided, x: Tensor) -> Resident:
        found = resident(x, devices.numbered(self._owner.gpu_of(view.storage)))
        self._memories[view.storage] = found.memory
        return found

    def _tensor(self, x: Strided) -> Resident:
        gpu = devices.numbered(self._owner.gpu_of(x.storage))
        return Resident(x.dtype, x.shape, gpu, self._memory(x.storage))

    def _memory(self, storage: Storage) -> Memory:
        if storage not in self._memories:
            gpu = devices.numbered(self._owner.gpu_of(storage))
            self._memories[storage] = gpu.allocate(storage.size)
        return self._memories[storage]

    def _address(self, x: Strided, gpu: int) -> int:
        if x.is_constant:
            start = self._owner.constants[x.storage, gpu].ptr
        elif x.storage.base == WORKSPACE:
            start = self._starts[gpu] + _FLAG_BYTES + x.storage.offset
        else:
            start = self._memory(x.storage).ptr
        return start + x.offset * x.dtype.itemsize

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
