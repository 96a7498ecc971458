"""Devices, and the arrays that a model takes and gives, under MAX's names."""

from refgraph.driver.buffer import Buffer
from refgraph.driver.devices import CPU, Accelerator, Device, accelerator_count
from refgraph.driver.dlpack import DLPackArray

__all__ = ["CPU", "Accelerator", "Buffer", "DLPackArray", "Device", "accelerator_count"]
