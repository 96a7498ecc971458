"""Tensors of heads, which are [batch, heads, steps, size], and their rotary embedding."""

from refgraph.engine.cuda.kernels import TYPES, Kernel, Parameters, block, lane, stored
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided


def split_heads(x: Strided, count: int) -> Strided:
    """`x` may be packed, as [batch, steps, heads · size]."""
    if len(x.shape) == 4:
        return x
    (batch, steps, width), (sample, step, element) = x.shape, x.strides
    size = width // count
    return x.with_axes((batch, count, steps, size), (sample, size * element, step, element))


def rotary_embedding(queue: Queue, op: Op) -> None:
    x, cos, sin = (queue.view(op.tensor(i)) for i in range(3))
    x, out = (split_heads(one, op.attributes["num_heads"]) for one in (x, queue.define(op.result)))
    positions, interleaved = queue.optional(op, 3), op.attributes["interleaved"]
    queue.kernel(rotating(x, (cos, sin), positions, out, interleaved, op.inner))


def rotating(
    x: Strided,
    tables: tuple[Strided, Strided],
    positions: Strided | None,
    out: Strided,
    interleaved: bool,
    inner: bool,
) -> Kernel:
    """It gives up at a negative position, which only some of the operators allow."""
    given, (batch, _, steps, _), type = Parameters(), x.shape, TYPES[lane(x.dtype)]
    where, pairs = ["sample", "head", "step", "i"], given.number(tables[0].shape[-1])
    lines = [*given.each(where, x.shape), f"{type} y = {given.element(x, *where)};"]
    if positions:
        position = given.element(positions.broadcast((batch, steps)), "sample", "step")
        lines += [
            f"const Index row = {position};",
            f"spilled = row < 0 || row >= {given.number(tables[0].shape[0])};",
        ]
        cos, sin = (given.element(table, "row", "pair") for table in tables)
    else:
        spread = (table.broadcast((batch, steps, table.shape[2])) for table in tables)
        cos, sin = (given.element(table, "sample", "step", "pair") for table in spread)
    second, apart = ("i % 2", "1") if interleaved else (f"i >= {pairs}", pairs)
    turn = [
        f"const bool second = {second};",
        f"const Index pair = {'i / 2' if interleaved else f'i - second * {pairs}'};",
        f"const Index partner = second ? i - {apart} : i + {apart};",
        f"const {type} own = y, other = {given.element(x, *where[:3], 'partner')};",
        f"const {type} c = {cos}, s = {sin};",
        "y = checked(spilled, own * c + (second ? other : -other) * s, own, other, c, s);",
    ]
    lines += [
        *block(f"if (!spilled && i < 2 * {pairs})", turn),
        f"{given.writes(out)}[{given.offset_at(out, where)}] = {stored('y', out.dtype, inner)};",
    ]
    return given.kernel("rotate", lines, x.size)
