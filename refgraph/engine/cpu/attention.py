"""Lowers the attention operators, rotary embeddings and writes into a cache.

A tensor of heads is [batch, heads, steps, size].
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from refgraph._kernels.attention import Attend
from refgraph._kernels.caches import Extend, Overwrite, Rotate
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.operands import (
    computed,
    floats,
    has_floats,
    in_rows,
    optional,
    optional_floats,
)
from refgraph.engine.planning.lowering import GaveUp
from refgraph.engine.planning.plan import Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir import dtypes
from refgraph.ir.dtypes import BOOL, FLOAT32
from refgraph.ir.values import Tensor
from refgraph.semantics.domains.onnx.layers.heads import default_scale

_PACKED = (0, 2, 1, 3)


class Scoring(NamedTuple):
    """How a query weighs the keys."""

    scale: float
    softcap: float = 0
    bias: Strided | None = None
    mask: Strided | None = None
    """Where it is not positive, `masked` is added. Like `bias`, it has the scores' shape."""
    masked: float = -math.inf
    past: int = 0
    """The position of the first query, unless there are `lengths`."""
    lengths: Strided | None = None
    """How many keys count in each sample. The last query stands at the last of those."""
    last_tokens: bool = False
    """The lengths are GroupQueryAttention's: less by one, and no query stands before key 0."""
    left: int = -1
    right: int = -1
    """How far a query sees to each side; -1 sets no bound."""
    hidden: float = -math.inf
    """The score of a key that is not seen."""
    sinks: Strided | None = None
    blind_is_zero: bool = False
    """Whether a query whose scores are all -inf gives zeros."""


def has_standard(op: Op) -> bool:
    mask, keys = op.optional(3), sizes_of(_result(op, 1))[2]
    precision = op.attributes["softmax_precision"]
    narrow = precision is None or precision.itemsize <= 4
    if mask and mask.dtype != BOOL and not has_floats(mask):
        return False
    short = mask and mask.rank and sizes_of(mask)[-1] != keys
    return has_floats(op.tensor(0), op.tensor(2)) and narrow and not short and _hides_scores(op)


def standard(lowering: LoopLowering, op: Op) -> None:
    given = op.attributes
    q = _heads(floats(lowering, op.tensor(0)), given["q_num_heads"])
    k, v = _keys_and_values(lowering, op, 4, given["kv_num_heads"])
    mask, past, scores = op.optional(3), op.optional(4), (*q.shape[:3], k.shape[2])
    is_bias = mask and mask.dtype != BOOL
    scoring = Scoring(
        default_scale(q.shape[3]) if given["scale"] is None else given["scale"],
        given["softcap"],
        bias=_spread(floats(lowering, mask) if mask and is_bias else None, scores),
        mask=_spread(None if is_bias else optional(lowering, op, 3), scores),
        past=sizes_of(past)[2] if past else 0,
        lengths=optional(lowering, op, 6),
        left=given.get("left_window_size", -1),
        right=0 if given["is_causal"] else given.get("right_window_size", -1),
        blind_is_zero=given.get("blind_is_zero", True),
    )
    _attend(lowering, op, q, k, v, scoring)


def has_multi_head(op: Op) -> bool:
    mask, keys = op.optional(4), sizes_of(_result(op, 1))[2]
    flags = not mask or (mask.rank != 1 and sizes_of(mask)[-1] == keys)
    return has_floats(op.tensor(0)) and not op.optional(3) and flags and _hides_scores(op)


def multi_head(lowering: LoopLowering, op: Op) -> None:
    given, past = op.attributes, op.optional(6)
    q = _heads(floats(lowering, op.tensor(0)), given["num_heads"])
    k, v = _keys_and_values(lowering, op, 6, given["num_heads"])
    mask, scores = optional(lowering, op, 4), (*q.shape[:3], k.shape[2])
    if mask:
        queries = mask.strides[1] if len(mask.shape) == 3 else 0
        mask = mask.with_axes(scores, (mask.strides[0], 0, queries, mask.strides[-1]))
    scoring = Scoring(
        given["scale"] or default_scale(q.shape[3]),
        bias=_spread(optional_floats(lowering, op, 5), scores),
        mask=mask,
        masked=given["mask_filter_value"],
        past=sizes_of(past)[2] if past else 0,
        right=0 if given["unidirectional"] else -1,
        hidden=dtypes.bounds(op.result.dtype)[0],
    )
    _attend(lowering, op, q, k, v, scoring)


