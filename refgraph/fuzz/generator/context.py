"""The place where one operator is about to be added, as its recipe sees it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from refgraph.data import elements
from refgraph.data.elements import ANY, TIES, Interval
from refgraph.data.notes import Note
from refgraph.fuzz.generator import attributes, operands
from refgraph.fuzz.generator.constraints import signature_of
from refgraph.fuzz.generator.details import NO_DETAIL, Detail
from refgraph.fuzz.generator.exclusions import NEGATIVE_AXES
from refgraph.fuzz.generator.operands import RANKS, Shape
from refgraph.fuzz.generator.options import own_opset
from refgraph.fuzz.generator.scope import GeneratorScope, Unfit, Variable
from refgraph.fuzz.generator.swarm import any_dtype
from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array, DType
from refgraph.ir.values import Map, Tensor, type_of
from refgraph.semantics import typesets

T = TypeVar("T")

_SIGNED = typesets.FLOATS | typesets.SIGNED
_EXPONENTIAL = """Elu LogCumSumExp LogSoftmax Mish ReduceLogSumExp Sigmoid Softmax Softplus
SoftmaxCrossEntropyLoss Swish Tanh"""
_TRAPS = dict.fromkeys(_EXPONENTIAL.split(), ("huge", 0.3))
_TRAPS |= dict.fromkeys(["IsInf", "IsNaN"], ("not finite", 0.8))
_TRAPS |= {
    f"ai.onnx.ml.{op}": ("not finite", 0.3)
    for op in ("Imputer", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
}
"""The boundary values that an operator needs more than others do, and how often."""


class Context:
    def __init__(
        self, scope: GeneratorScope, op: str, *, foldable: bool = False, detail: Detail = NO_DETAIL
    ) -> None:
        """In a foldable context all operands are constants. `detail` is what should matter."""
        self.detail, self._value = detail
        self.scope, self.op, self._foldable = scope, op, foldable
        self.source, self.opset = scope.source, scope.draft.opset
        self.signature = signature_of(op, self.opset)
        self.chance = self.source.chance
        self.integer, self.maybe = self.source.integer, self.source.maybe

    def choice(self, options: Sequence[T]) -> T:
        """If one of the options is the word that should matter, that one."""
        words = (x for x in options if isinstance(x, str) and x == self._value)
        return next(words, None) or self.source.choice(options)

    def has(self, name: str) -> bool:
        """Whether this version has an attribute or an input."""
        inputs = (slot.name for slot in self.signature.inputs)
        known = name in self.signature.attributes or name in inputs
        return known and self.signature.has(name, own_opset(self.op, self.opset))

    def wants(self, names: str, probability: float) -> bool:
        """A chance, or a certainty if one of these details should matter."""
        if self.detail not in names.split():
            return self.chance(probability)
        return self._value != 0 or self.chance(0.5)  # a flag has to matter when it is off too

    def allowed(self, position: int = 0) -> tuple[DType, ...]:
        return operands.dtypes_for(self.scope, self.op, position)

    def dtype(self, position: int = 0) -> DType:
        return operands.draw_dtype(self.scope, self.allowed(position))

    def result_dtypes(self) -> tuple[DType, ...]:
        return self.scope.draft.constraints.dtypes(self.op, self.opset, self.signature.outputs[0])

    def result_dtype(self) -> DType:
        return any_dtype(self.source, self.result_dtypes())

    def size(self) -> int:
        return operands.draw_size(self.scope)

    def extent(self, low: int, high: int, most: int = 129) -> int:
        """A size from `low` to `high`, or in a wide graph one up to `most`."""
        return operands.widened(self.scope, self.integer(low, high), most=most)

    def shape(self, ranks: Sequence[int] = RANKS, *, empty: bool = False) -> Shape:
        return operands.draw_shape(self.scope, ranks, empty=empty)

    def may_be_empty(self) -> bool:
        return "zero_dims" in self.scope.swarm and self.chance(0.5)

    def data(
        self,
        ranks: Sequence[int] = RANKS,
        interval: Interval = ANY,
        *,
        empty: bool = True,
        shape: Shape | None = None,
    ) -> Variable:
        """The first operand: an earlier result if one fits, or else a new tensor of `shape`."""
        allowed = self.allowed()
        swarm = self.scope.swarm
        if swarm.boundary and self.chance(0.6):
            interval = ANY

        trap, share = _TRAPS.get(self.op, ("", 0))
        if (
            trap
            and "boundary_values" in self.scope.draft.constraints.features
            and self.chance(share)
        ):
            values = operands.draw_values(self.scope, self.dtype(), self.shape(ranks), ANY, trap)
            return operands.new_input(self.scope, values)

        def fits(x: Variable) -> bool:
            sized = x.rank in ranks and (empty or 0 not in x.shape)
            typed = x.dtype == swarm.dtype if swarm.boundary else x.dtype in allowed
            return sized and typed and x.dtype in allowed and interval.holds(x.array)

        reuse = not self._foldable and self.chance(0.35 if swarm.boundary else 0.65)
        if reuse and (found := operands.existing(self.scope, fits)):
            return found
        shape = self.shape(ranks, empty=empty) if shape is None else shape
        return operands.fresh(self.scope, self.dtype(), shape, interval, float(self._foldable))

    def hollow(self, ranks: Sequence[int] = RANKS, interval: Interval = ANY) -> Variable:
        """The first operand of an operator for which an empty axis is a case of its own."""
        if "zero_dims" not in self.scope.draft.constraints.features or not self.chance(0.15):
            return self.data(ranks, interval)
        shape = list(self.shape((2, 1, 3)))
        shape[self.integer(0, len(shape) - 1)] = 0
        return self.shaped(*shape)

    def tied(self, ranks: Sequence[int] = RANKS, *, empty: bool = True) -> Variable:
        """The first operand of an operator that has to settle ties."""
        return self.data(ranks, TIES if self.wants("select_last_index", 0.45) else ANY, empty=empty)

    def operand(
        self, dtype: DType, shape: Sequence[int], interval: Interval = ANY, constancy: float = 0.4
    ) -> Variable:
        if self._foldable:
            return operands.fresh(self.scope, dtype, tuple(shape), interval, 1)
        return operands.operand(self.scope, dtype, tuple(shape), interval, constancy)

    def shaped(self, *shape: int, interval: Interval = ANY) -> Variable:
        """A first operand of just this shape."""
        return self.operand(self.dtype(), shape, interval, 0)

    def map(self, keys: Array, dtype: DType) -> Variable:
        """An input that is a map with these keys."""
        if self._foldable:
            raise Unfit
        values = operands.draw_values(self.scope, dtype, keys.shape)
        example, note = (
            Map(Tensor.of(keys), Tensor.of(values)),
            Note(keys.shape, exactly=keys.tolist()),
        )
        return operands.declare(self.scope, type_of(example), example, example.as_python(), note)

    def partner(self, x: Variable, interval: Interval = ANY) -> Variable:
        """A second operand. Some are the numbers that kernels and optimisers treat apart."""
        if x.dtype not in _SIGNED or not self.chance(0.25):
            return self.operand(x.dtype, self.compatible(x.shape), interval)
        number: float = self.choice([1, 2, -1, 1, 4, *[0, 0] * (not interval.nonzero)])
        if dtypes.is_float(x.dtype) and self.chance(0.5):
            number = elements.nearly(self.source, number)
        return operands.constant(self.scope, number, x.dtype)

    def weight(self, x: Variable, *shape: int, interval: Interval = ANY) -> Variable:
        return self.operand(x.dtype, shape, interval, 0.7)

    def optional(self, x: Variable, *shape: int, interval: Interval = ANY) -> Variable | None:
        return self.weight(x, *shape, interval=interval) if self.chance(0.6) else None

    def narrowed(self, shape: Shape) -> Shape:
        """A shape that broadcasts to this one."""
        if not self.chance(0.6):
            return shape
        tail = shape[self.integer(0, len(shape)) :]
        return tuple(1 if self.chance(0.3) else size for size in tail)

    def compatible(self, shape: Shape) -> Shape:
        """A shape that broadcasts with this one."""
        other = self.narrowed(shape)
        if not self.chance(0.25):
            return other
        own = shape[len(shape) - len(other) :]
        other = tuple(self.integer(1, 3) if a == 1 else b for a, b in zip(own, other, strict=True))
        return (self.integer(1, 2), *other) if len(other) == len(shape) < 5 else other

    def axis(self, rank: int) -> int:
        return self.signed(self.integer(0, rank - 1), rank)

    def axes(self, rank: int) -> list[int]:
        chosen = self.source.sample(range(rank), self.source.early(range(1, rank + 1)))
        return [self.signed(axis, rank) for axis in chosen]

    def signed(self, position: int, size: int) -> int:
        """The same position, perhaps counted from the end."""
        negative = self.opset >= NEGATIVE_AXES and self.chance(0.4)
        return position - size if negative else position

    def index_dtype(self, position: int = 1) -> DType:
        return attributes.index_dtype(self.scope, self.allowed(position))

    def within(self, dtype: DType, shape: Sequence[int], low: float, high: float) -> Variable:
        if self._foldable:
            values = operands.draw_values(self.scope, dtype, tuple(shape), Interval(low, high))
            return operands.constant(self.scope, values)
        return operands.bounded(self.scope, dtype, tuple(shape), low, high)

    def indices(self, shape: Sequence[int], size: int) -> Variable:
        """The second operand, as places on an axis of this size."""
        if not size:
            raise Unfit
        return self.within(self.index_dtype(), shape, self.signed(0, size), size - 1)

    def emit(self, *inputs: Variable | None, results: int = 1, **parameters: Any) -> list[Variable]:
        """Adds the node. An attribute that the recipe does not mention is drawn from the table."""
        for name, attribute in self.signature.attributes.items():
            options = () if name in parameters else attributes.choices(self.op, name)
            if options and name == self.detail and self._value is not None:
                parameters[name], options = self._value, ()
            elif name == self.detail:
                options = tuple(x for x in options if x != attribute.default)
            if options and (attribute.required or self.wants(name, 0.8)):
                parameters[name] = self.choice(options)
        made = attributes.apply(self.scope, self.op, *inputs, results=results, **parameters)
        self.scope.offer(*made)
        return made


Recipe = Callable[[Context], object]


def each(names: str, recipe: Recipe) -> dict[str, Recipe]:
    return dict.fromkeys(names.split(), recipe)
