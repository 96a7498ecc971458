"""The layouts of arguments. In refgraph a tensor is on one device."""

from refgraph.trace import BufferLayout, TensorLayout

__all__ = ["BufferLayout", "TensorLayout"]
