"""Reductions and orderings along one axis. A reduced axis stays, with size 1."""

import numpy as np

from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import claim, emit, emit_many, retyped
from refgraph.graph.dim import DimLike
from refgraph.graph.dtype_promotion import cast
from refgraph.graph.ops.layout import replaced
from refgraph.graph.ops.validation import check_axis, check_rank
from refgraph.graph.value import TensorValue, TensorValueLike, as_tensor


def _reduce(op: str, x: TensorValueLike, axis: int) -> TensorValue:
    x = as_tensor(x)
    return emit(op, x, [check_axis(axis, x.rank)])


def _along(op: str, x: TensorValueLike, axis: int) -> TensorValue:
    x = as_tensor(x)
    return emit(op, x, axis=check_axis(axis, x.rank))


def sum(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The sum along `axis`, which stays with size 1."""
    return _reduce("ReduceSum", x, axis)


def prod(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The product along `axis`, which stays with size 1."""
    return _reduce("ReduceProd", x, axis)


def max(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The greatest element along `axis`, which stays with size 1."""
    return _reduce("ReduceMax", x, axis)


def min(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The least element along `axis`, which stays with size 1."""
    return _reduce("ReduceMin", x, axis)


def mean(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The mean of integers is an integer, rounded toward zero."""
    x = as_tensor(x)
    if x.dtype.is_float():
        return _reduce("ReduceMean", x, axis)
    wide = DType.uint64 if x.dtype is DType.uint64 else DType.int64
    total = sum(cast(x, wide), axis)
    count = retyped(cast(as_tensor(x.shape[axis]), wide), x.device)
    return cast(emit("Div", total, count), x.dtype)


def argmax(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The position of the first greatest element."""
    return _along("ArgMax", x, axis)


def argmin(x: TensorValueLike, axis: int = -1) -> TensorValue:
    """The position of the first least element."""
    return _along("ArgMin", x, axis)


def softmax(value: TensorValueLike, axis: int = -1) -> TensorValue:
    """`exp(value)`, divided by its sum along `axis`."""
    return _along("Softmax", value, axis)


def logsoftmax(value: TensorValueLike, axis: int = -1) -> TensorValue:
    """The logarithm of `softmax`, computed so that it does not underflow."""
    return _along("LogSoftmax", value, axis)


def cumsum(
    x: TensorValueLike, axis: int = -1, exclusive: bool = False, reverse: bool = False
) -> TensorValue:
    """The running totals along `axis`. With `exclusive`, each leaves its own element out."""
    x = as_tensor(x)
    along = np.array(check_axis(axis, x.rank), np.int64)
    return emit("CumSum", x, along, exclusive=exclusive, reverse=reverse)


def _extremes(
    x: TensorValueLike, k: DimLike, axis: int, largest: bool
) -> tuple[TensorValue, TensorValue]:
    x = as_tensor(x)
    axis = check_axis(axis, x.rank)
    shape = replaced(x.shape, axis, k)
    values, indices = emit_many("TopK", 2, x, [k], shape=shape, axis=axis, largest=largest)
    return values, indices


def top_k(input: TensorValueLike, k: int, axis: int = -1) -> tuple[TensorValue, TensorValue]:
    """The k greatest elements, descending, and their positions. Ties go to the lower position."""
    return _extremes(input, k, axis, largest=True)


def bottom_k(input: TensorValueLike, k: int, axis: int = -1) -> tuple[TensorValue, TensorValue]:
    """The k least elements, ascending, and their positions. Ties go to the lower position."""
    return _extremes(input, k, axis, largest=False)


def argsort(x: TensorValueLike, ascending: bool = True) -> TensorValue:
    """The positions that sort a vector. Equal elements keep their order."""
    x = as_tensor(x)
    check_rank(x, 1, "the tensor to sort")
    return _extremes(x, x.shape[0], 0, largest=not ascending)[1]


def nonzero(x: TensorValueLike, out_dim: DimLike) -> TensorValue:
    """A row of positions for each element that is not zero. `out_dim` names their number."""
    x = as_tensor(x)
    if x.rank == 0:
        raise GraphError("nonzero needs a tensor of rank 1 or more")
    return claim(emit("NonZero", x).T, [out_dim, x.rank], "the number of nonzero elements")
