"""Convolution as a product with the unfolded input, its transpose as a product that is then folded,
and kernels in which a thread visits one window."""

import math
from collections.abc import Sequence

from refgraph.engine.cuda import kernels, parts, products
from refgraph.engine.cuda.kernels import (
    TYPES,
    Kernel,
    Parameters,
    block,
    lane,
    literal,
    named,
    stored,
)
from refgraph.engine.cuda.products import reshaped
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Axis, Window


def lower(queue: Queue, op: Op) -> None:
    x, out = queue.view(op.tensor(0)), queue.define(op.result)
    if op.name in ("MaxPool", "AveragePool"):
        window = windows.sliding(x.shape[2:], op.attributes["kernel_shape"], **op.attributes)
        queue.kernel(_pooling(op, x, out, window))
        return
    weights, given = queue.densely(queue.view(op.tensor(1))), op.optional(2)
    bias = queue.densely(queue.view(given)) if given else None
    if op.name == "ConvTranspose":
        window = windows.spreading(x.shape[2:], weights.shape[2:], **op.attributes)
        _transposed(queue, op, queue.densely(x), weights, bias, window)
        return
    window = windows.sliding(x.shape[2:], weights.shape[2:], **op.attributes)
    if weights.shape[1] == 1 and op.attributes["group"] > 1:
        queue.kernel(_depthwise(op, x, weights, bias, out, window))
    else:
        _convolution(queue, op, x, weights, bias, window)


def _convolution(
    queue: Queue, op: Op, x: Strided, weights: Strided, bias: Strided | None, window: Window
) -> None:
    groups, batch = op.attributes["group"], x.shape[0]
    maps, depth = weights.shape[0] // groups, math.prod(weights.shape[1:])
    matrices, positions = reshaped(weights, (groups, maps, depth)), math.prod(window.counts)
    out = reshaped(queue.view(op.result), (batch, groups, maps, positions))
    spread = bias and reshaped(bias, (groups, maps, 1))
    pointwise = all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in window.axes)
    whole = reshaped(queue.densely(x), (batch, groups, depth, positions)) if pointwise else None
    each = groups * (depth * x.dtype.itemsize + maps * lane(x.dtype).itemsize)
    for images, (first, count) in parts.boxes((batch, positions), each):
        if whole:
            columns = whole.sliced(0, *images).sliced(3, first, count)
        else:
            columns = dense(x.dtype, (images[1], groups, depth, count))
            queue.kernel(_unfolding(x.sliced(0, *images), columns, first, window))
        part = out.sliced(0, *images).sliced(3, first, count)
        products.multiply_into(queue, matrices, columns, spread, part, op.inner)


def _transposed(
    queue: Queue, op: Op, x: Strided, weights: Strided, bias: Strided | None, window: Window
) -> None:
    groups, batch, out = op.attributes["group"], x.shape[0], queue.view(op.result)
    depth, maps = weights.shape[0] // groups, weights.shape[1]
    taps, positions = math.prod(window.kernel), math.prod(window.counts)
    matrices = products.flipped(reshaped(weights, (groups, depth, maps * taps)))
    x = reshaped(x, (batch, groups, depth, positions))
    out = reshaped(out, (batch, groups, maps, *out.shape[2:]))
    for box in parts.boxes(out.shape[:3], taps * positions * lane(x.dtype).itemsize):
        part, (first, count) = parts.cut(out, box), box[2]
        columns = dense(lane(x.dtype), (*part.shape[:3], *window.kernel, *window.counts))
        products.multiply(
            queue,
            parts.cut(matrices, [box[1], (first * taps, count * taps)]),
            parts.cut(x, box[:2]),
            reshaped(columns, (*part.shape[:2], count * taps, positions)),
        )
        spread = bias and parts.cut(reshaped(bias, (groups, maps)), box[1:])
        queue.kernel(_folding(op, columns, spread, part, window))


def _unfolding(x: Strided, columns: Strided, first: int, window: Window) -> Kernel:
    """The dense `columns` get the windows from the position `first` on."""
    given, rank = Parameters(), len(window.axes)
    names = ["image", "channel", *named("tap", rank), "column"]
    lines = [
        *given.each(names, [*x.shape[:2], *window.kernel, columns.shape[-1]]),
        *given.unravel(f"{given.number(first)} + column", named("p", rank), window.counts),
        *(_tapped(given, i, axis) for i, axis in enumerate(window.axes)),
    ]
    inside = " && ".join(_is_inside(given, i, axis) for i, axis in enumerate(window.axes))
    element = given.element(kernels.raw(x), "image", "channel", *named("i", rank))
    lines.append(f"{given.writes(kernels.raw(columns))}[at] = {inside} ? {element} : 0;")
    return given.kernel("unfold", lines, columns.size)


