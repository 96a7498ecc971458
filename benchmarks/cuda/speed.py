"""The cuda engine beside PyTorch eager and `torch.compile`, and beside a plain copy, on one GPU.

    python -m benchmarks.cuda.speed [encoder] [decoder] [cnn] [elementwise]

Inputs and outputs stay on the GPU, and TF32 is off. A time is the median of whole calls, each until
its result is ready, after a few that are not timed. The sides take turns, and their results have to
agree. It exits with 1 if a target is missed.
"""

import statistics
import sys
import time
from functools import partial

import numpy as np
import onnx.parser
import torch

import refgraph
from benchmarks.cuda import cnns, decoders, encoders

DEVICE = ENGINE = "cuda"
UNTIMED, SECONDS, MOST_ROUNDS = 4, 5, 200
TARGET = 0.7
"""Our time over PyTorch eager's, on the encoder and the decoder."""
PROMPT, TOKENS = 16, 64

SEQUENCE = """<ir_version: 10, opset_import: ["" : 21]>
g (float[n] x) => (float[n] y) <float half = {0.5}, float one = {1}, float six = {6}> {
  a = Mul(x, half)  b = Add(a, one)  c = Relu(b)     d = Mul(c, c)  e = Sub(d, x)  f = Abs(e)
  h = Add(f, one)   i = Sqrt(h)      j = Min(i, six) k = Neg(j)     l = Mul(k, b)  y = Max(l, x)
}"""


def milliseconds(*runs):
    def timed(run):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start)

    for run in runs * UNTIMED:
        timed(run)
    rounds, end = [], time.monotonic() + SECONDS
    while len(rounds) < 5 or (len(rounds) < MOST_ROUNDS and time.monotonic() < end):
        rounds.append(list(map(timed, runs)))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def sides(model, function, dynamic=False):
    """Ours, eager and compiled, as functions of the same arguments."""
    ours = refgraph.compile(model, ENGINE)
    names = [port.name for port in ours.inputs]
    torch.compiler.reset()
    return (
        lambda *inputs: ours.run(dict(zip(names, inputs, strict=True))),
        function,
        torch.compile(function, dynamic=dynamic),
    )


def row(work, runs, target=None, count=1):
    """Each run gives a tensor, and does the work `count` times."""
    found, expected = (torch.from_dlpack(run()) for run in runs[:2])
    error = ((found.double() - expected).norm() / expected.double().norm()).item()
    assert error < (0.03 if found.dtype == torch.float16 else 0.001), f"{work} is off by {error}"
    ours, eager, compiled = (time / count for time in milliseconds(*runs))
    ratios = f"{ours / eager:.2f} times eager, {ours / compiled:.2f} times torch.compile"
    if target is None:
        return report(work, ours, ratios, True)
    return report(work, ours, f"{ratios} (aim: {target} times eager)", ours <= target * eager)


def report(work, ours, figure, met):
    print(f"{work:<28}{ours:8.3f} ms   {figure}{'' if met else '   MISSED'}", flush=True)
    return met


def one_pass(work, model, function, inputs, target=None):
    given = [torch.from_numpy(x).to(DEVICE) for x in inputs]
    ours, *peers = (partial(side, *given) for side in sides(model, function))
    return row(work, (lambda: ours()[0], *peers), target)


def encoder(shape=encoders.Shape(), sizes=((1, 128), (32, 128))):  # noqa: B008 (a tuple)
    for dtype in ("float32", "float16"):
        given = encoders.weights(shape, dtype)
        both = encoders.model(shape, given), encoders.in_pytorch(shape, given, DEVICE)
        for batch, length in sizes:
            inputs = encoders.inputs(shape, batch, length).values()
            yield one_pass(f"encoder {dtype} {batch}x{length}", *both, inputs, TARGET)


def decoder(shape=decoders.Shape()):  # noqa: B008
    """The host reads each token. All sides are fed the same text, so that they can be compared."""
    given = decoders.weights(shape, np.float16)
    text = torch.randint(shape.words, (1, PROMPT + TOKENS), device=DEVICE)
    prompt, *tokens = (x.clone() for x in text.split([PROMPT, *[1] * TOKENS], 1))
    empty = [torch.from_numpy(x).to(DEVICE) for x in decoders.empty_cache(shape, np.float16)]

    def decode(step, cache):
        for ids in tokens:
            likeliest, logits, *cache = step(ids, *cache)
            likeliest.item()
        return logits

    steps = sides(decoders.model(shape, given), decoders.in_pytorch(shape, given, DEVICE), True)
    runs = tuple(partial(decode, step, step(prompt, *empty)[2:]) for step in steps)
    yield row("decoder float16, a token", runs, TARGET, TOKENS)


def cnn(widths=cnns.WIDTHS, batches=(1, 32), side=224):
    given = cnns.weights(widths)
    both = cnns.model(widths, given), cnns.in_pytorch(widths, given, DEVICE)
    for batch in batches:
        images = np.random.default_rng(0).standard_normal((batch, 3, side, side), np.float32)
        yield one_pass(f"CNN float32 {batch}x3x{side}x{side}", *both, [images])


def elementwise():
    """Both sides read and write each element once."""
    size = min(2**29, 1 << (torch.cuda.mem_get_info()[0] // 16).bit_length() - 1)
    sequence = onnx.parser.parse_model(SEQUENCE)
    model, x = refgraph.compile(sequence, ENGINE), torch.randn(size, device=DEVICE)
    copy = torch.empty_like(x)
    ours, theirs = milliseconds(lambda: model.run({"x": x}), lambda: copy.copy_(x))
    found = torch.from_dlpack(model.run({"x": x})[0])[-1000:].cpu().numpy()
    (expected,) = refgraph.compile(sequence).run({"x": x[-1000:].cpu().numpy()})
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    figure = f"{theirs / ours:.0%} of a copy's {8e-6 * size / theirs:,.0f} GB/s (aim: 80%)"
    yield report(f"12 ops on 2^{size.bit_length() - 1} floats", ours, figure, theirs >= 0.8 * ours)


WORKS = {work.__name__: work for work in (encoder, decoder, cnn, elementwise)}


def main():
    names = sys.argv[1:] or WORKS
    if not set(names) <= set(WORKS):
        sys.exit(f"choose among {', '.join(WORKS)}")
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; install a build of it for CUDA")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with torch.no_grad():
        met = [one for name in names for one in WORKS[name]()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
