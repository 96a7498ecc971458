"""GPT-2 with `nn.Module`, `as_subgraph` and a KV-cache buffer.

    pip install --editable '.[hub]' 'tokenizers>=1'
    python examples/gpt2.py "The quick brown fox" --tokens 20

One graph serves both the prompt and each later token: it takes any number of new tokens, stores
their keys and values in the cache, and attends to all that the cache holds so far.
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

CPU, FLOAT = DeviceRef.CPU(), DType.float32


@dataclass(frozen=True)
class Config:
    """Named as in a checkpoint's `config.json`."""

    vocab_size: int
    n_positions: int
    n_embd: int
    n_head: int
    n_layer: int
    layer_norm_epsilon: float = 1e-5


def linear(in_dim: int, out_dim: int) -> nn.Linear:
    return nn.Linear(in_dim, out_dim, FLOAT, CPU, has_bias=True)


def layer_norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.n_embd, [CPU], FLOAT, config.layer_norm_epsilon)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        self.heads, self.size = config.n_head, config.n_embd // config.n_head
        self.c_attn = linear(config.n_embd, 3 * config.n_embd)
        self.c_proj = linear(config.n_embd, config.n_embd)

    def __call__(self, x: TensorValue, cache: BufferValue, start: TensorValue) -> TensorValue:
        """`x` is [new, width], and `cache` is [keys and values, heads, capacity, size]."""
        new, capacity = x.shape[0], cache.shape[2]
        qkv = self.c_attn(x).reshape([new, 3, self.heads, self.size]).permute([1, 2, 0, 3])
        cache[:, :, (slice(start, start + new), new)] = qkv[1:]
        stored = cache[...]

        own = start + ops.range(0, new, dtype=DType.int64, device=CPU)
        visible = ops.range(0, capacity, dtype=DType.int64, device=CPU) <= own[:, None]
        scores = qkv[0] @ stored[0].T / math.sqrt(self.size)
        mixed = ops.softmax(ops.where(visible, scores, -math.inf)) @ stored[1]
        return self.c_proj(mixed.transpose(0, 1).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.c_fc = linear(config.n_embd, 4 * config.n_embd)
        self.c_proj = linear(4 * config.n_embd, config.n_embd)

    def __call__(self, x: TensorValue) -> TensorValue:
        return self.c_proj(ops.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.ln_1, self.attn = layer_norm(config), Attention(config)
        self.ln_2, self.mlp = layer_norm(config), FeedForward(config)

    def __call__(self, x: TensorValue, cache: BufferValue, start: TensorValue) -> TensorValue:
        x = x + self.attn(self.ln_1(x), cache, start)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd, FLOAT, CPU)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd, FLOAT, CPU)
        self.h = nn.LayerList(Block(config) for _ in range(config.n_layer))
        self.ln_f = layer_norm(config)

    def __call__(
        self, tokens: TensorValue, start: TensorValue, *caches: BufferValue
    ) -> TensorValue:
        """The logits after each of `tokens`, the first of which is at the position `start`."""
        positions = start + ops.range(0, tokens.shape[0], dtype=DType.int64, device=CPU)
        x = self.wte(tokens) + self.wpe(positions)
        for block, cache in zip(self.h, caches, strict=True):
            x = as_subgraph(block, name="block")(x, cache, start)
        return self.ln_f(x) @ self.wte.weight.T

    def cache_shape(self, capacity: int) -> list[int]:
        return [2, self.config.n_head, capacity, self.config.n_embd // self.config.n_head]

    def input_types(self, capacity: int) -> list[TensorType | BufferType]:
        cache = BufferType(FLOAT, self.cache_shape(capacity), CPU)
        tokens, start = TensorType(DType.int64, ["new"], CPU), TensorType(DType.int64, [], CPU)
        return [tokens, start, *[cache] * self.config.n_layer]


class Decoder:
    """A compiled model, and the caches of one text of at most `capacity` tokens."""

    def __init__(self, model: GPT2, capacity: int, engine: str = "reference") -> None:
        session = InferenceSession(engine=engine)
        self.compiled = model.compile(*model.input_types(capacity), session=session)
        self.caches = [np.zeros(model.cache_shape(capacity), np.float32) for _ in model.h]
        if engine == "cuda":  # or each token would copy the caches to the GPU and back
            import cupy

            self.caches = [cupy.array(cache) for cache in self.caches]
        self.length = 0

    def feed(self, tokens: Sequence[int]) -> np.ndarray:
        """Appends the tokens to the text, and gives the logits after each."""
        (logits,) = self.compiled(np.array(tokens, np.int64), self.length, *self.caches)
        self.length += len(tokens)
        return logits.to_numpy()

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        """The likeliest next token, `count` times."""
        tokens = prompt
        for _ in range(count):
            tokens = [int(self.feed(tokens)[-1].argmax())]
            yield tokens[0]


def download(repository: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def load_pretrained(repository: str) -> GPT2:
    settings = json.loads(Path(download(repository, "config.json")).read_text())
    model = GPT2(Config(**{field.name: settings[field.name] for field in fields(Config)}))
    stored = read_safetensors(download(repository, "model.safetensors"))
    stored = {name.removeprefix("transformer."): array for name, array in stored.items()}
    # A checkpoint has its dense layers as [in, out], and `nn.Linear` as [out, in].
    model.load_state_dict(
        {name: stored[name].T if ".c_" in name else stored[name] for name in model.raw_state_dict()}
    )
    return model


def main(arguments: Sequence[str] | None = None) -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Continues a text with GPT-2.")
    parser.add_argument("prompt", nargs="?", default="The quick brown fox")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a repository on the hub")
    parser.add_argument("--engine", default="reference", choices=["reference", "cpu", "cuda"])
    options = parser.parse_args(arguments)

    tokenizer = Tokenizer.from_file(download(options.model, "tokenizer.json")).compile()
    model, prompt = load_pretrained(options.model), tokenizer.encode(options.prompt).ids
    capacity, limit = len(prompt) + options.tokens, model.config.n_positions
    if not prompt or options.tokens < 1 or capacity > limit:
        parser.error(f"give a prompt and at least one new token, at most {limit} tokens in all")
    added = Decoder(model, capacity, options.engine).generate(prompt, options.tokens)
    print(tokenizer.decode([*prompt, *added]))


if __name__ == "__main__":
    main()
