"""Kernels that only move elements. They take them as unsigned integers, so any dtype will do."""

from refgraph.engine.cuda import fused_loops, kernels
from refgraph.engine.cuda.codegen import ElementCode
from refgraph.engine.cuda.kernels import BLOCK, TYPES, Kernel, Parameters, block, pieces, raw
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir.sizes import same, typical

_TILE = 32


def copy(source: Strided, target: Strided) -> Kernel:
    order = [axis for axis in target.order if not same(target.shape[axis], 1)]
    source, target = raw(source).transposed(order), raw(target).transposed(order)
    steps = list(map(typical, source.strides))
    if 1 in steps[:-1] and steps[-1] not in (0, 1):
        across = steps.index(1)
        if min(typical(source.shape[axis]) for axis in (across, -1)) >= _TILE // 2:
            rest = [axis for axis in range(len(order) - 1) if axis != across]
            return _transposing(*(x.transposed([*rest, across, -1]) for x in (source, target)))
    code = ElementCode()
    code.store(code.load(source), target)
    return fused_loops.elementwise(code)


def ramp(start: int, step: int, target: Strided) -> Kernel:
    given = Parameters()
    element = f"{given.writes(target)}[{given.offset_at(target, ['at'])}]"
    number = f"(Wide){given.number(start)} + (Wide)at * {given.number(step)}"
    lines = [*given.each(["i"], [target.size]), f"{element} = {number};"]
    return given.kernel("ramp", lines, target.size)


def _transposing(source: Strided, target: Strided) -> Kernel:
    """The source is dense down its columns, and the target along its rows. A block turns a tile in
    shared memory, so that both are reached in order."""
    given = Parameters()
    rows, columns = map(given.number, source.shape[-2:])
    tiles = (kernels.split(source, -2)[0].size, *(pieces(n, _TILE) for n in source.shape[-2:]))

    def sweep(row: str, column: str, x: Strided, statement: str) -> list[str]:
        batch, plane = kernels.split(x, -2)
        offset = f"{given.offset_of(batch, 'matrix')} + {given.offset_at(plane, ['row', 'column'])}"
        body = [
            f"const Index row = down * {_TILE} + {row}, column = along * {_TILE} + {column};",
            f"if (row < {rows} && column < {columns}) {statement.format(offset)};",
        ]
        loop = f"for (int i = threadIdx.x / {_TILE}; i < {_TILE}; i += {BLOCK // _TILE})"
        return block(loop, body)

    lines = [
        # The spare column puts the elements of one column in different banks.
        f"__shared__ {TYPES[source.dtype]} tile[{_TILE}][{_TILE + 1}];",
        f"const int lane = threadIdx.x % {_TILE};",
        *given.unravel("blockIdx.x", ["matrix", "down", "along"], tiles),
        *sweep("lane", "i", source, f"tile[lane][i] = {given.reads(source)}[{{}}]"),
        "__syncthreads();",
        *sweep("i", "lane", target, f"{given.writes(target)}[{{}}] = tile[i][lane]"),
    ]
    return given.kernel("transpose", lines, tiles[0] * tiles[1] * tiles[2] * BLOCK)


def indexed(
    starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
) -> Kernel:
    """See `Lowering.indexed`."""
    given, count = Parameters(), kernels.pack_size([listed])
    length, axes = listed.size // starts.size, len(picked.shape)
    packs, size, tuples = pieces(length, count), given.number(length), given.reads(indices)
    lines = [
        *given.each(["piece", "pack"], [starts.size, packs]),
        *given.unravel("piece", ["turn", "tuple"], [0, indices.size // axes]),
        f"const int valid = least({count}, {size} - pack * {count});",
        f"const Index in_list = piece * {size} + pack * {count};",
        f"Index inside = {given.offset_of(starts, 'piece')} + pack * {count};",
    ]
    for axis, (limit, stride) in enumerate(zip(picked.shape, picked.strides, strict=True)):
        lines += _moved_by(given, f"{tuples}[tuple * {axes} + {axis}]", limit, limit, stride)
    source, target = (listed, starts) if scatter else (starts, listed)
    read, written = ("in_list", "inside") if scatter else ("inside", "in_list")
    pack = f"load<{count}>({given.reads(raw(source))} + {read}, 1, valid)"
    lines.append(f"if (!spilled) store({given.writes(raw(target))} + {written}, 1, valid, {pack});")
    return given.kernel("scatter" if scatter else "gather", lines, starts.size * packs)


def placing(
    source: Strided, whole: Strided, starts: Strided, steps: list[int], note: Strided
) -> Kernel:
    """Writes `source` into part of `whole`. The int64 `note` gets the place of each element, and
    after those come the elements that were there."""
    given, source, whole = Parameters(), raw(source), raw(whole)
    strides = [stride * step for stride, step in zip(whole.strides, steps, strict=True)]
    first, part = given.reads(starts), whole.with_axes(source.shape, strides)
    lines = [*given.each(["i"], [part.size]), f"Index inside = {given.offset_of(part, 'at')};"]
    for axis, size in enumerate(whole.shape):
        room = size - (part.shape[axis] - 1) * steps[axis]
        lines += _moved_by(given, f"{first}[{axis}]", size, room, whole.strides[axis])
    places, element = given.writes(note), f"{given.writes(whole)}[inside]"
    write = [
        f"{places}[at] = inside;",
        f"(({TYPES[whole.dtype]}*)({places} + {given.number(part.size)}))[at] = {element};",
        f"{element} = {given.reads(source)}[{given.offset_of(source, 'at')}];",
    ]
    return given.kernel("place", [*lines, *block("if (!spilled)", write)], part.size)


def _moved_by(given: Parameters, index: str, size: int, limit: int, stride: int) -> list[str]:
    """Moves `inside` along an axis. A negative index counts from its end."""
    lines = [
        f"const Index index = {index} < 0 ? {index} + {given.number(size)} : {index};",
        f"if (index < 0 || index >= {given.number(limit)}) spilled = true;",
        f"else inside += index * {given.number(stride)};",
    ]
    return block("", lines)
