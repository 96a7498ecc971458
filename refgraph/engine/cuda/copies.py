"""Kernels that only move elements. They take them as unsigned integers, so any dtype will do."""

from refgraph.engine.cuda import fused_loops, kernels
from refgraph.engine.cuda.codegen import ElementCode
from refgraph.engine.cuda.kernels import BLOCK, TYPES, Kernel, block, offset_of, raw
from refgraph.engine.planning.strided_views import Strided

_TILE = 32


def copy(source: Strided, target: Strided) -> Kernel:
    order = [axis for axis in target.order if target.shape[axis] > 1]
    source, target = raw(source).transposed(order), raw(target).transposed(order)
    if 1 in source.strides[:-1] and source.strides[-1] not in (0, 1):
        across = source.strides.index(1)
        if min(source.shape[across], source.shape[-1]) >= _TILE // 2:
            rest = [axis for axis in range(len(order) - 1) if axis != across]
            return _transposing(*(x.transposed([*rest, across, -1]) for x in (source, target)))
    code = ElementCode()
    code.store(code.load(source), target)
    return fused_loops.elementwise(code, target.size)


def _transposing(source: Strided, target: Strided) -> Kernel:
    """The source is dense down its columns, and the target along its rows. A block turns a tile in
    shared memory, so that both are reached in order."""
    *_, rows, columns = source.shape
    tiles = (source.size // (rows * columns), -(-rows // _TILE), -(-columns // _TILE))
    matrix, down, along = kernels.coordinates("(Index)blockIdx.x", tiles)

    def sweep(row: str, column: str, x: Strided, statement: str) -> list[str]:
        batch, plane = kernels.split(x, -2)
        offset = f"{offset_of(batch, matrix)} + {kernels.offset_at(plane, ['row', 'column'])}"
        body = [
            f"const Index row = {down} * {_TILE} + {row}, column = {along} * {_TILE} + {column};",
            f"if (row < {rows} && column < {columns}) {statement.format(offset)};",
        ]
        loop = f"for (int i = threadIdx.x / {_TILE}; i < {_TILE}; i += {BLOCK // _TILE})"
        return block(loop, body)

    lines = [
        # The spare column puts the elements of one column in different banks.
        f"__shared__ {TYPES[source.dtype]} tile[{_TILE}][{_TILE + 1}];",
        f"const int lane = threadIdx.x % {_TILE};",
        *sweep("lane", "i", source, "tile[lane][i] = in0[{}]"),
        "__syncthreads();",
        *sweep("i", "lane", target, "out0[{}] = tile[i][lane]"),
    ]
    total = tiles[0] * tiles[1] * tiles[2] * BLOCK
    return kernels.kernel("transpose", lines, [source], [target], total)


def indexed(
    starts: Strided, picked: Strided, indices: Strided, listed: Strided, scatter: bool
) -> Kernel:
    """See `Lowering.indexed`."""
    piece, axes = listed.size // starts.size, len(picked.shape)
    count = kernels.pack_size([listed], piece)
    if not all(kernels.is_aligned(x, count) for x in (starts, picked, listed.transposed(()))):
        count = 1
    lines = [
        *kernels.each(listed.size, count),
        f"const Index piece = at / {piece}, tuple = piece % {indices.size // axes};",
        f"Offset inside = {offset_of(starts, 'piece')} + (Offset)(at % {piece});",
    ]
    for axis, (size, stride) in enumerate(zip(picked.shape, picked.strides, strict=True)):
        lines += _moved_by(f"in1[tuple * {axes} + {axis}]", axis, size, size, stride)
    source, target = (listed, starts) if scatter else (starts, listed)
    read, written = ("at", "inside") if scatter else ("inside", "at")
    lines.append(f"if (!spilled) store(out0[{written}], load<{count}>(in0[{read}]));")
    kind, total = "scatter" if scatter else "gather", listed.size // count
    return kernels.kernel(kind, lines, [raw(source), indices], [raw(target)], total)


def placing(source: Strided, whole: Strided, starts: Strided, steps: list[int]) -> Kernel:
    """Writes `source` into part of `whole`, from `starts` that only the run knows."""
    strides = [stride * step for stride, step in zip(whole.strides, steps, strict=True)]
    part = whole.with_axes(source.shape, strides)
    lines = [*kernels.each(source.size), f"Offset inside = {offset_of(part, 'at')};"]
    for axis, size in enumerate(whole.shape):
        room = size - (source.shape[axis] - 1) * steps[axis]
        lines += _moved_by(f"in1[{axis}]", axis, size, room, whole.strides[axis])
    lines.append(f"if (!spilled) out0[inside] = in0[{offset_of(source, 'at')}];")
    return kernels.kernel("place", lines, [raw(source), starts], [raw(whole)], source.size)


def _moved_by(index: str, axis: int, size: int, limit: int, stride: int) -> list[str]:
    """Moves `inside` along an axis. A negative index counts from its end."""
    name = f"index{axis}"
    return [
        f"const long long {name} = {index} < 0 ? {index} + {size}ll : {index};",
        f"if ({name} < 0 || {name} >= {limit}) spilled = true;",
        f"else inside += (Offset){name} * {stride};",
    ]
