"""Runs a lowered segment: its kernels in the executor, and what has none on the reference."""

import os
import time
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, cast
from weakref import WeakValueDictionary

import numpy as np

from refgraph._kernels import executor
from refgraph._kernels.paths import PATHS, InstructionPath
from refgraph.engine.cpu import rewrites
from refgraph.engine.cpu.lowering import CpuLowering
from refgraph.engine.cpu.support import kind_of
from refgraph.engine.planning.binding import Movable, Template
from refgraph.engine.planning.fallback import run_on_host
from refgraph.engine.planning.lowering import (
    WORKSPACE,
    GaveUp,
    Held,
    HostOp,
    Launch,
    Location,
    Lowered,
)
from refgraph.engine.planning.memory import aligned_bytes
from refgraph.engine.planning.plan import Segment
from refgraph.engine.planning.runner import Mark
from refgraph.engine.planning.specialisation import Fresh
from refgraph.engine.planning.strided_views import Storage, Strided
from refgraph.errors import InputError
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import release
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.main_graph import run_main
from refgraph.ir.collection import uncollected
from refgraph.ir.dtypes import Array
from refgraph.ir.sizes import Size, Symbols, key_of
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.verify import Typing

PATH_VARIABLE = "REFGRAPH_CPU_PATH"


class CpuTarget:
    kind_of = staticmethod(kind_of)
    rewrite = staticmethod(rewrites.rewrite)
    epilogues = True

    def __init__(self, limits: Limits, threads: int | None) -> None:
        self._limits, self._path = limits, _chosen_path()
        self._threads = min(threads or _cores(), executor.THREAD_LIMIT)
        self._constants: WeakValueDictionary[Hashable, Storage] = WeakValueDictionary()
        self._workspaces: list[Array] = []

    def build(self, segment: Segment, arguments: Sequence[Value]) -> "_Executable":
        lowering = CpuLowering(self._constants, self._limits, self._path, self._threads)
        with uncollected():
            lowered = lowering.lower_segment(segment, arguments)
            return _Executable(lowered, segment.symbols, self._threads, self._workspaces)

    def run(
        self, main: Typing, feeds: Mapping[str, Any], run: Interpreter, mark: Mark
    ) -> list[Any]:
        return run_main(main, feeds, run, mark, _handed_over)


class _Sized(NamedTuple):
    """All of a lowered segment that depends on its sizes."""

    works: tuple[executor.Kernel | HostOp, ...]
    outputs: list[Location]
    workspace: int
    offsets: tuple[int, ...]
    """In the workspace, of the bases that follow those of the inputs and outputs."""


