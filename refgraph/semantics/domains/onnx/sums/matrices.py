"""Matrix products and determinants."""

from functools import partial
from typing import Any

import numpy as np

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, costs, shapes, typesets, upgrades
from refgraph.semantics.allowances import Allowance
from refgraph.semantics.choices import OVERFLOW, Choices, Unspecified
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.sums import partials
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Matrices")

NO_SCALARS = Rule("Both operands have rank 1 or more.")
INNER_SIZES = Rule("The rows of the first operand are as long as the columns of the second.")
GEMM_RANKS = Rule("`b` has rank 2, and `a` has rank 1 or more.")
TWO_MATRICES = Rule("Before version 29, `a` has rank 2.")
GROUPED_SHAPES = Rule(
    "The inputs have the shapes [M, K], [G, K, N] or [G, N, K], [M, S] and [G, N]."
)
KNOWN_GROUP = Rule("Each entry of `group_indices` is in [0, G - 1].")
SQUARE = Rule("`x` has rank 2 or more, and its last two sizes are equal.")

NO_DETERMINANT = Unspecified(
    "The determinant of a matrix with an infinity or a NaN is undefined. Canonically it is NaN.",
    undefined=True,
)
EARLY_FACTOR = Unspecified(
    "`alpha` canonically scales the product. It may scale `a` or `b`, which can then overflow."
)
UNUSED_ADDEND = Unspecified(
    "Before version 29, a `beta` of 0 may multiply `c`, so that an infinity or a NaN there gives"
    " NaN. Canonically `c` is ignored.",
    answers=("c is ignored", "c is multiplied by 0"),
)

_NUMBERS = typesets.growing(typesets.IEEE, {9: typesets.LONG_INTS, 13: typesets.BFLOAT16})


def product_shape(a: Tensor, b: Tensor) -> Shape:
    if a.shape is None or b.shape is None:
        return None
    if not (a.shape and b.shape):
        NO_SCALARS.fail(f"the operands are {a} and {b}")
    inner, columns = (b.shape[0], ()) if len(b.shape) == 1 else (b.shape[-2], b.shape[-1:])
    shapes.merge_dims(INNER_SIZES, "the inner sizes", a.shape[-1], inner)
    batch = shapes.broadcast_shapes(a.shape[:-2], b.shape[:-2]) if b.shape[:-2] else a.shape[:-2]
    return (*(batch or ()), *a.shape[-2:-1], *columns)


def _products(places: Array, a: Array, b: Array) -> Array:
    rows, columns = np.atleast_2d(a), b[None] if b.ndim == 1 else b.swapaxes(-1, -2)
    rows, columns = np.broadcast_arrays(rows[..., :, None, :], columns[..., None, :, :])
    index = np.unravel_index(places, rows.shape[:-1])
    return np.asarray(rows[index] * columns[index])


@family.primitive(
    "MatMul",
    (1, 9, 13),
    "T, T -> T",
    types={"T": _NUMBERS},
    rules=(NO_SCALARS, INNER_SIZES, shapes.BROADCAST),
    open=(OVERFLOW,),
    infer=product_shape,
    allowance=allowances.summed(np.matmul, lambda _, a, b: a.shape[-1], _products),
    by_columns=True,
    cost=costs.matmul,
)
def matmul(a: Array, b: Array) -> Any:
    """The matrix product over the last two axes; the axes before them broadcast. A vector acts as
    a row on the left or as a column on the right, and that axis is dropped from the result.

    Takes:
        a: The left matrices, [..., M, K], or a vector [K].
        b: The right matrices, [..., K, N], or a vector [K].
    Gives:
        [*broadcast(a.shape[:-2], b.shape[:-2]), *rows, *columns]
    Where:
        rows = a.shape[-2:-1]
        columns = b.shape[-1:] if b.ndim > 1 else []

    >>> op.MatMul([[1.0, 2.0], [3.0, 4.0]], [1.0, 10.0])
    float32[2] [21.0, 43.0]
    """
    return a @ b


def _gemm_shape(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, transA: int, transB: int, **_: float
) -> Shape:
    inner, columns = shapes.with_rank(GEMM_RANKS, b, 2)[:: -1 if transB else 1]
    if a.shape is None:
        return None
    GEMM_RANKS.require(a.shape, f"`a` is {a}")
    *rows, length = (*a.shape[:-2], *a.shape[-2:][:: -1 if transA else 1])
    shapes.merge_dims(INNER_SIZES, "the inner sizes", length, inner)
    shapes.check_stretches(c, (*rows, columns))
    return (*rows, columns)


