"""Nodes, regions, functions and programs. Edges are names, and each name is defined once."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value

ONNX_DOMAIN = ""
MICROSOFT_DOMAIN = "com.microsoft"
ATEN_DOMAIN = "aten"
OWN_DOMAIN = "refgraph"
OWN_VERSION = 1
"""The opset of the `refgraph` domain, which is also the version of our file format."""


FieldPath: TypeAlias = tuple[str | int, ...]
"""A kind of message, then in turn a field and the name or position of an item in it."""


@dataclass(frozen=True, eq=False)
class Extras:
    """The fields of a file that we do not interpret. `onnx/extras.py` reads and writes them."""

    parts: Mapping[FieldPath, bytes] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    """Each string in them that may name a value, with that value's present name."""
    ports: tuple[tuple[str, ...], ...] = ()
    """A node's inputs and outputs as they were read, by which its new names are known."""

    def renamed(self, new: Mapping[str, str]) -> "Extras":
        """For a region whose values get these new names."""
        if not self.parts:
            return self

        def moved(path: FieldPath) -> FieldPath:
            if len(path) > 2 and path[1] in ("initializer", "sparse_initializer"):
                return (*path[:2], new.get(str(path[2]), path[2]), *path[3:])
            return path

        parts = {moved(path): data for path, data in self.parts.items()}
        return replace(self, parts=parts, names={k: new.get(x, x) for k, x in self.names.items()})


NO_EXTRAS = Extras()


@dataclass(frozen=True)
class AttributeRef:
    """Inside a function: stands for the attribute of this name that the call gives."""

    name: str
    code: int = 0
    """The attribute's kind, by its number in ONNX files; 0 if not recorded."""


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator or of a function. The name "" marks an omitted input or output."""

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Numbers, strings, arrays, types and regions; tuples of them; or references."""
    domain: str = ONNX_DOMAIN
    opset: int = 0
    """The version of `domain` that the node was written against."""
    name: str = ""
    overload: str = ""
    doc: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    """Where the node came from, and whatever else its maker noted. It has no meaning."""
    extras: Extras = NO_EXTRAS

    @property
    def callee(self) -> "FunctionId":
        return FunctionId(self.domain, self.op, self.overload)

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def regions(self) -> dict[str, "Region"]:
        return {key: value for key, value in self.attributes.items() if isinstance(value, Region)}

    @property
    def reads(self) -> tuple[str, ...]:
        """Every name that the node depends on: its inputs, then what its regions capture."""
        reads = tuple(filter(None, self.inputs))
        for value in self.attributes.values():
            if isinstance(value, Region):
                reads += value.captures
        return reads

    def walk(self) -> Iterator["Node"]:
        """The node itself, then those of its regions at any depth."""
        yield self
        for region in self.regions.values():
            yield from region.walk()

    def __str__(self) -> str:
        if self.name:
            return f"node {self.name!r} ({self.op})"
        output = next(filter(None, self.outputs), None)
        return f"the {self.op} node" + (f" that makes {output!r}" if output else "")


@dataclass(frozen=True, eq=False)
class Port:
    """A name with its declared type. A function's ports declare none: each call types them."""

    name: str
    type: Value | None = None
    doc: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    extras: Extras = NO_EXTRAS


@dataclass(frozen=True, eq=False)
class Region:
    """A list of nodes: the main graph, the body of a function, a branch or a loop body."""

    name: str
    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Named tensors. One that shares its name with an input is only that input's default."""
    hints: tuple[Port, ...] = ()
    """Types that a file claims for inner values. They are kept for saving and never trusted."""
    doc: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    extras: Extras = NO_EXTRAS

    @cached_property
    def names(self) -> frozenset[str]:
        """The names that the region itself defines."""
        made = (name for node in self.nodes for name in node.outputs if name)
        return frozenset((*(port.name for port in self.inputs), *self.constants, *made))

    @cached_property
    def captures(self) -> tuple[str, ...]:
        """The names that it reads from the regions around it."""
        read = [name for node in self.nodes for name in node.reads]
        read += [port.name for port in self.outputs]
        return tuple(name for name in dict.fromkeys(read) if name not in self.names)

    def walk(self) -> Iterator[Node]:
        """Every node, those of inner regions too."""
        for node in self.nodes:
            yield node
            for region in node.regions.values():
                yield from region.walk()

    def walk_regions(self) -> Iterator["Region"]:
        """The region itself, then those inside it at any depth."""
        yield self
        for node in self.walk():
            yield from node.regions.values()


class FunctionId(NamedTuple):
    domain: str
    name: str
    overload: str = ""


@dataclass(frozen=True, eq=False)
class Function:
    """A subgraph, stored once however often and with whatever types it is called."""

    id: FunctionId
    body: Region
    attributes: Mapping[str, Any] = field(default_factory=dict)
    """Each attribute that a call may give, with its default or None."""


@dataclass(frozen=True, eq=False)
class Program:
    main: Region
    functions: Mapping[FunctionId, Function] = field(default_factory=dict)
    opsets: Mapping[str, int] = field(default_factory=dict)
    """The version of each domain that the program imports."""
    header: Mapping[str, Any] = field(default_factory=dict)
    """What its file said about itself: IR version, producer, documentation."""
    metadata: Mapping[str, str] = field(default_factory=dict)
    operators: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    """The definitions of its custom operators, by domain and name. A file never holds them."""
    extras: Extras = NO_EXTRAS

    def __str__(self) -> str:
        return to_text(self)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """How IPython shows it, and Hypothesis a failing example."""
        printer.text(str(self))

    @property
    def bodies(self) -> tuple[Region, ...]:
        """The main graph, then the body of each function."""
        return (self.main, *(function.body for function in self.functions.values()))

    def walk(self) -> Iterator[Node]:
        for body in self.bodies:
            yield from body.walk()

    def walk_regions(self) -> Iterator[Region]:
        for body in self.bodies:
            yield from body.walk_regions()


def to_text(program: Program) -> str:
    """As text for people. Files are ONNX."""
    lines = [*_region(f"graph {program.main.name}", program.main)]
    for key, function in program.functions.items():
        lines += ["", *_region(f"function {key.domain}.{key.name}", function.body)]
    return "\n".join(lines)


def _region(title: str, region: Region) -> Iterator[str]:
    yield f"{title}({_ports(region.inputs)}) -> ({_ports(region.outputs)}):"
    for name, array in region.constants.items():
        yield f"  {name} = {Tensor.of(array)!r}"
    for node in region.nodes:
        yield from (f"  {line}" for line in _node(node))


def show_use(node: Node) -> str:
    """The operator with its inputs and attributes, regions aside."""
    arguments = [name or "_" for name in node.inputs] + [
        f"{key}={_attribute(value)}"
        for key, value in node.attributes.items()
        if not isinstance(value, Region)
    ]
    return f"{node.qualified_op}({', '.join(arguments)})"


def _node(node: Node) -> Iterator[str]:
    results = ", ".join(name or "_" for name in node.outputs)
    yield f"{results or '()'} = {show_use(node)}"
    for key, region in node.regions.items():
        yield from (f"  {line}" for line in _region(key, region))


def _ports(ports: Iterable[Port]) -> str:
    return ", ".join(port.name + (f": {port.type}" if port.type else "") for port in ports)


def _attribute(value: Any) -> str:
    if isinstance(value, AttributeRef):
        return f"@{value.name}"
    if isinstance(value, np.ndarray):
        return repr(Tensor.of(value))
    return repr(list(value) if isinstance(value, tuple) else value)
