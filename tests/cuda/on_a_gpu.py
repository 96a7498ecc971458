"""`make gpu`: the tests on a real GPU, and then the benchmark, which runs even if they fail."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec

STAGES = {
    "tests": ["pytest", "-q", "tests/cuda"],
    "benchmark": ["benchmarks.cuda.speed"],
}
NEEDED = ("click", "hypothesis", "ml_dtypes", "msgspec", "onnx", "pytest", "rich", "scipy", "torch")


def main():
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. Run `pip install '.[cuda12]' pytest"
            " torch` there first, or name another: make gpu PYTHON=/path/to/python"
        )
    from refgraph import DeviceError
    from refgraph.driver import gpus

    try:
        gpus.required(0)
    except DeviceError as error:
        sys.exit(str(error))
    environment = {**os.environ, "REFGRAPH_TEST_GPU": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed, lines = False, []
    for name, command in STAGES.items():
        start = time.monotonic()
        status = subprocess.run([sys.executable, "-m", *command], env=environment).returncode
        lines.append(
            f"{name}: {'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s"
        )
        failed |= bool(status)
    print("; ".join(lines))
    sys.exit(failed)


if __name__ == "__main__":
    main()
