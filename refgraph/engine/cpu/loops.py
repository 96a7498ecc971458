"""Lowers fused loops and copies. The other kernels have such a loop as their epilogue."""

import math
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from functools import partial

from refgraph._kernels.fused_loops import FusedLoop
from refgraph._kernels.moves import Copy, Indexed, Ramp
from refgraph._kernels.paths import InstructionPath
from refgraph.engine.cpu import codegen
from refgraph.engine.cpu.arena import Arena
from refgraph.engine.cpu.codegen import LoopCode
from refgraph.engine.planning.lowering import Lowering
from refgraph.engine.planning.plan import Group, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Storage, Strided, dense
from refgraph.interpreter.limits import Limits
from refgraph.ir.dtypes import FLOAT32
from refgraph.ir.sizes import alike, same, typical
from refgraph.ir.values import Tensor, Value

FEW = 8
"""Fewer elements than this are a poor use of a vector."""


class LoopLowering(Lowering):
    def __init__(
        self,
        shared: MutableMapping[Hashable, Storage],
        limits: Limits,
        path: InstructionPath,
        threads: int,
    ) -> None:
        super().__init__(shared, limits)
        self.path, self.threads, self.arena = path, threads, Arena()
        self._made: dict[Hashable, tuple[Sequence[Strided | None], Strided]] = {}

    def copy(self, source: Strided, target: Strided) -> None:
        if not same(target.size, 0):
            self.launch(partial(Copy, self.path, *_paired(source, target)), source, target)

    def ramp(self, start: int, step: int, target: Strided) -> None:
        self.launch(partial(Ramp, start, step, target), target)

    def indexed(
        self, starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
    ) -> None:
        make = partial(Indexed, starts, picked, indices, listed, scatter)
        self.launch(make, starts, indices, listed)

    def elementwise(self, group: Group) -> None:
        """Any rows and columns will do, so it follows an operand's layout, in long rows."""
        leader = self._leader(group)
        order = leader.order if leader else range(len(group.shape))
        self._anyhow(self.code(group, group.ops, order), group.shape, order)

    def convert(self, source: Strided, target: Strided, inner: bool = False) -> None:
        """Launches a copy between two float types. What is `inner` may not overflow."""
        code = codegen.conversion(self.path, source, target, inner)
        self._anyhow(code, target.shape, target.order)

    def widened(self, x: Strided) -> Strided:
        """Floats as float32, with their axes in the same order."""
        if x.dtype == FLOAT32:
            return x
        given = x
        for axis, stride in enumerate(x.strides):
            x = x.sliced(axis, 0, 1) if same(stride, 0) else x

        def convert() -> Strided:
            target = dense(FLOAT32, x.shape, x.order)
            self.convert(x, target)
            return target

        if x.is_constant:
            key = ("widened", x.key)
            wide = self.derived(key, x, FLOAT32, x.shape, lambda: x.array().astype(FLOAT32))
        else:
            wide = self.once("widened", [given], convert)
        return wide.broadcast(given.shape)

    def once(
        self, how: Hashable, sources: Sequence[Strided | None], make: Callable[[], Strided]
    ) -> Strided:
        """What is made from these very views in each run, however many kernels need it."""
        key = (how, *map(id, sources))
        if key not in self._made:
            self._made[key] = sources, make()
        return self._made[key][1]

    def parameter(self, op: Op, position: int) -> Strided:
        x, shape = self.view(op.tensor(position)), sizes_of(op.result)
        if x.shape in ((), (1,)):
            return x
        axis, block = op.attributes["axis"] % len(shape), op.attributes["block_size"]
        if not block or len(x.shape) < len(shape):
            ones = (1,) * (len(shape) - 1 - axis)
            return x.with_axes(x.shape + ones, x.strides + ones)
        if x.shape[axis] == 1:
            return x
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        strides = (*x.strides[: axis + 1], 0, *x.strides[axis + 1 :])
        repeated = self.copied(x.with_axes((*before, x.shape[axis], block, *after), strides))
        whole = repeated.reshaped((*before, x.shape[axis] * block, *after))
        assert whole
        return whole.sliced(axis, 0, shape[axis])

    def _anyhow(self, code: LoopCode, shape: Sizes, order: Sequence[int]) -> None:
        code = code.arranged(lambda x, _: x.transposed(order))
        widths = [(x.runs() or [(1, 1)])[-1][0] for x in code.views]
        width = min(widths, key=typical)
        width = min(widths) if any(other % width for other in widths) else width
        code = code.arranged(lambda x, _: self.matrix(x, width))
        rows = math.prod(shape) // width
        self.launch(partial(FusedLoop, self.path, code, rows, width, "any"), *code.views)

    def reducing(self, group: Group) -> None:
        """A vector lies along a row, unless the rows are short or lie side by side in memory."""
        width, leader = _width(group), self._leader(group)
        rows = math.prod(group.shape) // width
        order = _interleaved(group, leader) if leader else None
        abreast = order or (1 < width < FEW and rows >= 4 * FEW)
        code = self.in_rows(group, self.code(group, group.ops, order))
        make = partial(FusedLoop, self.path, code, rows, width, "abreast" if abreast else "rows")
        self.launch(make, *code.views)

    def _leader(self, group: Group) -> Strided | None:
        """The first operand that has an element of its own for each row and column."""
        made = {op.result for op in group.ops}
        read = (x for op in group.ops for x in op.operands if isinstance(x, Tensor))
        whole = (self.view(x) for x in read if alike(sizes_of(x), group.shape) and x not in made)
        return next((x for x in whole if not x.is_broadcast), None)

    def code(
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
        maker = group.ops[0] if first else None
        return codegen.translate(self.path, ops, size, self, stores, maker, result)

    def in_rows(self, group: Group, code: LoopCode) -> LoopCode:
        width = _width(group)

        def arrange(x: Strided, by_row: bool) -> Strided:
            if by_row or width == 1:
                return self.matrix(x, 1)
            return self.matrix(x.transposed(_columns_last(group, len(x.shape))), width)

        return code.arranged(arrange)

    def matrix(self, x: Strided, columns: int) -> Strided:
        """The same elements as [rows..., columns]; copied if no one stride steps along a row."""
        *rows, (size, stride) = [*x.runs(), (1, 1)] if same(columns, 1) else x.runs() or [(1, 1)]
        if size % columns:
            return self.matrix(self.copied(x), columns)
        rows += [] if same(size, columns) else [(size // columns, stride * columns)]
        shape, strides = zip(*rows, (columns, stride), strict=True)
        return x.with_axes(shape, strides)


def _paired(source: Strided, target: Strided) -> tuple[Strided, Strided]:
    """Both with the fewest axes, two at least. The last is dense in the target, and the one before
    it in the source, where they have such axes."""
    axes: list[tuple[int, int, int]] = []
    for axis in target.order:
        size, read, written = target.shape[axis], source.strides[axis], target.strides[axis]
        if same(size, 1):
            continue
        if axes and alike(axes[-1][1:], (size * read, size * written)):
            axes[-1] = (axes[-1][0] * size, read, written)
        else:
            axes.append((size, read, written))
    axes = [(1, 0, 0), (1, 1, 1)][: max(2 - len(axes), 0)] + axes
    axes[:-1] = sorted(axes[:-1], key=lambda axis: same(axis[1], 1))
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
