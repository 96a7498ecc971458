"""Lowers matrix products, and attention that is spelled out as two of them."""

import math
from dataclasses import replace
from functools import partial

from refgraph._kernels.narrow_products import Arrange, DecodedProduct, IntegerProduct, row_words
from refgraph._kernels.products import Attention, Product, SmallProduct
from refgraph.engine.cpu import narrow_weights
from refgraph.engine.cpu.loops import LoopLowering
from refgraph.engine.cpu.maps import HALVES
from refgraph.engine.cpu.narrow_weights import Narrow
from refgraph.engine.cpu.packing import packed
from refgraph.engine.planning.plan import Group, Kind, Op, Sizes, sizes_of
from refgraph.engine.planning.strided_views import Strided, dense
from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, INT32
from refgraph.ir.sizes import computed, key_of, vary
from refgraph.ir.values import Tensor
from refgraph.semantics import table
from refgraph.semantics.domains.microsoft.block_weights import INT8_LEVEL

FEW_PRODUCTS = 256


def lower(lowering: LoopLowering, group: Group) -> None:
    first = group.ops[0]
    a, b = (lowering.view(first.tensor(position)) for position in (0, 1))
    if _is_small(group, a, b):
        out = lowering.define(first.result)
        lowering.launch(partial(SmallProduct, lowering.path, a, b, out), a, b, out)
        return
    a = a if len(a.shape) > 1 else a.broadcast((1, *a.shape))
    b = b if len(b.shape) > 1 else b.with_axes((*b.shape, 1), (*b.strides, 1))
    matrix_axes = sum(first.tensor(position).rank != 1 for position in (0, 1))
    batch = group.shape[: len(group.shape) - matrix_axes]
    if first.name == "MatMulInteger":
        _of_integers(lowering, group, a, b, batch)
    elif first.name == "MatMulNBits":
        right = narrow_weights.of_blocks(lowering, first)
        in_int8 = first.attributes["accuracy_level"] == INT8_LEVEL
        _of_narrow(lowering, _with_bias(group) if first.optional(5) else group, a, right, in_int8)
    elif len(first.operands) > 2:
        _of_narrow(lowering, group, a, narrow_weights.of_dequantised(lowering, first))
    elif group.kind is Kind.PRODUCT and b.dtype in HALVES and b.is_constant and len(b.shape) == 2:
        _of_narrow(lowering, group, a, narrow_weights.of_halves(lowering, b))
    else:
        _of_floats(lowering, group, lowering.widened(a), b, batch)


def _is_small(group: Group, a: Strided, b: Strided) -> bool:
    (first, *rest), sizes = group.ops, (*a.shape, *b.shape[1:])
    plain = not rest and first.name == "MatMul" and len(first.operands) == 2
    floats = a.dtype == b.dtype == first.result.dtype == FLOAT32
    matrices = len(a.shape) == len(b.shape) == 2 and not vary(sizes)
    return plain and floats and matrices and math.prod(sizes) <= FEW_PRODUCTS


def _with_bias(group: Group) -> Group:
    """MatMulNBits' own bias is the first step of its epilogue."""
    first, *rest = group.ops
    sums, add = Tensor(FLOAT32, first.result.shape), table.newest("Add")[0]
    biased = replace(first, operator=add, operands=(sums, first.tensor(5)), kind=Kind.MAP)
    return replace(group, ops=[replace(first, results=(sums,), inner=True), biased, *rest])


def _rows(lowering: LoopLowering, a: Strided, batch: Sizes) -> Strided:
    depth = a.shape[-1]
    a = a if a.strides[-1] == 1 or depth == 1 else lowering.copied(a)
    return lowering.matrix(a.broadcast(batch + a.shape[-2:]), depth)


def _of_floats(lowering: LoopLowering, group: Group, a: Strided, b: Strided, batch: Sizes) -> None:
    first, *rest = group.ops
    second = rest.pop() if rest and rest[-1].kind is Kind.PRODUCT else None
    left, right = _rows(lowering, a, batch), packed(lowering, b)
    if group.kind is Kind.ATTENTION or math.prod(right.shape[:-4]) > 1:
        right = right.broadcast(batch + right.shape[-4:])
    code = lowering.in_rows(group, lowering.code(group, rest, None, first.result, second))
    arguments = (lowering.path, left, right, b.shape[-1], code)
    if group.kind is Kind.PRODUCT:
        lowering.launch(partial(Product, *arguments, lowering.threads), left, right, *code.views)
    elif second is None:
        lowering.launch(partial(Attention, *arguments), left, right, *code.views)
    else:
        values = packed(lowering, lowering.view(second.tensor(1)))
        values, order = values.broadcast(batch + values.shape[-4:]), _result_order(lowering, second)
        result = lowering.define(second.result, order)
        out = result if result.dtype == FLOAT32 else dense(FLOAT32, result.shape, order)
        make = partial(Attention, *arguments, values, out)
        lowering.launch(make, left, right, values, out, *code.views)
        if out is not result:
            lowering.convert(out, result, second.inner)


def _result_order(lowering: LoopLowering, op: Op) -> Sizes | None:
    """One in which joining attention's heads moves nothing."""
    order = lowering.wanted_order(op.result)
    return order if order and order[-1] == len(sizes_of(op.result)) - 1 else None


def _of_narrow(
    lowering: LoopLowering, group: Group, a: Strided, right: Narrow, in_int8: bool = False
) -> None:
    def rows() -> Strided:
        return _rows(lowering, lowering.widened(a), a.shape[:-2])

    if in_int8:
        how = right.element, right.block
        left = lowering.once(how, [a], lambda: _arranged(lowering, rows(), None, right))
        _launch(lowering, group, IntegerProduct, left, right)
    else:
        _launch(lowering, group, DecodedProduct, rows(), right)


def _of_integers(
    lowering: LoopLowering, group: Group, a: Strided, b: Strided, batch: Sizes
) -> None:
    op = group.ops[0]

    def arrange() -> Strided:
        zeros = narrow_weights.zero_points(lowering, op, 2, a.dtype)
        zeros = zeros.transposed(range(len(zeros.shape) - 1)) if len(zeros.shape) > 1 else zeros
        zeros = zeros.broadcast((*batch, a.shape[-2]))
        return _arranged(lowering, _rows(lowering, a, batch), zeros, right)

    right = narrow_weights.of_integers(lowering, op, b)
    if len(b.shape) > 2:
        right = right._replace(panels=right.panels.broadcast(batch + right.panels.shape[-4:]))
    zeros = lowering.view(op.tensor(2)) if op.optional(2) else None
    left = lowering.once(tuple(map(key_of, batch)), [a, zeros], arrange)
    _launch(lowering, group, IntegerProduct, left, right)


def _arranged(lowering: LoopLowering, x: Strided, zeros: Strided | None, right: Narrow) -> Strided:
    bits = dtypes.TABLE[right.element].bits
    words = computed(row_words, lowering.path, bits, right.depth, right.block)
    target = dense(INT32, (math.prod(x.shape[:-1]), words))
    make = partial(Arrange, lowering.path, x, zeros, bits, right.block, target)
    lowering.launch(make, *filter(None, (x, zeros, target)))
    return target


def _launch(
    lowering: LoopLowering,
    group: Group,
    kernel: type[DecodedProduct | IntegerProduct],
    left: Strided,
    right: Narrow,
) -> None:
    code = lowering.in_rows(group, lowering.code(group, group.ops[1:], None, group.ops[0].result))
    make = partial(kernel, lowering.path, left, right, code, lowering.threads)
    lowering.launch(make, left, *(x for x in right if isinstance(x, Strided)), *code.views)
