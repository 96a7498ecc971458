"""All that the engine asks of a GPU. Work goes to CuPy's current stream there, and is not awaited.

So the caller's own CuPy code, and CuPy's memory pool, stay in order with it.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np

from refgraph.driver import gpus
from refgraph.engine.cuda import kernels, libraries
from refgraph.engine.cuda.kernels import Kernel
from refgraph.errors import DeviceError
from refgraph.ir.dtypes import Array, DType

FUNCTIONS_KEPT = 4096
_EXACT_BYTES = 2**16


class Memory(Protocol):
    """It is freed with its last reference, once the stream has done what is queued."""

    @property
    def ptr(self) -> int: ...


class Gpu:
    def __init__(self, number: int) -> None:
        self.number, self._cupy = number, gpus.required(number)
        self._runtime = self._cupy.cuda.runtime
        self.launch: Callable[..., None] = self._cupy.cuda.driver.launchKernel
        self._functions: dict[str, Any] = {}
        self._capturing = threading.Lock()

    def using(self) -> gpus.Using:
        return gpus.Using(self._cupy, self.number)

    def allocate(self, size: int) -> Memory:
        """Large sizes are rounded up, so that the pool can serve a cache that grows."""
        step = 1 << size.bit_length() - 4 if size > _EXACT_BYTES else 1
        with self.using():
            memory: Memory = self._cupy.cuda.alloc(max(size + -size % step, 1))
            return memory

    def upload(self, address: int, array: Array) -> None:
        """The array is read before this returns, as CUDA does for memory that is not pinned."""
        array = np.asarray(array, order="C")
        self._copy(address, array.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)

    def download(self, address: int, size: int, wait: bool = True) -> Array:
        """Waits for all that is queued; or else the caller has to, before it reads the bytes."""
        array = np.empty(size, np.uint8)
        self._copy(array.ctypes.data, address, size, self._runtime.memcpyDeviceToHost)
        if wait:
            self.synchronise()
        return array

    def copy(self, target: int, origin: "Gpu", source: int, size: int) -> None:
        """From another GPU, it joins the two streams: each waits for what the other has queued."""
        if origin is self:
            self._copy(target, source, size, self._runtime.memcpyDeviceToDevice)
        elif size:
            self._follow(origin)
            with self.using() as stream:
                peers = (target, self.number, source, origin.number)
                self._runtime.memcpyPeerAsync(*peers, size, stream.ptr)
            origin._follow(self)

    def fill(self, address: int, byte: int, size: int) -> None:
        with self.using() as stream:
            self._runtime.memsetAsync(address, byte, size, stream.ptr)

    def synchronise(self) -> None:
        with self.using() as stream:
            stream.synchronize()

    def array(self, memory: Memory, dtype: DType, shape: Sequence[int]) -> Any:
        """A CuPy array that owns the memory."""
        return self._cupy.ndarray(tuple(shape), dtype, memory)

    def functions(self, wanted: Sequence[Kernel]) -> dict[str, Any]:
        """By name. Those that are new are compiled together."""
        known = self._functions
        if missing := [kernel for kernel in wanted if kernel.name not in known]:
            with self.using():
                architecture = int(self._cupy.cuda.Device(self.number).compute_capability)
                module = self._cupy.cuda.Module()
                module.load(libraries.compiled(kernels.program(missing), architecture))
                known.update({one.name: module.get_function(one.name) for one in missing})
        if len(known) > FUNCTIONS_KEPT:
            self._functions = {}
        return {kernel.name: known[kernel.name] for kernel in wanted}

    @cached_property
    def blas(self) -> libraries.Blas:
        with self.using():
            return libraries.Blas()

    def capture(self, enqueue: Callable[[Any], None]) -> Any:
        """A CUDA graph of what `enqueue` gives to a stream; None if the driver will not make it."""
        try:
            with self._capturing, self.using():
                stream = self._side_stream
                stream.begin_capture()
                try:
                    enqueue(stream)
                finally:
                    graph = stream.end_capture()
                return graph
        except DeviceError:
            return None

    @cached_property
    def _side_stream(self) -> Any:
        """The default stream cannot be captured, and nor can one that waits for it."""
        return self._cupy.cuda.Stream(non_blocking=True)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            with self.using() as stream:
                self._runtime.memcpyAsync(target, source, size, kind, stream.ptr)

    def _follow(self, other: "Gpu") -> None:
        with other.using() as stream:
            event = stream.record()
        with self.using() as stream:
            stream.wait_event(event)


numbered = cache(Gpu)
"""The one object for each GPU, so that all models share its kernels and its cuBLAS handle."""
