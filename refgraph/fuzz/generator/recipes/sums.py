"""Recipes for reductions, running sums and products of matrices."""

from typing import Any

from refgraph.data.elements import ANY, MODERATE, POSITIVE, Interval
from refgraph.fuzz.generator.context import Context, Recipe, each
from refgraph.fuzz.generator.operands import RANKS, Shape
from refgraph.fuzz.generator.recipes.structure import WITH_AXES
from refgraph.ir import dtypes

_INTERVALS = {"ReduceLogSum": POSITIVE, "ReduceProd": Interval(-2, 2), "CumProd": Interval(-2, 2)}


def _reduce(s: Context) -> None:
    x = s.hollow(RANKS, _INTERVALS.get(s.op, ANY))
    axes = (
        s.axes(x.rank) if x.rank and s.detail != "noop_with_empty_axes" and s.chance(0.7) else None
    )
    may_list_none = (
        s.has("noop_with_empty_axes") and "zero_dims" in s.scope.draft.constraints.features
    )
    s.emit(x, axes=[] if axes is None and may_list_none and s.chance(0.4) else axes)


def _extreme_place(s: Context) -> None:
    x = s.tied(WITH_AXES, empty=False)
    s.emit(x, axis=s.maybe(s.axis(x.rank), 0.8))


def _row_wise(s: Context) -> None:
    ranks = (2, 3, 3, 4, 1) if s.opset >= 13 else (2, 3, 3, 4)
    x = s.tied(ranks) if s.op == "Hardmax" else s.data(ranks)
    s.emit(x, axis=s.maybe(s.axis(x.rank), 0.7))


def _running(s: Context) -> None:
    x = s.data(WITH_AXES, _INTERVALS.get(s.op, ANY))
    s.emit(x, axis=s.axis(x.rank))


def right_factor(s: Context, left: Shape) -> Shape:
    """The shape of what a matrix product may have on its right."""
    if s.chance(0.12):
        return left[-1:]
    batch = s.compatible(left[:-2]) if s.chance(0.5) else ()
    return (*batch, left[-1], s.size())


def _mat_mul(s: Context) -> None:
    a = s.data((2, 2, 3, 3, 4, 1))
    s.emit(a, s.operand(a.dtype, right_factor(s, a.shape), constancy=0.5))


def _gemm(s: Context) -> None:
    a = s.data((2,))
    flip_a, flip_b, columns = s.integer(0, 1), s.integer(0, 1), s.size()
    rows, inner = a.shape[:: -1 if flip_a else 1]
    b = s.weight(a, *(inner, columns)[:: -1 if flip_b else 1])
    c = s.weight(a, *s.narrowed((rows, columns))) if s.opset < 11 or s.chance(0.75) else None
    whole: dict[str, Any] = {name: s.choice([1.0, 2.0]) for name in ("alpha", "beta")}
    s.emit(a, b, c, transA=flip_a, transB=flip_b, **({} if dtypes.is_float(a.dtype) else whole))


def _grouped_mat_mul(s: Context) -> None:
    x = s.data((2,), empty=False)
    groups, columns, flip = s.integer(1, 3), s.size(), s.integer(0, 1)
    weights = s.weight(x, groups, *(x.shape[1], columns)[:: -1 if flip else 1])
    picks = s.within(s.index_dtype(2), (x.shape[0], s.integer(1, 2)), 0, groups - 1)
    s.emit(x, weights, picks, s.optional(x, groups, columns), transB=flip)


def _det(s: Context) -> None:
    size = s.integer(1, 4)
    s.emit(s.shaped(*s.shape((0, 1, 2)), size, size, interval=MODERATE))


def _einsum(s: Context) -> None:
    sizes = {letter: s.extent(1, 4, 33) for letter in s.source.sample("ijkbA", 4)}
    letters = list(sizes)
    terms = [s.source.sample(letters, s.integer(1, 3)) for _ in range(s.choice([2, 1, 2, 3]))]
    if s.chance(0.15):
        terms[0].append(terms[0][0])  # a diagonal
    batch = s.shape((1, 2)) if s.chance(0.2) else ()
    dtype, dots = s.dtype(), "..." if batch else ""
    given = [s.operand(dtype, (*batch, *map(sizes.__getitem__, term))) for term in terms]
    equation = s.choice([",", ", "]).join(dots + "".join(term) for term in terms)
    if s.chance(0.75):
        used = [letter for letter in letters if any(letter in term for term in terms)]
        equation += "->" + dots + "".join(s.source.sample(used, s.integer(0, len(used))))
    s.emit(*given, equation=equation)


RECIPES: dict[str, Recipe] = {
    **each("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2", _reduce),
    **each("ReduceSumSquare ReduceLogSum ReduceLogSumExp", _reduce),
    **each("ArgMax ArgMin", _extreme_place),
    **each("Softmax LogSoftmax Hardmax", _row_wise),
    **each("CumSum CumProd LogCumSumExp", _running),
    "MatMul": _mat_mul,
    "Gemm": _gemm,
    "GroupedMatMul": _grouped_mat_mul,
    "Det": _det,
    "Einsum": _einsum,
}
