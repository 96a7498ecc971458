"""How much arithmetic an operator stands for, by the usual convention: a multiply-add is two FLOPs.

A definition's `cost` takes the operands' shapes, the first result's shape and the attributes.
"""

from collections.abc import Sequence
from typing import Any

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.values import Tensor
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.operator import Attributes, Operands, Operator


def flops(operator: Operator, operands: Operands, attributes: Attributes, results: Operands) -> Dim:
    """Without a `cost`, float arithmetic counts one for each element of the largest operand or
    result, and moving elements counts nothing."""
    if operator.allowance is MOVED or operator.moves:
        return 0
    tensors = [x for x in (*results, *operands) if isinstance(x, Tensor)]
    if not any(results) or any(x.shape is None for x in tensors):
        return UNKNOWN
    if operator.cost:
        shapes = [x.shape or () if isinstance(x, Tensor) else () for x in operands]
        return operator.cost(shapes, tensors[0].shape or (), **attributes)
    sizes = [x.size for x in tensors if dtypes.is_float(x.dtype)]
    largest = next(iter(sizes), 0)
    for size in sizes:
        largest = size if dims.less(largest, size) else largest
    return largest


def matmul(shapes: Sequence[Dims], result: Dims, transA: int = 0, **_: Any) -> Dim:
    a = shapes[0]
    return 2 * dims.product(result) * a[-2 if transA and len(a) > 1 else -1]


def convolution(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    return 2 * dims.product((*result, *shapes[1][1:]))


def quantised_convolution(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    return convolution(shapes[::3], result)  # each operand has a scale and a zero point


def transposed_convolution(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    return convolution(shapes, shapes[0])


def attention(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    """Scores, then their weighted sum. Both are over the new keys and the past ones."""
    past = shapes[4][-2] if len(shapes) > 4 and shapes[4] else 0
    return 2 * (shapes[1][-2] + past) * (dims.product(shapes[0]) + dims.product(result))


def recurrent(shapes: Sequence[Dims], result: Dims, **_: Any) -> Dim:
    x, w, r = shapes[:3]
    return 2 * x[0] * x[1] * (dims.product(w) + dims.product(r))


def unknown(*_: Any, **__: Any) -> Dim:
    return UNKNOWN