def has_grouped(op: Op) -> bool:
    given = op.attributes
    plain = given["k_quant_type"] == "NONE" and not given["sliding_window_cache"]
    return has_floats(op.tensor(0)) and plain and not given["qk_output"] and not op.optional(16)


def grouped(lowering: LoopLowering, op: Op) -> None:
    given, (bias, sinks) = op.attributes, (optional_floats(lowering, op, i) for i in (10, 11))
    last_tokens = lowering.densely(lowering.view(op.tensor(5)))
    last_tokens = last_tokens.with_axes((last_tokens.size,), (1,))
    q, k, v = _rotated_heads(lowering, op, last_tokens)
    pasts = [x and in_rows(lowering, x) for x in (optional(lowering, op, i) for i in (3, 4))]
    rows = (pasts[0].shape[2] if pasts[0] else 0) + q.shape[2]
    shape = sizes_of(_result(op, 1)) if len(op.results) > 1 else (*k.shape[:2], rows, k.shape[3])
    caches = [
        lowering.define(_result(op, i)) if i < len(op.results) else dense(v.dtype, shape)
        for i in (1, 2)
    ]
    lengths = last_tokens, lowering.view(op.tensor(6)).transposed(())
    _extend(lowering, pasts, (k, v), caches, lengths, bias.shape[3] if bias else -1)
    if not sinks and given["smooth_softmax"] == 1:
        sinks = lowering.view(Tensor.of(dtypes.zero(FLOAT32)))
    scoring = Scoring(
        given["scale"] or default_scale(q.shape[3]),
        given["softcap"],
        bias=bias and bias.broadcast((*q.shape[:3], bias.shape[3])),
        lengths=last_tokens,
        last_tokens=True,
        left=max(given["local_window_size"] - 1, -1),
        right=0 if given["causal"] else -1,
        sinks=_spread(sinks, q.shape[1:2]),
        blind_is_zero=not bias,
    )
    _attend(lowering, op, q, caches[0], caches[1], scoring)


def _rotated_heads(lowering: LoopLowering, op: Op, last_tokens: Strided) -> Sequence[Strided]:
    """GroupQueryAttention's queries, and its new keys and values as it stores them."""
    many, few = op.attributes["num_heads"], op.attributes["kv_num_heads"]
    if op.optional(1):
        q, k, v = (
            _heads(in_rows(lowering, lowering.view(op.tensor(i))), count)
            for i, count in enumerate((many, few, few))
        )
        turning = [q, k]
    else:
        x = _heads(in_rows(lowering, lowering.view(op.tensor(0))), many + 2 * few)
        turning, v = [x.sliced(1, 0, many + few)], x.sliced(1, many + few, few)
    if op.attributes["do_rotary"]:
        tables, listed = (op.tensor(7), op.tensor(8)), optional(lowering, op, 9)
        positions = listed or last_tokens.with_axes((*last_tokens.shape, 1), (1, 0))
        way = "listed" if listed else "last tokens", op.attributes["rotary_interleaved"]
        for i, x in enumerate(turning):
            turning[i] = dense(FLOAT32, x.shape, _PACKED)
            _rotate(lowering, x, turning[i], tables, positions, *way)
    q, k = turning if len(turning) == 2 else map(turning[0].sliced, (1, 1), (0, many), (many, few))
    if k.dtype != v.dtype:
        k, wide = dense(v.dtype, k.shape), k
        lowering.convert(wide, k, inner=True)
    return q, k, v


def has_rotation(op: Op) -> bool:
    return has_floats(op.tensor(0))


def standard_rotation(lowering: LoopLowering, op: Op) -> None:
    tables, positions = (op.tensor(1), op.tensor(2)), optional(lowering, op, 3)
    _rotation(lowering, op, op.attributes["num_heads"], tables, positions, "wrapped")


def microsoft_rotation(lowering: LoopLowering, op: Op) -> None:
    tables, positions = (op.tensor(2), op.tensor(3)), lowering.view(op.tensor(1))
    heads = op.attributes["num_heads"] or sizes_of(op.result)[-1] // (2 * sizes_of(tables[0])[1])
    if len(positions.shape) == 2:
        _rotation(lowering, op, heads, tables, positions, "listed")
    else:
        _rotation(lowering, op, heads, tables, positions.transposed(()), "counted")


