"""Inputs and outputs: a caller's arrays, on the host or on a GPU, as the engine's tensors."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

from refgraph.driver import gpus
from refgraph.engine.cuda import gpu as devices
from refgraph.engine.cuda.aliasing import check_buffers
from refgraph.engine.cuda.gpu import Gpu
from refgraph.engine.cuda.kernels import PACK_BYTES
from refgraph.engine.cuda.lowering import numbered
from refgraph.engine.cuda.resident import Resident, resident
from refgraph.engine.planning.plan import sizes_of
from refgraph.engine.planning.runner import Mark
from refgraph.engine.planning.specialisation import Fixed, Static
from refgraph.errors import RefgraphError
from refgraph.graph.hidden_inputs import DEVICE
from refgraph.interpreter import feeds as on_host
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.main_graph import run_main, write_back
from refgraph.ir import dtypes
from refgraph.ir.graphs import Port
from refgraph.ir.values import Buffer, Cell, Tensor, Value
from refgraph.semantics.verify import Typing


class DeviceIO:
    """For one run."""

    def __init__(self, main: Typing, home: int, count: int, as_declared: bool) -> None:
        self._main, self._home, self._count, self._as_declared = main, home, count, as_declared
        self._fed: dict[str, Any] = {}
        """The inputs that are on a GPU, as CuPy arrays."""
        self._busy: set[Gpu] = set()

    def run(self, feeds: Mapping[str, Any], run: Interpreter, mark: Mark) -> list[Any]:
        lent: dict[str, Resident] = {}
        if isinstance(feeds, Mapping):
            self._fed = {name: _adopted(name, x) for name, x in feeds.items() if gpus.is_on_gpu(x)}
            exclusive = check_buffers(self._main, self._fed)
            lent = {name: _borrowed(x, name in exclusive) for name, x in self._fed.items()}
            feeds = {**feeds, **lent}
        enter = partial(self._enter, mark)
        try:
            outputs = run_main(self._main, feeds, run, enter, self._release, self._write_back)
        except BaseException:
            for name, x in lent.items():
                if x.was_overwritten and name in exclusive:
                    x.gpu.upload(self._fed[name].data.ptr, x.fetch())
                    x.gpu.synchronise()
            raise
        for gpu in self._busy:
            gpu.synchronise()
        return outputs

    def _declared(self, port: Port) -> int | None:
        return numbered(port.metadata.get(DEVICE, ""), self._count, self._home)

    def _enter(self, mark: Mark, arguments: list[Value]) -> list[Value]:
        """What is fed from the host is uploaded once, however many segments read it."""

        def placed(port: Port, x: Tensor) -> Tensor:
            if isinstance(x, Static | Fixed | Resident) or x.dtype == dtypes.STRING:
                return x
            number = self._declared(port)
            return resident(x, devices.numbered(self._home if number is None else number))

        entered = []
        for port, x in zip(self._main.block.region.inputs, mark(arguments), strict=True):
            if isinstance(x, Buffer) and x.cell:
                x.cell.contents = placed(port, x.cell.contents)
            entered.append(placed(port, x) if isinstance(x, Tensor) else x)
        return entered

    def _release(self, outputs: list[Value]) -> list[Any]:
        released, given = [], set()
        for port, x in zip(self._main.block.region.outputs, outputs, strict=True):
            number = self._destination(port, x)
            if number is None or not isinstance(x, Tensor):
                released.append(self._fetched(x))
                continue
            gpu = devices.numbered(number)
            own = resident(x, gpu)
            if own.borrowed or own in given:
                own = own.copied_to(gpu)
            if own is not x:
                self._busy.add(gpu)
            given.add(own)
            released.append(gpu.array(own.memory, own.dtype, sizes_of(own)))
        return released

    def _fetched(self, x: Value) -> Any:
        if not isinstance(x, Resident):
            return on_host.release(x)
        self._busy.add(x.gpu)
        return x.fetch(wait=False)

    def _destination(self, port: Port, x: Value) -> int | None:
        """The GPU on which the caller gets an output; None for the host."""
        if not isinstance(x, Tensor) or x.dtype not in gpus.DTYPES:
            return None
        if self._as_declared:
            return self._declared(port)
        if not self._fed:
            return None
        return x.gpu.number if isinstance(x, Resident) else self._home

    def _write_back(self, feeds: Mapping[str, Any], written: Mapping[str, Value]) -> None:
        # All are copied out first: one buffer may hold an input that is a view of another's array.
        changed = {}
        for name, buffer in written.items():
            assert isinstance(buffer, Buffer) and isinstance(buffer.cell, Cell)
            if name in self._fed:
                x = resident(buffer.cell.contents, feeds[name].gpu)
                if x.memory.ptr != self._fed[name].data.ptr:
                    changed[name] = x.copied_to(x.gpu) if x.borrowed else x
        write_back(feeds, {name: x for name, x in written.items() if name not in self._fed})
        for name, x in changed.items():
            x.gpu.copy(self._fed[name].data.ptr, x.gpu, x.memory.ptr, x.nbytes)
            self._busy.add(x.gpu)


def _adopted(name: str, x: Any) -> Any:
    try:
        return gpus.adopt(x)
    except RefgraphError as error:
        raise error.at(f"the input {name!r}") from None


def _borrowed(array: Any, writable: bool) -> Resident:
    """Kernels use an array where it is, if it is dense and aligned."""
    gpu = devices.numbered(array.device.id)
    as_it_is = array.flags.c_contiguous and array.data.ptr % PACK_BYTES == 0
    if not as_it_is:
        with gpu.using():
            array = array.copy()
    room = math.inf if writable else 0
    return Resident(array.dtype, array.shape, gpu, array.data, borrowed=as_it_is, room=room)
