"""Builds the Cython kernels, and copies in the data. The rest is in `pyproject.toml`."""

import os
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

KERNELS = Path("refgraph/_kernels")
C_FILES = {"executor": ["threads"], "paths": ["avx512", "avx2", "portable"]}
"""Those in `micro/` that a module is linked with."""

# Arithmetic is IEEE's, as written, and only a path that is chosen at run time uses more than the
# architecture's baseline. Leaving errno alone changes no result, and lets square roots be
# vectorised. Floats are also moved as integers, and the other way round.
FLAGS = ["-O3", "-g0", "-fno-fast-math", "-ffp-contract=off", "-fno-math-errno"]
FLAGS += ["-fno-strict-aliasing", "-pthread"]
SANITIZE = ["-fsanitize=address", "-g"] if os.environ.get("REFGRAPH_SANITIZE") == "1" else []

# What `refgraph explain` and `refgraph conform` read. MANIFEST.in lists the same for an sdist.
DATA = ("spec/**/*.md", "conformance/vectors/**/*.jsonl", "conformance/known_failures/*.toml")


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


extensions = cythonize(
    [
        Extension(
            f"refgraph._kernels.{source.stem}",
            [source.as_posix(), *(f"{KERNELS}/micro/{c}.c" for c in C_FILES.get(source.stem, ()))],
            include_dirs=[KERNELS.as_posix()],
            depends=sorted(path.as_posix() for path in KERNELS.glob("micro/*.h")),
            extra_compile_args=FLAGS + SANITIZE,
            extra_link_args=["-pthread", *SANITIZE],
            libraries=["m"],
        )
        for source in sorted(KERNELS.glob("*.pyx"))
    ],
    compiler_directives={"language_level": 3, "cdivision": True, "auto_pickle": False},
)
for extension in extensions:
    # Without GCC or Clang the package still installs, with the reference engine alone.
    extension.optional = os.environ.get("REFGRAPH_REQUIRE_KERNELS") != "1"

setup(
    cmdclass={"build_py": BuildWithData},
    ext_modules=extensions,
    options={"build_ext": {"parallel": os.cpu_count()}},
)
