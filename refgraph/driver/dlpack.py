"""Sharing arrays through DLPack, also in the float types that NumPy's own exchange refuses.

Such an array crosses NumPy's border as unsigned integers of the same width, and the type code in
its capsule is rewritten on the way.
"""

import ctypes
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from refgraph.errors import InputError
from refgraph.ir import dtypes, torch_tensors
from refgraph.ir.dtypes import Array

_UNSIGNED = 1
_CODES = {
    dtypes.BFLOAT16: 4,
    dtypes.FLOAT8_E4M3FN: 10,
    dtypes.FLOAT8_E4M3FNUZ: 11,
    dtypes.FLOAT8_E5M2: 12,
    dtypes.FLOAT8_E5M2FNUZ: 13,
    dtypes.FLOAT8_E8M0: 14,
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


@runtime_checkable
class DLPackArray(Protocol):
    def __dlpack__(self, *, stream: Any = None) -> Any: ...

    def __dlpack_device__(self) -> Any: ...


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: Any) -> Any:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        return _Versioned.from_address(address).tensor
    if name == b"dltensor":
        return _Tensor.from_address(address)
    raise BufferError(f"its capsule is named {name!r}")


def export(array: Array, **options: Any) -> Any:
    """A capsule that shares the array's memory."""
    if array.dtype not in _CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**options)
    _tensor_in(capsule).code = _CODES[array.dtype]
    return capsule


@dataclass
class _Disguised:
    source: Any
    dtype: dtypes.DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if tensor.code in _DTYPES:
            self.dtype, tensor.code = _DTYPES[tensor.code], _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()


def as_array(source: Any) -> Array:
    """A NumPy array that shares the memory of any DLPack array on the host."""
    if isinstance(source, np.ndarray | np.generic):
        return np.asarray(source)
    if not isinstance(source, DLPackArray):
        raise InputError(f"expected an array that supports DLPack, not a {type(source).__name__}")
    held: Any = source
    disguised = _Disguised(held.detach() if torch_tensors.is_tensor(held) else held)
    try:
        array = np.from_dlpack(disguised)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"cannot read this {type(source).__name__}: {error}") from None
    return array if disguised.dtype is None else array.view(disguised.dtype)
