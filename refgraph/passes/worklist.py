"""A region that is being rebuilt, node by node: who makes each value, and how many read it."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from refgraph.ir import dims
from refgraph.ir.dtypes import Array
from refgraph.ir.graphs import Node, Program, Region
from refgraph.ir.names import Names
from refgraph.ir.values import Map, Tensor
from refgraph.passes.effects import Effects
from refgraph.passes.statistics import Statistics
from refgraph.passes.type_analysis import TypeAnalysis


@dataclass(eq=False)
class PassContext:
    """What the regions of one main graph or function share, from round to round."""

    program: Program
    analysis: TypeAnalysis
    effects: Effects
    names: Names
    opset: int
    processors: frozenset[str]
    statistics: Statistics
    has_chains: bool
    unfoldable: set[tuple[str, ...]] = field(default_factory=set)
    keys: dict[Node, Hashable] = field(default_factory=dict)
    bits: dict[str, "Bits"] = field(default_factory=dict)


class WorklistGraph:
    def __init__(self, region: Region, context: PassContext) -> None:
        self.region, self.context, self.analysis = region, context, context.analysis
        self.nodes: dict[Node, None] = {}
        """Those placed so far, in order."""
        self.constants = dict(region.constants)
        self.makers: dict[str, Node] = {}
        self.outputs = {port.name for port in region.outputs}
        self.readers = Counter(name for node in region.nodes for name in node.reads)
        """How often each value is read, by the nodes placed and by those still to come."""
        self.unread: list[str] = []
        """The constants that have lost their last reader, until somebody takes note."""
        self._by_key: dict[Hashable, Node] = {}
        self._by_contents: dict[Hashable, str] = {}

    @cached_property
    def first_readers(self) -> dict[str, list[Node]]:
        """The nodes that had each value as their first input when the round began."""
        found = defaultdict(list)
        for node in self.region.nodes:
            if node.inputs:
                found[node.inputs[0]].append(node)
        return found

    def place(self, node: Node) -> None:
        self.nodes[node] = None
        for name in filter(None, node.outputs):
            self.makers[name] = node
            key = self._contents_key(name)
            if key and self._by_contents.get(key) not in self.makers:
                self._by_contents[key] = name
        if key := self._key(node):
            self._by_key[key] = node

    def is_read(self, name: str) -> bool:
        return self.readers[name] > 0 or name in self.outputs

    def release(self, names: Iterable[str]) -> int:
        """Takes a reader from each value, and removes the nodes left with none. Gives how many."""
        pending, removed = list(names), 0
        while pending:
            name = pending.pop()
            self.readers[name] -= 1
            if name in self.constants and not self.is_read(name):
                self.unread.append(name)
            node = self.makers.get(name)
            if node and not any(map(self.is_read, node.outputs)):
                if self.context.effects.must_stay(node):
                    continue
                pending += self.remove(node)
                removed += 1
        return removed

    def remove(self, node: Node) -> Iterable[str]:
        """Takes out a placed node, and gives the values that are yet to be released for it."""
        del self.nodes[node]
        for output in node.outputs:
            self.makers.pop(output, None)
        return node.reads

    def twin(self, node: Node) -> Node | None:
        """A placed node that computes the same results from the same values."""
        found = self._by_key.get(self._key(node))
        return found if found in self.nodes else None

    def with_same_contents(self, name: str) -> str | None:
        """A placed value that holds the same dims."""
        found = self._by_contents.get(self._contents_key(name))
        return found if found in self.makers else None

    def _key(self, node: Node) -> Hashable:
        if node not in self.context.keys:
            self.context.keys[node] = self._new_key(node)
        return self.context.keys[node]

    def _new_key(self, node: Node) -> Hashable:
        if not self.context.effects.is_pure(node):
            return None
        if any(isinstance(self.analysis.types.get(name), Map) for name in node.outputs):
            return None  # a twin's results are copied, and runtimes have no Identity for maps
        step = self.analysis.step(node)
        is_call = node.callee in self.context.program.functions
        attributes = step.attributes if step and not is_call else node.attributes
        settings = sorted((k, _attribute_key(x)) for k, x in {**attributes, **node.regions}.items())
        # Leaving out an output can change what the others are, and so can naming one.
        return node.callee, node.inputs, tuple(settings), tuple(map(bool, node.outputs))

    def _contents_key(self, name: str) -> Hashable:
        value = self.analysis.types.get(name)
        if not isinstance(value, Tensor) or value.symbolic is None:
            return None
        contents = tuple(value.symbolic.flat)
        return None if dims.UNKNOWN in contents else (value.dtype, value.shape, contents)


class Bits:
    """An array as a key that only the same bits equal, so 0.0 and -0.0 stay apart."""

    def __init__(self, array: Array) -> None:
        self._type = array.dtype, array.shape
        flat = np.ascontiguousarray(array).reshape(-1)
        if array.dtype == object:
            flat = np.frombuffer(repr(flat.tolist()).encode(), np.uint8)
        self._bytes = flat.view(np.uint8)
        self._hash = hash((self._type, zlib.crc32(self._bytes.data)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Bits) or self._type != other._type:
            return False
        return bool(np.array_equal(self._bytes, other._bytes))


def _attribute_key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return Bits(value)
    return value if isinstance(value, Region) else repr(value)
