"""Rotary position embeddings whose table is a parameter."""

from refgraph.experimental.nn.rope import rope, yarn
from refgraph.experimental.nn.rope.rope import RotaryEmbedding, TransposedRotaryEmbedding

__all__ = ["RotaryEmbedding", "TransposedRotaryEmbedding", "rope", "yarn"]
