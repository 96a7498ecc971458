"""Real GPUs, through CuPy, which is imported only when one is asked for."""

import sys
from importlib import import_module
from types import TracebackType
from typing import Any

import numpy as np

from refgraph.errors import DeviceError, InputError
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array

HOW_TO_INSTALL = (
    "Install refgraph's extra `cuda12` or `cuda13`, whichever version `nvidia-smi` shows, such as"
    " with `pip install '.[cuda12]'` in refgraph's source folder"
)
_WITHOUT_ONE = 'To go without a GPU, pass engine="reference", which simulates any devices, or "cpu"'

DTYPES = frozenset(
    {dtypes.BFLOAT16, *(dtype for dtype in dtypes.TABLE if dtype.isbuiltin == 1)} - {dtypes.STRING}
)
"""Those that CuPy's arrays can have."""

_CUDA, _MANAGED = 2, 13
"""DLPack's kinds of device."""


def required(number: int) -> Any:
    """CuPy, if it can use this GPU."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        cause = next((line for line in str(error).splitlines() if line.strip(" =")), "")
        raise DeviceError(
            f"a GPU needs CuPy, which did not load ({cause}). {HOW_TO_INSTALL}. {_WITHOUT_ONE}"
        ) from error
    try:
        found = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy finds no GPU ({error}). Check that `nvidia-smi` lists one, that its CUDA version"
            f" is no older than CuPy's, and that CUDA_VISIBLE_DEVICES does not hide it."
            f" {_WITHOUT_ONE}"
        ) from error
    if number >= found:
        raise DeviceError(f"there is no GPU {number}: CuPy finds {found}. {_WITHOUT_ONE}")
    return cupy


def count() -> int:
    try:
        return int(required(0).cuda.runtime.getDeviceCount())
    except DeviceError:
        return 0


class Using:
    """Makes a GPU the current one, gives its current stream, and explains what goes wrong there."""

    def __init__(self, cupy: Any, number: int) -> None:
        self._cuda, self._number = cupy.cuda, number

    def __enter__(self) -> Any:
        try:
            self._device = self._cuda.Device(self._number).__enter__()
        except RuntimeError as error:  # the first use makes a context, which takes memory
            raise self._explained(error) or error from error
        return self._cuda.get_current_stream()

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._device.__exit__(kind, error, trace)
        if error and (explained := self._explained(error)):
            raise explained from error

    def _explained(self, error: BaseException) -> DeviceError | None:
        failures = (self._cuda.runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError)
        if not isinstance(error, (MemoryError, *failures)):
            return None
        if getattr(error, "status", 2) != 2:  # which both of CUDA's interfaces give for no memory
            return DeviceError(f"GPU {self._number} failed: {error}")
        return DeviceError(
            f"GPU {self._number} has no memory left ({error}). Use a smaller batch or 16-bit"
            ' floats, drop the models and arrays that you no longer need, or pass engine="cpu"'
        )


def using(number: int) -> Using:
    return Using(required(number), number)


def is_on_gpu(x: Any) -> bool:
    if isinstance(x, np.ndarray) or not hasattr(x, "__dlpack_device__"):
        return False
    return x.__dlpack_device__()[0] in (_CUDA, _MANAGED)


def adopt(x: Any) -> Any:
    """A CuPy array that shares the memory of any DLPack array on a GPU. CuPy's current stream
    waits for whatever still writes it."""
    if isinstance(x, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return x
    cupy = required(0)
    try:
        return cupy.from_dlpack(x)
    except (BufferError, RuntimeError, TypeError) as error:
        raise InputError(f"cannot read this {type(x).__name__}: {error}") from None


def to_host(x: Any) -> Array:
    """A copy of a CuPy array."""
    with using(x.device.id):
        return np.asarray(x.get())


def to_gpu(x: Array, number: int) -> Any:
    """A copy of a NumPy array."""
    with using(number) as stream:
        array = required(number).array(x, order="C")
        stream.synchronize()
        return array
