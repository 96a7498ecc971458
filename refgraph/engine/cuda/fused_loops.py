"""Kernels that run generated code: for each element, or for each row with its reductions.

Neighbouring threads take neighbouring packs of elements. A row kernel passes over its row once for
each reduction and once more to store, and computes again what an earlier pass had. A row is in
cache by then, so memory is read once, and no row is too long.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refgraph.engine.cuda import kernels
from refgraph.engine.cuda.codegen import ElementCode, Line
from refgraph.engine.cuda.kernels import TYPES, Kernel, block, lane, offset_of, stored
from refgraph.engine.planning.strided_views import Strided

WARP = 32
_ROW_BLOCK, _MOST_THREADS = 128, 1024
_PACKS_EACH = 4
"""A row gets more than a warp when each thread would have more packs than this."""

_LONG = 4096
"""From this size on, packs are worth it even if some elements are left over."""

_MANY_ROWS = 4096
"""From so many on, a thread for each row keeps the GPU busy."""


class _Access(NamedTuple):
    """A view as [rows, columns], each of which may have several axes."""

    pointer: str
    rows: Strided
    columns: Strided


def elementwise(code: ElementCode, size: int, order: Sequence[int] | None = None) -> Kernel:
    """Threads take the elements with the axes in `order`."""
    reads, writes, accesses = _accesses(
        code, lambda _, x: kernels.split(x.transposed(order) if order else x, 0)
    )
    flat = size >= _LONG and all(len(x.columns.runs()) == 1 for x in accesses.values())
    count = kernels.pack_size([*reads, *writes], 0 if flat else size)
    lines = _pass(code.lines, accesses, count, [])
    if size % count:  # the last thread takes what is left one by one
        rest = block(f"for (; at < {size}; at++)", _pass(code.lines, accesses, 1, []))
        lines = [*block(f"if (at + {count} <= {size})", lines), *block("else", rest)]
    return kernels.kernel(
        "map", kernels.each(size, count) + lines, reads, writes, -(-size // count)
    )


def by_rows(code: ElementCode, rows: int, width: int, columns: tuple[int, ...]) -> Kernel:
    """`columns` are axes, counted from the end, that have `width` elements together."""

    def divide(line: Line, x: Strided) -> tuple[Strided, Strided]:
        if line.by_row:
            return kernels.split(x, len(x.shape))
        return kernels.split(
            x.transposed(kernels.columns_last(columns, len(x.shape))), -len(columns)
        )

    reads, writes, accesses = _accesses(code, divide)
    full = [x for x in accesses.values() if x.columns.size > 1]
    count = kernels.pack_size([x.columns for x in full] or writes, width)
    team = _team(width // count)
    if rows >= _MANY_ROWS and any(_step(x.rows) == 1 and _step(x.columns) > 1 for x in full):
        count = team = 1  # then neighbouring rows are what lies together
    threads = team if team > WARP else _ROW_BLOCK
    turns = -(-width // (team * count))

    def sweep(wanted: Sequence[Line], last: list[str]) -> list[str]:
        stores = [line for line in wanted if line.role == "store"]
        body = _pass([*code.needed_by(wanted), *stores], accesses, count, last)
        turn = [
            f"const Index at = (turn * {team} + threadIdx.x % {team}) * {count};",
            *block(f"if (at < {width})", body),
        ]
        unroll = f"#pragma unroll {min(turns, _PACKS_EACH)}"
        return [unroll, *block(f"for (Index turn = 0; turn < {turns}; turn++)", turn)]

    # All threads have to reach each `across`, so those past the end do the last row again.
    lines = [
        f"const Index given = (Index)blockIdx.x * {threads // team} + threadIdx.x / {team};",
        f"const Index row = given < {rows} ? given : {rows - 1};",
    ]
    for line in code.lines:
        if line.role == "reduce":
            name, type = line.name, TYPES[lane(line.dtype)]
            lines += [
                f"const auto join_{name} = [&]({type} a, {type} b) -> {type} {{",
                f"    return {line.combine};",
                "};",
                f"{type} {name} = {line.start};",
                *sweep([line], [f"{name} = join_{name}({name}, {line.text});"]),
                f"{name} = across<{team}>({name}, join_{name});",
            ]
        elif line.by_row:
            lines.append(_statement(line, _element(accesses, line, "0") if line.view else ""))
    if stores := [line for line in code.lines if line.role == "store" and not line.by_row]:
        lines += sweep(stores, [])
    return kernels.kernel("rows", lines, reads, writes, rows * team, threads)


def _team(packs: int) -> int:
    """How many threads share a row: a power of two."""
    wanted = max(min(packs, WARP), -(-packs // _PACKS_EACH))
    return min(1 << (wanted - 1).bit_length(), _MOST_THREADS)


def _accesses(
    code: ElementCode, divide: Callable[[Line, Strided], tuple[Strided, Strided]]
) -> tuple[list[Strided], list[Strided], dict[str, _Access]]:
    reads: list[Strided] = []
    writes: list[Strided] = []
    accesses = {}
    for line in code.lines:
        if line.view:
            listed, prefix = (reads, "in") if line.role == "load" else (writes, "out")
            accesses[line.name] = _Access(f"{prefix}{len(listed)}", *divide(line, line.view))
            listed.append(line.view)
    return reads, writes, accesses


def _pass(
    lines: Sequence[Line], accesses: dict[str, _Access], count: int, last: list[str]
) -> list[str]:
    """The lines, and then `last`, for the `count` columns from `at` on."""
    before, inside, after = [], [], []
    for line in lines:
        element = f"pack_{line.name}.at[j]"
        if line.view and _is_packed(accesses[line.name], count):
            pack, first = f"pack_{line.name}", _element(accesses, line, "at")
            if line.role == "load":
                before.append(f"const auto {pack} = load<{count}>({first});")
            else:
                before.append(f"Pack<{TYPES[line.dtype]}, {count}> {pack};")
                after.append(f"store({first}, {pack});")
        elif line.view:
            columns = accesses[line.name].columns
            same = not _step(columns) and _is_whole(columns, count)
            element = _element(accesses, line, "at" if same else "(at + j)")
        inside.append(_statement(line, element))
    loop = block(f"for (Index j = 0; j < {count}; j++)", inside + last)
    return [*before, "#pragma unroll", *loop, *after]


def _statement(line: Line, element: str) -> str:
    if line.role == "store":
        return f"{element} = {stored(line.text, line.dtype, line.inner)};"
    text = f"widened({element})" if line.role == "load" else line.text
    return f"const {TYPES[lane(line.dtype)]} {line.name} = {text};"


def _element(accesses: dict[str, _Access], line: Line, column: str) -> str:
    pointer, rows, columns = accesses[line.name]
    offsets = [offset_of(x, at) for x, at in ((rows, "row"), (columns, column)) if x.size > 1]
    return f"{pointer}[{' + '.join(offsets) or 0}]"


def _step(x: Strided) -> int:
    return (x.runs() or [(1, 0)])[-1][1]


def _is_whole(columns: Strided, count: int) -> bool:
    """Whether no pack has to step from one run to the next."""
    runs = columns.runs()
    return len(runs) <= 1 or runs[-1][0] % count == 0


def _is_packed(x: _Access, count: int) -> bool:
    if count == 1 or _step(x.columns) != 1 or not _is_whole(x.columns, count):
        return False
    outer = x.columns.runs()[:-1]
    return kernels.is_aligned(x.rows, count) and all(step % count == 0 for _, step in outer)
