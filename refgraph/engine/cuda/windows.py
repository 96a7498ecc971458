"""Convolution as a product with the unfolded input, its transpose as a product that is then folded,
and kernels in which a thread visits one window."""

import math
from collections.abc import Sequence

from refgraph.engine.cuda import kernels, products
from refgraph.engine.cuda.kernels import TYPES, Kernel, block, lane, literal, offset_at, stored
from refgraph.engine.cuda.products import reshaped
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.windows import Axis, Window

UNFOLDED_ELEMENTS = 2**26
"""A batch is unfolded in parts of up to so many elements, and of one image at least."""


def lower(queue: Queue, op: Op) -> None:
    x, out = queue.view(op.tensor(0)), queue.define(op.result)
    if op.name in ("MaxPool", "AveragePool"):
        window = windows.sliding(x.shape[2:], op.attributes["kernel_shape"], **op.attributes)
        queue.kernel(_pooling(op, x, out, window))
        return
    weights, given = queue.densely(queue.view(op.tensor(1))), op.optional(2)
    bias = queue.view(given) if given else None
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
    out = queue.view(op.result)
    groups, (maps, *rest) = op.attributes["group"], weights.shape
    depth, positions = math.prod(rest), math.prod(window.counts)
    matrices = reshaped(weights, (groups, maps // groups, depth))
    is_last = not bias and not (op.inner and lane(out.dtype) != out.dtype)
    sums = out if is_last else dense(lane(out.dtype), out.shape)
    pointwise = all((a.kernel, a.stride, a.before, a.after) == (1, 1, 0, 0) for a in window.axes)
    for first, count in _parts(x.shape[0], 0 if pointwise else groups * depth * positions):
        images = x.sliced(0, first, count)
        if pointwise:
            columns = queue.densely(images)
        else:
            columns = dense(x.dtype, (count, x.shape[1], *window.kernel, *window.counts))
            queue.kernel(_unfolding(images, columns, window))
        part = reshaped(sums.sliced(0, first, count), (count, groups, maps // groups, positions))
        products.multiply(
            queue, matrices, reshaped(columns, (count, groups, depth, positions)), part
        )
    if not is_last:
        spread = bias and bias.with_axes((maps, *[1] * len(window.axes)), bias.strides * len(rest))
        products.finish(queue, sums, spread, out, op.inner)


def _transposed(
    queue: Queue, op: Op, x: Strided, weights: Strided, bias: Strided | None, window: Window
) -> None:
    out = queue.view(op.result)
    groups, (channels, *rest) = op.attributes["group"], weights.shape
    depth, spread, positions = channels // groups, math.prod(rest), math.prod(window.counts)
    matrices = reshaped(weights, (groups, depth, spread)).transposed((0, 2, 1))
    for first, count in _parts(x.shape[0], groups * spread * positions):
        images = reshaped(x.sliced(0, first, count), (count, groups, depth, positions))
        columns = dense(lane(x.dtype), (count, out.shape[1], *window.kernel, *window.counts))
        products.multiply(
            queue, matrices, images, reshaped(columns, (count, groups, spread, positions))
        )
        queue.kernel(_folding(op, columns, bias, out.sliced(0, first, count), window))


def _parts(batch: int, each: int) -> list[tuple[int, int]]:
    most = max(UNFOLDED_ELEMENTS // max(each, 1), 1)
    return [(first, min(most, batch - first)) for first in range(0, batch, most)]


def _unfolding(x: Strided, columns: Strided, window: Window) -> Kernel:
    image, channel, *rest = kernels.coordinates("at", columns.shape)
    rank, lines = len(window.axes), kernels.each(columns.size)
    for i, axis in enumerate(window.axes):
        lines.append(f"const Offset i{i} = {_element(axis, rest[rank + i], rest[i])};")
    inside = " && ".join(_is_inside(i, axis) for i, axis in enumerate(window.axes))
    lines.append(
        f"out0[at] = {inside} ? in0[{offset_at(x, [image, channel, *_named('i', rank)])}] : 0;"
    )
    return kernels.kernel("unfold", lines, [kernels.raw(x)], [kernels.raw(columns)], columns.size)


def _taps_within_padding(axis: Axis, position: str) -> str:
    """Only the last window can reach past the padding."""
    last = axis.count - 1
    room = axis.before + axis.size + axis.after - last * axis.stride
    taps = -(-room // axis.dilation)
    if taps >= axis.kernel:
        return str(axis.kernel)
    return f"({position} == {last} ? {taps} : {axis.kernel})"


def _pooling(op: Op, x: Strided, out: Strided, window: Window) -> Kernel:
    image, channel, *positions = kernels.coordinates("at", out.shape)
    element = f"widened(in0[{offset_at(x, [image, channel, *_named('i', len(positions))])}])"
    if op.name == "MaxPool":
        start, term, result = -math.inf, [f"total = larger(total, {element});"], "total"
    else:
        start, term = 0, [f"total += {element};", "seen++;"]
        taps = " * ".join(map(_taps_within_padding, window.axes, positions))
        result = f"total / ({taps if op.attributes['count_include_pad'] else 'seen'})"
    lines = ["int seen = 0;", *_sliding(window, positions, term)]
    return _visiting("pool", op, [x], out, literal(start, x.dtype), lines, result)


def _depthwise(
    op: Op, x: Strided, weights: Strided, bias: Strided | None, out: Strided, window: Window
) -> Kernel:
    """Each product would have a single term for each tap, which wastes a GEMM."""
    image, map_, *positions = kernels.coordinates("at", out.shape)
    rank, channel = len(positions), f"({map_} / {out.shape[1] // x.shape[1]})"
    element = offset_at(x, [image, channel, *_named("i", rank)])
    weight = offset_at(weights, [map_, "0", *_named("tap", rank)])
    lines = _sliding(
        window, positions, [f"total += widened(in0[{element}]) * widened(in1[{weight}]);"]
    )
    start = f"widened(in2[{offset_at(bias, [map_])}])" if bias else "0"
    return _visiting("depthwise", op, [x, weights, *filter(None, [bias])], out, start, lines)


def _folding(
    op: Op, columns: Strided, bias: Strided | None, out: Strided, window: Window
) -> Kernel:
    """Adds up, for each element, the taps that lie on it."""
    image, map_, *elements = kernels.coordinates("at", out.shape)
    rank = len(elements)
    offset = offset_at(columns, [image, map_, *_named("tap", rank), *_named("i", rank)])
    lines = [f"total += in0[{offset}];"]
    for i, axis in reversed(list(enumerate(window.axes))):
        before = max(axis.before, 0)  # canonically, a surplus goes at the end
        found = [
            f"const Offset far{i} = (Offset){elements[i]} + {before} - tap{i} * {axis.dilation};",
            f"const Offset i{i} = far{i} / {axis.stride};",
        ]
        inside = f"far{i} >= 0 && far{i} % {axis.stride} == 0 && i{i} < {axis.count}"
        lines = _each_tap(i, axis, [*found, *block(f"if ({inside})", lines)])
    start = f"widened(in1[{offset_at(bias, [map_])}])" if bias else "0"
    return _visiting("fold", op, [columns, *filter(None, [bias])], out, start, lines)


def _visiting(
    kind: str,
    op: Op,
    reads: Sequence[Strided],
    out: Strided,
    start: str,
    lines: list[str],
    result: str = "total",
) -> Kernel:
    """A thread for each element of the dense `out`, with a `total` that the lines add to."""
    lines = [
        *kernels.each(out.size),
        f"{TYPES[lane(out.dtype)]} total = {start};",
        *lines,
        f"out0[at] = {stored(result, out.dtype, op.inner)};",
    ]
    return kernels.kernel(kind, lines, reads, [out], out.size)


def _sliding(window: Window, positions: Sequence[str], lines: list[str]) -> list[str]:
    """Runs the lines for each tap that lies on an element, whose coordinates are `i0`..."""
    for i, axis in reversed(list(enumerate(window.axes))):
        found = f"const Offset i{i} = {_element(axis, positions[i], f'tap{i}')};"
        lines = _each_tap(i, axis, [found, *block(f"if ({_is_inside(i, axis)})", lines)])
    return lines


def _each_tap(i: int, axis: Axis, lines: list[str]) -> list[str]:
    return block(f"for (Offset tap{i} = 0; tap{i} < {axis.kernel}; tap{i}++)", lines)


def _element(axis: Axis, position: str, tap: str) -> str:
    return f"(Offset)({position} * {axis.stride} + {tap} * {axis.dilation}) - {axis.before}"


def _is_inside(i: int, axis: Axis) -> str:
    return f"i{i} >= 0 && i{i} < {axis.size}"


def _named(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{i}" for i in range(count)]
