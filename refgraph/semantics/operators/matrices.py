"""Matrix products."""

from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import OVERFLOW, Open
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family, Options
from refgraph.semantics.rules import Rule

family = Family("Matrices")

NO_SCALARS = Rule("Both operands have rank 1 or more.")
INNER_SIZES = Rule("The rows of the first operand are as long as the columns of the second.")
GEMM_RANKS = Rule("`b` has rank 2, and `a` has rank 1 or more.")
TWO_MATRICES = Rule("Before version 29, `a` has rank 2.")

UNUSED_ADDEND = Open(
    "Before version 29, a `beta` of 0 may multiply `c`, so that an infinity or a NaN there gives"
    " NaN. Canonically `c` is ignored."
)

_NUMBERS = typesets.growing(typesets.IEEE, {9: typesets.LONG_INTS, 13: typesets.BFLOAT16})


def product_shape(a: Tensor, b: Tensor) -> Shape:
    if a.shape is None or b.shape is None:
        return None
    NO_SCALARS.require(a.shape and b.shape, f"the operands are {a} and {b}")
    inner, columns = (b.shape[0], ()) if len(b.shape) == 1 else (b.shape[-2], b.shape[-1:])
    shapes.merge_dims(INNER_SIZES, "the inner sizes", a.shape[-1], inner)
    batch = shapes.broadcast_shapes(a.shape[:-2], b.shape[:-2]) or ()
    return (*batch, *a.shape[-2:-1], *columns)


@family.primitive(
    "MatMul",
    (1, 9, 13),
    "T, T -> T",
    types={"T": _NUMBERS},
    rules=(NO_SCALARS, INNER_SIZES, shapes.BROADCAST),
    open=(OVERFLOW,),
    infer=product_shape,
    allowance=allowances.summed(np.matmul, count=lambda _, a, b: a.shape[-1]),
)
def matmul(a: Array, b: Array) -> Any:
    """The matrix product over the last two axes; the axes before them broadcast. A vector acts as
    a row on the left or as a column on the right, and that axis is dropped from the result.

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


def _scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else x * (factor if dtypes.is_float(x.dtype) else int(factor))


@family.composite(
    "Gemm",
    (29,),
    "T, T, T -> T",
    types={"T": _NUMBERS},
    rules=(GEMM_RANKS, INNER_SIZES, shapes.STRETCHES),
    infer=_gemm_shape,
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
    """`alpha` times the matrix product of `a` and `b`, plus `beta` times `c`. `transA` and `transB`
    first swap the last two axes of their operand, unless it is a vector. If `beta` is 0, `c` is
    ignored.

    On integers the result is exact if both factors are integers of 32 bits. Otherwise the scaled
    terms are added in float64, and the sum is cast.

    >>> op.Gemm([[1.0, 2.0]], [[1.0, 10.0], [2.0, 20.0]], [0.5], alpha=2.0, transB=1)
    float32[1, 2] [[42.5, 84.5]]
    """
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
