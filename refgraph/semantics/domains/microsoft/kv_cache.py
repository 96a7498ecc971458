"""The forms of GroupQueryAttention's cache, which is [batch, heads, rows, size].

A count of tokens has an entry for each sample, and is [batch, 1, 1, 1].
"""

from typing import Any

from refgraph.ir import dtypes
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft.block_weights import unpacked


def row_numbers(op: Ops, rows: int) -> Any:
    return op.Unsqueeze(op.Range(0, rows, 1), [1])


def _picked(op: Ops, x: Term, source: Term) -> Any:
    """For each sample and row, the row of `x` that `source` names."""
    batch, count, _, size = x.shape
    return op.GatherElements(x, op.Expand(source, [batch, count, source.shape[2], size]), axis=2)


def extended(
    op: Ops, past: Term | None, new: Term, old: Term, end: Term, rows: int, keep: bool
) -> Any:
    """`rows` rows: those of `past` before `old`, then those of `new` up to `end`."""
    before = op.Slice(new, [0], [0], [2]) if past is None else past
    before = op.Pad(before, [0, rows - before.shape[2]], None, [2])
    row = row_numbers(op, rows)
    written = op.And(op.GreaterOrEqual(row, old), row < end)
    cache = _picked(op, op.Concat(before, new, axis=2), op.Where(written, row - old + rows, row))
    return cache if keep else op.Where(row < end, cache, 0)


def evicted(op: Ops, tokens: Term, rows: int, window: int) -> Any:
    """How many of its first tokens a sliding cache of so many rows has dropped."""
    at_once = rows - window + 1
    return (op.Max(tokens - rows, 0) + (at_once - 1)) / at_once * at_once


def shifted(op: Ops, cache: Term, by: Term, rows: int) -> Any:
    """`rows` rows, of which the first is row `by`. A row that is missing repeats the nearest."""
    return _picked(op, cache, op.Clip(row_numbers(op, rows) + by, 0, cache.shape[2] - 1))


def _per_head(op: Ops, scale: Term, count: int) -> Any:
    flat = op.Reshape(scale, [-1])
    return flat if flat.shape == (1,) else op.Reshape(flat, [count, 1, -1])


def encoded(op: Ops, x: Term, scale: Term, bits: int) -> Any:
    steps = x.computed_as(dtypes.FLOAT32) / _per_head(op, scale, x.shape[1])
    codes = op.QuantizeLinear(steps, 1.0, output_dtype=dtypes.INT8)
    if bits == 8:
        return codes
    codes = op.Cast(op.Clip(codes, -8, 7) + 8, to=dtypes.UINT8)
    low, high = (op.Slice(codes, [start], [x.shape[3]], [3], [2]) for start in (0, 1))
    return low + high * 16


def decoded(op: Ops, codes: Term, scale: Term, bits: int) -> Any:
    if bits == 4:
        codes = op.Cast(unpacked(op, codes, 4, 2 * codes.shape[3]), to=dtypes.INT8) - 8
    return op.Cast(codes, to=dtypes.FLOAT32) * _per_head(op, scale, codes.shape[1])
