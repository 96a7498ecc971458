"""PyTorch's own kernels, one call at a time."""

import torch

from refgraph.pytorch.compilers import eager as prepare

VERSION = str(torch.__version__)

__all__ = ["prepare"]
