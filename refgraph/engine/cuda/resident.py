"""A tensor that lies on a GPU."""

import math
from typing import Any, NamedTuple

from refgraph.engine.cuda.gpu import Gpu, Memory
from refgraph.engine.planning.plan import Sizes, sizes_of
from refgraph.interpreter.feeds import Foreign
from refgraph.interpreter.policies import rounded
from refgraph.ir.dtypes import INT64, Array, DType
from refgraph.ir.values import Tensor

_LEAST_NOTE = 1024
"""The bytes that a note of old elements counts for, since small allocations are rounded up."""


class _Note(NamedTuple):
    """A tensor is its successor, with some old elements back in their places."""

    successor: "Resident"
    memory: Memory
    """The places, as int64, and then the elements. A place of -1 has not been written."""
    written: int


class Resident(Foreign):
    """Dense. Its contents come to the host when something asks for them, so a node that breaks the
    graph fetches what it reads, and not what it hands on.

    They never change. A store into part of a buffer hands the memory on to a successor, and leaves
    a note of what it overwrites. Whoever still reads the old tensor, as a run that fails does, pays
    for putting it together again.
    """

    gpu: Gpu
    _memory: Memory
    borrowed = False
    """The memory is the caller's."""
    room: float = math.inf
    """For how many more bytes of notes a store may hand the memory on. Then a copy is smaller."""
    was_overwritten = False
    _note: _Note | None = None
    _fetched: Array | None = None

    def __init__(self, dtype: DType, shape: Sizes, gpu: Gpu, memory: Memory, **rest: Any) -> None:
        for name, value in (("dtype", dtype), ("shape", shape), ("symbolic", None)):
            object.__setattr__(self, name, value)
        vars(self).update(rest, gpu=gpu, _memory=memory)

    @property
    def data(self) -> Array | None:
        if self._fetched is None:
            vars(self)["_fetched"] = self.fetch()
        return self._fetched

    @property
    def memory(self) -> Memory:
        if self._note:
            restored = resident(Tensor.of(self.fetch()), self.gpu)
            vars(self).update(_memory=restored.memory, _note=None, borrowed=False)
        return self._memory

    @property
    def nbytes(self) -> int:
        return math.prod(sizes_of(self)) * self.dtype.itemsize

    def fetch(self, wait: bool = True) -> Array:
        """A new array. Unless `wait`, it has its contents only once the GPU has been awaited."""
        notes, newest = [], self
        while newest._note:
            notes.append(newest._note)
            newest = newest._note.successor
        found = self.gpu.download(newest._memory.ptr, self.nbytes, wait or bool(notes))
        found = found.view(self.dtype)
        for note in reversed(notes):
            size = note.written * INT64.itemsize
            both = self.gpu.download(note.memory.ptr, size + note.written * self.dtype.itemsize)
            places, old = both[:size].view(INT64), both[size:].view(self.dtype)
            found[places[places >= 0]] = old[places >= 0]
        return found.reshape(sizes_of(self))

    def copied_to(self, gpu: Gpu) -> "Resident":
        memory = gpu.allocate(self.nbytes)
        gpu.copy(memory.ptr, self.gpu, self.memory.ptr, self.nbytes)
        return Resident(self.dtype, sizes_of(self), gpu, memory)

    def handed_on(self, note: Memory, written: int) -> "Resident":
        """Its successor, of which so many elements may be changed by a kernel that notes them."""
        size = written * INT64.itemsize
        self.gpu.fill(note.ptr, 0xFF, size)  # in case that kernel never runs
        room = min(self.room, self.nbytes) - max(size + written * self.dtype.itemsize, _LEAST_NOTE)
        successor = Resident(
            self.dtype, sizes_of(self), self.gpu, self.memory, borrowed=self.borrowed, room=room
        )
        vars(self).update(_note=_Note(successor, note, written), was_overwritten=True)
        return successor


def resident(x: Tensor, gpu: Gpu) -> Resident:
    """`x` on this GPU, copied only if it is elsewhere."""
    if isinstance(x, Resident):
        return x if x.gpu is gpu else x.copied_to(gpu)
    array = rounded(x).array
    uploaded = Resident(x.dtype, array.shape, gpu, gpu.allocate(array.nbytes), _fetched=array)
    gpu.upload(uploaded.memory.ptr, array)
    return uploaded
