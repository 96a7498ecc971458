"""Modules that hold `Weight`s and build on the Graph API. See `docs/modules.md`."""

from refgraph.nn.embedding import Embedding
from refgraph.nn.layer import LayerList, Module
from refgraph.nn.linear import MLP, Linear
from refgraph.nn.norm import LayerNorm, RMSNorm
from refgraph.nn.sequential import Identity, Sequential

__all__ = [
    "MLP",
    "Embedding",
    "Identity",
    "LayerList",
    "LayerNorm",
    "Linear",
    "Module",
    "RMSNorm",
    "Sequential",
]