def _taps_within_padding(given: Parameters, i: int, axis: Axis) -> str:
    """The last window can reach past the padding."""
    room = given.number(axis.before + axis.size + axis.after + axis.dilation - 1)
    return f"least({given.number(axis.kernel)}, ({room} - p{i} * {axis.stride}) / {axis.dilation})"


def _pooling(op: Op, x: Strided, out: Strided, window: Window) -> Kernel:
    given = Parameters()
    element = given.element(x, "image", "map", *named("i", len(window.axes)))
    if op.name == "MaxPool":
        start, term, result = -math.inf, [f"total = larger(total, {element});"], "total"
    else:
        start, term, result = 0, [f"total += {element};", "seen++;"], "total / seen"
        if op.attributes["count_include_pad"]:
            taps = (_taps_within_padding(given, i, axis) for i, axis in enumerate(window.axes))
            result = f"total / ({' * '.join(taps)})"
    lines = ["int seen = 0;", *_sliding(given, window, term)]
    return _visiting("pool", given, op, out, literal(start, x.dtype), lines, result)


def _depthwise(
    op: Op, x: Strided, weights: Strided, bias: Strided | None, out: Strided, window: Window
) -> Kernel:
    """Each product would have a single term for each tap, which wastes a GEMM."""
    given, rank = Parameters(), len(window.axes)
    element = given.element(x, "image", "channel", *named("i", rank))
    weight = given.element(weights, "map", "0", *named("tap", rank))
    lines = [
        f"const Index channel = quotient(map, {given.number(out.shape[1] // x.shape[1])});",
        *_sliding(given, window, [f"total += {element} * {weight};"]),
    ]
    start = given.element(bias, "map") if bias else "0"
    return _visiting("depthwise", given, op, out, start, lines)


def _folding(
    op: Op, columns: Strided, bias: Strided | None, out: Strided, window: Window
) -> Kernel:
    """Adds up, for each element, the taps that lie on it. The maps of all three are in groups."""
    given, rank = Parameters(), len(window.axes)
    where = ["image", "group", "map", *named("tap", rank), *named("i", rank)]
    lines = [f"total += {given.element(columns, *where)};"]
    for i, axis in reversed(list(enumerate(window.axes))):
        before = given.number(max(axis.before, 0))  # canonically, a surplus goes at the end
        found = [
            f"const Index far{i} = p{i} + {before} - tap{i} * {axis.dilation};",
            f"const Index i{i} = far{i} / {axis.stride};",
        ]
        inside = f"far{i} >= 0 && far{i} % {axis.stride} == 0 && i{i} < {given.number(axis.count)}"
        lines = _each_tap(i, axis, [*found, *block(f"if ({inside})", lines)])
    start = given.element(bias, "group", "map") if bias else "0"
    return _visiting("fold", given, op, out, start, lines, outer=where[:3])


def _visiting(
    kind: str,
    given: Parameters,
    op: Op,
    out: Strided,
    start: str,
    lines: list[str],
    result: str = "total",
    outer: Sequence[str] = ("image", "map"),
) -> Kernel:
    """A thread for each element of `out`, at the position `p0`..., with a `total` to add to."""
    where = [*outer, *named("p", len(out.shape) - len(outer))]
    element = f"{given.writes(out)}[{given.offset_at(out, where)}]"
    lines = [
        *given.each(where, out.shape),
        f"{TYPES[lane(out.dtype)]} total = {start};",
        *lines,
        f"{element} = {stored(result, out.dtype, op.inner)};",
    ]
    return given.kernel(kind, lines, out.size)


def _sliding(given: Parameters, window: Window, lines: list[str]) -> list[str]:
    """Runs the lines for each tap that lies on an element, whose coordinates are `i0`..."""
    for i, axis in reversed(list(enumerate(window.axes))):
        inside = block(f"if ({_is_inside(given, i, axis)})", lines)
        lines = _each_tap(i, axis, [_tapped(given, i, axis), *inside])
    return lines


def _each_tap(i: int, axis: Axis, lines: list[str]) -> list[str]:
    return block(f"for (Index tap{i} = 0; tap{i} < {int(axis.kernel)}; tap{i}++)", lines)


def _tapped(given: Parameters, i: int, axis: Axis) -> str:
    before = given.number(axis.before)
    return f"const Index i{i} = p{i} * {axis.stride} + tap{i} * {axis.dilation} - {before};"


def _is_inside(given: Parameters, i: int, axis: Axis) -> str:
    return f"i{i} >= 0 && i{i} < {given.number(axis.size)}"
