"""What the engine uses of CuPy, over NumPy, and stricter than a GPU.

A stream does its work only when something waits for it, new memory holds NaNs, and all work checks
that its addresses are alive and on its own device. `test_libraries.py` holds this to the real CuPy.
"""

import bisect
import ctypes
import threading
import weakref
from collections import Counter, deque
from functools import partial
from types import SimpleNamespace

import numpy as np

GUARD, POISON, POISONED = 256, 0xFF, 2**22


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"the status is {status}")
        self.status = status


class CUDADriverError(CUDARuntimeError):
    pass


class Machine:
    """Some GPUs. `cupy` is the module that reaches them."""

    def __init__(self, grid, count=2):
        self.grid, self.count = grid, count
        self.calls, self.functions = Counter(), []
        self.rehearsing = False
        """Kernels are only collected, so that they can be compiled together."""
        self.room, self.can_capture = 2**31, True
        self.current = _Current()
        self.streams = weakref.WeakValueDictionary()
        self._starts, self._blocks = [], weakref.WeakValueDictionary()
        self.defaults = [Stream(self, device=number) for number in range(count)]
        self.lock = threading.RLock()
        runtime = Runtime(self)
        cuda = SimpleNamespace(
            runtime=runtime,
            driver=Driver(self),
            Device=partial(Device, self),
            Stream=partial(Stream, self),
            Module=partial(Module, self),
            alloc=self.alloc,
            get_current_stream=self.get_current_stream,
        )
        self.cupy = SimpleNamespace(
            cuda=cuda, ndarray=ndarray, array=self.array, from_dlpack=self.from_dlpack
        )

    def alloc(self, size):
        if size > self.room:
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        block = _Block(self, size)
        with self.lock:
            if block.start not in self._starts:
                bisect.insort(self._starts, block.start)
            self._blocks[block.start] = block
        return MemoryPointer(block, block.start)

    def block_at(self, address, size, device):
        """Queued work keeps it, as a pool that follows the stream would."""
        with self.lock:
            at = bisect.bisect(self._starts, address) - 1
            while at >= 0 and not (block := self._blocks.get(self._starts[at])):
                del self._starts[at]
                at -= 1
        assert at >= 0, "an address is not allocated"
        assert block.start <= address <= block.stop - size, "an address is not allocated"
        assert block.device == device, f"GPU {device} was given an address on {block.device}"
        return block

    def get_current_stream(self):
        return self.defaults[self.current.device]

    def stream_at(self, ptr):
        stream = self.streams[ptr]
        assert stream.device == self.current.device, "the stream is another device's"
        return stream

    def array(self, obj, order="K"):
        found = ndarray(obj.shape, obj.dtype, self.alloc(obj.nbytes))
        found.host[...] = obj
        self.calls["upload"] += 1
        return found

    def from_dlpack(self, array):
        """In place of a capsule, the array itself is handed over."""
        found = array.__dlpack__(stream=1, max_version=(1, 0), copy=None)
        return found._like(found.host)


class _Current(threading.local):
    device = 0


class _Block:
    def __init__(self, machine, size):
        self.machine, self.device = machine, machine.current.device
        self._bytes = np.empty(size + 3 * GUARD, np.uint8)
        first = GUARD + -self._bytes.ctypes.data % GUARD
        self._bytes[:POISONED] = self._bytes[first + size :] = POISON
        self.contents = self._bytes[first : first + size]
        self._guards = self._bytes[:first], self._bytes[first + size :]
        self.start = self._bytes.ctypes.data + first
        self.stop = self.start + size

    def check(self):
        assert all(guard.min() == POISON for guard in self._guards), "written out of bounds"


class MemoryPointer:
    def __init__(self, mem, ptr):
        self.mem, self.ptr = mem, ptr


class Device:
    compute_capability = "80"

    def __init__(self, machine, device):
        self._machine, self.id = machine, device

    def __enter__(self):
        assert 0 <= self.id < self._machine.count
        current = self._machine.current
        self._outer, current.device = current.device, self.id
        return self

    def __exit__(self, *args):
        self._machine.current.device = self._outer


class Stream:
    def __init__(self, machine, non_blocking=False, *, device=None):
        self._machine, self._non_blocking = machine, non_blocking
        self.device = machine.current.device if device is None else device
        self.ptr, self._waiting, self._done, self._captured = id(self), deque(), 0, None
        machine.streams[self.ptr] = self

    def add(self, work, spans=()):
        """`spans` are the addresses and sizes that it reaches on this device."""
        blocks = [self._machine.block_at(*span, self.device) for span in spans]
        if self._captured is None:
            self._waiting.append((work, blocks))
        else:
            self._captured.append((work, spans, list(map(weakref.ref, blocks))))

    def work_until(self, count=None):
        assert self._captured is None, "a stream was awaited during its capture"
        with self._machine.lock:
            while self._waiting and (count is None or self._done < count):
                work, blocks = self._waiting.popleft()
                self._done += 1
                work()
                for block in blocks:
                    block.check()

    def synchronize(self):
        self._machine.calls["synchronize"] += 1
        self.work_until()

    def record(self):
        assert self._machine.stream_at(self.ptr)  # an event is made on the current device
        return partial(self.work_until, self._done + len(self._waiting))

    def wait_event(self, event):
        self.add(event)

    def begin_capture(self):
        assert self._non_blocking and self._captured is None
        self._captured = []

    def end_capture(self):
        captured, self._captured = self._captured, None
        if not self._machine.can_capture:
            raise CUDARuntimeError(901)
        return Graph(self._machine, captured)


