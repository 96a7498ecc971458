"""Attention of a sequence to itself, without a cache."""

import enum
import math
from collections.abc import Sequence
from functools import partial

from refgraph.dtype import DType
from refgraph.errors import InputError
from refgraph.graph import DeviceRef, TensorValue, ops
from refgraph.graph.ops.layers import attention
from refgraph.graph.ops.validation import check_rank
from refgraph.graph.type import HOST
from refgraph.nn.layer import Module
from refgraph.nn.linear import Linear

__all__ = ["MHAMaskVariant", "MultiheadAttention"]


class MHAMaskVariant(enum.Enum):
    NULL_MASK = "null"
    CAUSAL_MASK = "causal"


class MultiheadAttention(Module):
    """Its layers are `q_proj`, `k_proj`, `v_proj` and `o_proj`. With `stacked_qkv`, the first three
    are the rows of one `qkv_proj`."""

    def __init__(
        self,
        num_attention_heads: int,
        hidden_size: int,
        devices: Sequence[DeviceRef] | None = None,
        dtype: DType = DType.float32,
        scale: float | None = None,
        qkv_has_bias: bool = False,
        o_proj_has_bias: bool = False,
        stacked_qkv: bool = False,
    ) -> None:
        if num_attention_heads < 1 or hidden_size % num_attention_heads:
            raise InputError(f"{num_attention_heads} heads do not divide the size {hidden_size}")
        self.devices = [HOST] if devices is None else devices
        if len(self.devices) != 1:
            raise InputError(f"refgraph's attention runs on one device, not {len(self.devices)}")
        self.num_heads, self.head_dim = num_attention_heads, hidden_size // num_attention_heads
        self.embed_dim, self.stacked_qkv = hidden_size, stacked_qkv
        self.scale = 1 / math.sqrt(self.head_dim) if scale is None else scale
        linear = partial(Linear, hidden_size, dtype=dtype, device=self.devices[0])
        if stacked_qkv:
            self.qkv_proj = linear(3 * hidden_size, has_bias=qkv_has_bias)
        else:
            self.q_proj, self.k_proj, self.v_proj = (
                linear(hidden_size, has_bias=qkv_has_bias) for _ in range(3)
            )
        self.o_proj = linear(hidden_size, has_bias=o_proj_has_bias)

    def __call__(
        self, x: TensorValue, *, mask_variant: MHAMaskVariant = MHAMaskVariant.NULL_MASK
    ) -> TensorValue:
        """`x` is (batch, sequence, hidden_size)."""
        check_rank(x, 3, "the input")
        if self.stacked_qkv:
            q, k, v = ops.chunk(self.qkv_proj(x), 3, axis=-1)
        else:
            q, k, v = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        options = {
            "q_num_heads": self.num_heads,
            "kv_num_heads": self.num_heads,
            "scale": float(self.scale),
            "is_causal": MHAMaskVariant(mask_variant) is MHAMaskVariant.CAUSAL_MASK,
        }
        return self.o_proj(attention(q, k, v, options))
