"""Small values that follow from sizes alone, such as a mask or the positions of some tokens.

A vector of sizes stays in the plan as expressions. Kernels compute the others in each run. If the
planner needs the contents of either, it computes them for the example and pins their symbols.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from refgraph.engine.planning.plan import Segment, sizes_of
from refgraph.engine.planning.specialisation import MOST_STATIC, counted, static
from refgraph.errors import RefgraphError
from refgraph.interpreter.policies import rounded
from refgraph.ir import dtypes, sizes
from refgraph.ir.dims import Expr
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.infer import infer
from refgraph.semantics.operator import Attributes, Operands, Operator
from refgraph.semantics.rules import RuleViolation

OnHost: TypeAlias = Callable[[Operator, Operands, Attributes], list[Value] | None]


class _Recipe(NamedTuple):
    operator: Operator
    operands: Operands
    attributes: Attributes
    position: int
    symbols: int


class Derived:
    """Those of one plan with open sizes, and of the functions that it calls."""

    def __init__(self, symbols: sizes.Symbols) -> None:
        self.symbols = symbols
        self.functions: dict[Hashable, Segment] = {}
        self._recipes: dict[Value | None, _Recipe] = {}
        self._examples: dict[Value | None, Value | None] = {}

    def __bool__(self) -> bool:
        """False until an input with an open size has been read."""
        return bool(self.symbols.variables)

    def __contains__(self, x: Value | None) -> bool:
        return x in self._recipes or (isinstance(x, Tensor) and x.symbolic is not None)

    def note(
        self, operator: Operator, operands: Operands, attributes: Attributes, results: list[Value]
    ) -> None:
        """Each operand is known or derived."""
        bits = sizes.symbols_of(attributes.values()) | self._symbols(operands)
        for position, x in enumerate(results):
            fresh = type(x) is Tensor and x.data is None and x not in operands
            if fresh and math.prod(map(sizes.example, sizes_of(cast(Tensor, x)))) <= MOST_STATIC:
                self._recipes[x] = _Recipe(operator, operands, attributes, position, bits)

    def alias(self, new: Value, old: Value) -> None:
        if old in self._recipes:
            self._recipes[new] = self._recipes[old]

    def whole_range(self, operator: Operator, operands: Operands) -> tuple[int, int] | None:
        """The ends of a Range of floats that only counts up to a size, as `torch.arange` may."""
        recipe = self._recipes.get(operands[1]) if operator.name == "Range" else None
        if not recipe or recipe.operator.name != "Cast":
            return None
        start, size, step = (
            cast(Tensor, x) for x in (operands[0], recipe.operands[0], operands[2])
        )
        if start.data is None or size.symbolic is None or step.data is None or step.data.size != 1:
            return None
        if start.dtype.itemsize < 4 or step.data.item() != 1 or start.data.ravel().tolist() != [0]:
            return None
        end = size.symbolic.item()
        return (0, end) if 0 < end <= 2**24 and not np.signbit(start.data).any() else None

    def examples(self, values: Operands, on_host: OnHost) -> list[Value | None]:
        """With the derived ones computed, where that succeeds. They hold only after `pin`."""
        done, waiting = self._examples, [x for x in values if x in self]
        while waiting:
            x = cast(Tensor, waiting[-1])
            if x in done:
                waiting.pop()
            elif x.symbolic is not None:
                listed = list(map(sizes.example, x.symbolic.flat))
                done[x] = static(counted(x.dtype, sizes_of(x), listed))
            elif missing := [y for y in self._recipes[x].operands if y in self and y not in done]:
                waiting += missing
            else:
                operator, operands, attributes, position, _ = self._recipes[x]
                given = [done.get(y, y) for y in operands]
                failed = any(y in self for y in given)
                try:
                    results = None if failed else on_host(operator, given, attributes)
                except (RuleViolation, RefgraphError):
                    results = None  # the run finds that out
                done[x] = static(rounded(cast(Tensor, results[position]))) if results else x
        return [done.get(x, x) for x in values]

    def pin(self, values: Operands) -> None:
        self.symbols.pin_symbols(self._symbols(values))

    def _symbols(self, values: Operands) -> int:
        bits = 0
        for x in values:
            if isinstance(x, Tensor) and x.symbolic is not None:
                bits |= sizes.symbols_of(x.symbolic.flat)
            elif x in self._recipes:
                bits |= self._recipes[x].symbols
        return bits


def on_sizes(operator: Operator, operands: Operands, attributes: Attributes) -> list[Value] | None:
    """The results, if they too are a fixed number of sizes. Each operand is known or is such."""
    if not operator.propagate:
        return None
    results = infer(operator, operands, attributes)
    return results if all(map(_is_exact, results)) else None


def simplest(x: Value) -> Value:
    """A tensor of sizes that have all been pinned is static."""
    if isinstance(x, Tensor) and x.symbolic is not None and not sizes.vary(x.symbolic.flat):
        return static(counted(x.dtype, sizes_of(x), list(map(int, x.symbolic.flat))))
    return x


def _is_exact(x: Value) -> bool:
    if not isinstance(x, Tensor) or x.symbolic is None:
        return isinstance(x, Tensor) and x.data is not None
    low, high = dtypes.bounds(x.dtype) if dtypes.is_integer(x.dtype) else (1, 0)
    listed: Sequence[int] = x.symbolic.ravel().tolist()
    return all(not isinstance(item, Expr) and low <= item <= high for item in listed)
