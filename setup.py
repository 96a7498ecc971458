"""Builds the Cython kernels, and copies in the data. The rest is in `pyproject.toml`."""

import os
import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_py import build_py

# Arithmetic is IEEE's, as written, and the binary runs on any processor of its architecture.
# Leaving errno alone changes no result, and lets square roots be vectorised.
FLAGS = (
    ["/O2", "/fp:precise"]
    if sys.platform == "win32"
    else ["-O3", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]
)

# What `refgraph explain` and `refgraph conform` read. MANIFEST.in lists the same for an sdist.
DATA = ("spec/**/*.md", "conformance/vectors/*.jsonl", "conformance/known_failures/*.toml")


class BuildWithData(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return  # `refgraph/_shipped.py` finds the originals
        target = Path(self.build_lib, "refgraph", "_data")
        shutil.rmtree(target, ignore_errors=True)  # an earlier build may have left files
        for file in (file for pattern in DATA for file in Path().glob(pattern)):
            (target / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file)


setup(
    cmdclass={"build_py": BuildWithData},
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
    ],
)
