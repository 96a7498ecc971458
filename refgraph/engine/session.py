"""MAX's `InferenceSession`: loading a Graph with its weights, and running it on Buffers."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from refgraph.driver import CPU, Accelerator, Buffer, Device, gpus
from refgraph.driver.buffer import array_of, is_unloaded, memory_of, placed
from refgraph.driver.devices import is_gpu
from refgraph.dtype import DType
from refgraph.engine.cuda.aliasing import check_buffers
from refgraph.engine.model import GpuOptions
from refgraph.engine.model import Model as Runnable
from refgraph.engine.planning.tally import Fallback
from refgraph.engine.snapshots import with_snapshots
from refgraph.errors import InputError, RefgraphError
from refgraph.formats import Source, as_program
from refgraph.graph import DeviceRef, Graph, KernelLibrary, Module
from refgraph.graph.dtype_promotion import convert
from refgraph.graph.hidden_inputs import STATE, SYMBOL
from refgraph.graph.kernels import PathLike
from refgraph.graph.saved import device_of, is_hidden, state_of
from refgraph.graph.weights import WeightData, as_registry
from refgraph.interpreter.limits import Limits
from refgraph.ir import values
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.weights import weights_of
from refgraph.semantics.verify import verify

Extensions = Iterable[PathLike] | PathLike | None


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: DType
    shape: list[int | None] | None
    """None for a size, or a rank, that only a run fixes."""


@dataclass(frozen=True)
class CompiledModel:
    """Verified graphs by name, still without their weights."""

    programs: Mapping[str, Program]


class Model:
    """A loaded graph. Make one with `InferenceSession.load`."""

    def __init__(
        self, name: str, program: Program, weights: Mapping[str, Array], session: "InferenceSession"
    ) -> None:
        self.name, self.devices = name, session.devices
        main = program.main
        for port in main.inputs:
            if SYMBOL in port.metadata:
                symbol = port.metadata[SYMBOL]
                raise InputError(f"{name!r} needs its parent's dim {symbol!r}; load the parent")
        home = next((device.id for device in self.devices if is_gpu(device)), None)
        gpu, threads = GpuOptions(session.tf32, home, as_declared=True), session.num_threads or None
        self._model = Runnable(
            program, session.engine, weights, session.limits, (), threads, True, gpu
        )
        self._on_gpu = session.engine == "cuda"
        self._inputs = [x for x in main.inputs if not is_hidden(x) and x.name not in main.constants]
        self._state = {
            port.name: placed(_filled(port), _gpu_for(port, home) if self._on_gpu else CPU())
            for port in main.inputs
            if STATE in port.metadata
        }
        self._lock = threading.Lock() if self._state else nullcontext()
        self.input_devices = [device_of(port).to_device() for port in self._inputs]
        self.output_devices = [device_of(port).to_device() for port in main.outputs]
        self.input_metadata = [_spec(port) for port in self._inputs]
        self.output_metadata = [_spec(port) for port in self._model.outputs]

    def execute(self, *args: Any) -> list[Buffer]:
        """Runs the graph on Buffers, arrays or numbers. It changes buffer inputs in place."""
        if len(args) != len(self._inputs):
            raise InputError(f"{self.name!r} takes {len(self._inputs)} input(s), not {len(args)}")
        given = zip(self._inputs, self.input_devices, args, strict=True)
        feeds = {port.name: _feed(port, device, arg) for port, device, arg in given}
        run = self._model.run if self._on_gpu else self._run_on_host
        with self._lock:
            outputs = run(feeds | self._state)
        return list(map(Buffer._around, outputs, self.output_devices))

    def fallbacks(self) -> list[Fallback]:
        """The nodes that a fast engine has left to the reference so far, the slowest first."""
        return self._model.fallbacks()

    def _run_on_host(self, feeds: dict[str, Any]) -> list[Any]:
        """What lies on a GPU is copied out, and a buffer is copied back."""
        away = {name: x for name, x in feeds.items() if not isinstance(x, np.ndarray)}
        if not away:
            return self._model.run(feeds)
        check_buffers(self._model._main, away)
        copies = {name: array_of(x) for name, x in away.items()}
        outputs = self._model.run(feeds | copies)
        for name, writes in self._model._main.accesses.items():
            if writes and name in away:
                Buffer.from_dlpack(away[name])[...] = copies[name]
        return outputs

    def __call__(self, *args: Any, **kwargs: Any) -> list[Buffer]:
        """Like `execute`, but inputs may also be given by name: `input0`, `input1` and so on."""
        rest = [port.name for port in self._inputs[len(args) :]]
        if kwargs and sorted(kwargs) != sorted(rest):
            raise TypeError(f"the inputs left to give are {rest}, not {list(kwargs)}")
        return self.execute(*args, *(kwargs[name] for name in rest if kwargs))

    def __repr__(self) -> str:
        inputs = ", ".join(f"{port.name}: {port.type}" for port in self._inputs)
        return f"<Model {self.name}({inputs})>"


class InferenceSession:
    """Loads graphs onto one of refgraph's engines.

    If none is named, it is "cuda" when there is an accelerator among `devices`, and otherwise
    "reference". Only "cuda" needs a GPU: the others simulate any devices.

    `tile_based_fusion` is accepted for MAX's sake, and changes nothing.
    """

    def __init__(
        self,
        devices: Iterable[Device] = (),
        num_threads: int | None = None,
        *,
        custom_extensions: Extensions = None,
        engine: str | None = None,
        limits: Limits | None = None,
        tf32: bool = False,
    ) -> None:
        listed = (DeviceRef.from_device(device).to_device() for device in devices)
        self.devices = list(dict.fromkeys((*listed, CPU())))
        accelerators = [device.id for device in self.devices if not device.is_host]
        if engine is None:
            engine = "cuda" if accelerators else "reference"
        if engine == "cuda":
            gpus.required(max(accelerators, default=0))
        self.num_threads, self.engine, self.limits, self.tf32 = num_threads, engine, limits, tf32
        self._library = KernelLibrary(custom_extensions or ())

    def load(
        self,
        model: Source | Module,
        *,
        custom_extensions: Extensions = None,
        weights_registry: Any = None,
        tile_based_fusion: bool = False,
    ) -> Model:
        """`model` is a Graph or a file. The registry is a dict of arrays, or safetensors files."""
        programs = CompiledModel(self._programs(model, custom_extensions))
        return self.init(programs, weights_registry=weights_registry)

    def load_all(
        self,
        model: Source | Module,
        *,
        custom_extensions: Extensions = None,
        weights_registry: Any = None,
        tile_based_fusion: bool = False,
    ) -> dict[str, Model]:
        """Every graph of a module, by name."""
        programs = CompiledModel(self._programs(model, custom_extensions))
        return self.init_all(programs, weights_registry=weights_registry)

    def compile(
        self,
        model: Source | Module,
        *,
        custom_extensions: Extensions = None,
        tile_based_fusion: bool = False,
    ) -> CompiledModel:
        programs = self._programs(model, custom_extensions)
        for program in programs.values():
            verify(program)
        return CompiledModel(programs)

    def init(self, compiled: CompiledModel, *, weights_registry: Any = None) -> Model:
        if len(compiled.programs) != 1:
            names = list(compiled.programs)
            raise InputError(f"the module has the graphs {names}; use `load_all` or `init_all`")
        (model,) = self.init_all(compiled, weights_registry=weights_registry).values()
        return model

    def init_all(
        self, compiled: CompiledModel, *, weights_registry: Any = None
    ) -> dict[str, Model]:
        names = [name for one in compiled.programs.values() for name in weights_of(one)]
        weights = weights_from(as_registry(weights_registry), names)
        return {name: Model(name, one, weights, self) for name, one in compiled.programs.items()}

    def _programs(self, model: Source | Module, extensions: Extensions) -> dict[str, Program]:
        operators = {**self._library.operators, **KernelLibrary(extensions or ()).operators}
        sources = model.graphs.values() if isinstance(model, Module) else [model]
        programs = {}
        for source in sources:
            program = as_program(source)
            name = source.name if isinstance(source, Graph) else program.main.name
            programs[name] = replace(program, operators=operators | dict(program.operators))
        return programs


def weights_from(registry: Mapping[str, Any], names: Iterable[str]) -> dict[str, Array]:
    """Snapshots of those of the named weights that the registry has."""
    arrays = {}
    for name in dict.fromkeys(names):
        if name not in registry:
            continue
        given = registry[name]
        if is_unloaded(given):
            raise never_loaded(name)
        # DLPack would hide that its memory is a read-only file.
        given = given.data if isinstance(given, WeightData) else given
        arrays[name] = array_of(_contiguous(given, f"the weight {name!r}"))
    return dict(with_snapshots(arrays))


def never_loaded(name: str) -> InputError:
    return InputError(
        f"the weight {name!r} has no value; call `load_state_dict`. To run with zeros, pass"
        " `state_dict(auto_initialize=True)` as the weights"
    )


def _tensor_type(port: Port) -> values.Tensor | values.Buffer:
    if not isinstance(port.type, values.Tensor | values.Buffer):
        raise InputError(f"{port.name!r} is {port.type}; run this model with `refgraph.compile`")
    return port.type


def _spec(port: Port) -> TensorSpec:
    type = _tensor_type(port)
    sizes = [size if isinstance(size, int) else None for size in type.shape or ()]
    return TensorSpec(
        port.name, DType.from_numpy(type.dtype), None if type.shape is None else sizes
    )


def _filled(port: Port) -> Array:
    state = state_of(port)
    return np.full(state.type.shape.static_dims, state.fill, state.type.dtype.to_numpy())


def _gpu_for(port: Port, home: int | None) -> Device:
    device = device_of(port).to_device()
    return device if is_gpu(device) else Accelerator(home or 0)


def _feed(port: Port, device: Device, given: Any) -> Any:
    what, type = f"the input {port.name!r}", _tensor_type(port)
    if isinstance(given, Buffer) and given.device != device:
        raise InputError(f"{what} is on {given.device}, but the graph wants it on {device}")
    if isinstance(given, int | float) and not isinstance(given, np.generic):
        try:
            return convert(np.array(given), DType.from_numpy(type.dtype))
        except RefgraphError as error:
            raise error.at(what) from None
    return _contiguous(given, what)


def _contiguous(given: Any, what: str) -> Any:
    try:
        array = memory_of(given)
    except RefgraphError as error:
        raise error.at(what) from None
    if not array.flags.c_contiguous:
        raise InputError(f"{what} is not contiguous; copy it with np.ascontiguousarray")
    return array