class _Executable:
    def __init__(
        self, lowered: Lowered, symbols: Symbols | None, threads: int, workspaces: list[Array]
    ) -> None:
        """`workspaces` are the model's idle ones. It has as many as it has had runs at once."""
        self.launches, self._inputs = lowered.launches, lowered.inputs
        self._threads, self._workspaces = threads, workspaces
        works = [launch.work for launch in lowered.launches]
        self._stages: list[range | int] = []
        """The positions of consecutive kernels, or that of an operation on the reference."""
        for on_host, stretch in groupby(range(len(works)), lambda i: type(works[i]) is HostOp):
            positions = list(stretch)
            self._stages += positions if on_host else [range(positions[0], positions[-1] + 1)]
        if symbols is None:
            made = tuple(work if isinstance(work, HostOp) else work() for work in works)
            self._take(_Sized(made, lowered.outputs, lowered.workspace, ()))
        else:
            calls = tuple(map(_movable, lowered.launches))
            root = _Sized(calls, lowered.outputs, lowered.workspace, _rebased(lowered))
            self._template = Template[_Sized](symbols, root)
            self._bound = self._template.first()
            self._take(self._bound.value)

    def resized(self, solution: Sequence[int]) -> "_Executable":
        other = copy(self)
        other._bound = self._template.bind(solution, self._bound)
        other._take(other._bound.value)
        return other

    def _take(self, sized: _Sized) -> None:
        self._sized = sized
        self._size = sized.workspace + executor.scratch_for(sized.works, self._threads)

    def __call__(
        self, arguments: Sequence[Value], run: Interpreter, seconds: list[float] | None
    ) -> list[Value]:
        try:
            workspace = self._workspaces.pop()
        except IndexError:
            workspace = aligned_bytes(self._size)
        if len(workspace) < self._size:
            del workspace
            workspace = aligned_bytes(self._size * 9 // 8)  # a cache grows at every step
        try:
            arrays: list[Array] = [workspace]
            held: dict[Held, Value] = {}
            results = self._bind(arguments, arrays, held)
            self._run(arrays, held, run, seconds)
            return [held[x] if isinstance(x, Held) else x for x in results]
        finally:
            self._workspaces.append(workspace)

    def _bind(
        self, arguments: Sequence[Value], arrays: list[Array], held: dict[Held, Value]
    ) -> list[Value | Held]:
        """Adds the inputs and new arrays for the outputs, and gives those."""
        given: list[Value] = []
        for location, x in zip(self._inputs, arguments, strict=True):
            if isinstance(location, Held):
                held[location] = x
            elif isinstance(location, Strided) and location.storage.base and isinstance(x, Tensor):
                flags = x.array.flags
                arrays.append(x.array if flags.c_contiguous and flags.aligned else x.array.copy())
                given.append(x)
        results: list[Value | Held] = []
        for out in self._sized.outputs:
            if not isinstance(out, Strided):
                results.append(out)
            elif out.storage.base - WORKSPACE <= len(given):
                results.append(given[out.storage.base - WORKSPACE - 1])
            else:
                arrays.append(np.empty(out.shape, out.dtype))
                results.append(Fresh(out.dtype, out.shape, arrays[-1]))
        return results

    def _run(
        self,
        arrays: list[Array],
        held: dict[Held, Value],
        run: Interpreter,
        seconds: list[float] | None,
    ) -> None:
        works, _, workspace, offsets = self._sized

        def read(x: Strided) -> Array:
            number = x.storage.base - WORKSPACE
            if number >= len(arrays):
                return x.array(arrays[0][offsets[number - len(arrays)] :])
            return x.array() if x.is_constant else x.array(arrays[number])

        def write(x: Strided, array: Array) -> None:
            read(x)[...] = array

        scratch = arrays[0][workspace : self._size]
        for stage in self._stages:
            if isinstance(stage, int):
                start = time.perf_counter()
                run_on_host(cast(HostOp, works[stage]), run, held, read, write)
                if seconds is not None:
                    seconds.append(time.perf_counter() - start)
            elif not executor.execute(
                works, stage.start, stage.stop, arrays, scratch, self._threads, seconds, offsets
            ):
                raise GaveUp


def _movable(launch: Launch) -> Any:
    if isinstance(work := launch.work, HostOp):
        return work
    return Movable(partial(work), launch.touched, executor.Places, executor.Placed)


def _rebased(lowered: Lowered) -> tuple[int, ...]:
    """Gives each open offset in the workspace a base of its own, and lists them. So a kernel need
    not be made again when only the place of its operands changes."""
    ends = (x for x in (*lowered.inputs, *lowered.outputs) if isinstance(x, Strided))
    first = max([WORKSPACE, *(x.storage.base for x in ends)]) + 1
    bases: dict[Hashable, tuple[int, int]] = {}
    for storage in (x.storage for launch in lowered.launches for x in launch.touched):
        if type(offset := storage.offset) is Size:
            storage.base, _ = bases.setdefault(key_of(offset), (first + len(bases), offset))
            storage.offset = 0
    return tuple(offset for _, offset in bases.values())


def _handed_over(outputs: list[Value]) -> list[Any]:
    """A kernel's own array needs no copy, unless it is given twice."""
    last = {x: position for position, x in enumerate(outputs) if isinstance(x, Fresh)}
    return [
        x.array if isinstance(x, Fresh) and last[x] == position else release(x)
        for position, x in enumerate(outputs)
    ]


def _chosen_path() -> InstructionPath:
    name = os.environ.get(PATH_VARIABLE) or next(iter(PATHS))
    if name not in PATHS:
        raise InputError(f"{PATH_VARIABLE} is {name!r}, and this processor has {list(PATHS)}")
    return PATHS[name]


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
