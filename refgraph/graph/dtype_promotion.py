"""MAX's promotion: of two dtypes, the one that holds the other exactly. Never a third."""

from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from refgraph.driver import DLPackArray
from refgraph.driver.buffer import array_of
from refgraph.dtype import DType
from refgraph.errors import GraphError
from refgraph.graph._emit import constant, emit, retyped
from refgraph.graph.dim import Dim
from refgraph.graph.shape import Shape
from refgraph.graph.type import DeviceRef
from refgraph.graph.value import ShapedValue, TensorValue, Value, as_tensor, is_symbolic
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array


def promote_dtypes(a: DType, b: DType) -> DType:
    for wide, narrow in ((a, b), (b, a)):
        if _holds(wide, narrow):
            return wide
    raise GraphError(f"neither {a.name} nor {b.name} holds the other exactly; cast one of them")


@cache
def _holds(wide: DType, narrow: DType) -> bool:
    if wide is narrow:
        return True
    if not narrow.is_float():
        (low, high), (least, most) = _exact_integers(wide), _exact_integers(narrow)
        return low <= least and most <= high
    if not wide.is_float():
        return False
    a, b = ml_dtypes.finfo(wide.to_numpy()), ml_dtypes.finfo(narrow.to_numpy())
    finer = a.nmant >= b.nmant and float(a.smallest_subnormal) <= float(b.smallest_subnormal)
    return finer and float(a.max) >= float(b.max) and float(a.min) <= float(b.min)


@cache
def _exact_integers(dtype: DType) -> tuple[int, int]:
    """The range in which the dtype holds every integer."""
    low, high = map(int, dtypes.bounds(dtype.to_numpy()))
    if dtype.is_float():
        limit = 2 ** (ml_dtypes.finfo(dtype.to_numpy()).nmant + 1)
        return max(low, -limit), min(high, limit)
    return low, high


def promote(lhs: object, rhs: object) -> tuple[TensorValue, TensorValue]:
    """Two operands as tensors of one dtype."""
    a, b = as_tensors(lhs, rhs)
    dtype = promote_dtypes(a.dtype, b.dtype)
    return cast(a, dtype), cast(b, dtype)


def as_tensors(lhs: object, rhs: object) -> tuple[TensorValue, TensorValue]:
    """At least one operand has to be in the graph. One that is not takes the other's dtype."""
    if not is_symbolic(rhs):
        a = as_tensor(lhs)
        return a, adopt(rhs, a.dtype, a.device)
    if not is_symbolic(lhs):
        b = as_tensor(rhs)
        return adopt(lhs, b.dtype, b.device), b
    a, b = as_tensor(lhs), as_tensor(rhs)
    a = retyped(a, b.device) if isinstance(lhs, Dim | Shape) else a
    b = retyped(b, a.device) if isinstance(rhs, Dim | Shape) else b
    return a, b


def cast(x: TensorValue, dtype: DType) -> TensorValue:
    return x if x.dtype is dtype else emit("Cast", x, to=dtype)


def adopt(value: object, dtype: DType, device: DeviceRef) -> TensorValue:
    """A tensor as it is; a number or an array as a constant of this dtype."""
    if is_symbolic(value) or isinstance(value, Value):
        return as_tensor(value)
    if isinstance(value, int | float):
        data = np.array(value)
    elif isinstance(value, np.generic | DLPackArray):
        data = array_of(value)
    else:
        raise TypeError(f"expected a tensor, a number or an array, not a {type(value).__name__}")
    if dtype.is_float() and not dtypes.is_float(data.dtype):
        _check_range(data, dtype)
    return constant(convert(data, dtype), device)


def convert(data: Array, dtype: DType) -> Array:
    """A copy in the dtype. Floats may round; integers have to fit."""
    if data.dtype.kind in "cSUTMm":
        raise TypeError(f"expected real numbers, not {data.dtype}")
    if dtype.is_float():
        with np.errstate(all="ignore"):
            return np.array(dtypes.round_to(data.astype(np.float64), dtype.to_numpy()), order="C")
    if dtypes.is_float(data.dtype) and data.size:
        raise GraphError(f"a float cannot become {dtype.name} without a cast")
    _check_range(data, dtype)
    return data.astype(dtype.to_numpy(), order="C")


def _check_range(data: Array, dtype: DType) -> None:
    low, high = _exact_integers(dtype)
    ends: Any = (data.min(), data.max()) if data.size else ()
    for end in map(int, ends):
        if not low <= end <= high:
            raise GraphError(f"{end} is outside {dtype.name}'s exact integers, {low} to {high}")


def operand(value: Any, like: ShapedValue) -> TensorValue:
    """A second operand that is not promoted: it has to have the dtype of the first."""
    x = adopt(value, like.dtype, like.device)
    if x.dtype is not like.dtype:
        raise GraphError(f"the dtypes {like.dtype.name} and {x.dtype.name} differ; cast one")
    return x


def as_indices(value: Any, device: DeviceRef) -> TensorValue:
    indices = adopt(value, DType.int64, device)
    if not indices.dtype.is_integral():
        raise GraphError(f"indices are integers, not {indices.type}")
    return retyped(indices, device) if isinstance(value, Dim | Shape) else indices
