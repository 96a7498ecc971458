"""A Llama with `refgraph.nn`: one subgraph for all its blocks, and buffers for its cache.

    pip install --editable '.[hub]' 'tokenizers>=1'
    python examples/llama.py "The capital of France is" --tokens 20

One graph serves the prompt and each later token. Its blocks call one body, each with its own
weights and cache. A chain puts the store into a cache before the load from it. The rotary table
and the transposed weights depend on no input, so the engine folds them once.
"""

import argparse
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from refgraph import nn
from refgraph.dtype import DType
from refgraph.engine import InferenceSession
from refgraph.graph import BufferType, BufferValue, DeviceRef, TensorType, TensorValue, ops
from refgraph.graph.weights import read_safetensors
from refgraph.trace import as_subgraph

CPU, FLOAT, INT = DeviceRef.CPU(), DType.float32, DType.int64


@dataclass(frozen=True)
class Config:
    """Named as in a checkpoint's `config.json`."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    max_position_embeddings: int
    rms_norm_eps: float
    rope_theta: float

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads


class Attention(nn.Module):
    """Each head of keys and values serves a group of query heads."""

    def __init__(self, config: Config, capacity: int) -> None:
        width, heads = config.hidden_size, config.num_attention_heads
        self.groups, self.size = config.num_key_value_heads, config.head_size
        self.q_proj = nn.Linear(width, width, FLOAT, CPU)
        self.k_proj = nn.Linear(width, self.groups * self.size, FLOAT, CPU)
        self.v_proj = nn.Linear(width, self.groups * self.size, FLOAT, CPU)
        self.o_proj = nn.Linear(width, width, FLOAT, CPU)
        self.rope = nn.RotaryEmbedding(width, heads, config.rope_theta, capacity, interleaved=False)

    def __call__(self, x: TensorValue, cache: BufferValue, start: TensorValue) -> TensorValue:
        """`x` is [new, width], and `cache` is [keys and values, capacity, groups, size]."""
        new, capacity = x.shape[0], cache.shape[1]
        q, k, v = (
            project(x).reshape([new, -1, self.size])
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = self.rope(q, start), self.rope(k, start)
        cache[:, (slice(start, start + new), new)] = ops.stack([k, v])

        # As [groups, heads in a group, positions, size], where the cache broadcasts over the heads.
        q = q.reshape([new, self.groups, -1, self.size]).permute([1, 2, 0, 3])
        stored = cache[...].transpose(1, 2)[:, :, None]
        scores = q @ stored[0].T * self.rope.compute_scale()
        own = start + ops.range(0, new, dtype=INT, device=CPU)
        visible = ops.range(0, capacity, dtype=INT, device=CPU) <= own[:, None]
        mixed = ops.softmax(ops.where(visible, scores, -math.inf)) @ stored[1]
        return self.o_proj(mixed.permute([2, 0, 1, 3]).reshape(x.shape))


class Block(nn.Module):
    def __init__(self, config: Config, capacity: int) -> None:
        self.input_layernorm = nn.RMSNorm(config.hidden_size, FLOAT, config.rms_norm_eps)
        self.self_attn = Attention(config, capacity)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, FLOAT, config.rms_norm_eps)
        self.mlp = nn.MLP(FLOAT, None, config.hidden_size, config.intermediate_size, [CPU])

    def __call__(self, x: TensorValue, cache: BufferValue, start: TensorValue) -> TensorValue:
        x = x + self.self_attn(self.input_layernorm(x), cache, start)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """For texts of at most `capacity` tokens. Its embedding is its last layer too."""

    def __init__(self, config: Config, capacity: int) -> None:
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size, FLOAT, CPU)
        self.layers = nn.LayerList(Block(config, capacity) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, FLOAT, config.rms_norm_eps)
        self.cache_shape = [2, capacity, config.num_key_value_heads, config.head_size]

    def __call__(
        self, tokens: TensorValue, start: TensorValue, *caches: BufferValue
    ) -> TensorValue:
        """The logits after the last of `tokens`, the first of which is at the position `start`."""
        x = self.embed_tokens(tokens)
        for block, cache in zip(self.layers, caches, strict=True):
            x = as_subgraph(block, name="block")(x, cache, start)
        return self.norm(x[-1:]) @ self.embed_tokens.weight.T

    def input_types(self) -> list[TensorType | BufferType]:
        caches = [BufferType(FLOAT, self.cache_shape, CPU) for _ in self.layers]
        return [TensorType(INT, ["new"], CPU), TensorType(INT, [], CPU), *caches]


def generate(model: Llama, prompt: Sequence[int], count: int, engine: str) -> Iterator[int]:
    """The likeliest next token, `count` times."""
    compiled = model.compile(*model.input_types(), session=InferenceSession(engine=engine))
    caches = [np.zeros(model.cache_shape, np.float32) for _ in model.layers]
    tokens, start = prompt, 0
    for _ in range(count):
        (logits,) = compiled(np.array(tokens, np.int64), start, *caches)
        tokens, start = [int(logits.to_numpy().argmax())], start + len(tokens)
        yield tokens[0]


def download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def load_pretrained(repository: str, capacity: int) -> Llama:
    settings = json.loads(Path(download(repository, "config.json")).read_text())
    config = Config(**{field.name: settings[field.name] for field in fields(Config)})
    if settings.get("rope_scaling") or settings["hidden_act"] != "silu":
        raise SystemExit("this example has only plain rotary embeddings and SiLU")
    if capacity > config.max_position_embeddings:
        raise SystemExit(f"the model reads at most {config.max_position_embeddings} tokens")
    model = Llama(config, capacity)
    stored = read_safetensors(download(repository, "model.safetensors"))
    model.load_state_dict(
        {name.removeprefix("model."): array.astype(np.float32) for name, array in stored.items()}
    )
    return model


def main(arguments: Sequence[str] | None = None) -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with SmolLM2.")
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M", help="a repository on the hub"
    )
    parser.add_argument("--engine", default="cpu", choices=["cpu", "reference"])
    options = parser.parse_args(arguments)

    tokenizer = Tokenizer.from_file(download(options.model, "tokenizer.json")).compile()
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt or options.tokens < 1:
        parser.error("give a prompt and at least one new token")
    model = load_pretrained(options.model, capacity=len(prompt) + options.tokens)
    print(tokenizer.decode([*prompt, *generate(model, prompt, options.tokens, options.engine)]))


if __name__ == "__main__":
    main()
