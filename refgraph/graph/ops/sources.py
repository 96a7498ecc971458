"""Operations that make a tensor from no other."""

import math
import warnings
from typing import Any

import numpy as np

from refgraph.driver import Buffer, Device, DLPackArray
from refgraph.driver.buffer import array_of
from refgraph.dtype import DType
from refgraph.errors import GraphError, RefgraphWarning
from refgraph.graph import _emit
from refgraph.graph._emit import claim, emit, retyped, vector
from refgraph.graph.builder import current
from refgraph.graph.dim import Dim, DimLike, StaticDim, form_of, from_form
from refgraph.graph.dtype_promotion import adopt, cast, convert
from refgraph.graph.hidden_inputs import External
from refgraph.graph.shape import Shape, ShapeLike
from refgraph.graph.type import HOST, DeviceRef, TensorType
from refgraph.graph.value import (
    BufferValue,
    TensorValue,
    TensorValueLike,
    Value,
    as_tensor,
    is_symbolic,
)
from refgraph.ir import dims
from refgraph.ir.dtypes import Array


def constant(
    value: Any, dtype: DType | None = None, device: Device | DeviceRef | None = None
) -> TensorValue:
    """A copy of an array, which keeps its dtype; or of a number or nested lists, which need both
    `dtype` and `device`."""
    current()
    if dtype is not None and not isinstance(dtype, DType):
        raise TypeError(f"expected a DType, such as DType.float32, not {dtype!r}")
    if isinstance(value, DLPackArray) or (isinstance(value, np.generic) and dtype is None):
        data = np.array(array_of(value), order="C")
        found = DType.from_numpy(data.dtype)
        if dtype not in (None, found):
            raise GraphError(f"the array is {found}, not {dtype}; convert it first")
        if isinstance(value, Buffer) and not value.is_host:
            _report_copy_to_host(value)
            device = device or value.device
    elif dtype is None or device is None:
        raise TypeError("a constant that is not an array needs a dtype and a device")
    else:
        data = convert(literal_array(value), dtype)
    return _emit.constant(data, DeviceRef.from_device(device or HOST))


def as_result(value: Any) -> TensorValue:
    """An output, where nothing says what dtype a number should have."""
    if isinstance(value, BufferValue):
        raise TypeError(f"{value!r} cannot be returned; return its contents, `buffer[...]`")
    if is_symbolic(value):
        return as_tensor(value)
    if isinstance(value, np.generic | DLPackArray):
        return constant(value)
    for kind, dtype in ((bool, DType.bool), (int, DType.int64), (float, DType.float32)):
        if isinstance(value, kind):
            return adopt(value, dtype, HOST)
    advice = "; unpack it with `*`" if isinstance(value, list | tuple) else ""
    raise TypeError(f"a {type(value).__name__} cannot be an output{advice}")


def literal_array(value: Any) -> Array:
    items = np.array(value, object) if not isinstance(value, Value) else np.array(None)
    if any(isinstance(item, list | tuple) for item in items.flat):
        raise GraphError("the nested lists of a constant have different lengths")
    numbers = [int(item) if isinstance(item, Dim) else item for item in items.flat]
    if all(isinstance(item, int | np.integer | np.bool_) for item in numbers):
        return np.array(list(map(int, numbers)), object).reshape(items.shape)  # exact at any size
    if not all(isinstance(item, int | float | np.generic) for item in numbers):
        raise TypeError(f"a constant is made of numbers, not of {value!r}")
    return np.array(numbers, np.float64).reshape(items.shape)


def _report_copy_to_host(value: Buffer) -> None:
    policy = current().graph.strict_device_placement
    message = f"a constant is copied from {value.device} to the host; move it with .to(CPU())"
    if policy is policy.Error:
        raise GraphError(message)
    if policy is policy.Warn:
        warnings.warn(message, RefgraphWarning, stacklevel=3)


