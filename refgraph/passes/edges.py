"""What a pattern may ask about a value, and how it states a precondition."""

from dataclasses import dataclass
from typing import Any, NoReturn

from refgraph.ir import dims
from refgraph.ir.dims import Dim, Dims
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor
from refgraph.passes.matcher import Matcher
from refgraph.semantics import shapes


class Declined(Exception):
    """A precondition does not hold, or cannot be shown to."""


def require(holds: object, reason: str = "a precondition fails") -> None:
    """States a precondition. If it does not hold, the graph stays as it is."""
    if not holds:
        raise Declined(reason)


def unknown(what: str) -> NoReturn:
    raise Declined(f"{what} is not known")


@dataclass(frozen=True, eq=False)
class Edge:
    """A value, as a pattern sees it. Asking for what is not known of it declines the match."""

    name: str
    _site: Matcher

    @property
    def type(self) -> Tensor:
        found = self._site.graph.analysis.types.get(self.name)
        return found if isinstance(found, Tensor) else unknown(f"the type of {self.name!r}")

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Dims:
        """Two dims that are `==` are equal in every run."""
        shape = self.type.shape
        return unknown(f"the rank of {self.name!r}") if shape is None else shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """An input with a default is not."""
        return self._site.graph.analysis.data(self.name) is not None

    @property
    def data(self) -> Array:
        data = self._site.graph.analysis.data(self.name)
        return unknown(f"the contents of {self.name!r}") if data is None else data

    @property
    def number(self) -> Any:
        """The one element of a constant."""
        require(self.data.size == 1, f"{self.name!r} is not one number")
        return self.data.item()

    @property
    def entries(self) -> list[Dim]:
        """The elements of an integer vector, as dims, of which some may be unknown."""
        listed = shapes.listed(self.type) if self.rank == 1 else None
        return unknown(f"the length of {self.name!r}") if listed is None else listed

    @property
    def dim(self) -> Dim:
        """The one element of an integer value, such as a size that the graph has read."""
        if self.is_constant:
            return int(self.number)
        held = self.type.symbolic
        found: Dim = held.item() if held is not None and held.size == 1 else dims.UNKNOWN
        return unknown(f"the size in {self.name!r}") if found == dims.UNKNOWN else found

    @property
    def is_shared(self) -> bool:
        """Whether it has several readers, or comes from a region further out."""
        graph = self._site.graph
        local = self.name in graph.constants or self.name in graph.makers
        return not local or graph.readers[self.name] + (self.name in graph.outputs) > 1

    @property
    def node(self) -> Node:
        """The node that makes it."""
        return self._site.maker(self.name) or unknown(f"the maker of {self.name!r}")

    @property
    def results(self) -> list["Edge | None"]:
        """All the outputs of its node."""
        return [Edge(name, self._site) if name else None for name in self.node.outputs]

    def __getitem__(self, name: str) -> Any:
        """An attribute of its node, with the default filled in. Where this opset takes it as an
        input, such as `axes`, that input's contents; None if it is omitted."""
        return setting(self.node, name, self._site)


def setting(node: Node, name: str, site: Matcher) -> Any:
    step = site.graph.analysis.step(node) or unknown(f"the meaning of {node}")
    for slot, given in zip(step.operator.signature.inputs, node.inputs, strict=False):
        if slot.name == name and given:
            contents = Edge(given, site).data.tolist()
            return tuple(contents) if isinstance(contents, list) else contents
    return step.attributes.get(name)


def stretches(x: Edge, target: Edge) -> bool:
    """Whether broadcasting `x` against `target` is sure to leave the shape of `target` as it is."""
    if not x.rank:
        return True
    pairs = zip(reversed(x.shape), reversed(target.shape), strict=False)
    return x.rank <= target.rank and all(a == 1 or dims.equal(a, b) for a, b in pairs)