def transposed(op: Ops, x: Term) -> Any:
    """`x` with its last two axes swapped."""
    return op.Transpose(x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _overflows(x: Term, factor: float) -> bool:
    if abs(factor) <= 1 or x.value.data is None or not dtypes.is_float(x.dtype):
        return False
    sizes = np.abs(x.value.data.astype(np.float64))
    return bool(np.any(np.isfinite(sizes) & (sizes * abs(factor) > dtypes.bounds(x.dtype)[1])))


def _scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else x * (factor if dtypes.is_float(x.dtype) else int(factor))


@family.composite(
    "Gemm",
    (29,),
    "T, T, T -> T",
    types={"T": _NUMBERS},
    rules=(GEMM_RANKS, INNER_SIZES, shapes.STRETCHES),
    open=(EARLY_FACTOR,),
    infer=_gemm_shape,
    cost=costs.matmul,
    upgrade=upgrades.same_meaning,
)
def gemm(
    op: Ops,
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """`alpha` times the matrix product of `a` and `b`, plus `beta` times `c`.

    On integers the result is exact if both factors are integers of 32 bits. Otherwise the scaled
    terms are added in float64, and the sum is cast.

    Takes:
        a: The left matrices, [..., M, K], or a vector [K].
        b: The right matrix, [K, N].
        c: What is added. It broadcasts to the result's shape.
        alpha: The factor for the product.
        beta: The factor for `c`. If it is 0, `c` is ignored.
        transA: If 1, the last two axes of `a` are swapped first, unless it is a vector.
        transB: If 1, `b` is transposed first.
    Gives:
        [*removed(a.shape, -2 if transA and a.ndim > 1 else -1), b.shape[0 if transB else 1]]

    >>> op.Gemm([[1.0, 2.0]], [[1.0, 10.0], [2.0, 20.0]], [0.5], alpha=2.0, transB=1)
    float32[1, 2] [[42.5, 84.5]]
    """
    if _overflows(a, alpha) or _overflows(b, alpha):
        placings = (a, b, alpha), (a * alpha, b, 1.0), (a, b * alpha, 1.0)
        a, b, alpha = placings[op.choose.either(EARLY_FACTOR, 0, 1, 2)]
    left = transposed(op, a) if transA and a.rank > 1 else a
    terms = [(left @ (transposed(op, b) if transB else b), alpha)]
    if c is not None and beta != 0:
        terms.append((c, beta))
    whole = all(factor.is_integer() and abs(factor) < 2**31 for _, factor in terms)
    dtype = a.dtype if whole or dtypes.is_float(a.dtype) else dtypes.FLOAT64
    first, *rest = (_scaled(x.computed_as(dtype), factor) for x, factor in terms)
    total = sum(rest, first)
    return total if dtype == a.dtype else op.Cast(total, to=a.dtype)


def _matrix_gemm_shape(a: Tensor, *others: Tensor, **attributes: Any) -> Shape:
    matrix = Tensor(a.dtype, shapes.with_rank(TWO_MATRICES, a, 2))
    return _gemm_shape(matrix, *others, **attributes)


_MATRIX_GEMM: Options = {
    "types": {"T": _NUMBERS},
    "rules": (GEMM_RANKS, INNER_SIZES, shapes.STRETCHES, TWO_MATRICES),
    "open": (UNUSED_ADDEND,),
}


@family.composite("Gemm", (11, 13), "T, T, T -> T", infer=_matrix_gemm_shape, **_MATRIX_GEMM)
def gemm_11(
    op: Ops,
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """`a` has to be a matrix.

    >>> op.Gemm([[1], [2]], [[3], [4]], transA=1)
    int64[1, 1] [[11]]
    """
    y = op.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    if c is not None and beta == 0 and op.choose.either(UNUSED_ADDEND, False, True):
        return y + c * 0
    return y


@family.composite("Gemm", (7, 9), "T, T, T -> T", infer=_matrix_gemm_shape, **_MATRIX_GEMM)
def gemm_7(
    op: Ops,
    a: Term,
    b: Term,
    c: Term,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    """`a` has to be a matrix, and `c` is required.

    >>> op.Gemm([[2]], [[3]], [1], beta=-1.0)
    int64[1, 1] [[5]]
    """
    return gemm_11(op, a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)


def _grouped_shape(
    x: Tensor, weights: Tensor, group_indices: Tensor, bias: Tensor | None = None, *, transB: int
) -> Shape:
    groups, *matrix = shapes.with_rank(GROUPED_SHAPES, weights, 3)
    inner, columns = reversed(matrix) if transB else matrix
    rows, _ = shapes.fitted(GROUPED_SHAPES, "x", x, (UNKNOWN, inner))
    picks = shapes.fitted(GROUPED_SHAPES, "group_indices", group_indices, (rows, UNKNOWN))
    groups, columns = shapes.fitted(GROUPED_SHAPES, "bias", bias, (groups, columns))
    shapes.check_range(KNOWN_GROUP, group_indices.data, groups - 1)
    return (*picks, columns)


def _by_group(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int
) -> Array:
    matrices = weights.swapaxes(1, 2) if transB else weights
    y = np.zeros((*group_indices.shape, matrices.shape[2]))
    for group in np.unique(group_indices):
        rows, picks = np.nonzero(group_indices == group)
        y[rows, picks] = x[rows] @ matrices[group]
    return y if bias is None else y + bias[group_indices]


def _grouped_products(
    places: Array, x: Array, weights: Array, group_indices: Array, *_: Any, transB: int
) -> Array:
    columns = weights if transB else weights.swapaxes(1, 2)
    row, pick, column = np.unravel_index(places, (*group_indices.shape, columns.shape[1]))
    return np.asarray(x[row] * columns[group_indices[row, pick], column])


@family.primitive(
    "GroupedMatMul",
    (29,),
    "T, T, I, T -> T",
    types={"T": typesets.FLOATS, "I": typesets.INDEX},
    rules=(GROUPED_SHAPES, KNOWN_GROUP),
    infer=_grouped_shape,
    allowance=allowances.summed(
        _by_group, lambda _, x, *__, **___: x.shape[-1] + 1, _grouped_products
    ),
)
def grouped_matmul(
    x: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    """Multiplies each row of `x` by the matrices of the groups that it picks, and adds those
    groups' biases.

    Takes:
        x [M, K]: The rows.
        weights: A matrix for each group, as [G, K, N].
        group_indices [M, S]: The S groups that each row picks.
        bias [G, N]: A bias for each group.
        transB: If 1, `weights` is [G, N, K].
    Gives:
        [M, S, weights.shape[1 if transB else 2]]

    >>> op.GroupedMatMul([[1.0, 2.0]], [[[1.0], [1.0]], [[10.0], [100.0]]], [[1, 0]])
    float32[1, 2, 1] [[[210.0], [3.0]]]
    """
    return _by_group(x, weights, group_indices, bias, transB=transB)


def _determinant_shape(x: Tensor) -> Shape:
    if x.shape is None:
        return None
    SQUARE.require(len(x.shape) >= 2, f"found {x}")
    shapes.merge_dims(SQUARE, "the last two sizes", *x.shape[-2:])
    return x.shape[:-2]


def _determinant_error(_: Array, x: Array, **__: Any) -> Any:
    # Elimination errs by a little of each column's length, whatever the other columns' are.
    x = np.where(np.isfinite(x), x, 0)
    lengths = np.hypot.reduce(x, axis=-2, keepdims=True)
    values = np.linalg.svd(x / np.where(lengths > 0, lengths, 1), compute_uv=False)
    sensitivity = values[..., :1].prod(-1) * values[..., :-1].prod(-1)
    return x.shape[-1] * sensitivity * lengths.prod((-2, -1))


@family.primitive(
    "Det",
    (11, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(SQUARE,),
    open=(NO_DETERMINANT, partials.PARTIAL_PRODUCT),
    infer=_determinant_shape,
    allowance=Allowance(
        "n ‖A‖ ‖adj A‖ times the product of the columns' lengths, for a matrix of order n, where A"
        " is that matrix with its columns scaled to length 1.",
        _determinant_error,
        accumulates=True,
    ),
    cost=lambda given, _: 2 * dims.product(given[0]) * given[0][-1] // 3,
)
def determinant(x: Array, *, choose: Choices, dtypes: list[DType | None]) -> Array:
    """The determinant of each matrix in the last two axes. That of an empty matrix is 1.

    Takes:
        x [*batch, n, n]: The square matrices.
    Gives:
        batch

    >>> op.Det([[1.0, 2.0], [3.0, 4.0]])
    float32[] -2.0
    """
    # Slow to import; but NumPy's goes through a logarithm, which costs float64 several digits.
    import scipy.linalg

    value = scipy.linalg.det(x, check_finite=False) if x.size else np.ones(x.shape[:-2])
    lengths = np.hypot.reduce(x, axis=-2)  # of the columns, which stand in for the pivots
    multiply = partial(np.prod, axis=-1)
    value = partials.of_product(np.asarray(value), multiply, lengths, dtypes[0], choose)
    broken = np.asarray(~np.isfinite(x).all((-2, -1)))
    return choose.undefined(NO_DETERMINANT, np.where(broken, np.nan, value), broken)
