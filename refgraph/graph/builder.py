"""A graph under construction: its open scopes, and what its values' names mean."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeVar

from refgraph.errors import GraphError
from refgraph.graph._chains import DeviceChains
from refgraph.graph.dim import SymbolicDim
from refgraph.graph.hidden_inputs import External, Hidden
from refgraph.graph.type import HOST, ChainType, DeviceRef, ShapedType, TensorType, Type
from refgraph.graph.value import BufferValue, ChainValue, ShapedValue, TensorValue, Value
from refgraph.ir import dims, dtypes, values
from refgraph.ir.graphs import OWN_DOMAIN, OWN_VERSION, Function, FunctionId, Node, Program, Region
from refgraph.ir.names import Names, trimmed
from refgraph.semantics import table, typesets
from refgraph.semantics.link import Linker

V = TypeVar("V", bound=Value)

OPSET = 23
"""Graphs are written at this opset of ONNX, unless one of their dtypes or operators came later."""
LOCAL_DOMAIN = "refgraph.local"
_RESERVED = re.compile(r"(in|out)put\d+")
CAST_ONLY = typesets.FLOAT6
"""ONNX has no Constant and no Identity for these dtypes."""

ACTIVE: ContextVar[tuple[Builder, ...]] = ContextVar("active graphs", default=())
"""The graphs whose `with` blocks are open in this thread, innermost last."""


def current() -> Builder:
    active = ACTIVE.get()
    if not active:
        raise LookupError("there is no current graph; build inside `with Graph(...):`")
    return active[-1]


@dataclass(frozen=True)
class Definition:
    """A finished graph."""

    program: Program
    """The graph standing alone."""
    body: Region
    """A subgraph as a function: it takes its inputs, its hidden inputs and a chain for each of
    `devices`, and gives its outputs and those chains."""
    output_types: tuple[TensorType, ...]
    hidden: tuple[Hidden, ...]
    devices: tuple[DeviceRef, ...]
    written: frozenset[int]
    """The positions of the buffers that it writes."""


class OpenRegion:
    """One region's nodes so far: the graph's own, a branch's or a loop body's."""

    def __init__(
        self,
        builder: Builder,
        outer: OpenRegion | None,
        first_chain: Callable[[OpenRegion, DeviceRef], ChainValue],
    ) -> None:
        self.builder, self.outer = builder, outer
        self.nodes: list[Node] = []
        self.symbols: dict[str, tuple[ShapedValue, int]] = {}
        """For each symbolic dim that first appears here, a value and the axis that has it."""
        self.sizes: dict[dims.Dim, TensorValue] = {}
        """The dims that have been computed here."""
        self.seed: TensorValue | None = outer.seed if outer else None
        self.draws: Iterator[int] = outer.draws if outer else count()
        self.chains = DeviceChains(lambda device: first_chain(self, device))

    def outward(self) -> Iterator[OpenRegion]:
        scope: OpenRegion | None = self
        while scope:
            yield scope
            scope = scope.outer

    def source(self, symbol: str) -> tuple[ShapedValue, int] | None:
        return next((one.symbols[symbol] for one in self.outward() if symbol in one.symbols), None)

    def value(self, name: str, type: Type, known: values.Value | None = None) -> Any:
        """Gives a name its type. A symbol that is new from here on means this value's size."""
        if not isinstance(type, ShapedType):
            return ChainValue._named(self, name, type)
        kind = TensorValue if isinstance(type, TensorType) else BufferValue
        value = kind._named(self, name, type, known)
        for axis, dim in enumerate(type.shape):
            if isinstance(dim, SymbolicDim):
                source = self.source(dim.name)
                # Reading a buffer's size takes a load, so a tensor is the better source.
                if source is None or isinstance(source[0], BufferValue):
                    self.symbols[dim.name] = value, axis
        return value

    def parameter(self, hint: str, type: Type) -> Any:
        return self.value(self.builder.names.fresh(hint), type)


def own_chain(scope: OpenRegion, device: DeviceRef) -> ChainValue:
    """In a function or a loop body, each device's chain is a parameter."""
    chain: ChainValue = scope.parameter(f"chain_{device.device_type}{device.id}", ChainType())
    return chain


def outer_chain(scope: OpenRegion, device: DeviceRef) -> ChainValue:
    """A branch captures the chains around it."""
    assert scope.outer
    return scope.outer.chains[device]


def _main_chain(scope: OpenRegion, device: DeviceRef) -> ChainValue:
    return own_chain(scope, device) if device == HOST else scope.chains[HOST]


