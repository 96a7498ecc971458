"""Two normalisations that onnxruntime writes into the standard domain, where ONNX has none."""

from refgraph.ir.dtypes import FLOAT32, DType
from refgraph.semantics import shapes, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.layers import norms
from refgraph.semantics.operator import Family

family = Family("onnxruntime's additions to the standard domain")

_TYPES = {"T": typesets.FLOATS, "V": typesets.FLOATS, "U": typesets.FLOATS}


def _widened(x: Term, stash_type: DType) -> Term:
    return x if x.dtype.itemsize > stash_type.itemsize else x.computed_as(stash_type)


def root_mean_square_norm(
    op: Ops, x: Term, scale: Term, axis: int, epsilon: float, stash_type: DType
) -> list[Term]:
    """RMSNormalization, and the reciprocal of its divisor."""
    x = _widened(x, stash_type)
    inverse = 1 / op.Sqrt(op.ReduceMean(x * x, list(range(x.rank)[axis:])) + epsilon)
    return [(x * inverse).computed_as(scale.dtype) * scale, inverse.computed_as(stash_type)]


@family.composite(
    "SimplifiedLayerNormalization",
    (1,),
    "T, V -> V, U?",
    types=_TYPES,
    rules=(shapes.AXIS, shapes.STRETCHES, norms.STASH_TYPE),
    infer=lambda *operands, **attributes: norms.layer_types(*operands, **attributes)[:2],
)
def simplified_layer_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> list[Term]:
    """x / √(mean of x² + `epsilon`), times `scale`, as RMSNormalization has it. Everything before
    the scaling is as accurate as `stash_type` or as `x`, whichever is wider.

    Takes:
        stash_type: The dtype of the second result.
        ...: As for LayerNormalization.
    Gives:
        x.shape
        statistics: 1 / √(mean of x² + `epsilon`).

    >>> run('''g (float[2] x, float[2] s) => (y) {
    ...   y = SimplifiedLayerNormalization(x, s) }''', x=[100, 700], s=[1, 10])
    [float32[2] [0.2, 14.0]]
    """
    return root_mean_square_norm(op, x, scale, axis, epsilon, stash_type)


@family.composite(
    "LayerNormalization",
    (1,),
    "T, V, V -> V, U?, U?",
    types=_TYPES,
    rules=(shapes.AXIS, shapes.STRETCHES, norms.STASH_TYPE),
    infer=norms.layer_types,
)
def layer_normalization(
    op: Ops,
    x: Term,
    scale: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT32,
) -> list[Term]:
    """Before opset 17, the name means what it does from then on, with two differences. The result
    has the type of `scale`, which need not be that of `x`. Everything before the scaling is as
    accurate as `stash_type` or as `x`, whichever is wider.

    Takes:
        stash_type: The dtype of the second and the third result.
        ...: As for LayerNormalization.

    >>> run('''g (float[2] x, float[2] s) => (y) {
    ...   y = LayerNormalization(x, s) }''', x=[100, 500], s=[1, 10])
    [float32[2] [-1.0, 10.0]]
    """
    x = _widened(x, stash_type)
    y, *statistics = op.LayerNormalization(
        x, op.constant(1, x.dtype), axis=axis, epsilon=epsilon, stash_type=x.dtype
    )
    y = y.computed_as(scale.dtype) * scale
    return [y if bias is None else y + bias, *(one.computed_as(stash_type) for one in statistics)]
