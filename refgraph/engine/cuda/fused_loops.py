"""Kernels that run generated code: for each element, or for each row with its reductions.

Neighbouring threads take neighbouring packs of elements. A row kernel passes over its row once for
each reduction and once more to store, and computes again what an earlier pass had. A row is in
cache by then, so memory is read once, and no row is too long.

The code may use `row` and, if the columns are one axis, `column`.
"""

from collections.abc import Sequence

from refgraph.engine.cuda import kernels
from refgraph.engine.cuda.codegen import ElementCode, Line
from refgraph.engine.cuda.kernels import TYPES, Kernel, Parameters, block, lane, pieces, stored
from refgraph.engine.planning.strided_views import Strided
from refgraph.ir.sizes import alike, same, typical

_MANY_ROWS = 4096
"""From so many on, a thread for each row keeps the GPU busy."""


class _Packs:
    """Cuts views of one size into strips, along which each has a single step, and those into packs.
    A view starts at the pointer `at_` and its name."""

    def __init__(self, given: Parameters, views: dict[str, Strided], is_one_strip: bool) -> None:
        axes = _axes_of_a_strip(list(views.values()))
        cut = {name: kernels.split(x, len(x.shape) - axes) for name, x in views.items()}
        strips, strip = next(iter(cut.values()))
        self.count = kernels.pack_size(views.values())
        packs = pieces(strip.size, self.count)
        self.total = strips.size * packs
        found = ["const Index pack = item;"]
        if not is_one_strip:
            found = given.unravel("item", ["strip", "pack"], [strips.size, packs])
        self._found = [
            *found,
            f"const Index at = pack * {self.count};",
            f"const int valid = least({self.count}, {given.number(strip.size)} - at);",
        ]
        self._places = {}
        for name, (outer, inner) in cut.items():
            start = "" if is_one_strip else f" + {given.offset_of(outer, 'strip')}"
            step = given.number(_step(inner))
            self._places[name] = f"at_{name}{start} + at * {step}, {step}, valid"

    def visit(self, lines: Sequence[Line], last: Sequence[str] = ()) -> list[str]:
        """The lines, and then `last`, for each element of the pack with the number `item`. A pack
        that is not full repeats its first element."""
        before, inside, after = [], ["const Index column = at + (j < valid ? j : 0);"], []
        for line in lines:
            pack = f"pack_{line.name}"
            if line.role == "load":
                before.append(f"const auto {pack} = load<{self.count}>({self._places[line.name]});")
            elif line.role == "store":
                before.append(f"Pack<{TYPES[line.dtype]}, {self.count}> {pack};")
                after.append(f"store({self._places[line.name]}, {pack});")
            inside.append(_statement(line, f"{pack}.at[j]"))
        loop = block(f"for (int j = 0; j < {self.count}; j++)", [*inside, *last])
        return [*self._found, *before, "#pragma unroll", *loop, *after]


def elementwise(code: ElementCode, order: Sequence[int] | None = None) -> Kernel:
    """Threads take the elements with the axes in `order`."""
    given = code.parameters
    views = {x.name: x.view.transposed(order) if order else x.view for x in code.lines if x.view}
    packs = _Packs(given, views, is_one_strip=False)
    lines = [
        "const Index item = thread_number();",
        f"if (item >= {given.number(packs.total)}) return;",
        *(f"auto* at_{x.name} = {_pointer(given, x)};" for x in code.lines if x.view),
        *packs.visit(code.lines),
    ]
    return given.kernel("map", lines, packs.total)


def by_rows(code: ElementCode, columns: tuple[int, ...] = (-1,)) -> Kernel:
    """`columns` are axes, counted from the end."""
    given, starts, halves = code.parameters, [], {}
    for line in code.lines:
        if x := line.view:
            if not line.by_row:
                order = kernels.columns_last(columns, len(x.shape))
                x, _ = halves[line.name] = kernels.split(x.transposed(order), -len(columns))
            start = f"{_pointer(given, line)} + {given.offset_of(x, 'row')}"
            starts.append(f"auto* at_{line.name} = {start};")
    packs = _Packs(given, {name: x for name, (_, x) in halves.items()}, len(columns) == 1)
    rows, items = next(iter(halves.values()))[0].size, given.number(packs.total)
    rows_lie_together = any(same(_step(x), 1) and typical(_step(y)) > 1 for x, y in halves.values())
    team = 1 if rows_lie_together and rows >= _MANY_ROWS else kernels.team_for(packs.total)

    def sweep(wanted: Sequence[Line], *last: str) -> list[str]:
        stores = [line for line in wanted if line.role == "store"]
        body = packs.visit([*code.needed_by(wanted), *stores], last)
        loop = block(f"for (Index item = member; item < {items}; item += team)", body)
        return ["#pragma unroll 1", *loop]

    lines = [*given.each_row(rows, team), *starts]
    for line in code.lines:
        if line.role == "reduce":
            name, type = line.name, TYPES[lane(line.dtype)]
            lines += [
                f"const auto join_{name} = [&]({type} a, {type} b) -> {type} {{",
                f"    return {line.combine};",
                "};",
                f"{type} {name} = {line.start};",
                *sweep([line], f"if (j < valid) {name} = join_{name}({name}, {line.text});"),
                f"{name} = across({name}, team, join_{name});",
            ]
        elif line.by_row:
            lines.append(_statement(line, f"*at_{line.name}"))
    if stores := [line for line in code.lines if line.role == "store" and not line.by_row]:
        lines += sweep(stores)
    return given.kernel("rows", lines, rows * team)


def _pointer(given: Parameters, line: Line) -> str:
    assert line.view
    return (given.reads if line.role == "load" else given.writes)(line.view)


def _statement(line: Line, element: str) -> str:
    if line.role == "store":
        return f"{element} = {stored(line.text, line.dtype, line.inner)};"
    text = f"widened({element})" if line.role == "load" else line.text
    return f"const {TYPES[lane(line.dtype)]} {line.name} = {text};"


def _step(x: Strided) -> int:
    return (x.runs() or [(1, 0)])[-1][1]


def _axes_of_a_strip(views: Sequence[Strided]) -> int:
    """How many of the last axes each view walks with a single step."""
    shape = views[0].shape
    if any(not alike(x.shape, shape) for x in views):  # a group's reshapes keep the last axis
        return 1
    axes = len(shape)
    while any(len(kernels.split(x, len(shape) - axes)[1].runs()) > 1 for x in views):
        axes -= 1
    return axes
