"""`make gpu`: the tests on a real GPU, and then the benchmark. A part that fails stops no other."""

import os
import subprocess
import sys
import time
from importlib.util import find_spec

SHARES = 6
"""Into how many parts the conformance suite is cut."""

_PYTEST, _SUITE = ["pytest", "-q"], "tests/cuda/test_conformance.py::test_the_suite_on_a_gpu"
PARTS = {
    "tests": [*_PYTEST, "tests/cuda", "--deselect", _SUITE],
    "pytorch": [*_PYTEST, "-m", "torch", "tests/pytorch/test_on_a_gpu.py"],
    **{f"suite-{i + 1}": [*_PYTEST, f"{_SUITE}[{i}]"] for i in range(SHARES)},
    **{x: ["benchmarks.cuda.speed", x] for x in ("encoder", "decoder", "cnn", "elementwise")},
}
NEEDED = {
    **{x: x for x in ("click", "hypothesis", "ml_dtypes", "msgspec", "onnx", "rich", "scipy")},
    "PIL": "pillow",
    "pytest": "pytest",
    "torch": "torch",
}
"""The package that has each module."""


def main(names):
    if not set(names) <= set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}; for example: make gpu PARTS='tests decoder'")
    if missing := [package for module, package in NEEDED.items() if not find_spec(module)]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. Run `pip install '.[cuda12]' pillow"
            " pytest torch` there first, or name another: make gpu PYTHON=/path/to/python"
        )
    from refgraph import DeviceError
    from refgraph.driver import gpus

    try:
        gpus.required(0)
    except DeviceError as error:
        sys.exit(str(error))
    environment = {**os.environ, "REFGRAPH_TEST_GPU": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed, lines = False, []
    for name in names or PARTS:
        start = time.monotonic()
        status = subprocess.run([sys.executable, "-m", *PARTS[name]], env=environment).returncode
        lines.append(
            f"{name}: {'FAILED' if status else 'passed'} in {time.monotonic() - start:.0f} s"
        )
        failed |= bool(status)
    print(*lines, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main(sys.argv[1:])
