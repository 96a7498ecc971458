"""The fused operators of onnxruntime that the optimiser can give. Each is a few standard ones."""

from typing import Any

from refgraph.ir import dtypes
from refgraph.ir.graphs import MICROSOFT_DOMAIN
from refgraph.semantics import costs, typesets
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.operator import Family, Options

family = Family("onnxruntime's fusions", MICROSOFT_DOMAIN)

_FLOATS: Options = {"types": {"T": typesets.FLOATS}}


def _arranged(op: Ops, x: Term, swap: int, batch_inside: int) -> Any:
    if not (swap or batch_inside) or x.rank < 2:
        return x
    order = [*range(1, x.rank - 1), 0, x.rank - 1] if batch_inside else list(range(x.rank))
    if swap:
        order[-2:] = order[-1], order[-2]
    return op.Transpose(x, perm=order)


@family.composite("FusedMatMul", (1,), "T, T -> T", **_FLOATS, cost=costs.matmul)
def fused_matmul(
    op: Ops,
    a: Term,
    b: Term,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Any:
    """`alpha` times the MatMul of `a` and `b`. First `transBatchA` moves the first axis of `a` to
    the last place but one, and then `transA` swaps the last two axes; likewise for `b`.

    >>> op.FusedMatMul([[1.0, 2.0]], [[1.0, 10.0]], alpha=2.0, transB=1)
    float32[1, 1] [[42.0]]
    """
    product = _arranged(op, a, transA, transBatchA) @ _arranged(op, b, transB, transBatchB)
    return product if alpha == 1 else product * alpha


@family.composite("Gelu", (1,), "T -> T", **_FLOATS)
def gelu(op: Ops, x: Term) -> Any:
    """The standard Gelu, in its form with `erf`.

    >>> run('''<ir_version: 10, opset_import: ["com.microsoft" : 1]>
    ... g (float[1] x) => (y) { y = com.microsoft.Gelu(x) }''', x=[1.0])
    [float32[1] [0.841345]]
    """
    return op.Gelu(x)


@family.composite("BiasGelu", (1,), "T, T -> T", **_FLOATS)
def bias_gelu(op: Ops, x: Term, bias: Term) -> Any:
    """The Gelu of `x` plus `bias`, in its form with `erf`.

    >>> op.BiasGelu([0.25], [0.75])
    float32[1] [0.841345]
    """
    return op.Gelu(x + bias)


@family.composite("FastGelu", (1,), "T, T -> T", **_FLOATS)
def fast_gelu(op: Ops, x: Term, bias: Term | None = None) -> Any:
    """The Gelu of `x` plus `bias`, in its form with `tanh`.

    >>> op.FastGelu([1.0])
    float32[1] [0.841192]
    """
    return op.Gelu(x if bias is None else x + bias, approximate="tanh")


@family.composite(
    "SkipLayerNormalization", (1,), "T, T, T, T, T -> T, float32?, float32?, T?", **_FLOATS
)
def skip_layer_normalization(
    op: Ops,
    x: Term,
    skip: Term,
    gamma: Term,
    beta: Term | None = None,
    bias: Term | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Term]:
    """The LayerNormalization of `x + skip + bias` over the last axis, with the scale `gamma` and
    the shift `beta`. The other outputs are its two statistics, and then that sum.

    >>> op.SkipLayerNormalization([[1.0, 2.0]], [[0.0, 3.0]], [1.0, 10.0])[0]
    float32[1, 2] [[-1.0, 10.0]]
    """
    total = x + skip if bias is None else x + skip + bias
    stash = dtypes.FLOAT32
    return [*op.LayerNormalization(total, gamma, beta, epsilon=epsilon, stash_type=stash), total]
