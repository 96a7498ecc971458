"""Finds attention over a cache in the plain operators that an exporter spells it with.

Fusion alone would copy each key head once for each query head that shares it, scale the copies and
pack them, all to read them once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from refgraph.engine.planning.plan import Call, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import VIEWS, Strided, dense
from refgraph.ir.sizes import alike, same
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import table

_ATTENTION, _VERSION = table.newest("Attention")
_MULTI_HEAD = table.newest("com.microsoft.MultiHeadAttention")[0]
_RESHAPES = ("Reshape", "Unsqueeze")


def rewrite(ops: Sequence[Op | Call], outputs: Iterable[Value]) -> list[Op | Call]:
    if not any(isinstance(op, Op) and op.name in ("Softmax", _MULTI_HEAD.name) for op in ops):
        return list(ops)
    reads = Counter([*outputs, *(x for op in ops for x in op.operands)])
    makers = {op.results[0]: op for op in ops if isinstance(op, Op) and op.results}
    passed: set[Op | Call] = set()
    found = []
    for op in ops:
        match = _Match(makers, reads)
        new = match.replacement(op) if isinstance(op, Op) else None
        found.append(new or op)
        if new:
            passed.update(match.passed)
            reads.subtract(op.operands)
            reads.update(new.operands)
    kept = []
    for op in reversed(found):
        if op in passed and not any(reads[x] for x in op.results):
            reads.subtract(op.operands)
        else:
            kept.append(op)
    return kept[::-1]


class _Match:
    """Walks back from one operation."""

    def __init__(self, makers: dict[Value, Op], reads: Counter[Value | None]) -> None:
        self._makers, self._reads = makers, reads
        self.passed: list[Op] = []
        self._scale = 1.0

    def replacement(self, op: Op) -> Op | None:
        if op.kind is Kind.PRODUCT and _has_heads(op):
            return self._from_product(op)
        if op.operator is not _MULTI_HEAD or op.kind is not Kind.WHOLE or op.optional(6):
            return None
        k, v = (self._heads(op.tensor(i), op.attributes["num_heads"]) for i in (1, 2))
        if not (k and v) or any(self._reads[x] for x in op.results[1:]):
            return None
        operands = (op.operands[0], k, v, *op.operands[3:])
        return replace(op, operands=operands) if sizes_of(k)[1] == sizes_of(v)[1] else None

    def _from_product(self, last: Op) -> Op | None:
        weights, guarded = self._unguarded(last.tensor(0))
        softmax = self._step(weights, "Softmax", reads=1 + guarded)
        if not softmax or softmax.attributes["axis"] not in (3, -1):
            return None
        scores, mask = softmax.tensor(0), None
        if add := self._step(scores, "Add", reads=1):
            scores, mask = add.tensor(0), add.tensor(1)
        first = self._step(self._unscaled(scores, reads=1), "MatMul", reads=1)
        if not first or not _has_heads(first) or first.result.shape != weights.shape:
            return None
        q, heads = self._unscaled(first.tensor(0)), sizes_of(weights)[1]
        k = self._heads(self._unscaled(first.tensor(1)), heads, (0, 1, 3, 2))
        v = self._heads(last.tensor(1), heads)
        if not (k and v) or sizes_of(k)[:3] != sizes_of(v)[:3] or not 1e-9 < abs(self._scale) < 1e9:
            return None
        if sizes_of(q)[:2] != sizes_of(last.result)[:2] or sizes_of(k)[0] != sizes_of(q)[0]:
            return None
        given = _ATTENTION.signature.bind({"scale": self._scale}, _VERSION, 1)
        attributes = {**given, "blind_is_zero": guarded}
        unread = (Tensor(x.dtype, x.shape) for x in (k, v, weights))
        results = (last.result, *unread)
        return Op(_ATTENTION, (q, k, v, mask), attributes, results, last.path, Kind.WHOLE)

    def _maker(self, x: Tensor, *names: str) -> Op | None:
        op = self._makers.get(x)
        if op is None or op.kind in (Kind.REFERENCE, Kind.ONCE):
            return None
        return op if any(op.operator is table.newest(name)[0] for name in names) else None

    def _step(self, x: Tensor, *names: str, reads: int | None = None) -> Op | None:
        """The maker of `x`, if it has one of these names and `x` is read so often."""
        op = self._maker(x, *names) if reads in (None, self._reads[x]) else None
        self.passed += [op] if op else []
        return op

    def _unguarded(self, x: Tensor) -> tuple[Tensor, bool]:
        """PyTorch gives zeros for a query that sees no key, by `Where(IsNaN(p), 0, p)`."""
        while (cast := self._step(x, "Cast", reads=1)) and cast.tensor(0).dtype == x.dtype:
            x = cast.tensor(0)
        where = self._step(x, "Where", reads=1)
        test = where and self._step(where.tensor(0), "IsNaN", reads=1)
        if where and test and test.tensor(0) is where.tensor(2) and _number(where.tensor(1)) == 0:
            return where.tensor(2), True
        return x, False

    def _unscaled(self, x: Tensor, reads: int | None = None) -> Tensor:
        op = self._step(x, "Mul", "Div", reads=reads)
        factor = op and _number(op.tensor(1))
        if not (op and factor) or op.tensor(0).rank != x.rank:
            return x
        self._scale *= factor if op.name == "Mul" else 1 / factor
        return op.tensor(0)

    def _heads(self, x: Tensor, count: int, order: Sizes = (0, 1, 2, 3)) -> Tensor | None:
        """The heads that `x` is a view of, with their axes in `order` or packed: a cache that has
        just grown, or heads from before they were repeated."""
        views: list[Op] = []
        while True:
            # Comparing sizes adds guards, so only what may be a cache is asked about them.
            join = self._maker(x, "Reshape")
            may_be = self._maker(x, "Concat") or (join and self._maker(join.tensor(0), "Expand"))
            if may_be and x.rank == 4 and _is_view_of_heads(x, views, count, order):
                found = x if self._maker(x, "Concat") else self._unrepeated(x)
                if found:
                    return found
            op = self._step(x, "Reshape", "Transpose")
            if not op:
                return None
            x, views = op.tensor(0), [op, *views]

    def _unrepeated(self, x: Tensor) -> Tensor | None:
        join = self._step(x, "Reshape")
        repeat = join and self._step(join.tensor(0), "Expand")
        split = repeat and self._step(repeat.tensor(0), *_RESHAPES)
        if not (repeat and split) or split.tensor(0).rank != 4:
            return None
        batch, heads, *rest = sizes_of(split.tensor(0))
        times = sizes_of(x)[1] // heads
        shapes = [
            (batch, heads, 1, *rest),
            (batch, heads, times, *rest),
            (batch, heads * times, *rest),
        ]
        if [y.shape for y in (split.result, repeat.result, x)] != shapes:
            return None
        return split.tensor(0)


def _is_view_of_heads(x: Tensor, views: list[Op], count: int, order: Sizes) -> bool:
    """Whether the views do to `x` just what a transposition does, or packing its heads."""
    whole = dense(x.dtype, sizes_of(x))
    if whole.shape[1] != count:
        return False
    if views and views[-1].result.rank == 3:
        packed = (whole.shape[0], whole.shape[2], count * whole.shape[3])
        if views[-1].name != "Reshape" or views[-1].result.shape != packed:
            return False
        views, order = views[:-1], (0, 2, 1, 3)
    view: Strided | None = whole
    for op in views:
        view = view and VIEWS[op.name](op, view)[0]
    wanted = whole.transposed(order)
    if not view or not alike(view.shape, wanted.shape):
        return False
    axes = zip(view.strides, wanted.strides, view.shape, strict=True)
    return all(same(a, b) or same(size, 1) for a, b, size in axes)


def _has_heads(product: Op) -> bool:
    return product.tensor(0).rank == product.tensor(1).rank == 4


def _number(x: Tensor) -> float | None:
    return float(x.data.item()) if x.data is not None and x.data.size == 1 else None
