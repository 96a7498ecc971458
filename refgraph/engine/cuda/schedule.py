"""A lowered segment, made ready to run at any sizes: its kernels compiled, its constants uploaded,
its workspaces laid out, and its launches cut into stretches."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.gpu import Memory
from refgraph.engine.cuda.kernels import Kernel, Word
from refgraph.engine.cuda.libraries import BLAS_WORKSPACE
from refgraph.engine.cuda.lowering import ALONE, Load, Overwrite
from refgraph.engine.cuda.products import Gemm
from refgraph.engine.cuda.stretches import FLAG_BYTES, Launch, Stretch
from refgraph.engine.cuda.work_queue import Queued
from refgraph.engine.planning import memory as packing
from refgraph.engine.planning.lowering import WORKSPACE, HostOp, Lowered
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.ir.sizes import key_of

FEWEST_REPLAYED = 5
"""A CUDA graph of fewer launches saves nothing."""


class Step(NamedTuple):
    work: Stretch | int
    """Or a position in `by_host`."""
    made: list[Storage]
    """Those that are allocated by themselves, and that it is the first to write."""
    spent: list[Storage]


class Schedule:
    def __init__(
        self,
        lowered: Lowered,
        gpu_of: Callable[[Storage], int],
        uploaded: Callable[[Storage, int], Memory],
    ) -> None:
        self.lowered, self.gpu_of, self._uploaded = lowered, gpu_of, uploaded
        self._works: list[Queued | HostOp] = [
            x.work if isinstance(x.work, HostOp) else x.work() for x in lowered.launches
        ]
        self._touched = [[x.storage for x in launch.touched] for launch in lowered.launches]
        ends = [x.storage for x in lowered.outputs if isinstance(x, Strided)]
        storages = [x for used in (*self._touched, ends) for x in used if x.data is None]
        running = dict.fromkeys(gpu_of(x) for used in self._touched for x in used if x.data is None)
        own = dict.fromkeys(x for x in storages if x.base != WORKSPACE)
        self.bases = {key: i for i, key in enumerate([None, *running, *own])}
        """The position of each base address: zero, each GPU's workspace, each other storage."""
        self.numbers: list[int] = []
        """All that a run needs to know of sizes. Some may be open."""
        self._positions: dict[Hashable, int] = {}
        self.extents = {x: self._position(x.size) for x in own}
        """The position of a storage's size; or of its offset, if it is in a workspace."""
        self.workspaces: dict[int, int] = {}
        """The position of each one's size."""
        self._constants: dict[tuple[Storage, int], Memory] = {}
        self._launches: dict[int, Launch] = {}
        self._functions = list(map(self._prepare, running))  # a handle lives as long as its object
        hosted = [i for i in range(len(self._works)) if i not in self._launches]
        self._by_host = {position: i for i, position in enumerate(hosted)}
        self.by_host = [self._works[position] for position in hosted]
        """The work that is no kernel and no product."""
        self.steps = self._steps(list(self._stretches()))

    @cached_property
    def single_steps(self) -> list[Step]:
        """One for each launch, so that it can be timed."""
        return self._steps([([position], False) for position in range(len(self._works))])

    def _prepare(self, gpu: int) -> object:
        queued = {i: x for i, x in enumerate(self._works) if isinstance(x, Queued) and x.gpu == gpu}
        works = [x.work for x in queued.values()]
        reserved = FLAG_BYTES + BLAS_WORKSPACE * any(isinstance(work, Gemm) for work in works)
        uses = [
            [x for x in used if x.base == WORKSPACE and self.gpu_of(x) == gpu]
            for used in self._touched
        ]
        self.workspaces[gpu] = self._position(reserved + packing.pack(uses))
        self.extents.update({x: self._position(reserved + x.offset) for used in uses for x in used})
        functions = devices.numbered(gpu).functions([x for x in works if isinstance(x, Kernel)])
        for position, (_, work, times) in queued.items():
            if isinstance(work, Kernel):
                first, *rest = (self._place(x, gpu) for x in (times * work.blocks, *work.words))
                flag = self.bases[gpu], self._position(0)
                self._launches[position] = Launch(functions[work.name].ptr, [first, flag, *rest])
            elif isinstance(work, Gemm):
                places = [self._place(x, gpu) for x in (times, *work.words)]
                self._launches[position] = Launch(work.function, places)
        return functions

    def _position(self, number: int) -> int:
        position = self._positions.setdefault(key_of(number), len(self.numbers))
        if position == len(self.numbers):
            self.numbers.append(number)
        return position

    def _place(self, word: Word, gpu: int) -> tuple[int, int]:
        if not isinstance(word, Strided):
            return 0, self._position(word)
        storage, offset = word.storage, word.offset * word.dtype.itemsize
        if storage.data is not None:
            memory = self._constants[storage, gpu] = self._uploaded(storage, gpu)
            return 0, self._position(memory.ptr + offset)
        if storage.base == WORKSPACE:
            return self.bases[gpu], self._position(self.numbers[self.extents[storage]] + offset)
        return self.bases[storage], self._position(offset)

    def _gpu_at(self, position: int) -> int | None:
        """That of a kernel or a product."""
        work = self._works[position]
        return work.gpu if isinstance(work, Queued) and position in self._launches else None

    def _stretches(self) -> Iterator[tuple[list[int], bool]]:
        """Each with whether it is replayed. Inputs and outputs lie where they happen to, so only
        the arguments of what touches constants and the workspace alone are likely to recur."""
        replayed: set[int] = set()

        def fixed_on(position: int) -> int | None:
            fixed = all(x.data is not None or x.base == WORKSPACE for x in self._touched[position])
            return self._gpu_at(position) if fixed else None

        def key(position: int) -> Hashable:
            gpu = self._gpu_at(position)
            return position if gpu is None else (gpu, position in replayed)

        for gpu, run in groupby(range(len(self._works)), fixed_on):
            if gpu is not None and len(positions := list(run)) >= FEWEST_REPLAYED:
                replayed.update(positions)
        for _, run in groupby(range(len(self._works)), key):
            yield (positions := list(run)), positions[0] in replayed

    def _steps(self, stretches: list[tuple[list[int], bool]]) -> list[Step]:
        steps: list[Step] = []
        last: dict[Storage, Step] = {}
        for positions, is_replayed in stretches:
            first, gpu = self._works[positions[0]], self._gpu_at(positions[0])
            alone = dict.fromkeys(x for i in positions for x in self._touched[i] if x.base == ALONE)
            made = [x for x in alone if x not in last]
            if isinstance(first, Queued) and isinstance(first.work, Load | Overwrite):
                made.remove(first.work.view.storage)
            if gpu is None:
                steps.append(Step(self._by_host[positions[0]], made, []))
            else:
                launches = [self._launches[position] for position in positions]
                steps.append(Step(Stretch(devices.numbered(gpu), launches, is_replayed), made, []))
            last.update(dict.fromkeys(alone, steps[-1]))
        for storage, step in last.items():
            step.spent.append(storage)
        return steps
