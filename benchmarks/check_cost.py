"""What a conforming check of one input on onnxruntime costs, in time and in memory.

    python benchmarks/check_cost.py [--model MODEL] [--repeats N] [--polygraphy] [BATCHxLENGTH ...]
    python benchmarks/check_cost.py --export-whisper FILE

Times are the best of several, by the clock and in CPU time. A cold check starts its worker, and a
warm one finds it running; onnxruntime loads the model in both. Memory is the peak of the resident
sizes of `refgraph check --quick` and its worker added together, and needs Linux.

`--polygraphy` also times the whole command, beside Polygraphy's two commands that save all values
and compare them. `--export-whisper` writes Whisper-tiny's encoder, with PyTorch and transformers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import refgraph
from refgraph.backends import worker
from refgraph.backends.adapters import TELEMETRY_OFF
from refgraph.check import assert_conforms
from refgraph.data.generated_inputs import make_inputs
from refgraph.ir.dtypes import Array
from refgraph.onnx.files import locate, with_original
from refgraph.oracle import judge

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
MB = 10**6


def best_seconds(works: dict[str, Callable[[], object]], repeats: int) -> dict[str, Array]:
    """They take turns, so that a slow spell of the machine falls on all alike."""

    def now() -> Array:
        return np.array([time.perf_counter(), sum(os.times()[:4])])

    best = dict.fromkeys(works, np.full(2, np.inf))
    for _ in range(repeats):
        for name, work in works.items():
            start = now()
            work()
            best[name] = np.minimum(best[name], now() - start)
    return best


def show(seconds: dict[str, Array]) -> None:
    """Each also as a multiple of the first."""
    unit = next(iter(seconds.values()))
    for name, (clock, busy) in seconds.items():
        ratios = f"{clock / unit[0]:7.2f} x", f"{busy / unit[1]:7.2f} x"
        print(f"  {name:<22}{clock:7.2f} s{ratios[0]}   CPU{busy:7.2f} s{ratios[1]}", flush=True)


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


def measure(file: Path, dims: dict[str, int], repeats: int, polygraphy: bool) -> None:
    loaded = with_original(file)
    feeds = make_inputs(loaded.program, dims, 0, refgraph.Limits())
    model = refgraph.compile(loaded.program)
    outputs = model.run(feeds)

    def run_check(*, quick: bool, cold: bool) -> None:
        if cold:
            worker._SPARE.clear()
        assert_conforms(loaded, feeds, backend="onnxruntime", quick=quick)
        if not quick:
            worker._SPARE.clear()  # a process's CPU time counts once it has ended

    works: dict[str, Callable[[], object]] = {
        "reference run": lambda: model.run(feeds),
        "judging its outputs": lambda: judge(loaded.program, feeds, outputs),
        "full check, cold": lambda: run_check(quick=False, cold=True),
        "quick check, cold": lambda: run_check(quick=True, cold=True),
        "quick check, warm": lambda: run_check(quick=True, cold=False),
        "": worker._SPARE.clear,
    }
    show({name: taken for name, taken in best_seconds(works, repeats).items() if name})

    with tempfile.TemporaryDirectory() as scratch:
        np.savez(inputs := Path(scratch, "inputs.npz"), **feeds)
        command = [sys.executable, "-m", "refgraph.cli", "check", str(file)]
        command += ["--backend", "onnxruntime", "--inputs", str(inputs)]
        peak, budget = peak_bytes([*command, "--quick"]), 5 * file.stat().st_size + 300 * MB
        print(f"  {'peak memory':<22}{peak / MB:7.0f} MB of {budget / MB:.0f} MB")
        if polygraphy:
            peer = partial(run_all, *polygraphy_commands(file, feeds, Path(scratch)))
            show(
                best_seconds(
                    {"Polygraphy": peer, "refgraph check": partial(run_all, command)}, repeats
                )
            )


def polygraphy_commands(file: Path, feeds: dict[str, Any], scratch: Path) -> list[list[str]]:
    from polygraphy.json import save_json

    save_json([feeds], inputs := str(scratch / "inputs.json"))
    start = "import sys; from polygraphy.tools import main; sys.exit(main())"
    run = [sys.executable, "-c", start, "run", str(file), "--model-type", "onnx", "--onnxrt"]
    run += ["--onnx-outputs", "mark", "all", "--load-inputs", inputs]
    return [
        [*run, flag, str(scratch / "all.json")] for flag in ("--save-outputs", "--load-outputs")
    ]


def run_all(*commands: list[str]) -> None:
    for command in commands:
        subprocess.run(command, check=True, capture_output=True, env=os.environ | TELEMETRY_OFF)


def export_whisper(file: Path) -> None:
    import torch
    from transformers import WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    torch.onnx.export(encoder, (torch.zeros(1, 80, 3000),), file, external_data=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("shapes", nargs="*", metavar="BATCHxLENGTH")
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--polygraphy", action="store_true")
    parser.add_argument("--export-whisper", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    if arguments.export_whisper:
        return export_whisper(arguments.export_whisper)
    for shape in arguments.shapes or (["1x16", "1x128"] if arguments.model == MINILM else [""]):
        print(shape or arguments.model)
        sizes = map(int, shape.split("x")) if shape else ()
        dims = dict(zip(("batch_size", "sequence_length"), sizes, strict=False))
        measure(locate(arguments.model), dims, arguments.repeats, arguments.polygraphy)
    return None


if __name__ == "__main__":
    main()
