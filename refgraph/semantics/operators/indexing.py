"""Operators that pick elements by position."""

from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import shapes, typesets
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Family

family = Family("Indexing")


def _gathered(data: Tensor, indices: Tensor, *, axis: int) -> Shape:
    if data.shape is None:
        return None
    axis = shapes.check_axis(axis, len(data.shape))
    shapes.check_indices(indices.data, data.shape[axis])
    return None if indices.shape is None else shapes.replaced(data.shape, axis, *indices.shape)


@family.primitive(
    "Gather",
    (1, 11, 13),
    "T, I -> T",
    types={"T": typesets.CLASSIC_13, "I": typesets.INDEX},
    rules=(shapes.AXIS, shapes.INDEX),
    infer=_gathered,
    allowance=MOVED,
    follow=True,
)
def gather(data: Array, indices: Array, *, axis: int = 0) -> Any:
    """Picks whole slices of `data` along `axis`. The axes of `indices` take that axis's place.

    >>> op.Gather([[1, 2, 3], [4, 5, 6]], [2, -3], axis=1)
    int64[2, 2] [[3, 1], [6, 4]]
    """
    return np.take(data, indices, axis)
