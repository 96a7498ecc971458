"""A decoder of `transformers` with its cache, as `torch.onnx.export(dynamo=True)` writes it."""

from pathlib import Path

import torch
from transformers import DynamicCache, PreTrainedModel


class WithCache(torch.nn.Module):
    """The cache goes in and out as a list of tensors: each layer's keys, then its values."""

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None, past: list[torch.Tensor]
    ) -> list[torch.Tensor]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(input_ids, attention_mask, past_key_values=cache, use_cache=True).logits
        return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


def export(
    model: PreTrainedModel,
    path: Path,
    *,
    batch: int = 2,
    steps: int = 3,
    past: int = 5,
    dynamic: bool = True,
    masked: bool = True,
    **options: object,
) -> None:
    config = model.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    shape = (batch, getattr(config, "num_key_value_heads", config.num_attention_heads), past, size)
    count = 2 * config.num_hidden_layers if past else 0
    cache = [torch.randn(shape, dtype=model.dtype) for _ in range(count)]
    mask = torch.ones(batch, past + steps, dtype=torch.int64) if masked else None
    axes = (
        {0: "batch", 1: "steps"},
        {0: "batch", 1: "total"} if masked else None,
        [{0: "batch", 2: "past"}] * count,
    )
    arguments = (torch.zeros(batch, steps, dtype=torch.int64), mask, cache)
    shapes = axes if dynamic else None
    wrapped = WithCache(model).eval()
    torch.onnx.export(
        wrapped, arguments, path, dynamo=True, dynamic_shapes=shapes, verbose=False, **options
    )
