"""Pooling under one window that covers each channel whole.

Takes:
    x [N, C, *sizes]: A batch of N inputs, each with C channels.
Gives:
    [N, C, *(1 for _ in sizes)]
"""

import math
from typing import Any

from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import typesets
from refgraph.semantics.allowances import rows_of
from refgraph.semantics.choices import Choices
from refgraph.semantics.compose import Ops, Term
from refgraph.semantics.domains.onnx.spatial import windows
from refgraph.semantics.domains.onnx.spatial.pooling import POWER, norm, norm_allowance
from refgraph.semantics.domains.onnx.sums import partials
from refgraph.semantics.operator import Family

family = Family("Global pooling")


def _globally_pooled(x: Tensor, *, p: int = 1) -> Shape:
    POWER.require(p >= 1, f"`p` is {p}")
    if x.rank is None:
        return None
    return (*windows.layout(x, x.rank - 2)[:2], *[1] * (x.rank - 2))


@family.composite(
    "GlobalAveragePool",
    (1, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(windows.LAYOUT,),
    infer=_globally_pooled,
)
def global_average_pool(op: Ops, x: Term) -> Any:
    """The mean of each channel.

    >>> op.GlobalAveragePool([[[1.0, 2.0], [3.0, 7.0]]])
    float32[1, 2, 1] [[[1.5], [5.0]]]
    """
    return op.ReduceMean(x, list(range(2, x.rank)))


@family.composite(
    "GlobalMaxPool",
    (1, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(windows.LAYOUT,),
    infer=_globally_pooled,
)
def global_max_pool(op: Ops, x: Term) -> Any:
    """The maximum of each channel.

    >>> op.GlobalMaxPool([[[1.0, 2.0], [7.0, 3.0]]])
    float32[1, 2, 1] [[[2.0], [7.0]]]
    """
    return op.ReduceMax(x, list(range(2, x.rank)))


@family.primitive(
    "GlobalLpPool",
    (2, 22),
    "T -> T",
    types={"T": typesets.FLOATS_22},
    rules=(windows.LAYOUT, POWER),
    open=(partials.PARTIAL_POWERS,),
    infer=_globally_pooled,
    allowance=norm_allowance(
        lambda _, x, **__: math.prod(x.shape[2:]),
        lambda places, x, **_: rows_of(x, range(2, x.ndim))[places],
    ),
)
def global_lp_pool(x: Array, *, p: int = 2, choose: Choices, dtypes: list[DType | None]) -> Array:
    """The norm (Σ |x|^p)^(1/p) of each channel.

    Takes:
        p: The norm's order.

    >>> op.GlobalLpPool([[[3.0, -4.0]]], p=1)
    float32[1, 1, 1] [[[7.0]]]
    """
    return partials.of_norm(norm(x, p, range(2, x.ndim)), p, dtypes[0], choose)
