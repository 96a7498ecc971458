"""Chooses the work for each group of a plan."""

import re
from collections.abc import Hashable, MutableMapping
from dataclasses import replace
from typing import NamedTuple, cast

from refgraph.engine.cuda import attention, codegen, copies, fused_loops, products, windows
from refgraph.engine.cuda.kernels import pieces
from refgraph.engine.cuda.resident import Resident
from refgraph.engine.cuda.whole import WHOLE
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning import moves
from refgraph.engine.planning.lowering import Held, Location
from refgraph.engine.planning.plan import Group, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Storage, Strided, dense
from refgraph.interpreter.limits import Limits
from refgraph.ir.dtypes import INT64
from refgraph.ir.sizes import alike, same
from refgraph.ir.values import Buffer, Tensor, Value

ALONE = -1
"""The base of a storage that is allocated by itself, because it outlives the segment."""


class Load(NamedTuple):
    """From here on, `view` is what the buffer holds now."""

    buffer: Held
    view: Strided


class Store(NamedTuple):
    """The buffer gives up its contents for `view`."""

    buffer: Held
    view: Strided
    creates: bool


class Overwrite(NamedTuple):
    """A Load, after which the next kernel changes `written` elements, and fills the `note`.
    The contents are first copied if something else in the segment still reads them."""

    buffer: Held
    view: Strided
    note: Strided
    written: int


class CudaLowering(Queue):
    def __init__(
        self,
        shared: MutableMapping[Hashable, Storage],
        limits: Limits,
        home: int,
        count: int,
        tf32: bool,
    ) -> None:
        """`home` is the GPU for what is on no other, among `count`."""
        super().__init__(shared, limits, home, tf32)
        self._count = count
        self._just_written: tuple[Held, Strided, int] | None = None
        """A buffer, its contents, and how many launches there were by then."""

    def argument(self, x: Value) -> Location:
        location = super().argument(x)
        tensor = x.cell.contents if isinstance(x, Buffer) and x.cell else x
        if isinstance(tensor, Resident) and isinstance(location, Strided | Held):
            key = location.storage if isinstance(location, Strided) else location
            self.gpus[key] = tensor.gpu.number
        return location

    def lower(self, group: Group) -> None:
        op = group.ops[0]
        if group.kind in (Kind.PRODUCT, Kind.ATTENTION):
            self._product(group)
        elif group.kind is Kind.WHOLE:
            WHOLE[op.operator].lower(self, op)
        elif group.kind is Kind.WINDOW:
            windows.lower(self, op)
        elif group.kind is Kind.MAP:
            self._fused_loop(group)
        elif op.name in moves.LOWERINGS:
            moves.LOWERINGS[op.name](self, op)
        elif op.name == "Transfer":
            gpu = numbered(op.attributes["device"], self._count, self.home)
            x = self.view(op.tensor(0))
            self.alias(op.result, x if gpu is None else self.moved(x, gpu))
        else:
            self._effect(op)

    def copy(self, source: Strided, target: Strided) -> None:
        if not same(target.size, 0):
            outer, self.current = self.current, self.gpus.get(source.storage, self.current)
            self.kernel(copies.copy(source, target))
            self.current = outer

    def indexed(
        self, starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
    ) -> None:
        self.kernel(copies.indexed(starts, picked, indices, listed, scatter))

    def ramp(self, start: int, step: int, target: Strided) -> None:
        self.kernel(copies.ramp(start, step, target))

    def _product(self, group: Group) -> None:
        first, *rest = group.ops
        if rest and rest[-1].kind is Kind.PRODUCT:
            attention.spelled_out(self, group)
            return
        products.matmul(self, first)
        if rest:
            outputs = [x for x in group.outputs if x is not first.result]
            self._fused_loop(replace(group, ops=rest, outputs=outputs))

    def _fused_loop(self, group: Group) -> None:
        if not group.outputs:
            return
        order = self._layout(group) if group.columns is None else None
        stores = [(x, self.define(cast(Tensor, x), order)) for x in group.outputs]
        code = codegen.translate(group, self.view, stores)
        if group.columns and any(op.kind in (Kind.REDUCE, Kind.SOFTMAX) for op in group.ops):
            self.kernel(fused_loops.by_rows(code, group.columns))
        else:
            self.kernel(fused_loops.elementwise(code, order))

    def _layout(self, group: Group) -> Sizes | None:
        """Any order of elements will do, so it follows that of an operand."""
        read = (self._locate(x) for op in group.ops for x in op.operands if x is not None)
        whole = (x for x in read if isinstance(x, Strided) and alike(x.shape, group.shape))
        return next((x.order for x in whole if not x.is_broadcast), None)

    def _effect(self, op: Op) -> None:
        if op.name == "BufferCreate":
            buffer = self._frame.locations[op.results[1]] = Held()
            self.gpus[buffer] = self.current
            self._store(buffer, self.view(op.tensor(1)), creates=True)
            return
        buffer = cast(Held, self._locate(cast(Value, op.operands[1])))
        if op.name == "BufferLoad":
            self._load(buffer, cast(Tensor, op.results[1]))
        elif op.name == "BufferStore":
            self._store(buffer, self.view(op.tensor(2)))
        else:
            self._store_slice(buffer, op)

    def _load(self, buffer: Held, result: Tensor) -> None:
        if (last := self._just_written) and (last[0], last[2]) == (buffer, len(self._launches)):
            self.alias(result, last[1])
            return
        view = self.define(result)
        view.storage.base = ALONE
        self.add(Load(buffer, view), view)

    def _store(self, buffer: Held, x: Strided, creates: bool = False) -> None:
        whole = x.is_dense and same(x.size * x.dtype.itemsize, x.storage.size)
        x = x if whole and x.storage.data is None and not x.storage.base else self.copied(x)
        x.storage.base = ALONE
        self.add(Store(buffer, x, creates), x)

    def _store_slice(self, buffer: Held, op: Op) -> None:
        x, starts = self.view(op.tensor(2)), self.densely(self.view(op.tensor(3)))
        whole = dense(x.dtype, sizes_of(op.tensor(1)))
        note = dense(INT64, (x.size + pieces(x.size * x.dtype.itemsize, INT64.itemsize),))
        whole.storage.base = note.storage.base = ALONE
        self.add(Overwrite(buffer, whole, note, x.size), whole, note)
        self.kernel(copies.placing(x, whole, starts, op.listed(4), note))
        self._just_written = buffer, whole, len(self._launches)


def numbered(device: str, count: int, home: int) -> int | None:
    """The GPU that a device's name stands for, if any. `home` stands in for one that is missing."""
    match = re.fullmatch(r"gpu:(\d+)", device)
    return match and (int(match[1]) if int(match[1]) < count else home)
