"""The cpu engine beside onnxruntime, OpenVINO and onnx.reference, on the same threads.

    python benchmarks/cpu [--threads N] [--rounds N] [--without RUNTIME] [--warm] [WORKLOAD ...]

The runtimes take turns. A turn starts with a pause, in which the last one's threads stop spinning,
and a run that is not timed. A ratio is the median over the rounds of our time to the peer's.
Where shapes change from call to call, a turn loads the model anew, and its time is the mean of all
the calls but the first; there are at most three rounds of those.
Loading, with the first run, and peak memory are measured in new processes, and need Linux.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("workloads", nargs="*", help="the starts of their names; by default, all")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--without", action="append", default=[], metavar="RUNTIME")
parser.add_argument("--warm", action="store_true", help="no new processes, and no peaks")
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


def series(run, work):
    """The mean time of the calls after the first, and the last one's first output."""
    time.sleep(PAUSE)
    outputs, times = run(work.feeds), []
    while feeds := work.following(len(times) + 1, outputs):
        start = time.perf_counter()
        outputs = run(feeds)
        times.append(time.perf_counter() - start)
    return sum(times) / len(times), outputs[0]


def load(name, work):
    return runtimes.RUNTIMES[name](work.threads)(str(work.model))


def check(found, expected, work):
    """The runtimes have to agree, or the times would mean nothing."""
    np.testing.assert_allclose(found, expected, atol=work.tolerance * np.abs(expected).max())


def loaded(work, inputs):
    """The runtimes that can run it."""
    runs, expected = {}, None
    for name in (name for name in ("cpu", *work.peers) if name not in OPTIONS.without):
        try:
            if not OPTIONS.warm:
                in_new_process(name, work, inputs)
            run = load(name, work)
            found = run(work.feeds)[0]
            expected = found if expected is None else expected
            check(found, expected, work)
            runs[name] = run
        except Exception as error:
            if name in ("cpu", "onnxruntime"):
                raise
            cause = getattr(error, "stderr", None) or str(error)
            print(f"  {name} is left out: ...{' '.join(cause.split())[-80:]}")
    return runs


def timed(runs, work):
    """Each runtime's seconds in each round."""
    times = {name: [] for name in runs}
    for _ in range(min(OPTIONS.rounds, 3) if work.following else OPTIONS.rounds):
        last = {}
        for name, taken in times.items():
            if work.following:
                seconds, last[name] = series(load(name, work), work)
                check(last[name], last["cpu"], work)
            else:
                seconds = taken[0] if taken and taken[0] > SLOW else turn(runs[name], work.feeds)
            taken.append(seconds)
    return times


def in_new_process(name, work, inputs):
    command = [sys.executable, runtimes.__file__, name, str(work.threads), work.model, inputs]
    done = subprocess.run(command, check=True, capture_output=True, text=True, timeout=PATIENCE)
    return [float(number) for number in done.stdout.split()]


def cold(names, work, inputs):
    """For each runtime, the median seconds and bytes of a few new processes."""
    found = {name: [] for name in names}
    for name in names * min(OPTIONS.rounds, 5):
        found[name].append(in_new_process(name, work, inputs))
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
        if node.op == "LSTM":
            x, w, r = (shapes[name] for name in node.inputs[:3])
            total += 2 * math.prod(x[:2]) * (math.prod(w) + math.prod(r))
        elif node.op in ("MatMul", "MatMulInteger", "MatMulNBits", "Gemm", "Conv", "ConvTranspose"):
            x, w, y = (shapes[name] for name in (*node.inputs[:2], node.outputs[0]))
            terms = math.prod(w[1:]) if "Conv" in node.op else x[-1]
            total += 2 * terms * math.prod(x if node.op == "ConvTranspose" else y)
    kernels = {kernel for node in nodes.values() for kernel in node.kernels}
    return total, sum(kernel.kind not in ("view", "once") for kernel in kernels)


@cache
def peak(rate, threads):
    return rate(threads)


def share_of_peak(work, run, seconds):
    if work.streams_weights:
        weights = sum(x.nbytes for x in refgraph.load(work.model).main.constants.values())
        most = peak(peaks.bytes_read_per_second, work.threads)
        return f"cpu reads its weights at {weights / seconds / most:.0%} of {most / 1e9:.0f} GB/s"
    flops, kernels = products(work.model, work.feeds)
    moved = sum(x.nbytes for x in (*work.feeds.values(), *run(work.feeds)))
    most_flops, most_bytes = (peak(x, work.threads) for x in (peaks.flops, peaks.bytes_per_second))
    share, bound = max(
        (flops / most_flops, f"{most_flops / 1e9:.0f} GFLOP/s"),
        (moved / most_bytes, f"{most_bytes / 1e9:.0f} GB/s"),
    )
    return f"cpu has {kernels:,} kernel(s), at {share / seconds:.0%} of {bound}"


def measure(work, folder):
    work, inputs = work._replace(threads=work.threads or OPTIONS.threads), folder / "inputs.npz"
    if isinstance(work.model, onnx.ModelProto):
        onnx.save(work.model, folder / "model.onnx")
        work = work._replace(model=folder / "model.onnx")
    np.savez(inputs, **work.feeds)
    runs = loaded(work, inputs)
    times = timed(runs, work)
    started = [] if OPTIONS.warm else [name for name in runs if name != "onnx.reference"]
    first = cold(started, work, inputs)
    for name, taken in times.items():
        ratio = median(a / b for a, b in zip(times["cpu"], taken, strict=True))
        line = f"  {name:<15}{1000 * median(taken):9.2f} ms  ratio {ratio:5.2f}"
        if name in first:
            (seconds, most), (by_time, by_memory) = first[name], first["cpu"] / first[name]
            line += f"   load and run {1000 * seconds:6.0f} ms  ratio {by_time:5.2f}"
            line += f"   peak {most / 1e6:5.0f} MB  ratio {by_memory:5.2f}"
        print(line)
    if not OPTIONS.warm and (work.streams_weights or not work.following):
        print(" ", share_of_peak(work, runs["cpu"], median(times["cpu"])))


def main():
    chosen = [name for name in WORKLOADS if name.startswith(tuple(OPTIONS.workloads or [""]))]
    if not chosen:
        parser.error(f"the workloads are {', '.join(WORKLOADS)}")
    for name in chosen:
        print(name, flush=True)
        try:
            work = WORKLOADS[name]()
        except (ModuleNotFoundError, subprocess.CalledProcessError) as error:
            print(f"  left out, since its model could not be made: {error}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            measure(work, Path(folder))


main()
