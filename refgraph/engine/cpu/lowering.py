"""Chooses the kernels for each group of a plan."""

import math
from collections.abc import Hashable, MutableMapping, Sequence
from functools import partial

import numpy as np

from refgraph._kernels import executor
from refgraph._kernels.fused_loops import FusedLoop
from refgraph._kernels.moves import Copy, Indexed
from refgraph._kernels.paths import InstructionPath
from refgraph._kernels.products import Attention, Pack, Product, panel_width
from refgraph._kernels.windows import Window
from refgraph.engine.cpu import codegen, windows
from refgraph.engine.cpu.codegen import LoopCode
from refgraph.engine.planning import moves
from refgraph.engine.planning.lowering import GaveUp, Lowering
from refgraph.engine.planning.memory import aligned_bytes
from refgraph.engine.planning.plan import Group, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Storage, Strided, dense, holding
from refgraph.interpreter.limits import Limits
from refgraph.ir.dtypes import FLOAT32, Array
from refgraph.ir.values import Tensor, Value

FEW = 8
"""Fewer elements than this are a poor use of a vector."""


class CpuLowering(Lowering):
    def __init__(
        self,
        shared: MutableMapping[Hashable, Storage],
        limits: Limits,
        path: InstructionPath,
        threads: int,
    ) -> None:
        super().__init__(shared, limits)
        self._path, self._threads = path, threads

    def lower(self, group: Group) -> None:
        if group.kind is Kind.MOVE:
            moves.LOWERINGS[group.ops[0].name](self, group.ops[0])
        elif group.kind is Kind.WINDOW:
            self._window(group)
        elif group.kind is not Kind.MAP:
            self._product(group)
        elif group.columns is None:
            self._elementwise(group)
        else:
            self._reducing(group)

    def copy(self, source: Strided, target: Strided) -> None:
        if target.size:
            self.launch(partial(Copy, self._path, *_paired(source, target)), source, target)

    def indexed(
        self, starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
    ) -> None:
        make = partial(Indexed, starts, picked, indices, listed, scatter)
        self.launch(make, starts, indices, listed)

    def _elementwise(self, group: Group) -> None:
        """Any rows and columns will do, so it follows an operand's layout, in long rows."""
        leader = self._leader(group)
        order = leader.order if leader else range(len(group.shape))
        code = self._code(group, group.ops, order).arranged(lambda x, _: x.transposed(order))
        width = min((x.runs() or [(1, 1)])[-1][0] for x in code.views)
        code = code.arranged(lambda x, _: self._matrix(x, width))
        rows = math.prod(group.shape) // width
        self.launch(partial(FusedLoop, self._path, code, rows, width, "any"), *code.views)

    def _reducing(self, group: Group) -> None:
        """A vector lies along a row, unless the rows are short or lie side by side in memory."""
        width, leader = _width(group), self._leader(group)
        rows = math.prod(group.shape) // width
        order = _interleaved(group, leader) if leader else None
        abreast = order or (1 < width < FEW and rows >= 4 * FEW)
        code = self._in_rows(group, self._code(group, group.ops, order))
        make = partial(FusedLoop, self._path, code, rows, width, "abreast" if abreast else "rows")
        self.launch(make, *code.views)

    def _leader(self, group: Group) -> Strided | None:
        """The first operand that has an element of its own for each row and column."""
        made = {op.result for op in group.ops}
        read = (x for op in group.ops for x in op.operands if isinstance(x, Tensor))
        whole = (self.view(x) for x in read if x.shape == group.shape and x not in made)
        return next((x for x in whole if 0 not in x.strides), None)

    def _product(self, group: Group) -> None:
        first, *rest = group.ops
        second = rest.pop() if rest and rest[-1].kind is Kind.PRODUCT else None
        a, b = (self.view(first.tensor(position)) for position in (0, 1))
        a = a if len(a.shape) > 1 else a.broadcast((1, *a.shape))
        b = b if len(b.shape) > 1 else b.with_axes((*b.shape, 1), (*b.strides, 1))
        (depth, columns), batch = b.shape[-2:], np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = a if a.strides[-1] == 1 or depth == 1 else self.copied(a)
        left = self._matrix(a.broadcast(batch + a.shape[-2:]), depth)
        right = self._packed(b)
        if group.kind is Kind.ATTENTION or math.prod(right.shape[:-4]) > 1:
            right = right.broadcast(batch + right.shape[-4:])
        code = self._in_rows(group, self._code(group, rest, None, first.result, second))
        arguments = (self._path, left, right, columns, code)
        if group.kind is Kind.PRODUCT:
            self.launch(partial(Product, *arguments, self._threads), left, right, *code.views)
            return
        more: list[Strided] = []
        if second:
            values, rank = self._packed(self.view(second.tensor(1))), len(batch) + 2
            order = self.wanted_order(second.result)  # so that joining the heads moves nothing
            out = self.define(second.result, order if order and order[-1] == rank - 1 else None)
            more = [values.broadcast(batch + values.shape[-4:]), out]
        self.launch(partial(Attention, *arguments, *more), left, right, *more, *code.views)

    def _window(self, group: Group) -> None:
        op, rank = group.ops[0], len(group.shape)
        x = self.view(op.tensor(0))
        x = x if x.strides[1] == 1 or x.shape[1] == 1 else self.copied(x, (0, *range(2, rank), 1))
        weights, bias = (self.view(one) if one else None for one in map(op.optional, (1, 2)))
        bias = bias and self.densely(bias)
        whole = self._code(group, group.ops[1:], None, op.result)
        for part in windows.parts(op, weights):
            # A tap that has no element reads a zero, which must not meet an infinity.
            packed = part.weights and self._packed(part.weights, rank - 2, op.name != "Conv")
            code = self._in_rows(group, whole.arranged(part.select))
            sizes = (part.columns, part.counts, part.steps, part.shifts)
            self.launch(
                partial(
                    Window, self._path, part.mode, x, packed, bias, *sizes, code, self._threads
                ),
                *filter(None, (x, packed, bias)),
                *code.views,
            )

    def _code(
        self,
        group: Group,
        ops: Sequence[Op],
        order: Sequence[int] | None = None,
        first: Tensor | None = None,
        consumer: Op | None = None,
    ) -> LoopCode:
        """It also defines the outputs: those of the group's shape in `order`, if there is one, and
        other full ones with their columns last."""
        size = math.prod(group.shape)
        stores: dict[Value, Strided] = {}
        for x in group.outputs:
            assert isinstance(x, Tensor)
            if not consumer or x is not consumer.result:
                full = math.prod(sizes_of(x)) == size and _width(group) > 1
                usual = _columns_last(group, x.rank) if full else None
                stores[x] = self.define(x, order if order and x.shape == group.shape else usual)
        result = consumer.tensor(0) if consumer else None
        return codegen.translate(self._path, ops, size, self.view, stores, first, result)

    def _in_rows(self, group: Group, code: LoopCode) -> LoopCode:
        width = _width(group)

        def arrange(x: Strided, by_row: bool) -> Strided:
            if by_row or width == 1:
                return self._matrix(x, 1)
            return self._matrix(x.transposed(_columns_last(group, len(x.shape))), width)

        return code.arranged(arrange)

    def _matrix(self, x: Strided, columns: int) -> Strided:
        """The same elements as [rows..., columns]; copied if no one stride steps along a row."""
        *rows, (size, stride) = x.runs() if columns > 1 else [*x.runs(), (1, 1)]
        if size % columns:
            return self._matrix(self.copied(x), columns)
        rows += [(size // columns, stride * columns)] if size > columns else []
        shape, strides = zip(*rows, (columns, stride), strict=True)
        return x.with_axes(shape, strides)

    def _packed(self, x: Strided, tap_axes: int = 0, finite: bool = False) -> Strided:
        """A right operand in panels. A constant is packed now, and once for the whole model."""
        batch = len(x.shape) - tap_axes - 2
        for axis in range(batch):
            x = x if x.strides[axis] else x.sliced(axis, 0, 1)
        *taps, depth, columns = x.shape[batch:]
        width = panel_width(self._path, columns)
        shape = (*x.shape[:batch], -(-columns // width), math.prod(taps), depth, width)
        if not x.size:
            return holding(np.empty(shape, FLOAT32), None)
        if not x.is_constant:
            target = dense(FLOAT32, shape)
            self.launch(partial(Pack, self._path, x, target, tap_axes, finite), x, target)
            return target

        def pack() -> Array:
            array = aligned_bytes(4 * math.prod(shape)).view(FLOAT32).reshape(shape)
            kernel = Pack(self._path, x, holding(array, None), tap_axes, finite)
            if not executor.execute((kernel,), 0, 1, [], b"", self._threads):
                raise GaveUp
            return array

        return self.derived(("packed", x.key, tap_axes, finite), x, FLOAT32, shape, pack)


def _paired(source: Strided, target: Strided) -> tuple[Strided, Strided]:
    """Both with the fewest axes, two at least. The last is dense in the target, and the one before
    it in the source, where they have such axes."""
    axes: list[tuple[int, int, int]] = []
    for axis in target.order:
        size, read, written = target.shape[axis], source.strides[axis], target.strides[axis]
        if size != 1 and axes and axes[-1][1:] == (size * read, size * written):
            axes[-1] = (axes[-1][0] * size, read, written)
        elif size != 1:
            axes.append((size, read, written))
    axes = [(1, 0, 0), (1, 1, 1)][: max(2 - len(axes), 0)] + axes
    axes[:-1] = sorted(axes[:-1], key=lambda axis: axis[1] == 1)
    shape, reads, writes = zip(*axes, strict=True)
    return source.with_axes(shape, reads), target.with_axes(shape, writes)


def _interleaved(group: Group, x: Strided) -> Sizes | None:
    """If neighbouring rows of `x` are neighbours in memory, an order of axes that keeps them so."""
    rank, count = len(x.shape), len(group.columns or ())
    order = _columns_last(group, rank)
    rows, columns = order[: rank - count], order[rank - count :]
    along, across = x.transposed(columns).runs(), x.transposed(rows).runs()
    if len(along) != 1 or not across or across[-1][1] != 1 or across[-1][0] < FEW:
        return None
    outer = [axis for axis in rows if abs(x.strides[axis]) > abs(along[0][1])]
    return (*outer, *columns, *(axis for axis in rows if axis not in outer))


def _width(group: Group) -> int:
    return math.prod(group.shape[axis] for axis in group.columns or ())


def _columns_last(group: Group, rank: int | None) -> Sizes:
    columns = [(rank or 0) + axis for axis in group.columns or ()]
    return (*(axis for axis in range(rank or 0) if axis not in columns), *columns)
