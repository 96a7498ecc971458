"""Operators that depend on the order along an axis: ArgMax, ArgMin, TopK and CumSum."""

import math
from typing import cast

from refgraph.engine.cuda import fused_loops, kernels
from refgraph.engine.cuda.codegen import ElementCode, table_for
from refgraph.engine.cuda.kernels import TYPES, Kernel, Parameters, block, lane, literal, stored
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir import dtypes
from refgraph.ir.dtypes import INT64
from refgraph.ir.values import Tensor


def position(queue: Queue, op: Op) -> None:
    """Of the greatest or the least element. A NaN is both."""
    x, code, is_max = queue.view(op.tensor(0)), ElementCode(), op.name == "ArgMax"
    low, high = (-math.inf, math.inf) if dtypes.is_float(x.dtype) else dtypes.bounds(x.dtype)
    value, combine = code.load(x), table_for(x.dtype)["Max" if is_max else "Min"].format("a", "b")
    top = code.reduce(x.dtype, value, combine, literal(low if is_max else high, x.dtype))
    is_last = op.attributes["select_last_index"]
    none, combine = ("-1", "a > b ? a : b") if is_last else ("1ll << 62", "least(a, b)")
    candidate = f"{value} == {top} || {value} != {value} ? column : {none}"
    code.store(code.reduce(INT64, candidate, combine, none), queue.define(op.result), by_row=True)
    queue.kernel(fused_loops.by_rows(code, (op.attributes["axis"] % len(x.shape) - len(x.shape),)))


def top_k(queue: Queue, op: Op) -> None:
    """A merge sort of the indices, in which each run keeps only its first k."""
    axis = op.attributes["axis"]
    x = _along(queue.view(op.tensor(0)), axis)
    values, indices = (_along(queue.define(cast(Tensor, one)), axis) for one in op.results)
    order, length, k = None, 1, values.shape[-1]
    while order is None or length < x.shape[-1]:
        merged = dense(INT64, x.shape)
        queue.kernel(_merging(x, order or merged, merged, length, k, op.attributes["largest"]))
        order, length = merged, 2 * length
    given = Parameters()
    lines = [
        *given.each(["row", "i"], [values.size // k, k]),
        f"const Index index = {_at(given, given.reads(order), order, 'i')};",
        f"{_at(given, given.writes(indices), indices, 'i')} = index;",
        f"{_at(given, given.writes(values), values, 'i')} =",
        f"    {_at(given, given.reads(x), x, 'index')};",
    ]
    queue.kernel(given.kernel("pick", lines, values.size))


def _merging(
    x: Strided, order: Strided, merged: Strided, length: int, k: int, largest: bool
) -> Kernel:
    """Each index finds its place by a search in the neighbouring run, which has this `length`.
    Runs of one are in order as they stand, so then `order` is not read."""
    given = Parameters()
    run, kept, size = map(given.number, (length, k, x.shape[-1]))
    element = _at(given, given.reads(x), x, "j")
    first, second = ("b", "a") if largest else ("a", "b")
    search = [
        "const Index middle = (low + high) / 2, other = index(start + middle);",
        "const auto a = value(other), b = value(own);",
        f"if (below({first}, {second}) || (!below({second}, {first}) && other < own))",
        "    low = middle + 1;",
        "else high = middle;",
    ]
    lines = [
        *given.each(["row", "i"], [x.size // x.shape[-1], x.shape[-1]]),
        f"const Index rank = i & ({run} - 1), start = (i - rank) ^ {run};",
        f"if (rank >= {kept}) return;",
        f"const auto* before = {given.reads(order)} + at - i;",
        f"const auto index = [&](Index j) {{ return {run} == 1 ? j : before[j]; }};",
        f"const auto value = [&](Index j) {{ return widened({element}); }};",
        "const Index own = index(i);",
        f"Index low = 0, high = least(least({run}, {kept}), {size} - start);",
        *block("while (low < high)", search),
        f"if (rank + low < {kept})",
        f"    {given.writes(merged)}[at - i + least(start, i - rank) + rank + low] = own;",
    ]
    return given.kernel("merge", lines, x.size)


def cumulative_sum(queue: Queue, op: Op) -> None:
    """Each thread of a row's team adds up one stretch, and then goes on from those before it."""
    x, out = (
        _along(one, *op.listed(1)) for one in (queue.view(op.tensor(0)), queue.define(op.result))
    )
    size = x.shape[-1]
    if op.attributes["reverse"]:
        x, out = (one.sliced(-1, size - 1, size, -1) for one in (x, out))
    given, type, team = Parameters(), TYPES[lane(x.dtype)], kernels.team_for(size)
    plus = table_for(x.dtype)["Add"].format("a", "b")
    plus = f"checked(spilled, {plus}, a, b)" if dtypes.is_float(x.dtype) else plus
    added = f"total = add(total, widened({_at(given, given.reads(x), x, 'i')}));"
    total = f"(i ? total : ({type})0)" if op.attributes["exclusive"] else "total"
    written = f"{_at(given, given.writes(out), out, 'i')} = {stored(total, out.dtype, op.inner)};"
    length, zero = given.number(size), literal(-0.0, x.dtype)
    loop = f"for (Index i = member * share; i < least((member + 1) * share, {length}); i++)"
    lines = [
        *given.each_row(x.size // size, team),
        f"const Index share = ({length} + team - 1) / team;",
        f"const auto add = [&]({type} a, {type} b) -> {type} {{ return {plus}; }};",
        f"__shared__ {type} totals[BLOCK];",
        f"{type} total = {zero};",
        *block(loop, [added]),
        "totals[threadIdx.x] = total;",
        "__syncthreads();",
        f"total = {zero};",
        "for (int i = 0; i < member; i++) total = add(total, totals[threadIdx.x - member + i]);",
        *block(loop, [written, added] if op.attributes["exclusive"] else [added, written]),
    ]
    queue.kernel(given.kernel("scan", lines, x.size // size * team))


def _along(x: Strided, axis: int) -> Strided:
    """With that axis last."""
    rank = len(x.shape)
    return x.transposed(kernels.columns_last((axis % rank - rank,), rank))


def _at(given: Parameters, pointer: str, x: Strided, column: str) -> str:
    """An element of the `row`."""
    rows, columns = kernels.split(x, -1)
    return f"{pointer}[{given.offset_of(rows, 'row')} + {given.offset_at(columns, [column])}]"
