"""`compile`, and the model that it gives."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from refgraph.engine.planning.recording import Recording
from refgraph.engine.planning.runner import Engine, PlannedRun, Target
from refgraph.engine.planning.specialisation import Static
from refgraph.engine.planning.tally import Fallback
from refgraph.engine.snapshots import with_snapshots
from refgraph.errors import InputError, printable
from refgraph.formats import Source, as_program
from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.main_graph import run_main
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.traced import Traced
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.ir.weights import bind_weights
from refgraph.semantics.verify import verify

StaticInputs = Mapping[str, Any] | Iterable[str]


class GpuOptions(NamedTuple):
    tf32: bool = False
    home: int | None = None
    """The GPU for what the graph puts on no other; by default, CuPy's current one."""
    as_declared: bool = False
    """Each output goes to the device that the graph names, and not to where the inputs are."""


def _cpu(limits: Limits, threads: int | None, _: GpuOptions) -> Target:
    try:
        # Only now, so that the reference needs nothing compiled.
        from refgraph.engine.cpu.target import CpuTarget
    except ImportError as error:
        raise InputError(
            f"the cpu engine needs refgraph's compiled kernels, which did not load ({error}). To"
            " build them, install a C compiler and run `pip install --editable .` in refgraph's"
            " source folder; the engine 'reference' works without them"
        ) from error
    return CpuTarget(limits, threads)


def _cuda(limits: Limits, _: int | None, gpu: GpuOptions) -> Target:
    from refgraph.engine.cuda.target import CudaTarget

    return CudaTarget(limits, *gpu)


ENGINES: dict[str, Callable[[Limits, int | None, GpuOptions], Target] | None] = {
    "reference": None,
    "cpu": _cpu,
    "cuda": _cuda,
}
"""How to get what runs an engine's segments. The reference has no plan: it runs the meanings."""


class Model:
    """A verified program, ready to run, from several threads at once. Make one with `compile`."""

    def __init__(
        self,
        source: Source,
        engine: str,
        weights: Mapping[str, Array] | None,
        limits: Limits | None,
        static_inputs: StaticInputs,
        threads: int | None,
        fuse: bool,
        gpu: GpuOptions,
    ) -> None:
        if not isinstance(limits, Limits | None):
            raise InputError(f"`limits` must be a refgraph.Limits, not {type(limits).__name__}")
        if not isinstance(engine, str) or engine not in ENGINES:
            raise InputError(f"there is no engine {engine!r}; choose from {', '.join(ENGINES)}")
        if threads is not None and (type(threads) is not int or threads < 1):
            raise InputError(f"`threads` must be an integer from 1 up, not {threads!r}")
        if not isinstance(gpu.tf32, bool):
            raise InputError(f"`tf32` must be True or False, not {gpu.tf32!r}")
        self.engine, self._limits = engine, limits or Limits.current()
        with self._limits.in_force():
            program = as_program(source)
            program = program if weights is None else bind_weights(program, weights)
            self.program: Program = with_snapshots(program)
            self._static = _positions(self.program, static_inputs)
            self._given = dict(static_inputs) if isinstance(static_inputs, Mapping) else {}
            target = ENGINES[engine]
            self._fast = target and Engine(target(self._limits, threads, gpu), self._limits, fuse)
            self._main = verify(self.program)
        self._has_defaults = any(port.name in self.program.main.constants for port in self.inputs)
        if self._fast:
            self._fast.planner.verified(self._main)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.program.main.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """With the types that the verifier found."""
        found = zip(self.program.main.outputs, self._main.outputs, strict=True)
        return tuple(Port(port.name, type_of(value)) for port, value in found)

    def run(self, feeds: Mapping[str, Any] | None = None, *, seed: int = 0) -> list[Any]:
        """The outputs, in the graph's order. `seed` decides the draws of random operators.

        An array that is fed as a buffer is updated in place, if the run succeeds.
        """
        return self._run({} if feeds is None else feeds, seed)

    def fallbacks(self) -> list[Fallback]:
        """The nodes that a fast engine has left to the reference in the runs so far, the slowest
        first. Each has its `node`, a `reason`, its `seconds` and their `share` of the runs'."""
        return self._fast.tally.fallbacks() if self._fast else []

    def _run(
        self,
        feeds: Mapping[str, Any],
        seed: int,
        trace: Callable[[str], None] | None = None,
        recording: Recording | None = None,
    ) -> list[Any]:
        if self._given and isinstance(feeds, Mapping):
            feeds = {**self._given, **feeds}
        policy = Canonical(seed, lambda line: print(printable(line)))
        if not self._fast:
            limits = self._limits
            reference = Traced(seed, limits, trace) if trace else Interpreter(policy, limits)
            return run_main(self._main, feeds, reference)
        if trace:
            raise InputError(f"only the reference can be traced: {self.engine} fuses its nodes")
        run = PlannedRun(self._fast, policy, recording)
        start = time.perf_counter()
        try:
            return self._fast.target.run(self._main, feeds, run, self._marked)
        finally:
            self._fast.tally.seconds += time.perf_counter() - start

    def _marked(self, arguments: list[Value]) -> list[Value]:
        """Tells the planner which arguments it may rely on."""
        assert self._fast
        marked, block = list(arguments), self._main.block
        if not self._static and not self._has_defaults:
            return marked
        constants = self._fast.planner.constants(block)
        for position, (port, x) in enumerate(zip(self.inputs, arguments, strict=True)):
            if not isinstance(x, Tensor):
                continue
            if position in self._static:
                marked[position] = Static(x.dtype, x.shape, x.array.copy())  # a plan will keep it
            elif type(x) is Tensor and x.data is block.region.constants.get(port.name):
                marked[position] = constants[port.name]  # a default that was not fed
        return marked


def _positions(program: Program, names: StaticInputs) -> set[int]:
    """Of the static inputs among all."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"`static_inputs` must be a dict or a list of names, not {names!r}")
    ports = program.main.inputs
    tensors = {port.name: i for i, port in enumerate(ports) if isinstance(port.type, Tensor)}
    listed = list(names)
    for name in listed:
        if name not in tensors:
            raise InputError(f"the static input {name!r} is not among the tensors {list(tensors)}")
    return {tensors[name] for name in listed}


def compile(
    source: Source,
    engine: str = "reference",
    *,
    weights: Mapping[str, Array] | None = None,
    limits: Limits | None = None,
    static_inputs: StaticInputs = (),
    threads: int | None = None,
    fuse: bool = True,
    tf32: bool = False,
) -> Model:
    """Verifies a `Graph`, a loaded program, an `onnx.ModelProto` or a file, and gives its model.

    `weights` gives the graph's weights by name. Without it they are fed like other inputs. The
    model keeps the values that they have at this call.

    A fast engine makes a plan for each value of the `static_inputs`. They are names, or a dict
    whose values stand in when none is fed. It uses up to `threads` threads, by default one for each
    core, and with `fuse=False` gives each node kernels of its own. `tf32` lets the engine "cuda"
    multiply float32 matrices with 10 bits of each element's fraction.
    """
    return Model(source, engine, weights, limits, static_inputs, threads, fuse, GpuOptions(tf32))


def record(model: Model, feeds: Mapping[str, Any] | None = None, *, seed: int = 0) -> Recording:
    """Runs the model once. Planning and packing, which a first run also does, are not timed."""
    if model.engine == "reference":
        raise InputError("the reference engine has no plan to record; compile with engine='cpu'")
    recording = Recording()
    recording.outputs = model._run({} if feeds is None else feeds, seed, recording=recording)
    return recording
