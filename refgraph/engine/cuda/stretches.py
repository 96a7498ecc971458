"""Consecutive kernels and products on one GPU, which are queued in one tight loop.

Each of their arguments is a word of 64 bits: one of the run's base addresses, or zero, plus one of
the run's numbers. So a few NumPy calls give all the arguments for new sizes and addresses.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.gpu import Gpu, Memory
from refgraph.engine.cuda.kernels import BLOCK
from refgraph.engine.planning.cache import Recent
from refgraph.ir.dtypes import Array

FLAG_BYTES = 256
"""A workspace starts with the flag by which a kernel gives up. cuBLAS's part comes next."""

GRAPHS_KEPT = 4
"""For each stretch."""


@dataclass
class _Replay:
    runs: int = 0
    graph: Any = None


@dataclass
class Workspace:
    """What one run at a time uses: memory on each GPU, and the graphs that have its addresses."""

    memories: dict[int, tuple[int, Memory]] = field(default_factory=dict)
    graphs: WeakKeyDictionary["Stretch", Recent[_Replay]] = field(default_factory=WeakKeyDictionary)
    words: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The arguments of the stretch that is being queued."""
    table: int = 0
    """The address of the addresses of those words, which is how the driver takes arguments."""

    def reserve(self, gpu: int, size: int) -> int:
        if gpu not in self.memories or self.memories[gpu][0] < size:
            self.graphs.clear()
            size += size // 8 if self.memories.pop(gpu, None) else 0  # it may well grow again
            self.memories[gpu] = size, devices.numbered(gpu).allocate(size)
        return self.memories[gpu][1].ptr

    def reserve_words(self, count: int) -> None:
        if count > len(self.words):
            self.words, addresses = np.empty((2, count), np.int64)
            addresses[:] = self.words.ctypes.data + 8 * np.arange(count)
            self.table = addresses.ctypes.data


class Launch(NamedTuple):
    function: int | str
    """A kernel's handle, or the name of a function of cuBLAS."""
    places: list[tuple[int, int]]
    """For each word, the positions of its base and of its number. The first word is no argument:
    it counts a kernel's blocks, and if it is 0 nothing is launched."""


class Stretch:
    def __init__(self, gpu: Gpu, launches: Sequence[Launch], is_replayed: bool) -> None:
        self._gpu, self._is_replayed = gpu, is_replayed
        self._patience = 2
        """How often the same arguments have to recur before they are captured, which costs as much
        as many runs. It doubles each time, since those of a growing cache recur only briefly."""
        places = [place for launch in launches for place in launch.places]
        self._bases, self._numbers = np.array(places).T.copy()
        self.size = len(places)
        spans = pairwise(accumulate((len(launch.places) for launch in launches), initial=0))
        self._launches = [(x.function, *span) for x, span in zip(launches, spans, strict=True)]

    def enqueue(self, bases: Array, numbers: Array, workspace: Workspace) -> None:
        words = np.add(bases[self._bases], numbers[self._numbers], workspace.words[: self.size])
        graph = self._graph(words, workspace) if self._is_replayed else None
        with self._gpu.using() as stream:
            if graph:
                graph.launch(stream)
            else:
                self._launch(words.tolist(), workspace, stream.ptr)

    def _graph(self, words: Array, workspace: Workspace) -> Any:
        """A CUDA graph has its arguments built in."""
        recent = workspace.graphs.get(self)
        if recent is None:
            recent = workspace.graphs[self] = Recent(GRAPHS_KEPT)
        replay = recent.get(words.tobytes(), _Replay)
        if replay.runs == self._patience and not replay.graph:
            listed, self._patience = words.tolist(), 2 * self._patience
            replay.graph = self._gpu.capture(lambda x: self._launch(listed, workspace, x.ptr))
        replay.runs += 1
        return replay.graph

    def _launch(self, words: list[int], workspace: Workspace, stream: int) -> None:
        gpu, table = self._gpu, workspace.table + 8
        launch, scratch = gpu.launch, workspace.memories[gpu.number][1].ptr + FLAG_BYTES
        for function, first, stop in self._launches:
            if not words[first]:
                continue
            if isinstance(function, str):
                gpu.blas.multiply(stream, scratch, function, words[first + 1 : stop])
            else:
                launch(function, words[first], 1, 1, BLOCK, 1, 1, 0, stream, table + 8 * first, 0)
