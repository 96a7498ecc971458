"""The nodes of B whose results leave their type's range, and whether that reaches an output.

B runs a second time with each such element kept finite. That gives its true value, and shows the
overflows that an earlier one hides. An overflow reaches an output if letting only that one happen
changes the output.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from refgraph.compare.metrics import error, is_float, peak, wide
from refgraph.compare.models import Model, Sample, Stored
from refgraph.errors import RunError
from refgraph.interpreter.evaluate import Interpreter, Scope
from refgraph.ir import dtypes
from refgraph.ir.dtypes import DType
from refgraph.ir.graphs import Node
from refgraph.ir.values import Tensor, Value
from refgraph.semantics.link import Step
from refgraph.semantics.operator import Attributes, Operands, Operator

Outputs: TypeAlias = Sequence[Value] | RunError

NEAR = 4
"""A result within this factor of its type's largest value is reported."""

NARROW = (dtypes.FLOAT16, dtypes.BFLOAT16)

NOTICEABLE = 1e-3, 1e-2
"""An overflow has to move an output by more than B's rounding does, within these bounds."""


@dataclass
class Peak:
    """The largest result of a node of B."""

    value: float
    dtype: DType
    overflows: bool
    reaches_output: bool = False
    constant: str = ""
    """If the value is not its result, but a constant that it reads."""


class _Ranges(Stored):
    def __init__(self, precision: DType | None, allowed: Collection[Node] | None) -> None:
        super().__init__(precision)
        self._allowed = allowed
        self.peaks: dict[Node, Peak] = {}
        self.inherits = False

    def round(self, x: Tensor) -> Tensor:
        found = super().round(x)
        if x.data is None or (dtype := self.rounding(x.dtype)) not in NARROW:
            return found
        node, top = self.path[-1], peak(x.data)
        if top * NEAR <= dtypes.bounds(dtype)[1]:
            return found
        lost = np.isfinite(x.data) & ~np.isfinite(found.array)
        if not self.inherits and top > (self.peaks[node].value if node in self.peaks else 0):
            self.peaks[node] = Peak(top, dtype, bool(lost.any()))
        if self._allowed is None or node in self._allowed or not lost.any():
            return found
        return Tensor(x.dtype, x.shape, np.where(lost, x.data, wide(found)))


class _Watched(Interpreter):
    """A run that notes large results. Only the `allowed` nodes overflow; None allows all."""

    def __init__(self, model: Model, allowed: Collection[Node] | None = None) -> None:
        self.ranges = _Ranges(model.precision, allowed)
        super().__init__(self.ranges, model.limits)

    def execute(self, step: Step, values: Scope) -> list[Value]:
        operands = (values[name] for name in step.node.inputs if name)
        self.ranges.inherits = any(map(self._is_out_of_range, operands))
        return super().execute(step, values)

    def _is_out_of_range(self, x: Value | None) -> bool:
        """Only an element that was kept finite is held wider than its type."""
        return isinstance(x, Tensor) and is_float(x) and x.array.dtype != x.dtype

    def apply(self, operator: Operator, operands: Operands, attributes: Attributes) -> list[Value]:
        results = super().apply(operator, operands, attributes)
        if operator.name != "Cast" or not is_float(y := results[0]):
            return results
        x = operands[0]
        assert isinstance(x, Tensor) and isinstance(y, Tensor)
        if x.dtype == dtypes.STRING or not (lost := np.isinf(y.array)).any():
            return results
        # A cast rounds by itself, so the policy would never see what it lost.
        return [Tensor(y.dtype, y.shape, np.where(lost, wide(x), wide(y)))]


def find_peaks(
    b: Model,
    sample: Sample,
    expected: Sequence[Value] | None,
    progress: Callable[[str], None],
    first_only: bool = False,
) -> tuple[Outputs, dict[Node, Peak]]:
    """B's outputs, and its nodes that overflow or come near it. `expected` are A's outputs, if
    there is an A. With `first_only`, no overflow is followed after one that reaches an output."""

    def run(allowed: Collection[Node] | None) -> tuple[Outputs, dict[Node, Peak]]:
        watched = _Watched(b, allowed)
        try:
            return b.run(sample, watched), watched.ranges.peaks
        except RunError as failure:
            return failure, watched.ranges.peaks

    results, peaks = run(None)
    if not any(one.overflows for one in peaks.values()):
        return results, peaks
    spared, hidden = run(())
    peaks = hidden if any(one.overflows for one in hidden.values()) else peaks
    least, most = NOTICEABLE
    noticeable = min(max(_apart(expected or spared, spared), least), most)
    if _apart(spared, results) <= noticeable:
        return results, peaks
    overflowing = [node for node, one in peaks.items() if one.overflows]
    for count, node in enumerate(overflowing, 1):
        progress(f"following overflows: {count} of {len(overflowing)}")
        peaks[node].reaches_output = _apart(spared, run([node])[0]) > noticeable
        if first_only and peaks[node].reaches_output:
            break
    if not any(peaks[node].reaches_output for node in overflowing):
        for node in overflowing:  # they do it together
            peaks[node].reaches_output = True
    return results, peaks


def _apart(a: Outputs, b: Outputs) -> float:
    if isinstance(a, RunError) or isinstance(b, RunError):
        return 0.0 if isinstance(a, RunError) and isinstance(b, RunError) else math.inf
    return max(map(error, a, b), default=0.0)
