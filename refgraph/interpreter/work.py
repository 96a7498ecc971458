"""What a run spends beyond one pass over its program. `Limits.work` bounds it.

The unit is one element that is read or made. It is counted and not timed, so that the same run
gives up at the same place on every machine.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.graphs import Node
from refgraph.ir.values import Opt, Seq, Tensor, Value, span
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.choices import OVERFLOW
from refgraph.semantics.costs import flops
from refgraph.semantics.link import Block, Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator

OPERATOR = 5_000
"""Applying an operator takes about as long as this many elements do."""

ITERATION = 10 * OPERATOR
_STRING = 50
_FLOPS_PER_WEIGHT = 8192
"""A real model's arithmetic grows with its weights, so this much is free."""
_FREE_CALLS = 128
"""A model's layers may all be calls of one function."""


class Work:
    def __init__(self) -> None:
        self.spent = 0
        self._runs: Counter[Step | Block] = Counter()
        self._repeats = False
        self._free_flops = 0

    def weigh(self, main: Block) -> None:
        arrays = [x for region in main.region.walk_regions() for x in region.constants.values()]
        arrays += [x for step in main.steps for x in step.attributes.values()]
        self._free_flops = _FLOPS_PER_WEIGHT * sum(
            x.size for x in arrays if isinstance(x, np.ndarray)
        )

    def start(self, step: Step | Block, around: Sequence[Node]) -> None:
        """A node's first run is free. Outside loops, so are those for its first few calls."""
        self._runs[step] += 1
        runs = self._runs[step]
        self._repeats = runs > _FREE_CALLS or (runs > 1 and any(map(_loops, around)))

    def enter(self, block: Block, around: Sequence[Node]) -> None:
        """Even a body of no nodes takes time."""
        self.start(block, around)
        self.spent += OPERATOR * self._repeats

    def add(
        self,
        operator: Operator,
        operands: Operands,
        attributes: Attributes,
        results: Sequence[Value],
    ) -> None:
        """Accounts for an operator that is about to be applied, as a node or as a step of one."""
        if operator.cost and operator.form is Form.PRIMITIVE:  # a composite's steps come here too
            count = flops(operator, operands, attributes, results)
            if isinstance(count, int) and isinstance(result := results[0], Tensor):
                free = min(count, self._free_flops)
                self._free_flops -= free
                units = (count - free) // _speed(operator, attributes, operands[0], result)
                self.spent += max(units - span(result.shape), 0)
        moves = operator.allowance is MOVED
        if self._repeats:
            touched = [x for x in operands if not (moves and isinstance(x, Tensor))]
            self.spent += OPERATOR + _elements([*touched, *results])
            return
        # Bytes are a poor bound on the time that strings take, and none for an empty operand.
        self.spent += _elements(x for x in results if _is_text(x))
        if not moves:
            self.spent += _elements(x for x in operands if isinstance(x, Tensor) and x.size == 0)


def _speed(operator: Operator, attributes: Attributes, x: Any, result: Any) -> int:
    """The FLOPs of a product that take as long as one element."""
    if "group" in attributes:  # a convolution copies each window, which pays with many channels
        channels = min(span(one.shape[1:2]) for one in (x, result)) // attributes["group"]
        return int(min(2 * max(channels, 1), 64))
    wraps = OVERFLOW in operator.open and dtypes.is_integer(result.dtype)
    return 8 if wraps else 64  # BLAS has no integers


def _is_text(x: Value) -> bool:
    return isinstance(x, Tensor) and x.dtype == dtypes.STRING


def _loops(node: Node) -> bool:
    return bool(node.regions) and node.op != "If"


def _elements(values: Iterable[Value | None]) -> int:
    total = 0
    for value in values:
        match value:
            case Tensor(dtype, shape):
                total += span(shape) * (_STRING if dtype == dtypes.STRING else 1)
            case Seq(_, items) | Opt(Seq(_, items)):
                total += len(items or ())
    return total
