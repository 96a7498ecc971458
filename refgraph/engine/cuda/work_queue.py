"""A lowering that knows on which GPU each storage lies, and each piece of work runs."""

from abc import ABC
from collections.abc import Hashable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from refgraph.engine.cuda.kernels import Kernel
from refgraph.engine.planning.lowering import Held, Lowering
from refgraph.engine.planning.plan import Group, Op
from refgraph.engine.planning.strided_views import Storage, Strided, dense
from refgraph.interpreter.limits import Limits
from refgraph.ir.sizes import same
from refgraph.ir.values import Tensor


class Queued(NamedTuple):
    gpu: int
    work: Any
    """One of the kinds that `executable.py` carries out."""
    times: int


class Transfer(NamedTuple):
    """A copy between dense views, from the GPU `origin`."""

    origin: int
    source: Strided
    target: Strided


class Queue(Lowering, ABC):
    """Work runs where its first run-time operand lies. A constant is on each GPU that reads it."""

    def __init__(
        self, shared: MutableMapping[Hashable, Storage], limits: Limits, home: int, tf32: bool
    ) -> None:
        super().__init__(shared, limits)
        self.tf32 = tf32
        self._times = 1
        self.gpus: dict[Storage | Held, int] = {}
        self.current = self.home = home

    def add(self, work: Any, *touched: Strided) -> None:
        if same(self._times, 0):
            return
        for x in touched:
            if x.storage.data is None:
                self.gpus.setdefault(x.storage, self.current)
        queued = Queued(self.current, work, self._times)
        self.launch(lambda: queued, *touched)

    def kernel(self, kernel: Kernel) -> None:
        self.add(kernel, *(x for x in kernel.words if isinstance(x, Strided)))

    @contextmanager
    def only_if(self, condition: int) -> Iterator[None]:
        """The kernels and products of the block run if this size is 1, and not if it is 0. So
        one plan can hold two ways, and serve both a prompt and a single token."""
        self._times = condition
        yield
        self._times = 1

    def optional(self, op: Op, position: int) -> Strided | None:
        x = op.optional(position)
        return self.view(x) if x else None

    def alias(self, x: Tensor, view: Strided) -> Strided:
        """Gives a result no storage of its own."""
        self._frame.locations[x] = view
        return view

    def view(self, x: Tensor) -> Strided:
        return self.moved(super().view(x), self.current)

    def moved(self, x: Strided, gpu: int) -> Strided:
        origin = self.gpus.setdefault(x.storage, gpu) if x.storage.data is None else gpu
        if origin == gpu or not x.size:
            return x
        outer, source, target = self.current, self.densely(x), dense(x.dtype, x.shape)
        self.current = gpu
        self.add(Transfer(origin, source, target), source, target)
        self.current = outer
        return target

    def _instruction(self, group: Group) -> None:
        found = (self._locate(x) for op in group.ops for x in op.operands if x is not None)
        keys = (x.storage if isinstance(x, Strided) else x for x in found)
        known = (self.gpus[x] for x in keys if isinstance(x, Storage | Held) and x in self.gpus)
        self.current = next(known, self.home)
        super()._instruction(group)
