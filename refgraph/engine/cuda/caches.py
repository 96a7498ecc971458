"""Adds new steps to the keys and values of a decoder's cache."""

from typing import cast

from refgraph.engine.cuda import kernels
from refgraph.engine.cuda.heads import rotating, split_heads
from refgraph.engine.cuda.kernels import TYPES, Kernel, Parameters, named, pieces, raw
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import INT64
from refgraph.ir.values import Tensor


def concatenated(queue: Queue, past: Strided | None, new: Strided, result: Tensor) -> Strided:
    if past is None:
        return queue.alias(result, new)
    present, old = queue.define(result), past.shape[2]
    queue.copy(past, present.sliced(2, 0, old))
    queue.copy(new, present.sliced(2, old, new.shape[2]))
    return present


def tensor_scatter(queue: Queue, op: Op) -> None:
    past, update, out = queue.view(op.tensor(0)), queue.view(op.tensor(1)), queue.define(op.result)
    queue.copy(past, out)
    given, axis, starts = Parameters(), op.attributes["axis"], queue.optional(op, 2)
    where, size = named("i", len(out.shape)), given.number(out.shape[axis])
    lines = [
        *given.each(where, update.shape),
        f"const Index start = {given.element(starts, 'i0') if starts else 0};",
        f"const Index place = (start % {size} + {size} + {where[axis]}) % {size};",
    ]
    if op.attributes["mode"] == "linear":
        room = given.number(out.shape[axis] - update.shape[axis])
        lines.append(f"spilled = start < 0 || start > {room};")
    element, where[axis] = given.element(raw(update), *where), "place"
    lines.append(f"{given.writes(raw(out))}[{given.offset_at(out, where)}] = {element};")
    queue.kernel(given.kernel("scatter", lines, update.size))


def advanced(queue: Queue, op: Op) -> tuple[Strided, ...]:
    """All of GroupQueryAttention that comes before the scores. It gives the queries, the keys and
    the values, and for each sample how many tokens are old and how many there are."""
    count, shared = op.attributes["num_heads"], op.attributes["kv_num_heads"]
    query, (total,) = queue.view(op.tensor(0)), op.listed(6)
    key, value, past_key, past_value, cos, sin, position_ids = (
        queue.optional(op, i) for i in (1, 2, 3, 4, 7, 8, 9)
    )
    if key and value:
        q, k, v = split_heads(query, count), split_heads(key, shared), split_heads(value, shared)
    else:
        packed = split_heads(query, count + 2 * shared)
        q, k, v = (
            packed.sliced(1, *part)
            for part in ((0, count), (count, shared), (count + shared, shared))
        )
    batch, _, steps, _ = q.shape
    old, tokens, positions = (dense(INT64, x) for x in ((batch,), (batch,), (batch, steps)))
    tables = (cos, sin) if op.attributes["do_rotary"] and cos and sin else None
    rows = tables[0].shape[0] if tables and not position_ids else total
    limits = total, past_key.shape[2] if past_key else 0, rows
    lengths = queue.densely(queue.view(op.tensor(5)))
    queue.kernel(_counting(lengths, limits, old, tokens, positions))

    def rotated(x: Strided) -> Strided:
        if not tables:
            return x
        out, interleaved = dense(x.dtype, x.shape), op.attributes["rotary_interleaved"]
        queue.kernel(rotating(x, tables, position_ids or positions, out, interleaved, True))
        return out

    def cached(past: Strided | None, new: Strided, position: int) -> Strided:
        if position < len(op.results):
            present = queue.define(cast(Tensor, op.results[position]))
        else:
            present = dense(new.dtype, (batch, shared, total, new.shape[3]))
        queue.kernel(_extending(past or new, new, old, tokens, present))
        return present.sliced(2, 0, total)

    return rotated(q), cached(past_key, rotated(k), 1), cached(past_value, v, 2), old, tokens


def _counting(
    lengths: Strided, limits: tuple[int, ...], old: Strided, tokens: Strided, positions: Strided
) -> Kernel:
    """`limits` are on all the tokens, the old ones and the positions. A sample that is past one
    gives up, and gets no token, so that no later kernel reads out of range."""
    given = Parameters()
    total, held, rows = map(given.number, limits)
    lines = [
        *given.each(["sample", "step"], positions.shape),
        f"const Index count = {given.reads(lengths)}[sample] + 1ll;",
        f"const Index before = count - least(count, {given.number(positions.shape[1])});",
        f"spilled = count < 1 || count > {total} || count > {rows} || before > {held};",
        f"{given.writes(old)}[sample] = spilled ? 0 : before;",
        f"{given.writes(tokens)}[sample] = spilled ? 0 : count;",
        f"{given.writes(positions)}[at] = least(before + step, {rows} - 1);",
    ]
    return given.kernel("lengths", lines, positions.size)


def _extending(
    past: Strided, new: Strided, old: Strided, tokens: Strided, present: Strided
) -> Kernel:
    """The rows of `past` that are old, then those of `new` that are tokens, and then zeros."""
    given, count, size = Parameters(), kernels.pack_size([new]), new.shape[3]
    packs = (*present.shape[:3], pieces(size, count))

    def place(pointer: str, x: Strided, row: str) -> str:
        offset = given.offset_at(x, ["sample", "head", row, "first"])
        return f"{pointer} + {offset}, {given.number(x.strides[3])}, valid"

    lines = [
        *given.each(["sample", "head", "row", "i"], packs),
        f"const Index first = i * {count}, step = row - {given.reads(old)}[sample];",
        f"const int valid = least({count}, {given.number(size)} - first);",
        f"Pack<{TYPES[new.dtype]}, {count}> pack = {{}};",
        f"if (step < 0) pack = load<{count}>({place(given.reads(past), past, 'row')});",
        f"else if (row < {given.reads(tokens)}[sample])",
        f"    pack = load<{count}>({place(given.reads(new), new, 'step')});",
        f"store({place(given.writes(present), present, 'row')}, pack);",
    ]
    return given.kernel("extend", lines, packs[0] * packs[1] * packs[2] * packs[3])
