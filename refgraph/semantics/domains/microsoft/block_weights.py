"""onnxruntime's operators on weights of a few bits, with a scale for each block of them.

Takes:
    K: The number of columns in the matrix of weights.
    N: The number of rows in the matrix of weights.
    block_size: How many codes share a scale.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import Dim
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import costs, shapes, typesets
from refgraph.semantics.choices import Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.microsoft import draw
from refgraph.semantics.domains.onnx.layers.heads import SHAPES
from refgraph.semantics.domains.onnx.sums.matrices import transposed
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("onnxruntime's weights in blocks", MICROSOFT_DOMAIN)

BLOCK_SIZE = Rule("`block_size` is a power of two, and at least 16.")
PRODUCT_SETTINGS = Rule(
    "`K` and `N` are positive, `bits` is 2, 4 or 8, `accuracy_level` is in [0, 4], and"
    " `weight_prepacked` is 0."
)
KNOWN_BLOCK = Rule("Each entry of `g_idx` is at least 0 and below the number of blocks.")
CODE_BOOK = Rule("`K` and `N` are positive, and `quant_type` is 0 or 1.")
TABLE_SETTINGS = Rule(
    "uint8 `data` has 2, 4 or 8 `bits`, is gathered along its first axis, and is quantised along"
    " another, which is its last. int4 and uint4 `data` has 4 `bits`. Float `data` has no zero"
    " points."
)

LOWER_PRECISION = Unspecified(
    "Canonically the product is as accurate as the type of `a`. It may also be computed in the"
    " precision that `accuracy_level` names.",
    answers=("in the precision of its input", "in the lower precision that it declares"),
)

_REALS = typesets.of("float16 bfloat16 float32")
_LEVELS = {1: dtypes.FLOAT32, 2: dtypes.FLOAT16, 3: dtypes.BFLOAT16}
INT8_LEVEL = 4

_WEIGHTS_AT_ONCE = 2**18
"""A real weight takes sixteen times the memory of its code, so only some are decoded at a time."""

_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
# The quantiles of a normal distribution that the QLoRA paper chose.
_NF4 = """-1 -0.6961928009986877 -0.5250730514526367 -0.39491748809814453 -0.28444138169288635
-0.18477343022823334 -0.09105003625154495 0 0.07958029955625534 0.16093020141124725
0.24611230194568634 0.33791524171829224 0.44070982933044434 0.5626170039176941
0.7229568362236023 1"""
_CODE_BOOKS = (np.concatenate([_FP4, -_FP4]), np.array(_NF4.split(), float))


def _check_block_size(size: int) -> None:
    BLOCK_SIZE.require(size >= 16 and size.bit_count() == 1, f"it is {size}")


def _check_size(name: str, x: Tensor | None, size: Dim) -> None:
    if x is not None:
        SHAPES.require(not dims.differ(x.size, size), f"`{name}` is {x}, not {size} elements")


def _product_shape(a: Tensor, inner: int, columns: int) -> Shape:
    if a.shape is None:
        return None
    fits = a.shape and not dims.differ(a.shape[-1], inner)
    SHAPES.require(fits, f"`a` is {a}, and its last size has to be {inner}")
    return (*a.shape[:-1], columns)


def unpacked(op: Ops, x: Term, bits: int, count: int) -> Any:
    """The first `count` codes in each row of bytes, low bits first."""
    if bits < 8:
        column = op.Unsqueeze(x, [-1])
        parts = [op.BitShift(column, shift, direction="RIGHT") for shift in range(0, 8, bits)]
        codes = op.BitwiseAnd(op.Concat(*parts, axis=-1), 2**bits - 1)
        x = op.Reshape(codes, [*x.shape[:-1], x.shape[-1] * len(parts)], allowzero=1)
    return op.Slice(x, [0], [count], [-1])


def midpoints(op: Ops, bits: int, scales: Term) -> Any:
    """The zero points of unsigned codes that have none of their own."""
    return op.Expand(op.constant(2 ** (bits - 1), dtypes.UINT8), scales.shape)


def rounded_to_int8(op: Ops, a: Term, block_size: int) -> Any:
    *outer, inner = a.shape
    blocks = -(-inner // block_size)
    padded = op.Pad(a.computed_as(dtypes.FLOAT32), [0, blocks * block_size - inner], None, [-1])
    split = op.Reshape(padded, [*outer, blocks, block_size], allowzero=1)
    step = op.ReduceMax(op.Abs(split), [-1]) / 127
    rounded = op.Round(split / op.Where(op.Equal(step, 0), 1, step)) * step
    return op.Slice(op.Reshape(rounded, padded.shape, allowzero=1), [0], [inner], [-1])


def _nbits_shape(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    g_idx: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int,
    bits: int,
    block_size: int,
    weight_prepacked: int,
) -> Shape:
    _check_block_size(block_size)
    holds = min(K, N) > 0 and bits in (2, 4, 8) and 0 <= accuracy_level <= 4
    found = f"they are {K}, {N}, {bits}, {accuracy_level} and {weight_prepacked}"
    PRODUCT_SETTINGS.require(holds and not weight_prepacked, found)
    blocks = -(-K // block_size)
    shapes.fitted(SHAPES, "b", b, (N, blocks, block_size * bits // 8))
    _check_size("scales", scales, N * blocks)
    if zero_points:
        packed = zero_points.dtype == dtypes.UINT8
        _check_size("zero_points", zero_points, N * (-(-blocks * bits // 8) if packed else blocks))
    if g_idx:
        (length,) = shapes.with_rank(SHAPES, g_idx, 1)
        fits = not (dims.differ(length, K) and dims.differ(length, blocks * block_size))
        SHAPES.require(fits, f"`g_idx` is {g_idx}, and `K` is {K}")
        shapes.check_range(KNOWN_BLOCK, g_idx.data, blocks - 1)
    shapes.fitted(SHAPES, "bias", bias, (N,))
    return _product_shape(a, K, N)


def _weight_rows(
    op: Ops, codes: Term, scales: Term, zero_points: Term, bits: int, inner: int, size: int
) -> Iterator[Term]:
    """The real weights, some rows at a time."""
    count = max(_WEIGHTS_AT_ONCE // inner, 1)
    for start in range(0, codes.shape[0], count):
        x, scale, zero = (
            op.Slice(whole, [start], [start + count]) for whole in (codes, scales, zero_points)
        )
        rows, blocks = scale.shape
        x = op.Reshape(unpacked(op, x, bits, blocks * size), [-1, size])  # a block in each row
        if zero.dtype != x.dtype:
            x, zero = op.Cast(x, to=dtypes.FLOAT32), zero.computed_as(dtypes.FLOAT32)
        w = op.DequantizeLinear(x, op.Reshape(scale, [-1]), op.Reshape(zero, [-1]), axis=0)
        yield op.Slice(op.Reshape(w, [rows, -1]), [0], [inner], [1])


@family.composite(
    "MatMulNBits",
    (1,),
    "T, uint8, T, Z, int32, T -> T",
    types={"T": _REALS, "Z": _REALS | {dtypes.UINT8}},
    rules=(SHAPES, BLOCK_SIZE, PRODUCT_SETTINGS, KNOWN_BLOCK),
    open=(LOWER_PRECISION,),
    infer=_nbits_shape,
    cost=costs.matmul,
)
def matmul_nbits(
    op: Ops,
    a: Term,
    b: Term,
    scales: Term,
    zero_points: Term | None = None,
    g_idx: Term | None = None,
    bias: Term | None = None,
    *,
    K: int,
    N: int,
    accuracy_level: int = 0,
    bits: int = 4,
    block_size: int,
    weight_prepacked: int = 0,
) -> Any:
    """`a` times the transpose of an [`N`, `K`] matrix of weights, plus `bias`. A weight is (code -
    zero point) · scale. Each row of weights is cut into blocks, and the last block is filled up.

    Takes:
        a [*outer, K]: The real inputs.
        b [N, blocks, block_size * bits // 8]: The codes, with the first in a byte's low bits.
        scales: The scale of each block, row after row.
        zero_points: The zero point of each block. As uint8 they are packed like the codes, and each
            row starts a new byte. As floats they are not packed. By default they are
            `2**(bits - 1)`.
        g_idx: For each column, the block whose scale and zero point apply. By default it is its
            own.
        bias [N]: What is added to each row of the product.
        accuracy_level: The lowest precision in which the product may be computed: that of `a` (0),
            float32 (1), float16 (2), bfloat16 (3) or int8 (4). For int8, each block of `a` is first
            rounded to multiples of its largest magnitude divided by 127.
        bits: The bits in a code: 2, 4 or 8.
        weight_prepacked: It has to be 0. Other values select layouts that belong to one GPU kernel.
    Gives:
        [*outer, N]

    >>> b = np.full((1, 1, 8), 0x9A, uint8)
    >>> op.MatMulNBits([[1.0, 10.0]], b, [0.5], K=2, N=1, block_size=16)
    float32[1, 1] [[6.0]]
    """
    scales = op.Reshape(scales, [N, -1])
    zeros = op.Reshape(zero_points, [N, -1]) if zero_points else midpoints(op, bits, scales)
    if zero_points and zeros.dtype == dtypes.UINT8:
        zeros = unpacked(op, zeros, bits, scales.shape[1])
    if g_idx:
        scales, zeros = (op.Gather(x, op.Slice(g_idx, [0], [K]), axis=1) for x in (scales, zeros))

    x, lowest = a, _LEVELS.get(accuracy_level, a.dtype)
    if accuracy_level == INT8_LEVEL and op.choose.either(LOWER_PRECISION, False, True):
        x = rounded_to_int8(op, a, block_size)
    elif lowest not in (a.dtype, dtypes.FLOAT32) and op.choose.either(LOWER_PRECISION, False, True):
        x = a.computed_as(lowest)

    codes, size = op.Reshape(b, [N, -1]), 1 if g_idx else block_size
    rows = _weight_rows(op, codes, scales, zeros, bits, K, size)
    y = op.Concat(*(x @ transposed(op, w.computed_as(x.dtype)) for w in rows), axis=-1)
    y = y.computed_as(a.dtype)
    return y if bias is None else y + bias


def _bnb4_shape(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int,
    transB: int,
) -> Shape:
    _check_block_size(block_size)
    CODE_BOOK.require(min(K, N) > 0 and quant_type in (0, 1), f"they are {K}, {N} and {quant_type}")
    _check_size("b", b, -(-N * K // 2))
    _check_size("absmax", absmax, -(-N * K // block_size))
    return _product_shape(a, K, N) if transB else _product_shape(a, N, K)


@family.composite(
    "MatMulBnb4",
    (1,),
    "T, uint8, T -> T",
    types={"T": _REALS},
    rules=(SHAPES, BLOCK_SIZE, CODE_BOOK),
    infer=_bnb4_shape,
    cost=costs.matmul,
)
def matmul_bnb4(
    op: Ops,
    a: Term,
    b: Term,
    absmax: Term,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Any:
    """`a` times an [`N`, `K`] matrix of weights in the format of bitsandbytes. A weight is its
    block's scale times the number that its code stands for.

    Takes:
        a: The real inputs.
        b: The 4-bit codes, row after row, with the first in a byte's high bits.
        absmax: The scale of each block of codes. A block may cross rows.
        quant_type: With 0, the codes 0 to 7 stand for 0, 1/192, 2/3, 1, 1/3, 1/2, 1/6 and 1/4, and
            the codes 8 to 15 for their negatives. With 1, they stand for the sixteen NF4 values of
            QLoRA, in rising order.
        training_mode: It concerns gradients, and changes no result.
        transB: If 1, the weights are transposed first.
    Gives:
        [*a.shape[:-1], N if transB else K]

    >>> b = array([0x3D], uint8)
    >>> op.MatMulBnb4([[10.0, 1.0]], b, [2.0], K=2, N=1, block_size=16, quant_type=0)
    float32[1, 1] [[19.0]]
    """
    book, octets = _CODE_BOOKS[quant_type], np.arange(256)
    pairs = op.constant(np.stack([book[octets >> 4], book[octets & 15]], axis=1), a.dtype)
    values = op.Reshape(op.Gather(pairs, op.Cast(b, to=dtypes.INT32)), [-1])
    scales = op.Gather(op.Reshape(absmax, [-1]), op.Range(0, N * K, 1) / block_size)
    w = op.Reshape(op.Slice(values, [0], [N * K]) * scales, [N, K])
    return a @ (transposed(op, w) if transB else w)


def _gathered_shape(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Shape:
    packed, floats = data.dtype == dtypes.UINT8, dtypes.is_float(data.dtype)
    if block_size or not floats:
        _check_block_size(block_size)
    holds = not zero_points if floats else bits in ((2, 4, 8) if packed else (4,))
    TABLE_SETTINGS.require(holds, f"`data` is {data}, with {bits} bits and {zero_points}")
    if data.shape is None:
        return None
    along, blocked = (shapes.check_axis(x, len(data.shape)) for x in (gather_axis, quantize_axis))
    holds = not packed or 0 == along < blocked == len(data.shape) - 1
    TABLE_SETTINGS.require(holds, f"the axes are {gather_axis} and {quantize_axis}")
    per_byte = 8 // bits if packed else 1
    full = shapes.replaced(data.shape, blocked, data.shape[blocked] * per_byte)
    blocks = dims.ceil_divide(full[blocked], block_size) if block_size else 1
    needed = shapes.replaced(full, blocked, blocks)
    if floats:
        found = shapes.with_rank(SHAPES, scales, len(full))
        shared = (i != blocked and not dims.differ(size, 1) for i, size in enumerate(found))
        needed = tuple(a if one else b for one, a, b in zip(shared, found, needed, strict=True))
    shapes.fitted(SHAPES, "scales", scales, needed)
    needed = shapes.replaced(full, blocked, dims.ceil_divide(blocks, per_byte))
    shapes.fitted(SHAPES, "zero_points", zero_points, needed)
    return None if indices.shape is None else shapes.replaced(full, along, *indices.shape)


@family.composite(
    "GatherBlockQuantized",
    (1,),
    "Q, I, T, Q -> T",
    types={
        "Q": typesets.INT4 | typesets.FLOAT8 | typesets.FLOAT4 | {dtypes.UINT8},
        "I": typesets.INDEX,
        "T": _REALS,
    },
    rules=(SHAPES, BLOCK_SIZE, TABLE_SETTINGS, shapes.AXIS),
    infer=_gathered_shape,
    cost=lambda _shapes, result, **_: dims.product(result),
)
def gather_block_quantized(
    op: Ops,
    data: Term,
    indices: Term,
    scales: Term,
    zero_points: Term | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Any:
    """Dequantises a table, and picks slices from it as Gather does. How the table is stored depends
    on its dtype:

    - int4 and uint4 have one code in each element. The default zero point is 0.
    - uint8 packs codes of `bits` bits along the last axis, the first in a byte's low bits. The zero
      points are packed in the same way. Their default is 2 to the power of `bits` - 1.
    - A float type has no use for `bits`. A `block_size` of 0 makes the whole axis one block. Along
      any other axis, `scales` may have the size 1.

    Takes:
        data: The table's codes.
        indices: The slices to pick. An index that is out of range gives zeros.
        scales: Shaped like the table, but with one entry for each block along `quantize_axis`.
        zero_points: The zero point of each block.
        bits: The bits in a code.
        gather_axis: The axis that the indices address.
        quantize_axis: The axis that is cut into blocks.
    Gives:
        replaced(table, gather_axis, *indices.shape)
    Where:
        table = [*data.shape[:-1], data.shape[-1] * (8 // bits if data.dtype == "uint8" else 1)]

    >>> op.GatherBlockQuantized(array([[0x00], [0x9A]], uint8), [1, 2], [[1.0], [0.5]])
    float32[2, 2] [[1.0, 0.5], [0.0, 0.0]]
    """
    along, blocked = gather_axis % data.rank, quantize_axis % data.rank
    length, size = data.shape[along], block_size or max(data.shape[blocked], 1)
    known = op.And(op.GreaterOrEqual(indices, -length), indices < length)
    rows = op.Mod(op.Where(known, indices, 0), length)
    scales = op.Expand(scales, shapes.replaced(data.shape, blocked, scales.shape[blocked]))

    # Only the chosen rows are decoded. Along the blocked axis, each takes its block's parameters.
    blocks = rows / size if along == blocked else rows
    codes, scales = op.Gather(data, rows, axis=along), op.Gather(scales, blocks, axis=along)
    zeros = zero_points and op.Gather(zero_points, blocks, axis=along)
    if data.dtype == dtypes.UINT8:
        codes = unpacked(op, codes, bits, codes.shape[-1] * 8 // bits)
        zeros = (
            unpacked(op, zeros, bits, scales.shape[-1]) if zeros else midpoints(op, bits, scales)
        )
    if along == blocked:
        flat = (x and op.Reshape(x, [-1]) for x in (codes, scales, zeros))
        y = op.Reshape(op.DequantizeLinear(*flat, axis=0), codes.shape, allowzero=1)
    else:
        axis = blocked if blocked < along else blocked - data.rank
        y = op.DequantizeLinear(codes, scales, zeros, axis=axis, block_size=size)
    trailing = [1] * (data.rank - 1 - along)
    return op.Where(op.Reshape(known, [*known.shape, *trailing], allowzero=1), y, 0)


@family.recipe("MatMulNBits")
def _rows_of_blocks(s: Any) -> None:
    inner, columns = s.choice([16, 5, 32, 40, 64, 128, 136, 256]), s.extent(1, 4)
    bits, size = s.choice([4, 4, 8, 2]), s.choice([16, 32, 32, 64, 128])
    a, blocks = s.shaped(*s.shape((1, 2, 0)), inner), -(-inner // size)
    zeros = draw.codes(s, dtypes.UINT8, columns, -(-blocks * bits // 8)) if s.chance(0.5) else None
    s.emit(
        a,
        draw.codes(s, dtypes.UINT8, columns, blocks, size * bits // 8),
        draw.scales(s, columns, blocks, dtype=a.dtype),
        zeros,
        g_idx=s.within(dtypes.INT32, [inner], 0, blocks - 1) if s.wants("g_idx", 0.05) else None,
        bias=s.optional(a, columns),
        K=inner,
        N=columns,
        accuracy_level=s.choice([0, 4, 0, 4, 1, 2, 3]),
        bits=bits,
        block_size=size,
    )


@family.recipe("MatMulBnb4")
def _runs_of_codes(s: Any) -> None:
    inner, columns = s.choice([8, 5, 16, 24]), s.integer(1, 4)
    turned = int(s.chance(0.7))
    a, count = s.shaped(*s.shape((1, 2)), inner if turned else columns), inner * columns
    b, absmax = draw.codes(s, dtypes.UINT8, -(-count // 2)), s.weight(a, -(-count // 16))
    s.emit(
        a, b, absmax, K=inner, N=columns, block_size=16, quant_type=s.integer(0, 1), transB=turned
    )


@family.recipe("GatherBlockQuantized")
def _table_and_rows(s: Any) -> None:
    dtype, rows, width = s.dtype(), s.integer(2, 4), s.choice([16, 8, 32, 40])
    bits = s.choice([4, 8, 2]) if dtype == dtypes.UINT8 else 4
    per_byte, blocks = 8 // bits if dtype == dtypes.UINT8 else 1, -(-width // 16)
    floats = dtypes.is_float(dtype)
    data = (draw.reals if floats else draw.codes)(s, dtype, rows, width // per_byte)
    offset = not floats and s.chance(0.5)
    zeros = draw.codes(s, dtype, rows, -(-blocks // per_byte)) if offset else None
    scales = draw.scales(s, rows, blocks, dtype=s.dtype(2))
    if dtype != dtypes.UINT8 and s.wants("gather_axis quantize_axis", 0.1):
        data, scales, zeros = (x and s.weight(x, *x.shape[::-1]) for x in (data, scales, zeros))
        axes = {"gather_axis": 1, "quantize_axis": 0}
        s.emit(data, s.indices(s.shape((1, 2)), rows), scales, zeros, block_size=16, **axes)
        return
    s.emit(data, s.indices(s.shape((1, 2)), rows), scales, zeros, bits=bits, block_size=16)
