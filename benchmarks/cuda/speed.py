"""The cuda engine beside PyTorch eager in float32, and beside a plain copy, on one GPU.

    python -m benchmarks.cuda.speed

Inputs and outputs stay on the GPU. A time is the median of whole calls, each until its result is
ready, and the two sides take turns. It exits with 1 if a target is missed.
"""

import statistics
import sys
import time

import numpy as np
import onnx.parser
import torch

import refgraph
from benchmarks.cuda import encoders

ROUNDS = 200

SEQUENCE = """<ir_version: 10, opset_import: ["" : 21]>
g (float[n] x) => (float[n] y) <float half = {0.5}, float one = {1}, float six = {6}> {
  a = Mul(x, half)  b = Add(a, one)  c = Relu(b)     d = Mul(c, c)  e = Sub(d, x)  f = Abs(e)
  h = Add(f, one)   i = Sqrt(h)      j = Min(i, six) k = Neg(j)     l = Mul(k, b)  y = Max(l, x)
}"""


def milliseconds(ours, theirs):
    times = {ours: [], theirs: []}
    for _ in range(ROUNDS):
        for run, taken in times.items():
            start = time.perf_counter()
            run()
            taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken) for taken in times.values()]


def awaited(result):
    torch.cuda.synchronize()
    return result


def encoder_rows(shape, sizes):
    given = encoders.weights(shape)
    model = refgraph.compile(encoders.model(shape, given), "cuda")
    encode = encoders.in_pytorch(shape, given, "cuda")

    def row(batch, length):
        inputs = encoders.inputs(shape, batch, length)
        feeds = {name: torch.from_numpy(x).to("cuda") for name, x in inputs.items()}
        ours, theirs = milliseconds(lambda: model.run(feeds), lambda: awaited(encode(**feeds)))
        found = torch.from_dlpack(model.run(feeds)[0])
        torch.testing.assert_close(found, encode(**feeds), rtol=1e-3, atol=1e-3)
        figure = f"{ours / theirs:.2f} times its time (at most 1)"
        return f"encoder {batch}x{length}", ours, "PyTorch eager", theirs, figure, ours <= theirs

    return [row(*size) for size in sizes]


def sequence_row(size):
    """Both sides read and write each element once."""
    sequence = onnx.parser.parse_model(SEQUENCE)
    model, x = refgraph.compile(sequence, "cuda"), torch.randn(size, device="cuda")
    copy = torch.empty_like(x)
    ours, theirs = milliseconds(lambda: model.run({"x": x}), lambda: awaited(copy.copy_(x)))
    found = torch.from_dlpack(model.run({"x": x})[0])[-1000:].cpu().numpy()
    (expected,) = refgraph.compile(sequence).run({"x": x[-1000:].cpu().numpy()})
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    figure = f"{theirs / ours:.0%} of its {8e-6 * size / theirs:,.0f} GB/s (at least 80%)"
    work = f"12 ops on 2^{size.bit_length() - 1} floats"
    return work, ours, "a copy", theirs, figure, theirs / ours >= 0.8


def main():
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; install a build of it for CUDA")
    torch.set_float32_matmul_precision("highest")
    rows = encoder_rows(encoders.Shape(), [(1, 128), (32, 128)])
    free, _ = torch.cuda.mem_get_info()
    rows.append(sequence_row(min(2**29, 1 << (free // 16).bit_length() - 1)))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for work, ours, peer, theirs, figure, met in rows:
        times = f"{ours:7.3f} ms   {peer:<14}{theirs:7.3f} ms"
        print(f"{work:<23}{times}   {figure}{'' if met else '   MISSED'}")
    sys.exit(not all(row[-1] for row in rows))


if __name__ == "__main__":
    main()
