"""Where a tensor lies: in some storage, at an offset, with strides. `VIEWS` change only those."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from refgraph.engine.planning.plan import Op, Sizes, sizes_of
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.sizes import alike, same, typical, vary
from refgraph.ir.values import Tensor
from refgraph.semantics.domains.onnx.structure.slices import span


@dataclass(eq=False, slots=True, weakref_slot=True)
class Storage:
    """A run of bytes. Where it is, is settled only when all its uses are known."""

    size: int
    data: Array | None = None
    """The bytes of a constant."""
    key: Hashable = None
    """Constants with the same key have the same bytes."""
    source: Any = None
    """What a constant was made from. While that lives, another plan can find the constant."""
    base: int = 0
    """Which of the run's arrays it is in; 0 for a constant."""
    offset: int = 0


@dataclass(slots=True, eq=False)
class Strided:
    """It never changes. It is not frozen, since that makes one four times as slow to create.

    Where a size is open, its methods do what is right for every value, 1 among them.
    """

    storage: Storage
    dtype: DType
    shape: Sizes
    strides: Sizes
    """In elements, as the offset is."""
    offset: int = 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strided) or self.storage is not other.storage:
            return False
        places = [(*x.shape, *x.strides, x.offset) for x in (self, other)]
        return self.dtype == other.dtype and alike(*places)

    def __hash__(self) -> int:
        return id(self.storage)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it has the same elements in every run."""
        return self.storage.data is not None and not vary((*self.shape, *self.strides, self.offset))

    @property
    def is_broadcast(self) -> bool:
        return any(same(stride, 0) for stride in self.strides)

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order."""
        runs = self.runs()
        return not runs or (len(runs) == 1 and same(runs[0][1], 1))

    @property
    def order(self) -> Sizes:
        """The axes from the slowest to the fastest."""
        steps = [-abs(typical(stride)) for stride in self.strides]
        return tuple(sorted(range(len(steps)), key=steps.__getitem__))

    @property
    def key(self) -> Hashable:
        return self.storage.key, self.dtype, self.shape, self.strides, self.offset

    def array(self, memory: Array | None = None) -> Array:
        """The tensor, given the bytes that its storage is in."""
        width = self.dtype.itemsize
        start = self.offset * width + (0 if memory is None else self.storage.offset)
        buffer = self.storage.data if memory is None else memory
        strides = [stride * width for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, buffer, start if self.size else 0, strides)

    def runs(self) -> list[tuple[int, int]]:
        """The sizes and strides of the fewest axes that visit the same elements in order."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if same(size, 1):
                continue
            if runs and same(runs[-1][1], size * stride):
                runs[-1] = (runs[-1][0] * size, stride)
            else:
                runs.append((size, stride))
        return runs

    def with_axes(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0) -> "Strided":
        return Strided(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + shift)

    def transposed(self, order: Sequence[int]) -> "Strided":
        """An axis that is left out is taken at position 0."""
        return self.with_axes([self.shape[i] for i in order], [self.strides[i] for i in order])

    def broadcast(self, shape: Sizes) -> "Strided":
        if alike(shape, self.shape):
            return self
        axes = zip(self.shape, self.strides, shape[len(shape) - len(self.shape) :], strict=True)
        own = [step if not same(size, 1) and size == wanted else 0 for size, step, wanted in axes]
        return self.with_axes(shape, [0] * (len(shape) - len(own)) + own)

    def sliced(self, axis: int, first: int, count: int, step: int = 1) -> "Strided":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * (step if step == 1 or count > 1 else 1)
        return self.with_axes(shape, strides, first * self.strides[axis])

    def reshaped(self, shape: Sizes) -> "Strided | None":
        """None if that takes a copy: each new axis has to lie within one run."""
        runs, strides = self.runs(), []
        left, stride = 1, 1
        for size in reversed(shape):
            if runs and same(left, 1) and not same(size, 1):
                left, stride = runs.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return self.with_axes(shape, strides[::-1])


def dense(dtype: DType, shape: Sizes, order: Sequence[int] | None = None) -> Strided:
    """A view in new storage. `order` lists the axes from the slowest to the fastest."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return Strided(Storage(step * dtype.itemsize), dtype, shape, tuple(strides))


def holding(array: Array, key: Hashable, source: Any = None) -> Strided:
    """The view of a constant."""
    view, flags = dense(array.dtype, array.shape), array.flags
    plain = array if flags.c_contiguous and flags.aligned else array.copy()
    view.storage.data = plain.reshape(-1).view(np.uint8)
    view.storage.key, view.storage.source = key, source
    return view


def _reshape(op: Op, x: Strided) -> list[Strided | None]:
    return [x.reshaped(sizes_of(op.result))]


def _transpose(op: Op, x: Strided) -> list[Strided | None]:
    order = op.attributes["perm"]
    return [x.transposed(range(len(x.shape))[::-1] if order is None else order)]


def _slice(op: Op, x: Strided) -> list[Strided | None]:
    starts, ends, axes, steps = map(op.listed, range(1, 5))
    for i, axis in enumerate(axes or range(len(starts))):
        step = steps[i] if steps else 1
        first, count = span(x.shape[axis], starts[i], ends[i], step)
        assert isinstance(first, int) and isinstance(count, int)
        x = x.sliced(axis, first, count, step)
    return [x]


def _split(op: Op, x: Strided) -> list[Strided | None]:
    axis = op.attributes["axis"]
    counts = [sizes_of(part)[axis] for part in op.results if isinstance(part, Tensor)]
    return list(map(x.sliced, [axis] * len(counts), accumulate(counts, initial=0), counts))


def _pick(op: Op, x: Strided) -> list[Strided | None]:
    """A Gather of one known index."""
    axis = op.attributes["axis"]
    return _reshape(op, x.sliced(axis, op.tensor(1).array.item() % x.shape[axis], 1))


VIEWS: dict[str, Callable[[Op, Strided], list[Strided | None]]] = {
    "Expand": lambda op, x: [x.broadcast(sizes_of(op.result))],
    "Gather": _pick,
    "refgraph.Rebind": _reshape,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _reshape,
    "Transpose": _transpose,
    "Unsqueeze": _reshape,
}
"""Where each result lies, given where the first operand does. None calls for a dense operand."""


def is_view(op: Op) -> bool:
    steering = [x for x in op.operands[1:] if isinstance(x, Tensor)]
    if op.operator.qualified_name not in VIEWS:
        return False
    if op.name == "Gather":  # only a known index has been checked
        return steering[0].data is not None and steering[0].data.size == 1
    return all(x.data is not None or x.symbolic is not None for x in steering)