class Builder:
    """The state of one `Graph`, which is `graph` here, and a layer above the ops."""

    def __init__(self, graph: Any, name: str, parent: Builder | None) -> None:
        self.graph, self.name, self.parent = graph, name, parent
        self.root: Builder = parent.root if parent else self
        self.names = Names()
        self.linker = Linker({}, graph.kernel_library.operators)
        self.function_names: Names = parent.function_names if parent else Names()
        self.id = FunctionId(LOCAL_DOMAIN, self.function_names.fresh(name) if parent else name)
        self.top = self.scope = OpenRegion(self, None, own_chain if parent else _main_chain)
        self.always_ready: ChainValue = (
            self.top.parameter("ready", ChainType()) if parent else self.top.chains[HOST]
        )
        self.inputs: list[ShapedValue] = []
        self.hidden: list[tuple[Hidden, ShapedValue]] = []
        self.weights: dict[tuple[str, bool], tuple[TensorValue, TensorValue]] = {}
        self.functions: dict[FunctionId, Function] = {}
        """Those that it calls, directly or not."""
        self.written: set[str] = set()
        self.labels: list[str] = []
        self.definition: Definition | None = None
        self.rename: Callable[[External], External] = lambda weight: weight
        """Gives each weight the name that it has here. A tracer makes it relative to a prefix."""
        self._externals: dict[tuple[str, bool], TensorValue] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = ACTIVE.set((*ACTIVE.get(), self))
        try:
            yield
        finally:
            ACTIVE.reset(token)

    @contextmanager
    def inside(self, scope: OpenRegion) -> Iterator[OpenRegion]:
        before, self.scope = self.scope, scope
        try:
            yield scope
        finally:
            self.scope = before

    def check_open(self) -> None:
        if self.definition:
            raise GraphError(f"the graph {self.name!r} is finished: it already has its outputs")

    def use(self, value: V) -> V:
        """The value, checked to be one that the current scope can read."""
        here = value._here()
        if here._scope.builder is not self:
            other = here._scope.builder.name
            advice = "; pass it to the subgraph as an input" if self.parent else ""
            raise GraphError(f"{value!r} belongs to {other!r}, not to {self.name!r}{advice}")
        if here._scope not in self.scope.outward():
            raise GraphError(f"{value!r} was made inside a branch or a loop body; return it")
        return here  # type: ignore[return-value]

    def node(
        self,
        op: str,
        inputs: Iterable[Value | None],
        results: int,
        attributes: Mapping[str, Any] | None = None,
        domain: str = "",
    ) -> Node:
        """A node with fresh names. It is not part of the graph until it is added to a scope."""
        self.check_open()
        names = trimmed(["" if value is None else self.use(value)._name for value in inputs])
        name = self.names.fresh(op)
        outputs = [name] if results == 1 else [self.names.fresh(name) for _ in range(results)]
        metadata = {"refgraph.scope": "/".join(self.labels)} if self.labels else {}
        return Node(
            op,
            names,
            tuple(outputs),
            attributes or {},
            domain,
            opset_of(domain, op),
            name,
            metadata=metadata,
        )

    def add(self, node: Node, types: Sequence[Type]) -> list[Any]:
        """Adds a node whose types the caller has worked out."""
        self.scope.nodes.append(node)
        return [self.scope.value(*pair) for pair in zip(node.outputs, types, strict=True)]

    def copy(self, value: V, name: str = "") -> V:
        """The value under a new name, which the current scope defines."""
        if isinstance(value, ChainValue):
            node = self.node("ChainMerge", [value], 1, domain=OWN_DOMAIN)
        elif isinstance(value, TensorValue) and value.dtype.to_numpy() in CAST_ONLY:
            node = self.node("Cast", [value], 1, {"to": dtypes.TABLE[value.dtype.to_numpy()].code})
        else:
            node = self.node("Identity", [value], 1)
        copied: V = self.add(replace(node, outputs=(name,)) if name else node, [value.type])[0]
        return copied

    def merge_chains(self, devices: Iterable[DeviceRef]) -> ChainValue:
        """Makes what follows on any of the devices wait for what came before on all of them."""
        chains, ordered = self.scope.chains, sorted(set(devices))
        if len(ordered) == 1:
            return chains[ordered[0]]
        node = self.node("ChainMerge", [chains[device] for device in ordered], 1, None, OWN_DOMAIN)
        merged: ChainValue = self.add(node, [ChainType()])[0]
        for device in ordered:
            chains._advance(device, merged)
        return merged

    def advance(self, devices: Iterable[DeviceRef], chains: Iterable[ChainValue]) -> None:
        for device, chain in zip(devices, chains, strict=True):
            self.scope.chains._advance(device, chain)

    def knows(self, symbol: str) -> bool:
        """Whether the symbol has a size here, or in a graph that this one is a subgraph of."""
        return bool(self.scope.source(symbol) or (self.parent and self.parent.knows(symbol)))

    def new_symbol(self, hint: str) -> str:
        name = self.names.fresh(hint)
        return self.new_symbol(hint) if self.knows(name) else name

    def hide(self, hidden: Hidden) -> Any:
        """Adds a hidden input."""
        self.check_open()
        reserved = _RESERVED.fullmatch(hidden.name)
        value = self.top.parameter(f"_{hidden.name}" if reserved else hidden.name, hidden.type)
        self.hidden.append((hidden, value))
        return value

    def external(self, weight: External) -> TensorValue:
        """The one input that carries the weight of this name."""
        if not isinstance(weight.name, str) or not weight.name:
            raise GraphError(f"a weight needs a name, not {weight.name!r}")
        weight = self.rename(weight)
        key = weight.name, weight.placeholder and self.parent is not None
        if key not in self._externals:
            self._externals[key] = self.hide(weight)
            return self._externals[key]
        value = self._externals[key]
        if (value.dtype, value._type.shape) != (weight.type.dtype, weight.type.shape):
            raise GraphError(f"the weight {weight.name!r} is both {value.type} and {weight.type}")
        return value


def opset_of(domain: str, op: str) -> int:
    """The opset at which a node is written, until its graph is finished."""
    return OWN_VERSION if domain else max(OPSET, min(table.definitions(domain, op), default=OPSET))
