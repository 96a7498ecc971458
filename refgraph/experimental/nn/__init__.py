"""Modules that hold tensors. See `docs/modules.md`."""

from refgraph.experimental.nn.embedding import Embedding
from refgraph.experimental.nn.linear import Linear
from refgraph.experimental.nn.module import Module, module_dataclass
from refgraph.experimental.nn.norm import LayerNorm, RMSNorm
from refgraph.experimental.nn.sequential import ModuleList, Sequential
from refgraph.trace import as_subgraph

__all__ = [
    "Embedding",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "RMSNorm",
    "Sequential",
    "as_subgraph",
    "module_dataclass",
]
