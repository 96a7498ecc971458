"""What generating and judging a graph costs, beside what onnxruntime needs to load and run it.

    python -m benchmarks.fuzz_cost [--graphs N] [--campaign SECONDS]

The times are this process's CPU time, on the graphs that onnxruntime runs. Judging includes
verifying the graph. `--campaign` also follows the memory of `refgraph fuzz`, and needs Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from refgraph import fuzz
from refgraph.check.adapters import TELEMETRY_OFF
from refgraph.check.case import Case, Settings
from refgraph.onnx import to_portable


def costs(graphs: int) -> None:
    os.environ.update(TELEMETRY_OFF)
    from refgraph.check.adapters import for_onnxruntime

    @contextmanager
    def timed(part: str) -> Iterator[None]:
        start = time.process_time()
        yield
        one[part] = time.process_time() - start

    total, count = Counter[str](), 0
    for seed in range(-graphs // 5, graphs):  # the first ones fill the generator's tables
        one: dict[str, float] = {}
        with timed("generating"):
            case = Case(*fuzz.case(abs(seed) + graphs * (seed < 0)))
        model = to_portable(case.program)
        try:
            with timed("onnxruntime"):
                results = for_onnxruntime.run(model, dict(case.feeds))
        except Exception:
            continue
        with timed("judging"):
            case.trial(Settings()).judge(results, hasty=True)
        if seed >= 0:
            total.update(one)
            count += 1
    for part, seconds in total.items():
        print(f"{part:<12}{1000 * seconds / count:6.2f} ms")
    ratio = (total["generating"] + total["judging"]) / total["onnxruntime"]
    print(f"{ratio:.1f} times onnxruntime, over {count:,} graphs")


def memory(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "refgraph.cli", "fuzz", "--backend", "refgraph-cpu"]
        command += ["--seconds", str(seconds), "--out", out]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            for tenth in range(1, 10):
                time.sleep(seconds / 10)
                status = Path(f"/proc/{process.pid}/status").read_text()
                kilobytes = int(status.split("VmRSS:")[1].split()[0])
                print(f"{tenth * seconds / 10:6.0f} s {kilobytes / 1000:6.1f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--graphs", type=int, default=2_000)
    parser.add_argument("--campaign", type=float, metavar="SECONDS")
    arguments = parser.parse_args()
    costs(arguments.graphs)
    if arguments.campaign:
        memory(arguments.campaign)
