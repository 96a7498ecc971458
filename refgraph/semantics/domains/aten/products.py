"""Matrix products, convolution, attention and distances.

Takes:
    p: The norm's order. For 0, a distance counts the places that differ.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from refgraph.ir import dims
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import BOOL
from refgraph.semantics import costs, shapes
from refgraph.semantics.choices import OVERFLOW, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.aten.axes import counting, filled, per_axis, reshaped
from refgraph.semantics.domains.aten.overloads import Overloads, Scalar
from refgraph.semantics.domains.aten.promotion import (
    NUMBER_IN_16_BITS,
    arithmetic,
    converted,
    count,
    opmath,
)
from refgraph.semantics.domains.aten.reductions import norm
from refgraph.semantics.rules import Rule
from refgraph.semantics.signature import Ints

family = Overloads("ATen: products")

RANKS = Rule("The operands have the ranks that are stated.")
NO_DROPOUT = Rule("`dropout_p` is 0.")
ORDER = Rule("`p` is not negative.")

BY_PRODUCT = Unspecified(
    "Unless `compute_mode` is 2, a Euclidean distance may be computed as √(a² + b² - 2ab), with the"
    " error that this brings. Canonically it comes from the differences."
)

_product = partial(family.overload, rules=(RANKS,), open=(OVERFLOW,), cost=costs.matmul)


def _require_ranks(*operands: Term, rank: int) -> None:
    found = " and ".join(str(x.value) for x in operands)
    RANKS.require(all(x.rank == rank for x in operands), f"found {found}")


def _swapped(op: Ops, x: Term) -> Any:
    return op.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


@_product("mm", "N, N -> N")
def mm(op: Ops, x: Term, mat2: Term) -> Any:
    """The product of two matrices.

    Takes:
        x [M, K]: The left matrix.
        mat2 [K, N]: The right matrix.
    Gives:
        [M, N]

    >>> op.mm([[1, 2]], [[3], [4]])
    int64[1, 1] [[11]]
    """
    _require_ranks(x, mat2, rank=2)
    return arithmetic(op, x.dtype, op.MatMul, x, mat2)


@_product("bmm", "N, N -> N")
def bmm(op: Ops, x: Term, mat2: Term) -> Any:
    """The product of each pair of matrices.

    Takes:
        x [B, M, K]: The left matrices.
        mat2 [B, K, N]: The right matrices.
    Gives:
        [B, M, N]

    >>> op.bmm([[[1, 2]]], [[[3], [4]]])
    int64[1, 1, 1] [[[11]]]
    """
    _require_ranks(x, mat2, rank=3)
    return arithmetic(op, x.dtype, op.MatMul, x, mat2)


def _addmm_cost(operands: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    return costs.matmul(operands[1:], result)


@_product(
    "addmm",
    "N, N, N -> N",
    rules=(RANKS, shapes.STRETCHES),
    open=(NUMBER_IN_16_BITS, OVERFLOW),
    cost=_addmm_cost,
)
def addmm(op: Ops, x: Term, mat1: Term, mat2: Term, *, beta: Scalar = 1, alpha: Scalar = 1) -> Any:
    """`beta` times `x`, plus `alpha` times the product of two matrices.

    Takes:
        x: What is added. It broadcasts to the result's shape.
        mat1 [M, K]: The left matrix.
        mat2 [K, N]: The right matrix.
        beta: The factor for `x`. If it is 0, not even a NaN in `x` shows.
        alpha: The factor for the product.
    Gives:
        [M, N]

    >>> op.addmm([10], [[1, 2]], [[3], [4]], alpha=2)
    int64[1, 1] [[32]]
    """
    _require_ranks(mat1, mat2, rank=2)
    shapes.check_stretches(x.value, (mat1.shape[0], mat2.shape[1]))

    def total(x: Term, a: Term, b: Term, weight: Term, gain: Term) -> Term:
        product = a @ b if alpha == 1 else a @ b * gain
        return product if beta == 0 else product + (x if beta == 1 else x * weight)

    return arithmetic(op, x.dtype, total, x, mat1, mat2, beta, alpha)


@family.overload("linear", "N, N, N -> N", open=(OVERFLOW,), cost=costs.matmul)
def linear(op: Ops, x: Term, weight: Term, bias: Term | None = None) -> Any:
    """`x` times the transposed `weight`, plus `bias`.

    Takes:
        x [*outer, K]: The rows of inputs.
        weight [*outputs, K]: A row of weights for each output.
        bias: What is added to each output.
    Gives:
        [*outer, *outputs]

    >>> op.linear([[1.0, 2.0]], [[3.0, 4.0]], [0.5])
    float32[1, 1] [[11.5]]
    """
    y = arithmetic(op, x.dtype, op.MatMul, x, _swapped(op, weight))
    return y if bias is None else arithmetic(op, x.dtype, op.Add, y, bias)


def _convolution_cost(operands: Sequence[Dims], result: Dims, *, transposed: int, **_: Any) -> Dim:
    return (costs.transposed_convolution if transposed else costs.convolution)(operands, result)


@family.overload("convolution", "N, N, N -> N", cost=_convolution_cost)
def convolution(
    op: Ops,
    x: Term,
    weight: Term,
    bias: Term | None = None,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Any:
    """The standard Conv or ConvTranspose. In any list, one entry stands for all spatial axes.

    Takes:
        x [N, C, *sizes]: A batch of N inputs, each with C channels.
        weight [first, second, *kernel]: The filters, as that operator has them.
        bias: The bias of each channel of the result.
        stride: How far the window moves.
        padding: The padding at each end of an axis.
        dilation: The distance between the window's taps.
        transposed: If set, it is ConvTranspose.
        output_padding: If `transposed`, how much each spatial axis grows at its end.
        groups: Channels and filters are each cut into this many runs. A filter sees only its own
            run.
    Gives:
        [N, second * groups, *spread] if transposed else [N, first, *positions]
    Where:
        spread = (sizes - 1) * stride + span + output_padding - 2 * padding
        positions = (sizes + 2 * padding - span) // stride + 1
        span = (kernel - 1) * dilation + 1

    >>> op.convolution([[[1.0, 2.0, 3.0]]], [[[1.0, 10.0]]], stride=[1], padding=[0], dilation=[1],
    ...                transposed=False, output_padding=[0], groups=1)
    float32[1, 1, 2] [[[21.0, 32.0]]]
    """
    each = partial(per_axis, count=weight.rank - 2)
    window = {"strides": each(stride), "pads": each(padding) * 2, "dilations": each(dilation)}
    if not transposed:
        return op.Conv(x, weight, bias, group=groups, **window)
    extra = each(output_padding)
    return op.ConvTranspose(x, weight, bias, group=groups, output_padding=extra, **window)


def _attention_cost(operands: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    return costs.attention(operands[:3], result)


def _scores(
    op: Ops, query: Term, key: Term, mask: Term | None, is_causal: bool, scale: float | None
) -> Any:
    q, k = opmath(query), opmath(key)
    scores = q @ _swapped(op, k)
    scores = scores / op.Sqrt(count(op, q.shape[-1], q.dtype)) if scale is None else scores * scale
    if mask is not None and mask.dtype != BOOL:
        scores = scores + converted(op, mask, q.dtype)
    elif mask is not None:
        scores = scores + op.Where(mask, op.constant(0, q.dtype), -math.inf)
    if not is_causal:
        return scores
    later = op.Unsqueeze(counting(op, q.shape[-2]), [1]) < counting(op, k.shape[-2])
    return op.Where(later, -math.inf, scores)


def _for_each_head(op: Ops, x: Term, query: Term) -> Term:
    """Grouped heads: each serves several neighbouring heads of the query."""
    heads, groups = query.shape[-3], x.shape[-3]
    return x if heads == groups else op.Gather(x, counting(op, heads) / (heads // groups), axis=-3)


@family.overload(
    "scaled_dot_product_attention",
    "F, F, F, T -> F",
    rules=(RANKS, NO_DROPOUT),
    cost=_attention_cost,
)
def attention(
    op: Ops,
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The Softmax of the scores, times `value`. The scores are `query` times the transposed `key`,
    times `scale`, plus `attn_mask`. A query that sees no key gives zeros. The operands have rank 2
    or more.

    Takes:
        query [*outer, queries, size]: The queries.
        key: The keys, as [..., keys, size].
        value: The values, as [..., keys, v_size].
        attn_mask: Numbers to add to the scores, or truth values that hide a key where they are
            false.
        dropout_p: It has to be 0.
        is_causal: If set, key j is hidden from query i if j > i.
        scale: The factor for the scores. By default it is 1 / √size.
        enable_gqa: If set, the third axis from the end counts heads, and adjacent heads of `query`
            share one of `key` and `value`.
    Gives:
        [*batch, queries, value.shape[-1]]
    Where:
        batch: The leading sizes of the inputs, broadcast together, with as many heads as `query`
            has.

    >>> op.scaled_dot_product_attention(ones((2, 1)), ones((2, 1)), [[2.0], [4.0]], is_causal=True)
    float32[2, 1] [[2.0], [3.0]]
    """
    NO_DROPOUT.require(dropout_p == 0, f"it is {dropout_p}")
    ranks = [x.rank for x in (query, key, value)]
    RANKS.require(min(ranks) >= 2 + enable_gqa, f"they are {ranks}")
    if enable_gqa:
        key, value = (_for_each_head(op, x, query) for x in (key, value))
    scores = _scores(op, query, key, attn_mask, is_causal, scale)
    sees = op.ReduceMax(op.Not(op.Equal(scores, -math.inf)), [-1])
    weights = op.Where(sees, op.Softmax(scores), 0)
    return weights.computed_as(value.dtype) @ value


