"""Matrix products."""

from typing import Any

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Shape, Tensor
from refgraph.semantics import allowances, shapes, typesets
from refgraph.semantics.choices import OVERFLOW
from refgraph.semantics.operator import Family
from refgraph.semantics.rules import Rule

family = Family("Matrices")

NO_SCALARS = Rule("Both operands have rank 1 or more.")
INNER_SIZES = Rule("The rows of the first operand are as long as the columns of the second.")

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
