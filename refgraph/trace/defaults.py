"""The dtype and the device of a new tensor that names neither."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from refgraph.driver import CPU, Device
from refgraph.dtype import DType
from refgraph.graph import DeviceRef
from refgraph.trace.frames import setting

DTYPE: ContextVar[DType | None] = ContextVar("default dtype", default=None)
DEVICE: ContextVar[Device | None] = ContextVar("default device", default=None)


def defaults(
    dtype: DType | None = None, device: Device | DeviceRef | None = None
) -> tuple[DType, Device]:
    """Fills in what is None: the CPU, and float32 there or bfloat16 on an accelerator."""
    place = DeviceRef.from_device(device or DEVICE.get() or CPU()).to_device()
    return dtype or DTYPE.get() or (DType.float32 if place.is_host else DType.bfloat16), place


def default_dtype(dtype: DType) -> AbstractContextManager[None]:
    return setting(DTYPE, dtype)


def default_device(device: Device | DeviceRef) -> AbstractContextManager[None]:
    return setting(DEVICE, DeviceRef.from_device(device).to_device())
