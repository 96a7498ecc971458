"""`Graph`, and the `Module` that holds several. See `docs/graph-api.md`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from refgraph.driver import Device
from refgraph.errors import GraphError
from refgraph.graph._assembly import finish, with_opsets
from refgraph.graph._chains import DeviceChains
from refgraph.graph.builder import ACTIVE, Builder, current
from refgraph.graph.dim import AlgebraicDim
from refgraph.graph.kernels import KernelLibrary, PathLike
from refgraph.graph.ops.sources import as_result
from refgraph.graph.saved import adopt_program
from refgraph.graph.type import BufferType, DeviceRef, TensorType, Type
from refgraph.graph.value import ChainValue, TensorValue, TensorValueLike, Value, as_list
from refgraph.graph.weight import Weight, add_weight
from refgraph.ir.graphs import Program
from refgraph.onnx.files import load

__all__ = ["DevicePlacementPolicy", "Graph", "KernelLibrary", "Module", "ProfileScopeColor"]


class DevicePlacementPolicy(Enum):
    """What happens when data on an accelerator is copied to the host to become a constant."""

    Ignore = "ignore"
    Warn = "warn"
    Error = "error"


class ProfileScopeColor(Enum):
    """Accepted by `Graph.profile_scope`. refgraph's labels have no colour."""

    BLUE = "blue"
    GREEN = "green"
    MODULAR_PURPLE = "modular_purple"
    ORANGE = "orange"
    PURPLE = "purple"
    RED = "red"
    WHITE = "white"
    YELLOW = "yellow"


class Module:
    """Graphs that are loaded together, by `InferenceSession.load_all`."""

    def __init__(self) -> None:
        self._graphs: dict[str, Graph] = {}

    @property
    def graphs(self) -> Mapping[str, Graph]:
        return MappingProxyType(self._graphs)

    def top_level_graph_names(self) -> list[str]:
        return list(self._graphs)


class _Current:
    def __get__(self, instance: object, owner: type) -> Graph:
        graph: Graph = current().graph
        return graph


