"""Tracing a function into a subgraph, calling it, and comparing two of them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

from refgraph.graph import AlgebraicDim, BufferValue, Graph, TensorValue, Value, ops
from refgraph.graph.builder import Definition, current
from refgraph.graph.hidden_inputs import External
from refgraph.graph.ops.calls import call_with
from refgraph.ir.graphs import Function, FunctionId, Region
from refgraph.trace import pytrees
from refgraph.trace.tensor import Tensor

Traced: TypeAlias = Tensor | TensorValue | BufferValue
Rename: TypeAlias = Callable[[External], External]


def is_traced(item: object) -> bool:
    return isinstance(item, Tensor | TensorValue | BufferValue)


def value_of(item: Traced) -> TensorValue | BufferValue:
    return item._value() if isinstance(item, Tensor) else item


@dataclass(frozen=True)
class Body:
    """A subgraph, and what a call needs besides to stand for the function that was traced."""

    graph: Graph
    weights: tuple[External, ...]
    """The weight for each of the subgraph's own, in order."""
    results: Any
    """The results, with slots for the tensors."""
    sources: tuple[tuple[int | None, bool], ...]
    """For each slot, the buffer argument that it returns, if any, and whether it is a `Tensor`."""

    @property
    def definition(self) -> Definition:
        assert self.graph._builder.definition
        return self.graph._builder.definition

    def call(self, arguments: Sequence[Value], rename: Rename) -> Any:
        self.graph._builder.root.graph._subgraphs[self.graph._builder.id.name] = self.graph
        weights = map(rename, self.weights)
        outputs = iter(call_with(self.graph, arguments, lambda _: next(weights)))
        leaves = []
        for argument, is_tensor in self.sources:
            value: Any = next(outputs) if argument is None else arguments[argument]
            leaves.append(Tensor._of(value) if is_tensor else value)
        return pytrees.fill(self.results, leaves)

    @cached_property
    def outline(self) -> list[tuple[Hashable, ...]]:
        """All that decides what it computes, apart from which weights it is given."""
        definition = self.definition
        hidden = (x.type if isinstance(x, External) else x for x in definition.hidden)
        nodes = _outline(definition.body, definition.program.functions, {})
        inputs = tuple(value.type for value in self.graph.inputs)
        return [*nodes, ("the types", inputs, *hidden, definition.devices)]

    def difference(self, other: "Body") -> str | None:
        """Where the two first compute differently, if anywhere."""
        for a, b in zip_longest(self.outline, other.outline, fillvalue=("nothing",)):
            if a != b:
                if a[0] == b[0]:
                    return f"they differ in {a[0]}"
                return f"one has {a[0]} where the other has {b[0]}"
        return None


def trace_body(
    name: str, fn: Callable[[list[Any]], Any], examples: Sequence[Value], rename: Rename
) -> Body:
    """Traces `fn`, which takes a list of values like the examples."""
    parent = current()
    graph = parent.graph._relative(name, parent)
    graph._builder.rename = rename
    with graph:
        results, leaves = pytrees.split(fn(declare_inputs(graph, examples)), is_traced)
        values = [value_of(leaf) for leaf in leaves]
        buffers = {x._name: i for i, x in enumerate(graph.inputs) if isinstance(x, BufferValue)}
        passed = [buffers.get(x._name) if isinstance(x, BufferValue) else None for x in values]
        outputs = [x for x, argument in zip(values, passed, strict=True) if argument is None]
        graph.output(*(x[...] if isinstance(x, BufferValue) else x for x in outputs))
    weights = tuple(one for one, _ in graph._builder.hidden if isinstance(one, External))
    kinds = (isinstance(leaf, Tensor) for leaf in leaves)
    return Body(graph, weights, results, tuple(zip(passed, kinds, strict=True)))


def declare_inputs(subgraph: Graph, examples: Sequence[Any]) -> list[Any]:
    """Gives an open subgraph inputs like the examples. An input's dims are ints or names, so a dim
    such as n + 1 comes in under a new name and is then rebound."""
    builder, types = subgraph._builder, [x.type for x in examples]
    algebraic = dict.fromkeys(x for one in types for x in one.shape if isinstance(x, AlgebraicDim))
    names = {dim: builder.new_symbol("size") for dim in algebraic}
    declared = [type(x)(x.dtype, [names.get(dim, dim) for dim in x.shape], x.device) for x in types]
    subgraph._define(None, declared, None)
    return [
        ops.rebind(x, type.shape) if isinstance(x, TensorValue) and x.type != type else x
        for x, type in zip(subgraph.inputs, types, strict=True)
    ]


def like(leaves: Sequence[Traced], values: Sequence[Any]) -> list[Traced]:
    """The values, each wrapped in a `Tensor` if its leaf is one."""
    pairs = zip(leaves, values, strict=False)
    return [Tensor._of(value) if isinstance(leaf, Tensor) else value for leaf, value in pairs]


def relative_to(prefix: str, applies: Callable[[str], bool]) -> Rename:
    """Into a subgraph: a weight whose name `applies` to becomes a placeholder."""

    def rename(weight: External) -> External:
        if weight.placeholder or not applies(weight.name):
            return weight
        return External(weight.name.removeprefix(prefix), weight.type, placeholder=True)

    return rename


def placed_at(prefix: str, outer: str) -> Rename:
    """Out of one: a placeholder gets the prefix. Under the caller's own, it stays a placeholder."""
    inside = prefix.startswith(outer)

    def rename(weight: External) -> External:
        if not weight.placeholder:
            return weight
        return External(prefix.removeprefix(outer) + weight.name, weight.type, placeholder=inside)

    return rename


@contextmanager
def renaming(rename: Rename) -> Iterator[None]:
    """Renames the weights that the current graph gains meanwhile."""
    builder = current()
    before = builder.rename
    builder.rename = lambda weight: before(rename(weight))
    try:
        yield
    finally:
        builder.rename = before


def _outline(
    region: Region, functions: Mapping[FunctionId, Function], numbers: dict[str, int]
) -> list[tuple[Hashable, ...]]:
    """The nodes, with values numbered in the order met and callees written out."""

    def numbered(names: Sequence[str]) -> tuple[int, ...]:
        return tuple(numbers.setdefault(name, len(numbers)) if name else -1 for name in names)

    def described(value: Any) -> Hashable:
        if isinstance(value, Region):
            return tuple(_outline(value, functions, numbers))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        return repr(value)

    nodes: list[tuple[Hashable, ...]] = []
    for node in region.nodes:
        callee = functions.get(node.callee)
        what = tuple(_outline(callee.body, functions, {})) if callee else node.domain
        attributes = tuple((key, described(value)) for key, value in node.attributes.items())
        edges = numbered(node.inputs), numbered(node.outputs)
        nodes.append(("a call" if callee else f"the node {node.op}", what, attributes, edges))
    # The inputs come last, so that an extra weight shows at the node that uses it.
    inputs, outputs = ([port.name for port in side] for side in (region.inputs, region.outputs))
    return [*nodes, ("the inputs and results", numbered(inputs), numbered(outputs))]