class Graph:
    def __init__(self, machine, captured):
        self._machine, self._captured = machine, captured

    def launch(self, stream):
        self._machine.calls["replay"] += 1
        for work, spans, blocks in self._captured:
            assert all(block() for block in blocks), "a graph outlived its memory"
            self._machine.stream_at(stream.ptr).add(work, spans)


class Module:
    def __init__(self, machine):
        self._machine, self._device = machine, machine.current.device

    def load(self, cubin):
        self._machine.calls["compile"] += 1
        self._machine.grid.add(cubin.decode())

    def get_function(self, name):
        assert name in self._machine.grid.sources
        function = SimpleNamespace(ptr=len(self._machine.functions))
        self._machine.functions.append((name, self._device))
        return function


class Driver:
    CUDADriverError = CUDADriverError

    def __init__(self, machine):
        self._machine = machine

    def launchKernel(
        self,
        f,
        grid_dim_x,
        grid_dim_y,
        grid_dim_z,
        block_dim_x,
        block_dim_y,
        block_dim_z,
        shared_mem_bytes,
        stream,
        kernel_params,
        extra,
    ):
        """The arguments are read at once, as the driver reads them."""
        machine = self._machine
        name, device = machine.functions[f]
        machine.calls.update([name.partition("_")[0], "launch"])
        assert grid_dim_y == grid_dim_z == block_dim_y == block_dim_z == 1
        assert not shared_mem_bytes and not extra and device == machine.current.device
        types = machine.grid.parameters(name)
        table = (ctypes.POINTER(ctypes.c_int64) * len(types)).from_address(kernel_params)
        words = [word[0] for word in table]

        def work():
            if not machine.rehearsing:
                machine.grid.launch(name, grid_dim_x, block_dim_x, words)

        spans = [(word, 0) for word, type in zip(words, types, strict=True) if "*" in type]
        machine.stream_at(stream).add(work, spans)


class Runtime:
    CUDARuntimeError = CUDARuntimeError
    memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice = 1, 2, 3

    def __init__(self, machine):
        self._machine = machine

    def getDeviceCount(self):
        if not self._machine.count:
            raise CUDARuntimeError(35)
        return self._machine.count

    def getDevice(self):
        return self._machine.current.device

    def memsetAsync(self, ptr, value, size, stream):
        work = partial(ctypes.memset, ptr, value, size)
        self._machine.stream_at(stream).add(work, [(ptr, size)])

    def memcpyAsync(self, dst, src, size, kind, stream):
        name = {1: "upload", 2: "download", 3: "copy"}[kind]
        self._machine.calls[name if size != 4 else f"{name} of a word"] += 1
        source = ctypes.string_at(src, size) if name == "upload" else src
        if self._machine.rehearsing and (name, size) == ("download", 1):
            source = b"\0"  # no kernel has written this condition, and a loop has to end
        spans = [(dst, size)] * (name != "download") + [(src, size)] * (name != "upload")
        self._machine.stream_at(stream).add(partial(ctypes.memmove, dst, source, size), spans)

    def memcpyPeerAsync(self, dst, dstDevice, src, srcDevice, size, stream):
        self._machine.calls["peer copy"] += 1
        self._machine.block_at(dst, size, dstDevice)
        kept = self._machine.block_at(src, size, srcDevice)
        self._machine.stream_at(stream).add(lambda: kept and ctypes.memmove(dst, src, size))


class ndarray:
    """Its own methods run at once, and only `get` waits for a stream."""

    def __init__(self, shape, dtype, memptr):
        self._block = block = memptr.mem
        self.host = np.ndarray(shape, dtype, block.contents, memptr.ptr - block.start)

    def _like(self, host):
        view = object.__new__(ndarray)
        view._block, view.host = self._block, host
        return view

    def _here(self):
        assert self._block.machine.current.device == self._block.device
        return self.host

    shape, strides, dtype, size, itemsize, nbytes, flags = (
        property(lambda self, name=name: getattr(self.host, name))
        for name in ("shape", "strides", "dtype", "size", "itemsize", "nbytes", "flags")
    )
    data = property(lambda self: MemoryPointer(self._block, self.host.ctypes.data))
    device = property(lambda self: Device(self._block.machine, self._block.device))

    def get(self):
        self._block.machine.calls["download"] += 1
        self._block.machine.defaults[self._block.device].synchronize()
        return self.host.copy()

    def copy(self):
        found = ndarray(self.shape, self.dtype, self._block.machine.alloc(self.nbytes))
        found.host[...] = self._here()
        return found

    def view(self, dtype):
        return self._like(self.host.view(dtype))

    def reshape(self, shape):
        return self._like(self.host.reshape(shape, copy=False))

    def __getitem__(self, key):
        return self._like(self.host[key])

    def __setitem__(self, key, value):
        assert value._block.device == self._block.device
        self._here()[key] = value.host

    def __dlpack__(self, *, stream=None, max_version=None, copy=None):
        return self

    def __dlpack_device__(self):
        return 2, self._block.device