class Graph:
    """A computation. Build it in a `with` block, or by passing `forward`; or load it from `path`.

    `forward` is called with the inputs, then with `args` and `kwargs`, and returns the outputs.
    """

    current = _Current()
    """The graph of the innermost `with` block in this thread. Outside any, a LookupError."""

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any] | None = None,
        input_types: Iterable[Type] = (),
        path: PathLike | None = None,
        *args: Any,
        custom_extensions: Iterable[PathLike] = (),
        kernel_library: KernelLibrary | None = None,
        module: Module | None = None,
        strict_device_placement: DevicePlacementPolicy = DevicePlacementPolicy.Warn,
        **kwargs: Any,
    ) -> None:
        self.module = Module() if module is None else module
        if name in self.module.graphs:
            raise GraphError(f"the module already has a graph named {name!r}")
        self.kernel_library = KernelLibrary() if kernel_library is None else kernel_library
        self.kernel_library.load_paths(custom_extensions)
        self.strict_device_placement = DevicePlacementPolicy(strict_device_placement)
        self._begin(name, None)
        bound = None if forward is None else lambda *inputs: forward(*inputs, *args, **kwargs)
        self._define(bound, input_types, path)
        self.module._graphs[name] = self

    def _begin(self, name: str, parent: Builder | None) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"a graph's name is a str that is not empty, not {name!r}")
        self.name = name
        self._builder = Builder(self, name, parent)
        self._subgraphs: dict[str, Graph] = {}

    def _relative(self, name: str, parent: Builder | None) -> Graph:
        """An empty graph with this one's module and settings."""
        graph = object.__new__(Graph)
        graph.module, graph.kernel_library = self.module, self.kernel_library
        graph.strict_device_placement = self.strict_device_placement
        graph._begin(name, parent)
        return graph

    def _define(
        self, forward: Callable[..., Any] | None, input_types: Iterable[Type], path: PathLike | None
    ) -> None:
        builder, types = self._builder, list(input_types)
        if path is not None:
            if forward is not None:
                raise GraphError("a graph is built by `forward` or loaded from `path`, not both")
            builder.definition = adopt_program(builder, load(path))
            if types and types != (saved := [value.type for value in builder.inputs]):
                raise GraphError(f"{path} takes ({_joined(saved)}), not ({_joined(types)})")
            return
        for position, type in enumerate(types):
            if not isinstance(type, TensorType | BufferType):
                raise TypeError(f"input {position} needs a TensorType or BufferType, not {type!r}")
            if any(isinstance(dim, AlgebraicDim) for dim in type.shape):
                raise GraphError(f"input {position} is {type}; an input's dims are ints or names")
            own = type.cast(type.dtype)  # a copy, since a shape can be changed
            builder.inputs.append(builder.top.parameter(f"input{position}", own))
        if forward is not None:
            with self:
                results = as_list(forward(*self.inputs))
                if results or not builder.definition:
                    self.output(*results)

    def __enter__(self) -> Self:
        ACTIVE.set((*ACTIVE.get(), self._builder))
        return self

    def __exit__(self, *exception: object) -> None:
        ACTIVE.set(ACTIVE.get()[:-1])

    @staticmethod
    def empty_module() -> Module:
        return Module()

    @property
    def inputs(self) -> Sequence[Value]:
        """A value for each of `input_types`."""
        return tuple(self._builder.inputs)

    @property
    def output_types(self) -> list[Type]:
        if not self._builder.definition:
            raise TypeError(f"the graph {self.name!r} has no outputs yet; call its `output`")
        return list(self._builder.definition.output_types)

    @property
    def subgraphs(self) -> Mapping[str, Graph]:
        """Those that `add_subgraph` made, by name."""
        return MappingProxyType(self._subgraphs)

    @property
    def device_chains(self) -> DeviceChains:
        """For each device, the chain that its next effect will wait for."""
        return self._builder.scope.chains

    @property
    def always_ready_chain(self) -> ChainValue:
        """A chain that waits for nothing."""
        return self._builder.always_ready

    @property
    def kernel_libraries_paths(self) -> list[Path]:
        return self.kernel_library.library_paths()

    def add_subgraph(
        self,
        name: str,
        forward: Callable[..., Any] | None = None,
        input_types: Iterable[Type] = (),
        path: PathLike | None = None,
        custom_extensions: Iterable[PathLike] = (),
        devices: Iterable[Device | DeviceRef] = (),
    ) -> Graph:
        """A graph that `ops.call` runs. Its body is stored once, however often it is called."""
        if name in self._subgraphs:
            raise GraphError(f"the graph {self.name!r} already has a subgraph named {name!r}")
        self.kernel_library.load_paths(custom_extensions)
        subgraph = self._relative(name, self._builder)
        for device in devices:
            subgraph.device_chains[DeviceRef.from_device(device)]
        subgraph._define(forward, input_types, path)
        self._subgraphs[name] = subgraph
        return subgraph

    def add_weight(self, weight: Weight, force_initial_weight_on_host: bool = True) -> TensorValue:
        """The weight's value in this graph. With the flag, it starts on the host and is moved."""
        if not isinstance(weight, Weight):
            raise TypeError(f"expected a Weight, not {weight!r}")
        return add_weight(self._builder, weight, force_initial_weight_on_host)

    def output(self, *outputs: Value | TensorValueLike) -> None:
        """Sets the outputs, which finishes the graph."""
        builder = self._builder
        builder.check_open()
        if builder.scope is not builder.top:
            raise GraphError("a branch or a loop body returns its results; it cannot call `output`")
        with builder.active():
            builder.definition = finish(builder, [builder.use(as_result(x)) for x in outputs])

    @contextmanager
    def profile_scope(self, name: str, color: ProfileScopeColor | None = None) -> Iterator[None]:
        """Labels the nodes that are made inside it, in their metadata."""
        self._builder.labels.append(name)
        try:
            yield
        finally:
            self._builder.labels.pop()

    def copy(self) -> Graph:
        """A finished graph again, in a module of its own."""
        graph = self._relative(self.name, None)
        graph._builder.definition = adopt_program(graph._builder, self.to_program())
        graph.module = Module()
        graph.module._graphs[self.name] = graph
        return graph

    def to_program(self) -> Program:
        """The graph in the IR, which is what `refgraph.compile` and `refgraph.save` work on."""
        if not self._builder.definition:
            raise GraphError(f"the graph {self.name!r} has no outputs yet; call its `output`")
        program = self._builder.definition.program
        program = program if program.opsets else with_opsets(program)
        return replace(program, operators=dict(self.kernel_library.operators))

    def __repr__(self) -> str:
        if self._builder.definition:
            return str(self.to_program())
        return f"<Graph {self.name!r}, unfinished, with {len(self._builder.top.nodes)} node(s)>"

    def _repr_html_(self) -> str | None:
        """How a notebook shows it. One that is unfinished is shown as text."""
        from refgraph.view import as_graph  # a layer above this one, and seldom needed

        return as_graph(self, fuse=False)._repr_html_() if self._builder.definition else None


def _joined(types: Iterable[Type]) -> str:
    return ", ".join(map(str, types))
