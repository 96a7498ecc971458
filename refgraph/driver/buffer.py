"""`Buffer`: an array with the label of a device. It is CuPy's on a GPU, and otherwise NumPy's."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, overload

import numpy as np

from refgraph.driver import dlpack, gpus
from refgraph.driver.devices import CPU, Accelerator, Device, is_gpu
from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.ir.dtypes import Array


class Buffer:
    """An array that a model takes or gives. A new one holds zeros."""

    def __init__(self, dtype: DType, shape: Iterable[int], device: Device | None = None) -> None:
        self._device = device or CPU()
        self._array: Any = placed(np.zeros(tuple(map(int, shape)), dtype.to_numpy()), self._device)

    @classmethod
    def _around(cls, array: Any, device: Device) -> "Buffer":
        """The array stays where it is, so one on the host can have a GPU's label."""
        buffer = cls(DType.from_numpy(array.dtype), ())
        buffer._array, buffer._device = array, device
        return buffer

    @classmethod
    def zeros(cls, shape: Iterable[int], dtype: DType, device: Device | None = None) -> "Buffer":
        return cls(dtype, shape, device)

    @classmethod
    def scalar(cls, value: Any, dtype: DType, device: Device | None = None) -> "Buffer":
        array, device = np.array(value, dtype.to_numpy()).reshape(()), device or CPU()
        return cls._around(placed(array, device), device)

    @classmethod
    def from_numpy(cls, arr: Array) -> "Buffer":
        """Shares the array's memory, unless it is not contiguous: then it is copied."""
        return cls._around(np.asarray(array_of(arr), order="C"), CPU())

    @classmethod
    def from_dlpack(cls, array: Any, *, copy: bool | None = None) -> "Buffer":
        """Shares the memory of a contiguous array, or with `copy=True` copies any array."""
        contents = memory_of(array)
        if not copy and not contents.flags.c_contiguous:
            raise InputError("the array is not contiguous; pass copy=True")
        found = CPU() if isinstance(contents, np.ndarray) else Accelerator(contents.device.id)
        device = array.device if isinstance(array, Buffer) else found
        return cls._around(_copied(contents) if copy else contents, device)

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
        return tuple(self._array.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements, not in bytes."""
        return tuple(stride // self.element_size for stride in self._array.strides)

    @property
    def pinned(self) -> bool:
        return False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def num_elements(self) -> int:
        return int(self._array.size)

    @property
    def element_size(self) -> int:
        return int(self._array.itemsize)

    @property
    def is_host(self) -> bool:
        return self._device.is_host

    @property
    def is_contiguous(self) -> bool:
        return bool(self._array.flags.c_contiguous)

    def to_numpy(self) -> Array:
        """Shares memory with a buffer on the host, and copies one on an accelerator."""
        array = array_of(self)
        return array.copy() if array is self._array and not self.is_host else array

    def item(self) -> Any:
        return array_of(self).item()

    def copy(self, device: Device | None = None) -> "Buffer":
        device = device or self._device
        moved = placed(self._array, device)
        return self._around(_copied(moved) if moved is self._array else moved, device)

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
        self[...] = src.contiguous().view(self.dtype, self.shape)

    def __getitem__(self, index: Any) -> "Buffer":
        """A view, also of a single element."""
        parts = index if isinstance(index, tuple) else (index,)
        complete = any(part is ... for part in parts)
        with _using(self._array):
            return self._around(self._array[parts if complete else (*parts, ...)], self._device)

    def __setitem__(self, index: Any, value: Any) -> None:
        given = memory_of(value) if isinstance(value, Buffer) or gpus.is_on_gpu(value) else value
        if isinstance(self._array, np.ndarray):
            given = gpus.to_host(given) if gpus.is_on_gpu(given) else given
        else:
            given = given if gpus.is_on_gpu(given) else np.asarray(given, self._array.dtype)
            given = placed(given, Accelerator(self._array.device.id))
        with _using(self._array):
            self._array[index] = given

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.to_numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if isinstance(self._array, np.ndarray):
            return dlpack.export(self._array, **options)
        with _using(self._array):
            return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, number = self._array.__dlpack_device__()
        return kind, number

    def __repr__(self) -> str:
        return f"Buffer({self.dtype}, {self.shape}, {self._device})"


class Unloaded(Buffer):
    """The zeros that stand for a weight without a value, in a module's `state_dict`."""


def is_unloaded(given: Any) -> bool:
    """Whether it is such zeros, and nobody has filled them in."""
    return isinstance(given, Unloaded) and given.num_elements > 0 and not array_of(given).any()


def memory_of(source: Any) -> Any:
    """The memory of a Buffer or of any other DLPack array, not copied: NumPy's array or CuPy's."""
    if isinstance(source, Buffer):
        return source._array
    return gpus.adopt(source) if gpus.is_on_gpu(source) else dlpack.as_array(source)


def array_of(source: Any) -> Array:
    """The same on the host, and so a copy of what is on a GPU."""
    memory = memory_of(source)
    return memory if isinstance(memory, np.ndarray) else gpus.to_host(memory)


def placed(array: Any, device: Device) -> Any:
    """The array itself if it is in that device's memory, and otherwise a copy there."""
    if not is_gpu(device) or array.dtype not in gpus.DTYPES:
        return array_of(array)
    if not isinstance(array, np.ndarray) and array.device.id == device.id:
        return array
    return gpus.to_gpu(array_of(array), device.id)


def _using(array: Any) -> AbstractContextManager[Any]:
    return nullcontext() if isinstance(array, np.ndarray) else gpus.using(array.device.id)


def _copied(array: Any) -> Any:
    with _using(array):
        return array.copy()
