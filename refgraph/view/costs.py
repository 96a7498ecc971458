"""How much arithmetic a node stands for, by the usual convention: a multiply-add is two FLOPs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from refgraph.ir import dims, dtypes
from refgraph.ir.dims import UNKNOWN, Dim, Dims
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Form

_Formula: TypeAlias = Callable[[Sequence[Dims], Dims, Mapping[str, Any]], Dim]
"""Takes the operands' shapes, the first result's shape and the attributes."""


def flops(step: Step, operands: Sequence[Value | None], results: Sequence[Value | None]) -> Dim:
    """Exact for sums of products. Other float arithmetic counts one for each element of the
    node's largest operand or result, and moving elements counts nothing."""
    operator = step.operator
    if operator.form is Form.STRUCTURAL or operator.allowance is MOVED or operator.name in _MOVES:
        return 0
    tensors = [x for x in (*results, *operands) if isinstance(x, Tensor)]
    if not any(results) or any(x.shape is None for x in tensors):
        return UNKNOWN
    if formula := _FORMULAS.get(operator.name):
        shapes = [x.shape or () if isinstance(x, Tensor) else () for x in operands]
        return formula(shapes, tensors[0].shape or (), step.attributes)
    sizes = [x.size for x in tensors if dtypes.is_float(x.dtype)]
    largest = next(iter(sizes), 0)
    for size in sizes:
        largest = size if dims.less(largest, size) else largest
    return largest


def _matmul(shapes: Sequence[Dims], result: Dims, attributes: Mapping[str, Any]) -> Dim:
    a, transposed = shapes[0], attributes.get("transA") and len(shapes[0]) > 1
    return 2 * dims.product(result) * a[-2 if transposed else -1]


def _convolution(weights: int) -> _Formula:
    return lambda shapes, result, _: 2 * dims.product((*result, *shapes[weights][1:]))


def _transposed_convolution(shapes: Sequence[Dims], *_: Any) -> Dim:
    return 2 * dims.product((*shapes[0], *shapes[1][1:]))


def _attention(shapes: Sequence[Dims], result: Dims, _: Mapping[str, Any]) -> Dim:
    """Scores, then their weighted sum. Both are over the new keys and the past ones."""
    past = shapes[4][-2] if len(shapes) > 4 and shapes[4] else 0
    return 2 * (shapes[1][-2] + past) * (dims.product(shapes[0]) + dims.product(result))


def _recurrent(shapes: Sequence[Dims], *_: Any) -> Dim:
    x, w, r = shapes[:3]
    return 2 * x[0] * x[1] * (dims.product(w) + dims.product(r))


def _unknown(*_: Any) -> Dim:
    return UNKNOWN


_FORMULAS: dict[str, _Formula] = {
    **dict.fromkeys(
        ("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits", "Gemm"), _matmul
    ),
    "Conv": _convolution(1),
    "ConvInteger": _convolution(1),
    "DeformConv": _convolution(1),
    "QLinearConv": _convolution(3),
    "ConvTranspose": _transposed_convolution,
    "Attention": _attention,
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    **dict.fromkeys(("Einsum", "Det", "DFT", "STFT", "LinearAttention"), _unknown),
}

_MOVES = frozenset(
    """Cast CastLike Concat ConstantOfShape DepthToSpace Dropout Expand Flatten Gather Pad Reshape
    Shape Size Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
"""Those that only move elements, though their definition at some version does not say so."""
