"""A and B as two lists of nodes with one interface, which the reference runs a node at a time."""

from collections.abc import Container, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from refgraph.interpreter.evaluate import Interpreter
from refgraph.interpreter.feeds import admit
from refgraph.interpreter.limits import Limits
from refgraph.interpreter.policies import Canonical, rounded
from refgraph.ir import dtypes
from refgraph.ir.dtypes import FLOAT32, DType
from refgraph.ir.graphs import Node, Program
from refgraph.ir.values import Tensor, Value, type_of
from refgraph.semantics import shapes
from refgraph.semantics.link import Step
from refgraph.semantics.verify import Typing, Verifier, bind, verify

Values: TypeAlias = MutableMapping[str, Value | None]


class Stored(Canonical):
    """The reference result. With a precision, each float32 result is rounded to that type."""

    def __init__(self, precision: DType | None) -> None:
        super().__init__()
        self.precision = precision

    def rounding(self, dtype: DType) -> DType:
        return self.precision if self.precision is not None and dtype == FLOAT32 else dtype

    def round(self, x: Tensor) -> Tensor:
        if x.data is None or (rounding := self.rounding(x.dtype)) == x.dtype:
            return rounded(x)
        return Tensor.of(dtypes.round_to(x.data, rounding).astype(x.dtype))


@dataclass(frozen=True, eq=False)
class Model:
    program: Program
    """It has no functions."""
    limits: Limits
    precision: DType | None = None
    """For a prediction: the type in which its float32 values are stored."""
    origins: Mapping[Node, Node | None] = field(default_factory=dict)
    """For a node that is not the user's own: the one that it copies or serves, if any."""

    @cached_property
    def main(self) -> Typing:
        return verify(self.program)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.main.block.steps

    @property
    def inputs(self) -> list[str]:
        return [port.name for port in self.program.main.inputs]

    @property
    def outputs(self) -> list[str]:
        return [port.name for port in self.program.main.outputs]

    @cached_property
    def makers(self) -> dict[str, Step]:
        return {name: step for step in self.steps for name in step.node.outputs if name}

    @cached_property
    def readers(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in self.steps:
            for name in dict.fromkeys(step.reads):
                found.setdefault(name, []).append(step)
        return found

    @cached_property
    def positions(self) -> dict[Step, int]:
        return {step: at for at, step in enumerate(self.steps)}

    def position(self, name: str) -> int:
        return self.positions[self.makers[name]] if name in self.makers else -1

    def origin(self, node: Node) -> Node | None:
        return self.origins.get(node, node)

    def rounding(self, dtype: DType) -> DType:
        return Stored(self.precision).rounding(dtype)

    def interpreter(self) -> Interpreter:
        return Interpreter(Stored(self.precision), self.limits)

    def arguments(self, sample: "Sample") -> list[Value]:
        """A sample is by position, since B may have other names for the inputs."""
        return admit(self.main, dict(zip(self.inputs, sample, strict=True)))

    def run(self, sample: "Sample", interpreter: Interpreter | None = None) -> list[Value]:
        return (interpreter or self.interpreter()).run(self.main.block, self.arguments(sample))

    def start(self, sample: "Sample") -> Values:
        return bind(self.main.block, self.arguments(sample), {})

    def slice(self, name: str, stop: Sequence[Container[str]]) -> tuple[list[Step], list[str]]:
        """The steps that make a value from those in the `stop` sets, and what they read."""
        steps, ends, todo = {self.makers[name]}, dict[str, None](), [self.makers[name]]
        while todo:
            for read in todo.pop().reads:
                if read not in self.makers or any(read in names for names in stop):
                    ends[read] = None
                elif (maker := self.makers[read]) not in steps:
                    steps.add(maker)
                    todo.append(maker)
        return sorted(steps, key=self.positions.__getitem__), list(ends)

    def constants(self, sample: "Sample") -> Values:
        """The values that no change of precision upstream can alter: weights, what is computed
        from them alone, and the sizes that follow from the inputs' shapes."""
        arguments = [type_of(x) for x in self.arguments(sample)]
        types = Verifier().block(self.main.block, arguments, {}).types
        found: Values = dict(self.main.block.constants)
        sizes, interpreter = set[str](), self.interpreter()
        for step in self.steps:
            made, operands = [name for name in step.node.outputs if name], found
            if step.node.op in ("Shape", "Size") and (x := _blank(types[step.reads[0]])):
                operands = {step.reads[0]: x}
                sizes.update(made)
            elif any(name not in found for name in step.reads):
                continue
            elif not sizes.isdisjoint(step.reads):
                # A float that is computed from sizes, such as a position, is converted like any.
                if not all(_is_discrete(types[name]) for name in made):
                    continue
                sizes.update(made)
            results = zip(step.node.outputs, interpreter.execute(step, operands), strict=False)
            found.update((name, result) for name, result in results if name)
        return found


Sample: TypeAlias = list[Any]
"""One set of inputs, in the order of A's."""


def execute(steps: Iterable[Step], values: Values, interpreter: Interpreter) -> None:
    for step in steps:
        values.update(zip(step.node.outputs, interpreter.execute(step, values), strict=False))


def changed(model: Model, **region: Any) -> Model:
    main = replace(model.program.main, **region)
    return replace(model, program=replace(model.program, main=main))


def _blank(x: Value | None) -> Tensor | None:
    """A tensor of this type that takes no memory, if the type has all its sizes."""
    if not isinstance(x, Tensor) or (sizes := shapes.all_known(x.shape)) is None:
        return None
    return Tensor.of(np.broadcast_to(dtypes.zero(x.dtype), sizes))


def _is_discrete(x: Value | None) -> bool:
    """Narrow integers may be quantised floats."""
    return isinstance(x, Tensor) and x.dtype in (dtypes.BOOL, dtypes.INT32, dtypes.INT64)
