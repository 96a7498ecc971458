"""Puts the stand-ins in place, and holds runs on `cuda` to the oracle."""

import copy
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pytest
from onnx import numpy_helper

import refgraph
from refgraph.engine.cuda import gpu, libraries
from refgraph.engine.model import record
from refgraph.oracle import judge
from refgraph.oracle.subjects import result_names
from tests.cuda.grid import COMPILER, Grid
from tests.cuda.standin import Machine
from tests.cuda.standin_blas import Cublas
from tests.support import assert_same, one_node, parse

ON_A_GPU = os.environ.get("REFGRAPH_TEST_GPU") == "1"
"""Then the tests that can use a real GPU do."""

GRID = Grid()
nvrtc = libraries.compiled


def needs_nvrtc():
    if sys.platform != "linux":
        pytest.skip("the dev extra has NVRTC only on Linux")


def assert_compiles(grid, names=None, architectures=(80, 90)):
    """With the engine's own call of NVRTC. By default, all the kernels."""
    needs_nvrtc()
    names = list(grid.sources if names is None else names)
    for architecture in architectures:
        cubin = nvrtc(grid.prelude + "".join(map(grid.sources.get, names)), architecture)
        assert cubin.startswith(b"\x7fELF") and all(name.encode() in cubin for name in names)


def assert_accepted(grid):
    """Far quicker: NVRTC reads the kernels that it has not yet, and compiles one of each kind."""
    needs_nvrtc()
    names = [name for name in grid.sources if name not in grid.accepted]
    source = grid.prelude + "".join(map(grid.sources.get, names))
    options = [option.encode() for option in (*libraries.OPTIONS, "--fdevice-syntax-only")]
    libraries._compiled(source, options, "PTX")
    known = {name.partition("_")[0] for name in grid.accepted}
    kinds = {name.partition("_")[0]: name for name in reversed(names)}
    assert_compiles(grid, [name for kind, name in kinds.items() if kind not in known], [90])
    grid.accepted.update(names)


@contextmanager
def standing_in(grid=GRID, count=2):
    if sys.platform != "linux" or not shutil.which(COMPILER):
        pytest.skip("running the kernels on the host needs Linux and a C++ compiler")
    machine = Machine(grid, count)
    blas = Cublas(machine)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", machine.cupy)
        patch.setattr(gpu, "numbered", cache(gpu.Gpu))
        patch.setattr(libraries, "library", {"cublas": blas, "nvrtc": None}.__getitem__)
        patch.setattr(libraries, "compiled", lambda source, _: source.encode())
        try:
            yield machine
        finally:
            if blas.errors:
                raise blas.errors[0]


class Case(NamedTuple):
    model: Any
    feeds: dict
    exact: bool = False
    """It has to give the canonical result."""
    on_kernels: bool = True
    """All of it has to run on kernels, or agreeing with the reference would be an empty claim."""


def normal(shape, dtype=np.float32, seed=0):
    return np.array(np.random.default_rng(seed).standard_normal(shape) * 2, dtype)


def node(op, *inputs, constant=(), exact=False, on_kernels=True, **options):
    """The inputs at the positions in `constant` are initializers."""
    model, feeds = one_node(op, *inputs, **options)
    return Case(*_with_constants(model, feeds, [f"x{i}" for i in constant]), exact, on_kernels)


def graph(body, outputs="y", constant=(), opset=21, exact=False, on_kernels=True, **arrays):
    """Each keyword is an input: an array, or the shape of a float32 one."""
    feeds = {
        name: normal(x, seed=i) if isinstance(x, tuple) else np.asarray(x)
        for i, (name, x) in enumerate(arrays.items())
    }
    model = parse(f"g () => ({outputs}) {{ {body} }}", opset)
    for port, name in zip(one_node("Sum", *feeds.values())[0].graph.input, feeds, strict=True):
        port.name = name
        model.graph.input.append(port)
    return Case(*_with_constants(model, feeds, constant), exact, on_kernels)


def _with_constants(model, feeds, names):
    for name in (name for name in names if name in feeds):
        model.graph.input.remove(next(port for port in model.graph.input if port.name == name))
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(name), name))
    return model, feeds


def rehearse(machine, runs):
    """Collects the kernels of several runs, so that the host compiles them at once."""
    if machine:
        machine.rehearsing = True
        for run in runs:
            with suppress(refgraph.RefgraphError):
                run()
        machine.rehearsing = False


def results(model, feeds, run=None):
    """The outputs, then what the written buffers hold."""
    feeds = copy.deepcopy(feeds)
    outputs = (run or model.run)(feeds)
    return [*outputs, *(feeds[name] for name in result_names(model._main)[len(outputs) :])]


def check(machine, cases):
    """Runs each case launch by launch and then as usual, and gives the recordings."""
    models = [refgraph.compile(case.model, "cuda") for case in cases]
    pairs = list(zip(models, cases, strict=True))
    rehearse(machine, [lambda m=model, c=case: results(m, c.feeds) for model, case in pairs])
    return [_checked(model, case) for model, case in pairs]


def _checked(model, case):
    recording, what = record(model, copy.deepcopy(case.feeds)), str(model.program)[:2000]
    found = results(model, case.feeds)
    for pair in zip(found, recording.outputs, strict=False):
        assert_same(*pair)
    if case.on_kernels:
        assert all(segment.compiled for segment in recording.segments), what
        assert "reference" not in kinds_in(recording), what
    if case.exact:
        for pair in zip(found, results(refgraph.compile(case.model), case.feeds), strict=True):
            assert_same(*pair)
    else:
        judgement = judge(model.program, case.feeds, found)
        assert judgement.verdict == "conforms", f"{judgement}\n{what}"
    return recording


def kinds_in(recording):
    kernels = {kernel: None for one in recording.nodes.values() for kernel in one.kernels}
    return [kernel.kind for kernel in kernels if kernel.kind not in ("view", "once")]
