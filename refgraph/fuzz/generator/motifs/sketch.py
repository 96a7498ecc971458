"""A pattern written down but not yet added, so that a mutation can change it first."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from refgraph.data.elements import ANY, Interval
from refgraph.fuzz.generator import operands
from refgraph.fuzz.generator.exclusions import NEGATIVE_AXES
from refgraph.fuzz.generator.operands import Shape
from refgraph.fuzz.generator.scope import GeneratorScope
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.proxy import OperatorProxy

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Leaf:
    """An operand from outside the pattern."""

    role: Literal["data", "constant", "parameter", "input", "default"]
    shape: Shape
    values: Array | None = None
    """Drawn when the pattern is added, if there are none."""
    interval: Interval = ANY
    dtype: DType | None = None
    """By default, the sketch's."""
    flavour: str = ""

    def moved(self, by: int) -> "Leaf":
        return self


@dataclass(frozen=True, eq=False)
class Line:
    op: str
    inputs: tuple[int | None, ...]
    """Places in the sketch."""
    parameters: Mapping[str, Any]
    results: int = 1

    def moved(self, by: int) -> "Line":
        return replace(self, inputs=tuple(None if i is None else i + by for i in self.inputs))


@dataclass(frozen=True, eq=False)
class Further:
    """A result of a line other than its first."""

    line: int
    position: int

    def moved(self, by: int) -> "Further":
        return Further(self.line + by, self.position)


@dataclass(frozen=True)
class Part:
    """A value in a sketch, with arithmetic on it."""

    sketch: "Sketch"
    place: int

    def __add__(self, other: Any) -> "Part":
        return self.sketch.either_way("Add", self, other)

    def __mul__(self, other: Any) -> "Part":
        return self.sketch.either_way("Mul", self, other)

    def __sub__(self, other: Any) -> "Part":
        return self.sketch.line("Sub", self, other)

    def __truediv__(self, other: Any) -> "Part":
        return self.sketch.line("Div", self, other)

    def __matmul__(self, other: Any) -> "Part":
        return self.sketch.line("MatMul", self, other)

    def __getitem__(self, position: int) -> "Part":
        return self.sketch.keep(Further(self.place, position)) if position else self


@dataclass(eq=False)
class Sketch(OperatorProxy[Part]):
    """Each operator is a method. A number among the operands is a constant."""

    scope: GeneratorScope
    dtype: DType
    entries: list[Leaf | Line | Further] = field(default_factory=list)
    read_outside: int | None = None

    def __post_init__(self) -> None:
        source = self.source = self.scope.source
        self.choice, self.chance, self.integer = source.choice, source.chance, source.integer
        self.opset = self.scope.draft.opset

    def keep(self, entry: Leaf | Line | Further) -> Part:
        self.entries.append(entry)
        return Part(self, len(self.entries) - 1)

    def line(self, op: str, /, *inputs: Any, results: int = 1, **parameters: Any) -> Part:
        parts = [x if x is None or isinstance(x, Part) else self.constant(x) for x in inputs]
        return self.keep(
            Line(op, tuple(x.place if x else None for x in parts), parameters, results)
        )

    _call = line

    def one_of(self, *ways: Callable[[], T]) -> T:
        return self.choice(ways)()

    def either_way(self, op: str, a: Any, b: Any) -> Part:
        return self.line(op, b, a) if self.chance(0.2) else self.line(op, a, b)

    def shape(self, *ranks: int) -> Shape:
        """Often that of an earlier result. Or all sizes are equal, so that more changes fit."""
        if self.chance(0.1 if self.scope.swarm.wide else 0.35):
            return (self.integer(2, 3),) * self.choice(ranks)
        found = operands.existing(
            self.scope, lambda x: x.rank in ranks and x.dtype == self.dtype and 0 not in x.shape
        )
        if found and self.chance(0.6):
            return found.shape
        return operands.draw_shape(self.scope, ranks)

    def extent(self, low: int, high: int, most: int = 129) -> int:
        """A size from `low` to `high`, or in a wide graph one up to `most`."""
        return operands.widened(self.scope, self.integer(low, high), 0.7, most)

    def rows(self, *ranks: int) -> Shape:
        """A shape whose last axis has several elements."""
        *outer, last = self.shape(*ranks)
        return (*outer, max(last, 2))

    def data(
        self, shape: Sequence[int] | None = None, interval: Interval = ANY, **more: Any
    ) -> Part:
        shape = self.shape(1, 2, 3, 2, 4) if shape is None else shape
        return self.keep(Leaf("data", tuple(shape), None, interval, **more))

    def weight(self, *shape: int, interval: Interval = ANY, dtype: DType | None = None) -> Part:
        return self.keep(Leaf("constant", shape, None, interval, dtype))

    def constant(self, contents: Any, dtype: DType | None = None) -> Part:
        return self.keep(Leaf("constant", np.shape(contents), np.asarray(contents), dtype=dtype))

    def ints(self, contents: Any) -> Part:
        """Numbers that decide a shape or a position."""
        values = np.asarray(contents, np.int64)
        return self.keep(Leaf("parameter", values.shape, values, dtype=values.dtype))

    def axis(self, rank: int, position: int | None = None) -> int:
        position = self.integer(0, rank - 1) if position is None else position % rank
        negative = self.opset >= NEGATIVE_AXES and self.chance(0.5)
        return position - rank * negative

    def permutation(self, rank: int) -> list[int]:
        return self.source.shuffled(range(rank))


class Motif(NamedTuple):
    draw: Callable[[Sketch], object]
    needs: tuple[str, ...]
    """Operators that it cannot do without. Its dtype is one that the first takes."""
    weight: int


Drawing = Callable[[Sketch], object]


class Catalogue(dict[str, Motif]):
    def add(self, needs: str, weight: int = 1) -> Callable[[Drawing], Drawing]:
        def register(draw: Drawing) -> Drawing:
            self[draw.__name__.strip("_")] = Motif(draw, tuple(needs.split()), weight)
            return draw

        return register
