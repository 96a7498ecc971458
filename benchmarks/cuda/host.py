"""What the cuda engine costs the host, on a device that does nothing. It needs no GPU.

    python -m benchmarks.cuda.host

Each model has 12 layers, and is narrow, since the host's work does not depend on widths. A time is
the mean CPU time over all calls but the first. It exits with 1 if a decoder misses its target.
"""

import runpy
import sys
import time
from pathlib import Path

import numpy as np

import refgraph
from benchmarks.cuda import decoders, encoders
from benchmarks.cuda.idle import idle_device

PROMPT, TOKENS, TARGET = 16, 200, 2.0
GPT2 = Path(__file__).parents[2] / "examples" / "gpt2.py"


def gpt2_tokens(layers, count):
    """Its cache is a buffer of a fixed size."""
    example = runpy.run_path(str(GPT2))
    model = example["GPT2"](example["Config"](50, 1024, 32, 4, layers))
    sizes = {name: x.shape.static_dims for name, x in model.raw_state_dict().items()}
    model.load_state_dict({name: np.ones(size, np.float32) for name, size in sizes.items()})
    return example["Decoder"](model, PROMPT + count, "cuda").generate([1] * PROMPT, count)


def onnx_tokens(layers, count):
    """Its cache grows, and so each call has new shapes."""
    import cupy

    shape = decoders.Shape(layers, heads=4, shared_heads=2, size=8, inner=32, words=50)
    model = refgraph.compile(decoders.model(shape, decoders.weights(shape, np.float16)), "cuda")
    names, ids = decoders.cache_names(shape), np.ones((1, PROMPT), np.int64)
    cache = list(map(cupy.array, decoders.empty_cache(shape, np.float16)))
    for _ in range(count):
        ids, _, *cache = model.run({"ids": ids, **dict(zip(names, cache, strict=True))})
        yield ids.get().item()


def sentences(layers, count):
    shape = encoders.Shape(layers, width=32, heads=4, inner=32, words=50)
    model = refgraph.compile(encoders.model(shape, encoders.weights(shape)), "cuda")
    for length in np.random.default_rng(0).permutation(np.arange(2, 2 + count)):
        yield model.run(encoders.inputs(shape, 1, length))


def main():
    missed = False
    works = {"GPT-2, a token": gpt2_tokens, "Growing cache, a token": onnx_tokens}
    for name, work in (works | {"Encoder, a new length": sentences}).items():
        with idle_device() as cupy:
            calls = work(12, TOKENS + 1)
            next(calls)
            cupy.counts.clear()
            start = time.process_time()
            list(calls)
            each = 1000 * (time.process_time() - start) / TOKENS
        waits, compilations = cupy.counts["waits"] / TOKENS, cupy.counts["compilations"]
        misses = name in works and (each > TARGET or waits > 2 or compilations > 0)
        figures = f"{each:5.2f} ms, {waits:g} waits, {compilations} compilations"
        print(f"{name:<24}{figures}{'   MISSED' if misses else ''}")
        missed |= misses
    sys.exit(missed)


if __name__ == "__main__":
    main()
