"""The cpu engine beside onnxruntime, OpenVINO and onnx.reference, on the same threads.

    python benchmarks/cpu [--threads N] [--rounds N] [--without RUNTIME] [WORKLOAD ...]

The runtimes take turns. A turn starts with a pause, in which the last one's threads stop spinning,
and a run that is not timed. A ratio is the median over the rounds of our time to the peer's.
Loading, with the first run, and peak memory are measured in new processes, and need Linux.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("workloads", nargs="*", help="the starts of their names; by default, all")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--without", action="append", default=[], metavar="RUNTIME")
OPTIONS = parser.parse_args()
os.environ["OPENBLAS_NUM_THREADS"] = str(OPTIONS.threads)

import numpy as np  # noqa: E402
import onnx  # noqa: E402
import peaks  # noqa: E402
import runtimes  # noqa: E402
from workloads import WORKLOADS  # noqa: E402

import refgraph  # noqa: E402
from refgraph.engine.model import record  # noqa: E402

PAUSE, TURN, SLOW, PATIENCE = 0.15, 0.1, 1.0, 30
"""In seconds. A runtime that takes longer than SLOW is timed in the first round only, and one that
does not load and run within PATIENCE is left out."""


def turn(run, feeds):
    """The median time of the runs that fit in a turn."""
    time.sleep(PAUSE)
    run(feeds)
    times = []
    while sum(times) < (SLOW if len(times) < 3 else TURN):
        start = time.perf_counter()
        run(feeds)
        times.append(time.perf_counter() - start)
    return median(times)


def loaded(file, feeds, inputs):
    """The runtimes that can run it. They have to agree, or the times would mean nothing."""
    runs, expected = {}, None
    for name in (name for name in runtimes.RUNTIMES if name not in OPTIONS.without):
        try:
            in_new_process(name, file, inputs)
            run = runtimes.RUNTIMES[name](OPTIONS.threads)(str(file))
            found = run(feeds)[0]
            expected = found if expected is None else expected
            np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
            runs[name] = run
        except Exception as error:
            if name in ("cpu", "onnxruntime"):
                raise
            cause = getattr(error, "stderr", None) or str(error)
            print(f"  {name} is left out: ...{' '.join(cause.split())[-80:]}")
    return runs


def in_new_process(name, file, inputs):
    command = [sys.executable, runtimes.__file__, name, str(OPTIONS.threads), file, inputs]
    done = subprocess.run(command, check=True, capture_output=True, text=True, timeout=PATIENCE)
    return [float(number) for number in done.stdout.split()]


def cold(names, file, inputs):
    """For each runtime, the median seconds and bytes of a few new processes."""
    found = {name: [] for name in names}
    for name in names * min(OPTIONS.rounds, 5):
        found[name].append(in_new_process(name, file, inputs))
    return {name: np.median(rows, axis=0) for name, rows in found.items()}


def products(file, feeds):
    """The FLOP in a run's matrix products and convolutions, and how many kernels it has."""
    model = refgraph.compile(file, "cpu")
    nodes = {path[-1]: node for path, node in record(model, feeds).nodes.items()}
    shapes = {name: x.shape for name, x in (model.program.main.constants | feeds).items()}
    for node, found in nodes.items():
        shapes.update(zip(node.outputs, (x.shape for x in found.types), strict=False))
    total = 0
    for node in nodes:
        if node.op in ("MatMul", "Gemm", "Conv", "ConvTranspose"):
            x, w, y = (shapes[name] for name in (*node.inputs[:2], node.outputs[0]))
            terms = math.prod(w[1:]) if "Conv" in node.op else x[-1]
            total += 2 * terms * math.prod(x if node.op == "ConvTranspose" else y)
    kernels = {kernel for node in nodes.values() for kernel in node.kernels}
    return total, sum(kernel.kind not in ("view", "once") for kernel in kernels)


def measure(source, feeds, folder, most_flops, most_bytes):
    file, inputs = source, folder / "inputs.npz"
    if isinstance(source, onnx.ModelProto):
        onnx.save(source, file := folder / "model.onnx")
    np.savez(inputs, **feeds)
    runs = loaded(file, feeds, inputs)
    times = {name: [] for name in runs}
    for _ in range(OPTIONS.rounds):
        for name, taken in times.items():
            taken.append(taken[0] if taken and taken[0] > SLOW else turn(runs[name], feeds))
    moved = sum(x.nbytes for x in (*feeds.values(), *runs["cpu"](feeds)))
    first = cold([name for name in runs if name != "onnx.reference"], file, inputs)
    for name, taken in times.items():
        ratio = median(a / b for a, b in zip(times["cpu"], taken, strict=True))
        line = f"  {name:<15}{1000 * median(taken):9.2f} ms  ratio {ratio:5.2f}"
        if name in first:
            (seconds, peak), (by_time, by_memory) = first[name], first["cpu"] / first[name]
            line += f"   load and run {1000 * seconds:6.0f} ms  ratio {by_time:5.2f}"
            line += f"   peak {peak / 1e6:5.0f} MB  ratio {by_memory:5.2f}"
        print(line)
    (flops, kernels), seconds = products(file, feeds), median(times["cpu"])
    shares = {"FMA": flops / most_flops, "memory": moved / most_bytes}
    bound = max(shares, key=shares.get)
    print(f"  cpu has {kernels:,} kernel(s), at {shares[bound] / seconds:.0%} of the {bound} peak")


def main():
    most_flops, most_bytes = peaks.flops(OPTIONS.threads), peaks.bytes_per_second(OPTIONS.threads)
    print(f"{OPTIONS.threads} threads: {most_flops / 1e9:.0f} GFLOP/s, {most_bytes / 1e9:.0f} GB/s")
    for name, make in WORKLOADS.items():
        if name.startswith(tuple(OPTIONS.workloads or [""])):
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                measure(*make(), Path(folder), most_flops, most_bytes)


main()
