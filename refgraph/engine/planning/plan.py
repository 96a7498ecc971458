"""A plan is plain data: what to compute, in which groups, and where to stop.

Its edges are value objects, compared by identity. One that the run makes is a bare type. A size
in it is an integer, or a `Size` that each run gives a value.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, NamedTuple, TypeAlias

from refgraph.ir.graphs import Node
from refgraph.ir.sizes import Symbols
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Operator

Path: TypeAlias = tuple[Node, ...]
"""A node, after the calls and the control flow around it."""

Sizes: TypeAlias = tuple[int, ...]
Placement: TypeAlias = Literal["control", "random", "host", "device"]


class Kind(Enum):
    """How an operation is carried out."""

    ONCE = "once"
    """It reads only constants, so the reference computes it before the first run."""
    VIEW = "view"
    """It moves no element: its result is its operand, with other strides."""
    MAP = "elementwise"
    REDUCE = "reduction"
    SOFTMAX = "softmax"
    PRODUCT = "matmul"
    WINDOW = "window"
    ATTENTION = "attention"
    """Only of a group: a product, a fused loop with a softmax, and perhaps a second product."""
    MOVE = "movement"
    WHOLE = "kernel"
    """It has a kernel to itself, which no other operation joins."""
    REFERENCE = "reference"
    """The engine has no kernel for it."""


@dataclass(slots=True, eq=False)
class Op:
    """A node, or one step of a composite's expansion."""

    operator: Operator
    operands: tuple[Value | None, ...]
    attributes: Attributes
    results: tuple[Value, ...]
    path: Path
    kind: Kind = Kind.REFERENCE
    inner: bool = False
    """Its result is not a node's, and so may not overflow."""

    @property
    def name(self) -> str:
        return self.operator.name

    @property
    def result(self) -> Tensor:
        return self.results[0]  # type: ignore[return-value]

    def tensor(self, position: int) -> Tensor:
        return self.operands[position]  # type: ignore[return-value]

    def optional(self, position: int) -> Tensor | None:
        return self.tensor(position) if position < len(self.operands) else None

    def listed(self, position: int) -> list[int]:
        """The contents of a known operand; none if it is omitted or empty. They may be open
        sizes."""
        x = self.optional(position)
        if x is None or x.shape == (0,):
            return []
        return (x.array if x.symbolic is None else x.symbolic).ravel().tolist()


@dataclass(slots=True, eq=False)
class Group:
    """Operations that one kernel carries out, with no trip to memory between them.

    Its values are seen as matrices. Each has an element for every row and column, or else one for
    each row, as a reduction gives.
    """

    kind: Kind
    ops: list[Op]
    shape: Sizes = ()
    """That of its first value with all the rows and columns."""
    columns: Sizes | None = None
    """The axes that make up the columns, counted from the end; None if any will do."""
    outputs: list[Value] = field(default_factory=list)
    """The results that are read outside it."""


@dataclass(slots=True, eq=False)
class Call:
    """A use of a function, whose plan all calls with the same signature share."""

    body: "Segment"
    operands: tuple[Value, ...]
    """For `body.inputs`."""
    results: tuple[Value, ...]
    """For `body.outputs`."""
    path: Path


Rewrite: TypeAlias = Callable[[Sequence[Op | Call], Collection[Value]], Sequence[Op | Call]]
"""Before fusion, an engine may put one operation in place of several. It is told the outputs."""


class Planned(NamedTuple):
    """What the planner made of one node."""

    path: Path
    step: Step
    operands: tuple[Value | None, ...]
    results: tuple[Value, ...]


@dataclass(eq=False)
class Segment:
    """Consecutive nodes of a block that run without the host having to see a value."""

    start: int
    stop: int
    """The position of the node that breaks the graph, or the block's length."""
    reason: str | None
    """What that node needs."""
    inputs: Mapping[str, Value]
    weights: Mapping[Value, Tensor]
    """The block's own large constants. Planning sees only their types."""
    outputs: Mapping[str, Value]
    instructions: list[Group | Call]
    nodes: list[Planned]
    size: int
    """How many operations it has, counting a function's once for each call."""
    entered: int
    """How many calls and branches it enters, which count toward a run's limit."""
    spent: tuple[str, ...]
    """The names that a run can drop once the node that breaks the graph has run."""
    symbols: Symbols | None = None
    """Those of its open sizes, unless it has none or is a function within another plan."""


def sizes_of(x: Tensor) -> Sizes:
    """In a plan, every tensor's shape is known."""
    return x.shape  # type: ignore[return-value]
