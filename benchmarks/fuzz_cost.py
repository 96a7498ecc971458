"""What generating and judging a graph costs, beside what onnxruntime needs to load and run it.

    python -m benchmarks.fuzz_cost [--graphs N] [--campaign SECONDS]

The times are CPU times, on the graphs that onnxruntime runs. Judging includes
verifying the graph. `--campaign` also follows the memory of `refgraph fuzz`, and needs Linux.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from refgraph import fuzz
from refgraph.backends.adapters import TELEMETRY_OFF
from refgraph.check.case import Case, Settings
from refgraph.onnx import to_portable


def timed(work: Callable[..., Any], *arguments: Any, **more: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = work(*arguments, **more)
    return time.process_time() - start, result


def on_onnxruntime(model: Any, feeds: dict[str, Any]) -> tuple[float, Any]:
    os.environ.update(TELEMETRY_OFF)
    from refgraph.backends.adapters import for_onnxruntime

    try:
        return timed(lambda: for_onnxruntime.prepare(model)(feeds))
    except Exception:
        return 0, None


def judge(case: Case, results: Any) -> None:
    case.trial(Settings()).judge(results, quick=True)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def costs(graphs: int) -> None:
    total, count, apart = Counter[str](), 0, new_process()
    # The first ones only fill the generator's tables.
    for seed in (*range(graphs, graphs * 6 // 5), *range(graphs)):
        generating, (program, feeds) = timed(fuzz.case, seed)
        try:
            running, results = apart.submit(on_onnxruntime, to_portable(program), feeds).result()
        except BrokenExecutor:  # some graphs make it abort
            apart.shutdown()
            apart = new_process()
            continue
        if results is not None and seed < graphs:
            judging, _ = timed(judge, Case(program, feeds), results)
            total.update({"generating": generating, "judging": judging, "onnxruntime": running})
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