@family.overload(
    "_scaled_dot_product_flash_attention_for_cpu",
    "F, F, F, T -> F",
    rules=(RANKS, NO_DROPOUT),
    cost=_attention_cost,
)
def flash_attention(
    op: Ops,
    query: Term,
    key: Term,
    value: Term,
    attn_mask: Term | None = None,
    *,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Any:
    """`scaled_dot_product_attention` with `enable_gqa`. PyTorch's second result serves the
    gradient, and is not defined.

    Takes:
        ...: As for scaled_dot_product_attention.

    >>> x = ones((1, 1, 1, 2))
    >>> op._scaled_dot_product_flash_attention_for_cpu(x, x, x)
    float32[1, 1, 1, 2] [[[[1.0, 1.0]]]]
    """
    options: dict[str, Any] = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
    return attention(op, query, key, value, attn_mask, enable_gqa=True, **options)


def _norm(op: Ops, x: Term, p: float) -> Any:
    """Over the last axis."""
    ORDER.require(p >= 0, f"it is {p}")
    return norm(op, x, p, [-1])


@family.overload("_cdist_forward", "F, F -> F", rules=(RANKS, ORDER), open=(BY_PRODUCT,))
def cdist(op: Ops, x1: Term, x2: Term, *, p: float, compute_mode: int | None = None) -> Any:
    """The distance in the `p`-norm from each row of `x1` to each row of `x2`.

    Takes:
        x1 [*batch1, M, K]: The first points.
        x2 [*batch2, N, K]: The second points.
        compute_mode: If it is 2, a Euclidean distance may not be computed by a matrix product.
    Gives:
        [*broadcast(batch1, batch2), M, N]

    >>> op._cdist_forward([[0.0, 0.0]], [[3.0, 4.0], [0.0, 1.0]], p=2.0)
    float32[1, 2] [[5.0, 1.0]]
    """
    RANKS.require(min(x1.rank, x2.rank) >= 2, f"found {x1.value} and {x2.value}")
    if p == 2 and compute_mode != 2 and op.choose.either(BY_PRODUCT, False, True):
        a, b = (op.ReduceSumSquare(x, [-1]) for x in (x1, x2))
        return op.Sqrt(op.Relu(a + _swapped(op, b) - 2 * x1 @ _swapped(op, x2)))
    return _norm(op, op.Unsqueeze(x1, [-2]) - op.Unsqueeze(x2, [-3]), p)


@family.overload("_pdist_forward", "F -> F", rules=(RANKS, ORDER))
def pdist(op: Ops, x: Term, *, p: float = 2.0) -> Any:
    """The distances of `_cdist_forward` between the rows i and j of a matrix, for each i < j in
    row-major order.

    Takes:
        x [N, K]: A row for each point.
    Gives:
        [N * (N - 1) // 2]

    >>> op._pdist_forward([[0.0], [1.0], [5.0]])
    float32[3] [1.0, 5.0, 4.0]
    """
    _require_ranks(x, rank=2)
    rows = x.shape[0]
    pairs = op.NonZero(op.Trilu(filled(op, op.constant(True), [rows, rows]), 1))
    ends = op.Gather(x, reshaped(op, pairs, [2, dims.maximum(rows * (rows - 1) // 2, 0)]))
    return _norm(op, op.Gather(ends, 0) - op.Gather(ends, 1), p)
