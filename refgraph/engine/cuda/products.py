"""Matrix products, as calls of cuBLAS on the operands where they lie."""

import math
from typing import NamedTuple

from refgraph.engine.cuda import fused_loops, kernels, libraries
from refgraph.engine.cuda.codegen import ElementCode
from refgraph.engine.cuda.kernels import PACK_BYTES, Parameters, Word, lane, pieces
from refgraph.engine.cuda.libraries import Operand
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import UINT64, DType
from refgraph.ir.sizes import same

LONGEST = 2**31 - 1
"""cuBLAS counts rows, columns, leading steps and matrices in 32 bits, and elements in 64."""


class Gemm(NamedTuple):
    function: str
    words: tuple[Word, ...]
    """Its arguments, after the handle."""


def matmul(queue: Queue, op: Op) -> None:
    a, b = (queue.view(op.tensor(position)) for position in (0, 1))
    both_matrices = len(a.shape) > 1 and len(b.shape) > 1
    batch = sizes_of(op.result)[: max(len(a.shape), len(b.shape), 2) - 2]
    a = a if len(a.shape) > 1 else a.broadcast((1, *a.shape))
    b = b if len(b.shape) > 1 else b.with_axes((*b.shape, 1), (*b.strides, 1))
    result = define(queue, op) if both_matrices else queue.define(op.result)
    out = result if both_matrices else reshaped(result, (*batch, a.shape[-2], b.shape[-1]))
    multiply_into(queue, a, b, None, out, op.inner)


def define(queue: Queue, op: Op) -> Strided:
    """The result of a product of matrices, laid out so that joining heads moves nothing."""
    order, shape = queue.wanted_order(op.result), sizes_of(op.result)
    is_batch = not same(math.prod(sizes_of(op.tensor(1))[:-2]), 1)
    is_free = order and order[-1] == len(shape) - 1 and is_batch
    return queue.define(op.result, order if is_free else None)


def multiply_into(
    queue: Queue, a: Strided, b: Strided, bias: Strided | None, out: Strided, inner: bool
) -> None:
    """The sums are rounded once, with the bias in them. Those of an `inner` step have to fit."""
    if not bias and not (inner and lane(out.dtype) != out.dtype):
        multiply(queue, a, b, out)
        return
    sums, code = dense(lane(out.dtype), out.shape), ElementCode()
    multiply(queue, a, b, sums)
    value = code.load(sums)
    if bias:
        value = code.compute(sums.dtype, f"{value} + {code.load(bias.broadcast(sums.shape))}")
    code.store(value, out, inner=inner)
    queue.kernel(fused_loops.elementwise(code))


def multiply(queue: Queue, a: Strided, b: Strided, out: Strided) -> None:
    """`out` has dense rows and the whole batch. It may be float32 for 16-bit operands."""
    a, b = (_usable(queue, x).broadcast(out.shape[:-2] + x.shape[-2:]) for x in (a, b))
    rows = math.prod(out.shape[:-1])
    if all(same(step, 0) for _, step in _batch(b).runs()) and rows <= LONGEST:
        tall, joined = (x.reshaped((rows, x.shape[-1])) for x in (a, out))
        if tall and joined and _layout(tall):  # all the batch's rows make one matrix
            a, b, out = tall, kernels.split(b, -2)[1], joined
    result, table = out, None
    if not all(map(_has_one_step, (a, b, out))):
        if all(map(_can_be_listed, (a, b, out))):
            table = _addresses(queue, a, b, out)
        else:
            a, b = (x if _has_one_step(x) else queue.copied(x) for x in (a, b))
            out = out if _has_one_step(out) else dense(out.dtype, out.shape)
    first, second, third = (
        _operand(x, table and table.sliced(0, i, 1)) for i, x in enumerate((a, b, out))
    )
    sizes = (_batch(out).size, *a.shape[-2:], b.shape[-1])
    gemm = Gemm(*libraries.gemm(first, second, third, sizes, queue.tf32))
    queue.add(gemm, a, b, out, *filter(None, [table]))
    if out is not result:
        queue.copy(out, result)


def with_aligned_rows(dtype: DType, shape: Sizes) -> Strided:
    """A view in new storage. Tensor cores and packs both need such rows."""
    count = PACK_BYTES // dtype.itemsize
    return dense(dtype, (*shape[:-1], pieces(shape[-1], count) * count)).sliced(-1, 0, shape[-1])


def reshaped(x: Strided, shape: Sizes) -> Strided:
    """For a view that is known to allow it, as a dense one does."""
    found = x.reshaped(shape)
    assert found
    return found


def flipped(x: Strided) -> Strided:
    """With each matrix transposed."""
    return x.transposed([*range(len(x.shape) - 2), -1, -2])


def _batch(x: Strided) -> Strided:
    return kernels.split(x, -2)[0]


def _has_one_step(x: Strided) -> bool:
    return len(_batch(x).runs()) <= 1


def _layout(x: Strided) -> tuple[bool, int] | None:
    """Whether it is transposed, and its leading step; None if cuBLAS cannot read it."""
    axes = list(zip(x.shape[-2:], x.strides[-2:], strict=True))
    for transposed, ((lines, leading), (length, step)) in ((False, axes), (True, axes[::-1])):
        leading = length if same(lines, 1) else leading
        if (same(step, 1) or same(length, 1)) and length <= leading <= LONGEST:
            return transposed, leading
    return None


def _usable(queue: Queue, x: Strided) -> Strided:
    forward = all(step >= 0 for _, step in x.runs())
    return x if forward and _layout(x) else queue.densely(x)


def _operand(x: Strided, table: Strided | None) -> Operand:
    layout = _layout(x)
    assert layout
    step = (_batch(x).runs() or [(1, math.prod(x.shape[-2:]))])[0][1]
    return Operand(table or x, x.dtype, *layout, None if table else step)


def _can_be_listed(x: Strided) -> bool:
    """cuBLAS cannot see how the addresses in a table are aligned, and so assumes it."""
    numbers = (x.offset, *(step for _, step in _batch(x).runs()))
    return all(same(number * x.dtype.itemsize % PACK_BYTES, 0) for number in numbers)


def _addresses(queue: Queue, *operands: Strided) -> Strided:
    """For a batch through which no one step leads: where its matrices are, as [operand, batch]."""
    given, count = Parameters(), _batch(operands[0]).size
    table, lines = dense(UINT64, (len(operands), count)), given.each(["matrix"], [count])
    for i, x in enumerate(operands):
        address = f"(Wide)({given.reads(x)} + {given.offset_of(_batch(x), 'matrix')})"
        lines.append(f"{given.writes(table.sliced(0, i, 1))}[matrix] = {address};")
    queue.kernel(given.kernel("addresses", lines, count))
    return table
