"""A device that does nothing, in the place of CuPy, NVRTC and cuBLAS. It has no memory, and all
that is read from it is zero. What is left is the host's own work, without the driver's."""

import ctypes
import itertools
import math
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest import mock

import numpy as np

from refgraph.engine.cuda import gpu, libraries

_DEVICE = SimpleNamespace(id=0)
_FLAGS = SimpleNamespace(c_contiguous=True)


def _nothing(*_):
    return None


class _Device(nullcontext):
    compute_capability = "90"

    def __enter__(self):
        return self


@contextmanager
def idle_device():
    """Gives CuPy's stand-in. Its `counts` has the waits and the compilations."""
    counts, addresses = Counter(), itertools.count(2**40, 2**36)

    def alloc(_):
        return SimpleNamespace(ptr=next(addresses))

    def copy(target, _source, size, kind, _stream):
        if kind == "to the host":
            ctypes.memset(target, 0, size)

    def wait():
        counts["waits"] += 1

    def compiled(*_):
        counts["compilations"] += 1

    class Array:
        device, flags = _DEVICE, _FLAGS

        def __init__(self, shape, dtype, data):
            self.shape, self.dtype, self.data = shape, np.dtype(dtype), data
            self.size = math.prod(shape)
            self.nbytes = self.size * self.dtype.itemsize

        def __dlpack_device__(self):
            return 2, 0

        def get(self):
            wait()
            return np.zeros(self.shape, self.dtype)

    graph, function = SimpleNamespace(launch=_nothing), SimpleNamespace(ptr=1)
    stream = SimpleNamespace(
        ptr=0, synchronize=wait, begin_capture=_nothing, end_capture=lambda: graph
    )
    runtime = SimpleNamespace(
        getDeviceCount=lambda: 1,
        getDevice=lambda: 0,
        memsetAsync=_nothing,
        memcpyAsync=copy,
        memcpyHostToDevice=None,
        memcpyDeviceToDevice=None,
        memcpyDeviceToHost="to the host",
        CUDARuntimeError=OSError,
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        driver=SimpleNamespace(launchKernel=_nothing, CUDADriverError=OSError),
        Device=_Device,
        Stream=lambda **_: stream,
        Module=lambda: SimpleNamespace(load=_nothing, get_function=lambda _: function),
        alloc=alloc,
        get_current_stream=lambda: stream,
    )
    cupy = SimpleNamespace(cuda=cuda, ndarray=Array, counts=counts)
    cupy.array = lambda x, **_: Array(x.shape, x.dtype, alloc(x.nbytes))
    # A function of the C library that gives 0, so that passing the arguments costs what it does.
    cublas = {
        name: ctypes.CFUNCTYPE(ctypes.c_int, *types)(("fegetround", ctypes.CDLL(None)))
        for name, types in libraries.PROTOTYPES["cublas"].items()
    }
    with (
        mock.patch.object(gpu, "numbered", cache(gpu.Gpu)),
        mock.patch.object(libraries, "library", lambda _: SimpleNamespace(**cublas)),
        mock.patch.object(libraries, "compiled", compiled),
        _as_module("cupy", cupy),
    ):
        yield cupy


@contextmanager
def _as_module(name, module):
    """`mock.patch.dict` would also forget the modules that are imported meanwhile."""
    real, sys.modules[name] = sys.modules.get(name), module
    try:
        yield
    finally:
        del sys.modules[name]
        sys.modules.update({name: real} if real else {})
