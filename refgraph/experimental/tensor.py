"""`Tensor`, and the dtype and the device that a new one has by default."""

from collections.abc import Iterator
from contextlib import contextmanager

from refgraph.graph import TensorType
from refgraph.trace import Tensor
from refgraph.trace.defaults import default_device, default_dtype, defaults

__all__ = ["Tensor", "TensorType", "default_device", "default_dtype", "defaults", "defaults_like"]


@contextmanager
def defaults_like(like: Tensor) -> Iterator[None]:
    """New tensors get the dtype and the device of `like`."""
    with default_dtype(like.dtype), default_device(like.device):
        yield
