"""A caller's `torch.Tensor` as an array. Nothing here imports PyTorch: whoever has one did."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType

_RENAMED = {"float8_e8m0fnu": dtypes.FLOAT8_E8M0}


def is_tensor(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def dtype_of(dtype: object) -> DType:
    name = str(dtype).removeprefix("torch.")
    if (found := _RENAMED.get(name, dtypes.BY_NAME.get(name))) is None:
        raise InputError(f"refgraph has no dtype like {dtype}")
    return found


def as_array(x: Any) -> Any:
    """A tensor on the CPU keeps its memory and its strides. What is no tensor stays as it is."""
    if not is_tensor(x):
        return x
    torch, dtype = sys.modules["torch"], dtype_of(x.dtype)
    if x.is_meta or x.is_nested or x.layout != torch.strided:
        kind = "meta" if x.is_meta else "nested" if x.is_nested else x.layout
        raise InputError(f"a {kind} tensor is no array; give a dense one that holds its values")
    try:
        if dtype.isbuiltin == 1:
            return x.numpy(force=True)
        return x.detach().cpu().view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"cannot read this {type(x).__name__}: {error}") from None


def as_arrays(given: Any) -> Any:
    """The same for each item of a dict or a list, at any depth."""
    if isinstance(given, Mapping):
        return {key: as_arrays(x) for key, x in given.items()}
    return list(map(as_arrays, given)) if isinstance(given, list | tuple) else as_array(given)


def as_tensor(array: Array) -> Any:
    """The reverse. It shares the array's memory, unless PyTorch cannot hold that."""
    torch = sys.modules["torch"]
    if not array.flags.writeable or any(step < 0 for step in array.strides):
        array = array.copy()
    if array.dtype.type.__module__ == "numpy":  # `isbuiltin` is lost when an array is pickled
        return torch.from_numpy(array)
    name = next((key for key, x in _RENAMED.items() if x == array.dtype), None)
    dtype = getattr(torch, name or dtypes.name_of(array.dtype))
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)


def overwrite(target: Any, array: Array) -> None:
    """Of an array, or of a tensor on any device."""
    if is_tensor(target):
        target.detach().copy_(as_tensor(array))
    else:
        np.copyto(target, array)
