"""A BERT encoder with random weights: as an ONNX model, spelled as exporters do, and in PyTorch."""

import math
from typing import NamedTuple

import numpy as np

from benchmarks.cuda import models

EPSILON, MASKED = 1e-12, -1e4


class Shape(NamedTuple):
    """By default, all-MiniLM-L6-v2's."""

    layers: int = 6
    width: int = 384
    heads: int = 12
    inner: int = 1536
    words: int = 30522
    positions: int = 512


def weights(shape, dtype=np.float32):
    width, inner = shape.width, shape.inner
    linear = dict.fromkeys(("query", "key", "value", "mixed"), (width, width))
    linear |= {"up": (width, inner), "down": (inner, width)}
    sizes = {
        "words": (shape.words, width),
        "positions": (shape.positions, width),
        "types": (2, width),
    }
    norms = ["embedded"]
    for layer in range(shape.layers):
        norms += [f"{layer}.attended", f"{layer}.fed"]
        for name, size in linear.items():
            sizes |= {f"{layer}.{name}.weight": size, f"{layer}.{name}.bias": size[1:]}
    sizes |= {f"{norm}.{part}": (width,) for norm in norms for part in ("scale", "bias")}
    return models.random_weights(sizes, dtype)


def inputs(shape, batch, length):
    ids = np.random.default_rng(1).integers(shape.words, size=(batch, length))
    mask = np.ones_like(ids)
    mask[:, -length // 8 :] = 0
    return {"ids": ids, "mask": mask, "kinds": ids % 2}


def model(shape, given):
    op, number = models.Writer(given), given["words"].dtype.type

    def linear(x, name):
        return op("Add", op("MatMul", x, f"{name}.weight"), f"{name}.bias")

    def norm(x, name):
        return op("LayerNormalization", x, f"{name}.scale", f"{name}.bias", epsilon=EPSILON)

    def heads(x, name, order):
        return op("Transpose", op("Reshape", linear(x, name), [0, 0, shape.heads, -1]), perm=order)

    positions = op("Slice", "positions", [0], op("Shape", "ids", start=1))
    x = op(
        "Add", op("Add", op("Gather", "words", "ids"), op("Gather", "types", "kinds")), positions
    )
    x = norm(x, "embedded")
    kept = op("Cast", op("Unsqueeze", "mask", [1, 2]), to=models.code_of(number))
    mask = op("Mul", op("Sub", number(1), kept), number(MASKED))
    for i in range(shape.layers):
        query, value = (heads(x, f"{i}.{name}", [0, 2, 1, 3]) for name in ("query", "value"))
        scores = op("MatMul", query, heads(x, f"{i}.key", [0, 2, 3, 1]))
        scores = op("Div", scores, number(math.sqrt(shape.width // shape.heads)))
        mixed = op("MatMul", op("Softmax", op("Add", scores, mask)), value)
        mixed = op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])
        x = norm(op("Add", linear(mixed, f"{i}.mixed"), x), f"{i}.attended")
        x = norm(op("Add", linear(op("Gelu", linear(x, f"{i}.up")), f"{i}.down"), x), f"{i}.fed")
    ports = dict.fromkeys(("ids", "mask", "kinds"), (np.int64, ["batch", "length"]))
    return op.model(ports, [x], opset=21)


def in_pytorch(shape, given, device):
    """A function of the same inputs, with PyTorch's fused layers and its fused attention."""
    from torch.nn import functional

    w = models.in_pytorch(given, device)

    def linear(x, name):
        return functional.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def norm(x, name):
        return functional.layer_norm(
            x, x.shape[-1:], w[f"{name}.scale"], w[f"{name}.bias"], EPSILON
        )

    def encode(ids, mask, kinds):
        x = functional.embedding(ids, w["words"]) + functional.embedding(kinds, w["types"])
        x = norm(x + w["positions"][: ids.shape[1]], "embedded")
        mask = (1 - mask[:, None, None].to(x.dtype)) * MASKED
        for i in range(shape.layers):
            parts = (linear(x, f"{i}.{name}") for name in ("query", "key", "value"))
            heads = [one.unflatten(2, (shape.heads, -1)).transpose(1, 2) for one in parts]
            mixed = functional.scaled_dot_product_attention(*heads, mask).transpose(1, 2).flatten(2)
            x = norm(linear(mixed, f"{i}.mixed") + x, f"{i}.attended")
            x = norm(linear(functional.gelu(linear(x, f"{i}.up")), f"{i}.down") + x, f"{i}.fed")
        return x

    return encode