def constant_external(
    name: str, type: TensorType, align: int | None = None, is_placeholder: bool = False
) -> TensorValue:
    """The weight of this name. In a subgraph, a placeholder's name follows each call's `prefix`."""
    if not isinstance(type, TensorType):
        raise TypeError(f"a weight needs a TensorType, not {type!r}")
    return retyped(current().external(External(name, type, is_placeholder)), type.device)


def shape_to_tensor(shape: ShapeLike) -> TensorValue:
    """The sizes as an int64 vector on the host."""
    return vector(Shape(shape))


def range(
    start: TensorValueLike,
    stop: TensorValueLike,
    step: TensorValueLike = 1,
    out_dim: DimLike | None = None,
    *,
    dtype: DType,
    device: Device | DeviceRef,
) -> TensorValue:
    """start, start + step and so on, short of `stop`. Tensors among them need `out_dim`."""
    bounds = [_plain(bound) for bound in (start, stop, step)]
    if isinstance(bounds[2], int | float) and bounds[2] == 0:
        raise GraphError("the step of a range cannot be 0")
    length = _length(*bounds)
    if length is None and out_dim is None:
        raise GraphError("the length of this range is not known; name it with `out_dim`")
    # Counted in a wide type, so that the length does not depend on how the bounds round.
    wide = DType.float64 if dtype.is_float() and not all(map(_whole, bounds)) else DType.int64
    if wide is DType.int64 and isinstance(length, StaticDim) and length != 0:
        _check_ends(bounds[0], bounds[2], int(length), dtype)
    scalars = [adopt(bound, wide, HOST) for bound in bounds]
    for x in scalars:
        if any(dim != 1 for dim in x.shape):
            raise GraphError(f"the bounds of a range are scalars, not {x.type}")
    operands = [cast(x.reshape([]), wide) for x in scalars]
    shape = None if length is None else [length]
    result = cast(
        emit("Range", *operands, shape=shape, device=DeviceRef.from_device(device)), dtype
    )
    return result if out_dim is None else claim(result, [out_dim], "the length of the range")


def _check_ends(start: Any, step: Any, length: int, dtype: DType) -> None:
    """Refuses a range that would wrap around in its dtype."""
    if isinstance(start, int) and isinstance(step, int):
        convert(np.array([start, start + (length - 1) * step], object), dtype)


def _plain(bound: Any) -> Any:
    if isinstance(bound, StaticDim):
        return int(bound)
    return bound.item() if isinstance(bound, np.generic | np.ndarray) and bound.size == 1 else bound


def _whole(bound: Any) -> bool:
    return isinstance(bound, int | Dim) or (
        isinstance(bound, TensorValue) and not bound.dtype.is_float()
    )


def _length(start: Any, stop: Any, step: Any) -> Dim | None:
    if isinstance(step, int) and isinstance(start, int | Dim) and isinstance(stop, int | Dim):
        distance = (form_of(stop) - form_of(start)) * (1 if step > 0 else -1)
        return from_form(dims.maximum(dims.ceil_divide(distance, abs(step)), 0))
    if all(isinstance(bound, int | float) for bound in (start, stop, step)):
        return Dim(max(math.ceil((stop - start) / step), 0))
    return None


def hann_window(
    window_length: int, device: DeviceRef, periodic: bool = True, dtype: DType = DType.float32
) -> TensorValue:
    """A raised cosine that starts at 0. A `periodic` one stops a step before it returns to 0."""
    if not isinstance(window_length, int):
        raise TypeError(f"the length of a window is an int, not {window_length!r}")
    if window_length < 0:
        raise GraphError(f"the length of a window cannot be {window_length}")
    if window_length <= 1:
        return constant([1] * window_length, dtype, device)
    size, on = np.array(window_length, np.int64), DeviceRef.from_device(device)
    return emit("HannWindow", size, device=on, periodic=periodic, output_datatype=dtype)
