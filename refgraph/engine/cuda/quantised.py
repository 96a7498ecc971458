"""Operators on codes of a few bits, which stay codes in the GPU's memory."""

from typing import NamedTuple

import numpy as np

from refgraph.engine.cuda import parts, products
from refgraph.engine.cuda.kernels import TYPES, WARP, Kernel, Parameters, block, named, raw, stored
from refgraph.engine.cuda.products import reshaped
from refgraph.engine.cuda.work_queue import Queue
from refgraph.engine.planning.plan import Op
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir.dtypes import FLOAT32, INT32, UINT8
from refgraph.ir.sizes import computed
from refgraph.ir.values import Tensor

FEW_ROWS = 4
"""Up to so many rows, a product unpacks the weights as it reads them. More go to cuBLAS."""


def dequantize_linear(queue: Queue, op: Op) -> None:
    x, out, given = queue.view(op.tensor(0)), queue.define(op.result), Parameters()
    where, scale, zero = named("i", len(x.shape)), queue.view(op.tensor(1)), queue.optional(op, 2)
    axis, size = op.attributes["axis"], op.attributes["block_size"]

    def number(codes: Strided, *at: str) -> str:
        if codes.dtype in TYPES:
            return given.element(codes, *at)
        with np.errstate(all="ignore"):
            meanings = np.arange(256, dtype=UINT8).view(codes.dtype).astype(FLOAT32)
        return f"{given.reads(queue.view(Tensor.of(meanings)))}[{given.element(raw(codes), *at)}]"

    def parameter(values: Strided) -> str:
        if len(values.shape) <= 1 and values.size == 1:
            return number(values.transposed(()))
        if size and len(values.shape) == len(x.shape):
            at = [f"({i} / {size})" if i == where[axis] else i for i in where]
            return number(values, *at)
        return number(values, where[axis])

    wide = "double" if x.dtype == INT32 else "float"
    steps = f"({wide}){number(x, *where)} - {parameter(zero) if zero else 0}"
    y = "checked(spilled, steps * scale, steps, scale)" if op.inner else "steps * scale"
    lines = [
        *given.each(where or ["i"], x.shape or [1]),
        f"const float steps = {steps}, scale = {parameter(scale)};",
        f"{given.writes(out)}[at] = {stored(y, out.dtype, op.inner)};",
    ]
    queue.kernel(given.kernel("dequantize", lines, x.size))


class _Weights(NamedTuple):
    """Those of MatMulNBits. The views have a dense row for each column of the result."""

    codes: Strided
    scales: Strided
    zeros: Strided | None
    bits: int
    block_size: int
    depth: int

    def visit(self, given: Parameters, statement: str) -> list[str]:
        """Runs it for each `weight` in four bytes, the `word` of a `column`, with its place `k`."""
        bits, count, zero = self.bits, 32 // self.bits, str(2 ** (self.bits - 1))
        if self.zeros and self.zeros.dtype == UINT8:
            byte = given.element(self.zeros, "column", f"(group * {bits} / 8)")
            zero = f"{byte} >> group * {bits} % 8 & {2**bits - 1}"
        elif self.zeros:
            zero = given.element(self.zeros, "column", "group")
        first = f"{given.reads(self.codes)} + {given.offset_at(self.codes, ['column', 'word * 4'])}"
        each = [
            f"const Index k = word * {count} + j;",
            f"const int code = bytes.at[j * {bits} / 8] >> j * {bits} % 8 & {2**bits - 1};",
            "const float weight = (code - zero) * scale;",
            f"if (k < {given.number(self.depth)}) {statement}",
        ]
        return [
            f"const Index group = word * {count} / {self.block_size};",
            f"const float zero = {zero}, scale = {given.element(self.scales, 'column', 'group')};",
            f"const auto bytes = load<4>({first}, 1, 4);",
            "#pragma unroll",
            *block(f"for (int j = 0; j < {count}; j++)", each),
        ]

    def of_columns(self, first: int, count: int) -> "_Weights":
        codes, scales = (x.sliced(0, first, count) for x in (self.codes, self.scales))
        zeros = self.zeros and self.zeros.sliced(0, first, count)
        return self._replace(codes=codes, scales=scales, zeros=zeros)


def matmul_nbits(queue: Queue, op: Op) -> None:
    depth, columns, bits, size = (op.attributes[x] for x in ("K", "N", "bits", "block_size"))

    def with_width(x: Strided, width: int) -> Strided:
        return reshaped(queue.densely(x), (x.size // width, width))

    def by_column(x: Strided) -> Strided:
        return with_width(x, x.size // columns)

    a, out = (
        with_width(queue.view(op.tensor(0)), depth),
        with_width(queue.define(op.result), columns),
    )
    codes, scales = (by_column(queue.view(op.tensor(i))) for i in (1, 2))
    zeros, bias = queue.optional(op, 3), queue.optional(op, 5)
    weights = _Weights(codes, scales, zeros and by_column(zeros), bits, size, depth)
    is_few = computed(_is_few, a.shape[0])
    with queue.only_if(is_few):
        queue.kernel(_multiplying(a, weights, bias, out, op.inner))
    with queue.only_if(1 - is_few):
        for part in parts.along(columns, depth * a.dtype.itemsize):
            real = dense(a.dtype, (part[1], depth))
            queue.kernel(_unpacking(weights.of_columns(*part), real))
            added, sums = bias and bias.sliced(0, *part), out.sliced(1, *part)
            products.multiply_into(queue, a, products.flipped(real), added, sums, op.inner)


def _is_few(rows: int) -> int:
    return int(rows <= FEW_ROWS)


def _multiplying(
    a: Strided, weights: _Weights, bias: Strided | None, out: Strided, inner: bool
) -> Kernel:
    """A warp for each element of `out`."""
    given = Parameters()
    term = f"total += widened({given.reads(a)}[line * {given.number(weights.depth)} + k]) * weight;"
    words = given.number(weights.codes.shape[1] // 4)
    total = f"total + {given.element(bias, 'column')}" if bias else "total"
    lines = [
        *given.each_row(out.size, WARP),
        *given.unravel("row", ["line", "column"], out.shape),
        "float total = 0;",
        *block(
            f"for (Index word = member; word < {words}; word += WARP)", weights.visit(given, term)
        ),
        "total = across(total, WARP, [](float a, float b) { return a + b; });",
        "spilled |= !is_finite(total);",  # a weight or a partial sum may have overflowed
        f"if (!member) {given.writes(out)}[row] = {stored(total, out.dtype, inner)};",
    ]
    return given.kernel("nbits", lines, out.size * WARP)


def _unpacking(weights: _Weights, real: Strided) -> Kernel:
    given, shape = Parameters(), (real.shape[0], weights.codes.shape[1] // 4)
    weight = stored("checked(spilled, weight, zero, scale)", real.dtype, inner=True)
    place = f"{given.writes(real)}[{given.offset_at(real, ['column', 'k'])}]"
    lines = [*given.each(["column", "word"], shape), *weights.visit(given, f"{place} = {weight};")]
    return given.kernel("unpack", lines, shape[0] * shape[1])
