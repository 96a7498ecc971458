"""Matrix products, as calls of cuBLAS on the operands where they lie."""

import math
from typing import NamedTuple

import numpy as np

from refgraph.engine.cuda import fused_loops, kernels
from refgraph.engine.cuda.codegen import ElementCode
from refgraph.engine.cuda.kernels import PACK_BYTES, lane
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op, Sizes
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import UINT64

MOST_ELEMENTS = 2**31 - 1
"""cuBLAS counts in 32 bits."""


class Matrices(NamedTuple):
    """One operand of a batch of products."""

    view: Strided
    transposed: bool
    """Its columns are dense, and not its rows."""
    leading: int
    """The step between its rows, or if `transposed` its columns."""
    step: int
    """Between one matrix and the next."""


class Gemm(NamedTuple):
    a: Matrices
    b: Matrices
    out: Matrices
    batch: int
    table: Strided | None
    """If no one step leads through the batch: the addresses of the matrices, as [3, batch]."""


def matmul(queue: Queue, op: Op) -> None:
    a, b = (queue.view(op.tensor(position)) for position in (0, 1))
    both_matrices = len(a.shape) > 1 and len(b.shape) > 1
    a = a if len(a.shape) > 1 else a.broadcast((1, *a.shape))
    b = b if len(b.shape) > 1 else b.with_axes((*b.shape, 1), (*b.strides, 1))
    a, b = _usable(queue, a), _usable(queue, b)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    order = queue.wanted_order(op.result)  # so that joining the heads moves nothing
    rows_aligned = shape[-1] * a.dtype.itemsize % PACK_BYTES == 0
    free = both_matrices and rows_aligned and _can_be_listed(a, b) and _batch(b).size > 1
    result = queue.define(
        op.result, order if free and order and order[-1] == len(shape) - 1 else None
    )
    out = result if both_matrices else reshaped(result, shape)
    if op.inner and lane(out.dtype) != out.dtype:
        wide = dense(lane(out.dtype), shape)
        multiply(queue, a, b, wide)
        finish(queue, wide, None, out, op.inner)
    else:
        multiply(queue, a, b, out)


def multiply(queue: Queue, a: Strided, b: Strided, out: Strided) -> None:
    """`out` has dense rows and the whole batch. It may be float32 for 16-bit operands."""
    a, b = (_usable(queue, x) for x in (a, b))
    a, b = (x.broadcast(out.shape[:-2] + x.shape[-2:]) for x in (a, b))
    if not any(step for _, step in _batch(b).runs()):  # all the batch's rows make one matrix
        tall, joined = (x.reshaped((x.size // x.shape[-1], x.shape[-1])) for x in (a, out))
        if tall and joined and _layout(tall):
            a, b, out = tall, kernels.split(b, -2)[1], joined
    table, count = None, _batch(out).size
    if any(len(_batch(x).runs()) > 1 for x in (a, b, out)):
        if _can_be_listed(a, b, out):
            table = _addresses(queue, a, b, out)
        else:
            a, b = (x if len(_batch(x).runs()) <= 1 else queue.copied(x) for x in (a, b))
    gemm = Gemm(_matrices(a), _matrices(b), _matrices(out), count, table)
    queue.add(gemm, a, b, out, *filter(None, [table]))


def finish(queue: Queue, sums: Strided, bias: Strided | None, out: Strided, inner: bool) -> None:
    """Rounds the sums of products to their result's type, once the bias is in them."""
    code = ElementCode()
    value = code.load(sums)
    if bias:
        value = code.compute(sums.dtype, f"{value} + {code.load(bias.broadcast(sums.shape))}")
    code.store(value, out, inner=inner)
    queue.kernel(fused_loops.elementwise(code, out.size))


def reshaped(x: Strided, shape: Sizes) -> Strided:
    """For a view that is known to allow it, as a dense one does."""
    found = x.reshaped(shape)
    assert found
    return found


def _batch(x: Strided) -> Strided:
    return kernels.split(x, -2)[0]


def _layout(x: Strided) -> tuple[bool, int] | None:
    """Whether it is transposed, and its leading step; None if cuBLAS cannot read it."""
    axes = list(zip(x.shape[-2:], x.strides[-2:], strict=True))
    for transposed, ((lines, leading), (length, step)) in ((False, axes), (True, axes[::-1])):
        leading = leading if lines > 1 else length
        if (length == 1 or step == 1) and length <= leading <= MOST_ELEMENTS:
            return transposed, leading
    return None


def _usable(queue: Queue, x: Strided) -> Strided:
    forward = all(step >= 0 for _, step in x.runs())
    return x if forward and _layout(x) else queue.densely(x)


def _matrices(x: Strided) -> Matrices:
    layout = _layout(x)
    assert layout
    return Matrices(x, *layout, (_batch(x).runs() or [(1, math.prod(x.shape[-2:]))])[0][1])


def _can_be_listed(*operands: Strided) -> bool:
    """cuBLAS cannot see how the addresses in a table are aligned, and so assumes it."""
    return all(kernels.is_aligned(_batch(x), PACK_BYTES // x.dtype.itemsize) for x in operands)


def _addresses(queue: Queue, *operands: Strided) -> Strided:
    count = _batch(operands[0]).size
    table, lines = dense(UINT64, (len(operands), count)), kernels.each(count)
    for i, x in enumerate(operands):
        lines.append(
            f"out0[{i * count} + at] = (Wide)&in{i}[{kernels.offset_of(_batch(x), 'at')}];"
        )
    queue.kernel(kernels.kernel("addresses", lines, operands, [table], count))
    return table
