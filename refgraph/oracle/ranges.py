"""Rule A16: the range that a result keeps to, whatever its rounding and its draws."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from refgraph.ir import dtypes
from refgraph.ir.dtypes import Array
from refgraph.ir.values import Tensor, Value
from refgraph.oracle.constants import KOLMOGOROV
from refgraph.semantics.allowances import MOVED
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Form, Operands, Operator

Bounds: TypeAlias = tuple[float, float]


class Ranges:
    """Follows the operators' ranges through one run: out of a composite's last step, and through
    nodes that only move floats."""

    def __init__(self) -> None:
        self.of_name: dict[str, Bounds] = {}
        self._of_value: list[tuple[Value | None, Bounds]] = []

    def enter(self, step: Step, operands: Operands) -> None:
        named = zip(step.node.inputs, operands, strict=True)
        self._of_value = [(x, self.of_name[name]) for name, x in named if name in self.of_name]

    def apply(self, operator: Operator, operands: Operands, given: Attributes, y: Value) -> None:
        if operator.form is not Form.PRIMITIVE or not isinstance(y, Tensor):
            return
        tensors = [x for x in operands if isinstance(x, Tensor)]
        if operator.allowance.bounds:
            bounds = operator.allowance.bounds(*(x.array for x in tensors), **given)
            self._of_value.append((y, bounds))
        elif self._of_value and operator.allowance is MOVED and dtypes.is_float(y.dtype):
            sources = [self._find(x) for x in tensors if x.dtype == y.dtype]
            if sources and None not in sources:
                ends = [0, *(end for bounds in sources for end in bounds or ())]  # 0 for padding
                self._of_value.append((y, (min(ends), max(ends))))

    def leave(self, step: Step, results: Sequence[Value]) -> None:
        for name, result in zip(step.node.outputs, results, strict=False):
            if bounds := self._find(result):
                self.of_name[name] = bounds
        self._of_value = []

    def _find(self, value: Value) -> Bounds | None:
        return next((bounds for x, bounds in self._of_value if x is value), None)


def peak(x: Array) -> float:
    """The largest magnitude among floats. A NaN counts as infinite."""
    x = x.astype(np.float32) if x.dtype.itemsize < 4 else x
    largest = np.maximum(x.max(initial=0), -x.min(initial=0))
    return float(largest) if largest == largest else np.inf


def differ_in_distribution(one: Tensor, other: Tensor) -> bool:
    """Kolmogorov and Smirnov's test, on equally many independent draws. It forgives rounding."""
    a, b = (np.sort(x.array.astype(np.float64), axis=None) for x in (one, other))
    lag = int(KOLMOGOROV * np.sqrt(a.size)) + 1
    return any(np.any(x[:-lag] > y[lag:] + np.abs(y[lag:]) / 64) for x, y in ((a, b), (b, a)))
