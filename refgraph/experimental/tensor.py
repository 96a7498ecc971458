"""`Tensor`, and the dtype and the device that a new one has by default."""

from refgraph.graph import TensorType
from refgraph.trace import Tensor
from refgraph.trace.defaults import default_device, default_dtype, defaults

__all__ = ["Tensor", "TensorType", "default_device", "default_dtype", "defaults"]
