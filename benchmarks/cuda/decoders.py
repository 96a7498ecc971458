"""A decoder of Llama's kind with random weights, as an ONNX model and in PyTorch. A step takes the
cache so far, and gives the likeliest next token, the logits and a longer cache."""

from typing import NamedTuple

import numpy as np

from benchmarks.cuda import models

EPSILON = 1e-5


class Shape(NamedTuple):
    layers: int = 12
    heads: int = 12
    shared_heads: int = 4
    size: int = 64
    inner: int = 2048
    words: int = 32000
    positions: int = 1024


def weights(shape, dtype):
    width, shared = shape.heads * shape.size, shape.shared_heads * shape.size
    linear = {"query": (width, width), "key": (width, shared), "value": (width, shared)}
    linear |= dict.fromkeys(("gate", "up"), (width, shape.inner))
    linear |= {"mixed": (width, width), "down": (shape.inner, width)}
    sizes = {"words": (shape.words, width), "last.scale": (width,)}
    sizes["logits.weight"] = width, shape.words
    for layer in range(shape.layers):
        sizes |= {f"{layer}.{name}.weight": size for name, size in linear.items()}
        sizes |= {f"{layer}.{name}.scale": (width,) for name in ("attend", "feed")}
    angles = np.arange(shape.positions)[:, None] / 1e4 ** np.arange(0, 1, 2 / shape.size)
    tables = {"cos": np.cos(angles).astype(dtype), "sin": np.sin(angles).astype(dtype)}
    return models.random_weights(sizes, dtype) | tables


def cache_names(shape):
    return [f"{layer}.{part}" for layer in range(shape.layers) for part in ("keys", "values")]


def empty_cache(shape, dtype):
    return [np.zeros((1, shape.shared_heads, 0, shape.size), dtype) for _ in cache_names(shape)]


def model(shape, given):
    op, heads = models.Writer(given), {"query": shape.heads, "key": shape.shared_heads}

    def linear(x, name):
        return op("MatMul", x, f"{name}.weight")

    def norm(x, name):
        return op("RMSNormalization", x, f"{name}.scale", epsilon=EPSILON)

    past, steps = op("Gather", op("Shape", "0.keys"), 2), op("Gather", op("Shape", "ids"), 1)
    positions = op("Unsqueeze", op("Range", past, op("Add", past, steps), 1), [0])
    x = op("Gather", "words", "ids")
    for i in range(shape.layers):
        h, cache = norm(x, f"{i}.attend"), [f"{i}.keys", f"{i}.values"]
        query, key = (
            op("RotaryEmbedding", linear(h, f"{i}.{name}"), "cos", "sin", positions, num_heads=n)
            for name, n in heads.items()
        )
        mixed = op(
            *("Attention", query, key, linear(h, f"{i}.value"), "", *cache),
            outputs=[f"{i}.attended", *(f"{name}.longer" for name in cache)],
            is_causal=1,
            q_num_heads=shape.heads,
            kv_num_heads=shape.shared_heads,
        )
        x = op("Add", x, linear(mixed, f"{i}.mixed"))
        h = norm(x, f"{i}.feed")
        gate, up = linear(h, f"{i}.gate"), linear(h, f"{i}.up")
        x = op("Add", x, linear(op("Mul", op("Mul", gate, op("Sigmoid", gate)), up), f"{i}.down"))
    logits = linear(norm(op("Slice", x, [-1], [2**62], [1]), "last"), "logits")
    token = op("ArgMax", logits, axis=2, keepdims=0)
    cache = given["words"].dtype, ["batch", shape.shared_heads, "past", shape.size]
    inputs = {"ids": (np.int64, ["batch", "steps"]), **dict.fromkeys(cache_names(shape), cache)}
    longer = [f"{name}.longer" for name in cache_names(shape)]
    return op.model(inputs, [token, logits, *longer], opset=23)


def in_pytorch(shape, given, device):
    """A function of the same inputs. It takes either a prompt on an empty cache, or one token."""
    import torch
    from torch.nn import functional

    w = models.in_pytorch(given, device)

    def linear(x, name):
        return functional.linear(x, w[f"{name}.weight"])

    def norm(x, name):
        return functional.rms_norm(x, x.shape[-1:], w[f"{name}.scale"], EPSILON)

    def heads(x, name):
        return linear(x, name).unflatten(2, (-1, shape.size)).transpose(1, 2)

    def rotated(x, cos, sin):
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)

    def step(ids, *cache):
        past, steps, longer = cache[0].shape[2], ids.shape[1], []
        tables = [w[name][past : past + steps] for name in ("cos", "sin")]
        causal = {"is_causal": True} if steps > 1 else {}  # it takes no symbolic truth
        x = functional.embedding(ids, w["words"])
        for i in range(shape.layers):
            h = norm(x, f"{i}.attend")
            query, key = (rotated(heads(h, f"{i}.{name}"), *tables) for name in ("query", "key"))
            longer += [torch.cat([cache[2 * i], key], 2)]
            longer += [torch.cat([cache[2 * i + 1], heads(h, f"{i}.value")], 2)]
            mixed = functional.scaled_dot_product_attention(
                query, *longer[-2:], enable_gqa=True, **causal
            )
            x = x + linear(mixed.transpose(1, 2).flatten(2), f"{i}.mixed")
            h = norm(x, f"{i}.feed")
            gated = functional.silu(linear(h, f"{i}.gate")) * linear(h, f"{i}.up")
            x = x + linear(gated, f"{i}.down")
        logits = linear(norm(x[:, -1:], "last"), "logits")
        return logits.argmax(2), logits, *longer

    return step
