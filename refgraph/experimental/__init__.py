"""MAX's tensor API, at MAX's import paths. See `docs/modules.md`."""

from refgraph.experimental import functional, random, tensor
from refgraph.trace import Tensor

__all__ = ["Tensor", "functional", "random", "tensor"]
