"""`Buffer`: a NumPy array with the label of a device."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, overload

import numpy as np

from refgraph.driver import dlpack
from refgraph.driver.devices import CPU, Device
from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.ir.dtypes import Array


class Buffer:
    """An array that a model takes or gives. A new one holds zeros."""

    def __init__(self, dtype: DType, shape: Iterable[int], device: Device | None = None) -> None:
        self._array: Array = np.zeros(tuple(map(int, shape)), dtype.to_numpy())
        self._device = device or CPU()

    @classmethod
    def _around(cls, array: Array, device: Device) -> "Buffer":
        buffer = cls(DType.from_numpy(array.dtype), (), device)
        buffer._array = array
        return buffer

    @classmethod
    def zeros(cls, shape: Iterable[int], dtype: DType, device: Device | None = None) -> "Buffer":
        return cls(dtype, shape, device)

    @classmethod
    def scalar(cls, value: Any, dtype: DType, device: Device | None = None) -> "Buffer":
        return cls._around(np.array(value, dtype.to_numpy()).reshape(()), device or CPU())

    @classmethod
    def from_numpy(cls, arr: Array) -> "Buffer":
        """Shares the array's memory, unless it is not contiguous: then it is copied."""
        return cls._around(np.asarray(array_of(arr), order="C"), CPU())

    @classmethod
    def from_dlpack(cls, array: Any, *, copy: bool | None = None) -> "Buffer":
        """Shares the memory of a contiguous array, or with `copy=True` copies any array."""
        contents = array_of(array)
        if not copy and not contents.flags.c_contiguous:
            raise InputError("the array is not contiguous; pass copy=True")
        device = array.device if isinstance(array, Buffer) else CPU()
        return cls._around(contents.copy() if copy else contents, device)

    @classmethod
    def mmap(
        cls,
        filename: str | os.PathLike[str],
        dtype: DType,
        shape: Iterable[int],
        mode: Literal["copyonwrite", "readonly", "readwrite", "c", "r", "r+"] = "copyonwrite",
        offset: int = 0,
    ) -> "Buffer":
        mapped = np.memmap(filename, dtype.to_numpy(), mode, offset, tuple(map(int, shape)))
        return cls._around(np.asarray(mapped), CPU())

    @property
    def device(self) -> Device:
        return self._device

    @property
    def dtype(self) -> DType:
        return DType.from_numpy(self._array.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, not in bytes."""
        return tuple(stride // self.element_size for stride in self._array.strides)

    @property
    def pinned(self) -> bool:
        return False

    @property
    def rank(self) -> int:
        return self._array.ndim

    @property
    def num_elements(self) -> int:
        return self._array.size

    @property
    def element_size(self) -> int:
        return self._array.itemsize

    @property
    def is_host(self) -> bool:
        return self._device.is_host

    @property
    def is_contiguous(self) -> bool:
        return self._array.flags.c_contiguous

    def to_numpy(self) -> Array:
        """Shares memory with a buffer on the host, and copies one on an accelerator."""
        return self._array if self.is_host else self._array.copy()

    def item(self) -> Any:
        return self._array.item()

    def copy(self, device: Device | None = None) -> "Buffer":
        return self._around(self._array.copy(), device or self._device)

    def contiguous(self) -> "Buffer":
        return self if self.is_contiguous else self.copy()

    @overload
    def to(self, device: Device) -> "Buffer": ...
    @overload
    def to(self, device: Sequence[Device]) -> "list[Buffer]": ...
    def to(self, device: Device | Sequence[Device]) -> "Buffer | list[Buffer]":
        """The buffer itself if it is on that device, and otherwise a copy."""
        if isinstance(device, Device):
            return self if device == self._device else self.copy(device)
        if not isinstance(device, list | tuple):
            raise TypeError(f"expected a Device, such as CPU(), not {device!r}")
        return [self.to(one) for one in device]

    def view(self, dtype: DType, shape: Iterable[int] | None = None) -> "Buffer":
        """The same bytes read as another type. Without `shape`, only the last size changes."""
        if not self.is_contiguous:
            raise InputError("only a contiguous buffer can be viewed")
        if shape is None:
            return self._around(self._array.view(dtype.to_numpy()), self._device)
        flat = self._array.reshape(-1).view(dtype.to_numpy())
        return self._around(flat.reshape(tuple(map(int, shape))), self._device)

    def inplace_copy_from(self, src: "Buffer") -> None:
        if (src.dtype, src.num_elements) != (self.dtype, self.num_elements):
            raise InputError(f"cannot copy {src} into {self}")
        self._array[...] = src._array.reshape(self.shape)

    def __getitem__(self, index: Any) -> "Buffer":
        """A view, also of a single element."""
        parts = index if isinstance(index, tuple) else (index,)
        complete = any(part is ... for part in parts)
        return self._around(self._array[parts if complete else (*parts, ...)], self._device)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = value._array if isinstance(value, Buffer) else value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export(self._array, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.HOST

    def __repr__(self) -> str:
        return f"Buffer({self.dtype}, {self.shape}, {self._device})"


def array_of(source: Any) -> Array:
    """The memory of a Buffer or of any other DLPack array, not copied."""
    return source._array if isinstance(source, Buffer) else dlpack.as_array(source)
