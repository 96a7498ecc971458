"""Devices, and the arrays that a model takes and gives, under MAX's names."""

from refgraph.driver.buffer import Buffer
from refgraph.driver.devices import (
    CPU,
    Accelerator,
    Device,
    DeviceSpec,
    accelerator_api,
    accelerator_count,
    load_devices,
    scan_available_devices,
)
from refgraph.driver.dlpack import DLPackArray

__all__ = [
    "CPU",
    "Accelerator",
    "Buffer",
    "DLPackArray",
    "Device",
    "DeviceSpec",
    "accelerator_api",
    "accelerator_count",
    "load_devices",
    "scan_available_devices",
]
