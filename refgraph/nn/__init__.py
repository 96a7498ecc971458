"""Modules that hold `Weight`s and build on the Graph API. See `docs/modules.md`."""

from refgraph.nn.activation import clamp
from refgraph.nn.attention import MultiheadAttention
from refgraph.nn.conv import Conv1D, Conv2d, Conv3D
from refgraph.nn.conv_transpose import ConvTranspose1d, WeightNormConvTranspose1d
from refgraph.nn.embedding import Embedding
from refgraph.nn.layer import LayerList, Module
from refgraph.nn.linear import MLP, Linear
from refgraph.nn.norm import ConstantLayerNorm, GroupNorm, LayerNorm, RMSNorm
from refgraph.nn.rotary_embedding import (
    DynamicRotaryEmbedding,
    LinearScalingParams,
    Llama3RopeScalingParams,
    Llama3RotaryEmbedding,
    LongRoPERotaryEmbedding,
    LongRoPEScalingParams,
    RotaryEmbedding,
    YarnRotaryEmbedding,
    YarnScalingParams,
)
from refgraph.nn.sequential import Identity, Sequential

__all__ = [
    "MLP",
    "ConstantLayerNorm",
    "Conv1D",
    "Conv2d",
    "Conv3D",
    "ConvTranspose1d",
    "DynamicRotaryEmbedding",
    "Embedding",
    "GroupNorm",
    "Identity",
    "LayerList",
    "LayerNorm",
    "Linear",
    "LinearScalingParams",
    "Llama3RopeScalingParams",
    "Llama3RotaryEmbedding",
    "LongRoPERotaryEmbedding",
    "LongRoPEScalingParams",
    "Module",
    "MultiheadAttention",
    "RMSNorm",
    "RotaryEmbedding",
    "Sequential",
    "WeightNormConvTranspose1d",
    "YarnRotaryEmbedding",
    "YarnScalingParams",
    "clamp",
]
