"""`stage`: from a function on tensors to a graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from types import MethodType
from typing import Any

from refgraph.errors import GraphError, InputError
from refgraph.graph import Dim, Graph, Module, TensorType
from refgraph.graph.hidden_inputs import External
from refgraph.graph.kernels import PathLike
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Program
from refgraph.trace import model_weights, pytrees
from refgraph.trace.bodies import is_traced
from refgraph.trace.frames import FRAME, Frame, OpenDims, Trace, setting
from refgraph.trace.layout import TensorLayout, is_spec, layout_of, type_of
from refgraph.trace.model_weights import GraphLayer
from refgraph.trace.pytrees import Layer
from refgraph.trace.subgraphs import title_of
from refgraph.trace.tensor import as_tensors


def stage(
    fn: Callable[..., Any],
    *,
    name: str | None = None,
    custom_extensions: Iterable[PathLike] = (),
    allow_subgraphs: bool = True,
) -> Callable[..., StagedGraph]:
    """Gives a function that traces `fn`. It takes the arguments of `fn`, with a layout or a type in
    place of each tensor. The other arguments are fixed in the graph."""
    if not callable(fn):
        raise TypeError(f"expected a function or a module to trace, not {fn!r}")
    job = Job(fn, name, tuple(custom_extensions), allow_subgraphs)
    return lambda *args, **kwargs: StagedGraph(job, (args, kwargs))


@dataclass(frozen=True)
class Job:
    """What to trace, and how."""

    fn: Callable[..., Any]
    name: str | None
    custom_extensions: tuple[PathLike, ...]
    allow_subgraphs: bool
    module: Module | None = None

    @property
    def title(self) -> str:
        return self.name or title_of(self.fn)

    @property
    def model(self) -> Layer | None:
        """The module whose paths name the weights."""
        owner = self.fn.__self__ if isinstance(self.fn, MethodType) else self.fn
        return owner if isinstance(owner, Layer) else None


class StagedGraph:
    """A traced function. Make one with `stage`; `refgraph.compile` and `refgraph.save` take it."""

    def __init__(self, job: Job, arguments: Any) -> None:
        self._job = job
        self._arguments, specs = pytrees.split(arguments, lambda x: is_spec(x) or is_traced(x))
        for spec in filter(is_traced, specs):
            raise TypeError(f"{spec!r} is a tensor; to trace with its type, pass `tensor.layout`")
        self._types = [type_of(spec) for spec in specs]
        self._graph: Graph | None = None
        self._results: Any = None
        self._values: dict[str, Array] = {}
        self._deferred_weights: set[str] = set()
        with suppress(OpenDims):
            self._trace()

    def _trace(self) -> None:
        job, model = self._job, self._job.model
        graph = Graph(
            job.title,
            input_types=self._types,
            custom_extensions=job.custom_extensions,
            module=job.module,
        )
        trace = Trace(graph._builder, job.allow_subgraphs, bool(self._symbols), values=self._values)
        inputs: list[Any] = list(graph.inputs)
        if isinstance(model, GraphLayer):
            trace.values.update(model._loaded())
        else:
            inputs = as_tensors(inputs)
            model_weights.name_tensors(model, trace)
        args, kwargs = pytrees.fill(self._arguments, inputs)
        with graph, setting(FRAME, Frame(trace)):
            self._results, outputs = pytrees.split(job.fn(*args, **kwargs), is_traced)
            graph.output(*as_tensors(outputs))  # a tensor that stands for a buffer loads it
        # A body that turned out equal to an earlier one is never called, nor what only it calls.
        called = graph._builder.functions
        graph._subgraphs = {
            k: one for k, one in graph.subgraphs.items() if one._builder.id in called
        }
        self._graph = graph
        layers = tuple(f"{layer}." for layer in trace.deferred_layers)
        if layers:
            self._deferred_weights = {name for name in self.weight_types if name.startswith(layers)}

    def _waits(self, given: Container[str]) -> bool:
        """Whether a deferred layer still lacks sizes, or a value for one of its weights."""
        return bool(self.open_dims) or any(name not in given for name in self._deferred_weights)

    @property
    def _symbols(self) -> list[str]:
        return list(dict.fromkeys(x.name for type in self._types for x in type.parameters))

    @property
    def open_dims(self) -> list[str]:
        """The dims that a deferred layer waits for. Until `bind` gives them, there is no graph."""
        return [] if self._graph else self._symbols

    def bind(self, /, **sizes: int) -> StagedGraph:
        """The function traced again, with these sizes for the dims of its inputs."""
        for name, size in sizes.items():
            if name not in self._symbols:
                raise InputError(f"no input has the dim {name!r}; they have {self._symbols}")
            if not isinstance(size, Integral) or size < 0:
                raise InputError(f"the size of {name!r} is an int from 0 up, not {size!r}")
        sizes = {name: int(size) for name, size in sizes.items()}
        types = [
            type(x)(x.dtype, [Dim(dim).substitute(sizes) for dim in x.shape], x.device)
            for x in self._types
        ]
        return StagedGraph(self._job, pytrees.fill(self._arguments, types))

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            raise GraphError(
                f"a deferred layer in {self._job.title!r} waits for the dims {self.open_dims}; give"
                " their sizes to `bind`, or run the function with `refgraph.trace.compile`"
            )
        return self._graph

    @property
    def in_layouts(self) -> list[TensorLayout]:
        return list(map(layout_of, self._types))

    @property
    def out_layouts(self) -> list[TensorLayout]:
        return list(map(layout_of, self.graph.output_types))

    @property
    def weight_types(self) -> dict[str, TensorType]:
        """The weights that the graph needs, by name."""
        hidden = self.graph._builder.hidden
        return {one.name: one.type for one, _ in hidden if isinstance(one, External)}

    def to_program(self) -> Program:
        return self.graph.to_program()

    def __repr__(self) -> str:
        waiting = f"<StagedGraph {self._job.title!r}, waiting for {self.open_dims}>"
        return repr(self._graph) if self._graph else waiting
