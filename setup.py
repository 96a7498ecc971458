"""Builds the Cython kernels. Everything else about the package is in `pyproject.toml`."""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup

# Arithmetic is IEEE's, as written, and the binary runs on any processor of its architecture.
# Leaving errno alone changes no result, and lets square roots be vectorised.
FLAGS = (
    ["/O2", "/fp:precise"]
    if sys.platform == "win32"
    else ["-O3", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]
)

setup(
    ext_modules=[
        Extension(
            f"refgraph._kernels.{source.stem}",
            [source.as_posix()],
            extra_compile_args=FLAGS,
            libraries=[] if sys.platform == "win32" else ["m"],
            # Without a C compiler the package still installs, with the reference engine alone.
            optional=os.environ.get("REFGRAPH_REQUIRE_KERNELS") != "1",
        )
        for source in sorted(Path("refgraph/_kernels").glob("*.pyx"))
    ]
)
