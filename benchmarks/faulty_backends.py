"""How many of the deliberately faulty backends `refgraph fuzz` catches, how soon and how small.

    python benchmarks/faulty_backends.py [--seconds N] [--seed N] [--whole] [NAME ...]

Each gets the plain command. It is stopped at its first finding unless `--whole` is given, which
shows how many findings one fault makes. A finding counts only if its `repro.py` fails on the faulty
backend and passes on the reference. CPU time, of the command and its worker together, needs Linux.
"""

import argparse
import ast
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

FOLDER = Path(__file__).with_name("backends")
BACKENDS = {
    function.name: f"{FOLDER / file}:{function.name}"
    for file in ("fusions.py", "structure.py", "kernels.py", "held_out.py")
    for function in ast.parse((FOLDER / file).read_text()).body
    if isinstance(function, ast.FunctionDef) and not function.name.startswith("_")
}


def cpu_seconds(pid: int) -> float:
    total = 0.0
    with suppress(OSError):
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        total = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(cpu_seconds(int(x)) for x in (task / "children").read_text().split())
    return total


def is_real(finding: dict, backend: str) -> bool:
    script = [sys.executable, str(Path(finding["reproducer"], "repro.py"))]
    faulty, right = (
        subprocess.run([*script, name], capture_output=True, check=False).returncode
        for name in (backend, f"{FOLDER / 'planting.py'}:reference")
    )
    return (faulty, right) == (1, 0)


def hunt(backend: str, out: Path, arguments: argparse.Namespace) -> tuple[float, float, list[dict]]:
    """The wall and CPU seconds until the first finding, and all the findings."""
    command = [sys.executable, "-m", "refgraph.cli", "fuzz", "--backend", backend]
    command += ["--seed", str(arguments.seed), "--out", str(out), "--json", str(out / "all.json")]
    limit = ["inf", "--jobs", "1"] if arguments.cpu else [str(arguments.seconds)]
    command += ["--seconds", *limit]
    start, wall, cpu = time.monotonic(), 0.0, 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        found = False
        while process.poll() is None:
            time.sleep(0.2)
            used = cpu_seconds(process.pid)
            if not found:
                wall, cpu = time.monotonic() - start, max(used, cpu)
            found = any(out.glob("[!.]*/report.json"))
            if (found and not arguments.whole) or (arguments.cpu and used > arguments.seconds):
                time.sleep(0.2)
                process.send_signal(signal.SIGTERM)
                break
    return wall, cpu, json.loads((out / "all.json").read_text())["findings"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(BACKENDS))
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--cpu", action="store_true", help="one job, for so many CPU seconds")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BACKENDS]:
        parser.error(f"there is no backend {unknown[0]}; choose from {', '.join(BACKENDS)}")
    sizes, times = [], []
    print(f"{'backend':<36}{'wall s':>7}{'CPU s':>7}{'graph':>7}{'nodes':>6}  causes")
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as out:
            wall, cpu, findings = hunt(BACKENDS[name], Path(out), arguments)
            real = [one for one in findings if is_real(one, BACKENDS[name])]
        graph, nodes = (real[0]["graph"], real[0]["reproducer_nodes"]) if real else ("", "")
        causes = "; ".join(one["cause"] + " (NOT REAL)" * (one not in real) for one in findings)
        print(
            f"{name:<36}{wall:>7.1f}{cpu:>7.1f}{graph:>7}{nodes:>6}  {causes or 'MISSED'}",
            flush=True,
        )
        if real:
            sizes.append(nodes)
            times.append(cpu if arguments.cpu else wall)
    print(f"caught {len(sizes)} of {len(arguments.names)}")
    if sizes:
        print(f"median {statistics.median(times):.1f} s and {statistics.median(sizes)} node(s)")


if __name__ == "__main__":
    main()
