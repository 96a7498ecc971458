"""What a model has on the GPUs: its constants and its workspaces."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from refgraph.driver import gpus
from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda import libraries
from refgraph.engine.cuda.executable import Executable
from refgraph.engine.cuda.gpu import Memory
from refgraph.engine.cuda.io import DeviceIO
from refgraph.engine.cuda.lowering import CudaLowering
from refgraph.engine.cuda.schedule import Schedule
from refgraph.engine.cuda.stretches import Workspace
from refgraph.engine.cuda.support import kind_of
from refgraph.engine.planning import spelled_attention
from refgraph.engine.planning.plan import Segment
from refgraph.engine.planning.runner import Mark
from refgraph.engine.planning.strided_views import Storage
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.ir.collection import uncollected
from refgraph.ir.values import Value
from refgraph.semantics.verify import Typing


class CudaTarget:
    kind_of = staticmethod(kind_of)
    rewrite = staticmethod(spelled_attention.rewrite)
    epilogues = False  # cuBLAS has none, and a bias is better off in the next fused loop

    def __init__(self, limits: Limits, tf32: bool, home: int | None, as_declared: bool) -> None:
        """`home` is the GPU for what is on no other, by default CuPy's current one. With
        `as_declared`, each output goes to the device that the graph names."""
        self._home = gpus.required(home or 0).cuda.runtime.getDevice() if home is None else home
        devices.numbered(self._home)
        libraries.library("nvrtc")  # so that all that is missing is found at once
        self._limits, self._tf32, self._as_declared = limits, tf32, as_declared
        self._count = gpus.count()
        self._constants: WeakValueDictionary[Hashable, Storage] = WeakValueDictionary()
        self._uploads: WeakKeyDictionary[Storage, dict[int, Memory]] = WeakKeyDictionary()
        self._workspaces: list[Workspace] = []

    def build(self, segment: Segment, arguments: Sequence[Value]) -> Executable:
        lowering = CudaLowering(self._constants, self._limits, self._home, self._count, self._tf32)
        with uncollected():
            lowered = lowering.lower_segment(segment, arguments)
            located, home = lowering.gpus, self._home
            schedule = Schedule(lowered, lambda x: located.get(x, home), self._uploaded)
            return Executable(schedule, segment.symbols, self._workspaces)

    def run(
        self, main: Typing, feeds: Mapping[str, Any], run: Interpreter, mark: Mark
    ) -> list[Any]:
        return DeviceIO(main, self._home, self._count, self._as_declared).run(feeds, run, mark)

    def _uploaded(self, storage: Storage, number: int) -> Memory:
        copies = self._uploads.setdefault(storage, {})
        if number not in copies:
            assert storage.data is not None
            gpu = devices.numbered(number)
            memory = gpu.allocate(storage.size)
            gpu.upload(memory.ptr, storage.data)
            gpu.synchronise()  # another thread's stream may be the next to read it
            copies[number] = memory
        return copies[number]
