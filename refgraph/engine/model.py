"""`compile`, and the model that it gives."""

from collections.abc import Callable, Mapping
from typing import Any

from refgraph.errors import InputError
from refgraph.interpreter.evaluate import Interpreter, Kernel, Watcher
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical
from refgraph.interpreter.running import run_main
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Port, Program
from refgraph.ir.values import type_of
from refgraph.ir.weights import bind_weights
from refgraph.onnx.files import Source, as_program
from refgraph.semantics.operator import Operator
from refgraph.semantics.verify import verify


def _cpu() -> Mapping[Operator, Kernel]:
    try:
        from refgraph.engine import cpu  # only now, so that the reference needs nothing compiled
    except ImportError as error:
        raise InputError(
            f"the cpu engine needs refgraph's compiled kernels, which did not load ({error}). To"
            " build them, install a C compiler and run `pip install --editable .` in refgraph's"
            " source folder; the engine 'reference' works without them"
        ) from error
    return cpu.kernels()


ENGINES: dict[str, Callable[[], Mapping[Operator, Kernel]]] = {"reference": dict, "cpu": _cpu}
"""How to get each engine's kernel table. The reference has none: it runs the meanings."""


class Model:
    """A verified program, ready to run. Make one with `compile`."""

    def __init__(self, program: Program, engine: str, limits: Limits | None) -> None:
        if not isinstance(engine, str) or engine not in ENGINES:
            raise InputError(f"there is no engine {engine!r}; choose from {', '.join(ENGINES)}")
        if not isinstance(limits, Limits | None):
            raise InputError(f"`limits` must be a refgraph.Limits, not {type(limits).__name__}")
        self.program, self.engine, self._limits = program, engine, limits
        self._kernels = ENGINES[engine]()
        self._main = verify(program)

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
        return self._run({} if feeds is None else feeds, seed, None)

    def _run(self, feeds: Mapping[str, Any], seed: int, watch: Watcher | None) -> list[Any]:
        interpreter = Interpreter(Canonical(seed, print), self._limits, watch, self._kernels)
        return run_main(self._main, feeds, interpreter)


def compile(
    source: Source,
    engine: str = "reference",
    *,
    weights: Mapping[str, Array] | None = None,
    limits: Limits | None = None,
) -> Model:
    """Verifies a `Graph`, a loaded program, an `onnx.ModelProto` or a file, and gives its model.

    `weights` gives the graph's weights by name. Without it they are fed like other inputs.
    """
    program = as_program(source)
    return Model(program if weights is None else bind_weights(program, weights), engine, limits)
