"""What a conforming check of MiniLM on onnxruntime costs, in reference runs and in memory.

    python benchmarks/check_cost.py [--model MODEL] [--repeats N] [BATCHxLENGTH ...]

Times are the best of several, taken in this one process. A cold check starts its worker, and
a warm one finds it running; onnxruntime loads the model in both. Memory is the peak of the resident
sizes of `refgraph check --quick` and its worker added together, and needs Linux.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import refgraph
from refgraph.backends import worker
from refgraph.check import assert_conforms
from refgraph.data.generated_inputs import make_inputs
from refgraph.onnx.files import locate, with_original
from refgraph.oracle import judge

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MB = 10**6


def best_seconds(works: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """They take turns, so that a slow spell of the machine falls on all alike."""
    best = dict.fromkeys(works, float("inf"))
    for _ in range(repeats):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def resident_bytes(pid: int) -> int:
    """Of a process and all that it has started."""
    total = 0
    with suppress(OSError, IndexError):
        total = int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(resident_bytes(int(x)) for x in (task / "children").read_text().split())
    return total


def peak_bytes(command: list[str]) -> int:
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.002)
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return peak


def measure(file: Path, dims: dict[str, int], repeats: int) -> None:
    loaded = with_original(file)
    feeds = make_inputs(loaded.program, dims, 0, refgraph.Limits())
    model = refgraph.compile(loaded.program)
    outputs = model.run(feeds)

    def run_check(*, quick: bool, cold: bool) -> None:
        if cold:
            worker._SPARE.clear()
        assert_conforms(loaded, feeds, backend="onnxruntime", quick=quick)

    seconds = best_seconds(
        {
            "reference run": lambda: model.run(feeds),
            "judging its outputs": lambda: judge(loaded.program, feeds, outputs),
            "quick check, cold": lambda: run_check(quick=True, cold=True),
            "full check, cold": lambda: run_check(quick=False, cold=True),
            "quick check, warm": lambda: run_check(quick=True, cold=False),
        },
        repeats,
    )
    for name, taken in seconds.items():
        print(f"  {name:<22}{taken:7.2f} s{taken / seconds['reference run']:7.1f} runs")

    command = [sys.executable, "-m", "refgraph.cli", "check", str(file), "--quick"]
    command += ["--backend", "onnxruntime", *(f"--dim={k}={size}" for k, size in dims.items())]
    budget = 5 * file.stat().st_size + 300 * MB
    print(f"  {'peak memory':<22}{peak_bytes(command) / MB:7.0f} MB of {budget / MB:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", default=["1x16", "1x128"], metavar="BATCHxLENGTH")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for shape in arguments.shapes:
        batch, length = map(int, shape.split("x"))
        print(shape)
        dims = {"batch_size": batch, "sequence_length": length}
        measure(locate(arguments.model), dims, arguments.repeats)


if __name__ == "__main__":
    main()
