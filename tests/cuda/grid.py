"""Compiles the generated CUDA sources for the host, with `grid.h`, and runs them."""

import ctypes
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

FAULTS = {1: "an access was not aligned", 2: "some threads of a block did not reach a barrier"}
COMPILER = os.environ.get("CXX", "c++")
_START = 'extern "C" __global__'


class Grid:
    """A compiler takes a while to start, so kernels wait until one of them has to run."""

    def __init__(self):
        self.prelude, self.sources = "", {}
        self.accepted = set()
        """The kernels that NVRTC has read."""
        self._entries = {}

    def add(self, program):
        self.prelude, *kernels = program.split(_START)
        for text in kernels:
            self.sources[re.search(r"\n(\w+)\(", text)[1]] = _START + text

    def parameters(self, name):
        return _parameters(self.sources[name])

    def launch(self, name, blocks, threads, words):
        if name not in self._entries:
            self._compile([one for one in self.sources if one not in self._entries])
        source, library = self.sources[name], self._entries[name]
        assert 0 < blocks < 2**31 and f"BLOCK = {threads}," in self.prelude
        assert 8 * len(words) <= 4096
        meets = "across(" in source or "__syncthreads" in source
        given = (ctypes.c_int64 * len(words))(*words)
        fault = library.launch(getattr(library, f"run_{name}"), given, blocks, threads, meets)
        assert not fault, f"{FAULTS[fault]} in\n{source}"

    def _compile(self, names):
        parts = [Path(__file__).with_suffix(".h").read_text(), self.prelude]
        for name in names:
            types = _parameters(self.sources[name])
            given = ", ".join(f"({type})given[{i}]" for i, type in enumerate(types))
            parts += [
                self.sources[name],
                f'extern "C" void run_{name}(void** given) {{ {name}({given}); }}',
            ]
        flags = ["-std=c++17", "-w", "-pipe", "-shared", "-fPIC", "-fno-exceptions"]
        flags += ["-ffp-contract=off", "-fno-strict-aliasing", "-xc++"]
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/kernels.so"
            command = [COMPILER, *flags, "-", "-o", file]
            done = subprocess.run(command, input="\n".join(parts), text=True, capture_output=True)
            assert not done.returncode, done.stderr
            # It keeps the interpreter's lock, since the grid's state is global.
            self._entries.update(dict.fromkeys(names, ctypes.PyDLL(file)))


@cache
def _parameters(source):
    """Their types."""
    listed = re.search(r"\n\w+\((.*?)\)", source)[1].replace(" __restrict__", "")
    return [parameter.rpartition(" ")[0] for parameter in listed.split(", ")]
