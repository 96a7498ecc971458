"""From what users pass to the IR's dtypes, arrays and attributes. PyTorch is never imported."""

from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from refgraph.errors import GraphError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.onnx.reader import read_node
from refgraph.onnx.tensors import read_tensor


def as_dtype(value: Any) -> DType:
    """From ONNX's number for it, a NumPy dtype or a PyTorch one."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return dtypes.from_code(int(value))
    if (name := str(value).removeprefix("torch.")) in dtypes.BY_NAME:
        return dtypes.BY_NAME[name]
    if isinstance(value, type | np.dtype):
        dtype = np.dtype(value)
        if dtype.kind in "US":
            return dtypes.STRING
        if dtype in dtypes.TABLE and (dtype != dtypes.STRING or value in (object, np.object_)):
            return dtype
    raise GraphError(f"{value!r} is not an element type; use one like onnx.TensorProto.FLOAT")


def is_tensor(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | onnx.TensorProto) or hasattr(value, "detach")


def as_array(value: Any) -> Array:
    """Python's integers become int64 and its floats float32. An array is not copied."""
    if isinstance(value, onnx.TensorProto):
        return read_tensor(value)
    if hasattr(value, "detach"):
        dtype, tensor = as_dtype(value.dtype), value.detach().cpu()
        # NumPy cannot take the small floats from PyTorch, but float32 holds each of them exactly.
        small = dtypes.is_float(dtype) and dtype.itemsize < 4 and dtype != dtypes.FLOAT16
        return np.asarray((tensor.float() if small else tensor).numpy(), dtype)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise GraphError(f"a {type(value).__name__} is not a tensor here: {error}") from None
    if array.dtype.kind in "US":
        return array.astype(str).astype(object)
    if array.dtype == dtypes.STRING and not all(isinstance(x, str) for x in array.flat):
        raise GraphError(f"expected a tensor of numbers or strings, not {repr(value)[:80]}")
    if array.dtype == dtypes.FLOAT64 and not is_tensor(value):
        return array.astype(np.float32)
    return array.astype(as_dtype(array.dtype.newbyteorder("=")), copy=False)


def as_attribute(name: str, value: Any, opsets: dict[str, int]) -> Any:
    match value:
        case onnx.AttributeProto():
            holder = onnx.NodeProto(attribute=[value])
            return read_node(holder, opsets).attributes[value.name]
        case onnx.GraphProto() | onnx.TensorProto() | onnx.SparseTensorProto() | onnx.TypeProto():
            return as_attribute(name, onnx.helper.make_attribute(name, value), opsets)
        case np.generic() if name == "value":  # a tensor in every operator that has it
            return as_array(value)
        case bytes():
            return value.decode("utf-8", "surrogateescape")
        case bool() | np.bool_() | int() | np.integer():
            return int(value)
        case float() | np.floating():
            return float(value)
        case str():
            return value
        case list() | tuple() | range() if not any(isinstance(x, Message) for x in value):
            items = tuple(as_attribute(name, item, opsets) for item in value)
            if any(all(isinstance(x, kind) for x in items) for kind in (int | float, str)):
                return items
        case _ if isinstance(value, type | np.dtype) or str(value).startswith("torch."):
            return dtypes.TABLE[as_dtype(value)].code
        case _ if is_tensor(value):
            return as_array(value)
    raise GraphError(f"the attribute {name!r} cannot be {repr(value)[:80]}")


def as_names(names: Any, what: str) -> list[str]:
    """One name or several. None stands for an omitted one."""
    listed = list(names) if isinstance(names, list | tuple) or _is_repeated(names) else [names]
    for name in listed:
        if name is not None and not isinstance(name, str):
            raise GraphError(f"{what} are names, not {type(name).__name__}: {repr(name)[:80]}")
    return [name or "" for name in listed]


def _is_repeated(value: Any) -> bool:
    """Whether it is a field such as `node.input`."""
    return hasattr(value, "MergeFrom") and hasattr(value, "__iter__")