def scatter(lowering: LoopLowering, op: Op) -> None:
    out, update = lowering.define(op.result), lowering.densely(lowering.view(op.tensor(1)))
    lowering.copy(lowering.view(op.tensor(0)), out)
    axis, starts = op.attributes["axis"] % len(out.shape), optional(lowering, op, 2)

    def as_heads(x: Strided) -> Strided:
        heads, size = math.prod(x.shape[1:axis]), math.prod(x.shape[axis + 1 :])
        shape = (x.shape[0], heads, x.shape[axis], size)
        return x.with_axes(shape, dense(x.dtype, shape).strides)

    circular = op.attributes["mode"] == "circular"
    make = partial(Overwrite, as_heads(update), as_heads(out), starts, circular)
    lowering.launch(make, *filter(None, (update, out, starts)))


def _result(op: Op, position: int) -> Tensor:
    result = op.results[position]
    assert isinstance(result, Tensor)
    return result


def _hides_scores(op: Op) -> bool:
    return not any(op.path[-1].outputs[3:])


def _heads(x: Strided, count: int) -> Strided:
    if len(x.shape) == 4:
        return x
    (batch, steps, width), (outer, step, inner) = x.shape, x.strides
    size = width // count
    return x.with_axes((batch, count, steps, size), (outer, size * inner, step, inner))


def _spread(x: Strided | None, shape: Sizes) -> Strided | None:
    return x and x.broadcast(shape)


def _keys_and_values(lowering: LoopLowering, op: Op, past: int, count: int) -> Sequence[Strided]:
    """The past ones, which are the operands from `past` on, and then the new ones."""
    if lowering.is_read(op.results[3]):
        raise GaveUp
    new = [_heads(lowering.view(op.tensor(i)), count) for i in (1, 2)]
    pasts = [x and in_rows(lowering, x) for x in (optional(lowering, op, past + i) for i in (0, 1))]
    if not pasts[0] and not any(map(lowering.is_read, op.results[1:3])):
        return new
    caches = [lowering.define(_result(op, i)) for i in (1, 2)]
    _extend(lowering, pasts, [in_rows(lowering, x) for x in new], caches)
    return caches


def _extend(
    lowering: LoopLowering,
    pasts: Sequence[Strided | None],
    new: Sequence[Strided],
    caches: Sequence[Strided],
    lengths: tuple[Strided, Strided] | tuple[None, None] = (None, None),
    biased_keys: int = -1,
) -> None:
    make = partial(Extend, *zip(pasts, new, caches, strict=True), *lengths, biased_keys)
    lowering.launch(make, *filter(None, (*pasts, *new, *caches, *lengths)))


def _attend(
    lowering: LoopLowering, op: Op, q: Strided, k: Strided, v: Strided, scoring: Scoring
) -> None:
    joined = op.result.rank == 4 and tuple(lowering.wanted_order(op.result) or ()) == _PACKED
    with computed(lowering, op.result, _PACKED if joined else None) as result:
        views = *map(lowering.widened, (q, k, v)), _heads(result, q.shape[1])
        read = (x for x in scoring if isinstance(x, Strided))
        lowering.launch(partial(Attend, lowering.path, *views, scoring), *views, *read)


def _rotation(
    lowering: LoopLowering,
    op: Op,
    heads: int,
    tables: tuple[Tensor, Tensor],
    positions: Strided | None,
    meaning: str,
) -> None:
    x = _heads(lowering.view(op.tensor(0)), heads)
    with computed(lowering, op.result) as out:
        way = meaning, op.attributes["interleaved"]
        _rotate(lowering, x, _heads(out, heads), tables, positions, *way)


def _rotate(
    lowering: LoopLowering,
    x: Strided,
    out: Strided,
    tables: tuple[Tensor, Tensor],
    positions: Strided | None,
    meaning: str,
    interleaved: int,
) -> None:
    """Without `positions`, the tables have a row for each token."""
    tokens, angles = (x.shape[0], x.shape[2]), []
    for table in (in_rows(lowering, floats(lowering, one)) for one in tables):
        if not positions:
            table = table.with_axes(
                (*table.shape[:2], 1, table.shape[2]), (*table.strides[:2], 0, 1)
            )
        angles.append(table.broadcast(tokens + table.shape[-2:]))
    views = in_rows(lowering, lowering.widened(x)), out, *angles, _spread(positions, tokens)
    lowering.launch(partial(Rotate, *views, meaning, interleaved), *filter(None, views))
