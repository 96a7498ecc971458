"""Modules that hold tensors. See `docs/modules.md`."""

from refgraph.experimental.nn.conv import Conv2d
from refgraph.experimental.nn.embedding import Embedding
from refgraph.experimental.nn.linear import Linear
from refgraph.experimental.nn.module import Module, module_dataclass
from refgraph.experimental.nn.norm import GemmaRMSNorm, GroupNorm, LayerNorm, RMSNorm
from refgraph.experimental.nn.rope import RotaryEmbedding, TransposedRotaryEmbedding
from refgraph.experimental.nn.sequential import ModuleList, Sequential
from refgraph.trace import as_subgraph

__all__ = [
    "Conv2d",
    "Embedding",
    "GemmaRMSNorm",
    "GroupNorm",
    "LayerNorm",
    "Linear",
    "Module",
    "ModuleList",
    "RMSNorm",
    "RotaryEmbedding",
    "Sequential",
    "TransposedRotaryEmbedding",
    "as_subgraph",
    "module_dataclass",
]
