"""Rewrites operations on few bits before they are grouped. A product reads codes and 16-bit weights
as they are stored, and a composite computes in float32 until its end."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from refgraph.engine.cpu.maps import BYTES, HALVES, NIBBLES
from refgraph.engine.planning.plan import Call, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.specialisation import Fixed
from refgraph.ir.dtypes import FLOAT32, INT32, DType
from refgraph.ir.values import Tensor, Value
from refgraph.semantics import table

LONGEST_EXACT_SUM = 2**31 // 255**2
"""So many products of bytes, each less its zero point, always fit int32."""

_COMPUTING = (Kind.MAP, Kind.REDUCE, Kind.SOFTMAX, Kind.PRODUCT, Kind.WINDOW)
_DEQUANTISING = {"axis": -1, "block_size": 0}


def rewrite(ops: Sequence[Op | Call], outputs: Collection[Value]) -> list[Op | Call]:
    makers: dict[Value | None, Op] = {}
    rewritten: list[Op | Call] = []
    bypassed: set[Op | Call] = set()
    for op in ops:
        if isinstance(op, Op) and op.kind is Kind.PRODUCT:
            rewritten += _folded(op, makers, bypassed) or [op]
        else:
            rewritten.append(op)
            if isinstance(op, Op) and op.name in ("DequantizeLinear", "Cast", "Transpose"):
                makers[op.result] = op
    return _widened_steps(_without_unread(rewritten, bypassed, outputs) if bypassed else rewritten)


def _step(node: Op, name: str, operands: Iterable[Tensor | None], dtype: DType, **more: Any) -> Op:
    """One with the shape of `node`'s result."""
    kind = Kind.PRODUCT if name == "MatMulInteger" else Kind.MAP
    results = (Tensor(dtype, node.result.shape),)
    return Op(table.newest(name)[0], tuple(operands), more, results, node.path, kind, inner=True)


def _folded(op: Op, makers: dict[Value | None, Op], bypassed: set[Op | Call]) -> list[Op] | None:
    """A MatMul that reads what its right operand is made from, perhaps through a Transpose."""
    maker = makers.get(op.operands[1]) if op.name == "MatMul" else None
    swap = maker if maker and _swaps_two_axes(maker) else None
    maker = makers.get(swap.operands[0]) if swap else maker
    if maker is None or maker.name == "Transpose" or (maker.result.rank or 0) < 2:
        return None
    views: list[Op] = []

    def operand(position: int) -> Tensor | None:
        x = maker.optional(position)
        if x is None or swap is None or x.rank != 2:
            return x
        turned = (Fixed if _is_constant(x) else Tensor)(x.dtype, sizes_of(x)[::-1])
        views.append(replace(swap, operands=(x,), results=(turned,), inner=True))
        return turned

    weights, scales, zeros = map(operand, range(3))
    assert weights
    is_weight, left = maker.kind is Kind.ONCE and weights.rank == 2, makers.get(op.operands[0])
    block = _rows_in_a_block(maker, swap is not None) if scales else None
    if maker.name == "Cast" and is_weight and weights.dtype in HALVES and _is_float32(maker):
        steps = [replace(op, operands=(op.operands[0], weights))]
    elif block == 0 and left and _has_exact_sums(left, maker, sizes_of(weights)):
        codes = (left.tensor(0), weights, left.optional(2), zeros, left.tensor(1), scales)
        sums = _step(op, "MatMulInteger", codes, INT32)
        real = _step(op, "DequantizeLinear", (sums.result, codes[4]), FLOAT32, **_DEQUANTISING)
        last = _step(op, "Mul", (real.result, scales), FLOAT32)
        steps = [sums, real, replace(last, results=op.results, inner=op.inner)]
        bypassed.add(left)
    elif block is not None and is_weight and weights.dtype in BYTES | NIBBLES:
        operands = (op.operands[0], weights, scales, zeros)
        steps = [replace(op, operands=operands, attributes={"block_size": block})]
    else:
        return None
    bypassed.update(filter(None, (maker, swap)))
    return [*views, *steps]


def _is_constant(x: Tensor) -> bool:
    return isinstance(x, Fixed) or x.data is not None


def _is_float32(op: Op) -> bool:
    return op.result.dtype == FLOAT32


def _swaps_two_axes(op: Op) -> bool:
    is_matrix = op.name == "Transpose" and op.kind is Kind.VIEW and op.result.rank == 2
    return is_matrix and tuple(op.attributes["perm"] or (1, 0)) == (1, 0)


def _is_single(x: Tensor) -> bool:
    return sizes_of(x) in ((), (1,))


def _rows_in_a_block(op: Op, swapped: bool) -> int | None:
    """How many rows of a dequantised right operand share their scales: 0 for all of them, and None
    if the scales are laid out in a way that no product takes."""
    scale, rank = op.tensor(1), len(sizes_of(op.result))
    if scale.dtype not in HALVES | {FLOAT32}:
        return None
    if _is_single(scale):
        return 0
    is_along_columns = (op.attributes["axis"] % rank == rank - 1) != swapped
    if scale.rank == 1:
        return 0 if is_along_columns else None
    block: int = op.attributes["block_size"]
    return block if block % 8 == 0 and not is_along_columns else None


def _has_exact_sums(left: Op, right: Op, shape: Sizes) -> bool:
    """Whether the product of two dequantised operands can be that of their codes."""
    if left.name != "DequantizeLinear" or not _is_single(left.tensor(1)):
        return False
    plain = all(
        op.kind is not Kind.REFERENCE
        and op.tensor(0).dtype in BYTES
        and op.tensor(1).dtype == op.result.dtype == FLOAT32
        and _is_constant(op.tensor(1))
        for op in (left, right)
    )
    return plain and shape[-2] <= LONGEST_EXACT_SUM


def _without_unread(
    ops: list[Op | Call], bypassed: set[Op | Call], outputs: Iterable[Value]
) -> list[Op | Call]:
    read: set[Value | None] = set(outputs)
    kept = []
    for op in reversed(ops):
        if op not in bypassed or op.results[0] in read:
            read.update(op.operands)
            kept.append(op)
    return kept[::-1]


def _widened_steps(ops: list[Op | Call]) -> list[Op | Call]:
    """A 16-bit step of an expansion becomes a float32, unless something needs its very bits. So it
    neither overflows nor underflows where it goes through memory."""
    steps = [op for op in ops if isinstance(op, Op)]
    if not any(op.inner and getattr(op.result, "dtype", None) in HALVES for op in steps):
        return ops
    exact: set[Value | None] = set()
    for op in reversed(steps):
        passes_on = op.kind is Kind.VIEW and op.inner and exact.isdisjoint(op.results)
        if op.kind not in _COMPUTING and not passes_on:
            exact.update(op.operands)
    wide: dict[Value | None, Value] = {}
    for op in steps:
        computes = op.kind in _COMPUTING and op.inner and op.name not in ("Cast", "Clip")
        if op.operands and op.operands[0] in wide if op.kind is Kind.VIEW else computes:
            for x in op.results:
                if isinstance(x, Tensor) and x.dtype in HALVES and x not in exact:
                    wide[x] = Tensor(FLOAT32, x.shape)
        op.operands = tuple(wide.get(x, x) for x in op.operands)
        op.results = tuple(wide.get(x, x) for x in op.results)
    return ops
